"""The paper's protocol on frozen features: hyperparameter draws, step counts and the schedule."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..errors import UserError
from ..schema.seeding import OUT_FRACTION, out_split_size
from ..schema.specs import DataInfo, RunSpec, Value
from .rows import row_named
from .spaces import Choice, Space

# It gives a row's search space, from the names of the dataset, the backbone and the algorithm.
SpaceOf = Callable[[str, str, str], Space]
_MANY_CLASSES = ("OfficeHome", "DomainNet")
# For each backbone, CAD's weight on the other datasets and then its weight on DomainNet.
_CAD_WEIGHTS = {"clip-s": (1e-2, 1.0), "clip-l": (1e-2, 0.1), "dino": (0.1, 0.1)}
_WARMUP_EPOCHS = 10


def frozen_space(dataset: str, backbone: str, algorithm: str) -> Space:
    """Return the paper's search space for this row. A row that must train a backbone raises UserError."""
    if not (row := row_named(algorithm)).frozen:
        raise UserError(f"{algorithm} trains a pretrained backbone: run it with `optdom end-to-end`")
    if row.whole_method:
        return {**row.whole_method.space(dataset, frozen=True), **row.space_on(dataset)}
    if row.needs_prompts:
        return {}
    space: Space = {"probe": _usual_probe(dataset)}
    if row.trains:
        many_classes = dataset in _MANY_CLASSES
        epochs = 300 if dataset == "DomainNet" else 50
        space = {
            **space,
            "lr": Choice(3e-4, (1e-4, 3e-4, 1e-3, 3e-3)),
            "batch_size": Choice(256, (128, 256, 512)) if many_classes else Choice(64, (64, 128, 256)),
            "mlp_dropout": Choice(0.1, (0.0, 0.1, 0.5)),
            "warmup": Choice(False, (True, False)),
            "mlp_width": 1024,
            "weight_decay": 1e-5,
            "epochs": epochs,
            "checkpoint_epochs": epochs if many_classes else 5,
        }
    if row.bottleneck in ("cad", "conditional-cad"):
        weight = _CAD_WEIGHTS.get(backbone, (1e-2, 1e-2))[dataset == "DomainNet"]
        space = {**space, "lmbda": weight, "temperature": 0.05}
    return {**space, **row.space_on(dataset)}


def probe_of(spec: RunSpec) -> Value | None:
    """Return the kind of probe that a frozen trial fits, or None if it fits none."""
    row = row_named(spec.algorithm)
    if row.whole_method or row.classifier in ("zero-shot", "gda"):
        return None
    # A row with prompts has no hyperparameters, and takes the dataset's usual probe.
    return spec.hparams.get("probe", _usual_probe(spec.dataset))


def _usual_probe(dataset: str) -> str:
    return "logistic" if dataset == "DomainNet" else "svm"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """When a trial steps and evaluates. Steps count from 0."""

    epoch_steps: int
    epochs: int
    checkpoint_epochs: int

    @classmethod
    def of(
        cls, hparams: dict[str, Value], domain_sizes: Sequence[int], fraction: float = OUT_FRACTION
    ) -> Self:
        """Return a trial's schedule. As in DomainBed, an epoch is the smallest in-split of any domain."""
        smallest = min(size - out_split_size(size, fraction) for size in domain_sizes)
        return cls(
            epoch_steps=max(1, smallest // int(hparams["batch_size"])),
            epochs=int(hparams["epochs"]),
            checkpoint_epochs=int(hparams["checkpoint_epochs"]),
        )

    @classmethod
    def of_trial(cls, spec: RunSpec, info: DataInfo) -> Self:
        """Return the schedule of this trial on this data."""
        schedule = cls.of(spec.hparams, info.sizes, spec.roles.holdout_fraction)
        is_once = row_named(spec.algorithm).scored_once
        return replace(schedule, checkpoint_epochs=schedule.epochs) if is_once else schedule

    @property
    def steps(self) -> int:
        """The number of steps. As in DomainBed, it is one more than the epochs hold."""
        return self.epochs * self.epoch_steps + 1

    @property
    def checkpoints(self) -> list[int]:
        """The steps after which the trial is evaluated. The last step is always one."""
        every = self.checkpoint_epochs * self.epoch_steps
        return [*range(every, self.steps - 1, every), self.steps - 1]

    def learning_rate(self, step: int, *, peak: float, warmup: bool) -> float:
        """Return the rate at a step, on a cosine from `peak` to a thousandth of it.

        With `warmup`, a straight line from a fifth of `peak` leads into the cosine.
        """

        def cosine(at: int) -> float:
            return peak / 1000 + (peak - peak / 1000) * (1 + math.cos(math.pi * at / self.steps)) / 2

        ramp = min(_WARMUP_EPOCHS, self.epochs) * self.epoch_steps
        if warmup and step < ramp:
            return peak / 5 + (cosine(ramp) - peak / 5) * step / ramp
        return cosine(step)
