"""Results as pandas DataFrames."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from optdom_core.errors import UserError
from optdom_core.messages import log

from .results.load import load_rows
from .selection.cells import Cell, compute_cells, default_rules, rules_with_predictions
from .selection.measures import Measure, grouping, suited_rows
from .selection.rules import Choice
from .tables.facts import cell_facts, experiment_of

if TYPE_CHECKING:
    from pandas import DataFrame


def load_results(runs: str | os.PathLike[str]) -> "DataFrame":
    """Return a DataFrame with a line for each cell and selection rule of an output folder.

    Its columns are those of `optdom table --format csv`. Raises UserError if `runs` holds no sweep.
    """
    from pandas import DataFrame

    rows = load_rows(os.fspath(runs))
    return DataFrame(list(map(cell_facts, compute_cells(rows, default_rules(rows)))))


def load_predictions(
    runs: str | os.PathLike[str], *, select_by: str = "accuracy", group_column: str | Sequence[str] = ()
) -> "DataFrame":
    """Return a DataFrame with a line for each example behind each cell and seed of an output folder.

    The keywords are the flags of `optdom table`. Raises UserError if no selected trial kept its predictions.
    """
    from pandas import DataFrame, concat

    columns = (group_column,) if isinstance(group_column, str) else tuple(group_column)
    measure = Measure(select_by=select_by, group_columns=columns)
    rows = suited_rows(load_rows(os.fspath(runs)), measure)
    cells = compute_cells(rows, rules_with_predictions(rows), measure)
    found = [(cell, _examples_behind(cell, choice)) for cell in cells for choice in cell.choices.values()]
    lacking = [cell for cell in cells if cell.lacking] + [cell for cell, lines in found if not lines]
    advice = "`optdom cell --predictions` runs such trials again, and `optdom status` gives the commands."
    if not any(lines for _, lines in found):
        raise UserError(f"{runs}: no selected trial has kept its predictions. {advice}")
    if names := ", ".join(dict.fromkeys(cell.row.label for cell in lacking)):
        log.warning("Some seeds of %s are left out, since they have no predictions. %s", names, advice)
    return concat([DataFrame(lines) for _, lines in found if lines], ignore_index=True)


def _examples_behind(cell: Cell, choice: Choice) -> dict[str, Any]:
    """Return the columns of one seed of a cell, or none if its trial has no predictions."""
    if not ((sample := choice.sample()) and (examples := choice.trial.examples)):
        return {}
    facts, classes = cell_facts(cell), np.array(examples.class_names(sample.predicted), dtype=object)
    lines = {name: facts[name] for name in ("dataset", "algorithm", "target", "selection")} | {
        "seed": choice.trial.spec.seed,
        "example": examples.names_of(choice.rows),
        "label": classes[sample.labels],
        "prediction": classes[sample.predicted],
        "confidence": sample.confidence,
        "row": cell.row.label,
    }
    if columns := cell.measure.group_columns:
        lines["group"] = np.array(grouping(examples, columns).names, dtype=object)[sample.groups]
    return lines


def load_checkpoints(runs: str | os.PathLike[str]) -> "DataFrame":
    """Return a DataFrame with a line for each scored step of each trial in an output folder.

    A line has the trial's hyperparameters, its accuracies in percent and its losses. Raises UserError if
    `runs` holds no sweep.
    """
    from pandas import DataFrame

    lines = []
    for row in load_rows(os.fspath(runs)):
        for record in filter(None, (trial.record for trial in row.trials.values())):
            spec = record.spec
            names = {
                name: getattr(spec, name) for name in ("dataset", "backbone", "algorithm", "seed", "draw")
            }
            names |= {"row": row.label, "experiment": experiment_of(row.key), "target": spec.held_out_name}
            names |= {"trial": spec.id, "status": record.status}
            names |= {f"hparams/{name}": value for name, value in spec.hparams.items()}
            for point in record.checkpoints:
                accuracies = {
                    f"{split}_accuracy/{domain}": 100 * value
                    for split, values in (("in", point.in_accuracy), ("out", point.out_accuracy))
                    for domain, value in zip(spec.domains, values, strict=False)
                }
                metrics = {f"metrics/{name}": value for name, value in point.metrics.items()}
                lines.append(names | {"step": point.step} | accuracies | metrics)
    return DataFrame(lines)
