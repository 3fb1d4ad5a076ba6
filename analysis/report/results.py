"""The report's sections that need only accuracies."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from ..comparisons.budget_curves import draw_curves
from ..comparisons.paired import Comparison
from ..comparisons.summaries import curve_sheets, gap_sheets, worst_domain_sheets
from ..comparisons.wording import comparison_sheets
from ..diagnostics.figures import setting_curves
from ..plots.diagnostic_plots import plot_setting
from ..plots.report_plots import plot_cells, plot_comparisons, plot_draw_curves
from ..results.groups import group_by
from ..selection.cells import Cell
from ..selection.rules import RULES
from ..tables.formats import Sheet
from ..tables.layout import build_tables
from .parts import Part, Section


def result_sections(
    cells: Sequence[Cell], comparisons: Sequence[Comparison], folder: Path, *, bold: bool
) -> list[Section]:
    """Return the sections on accuracy and on the baseline, and save their plots in `folder`."""
    accuracy = Part(sheets=_once(list(map(Sheet.of, build_tables(cells, bold=bold)))))
    differences = Part(sheets=_once(comparison_sheets(comparisons, bold=bold)), has_verdicts=True)
    rules = _differing_rules(cells)
    if any(cell.values for cell in cells):
        accuracy.plots = [folder / "accuracy.png"]
        plot_cells([cell for cell in cells if cell.rule in rules], *accuracy.plots)
    if any(one.differences for one in comparisons):
        differences.plots = [folder / "differences.png"]
        plot_comparisons([one for one in comparisons if one.rule in rules], *differences.plots)
    note = "The oracle and source validation give the same figures, so the plots show one." * (
        "oracle" not in rules
    )
    return [Section("Accuracy", [accuracy], note), Section("Against the baseline", [differences])]


def search_sections(cells: Sequence[Cell], folder: Path) -> list[Section]:
    """Return the sections on settings, the worst domain and the search, and save their plots in `folder`."""
    rules, curves = _differing_rules(cells), draw_curves(cells)
    distinct = [cell for cell in cells if cell.rule in rules]
    draws = Part(sheets=_once(curve_sheets(curves)))
    if draws.sheets:
        draws.plots = [folder / "draws.png"]
        plot_draw_curves(curves, *draws.plots)
    adaptive = "Rows from an adaptive search have no curve: their later draws depend on their earlier ones."
    settings: list[Part] = []
    for table in group_by(distinct, lambda cell: cell.row.key.dataset_key).values():
        for name, own in group_by(setting_curves(table), lambda curve: curve.name).items():
            plot_setting(own, path := folder / f"setting-{len(settings) + 1}.png")
            settings.append(Part(title=f"{table[0].row.key.heading}: {name}", plots=[path]))
    return [
        Section("Settings", settings, "Bars are standard errors over seeds."),
        Section("Worst domain", [Part(sheets=worst_domain_sheets(distinct))]),
        Section("Selection gap", [Part(sheets=gap_sheets(distinct))]),
        Section(
            "Number of draws", [draws], adaptive * any(cell.row.key.search != "random" for cell in cells)
        ),
    ]


def _differing_rules(cells: Sequence[Cell]) -> set[str]:
    """Return the cells' rules, without the oracle if it gives just what source validation does."""
    values = {
        rule: [cell.values for cell in own] for rule, own in group_by(cells, lambda cell: cell.rule).items()
    }
    is_same = values["oracle"] == values["source"] and any(values["source"])
    return values.keys() - ({"oracle"} if is_same else set())


def _once(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Return the sheets, with those that differ only in their rule joined under the titles of all."""

    def rule_of(sheet: Sheet) -> tuple[str, str, str]:
        return max(
            (sheet.title.rpartition(rule.title) for rule in RULES.values()), key=lambda parts: len(parts[0])
        )

    joined = []
    for alike in group_by(
        sheets, lambda sheet: (rule_of(sheet)[::2], str([sheet.headings, sheet.rows]))
    ).values():
        before, _, after = rule_of(alike[0])
        rules = " and ".join(rule_of(sheet)[1].removesuffix(" selection") for sheet in alike).capitalize()
        title = f"{before}{rules} selection{after}{' (the same)' * (len(alike) > 1)}"
        notes = dict.fromkeys(chain(*zip_longest(*(sheet.notes for sheet in alike))))
        joined.append(replace(alike[0], title=title, notes=list(filter(None, notes))))
    return joined
