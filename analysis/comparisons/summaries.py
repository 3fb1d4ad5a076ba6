"""What an average hides: the worst domain, the oracle's advantage, and what each row was given."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..results.rows import RowKey, RowTrials
from ..selection.cells import Cell
from ..selection.rules import RULES
from ..tables.facts import experiment_of
from ..tables.formats import Sheet, entry_text
from ..tables.layout import DIVERGED, INCOMPLETE, Entry, entry_of, group_twice
from ..tables.names import headings
from .budget_curves import DrawCurve

_ERROR = "+/- is the standard error over seeds."


def _by_dataset(cells: Sequence[Cell]) -> list[dict[RowKey, list[Cell]]]:
    return group_twice(cells, lambda cell: cell.row.key.dataset_key, lambda cell: cell.row.key)


def _mark_notes(cells: Sequence[Cell]) -> list[str]:
    incomplete = [f"{INCOMPLETE} incomplete."] * any(not cell.complete for cell in cells)
    return incomplete + [f"{DIVERGED} some trials diverged."] * any(cell.diverged for cell in cells)


def worst_domain(cells: Sequence[Cell]) -> tuple[Cell, str] | None:
    """Return a cell of each seed's lowest target accuracy, and the names of the domains that gave it.

    `cells` are one row's under one rule. Returns None unless some seed has every target.
    """
    # A row has an average only if it holds out every domain.
    average = next((cell for cell in cells if cell.target is None), None)
    if average is None or not average.values:
        return None
    by_target = {cell.target: cell.values for cell in cells if cell.target is not None}
    lowest = {
        seed: min((values[seed], target) for target, values in by_target.items()) for seed in average.values
    }
    counts = Counter(target for _, target in lowest.values()).most_common()
    names = ", ".join(target if len(counts) == 1 else f"{target} ({count})" for target, count in counts)
    return replace(average, values={seed: accuracy for seed, (accuracy, _) in lowest.items()}), names


def worst_domain_sheets(cells: Sequence[Cell]) -> list[Sheet]:
    """Return a sheet for each dataset, with each row's worst-domain accuracy under each rule."""
    sheets = []
    for rows in _by_dataset(cells):
        shown = [cell for row_cells in rows.values() for cell in row_cells]
        rules = list(dict.fromkeys(cell.rule for cell in shown))
        lines = []
        for row_cells in rows.values():
            found = [worst_domain([cell for cell in row_cells if cell.rule == rule]) for rule in rules]
            if any(found):
                texts = [(entry_text(entry_of(one[0])), one[1]) if one else ("-", "-") for one in found]
                lines.append([row_cells[0].row.name, *(text for pair in texts for text in pair)])
        notes = [
            "The lowest of the target accuracies under each seed, in percent, and then the mean over seeds. "
            "Where the worst domain varies, the brackets count its seeds.",
            _ERROR,
            *_mark_notes(shown),
        ]
        columns = ["Algorithm", *(text for rule in rules for text in (RULES[rule].title, "Domain"))]
        title = f"{shown[0].row.key.heading}: worst-domain accuracy"
        sheets += [Sheet(title=title, headings=columns, rows=lines, notes=notes)] if lines else []
    return sheets


def selection_gaps(cells: Sequence[Cell]) -> list[Cell]:
    """Return cells that hold the oracle's accuracy less source validation's, seed by seed."""
    source = {(cell.row.key, cell.target): cell.values for cell in cells if cell.rule == "source"}
    return [
        replace(cell, values={seed: cell.values[seed] - other[seed] for seed in cell.values if seed in other})
        for cell in cells
        if cell.rule == "oracle" and (other := source.get((cell.row.key, cell.target))) is not None
    ]


