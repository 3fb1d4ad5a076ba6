"""Optuna's search: a study for each cell and seed, whose draws run one after another.

A study is rebuilt from the records for each proposal. So it resumes with no state of its own, and its
trials are the same under any number of workers. It reads source-validation accuracy and nothing else.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import median

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from optdom.analysis.tables.layout import group_by
from optdom_core.protocols.frozen import SpaceOf
from optdom_core.protocols.spaces import Choice, Power, Uniform
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec, Value

# TPE starts after the defaults and three random draws. Optuna's usual ten would use up DomainBed's budget.
_BEFORE_TPE = 4
_BEFORE_PRUNING = 3


def _distribution(entry: Choice | Power | Uniform) -> BaseDistribution:
    if isinstance(entry, Choice):
        return CategoricalDistribution(list(entry.values))
    if isinstance(entry, Uniform):
        low, high = entry.ends
        return IntDistribution(int(low), int(high)) if entry.whole else FloatDistribution(low, high)
    low, high = (entry.base**exponent for exponent in entry.exponents)
    if entry.whole:
        return IntDistribution(int(low), int(high), log=low >= 1)
    return FloatDistribution(low, high, log=True)


def _holds(distribution: BaseDistribution, value: Value) -> bool:
    """Return whether the value is in the range. A default need not be, as a weight decay of 0 shows."""
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return distribution.low <= float(value) <= distribution.high


def _curve(record: Record) -> list[float]:
    return [point.source_accuracy(record.spec) for point in record.checkpoints]


def _as_trial(record: Record, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    hparams = record.spec.hparams
    known = {name: each for name, each in distributions.items() if _holds(each, hparams[name])}
    return optuna.trial.create_trial(
        params={name: hparams[name] for name in known},
        distributions=known,
        state=TrialState.PRUNED if record.status == "pruned" else TrialState.COMPLETE,
        value=0.0 if record.status == "diverged" else max(_curve(record)),
        intermediate_values=dict(enumerate(_curve(record))),
    )


def propose(planned: RunSpec, history: Sequence[Record], space_of: SpaceOf) -> RunSpec:
    """Return the planned trial with the hyperparameters that Optuna picks after its earlier draws."""
    if not planned.draw:
        return planned
    space = space_of(planned.dataset, planned.backbone, planned.algorithm)
    distributions = {
        name: _distribution(entry)
        for name, entry in space.items()
        if name not in planned.settings and isinstance(entry, Choice | Power | Uniform)
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=_BEFORE_TPE, seed=planned.stream("search"))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials([_as_trial(record, distributions) for record in history])
    return replace(
        planned,
        hparams=planned.hparams | study.ask(distributions).params,
        prune_below=_medians(history) if planned.search == "optuna-pruned" else (),
    )


def _medians(history: Sequence[Record]) -> tuple[float, ...]:
    """Return Optuna's MedianPruner as thresholds for a worker to apply. The last checkpoint has none."""
    curves = [_curve(record) for record in history if record.status == "done"]
    if len(curves) < _BEFORE_PRUNING:
        return ()
    return tuple(map(median, zip(*curves, strict=False)))[:-1]


class Studies:
    """Hands out searched trials in turn. A trial that fails for good holds up the rest of its study."""

    def __init__(
        self, specs: Sequence[RunSpec], space: SpaceOf, read_record: Callable[[str], Record | None]
    ) -> None:
        self._space, self._read_record = space, read_record
        in_turn = sorted(specs, key=lambda spec: spec.draw)
        self._waiting = group_by(in_turn, lambda spec: replace(spec, draw=0).id)

    def first(self) -> list[RunSpec]:
        """Return the first waiting trial of each study."""
        return [spec for study in self._waiting for spec in self._next(study)]

    def after(self, record: Record) -> list[RunSpec]:
        """Return the next trial of the record's study, if it has one. The record must be in the store."""
        return [] if record.status == "failed" else list(self._next(replace(record.spec, draw=0).id))

    def _next(self, study: str) -> Iterator[RunSpec]:
        if waiting := self._waiting.get(study):
            planned = waiting.pop(0)
            *earlier, own = (self._result(replace(planned, draw=draw)) for draw in range(planned.draw + 1))
            # A rerun repeats the trial as it was first proposed.
            yield own.spec if own else propose(planned, list(filter(None, earlier)), self._space)

    def _result(self, spec: RunSpec) -> Record | None:
        record = self._read_record(spec.id)
        return record if record and record.status != "failed" else None
