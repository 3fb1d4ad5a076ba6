"""Exported models on stored features, the choice of trial, and the file itself."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

from export_helpers import command, predictions, sweep_features
from helpers import TESTS, made_up, toy_data
from optdom.analysis.results.load import group_rows, load_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.selection.rules import select
from optdom.sweeps.export.choice import pick_for_all_domains
from optdom.trainables.export.model_file import ModelFile
from optdom_core.plugins import Plugin
from optdom_core.protocols.rows import OWN_ROWS, ROWS
from optdom_core.storage.store import Store

pytestmark = pytest.mark.usefixtures("without_bfloat16")
FIXTURES = TESTS / "formats" / "model-1"


@pytest.fixture(scope="module")
def data():
    toy = toy_data()
    prompts = np.stack([toy.features[toy.labels == label].mean(0) for label in range(4)])
    return replace(toy, info=replace(toy.info, prompts="prompts"), prompts=prompts)


@pytest.fixture(scope="module")
def features(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("features") / "all.npz"
    np.savez(path, features=data.features)
    return path


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    return sweep_features(data, out, "probe", "cad", targets=(), draws=2, seeds=2)


def correct(capsys, model, features, data):
    return (
        np.array([line["class"] for line in predictions(capsys, model, features)])
        == np.array(data.info.classes)[data.labels]
    )


def assert_repeats(capsys, runs, features, data, algorithm, *flags, rule="source", target="a", seed=0):
    model = runs / "model.safetensors"
    out, _ = command(
        capsys, "export", runs, "--algorithm", algorithm, "--target", target, "--out", model, *flags
    )
    row = next(
        row for row in load_rows(str(runs)) if row.key.algorithm == algorithm.rpartition(":")[2].lower()
    )
    choice = select(row, rule, target, seed, row.draws)
    assert correct(capsys, model, features, data)[data.split(seed).inside[target]].mean() == choice.accuracy
    assert "Every split's accuracy is the recorded one" in out
    assert f"draw {choice.record.spec.draw}, step {choice.checkpoint.step}" in out


@pytest.mark.parametrize("algorithm", [name for name, row in ROWS.items() if row.frozen])
def test_every_row_repeats_its_record(algorithm, data, features, tmp_path, capsys):
    assert_repeats(capsys, sweep_features(data, tmp_path, algorithm), features, data, algorithm)


@pytest.mark.parametrize("algorithm", ["steady-probe", "base"])
def test_the_logistic_probe_repeats_too(algorithm, data, features, tmp_path, capsys):
    assert_repeats(
        capsys, sweep_features(data, tmp_path, algorithm, probe="logistic"), features, data, algorithm
    )


@pytest.mark.parametrize("rule", ["source", "oracle"])
def test_the_seed_and_the_rule_pick_the_trial(rule, runs, data, features, capsys):
    flags = "--seed", 1, "--selection", rule
    assert_repeats(capsys, runs, features, data, "cad", *flags, rule=rule, target="b", seed=1)


def test_a_model_of_all_domains_is_scikit_learns_fit_on_them_all(runs, data, features, tmp_path, capsys):
    from sklearn.svm import LinearSVC

    model = tmp_path / "all.safetensors"
    out, _ = command(capsys, "export", runs, "--algorithm", "probe", "--all-domains", "--out", model)
    splits = data.split(0)
    train, held = (np.concatenate(list(part.values())) for part in (splits.inside, splits.outside))
    fits = [
        LinearSVC(C=10.0**power, tol=1e-9).fit(data.features[train], data.labels[train])
        for power in range(-4, 4)
    ]
    best = max(fits, key=lambda fit: fit.score(data.features[held], data.labels[held]))
    np.testing.assert_allclose(ModelFile.read(model).head.tensors["classifier.weight"], best.coef_, atol=1e-3)
    top = np.sort(best.decision_function(data.features))
    margins = [float(line["margin"]) for line in predictions(capsys, model, features)]
    np.testing.assert_allclose(margins, top[:, -1] - top[:, -2], atol=1e-2)
    assert "says nothing of a new one" in out


def test_a_trained_row_trains_on_all_domains(runs, data, features, tmp_path, capsys):
    command(capsys, "export", runs, "--algorithm", "cad", "--all-domains", "--out", tmp_path / "all")
    training, right = (
        ModelFile.read(tmp_path / "all").training,
        correct(capsys, tmp_path / "all", features, data),
    )
    assert training["trial"]["held_out"] == []
    assert training["out_accuracy"] == [right[rows].mean() for rows in data.split(0).outside.values()]


def test_all_domains_takes_the_best_mean_of_the_draws_that_every_target_has():
    # By draw and target: the score at steps 1 and 2.
    scores = {0: {"a": (0.9, 0.7), "b": (0.5, 0.6)}, 1: {"a": (0.6, 0.8), "b": (0.5, 0.7)}, 2: {"a": (1, 1)}}
    records = [
        made_up(
            {step: ([0] * 3, [score] * 3) for step, score in enumerate(pair, 1)},
            held_out=(target,),
            draw=draw,
        )
        for draw, targets in scores.items()
        for target, pair in targets.items()
    ]
    (row,) = group_rows(Trial(record.spec, record) for record in records)
    pick = pick_for_all_domains(row, "source", 0)
    assert (pick.spec.draw, pick.step, pick.spec.sources) == (1, 2, ("a", "b", "c"))


def test_a_trial_that_does_not_repeat_says_so(data, tmp_path, capsys):
    store = Store(sweep_features(data, tmp_path, "probe"))
    (record,) = store.records()
    store.write_record(replace(record, checkpoints=(replace(record.checkpoints[0], in_accuracy=[0.0] * 3),)))
    out, err = command(
        capsys, "export", tmp_path, "--algorithm", "probe", "--target", "a", "--out", tmp_path / "m"
    )
    assert "did not repeat" in err and "the record has 0.00%" in out


OWN = """
from optdom_core import Algorithm

