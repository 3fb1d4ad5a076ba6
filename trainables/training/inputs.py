"""What the training loop reads from: stored features, or images."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from optdom_core.models.residual_head import ResidualHead
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import RunSpec

from ..devices import Resident
from .augmentation import Augmentation
from .validation import LoadRows

# Row numbers, and the augmentation's random numbers for each.
Request = tuple[np.ndarray, np.ndarray]


class Inputs(Protocol):
    """A dataset as one trial's encoder takes it, whether it is features or images."""

    labels: np.ndarray

    def encoder(self) -> tuple[nn.Module, int]:
        """Return a new encoder for these inputs, on the CPU, and the width of its output."""

    def batches(self, requests: Iterable[Request], augmentation: Augmentation | None) -> Iterator[Tensor]:
        """Yield the inputs of each request's rows, on the device."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the function of every example, unaugmented. Workers share the work, and each gets all."""


def row_loader(inputs: Inputs) -> LoadRows:
    """Return a function that loads lists of rows from these inputs, without augmentation."""
    return lambda parts: inputs.batches(((rows, np.empty(0)) for rows in parts), None)


class FeatureInputs:
    """The `Inputs` of stored features, which stay on the device."""

    def __init__(self, spec: RunSpec, data: DomainSet, device: torch.device) -> None:
        self.labels = data.labels
        self._hparams = spec.hparams
        self._data = Resident(data, device)

    def encoder(self) -> tuple[nn.Module, int]:
        """Return an untrained residual head, and the features' width, which it keeps."""
        width = self._data.features.shape[1]
        hidden, dropout = int(self._hparams["mlp_width"]), float(self._hparams["mlp_dropout"])
        return ResidualHead(width, hidden=hidden, dropout=dropout), width

    def batches(self, requests: Iterable[Request], augmentation: Augmentation | None) -> Iterator[Tensor]:
        """Yield the features of each request's rows. Features cannot be augmented."""
        return (self._data.features.index_select(0, self._data.tensor(rows)) for rows, _ in requests)

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the function of every example's features, computed a part at a time."""
        return torch.cat([function(part) for part in self._data.features.split(1024)])
