"""The entropy bottleneck. Apart from the others because compressai is slow to import."""

import math

import torch
from compressai.entropy_models import EntropyBottleneck
from torch import Tensor, nn

from .batch import ClassBounds
from .bottlenecks import Bottleneck
from .noise import Noise

_SMALLEST_LIKELIHOOD = 1e-9


class _Density(EntropyBottleneck):
    """compressai's density on values that we perturb: its own forward draws from the global generator."""

    def round(self, values: Tensor) -> Tensor:
        medians = self._get_medians().flatten().detach()
        return (values - medians).round() + medians

    def log_likelihood(self, values: Tensor) -> Tensor:
        likelihood = self._likelihood(values.mT.unsqueeze(1))[0].squeeze(1).mT
        # compressai's floor, which lets the gradient through, in a form that vmap accepts.
        return torch.log(likelihood + (_SMALLEST_LIKELIHOOD - likelihood).clamp_min(0).detach())


class Entropy(Bottleneck):
    """A bound on H[Z], in nats per dimension. Training adds uniform noise; evaluation rounds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.full((width,), math.log(10)))
        self.density = _Density(width)

    def forward(
        self,
        z: Tensor,
        labels: Tensor,
        domains: Tensor,
        bounds: ClassBounds | None = None,
        noise: Noise | None = None,
    ) -> tuple[Tensor, Tensor]:
        scaled = z * self.log_scale.exp()
        if self.training:
            scaled = scaled + (noise.uniform(z) if noise else torch.rand_like(z) - 0.5)
        else:
            scaled = self.density.round(scaled)
        return scaled * torch.exp(-self.log_scale), -self.density.log_likelihood(scaled).mean()

    def encode(self, z: Tensor) -> Tensor:
        return self.density.round(z * self.log_scale.exp()) * torch.exp(-self.log_scale)

    def auxiliary_loss(self) -> Tensor:
        return self.density.loss()
