import numpy as np
import pandas as pd
import pytest

from clinics import sklearn_metric
from optdom_core.protocols.metrics import METRICS, Sample
from optdom_core.schema.predictions import Predicted

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", METRICS)
def test_each_metric_is_scikit_learns_alone_and_under_weights(name, seed):
    """With tied confidences, classes that are never true, and classes that are never predicted."""
    random, classes = np.random.default_rng(seed), 2 if name == "auroc" else 6
    labels = random.choice(random.choice(classes, min(classes, 4), replace=False), 90)
    predicted = np.where(
        random.random(90) < 0.6 * (seed > 0), labels, random.integers(classes - seed % 2, size=90)
    )
    confidence = random.choice(random.uniform(1 / classes, 1, 25), 90)
    sample = Sample(labels=labels, predicted=predicted, confidence=confidence, groups=labels)
    lines = pd.DataFrame({"label": labels, "prediction": predicted, "confidence": confidence})
    assert METRICS[name].of(sample) == pytest.approx(sklearn_metric(name, lines), abs=1e-12)
    weights = random.integers(3, size=(90, 4))
    repeated = [sklearn_metric(name, lines.loc[lines.index.repeat(counts)]) for counts in weights.T]
    assert METRICS[name].values(sample.weighted(weights.astype(float))) == pytest.approx(repeated, abs=1e-12)


def test_ece_and_auroc_worked_by_hand():
    labels, predicted, confidence = (
        np.array([1, 0, 0, 1]),
        np.array([1, 1, 0, 0]),
        np.array([0.9, 0.9, 0.7, 0.55]),
    )
    sample = Sample(labels=labels, predicted=predicted, confidence=confidence, groups=labels)
    assert METRICS["ece"].of(sample) == pytest.approx((2 * 0.4 + 0.3 + 0.55) / 4)
    # Class 1 scores 0.9 and 0.45, and class 0 scores 0.9 and 0.3.
    assert METRICS["auroc"].of(sample) == pytest.approx((0.5 + 1 + 0 + 1) / 4)
    assert np.isnan(METRICS["auroc"].of(Sample(**vars(sample) | {"labels": np.ones(4, int)})))


def test_kept_confidences_stay_close_and_apart_near_one():
    odds = np.array([-6, -0.5, 0.3, 2, 9, 10, 20, 21, np.inf, np.nan])
    kept = Predicted.from_json(Predicted.of(np.arange(10), odds).to_json()).confidence(np.arange(10))
    assert kept[:8] == pytest.approx(1 / (1 + np.exp(-odds[:8])), abs=2e-4)
    assert (np.diff(kept[:9]) > 0).all() and kept[8] < 1 and kept[9] == 0.5
