"""The numbers behind the report's diagnostics: every metric, calibration, and the effect of a setting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from optdom_core.protocols.metrics import CONFIDENCE_BINS, METRICS
from optdom_core.schema.specs import Value

from ..results.groups import group_by
from ..results.naming import short_names
from ..results.rows import RowTrials
from ..selection.cells import Cell, average_cell, compute_cell
from ..selection.measures import Measure
from ..selection.rules import RULES
from ..tables.explain import chosen_values, drawn_names
from ..tables.formats import Sheet, entry_text
from ..tables.layout import entry_of, measure_notes

_FEWEST_VALUES = 3


def metrics_sheet(rows: Sequence[RowTrials], rule: str, group_columns: tuple[str, ...]) -> Sheet:
    """Return every metric of one table's rows, as a mean over each row's targets. Some trial has examples."""
    examples = next(trial.examples for row in rows for trial in row.trials.values() if trial.examples)
    # Within one target, the usual groups are its classes.
    names = [
        name
        for name, metric in METRICS.items()
        if metric.suits(examples) and (group_columns or not metric.pools_domains)
    ]
    measures = [Measure(name, group_columns=group_columns) for name in names]
    lines = [
        [row.name_with_targets]
        + [
            entry_text(
                entry_of(average_cell([compute_cell(row, rule, target, measure) for target in row.targets]))
            )
            for measure in measures
        ]
        for row in rows
    ]
    notes = [
        "In percent, as a mean over the targets.",
        *(note for measure in measures for note in measure_notes(measure)),
    ]
    return Sheet(
        title=f"{rows[0].key.heading}: {RULES[rule].title}",
        headings=["Algorithm", *(measure.reported.title for measure in measures)],
        rows=lines,
        notes=notes,
        caption=rows[0].caption,
    )


def reliability(cell: Cell) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each bin's mean confidence, its accuracy and its share of the examples, over all the seeds."""
    totals = np.zeros((3, CONFIDENCE_BINS))
    for sample in filter(None, (choice.sample() for choice in cell.choices.values())):
        totals += [
            np.bincount(sample.bins, values, CONFIDENCE_BINS)
            for values in (sample.confidence, sample.correct, None)
        ]
    confidence, correct, counts = totals[:, totals[2] > 0]
    return confidence / counts, correct / counts, counts / counts.sum()


def selected_sheet(cells: Sequence[Cell]) -> Sheet:
    """Return the trial that is selected for each target and seed of one row, with its hyperparameters."""
    row, names = cells[0].row, drawn_names(cells[0].row)
    lines = [
        [
            str(cell.target),
            str(seed),
            str(choice.trial.spec.draw),
            str(choice.checkpoint.step),
            f"{cell.values[seed]:.1f}",
            chosen_values(choice.trial.spec, choice, names),
        ]
        for cell in cells
        for seed, choice in cell.choices.items()
    ]
    fixed = " ".join(f"{name}={value}" for name, value in row.any_spec.hparams.items() if name not in names)
    columns = ["Target", "Seed", "Draw", "Step", "Accuracy", "Hyperparameters"]
    return Sheet(title="", headings=columns, rows=lines, notes=[f"In every trial: {fixed}."] * bool(fixed))


@dataclass(frozen=True)
class SettingCurve:
    """Rows that differ in one setting alone: by rule, each value's cell, as a mean over the targets."""

    name: str
    label: str
    points: dict[str, list[tuple[Value, Cell]]]


def setting_curves(cells: Sequence[Cell]) -> list[SettingCurve]:
    """Return a curve for each setting that has three or more values among otherwise equal rows of a table."""
    by_row = group_by(
        (cell for cell in cells if cell.target is not None), lambda cell: (cell.row.key, cell.rule)
    )
    averages = [average for own in by_row.values() if (average := average_cell(own)).values]
    curves = []
    for name in dict.fromkeys(name for cell in averages for name, _ in cell.row.key.settings):
        having = [
            (dict(cell.row.key.settings)[name], cell)
            for cell in averages
            if name in dict(cell.row.key.settings)
        ]
        families: dict[object, list[tuple[Value, Cell]]] = {}
        for value, cell in having:
            families.setdefault((_without(cell.row, name).key, *cell.row.targets), []).append((value, cell))
        long = [
            points for points in families.values() if len({value for value, _ in points}) >= _FEWEST_VALUES
        ]
        rows = [_without(points[0][1].row, name) for points in long]
        names, _ = short_names(rows)
        for row, points in zip(rows, long, strict=True):
            label = replace(row, name=names[row.key]).name_with_targets
            curves.append(SettingCurve(name, label, group_by(points, lambda point: point[1].rule)))
    return curves


def _without(row: RowTrials, setting: str) -> RowTrials:
    settings = tuple(pair for pair in row.key.settings if pair[0] != setting)
    return replace(row, key=replace(row.key, settings=settings), given_name="")
