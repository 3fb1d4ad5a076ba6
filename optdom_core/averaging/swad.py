"""Dense weight averaging over the valley of the validation loss, or SWAD (Cha et al., 2021)."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from torch import nn

from .base import Average, Update, Weights, blended, copied, trained_weights

# The valley opens at a loss that is the least of this many in a row, and closes after so many high ones.
_CONVERGE, _TOLERANCE = 3, 6


class LossValley(Average):
    """The mean of the segments in the valley. A segment is the mean of the weights between two validations.

    Segments and losses are numbered by their validation. As in the authors' code, the segment at which the
    valley opens usually counts twice.
    """

    def __init__(self, model: nn.Module, hparams: Mapping[str, Any], steps: int) -> None:
        super().__init__(model, hparams, steps)
        self.validated_at: list[int] = []
        self.losses: list[float] = []
        self.running: Weights = {}
        self.recent: dict[int, Weights] = {}
        self.opening: int | None = None
        self.threshold = math.inf
        # The segments that `mean` holds, with any repeats.
        self.listed: list[int] = []

    def follow(self, update: Update) -> None:
        """Add the weights to the running segment, and at a validation see where the valley stands."""
        begun_after = self.validated_at[-1] if self.validated_at else -1
        self.running = blended(self.running, trained_weights(update.model), 1 / (update.number - begun_after))
        if update.number % self.hparams["swad_every"] and update.number < self.steps - 1:
            return
        latest = len(self.losses)
        # Six more copies of a large network might not fit on a GPU.
        self.recent[latest], self.running = copied(self.running, "cpu"), {}
        self.recent.pop(latest - _TOLERANCE, None)
        self.validated_at.append(update.number)
        self.losses.append(update.source_loss())
        oldest = min(self.recent)
        if math.isnan(self.losses[-1]):
            self.is_complete = True
        elif self.opening is None:
            self._open_if_converged(oldest)
        elif oldest >= self.opening:
            self.is_complete = min(self.losses[oldest:]) > self.threshold
            self._list([] if self.is_complete else [oldest])

    def _open_if_converged(self, oldest: int) -> None:
        window = self.losses[-_CONVERGE:]
        if len(window) < _CONVERGE or window[0] > min(window):
            return
        self.opening = len(self.losses) - _CONVERGE
        self.threshold = (1 + self.hparams["swad_tolerance"]) * fmean(window)
        early = list(self.recent)[: _TOLERANCE - _CONVERGE + 1]
        start = max([oldest, *(at + 1 for at in early if self.losses[at] > self.threshold)])
        self._list([at for at in early if at > start])
        if not self.listed:
            # This stands in until a segment is listed, which then replaces it.
            self.mean = copied(self.recent[self.opening])

    def _list(self, segments: list[int]) -> None:
        self.mean = self._extended(self.mean, segments)
        self.listed += segments

    def _extended(self, mean: Weights, segments: list[int]) -> Weights:
        for count, at in enumerate(segments, len(self.listed) + 1):
            mean = blended(mean, self.recent[at], 1 / count)
        return mean

    def _tail(self) -> list[int]:
        """Return the recent segments that still count, in a run that ends before the valley does."""
        if self.is_complete or self.opening is None:
            return []
        return [at for at in list(self.recent)[1:] if min(self.losses[at:]) <= self.threshold]

    def weights(self, model: nn.Module) -> Weights:
        """Return the valley's mean, or the last segment if no valley has opened."""
        if self.opening is None:
            return self.recent[max(self.recent)]
        return self._extended(copied(self.mean), self._tail())

    def metrics(self) -> dict[str, float]:
        """Return the first and the last step that is averaged, and the last that was trained."""
        alone = len(self.losses) - 1 if self.opening is None else self.opening
        segments = self.listed + self._tail() or [alone]
        starts = [0, *(step + 1 for step in self.validated_at)]
        return {
            "averaged_from": starts[min(segments)],
            "averaged_to": self.validated_at[max(segments)],
            "trained_to": self.validated_at[-1],
        }
