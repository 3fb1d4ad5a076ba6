"""The scientific and the bridge setting: grids, trials without Ray, and one whole run."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from helpers import optdom, run_trial, toy_data
from mlflow_helpers import client_for, runs_of
from optdom.sweeps import bridge, scientific
from optdom.sweeps.cli import main, parse
from optdom.trainables.readers.stored_features import write_stored
from optdom.trainables.training.context import Context
from optdom.trainables.trials import bridge as bridge_trial
from optdom.trainables.trials.ablation import Ablation, population
from optdom_core.probes.svm import C_VALUES
from optdom_core.storage.store import Store
from optdom_core.tensors.batch import Batch
from tiny_images import BACKBONE, Remembering, write_stripes

GRIDS = {"scientific": scientific.GRID, "bridge": bridge.GRID}
QUICK = {"batch_size": 12, "epochs": 2, "checkpoint_epochs": 1, "per_class": 8, "z_width": 4, "lr": 0.01}


def words_of(command, folder, *rows, seeds=1, **settings):
    words = [
        command,
        "--data-dir",
        str(folder),
        "--seeds",
        str(seeds),
        *(["--algorithms", *rows] * bool(rows)),
    ]
    return words + ["--set", *(f"{name}={value}" for name, value in settings.items())] * bool(settings)


def plan(words):
    specs, (source,) = GRIDS[words[0]].plan(parse(words))
    return specs, source.load("cpu")


def quick(command, folder, *rows, **settings):
    usual = QUICK | {"mlp_width": 8, "lmbda": 0.1} | ({"weight_points": 0} if command == "scientific" else {})
    return plan(words_of(command, folder, *rows, **usual | settings))


def last(record):
    return record.checkpoints[-1].metrics


def test_the_papers_grids(toy_folder):
    specs, _ = plan(words_of("scientific", toy_folder, seeds=2))
    assert Counter(spec.algorithm for spec in specs if spec.seed == 1) == {
        **dict.fromkeys(["ce-base", "supcon-base"], 1),
        **dict.fromkeys(["ce-ent", "ce-cad", "supcon-ent", "supcon-cad"], 7),
        **dict.fromkeys(["supervised", "single-dom", "approx-da", "intra-dom"], 7),
        "target-left-out": 21,
    }
    paper = {"lr": 5e-5, "epochs": 300, "batch_size": 48, "weight_decay": 0, "sample_weight": 1e-5}
    assert all(spec.hparams.items() >= paper.items() and set(spec.settings) <= {"lmbda"} for spec in specs)

    specs, _ = plan(words_of("bridge", toy_folder))
    assert {spec.hparams.get("lmbda") for spec in specs} == {None, 1e-3, 1e-2, 0.1, 1, 10}
    paper = {"lr": 5e-5, "epochs": 50, "batch_size": 28, "weight_decay": 1e-5}
    assert all(spec.hparams.items() >= paper.items() for spec in specs)


def test_a_list_of_lambdas_names_the_same_trials_as_the_preset(toy_folder):
    whole, _ = plan(words_of("bridge", toy_folder))
    part, _ = plan(words_of("bridge", toy_folder, "ce-base", "ce-cad", lmbda="0.1,1", epochs=50))
    assert len(part) == 3
    assert {spec.id for spec in part} < {spec.id for spec in whole}


@pytest.mark.parametrize(
    ("command", "rows", "settings", "message"),
    [
        ("scientific", ["standard"], {}, "augments images"),
        ("bridge", ["ce-ent"], {}, "unknown algorithm 'ce-ent'"),
        ("scientific", [], {"fixed_domain": "d"}, "unknown domain of Toy 'd'"),
        ("scientific", [], {"sample_weight": 0}, "from 1e-10 to 1"),
        ("scientific", [], {"per_class": -1}, "whole number from 0"),
        ("scientific", [], {"z_width": 5000}, "z_width=3999 or less"),
        ("bridge", [], {"image_size": 32}, "unknown hyperparameter"),
    ],
)
def test_mistakes_are_refused_before_any_trial(
    toy_folder, tmp_path, capsys, command, rows, settings, message
):
    assert main([*words_of(command, toy_folder, *rows, **settings), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_two_domains_leave_the_control_nothing_to_compare(tmp_path, capsys):
    write_stored(toy_data(sizes=(30, 30)), tmp_path / "Toy")
    assert main([*words_of("bridge", tmp_path), "--dry-run", "--out", str(tmp_path / "out")]) == 2
    assert "partial-domains: CAD compares domains" in capsys.readouterr().err


def test_a_seeds_rows_share_one_balanced_population(toy_folder):
    (first, second), data = quick("scientific", toy_folder, "ce-base", "intra-dom")
    whole = {name: np.arange(part.start, part.stop) for name, part in data.rows.items()}
    for name, rows in population(first, data, whole).items():
        assert np.bincount(data.labels[rows]).tolist() == [8] * 4
        assert set(rows) == set(population(second, data, whole)[name]) < set(whole[name])
        assert set(rows) != set(population(replace(first, seed=1), data, whole)[name])


@pytest.mark.parametrize(
    ("command", "row"), [("scientific", "target-left-out"), ("bridge", "partial-domains")]
)
def test_a_target_left_out_never_reaches_the_encoder(toy_folder, command, row):
    (spec, *_), data = quick(command, toy_folder, row, epochs=3)
    features = data.features.copy()
    features[data.rows["a"]] *= -1
    ours, theirs = Remembering(), Remembering()
    first, second = run_trial(spec, data, ours), run_trial(spec, replace(data, features=features), theirs)
    torch.testing.assert_close(ours.saved[-1]["learner"]["model"], theirs.saved[-1]["learner"]["model"])
    assert last(first).get("selected_step") == last(second).get("selected_step")
    pairs = {name.partition("/")[2] for name in last(first) if "/" in name}
    assert pairs == {"1_to_0", "2_to_0"}
    assert last(first)["target_accuracy"] != last(second)["target_accuracy"]


@pytest.mark.parametrize(("command", "row"), [("scientific", "supcon-ent"), ("bridge", "approx-da")])
def test_a_resumed_trial_ends_as_an_undisturbed_one(toy_folder, command, row):
    (spec,), data = quick(command, toy_folder, row)
    undisturbed = run_trial(spec, data, context := Remembering())
    assert run_trial(spec, data, Remembering(context.saved[0])).outcome == undisturbed.outcome


def test_the_bridge_probes_the_encoder_with_the_lowest_validation_loss(toy_folder, monkeypatch):
    (spec,), data = quick("bridge", toy_folder, "ce-base", epochs=3)
    losses, embeddings, probed = [3.0, 1.0, 2.0], [], []

    def made_up_loss(ablation, validation):
        embeddings.append(ablation.model.embed(torch.from_numpy(data.features)))
        return losses[len(embeddings) - 1]

    monkeypatch.setattr(bridge_trial, "validation_loss", made_up_loss)
    monkeypatch.setattr(bridge_trial, "score", lambda spec, z, *_, **options: probed.append(z) or {})
    record = run_trial(spec, data)
    assert last(record)["selected_step"] == record.checkpoints[1].step
    rows = probed[0].any(1)
    assert [z[rows].allclose(probed[0][rows], atol=1e-5) for z in embeddings] == [False, True, False]


def test_the_bridges_scores_are_scikit_learns(toy_folder):
    (spec,), data = quick("bridge", toy_folder, "ce-base")
    x, y, splits = data.features, data.labels, data.split(0)
    scores = np.empty((3, 3))
    for number, (name, train) in enumerate(splits.inside.items()):
        fits = [LinearSVC(C=c, dual=False, tol=1e-8).fit(x[train], y[train]) for c in C_VALUES]
        best = max(fits, key=lambda fit, own=splits.outside[name]: fit.score(x[own], y[own]))
        scores[number] = [best.score(x[rows], y[rows]) for rows in splits.outside.values()]
    ours = bridge_trial.score(spec, torch.tensor(x), torch.tensor(y), 4, splits.inside, splits.outside)
    assert ours["source_accuracy"] == pytest.approx(scores.diagonal().mean())
    assert ours["target_accuracy"] == pytest.approx(scores[~np.eye(3, dtype=bool)].mean())
    assert ours["target_accuracy/2_to_0"] == pytest.approx(scores[2, 0])


def test_a_trial_that_overflows_has_diverged(toy_folder):
    (spec,), data = quick("scientific", toy_folder, "ce-base", lr=1e9, epochs=1, batch_size=32)
    assert run_trial(spec, data).status == "diverged"


@pytest.mark.parametrize("command", GRIDS)
def test_simclr_pairs_two_views_of_each_image(tmp_path, command):
    write_stripes(tmp_path)
    words = words_of(command, tmp_path / "Stripes", "standard", **QUICK, image_size=16, lmbda=0.1)
    (spec,), data = plan([*words, "--backbone", BACKBONE, "--weights", str(tmp_path / "weights.safetensors")])
    assert 0 <= last(run_trial(spec, data))["target_accuracy"] <= 1

    # An encoder that tells every image apart, and nothing else, leaves SimCLR 46 orthogonal negatives.
    ablation = Ablation(spec, data, Context(), data.split(0).inside)
    rows = ablation.sampler(list(data.split(0).inside.values()))(np.random.default_rng(0)).ravel()
    assert sorted(Counter(rows).values()) == [2] * 24
    batch = Batch(torch.eye(48)[rows], torch.zeros(48), torch.arange(48) // 12)
    loss = ablation.model.algorithm(batch.inputs, batch)[1]["task"]
    assert float(loss) == pytest.approx(np.log1p(46 * np.exp(-10)), rel=1e-3)


def test_on_pacs_cad_raises_the_worst_case(shared):
    settings = {"per_class": 20, "z_width": 16, "mlp_width": 16, "batch_size": 20, "epochs": 30, "lr": 0.01}
    specs, data = plan(
        words_of(
            "scientific",
            shared / "features/resnet18",
            *("supcon-base", "supcon-cad"),
            **settings | {"lmbda": 0.1, "weight_points": 0},
        )
    )
    base, cad = (last(run_trial(spec, data)) for spec in specs)
    assert cad["target_log_likelihood"] > base["target_log_likelihood"] + 1
    assert min(base["source_log_likelihood"], cad["source_log_likelihood"]) > -0.01


@pytest.mark.ray
def test_the_command_gives_tables_and_figures_in_mlflow(toy_folder, tmp_path):
    settings = QUICK | {"mlp_width": 8, "lmbda": "0.1,1", "weight_points": 3}
    words = words_of("scientific", toy_folder, "ce-base", "ce-cad", "intra-dom", **settings)
    printed, _ = optdom(*words, "--workers", "1", "--out", tmp_path)
    assert all(figure in printed for figure in ("Figure 3a", "Figures 3b and 5", "Figure 3c", "Figure 4"))

    (spec, *_), data = plan(words)
    assert Store(tmp_path).read_record(spec.id).outcome == run_trial(spec, data).outcome
    client = client_for(tmp_path)
    (sweep,) = runs_of(client, "sweep")
    figures = {f"figure-{number}.png" for number in ("3a", "3b", "3c", "4", "5")}
    assert figures <= {artifact.path for artifact in client.list_artifacts(sweep.info.run_id)}
