"""Captions, --rows, --rename, --bold and `optdom drop`."""

import re

import pytest

from clinics import frame
from export_helpers import command
from made_up_rows import accuracy_trials, stored
from optdom.analysis.results.load import group_rows

REDUCED = {"batch_size": 4, "lr": 0.0003, "steps": 4}


def row(name, accuracies=(1, 2), settings=None, hparams=(), **names):
    settings = settings or {}
    return accuracy_trials(
        {name: [accuracies]}, settings=settings, hparams=dict.fromkeys(hparams, 0) | settings, **names
    )


def names_of(*rows):
    shown = group_rows(trial for trials in rows for trial in trials)
    return [each.name for each in shown], {each.caption for each in shown}


def test_what_all_rows_share_moves_to_the_caption():
    whole = {"experiment": "end-to-end", "settings": REDUCED}
    assert names_of(row("erm", **whole), row("miro", **whole)) == (
        ["erm", "miro"],
        {"Trained end to end. Settings: batch_size=4 lr=0.0003 steps=4."},
    )
    assert names_of(row("probe"), row("miro", **whole)) == (
        ["miro (end to end)", "probe"],
        {"Settings (end to end): batch_size=4 lr=0.0003 steps=4."},
    )


def test_a_setting_stays_in_a_name_if_another_row_has_another_value_or_draws_it():
    cads = (row("cad", settings={"epochs": 2, "lmbda": weight, "lr": 1}) for weight in (0.1, 1))
    assert names_of(row("probe"), row("base", settings={"epochs": 2}, hparams=["lr"]), *cads) == (
        ["probe", "base", "cad (lmbda=0.1 lr=1)", "cad (lmbda=1 lr=1)"],
        {"Settings, where a row has them: epochs=2."},
    )


@pytest.fixture
def runs(tmp_path):
    rows = [row("probe", (70, 50)), row("approx-optimal", (99, 99))]
    rows += [
        row("cad", accuracies, {"epochs": 2, "lmbda": weight})
        for weight, accuracies in ((0.1, (60, 80.04)), (1, (61, 80.01)))
    ]
    return stored([trial for trials in rows for trial in trials], tmp_path / "runs")


def lines(capsys, *words):
    printed = command(capsys, "table", *words, "--selection", "source")[0]
    return [re.split(r"  +", line) for line in printed.splitlines() if " 1 x 1 " in line]


def names(capsys, *words):
    return [line[0] for line in lines(capsys, *words)]


def test_rows_are_picked_ordered_and_renamed(capsys, runs):
    assert names(capsys, runs, "--rows", "CAD", "probe") == ["cad (lmbda=0.1)", "cad (lmbda=1)", "probe"]
    assert names(capsys, runs, "--rows", "cad (epochs=2 lmbda=1)", "probe") == ["cad", "probe"]
    assert names(capsys, runs, "--rename", "cad=Ours", "cad (lmbda=1)=λ = 1", "approx-optimal=Bound") == [
        "probe",
        "Ours (lmbda=0.1)",
        "λ = 1",
        "Bound (saw the target)",
    ]
    tests = frame(
        capsys,
        "compare",
        runs,
        "--rows",
        "probe",
        "cad (lmbda=1)",
        "--rename",
        "probe==1+1",
        "--baseline",
        "probe",
    )
    assert tests[["row", "baseline"]].values.tolist() == [["cad (epochs=2 lmbda=1)", "'=1+1"]] * 2


def test_bold_marks_the_best_as_printed_but_no_row_that_saw_the_target(capsys, runs):
    assert [line[2:] for line in lines(capsys, runs, "--bold")] == [
        ["[70.0]", "50.0", "60.0"],
        ["60.0", "[80.0]", "70.0"],
        ["61.0", "[80.0]", "[70.5]"],
        ["99.0", "99.0", "99.0"],
    ]
    words = runs, "--bold", "--selection", "source", "--format"
    assert re.findall(r"\*\*(.*?)\*\*", command(capsys, "table", *words, "markdown")[0]) == [
        "70.0",
        "80.0",
        "80.0",
        "70.5",
    ]
    assert re.findall(r"\\boldmath (.*?)}", command(capsys, "compare", *words, "latex")[0]) == [
        "+30.04",
        "+10.51",
    ]
    assert frame(capsys, "table", *words[:-1]).query("best")["mean"].tolist() == [70, 80.04, 80.01, 70.505]


def test_bold_in_the_averages_over_datasets(capsys, runs, tmp_path):
    other = stored(
        row("probe", (90, 90), dataset="Two") + row("cad", (1, 1), {"epochs": 2, "lmbda": 1}, dataset="Two"),
        tmp_path / "two",
    )
    averages = lines(capsys, runs, other, "--bold", "--rows", "probe", "cad (epochs=2 lmbda=1)")[-2:]
    assert averages == [
        ["probe", "1 x 1", "60.0", "[90.0]", "[75.0]"],
        ["cad", "1 x 1", "[70.5]", "1.0", "35.8"],
    ]


def test_a_dropped_row_leaves_every_table_until_it_is_brought_back(capsys, runs):
    before = command(capsys, "table", runs)
    assert command(capsys, "drop", runs, "cad (lmbda=1)")[0] == "Set aside: Toy cad (epochs=2 lmbda=1)\n"
    assert names(capsys, runs) == ["probe", "cad", "approx-optimal (saw the target)"]
    assert (
        "Set aside, until `optdom drop --undo`: Toy cad (epochs=2 lmbda=1)"
        in command(capsys, "status", runs)[0]
    )
    command(capsys, "drop", runs, "cad", "probe", "approx-optimal")
    assert "every row is set aside" in command(capsys, "compare", runs, code=2)[1]
    command(capsys, "drop", runs, "probe", "--undo")
    assert names(capsys, runs) == ["probe"]
    command(capsys, "drop", runs, "--undo")
    assert command(capsys, "table", runs) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["table", "--rows", "prob"], "Did you mean 'probe'"),
        (["table", "--rename", "cad"], "takes OLD=NEW"),
        (["table", "--rename", "cad="], "takes OLD=NEW"),
        (["table", "--rename", "cda=Ours"], "unknown row 'cda'"),
        (["table", "--rename", "probe=x", "cad (lmbda=1)=x"], "two rows of Toy the name 'x'"),
        (["drop", "probe", "cad"], "fits several rows"),
        (["drop", "probe", "--dataset", "Tyo"], "unknown dataset"),
        (["drop", "--undo"], "no row is set aside"),
        (["drop"], "name a row"),
    ],
)
def test_an_unclear_name_is_refused(capsys, runs, words, message):
    assert message in command(capsys, words[0], runs, *words[1:], code=2)[1]
    assert len(names(capsys, runs)) == 4
