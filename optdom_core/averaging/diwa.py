"""Averaging the weights of several runs from one start, or DiWA (Rame et al., 2022)."""

import math
from collections.abc import Callable, Sequence

from .base import Weights, blended, copied


def mean_of_runs(
    runs: Sequence[Weights], accuracy: Callable[[Weights], float] | None = None
) -> tuple[Weights, int]:
    """Return the mean of the runs' weights, and the number of runs in it.

    With `accuracy`, each run in turn stays only if the mean with it scores at least as well as without.
    """
    mean: Weights = {}
    count, best = 0, -math.inf
    for weights in runs:
        with_run = blended(copied(mean), weights, 1 / (count + 1))
        if (score := accuracy(with_run) if accuracy else best) >= best:
            mean, count, best = with_run, count + 1, score
    return mean, count
