"""Weight-space ensembling for fine-tuning, or WiSE-FT (Wortsman et al., 2022)."""

import torch
from torch import Tensor, nn

from ..averaging.base import Average, Update, Weights, blended, copied, trained_weights
from ..tensors.batch import Batch
from .base import Loss
from .step import Step
from .zero_shot_start import ZeroShotStart


class FromZeroShot(ZeroShotStart):
    """Fine-tunes the image tower and the zero-shot classifier together."""

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        """Return the classifier's cross-entropy on the features at unit length."""
        return super().forward(self.encode(z), batch)

    def take_step(self, step: Step) -> None:
        """Update along the gradient, with its norm clipped at 1."""
        step.backward(step.loss())
        torch.nn.utils.clip_grad_norm_(step.parameters, 1.0)
        step.update()


class MixWithStart(Average):
    """The zero-shot model, moved `wise_alpha` of the way to the fine-tuned one."""

    def follow(self, update: Update) -> None:
        """Do nothing, since only the first weights and the last count."""

    def weights(self, model: nn.Module) -> Weights:
        """Return the mix of the first weights with this model's."""
        return blended(copied(self.mean), trained_weights(model), self.hparams["wise_alpha"])