def gap_sheets(cells: Sequence[Cell]) -> list[Sheet]:
    """Return a sheet for each dataset, with what each row gains from oracle selection."""
    sheets = []
    for rows in _by_dataset(selection_gaps(cells)):
        key, lines = next(iter(rows)), []
        for gaps in rows.values():
            by_target = {gap.target: gap for gap in gaps}
            entries = [entry_of(by_target.get(target)) for target in (*key.possible_targets, None)]
            lines.append([gaps[0].row.name, *map(entry_text, entries)])
        notes = [
            "Points that a row gains when the target's own out-split picks its draw, paired by seed. "
            "The oracle reads only last checkpoints, so a gap can be negative.",
            _ERROR,
            *_mark_notes([gap for gaps in rows.values() for gap in gaps]),
        ]
        title = f"{key.heading}: oracle less source-validation selection"
        sheets.append(
            Sheet(
                title=title,
                headings=["Algorithm", *headings(key.possible_targets, "domain"), "Avg"],
                rows=lines,
                notes=notes,
            )
        )
    return sheets


def group_curves(curves: Sequence[DrawCurve]) -> list[list[DrawCurve]]:
    """Return the curves of each dataset and rule, where some row has more than one draw."""
    datasets = group_twice(curves, lambda curve: curve.row.key.dataset_key, lambda curve: curve.rule)
    groups = [group for by_rule in datasets for group in by_rule.values()]
    return [group for group in groups if any(len(curve.counts) > 1 for curve in group)]


def _curve_entry(curve: DrawCurve, count: int) -> Entry:
    if count not in curve.counts:
        return Entry()
    place, errors = curve.counts.index(count), curve.stderr
    return Entry(curve.mean[place], None if errors is None else errors[place])


def curve_sheets(curves: Sequence[DrawCurve]) -> list[Sheet]:
    """Return a sheet for each group of curves, with their values at a few numbers of draws."""
    sheets = []
    for group in group_curves(curves):
        ends = {curve.counts[-1] for curve in group}
        counts = sorted(ends | {count for count in (1, 2, 3, 5, 10, 20, 50) if count < max(ends)})
        lines = [
            [curve.row.name_with_targets, str(len(curve.values))]
            + [entry_text(_curve_entry(curve, count)) for count in counts]
            for curve in group
        ]
        notes = [
            "Average target accuracy in percent when the rule picks among that many of the row's draws: the "
            "exact mean over every such subset, on the n seeds that are complete.",
            _ERROR,
        ]
        title = f"{group[0].row.key.heading}: {RULES[group[0].rule].title}, by number of draws"
        sheets.append(
            Sheet(title=title, headings=["Algorithm", "n", *map(str, counts)], rows=lines, notes=notes)
        )
    return sheets


def _time(row: RowTrials, name: str) -> str:
    records = [trial.record for trial in row.trials.values() if trial.record and trial.finished]
    times = [record.provenance[name] for record in records if name in record.provenance]
    if not times:
        return "-"
    seconds = sum(times)
    size, unit = next((pair for pair in ((3600, "h"), (60, "min")) if seconds >= pair[0]), (1, "s"))
    return f"{'over ' if len(times) < len(records) else ''}{seconds / size:.1f} {unit}"


def budget_sheet(rows: Sequence[RowTrials]) -> Sheet:
    """Return a sheet of each row's seeds, draws, trials, time and devices."""
    lines = []
    for row in rows:
        trials = row.trials.values()
        states = Counter(trial.state for trial in trials)
        others = ", ".join(f"{count} {state}" for state, count in sorted(states.items()) if state != "done")
        devices = {trial.record.provenance.get("device") for trial in trials if trial.record} - {None}
        lines.append(
            [
                row.key.dataset,
                row.label,
                experiment_of(row.key),
                row.key.search,
                str(len(row.seeds)),
                str(row.budget),
                f"{len(trials)} ({others})" if others else str(len(trials)),
                _time(row, "seconds"),
                _time(row, "cpu_seconds"),
                ", ".join(sorted(map(str, devices))) or "-",
            ]
        )
    columns = ["Dataset", "Algorithm", "Experiment", "Search", "Seeds", "Draws", "Trials"]
    note = (
        "Times are sums over the finished trials, without feature extraction or failed attempts; trials in a "
        "stack share its time. DomainBed's own logs time the training steps alone."
    )
    return Sheet(
        title="What each row was given",
        headings=[*columns, "Time", "CPU time", "Device"],
        rows=lines,
        notes=[note],
    )
