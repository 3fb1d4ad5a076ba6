"""One trial of the bridge setting: select the encoder by validation loss, then fit an SVM on each source."""

import copy
import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from optdom_core.probes.linear import ProbeData, fit_svm_probes
from optdom_core.schema.domains import Domains
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.batch import Batch
from optdom_core.tensors.noise import Noise

from ..training.augmentation import UNIFORMS
from ..training.context import Context
from .ablation import Ablation, pair_metric, population, scored_pairs

Rows = dict[str, np.ndarray]


def validation_loss(ablation: Ablation, validation: Rows) -> float:
    """Return the training loss on the trained domains' validation splits, on the same batches each time."""
    spec, device = ablation.spec, ablation.context.device
    pools = [validation[name] for name in spec.sources]
    sample, generator = ablation.sampler(pools), np.random.default_rng(spec.stream("validation"))
    count = math.ceil(fmean(map(len, pools)) / int(spec.hparams["batch_size"]))
    drawn = [sample(generator).ravel() for _ in range(count)]
    requests = [(rows, generator.random((len(rows), UNIFORMS))) for rows in drawn]
    domains = torch.arange(len(pools), device=device).repeat_interleave(len(drawn[0]) // len(pools))
    noise = Noise(torch.tensor(spec.stream("validation"), device=device))
    return fmean(
        float(ablation.model(Batch(inputs, ablation.labels[rows], domains, noise=noise))[0])
        for rows, inputs in zip(drawn, ablation.inputs.batches(requests, ablation.augmentation), strict=True)
    )


def score(
    spec: RunSpec,
    z: Tensor,
    labels: Tensor,
    classes: int,
    train: Rows,
    validation: Rows,
    *,
    shortcuts: bool = True,
) -> dict[str, float]:
    """Fit an SVM on each source domain, and return its accuracies on that domain and on each target.

    A source's accuracy is on its own validation split, which also chose the SVM's C.
    """
    correct = {}
    for source in spec.sources:
        fitted, checked = (torch.from_numpy(rows[source]).to(z.device) for rows in (train, validation))
        inputs = ProbeData(z=z, labels=labels, train=fitted, validation=checked)
        (probe,) = fit_svm_probes([inputs], classes, shortcuts=shortcuts)
        correct[source] = (probe.predict(z) == labels).cpu().numpy()
    pairs = {
        pair_metric("target_accuracy", spec, (source, target)): float(
            correct[source][validation[target]].mean()
        )
        for source, target in scored_pairs(spec)
    }
    own = fmean(correct[source][validation[source]].mean() for source in spec.sources)
    return {"source_accuracy": own, "target_accuracy": fmean(pairs.values()), **pairs}


def run(specs: Sequence[RunSpec], data: Domains, context: Context) -> list[Record]:
    """Run a job of one trial. Its last checkpoint holds the scores of the encoder with the lowest loss."""
    (spec,) = specs
    splits = data.split(spec.seed)
    train, validation = population(spec, data, splits.inside), population(spec, data, splits.outside)
    ablation = Ablation(spec, data, context, train)
    best = ablation.learner.memory

    def measure(step: int) -> dict[str, float]:
        loss = validation_loss(ablation, validation)
        if not best or loss < best["loss"]:
            best.update(loss=loss, step=step, weights=copy.deepcopy(ablation.model.state_dict()))
        metrics = {"validation_loss": loss}
        if step == ablation.last_step:
            ablation.model.load_state_dict(best["weights"])
            z = ablation.embed(
                {name: np.concatenate([train[name], validation[name]]) for name in spec.domains}
            )
            shortcuts = context.arithmetic.shortcuts
            metrics |= score(
                spec, z, ablation.labels, ablation.classes, train, validation, shortcuts=shortcuts
            )
            metrics["selected_step"] = best["step"]
        return metrics

    return ablation.run(measure)
