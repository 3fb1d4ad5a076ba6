"""Student's test on paired differences, and Holm's correction."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

ALPHA = 0.05
# Accuracies that are closer than this many points differ only in how their sums were rounded.
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A mean difference with its 95% interval and p-value. Each is None if the data cannot give it."""

    mean: float | None = None
    interval: tuple[float, float] | None = None
    # The two-sided p-value, before any correction.
    p: float | None = None


def estimate(differences: Collection[float]) -> Estimate:
    """Test whether the mean of the differences is zero. They must be independent of one another."""
    from scipy.special import stdtr, stdtrit

    if not (n := len(differences)):
        return Estimate()
    mean = fmean(differences)
    mean = mean if abs(mean) > _ROUNDING else 0.0
    if n == 1:
        return Estimate(mean=mean)
    error = stdev(differences) / math.sqrt(n)
    if error <= _ROUNDING:
        # Accuracies are counts, so a few seeds can agree by chance, and Student's p would be 0.
        # The sign test is used instead, because it needs no spread.
        return Estimate(mean=mean, p=2.0 ** (1 - n) if mean else 1.0)
    reach = float(stdtrit(n - 1, 1 - ALPHA / 2)) * error
    p = 2 * float(stdtr(n - 1, -abs(mean) / error))
    return Estimate(mean=mean, interval=(mean - reach, mean + reach), p=p)


def with_examples(found: Estimate, variance: float) -> tuple[float, float]:
    """Return the estimate's interval, widened by this variance, which comes from the finite examples."""
    assert found.mean is not None
    from_seeds = found.interval[1] - found.mean if found.interval else 0.0
    reach = math.hypot(from_seeds, NormalDist().inv_cdf(1 - ALPHA / 2) * math.sqrt(variance))
    return found.mean - reach, found.mean + reach


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Return the p-values after Holm's correction, in the same order. None stays, and counts as no test."""
    tests = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(tests):
        corrected[place] = highest = min(1.0, max(highest, (len(tests) - rank) * p))
    return corrected
