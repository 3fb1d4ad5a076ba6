import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from optdom_core.probes import worst_case_solver as logistic
from optdom_core.probes.worst_case import FLOOR, Labelled, probe_worst_case, wrong_labels


def domains(seed, *, spread, size=90):
    random = np.random.default_rng(seed)
    centres, labels = random.normal(size=(3, 4)), np.arange(size) % 3
    return [
        Labelled(
            torch.tensor(centres[labels] + shift + spread * random.normal(size=(size, 4))),
            torch.tensor(labels),
        )
        for shift in (0, 0.5 * random.normal(size=4))
    ]


def training_set(source, target, weight):
    taught = torch.cat([source.labels, wrong_labels(target.labels, 3, 0)]).numpy()
    return torch.cat([source.z, target.z]).numpy(), taught, np.repeat([1, weight], len(source.z))


@pytest.mark.parametrize("weight", [1e-2, 1e-5, 1e-8])
@pytest.mark.parametrize("seed", range(3))
def test_the_probe_is_scipys_from_normal_weights(seed, weight):
    source, target = domains(seed, spread=0.15)
    z, taught, weights = training_set(source, target, weight)
    x, weights = np.column_stack([z, np.ones(len(z))]), weights / weight

    def loss(flat):
        logits = x @ flat.reshape(5, 3)
        gradient = x.T @ (weights[:, None] * (softmax(logits, 1) - np.eye(3)[taught]))
        return -weights @ log_softmax(logits, 1)[range(len(x)), taught], gradient.ravel()

    def hessian(flat):
        p = softmax(x @ flat.reshape(5, 3), 1)
        curvature = p[:, :, None] * (np.eye(3) - p[:, None])
        return np.einsum("n,ni,nab,nj->iajb", weights, x, curvature, x).reshape(15, 15) + 1e-9 * np.eye(15)

    start = np.random.default_rng(seed).normal(size=15)
    solved = minimize(loss, start, jac=True, hess=hessian, method="trust-exact").x.reshape(5, 3)
    ours = probe_worst_case(source, target, classes=3, sample_weight=weight)
    chances = softmax(x @ solved, 1)
    assert ours.source_log_likelihood == pytest.approx(-log_loss(source.labels, chances[:90]), rel=0.01)
    assert ours.target_log_likelihood == pytest.approx(
        -log_loss(target.labels, chances[90:]), rel=0.01, abs=1e-4
    )


@pytest.mark.parametrize("products_bytes", [0, 2**28])
def test_overlapping_classes_give_scikit_learns_fit(monkeypatch, products_bytes):
    monkeypatch.setattr(logistic, "_PRODUCTS_BYTES", products_bytes)
    source, target = domains(0, spread=1.0)
    z, taught, weights = training_set(source, target, 0.1)
    chances = LogisticRegression(C=np.inf, tol=1e-10).fit(z, taught, weights).predict_proba(z[90:])
    ours = probe_worst_case(source, target, classes=3, sample_weight=0.1)
    assert ours.target_log_likelihood == pytest.approx(-log_loss(target.labels, chances), abs=1e-3)
    assert ours.target_accuracy == pytest.approx((chances.argmax(1) == target.labels.numpy()).mean())


def test_the_careful_way_takes_over_if_the_plain_one_does_not_converge(monkeypatch):
    source, target = domains(0, spread=0.15)
    plain, step = probe_worst_case(source, target, classes=3), logistic._Solver.step
    monkeypatch.setattr(
        logistic._Solver, "step", lambda self, careful: step(self, True) if careful else math.inf
    )
    assert probe_worst_case(source, target, classes=3) == pytest.approx(plain, rel=1e-3, abs=1e-6)


def test_matching_supports_leave_the_wrong_labels_only_their_weight():
    points = Labelled(torch.eye(3).repeat(20, 1), torch.arange(3).repeat(20))
    result = probe_worst_case(points, points, classes=3)
    assert result.target_log_likelihood == pytest.approx(-math.log1p(1e-5), rel=1e-3)
    assert result.target_accuracy == 1


def test_a_target_outside_the_sources_support_is_lost():
    z, labels = torch.eye(4).repeat_interleave(10, 0), torch.tensor([0, 1, 0, 1]).repeat_interleave(10)
    result = probe_worst_case(Labelled(z[:20], labels[:20]), Labelled(z[20:], labels[20:]), classes=2)
    assert result.source_log_likelihood > -1e-8
    assert FLOOR <= result.target_log_likelihood < -10
    assert result.target_accuracy == 0


def test_scale_offset_and_repeated_columns_change_nothing():
    source, target = domains(1, spread=0.15)
    mixing = torch.randn(4, 9, generator=torch.Generator().manual_seed(0)).double() * torch.logspace(-2, 2, 9)
    moved = [Labelled(each.z @ mixing + 3, each.labels) for each in (source, target)]
    assert probe_worst_case(*moved, classes=3) == pytest.approx(probe_worst_case(source, target, classes=3))


def test_a_constant_representation_predicts_the_labels_frequencies():
    constant = Labelled(torch.zeros(40, 5), torch.arange(40) % 4 // 3)
    expected = 0.75 * math.log(0.75) + 0.25 * math.log(0.25)
    assert probe_worst_case(constant, constant, classes=3)[:2] == pytest.approx([expected] * 2, abs=1e-4)


def test_wrong_labels_are_wrong_and_even():
    counts = wrong_labels(torch.full((3000,), 2), 4, seed=1).bincount()
    assert counts.tolist() == pytest.approx([1000, 1000, 0, 1000], rel=0.08)
