"""The accuracy to expect from a smaller random search, worked out from the draws that were run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..results.rows import RowTrials
from ..selection.cells import Cell
from ..selection.rules import select
from ..tables.layout import group_by
from .paired import finished_seeds

_MOST_POINTS = 100


@dataclass(frozen=True, kw_only=True)
class DrawCurve:
    """A row's expected target accuracy under one rule, as a function of the number of draws."""

    row: RowTrials
    rule: str
    # The numbers of draws at which the curve is evaluated.
    counts: list[int]
    # Accuracy in percent, averaged over the row's targets, with shape (seeds, counts).
    values: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """The mean over seeds, for each of `counts`."""
        return self.values.mean(axis=0)

    @property
    def stderr(self) -> np.ndarray | None:
        """The standard error over seeds, computed as for a cell, or None with one seed."""
        return self.values.std(axis=0) / np.sqrt(len(self.values)) if len(self.values) > 1 else None


def winning_chances(draws: int, taken: int) -> np.ndarray:
    """Return, for each of `draws` ranked best first, the chance that it wins a random subset of `taken`.

    Number i wins if it is taken and the others all come from the draws - 1 - i behind it, which is C(draws -
    1 - i, taken - 1) / C(draws, taken). Each chance follows from the one before.
    """
    ahead = np.arange(draws - 1)
    ratios = np.maximum(draws - taken - ahead, 0) / (draws - 1 - ahead)
    return taken / draws * np.concatenate([[1.0], np.cumprod(ratios)])


def _expected(row: RowTrials, rule: str, target: str, seed: int, chances: np.ndarray) -> np.ndarray:
    choices = [choice for draw in row.draws if (choice := select(row, rule, target, seed, [draw]))]
    choices.sort(key=lambda choice: (choice.score, choice.record.spec.draw), reverse=True)
    # A diverged draw uses up budget and never wins. Searches in which all diverged are left out.
    weights = chances[:, : len(choices)]
    return weights @ [100 * choice.accuracy for choice in choices] / weights.sum(axis=1)


def _curve(cells: list[Cell]) -> DrawCurve | None:
    row, rule, draws = cells[0].row, cells[0].rule, len(cells[0].row.draws)
    seeds = set.intersection(*(set(finished_seeds(cell)) & cell.values.keys() for cell in cells))
    if not seeds:
        return None
    spaced = np.geomspace(1, draws, _MOST_POINTS).round() if draws > _MOST_POINTS else range(1, draws + 1)
    counts = sorted(set(map(int, spaced)))
    chances = np.array([winning_chances(draws, taken) for taken in counts])
    values = [
        np.mean([_expected(row, rule, target, seed, chances) for target in row.targets], axis=0)
        for seed in sorted(seeds)
    ]
    return DrawCurve(row=row, rule=rule, counts=counts, values=np.array(values))


def draw_curves(cells: Sequence[Cell]) -> list[DrawCurve]:
    """Return a curve for each row and rule that has a complete seed.

    Only random search gets one, because an adaptive search's later draws depend on its earlier ones. A row
    that combines its draws has no result for fewer of them.
    """
    usable = (cell for cell in cells if cell.target is not None and cell.row.key.search == "random")
    groups = group_by(
        (cell for cell in usable if not cell.row.key.members), lambda cell: (cell.row.key, cell.rule)
    )
    return [curve for group in groups.values() if (curve := _curve(group))]
