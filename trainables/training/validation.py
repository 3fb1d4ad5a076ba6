"""The validation scores that a method may ask for while it trains. They read no example of the target."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from optdom_core.schema.domains import Domains
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.collectives import sum_over_workers, worker_count, worker_rank

# Given lists of row numbers, it yields the unaugmented inputs of each, on the device.
LoadRows = Callable[[Iterable[np.ndarray]], Iterable[Tensor]]
# DomainBed evaluates this many examples at once.
EVALUATION_BATCH = 64


def in_batches(rows: np.ndarray) -> list[np.ndarray]:
    """Return the row numbers in their order, as many at a time as are evaluated at once."""
    return np.split(rows, range(EVALUATION_BATCH, len(rows), EVALUATION_BATCH))


@dataclass(frozen=True)
class SourceValidation:
    """The out-split of each of a trial's source domains."""

    splits: Sequence[np.ndarray]
    labels: np.ndarray
    load: LoadRows

    @classmethod
    def of(cls, spec: RunSpec, data: Domains, load: LoadRows) -> Self:
        """Return this trial's validation data."""
        outside = data.splits_of(spec).outside
        return cls([outside[name] for name in spec.sources], data.labels, load)

    def loss(self, classify: Callable[[Tensor], Tensor], device: torch.device) -> float:
        """Return the mean over the domains of each one's mean cross-entropy. The workers share the work."""
        total = torch.zeros((), dtype=torch.float64, device=device)
        for split in self.splits:
            for inputs, labels in self._own_batches(split, device):
                total += nn.functional.cross_entropy(classify(inputs), labels, reduction="sum") / len(split)
        return float(sum_over_workers(total)) / len(self.splits)

    def counts(self, classify: Callable[[Tensor], Tensor], device: torch.device) -> list[tuple[int, int]]:
        """Return for each domain the number of right answers, and the number of examples."""
        right = torch.zeros(len(self.splits), dtype=torch.int64, device=device)
        for number, split in enumerate(self.splits):
            for inputs, labels in self._own_batches(split, device):
                right[number] += (classify(inputs).argmax(1) == labels).sum()
        return list(zip(sum_over_workers(right).tolist(), map(len, self.splits), strict=True))

    def _own_batches(self, split: np.ndarray, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        own = in_batches(split)[worker_rank() :: worker_count()]
        for rows, inputs in zip(own, self.load(own), strict=True):
            yield inputs, torch.from_numpy(self.labels[rows]).to(device)
