"""End-to-end trials, without Ray."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

from helpers import run_trial
from optdom.sweeps.cli import main
from optdom.sweeps.end_to_end import ALGORITHMS, TRIALS
from optdom.trainables.sources.source import reopen
from optdom.trainables.sources.trainable_images import open_image_domains
from optdom.trainables.training import image_inputs
from optdom.trainables.training.augmentation import DOMAINBED
from optdom.trainables.training.context import Context
from optdom.trainables.training.learner import ModelLearner
from optdom.trainables.training.sampling import domainbed_course
from optdom.trainables.trials import network_run
from tiny_images import BACKBONE, Remembering, open_stripes, stripe_spec, stripes_command, write_stripes
from two_workers import on_two_workers

# Weights under which each penalty matters, with every kind of state and randomness in play.
STRONG = {
    "cad": {"lmbda": 1.0},
    "irm": {"irm_penalty_anneal_iters": 3},
    "vrex": {"vrex_penalty_anneal_iters": 1, "vrex_lambda": 100.0},
    "groupdro": {"groupdro_eta": 5.0},
    "coral": {"mmd_gamma": 100.0},
    "dann": {"grad_penalty": 1.0, "discriminator_dropout": 0.5},
}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("stripes"))


@pytest.fixture(scope="module")
def data(folder):
    return open_stripes(folder)


def gradients_and_embeddings(data):
    found = {}
    for name in ALGORITHMS:
        # Adam would magnify rounding, so the weights stay put and each step's gradient is compared.
        rates = dict.fromkeys(("lr_g", "lr_d") if "dann" in name else ("lr",), 0.0)
        spec = stripe_spec(data, name, steps=2, **rates, **STRONG.get(name, {}))
        course, learner, inputs = network_run.prepare(spec, data, CPU)
        for batch in course.batches(0):
            learner.step(batch)
            parts = [p.grad.flatten() for p in learner.model.parameters() if p.grad is not None]
            found[name, batch.step] = torch.cat(parts)
    with torch.no_grad():
        found["embeddings", 0] = inputs.map(learner.model.embed)
    return found


def test_two_workers_give_one_workers_gradients(data, tmp_path, monkeypatch):
    """Five examples a domain, so the shares are uneven."""
    monkeypatch.setitem(image_inputs._PIXELS_AT_ONCE, "cpu", 5 * 16**2)
    alone = gradients_and_embeddings(data)
    for shared in on_two_workers(gradients_and_embeddings, data, tmp_path):
        for key, truth in alone.items():
            assert (shared[key] - truth).norm() < 1e-5 * truth.norm(), key
    for name in set(ALGORITHMS) - {"erm"}:
        assert alone[name, 1].shape != alone["erm", 1].shape or not alone[name, 1].allclose(alone["erm", 1])


@pytest.mark.parametrize("name", ["irm", "groupdro", "dann", "mixup"])
def test_a_resumed_trial_ends_as_an_undisturbed_one(data, name):
    spec = stripe_spec(data, name, **STRONG.get(name, {}))
    undisturbed = run_trial(spec, data, first := Remembering())
    assert [point.step for point in undisturbed.checkpoints] == [0, 2, 4, 5]
    resumed = run_trial(spec, data, second := Remembering(first.saved[0]))
    assert resumed.outcome == undisturbed.outcome and resumed.provenance["resumed_at"] == 1
    ours, theirs = (context.saved[-1]["learner"]["model"] for context in (second, first))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_it_learns_with_frozen_batch_norm_and_never_sees_the_target(data, tmp_path):
    spec = stripe_spec(data, "erm", steps=41, checkpoint_steps=39, lr=2e-3)
    record = run_trial(spec, data, first := Remembering())
    assert min(record.checkpoints[-1].in_accuracy) > 0.85 > max(record.checkpoints[0].in_accuracy)
    trained, start = first.saved[-1]["learner"]["model"], data.pretrained.state_dict()
    changed = {name.rpartition(".")[2] for name in start if not start[name].equal(trained[f"encoder.{name}"])}
    assert changed == {"weight", "bias"}
    run_trial(spec, open_stripes(write_stripes(tmp_path, target_seed=1)), second := Remembering())
    torch.testing.assert_close(second.saved[-1]["learner"]["model"], trained, rtol=0, atol=0)


def test_evaluation_is_domainbeds_transform_and_decodes_each_image_once(data, monkeypatch):
    resize = transforms.Compose([transforms.Resize((12, 12)), transforms.ToTensor()])
    theirs = torch.stack([resize(Image.open(path)) for path in data.paths])
    assert image_inputs.ImageInputs(data, 12, CPU).map(lambda pixels: pixels).equal(theirs)
    monkeypatch.setattr(image_inputs, "picture", lambda path: 1 / 0)
    assert image_inputs.ImageInputs(data, 12, CPU).map(lambda pixels: pixels).equal(theirs)


def test_pixels_are_not_cached_on_a_disk_that_is_nearly_full(data, tmp_path, monkeypatch):
    def pixels(cache):
        return image_inputs.ImageInputs(replace(data, cache=cache), 12, CPU).map(lambda pixels: pixels)

    cached = pixels(tmp_path / "roomy")
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=2**30))
    assert pixels(tmp_path / "full").equal(cached)
    assert [path.name for path in tmp_path.iterdir()] == ["roomy"]


def test_a_dataset_that_is_given_by_its_path_alone_is_found_again(tmp_path, monkeypatch):
    monkeypatch.chdir(write_stripes(tmp_path))
    options = {"backbone": BACKBONE, "weights": tmp_path / "weights.safetensors", "cache": tmp_path / "cache"}
    (source,) = open_image_domains(None, ["Stripes"], **options)
    monkeypatch.chdir("/")
    assert (
        reopen(TRIALS.reopen, source.whereabouts, source.info.fingerprint, options["cache"]).info
        == source.info
    )


def test_batches_do_not_depend_on_the_threads(data):
    spec = stripe_spec(data, "erm")
    courses = (
        domainbed_course(spec, data, image_inputs.ImageInputs(data, 16, CPU, n), DOMAINBED) for n in (1, 4)
    )
    one, four = (list(course.batches(0)) for course in courses)
    assert all(a.inputs.equal(b.inputs) for a, b in zip(one, four, strict=True))
    assert len(one) == 6 and not one[0].inputs.equal(one[1].inputs)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_follows_full_precision(data, half, monkeypatch):
    # Only GPUs train in half precision. On some CPUs, oneDNN's bfloat16 convolution now and then gives
    # garbage for the gradient of this network's last layer, whose input is a single pixel.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    spec, results = stripe_spec(data, "cad", steps=1, lmbda=1.0, batch_size=3), []
    for kind in (None, half):
        course, learner, _ = network_run.prepare(spec, data, CPU)
        learner = ModelLearner(learner.model, lambda player, _: torch.optim.SGD(player, 0), seed=0, half=kind)
        # float16 overflows at first, and those steps are skipped until the loss's scale has fallen.
        for batch in [next(course.batches(0))] * (12 if kind == torch.float16 else 1):
            learner.step(batch)
        results.append(torch.cat([parameter.grad.flatten() for parameter in learner.model.parameters()]))
    assert 0 < (results[0] - results[1]).norm() < 0.3 * results[0].norm()


def test_divergence_and_pruning_end_a_trial(data):
    assert run_trial(stripe_spec(data, "erm", lr=1e30), data).status == "diverged"
    pruned = run_trial(replace(stripe_spec(data, "erm"), prune_below=(0.0, 1.1, 0.0)), data)
    assert (pruned.status, len(pruned.checkpoints)) == ("pruned", 2)


def test_a_transformer_takes_another_image_size(data):
    vit = replace(
        data, pretrained=type(data.pretrained)(timm.create_model("test_vit", num_classes=0), [0] * 3, [1] * 3)
    )
    encoder, width = vit.encoder(32)
    assert encoder(torch.rand(2, 3, 32, 32)).shape == (2, width)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_gpu_follows_the_cpu(data, name):
    spec = stripe_spec(data, name, resnet_dropout=0.0)
    losses = [
        run_trial(spec, data, Context(device)).checkpoints[-1].metrics["cross_entropy"]
        for device in ("cuda", "cpu")
    ]
    assert np.isclose(*losses, rtol=0.05)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algorithms probe", "needs frozen features"),
        ("--backbone tuned:encoder.safetensors", "only the models of timm"),
        ("--set epochs=3", "unknown hyperparameter 'epochs'"),
        ("--algorithms irm --set batch_size=1", "two examples"),
        ("--workers 1 --workers-per-trial 2", "more than --workers"),
        ("--prune", "needs --search optuna"),
        ("--search optuna --leave-one-out", "the same draws"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(capsys, folder, tmp_path, flags, message):
    assert main([*stripes_command(folder, "erm")[:4], "--out", str(tmp_path / "out"), *flags.split()]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
