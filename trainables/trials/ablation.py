"""What the scientific and the bridge setting share: an encoder, its objective and its training."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optdom_core.algorithms.base import Algorithm, Loss, Task
from optdom_core.losses.objectives import SimCLR, SupCon
from optdom_core.models.model import Model, build_bottleneck, seeded_weights
from optdom_core.protocols.ablations import ABLATION_ROWS, AblationRow
from optdom_core.protocols.end_to_end import cosine_rate
from optdom_core.schema.domains import Domains, DomainSet
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.schema.seeding import seed_hash
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.batch import Batch
from optdom_core.tensors.noise import Noise

from ..precision import for_backbone
from ..training.augmentation import SIMCLR
from ..training.context import Context
from ..training.image_inputs import ImageInputs
from ..training.inputs import FeatureInputs, Inputs
from ..training.learner import ModelLearner
from ..training.loop import fit
from ..training.sampling import Sampler, resumable_course
from ..training.table_scaling import TableScaling
from .frozen_probes import LARGEST_USABLE

_ROWS_AT_ONCE = 128


class _Overflow(Exception):
    pass


class _Narrowed(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, narrow_width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.projection = nn.Linear(width, narrow_width)

    def forward(self, inputs: Tensor, noise: Noise | None = None) -> Tensor:
        return self.projection(self.encoder(inputs, noise))


class _AblationAlgorithm(Algorithm):
    def __init__(self, task: Task, row: AblationRow, fixed_domain: int) -> None:
        super().__init__(task)
        self.bottleneck = build_bottleneck(row.bottleneck, task)
        self.contrast: SimCLR | SupCon | None = None
        if row.augmentation:
            self.classifier.requires_grad_(False)
            self.contrast = (
                SimCLR()
                if row.needs_images
                else SupCon(augmentation=row.augmentation, fixed_domain=fixed_domain)
            )

    def forward(self, z: Tensor, batch: Batch) -> Loss:
        z, penalty = self.bottleneck(z, batch.labels, batch.domains, batch.bounds, batch.noise)
        if isinstance(self.contrast, SimCLR):
            task = self.contrast(*(views.flatten(0, 1) for views in self.by_domain(z).chunk(2, dim=1)))
        elif self.contrast:
            task = self.contrast(z, batch.labels, batch.domains, batch.noise)
        else:
            task = super().forward(z, batch)[0]
        loss = task + self.hparams.get("lmbda", 0.0) * penalty + self.bottleneck.auxiliary_loss()
        return loss, {"task": task, "bottleneck": penalty}

    def encode(self, z: Tensor) -> Tensor:
        return self.bottleneck.encode(z)


def population(spec: RunSpec, data: Domains, rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the rows, cut to `per_class` of each class in each domain. A seed's trials all get the same."""
    if not (most := int(spec.hparams["per_class"])):
        return rows
    kept = {}
    for number, (name, pool) in enumerate(rows.items()):
        pool = np.random.default_rng(seed_hash(spec.seed, number, "population")).permutation(pool)
        labels = data.labels[pool]
        kept[name] = np.sort(np.concatenate([pool[labels == label][:most] for label in np.unique(labels)]))
    return kept


def scored_pairs(spec: RunSpec) -> list[tuple[str, str]]:
    """Return the (source, target) pairs. A trial that leaves a target out is scored on that one alone."""
    return [pair for pair in permutations(spec.domains, 2) if pair[1] in (spec.held_out or spec.domains)]


def pair_metric(metric: str, spec: RunSpec, pair: tuple[str, str]) -> str:
    """Name a pair's metric by its domains' numbers, since their names may not be valid in MLflow."""
    return f"{metric}/{spec.domains.index(pair[0])}_to_{spec.domains.index(pair[1])}"


