"""Mutual-information regularisation with a pretrained model, or MIRO (Cha et al., 2022)."""

import copy
import math

import torch
from torch import Tensor, nn

from .base import Algorithm
from .step import Step, moves_scaled
from .taps import tap_names, tapped

_FIRST_VARIANCE, _LEAST_VARIANCE, _VARIANCES_RATE = 0.1, 1e-5, 10


class _Unchanged(nn.Module):
    def forward(self, features: Tensor, noise: object = None) -> Tensor:
        return features


class MIRO(Algorithm):
    """Keeps the inner features near the pretrained ones, and learns how near for each channel."""

    def see_encoder(self, encoder: nn.Module) -> None:
        """Keep a frozen copy of the encoder. A head's pretrained features are simply its inputs."""
        is_head = len(self.task.input_shape) == 1
        self.pretrained = _Unchanged() if is_head else copy.deepcopy(encoder).requires_grad_(False)
        self.taps = tap_names(encoder)
        with tapped(self.pretrained, self.taps) as outputs:
            self.pretrained(torch.zeros(1, *self.task.input_shape))
        start = math.log(math.expm1(_FIRST_VARIANCE - _LEAST_VARIANCE))
        self.spreads = nn.ParameterList(torch.full(output.shape[-1:], start) for output in outputs)

    def take_step(self, step: Step) -> None:
        """Add the pretrained features' negative log-likelihood under the present ones to the usual loss."""
        with tapped(step.model.get_submodule("encoder"), self.taps) as present:
            loss, terms = step.loss()
        with tapped(self.pretrained, self.taps) as pretrained:
            step.represent(self.pretrained)
        by_example = sum(map(_misfit, present, pretrained, self.spreads), loss.new_zeros(()))
        penalty = step.gather(by_example).mean()
        step.backward((loss + self.hparams["miro_lambda"] * penalty, terms | {"penalty": penalty}))
        with moves_scaled(self.spreads, _VARIANCES_RATE):
            step.update()


def _misfit(present: Tensor, pretrained: Tensor, spread: Tensor) -> Tensor:
    """Return each example's Gaussian loss, as a mean over the places and channels of one tap."""
    variance = nn.functional.softplus(spread) + _LEAST_VARIANCE
    squares = (present.to(spread.dtype) - pretrained).square().reshape(len(present), -1, len(spread)).mean(1)
    return (squares / variance + variance.log()).mean(1) / 2
