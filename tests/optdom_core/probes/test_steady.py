from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import LinearSVC

from helpers import toy_data
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.devices import Resident
from optdom.trainables.trials.frozen_probes import Prober
from optdom_core.probes.steady import squash


def fitted(data, row="steady-probe", **settings):
    (spec,) = Grid(algorithms=(row,), targets=("a",), seeds=1, settings=settings).expand([data.info])
    (prober := Prober([spec], Resident(data), [None]))(0, [0])
    return prober.probe_data(0), prober.probes[0]


def test_squash_by_hand():
    # The root mean square is 2.5, so the knee is at 1.25.
    values = np.arcsinh([3 / 1.25, -4 / 1.25, 0, 0])
    rows = squash(torch.tensor([[3.0, -4, 0, 0], [300, -400, 0, 0], [0, 0, 0, 0]]))
    np.testing.assert_allclose(rows, [*[values / np.linalg.norm(values)] * 2, np.zeros(4)], atol=1e-6)


@pytest.mark.parametrize("row", ["steady-probe", "steady-zero-shot"])
def test_it_is_the_sum_of_scikit_learns_svm_and_discriminant(row):
    data, prompts = toy_data(), np.random.default_rng(0).normal(size=(4, 12)).astype(np.float32)
    rows, probe = fitted(replace(data, info=replace(data.info, prompts="prompts"), prompts=prompts), row)
    z, train = rows.z.double().numpy(), rows.train.numpy()
    x, y = (z - z[train].mean(0)) / np.sqrt(z[train].var(0).sum()), data.labels[train]
    svm = LinearSVC(C=probe.chosen["probe_c"], tol=1e-9).fit(x[train], y)
    discriminant = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3 / 1.3).fit(x[train], y)
    scores = [svm.decision_function(x), discriminant.decision_function(x) - np.log(discriminant.priors_)]

    def blend(*parts):
        centred = [part - part.mean(1, keepdims=True) for part in parts]
        return sum(part / part[train].std() for part in centred)

    expected = blend(*scores)
    if row == "steady-zero-shot":
        expected = blend(expected, cosine_similarity(data.features, prompts))
    # The SVM stops within 1e-5 of its objective, which leaves these scores of about 3 within 0.3%.
    np.testing.assert_allclose(z @ probe.weight.numpy().T + probe.bias.numpy(), expected, atol=1e-2)


@pytest.mark.parametrize("kind", ["svm", "logistic"])
def test_the_target_sways_nothing_and_a_class_of_its_own_is_never_predicted(kind):
    data = toy_data()
    target, labels, features = data.rows["a"], data.labels.copy(), data.features.copy()
    labels[target.stop :] %= 3
    _, first = fitted(replace(data, labels=labels.copy()), probe=kind)
    labels[target], features[target] = 0, 1e6
    rows, second = fitted(replace(data, labels=labels, features=features), probe=kind)
    assert torch.equal(first.weight, second.weight) and torch.equal(first.bias, second.bias)
    assert set(second.predict(rows.z).tolist()) == {0, 1, 2}


@pytest.mark.parametrize("value", [0.0, 1.0, "label"])
def test_features_that_do_not_vary_give_finite_weights(value):
    data = toy_data()
    features = np.eye(12, dtype=np.float32)[data.labels] if value == "label" else 0 * data.features + value
    rows, probe = fitted(replace(data, features=features))
    assert probe.weight.isfinite().all() and probe.bias.isfinite().all()
    assert value != "label" or torch.equal(probe.predict(rows.z), rows.labels)
