"""Features that are ill-scaled, or far wider than their number of examples."""

from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC
from torch.overrides import TorchFunctionMode

from optdom.trainables.devices import one_thread
from optdom_core.probes import span, svm
from optdom_core.probes.linear import ProbeData, fit_logistic_probe, fit_svm_probes, zero_shot_probe
from optdom_core.probes.steady import fit_steady_probes
from optdom_core.probes.svm import C_VALUES, fit_svm_path
from optdom_core.probes.worst_case import Labelled, probe_worst_case
from optdom_core.probes.worst_case_solver import whiten

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def single_threaded():
    with one_thread():
        yield


def blobs(count, width, classes=3, apart=1.5):
    random = np.random.default_rng(0)
    y = np.arange(count) % classes
    means = random.normal(size=(classes, width)) * apart / np.sqrt(width)
    return (random.normal(size=(count, width)) + means[y]).astype(np.float32), y


def in_thirds(x, y):
    """The first third is fitted, the second chooses C, and the last is unseen."""
    train, validation, _ = torch.arange(len(y)).tensor_split(3)
    return ProbeData(z=torch.from_numpy(x), labels=torch.from_numpy(y), train=train, validation=validation)


def spoilt(x, kind):
    random = np.random.default_rng(1)
    x, noise = x * np.float32(1e-3), random.normal(size=(2, len(x)))
    match kind:
        case "a column near 1e5":
            x[:, 0] = 1e5 + 1e4 * noise[0]
        case "a column near 100":
            x[:, 0] = 100 + 10 * noise[0]
        case "a constant column":
            x[:, 0] = 1e7
        case "timestamps":
            x[:, 0] = 1.7e12 + 1e9 * noise[0]
        case "a repeated column":
            x[:, 0] = x[:, 1] = 1e6 * noise[0]
        case "a column of totals":
            x[:, :2] = np.round(1e6 * noise.T)
            x[:, 2] = x[:, 0] + x[:, 1]
        case "every scale":
            x *= np.logspace(0, 10, x.shape[1])
        case "a code for missing values":
            x.flat[::29] = -999999
        case "one huge example":
            x[3] *= 1e9
    return x


def exact_ridge(rows, targets, c):
    """In 80 digits, the SVM's solution if these are the examples inside its margin."""
    with mpmath.workdps(80):
        rows, targets = mpmath.matrix(rows.tolist()), mpmath.matrix(targets.tolist())
        solution = mpmath.lu_solve(rows.T * rows + mpmath.eye(rows.cols) / (2 * c), rows.T * targets)
    return np.array(solution.tolist(), float)[:, 0]


@pytest.mark.parametrize("count", [6, 48])
@pytest.mark.parametrize(
    "kind",
    [
        "a column near 1e5",
        "a column near 100",
        "a constant column",
        "timestamps",
        "a repeated column",
        "a column of totals",
        "every scale",
        "a code for missing values",
        "one huge example",
    ],
)
def test_ill_scaled_features_are_solved_at_the_c_that_was_asked_for(kind, count):
    """At the optimum, the weights are the ridge regression on the examples that they leave in the margin."""
    x, y = blobs(count, 8, classes=2)
    x = spoilt(x, kind)
    path = fit_svm_path([torch.from_numpy(x)], [torch.from_numpy(y)], 2)[0, :, 1].numpy()
    examples, signs = np.c_[x, np.ones(count)], 2.0 * y - 1
    for c, weights in list(zip(C_VALUES, path, strict=True))[::7]:
        slack = 1 - signs * (examples @ weights)
        # A huge example's slack is all but zero when it is inside.
        inside = slack > -1e-7
        truth = exact_ridge(examples[inside], signs[inside], c)
        np.testing.assert_allclose(examples @ weights, examples @ truth, rtol=1e-4, atol=1e-6)
        assert np.linalg.norm(weights - truth) < 1e-3 * np.linalg.norm(truth)


def test_beside_a_huge_column_the_probe_is_linear_svcs():
    x, y = blobs(1800, 10)
    x[:, 1:] *= 1e-3
    x[:, 0] *= 1e5
    data = in_thirds(x, y)
    (probe,) = fit_svm_probes([data], 3)
    fitted = [LinearSVC(C=c, tol=1e-12).fit(x[:600], y[:600]) for c in C_VALUES]
    best = int(np.argmax([model.score(x[600:1200], y[600:1200]) for model in fitted]))
    assert probe.chosen == {"probe_c": C_VALUES[best]}
    accuracy = np.mean(probe.predict(data.z).numpy() == y)
    assert accuracy == pytest.approx(fitted[best].score(x, y), abs=0.01) and accuracy > 0.7


