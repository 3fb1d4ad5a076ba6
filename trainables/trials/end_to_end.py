"""One trial of DomainBed end to end: the backbone and its linear classifier train together."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from optdom_core.models.model import Model, build_algorithm, seeded_weights
from optdom_core.probes.confidence import as_kept, predictions_of
from optdom_core.protocols.rows import row_named
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec, Value

from ..precision import FLOAT32, Arithmetic, for_backbone, in_float32
from ..sources.trainable_images import ImageDomains
from ..training.augmentation import DOMAINBED
from ..training.context import Context
from ..training.image_inputs import ImageInputs
from ..training.inputs import Inputs, row_loader
from ..training.learner import ModelLearner
from ..training.loop import Course, Evaluate, fit
from ..training.sampling import domainbed_course
from ..training.validation import SourceValidation
from . import whole_method


def _adam(hparams: dict[str, Value], parameters: list[nn.Parameter], adversary: bool) -> torch.optim.Adam:
    player = "" if "lr_g" not in hparams else "_d" if adversary else "_g"
    return torch.optim.Adam(
        parameters,
        lr=float(hparams[f"lr{player}"]),
        weight_decay=float(hparams[f"weight_decay{player}"]),
        betas=(float(hparams["beta1"]), 0.9) if player else (0.9, 0.999),
        fused=True,
    )


def prepare(
    spec: RunSpec, data: ImageDomains, device: torch.device, arithmetic: Arithmetic = FLOAT32
) -> tuple[Course, ModelLearner, Inputs]:
    """Return the trial's course, a learner with its untrained model, and the inputs that the course reads."""
    hparams, side = spec.hparams, int(spec.hparams["image_size"])
    inputs = ImageInputs(data, side, device)
    with seeded_weights(spec):
        encoder, width = inputs.encoder()
        shape = 3, side, side
        algorithm = build_algorithm(spec, width=width, classes=len(data.info.classes), input_shape=shape)
        model = Model(encoder, algorithm, dropout=float(hparams["resnet_dropout"]))
    learner = ModelLearner(
        model.to(device),
        partial(_adam, hparams),
        seed=spec.stream("noise"),
        half=arithmetic.half,
        validation=SourceValidation.of(spec, data, row_loader(inputs)),
        own_classes=row_named(spec.algorithm).own_classes,
    )
    return domainbed_course(spec, data, inputs, DOMAINBED if hparams["augment"] else None), learner, inputs


def scorer(spec: RunSpec, data: ImageDomains, learner: ModelLearner, inputs: Inputs) -> Evaluate:
    """Return the loop's `Evaluate`, which scores the model's own classifier on every split."""

    def predict(pixels: Tensor) -> Tensor:
        return predictions_of(learner.classify(pixels))

    return lambda step, _: [data.score(spec, as_kept(inputs.map(predict)), step)]


def run(specs: Sequence[RunSpec], data: ImageDomains, context: Context) -> list[Record]:
    """Run a job of one trial, from its saved state if the context has one."""
    (spec,) = specs
    if row_named(spec.algorithm).whole_method:
        return whole_method.run_trial(spec, data, context)
    arithmetic = for_backbone(context.asked_precision, spec, context.device)
    course, learner, inputs = prepare(spec, data, context.device, arithmetic)
    context.arithmetic = arithmetic if learner.half else in_float32(context.asked_precision)
    return fit(specs, course, learner, scorer(spec, data, learner, inputs), context, data)
