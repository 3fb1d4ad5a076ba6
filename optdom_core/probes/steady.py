"""The steady probe: squashed features, and the sum of two linear classifiers that err in different ways."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from .linear import LinearProbe, ProbeData
from .moments import Moments

# Values above this, in units of an example's root mean square, flatten. Smaller ones keep their ratios.
_KNEE = 0.5
# What is added to the within-class variance in every direction, as a share of those variances' mean.
_SHRINKAGE = 0.3


def squash(features: Tensor) -> Tensor:
    """Return the [n, width] features with their large values flattened by asinh, as rows of length 1.

    Each row depends on its own example alone. Exported models repeat this, so it must never change.
    """
    unit = nn.functional.normalize(features, dim=1)
    return nn.functional.normalize(unit.mul_(math.sqrt(features.shape[1]) / _KNEE).asinh_(), dim=1)


RESCALINGS: dict[str, Callable[[Tensor], Tensor]] = {"squash": squash, "unit": nn.functional.normalize}


def fit_steady_probes(
    trials: Sequence[ProbeData],
    classes: int,
    fit_usual: Callable[[Sequence[ProbeData]], list[LinearProbe]],
    *,
    variance: float = 1.0,
    zero_shot: LinearProbe | None = None,
) -> list[LinearProbe]:
    """Return for each trial the usual probe blended with a shrunk discriminant, and then with `zero_shot`.

    `fit_usual` sees the rows centred, and scaled to a total variance of `variance`. The probes that are
    returned take the rows as they were given.
    """
    moments = [Moments(data, classes) for data in trials]
    scales = [math.sqrt(variance / part.variance) for part in moments]
    standardised = [
        replace(data, z=(data.z - part.mean.to(data.z.dtype)).mul_(scale))
        for data, part, scale in zip(trials, moments, scales, strict=True)
    ]
    probes = []
    for usual, part, scale in zip(fit_usual(standardised), moments, scales, strict=True):
        probe = _blend(part, replace(usual, weight=usual.weight * scale), _discriminant(part))
        if zero_shot:
            probe = _blend(part, probe, _shifted(zero_shot, part.mean))
        probes.append(_shifted(probe, -part.mean))
    return probes


def _shifted(probe: LinearProbe, origin: Tensor) -> LinearProbe:
    """Return the same classifier, for rows from which `origin` has been subtracted."""
    return replace(probe, bias=probe.bias + probe.weight.double() @ origin)


def _discriminant(moments: Moments) -> LinearProbe:
    """Return the linear discriminant of centred rows, with equal priors because the target's are unknown."""
    means = moments.class_means
    # With one example a class there is no variance within them.
    spread = max(moments.within.trace, 1e-6 * moments.variance) / means.shape[1]
    weight = moments.within.solve(_SHRINKAGE * spread, means)
    return LinearProbe(weight, -(weight * means).sum(1) / 2)


def _blend(moments: Moments, usual: LinearProbe, other: LinearProbe) -> LinearProbe:
    """Return the sum of two probes, each scaled so that its scores have the same spread.

    A class with no training example is never predicted.
    """
    weight = torch.zeros_like(moments.class_means)
    bias = torch.full_like(moments.shares, -torch.inf).masked_fill(moments.seen, 0)
    for probe in (usual, other):
        # What all classes' scores share decides nothing, and so must not count towards the spread.
        slope, offset = (part[moments.seen].double() for part in (probe.weight, probe.bias))
        slope, offset = slope - slope.mean(0), offset - offset.mean()
        mean_square = (moments.total.along(slope) + offset.square()).mean()
        spread = mean_square.clamp_min(1e-30).sqrt()
        weight[moments.seen] += slope / spread
        bias[moments.seen] += offset / spread
    return LinearProbe(weight, bias, usual.chosen)
