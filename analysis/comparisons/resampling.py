"""The paired bootstrap: how much a difference would move if the targets had other examples of their kind.

A target's examples are resampled once for all rows and seeds, because they all share those examples. What
each rule selected stays as it is.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from optdom_core.schema.examples import Examples
from optdom_core.schema.seeding import seed_hash

from ..results.groups import group_by
from ..selection.cells import Cell
from ..selection.rules import Choice

# A large dataset gets fewer resamples. They take long there, and its examples add little to an interval.
_RESAMPLES, _LARGE, _RESAMPLES_IF_LARGE = 1000, 50_000, 200
_WEIGHTS_AT_ONCE = 2**23
# A trial's id, a step and a target. Two rules often pick the same.
_Pick = tuple[str, int, str]


class Resampled:
    """The value of each of these cells under each seed, on every resample. No cell may be an average."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        # They are in percent.
        self._values: dict[_Pick, np.ndarray] = {}
        choices = {_pick(choice): choice for cell in cells for choice in cell.choices.values()}
        usable = (choice for choice in choices.values() if choice.trial.has_predictions)
        by_domain = group_by(
            usable, lambda one: (one.trial.spec.dataset, _examples(one).info.sizes, one.target)
        )
        for (dataset, _, target), peers in by_domain.items():
            self._resample(peers, seed_hash(dataset, target))

    def _resample(self, choices: list[Choice], seed: int) -> None:
        examples, metric = _examples(choices[0]), choices[0].measure.reported
        domain = examples.rows[choices[0].target]
        samples = [(choice, sample) for choice in choices if (sample := choice.sample())]
        by_split = group_by(samples, lambda pair: pair[0].rows.tobytes()).values()
        parts: dict[_Pick, list[np.ndarray]] = {_pick(choice): [] for choice, _ in samples}
        resamples = _RESAMPLES if len(examples.labels) <= _LARGE else _RESAMPLES_IF_LARGE
        for counts in _counts(domain.stop - domain.start, resamples, seed):
            for peers in by_split:
                weights = counts[peers[0][0].rows - domain.start]
                for choice, sample in peers:
                    parts[_pick(choice)].append(metric.values(sample.weighted(weights)))
        self._values |= {pick: 100 * np.concatenate(values) for pick, values in parts.items()}

    def variance(self, pairs: Sequence[tuple[Choice, Choice]]) -> float | None:
        """Return the variance of the pairs' mean difference, or None unless each can be paired by example."""
        if not pairs or not all(_pick(choice) in self._values for pair in pairs for choice in pair):
            return None
        for ours, theirs in ((_examples(one), _examples(other)) for one, other in pairs):
            if ours.info.sizes != theirs.info.sizes or not np.array_equal(ours.labels, theirs.labels):
                return None
        means = np.mean([self._values[_pick(one)] - self._values[_pick(other)] for one, other in pairs], 0)
        # A resample that has lost a whole class has no AUROC.
        known = means[np.isfinite(means)]
        return float(np.var(known, ddof=1)) if len(known) > 1 else None


def _pick(choice: Choice) -> _Pick:
    return choice.trial.spec.id, choice.checkpoint.step, choice.target


def _examples(choice: Choice) -> Examples:
    assert choice.trial.examples
    return choice.trial.examples


def _counts(size: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Yield [examples, resamples] arrays of how often each example is drawn, a part at a time."""
    generator, at_once = np.random.default_rng(seed), max(1, _WEIGHTS_AT_ONCE // size)
    for start in range(0, resamples, at_once):
        count = min(at_once, resamples - start)
        places = generator.integers(size, size=(size, count)) * count + np.arange(count)
        yield np.bincount(places.ravel(), minlength=size * count).reshape(size, count).astype(np.float64)
