"""The rescalings among which the auto probe blends. All are fitted on the training rows' columns."""

import torch
from torch import Tensor

from ..steady import squash

# No column is left more than this many times as large as the median one, nor magnified by over its root.
_MOST_UNEVEN = 10.0
_ROWS_AT_ONCE = 16384


def fit_columns(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [3, width] `columns` that `rescaled` takes, and [width] factors for its first part.

    Those factors turn standardised columns back into the features as they came, but for outsize columns.
    """
    parts = rows.split(_ROWS_AT_ONCE)
    mean = sum(part.double().sum(0) for part in parts) / torch.tensor(len(rows))
    variance = sum((part - mean).square().sum(0) for part in parts) / torch.tensor(len(rows))
    deviation, size = variance.sqrt(), (variance + mean.square()).sqrt()
    usual_deviation, usual_size = _median_above_zero(deviation), _median_above_zero(size)
    # A column that hardly varies in the sources may vary in the target, and would then drown the others.
    standardising = 1 / deviation.clamp_min(usual_deviation / _MOST_UNEVEN**0.5)
    columns = torch.stack([mean, standardising, 1 / size.clamp_min(_MOST_UNEVEN * usual_size)])
    return columns.to(rows.dtype), (1 / standardising).clamp_max(_MOST_UNEVEN * usual_deviation).to(
        rows.dtype
    )


def _median_above_zero(values: Tensor) -> float:
    return float(values[values > 0].median()) if (values > 0).any() else 1.0


def rescaled(features: Tensor, columns: Tensor) -> Tensor:
    """Return [n, 2 * width]: the features standardised, and then squashed once no column is outsize.

    Each row depends on its own example alone. Exported models repeat this, so it must never change.
    """
    mean, standardising, evening = columns.to(features)
    return torch.cat([(features - mean) * standardising, squash(features * evening)], 1)
