"""Each row against its baseline.

The seed is the independent unit. A dataset's targets are fixed, and under one seed they share splits and
hyperparameter draws, so their differences are averaged within the seed before anything is tested.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from ..results.naming import short_names
from ..results.rows import RowTrials
from ..selection.cells import Cell, needed_trials
from ..selection.measures import Measure
from ..tables.layout import group_by, group_twice
from .baselines import pair_with_baselines
from .resampling import Resampled
from .significance import ALPHA, Estimate, estimate, holm, with_examples


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A row's differences from its baseline under one rule, on one dataset or on their average."""

    rule: str
    # None for the average over the datasets.
    dataset: str | None
    # The row and its baseline. For an average, they are those of the first dataset.
    pair: tuple[RowTrials, RowTrials]
    # Their names in a table, and what those leave to its caption.
    names: tuple[str, str]
    caption: str
    measure: Measure
    # The dataset's domains, or the datasets.
    parts: tuple[str, ...]
    # The row's metric less the baseline's, in points, by seed and then by part.
    differences: dict[int, dict[str, float]]
    # What a reader must know before trusting the verdict.
    caveats: tuple[str, ...] = ()
    saw_target: bool = False
    equal_budgets: bool = True
    # The p-value after Holm's correction, or None if nothing could be tested.
    holm_p: float | None = None
    # The bootstrap's variance of the mean difference, or None if the examples cannot be paired.
    example_variance: float | None = None

    @property
    def row(self) -> str:
        """The row's label."""
        return self.pair[0].label

    @property
    def baseline(self) -> str:
        """The baseline's label."""
        return self.pair[1].label

    @property
    def heading(self) -> str:
        """The dataset, or "Averages", with any unusual roles of the domains."""
        return ", ".join([self.dataset or "Averages", *self.pair[0].key.role_words])

    @property
    def example_interval(self) -> tuple[float, float] | None:
        """The interval that also counts the targets' finite examples. One seed gives none."""
        if self.example_variance is None or len(self.differences) < 2:
            return None
        return with_examples(self.estimate, self.example_variance)

    @cached_property
    def by_seed(self) -> dict[int, float]:
        """Each seed's difference, as a mean over the parts."""
        return {seed: fmean(parts.values()) for seed, parts in self.differences.items()}

    @cached_property
    def by_part(self) -> dict[str, float]:
        """Each part's difference, as a mean over the seeds."""
        seeds = list(self.differences.values())
        return {part: fmean(seed[part] for seed in seeds) for part in (seeds[0] if seeds else ())}

    @cached_property
    def estimate(self) -> Estimate:
        """The mean difference with its interval, taking the seeds as the sample."""
        return estimate(self.by_seed.values())

    @property
    def verdict(self) -> str:
        """Either "better" or "worse" if significant after Holm's correction, and otherwise "undecided"."""
        if self.holm_p is None or self.holm_p >= ALPHA or not self.estimate.mean:
            return "undecided"
        return "better" if self.measure.reported.sign * self.estimate.mean > 0 else "worse"


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 seed" or "2 seeds"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def finished_seeds(cell: Cell) -> list[int]:
    """Return the seeds for which every draw has finished. The cell must not be an average.

    Other seeds cannot be compared, since the best of fewer draws is the result of a smaller search.
    """
    assert cell.target is not None
    return [
        seed
        for seed in cell.row.seeds
        if all(trial and trial.finished for trial in needed_trials(cell.row, cell.rule, cell.target, [seed]))
    ]


def compare(cells: Sequence[Cell], baseline: str | None = None) -> list[Comparison]:
    """Return each row's comparison with its baseline, for each rule and dataset, and over all datasets.

    `baseline` is a row's label or an algorithm, as for `pair_with_baselines`. All the comparisons under one
    selection rule are one family for Holm's correction.
    """
    by_target = [cell for cell in cells if cell.target is not None]
    pairs = pair_with_baselines(list({cell.row.key: cell.row for cell in by_target}.values()), baseline)
    comparisons, resampled = [], Resampled(by_target if pairs else [])
    for by_row in group_twice(by_target, lambda cell: cell.rule, lambda cell: cell.row.key):
        family = [
            _compare_rows(by_row[row.key], by_row[other.key], resampled)
            for row, other in pairs
            if row.key in by_row and other.key in by_row
        ]
        by_roles = group_by(family, lambda one: one.pair[0].key.roles)
        family += [average for peers in by_roles.values() for average in _averages(peers)]
        corrected = holm([comparison.estimate.p for comparison in family])
        comparisons += [replace(one, holm_p=p) for one, p in zip(family, corrected, strict=True)]
    return comparisons


