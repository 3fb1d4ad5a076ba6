"""ERM++ (Teterwak et al., 2023), in the one-stage form that DomainBed's train.py runs."""

from typing import Any

import torch
from torch.func import functional_call

from ..averaging.base import Update
from ..averaging.sma import MovingAverage
from .base import Algorithm
from .step import Step, moves_scaled


class WarmStart(Algorithm):
    """Trains the classifier alone at first, so that its random weights do not distort the backbone."""

    def resets_optimiser(self, step: int) -> bool:
        """Give the whole network a new Adam when its turn comes."""
        return bool(step == self.hparams["linear_steps"] + 1)

    def take_step(self, step: Step) -> None:
        """Up to step `linear_steps`, update only the classifier, at the rate `linear_lr`."""
        if step.number > self.hparams["linear_steps"]:
            return super().take_step(step)
        with torch.no_grad():
            z, batch = step.represent()
        step.backward(self(z, batch))
        with moves_scaled(self.classifier.parameters(), self.hparams["linear_lr"] / self.hparams["lr"]):
            step.update()


class RefreshedAverage(MovingAverage):
    """A moving average whose batch-norm statistics also follow its own activations."""

    def follow(self, update: Update) -> None:
        """Add the new weights, and pass the step's batch through the average in training mode."""
        super().follow(update)
        if self.hparams["freeze_bn"] or not any(name.endswith("running_mean") for name in self.mean):
            return
        step: Any = update
        own = {
            name.removeprefix("encoder."): value
            for name, value in self.mean.items()
            if name.startswith("encoder.")
        }
        with torch.no_grad():
            step.represent(lambda *inputs: functional_call(step.model.encoder, own, inputs))
