"""The numbers of a table: each cell's mean over seeds, its error, and what it lacks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, pstdev

from optdom_core.protocols.metrics import ACCURACY

from ..results.rows import RowTrials, Trial
from .measures import PLAIN, Measure
from .rules import RULES, Choice, select


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One number of a table: a row's metric on one target under one rule, seed by seed."""

    row: RowTrials
    rule: str
    # None for the average over the dataset's domains.
    target: str | None
    # The metric in percent, by seed.
    values: dict[int, float]
    # The number of trials that the row's seeds and draws call for, and that have not finished.
    missing: int
    diverged: int
    # What the rule picked, by seed. An average has no choices.
    choices: dict[int, Choice] = field(default_factory=dict)
    measure: Measure = PLAIN
    # The number of seeds that have no value for want of predictions, and because the metric is undefined.
    lacking: int = 0
    undefined: int = 0

    @property
    def mean(self) -> float | None:
        """The mean over the seeds that have a value, or None if none has."""
        return fmean(self.values.values()) if self.values else None

    @property
    def stderr(self) -> float | None:
        """The standard error over seeds, or None with fewer than two."""
        return standard_error(self.values.values())

    @property
    def complete(self) -> bool:
        """Whether every needed trial has finished, and every seed has a value."""
        return not self.missing and len(self.values) == len(self.row.seeds)


def standard_error(values: Collection[float]) -> float | None:
    """Return DomainBed's error, the population standard deviation over sqrt(n), or None if n < 2."""
    return pstdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def needed_trials(row: RowTrials, rule: str, target: str, seeds: Sequence[int]) -> list[Trial | None]:
    """Return the trials that the rule reads for this target and these seeds, with None for any unplanned."""
    pairs = [frozenset((target, other)) for other in row.key.domains]
    held_out = pairs if rule == "leave-one-out" else [row.held_out(target)]
    return list(map(row.trials.get, product(held_out, seeds, row.draws)))


def default_rules(rows: Sequence[RowTrials], measure: Measure = PLAIN) -> list[str]:
    """Return the rules that some of the rows allow, under this measure."""
    if measure.needs_predictions:
        return rules_with_predictions(rows)
    return [name for name, rule in RULES.items() if any(map(rule.allowed, rows))]


def rules_with_predictions(rows: Sequence[RowTrials]) -> list[str]:
    """Return those of the rows' rules whose picks keep their predictions."""
    return [name for name in default_rules(rows) if RULES[name].has_predictions]


def compute_cells(rows: Sequence[RowTrials], rules: Sequence[str], measure: Measure = PLAIN) -> list[Cell]:
    """Return a cell for each rule, row and target, and an average for each row that has every target.

    Rows of the scientific, bridge and LAION experiments have no cells.
    """
    cells = []
    for rule, row in product(rules, rows):
        if not (row.key.is_domainbed and RULES[rule].allowed(row)):
            continue
        by_target = [compute_cell(row, rule, target, measure) for target in row.targets]
        cells += by_target
        # An average over some of the domains could be mistaken for the dataset's figure.
        if len(by_target) == len(row.key.possible_targets):
            cells.append(average_cell(by_target))
    return cells


def compute_cell(row: RowTrials, rule: str, target: str, measure: Measure = PLAIN) -> Cell:
    """Return the cell that results from applying the rule under each of the row's seeds."""
    needed, draws = needed_trials(row, rule, target, row.seeds), row.draws
    values, choices, lacking, undefined = {}, {}, 0, 0
    for seed in row.seeds:
        choice = select(row, rule, target, seed, draws, measure)
        if measure.select_by == ACCURACY:
            read = [choice.trial] if choice else []
        else:
            # Picking among only those draws that have predictions would be a smaller search.
            read = [trial for trial in needed if trial and trial.is_scored and trial.spec.seed == seed]
        if measure.needs_predictions and not all(trial.predictions for trial in read):
            lacking += 1
        elif choice and not math.isnan(value := choice.value):
            values[seed], choices[seed] = 100 * value, choice
        else:
            undefined += any(trial.state == "done" for trial in read)
    return Cell(
        row=row,
        rule=rule,
        target=target,
        values=values,
        missing=sum(not (trial and trial.finished) for trial in needed),
        diverged=sum(trial.state == "diverged" for trial in needed if trial),
        choices=choices,
        measure=measure,
        lacking=lacking,
        undefined=undefined,
    )


def average_cell(cells: Sequence[Cell]) -> Cell:
    """Return the mean over the targets, taken within each seed that has them all."""
    seeds = [seed for seed in cells[0].values if all(seed in cell.values for cell in cells)]
    return Cell(
        row=cells[0].row,
        rule=cells[0].rule,
        target=None,
        values={seed: fmean(cell.values[seed] for cell in cells) for seed in seeds},
        missing=sum(cell.missing for cell in cells),
        diverged=sum(cell.diverged for cell in cells),
        measure=cells[0].measure,
    )
