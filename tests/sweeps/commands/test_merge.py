"""Several folders: read together, merged, or copied over one another."""

import shutil
from dataclasses import replace

import pytest

from clinics import frame, sweep_words, write_clinics
from export_helpers import command
from helpers import assert_same_run
from made_up_rows import accuracy_trials, stored
from optdom.analysis import load_predictions
from optdom.sweeps.driver.folder_lock import exclusive
from optdom_core.storage.folders import LocalFolder
from optdom_core.storage.store import Store
from own_code import edit

WEST = "--targets", "west"


@pytest.fixture
def sweep(capsys, files, without_ray):
    table = write_clinics(files / "clinics.csv")
    return lambda out, *more, **grid: command(capsys, *sweep_words(table, out, *more, **grid))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_two_machines_halves_make_the_whole(capsys, files, sweep):
    sweep("whole", "--targets", "east", "west")
    sweep("a", "--targets", "east")
    sweep("b", *WEST)
    sweep("b", "--targets", "east", rows=["probe"])
    before = contents(files / "a") | contents(files / "b")
    assert (
        "12 trials, of which 12 have a result; 0 conflicts"
        in command(capsys, "merge", "a", "b", "--out", "c")[0]
    )
    assert_same_run("c", "whole")
    assert contents(files / "a") | contents(files / "b") == before
    for words in (["table", "--metric", "ece"], ["compare"]):
        printed = [
            command(capsys, words[0], *places, *words[1:])
            for places in (["whole"], ["a", "b"], ["b", "a", "a"])
        ]
        assert printed == [printed[0]] * 3
    shutil.rmtree("a"), shutil.rmtree("b")
    assert load_predictions("c", group_column="sex").equals(load_predictions("whole", group_column="sex"))
    assert (
        "repeated exactly"
        in command(capsys, "cell", "c", "--algorithm", "base", "--target", "west", "--no-mlflow")[0]
    )
    assert "12 done, 0 to run" in sweep("c", "--targets", "east", "west")[1]


def test_a_merge_that_is_killed_anywhere_ends_the_same(capsys, sweep, monkeypatch):
    sweep("a", *WEST, rows=["probe"])
    sweep("b", "--targets", "east", rows=["probe"])
    sweep("b", "--targets", "east", draws=1, seeds=1, rows=["base"])
    command(capsys, "drop", "b", "base")
    command(capsys, "merge", "a", "b", "--out", "whole")
    write = LocalFolder.write
    for allowed in range(14):
        left = iter(range(allowed))

        def write_until_killed(folder, name, content, left=left):
            if name != "heartbeat.json" and next(left, None) is None:
                raise KeyboardInterrupt
            write(folder, name, content)

        with monkeypatch.context() as patch:
            patch.setattr(LocalFolder, "write", write_until_killed)
            command(capsys, "merge", "a", "b", "--out", out := f"c{allowed}", code=130)
        command(capsys, "merge", "a", "b", "--out", out)
        assert_same_run(out, "whole")
        assert load_predictions(out).equals(load_predictions("whole"))


def test_conflicts_are_named_and_nothing_is_lost(capsys, tmp_path):
    a = stored(accuracy_trials({"probe": [[50, None]], "mine": [[1, 2]]}), tmp_path / "a")
    theirs = accuracy_trials({"probe": [[52, 70]]}) + accuracy_trials({"mine": [[3, 4]]}, data="other")
    b = stored(theirs, tmp_path / "b")
    printed, warning = command(capsys, "table", a, b, "--format", "csv")
    assert "1 trials have different results" in warning and "Toy/probe/a seed 0 draw 0" in warning
    said = command(capsys, "merge", a, b, "--out", tmp_path / "c")[0]
    assert "Toy/probe/a seed 0 draw 0 has two results: accuracies moved by up to 2.00" in said
    assert "ran on different examples" in said and "2 conflicts" in said
    assert command(capsys, "table", tmp_path / "c", "--format", "csv") == (printed, "")
    assert frame(capsys, "table", a, b, "--selection", "source")["mean"].tolist() == [
        50,
        70,
        60,
        3,
        4,
        3.5,
        1,
        2,
        1.5,
    ]
    (kept,) = Store(tmp_path / "c").folder.names("replaced")
    assert theirs[0].outcome in kept
    # A folder that is merged into keeps its own results.
    command(capsys, "merge", a, "--out", b)
    assert frame(capsys, "table", b)["mean"][0] == 52


