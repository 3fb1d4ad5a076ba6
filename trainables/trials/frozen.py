"""Trials on frozen features: train a head, and at each checkpoint fit a linear probe on what it gives."""

import os
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from torch import nn

from optdom_core.models.model import build_average, build_head_model, trained_domains
from optdom_core.protocols.end_to_end import STEPS, with_counts_scaled
from optdom_core.protocols.frozen import Schedule
from optdom_core.protocols.rows import row_named
from optdom_core.protocols.stacking import optimiser_settings, stack_shape
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.batch import Batch, ClassBounds

from ..devices import Resident, one_thread
from ..precision import FLOAT32, Arithmetic, for_head
from ..training.context import Context, Watcher
from ..training.learner import ModelLearner
from ..training.lone_optimiser import LoneAdamW
from ..training.loop import Course, Learner, Progress, fit
from ..training.sampling import sample_rows
from ..training.stack import Stack
from ..training.table_scaling import TableScaling
from ..training.validation import SourceValidation
from . import whole_method
from .frozen_memory import run_within_memory
from .frozen_probes import Prober


def run(specs: Sequence[RunSpec], domains: DomainSet, context: Context) -> list[Record]:
    """Run a job of trials that have one shape, in stacks as large as the device's memory holds."""
    graphs = os.environ.get("OPTDOM_CUDA_GRAPHS") == "1"
    run_stack = partial(
        run_trials, cuda_graphs=graphs, watcher=context.watcher, precision=context.asked_precision
    )

    def run_on(trials: Sequence[RunSpec], features: DomainSet) -> list[Record]:
        if row_named(trials[0].algorithm).whole_method:
            (spec,) = trials
            return whole_method.run_trial(spec, features, context)
        return run_within_memory(trials, features, context.device, run_stack)

    if not domains.columns:
        return run_on(specs, domains)
    # A table's features depend on the seed and the sources, so only trials that share both share a stack.
    groups: dict[Hashable, list[RunSpec]] = {}
    for spec in specs:
        groups.setdefault((spec.seed, spec.sources), []).append(spec)
    records: dict[str, Record] = {}
    for group in groups.values():
        scaled = TableScaling.of_trial(domains, group[0]).apply(domains)
        records |= {each.spec.id: each for each in run_on(group, scaled)}
    return [records[spec.id] for spec in specs]


def run_trials(
    specs: Sequence[RunSpec],
    data: Resident,
    *,
    cuda_graphs: bool = False,
    watcher: Watcher | None = None,
    precision: str = "auto",
) -> list[Record]:
    """Run trials of one shape as one batched model, and return their records in the order of `specs`."""
    if len({stack_shape(spec) for spec in specs}) != 1:
        raise ValueError("trials that run together must have one shape")
    ordered = sorted(specs, key=optimiser_settings) if row_named(specs[0].algorithm).trains else specs
    trained, _ = train_and_probe(ordered, data, cuda_graphs=cuda_graphs, watcher=watcher, precision=precision)
    records = {record.spec.id: record for record in trained}
    return [records[spec.id] for spec in specs]


@one_thread()
def train_and_probe(
    specs: Sequence[RunSpec],
    data: Resident,
    *,
    cuda_graphs: bool = False,
    last_step: int | None = None,
    watcher: Watcher | None = None,
    precision: str = "auto",
) -> tuple[list[Record], Prober]:
    """Return the trials' records, and their prober, which holds each trial's model and last probe.

    With `last_step`, training stops there, and that step is the only checkpoint.
    """
    context = Context(data.device, watcher, precision)
    context.arithmetic = arithmetic = for_head(precision, specs[0], data.device)
    if row_named(specs[0].algorithm).trains:
        course, learner = prepare(specs, data, arithmetic, cuda_graphs=cuda_graphs)
        prober = Prober(specs, data, learner.models, arithmetic)
        course = course if last_step is None else course.until(last_step)
        return fit(specs, course, learner, prober, context, data.domains), prober
    # A row with no head has one checkpoint, on the features themselves.
    prober, trials = Prober(specs, data, [None] * len(specs), arithmetic), list(map(Progress, specs))
    for trial, point in zip(trials, prober(0, range(len(specs))), strict=True):
        trial.add(0, point, {})
    context.watcher.evaluated(trials[0].checkpoints)
    return [trial.record(context.provenance(len(specs))) for trial in trials], prober


def prepare(
    specs: Sequence[RunSpec], data: Resident, arithmetic: Arithmetic = FLOAT32, *, cuda_graphs: bool = False
) -> tuple[Course, Learner]:
    """Return the course of these trials, and a learner with their untrained models."""
    first, hparams = specs[0], specs[0].hparams
    schedule, stacks = Schedule.of_trial(first, data.domains.info), row_named(first.algorithm).stacks
    course = Course(
        steps=schedule.steps,
        batches=lambda start: islice(_batches(specs, data, stacked=stacks), start, schedule.steps),
        checkpoints=set(schedule.checkpoints),
    )
    build = partial(
        build_head_model,
        width=data.features.shape[1],
        classes=data.classes,
        step_scale=schedule.steps / STEPS,
        product=arithmetic.product(specs),
    )
    specs = [with_counts_scaled(spec, schedule.steps) for spec in specs]
    models = [build(spec).to(data.device) for spec in specs]
    if stacks:
        return course, Stack(specs, models, schedule, cuda_graphs=cuda_graphs)

    # An algorithm that has state or a second player cannot be stacked, and so trains alone.
    def adamw(parameters: list[nn.Parameter], adversary: bool) -> LoneAdamW:
        return LoneAdamW(parameters, float(hparams["weight_decay"]))

    rate = partial(schedule.learning_rate, peak=float(hparams["lr"]), warmup=bool(hparams["warmup"]))
    validation = SourceValidation.of(
        first, data.domains, lambda parts: (data.features[data.tensor(rows)] for rows in parts)
    )
    seed, models[0].average = first.stream("noise"), build_average(specs[0], models[0], schedule.steps)
    return course, ModelLearner(models[0], adamw, seed=seed, learning_rate=rate, validation=validation)


def _batches(specs: Sequence[RunSpec], data: Resident, *, stacked: bool) -> Iterator[Batch]:
    size = int(specs[0].hparams["batch_size"])
    inside = {spec.seed: data.domains.splits_of(spec).inside for spec in specs}
    pools = [[inside[spec.seed][name] for name in trained_domains(spec)] for spec in specs]
    seeds = [spec.stream("batches") for spec in specs]
    drawn = sample_rows(pools, seeds, batch_size=size, labels=data.domains.labels, device=data.device)
    domains = torch.arange(len(pools[0]), device=data.device).repeat_interleave(size)
    for step, (rows, largest_class) in enumerate(drawn):
        # A stack takes its inputs by trial, and a lone model takes them by domain.
        inputs = data.features.index_select(0, rows.flatten()).unflatten(
            0, rows.shape if stacked else (-1, size)
        )
        labels = data.labels[rows if stacked else rows[0]]
        yield Batch(inputs, labels, domains, ClassBounds(data.classes, largest_class), step=step)
