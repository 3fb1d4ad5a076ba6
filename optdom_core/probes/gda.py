"""Zero-shot plus a Gaussian discriminant, or GDA (Wang et al., 2024)."""

import math

import torch

from .linear import LinearProbe, ProbeData, best_on_validation
from .moments import Moments

_ZERO_SHOT_SCALE = 100
# The authors try the discriminant's weight at the powers of ten from the first of these to the second.
_POWERS = (-4, 2)


def fit_gda_probe(data: ProbeData, classes: int, zero_shot: LinearProbe) -> LinearProbe:
    """Return the mix that does best on the validation rows, with the least discriminant in a tie.

    The rows of `data.z` must have length 1. A class with no training example is never predicted.
    """
    moments, count, width = Moments(data, classes), len(data.train), data.z.shape[1]
    means = moments.class_means + moments.mean
    # With one example a class there is no variance within them.
    ridge = max(moments.within.trace, 1e-6 * moments.variance) / max(1, count - 1)
    weight = moments.within.solve(ridge, means) * width / count
    bias = -(weight * means).sum(1) / 2 - math.log(classes)
    # The weights shrink as width / count, and the authors had few examples. So the range grows with them.
    highest = _POWERS[1] + max(0, math.floor(math.log10(count / width)))
    candidates = [
        LinearProbe(
            _ZERO_SHOT_SCALE * zero_shot.weight + alpha * weight,
            (alpha * bias).masked_fill(~moments.seen, -torch.inf),
            {"gda_alpha": alpha},
        )
        for alpha in (10.0**power for power in range(_POWERS[0], highest + 1))
    ]
    return best_on_validation(candidates, data)
