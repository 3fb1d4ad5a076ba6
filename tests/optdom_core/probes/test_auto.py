from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from helpers import run_trial
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.datasets.digits import rotated_digits
from optdom_core.probes.auto.blend import fit_auto_probe
from optdom_core.probes.auto.ridges import Ridges
from optdom_core.probes.linear import ProbeData, fit_svm_probes

DIGITS = rotated_digits()


def records(data, row, targets=(), **grid):
    specs = Grid(algorithms=(row,), seeds=1, targets=targets, **grid).expand([data.info])
    return [run_trial(spec, data) for spec in specs]


def accuracy(data, row, targets=(), **grid):
    found = records(data, row, targets, **grid)
    return 100 * np.mean([each.spec.mean_on_targets(each.checkpoints[0].in_accuracy) for each in found])


@pytest.mark.parametrize("width", [5, 80], ids=["narrow", "wide"])
def test_the_closed_forms_are_scikit_learns_on_a_union_of_groups(width):
    random = np.random.default_rng(0)
    labels = random.choice(3, 60, p=[0.5, 0.3, 0.2])
    z = 7 + random.normal(size=(3, width))[labels] + random.normal(size=(60, width))
    ridges = Ridges(torch.tensor(z), torch.tensor(labels), torch.arange(60).split(20), 3)
    discriminant, squares = (np.c_[z, np.ones(60)] @ each[0].numpy().T for each in ridges.fit((0, 2), [0.3]))
    x, y = z[rows := np.r_[:20, 40:60]], labels[rows]
    within = np.cov((x - np.stack([x[y == each].mean(0) for each in range(3)])[y]).T, bias=True)
    shift = 0.3 * within.trace() / width

    class Shrunk:
        def fit(self, rows):
            self.covariance_ = within + shift * np.eye(width)

    theirs = LinearDiscriminantAnalysis("lsqr", priors=[1 / 3] * 3, covariance_estimator=Shrunk()).fit(x, y)
    # What all the classes' scores share decides nothing.
    assert np.diff(discriminant) == pytest.approx(np.diff(theirs.decision_function(z)))
    assert squares == pytest.approx(Ridge(40 * shift).fit(x, np.eye(3)[y]).predict(z))


def test_it_gains_on_the_digits_and_keeps_that_beside_one_large_column():
    plain = accuracy(DIGITS, "auto-probe")
    assert plain > accuracy(DIGITS, "probe") + 2
    column = np.random.default_rng(0).normal(5e6, 1e6, (len(DIGITS.labels), 1))
    large = replace(DIGITS, features=np.hstack([DIGITS.features, column], dtype=np.float32))
    assert accuracy(large, "auto-probe") > plain - 2


def test_no_example_of_the_target_changes_what_it_fits():
    features, labels = DIGITS.features.copy(), DIGITS.labels.copy()
    features[target := DIGITS.rows["rot00"]], labels[target] = np.nan, 0
    blind = replace(DIGITS, features=features, labels=labels)
    (one,), (other,) = (records(data, "auto-probe", ("rot00",))[0].checkpoints for data in (DIGITS, blind))
    assert one.metrics == other.metrics and one.out_accuracy[1:] == other.out_accuracy[1:]
    assert sum(one.metrics.values()) == pytest.approx(1)


@pytest.mark.parametrize("sources", [("rot15",), ("rot00", "rot30")])
@pytest.mark.parametrize("probe", ["svm", "logistic"])
def test_one_or_two_sources_are_enough(sources, probe):
    auto, usual = (
        accuracy(DIGITS, row, sources=sources, settings={"probe": probe}) for row in ("auto-probe", "probe")
    )
    assert auto > usual - 2


def fitted(z, labels, domains, classes):
    rows = torch.arange(len(z))
    data = ProbeData(z=z.float(), labels=labels, train=rows[rows % 5 > 0], validation=rows[::5])
    return fit_auto_probe(data, domains, classes, lambda part: fit_svm_probes([part], classes)[0]).calibrated(
        data
    )


def test_a_rescaling_that_fails_on_a_held_out_source_loses_its_weight():
    """The class is in a row's direction, and each source has lengths of its own."""
    torch.manual_seed(0)
    labels, domains = torch.arange(1800) % 2, torch.arange(1800) // 600
    z = (4 + torch.eye(8)[labels] + 0.1 * torch.randn(1800, 8)) * 30.0 ** domains[:, None]
    z[:, 0] += 2 * 30.0**domains
    shares = fitted(z, labels, domains, 2).chosen
    assert shares["share_squashed"] > 0.4 and shares["share_plain"] + shares["share_standardised"] < 0.01


@pytest.mark.parametrize(
    "case", ["constant", "tiny", "huge", "offset", "wide", "many sources", "own classes", "one column", "few"]
)
def test_odd_features_give_finite_scores_and_the_right_classes(case):
    torch.manual_seed(0)
    count = 15 if case == "few" else 240
    labels, domains = (
        torch.arange(count) % 3,
        torch.arange(count) * (12 if case == "many sources" else 3) // count,
    )
    z = 3 * torch.eye(3, 500 if case == "wide" else 6)[labels]
    z = z + 0.1 * torch.randn_like(z)
    z = {
        "constant": 0 * z,
        "tiny": z * 1e-12,
        "huge": z * 1e12,
        "offset": z + 1e4,
        "one column": labels[:, None] + z[:, 5:],
    }.get(case, z)
    # No source has the fourth class.
    probe = fitted(z, labels, labels if case == "own classes" else domains, 4)
    assert probe.weight.isfinite().all() and probe.bias.isfinite().tolist() == [True] * 3 + [False]
    assert (probe.predict(z.float()) == labels).float().mean() > (0.3 if case == "constant" else 0.95)
