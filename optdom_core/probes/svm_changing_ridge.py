"""One class's ridge regressions, on a subset of the examples that changes little from one to the next."""

import numpy as np
import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs


class ChangingRidge:
    """A solver that minimises |X_A w - y_A|^2 + ridge |w|^2 for a subset A, in the arithmetic of `dtype`.

    `examples` is [n, d] and `signs` [n]. `kernel` may hold the [n, n] products of the examples, which the
    classes share. Matrices are column-major, with the lower triangle filled.
    """

    def __init__(
        self, examples: np.ndarray, signs: np.ndarray, kernel: np.ndarray | None, dtype: np.dtype
    ) -> None:
        self._examples, self._signs, self.dtype, width = (
            examples,
            signs.astype(dtype),
            dtype,
            examples.shape[1],
        )
        self._kernel = kernel
        self._syrk, self._trsm, self._trsv = get_blas_funcs(("syrk", "trsm", "trsv"), dtype=dtype)
        self._potrf, self._gesv = get_lapack_funcs(("potrf", "gesv"), dtype=dtype)
        # These are X_A'X_A and X_A'y_A, for the subset in `_summed`. Wide features may never need the first.
        self._gram, self._moment = np.zeros((0, 0), dtype), np.zeros(width, dtype)
        self._summed = np.zeros(len(signs), bool)
        # These are the Cholesky factor L of those sums with the ridge in `_factored_at`, and L^-1 X_A'y_A.
        self._factor, self._half = self._gram, self._moment
        self._factored_at: float | None = None
        # These are L^-1 x for each example that has entered or left since, by its number.
        self._whitened: dict[int, np.ndarray] = {}

    def solve(self, subset: np.ndarray, ridge: float) -> np.ndarray:
        """Return the [d] weights for this [n] mask. Raises LinAlgError if rounding defeats the factor."""
        width, size = len(self._moment), np.count_nonzero(subset)
        if not size:
            return np.zeros(width)
        # A small subset is cheaper as a system in its examples than as one in the dimensions.
        if size <= (width // 2 if self._kernel is None else width):
            return self._solve_dual(np.flatnonzero(subset), ridge)
        moved = np.flatnonzero(subset != self._summed)
        if ridge == self._factored_at and 0 < len(moved) <= width // 5:
            return self._corrected(moved, entered=subset[moved])
        if not self._gram.size:
            self._gram, self._factor = (np.zeros((width, width), dtype=self.dtype).T for _ in range(2))
        for change, numbers in ((1, moved[subset[moved]]), (-1, moved[~subset[moved]])):
            if len(rows := self._rows(numbers)):
                self._syrk(change, rows.T, beta=1.0, c=self._gram, lower=1, overwrite_c=1)
                self._moment += change * (self._signs[numbers] @ rows)
        self._summed, self._factored_at, self._whitened = subset, ridge, {}
        self._factor[:] = self._gram
        self._half = self._trsv(self._factorise(self._factor, ridge), self._moment, lower=1)
        return self._backward(self._factor, self._half)

    def _solve_dual(self, numbers: np.ndarray, ridge: float) -> np.ndarray:
        rows = self._rows(numbers)
        if self._kernel is None:
            products = self._syrk(1.0, rows.T, trans=1, lower=1)
        else:
            places = numbers[:, None] * len(self._kernel) + numbers
            products = self._kernel.take(places).astype(self.dtype, copy=False).T
        factor = self._factorise(products, ridge)
        return self._backward(factor, self._trsv(factor, self._signs[numbers], lower=1)) @ rows

    def _corrected(self, moved: np.ndarray, entered: np.ndarray) -> np.ndarray:
        """Return the weights once a few examples have entered or left, by Woodbury's identity."""
        if new := [number for number in moved.tolist() if number not in self._whitened]:
            solved = self._trsm(1.0, self._factor, self._rows(np.array(new)).T, lower=1, overwrite_b=1)
            self._whitened.update(zip(new, solved.T, strict=True))
        rows = np.array([self._whitened[number] for number in moved.tolist()])
        system = rows @ rows.T
        system.flat[:: len(rows) + 1] += np.where(entered, 1, -1)
        *_, shares, failed_at = self._gesv(system, self._signs[moved] - rows @ self._half)
        if failed_at:
            raise torch.linalg.LinAlgError("the SVM's Hessian is singular")
        return self._backward(self._factor, self._half + shares @ rows)

    def _rows(self, numbers: np.ndarray) -> np.ndarray:
        return self._examples.take(numbers, 0).astype(self.dtype, copy=False)

    def _factorise(self, matrix: np.ndarray, ridge: float) -> np.ndarray:
        """Overwrite `matrix` with the Cholesky factor of matrix + ridge I, and return it."""
        matrix.flat[:: len(matrix) + 1] += ridge
        factor, failed_at = self._potrf(matrix, lower=1, clean=0, overwrite_a=1)
        if failed_at:
            raise torch.linalg.LinAlgError("the SVM's Hessian is not positive definite")
        return factor

    def _backward(self, factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return self._trsv(factor, vector, lower=1, trans=1)
