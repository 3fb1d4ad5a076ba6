"""The report's sections that say why. Each table is looked at under its own rule, which reads no target."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..diagnostics.classes import MOST_CLASSES, Confusion, class_sheets, confusion_sheet
from ..diagnostics.figures import metrics_sheet, selected_sheet
from ..diagnostics.mistakes import Pictures, confident_mistakes
from ..plots.diagnostic_plots import plot_reliability, plot_training
from ..results.groups import group_by
from ..selection.cells import Cell
from ..selection.rules import RULES
from .parts import Part, Section


def prediction_sections(
    confusions: Sequence[Confusion], folder: Path, pictures: Pictures, group_columns: tuple[str, ...]
) -> list[Section]:
    """Return the sections on the cells that have predictions, and save their plots in `folder`."""
    metrics, classes, calibration = Part(), [], []
    matrices: list[Part] = []
    mistakes: list[Part] = []
    tables = group_by(confusions, lambda one: one.cell.row.key.dataset_key)
    for number, table in enumerate(tables.values(), 1):
        cells, by_row = [one.cell for one in table], group_by(table, lambda one: one.cell.row.key).values()
        title, is_first = f"{cells[0].row.key.heading}: {RULES[cells[0].rule].title}", number == 1
        metrics.sheets.append(
            metrics_sheet([own[0].cell.row for own in by_row], cells[0].rule, group_columns)
        )
        is_short = len(table[0].classes) <= MOST_CLASSES
        classes.append(Part(title=title, is_open=is_first and is_short, sheets=class_sheets(table)))
        plot_reliability(cells, path := folder / f"reliability-{number}.png")
        calibration.append(Part(title=title, plots=[path]))
        for own in by_row:
            title = _row_title(own[0].cell)
            matrices.append(Part(title=title, is_open=not matrices, sheets=list(map(confusion_sheet, own))))
            found = {str(one.cell.target): confident_mistakes(one.cell, pictures) for one in own}
            found = {target: images for target, images in found.items() if images}
            mistakes.append(Part(title=title, is_open=not any(mistakes), mistakes=found))
    shown = [image for part in mistakes for images in part.mistakes.values() for image in images]
    unseen = " For the missing pictures, give `optdom report` the images' folder as --data-dir."
    return [
        Section("Other metrics", [metrics]),
        Section("Classes", classes, "Each class's accuracy in percent, with its standard error over seeds."),
        Section(
            "Confusion",
            matrices,
            "Each line is a true class, and shows the percent of it given to each class, over all seeds.",
        ),
        Section(
            "Calibration",
            calibration,
            "A curve below the diagonal is overconfident. A point's area is its bin's share of the examples, "
            "over all seeds; bins with under 0.5% are not drawn.",
        ),
        Section(
            "Confident mistakes",
            mistakes,
            "The most confident under any seed." + unseen * any(not image.picture for image in shown),
        ),
    ]


def training_section(cells: Sequence[Cell], folder: Path) -> Section:
    """Return the curves and hyperparameters of these cells' selected trials, and save plots in `folder`."""
    note = "A line is one seed's selected trial, and its dot is the selected checkpoint."
    return Section("Selected trials", list(_training_parts(cells, folder)), note)


def _training_parts(cells: Sequence[Cell], folder: Path) -> Iterator[Part]:
    plotted = 0
    for own in group_by(cells, lambda cell: cell.row.key).values():
        part = Part(title=_row_title(own[0]), is_open=False, sheets=[selected_sheet(own)])
        if any(len(choice.record.checkpoints) > 1 for cell in own for choice in cell.choices.values()):
            part.is_open, plotted = not plotted, plotted + 1
            plot_training(own, path := folder / f"training-{plotted}.png")
            part.plots = [path]
        yield part


def _row_title(cell: Cell) -> str:
    return f"{cell.row.key.heading}, {cell.row.name}: {RULES[cell.rule].title}"