class Ablation:
    """One trial's model and course. It trains on `rows` of the spec's sources, and on nothing else."""

    def __init__(self, spec: RunSpec, data: Any, context: Context, rows: dict[str, np.ndarray]) -> None:
        self.spec, self.context, self.row = spec, context, ABLATION_ROWS[spec.algorithm]
        if isinstance(data, DomainSet) and data.columns:
            data = TableScaling.fit(data, np.concatenate([rows[name] for name in spec.sources])).apply(data)
        self.inputs: Inputs = (
            FeatureInputs(spec, data, context.device)
            if isinstance(data, DomainSet)
            else ImageInputs(data, int(spec.hparams["image_size"]), context.device)
        )
        if not isinstance(data, DomainSet):
            # These experiments measure small differences in a representation, so a CPU keeps to float32.
            context.arithmetic = for_backbone(context.asked_precision, spec, context.device, on_cpu=False)
        self.labels = torch.tensor(data.labels, device=context.device)
        self.classes = len(data.info.classes)
        self.model = self._build_model().to(context.device)

        hparams = spec.hparams
        # The target's size counts too, so that leaving it out changes nothing but the data.
        epoch = max(1, min(map(len, rows.values())) // int(hparams["batch_size"]))
        steps, every = epoch * int(hparams["epochs"]), epoch * int(hparams["checkpoint_epochs"])
        self.last_step, self.augmentation = steps - 1, SIMCLR if self.row.needs_images else None
        self._course = resumable_course(
            spec,
            self.inputs,
            self.sampler([rows[name] for name in spec.sources]),
            steps=steps,
            checkpoints={*range(every - 1, steps, every), self.last_step},
            augmentation=self.augmentation,
        )
        peak, decay = float(hparams["lr"]), float(hparams["weight_decay"])
        self.learner = ModelLearner(
            self.model,
            lambda parameters, _: torch.optim.Adam(parameters, weight_decay=decay, fused=True),
            seed=spec.stream("noise"),
            half=context.arithmetic.half,
            learning_rate=partial(cosine_rate, peak=peak, steps=steps),
        )

    def _build_model(self) -> Model:
        spec, hparams = self.spec, self.spec.hparams
        with seeded_weights(spec):
            encoder, width = self.inputs.encoder()
            if narrow_width := int(hparams["z_width"]):
                encoder, width = _Narrowed(encoder, width, narrow_width), narrow_width
            task = Task(width=width, classes=self.classes, domains=len(spec.sources), hparams=hparams)
            fixed_domain = spec.sources.index(str(hparams.get("fixed_domain", spec.sources[0])))
            return Model(encoder, _AblationAlgorithm(task, self.row, fixed_domain))

    def sampler(self, pools: Sequence[np.ndarray]) -> Sampler:
        """Return a sampler that repeats no example if it can help it. SimCLR takes half as many, twice."""
        views = 2 if self.row.needs_images else 1
        size = int(self.spec.hparams["batch_size"]) // views
        return lambda generator: np.stack(
            [np.tile(generator.choice(pool, size, replace=len(pool) < size), views) for pool in pools]
        )

    def embed(self, rows: dict[str, np.ndarray]) -> Tensor:
        """Return a representation with a row for each example of the dataset, filled at least at `rows`.

        It is in float32, since the probes would read half precision's rounding as signal.
        """
        wanted = np.concatenate(list(rows.values()))
        if len(wanted) == len(self.labels):
            z = self.inputs.map(self.model.embed)
        else:
            parts = np.array_split(wanted, math.ceil(len(wanted) / _ROWS_AT_ONCE))
            loaded = self.inputs.batches(((part, np.empty((len(part), 0))) for part in parts), None)
            embedded = torch.cat([self.model.embed(inputs) for inputs in loaded])
            z = embedded.new_zeros(len(self.labels), embedded.shape[1])
            z[wanted] = embedded
        if not z.abs().max() < LARGEST_USABLE:
            raise _Overflow
        return z

    def run(self, measure: Callable[[int], dict[str, float]]) -> list[Record]:
        """Train the model, and return the trial's record. `measure(step)` gives a checkpoint's metrics."""

        def evaluate(step: int, trials: Sequence[int]) -> list[Checkpoint]:
            if not all(map(math.isfinite, (metrics := measure(step)).values())):
                raise _Overflow
            return [Checkpoint.of_metrics(step, metrics)]

        try:
            return fit([self.spec], self._course, self.learner, evaluate, self.context)
        except _Overflow:
            # The earlier checkpoints hold no result, so the record keeps none.
            error, provenance = "the representation overflowed", self.context.provenance()
            return [Record(spec=self.spec, status="diverged", error=error, provenance=provenance)]
