"""Gradient matching, or Fish (Shi et al., 2022)."""

from .base import Algorithm
from .step import Step, moves_scaled


class Fish(Algorithm):
    """Favours the directions on which the domains' gradients agree, without any second derivative."""

    def take_step(self, step: Step) -> None:
        """Update on each domain in turn, and keep `meta_lr` of that move. Adam's moments carry over."""
        with moves_scaled(step.parameters, self.hparams["meta_lr"]):
            for domain in range(self.task.domains):
                step.backward(self(*step.represent(domain=domain)))
                step.update()
