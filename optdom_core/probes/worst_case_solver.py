"""Weighted multinomial logistic regression, by a primal-dual interior-point method.

With weights as unequal as 1 and 1e-5, L-BFGS stops once the heavy examples are fitted, wherever the light
ones have got to. Newton's method stalls where logits reach the thousands, because the loss is then nearly
piecewise linear. So each example gets probabilities q and slacks s of its own, and
Mehrotra's predictor and corrector follow these equations as mu falls to 0, where q is the logits' softmax:

    the sum over examples of weight (q - onehot) x = 0        logits - ln q + s is the same for every class
    weight q s = mu                                           the sum of q over classes = 1

Tensors are float64 and [classes, n]: sums over a few long rows are far quicker than over many short ones.
"""

import torch
from torch import Tensor

from .span import Span, is_wide

_MAX_STEPS = 300
# float32 inputs hold nothing but rounding in a direction this much weaker than their norm.
_WEAKEST_DIRECTION = 1e-6
# Separable examples have no minimiser. A ridge that costs the allowed gap at this norm keeps them finite.
_FREE_NORM = 1e3
# The share of the way to q = 0 or s = 0 that a step may go.
_REACH = 0.99
_PRODUCTS_BYTES = 2**28


def whiten(z: Tensor) -> Tensor:
    """Return [n, 1 + rank] inputs that span what the [n, width] `z` and a bias span.

    The first column is constant, and the others are uncorrelated and have variance 1.
    """
    z = Span(z).coordinates if is_wide(*z.shape) else z.double()
    centred = z - z.mean(0)
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(z))
    kept = variances > _WEAKEST_DIRECTION**2 * z.square().sum(1).mean()
    return torch.cat([z.new_ones(len(z), 1), centred @ (directions[:, kept] / variances[kept].sqrt())], dim=1)


def fit_logits(inputs: Tensor, labels: Tensor, weights: Tensor, *, classes: int, gap: float) -> Tensor:
    """Return the [n, classes] logits, linear in `inputs`, that minimise the weighted loss to within `gap`.

    `inputs` comes from `whiten`, and `labels` and `weights` are [n]. Raises ArithmeticError if it does not
    converge.
    """
    # The careful way rounds differently, so it comes second: a recorded result must still repeat exactly.
    for careful in (False, True):
        solver = _Solver(inputs, labels, weights, classes, ridge=2 * gap / _FREE_NORM**2)
        for _ in range(_MAX_STEPS):
            if solver.step(careful) <= gap:
                return solver.logits.T
    raise ArithmeticError(f"logistic regression did not converge in {_MAX_STEPS} steps")


class _Grams:
    """A function that gives X' diag(c) X for each row c of its argument.

    If they fit in memory, it keeps the products of all pairs of columns, so that a call is one matrix
    product.
    """

    def __init__(self, inputs: Tensor) -> None:
        self._inputs = inputs
        self._products: Tensor | None = None
        count, width = inputs.shape
        if 4 * count * width**2 <= _PRODUCTS_BYTES:
            rows, columns = torch.triu_indices(width, width, device=inputs.device)
            self._places = rows.new_empty(width, width)
            self._places[rows, columns] = self._places[columns, rows] = torch.arange(len(rows)).to(rows)
            by_column = inputs.T.contiguous()
            self._products = by_column[rows].mul_(by_column[columns])

    def __call__(self, scales: Tensor) -> Tensor:
        if self._products is None:
            return torch.stack([(self._inputs.T * scale) @ self._inputs for scale in scales])
        return (self._products @ scales.T).T[:, self._places]


