"""The SVM at large values of C, by Newton's method with each class at its own pace.

There few examples cross the margin in a step, so one factor of a Hessian serves several steps. The passes
over all examples are bound by memory, and stay in float32 even where the linear systems need float64.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..tensors.products import thin_product
from .svm_changing_ridge import ChangingRidge
from .svm_newton import MAX_STEPS, MEMORY, TOLERANCE, largest_float32_c

# A class that needs more steps than this for one C may be held up by rounding, and goes on in float64.
_FLOAT32_STEPS = 10


def follow_path(examples: Tensor, signs: Tensor, start: Tensor, c_values: Sequence[float]) -> Tensor:
    """Return the [C, class, d] weights for [n, d] examples and [classes, n] signs, from weights nearby."""
    shared = _Shared(examples, c_values)
    # Each class keeps a Hessian and its factor, so classes are taken a few at a time when those are large.
    at_once = max(1, MEMORY["cpu"] // (8 * min(examples.shape) ** 2))
    parts = zip(signs.split(at_once), start.double().split(at_once), strict=True)
    return torch.cat([_follow_together(examples, shared, *part) for part in parts], dim=1)


class _Shared:
    """What every class's solver needs to know of the examples."""

    def __init__(self, examples: Tensor, c_values: Sequence[float]) -> None:
        self.rows, self.lengths = examples.numpy(), torch.linalg.vector_norm(examples, dim=1).numpy()
        self.c_values, self.float32_c = c_values, largest_float32_c(examples)
        self.kernel = None
        if len(examples) <= 2 * examples.shape[1]:
            precise = self.rows.astype(np.float64)
            self.kernel = precise @ precise.T


def _follow_together(examples: Tensor, shared: _Shared, signs: Tensor, start: Tensor) -> Tensor:
    unsolved = solvers = [_OneClass(shared, *own) for own in zip(signs.numpy(), start.numpy(), strict=True)]
    while unsolved:
        # One pass over the examples serves every class, whichever C it has reached.
        targets = torch.from_numpy(np.array([solver.target for solver in unsolved])).to(examples.dtype)
        for solver, scores in zip(unsolved, thin_product(examples, targets).numpy(), strict=True):
            solver.step(scores)
        unsolved = [solver for solver in unsolved if len(solver.path) < len(shared.c_values)]
    return torch.from_numpy(np.stack([solver.path for solver in solvers], axis=1))


class _OneClass:
    """One class against the rest. `path` holds its weights at each C that is solved."""

    def __init__(self, shared: _Shared, signs: np.ndarray, start: np.ndarray) -> None:
        self._shared, self._signs = shared, signs
        self._ridge = ChangingRidge(shared.rows, signs, shared.kernel, shared.rows.dtype)
        self._steps = 0
        self.path: list[np.ndarray] = []
        # The next step leads towards these weights. The first one only finds the slacks at the start.
        self.target = self._weights = start
        self._slack = np.empty(0)

    def step(self, scores: np.ndarray) -> None:
        """Move towards `target`, which gives the examples these [n] scores, and find the next target."""
        shared = self._shared
        reached, c = self._slack_at_target(scores), shared.c_values[len(self.path)]
        if not self._steps:
            self._slack = reached
        elif self._move(reached, c):
            self.path.append(self._weights)
            if len(self.path) == len(shared.c_values):
                return
            c, self._steps = shared.c_values[len(self.path)], 0
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise ArithmeticError(f"the SVM at C = {c:g} did not converge in {MAX_STEPS} steps")
        if self._ridge.dtype == np.float32 and (c > shared.float32_c or self._steps > _FLOAT32_STEPS):
            self._ridge = ChangingRidge(shared.rows, self._signs, shared.kernel, np.dtype(np.float64))
        self.target = self._ridge.solve(self._slack > 0, 1 / (2 * c)).astype(np.float64)

    def _move(self, reached: np.ndarray, c: float) -> bool:
        """Take one Newton step, given the slacks at its end, and return whether that solves the problem."""
        target, weights, slack, inside = self.target, self._weights, self._slack, self._slack > 0
        crossed, hinge = np.flatnonzero(inside != (reached > 0)), np.maximum(reached, 0)
        # The gradient at the target comes from the examples that crossed, and bounds what is left to gain.
        left = (2 * c * (np.abs(reached[crossed]) @ self._shared.lengths[crossed])) ** 2 / 2
        if np.count_nonzero(inside) > 2 * len(target):
            # No single one of so many examples matters much, so the loss of those that crossed measures it.
            left = min(left, c * (reached[crossed] @ reached[crossed]))
        if left <= TOLERANCE * (target @ target / 2 + c * (hinge @ hinge)):
            self._weights, self._slack = target, reached
            return True
        direction, gain = target - weights, slack - reached
        curvature = direction @ direction + 2 * c * ((gain * inside) @ gain)
        length = _line_search(curvature, slack[crossed], gain[crossed], c)
        self._weights, self._slack = weights + length * direction, slack - length * gain
        return False

    def _slack_at_target(self, scores: np.ndarray) -> np.ndarray:
        """Return 1 - y w.x, which is 0 on padding. Where rounding could turn its sign, it is in float64."""
        signs = self._signs
        slack = (np.abs(signs) - signs * scores).astype(np.float64)
        blur = 16 * np.finfo(scores.dtype).eps * np.linalg.norm(self.target)
        doubtful = np.flatnonzero(np.abs(slack) < blur * self._shared.lengths)
        slack[doubtful] = 1 - signs[doubtful] * (self._shared.rows[doubtful] @ self.target)
        return slack


def _line_search(curvature: float, slack: np.ndarray, gain: np.ndarray, c: float) -> float:
    """Return the best length of a Newton step, up to 1, from the examples that the full step takes across.

    Until the first of them crosses, the slope is `curvature` times (length - 1). Each then bends that line.
    """
    order = np.argsort(slack / gain)
    slack, gain = slack[order], gain[order]
    change = 2 * c * np.where(slack > 0, -gain, gain)
    offsets = np.cumsum(np.append(-curvature, -change * slack))
    curvatures = np.cumsum(np.append(curvature, change * gain))
    rising = np.flatnonzero(offsets + np.append(slack / gain, 1) * curvatures > 0)
    return float(-offsets[rising[0]] / curvatures[rising[0]]) if len(rising) else 1.0
