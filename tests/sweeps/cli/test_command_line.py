"""What the command line does without starting Ray."""

import argparse
import importlib
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from helpers import TOY_FLAGS, assert_same_run, table_of, toy_data
from optdom.analysis.selection.rules import RULES
from optdom.analysis.tables.formats import FORMATS
from optdom.sweeps.cli import commands, main
from optdom.sweeps.driver.folder_lock import exclusive
from optdom.sweeps.launch.entry import build_parser
from optdom.sweeps.scheduling.activity import Activity
from optdom.sweeps.scheduling.ray_session import resolve_address
from optdom.trainables.readers.stored_features import write_stored
from optdom_core.storage.feature_copies import load_features
from optdom_core.storage.store import Store

HINTS = "--label-column --domain-column --path-column --levels --class-names"
CELLS = "--text-column --missing --decimal"
HINTS += f" {CELLS} --drop-columns --number-columns --category-columns"
DATA = f"--data-dir --datasets --backbone --weights --skip-unreadable {HINTS}"
COMPUTE = "--address --device --precision --workers"
TRIALS = f"{COMPUTE} --cluster --local --stack --workers-per-trial --checkpoint-dir --no-mlflow"
TRIALS += " --trial-timeout"
EXPERIMENT = f"{TRIALS} --algorithms --seeds --set --out --config --dry-run --detach"
ROLES = "--sources --validation-domain --holdout-fraction"
ROWS = "--rows --rename --bold --group-column"
GRID = f"{DATA} {EXPERIMENT} {ROLES} --hparams --targets --leave-one-out --search --prune"
CELL = "--algorithm --target --dataset --backbone --experiment --search --set --data-dir --seed"
CELL += f" {ROLES} --select-by --group-column"
# The public flags. One may be added here; none may ever be taken away.
FLAGS = {
    "sweep": GRID,
    "end-to-end": f"{GRID} --image-size --preset",
    "scientific": f"{DATA} {EXPERIMENT} --preset",
    "bridge": f"{DATA} {EXPERIMENT} --preset",
    "laion": f"{EXPERIMENT} --data-dir --backbone --weights --preset --hparams",
    "table": f"{ROWS} --metric --select-by --selection --format --experiment",
    "compare": f"{ROWS} --metric --select-by --baseline --selection --format",
    "report": f"{ROWS} --out --baseline --data-dir",
    "merge": "--out",
    "drop": "--dataset --undo",
    "cell": f"{CELL} {TRIALS} --draw --explain --try --steps --metric --predictions",
    "try": f"{DATA} --target --seed --draw --set --steps --end-to-end --image-size --preset "
    f"{ROLES} --device --precision",
    "status": "",
    "log": "",
    "ui": "--port",
    "export": f"{CELL} --all-domains --selection --out --weights --without-backbone --device --precision",
    "predict": f"--backbone --skip-unreadable --device {CELLS}",
    "to-domainbed": "--out",
    "data": "",
    "data check": f"--data-dir --datasets --skip-unreadable {HINTS}",
    "data download": "--data-dir --datasets",
    "features": f"{DATA} {COMPUTE} --out",
    "list": "",
    "job": "--address --cluster --out",
}
# The same holds for these.
NAMES = {
    "optdom_core": "Algorithm Task Step Batch Choice Power UserError SweepFailed "
    "Bottleneck CAD ConditionalCAD MutualInformation Entropy "
    "BottleneckLoss CrossEntropy ImageText InfoNCE SimCLR SupCon Labelled probe_worst_case "
    "Problem worst_target_risk target_with_worst_risk target_worse_than_constant",
    "optdom.sweeps": "sweep",
    "optdom.analysis": "load_results load_checkpoints load_predictions",
}


def run(capsys, *words, code=0):
    assert main(list(map(str, words))) == code
    return capsys.readouterr()


def commands_of(parser, above=""):
    for action in parser._actions:
        for name, below in action.choices.items() if isinstance(action, argparse._SubParsersAction) else ():
            yield above + name, set(below._option_string_actions) - {"-h", "--help"}
            yield from commands_of(below, f"{name} ")


