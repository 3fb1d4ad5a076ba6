"""The leading methods against their authors' own code, from the same weights and on the same batches."""

import json
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from helpers import ROOT
from optdom.trainables.training.context import Context
from optdom.trainables.trials.end_to_end import train
from optdom_core.averaging.swad import LossValley
from optdom_core.probes.gda import fit_gda_probe
from optdom_core.probes.linear import ProbeData, zero_shot_probe
from small_network import CASES, loss_curves, shown_pixels, small_problem, small_spec, unit_features

GOLDEN = json.loads((ROOT / "tests/golden/leading-methods.json").read_text())
ROUNDING = 5e-5


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_problem(tmp_path_factory.mktemp("small"))


def logits_and_metrics(data, algorithm, settings):
    record, learner, _ = train(small_spec(data, algorithm, **settings), data, Context(precision="float32"))
    with learner.evaluating():
        return learner.classify(shown_pixels()), record.checkpoints[-1].metrics


@pytest.mark.parametrize("case", CASES)
def test_a_whole_trial_ends_with_the_official_logits(data, case):
    logits, metrics = logits_and_metrics(data, *CASES[case])
    facts = dict(GOLDEN[case])
    torch.testing.assert_close(logits, torch.tensor(facts.pop("logits")), rtol=0, atol=ROUNDING)
    assert {name: metrics[name] for name in facts} == facts


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("sd", "sd_reg", 0.09),
        ("fish", "meta_lr", 0.45),
        ("fishr", "ema", 0.9),
        ("fishr", "penalty_anneal_iters", 5),
        ("sam", "rho", 0.04),
        ("sagm", "sagm_alpha", 0.0),
        ("miro", "miro_lambda", 0.09),
        ("sma", "sma_start", 5),
        ("erm++", "freeze_bn", True),
        ("erm++", "linear_steps", 3),
        ("lp-ft", "probe_steps", 4),
        ("wise-ft", "warmup_steps", 2),
        ("clipood", "clipood_margin", 0.25),
        ("clipood", "clipood_beta", 0.6),
    ],
)
def test_a_small_slip_would_show(data, case, name, value):
    algorithm, settings = CASES[case]
    logits, _ = logits_and_metrics(data, algorithm, settings | {name: value})
    assert (logits - torch.tensor(GOLDEN[case]["logits"])).abs().max() > 10 * ROUNDING


def test_swad_averages_and_stops_as_the_official_class_on_random_curves():
    """The weight after step t is t squared, so that each list of segments has a mean of its own."""
    for losses, (mean, last) in zip(loss_curves(), GOLDEN["valleys"], strict=True):
        model = nn.Linear(1, 1, bias=False).double()
        valley = LossValley(model, {"swad_every": 1, "swad_tolerance": 0.3}, len(losses))
        for number, loss in enumerate(losses):
            model.weight.data.fill_(number**2)
            valley.follow(SimpleNamespace(model=model, number=number, source_loss=lambda loss=loss: loss))
            if valley.is_complete:
                break
        assert (valley.weights(model)["weight"].item(), number) == pytest.approx((mean, last), abs=1e-4)


def test_gda_gives_the_official_logits():
    z, labels, prompts = unit_features()
    data = ProbeData(z=z, labels=labels, train=torch.arange(30), validation=torch.arange(30, 50))
    probe = fit_gda_probe(data, 3, zero_shot_probe(prompts))
    found = z[50:54].double() @ probe.weight.T + probe.bias
    torch.testing.assert_close(found.float(), torch.tensor(GOLDEN["gda"]["logits"]), rtol=1e-5, atol=1e-4)
