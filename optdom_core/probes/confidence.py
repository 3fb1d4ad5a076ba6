"""From a classifier's scores to the probability of the class that it predicts."""

import torch
from torch import Tensor

from ..schema.predictions import Predicted

_MOST_NEWTON_STEPS, _TOLERANCE = 50, 1e-6


def predictions_of(scores: Tensor, temperature: float = 1.0) -> Tensor:
    """Return for [n, classes] scores an [n, 2] tensor: the best class, and the log-odds of its softmax."""
    best = scores.argmax(1, keepdim=True)
    logits = (scores - scores.gather(1, best)).float() / temperature
    return torch.cat([best.float(), -logits.scatter(1, best, -torch.inf).logsumexp(1, keepdim=True)], 1)


def as_kept(predictions: Tensor) -> Predicted:
    """Return what `predictions_of` gave, in the form that a trial keeps."""
    return Predicted.of(*predictions.cpu().numpy().T)


def fit_temperature(scores: Tensor, labels: Tensor) -> float:
    """Return the T at which softmax(scores / T) gives these labels the least cross-entropy.

    As in Platt's scaling, each label is taken to be wrong with a chance of 1 / (n + 2). Otherwise a
    validation set without a mistake would make every prediction certain.
    """
    # A class that was never trained on scores minus infinity, at any temperature.
    seen = scores.isfinite().all(0)
    truth = torch.nn.functional.one_hot(labels, scores.shape[1])[seen[labels]][:, seen].double()
    scores = scores[seen[labels]][:, seen].double()
    scores = scores - scores.mean(1, keepdim=True)
    if not (scores.numel() and (spread := float(scores.square().mean().sqrt())) > 0):
        return 1.0
    scores, doubt = scores / spread, 1 / (len(scores) + 2)
    wanted = float(
        (scores * (truth * (1 - doubt) + (1 - truth) * doubt / (truth.shape[1] - 1))).sum(1).mean()
    )
    # The loss is convex in 1 / T. A Newton step that leaves the interval which is known to hold the optimum
    # gives way to halving that interval.
    low, high, sharpness = 0.0, torch.inf, 1.0
    for _ in range(_MOST_NEWTON_STEPS):
        chances = (sharpness * scores).softmax(1)
        expected = (chances * scores).sum(1)
        slope = float(expected.mean()) - wanted
        curvature = float(((chances * scores.square()).sum(1) - expected.square()).mean())
        low, high = (sharpness, high) if slope < 0 else (low, sharpness)
        proposed = sharpness - slope / max(curvature, 1e-12)
        if abs(proposed - sharpness) < _TOLERANCE * sharpness:
            break
        sharpness = proposed if low < proposed < high else (low + high) / 2
    return spread / sharpness
