"""Sharpness-aware minimisation, or SAM (Foret et al., 2021)."""

import torch
from torch import Tensor

from .base import Algorithm
from .step import Step, moves_scaled


class SAM(Algorithm):
    """Steps along the gradient at the worst weights within a distance of `rho`."""

    def take_step(self, step: Step) -> None:
        """Climb along the gradient, take the gradient there, come back, and update."""
        step.backward(step.loss())
        slopes = {weight: weight.grad for weight in step.parameters if weight.grad is not None}
        reach = self.reach(torch.nn.utils.get_total_norm(list(slopes.values())))
        with moves_scaled(slopes, 0):
            for weight, slope in slopes.items():
                weight.detach().addcmul_(slope, reach)
            step.redraw()
            step.backward(step.loss())
        for weight, slope in slopes.items():
            assert weight.grad is not None
            weight.grad = self.combine(slope, weight.grad)
        step.update()

    def reach(self, norm: Tensor) -> Tensor:
        """Return the multiple of the gradient by which to climb, given its norm over all the weights."""
        return self.hparams["rho"] / (norm + 1e-12)

    def combine(self, here: Tensor, uphill: Tensor) -> Tensor:
        """Return the gradient for the optimiser, from those before and after the climb."""
        return uphill
