"""The means and covariances of a probe's training rows, from which discriminants are made."""

import math

import torch
from torch import Tensor, nn

from .linear import ProbeData
from .span import is_wide

_ROWS_AT_ONCE = 16384


class _CovarianceMatrix:
    """A covariance, held as its [width, width] matrix."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix
        self.trace = float(matrix.trace())

    def along(self, directions: Tensor) -> Tensor:
        """Return the variance of the product with each of the [k, width] directions."""
        return ((directions @ self._matrix) * directions).sum(1)

    def solve(self, shift: float, targets: Tensor) -> Tensor:
        """Return the [k, width] targets times the inverse of (covariance + shift I)."""
        shifted = self._matrix.clone()
        shifted.diagonal().add_(shift)
        return torch.linalg.solve(shifted, targets.T).T


class _CovarianceOfRows:
    """The same, held as the [n, width] centred rows themselves, for a width that is larger than n."""

    def __init__(self, centred: Tensor) -> None:
        self._rows = centred / math.sqrt(len(centred))
        self.trace = float(torch.linalg.vector_norm(self._rows)) ** 2

    def along(self, directions: Tensor) -> Tensor:
        """Return the variance of the product with each of the [k, width] directions."""
        return (directions @ self._rows.T).square().sum(1)

    def solve(self, shift: float, targets: Tensor) -> Tensor:
        """Return the [k, width] targets times the inverse of (covariance + shift I), as Woodbury gives it."""
        shares = _CovarianceMatrix(self._rows @ self._rows.T).solve(shift, targets @ self._rows.T)
        return (targets - shares @ self._rows) / shift


class Moments:
    """The training rows' means and covariances, in float64. `class_means` have `mean` subtracted."""

    total: _CovarianceMatrix | _CovarianceOfRows
    within: _CovarianceMatrix | _CovarianceOfRows

    def __init__(self, data: ProbeData, classes: int) -> None:
        width, labels = data.z.shape[1], data.labels[data.train]
        parts = data.train.split(_ROWS_AT_ONCE)
        sums = data.z.new_zeros(classes, width, dtype=torch.float64)
        for rows in parts:
            # A product is used because index_add_ sums in a varying order on a GPU.
            sums += nn.functional.one_hot(data.labels[rows], classes).double().T @ data.z[rows].double()
        counts = torch.bincount(labels, minlength=classes).double()
        self.seen, self.shares = counts > 0, counts / len(labels)
        self.mean = sums.sum(0) / len(labels)
        self.class_means = means = sums / counts.clamp_min(1)[:, None] - self.mean
        if is_wide(len(labels), width):
            centred = data.z[data.train].double().sub_(self.mean)
            self.total, self.within = _CovarianceOfRows(centred), _CovarianceOfRows(centred - means[labels])
        else:
            products = sums.new_zeros(width, width)
            for rows in parts:
                z = data.z[rows].double()
                products += z.T @ z
            total = products / len(labels) - self.mean.outer(self.mean)
            self.total = _CovarianceMatrix(total)
            self.within = _CovarianceMatrix(total - (means.T * self.shares) @ means)
        self.variance = max(self.total.trace, 1e-12)
