"""The rules that pick one (draw, checkpoint) for a row, a target and a seed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from optdom_core.protocols.keeping import selecting_rows
from optdom_core.protocols.metrics import ACCURACY, Sample
from optdom_core.schema.records import Checkpoint, Record

from ..results.rows import RowTrials, Trial
from .measures import PLAIN, Measure

# For one seed and draw, finds the record that holds out the given domains, if it is done or pruned.
_Lookup = Callable[[set[str]], Record | None]
_Scores = Iterator[tuple[float, Checkpoint]]


@dataclass(frozen=True)
class Choice:
    """The trial and checkpoint that a rule picked for one row, target and seed."""

    trial: Trial
    checkpoint: Checkpoint
    target: str
    # What the rule maximised. For a metric in which lower is better, it is the value's negative.
    score: float
    measure: Measure = PLAIN

    @property
    def record(self) -> Record:
        """The trial's record."""
        assert self.trial.record
        return self.trial.record

    @property
    def accuracy(self) -> float:
        """The reported accuracy, as a fraction. It is on the target's in-split, which no rule reads."""
        return self.checkpoint.in_accuracy[self.trial.spec.domains.index(self.target)]

    @cached_property
    def rows(self) -> np.ndarray:
        """The target's in-split, in the dataset's order. The trial must have its examples."""
        assert self.trial.examples
        return np.sort(self.trial.examples.splits_of(self.trial.spec).inside[self.target])

    def sample(self) -> Sample | None:
        """Return the predictions on `rows`, or None if they were not kept."""
        if not (predicted := self.trial.predictions.get(self.checkpoint.step)):
            return None
        examples = self.trial.examples
        assert examples
        return Sample.of(examples, predicted, self.rows, self.measure.groups(examples))

    @property
    def value(self) -> float:
        """The measure's metric on the target's in-split. It is NaN without predictions, or if undefined."""
        if self.measure.metric == ACCURACY:
            return self.accuracy
        return self.measure.reported.of(sample) if (sample := self.sample()) else math.nan


def _oracle(record: Record, lookup: _Lookup) -> _Scores:
    if record.status == "pruned":
        return
    last = record.checkpoints[-1]
    yield record.spec.mean_on_targets(last.out_accuracy), last


def _source(record: Record, lookup: _Lookup) -> _Scores:
    for checkpoint in record.checkpoints:
        yield checkpoint.source_accuracy(record.spec), checkpoint


def _validation_domain(record: Record, lookup: _Lookup) -> _Scores:
    for checkpoint in record.checkpoints:
        yield checkpoint.validation_accuracy, checkpoint


def _leave_one_out(record: Record, lookup: _Lookup) -> _Scores:
    spec, curves = record.spec, []
    for source in spec.sources:
        pair = lookup({*spec.held_out, source})
        number = spec.domains.index(source)
        curves.append({point.step: point.in_accuracy[number] for point in pair.checkpoints} if pair else {})
    for checkpoint in record.checkpoints:
        if all(checkpoint.step in curve for curve in curves):
            yield fmean(curve[checkpoint.step] for curve in curves), checkpoint


@dataclass(frozen=True)
class Rule:
    """A selection rule: its wording in tables, and the accuracy that it gives each eligible checkpoint."""

    title: str
    # This is a template, for `meaning_by`.
    meaning: str
    scores: Callable[[Record, _Lookup], _Scores]
    allowed: Callable[[RowTrials], bool] = lambda row: True
    # What a row lacks if the rule is not allowed, and the flag of a sweep that adds it.
    needs: tuple[str, str] = ("", "")
    # Whether a trial keeps the predictions of every checkpoint that the rule could pick.
    has_predictions: bool = True

    def meaning_by(self, measure: Measure = PLAIN) -> str:
        """Return `meaning`, with the metric by which the rule picks."""
        metric = measure.selecting
        by = "" if measure.select_by == ACCURACY else f", by {metric.title}"
        return self.meaning.format(metric=metric.title, mean="" if metric.pools_domains else "mean ", by=by)


RULES = {
    "oracle": Rule(
        "Oracle selection", "the target's out-split picks the draw, at its last checkpoint{by}", _oracle
    ),
    "source": Rule(
        "Source-validation selection",
        "the sources' {mean}out-split {metric} picks the draw and checkpoint",
        _source,
    ),
    "leave-one-out": Rule(
        "Leave-one-out selection",
        "runs that also hold out each source pick the draw and checkpoint",
        _leave_one_out,
        allowed=lambda row: row.has_pairs,
        needs=("runs that hold out two domains", "--leave-one-out"),
        has_predictions=False,
    ),
    "validation-domain": Rule(
        "Validation-domain selection",
        "the {metric} on all of the validation domain picks the draw and checkpoint",
        _validation_domain,
        allowed=lambda row: bool(row.key.roles.validation),
        needs=("runs with a validation domain", "--validation-domain"),
    ),
}


def own_rule(row: RowTrials) -> str:
    """Return the rule that the row's sweep was meant for, among those that read no target."""
    return "validation-domain" if row.key.roles.validation else "source"


def candidates(
    row: RowTrials, rule: str, target: str, seed: int, draw: int, measure: Measure = PLAIN
) -> list[Choice]:
    """Return the checkpoints of one trial that the rule may pick, each with its score, in order of step."""

    def usable(held_out: set[str]) -> Trial | None:
        trial = row.trials.get((frozenset(held_out), seed, draw))
        return trial if trial and trial.is_scored else None

    def lookup(held_out: set[str]) -> Record | None:
        return trial.record if (trial := usable(held_out)) else None

    if not (RULES[rule].allowed(row) and (trial := usable(set(row.held_out(target))))):
        return []
    assert trial.record
    scores = RULES[rule].scores(trial.record, lookup)
    if measure.select_by != ACCURACY:
        scores = _scored_by_metric(trial, rule, [point for _, point in scores], measure)
    return [Choice(trial, point, target, score, measure) for score, point in scores]


def _scored_by_metric(trial: Trial, rule: str, eligible: list[Checkpoint], measure: Measure) -> _Scores:
    """Score the checkpoints that kept their predictions. The best by each metric is among those."""
    if not ((examples := trial.examples) and (kept := trial.predictions)):
        return
    parts, metric = selecting_rows(rule, trial.spec, examples), measure.selecting
    for point in eligible:
        if point.step in kept:
            value = metric.over_domains(examples, kept[point.step], parts, measure.groups(examples))
            if not math.isnan(value):
                yield metric.sign * value, point


def select(
    row: RowTrials, rule: str, target: str, seed: int, draws: list[int], measure: Measure = PLAIN
) -> Choice | None:
    """Return the rule's best checkpoint among `draws`, or None if none is eligible.

    Ties go to the earliest checkpoint within a trial, and to the later draw between trials.
    """
    # `max` keeps the first of equals, so the later draws are listed first.
    later_first = sorted(draws, reverse=True)
    found = (choice for draw in later_first for choice in candidates(row, rule, target, seed, draw, measure))
    return max(found, key=lambda choice: choice.score, default=None)
