"""The SVM at small values of C, by conjugate gradients for all classes at once.

There most examples are inside the margin, which makes Newton's Hessians dear. But the penalty also outweighs
the data in all but a few directions. With the Hessian inverted in those alone, a few passes over the examples
solve the problem.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..tensors.products import thin_product
from .svm_newton import TOLERANCE, line_search, objective

_DIRECTIONS = 32
# Each value of C takes about this many times the steps of the one before.
_GROWTH = 2.5


def descend(examples: Tensor, signs: Tensor, c_values: Sequence[float]) -> tuple[list[Tensor], Tensor]:
    """Solve the first values of C, for as long as that is cheaper than Newton's method.

    `examples` is [n, d] and `signs` [classes, n]. Returns the [classes, d] weights at each C that was solved,
    and the weights from which to go on.
    """
    solver, path, steps = _Descent(examples, signs), [], 0
    for c in c_values:
        worth = solver.steps_worth_taking()
        # Where it will not finish in time, a few steps still bring Newton's method a better start.
        most = 2 * worth if _GROWTH * steps <= worth else worth // 3
        if (taken := solver.minimise(c, most_steps=most)) is None:
            break
        path.append(solver.weights.clone())
        steps = taken
    return path, solver.weights


class _Descent:
    """Preconditioned conjugate gradients, with an exact line search. Each C starts from the last."""

    def __init__(self, examples: Tensor, signs: Tensor) -> None:
        self._examples, self._signs = examples, signs
        # Transposing in pieces that fit the cache is several times quicker.
        self._columns = torch.cat([part.T for part in examples.split(64)], dim=1)
        self.weights = examples.new_zeros(len(signs), examples.shape[1])
        # The slack is 1 - y w.x, and 0 on padding.
        self._slack = signs.abs()
        # Power iteration finds the directions in which the examples are longest. It only affects the speed.
        shape = examples.shape[1], min(_DIRECTIONS, *examples.shape)
        self._basis = torch.randn(shape, dtype=examples.dtype, generator=torch.Generator().manual_seed(0))
        for _ in range(2):
            along = thin_product(examples, self._basis.T)
            self._basis = torch.linalg.qr(thin_product(self._columns, along).T).Q
        self._along = thin_product(examples, self._basis.T).T.contiguous()
        across = torch.linalg.vector_norm(examples, dim=1).square() - self._along.square().sum(1)
        # This is each example's share of the curvature in a typical other direction.
        self._across = across.relu() / max(1, min(examples.shape) - _DIRECTIONS)

    def steps_worth_taking(self) -> int:
        """Return how many steps take as long as Newton's method would for the next C, by operations."""
        count, width = self._examples.shape
        inside = (self._slack > 0).sum(1).double()
        system = inside.clamp_max(width)
        newton = float((inside * system**2 + 2 * system**3).sum())
        # A product with few columns is bound by memory, and the line search costs as much as 100 features.
        return int(newton / (4 * count * (width + 100) * (len(inside) + 8)))

    def minimise(self, c: float, *, most_steps: int) -> int | None:
        """Move the weights to the solution at this C. Return the steps taken, or None if they ran out."""
        classes = torch.arange(len(self.weights))
        weights, slack, signs = self.weights, self._slack, self._signs
        last: list[Tensor] = []
        for step in range(most_steps):
            gradient = weights - 2 * c * thin_product(self._columns, signs * slack.relu())
            cs = weights.new_full((len(classes),), c)
            # The objective is 1-strongly convex, so |gradient|^2 / 2 bounds what is left to gain. A gradient
            # that is not finite counts as unsolved too.
            unsolved = ~(gradient.square().sum(1) / 2 <= TOLERANCE * objective(weights, slack, cs))
            if not unsolved.any():
                return step
            if not unsolved.all():
                kept = (each[unsolved] for each in (classes, weights, slack, signs, gradient, cs, *last))
                classes, weights, slack, signs, gradient, cs, *last = kept
            # The Hessian changes most in the first steps, while many examples cross the margin.
            if step in (0, 2):
                self._invert_hessians(classes, slack > 0, c)
            direction = -self._precondition(classes, gradient)
            if last:
                direction = _conjugate(direction, gradient, *last)
            gain = signs * thin_product(self._examples, direction)
            length = line_search(weights, direction, slack, gain, cs)[:, None]
            weights, slack = weights + length * direction, slack - length * gain
            self.weights[classes], self._slack[classes] = weights, slack
            last = [gradient, direction]
        return None

    def _invert_hessians(self, classes: Tensor, inside: Tensor, c: float) -> None:
        size = self._basis.shape[1]
        subsets = (self._along.index_select(0, mask.nonzero()[:, 0]) for mask in inside)
        grams = torch.stack([rows.T @ rows for rows in subsets])
        values, vectors = torch.linalg.eigh(grams)
        self._inverse = grams.new_empty(len(self.weights), size, size)
        self._inverse[classes] = (vectors / (1 + 2 * c * values.relu()[:, None])) @ vectors.mT
        self._curvature = grams.new_empty(len(self.weights), 1)
        self._curvature[classes] = 1 + 2 * c * (inside.to(grams.dtype) @ self._across)[:, None]

    def _precondition(self, classes: Tensor, gradient: Tensor) -> Tensor:
        along, curvature = gradient @ self._basis, self._curvature[classes]
        solved = (along[:, None] @ self._inverse[classes])[:, 0]
        return gradient / curvature + (solved - along / curvature) @ self._basis.T


def _conjugate(direction: Tensor, gradient: Tensor, last_gradient: Tensor, last_direction: Tensor) -> Tensor:
    """Return the direction after Hestenes and Stiefel's correction, or as it is where that leads uphill."""
    change = gradient - last_gradient
    share = (direction * change).sum(1, keepdim=True) / (last_direction * change).sum(1, keepdim=True)
    corrected = direction - share * last_direction
    return torch.where((corrected * gradient).sum(1, keepdim=True) < 0, corrected, direction)
