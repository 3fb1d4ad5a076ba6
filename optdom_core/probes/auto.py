"""The auto probe: a blend of linear classifiers, weighted by how each does on sources that it has not seen.

With a few sources that score is noisy, and picking the one best classifier does worse than blending.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .column_scales import fit_columns, rescaled
from .confidence import fit_temperature
from .linear import LinearProbe, ProbeData
from .ridges import Ridges

_RIDGES = (3.0, 0.3, 0.03)
# A classifier that trails another by this many standard errors gets 1 / e of its weight.
_LENIENCE = 3.0
# These two bound the cost. More sources than there are groups are held out several at a time.
_MOST_GROUPS, _MOST_SCORED = 3, 12_000


@dataclass(frozen=True, kw_only=True)
class AutoProbe(LinearProbe):
    """A probe whose weights are for `rescaled(z, columns)`."""

    columns: Tensor

    def _scores(self, z: Tensor) -> Tensor:
        return super()._scores(rescaled(z, self.columns))


class _Turn(NamedTuple):
    """The groups of sources to fit on, the classes that they have, and each source's rows to score on."""

    groups: tuple[int, ...]
    classes: Tensor
    scored: list[Tensor]


class _Family(NamedTuple):
    """Classifiers of one rescaling, with their [classifiers, classes, width + 1] weights on each union."""

    name: str
    # Which half of `rescaled` they read.
    half: int
    weights: dict[tuple[int, ...], Tensor]


def fit_auto_probe(
    data: ProbeData, domains: Tensor, classes: int, fit_usual: Callable[[ProbeData], LinearProbe]
) -> AutoProbe:
    """Return the blend. `domains` has each example's domain, and `fit_usual` fits the dataset's own probe."""
    sources = domains[data.train].unique()
    members = [sources[number::_MOST_GROUPS] for number in range(min(len(sources), _MOST_GROUPS))]
    groups = [
        replace(
            data, train=_among(data.train, domains, own), validation=_among(data.validation, domains, own)
        )
        for own in members
    ]
    turns, whole = _turns(groups, domains, classes), tuple(range(len(groups)))
    columns, as_they_came = fit_columns(data.z[data.train])
    scored = [rows for turn in turns for rows in turn.scored]
    truth = data.labels[torch.cat(scored)]
    shown = [rescaled(data.z[torch.cat(turn.scored)], columns).chunk(2, 1) for turn in turns]
    # Each source counts the same, whatever its size.
    shares = torch.cat([torch.full_like(rows, 1 / len(rows), dtype=torch.float64) for rows in scored])
    shares /= len(scored)

    unions = {whole, *(turn.groups for turn in turns)}
    families = [
        _usual(groups, unions, columns, fit_usual),
        *_closed_forms(groups, unions, columns, as_they_came, classes),
    ]
    accuracies, calibrated = [], []
    for family in families:
        by_turn = [
            _scores(own[family.half], family.weights[turn.groups], turn)
            for own, turn in zip(shown, turns, strict=True)
        ]
        for weights, parts in zip(family.weights[whole], zip(*by_turn, strict=True), strict=True):
            scores = torch.cat(parts)
            accuracies.append(shares @ (scores.argmax(1) == truth).double())
            calibrated.append((family, weights / fit_temperature(scores, truth)))

    weight = data.z.new_zeros(classes, 2, data.z.shape[1], dtype=torch.float64)
    unseen = torch.bincount(data.labels[data.train], minlength=classes) == 0
    bias = weight.new_zeros(classes).masked_fill(unseen, -torch.inf)
    chosen = {f"share_{family.name}": 0.0 for family in families}
    votes = _votes(torch.stack(accuracies), shares, [len(family.weights[whole]) for family, _ in calibrated])
    for vote, (family, weights) in zip(votes, calibrated, strict=True):
        weight[:, family.half] += vote * weights[:, :-1]
        bias += vote * weights[:, -1]
        chosen[f"share_{family.name}"] += vote
    return AutoProbe(weight.flatten(1), bias, chosen, columns=columns)


def _among(rows: Tensor, domains: Tensor, wanted: Tensor) -> Tensor:
    return rows[torch.isin(domains[rows], wanted)]


