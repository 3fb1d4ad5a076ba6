"""The tables of any folder: DomainBed's cells, and the findings of the paper's other experiments."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from optdom_core.errors import UserError

from ..results.rows import RowTrials
from ..selection.cells import Cell, compute_cells, default_rules
from ..tables.formats import render, render_tables
from ..tables.layout import Table, group_by
from . import bridge, laion, scientific

# The experiments that have tables of their own. Each module has `tables(rows)` and `draw(rows, folder)`.
FINDINGS = {"scientific": scientific, "bridge": bridge, "laion": laion}


def _by_module(rows: Sequence[RowTrials]) -> list[tuple[ModuleType, list[RowTrials]]]:
    groups = group_by(rows, lambda row: row.key.experiment)
    return [(module, groups[name]) for name, module in FINDINGS.items() if name in groups]


def finding_tables(rows: Sequence[RowTrials]) -> list[Table]:
    """Return the tables of the experiments in `FINDINGS`. Other rows are ignored."""
    return [table for module, group in _by_module(rows) for table in module.tables(group)]


def draw_findings(rows: Sequence[RowTrials], folder: Path) -> None:
    """Save the plots of the experiments in `FINDINGS` as PNG files in `folder`. Other rows are ignored."""
    for module, group in _by_module(rows):
        module.draw(group, folder)


def render_rows(
    rows: Sequence[RowTrials],
    format: str = "text",
    cells: Sequence[Cell] | None = None,
    *,
    bold: bool = False,
) -> str:
    """Return every table of the rows. Their `cells` are by default the accuracies under every allowed rule.

    Raises UserError if CSV or JSON is asked for a mix of cells and findings, whose columns differ.
    """
    cells = compute_cells(rows, default_rules(rows)) if cells is None else cells
    if not (findings := finding_tables(rows)):
        return render(cells, format, bold=bold)
    if not cells:
        return render_tables(findings, format)
    if format in ("csv", "json"):
        raise UserError(f"these experiments' tables do not fit in one {format} file; pick with --experiment")
    return f"{render(cells, format, bold=bold)}\n{render_tables(findings, format)}"
