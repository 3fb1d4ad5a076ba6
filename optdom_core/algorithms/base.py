"""The base class of all training methods, and the algorithms that add a bottleneck to it.

An algorithm turns a batch's representations into a loss, whether a head or a whole network made them.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..losses.bottlenecks import Bottleneck
from ..protocols.spaces import Space
from ..tensors.batch import Batch
from .step import Loss, Step


@dataclass(frozen=True, kw_only=True)
class Task:
    """Everything that an algorithm is told before training, which it keeps as `self.task`.

    `width` is the length of a representation, `classes` the number of classes, and `domains` the number of
    domains that it trains on. `hparams` holds the trial's hyperparameters by name, the protocol's included.
    `seed` is for the algorithm's own random numbers. `input_shape` is that of one example: (width,) on frozen
    features, and (3, side, side) end to end.

    DomainBed's hyperparameters that count steps assume a run of 5,001 steps. Multiply them by `step_scale`,
    which on frozen features is the run's steps divided by 5,001, and otherwise 1.

    `prompts` and `logit_scale` are for the built-in rows that fine-tune an image-text model: the
    [classes, width] embeddings of the class prompts, and the factor from a cosine to a logit.
    """

    width: int
    classes: int
    domains: int
    hparams: Mapping[str, Any]
    seed: int = 0
    step_scale: float = 1.0
    input_shape: tuple[int, ...] = ()
    prompts: Tensor | None = None
    logit_scale: float = 1.0


class Algorithm(nn.Module):
    """A training method. This class is empirical risk minimisation, and the other methods extend it.

    A subclass overrides `forward`, and lists its own hyperparameters in `space`, each as a Choice, a Power or
    a plain value. It finds the trial's values in `self.hparams`, and its Task in `self.task`.
    `self.classifier` is a linear layer from [n, width] to [n, classes]. End to end it makes the predictions,
    and on frozen features a probe replaces it. A method that is more than a loss overrides `take_step`.

    An algorithm is handed batches and nothing else, so it cannot reach a domain that it should not see.
    """

    space: ClassVar[Space] = {}

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.hparams = task.hparams
        self.classifier = nn.Linear(task.width, task.classes)

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        """Return the scalar loss to minimise, and a dict of scalar tensors to log.

        `z` is [n, width], with a row for each example of `batch`. With several workers, each still gets the
        whole batch.
        """
        cross_entropy = nn.functional.cross_entropy(self.classifier(z), batch.labels)
        return cross_entropy, {"cross_entropy": cross_entropy}

    def by_domain(self, values: Tensor) -> Tensor:
        """Reshape a batch's values from [n, ...] to [domains, n / domains, ...]."""
        return values.unflatten(0, (self.task.domains, -1))

    def domain_losses(self, z: Tensor, batch: Batch) -> Tensor:
        """Return the classifier's mean cross-entropy on each training domain, as a [domains] tensor."""
        losses = nn.functional.cross_entropy(self.classifier(z), batch.labels, reduction="none")
        return self.by_domain(losses).mean(1)

    def mix(self, inputs: Tensor, step: int) -> Tensor:
        """Return the inputs to give the encoder in training. By default they are unchanged.

        Both `inputs` and the result are [domains, examples, ...]. With several workers, each has only some of
        every domain's examples.
        """
        return inputs

    def encode(self, z: Tensor) -> Tensor:
        """Return the [n, width] representation on which to evaluate. By default it is `z` itself."""
        return z

    def adversary(self) -> list[nn.Parameter]:
        """Return the parameters of a second player, which gets its own optimiser.

        By default there is none.
        """
        return []

    def adversary_moves(self, step: int) -> bool:
        """Return whether this step's loss updates the second player, in place of all other parameters."""
        return False

    def resets_optimiser(self, step: int) -> bool:
        """Return whether to clear the optimiser's moments before this step. Steps are counted from 0."""
        return False

    def see_encoder(self, encoder: nn.Module) -> None:
        """Look at the encoder, once, before the optimiser is made: to copy it, or to hook its layers."""

    def take_step(self, step: Step) -> None:
        """Train on one batch. By default that is one pass, and one update along the gradient of `forward`."""
        step.backward(step.loss())
        step.update()

    def weights_to_evaluate(self) -> Mapping[str, Tensor] | None:
        """Return the weights to score and export in place of the present ones, such as their average.

        The names are those of `step.model.state_dict()`, and some may be left out. By default there are none.
        """
        return None


class Bottlenecked(Algorithm):
    """An algorithm whose loss is the cross-entropy plus `lmbda` times a bottleneck's penalty.

    It never branches on a tensor's value, so its trials can be stacked by vmap.
    """

    weight: Tensor

    def __init__(self, task: Task, make_bottleneck: Callable[[Task], Bottleneck]) -> None:
        super().__init__(task)
        self.bottleneck: Bottleneck = make_bottleneck(task)
        # The weight is a buffer, so that each trial of a stack keeps its own.
        self.register_buffer("weight", torch.tensor(float(task.hparams.get("lmbda", 0.0))))

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        """Return the loss, with the bottleneck's auxiliary loss in it, and log the unweighted penalty."""
        z, penalty = self.penalise(z, batch)
        cross_entropy, terms = super().forward(z, batch)
        loss = cross_entropy + self.weight * penalty + self.bottleneck.auxiliary_loss()
        return loss, terms | {"bottleneck": penalty}

    def penalise(self, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Call the bottleneck, and return its representation and its penalty."""
        return self.bottleneck(z, batch.labels, batch.domains, batch.bounds, batch.noise)

    def encode(self, z: Tensor) -> Tensor:
        """Return `z` as the bottleneck leaves it at evaluation."""
        return self.bottleneck.encode(z)


class WithOwnBottleneck(Bottlenecked):
    """A Bottlenecked algorithm around a user's Bottleneck class.

    The class's constructor is given `width` and each hyperparameter, but only those that it names.
    """

    def __init__(self, task: Task, own: type[Bottleneck]) -> None:
        offered, named = {"width": task.width, **task.hparams}, inspect.signature(own).parameters
        super().__init__(task, lambda _: own(**{name: offered[name] for name in named if name in offered}))

    def penalise(self, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Call the user's bottleneck with z, the labels and the domains alone."""
        return self.bottleneck(z, batch.labels, batch.domains)
