"""The methods in examples/, against their authors' figures, on two workers, resumed and exported."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from helpers import ROOT, run_trial, toy_data, toy_specs
from optdom.sweeps.grids.own_rows import register_plugins
from optdom.trainables.devices import Resident
from optdom.trainables.export.model_file import ModelFile
from optdom.trainables.training.learner import ModelLearner
from optdom.trainables.trials import frozen, network_run
from optdom_core import Algorithm, Batch, Task
from optdom_core.models.model import Model
from optdom_core.plugins import Plugin
from own_code import run
from tiny_images import Remembering, open_stripes, own_stripe_spec, stripes_command, write_stripes
from two_workers import on_two_workers

CPU = torch.device("cpu")
EXAMPLES = {name: f"{ROOT}/examples/{name.lower()}.py:{name}" for name in ("SAM", "Fish", "MIRO", "SWAD")}
STRONG = {"swad_every": 1, "miro_weight": 1.0, "lr": 1e-3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("stripes"))


@pytest.fixture(scope="module")
def data(folder):
    return open_stripes(folder)


class Point(nn.Module):
    """Its representation of x is its weights minus x."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([3.0, 4.0]))

    def forward(self, inputs, noise):
        return self.weights - inputs


def after_one_step(name, hparams, targets):
    """Plain SGD at 0.1, on half the squared distance to each domain's one example."""

    class OnSquares(Plugin.read(EXAMPLES[name]).load()):
        def forward(self, z, batch):
            return z.square().sum(1).mean() / 2, {}

    model = Model(Point(), OnSquares(Task(width=2, classes=2, domains=len(targets), hparams=hparams)))
    learner = ModelLearner(model, lambda player, _: torch.optim.SGD(player, 0.1), seed=0)
    learner.step(Batch(torch.tensor(targets)[:, None], *[torch.arange(len(targets))] * 2))
    return model.encoder.weights.tolist()


def test_sam_and_fish_take_the_steps_worked_by_hand():
    assert after_one_step("SAM", {"rho": 0.05}, [[0.0, 0.0]]) == pytest.approx([2.697, 3.596])
    # The first domain leads to (2.7, 3.6), and the second on to (3.43, 3.24).
    fish = after_one_step("Fish", {"meta_lr": 0.25}, [[0.0, 0.0], [10.0, 0.0]])
    assert fish == pytest.approx([3.1075, 3.81])


def test_swad_lists_the_segments_that_its_authors_code_does():
    hparams = {"swad_every": 1, "swad_tolerance": 0.3}
    swad = Plugin.read(EXAMPLES["SWAD"]).load()(Task(width=1, classes=1, domains=1, hparams=hparams))
    model, losses = nn.Linear(1, 1, bias=False), [2, 1, 0.5, 0.45, 0.4, 0.42, 0.44, 0.6, 0.5, *[0.6] * 20]
    step = SimpleNamespace(model=model, loss=list, backward=list, update=list)
    for step.number, loss in enumerate(losses):
        model.weight.data.fill_(step.number**2)
        step.source_loss = lambda loss=loss: loss
        swad.take_step(step)
    assert len(swad.losses) == 15
    assert swad.weights_to_evaluate()["weight"].item() == pytest.approx((9 + 16 + 16 + 25 + 36 + 49 + 64) / 7)


def test_miros_penalty_starts_at_the_log_of_its_variances(data):
    spec = own_stripe_spec(data, EXAMPLES["MIRO"], **STRONG)
    first, later = (point.metrics["miro"] for point in run_trial(spec, data).checkpoints[:2])
    assert first == pytest.approx(2.5 * math.log(0.1), abs=1e-4) and later != pytest.approx(first, abs=1e-3)


def trained(data):
    found = {}
    for name, reference in EXAMPLES.items():
        course, learner, _ = network_run.prepare(own_stripe_spec(data, reference, **STRONG), data, CPU)
        # Adam would magnify rounding.
        learner.optimisers[0] = torch.optim.SGD(learner.players[0], 0.01)
        start = copy.deepcopy(learner.players[0])
        for batch in course.batches(0):
            learner.step(batch)
        with learner.evaluating():
            moves = [(now - then).flatten() for now, then in zip(learner.players[0], start, strict=True)]
        found[name] = torch.cat(moves), learner.source_loss()
    return found


