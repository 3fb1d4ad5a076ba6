"""Plain Newton steps for the SVM, for many classes and trials at once."""

import torch
from torch import Tensor

from .svm_cpu import LapackRidge
from .svm_gpu import PaddedRidge

# The bytes that the Hessians may take on each kind of device.
MEMORY = {"cpu": 2**29, "cuda": 2**32}
# A problem is solved when what is left to gain is below this share of its objective.
TOLERANCE = 1e-5
MAX_STEPS = 1000
_FLOAT32_CONDITION = 2e6


def largest_float32_c(examples: Tensor) -> float:
    """Return the C up to which float32 can solve the linear systems of these [..., n, d] examples.

    Their condition number is at most 1 + 2 C trace(X'X).
    """
    largest_trace = float(torch.linalg.vector_norm(examples, dim=-1).double().square().sum(-1).max())
    return _FLOAT32_CONDITION / (2 * largest_trace)


class Newton:
    """Newton's method for many problems, each of which is one class of one trial.

    It keeps its weights, slacks and Hessians, so that each C starts from the solution for the last.
    """

    def __init__(self, examples: Tensor, signs: Tensor, weights: Tensor, batched: bool) -> None:
        self.dtype = examples.dtype
        self._signs = signs
        self._ridge = (
            PaddedRidge(examples, signs, memory=MEMORY[examples.device.type])
            if batched
            else LapackRidge(examples[0], signs)
        )
        self._weights = weights.clone()
        # The slack is 1 - y w.x, and 0 on padding.
        everything = torch.arange(len(signs), device=signs.device)
        self._slack = signs.abs() - signs * self._ridge.scores(everything, weights)

    def minimise(self, c: float) -> Tensor:
        """Return the [problems, width] weights that solve each problem at this C."""
        unsolved = torch.arange(len(self._signs), device=self._signs.device)
        for _ in range(MAX_STEPS):
            unsolved = unsolved[~self._step(unsolved, self._signs.new_full(unsolved.shape, c))]
            if not len(unsolved):
                return self._weights.clone()
        raise ArithmeticError(f"the SVM at C = {c:g} did not converge in {MAX_STEPS} steps")

    def _step(self, problems: Tensor, c: Tensor) -> Tensor:
        """Take one Newton step for each of the problems, and return a mask of those that are now solved."""
        weights, slack = self._weights[problems], self._slack[problems]
        inside = slack > 0
        direction = self._ridge.solve(problems, inside, 1 / (2 * c)) - weights
        gain = self._signs[problems] * self._ridge.scores(problems, direction)
        length = line_search(weights, direction, slack, gain, c)[:, None]
        new_weights, new_slack = weights + length * direction, slack - length * gain
        self._weights[problems], self._slack[problems] = new_weights, new_slack

        before, after = objective(weights, slack, c), objective(new_weights, new_slack, c)
        crossed = inside != (slack > gain)
        exact = ~crossed.any(1)
        # With many more examples inside the margin than dimensions, no single one matters much. The loss of
        # those that the full step takes across the margin then measures what is left to gain.
        left = c * ((slack - gain) * crossed).square().sum(1)
        close = (inside.sum(1) > 2 * weights.shape[1]) & (left <= TOLERANCE * after)
        stalled = before - after <= 4 * torch.finfo(self.dtype).eps * after
        return exact | close | stalled


def objective(weights: Tensor, slack: Tensor, c: Tensor) -> Tensor:
    """Return each problem's objective, from its [problems, d] weights and [problems, n] slacks."""
    return weights.square().sum(1) / 2 + c * slack.relu().square().sum(1)


def line_search(weights: Tensor, direction: Tensor, slack: Tensor, gain: Tensor, c: Tensor) -> Tensor:
    """Return each problem's best step length along its direction.

    The slope is piecewise linear and rises, so Newton's method within a bracket finds where it is 0.
    """
    along, norm = (weights * direction).sum(1), direction.square().sum(1)
    gain_squared = gain.square()
    length, low, high = torch.ones_like(c), torch.zeros_like(c), torch.full_like(c, torch.inf)
    for _ in range(60):
        hinge = torch.addcmul(slack, gain, length[:, None], value=-1).relu_()
        slope = along + length * norm - 2 * c * (hinge * gain).sum(1)
        curvature = norm + 2 * c * (hinge.sign_() * gain_squared).sum(1)
        low, high = torch.where(slope <= 0, length, low), torch.where(slope > 0, length, high)
        proposal = length - slope / curvature.clamp_min(torch.finfo(c.dtype).tiny)
        proposal = torch.where((low <= proposal) & (proposal <= high), proposal, (low + high) / 2)
        settled = (proposal - length).abs() <= 1e-3 * length + 1e-12
        length = proposal
        if settled.all():
            break
    return length
