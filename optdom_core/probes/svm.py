"""LinearSVC's problem, solved along a path of C values.

For each class against the rest, with a constant feature for the bias:

    minimise |w|^2 / 2 + C * sum_i max(0, 1 - y_i w.x_i)^2

While the set of examples inside the margin stays the same this is a ridge regression on that set. So each
Newton step solves that regression, and moves towards its solution by an exact line search. A GPU does that
for many problems at once. A CPU leaves small C to `svm_descent`, and large C to `svm_one_class`.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .span import Span, is_wide
from .svm_descent import descend
from .svm_ill_scaled import fit_ill_scaled
from .svm_newton import MEMORY, Newton, largest_float32_c
from .svm_one_class import follow_path

C_VALUES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)

# The condition number is at most 1 + 2 C trace(X'X). Features that pass this limit at any C are ill-scaled.
_FLOAT64_CONDITION = 1e15
# So are those with a row or a column that is this many times as long as the median one.
_OUTLYING_ROW, _OUTLYING_COLUMN = 1e2, 1e4
# The solvers hold several numbers for each example and class, so they take this many classes at a time.
_MOST_CLASSES = 128


def fit_svm_path(
    features: Sequence[Tensor],
    labels: Sequence[Tensor],
    classes: int,
    c_values: Sequence[float] = C_VALUES,
    *,
    batched: bool | None = None,
    shortcuts: bool = True,
) -> Tensor:
    """Fit an SVM at each C to each trial's [n, width] features and [n] labels.

    Returns float64 weights [trial, C, class, width + 1], with the bias last. `c_values` must rise. `batched`
    pads the linear systems into batches, which is the default on a GPU. Without `shortcuts`, a CPU too takes
    only plain Newton steps, as it did for a record that names no precision. Raises ArithmeticError if a
    problem does not converge.
    """
    if batched is None:
        batched = features[0].device.type != "cpu"
    fit = partial(fit_svm_path, classes=classes, c_values=c_values, batched=batched, shortcuts=shortcuts)
    wide = any(is_wide(*rows.shape) for rows in features)
    ill_scaled = any(_is_ill_scaled(rows, c_values[-1]) for rows in features)
    if len(features) > 1 and (wide or ill_scaled or not batched):
        pairs = zip(features, labels, strict=True)
        return torch.cat([fit([x], [y]) for x, y in pairs])
    if wide and not ill_scaled:
        # The penalty keeps the weights within the examples' span, so the problem is solved there.
        span = Span(features[0])
        path = fit([span.coordinates], labels)
        return torch.cat([span.expand(path[..., :-1]), path[..., -1:]], dim=-1)

    examples, signs = _padded(features, labels, classes)
    if not ill_scaled:
        # If rounding defeats a solver all the same, the next one takes over.
        if shortcuts and not batched:
            with suppress(torch.linalg.LinAlgError, ArithmeticError):
                parts = [_fit_quickly(examples[0], part, c_values) for part in signs[0].split(_MOST_CLASSES)]
                return torch.cat(parts, dim=1)[None]
        trials, count, width = examples.shape
        # Each problem keeps a Hessian, so classes are taken a few at a time when those are large.
        at_once = max(1, MEMORY[examples.device.type] // (8 * trials * min(width, count) ** 2))
        with suppress(torch.linalg.LinAlgError, ArithmeticError):
            parts = [_fit_path(examples, part, c_values, batched) for part in signs.split(at_once, dim=1)]
            return torch.cat(parts, dim=2)
    paths = [
        fit_ill_scaled(x[: len(y)].cpu().double().numpy(), own[:, : len(y)].cpu().double().numpy(), c_values)
        for x, y, own in zip(examples, labels, signs, strict=True)
    ]
    return torch.from_numpy(np.stack(paths)).to(examples.device)


def _is_ill_scaled(rows: Tensor, largest_c: float) -> bool:
    squares = torch.linalg.vector_norm(rows, dim=1).double().square() + 1
    columns = torch.stack([part.square().sum(0) for part in rows.split(256)]).sum(0).sqrt()
    too_large = 2 * largest_c * squares.sum() > _FLOAT64_CONDITION
    outlying_row = squares.max() > _OUTLYING_ROW**2 * squares.median()
    outlying_column = columns.max() > _OUTLYING_COLUMN * columns[columns > 0].median()
    return bool(too_large | outlying_row | outlying_column)


def _padded(features: Sequence[Tensor], labels: Sequence[Tensor], classes: int) -> tuple[Tensor, Tensor]:
    """Return [trials, n, width + 1] examples and [trials, classes, n] signs, which both end in zeros."""
    count, width = max(map(len, features)) + 1, features[0].shape[1] + 1
    examples = features[0].new_zeros(len(features), count, width)
    signs = examples.new_zeros(len(features), classes, count)
    for trial, (rows, truth) in enumerate(zip(features, labels, strict=True)):
        examples[trial, : len(rows), :-1] = rows
        examples[trial, : len(rows), -1] = 1
        signs[trial, :, : len(rows)] = 2 * (truth == torch.arange(classes, device=rows.device)[:, None]) - 1
    return examples, signs


def _fit_quickly(examples: Tensor, signs: Tensor, c_values: Sequence[float]) -> Tensor:
    """Return one trial's [C, class, width + 1] weights, with each C left to the solver that suits it."""
    solved, start = descend(examples, signs, c_values)
    path = [weights.double()[None] for weights in solved]
    if rest := c_values[len(solved) :]:
        path.append(follow_path(examples, signs, start, rest))
    return torch.cat(path)


def _fit_path(examples: Tensor, signs: Tensor, c_values: Sequence[float], batched: bool) -> Tensor:
    trials, classes, _ = signs.shape
    signs = signs.flatten(0, 1)
    float32_c = largest_float32_c(examples)
    weights = examples.new_zeros(len(signs), examples.shape[2])
    path, solver = [], None
    for c in c_values:
        single = examples.dtype == torch.float32 and c <= float32_c
        dtype = torch.float32 if single else torch.float64
        if solver is None or solver.dtype != dtype:
            solver = Newton(examples.to(dtype), signs.to(dtype), weights.to(dtype), batched)
        try:
            weights = solver.minimise(c)
        except torch.linalg.LinAlgError:
            # Rounding piled up in a Hessian: sum it again, in float64.
            examples = examples.double()
            solver = Newton(examples, signs.double(), weights.double(), batched)
            weights = solver.minimise(c)
        path.append(weights.double().unflatten(0, (trials, classes)))
    return torch.stack(path, dim=1)