def test_two_workers_train_as_one(data, tmp_path):
    alone = trained(data)
    for shared in on_two_workers(trained, data, tmp_path):
        for name, (moves, loss) in shared.items():
            assert (moves - alone[name][0]).norm() < 2e-3 * moves.norm(), name
            assert loss == pytest.approx(alone[name][1], rel=1e-3), name


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_resumed_trial_ends_as_an_undisturbed_one(data, name):
    spec = own_stripe_spec(data, EXAMPLES[name], **STRONG, steps=9)
    undisturbed = run_trial(spec, data, first := Remembering())
    resumed = run_trial(spec, data, second := Remembering(first.saved[1]))
    assert resumed.outcome == undisturbed.outcome and resumed.provenance["resumed_at"] == 3

    def tensors(context):
        nodes = context.saved[-1]["learner"]["objects"]["nodes"]
        return [node["value"] for node in nodes if node["kind"] == "tensor"]

    torch.testing.assert_close(tensors(second), tensors(first), rtol=0, atol=0)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_exported_network_has_the_evaluated_weights(capsys, folder, data, files, without_ray, name):
    settings = {"swad_every": 2} if name == "SWAD" else {}
    run(capsys, *stripes_command(folder, EXAMPLES[name], lr=1e-3, **settings))
    export = ["export", "runs", "--algorithm", EXAMPLES[name], "--target", "a", "--selection", "oracle"]
    assert "is the recorded one" in run(capsys, *export, "--out", "model.safetensors").out
    model = ModelFile.read(files / "model.safetensors")
    course, learner, _ = network_run.prepare(
        own_stripe_spec(data, EXAMPLES[name], lr=1e-3, **settings), data, CPU
    )
    for batch in course.until(model.training["step"]).batches(0):
        learner.step(batch)
    exported, classifier = model.head.tensors["classifier.weight"], learner.model.algorithm.classifier
    assert exported.allclose(classifier.weight) == (name != "SWAD")
    with learner.evaluating():
        assert exported.allclose(classifier.weight)
        assert model.backbone.tensors["conv1.0.weight"].allclose(
            learner.model.encoder.network.conv1[0].weight
        )


@pytest.mark.parametrize("name", ["SAM", "Fish", "SWAD"])
def test_a_head_is_exported_as_it_was_probed(capsys, toy_folder, files, without_ray, name):
    grid = ["--hparams", 1, "--seeds", 1, "--targets", "a", "--set", "epochs=10", "lr=0.01", "--no-mlflow"]
    run(capsys, "sweep", "--data-dir", toy_folder, "--algorithms", EXAMPLES[name], *grid)
    export = ["export", "runs", "--algorithm", EXAMPLES[name], "--target", "a", "--out", "model.safetensors"]
    assert "is the recorded one" in run(capsys, *export).out


def test_the_source_loss_is_the_mean_over_the_sources_out_splits(files):
    register_plugins(["mine.py:WorstDomain"])
    data = toy_data()
    data.features[data.rows["a"]] = math.nan
    _, learner = frozen.prepare(toy_specs(data, "worstdomain"), Resident(data))
    found, model = learner.source_loss(), learner.model
    assert model.training
    scores = model.algorithm.classifier(model.eval().encoder(torch.tensor(data.features)))
    losses = nn.functional.cross_entropy(scores, torch.tensor(data.labels), reduction="none")
    assert found == pytest.approx(sum(losses[data.split(0).outside[name]].mean().item() for name in "bc") / 2)


def test_passes_share_their_dropout_but_the_algorithms_own_draws_go_on():
    seen = []

    class Twice(Algorithm):
        def take_step(self, step):
            seen.extend((torch.rand(1), step.loss()[0]) for _ in range(2))

    model = Model(Point(), Twice(Task(width=2, classes=2, domains=1, hparams={})), dropout=0.5)
    learner = ModelLearner(model, lambda player, _: torch.optim.SGD(player), seed=0)
    learner.step(Batch(torch.randn(1, 50, 2), *[torch.zeros(50, dtype=torch.long)] * 2))
    assert seen[0][0] != seen[1][0] and seen[0][1] == seen[1][1]
