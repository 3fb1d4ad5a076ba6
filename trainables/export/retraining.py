"""Training a trial again, up to one checkpoint, for the weights that its record does not hold."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from optdom_core.algorithms.base import Algorithm
from optdom_core.errors import UserError
from optdom_core.probes.auto.blend import AutoProbe
from optdom_core.probes.confidence import as_kept, predictions_of
from optdom_core.protocols.rows import row_named
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.specs import RunSpec

from ..backbones.backbone import Backbone
from ..backbones.trainable import architecture_of
from ..devices import Resident, one_thread
from ..sources.trainable_images import ImageDomains
from ..training.context import Context
from ..training.table_scaling import TableScaling
from ..trials.end_to_end import train
from ..trials.frozen import train_and_probe
from ..trials.network_run import prepare, scorer
from .head import Head
from .packed_backbone import square_backbone


@dataclass(frozen=True, kw_only=True)
class Retrained:
    """The weights of a trial at one step, and its accuracies there."""

    head: Head
    checkpoint: Checkpoint
    # A model file computes in float32, so after training in bfloat16 its accuracies can differ a little.
    as_trained: Checkpoint
    # This is None unless the trial trains its backbone.
    backbone: Backbone | None = None
    # This is None unless the trial ran on a table of features.
    scaling: TableScaling | None = None


def retrain_head(spec: RunSpec, domains: DomainSet, step: int, device: str, precision: str) -> Retrained:
    """Train a frozen trial up to `step`, and return its head with the probe of that checkpoint.

    The accuracies are measured on the head as a model file holds it.
    """
    scaling = TableScaling.of_trial(domains, spec) if domains.columns else None
    domains = scaling.apply(domains) if scaling else domains
    (record,), prober = train_and_probe(
        [spec], Resident(domains, device), last_step=step, precision=precision
    )
    if not record.checkpoints:
        raise _diverged(spec, step)
    (model,), probe, tensors = prober.models, prober.probes[0], {}
    with one_thread():
        if model:
            model.eval().take_evaluated_weights()
            model.encoder.multiply_by("plain")
            tensors = {name: value for name, value in model.encoder.state_dict().items() if name != "dropout"}
            _check_head(spec, model.encoder, Head(tensors=tensors), domains)
            tensors |= _rounding(spec, model.algorithm)
        tensors |= {"columns": probe.columns} if isinstance(probe, AutoProbe) else {}
        head = _head(tensors, probe.weight, probe.bias, rescaling=row_named(spec.algorithm).rescaling)
        head = replace(head, temperature=probe.temperature)
        predictions = predictions_of(head.scores(Resident(domains).features), probe.temperature)
    checkpoint = domains.score(spec, as_kept(predictions), step)
    return Retrained(head=head, checkpoint=checkpoint, as_trained=record.checkpoints[0], scaling=scaling)


def retrain_network(spec: RunSpec, data: ImageDomains, step: int, device: str, precision: str) -> Retrained:
    """Train an end-to-end trial up to `step`, and return its backbone and its classifier."""
    context = Context(device, precision=precision)
    with one_thread():
        if spec.algorithm_code:
            _refuse_before_training(spec, prepare(spec, data, context.device)[1].model.algorithm)
        record, learner, inputs = train(spec, data, context, last_step=step)
    if not record.checkpoints:
        raise _diverged(spec, step)
    as_trained = checkpoint = record.checkpoints[0]
    if learner.half:
        learner.half = None
        with one_thread(), learner.evaluating():
            checkpoint = scorer(spec, data, learner, inputs)(step, [0])[0] or as_trained
    learner.model.eval().take_evaluated_weights()
    encoder: Any = learner.model.cpu().encoder
    recipe = {
        **architecture_of(encoder.network),
        "square": int(spec.hparams["image_size"]),
        "mean": encoder.mean.flatten().tolist(),
        "std": encoder.std.flatten().tolist(),
    }
    algorithm, rescaling = learner.model.algorithm, row_named(spec.algorithm).rescaling
    weight, bias = algorithm.classifier.weight, algorithm.classifier.bias
    return Retrained(
        head=_head(
            _rounding(spec, algorithm),
            weight,
            weight.new_zeros(len(weight)) if bias is None else bias,
            rescaling,
        ),
        checkpoint=checkpoint,
        as_trained=as_trained,
        backbone=square_backbone(
            spec.backbone, encoder.network.to(memory_format=torch.contiguous_format), recipe
        ),
    )


def _refuse_before_training(spec: RunSpec, algorithm: Algorithm) -> None:
    """Raise UserError if a user's algorithm cannot be exported, since the training is long."""
    if type(algorithm.classifier) is not nn.Linear:
        raise UserError(f"{spec.algorithm}'s classifier is not linear, and a model file holds no code")
    _rounding(spec, algorithm)


@torch.no_grad()
def _check_head(spec: RunSpec, encoder: nn.Module, head: Head, domains: DomainSet) -> None:
    """Refuse a residual head that an algorithm has given other layers, or hooks that alter its output."""
    features = torch.tensor(domains.features[:16], device=next(encoder.parameters()).device)
    usual = {f"{layer}.{kind}" for layer in ("expand", "project") for kind in ("weight", "bias")}
    if head.tensors.keys() != usual or not torch.equal(encoder(features), head.represent(features)):
        raise UserError(f"{spec.algorithm} alters the head in `see_encoder`, and a model file holds no code")


def _diverged(spec: RunSpec, step: int) -> UserError:
    return UserError(f"{spec.name} diverged by step {step} this time; try another --seed")


def _head(tensors: dict[str, Tensor], weight: Tensor, bias: Tensor, rescaling: str | None = None) -> Head:
    named = tensors | {"classifier.weight": weight, "classifier.bias": bias}
    return Head(
        tensors={name: value.detach().float().cpu() for name, value in named.items()}, rescaling=rescaling
    )


@torch.no_grad()
def _rounding(spec: RunSpec, algorithm: Algorithm) -> dict[str, Tensor]:
    """Return the tensors of Ent's rounding, or none. An `encode` that does anything else is refused."""
    tensors, bottleneck = {}, getattr(algorithm, "bottleneck", None)
    if bottleneck is not None and hasattr(bottleneck, "density") and hasattr(bottleneck, "log_scale"):
        tensors = {"rounding.log_scale": bottleneck.log_scale, "rounding.medians": bottleneck.density.medians}
    generator, device = torch.Generator().manual_seed(0), next(algorithm.parameters()).device
    # The values are of many sizes, so that an `encode` that clips is found too.
    z = torch.randn(9, algorithm.task.width, generator=generator) * torch.logspace(-4, 4, 9)[:, None]
    training, z = algorithm.training, z.to(device)
    encoded = algorithm.eval().encode(z)
    algorithm.train(training)
    if not torch.equal(
        encoded, Head(tensors=tensors, rescaling=row_named(spec.algorithm).rescaling).represent(z)
    ):
        raise UserError(
            f"{spec.algorithm} alters the representation in its own `encode`, and a model file holds no code"
        )
    return tensors
