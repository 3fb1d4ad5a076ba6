"""A trial's model: an encoder under its row's algorithm."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..algorithms.base import Algorithm, Bottlenecked, Loss, Task
from ..averaging.base import Average
from ..errors import did_you_mean
from ..losses.bottlenecks import CAD, Bottleneck, ConditionalCAD, MutualInformation
from ..protocols.rows import row_named
from ..schema.specs import RunSpec
from ..tensors.batch import Batch
from ..tensors.products import Product
from .residual_head import ResidualHead


class Model(nn.Module):
    """An encoder, whose `encoder(inputs, noise)` gives z, and the algorithm that turns z into a loss."""

    # For a row that averages its weights, this follows the training and gives the weights to score.
    average: Average | None = None

    def __init__(self, encoder: nn.Module, algorithm: Algorithm, dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder = encoder
        self.algorithm = algorithm
        self.dropout = dropout
        algorithm.see_encoder(encoder)

    def forward(self, batch: Batch) -> Loss:
        """Encode the batch's inputs, and return the algorithm's loss with its terms to log."""
        return self.loss(self.encoder(batch.inputs, batch.noise), batch)

    def loss(self, z: Tensor, batch: Batch) -> Loss:
        """Return the algorithm's loss and terms for an [n, width] `z`, after dropout if it is training."""
        return self.algorithm(self.drop(z), batch)

    def drop(self, z: Tensor) -> Tensor:
        """Return `z` after the protocol's dropout, if the model is training."""
        return nn.functional.dropout(z, self.dropout, self.training) if self.dropout else z

    def embed(self, inputs: Tensor) -> Tensor:
        """Return the [n, width] representation on which the inputs are evaluated."""
        return self.algorithm.encode(self.encoder(inputs))

    def take_evaluated_weights(self) -> dict[str, Tensor]:
        """Load the average's weights or those that the algorithm names, and return what they replace."""
        if not (
            wanted := self.average.weights(self) if self.average else self.algorithm.weights_to_evaluate()
        ):
            return {}
        present = self.state_dict()
        if unknown := sorted(wanted.keys() - present.keys()):
            raise ValueError(
                f"weights_to_evaluate names {unknown[0]!r}, which is not in step.model.state_dict()."
                + did_you_mean(unknown[0], present)
            )
        replaced = {name: present[name].clone() for name in wanted}
        self.load_state_dict(wanted, strict=False)
        return replaced


@contextmanager
def seeded_weights(spec: RunSpec) -> Iterator[None]:
    """Seed the CPU's generator from the trial within the block, and restore it afterwards.

    Weights that are drawn there are the same for every device and worker.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.stream("weights"))
        yield


def build_bottleneck(kind: str | None, task: Task) -> Bottleneck:
    """Return a new bottleneck of the kind that a row names. None gives the one that keeps everything."""
    match kind:
        case "cad":
            return CAD(float(task.hparams["temperature"]))
        case "conditional-cad":
            return ConditionalCAD(float(task.hparams["temperature"]))
        case "mi":
            return MutualInformation(task.width)
        case "ent":
            from ..losses.entropy import Entropy

            return Entropy(task.width)
    assert kind is None, kind
    return Bottleneck()


def trained_domains(spec: RunSpec) -> tuple[str, ...]:
    """Return the domains that the encoder trains on: the sources, and the targets if it sees them."""
    seen = (*spec.sources, *(spec.held_out if row_named(spec.algorithm).sees_target else ()))
    return tuple(name for name in spec.domains if name in seen)


def build_algorithm(
    spec: RunSpec, *, width: int, classes: int, input_shape: tuple[int, ...], **further: Any
) -> Algorithm:
    """Return the trial's untrained algorithm. Call it under `seeded_weights`, since it draws weights.

    `further` has any other fields of its Task.
    """
    row = row_named(spec.algorithm)
    task = Task(
        width=width,
        classes=classes,
        domains=len(trained_domains(spec)),
        hparams=spec.hparams,
        seed=spec.stream("algorithm"),
        input_shape=input_shape,
        **further,
    )
    if row.algorithm is None:
        return Bottlenecked(task, partial(build_bottleneck, row.bottleneck))
    return (pkgutil.resolve_name(row.algorithm) if isinstance(row.algorithm, str) else row.algorithm)(task)


def build_average(spec: RunSpec, model: nn.Module, steps: int) -> Average | None:
    """Return the row's average, begun from this untrained model, or None if the row has none."""
    name = row_named(spec.algorithm).average
    return pkgutil.resolve_name(name)(model, spec.hparams, steps) if name else None


def build_head_model(
    spec: RunSpec, *, width: int, classes: int, step_scale: float = 1.0, product: Product = "plain"
) -> Model:
    """Return the untrained model of a trial on frozen features, with weights that its spec decides."""
    hparams = spec.hparams
    with seeded_weights(spec):
        head = ResidualHead(width, hidden=int(hparams["mlp_width"]), dropout=float(hparams["mlp_dropout"]))
        head.multiply_by(product)
        algorithm = build_algorithm(
            spec, width=width, classes=classes, input_shape=(width,), step_scale=step_scale
        )
        return Model(head, algorithm)
