import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from helpers import toy_data
from optdom.trainables.devices import one_thread
from optdom_core.probes import svm
from optdom_core.probes.linear import ProbeData, fit_logistic_probe, fit_svm_probes, zero_shot_probe
from optdom_core.probes.svm import C_VALUES, fit_svm_path

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def single_threaded():
    with one_thread():
        yield


def objective(weights, c, x, y):
    signs = np.where(y[:, None] == np.arange(len(weights)), 1.0, -1.0)
    hinge = np.maximum(0, 1 - signs * (x @ weights[:, :-1].T + weights[:, -1]))
    return (weights**2).sum(1) / 2 + c * (hinge**2).sum(0)


def assert_no_worse_than_linear_svc(path, x, y, c_values=C_VALUES):
    for c, ours in zip(c_values, path.numpy(), strict=True):
        model = LinearSVC(C=c, dual=False, tol=1e-7, max_iter=300).fit(x, y)
        theirs = np.hstack([model.coef_, model.intercept_[:, None]])
        theirs = np.vstack([-theirs, theirs]) if len(theirs) == 1 else theirs
        assert (objective(ours, c, x, y) <= objective(theirs, c, x, y) * (1 + 1e-3)).all(), c


def problem(examples, classes, width, seed=0):
    data = toy_data((examples,), classes, width, seed)
    return data.features, np.unique(data.labels, return_inverse=True)[1]


def fit(x, y, **options):
    return fit_svm_path([torch.from_numpy(x)], [torch.from_numpy(y)], int(y.max()) + 1, **options)[0]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "shape", [(600, 5, 20), (300, 2, 8), (700, 65, 24), (90, 4, 2048), (130, 3, 100), (12, 3, 1)], ids=str
)
def test_objective_is_no_worse_than_linear_svcs(shape, batched):
    x, y = problem(*shape)
    assert_no_worse_than_linear_svc(fit(x, y, batched=batched), x, y)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_features(seed):
    """Far from the origin, at any scale, with constant and repeated columns and contradictory rows."""
    random = np.random.default_rng(seed)
    x, y = problem(int(random.integers(30, 300)), 3, int(random.integers(4, 50)), seed)
    x = ((x + 5 * (seed % 2)) * 10.0 ** (seed % 6 - 3)).astype(np.float32)
    x[:, 0], x[:, 1], x[-4:] = 0, x[:, 2], x[:4]
    assert_no_worse_than_linear_svc(fit(x, y, batched=seed >= 6), x, y)


@pytest.mark.parametrize("seed", range(10))
def test_the_shortcuts_reach_what_plain_newton_steps_do_with_no_fallback(monkeypatch, seed):
    random = np.random.default_rng(seed)
    x, y = problem(int(random.integers(40, 900)), int(random.integers(2, 9)), 2 ** (seed % 8 + 1), seed)
    x = (np.maximum(x, 0) if seed % 2 else x) * np.float32(10 ** random.uniform(-1.5, 1))
    plain = fit(x, y, shortcuts=False).numpy()
    monkeypatch.delattr(svm, "_fit_path")
    for c, ours, theirs in zip(C_VALUES, fit(x, y).numpy(), plain, strict=True):
        assert (objective(ours, c, x, y) <= objective(theirs, c, x, y) * (1 + 1e-4)).all(), c


def test_plain_newton_steps_take_over_where_rounding_defeats_the_shortcuts(monkeypatch):
    def fail(*arguments):
        raise torch.linalg.LinAlgError

    monkeypatch.setattr(svm, "descend", fail)
    x, y = problem(200, 3, 10)
    assert torch.equal(fit(x, y), fit(x, y, shortcuts=False))


def test_huge_features_still_classify():
    x, y = problem(300, 3, 20)
    weights = fit(x * 1e9, y).numpy()[-1]
    assert np.mean((x * 1e9 @ weights[:, :-1].T + weights[:, -1]).argmax(1) == y) > 0.85


def test_trials_of_unequal_size_fit_together_as_alone(monkeypatch):
    problems = [problem(size, 4, 10, size) for size in (200, 90, 310)]
    # Little memory, so that classes and linear systems are taken in parts too.
    monkeypatch.setitem(svm.MEMORY, "cpu", 6000)
    features, labels = ([torch.from_numpy(part) for part in parts] for parts in zip(*problems, strict=True))
    for path, (x, y) in zip(fit_svm_path(features, labels, 4, batched=True), problems, strict=True):
        torch.testing.assert_close(path, fit(x, y), atol=5e-3, rtol=1e-2)


def test_real_features_agree_with_linear_svc(shared):
    files = [np.load(shared / f"features/resnet18/PACS/{name}.npz") for name in ("photo", "cartoon")]
    x, y = files[0]["features"].astype(np.float32), files[0]["labels"]
    unseen, c_values = files[1]["features"].astype(np.float64), C_VALUES[:5]
    path = fit(x, y, c_values=c_values)
    assert_no_worse_than_linear_svc(path, x, y, c_values)
    ours = (unseen @ path[2, :, :-1].numpy().T + path[2, :, -1].numpy()).argmax(1)
    assert np.mean(ours == LinearSVC(C=c_values[2]).fit(x, y).predict(unseen)) >= 0.995


def probe_data(x, y):
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    train, validation = order.tensor_split([len(y) * 3 // 4])
    return ProbeData(z=torch.from_numpy(x), labels=torch.from_numpy(y), train=train, validation=validation)


@pytest.mark.parametrize("spread", [1.0, 0.0])
def test_the_smallest_best_c_is_chosen(spread):
    x, y = problem(400, 4, 10)
    x = x * spread + np.eye(10, dtype=np.float32)[y] * 0.3
    data = probe_data(x, y)
    fitted = [LinearSVC(C=c, tol=1e-8).fit(x[data.train], y[data.train]) for c in C_VALUES]
    scores = [model.score(x[data.validation], y[data.validation]) for model in fitted]
    assert len(set(scores)) > 1
    assert fit_svm_probes([data], 4)[0].chosen == {"probe_c": C_VALUES[int(np.argmax(scores))]}


def test_a_class_that_no_source_has_is_never_predicted():
    (probe,) = fit_svm_probes([probe_data(*problem(200, 3, 6))], 4)
    assert set(probe.predict(100 * torch.randn(2000, 6)).tolist()) == {0, 1, 2}


def test_logistic_probe_nears_scikit_learns():
    x, y = problem(30000, 5, 16)
    data = probe_data(x, y)
    probe = fit_logistic_probe(data, 5, seed=0)
    theirs = LogisticRegression().fit(x[data.train], y[data.train]).score(x, y)
    assert np.mean(probe.predict(data.z).numpy() == y) > theirs - 0.02


def test_zero_shot_is_by_cosine_and_not_by_dot_product():
    probe = zero_shot_probe(torch.tensor([[10.0, 0.0], [0.1, 0.1]]))
    assert probe.predict(torch.tensor([[1.0, 0.9], [1.0, 0.1]])).tolist() == [1, 0]