def test_a_row_stays_aside_only_if_every_folder_agrees(capsys, tmp_path):
    a, b = (
        stored(accuracy_trials({name: [[1, 2]] for name in names}), tmp_path / names)
        for names in ("pqr", "qr")
    )
    command(capsys, "drop", a, "p", "q")
    assert "q is set aside in one folder only" in command(capsys, "merge", a, b, "--out", tmp_path / "c")[0]
    for places in ([tmp_path / "c"], [a, b]):
        assert set(frame(capsys, "table", *places)["row"]) == {"q", "r"}
    assert command(capsys, "drop", tmp_path / "c", "--undo")[0] == "Brought back: Toy p\n"


def test_copying_a_folder_over_another_hides_nothing_until_the_code_is_edited(capsys, files, sweep):
    sweep("a", *WEST, rows=["mine.py:WorstDomain"], draws=1)
    sweep("b", *WEST, rows=["probe"])
    sweep("fewer", *WEST, rows=["mine.py:WorstDomain"], draws=1, seeds=1)
    for other in ("b", "fewer"):
        shutil.copytree(other, "a", dirs_exist_ok=True)
        assert dict(frame(capsys, "table", "a")[["algorithm", "n"]].values) == {"probe": 2, "worstdomain": 2}
        assert "stale" not in command(capsys, "status", "a")[0]
    edit(files / "mine.py", "losses.max()}", "losses.min()}")
    sweep("a", *WEST, rows=["mine.py:WorstDomain"], draws=1, seeds=1)
    assert "2 records are stale" in command(capsys, "status", "a")[0]
    assert (
        "the algorithm worstdomain has different code"
        in command(capsys, "merge", "a", "fewer", "--out", "c")[0]
    )
    assert frame(capsys, "table", "c")["row"].nunique() == 3


def test_domainbeds_logs_stand_beside_our_rows(capsys, shared, tmp_path):
    logs = shared / "domainbed-sample/runs"
    theirs = frame(capsys, "table", logs, "--selection", "source").query("dataset == 'VLCS'")
    domains = list(theirs["target"][:4])
    ours = stored(
        accuracy_trials({"cad": [[90] * 4, [91] * 4]}, dataset="VLCS", domains=domains), tmp_path / "ours"
    )
    tests = frame(capsys, "compare", ours, logs, "--baseline", "ERM", "--selection", "source")
    assert tests["difference"].tolist() == pytest.approx([90.5 - theirs["mean"][4]], abs=1e-5)
    assert "resnet50 ERM (domainbed logs)" in command(capsys, "table", ours, logs)[0]
    assert "logs cannot gain them" in command(capsys, "table", logs, "--metric", "ece", code=2)[1]
    assert command(capsys, "table", logs, logs) == command(capsys, "table", logs)
    command(capsys, "report", ours, logs, "--out", tmp_path / "report.html")
    assert (
        "another program's logs" in command(capsys, "merge", ours, logs, "--out", tmp_path / "c", code=2)[1]
    )


def test_a_bad_merge_writes_nothing(capsys, tmp_path):
    (one, *_), busy = accuracy_trials({"probe": [[50]]}), tmp_path / "busy"
    a = stored([one], tmp_path / "a")
    assert (
        "holds no sweep" in command(capsys, "merge", a, tmp_path / "typo", "--out", tmp_path / "c", code=2)[1]
    )
    assert "neither empty nor" in command(capsys, "merge", a, "--out", tmp_path, code=2)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    with exclusive(Store(stored([replace(one, record=None)], busy))):
        assert "another optdom" in command(capsys, "merge", a, "--out", busy, code=2)[1]
