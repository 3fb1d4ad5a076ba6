"""A blend of linear classifiers, weighted by how each does on sources that it has not seen.

With a few sources that score is noisy, and picking the one best classifier does worse than blending.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..confidence import fit_temperature
from ..linear import LinearProbe, ProbeData
from .column_scales import fit_columns, rescaled
from .ridges import Ridges
from .turns import HeldOutSources, Turn, Union

_RIDGES = (3.0, 0.3, 0.03)
# A classifier that trails another by this many standard errors gets 1 / e of its weight.
_LENIENCE = 3.0
# The two halves of what `rescaled` gives.
_STANDARDISED, _SQUASHED = 0, 1
FitUsual = Callable[[ProbeData], LinearProbe]


@dataclass(frozen=True, kw_only=True)
class AutoProbe(LinearProbe):
    """A probe whose weights are for `rescaled(z, columns)`."""

    columns: Tensor

    def _scores(self, z: Tensor) -> Tensor:
        return super()._scores(rescaled(z, self.columns))


class _Family(NamedTuple):
    """Classifiers that read one half, with their [classifiers, classes, width + 1] weights on each union."""

    name: str
    half: int
    weights: dict[Union, Tensor]


class _Candidate(NamedTuple):
    """One classifier as fitted on all the sources, at the temperature that suited the held-out ones."""

    family: _Family
    weights: Tensor
    accuracy: float


def fit_auto_probe(data: ProbeData, domains: Tensor, classes: int, fit_usual: FitUsual) -> AutoProbe:
    """Return the blend. `domains` has each example's domain, and `fit_usual` fits the dataset's own probe."""
    sources = HeldOutSources(data, domains, classes)
    columns, as_they_came = fit_columns(data.z[data.train])
    families = [_usual(sources, columns, fit_usual), *_closed_forms(sources, columns, as_they_came, classes)]
    shown = [rescaled(data.z[torch.cat(turn.scored)], columns).chunk(2, 1) for turn in sources.turns]
    candidates = [each for family in families for each in _judged(family, sources, shown)]

    weight = data.z.new_zeros(classes, 2, data.z.shape[1], dtype=torch.float64)
    unseen = torch.bincount(data.labels[data.train], minlength=classes) == 0
    bias = weight.new_zeros(classes).masked_fill(unseen, -torch.inf)
    chosen = {f"share_{family.name}": 0.0 for family in families}
    for vote, (family, weights, _) in zip(_votes(candidates, sources), candidates, strict=True):
        weight[:, family.half] += vote * weights[:, :-1]
        bias += vote * weights[:, -1]
        chosen[f"share_{family.name}"] += vote
    return AutoProbe(weight.flatten(1), bias, chosen, columns=columns)


def _usual(sources: HeldOutSources, columns: Tensor, fit_usual: FitUsual) -> _Family:
    """Return the usual probe itself, rewritten for the standardised columns."""
    (mean, standardising, _), weights = columns.double(), {}
    for union in sources.unions:
        probe = fit_usual(sources.union(union))
        slope, offset = probe.weight.double(), probe.bias.double().nan_to_num(neginf=0)
        weights[union] = torch.cat([slope / standardising, (offset + slope @ mean)[:, None]], 1)[None]
    return _Family("probe", _STANDARDISED, weights)


def _closed_forms(
    sources: HeldOutSources, columns: Tensor, as_they_came: Tensor, classes: int
) -> Iterator[_Family]:
    """Yield the discriminants and least-squares classifiers of each rescaling."""
    data = sources.union(sources.whole)
    halves, labels = rescaled(data.z[data.train], columns).chunk(2, 1), data.labels[data.train]
    groups = torch.arange(len(labels), device=labels.device).split(
        [len(each.train) for each in sources.groups]
    )
    unchanged = torch.ones_like(as_they_came)
    for name, half, factors in (
        ("plain", _STANDARDISED, as_they_came),
        ("standardised", _STANDARDISED, unchanged),
        ("squashed", _SQUASHED, unchanged),
    ):
        ridges = Ridges(halves[half] * factors, labels, groups, classes)
        with_bias = nn.functional.pad(factors, (0, 1), value=1)
        fits = {union: ridges.fit(union, _RIDGES).flatten(0, 1) * with_bias for union in sources.unions}
        yield _Family(name, half, fits)


def _judged(
    family: _Family, sources: HeldOutSources, shown: Sequence[Sequence[Tensor]]
) -> Iterator[_Candidate]:
    """Yield the family's classifiers. `shown` has both halves of each turn's rows."""
    for number, weights in enumerate(family.weights[sources.whole]):
        scores = torch.cat(
            [
                _scores(halves[family.half], family.weights[turn.fitted][number], turn)
                for halves, turn in zip(shown, sources.turns, strict=True)
            ]
        )
        accuracy = float(sources.shares @ (scores.argmax(1) == sources.truth).double())
        yield _Candidate(family, weights / fit_temperature(scores, sources.truth), accuracy)


def _scores(z: Tensor, weights: Tensor, turn: Turn) -> Tensor:
    """Return a classifier's scores for the turn's rows. A class that it has not seen comes last."""
    weights = weights.to(z.dtype)
    scores = torch.addmm(weights[:, -1], z, weights[:, :-1].T)
    below_all = scores[:, turn.classes].amin(1, keepdim=True) - scores.std(correction=0)
    return scores.where(turn.classes, below_all)


def _votes(candidates: Sequence[_Candidate], sources: HeldOutSources) -> list[float]:
    """Return each classifier's weight in the blend."""
    accuracies = torch.tensor([each.accuracy for each in candidates], dtype=torch.float64)
    best, inverse_count = accuracies.max(), float(sources.shares.square().sum())
    # The second term keeps the error above 0 when nothing is wrong.
    error = ((best * (1 - best) + inverse_count) * inverse_count).sqrt()
    # Each family starts with the same weight, however many classifiers it has.
    sizes = accuracies.new_tensor([len(each.family.weights[sources.whole]) for each in candidates])
    return (accuracies / (_LENIENCE * error) - sizes.log()).softmax(0).tolist()
