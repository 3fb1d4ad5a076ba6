"""Shrunk discriminants and least-squares classifiers in closed form, on any union of a few groups of rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_ROWS_AT_ONCE = 16384


class Ridges:
    """Each group's products are computed once, in float64, and serve every union that it is part of."""

    def __init__(self, z: Tensor, labels: Tensor, groups: Sequence[Tensor], classes: int) -> None:
        """`groups` has the row numbers of each group, in the [n, width] `z` and the [n] labels."""
        self._groups, self._classes, self._width = groups, classes, z.shape[1]
        every = torch.cat(list(groups))
        self._centre = z[every].mean(0).double()
        self._counts = [torch.bincount(labels[rows], minlength=classes).double() for rows in groups]
        self._sums, self._squares, self._products = [], [], []
        # With fewer rows than columns, the products of rows make the smaller system.
        self._is_wide = len(every) < self._width
        for rows in groups:
            sums, squares = self._centre.new_zeros(classes, self._width), 0.0
            products = self._centre.new_zeros((0, 0) if self._is_wide else (self._width, self._width))
            for part in rows.split(_ROWS_AT_ONCE):
                centred = z[part] - self._centre
                sums += nn.functional.one_hot(labels[part], classes).double().T @ centred
                squares += float(torch.linalg.vector_norm(centred)) ** 2
                if not self._is_wide:
                    products.addmm_(centred.T, centred)
            self._sums.append(sums)
            self._squares.append(squares)
            self._products.append(products)
        if self._is_wide:
            self._rows, self._labels = z[every] - self._centre, labels[every]
            self._kernel = self._rows @ self._rows.T

    def fit(self, groups: Sequence[int], ridges: Sequence[float]) -> Tensor:
        """Return the [2, ridges, classes, width + 1] weights of the discriminants, and of least squares.

        A ridge is added to the variance in every direction, as a share of the mean variance within classes.
        The discriminants have equal priors, and least squares has those of the rows. The bias comes last.
        """
        counts, sums = (
            torch.stack([each[at] for at in groups]).sum(0) for each in (self._counts, self._sums)
        )
        shares, means = counts / counts.sum(), sums / counts.clamp_min(1)[:, None]
        total = sum(self._squares[at] for at in groups) / float(counts.sum())
        # With one example a class there is no variance within them.
        within = max(total - float(shares @ means.square().sum(1)), 1e-6 * total) or 1.0
        mean, identity = shares @ means, torch.eye(self._classes).to(means)
        centred, found = means - mean, []
        for solved in self._solve(groups, counts, means, [ridge * within / self._width for ridge in ridges]):
            # Woodbury's identity takes the class means out of the second moments, and then puts them back.
            discriminant = torch.linalg.solve(identity - (solved @ means.T) * shares, solved)
            discriminant -= shares @ discriminant
            fitted = shares[:, None] * torch.linalg.solve(
                identity + (discriminant @ centred.T) * shares, discriminant
            )
            slopes = torch.stack([discriminant, fitted])
            offsets = torch.stack([-(discriminant * centred).sum(1) / 2, shares]) - slopes @ (
                mean + self._centre
            )
            found.append(torch.cat([slopes, offsets[..., None]], 2))
        return torch.stack(found, 1)

    def _solve(
        self, groups: Sequence[int], counts: Tensor, means: Tensor, shifts: Sequence[float]
    ) -> list[Tensor]:
        """Return for each shift the class means times the inverse of (second moments + shift I)."""
        if not self._is_wide:
            moments = torch.stack([self._products[at] for at in groups]).sum(0) / counts.sum()
            return [_shifted_solve(moments, shift, means.T).T for shift in shifts]
        places = torch.arange(len(self._rows), device=means.device).split(list(map(len, self._groups)))
        own = torch.cat([places[at] for at in groups])
        kernel, rows = self._kernel[own][:, own] / counts.sum(), self._rows[own]
        averaging = nn.functional.one_hot(self._labels[own], self._classes) / counts.clamp_min(1)
        return [_shifted_solve(kernel, shift, averaging).T @ rows for shift in shifts]


def _shifted_solve(matrix: Tensor, shift: float, targets: Tensor) -> Tensor:
    shifted = matrix.clone()
    shifted.diagonal().add_(shift)
    return torch.cholesky_solve(targets, torch.linalg.cholesky(shifted))
