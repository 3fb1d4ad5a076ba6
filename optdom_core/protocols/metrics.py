"""The metrics of a set of predictions, as fractions.

They are written out here because a bootstrap needs each under a thousand weightings at once, and a trial
needs them without the second that scikit-learn takes to import. The tests hold them to scikit-learn's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..schema.domains import Domains
from ..schema.predictions import Predicted

CONFIDENCE_BINS = 15


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """Examples with their predictions. With [examples, weightings] `weights`, it is that many samples."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray
    weights: np.ndarray | None = None

    @classmethod
    def of(
        cls, data: Domains, predicted: Predicted, rows: np.ndarray, groups: np.ndarray | None = None
    ) -> Self:
        """Return these rows. `groups` has a number for every example; by default, its class in its domain."""
        labels = data.labels[rows]
        usual = data.domain_numbers[rows] * len(data.info.classes) + labels
        return cls(
            labels=labels,
            predicted=predicted.classes[rows].astype(np.int64),
            confidence=predicted.confidence(rows),
            groups=usual if groups is None else groups[rows],
        )

    @property
    def correct(self) -> np.ndarray:
        """Whether each prediction is right."""
        return self.labels == self.predicted

    @property
    def bins(self) -> np.ndarray:
        """The bin of each confidence. The bins are equally wide, and each includes its upper edge."""
        return np.searchsorted(np.linspace(0, 1, CONFIDENCE_BINS + 1)[1:-1], self.confidence)

    def weighted(self, weights: np.ndarray) -> Self:
        """Return this sample under these [examples, weightings] weights."""
        return replace(self, weights=weights)

    def totals(self, keys: np.ndarray, values: np.ndarray | None = None, size: int = 0) -> np.ndarray:
        """Return the [keys, weightings] sums of `values`, or else counts, over the examples of each key."""
        if self.weights is None:
            return np.bincount(keys, values, size).astype(np.float64)[:, None]
        from scipy.sparse import csr_array

        count, shares = len(keys), np.ones(len(keys)) if values is None else values.astype(np.float64)
        return (
            csr_array((shares, (keys, np.arange(count))), (max(size, keys.max() + 1), count)) @ self.weights
        )

    def accuracies(self, keys: np.ndarray) -> np.ndarray:
        """Return the [keys, weightings] accuracies, with NaN for a key that no example has."""
        return _ratio(self.totals(keys, self.correct), self.totals(keys))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full_like(part, np.nan), where=whole > 0)


def _mean_of_known(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))


def _macro_f1(sample: Sample) -> np.ndarray:
    size = int(max(sample.labels.max(), sample.predicted.max())) + 1
    named = sample.totals(sample.labels, size=size) + sample.totals(sample.predicted, size=size)
    return _mean_of_known(_ratio(2 * sample.totals(sample.labels, sample.correct, size), named))


def _calibration_error(sample: Sample) -> np.ndarray:
    bins = sample.bins
    gaps = sample.totals(bins, sample.correct - sample.confidence)
    return _ratio(np.abs(gaps).sum(0), sample.totals(bins).sum(0))


def _auroc(sample: Sample) -> np.ndarray:
    """Return the chance that an example of class 1 outscores one of class 0. A tie counts as a half."""
    scores = np.where(sample.predicted == 1, sample.confidence, 1 - sample.confidence)
    ranks = np.unique(scores, return_inverse=True)[1]
    zeros, ones = (sample.totals(ranks, sample.labels == label) for label in (0, 1))
    return _ratio((ones * (zeros.cumsum(0) - zeros / 2)).sum(0), ones.sum(0) * zeros.sum(0))


@dataclass(frozen=True)
class Metric:
    """A metric's name in a table, its definition in words, and its value under each of a sample's weights."""

    title: str
    meaning: str
    values: Callable[[Sample], np.ndarray]
    # This is -1 if lower is better.
    sign: int = 1
    # The worst group of several domains is the worst of all their groups, and not a mean over the domains.
    pools_domains: bool = False
    # A prediction keeps only its own class's probability, which gives the other's only if there are two.
    needs_two_classes: bool = False

    def suits(self, data: Domains) -> bool:
        """Return whether this dataset has the metric."""
        return not self.needs_two_classes or len(data.info.classes) == 2

    def of(self, sample: Sample) -> float:
        """Return the sample's value, or NaN if it has none, as AUROC has none on a single class."""
        return float(self.values(sample)[0])

    def over_domains(
        self,
        data: Domains,
        predicted: Predicted,
        parts: Sequence[np.ndarray],
        groups: np.ndarray | None = None,
    ) -> float:
        """Return the mean value over those domains that have one. `parts` has the rows of each domain."""
        parts = [np.concatenate(parts)] if self.pools_domains else parts
        values = [self.values(Sample.of(data, predicted, rows, groups)) for rows in parts]
        return float(_mean_of_known(np.array(values))[0])


ACCURACY = "accuracy"
METRICS = {
    ACCURACY: Metric("accuracy", "", lambda sample: sample.accuracies(np.zeros_like(sample.labels))[0]),
    "balanced-accuracy": Metric(
        "balanced accuracy",
        "the mean accuracy of the classes that the target has",
        lambda sample: _mean_of_known(sample.accuracies(sample.labels)),
    ),
    "macro-f1": Metric("macro F1", "the mean F1 of the classes that are true or predicted", _macro_f1),
    "worst-class": Metric(
        "worst-class accuracy",
        "the lowest accuracy of any class that the target has",
        lambda sample: np.fmin.reduce(sample.accuracies(sample.labels)),
    ),
    "worst-group": Metric(
        "worst-group accuracy",
        "the lowest accuracy of any group",
        lambda sample: np.fmin.reduce(sample.accuracies(sample.groups)),
        pools_domains=True,
    ),
    "ece": Metric(
        "ECE",
        f"the expected calibration error over {CONFIDENCE_BINS} equal bins of confidence; lower is better",
        _calibration_error,
        sign=-1,
    ),
    "auroc": Metric("AUROC", "the area under the ROC curve", _auroc, needs_two_classes=True),
}