def _union(groups: Sequence[ProbeData], numbers: Sequence[int]) -> ProbeData:
    train, validation = (
        torch.cat([getattr(groups[at], split) for at in numbers]) for split in ("train", "validation")
    )
    return replace(groups[0], train=train, validation=validation)


def _turns(groups: Sequence[ProbeData], domains: Tensor, classes: int) -> list[_Turn]:
    """Return a turn for each group that can be held out. With under three, one more scores the out-splits."""
    every, labels = tuple(range(len(groups))), groups[0].labels
    most = max(1, _MOST_SCORED // len(domains[_union(groups, every).train].unique()))

    def turn(numbers: tuple[int, ...], held: Tensor) -> _Turn:
        seen = torch.bincount(labels[_union(groups, numbers).train], minlength=classes) > 0
        # A split's rows are in random order, so the first are a fair sample.
        return _Turn(numbers, seen, [_among(held, domains, each)[:most] for each in domains[held].unique()])

    turns = []
    for number, group in enumerate(groups if len(groups) > 1 else ()):
        others, held = every[:number] + every[number + 1 :], torch.cat([group.train, group.validation])
        known = labels[_union(groups, others).train].unique()
        # A class that the other sources lack would say nothing of any classifier.
        if len(known) > 1 and len(held := _among(held, labels, known)):
            turns.append(turn(others, held))
    return turns if len(turns) == _MOST_GROUPS else [*turns, turn(every, _union(groups, every).validation)]


def _usual(
    groups: Sequence[ProbeData],
    unions: set[tuple[int, ...]],
    columns: Tensor,
    fit_usual: Callable[[ProbeData], LinearProbe],
) -> _Family:
    """Return the usual probe itself, rewritten for the standardised columns."""
    (mean, standardising, _), weights = columns.double(), {}
    for union in unions:
        probe = fit_usual(_union(groups, union))
        slope, offset = probe.weight.double(), probe.bias.double().nan_to_num(neginf=0)
        weights[union] = torch.cat([slope / standardising, (offset + slope @ mean)[:, None]], 1)[None]
    return _Family("probe", 0, weights)


def _closed_forms(
    groups: Sequence[ProbeData],
    unions: set[tuple[int, ...]],
    columns: Tensor,
    as_they_came: Tensor,
    classes: int,
) -> Iterator[_Family]:
    """Yield the discriminants and least-squares classifiers of each rescaling."""
    data = _union(groups, range(len(groups)))
    halves, labels = rescaled(data.z[data.train], columns).chunk(2, 1), data.labels[data.train]
    places = torch.arange(len(labels), device=labels.device).split([len(group.train) for group in groups])
    unchanged = torch.ones_like(as_they_came)
    for name, half, factors in (
        ("plain", 0, as_they_came),
        ("standardised", 0, unchanged),
        ("squashed", 1, unchanged),
    ):
        ridges, with_bias = (
            Ridges(halves[half] * factors, labels, places, classes),
            nn.functional.pad(factors, (0, 1), value=1),
        )
        yield _Family(
            name, half, {union: ridges.fit(union, _RIDGES).flatten(0, 1) * with_bias for union in unions}
        )


def _scores(z: Tensor, weights: Tensor, turn: _Turn) -> Iterator[Tensor]:
    """Yield each classifier's scores for the turn's rows. A class that it has not seen comes last."""
    for own in weights.to(z.dtype):
        scores = torch.addmm(own[:, -1], z, own[:, :-1].T)
        yield scores.where(
            turn.classes, scores[:, turn.classes].amin(1, keepdim=True) - scores.std(correction=0)
        )


def _votes(accuracies: Tensor, shares: Tensor, family_sizes: list[int]) -> list[float]:
    """Return each classifier's weight in the blend. `shares` are the examples' in the accuracies."""
    best, inverse_count = accuracies.max(), shares.square().sum()
    # The second term keeps the error above 0 when nothing is wrong.
    error = ((best * (1 - best) + inverse_count) * inverse_count).sqrt()
    # Each family starts with the same weight, however many classifiers it has.
    sizes = accuracies.new_tensor(family_sizes)
    return (accuracies / (_LENIENCE * error) - sizes.log()).softmax(0).tolist()
