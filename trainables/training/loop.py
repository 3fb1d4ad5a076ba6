"""The one training loop. Every experiment gives it a course, a learner and a way to evaluate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import nn

from optdom_core.averaging.base import Average
from optdom_core.messages import log
from optdom_core.protocols.keeping import thinned
from optdom_core.schema.domains import Domains
from optdom_core.schema.records import (
    Checkpoint,
    Record,
    Status,
    predictions_to_json,
    should_prune,
    with_predictions,
)
from optdom_core.schema.specs import RunSpec

from .context import Context
from .object_state import NotRestorable

# Given a step and the numbers of the trials that still run, it returns the checkpoint of each.
# None stands for a trial whose representation has overflowed.
Evaluate = Callable[[int, Sequence[int]], Sequence[Checkpoint | None]]


@dataclass(frozen=True, kw_only=True)
class Course:
    """What a learner is fed, and when it is evaluated and saved. Steps count from 0."""

    steps: int
    # Given a step, it yields the batch of that step and of each later one.
    batches: Callable[[int], Iterable[Any]]
    # The steps after which the trials are evaluated.
    checkpoints: Collection[int]
    # The steps after which a `ResumableLearner`'s state is saved.
    saves: Collection[int] = ()

    def until(self, step: int) -> Self:
        """Return the beginning of this course, which ends with its only checkpoint at `step`."""
        return replace(self, steps=step + 1, checkpoints={step}, saves=())

    def at_most(self, steps: int | None) -> Self:
        """Return this course, cut short after so many steps if it is longer, with a checkpoint at its end."""
        if steps is None or steps >= self.steps:
            return self
        return replace(self, steps=steps, checkpoints={*self.checkpoints, steps - 1})


class Learner(ABC):
    """The models of one or more trials, with their optimisers."""

    # One model for each trial.
    models: Sequence[nn.Module]

    @abstractmethod
    def step(self, batch: Any) -> None:
        """Update the models on one of the course's batches."""

    @abstractmethod
    def take_mean_losses(self) -> list[dict[str, float]]:
        """Return each trial's losses by name, as means over the steps since the last call."""

    @property
    def average(self) -> Average | None:
        """The average of its weights, if it is the learner of one trial whose row has one."""
        return None

    def latest_losses(self) -> dict[str, float]:
        """Return the first trial's losses in the last step, for someone who watches it."""
        return {}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the models in evaluation mode for the block, and compute no gradients in it."""
        models = nn.ModuleList(self.models).eval()
        with torch.no_grad():
            yield
        models.train()


class ResumableLearner(Learner):
    """The learner of one long trial, which can go on from a saved step. Its state is a stored format."""

    @abstractmethod
    def running_state(self, steps_done: int, checkpoints: list[Checkpoint]) -> dict[str, Any]:
        """Return all that `resume` needs, as tensors and plain data."""

    @abstractmethod
    def resume(self, state: dict[str, Any]) -> tuple[int, list[Checkpoint]]:
        """Restore a running state, and return the steps and the checkpoints that were saved with it."""


@dataclass
class Progress:
    """How far one trial has come. It is still running while its status is `done`."""

    spec: RunSpec
    # The labels by which to tell whose predictions to keep. Without them, all that are given are kept.
    data: Domains | None = None
    checkpoints: list[Checkpoint] = field(default_factory=list)
    status: Status = "done"
    error: str | None = None

    def add(self, step: int, point: Checkpoint | None, losses: dict[str, float]) -> None:
        """Keep a checkpoint with its losses. The trial stops if it has overflowed, or if it is pruned."""
        if point is None:
            self.status, self.error = "diverged", f"the representation overflowed by step {step}"
            return
        if self.checkpoints and not self.checkpoints[-1].predicted:
            # The state that the trial resumed from had none. A rule must not pick among the later ones alone.
            point = replace(point, predicted=None)
        self.checkpoints.append(replace(point, metrics=losses | point.metrics))
        if self.data:
            self.checkpoints = thinned(self.checkpoints, self.spec, self.data)
        if should_prune(self.spec, self.checkpoints):
            self.status = "pruned"

    def record(self, provenance: dict[str, Any]) -> Record:
        """Return the trial's record as it stands."""
        checkpoints = tuple(self.checkpoints)
        return Record(
            spec=self.spec,
            status=self.status,
            checkpoints=checkpoints,
            error=self.error,
            provenance=provenance,
        )


def fit(
    specs: Sequence[RunSpec],
    course: Course,
    learner: Learner,
    evaluate: Evaluate,
    context: Context,
    data: Domains | None = None,
) -> list[Record]:
    """Train the learner's trials through the course, and return their records in the order of `specs`.

    It starts from the context's saved state, if there is one. `evaluate` runs on every worker, with the
    models in evaluation mode and without gradients. A trial that diverges or is pruned is evaluated no more,
    and the loop ends early when no trial is left, or when the learner's average is complete. `data` is for
    trials whose checkpoints have predictions.
    """
    trials, start = [Progress(spec, data) for spec in specs], 0
    if isinstance(learner, ResumableLearner) and (state := context.load()):
        try:
            start, earlier = learner.resume(state)
            trials[0].checkpoints = with_predictions(earlier, state.get("predictions", {}))
        except NotRestorable as held:
            log.warning(
                "%s starts again, since its state holds %s, which cannot be saved.", specs[0].name, held
            )
    course, watcher = course.at_most(context.watcher.most_steps), context.watcher
    for step, batch in zip(range(start, course.steps), course.batches(start), strict=False):
        learner.step(batch)
        watcher.stepped(step, course.steps, learner.latest_losses)
        is_complete = learner.average and learner.average.is_complete
        if is_complete or step in course.checkpoints:
            # A complete average is what the last step would give, so its checkpoint has that number.
            _take_checkpoint(trials, learner, evaluate, course.steps - 1 if is_complete else step)
            watcher.evaluated(trials[0].checkpoints)
            if is_complete or all(trial.status != "done" for trial in trials):
                break
        if step in course.saves and isinstance(learner, ResumableLearner):
            kept = predictions_to_json(points := trials[0].checkpoints)
            context.save(learner.running_state(step + 1, points) | ({"predictions": kept} if kept else {}))
    provenance = context.provenance(len(specs)) | ({"resumed_at": start} if start else {})
    return [trial.record(provenance) for trial in trials]


def _take_checkpoint(trials: list[Progress], learner: Learner, evaluate: Evaluate, step: int) -> None:
    losses = learner.take_mean_losses()
    for trial, own in zip(trials, losses, strict=True):
        if trial.status == "done" and not all(map(math.isfinite, own.values())):
            trial.status, trial.error = "diverged", f"the loss was not finite by step {step}"
    if not (running := [number for number, trial in enumerate(trials) if trial.status == "done"]):
        return
    with learner.evaluating():
        points = evaluate(step, running)
    for number, point in zip(running, points, strict=True):
        trials[number].add(
            step, point, losses[number] | (learner.average.metrics() if learner.average else {})
        )