class Plain(Algorithm):
    def forward(self, z, batch):
        return super().forward(2 * z, batch)

class Clipped(Algorithm):
    def encode(self, z):
        return z.clamp(-50, 50)
"""


def test_an_own_algorithm_is_exported_unless_its_code_would_be_needed(data, features, tmp_path, capsys):
    (file := tmp_path / "own.py").write_text(OWN)
    try:
        for name in ("Plain", "Clipped"):
            Plugin.read(f"{file}:{name}").register()
        runs = sweep_features(data, tmp_path / "runs", "plain", "clipped")
        assert_repeats(capsys, runs, features, data, f"{file}:Plain")
        flags = "--algorithm", f"{file}:Clipped", "--target", "a", "--out", tmp_path / "m"
        assert "holds no code" in command(capsys, "export", runs, *flags, code=2)[1]
    finally:
        OWN_ROWS.clear()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give either --all-domains or --target"),
        ("--target a --all-domains", "give either"),
        ("--target z", "unknown target"),
        ("--target a --seed 7", "the row's seeds are 0, 1"),
        ("--target a --selection leave-one-out", "needs a sweep with --leave-one-out"),
        ("--all-domains --selection leave-one-out", "needs a sweep with --leave-one-out"),
        ("--target a --out .", "is a folder"),
        (f"--target a --out {__file__}/model", "is not a folder"),
    ],
)
def test_mistakes_in_export_are_named(flags, message, runs, tmp_path, capsys):
    words = "export", runs, "--algorithm", "cad", "--out", tmp_path / "model", *flags.split()
    assert message in command(capsys, *words, code=2)[1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": np.zeros(3)}, "has no array named features"),
        ({"features": np.zeros((2, 5))}, "must be n x 12 floats"),
        ({"features": np.full((2, 12), 1e300)}, "NaN or infinity"),
        ({"features": np.array([{}])}, "never unpickles"),
    ],
)
def test_bad_features_are_named(arrays, message, tmp_path, capsys):
    np.savez(tmp_path / "bad.npz", **arrays)
    _, err = command(capsys, "predict", FIXTURES / "features.safetensors", tmp_path / "bad.npz", code=2)
    assert message in err and "bad.npz" in err


def test_a_model_with_no_backbone_refuses_images(capsys):
    assert (
        "holds no backbone"
        in command(capsys, "predict", FIXTURES / "features.safetensors", FIXTURES, code=2)[1]
    )


def test_a_damaged_file_is_refused(tmp_path, capsys):
    content, path = (FIXTURES / "features.safetensors").read_bytes(), tmp_path / "damaged"
    words, random = ("predict", path, FIXTURES / "features.npz"), np.random.default_rng(0)
    for place in random.integers(len(content), size=40):
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for damaged in (flipped, content[:place]):
            path.write_bytes(damaged)
            assert str(path) in command(capsys, *words, code=2)[1]


def test_other_files_are_refused(tmp_path, capsys):
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "plain")
    safetensors.torch.save_file({}, tmp_path / "newer", {"optdom-model": json.dumps({"format": 4})})
    torch.save({}, tmp_path / "pickle")
    messages = {
        "plain": "is not a model",
        "newer": "upgrade optdom",
        "pickle": "not safetensors",
        "none": "no such",
    }
    for name, message in messages.items():
        assert message in command(capsys, "predict", tmp_path / name, tmp_path, code=2)[1]


@pytest.mark.parametrize(("model", "inputs"), [("features", "features.npz"), ("images", "images")])
def test_files_of_format_1_still_predict_the_same(model, inputs, capsys, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    found = predictions(capsys, f"{model}.safetensors", inputs)
    expected = json.loads((FIXTURES / "expected.json").read_text())[model]
    assert found == [
        line | {"margin": now["margin"], "confidence": ""} for line, now in zip(expected, found, strict=True)
    ]
    margins = [[float(line["margin"]) for line in lines] for lines in (found, expected)]
    np.testing.assert_allclose(*margins, atol=0.02)
