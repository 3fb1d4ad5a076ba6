"""One HTML page that holds a folder's tables, comparisons and plots, and loads nothing else."""

import base64
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from optdom_core import __version__
from optdom_core.storage.local_files import write_whole

from .comparisons.budget_curves import draw_curves
from .comparisons.paired import compare, counted
from .comparisons.summaries import budget_sheet, curve_sheets, gap_sheets, worst_domain_sheets
from .comparisons.wording import comparison_sheets
from .findings.by_experiment import draw_findings, finding_tables
from .plots.report_plots import plot_cells, plot_comparisons, plot_draw_curves
from .results.rows import RowTrials
from .selection.cells import compute_cells, default_rules
from .tables.formats import Sheet, one_line
from .tables.layout import build_tables


@dataclass
class _Section:
    title: str
    sheets: list[Sheet]
    plots: list[Path] = field(default_factory=list)
    note: str = ""
    # True if each sheet's notes begin with one sentence for each row. Those are results, and not small print.
    has_verdicts: bool = False


def _domainbed_sections(rows: Sequence[RowTrials], folder: Path, baseline: str | None) -> list[_Section]:
    if not (cells := compute_cells(rows, default_rules(rows))):
        return []
    comparisons, curves = compare(cells, baseline), draw_curves(cells)
    accuracy = _Section("Accuracy", list(map(Sheet.of, build_tables(cells))))
    differences = _Section("Against the baseline", comparison_sheets(comparisons), has_verdicts=True)
    worst = _Section("Worst domain", worst_domain_sheets(cells))
    gaps = _Section("Selection gap", gap_sheets(cells))
    draws = _Section("Number of draws", curve_sheets(curves))
    if any(cell.values for cell in cells):
        accuracy.plots = [folder / "accuracy.png"]
        plot_cells(cells, *accuracy.plots)
    if any(one.differences for one in comparisons):
        differences.plots = [folder / "differences.png"]
        plot_comparisons(comparisons, *differences.plots)
    if draws.sheets:
        draws.plots = [folder / "draws.png"]
        plot_draw_curves(curves, *draws.plots)
    if any(cell.row.key.search != "random" for cell in cells):
        draws.note = (
            "Rows from an adaptive search have no curve: their later draws depend on their earlier ones."
        )
    return [accuracy, differences, worst, gaps, draws]


def _page(rows: Sequence[RowTrials], folder: Path, baseline: str | None) -> bytes:
    """Return the page, and leave its plots in `folder`, which must hold none beforehand."""
    draw_findings(rows, folder)
    sheets, plots = list(map(Sheet.of, finding_tables(rows))), sorted(folder.glob("*.png"))
    sections = [
        *_domainbed_sections(rows, folder, baseline),
        _Section("The paper's other experiments", sheets, plots),
        _Section("Budget", [budget_sheet(rows)]),
    ]
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(str(value)).replace("+/-", "±"),
    )
    environment.filters["counted"] = counted
    environment.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    template = files("optdom.analysis").joinpath("report_template.html").read_text("utf-8")
    page = environment.from_string(template).render(
        title=f"Results on {', '.join(dict.fromkeys(row.key.dataset for row in rows)) or 'no data'}",
        rows=rows,
        trials=[trial for row in rows for trial in row.trials.values()],
        sections=[section for section in sections if section.sheets or section.plots or section.note],
        version=__version__,
    )
    return page.encode()


def write_page(rows: Sequence[RowTrials], path: Path, baseline: str | None = None) -> None:
    """Write the report as one HTML file with its plots inside. `baseline` is as for `compare`."""
    with tempfile.TemporaryDirectory() as scratch:
        write_whole(path, _page(rows, Path(scratch), baseline))


def write_report(rows: Sequence[RowTrials], folder: Path) -> None:
    """Write report.html into `folder`, and beside it each of its plots as a PNG."""
    with tempfile.TemporaryDirectory() as scratch:
        write_whole(folder / "report.html", _page(rows, Path(scratch), None))
        for plot in filter(Path.is_file, Path(scratch).iterdir()):
            write_whole(folder / plot.name, plot.read_bytes())
