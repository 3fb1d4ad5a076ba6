import math

import pytest
import torch
from scipy.optimize import minimize_scalar

from optdom_core.probes.confidence import fit_temperature, predictions_of


def drawn(temperature, count, classes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(count, classes, generator=generator)
    return temperature * logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]


@pytest.mark.parametrize("temperature", [1e-6, 0.3, 1e5])
def test_the_true_temperature_is_found(temperature):
    assert fit_temperature(*drawn(temperature, 20_000, 5)) == pytest.approx(temperature, rel=0.03)


@pytest.mark.parametrize(("count", "classes", "separable"), [(30, 2, False), (200, 7, False), (40, 3, True)])
def test_it_is_the_optimum_that_scipy_finds(count, classes, separable):
    scores, labels = drawn(0.5, count, classes)
    labels = scores.argmax(1) if separable else labels
    smoothing = classes / (classes - 1) / (count + 2)

    def loss(log_temperature):
        logits = scores.double() / math.exp(log_temperature)
        return float(torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing))

    best = minimize_scalar(loss, bounds=(-8, 8), options={"xatol": 1e-8}).x
    assert fit_temperature(scores, labels) == pytest.approx(math.exp(best), rel=1e-4)


def test_a_class_that_was_never_trained_on_changes_nothing():
    scores, labels = drawn(1, 100, 3)
    wider = torch.nn.functional.pad(torch.cat([scores, scores[:5]]), (0, 1), value=-torch.inf)
    assert fit_temperature(wider, torch.cat([labels, torch.full((5,), 3)])) == fit_temperature(scores, labels)
    best, log_odds = predictions_of(wider, 2).T
    torch.testing.assert_close((log_odds.sigmoid(), best.long()), tuple((wider / 2).softmax(1).max(1)))


def test_scores_that_tell_nothing_give_even_chances():
    scores, _ = drawn(1, 100, 2)
    assert fit_temperature(torch.zeros(9, 2), torch.zeros(9).long()) == 1
    assert predictions_of(scores, fit_temperature(scores, scores.argmin(1)))[:, 1].abs().max() < 1e-6
