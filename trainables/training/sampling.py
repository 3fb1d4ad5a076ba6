"""The two ways in which batches are drawn. Their random numbers differ, so neither can replace the other.

`sample_rows` has one generator for each trial, and serves stacks on frozen features. `resumable_course` has
one for each step, so that a long trial can start at any step.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import tee

import numpy as np
import torch
from torch import Tensor

from optdom_core.models.model import trained_domains
from optdom_core.protocols.end_to_end import checkpoint_steps
from optdom_core.protocols.rows import row_named
from optdom_core.schema.domains import Domains
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.batch import Batch, ClassBounds

from .augmentation import UNIFORMS, Augmentation
from .inputs import Inputs
from .learner import own_columns
from .loop import Course

_STEPS_PER_UPLOAD = 64
# A trial whose checkpoints are far apart is saved between them too.
_MOST_UNSAVED_STEPS = 500
# From a step's generator to its [domains, batch size] row numbers.
Sampler = Callable[[np.random.Generator], np.ndarray]


def sample_rows(
    pools: Sequence[Sequence[np.ndarray]],
    seeds: Sequence[int],
    *,
    batch_size: int,
    labels: np.ndarray,
    device: torch.device,
) -> Iterator[tuple[Tensor, int]]:
    """Yield [trials, domains * batch_size] row numbers for ever, each with the size of its largest class.

    `pools[trial][domain]` are the rows that a trial may train on. They are drawn with replacement, and
    go to the device many steps at a time.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]
    while True:
        drawn = np.stack(
            [
                np.hstack([generator.choice(pool, (_STEPS_PER_UPLOAD, batch_size)) for pool in trial_pools])
                for generator, trial_pools in zip(generators, pools, strict=True)
            ],
            axis=1,
        )
        largest = [max(int(np.bincount(batch).max()) for batch in step) for step in labels[drawn]]
        rows = torch.from_numpy(drawn)
        if device.type == "cuda":
            rows = rows.pin_memory()
        yield from zip(rows.to(device, non_blocking=True), largest, strict=True)


def resumable_course(
    spec: RunSpec,
    inputs: Inputs,
    sample: Sampler,
    *,
    steps: int,
    checkpoints: Collection[int],
    augmentation: Augmentation | None,
) -> Course:
    """Return a course for one model, whose batches depend on the trial and the step alone.

    Every worker draws the whole batch's rows, and loads only its own share of their inputs.
    """

    def draw(step: int) -> tuple[int, np.ndarray, np.ndarray]:
        generator = np.random.default_rng([spec.stream("batches"), step])
        rows = sample(generator)
        return step, rows, generator.random((*rows.shape, UNIFORMS if augmentation else 0))

    def own(values: np.ndarray) -> np.ndarray:
        return np.concatenate(values[:, own_columns(values.shape[1])])

    def batches(start: int) -> Iterator[Batch]:
        drawn, ahead = tee(map(draw, range(start, steps)))
        loaded = inputs.batches(((own(rows), own(uniforms)) for _, rows, uniforms in ahead), augmentation)
        classes = int(inputs.labels.max()) + 1
        for (step, rows, _), examples in zip(drawn, loaded, strict=True):
            labels = inputs.labels[rows.ravel()]
            yield Batch(
                examples.unflatten(0, (len(rows), -1)),
                torch.from_numpy(labels).to(examples.device, non_blocking=True),
                torch.arange(rows.size, device=examples.device) // rows.shape[1],
                ClassBounds(classes, int(np.bincount(labels).max())),
                step=step,
            )

    saves = {*checkpoints, *range(_MOST_UNSAVED_STEPS - 1, steps, _MOST_UNSAVED_STEPS)} - {steps - 1}
    return Course(steps=steps, batches=batches, checkpoints=checkpoints, saves=saves)


def domainbed_course(
    spec: RunSpec, data: Domains, inputs: Inputs, augmentation: Augmentation | None
) -> Course:
    """Return DomainBed's course: batches drawn with replacement from each trained domain's in-split."""
    hparams, inside = spec.hparams, data.splits_of(spec).inside
    pools, size = [inside[name] for name in trained_domains(spec)], int(hparams["batch_size"])
    course = resumable_course(
        spec,
        inputs,
        lambda generator: np.stack([generator.choice(pool, size) for pool in pools]),
        steps=int(hparams["steps"]),
        checkpoints=set(checkpoint_steps(hparams)),
        augmentation=augmentation,
    )
    return (
        replace(course, checkpoints={course.steps - 1}) if row_named(spec.algorithm).scored_once else course
    )
