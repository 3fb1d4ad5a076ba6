"""Which of a trial's checkpoints keep their predictions: those that a selection rule could pick."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..schema.domains import Domains
from ..schema.records import Checkpoint
from ..schema.specs import RunSpec
from .metrics import ACCURACY, METRICS


def selecting_rows(rule: str, spec: RunSpec, data: Domains) -> list[np.ndarray]:
    """Return the rows by which a rule judges the trial, domain by domain."""
    splits = data.splits_of(spec)
    if rule == "validation-domain":
        return [splits.whole(spec.roles.validation)]
    return [splits.outside[name] for name in {"oracle": spec.held_out, "source": spec.sources}[rule]]


def thinned(checkpoints: Sequence[Checkpoint], spec: RunSpec, data: Domains) -> list[Checkpoint]:
    """Return the checkpoints, with predictions only where a rule could pick them. It reads no target.

    The last checkpoint and the most accurate keep every example. One that only another metric would pick
    loses the sources' in-splits, which no table reads, so that the trial stays near 8 bytes an example.
    """
    held = {point.step: point.predicted for point in checkpoints if point.predicted}
    if len(held) < 2:
        return list(checkpoints)
    # `max` gives the earliest of equals, as the rules do.
    whole = {checkpoints[-1].step, max(checkpoints, key=lambda point: point.source_accuracy(spec)).step}
    rules, partly = ["source"], set()
    if spec.roles.validation:
        whole.add(max(checkpoints, key=lambda point: point.validation_accuracy).step)
        rules.append("validation-domain")
    metrics = [metric for name, metric in METRICS.items() if name != ACCURACY and metric.suits(data)]
    for rule in rules:
        parts = selecting_rows(rule, spec, data)
        for metric in metrics:
            scores = {step: metric.sign * metric.over_domains(data, held[step], parts) for step in held}
            if known := [step for step in held if not math.isnan(scores[step])]:
                partly.add(max(known, key=scores.__getitem__))
    inside = data.splits_of(spec).inside
    trained_on = np.concatenate([inside[name] for name in spec.sources])
    kept = {step: held[step].without(trained_on) for step in partly - whole}
    kept |= {step: held[step] for step in whole}
    return [replace(point, predicted=kept.get(point.step)) for point in checkpoints]
