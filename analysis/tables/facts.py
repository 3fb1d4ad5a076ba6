"""A cell as named values, for CSV, JSON and DataFrames. The names are public."""

from typing import Any

from ..results.log_programs import TRAINS_BACKBONE
from ..results.rows import RowKey
from ..selection.cells import Cell
from ..selection.measures import Measure
from .layout import THE_PAPER, paper_figure
from .names import field_value


def experiment_of(key: RowKey) -> str:
    """Return the row's experiment. Logged runs that train whole networks count as end-to-end."""
    return "end-to-end" if TRAINS_BACKBONE.get(key.data) else key.experiment


def cell_facts(cell: Cell) -> dict[str, Any]:
    """Return the cell as a line of the CSV, JSON and DataFrame outputs. Its keys are public."""
    key = cell.row.key
    paper = paper_figure(cell) if cell.target is None else None
    return {
        "dataset": key.dataset,
        "algorithm": key.algorithm,
        "target": field_value(cell.target, key.domains, "domain"),
        "selection": cell.rule,
        "mean": cell.mean,
        "stderr": cell.stderr,
        "n": len(cell.values),
        "draws": cell.row.budget,
        "complete": cell.complete,
        "diverged": cell.diverged,
        "backbone": key.backbone,
        "settings": key.settings_text,
        "saw_target": key.sees_target,
        "paper_mean": paper and paper.mean,
        "paper_plus_minus": paper and paper.plus_minus,
        "row": cell.row.label,
        "experiment": experiment_of(key),
        "search": key.search,
        **protocol_facts(key, cell.measure),
        "paper_source": (paper.origin or THE_PAPER) if paper else "",
    }


def protocol_facts(key: RowKey, measure: Measure) -> dict[str, Any]:
    """Return the columns of a line of `table` or `compare` that name its metrics and its domains' roles."""
    roles = key.roles
    return {
        "metric": measure.metric,
        "select_by": measure.select_by,
        "sources": "+".join(roles.sources(key.domains)) if roles.together else "",
        "validation_domain": roles.validation,
        "holdout_fraction": dict(key.settings).get("holdout_fraction", roles.holdout_fraction),
    }


def seed_facts(cell: Cell, seed: int) -> dict[str, Any]:
    """Return one seed's value, and unless the cell is an average, the trial and step that gave it."""
    facts: dict[str, Any] = {"seed": seed, cell.measure.metric: cell.values[seed]}
    if choice := cell.choices.get(seed):
        facts |= {
            "trial": choice.record.spec.id,
            "draw": choice.record.spec.draw,
            "step": choice.checkpoint.step,
        }
    return facts
