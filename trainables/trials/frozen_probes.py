"""A frozen trial's checkpoint: embed each example, fit the probe on the sources, and score each split."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optdom_core.models.model import Model
from optdom_core.probes.auto.blend import fit_auto_probe
from optdom_core.probes.confidence import as_kept
from optdom_core.probes.gda import fit_gda_probe
from optdom_core.probes.linear import (
    LinearProbe,
    ProbeData,
    fit_logistic_probe,
    fit_svm_probes,
    zero_shot_probe,
)
from optdom_core.probes.steady import RESCALINGS, fit_steady_probes
from optdom_core.protocols.frozen import probe_of
from optdom_core.protocols.rows import row_named
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.specs import RunSpec

from ..devices import Resident
from ..precision import FLOAT32, Arithmetic

_ROWS_AT_ONCE = {"cpu": 1024, "cuda": 65536}
# Past this, a squared norm overflows float32.
LARGEST_USABLE = 1e15


class Prober:
    """The loop's `Evaluate` for frozen trials. A model of None stands for the features themselves."""

    def __init__(
        self,
        specs: Sequence[RunSpec],
        data: Resident,
        models: Sequence[Any],
        arithmetic: Arithmetic = FLOAT32,
    ) -> None:
        self.models = models
        # The probe of each trial's last checkpoint, by the trial's number.
        self.probes: dict[int, LinearProbe] = {}
        self._specs, self._data, self._shortcuts = specs, data, arithmetic.shortcuts
        # Each probe is fitted on the sources' in-splits, and chosen on their out-splits.
        self._rows = [
            [
                data.tensor(np.concatenate([part[name] for name in spec.sources]))
                for part in (own.inside, own.outside)
            ]
            for spec, own in zip(specs, map(data.domains.splits_of, specs), strict=True)
        ]

    def __call__(self, step: int, trials: Sequence[int]) -> list[Checkpoint | None]:
        """Probe these trials, and return the checkpoint of each, or None where it has overflowed."""
        points: dict[int, Checkpoint] = {}
        for start in range(0, len(trials), size := _probes_at_once(self._data)):
            points |= self._probe_together(trials[start : start + size], step)
        return list(map(points.get, trials))

    def _probe_together(self, trials: Sequence[int], step: int) -> dict[int, Checkpoint]:
        usable = {trial: inputs for trial in trials if (inputs := self.probe_data(trial))}
        specs, points = [self._specs[trial] for trial in usable], {}
        probes = _fit_probes(specs, list(usable.values()), self._data, self._shortcuts) if usable else []
        for (trial, inputs), probe in zip(usable.items(), probes, strict=True):
            spec = self._specs[trial]
            # Only logistic regression's own scores are logits.
            if probe_of(spec) != "logistic" or row_named(spec.algorithm).classifier != "usual":
                probe = probe.calibrated(inputs)
            predicted = as_kept(probe.predictions(inputs.z))
            points[trial] = self._data.domains.score(spec, predicted, step, probe.chosen)
            self.probes[trial] = probe
        return points

    def probe_data(self, trial: int) -> ProbeData | None:
        """Return the trial's representation with its source rows, or None if it has overflowed."""
        spec, model, data = self._specs[trial], self.models[trial], self._data
        z = data.features if model is None else _embed(model, data.features)
        # Only the sources decide this, so that the target cannot sway which trials are selected.
        for name in spec.sources:
            low, high = torch.aminmax(z[data.domains.rows[name]])
            if not -LARGEST_USABLE < float(low) <= float(high) < LARGEST_USABLE:
                return None
        if rescaling := row_named(spec.algorithm).rescaling:
            z = RESCALINGS[rescaling](z)
        train, validation = self._rows[trial]
        return ProbeData(z=z, labels=data.labels, train=train, validation=validation)


def _embed(model: Model, features: Tensor) -> Tensor:
    z = torch.empty_like(features)
    size = _ROWS_AT_ONCE[features.device.type]
    for source, result in zip(features.split(size), z.split(size), strict=True):
        result.copy_(model.embed(source))
    return z


def _fit_probes(
    specs: Sequence[RunSpec], trials: Sequence[ProbeData], data: Resident, shortcuts: bool
) -> list[LinearProbe]:
    """Fit the probes of trials from one stack, which share a row and so a kind of probe."""
    first, zero_shot = specs[0], None
    row = row_named(first.algorithm)
    if row.needs_prompts:
        assert data.domains.prompts is not None, "the grid refuses zero-shot without prompts"
        zero_shot = zero_shot_probe(data.tensor(data.domains.prompts))
        if row.classifier == "zero-shot":
            return [zero_shot] * len(specs)
        if row.classifier == "gda":
            return [fit_gda_probe(trial, data.classes, zero_shot) for trial in trials]
    fit_usual = partial(_fit_usual, specs, classes=data.classes, shortcuts=shortcuts)
    if row.classifier == "usual":
        return fit_usual(trials)
    if row.classifier == "auto":
        return [_fit_auto(spec, trial, data, shortcuts) for spec, trial in zip(specs, trials, strict=True)]
    # The SVM's values of C suit rows of about unit length, and Adam's step suits values of about 1.
    variance = 1 if probe_of(first) == "svm" else data.features.shape[1]
    return fit_steady_probes(trials, data.classes, fit_usual, variance=variance, zero_shot=zero_shot)


def _fit_usual(
    specs: Sequence[RunSpec], trials: Sequence[ProbeData], classes: int, shortcuts: bool
) -> list[LinearProbe]:
    if probe_of(specs[0]) == "svm":
        return fit_svm_probes(trials, classes, shortcuts=shortcuts)
    return [
        fit_logistic_probe(trial, classes, seed=spec.stream("probe"))
        for spec, trial in zip(specs, trials, strict=True)
    ]


def _fit_auto(spec: RunSpec, trial: ProbeData, data: Resident, shortcuts: bool) -> LinearProbe:
    def fit_usual(inputs: ProbeData) -> LinearProbe:
        return _fit_usual([spec], [inputs], data.classes, shortcuts)[0]

    return fit_auto_probe(trial, data.tensor(data.domains.domain_numbers), data.classes, fit_usual)


def _probes_at_once(data: Resident) -> int:
    """Return how many probes to fit together. That keeps a GPU busy, and gains nothing on a CPU."""
    if data.device.type == "cpu":
        return 1
    # Each probe holds the representation, its training rows, and the solver's float32 and float64 copies.
    return max(1, 2**32 // (6 * data.features.nbytes))
