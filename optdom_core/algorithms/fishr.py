"""Invariant gradient variances, or Fishr (Rame et al., 2022)."""

import torch
from torch import Tensor, nn

from ..tensors.batch import Batch
from .base import Algorithm, Loss, Task


class Fishr(Algorithm):
    """Penalises the differences between domains in how their examples' gradients vary, in the classifier."""

    remembered: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("remembered", torch.zeros(task.domains, task.classes, task.width + 1))

    def resets_optimiser(self, step: int) -> bool:
        """Clear Adam's moments as the penalty begins, since they no longer fit the loss."""
        return bool(step == self.hparams["penalty_anneal_iters"])

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        """Return the cross-entropy, plus `lambda` times the penalty once that has begun."""
        logits = self.classifier(z)
        # An example's gradient is the outer product of its error and its input, with a 1 for the bias. So
        # the moments of all examples' gradients are two matrix products.
        errors = self.by_domain(logits.softmax(1) - nn.functional.one_hot(batch.labels, self.task.classes))
        inputs = self.by_domain(nn.functional.pad(z, (0, 1), value=1))
        count = inputs.shape[1]
        variances = errors.square().mT @ inputs.square() / count - (errors.mT @ inputs / count).square()
        # This is the authors' moving average divided by 1 - ema, which is the form that they penalise.
        variances = variances + self.hparams["ema"] * self.remembered
        self.remembered = variances.detach()
        penalty = variances.var(0, correction=0).mean()
        cross_entropy = nn.functional.cross_entropy(logits, batch.labels)
        weight = self.hparams["lambda"] if batch.step >= self.hparams["penalty_anneal_iters"] else 0.0
        return cross_entropy + weight * penalty, {"cross_entropy": cross_entropy, "penalty": penalty}
