"""What the methods share that fine-tune an image-text model."""

import torch
from torch import Tensor, nn

from .base import Algorithm, Task


class ZeroShotStart(Algorithm):
    """An algorithm that begins as the zero-shot model: its logits are scaled cosines with the prompts."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        assert task.prompts is not None, "the grid refuses these rows without a text tower"
        with torch.no_grad():
            self.classifier.weight.copy_(task.logit_scale * nn.functional.normalize(task.prompts, dim=1))
            self.classifier.bias.zero_()

    def encode(self, z: Tensor) -> Tensor:
        """Return the features at unit length."""
        return nn.functional.normalize(z, dim=1)