@pytest.mark.parametrize("package", NAMES)
def test_the_public_names(package):
    module = importlib.import_module(package)
    assert set(module.__all__) == set(NAMES[package].split())
    assert all(callable(getattr(module, name)) for name in module.__all__)


def test_the_public_flags():
    found = dict(commands_of(build_parser(commands())))
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}
    assert tuple(FORMATS) == ("text", "markdown", "latex", "csv", "json")
    assert tuple(RULES) == ("oracle", "source", "leave-one-out", "validation-domain")


def test_dry_run_prints_the_papers_grid_and_writes_nothing(capsys, tmp_path, toy_folder, monkeypatch):
    monkeypatch.setenv("OPTDOM_DATA", str(toy_folder))
    printed = run(capsys, "sweep", "--dry-run", "--out", tmp_path / "out").out
    assert "cad: 3 held out (a, b, c) x 5 seeds x 10 draws = 150 trials" in printed
    assert "315 trials: 0 done, 315 to run" in printed
    assert not (tmp_path / "out").exists()


def test_an_empty_default_data_folder_means_the_demo(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("OPTDOM_DATA", str(tmp_path))
    printed = run(capsys, "sweep", "--dry-run", "--out", tmp_path)
    assert "No data was given" in printed.err and "RotatedDigits" in printed.out


def test_a_finished_folder_gets_its_damaged_features_back(capsys, tmp_path, toy_folder, reference):
    out = shutil.copytree(reference, tmp_path / "runs")
    (path,) = out.glob("features/*.npz")
    path.write_bytes(b"")
    cell = ["cell", out, "--algorithm", "cad", "--target", "a", "--no-mlflow"]
    assert "Run the sweep's command again" in run(capsys, *cell, code=2).err
    path.write_bytes(b"")
    printed = run(capsys, "sweep", "--data-dir", toy_folder, "--out", out, *TOY_FLAGS, "--no-mlflow")
    assert f"{path} is damaged" in printed.err
    assert load_features(Store(out), path.stem).features.shape == (510, 12)


def test_more_seeds_rows_and_pairs_add_only_what_is_missing(capsys, toy_folder, reference):
    sweep = ["sweep", "--dry-run", "--data-dir", toy_folder, "--out", reference, *TOY_FLAGS]
    assert "18 done, 0 to run" in run(capsys, *sweep).out
    assert (
        "18 done, 27 to run" in run(capsys, *sweep, "--seeds", 3, "--algorithms", "probe", "cad", "base").out
    )
    assert (
        "(a, a+b, a+c)"
        in run(capsys, *sweep, "--leave-one-out", "--algorithms", "base", "--targets", "a").out
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algorithms corel", "Did you mean 'coral'"),
        ("--targets z", "unknown target 'z'"),
        ("--seeds 0", "--seeds is a count"),
        ("--seeds 99999999", "the limit is"),
        ("--workers 0", "--workers must be"),
        ("--set learning_rate=1", "unknown hyperparameter"),
        ("--set lr=nan", "lr must be a number above 0"),
        ("--algorithms probe --set lr=1", "none of probe has"),
        ("--algorithms zero-shot", "text tower"),
        ("--algorithms cad --leave-one-out", "only one is left"),
        ("--data-dir /no/such/folder", "/no/such/folder: no such data folder"),
        ("--detach", "--detach is for"),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_written(capsys, tmp_path, toy_folder, flags, message):
    printed = run(
        capsys, "sweep", "--data-dir", toy_folder, "--out", tmp_path / "out", *flags.split(), code=2
    )
    assert message in printed.err
    assert not printed.out and not (tmp_path / "out").exists()


def test_other_data_under_the_same_name_is_refused(capsys, tmp_path, reference):
    write_stored(toy_data(seed=1), tmp_path / "Toy")
    printed = run(capsys, "sweep", "--data-dir", tmp_path, "--out", reference, code=2)
    assert "from other examples or weights" in printed.err


def test_a_smaller_sweep_prints_its_own_budget_and_runs_nothing(capsys, tmp_path, toy_folder, reference):
    out = shutil.copytree(reference, tmp_path / "runs")
    # As if a sweep on other data had been stopped before its first trial.
    Store(out).extend_plan(replace(spec, data="other") for spec in Store(out).read_plan().specs.values())
    printed = run(
        capsys, "sweep", "--data-dir", toy_folder, "--out", out, *TOY_FLAGS, "--seeds", 1, "--no-mlflow"
    )
    assert "0 to run" in printed.err and "more seeds or draws" in printed.err
    assert "  1 x 2  " in printed.out and "*" not in printed.out
    assert_same_run(out, reference)


@pytest.mark.parametrize("command", ["table", "status", "log", "cell --algorithm cad --target a"])
def test_a_folder_with_no_sweep_is_named(capsys, tmp_path, command):
    assert "absent: holds no sweep" in run(capsys, *command.split(), tmp_path / "absent", code=2).err
    assert not (tmp_path / "absent").exists()


def test_a_second_writer_is_refused(capsys, toy_folder, reference):
    with exclusive(Store(reference)):
        printed = run(capsys, "sweep", "--data-dir", toy_folder, "--out", reference, *TOY_FLAGS, code=2)
    assert "another optdom (process" in printed.err


def test_explain_lists_every_draw_and_marks_the_selected(capsys, reference):
    printed = run(capsys, "cell", reference, "--algorithm", "cad", "--target", "b", "--explain").out
    lines = [line.split() for line in printed.splitlines() if line[:1].isdigit()]
    cells = [
        cell
        for cell in json.loads(table_of(reference))["cells"]
        if (cell["algorithm"], cell["target"]) == ("cad", "b")
    ]
    assert [line[6] for line in lines if "selected" in line] == [
        seed["trial"] for cell in cells for seed in cell["seeds"]
    ]
    assert len(lines) == 8 and "first run: optdom log" in printed
    for seed, draw, accuracy, _, step, trial, *_ in (
        [word for word in line if word != "selected"] for line in lines
    ):
        record = Store(reference).read_record(trial)
        (point,) = (point for point in record.checkpoints if point.step == int(step))
        assert (record.spec.seed, record.spec.draw, record.spec.held_out) == (int(seed), int(draw), ("b",))
        assert float(accuracy) == pytest.approx(100 * point.in_accuracy[1], abs=0.005)


def test_status_counts_each_state_and_gives_a_command_that_finds_the_failure(capsys, tmp_path, reference):
    store = Store(shutil.copytree(reference, tmp_path / "my runs; $x"))
    failed, diverged, running, missing = [
        record for record in store.records() if record.spec.algorithm == "cad"
    ][:4]
    for record in (failed, diverged, running, missing):
        store.folder.remove(f"records/{record.spec.id}.json")
    store.write_record(replace(failed, status="failed", checkpoints=(), error="ValueError: no\nTraceback"))
    store.write_record(replace(diverged, status="diverged", error="the loss was not finite"))
    with exclusive(store) as lease:
        lease.activity = lambda: Activity(running=[running.spec.id], seconds_left=75.0)
        lease.beat(store)
        lines = run(capsys, "status", store.location).out.splitlines()
    assert ["Total", "14", "1", "1", "1", "1"] in [line.split() for line in lines]
    assert "time left 01:15" in lines[-1]
    command = shlex.split(lines[lines.index(f"{failed.spec.name} failed: ValueError: no") + 1])
    assert f"target {failed.spec.held_out[0]}" in run(capsys, *command[1:], "--explain").out
    assert "Nothing is running" in run(capsys, "status", store.location).out


def test_the_head_of_ray_up_joins_its_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve_address(None) == "local"
    (tmp_path / "ray_bootstrap_config.yaml").touch()
    assert (resolve_address(None), resolve_address("local")) == ("auto", "local")


def test_a_table_loads_neither_torch_nor_ray_nor_mlflow(reference):
    code = "import sys; from optdom.sweeps.cli import main; main(sys.argv[1:]);"
    code += "print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    printed = subprocess.run(
        [sys.executable, "-c", code, "table", reference], capture_output=True, text=True, check=True
    )
    assert "Oracle selection" in printed.stdout and printed.stdout.endswith("set()\n")
