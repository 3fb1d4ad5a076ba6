"""A trial that trains each of a seed's draws in turn, and makes one model of them: DiWA and EoA.

Until that model is finished, it reads nothing but the sources.
"""

import copy
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import nn

from optdom_core.averaging.base import Weights, copied, trained_weights
from optdom_core.averaging.diwa import mean_of_runs
from optdom_core.protocols.end_to_end import run_within
from optdom_core.protocols.leading_rows import MEMBERS
from optdom_core.protocols.row import Combining
from optdom_core.protocols.rows import row_named
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.schema.specs import RunSpec

from ..backbones.trainable import SideBySide
from ..sources.trainable_images import ImageDomains
from ..training.context import Context
from ..training.inputs import Inputs
from ..training.learner import ModelLearner
from ..training.loop import Progress, fit
from .network_run import prepare, probed_classifier, scorer
from .stages import Stages


def best_of_run(spec: RunSpec, data: ImageDomains, start: Weights | None, context: Context) -> dict[str, Any]:
    """Train one member, and return the `weights`, `accuracy` and `step` that source validation picks.

    The result is empty if the run diverges, since a table would not pick such a trial either.
    """
    course, learner, _ = prepare(spec, data, context.device, context.arithmetic, classifier=start)
    best = learner.memory

    def evaluate(step: int, trials: object) -> list[Checkpoint]:
        accuracy = fmean(right / size for right, size in learner.source_counts())
        if accuracy > best.get("accuracy", -1):
            best.update(accuracy=accuracy, step=step, weights=copied(trained_weights(learner.model), "cpu"))
        return [Checkpoint.of_metrics(step, {"source_accuracy": accuracy})]

    (record,) = fit([spec], course, learner, evaluate, context)
    return best if record.status == "done" else {}


def train_and_combine(
    spec: RunSpec, combining: Combining, data: ImageDomains, context: Context
) -> tuple[Record, ModelLearner, Inputs]:
    """Return the trial's record of one checkpoint, a learner with the combined model, and its inputs."""
    members = [run_within(spec, combining.member, draw) for draw in range(int(spec.hparams[MEMBERS]))]
    stages = Stages(context)
    start = (
        probed_classifier(spec, data, stages) if row_named(combining.member).network.probes_first else None
    )
    runs = [
        stages.result_of(f"draw-{each.draw}", partial(best_of_run, each, data, start)) for each in members
    ]
    best_first = sorted(filter(None, runs), key=lambda run: -run["accuracy"])

    course, learner, inputs = prepare(members[0], data, context.device, context.arithmetic)
    learner.model.average, trial, last = None, Progress(spec), course.steps - 1
    if best_first:
        with learner.evaluating():
            used = _combine(learner, [run["weights"] for run in best_first], combining)
            (point,) = scorer(spec, data, learner, inputs)(last, [0])
        trial.add(last, point, {"members_used": used, "members_diverged": len(runs) - len(best_first)})
        context.watcher.evaluated(trial.checkpoints)
    else:
        trial.status, trial.error = "diverged", f"all {len(runs)} of its runs diverged"
    return trial.record(context.provenance()), learner, inputs


def _combine(learner: ModelLearner, runs: Sequence[Weights], combining: Combining) -> int:
    """Make the learner's model the combination of these runs, and return how many of them it uses."""
    model: Any = learner.model

    def pooled_accuracy(weights: Weights) -> float:
        model.load_state_dict(weights, strict=False)
        right, size = map(sum, zip(*learner.source_counts(), strict=True))
        return right / size

    if combining.by != "logits":
        mean, used = mean_of_runs(runs, pooled_accuracy if combining.by == "helpful-weights" else None)
        model.load_state_dict(mean, strict=False)
        return used
    networks, classifiers = [], []
    for weights in runs:
        model.load_state_dict(weights, strict=False)
        networks.append(copy.deepcopy(model.encoder.network))
        classifiers.append(copy.deepcopy(model.algorithm.classifier))
    # The mean of the members' logits is one linear layer on all their features, which a model file can hold.
    joined = model.algorithm.classifier
    joined.weight = nn.Parameter(torch.cat([each.weight for each in classifiers], 1) / len(runs))
    joined.bias = nn.Parameter(torch.stack([each.bias for each in classifiers]).mean(0))
    model.encoder.network = SideBySide(networks)
    return len(runs)
