"""What an algorithm is handed when it takes its own training step."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..tensors.batch import Batch

# The loss to minimise, and the terms to log by name.
Loss = tuple[Tensor, dict[str, Tensor]]


class Step(Protocol):
    """One training step, which `Algorithm.take_step` is given. Every worker must make the same calls.

    `model` holds the `encoder` and the `algorithm`, `parameters` are those that the trial's optimiser trains,
    and `number` counts the steps from 0. Until `redraw`, random layers draw the same in each pass.
    """

    model: nn.Module
    parameters: list[nn.Parameter]
    number: int

    def represent(self, encoder: nn.Module | None = None, domain: int | None = None) -> tuple[Tensor, Batch]:
        """Return `z` and the batch, as `forward` takes them.

        `encoder` stands in for the model's own, and `domain` keeps only that domain's examples.
        """

    def loss(self) -> Loss:
        """Encode the batch with the present weights, and return what `forward` makes of it."""

    def redraw(self) -> None:
        """Make random layers draw new numbers in this step's later passes."""

    def gather(self, values: Tensor) -> Tensor:
        """Return a row for each example of the last pass, from the rows of those that this worker encoded.

        An inner layer sees only this worker's share, so pass what you compute from it through here.
        """

    def backward(self, loss: Loss | Tensor) -> None:
        """Replace the gradients of `parameters` by those of this loss, over all workers, and log the loss."""

    def update(self, optimiser: Optimizer | None = None) -> None:
        """Move the weights along their gradients, with the trial's optimiser or with this one."""

    def source_loss(self) -> float:
        """Return the classifier's cross-entropy on each source domain's out-split, averaged over them."""


@contextmanager
def moves_scaled(parameters: Iterable[nn.Parameter], factor: float) -> Iterator[None]:
    """Multiply by `factor` whatever move these parameters make within the block. A factor of 0 undoes it.

    An optimiser's move is proportional to its rate, so around one update this gives them a rate of their own.
    """
    weights = [parameter.detach() for parameter in parameters]
    before = [weight.clone() for weight in weights]
    yield
    torch._foreach_lerp_(weights, before, 1 - factor)
