"""Results class by class: each one's accuracy, and what it is taken for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..results.groups import group_by
from ..selection.cells import Cell
from ..tables.formats import Sheet, entry_text
from ..tables.layout import mean_entry

# A matrix of more classes than this cannot be read, so its largest entries are listed instead.
MOST_CLASSES, _LISTED = 20, 10


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """A cell's counts by class."""

    cell: Cell
    classes: tuple[str, ...]
    # The [seeds, classes] numbers of examples, and of those that were predicted rightly.
    totals: np.ndarray
    correct: np.ndarray
    # Over all seeds, by (true, predicted) class. A whole matrix of a thousand classes would be mostly zeros.
    pairs: Counter[tuple[int, int]]

    def share(self, true: int, taken: int) -> float:
        """Return the percent of one class's examples that were given another, over all seeds."""
        return float(100 * self.pairs[true, taken] / self.totals[:, true].sum())

    def commonest(self, most: int) -> list[tuple[str, str, float]]:
        """Return the most frequent mistakes as (class, taken for, `share`)."""
        wrong = islice(
            ((true, taken) for (true, taken), _ in self.pairs.most_common() if true != taken), most
        )
        return [(self.classes[true], self.classes[taken], self.share(true, taken)) for true, taken in wrong]


def confusion_of(cell: Cell) -> Confusion | None:
    """Return the counts of a cell that is no average, or None unless each of its seeds has predictions."""
    samples = [sample for choice in cell.choices.values() if (sample := choice.sample())]
    if not samples or len(samples) < len(cell.choices):
        return None
    examples = next(iter(cell.choices.values())).trial.examples
    assert examples
    size = len(examples.info.classes)
    return Confusion(
        cell=cell,
        classes=examples.class_names(np.concatenate([each.predicted for each in samples])),
        totals=np.array([np.bincount(each.labels, minlength=size) for each in samples]),
        correct=np.array([np.bincount(each.labels, each.correct, size) for each in samples]),
        pairs=Counter(
            pair
            for each in samples
            for pair in zip(each.labels.tolist(), each.predicted.tolist(), strict=True)
        ),
    )


def class_sheets(confusions: Sequence[Confusion]) -> list[Sheet]:
    """Return a sheet for each target of one table, with each row's accuracy on each class."""
    sheets = []
    for (target, _), peers in group_by(
        confusions, lambda one: (one.cell.target, one.classes[: one.totals.shape[1]])
    ).items():
        lines = [
            [peers[0].classes[label], f"{size:.0f}", *(_accuracy(one, label) for one in peers)]
            for label, size in enumerate(peers[0].totals.mean(0))
            if size
        ]
        columns = ["Class", "Examples", *(one.cell.row.name for one in peers)]
        sheets.append(Sheet(title=str(target), headings=columns, rows=lines, notes=[]))
    return sheets


def _accuracy(confusion: Confusion, label: int) -> str:
    by_seed = zip(confusion.correct[:, label], confusion.totals[:, label], strict=True)
    return entry_text(mean_entry([100 * right / total for right, total in by_seed if total], "", 1))


@dataclass(frozen=True, kw_only=True)
class Matrix(Sheet):
    """A sheet whose entries, after each row's label, are percentages to be shaded."""


def confusion_sheet(confusion: Confusion) -> Sheet:
    """Return each true class's predictions in percent, or with many classes the commonest mistakes."""
    title, classes = str(confusion.cell.target), confusion.classes
    if len(classes) > MOST_CLASSES:
        lines = [[true, taken, f"{share:.0f}"] for true, taken, share in confusion.commonest(_LISTED)]
        return Sheet(title=title, headings=["Class", "Taken for", "% of the class"], rows=lines, notes=[])
    lines = [
        [classes[true], *(f"{confusion.share(true, taken):.0f}" for taken in range(len(classes)))]
        for true in np.flatnonzero(confusion.totals.any(0)).tolist()
    ]
    return Matrix(title=title, headings=["", *classes], rows=lines, notes=[])