def _compare_rows(row_cells: list[Cell], baseline_cells: list[Cell], resampled: Resampled) -> Comparison:
    row, baseline = row_cells[0].row, baseline_cells[0].row
    ours, theirs = ({cell.target: cell for cell in cells} for cells in (row_cells, baseline_cells))
    targets = [target for target in row.key.domains if target in ours and target in theirs]
    shared = [cells[target] for cells in (ours, theirs) for target in targets]
    seeds = set(row.seeds) | set(baseline.seeds)
    finished = seeds.intersection(*map(finished_seeds, shared)) if targets else set()
    usable = finished.intersection(*(cell.values for cell in shared))

    caveats = []
    if not targets:
        caveats.append("They have no target in common.")
    elif len(targets) < len(row.key.possible_targets):
        caveats.append(f"Only these targets are compared: {', '.join(targets)}.")
    if targets and seeds - finished:
        caveats.append(f"Left out because a row lacks trials there: {_seed_list(seeds - finished)}.")
    if finished - usable and any(cell.lacking or cell.undefined for cell in shared):
        caveats.append(
            f"Left out because a row does not have this metric there: {_seed_list(finished - usable)}."
        )
    elif finished - usable:
        caveats.append(
            f"Left out because a row has no trial to select there: {_seed_list(finished - usable)}. "
            "That flatters a row whose trials diverge."
        )
    equal_budgets = _budget(row) == _budget(baseline)
    if not equal_budgets:
        caveats.append(f"The budgets differ: {_budget(row)} against {_budget(baseline)}.")
    if _ran_on_other_data(row, baseline):
        caveats.append("They ran on different data, so their splits may not match.")
    seers = [one.name for one in (row, baseline) if one.key.sees_target]
    if seers:
        caveats.append(f"This does not measure generalisation: {' and '.join(seers)} trained on the target.")
    return Comparison(
        rule=row_cells[0].rule,
        dataset=row.key.dataset,
        pair=(row, baseline),
        names=(row.name, baseline.name),
        caption=row.caption,
        measure=row_cells[0].measure,
        parts=row.key.possible_targets,
        differences={
            seed: {target: ours[target].values[seed] - theirs[target].values[seed] for target in targets}
            for seed in sorted(usable)
        },
        caveats=tuple(caveats),
        saw_target=bool(seers),
        equal_budgets=equal_budgets,
        example_variance=resampled.variance(
            [
                (ours[target].choices[seed], theirs[target].choices[seed])
                for target in targets
                for seed in usable
            ]
        ),
    )


def _seed_list(seeds: Collection[int]) -> str:
    return f"{'seed' if len(seeds) == 1 else 'seeds'} {', '.join(map(str, sorted(seeds)))}"


def _budget(row: RowTrials) -> str:
    return counted(row.budget, "draw") + ("" if row.key.search == "random" else f" by {row.key.search}")


def _ran_on_other_data(row: RowTrials, baseline: RowTrials) -> bool:
    """Return whether the data is known to differ.

    A fingerprint covers the backbone too, so it can tell only for rows that share a backbone.
    """
    first, second = row.any_spec, baseline.any_spec
    alike = (first.backbone, first.experiment) == (second.backbone, second.experiment)
    return alike and first.data != second.data


def _variance_of_mean(variances: Sequence[float | None]) -> float | None:
    """Datasets share no example, so their variances add."""
    known = [variance for variance in variances if variance is not None]
    return sum(known) / len(known) ** 2 if len(known) == len(variances) else None


def _averages(family: list[Comparison]) -> list[Comparison]:
    """Return a comparison over all datasets for each pair of rows that every dataset has in full.

    A seed's draws are shared across datasets too, so the datasets are averaged within each seed.
    """
    datasets = tuple(dict.fromkeys(str(one.dataset) for one in family))
    whole = (one for one in family if len(one.by_part) == len(one.parts))
    pairs = group_by(whole, lambda one: (one.row, one.baseline))
    names, caption = short_names([row for one in family for row in one.pair])
    return [
        replace(
            group[0],
            dataset=None,
            names=(names[group[0].pair[0].key], names[group[0].pair[1].key]),
            caption=caption,
            example_variance=_variance_of_mean([one.example_variance for one in group]),
            parts=datasets,
            differences={
                seed: {str(one.dataset): one.by_seed[seed] for one in group}
                for seed in group[0].differences
                if all(seed in one.differences for one in group)
            },
            caveats=tuple(dict.fromkeys(caveat for one in group for caveat in one.caveats)),
            equal_budgets=all(one.equal_budgets for one in group),
        )
        for group in pairs.values()
        if len(datasets) > 1 and tuple(one.dataset for one in group) == datasets
    ]
