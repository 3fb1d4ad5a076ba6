"""One HTML page that holds the rows' tables, comparisons and plots, and loads nothing else."""

import base64
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from optdom_core import __version__
from optdom_core.storage.local_files import write_whole

from ..comparisons.paired import compare, counted
from ..comparisons.summaries import budget_sheet
from ..diagnostics.classes import Matrix, confusion_of
from ..diagnostics.mistakes import thumbnail
from ..findings.by_experiment import draw_findings, finding_tables
from ..results.rows import RowTrials
from ..selection.cells import compute_cells, default_rules
from ..selection.rules import own_rule
from ..tables.formats import Sheet, one_line
from .parts import Part, Section
from .reasons import prediction_sections, training_section
from .results import result_sections, search_sections
from .summary import summaries


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `optdom report`. Without `pictures`, the page holds none of the user's images."""

    baseline: str | None = None
    bold: bool = False
    group_columns: tuple[str, ...] = ()
    data_dir: Path | None = None
    pictures: bool = False


def _page(rows: Sequence[RowTrials], folder: Path, options: Options) -> bytes:
    """Return the page, and leave its plots in `folder`, which must hold none beforehand."""
    draw_findings(rows, folder)
    findings = Part(sheets=list(map(Sheet.of, finding_tables(rows))), plots=sorted(folder.glob("*.png")))
    sections, summary, lacking = [], {}, []
    if cells := compute_cells(rows, default_rules(rows)):
        comparisons = compare(cells, options.baseline)
        own = [cell for cell in cells if cell.choices and cell.rule == own_rule(cell.row)]
        found = list(map(confusion_of, own))
        confusions = list(filter(None, found))
        lacking = [cell.row.label for cell, confusion in zip(own, found, strict=True) if not confusion]
        pictures = cache(partial(thumbnail, data_dir=options.data_dir))
        summary = summaries(own, comparisons, confusions)
        sections = [
            *result_sections(cells, comparisons, folder, bold=options.bold),
            *prediction_sections(
                confusions, folder, pictures if options.pictures else lambda *_: None, options.group_columns
            ),
            training_section(own, folder),
            *search_sections(cells, folder),
        ]
    sections += [
        Section("The paper's other experiments", [findings]),
        Section("Budget", [Part(sheets=[budget_sheet(rows)])]),
    ]
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(str(value)).replace("+/-", "±"),
    )
    environment.filters["counted"] = counted
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["matrix"] = lambda sheet: isinstance(sheet, Matrix)
    page = environment.from_string(files(__package__).joinpath("template.html").read_text("utf-8")).render(
        title=f"Results on {', '.join(dict.fromkeys(row.key.dataset for row in rows)) or 'no data'}",
        rows=rows,
        trials=[trial for row in rows for trial in row.trials.values()],
        summary=summary,
        without_predictions=list(dict.fromkeys(lacking)),
        sections=[section for section in sections if any(section.parts)],
        version=__version__,
    )
    return page.encode()


def write_page(rows: Sequence[RowTrials], path: Path, options: Options) -> None:
    """Write the report as one HTML file with its plots inside."""
    with tempfile.TemporaryDirectory() as scratch:
        write_whole(path, _page(rows, Path(scratch), options))


def write_report(rows: Sequence[RowTrials], folder: Path) -> None:
    """Write report.html into `folder`, and each of its plots as a PNG. It is for MLflow, so has no images."""
    with tempfile.TemporaryDirectory() as scratch:
        write_whole(folder / "report.html", _page(rows, Path(scratch), Options()))
        for plot in filter(Path.is_file, Path(scratch).iterdir()):
            write_whole(folder / plot.name, plot.read_bytes())
