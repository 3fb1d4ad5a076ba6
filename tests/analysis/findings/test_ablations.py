"""The scientific and the bridge setting's tables and plots, from made-up records."""

import pytest

from optdom.analysis.findings import bridge, scientific
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.tables.formats import render_tables
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.schema.specs import RunSpec


def trial(algorithm, target, *, seed=0, held_out=(), status="done", dataset="PACS", **settings):
    """With no `target` figure, it has not run."""
    names = {"dataset": dataset, "backbone": "stored", "data": "x", "domains": ("a", "b"), "draw": 0}
    hparams = settings | ({"weight_points": 2} if "base" in algorithm else {})
    spec = RunSpec(
        **names, algorithm=algorithm, held_out=held_out, seed=seed, hparams=hparams, settings=settings
    )
    if target is None:
        return Trial(spec, None)
    metrics = dict.fromkeys(["target_log_likelihood", "target_accuracy"], target)
    metrics |= {"source_log_likelihood": -0.5, "source_accuracy": 0.9, "target_floored": 0.0}
    metrics |= {"target_log_likelihood/weight_1e-10": 2 * target, "target_log_likelihood/weight_1": -1.0}
    checkpoint = Checkpoint(step=0, in_accuracy=[], out_accuracy=[], metrics=metrics)
    return Trial(spec, Record(spec=spec, status=status, checkpoints=(checkpoint,)))


def line(table, label):
    return next(
        dict(zip(table.columns, entries, strict=True)) for name, _, entries in table.rows if name == label
    )


def test_each_row_is_at_its_best_lambda_beside_the_papers_figure():
    trials = [trial("ce-base", value, seed=seed) for seed, value in enumerate((-4.0, -6.0))]
    for weight, values in {0.1: (-1.0, -2.0), 1.0: (-0.5, -3.5), 10.0: (-0.1, None)}.items():
        trials += [trial("ce-cad", value, seed=seed, lmbda=weight) for seed, value in enumerate(values)]
    figure_3a, by_lambda, figure_4 = scientific.tables(group_rows(trials))
    base, cad = line(figure_3a, "CE-Base"), line(figure_3a, "CE-CAD")
    assert (base["Target"].mean, base["Target"].marks, base["Paper"].mean) == (-5, "", -5.1)
    assert base["Target"].error == pytest.approx(2**-0.5)
    # The lambda with one lucky seed is not chosen, and makes the choice incomplete.
    assert (cad["Target"].mean, cad["Target"].marks, cad["lambda"].mean) == (-1.5, "*", 0.1)
    swept = line(by_lambda, "CE-CAD, target")
    assert {name: entry.mean for name, entry in swept.items()} == {"0.1": -1.5, "1": -2, "10": -0.1}
    assert line(figure_4, "CE-Base, target")["1e-10"].mean == -10


def test_a_seed_with_a_target_left_out_needs_every_target():
    results = {(0, "a"): 0.6, (0, "b"): 0.8, (1, "a"): 0.1, (1, "b"): 0.1}
    trials = [
        trial("partial-domains", value, seed=seed, held_out=(target,), lmbda=1.0, status=status)
        for ((seed, target), value), status in zip(results.items(), ["done"] * 3 + ["diverged"], strict=True)
    ]
    (table,) = bridge.tables(group_rows(trials))
    entries = line(table, "CE-CAD (partial domains)")
    assert (entries["Target"].mean, entries["Target"].marks) == (pytest.approx(70), "!*")
    assert (entries["Source"].mean, entries["Paper's target"].mean) == (pytest.approx(90), 82.6)


def test_other_settings_and_datasets_are_never_pooled():
    trials = [
        trial("ce-base", -1.0),
        trial("ce-base", -2.0, epochs=3),
        trial("ce-base", -3.0, dataset="Mine"),
    ]
    tables = {table.title: table for table in scientific.tables(group_rows(trials)) if "3a" in table.title}
    assert {
        title.partition(":")[0]: line(table, "CE-Base")["Target"].mean for title, table in tables.items()
    } == {
        "PACS (stored)": -1,
        "PACS (stored, epochs=3)": -2,
        "Mine (stored)": -3,
    }
    assert ["Paper" in table.columns for table in tables.values()] == [False, True, True]


def test_a_sweep_that_has_not_started_has_tables_and_plots(tmp_path):
    rows = group_rows(
        [trial("ce-base", None, dataset="$\\x"), trial("ce-cad", None, dataset="$\\x", lmbda=0.0)]
    )
    for module in (scientific, bridge):
        assert "-*" in render_tables(module.tables(rows))
        module.draw(rows, tmp_path)
    assert {path.stem for path in tmp_path.iterdir()} == {
        "figure-3a",
        "figure-3b",
        "figure-4",
        "figure-5",
        "table-3",
    }
