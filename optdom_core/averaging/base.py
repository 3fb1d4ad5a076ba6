"""What all averages along a run share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

# Tensors by their names in a model's `state_dict`.
Weights = dict[str, Tensor]


class Update(Protocol):
    """The update that has just been taken. `number` counts from 0."""

    model: nn.Module
    number: int

    def source_loss(self) -> float:
        """Return the trained weights' cross-entropy on the sources' out-splits."""


def trained_weights(model: nn.Module) -> Weights:
    """Return what training can change: the parameters, and batch norm's statistics. These are not copies."""
    parameters = {name: value.detach() for name, value in model.named_parameters() if value.requires_grad}
    statistics = ("running_mean", "running_var")
    return parameters | {name: value for name, value in model.named_buffers() if name.endswith(statistics)}


def copied(weights: Weights, device: str | None = None) -> Weights:
    """Return a copy of the weights, on this device or else on their own."""
    return {name: value.to(device or value.device, copy=True) for name, value in weights.items()}


def blended(mean: Weights, weights: Weights, share: float) -> Weights:
    """Return `mean` moved this share of the way to `weights`. It is altered, so use only the result.

    An empty mean becomes a copy of the weights.
    """
    if not mean:
        return copied(weights)
    # A resumed trial's mean arrives on the CPU.
    mean = {name: value.to(weights[name].device) for name, value in mean.items()}
    torch._foreach_lerp_(list(mean.values()), [weights[name] for name in mean], share)
    return mean


class Average(ABC):
    """An average of one run's weights. It never feeds back into training.

    Its attributes are a running trial's saved state, so they must be tensors and plain data.
    """

    # Whether no later step could change the result, so that training may stop.
    is_complete = False

    def __init__(self, model: nn.Module, hparams: Mapping[str, Any], steps: int) -> None:
        """Begin with the model's untrained weights, for a run of this many steps."""
        self.hparams, self.steps = dict(hparams), steps
        self.mean = copied(trained_weights(model))

    @abstractmethod
    def follow(self, update: Update) -> None:
        """Take in the weights that this update has left."""

    def weights(self, model: nn.Module) -> Weights:
        """Return the weights to score, if the run ends with this model."""
        return self.mean

    def metrics(self) -> dict[str, float]:
        """Return what a checkpoint notes of the average."""
        return {}
