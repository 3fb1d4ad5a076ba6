"""One run of a backbone with its linear classifier: its model, its optimiser, its batches and its scores."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from optdom_core.averaging.base import Weights, copied
from optdom_core.models.model import Model, build_algorithm, build_average, seeded_weights
from optdom_core.probes.confidence import as_kept, predictions_of
from optdom_core.protocols.end_to_end import cosine_rate, run_within, with_counts_scaled
from optdom_core.protocols.rows import row_named
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.specs import RunSpec, Value

from ..precision import FLOAT32, Arithmetic
from ..sources.trainable_images import ImageDomains
from ..training.augmentation import AUGMENTATIONS
from ..training.context import Context
from ..training.image_inputs import ImageInputs
from ..training.inputs import Inputs, row_loader
from ..training.learner import ModelLearner
from ..training.loop import Course, Evaluate, fit
from ..training.sampling import domainbed_course
from ..training.validation import SourceValidation
from .stages import Stages


def _adam(hparams: dict[str, Value], parameters: list[nn.Parameter], adversary: bool) -> torch.optim.Adam:
    player = "" if "lr_g" not in hparams else "_d" if adversary else "_g"
    return torch.optim.Adam(
        parameters,
        lr=float(hparams[f"lr{player}"]),
        weight_decay=float(hparams[f"weight_decay{player}"]),
        betas=(float(hparams["beta1"]), 0.9) if player else (0.9, 0.999),
        fused=True,
    )


def _adamw(hparams: dict[str, Value], parameters: list[nn.Parameter], adversary: bool) -> torch.optim.AdamW:
    return torch.optim.AdamW(parameters, weight_decay=float(hparams["weight_decay"]), fused=True)


def prepare(
    spec: RunSpec,
    data: ImageDomains,
    device: torch.device,
    arithmetic: Arithmetic = FLOAT32,
    *,
    classifier: Weights | None = None,
    trains_backbone: bool = True,
) -> tuple[Course, ModelLearner, Inputs]:
    """Return the run's course, a learner with its untrained model, and the inputs that the course reads.

    `classifier` has the weights from which that starts, if they are not to be drawn.
    """
    row, steps, side = row_named(spec.algorithm), int(spec.hparams["steps"]), int(spec.hparams["image_size"])
    spec, inputs = with_counts_scaled(spec, steps), ImageInputs(data, side, device)
    hparams, make_optimiser, rate = spec.hparams, _adam, None
    if row.network.cosine_adamw:
        warmup = int(hparams.get("warmup_steps", 0))
        make_optimiser, rate = (
            _adamw,
            partial(cosine_rate, peak=float(hparams["lr"]), steps=steps, warmup=warmup),
        )
    text: dict[str, Any] = {}
    if row.needs_prompts:
        text = {"prompts": torch.tensor(data.prompts), "logit_scale": data.logit_scale}
    with seeded_weights(spec):
        encoder, width = data.encoder(side)
        encoder.follow(spec).requires_grad_(trains_backbone)
        classes, shape = len(data.info.classes), (3, side, side)
        algorithm = build_algorithm(spec, width=width, classes=classes, input_shape=shape, **text)
        model = Model(encoder, algorithm, dropout=float(hparams["resnet_dropout"]))
    if classifier:
        algorithm.classifier.load_state_dict(classifier)
    model.average = build_average(spec, model.to(device), steps)
    learner = ModelLearner(
        model,
        partial(make_optimiser, hparams),
        seed=spec.stream("noise"),
        half=arithmetic.half,
        learning_rate=rate,
        validation=SourceValidation.of(spec, data, row_loader(inputs)),
        own_classes=row.own_classes,
    )
    augmentation = AUGMENTATIONS[row.network.augmentation] if hparams["augment"] else None
    return domainbed_course(spec, data, inputs, augmentation), learner, inputs


def probed_classifier(spec: RunSpec, data: ImageDomains, stages: Stages) -> Weights:
    """Return the classifier that LP-FT starts from, trained alone with the default hyperparameters.

    It depends on the target and the seed, and not on the draw, so the draws' weights can be averaged.
    """
    defaults = run_within(spec, "lp-ft", 0)
    steps = with_counts_scaled(defaults, int(defaults.hparams["steps"])).hparams["probe_steps"]
    # No trial has this draw, so none repeats these batches.
    probing = replace(defaults, draw=-1, hparams=defaults.hparams | {"steps": steps})

    def run(context: Context) -> Weights:
        course, learner, _ = prepare(probing, data, context.device, context.arithmetic, trains_backbone=False)
        fit([probing], replace(course, checkpoints=()), learner, _without_scores, context)
        return copied(learner.model.algorithm.classifier.state_dict(), "cpu")

    return stages.result_of("probe", run)


def _without_scores(step: int, trials: object) -> list[Checkpoint]:
    return [Checkpoint.of_metrics(step, {})]


def scorer(spec: RunSpec, data: ImageDomains, learner: ModelLearner, inputs: Inputs) -> Evaluate:
    """Return the loop's `Evaluate`, which scores the model's own classifier on every split."""

    def predict(pixels: Tensor) -> Tensor:
        return predictions_of(learner.classify(pixels))

    return lambda step, _: [data.score(spec, as_kept(inputs.map(predict)), step)]
