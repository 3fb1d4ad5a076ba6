"""One real step of a user's algorithm, so that a mistake in it is named before any trial starts."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optdom_core.protocols.rows import row_named
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import RunSpec

from ..devices import Resident
from ..sources.source import Source
from ..training.learner import ModelLearner
from ..training.loop import Course, Learner
from ..training.table_scaling import TableScaling
from . import frozen, whole_method

_CPU = torch.device("cpu")
# A network's step on a full batch of images would take the driver's CPU a minute.
_FEW_IMAGES = 4


def rehearse_frozen(spec: RunSpec, source: Source) -> None:
    """Take the trial's first step on the features, or on made-up ones if they are yet to be extracted."""
    data = _made_up(source) if source.needs_ray else source.load("cpu")
    data = TableScaling.of_trial(data, spec).apply(data) if data.columns else data
    if row_named(spec.algorithm).whole_method:
        course, whole, _ = whole_method.prepare(spec, data, _CPU)
        return _step_and_evaluate(course, whole, whole.classify)
    course, learner = frozen.prepare([spec], Resident(data))
    assert isinstance(learner, ModelLearner)
    _step_and_evaluate(course, learner, learner.model.embed)


def rehearse_end_to_end(spec: RunSpec, source: Source) -> None:
    """Take the trial's first step on a few real images. Only a failure on a full batch counts."""
    size = int(spec.hparams["batch_size"])
    if size > _FEW_IMAGES:
        try:
            return _rehearse_images(replace(spec, hparams=spec.hparams | {"batch_size": _FEW_IMAGES}), source)
        except Exception:
            pass
    _rehearse_images(spec, source)


def _rehearse_images(spec: RunSpec, source: Source) -> None:
    from . import network_run

    data: Any = source.load("cpu")
    if row_named(spec.algorithm).whole_method:
        course, whole, _ = whole_method.prepare(spec, data, _CPU)
        return _step_and_evaluate(course, whole, whole.classify)
    course, learner, _ = network_run.prepare(spec, data, _CPU)
    assert learner.validation
    splits = [rows[:_FEW_IMAGES] for rows in learner.validation.splits]
    learner.validation = replace(learner.validation, splits=splits)
    _step_and_evaluate(course, learner, learner.classify)


def _step_and_evaluate(course: Course, learner: Learner, evaluate: Callable[[Tensor], Tensor]) -> None:
    (batch,) = islice(course.batches(0), 1)
    learner.step(batch)
    with learner.evaluating():
        evaluate(batch.inputs.flatten(0, 1))


def _made_up(source: Source) -> DomainSet:
    """Return random features of the real shape. The rows overlap in memory, so any dataset fits."""
    info, width = source.info, int(source.width or 0)
    values = np.random.default_rng(0).random(sum(info.sizes) + width - 1, dtype=np.float32)
    present = zip(info.classes_present, info.sizes, strict=True)
    labels = np.concatenate([np.resize(sorted(classes), size) for classes, size in present])
    return DomainSet(
        info=info, labels=labels, features=np.lib.stride_tricks.sliding_window_view(values, width)
    )
