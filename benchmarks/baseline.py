"""One CAD trial as most people would write it: eager PyTorch, and LinearSVC for each C at each checkpoint.

It shares the splits, the schedule and the hyperparameters with optdom, and none of the fast paths.
"""

import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from torch import Tensor, nn

from optdom_core.probes.svm import C_VALUES
from optdom_core.protocols.frozen import Schedule
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import RunSpec


@dataclass(frozen=True)
class Probed:
    """The representation at one checkpoint, with the SVM for each C and the index of the best."""

    z: np.ndarray
    models: list[LinearSVC]
    best: int
    accuracy: dict[str, tuple[float, float]]


@dataclass
class BaselineTrial:
    """A baseline trial's probes, with the indices of its training and validation examples."""

    train: np.ndarray
    validation: np.ndarray
    checkpoints: list[Probed] = field(default_factory=list)
    probe_cpu_seconds: float = 0.0


def conditional_cad(z: Tensor, labels: Tensor, domains: Tensor, temperature: float) -> Tensor:
    """Return the conditional CAD penalty, computed on the whole [n, n] matrix of similarities."""
    same_label = (labels[:, None] == labels) & ~torch.eye(len(z), dtype=torch.bool, device=z.device)
    other_domain = same_label & (domains[:, None] != domains)
    anchors = other_domain.any(1)
    logits = (z @ z.T / temperature)[anchors]
    everyone = logits.masked_fill(~same_label[anchors], -torch.inf).logsumexp(1)
    others = logits.masked_fill(~other_domain[anchors], -torch.inf).logsumexp(1)
    return temperature / 0.07 * (everyone - others).mean()


def baseline_trial(
    spec: RunSpec, data: DomainSet, device: str = "cpu", *, last_probe_only: bool = False
) -> BaselineTrial:
    """Train the spec's head on `device`, and fit its probes on the CPU at each checkpoint, or at the last."""
    torch.manual_seed(spec.stream("weights"))
    hparams, splits = spec.hparams, data.split(spec.seed)
    schedule, batch_size = Schedule.of(hparams, data.info.sizes), int(hparams["batch_size"])
    features, labels = torch.tensor(data.features, device=device), torch.tensor(data.labels, device=device)
    width, hidden = features.shape[1], int(hparams["mlp_width"])
    dropout = nn.Dropout(float(hparams["mlp_dropout"]))
    mlp = nn.Sequential(nn.Linear(width, hidden), dropout, nn.ReLU(), nn.Linear(hidden, width)).to(device)
    classifier = nn.Linear(width, len(data.info.classes)).to(device)
    parameters = [*mlp.parameters(), *classifier.parameters()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=float(hparams["weight_decay"]))
    pools = [torch.tensor(splits.inside[name]) for name in spec.sources]
    domains = torch.arange(len(pools), device=device).repeat_interleave(batch_size)
    trial = BaselineTrial(
        train=torch.cat(pools).numpy(),
        validation=np.concatenate([splits.outside[name] for name in spec.sources]),
    )

    for step in range(schedule.steps):
        rate = schedule.learning_rate(step, peak=float(hparams["lr"]), warmup=bool(hparams["warmup"]))
        optimiser.param_groups[0]["lr"] = rate
        rows = torch.cat([pool[torch.randint(len(pool), (batch_size,))] for pool in pools]).to(device)
        z = features[rows] + mlp(features[rows])
        penalty = conditional_cad(z, labels[rows], domains, float(hparams["temperature"]))
        loss = nn.functional.cross_entropy(classifier(z), labels[rows]) + float(hparams["lmbda"]) * penalty
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step in ([max(schedule.checkpoints)] if last_probe_only else schedule.checkpoints):
            with torch.no_grad():
                embedded = (features + mlp.eval()(features)).cpu().numpy()
            mlp.train()
            started = time.process_time()
            trial.checkpoints.append(_probe(embedded, data, spec, trial))
            trial.probe_cpu_seconds += time.process_time() - started
    return trial


def _probe(z: np.ndarray, data: DomainSet, spec: RunSpec, trial: BaselineTrial) -> Probed:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = [LinearSVC(C=c).fit(z[trial.train], data.labels[trial.train]) for c in C_VALUES]
    best = int(
        np.argmax([model.score(z[trial.validation], data.labels[trial.validation]) for model in models])
    )
    correct, splits = models[best].predict(z) == data.labels, data.split(spec.seed)
    accuracy = {
        name: (correct[splits.inside[name]].mean(), correct[splits.outside[name]].mean())
        for name in spec.domains
    }
    return Probed(z, models, best, accuracy)
