"""CLIPood (Shu et al., 2023): a margin from the prompts' distances, and a Beta moving average."""

from torch import Tensor, nn

from ..averaging.base import Average, Update, blended, trained_weights
from ..tensors.batch import Batch
from .base import Loss, Task
from .zero_shot_start import ZeroShotStart


class MarginToPrompts(ZeroShotStart):
    """Trains the image tower alone. A wrong class must lose by more, the further its prompt is."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.classifier.requires_grad_(False)

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        """Return the cross-entropy of each feature, less `clipood_margin` times its own class's prompt."""
        own_prompts = self.classifier.weight[batch.labels] / self.task.logit_scale
        logits = self.classifier(self.encode(z) - self.hparams["clipood_margin"] * own_prompts)
        loss = nn.functional.cross_entropy(logits, batch.labels)
        return loss, {"margin_cross_entropy": loss}


class BetaAverage(Average):
    """The mean of the pretrained weights and all later ones, with most weight on the two ends of the run."""

    # The sum of the densities of the updates so far, without that of the pretrained weights.
    total = 0.0

    def follow(self, update: Update) -> None:
        """Add the new weights in proportion to the Beta density at their place in the run."""
        density = self._density(update.number + 1)
        self.total += density
        share = density / (self._density(0) + self.total)
        self.mean = blended(self.mean, trained_weights(update.model), share)

    def _density(self, updates: int) -> float:
        """Return the density without its constant factor, which cancels."""
        place = (updates + 0.5) / (self.steps + 1)
        return float((place * (1 - place)) ** (self.hparams["clipood_beta"] - 1))
