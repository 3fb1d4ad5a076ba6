"""Spectral decoupling (Pezeshki et al., 2021)."""

from torch import Tensor, nn

from ..tensors.batch import Batch
from .base import Algorithm, Loss


class SpectralDecoupling(Algorithm):
    """Penalises large logits, so that the strongest feature cannot starve the others of gradient."""

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        """Return the cross-entropy plus `sd_reg` times the mean squared logit."""
        logits = self.classifier(z)
        cross_entropy, penalty = nn.functional.cross_entropy(logits, batch.labels), logits.square().mean()
        loss = cross_entropy + self.hparams["sd_reg"] * penalty
        return loss, {"cross_entropy": cross_entropy, "penalty": penalty}
