"""The leading methods as trials: resumed, on two workers, kept from the target, and in a short run."""

import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from helpers import run_trial, toy_data, toy_specs
from optdom.trainables.sources.trainable_images import ImageEncoder
from optdom.trainables.training.context import Context
from optdom.trainables.trials import combined_runs, network_run
from optdom.trainables.trials.end_to_end import train
from optdom.trainables.trials.stages import Stages
from optdom_core import Task
from optdom_core.algorithms.miro import MIRO
from optdom_core.algorithms.taps import tap_names
from optdom_core.averaging.base import trained_weights
from optdom_core.averaging.diwa import mean_of_runs
from optdom_core.protocols.end_to_end import run_within, with_counts_scaled
from small_network import CASES, shown_pixels, small_problem, small_spec
from tiny_images import Remembering
from two_workers import on_two_workers

CPU = torch.device("cpu")
ROWS = {name: case for name, case in CASES.items() if name != "erm"} | {
    "cad+swad": ("cad+swad", {"swad_every": 1}),
    "dann+sma": ("dann+sma", {"sma_start": 2}),
    "lp-ft+swad": ("lp-ft+swad", {"swad_every": 1, "probe_steps": 5}),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_problem(tmp_path_factory.mktemp("small"))


def spec_of(data, name, **more):
    algorithm, settings = ROWS[name]
    return small_spec(data, algorithm, **settings | more)


def outcome(spec, data, context=None):
    record, learner, _ = train(spec, data, context or Context(precision="float32"))
    with learner.evaluating():
        return record, learner.classify(shown_pixels())


@pytest.mark.parametrize("name", ROWS)
def test_a_resumed_trial_ends_as_an_undisturbed_one(data, name):
    spec = spec_of(data, name, resnet_dropout=0.1, augment=True)
    record, logits = outcome(spec, data, first := Remembering())
    for number in {len(first.saved) // 2, len(first.saved) - 2}:
        again, same = outcome(spec, data, second := first.killed_after(number))
        assert again.outcome == record.outcome and torch.equal(same, logits)
        assert len(second.saved) == len(first.saved) - number - 1


def on_this_worker(data):
    found = {}
    for name in ("fish", "fishr", "sagm", "miro+swad", "diwa-restricted", "eoa", "clipood"):
        # A batch of 5 does not split evenly.
        found[name] = outcome(spec_of(data, name, batch_size=5, steps=8, resnet_dropout=0.1), data)[1]
    return found


def test_two_workers_train_as_one(data, tmp_path):
    alone = on_this_worker(data)
    for shared in on_two_workers(on_this_worker, data, tmp_path):
        torch.testing.assert_close(shared, alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["swad-stopped", "erm++", "lp-ft", "diwa-restricted", "eoa", "wise-ft"])
def test_the_target_does_not_reach_the_model(data, name, tmp_path):
    Image.new("RGB", (8, 8), "white").save(white := tmp_path / "white.png")
    paths = data.images.paths | {"a": [white] * data.info.sizes[0]}
    labels = np.where(data.domain_numbers == 0, 0, data.labels)
    other = replace(data, labels=labels, images=replace(data.images, paths=paths), cache=tmp_path)
    (record, logits), (changed, same) = (outcome(spec_of(data, name), each) for each in (data, other))
    assert torch.equal(logits, same) and record.outcome != changed.outcome


def test_diwas_members_are_lp_fts_own_trials_at_their_best_checkpoints(data):
    member = run_within(diwa := spec_of(data, "diwa"), "lp-ft", 2)
    assert member.id == small_spec(data, "lp-ft", draws=3, probe_steps=5).id
    start = network_run.probed_classifier(diwa, data, Stages(Context()))
    best = combined_runs.best_of_run(member, data, start, Context())
    picked = max(run_trial(member, data).checkpoints, key=lambda point: point.source_accuracy(member))
    assert (best["step"], best["accuracy"]) == (picked.step, picked.source_accuracy(member))
    weights = trained_weights(train(member, data, Context(precision="float32"), picked.step)[1].model)
    torch.testing.assert_close(best["weights"], weights, rtol=0, atol=0)


def test_restricted_averaging_by_hand():
    runs = [{"w": torch.tensor(value)} for value in (0.0, 4.0, 1.0)]
    assert mean_of_runs(runs, lambda mean: -abs(mean["w"] - 0.8)) == ({"w": 0.5}, 2)
    assert mean_of_runs(runs) == ({"w": pytest.approx(5 / 3)}, 3)


def test_a_diverged_run_is_left_out_of_the_combination(data, monkeypatch):
    def with_overflow(spec, algorithm, draw):
        member = run_within(spec, algorithm, draw)
        return replace(member, hparams=member.hparams | {"lr": math.inf}) if draw in broken else member

    monkeypatch.setattr(combined_runs, "run_within", with_overflow)
    broken, spec = {0}, spec_of(data, "eoa")
    assert run_trial(spec, data).checkpoints[0].metrics == {"members_used": 2, "members_diverged": 1}
    broken |= {1, 2}
    assert run_trial(spec, data).status == "diverged"


def test_wise_ft_with_no_share_of_the_tuned_weights_is_zero_shot(data):
    features = torch.nn.functional.normalize(data.pretrained.eval()(shown_pixels()))
    cosines = features @ torch.nn.functional.normalize(torch.tensor(data.prompts)).T
    torch.testing.assert_close(outcome(spec_of(data, "wise-ft", wise_alpha=0.0), data)[1], 10 * cosines)


def test_sams_second_pass_has_a_dropout_of_its_own(data):
    spec = spec_of(data, "sam", rho=0.0, resnet_dropout=0.5)
    course, learner, _ = network_run.prepare(spec, data, CPU)
    learner.step(next(iter(course.batches(0))))
    assert learner.latest_losses()["loss"] != pytest.approx(learner.take_mean_losses()[0]["loss"])


def test_a_short_trial_scales_the_counts_that_were_not_set(data):
    spec = small_spec(data, "erm++", linear_steps=7)
    counts = [with_counts_scaled(spec, steps).hparams for steps in (120, 5001, 15_000)]
    assert [(each["linear_steps"], each["sma_start"]) for each in counts] == [(7, 15), (7, 600), (7, 600)]


def test_swad_has_one_checkpoint_and_averages_up_to_a_last_step_off_its_rhythm(data):
    (point,) = run_trial(small_spec(data, "swad", swad_every=100), data).checkpoints
    assert (point.step, point.metrics["averaged_from"], point.metrics["averaged_to"]) == (9, 1, 9)


@pytest.mark.parametrize(
    "row", ["sd", "fish", "fishr", "sam", "sagm", "miro", "sma", "swad", "cad+swad", "ent+sma"]
)
def test_a_head_learns_under_each_row_that_takes_frozen_features(row):
    (spec,) = toy_specs(data := toy_data(), row, epochs=40, checkpoint_epochs=20, lr=0.01)
    record = run_trial(spec, data)
    assert record.status == "done" and len(record.checkpoints) == (1 if "swad" in row else 2)
    assert record.checkpoints[-1].metrics["cross_entropy"] < 0.8 * math.log(len(data.info.classes))


@pytest.mark.parametrize(
    ("model", "taps", "channels"),
    [
        ("resnet18", "maxpool layer1 layer2 layer3 layer4", [64, 64, 128, 256, 512]),
        ("regnety_002", "stem s1 s2 s3 s4", [32, 24, 56, 152, 368]),
        ("vit_tiny_patch16_224", "patch_embed.proj blocks.2 blocks.5 blocks.8 blocks.11", [192] * 5),
        ("swin_tiny_patch4_window7_224", "layers.0 layers.1 layers.2 layers.3", [96, 192, 384, 768]),
    ],
)
def test_miro_learns_a_variance_for_each_channel_of_the_stem_and_the_stages(model, taps, channels):
    with torch.device("meta"):
        encoder = ImageEncoder(timm.create_model(model, num_classes=0), [0.0] * 3, [1.0] * 3)
        miro = MIRO(Task(width=1, classes=2, domains=1, hparams={}, input_shape=(3, 224, 224)))
        miro.see_encoder(encoder)
    assert tap_names(encoder) == [f"network.{name}" for name in taps.split()]
    assert list(map(len, miro.spreads)) == channels