class _Solver:
    """The state of the interior-point method.

    The last class's logit stays at 0, since adding one function to every logit changes nothing.
    """

    def __init__(self, inputs: Tensor, labels: Tensor, weights: Tensor, classes: int, ridge: float) -> None:
        self.inputs, self.weights, self.ridge, self.grams = inputs, weights, ridge, _Grams(inputs)
        self.truth = (torch.arange(classes, device=labels.device)[:, None] == labels).double()
        self.coefficients = inputs.new_zeros(classes, inputs.shape[1])
        self.logits = torch.zeros_like(self.truth)
        self.q = torch.full_like(self.truth, 1 / classes)
        self.s = (weights.max() / weights).expand_as(self.q)

    def step(self, careful: bool) -> float:
        """Take one step of the predictor and the corrector, and return the gap that is left.

        With logits in the millions, rounding in the heavy examples can outweigh the light ones, unless it is
        `careful`.
        """
        q, s = self.q, self.s
        stiffness, mismatch = q / (1 + s), self.logits - q.log()
        factor = self._factor_hessian(stiffness)

        def response(push: Tensor) -> Tensor:
            if careful:
                # Only differences between classes matter. With the stiffest at 0, nothing large cancels.
                push = push - push.gather(0, stiffness.argmax(0, keepdim=True))
            return stiffness * (push - (stiffness * push).sum(0) / stiffness.sum(0))

        def newton(aim: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
            """Return the changes in coefficients, q and s that would bring s to `aim` if q stood still."""
            push = mismatch + aim
            change = torch.zeros_like(self.coefficients)
            change[:-1] = -torch.cholesky_solve(self._gradient(response(push)), factor).view(len(q) - 1, -1)
            d_q = response(push + change @ self.inputs.T)
            return change, d_q, aim - s - s * d_q / q

        def length(d_q: Tensor, d_s: Tensor) -> float:
            return _REACH / max(_REACH, -float((d_q / q).min()), -float((d_s / s).min()))

        _, d_q, d_s = newton(0.0)
        reach, mu = length(d_q, d_s), (self.weights * q * s).mean()
        predicted = (self.weights * (q + reach * d_q) * (s + reach * d_s)).mean()
        change, d_q, d_s = newton((mu * (predicted / mu) ** 3 / self.weights - d_q * d_s) / q)
        reach = length(d_q, d_s)
        self.coefficients, self.q, self.s = (
            self.coefficients + reach * change,
            q + reach * d_q,
            s + reach * d_s,
        )
        self.logits = self.coefficients @ self.inputs.T
        return self._gap(factor)

    def _gap(self, factor: Tensor) -> float:
        """Return the loss minus the dual's value at q, plus the Newton decrement of the gradient left."""
        log_p = self.logits.log_softmax(0)
        divergence = (self.q * (self.q.log() - log_p - 1) + log_p.exp()).sum(0) @ self.weights
        left = torch.linalg.solve_triangular(factor, self._gradient(0.0), upper=False)
        return float(divergence + left.square().sum())

    def _gradient(self, d_q: Tensor | float) -> Tensor:
        pull = self.ridge * (self.coefficients - self.coefficients.mean(0))
        return ((self.weights * (self.q - self.truth + d_q)) @ self.inputs + pull)[:-1].reshape(-1, 1)

    def _factor_hessian(self, stiffness: Tensor) -> Tensor:
        """Return the Cholesky factor of the Hessian in the coefficients of all classes but the last.

        It is summed over pairs of classes, so that nothing cancels however close to 1 a probability is.
        """
        classes, width = self.coefficients.shape
        a, b = torch.triu_indices(classes, classes, 1, device=stiffness.device)
        blocks = self.grams(stiffness[a] * stiffness[b] * (self.weights / stiffness.sum(0)))
        blocks.diagonal(dim1=1, dim2=2).add_(self.ridge / classes)
        hessian = blocks.new_zeros(classes, classes, width, width)
        hessian[a, b] = hessian[b, a] = -blocks
        hessian.diagonal().copy_(-hessian.sum(1).permute(1, 2, 0))
        free = hessian[:-1, :-1].transpose(1, 2).reshape((classes - 1) * width, -1)
        # Rounding can leave a flat direction slightly curved the wrong way.
        for power in range(-15, 0, 2):
            free.diagonal().mul_(1 + 10.0**power)
            factor, failed = torch.linalg.cholesky_ex(free)
            if not failed:
                return factor
        raise ArithmeticError("logistic regression met a Hessian that is not finite")