def test_scores_that_cancel_are_summed_in_float64_and_usual_ones_are_not():
    x, y = blobs(900, 10)
    assert not fit_svm_probes([in_thirds(x, y)], 3)[0].precise
    data = in_thirds(spoilt(x, "a column of totals") + np.eye(10, dtype=np.float32)[2] * (y[:, None] == 0), y)
    (probe,) = fit_svm_probes([data], 3)
    scores = data.z.double().numpy() @ probe.weight.numpy().T + probe.bias.numpy()
    assert probe.precise
    assert np.array_equal(probe.predict(data.z), scores.argmax(1))


def test_an_odd_trial_leaves_the_others_of_its_batch_as_they_are():
    x, y = blobs(90, 8)
    features, labels = [torch.from_numpy(x), torch.from_numpy(spoilt(x, "timestamps"))], torch.from_numpy(y)
    together = fit_svm_path(features, [labels] * 2, 3, batched=True)
    for rows, path in zip(features, together, strict=True):
        assert torch.equal(path, fit_svm_path([rows], [labels], 3, batched=True)[0])


def test_when_the_usual_solvers_fail_the_last_takes_over(monkeypatch):
    def fail(*arguments):
        raise torch.linalg.LinAlgError

    monkeypatch.setattr(svm, "descend", fail)
    monkeypatch.setattr(svm.Newton, "minimise", fail)
    x, y = blobs(90, 8)
    (weights,) = fit_svm_path([torch.from_numpy(x)], [torch.from_numpy(y)], 3, [1.0])[0]
    np.testing.assert_allclose(weights[:, :-1], LinearSVC(tol=1e-10).fit(x, y).coef_, atol=1e-5)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("first_column", [1, 1e7])
def test_wide_features_give_linear_svcs_weights(batched, first_column):
    x, y = blobs(24, 5000, apart=20)
    x[:, 0] *= first_column
    (weights,) = fit_svm_path([torch.from_numpy(x)], [torch.from_numpy(y)], 3, [1e-4], batched=batched)[0]
    model = LinearSVC(C=1e-4, dual=False, tol=1e-14).fit(x, y)
    np.testing.assert_allclose(weights, np.c_[model.coef_, model.intercept_], atol=1e-6)


fit_three = partial(fit_svm_probes, classes=3)


class LargestTensor(TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


def worst_case(data):
    return probe_worst_case(
        *(Labelled(data.z[rows], data.labels[rows]) for rows in (data.train, data.validation)), classes=3
    )


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: fit_three([data]),
        lambda data: fit_logistic_probe(data, 3, seed=0),
        lambda data: fit_steady_probes([data], 3, fit_three, zero_shot=zero_shot_probe(data.z[:3])),
        worst_case,
    ],
    ids=["svm", "logistic", "steady", "worst case"],
)
def test_no_probe_holds_a_matrix_of_the_width_squared(fit):
    x, y = blobs(18, 10_000)
    with LargestTensor() as largest:
        fit(in_thirds(x, y))
    assert x.size / 3 <= largest.size < 5 * x.size


def test_the_steady_probe_is_the_same_either_way(monkeypatch):
    data = in_thirds(*blobs(90, 200, apart=6))
    prompts = zero_shot_probe(data.z[:3])
    (usual,) = fit_steady_probes([data], 3, fit_three, zero_shot=prompts)
    monkeypatch.setattr(span, "_USUAL_WIDTH", 0)
    (wide,) = fit_steady_probes([data], 3, fit_three, zero_shot=prompts)
    torch.testing.assert_close((wide.weight, wide.bias), (usual.weight, usual.bias), atol=1e-5, rtol=1e-4)


def test_whitening_wide_features_keeps_their_span():
    z = np.random.default_rng(0).normal(size=(30, 4)) @ np.random.default_rng(1).normal(size=(4, 5000))
    inputs = whiten(torch.from_numpy(z)).numpy()
    np.testing.assert_allclose(inputs.T @ inputs / 30, np.eye(5), atol=1e-9)
    np.testing.assert_allclose(inputs @ inputs.T @ z / 30, z, atol=1e-9)
