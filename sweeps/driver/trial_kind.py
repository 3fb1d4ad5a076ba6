"""What the driver and the commands need to know about one experiment's trials."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from optdom_core.protocols.frozen import SpaceOf
from optdom_core.schema.specs import DataInfo, RunSpec

from ..scheduling.costs import cost_by_length
from .training_steps import CountSteps


@dataclass(frozen=True, kw_only=True)
class TrialKind:
    """How an experiment's trials are run, scheduled, rerun and exported.

    Functions that need torch are named as `module:function`, so that they are imported only where they run.
    """

    # The experiment's name in specs and records. It is part of each trial's id, so it never changes.
    name: str
    # A worker calls this as `run(specs, data, context)` on each job, and it returns their records.
    run: str
    # Given a trial, its data and the width of any features, this estimates the trial's cost.
    cost: Callable[[RunSpec, DataInfo, int], float] = cost_by_length
    # Given a trial and its data, this counts its training steps, for the plan.
    steps: CountSteps = lambda spec, info: None
    # Trials with an equal key may be trained together, as one stack.
    stack_key: Callable[[RunSpec], Hashable] = lambda spec: spec.id
    # An experiment on DomainBed's grid has a search space, which Optuna and `optdom list` read too.
    space: SpaceOf | None = None
    # Before any trial of a user's row, the driver calls this as `rehearse(spec, source)`, to find mistakes.
    rehearse: str | None = None
    # `optdom cell` calls this as `reopen(whereabouts, cache)` to find the images or shards again.
    reopen: str | None = None
    # `optdom export` calls `retrain(spec, data, step, device, precision)`, and refuses a row without one.
    retrain: str | None = None
    # If the data folder holds something other than datasets, this lists what a cluster must be sent of it.
    files: Callable[[Path], list[Path]] | None = None
