"""Kept predictions, from a sweep's command to each metric's table."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

from clinics import frame, sklearn_metric, sweep_words, write_clinics
from export_helpers import command, predictions
from helpers import TESTS, run_trial
from optdom.analysis import load_predictions, load_results
from optdom.sweeps.cli import main
from optdom_core.errors import UserError
from optdom_core.protocols.metrics import METRICS
from optdom_core.storage.feature_copies import load_features
from optdom_core.storage.folders import LocalFolder
from optdom_core.storage.store import Store
from tiny_images import Remembering, open_stripes, stripe_spec, write_stripes
from without_ray import replace_ray

CELL = ["algorithm", "target", "selection"]
pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    with pytest.MonkeyPatch.context() as patch:
        replace_ray(patch)
        words = sweep_words(write_clinics(folder / "clinics.csv"), folder / "runs", "--precision", "float32")
        assert main(words) == 0
    return folder / "runs"


@pytest.fixture
def runs(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "my runs")


def means(lines, metric):
    by_seed = {key: 100 * sklearn_metric(metric, part) for key, part in lines.groupby([*CELL, "seed"])}
    return pd.Series(by_seed).groupby(level=[0, 1, 2]).mean().to_dict()


def cells(table):
    return table.query("target != 'avg'").set_index(CELL)["mean"].to_dict()


@pytest.mark.parametrize("select_by", ["accuracy", "macro-f1"])
@pytest.mark.parametrize("metric", METRICS)
def test_each_table_is_scikit_learns_on_the_examples(capsys, swept, metric, select_by):
    table = frame(capsys, "table", swept, "--metric", metric, "--select-by", select_by)
    expected = means(load_predictions(swept, select_by=select_by), metric)
    assert len(expected) == 16 and cells(table) == pytest.approx(expected, abs=1e-6)
    assert set(zip(table["metric"], table["select_by"], strict=True)) == {(metric, select_by)}


def test_an_example_is_a_row_of_the_users_table_in_the_targets_in_split(swept):
    lines, table = load_predictions(swept), pd.read_csv(swept.parent / "clinics.csv")
    assert (
        " ".join(lines.columns)
        == "dataset algorithm target selection seed example label prediction confidence row"
    )
    assert (
        table.loc[lines["example"], ["label", "domain"]].values.tolist()
        == lines[["label", "target"]].values.tolist()
    )
    assert set(lines.query("target == 'east'").groupby([*CELL, "seed"])["example"].nunique()) == {120}
    assert means(lines, "accuracy") == pytest.approx(cells(load_results(swept)), abs=1e-12)


def test_rows_keep_their_numbers_past_empty_cells_and_in_several_files(capsys, swept, tmp_path, without_ray):
    table = pd.read_csv(swept.parent / "clinics.csv")
    parts = {"train.csv": table[:300].reindex([*range(9), -1, *range(9, 300)]), "test.csv": table[300:]}
    (folder := tmp_path / "clinics").mkdir()
    for name, part in parts.items():
        part.to_csv(folder / name, index=False)
    command(capsys, *sweep_words(folder, tmp_path / "runs", rows=["probe"], seeds=1))
    for example, *known in load_predictions(tmp_path / "runs")[["example", "label", "target"]].values:
        name, row = example.split(":")
        assert list(parts[name].iloc[int(row)][["label", "domain"]]) == known


@pytest.mark.parametrize("columns", [["sex"], ["Sex", "label"]])
def test_groups_are_the_tables_own_columns(capsys, swept, columns):
    lines, table = load_predictions(swept), pd.read_csv(swept.parent / "clinics.csv")
    lines["group"] = table.loc[lines["example"], map(str.lower, columns)].agg(", ".join, axis=1).to_numpy()
    assert load_predictions(swept, group_column=columns).equals(lines)
    printed = frame(capsys, "table", swept, "--metric", "worst-group", "--group-column", *columns)
    assert cells(printed) == pytest.approx(means(lines, "worst-group"), abs=1e-6)


@pytest.mark.parametrize("metric", [name for name in METRICS if name != "accuracy"])
def test_a_metric_selects_as_if_every_checkpoint_were_kept(capsys, swept, monkeypatch, metric):
    monkeypatch.setattr("optdom.trainables.training.loop.thinned", lambda checkpoints, *_: checkpoints)
    monkeypatch.setattr("optdom.trainables.precision.has_bfloat16", lambda device: False)
    specs = [
        spec
        for spec in Store(swept).read_plan().specs.values()
        if spec.algorithm == "base" and spec.held_out == ("east",)
    ]
    data, scored = load_features(Store(swept), specs[0].data), {0: [], 1: []}
    for spec in specs:
        for point in run_trial(spec, data).checkpoints:
            values = []
            for rows in map(data.split(spec.seed).outside.get, spec.sources):
                lines = {"label": data.labels[rows], "prediction": point.predicted.classes[rows]}
                values.append(
                    sklearn_metric(
                        metric, pd.DataFrame(lines | {"confidence": point.predicted.confidence(rows)})
                    )
                )
            score = (min if metric == "worst-group" else np.mean)(values) * (-1 if metric == "ece" else 1)
            scored[spec.seed].append((round(score, 12), spec.draw, -point.step))
    words = "--select-by", metric, "--selection", "source", "--rows", "base", "--format", "json"
    cell = json.loads(command(capsys, "table", swept, *words)[0])["cells"][0]
    assert [(seed["draw"], -seed["step"]) for seed in cell["seeds"]] == [
        max(own)[1:] for own in scored.values()
    ]


def test_few_checkpoints_keep_predictions_and_the_usual_two_keep_all(swept):
    store, counts = Store(swept), []
    for record in (record for record in store.records() if record.spec.algorithm == "base"):
        kept, points = store.read_predictions(record), record.checkpoints
        usual = {points[-1].step, max(points, key=lambda point: point.source_accuracy(record.spec)).step}
        assert {step for step in kept if not np.isnan(kept[step].log_odds).any()} == usual
        counts.append(len(kept))
    assert 2 < max(counts) <= 8 < len(points)


def test_predict_gives_the_kept_confidence(capsys, swept, tmp_path):
    model, picks = tmp_path / "m.safetensors", ("--select-by", "ece")
    command(capsys, "export", swept, "--algorithm", "base", "--target", "west", *picks, "--out", model)
    said = pd.DataFrame(predictions(capsys, model, swept.parent / "clinics.csv"))
    kept = (
        load_predictions(swept, select_by="ece")
        .set_index([*CELL, "seed"])
        .sort_index()
        .loc["base", "west", "source", 0]
    )
    assert list(said["class"][kept["example"]]) == list(kept["prediction"])
    assert said["confidence"][kept["example"]].astype(float).to_numpy() == pytest.approx(
        kept["confidence"], abs=3e-4
    )


def follow_advice(capsys, message):
    lines = [line for line in message.splitlines() if line.startswith("  optdom cell")]
    return [command(capsys, *shlex.split(line)[1:], "--no-mlflow")[0] for line in lines]


def test_a_released_folder_says_what_it_lacks_and_gains_it(capsys, tmp_path, without_ray):
    runs = shutil.copytree(TESTS / "formats/1/runs", tmp_path / "old runs")
    with pytest.raises(UserError, match="optdom cell --predictions"):
        load_predictions(runs)
    assert "lack balanced-accuracy, macro-f1" in command(capsys, "status", runs)[0]
    assert "With examples" not in command(capsys, "compare", runs)[0]
    _, refusal = command(capsys, "table", runs, "--metric", "ece", code=2)
    assert len(follow_advice(capsys, refusal)) == 2
    assert cells(frame(capsys, "table", runs, "--metric", "ece")) == pytest.approx(
        means(load_predictions(runs), "ece"), abs=1e-6
    )
    assert "predictions" not in command(capsys, "status", runs)[0].replace(str(runs), "")


def test_a_damaged_file_costs_one_seed_until_it_is_run_again(capsys, runs, without_ray):
    words = "table", runs, "--select-by", "ece", "--selection", "source", "--rows", "base"
    whole = command(capsys, *words)[0]
    trial = next(record.spec.id for record in Store(runs).records() if record.spec.algorithm == "base")
    (file,) = runs.glob(f"predictions/{trial}-*")
    file.write_bytes(file.read_bytes()[:-40])
    printed, warning = command(capsys, *words)
    assert "* (n=1)" in printed and "is damaged" in warning
    (said,) = follow_advice(capsys, warning)
    assert "repeated exactly, in all 1 trials" in said and command(capsys, *words) == (whole, "")


@pytest.mark.parametrize("writes", range(3))
def test_a_kill_between_any_two_writes_leaves_a_record_with_its_own_predictions(runs, monkeypatch, writes):
    store = Store(runs)
    old = next(record for record in store.records() if record.spec.algorithm == "probe")
    data = load_features(store, old.spec.data)
    data.features[:, 0] = 0
    new, write, done = run_trial(old.spec, data), LocalFolder.write, []

    def write_until_killed(*arguments):
        if len(done) == writes:
            raise KeyboardInterrupt
        done.append(write(*arguments))

    monkeypatch.setattr(LocalFolder, "write", write_until_killed)
    with pytest.raises(KeyboardInterrupt):
        store.write_record(new)
    (predicted,) = store.read_predictions(record := store.read_record(old.spec.id)).values()
    assert (
        data.score(old.spec, predicted, 0).in_accuracy
        == record.checkpoints[0].in_accuracy
        != new.checkpoints[0].in_accuracy
    )


def test_a_resumed_trial_keeps_what_it_would_have_or_else_nothing(tmp_path):
    data = open_stripes(write_stripes(tmp_path))
    spec = stripe_spec(data, "erm")
    whole = run_trial(spec, data, first := Remembering()).to_message()["predictions"]
    state = first.saved[-1]
    assert whole.keys() & state["predictions"].keys()
    older = {name: value for name, value in state.items() if name != "predictions"}
    assert [
        run_trial(spec, data, Remembering(each)).to_message()["predictions"] for each in (state, older)
    ] == [whole, {}]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--metric", "worst-group", "--group-column", "sx"], "Did you mean 'sex'"),
        (["--metric", "worst-group", "--group-column", "p"], "unknown group column 'p'"),
        (["--group-column", "sex"], "no use without worst-group"),
        (["--metric", "ece", "--selection", "leave-one-out"], "accuracy alone"),
        (["--selection", "validation-domain"], "sweep --validation-domain"),
    ],
)
def test_what_cannot_be_had_is_refused(capsys, swept, words, message):
    assert message in command(capsys, "table", swept, *words, code=2)[1]


def test_auroc_is_for_two_classes(capsys, swept, tmp_path, without_ray):
    table = write_clinics(tmp_path / "three.csv", classes=tuple("xyz"))
    command(capsys, *sweep_words(table, tmp_path / "runs", rows=["probe"], seeds=1))
    assert "three has 3" in command(capsys, "table", tmp_path / "runs", "--metric", "auroc", code=2)[1]
    printed, warning = command(capsys, "table", swept, tmp_path / "runs", "--metric", "auroc")
    assert "three" not in printed and "clinics" in printed and "left out" in warning


def test_predictions_of_this_format_keep_opening(capsys):
    fixture = TESTS / "formats/predictions-1"
    expected = json.loads((fixture / "expected.json").read_text())
    words = "table", fixture / "runs", "--metric", "worst-group", "--group-column", "sex"
    assert frame(capsys, *words)[["row", "target", "selection", "mean"]].values.tolist() == expected["table"]
    said = predictions(capsys, fixture / "model.safetensors", fixture / "patients.csv")
    assert [float(line["confidence"]) for line in said] == pytest.approx(expected["confidence"], abs=1e-4)
    assert sorted(record.spec.id for record in Store(fixture / "runs").records()) == expected["ids"]
