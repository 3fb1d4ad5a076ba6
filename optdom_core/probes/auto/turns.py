"""Holding out each source in turn: which rows a classifier is fitted on, and which score it."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..linear import ProbeData

# These two bound the cost. More sources than there are groups are held out several at a time.
_MOST_GROUPS, _MOST_SCORED = 3, 12_000
# The numbers of some groups of sources.
Union = tuple[int, ...]


class Turn(NamedTuple):
    """The groups to fit on, a mask of the classes that they have, and each source's rows to score on."""

    fitted: Union
    classes: Tensor
    scored: list[Tensor]


class HeldOutSources:
    """The sources in groups, with a turn for each group that can be held out.

    If under three can be, one more turn fits on all the groups and scores their out-splits.
    """

    def __init__(self, data: ProbeData, domains: Tensor, classes: int) -> None:
        self._domains, self._classes = domains, classes
        sources = domains[data.train].unique()
        self._most_rows = max(1, _MOST_SCORED // len(sources))
        self.groups = [
            replace(
                data, train=_among(data.train, domains, own), validation=_among(data.validation, domains, own)
            )
            for own in (sources[number::_MOST_GROUPS] for number in range(min(len(sources), _MOST_GROUPS)))
        ]
        self.whole: Union = tuple(range(len(self.groups)))
        self.turns = [turn for number in self.whole if (turn := self._holding_out(number))]
        if len(self.turns) < _MOST_GROUPS:
            self.turns.append(self._turn(self.whole, self.union(self.whole).validation))
        # Every union on which something is fitted.
        self.unions = {self.whole, *(turn.fitted for turn in self.turns)}

        scored = [rows for turn in self.turns for rows in turn.scored]
        # The labels of all the turns' rows, and each row's share in an accuracy. The sources count equally.
        self.truth = data.labels[torch.cat(scored)]
        shares = [torch.full_like(rows, 1 / len(rows), dtype=torch.float64) for rows in scored]
        self.shares = torch.cat(shares) / len(scored)

    def union(self, numbers: Union) -> ProbeData:
        """Return the rows of these groups together."""
        chosen = [self.groups[number] for number in numbers]
        train, validation = [each.train for each in chosen], [each.validation for each in chosen]
        return replace(chosen[0], train=torch.cat(train), validation=torch.cat(validation))

    def _holding_out(self, number: int) -> Turn | None:
        if not (others := self.whole[:number] + self.whole[number + 1 :]):
            return None
        group = self.groups[number]
        known = group.labels[self.union(others).train].unique()
        # A class that the other sources lack would say nothing of any classifier.
        held = _among(torch.cat([group.train, group.validation]), group.labels, known)
        return self._turn(others, held) if len(known) > 1 and len(held) else None

    def _turn(self, fitted: Union, held: Tensor) -> Turn:
        data, domains = self.union(fitted), self._domains
        seen = torch.bincount(data.labels[data.train], minlength=self._classes) > 0
        # A split's rows are in random order, so the first are a fair sample.
        return Turn(
            fitted, seen, [_among(held, domains, each)[: self._most_rows] for each in domains[held].unique()]
        )


def _among(rows: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    return rows[torch.isin(values[rows], wanted)]
