"""Sharpness-aware gradient matching, or SAGM (Wang et al., 2023)."""

from torch import Tensor

from .sam import SAM


class SAGM(SAM):
    """Lowers the loss both here and uphill, and favours weights at which the two gradients agree."""

    def reach(self, norm: Tensor) -> Tensor:
        """Climb as SAM does, less a step of `sagm_alpha` downhill, which is what aligns the gradients."""
        return super().reach(norm) - self.hparams["sagm_alpha"]

    def combine(self, here: Tensor, uphill: Tensor) -> Tensor:
        """Return the mean of the two gradients."""
        return uphill.add_(here).div_(2)
