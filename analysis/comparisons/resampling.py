"""The paired bootstrap: how much a difference would move if the targets had other examples of their kind.

A target's examples are resampled once for all rows and seeds, because they all share those examples. What
each rule selected stays as it is.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from optdom_core.schema.seeding import seed_hash

from ..results.groups import group_by
from ..selection.cells import Cell
from ..selection.rules import Choice

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2**23


class Resampled:
    """The value of each of these cells under each seed, on every resample. No cell may be an average."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        # Each choice's values in percent, by its `id`.
        self._values: dict[int, np.ndarray] = {}
        choices = (
            choice for cell in cells for choice in cell.choices.values() if choice.trial.has_predictions
        )
        for (dataset, target, _, size), peers in group_by(choices, _domain).items():
            self._resample(peers, size, seed_hash(dataset, target))

    def _resample(self, choices: list[Choice], size: int, seed: int) -> None:
        samples = {id(choice): sample for choice in choices if (sample := choice.sample())}
        parts: dict[int, list[np.ndarray]] = {key: [] for key in samples}
        start = _domain(choices[0])[2]
        by_split = group_by(
            choices, lambda choice: (choice.trial.spec.seed, choice.trial.spec.roles.holdout_fraction)
        )
        for counts in _counts(size, seed):
            for peers in by_split.values():
                weights = counts[peers[0].rows - start]
                for choice in (each for each in peers if id(each) in samples):
                    parts[id(choice)].append(
                        choice.measure.reported.values(samples[id(choice)].weighted(weights))
                    )
        self._values |= {key: 100 * np.concatenate(values) for key, values in parts.items()}

    def variance(self, pairs: Sequence[tuple[Choice, Choice]]) -> float | None:
        """Return the variance of the pairs' mean difference, or None unless each can be paired by example."""
        if not pairs or not all(id(choice) in self._values for pair in pairs for choice in pair):
            return None
        if not all(np.array_equal(_labels(ours), _labels(theirs)) for ours, theirs in pairs):
            return None
        differences = [self._values[id(ours)] - self._values[id(theirs)] for ours, theirs in pairs]
        # A resample that has lost a whole class has no AUROC.
        means = np.mean(differences, axis=0)
        return float(np.var(means[np.isfinite(means)], ddof=1))


def _domain(choice: Choice) -> tuple[str, str, int, int]:
    """Return the dataset, the target, its first row and its size."""
    assert choice.trial.examples
    rows = choice.trial.examples.rows[choice.target]
    return choice.trial.spec.dataset, choice.target, rows.start, rows.stop - rows.start


def _labels(choice: Choice) -> np.ndarray:
    examples = choice.trial.examples
    assert examples
    return examples.labels[examples.rows[choice.target]]


def _counts(size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield [examples, resamples] arrays of how often each example is drawn, a part at a time."""
    generator, at_once = np.random.default_rng(seed), max(1, _WEIGHTS_AT_ONCE // size)
    for start in range(0, RESAMPLES, at_once):
        count = min(at_once, RESAMPLES - start)
        places = generator.integers(size, size=(size, count)) * count + np.arange(count)
        yield np.bincount(places.ravel(), minlength=size * count).reshape(size, count).astype(np.float64)
