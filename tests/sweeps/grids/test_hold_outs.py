"""The domains' roles, from the flags to the tables, with nothing leaking between them."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from clinics import frame, sweep_words, write_clinics
from export_helpers import command
from helpers import SMALL, made_up, run_trial, toy_data
from optdom.analysis import load_checkpoints, load_predictions
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.selection.cells import compute_cells
from optdom.sweeps.cli import main
from optdom.sweeps.end_to_end import PAPER
from optdom.sweeps.flags.cell_address import rerun_commands
from optdom.sweeps.grids.domainbed import Grid
from optdom.sweeps.grids.own_rows import register_plugins
from optdom.trainables.export.model_file import ModelFile
from optdom_core.protocols.names import domains_meant
from optdom_core.schema.roles import DomainRoles
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store
from tiny_images import SETTINGS, Remembering, open_stripes, write_stripes
from without_ray import replace_ray

DATA = toy_data(sizes=(60, 70, 80, 90))
# In each, `a` is not trained on.
ROLES = {
    "sources": {"sources": ("c", "d")},
    "one source": {"sources": ("d",)},
    "together": {"targets": ("a+c",)},
    "validation": {"targets": ("b",), "validation_domain": "a"},
    "fraction": {"targets": ("a",), "holdout_fraction": 0.4},
}
FLAGS = {
    "usual": ["--targets", "west"],
    "sources": ["--sources", "east"],
    "together": ["--targets", "north+West"],
    "validation": ["--validation-domain", "south"],
    "fraction": ["--targets", "west", "--holdout-fraction", "0.5"],
}


def altered(rows):
    features, labels = DATA.features.copy(), DATA.labels.copy()
    features[rows], labels[rows] = 3 - 2 * features[rows], 3 - labels[rows]
    return replace(DATA, features=features, labels=labels)


def source_side(record):
    """All that training, probing, calibration and source validation give."""
    spec = record.spec
    rows = np.concatenate([DATA.splits_of(spec).outside[name] for name in spec.sources])
    kept = [point for point in record.checkpoints if point.predicted and not spec.roles.validation]
    return [
        [
            (point.source_accuracy(spec), point.metrics | {"validation_domain_accuracy": 0})
            for point in record.checkpoints
        ],
        [(point.step, point.predicted.log_odds[rows].tolist()) for point in (*kept, record.checkpoints[-1])],
    ]


@pytest.mark.parametrize("algorithm", ["probe", "steady-probe", "base", "erm", "domainbed.algorithms:ERM"])
@pytest.mark.parametrize("roles", ROLES.values(), ids=ROLES)
def test_no_other_domain_reaches_a_frozen_trial(files, roles, algorithm):
    settings = {} if "probe" in algorithm else SMALL
    if plugins := register_plugins([algorithm]):
        algorithm, settings = plugins[algorithm].name, {"steps": 9, "checkpoint_steps": 3, "mlp_width": 8}
    (spec,) = Grid(algorithms=(algorithm,), draws=1, seeds=1, settings=settings, **roles).expand([DATA.info])
    others = np.concatenate(
        [DATA.splits_of(spec).whole(name) for name in spec.domains if name not in spec.sources]
    )
    before, after, control = (
        run_trial(spec, data) for data in (DATA, altered(others), altered(DATA.rows["d"]))
    )
    assert "a" not in spec.sources and source_side(before) == source_side(after) != source_side(control)
    assert before.checkpoints[-1].in_accuracy[0] != after.checkpoints[-1].in_accuracy[0]


def test_neither_the_target_nor_a_row_that_sees_it_touches_the_validation_domain():
    grid = Grid(
        algorithms=("base", "approx-optimal"), draws=1, seeds=1, settings=SMALL, **ROLES["validation"]
    )
    base, seer = grid.expand([DATA.info])
    scores = (
        [point.validation_accuracy for point in run_trial(base, data).checkpoints]
        for data in (DATA, altered(DATA.rows["b"]))
    )
    assert next(scores) == next(scores)
    assert source_side(run_trial(seer, DATA)) == source_side(run_trial(seer, altered(DATA.rows["a"])))


@pytest.mark.parametrize("roles", ROLES.values(), ids=ROLES)
def test_no_other_domain_reaches_a_network(tmp_path, roles):
    weights = []
    for seed in (0, 1):
        data = open_stripes(write_stripes(tmp_path / str(seed), target_seed=seed))
        (spec,) = replace(PAPER, algorithms=("erm",), draws=1, seeds=1, settings=SETTINGS, **roles).expand(
            [data.info]
        )
        run_trial(spec, data, context := Remembering())
        weights.append(context.saved[-1]["learner"]["model"])
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_larger_out_split_is_domainbeds_and_is_not_trained_on():
    (spec,) = Grid(algorithms=("base",), draws=1, seeds=1, settings=SMALL, **ROLES["fraction"]).expand(
        [DATA.info]
    )
    usual, larger = DATA.split(0), DATA.splits_of(spec)
    assert list(larger.outside["d"]) == [*usual.outside["d"], *usual.inside["d"][:18]]
    records = (run_trial(spec, data) for data in (DATA, altered(larger.outside["d"])))
    assert len({record.checkpoints[-1].metrics["cross_entropy"] for record in records}) == 1


def test_one_source_gives_scikit_learns_svm_on_it():
    (spec,) = Grid(algorithms=("probe",), seeds=1, sources=("d",)).expand([DATA.info])
    (point,), inside = run_trial(spec, DATA).checkpoints, DATA.split(0).inside
    svm = LinearSVC(C=point.metrics["probe_c"], tol=1e-8).fit(
        DATA.features[inside["d"]], DATA.labels[inside["d"]]
    )
    assert point.in_accuracy == [
        svm.score(DATA.features[rows], DATA.labels[rows]) for rows in inside.values()
    ]


def test_equal_hold_outs_are_one_trial_and_a_leave_one_out_pair_is_another():
    def ids(**roles):
        return {spec.id for spec in Grid(algorithms=("probe",), seeds=1, **roles).expand([DATA.info])}

    assert ids(sources=("D", "c")) == ids(sources=("c+d",)) == ids(targets=("b + a",))
    assert ids(sources=("b+c+d",), holdout_fraction=0.2) == ids(targets=("a",))
    assert not ids(targets=("a+b",)) & ids(leave_one_out=True)


@pytest.mark.parametrize(
    ("spelling", "meant"),
    [
        ("a+b", ("a+b",)),
        ("b+a", ("a", "b")),
        ("c++ + a", ("a", "c++")),
        ("a+b+c++", ("a+b", "c++")),
        ("a+", ()),
        ("a+z", ()),
    ],
)
def test_a_domains_own_plus_is_kept(spelling, meant):
    assert domains_meant(spelling, ("a", "b", "a+b", "c++")) == meant


def test_the_rules_worked_by_hand():
    """The targets are a and b. Alone, a would pick draw 0, and the sources pick it too."""
    roles, trials = DomainRoles(together=("a", "b"), validation="c"), []
    for draw, (inside, outside, validation) in enumerate(
        [
            ((0.1, 0.2), (0.9, 0.1, 0, 0.8), 0.3),
            ((0.3, 0.6), (0.6, 0.6, 0, 0.7), 0.2),
            ((0.7, 0.8), (0, 0, 0, 0), 0.4),
        ]
    ):
        record = made_up(
            {0: ((*inside, 0, 0), outside)},
            held_out=("a", "b"),
            draw=draw,
            domains=tuple("abcd"),
            roles=roles,
        )
        record.checkpoints[0].metrics["validation_domain_accuracy"] = validation
        trials.append(Trial(record.spec, record))
    cells = compute_cells(group_rows(trials), ["oracle", "source", "validation-domain", "leave-one-out"])
    assert [cell.mean for cell in cells] == pytest.approx([30, 60, 45, 10, 20, 15, 70, 80, 75])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    table = write_clinics(folder / "clinics.csv")
    with pytest.MonkeyPatch.context() as patch:
        replace_ray(patch)
        for flags in FLAGS.values():
            assert main(sweep_words(table, folder / "runs", *flags, draws=1)) == 0
    return folder / "runs"


def test_each_has_a_table_and_a_comparison_of_its_own(capsys, runs):
    printed = command(capsys, "table", runs, "--selection", "source")[0].splitlines()
    titles = [
        line.partition(":")[0].removeprefix("clinics (table)")
        for line in printed
        if line.startswith("clinics")
    ]
    columns = [" ".join(line.split()[4:]) for line in printed if line.startswith("Algorithm")]
    assert dict(zip(titles, columns, strict=True)) == {
        "": "east north south west Avg",
        ", holdout fraction 0.5": "east north south west Avg",
        ", validation domain south": "east north west Avg",
        ", trained on east": "north south west Avg",
        ", trained on east+south": "north west Avg",
    }
    tests = frame(capsys, "compare", runs, "--selection", "source").fillna("")
    assert tests["dataset"].tolist() == ["clinics"] * 5 and tests["baseline"].nunique() == 5
    assert set(tests["sources"]) == {"", "east", "east+south"} and set(tests["holdout_fraction"]) == {
        0.2,
        0.5,
    }
    sizes = (
        load_predictions(runs)
        .query("target == 'west' and seed == 0 and selection == 'source'")
        .groupby("row")
        .size()
    )
    assert (sizes["probe"], sizes["probe (holdout fraction 0.5)"], len(sizes)) == (96, 60, 10)


def test_the_validation_score_is_on_the_whole_domain(runs):
    points = load_checkpoints(runs).dropna(subset="metrics/validation_domain_accuracy")
    whole = (112 * points["in_accuracy/south"] + 28 * points["out_accuracy/south"]) / 140
    assert list(100 * points["metrics/validation_domain_accuracy"]) == pytest.approx(list(whole))


@pytest.mark.parametrize(
    ("address", "sources", "rule"),
    [
        ("--target west", "east north south", "source"),
        ("--sources east north south", "east north south", "source"),
        ("--sources east", "east", "source"),
        ("--target south", "east", "source"),
        ("--target west+north", "east south", "source"),
        ("--target west --validation-domain south", "east north", "validation-domain"),
        ("--target west --holdout-fraction 0.5", "east north south", "source"),
    ],
)
def test_cell_and_export_find_their_row(capsys, runs, tmp_path, without_ray, address, sources, rule):

    words = runs, "--algorithm", "base", *address.split()
    assert "repeated exactly, in all 2 trials" in command(capsys, "cell", *words, "--no-mlflow")[0]
    assert "did not repeat" not in command(capsys, "export", *words, "--out", tmp_path / "m")[1]
    training = ModelFile.read(tmp_path / "m").training
    spec = RunSpec.from_json(training["trial"])
    assert (" ".join(spec.sources), training["selection"]) == (sources, rule)
    assert spec.roles.holdout_fraction == (0.5 if "0.5" in address else 0.2)
    assert spec.id in command(capsys, "cell", *words, "--explain")[0]


def test_an_address_without_roles_means_the_usual_row_whatever_its_settings(capsys, tmp_path):
    together = made_up({}, held_out=("a", "b"), status="failed", roles=DomainRoles(together=("a", "b")))
    for record in (together, usual := made_up({}, status="failed", settings={"lr": 0.0})):
        Store(tmp_path).write_record(record)
    assert (
        usual.spec.id
        in command(capsys, "cell", tmp_path, "--algorithm", "cad", "--target", "a", "--explain")[0]
    )


def test_the_command_that_status_gives_names_its_own_trial(capsys, runs):
    for spec in {(each.spec.roles, each.spec.held_out): each.spec for each in Store(runs).records()}.values():
        assert spec.id in command(capsys, *shlex.split(rerun_commands(str(runs))(spec))[1:], "--explain")[0]


def test_only_unusual_roles_take_the_newer_format(runs):
    for path in runs.glob("records/*.json"):
        stored = json.loads(path.read_text())
        assert stored["format"] == 1 + ("roles" in stored["spec"])


def test_domainbed_is_given_nothing_that_it_would_pool(capsys, runs, tmp_path):
    printed, warning = command(capsys, "to-domainbed", runs, "--out", tmp_path / "out")
    assert "probe out=0.5" in printed and "trained on" not in printed and "probe (trained on east)" in warning
    assert set(frame(capsys, "table", tmp_path / "out")["holdout_fraction"]) == {0.2, 0.5}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sources eastt", "Did you mean 'east'"),
        ("--targets east+wst", "unknown target"),
        ("--sources east --targets west", "either it or --targets"),
        ("--sources east+north south+west", "no domain to test on"),
        ("--targets east+north+south+west", "no source domain is left"),
        ("--targets east+north+south --validation-domain west", "no source domain is left"),
        ("--targets east --validation-domain east", "cannot be among --targets"),
        ("--sources east --validation-domain east", "cannot be among --sources"),
        ("--validation-domain sud", "unknown validation domain"),
        ("--validation-domain east --leave-one-out", "one target at a time"),
        ("--holdout-fraction 20", "between 0 and 1"),
        ("--holdout-fraction nan", "between 0 and 1"),
        ("--holdout-fraction 0.005", "west no out-split"),
        ("--sources east --algorithms cad", "only one is left"),
    ],
)
def test_bad_roles_are_refused_before_anything_is_written(capsys, runs, tmp_path, flags, message):
    words = sweep_words(runs.parent / "clinics.csv", tmp_path / "out", *flags.split(), rows=["probe"])
    assert message in command(capsys, *words, code=2)[1] and not (tmp_path / "out").exists()
