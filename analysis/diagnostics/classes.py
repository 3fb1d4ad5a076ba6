"""Results class by class: each one's accuracy, and what it is taken for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..results.groups import group_by
from ..selection.cells import Cell
from ..tables.formats import Sheet, entry_text
from ..tables.layout import mean_entry

# A matrix of more classes than this cannot be read, so its largest entries are listed instead.
MOST_CLASSES, _LISTED = 20, 10


@dataclass(frozen=True)
class Confusion:
    """A cell's [seeds, true class, predicted class] counts."""

    cell: Cell
    classes: Sequence[str]
    counts: np.ndarray

    def commonest(self, most: int) -> list[tuple[str, str, float]]:
        """Return the most frequent mistakes as (class, taken for, percent of that class), over all seeds."""
        counts = self.counts.sum(0)
        wrong = counts * (1 - np.eye(len(counts), dtype=int))
        pairs = zip(*np.unravel_index(np.argsort(-wrong, None, "stable")[:most], wrong.shape), strict=True)
        return [
            (self.classes[true], self.classes[taken], 100 * wrong[true, taken] / counts[true].sum())
            for true, taken in pairs
            if wrong[true, taken]
        ]


def confusion_of(cell: Cell) -> Confusion | None:
    """Return the counts of a cell that is no average, or None unless each of its seeds has predictions."""
    samples = [sample for choice in cell.choices.values() if (sample := choice.sample())]
    if not samples or len(samples) < len(cell.choices):
        return None
    examples = next(iter(cell.choices.values())).trial.examples
    assert examples
    size = len(examples.info.classes)
    counts = [np.bincount(each.labels * size + each.predicted, minlength=size**2) for each in samples]
    return Confusion(cell, examples.info.classes, np.reshape(counts, (-1, size, size)))


def class_sheets(confusions: Sequence[Confusion]) -> list[Sheet]:
    """Return a sheet for each target of one table, with each row's accuracy on each class."""
    sheets = []
    for (target, classes), peers in group_by(confusions, lambda one: (one.cell.target, one.classes)).items():
        sizes = peers[0].counts.sum(2).mean(0)
        lines = [
            [name, f"{sizes[label]:.0f}", *(_accuracy(one.counts, label) for one in peers)]
            for label, name in enumerate(classes)
            if sizes[label]
        ]
        columns = ["Class", "Examples", *(one.cell.row.name for one in peers)]
        sheets.append(Sheet(title=str(target), headings=columns, rows=lines, notes=[]))
    return sheets


def _accuracy(counts: np.ndarray, label: int) -> str:
    return entry_text(
        mean_entry([100 * own[label] / own.sum() for own in counts[:, label] if own.any()], "", 1)
    )


@dataclass(frozen=True, kw_only=True)
class Matrix(Sheet):
    """A sheet whose entries, after each row's label, are percentages to be shaded."""


def confusion_sheet(confusion: Confusion) -> Sheet:
    """Return each true class's predictions in percent, or with many classes the commonest mistakes."""
    title, counts, classes = str(confusion.cell.target), confusion.counts.sum(0), confusion.classes
    if len(classes) > MOST_CLASSES:
        lines = [[true, taken, f"{share:.0f}"] for true, taken, share in confusion.commonest(_LISTED)]
        return Sheet(title=title, headings=["Class", "Taken for", "% of the class"], rows=lines, notes=[])
    lines = [
        [name, *(f"{100 * count / own.sum():.0f}" for count in own)]
        for name, own in zip(classes, counts, strict=True)
        if own.any()
    ]
    return Matrix(title=title, headings=["", *classes], rows=lines, notes=[])
