"""The linear classifiers that score a representation. Each reads only the rows that it is handed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from .confidence import fit_temperature, predictions_of
from .svm import C_VALUES, fit_svm_path

_ROWS_AT_ONCE = 16384
# On usual features, float32's error in a score is below a tenth of this share of the scores' spread.
_TOLERATED_ROUNDING, _ROWS_CHECKED = 1e-4, 256
_BATCH_SIZE, _PATIENCE, _LEAST_GAIN = 512, 3, 5e-4


@dataclass(frozen=True, kw_only=True)
class ProbeData:
    """The [n, width] `z` and [n] labels of all examples, and the row numbers to fit and to validate on.

    Both sets of rows are from the source domains.
    """

    z: Tensor
    labels: Tensor
    train: Tensor
    validation: Tensor


@dataclass(frozen=True)
class LinearProbe:
    """A [classes, width] weight and a [classes] bias. `chosen` holds what validation chose, as metrics."""

    weight: Tensor
    bias: Tensor
    chosen: dict[str, float] = field(default_factory=dict)
    # True if the scores are small differences of large terms, and so must be summed in float64.
    precise: bool = False
    # The scores over this are the logits of the classes' probabilities.
    temperature: float = 1.0

    def predict(self, z: Tensor) -> Tensor:
        """Return the [n] classes with the highest scores for an [n, width] `z`."""
        return torch.cat([scores.argmax(1) for scores in self._scores_in_parts(z)])

    def predictions(self, z: Tensor) -> Tensor:
        """Return those classes with their log-odds, as `predictions_of` gives them."""
        return torch.cat([predictions_of(scores, self.temperature) for scores in self._scores_in_parts(z)])

    def calibrated(self, data: ProbeData) -> "LinearProbe":
        """Return this probe with the temperature that suits the validation rows. It predicts the same."""
        scores = torch.cat(list(self._scores_in_parts(data.z[data.validation])))
        return replace(self, temperature=fit_temperature(scores, data.labels[data.validation]))

    def checked_on(self, z: Tensor) -> "LinearProbe":
        """Return this probe, marked as `precise` if rounding blurs its scores for these rows."""
        sample, seen = z[:: 1 + len(z) // _ROWS_CHECKED], self.bias.isfinite()
        rough, exact = self._scores(sample)[:, seen], self._scores(sample.double())[:, seen]
        error, spread = (rough - exact).abs().median(), (exact - exact.median(0).values).abs().median()
        return replace(self, precise=bool(error > _TOLERATED_ROUNDING * spread))

    def _scores_in_parts(self, z: Tensor) -> Iterator[Tensor]:
        dtype = torch.float64 if self.precise else z.dtype
        return (self._scores(part.to(dtype)) for part in z.split(_ROWS_AT_ONCE))

    def _scores(self, z: Tensor) -> Tensor:
        return torch.addmm(self.bias.to(z.dtype), z, self.weight.to(z.dtype).T)


def best_on_validation(candidates: Sequence[LinearProbe], data: ProbeData) -> LinearProbe:
    """Return the probe that is right on the most validation rows, or the first of equals."""
    z, truth = data.z[data.validation], data.labels[data.validation]
    checked = [probe.checked_on(z) for probe in candidates]
    correct = torch.stack([(probe.predict(z) == truth).sum() for probe in checked]).tolist()
    return checked[correct.index(max(correct))]


def fit_svm_probes(trials: Sequence[ProbeData], classes: int, *, shortcuts: bool = True) -> list[LinearProbe]:
    """Return for each trial the SVM whose C does best on its validation rows. The smallest C wins a tie."""
    labels = [data.labels[data.train] for data in trials]
    paths = fit_svm_path([data.z[data.train] for data in trials], labels, classes, shortcuts=shortcuts)
    probes = []
    for data, seen, path in zip(trials, labels, paths, strict=True):
        # A class that no source domain has is never predicted, as in scikit-learn.
        path[:, torch.bincount(seen, minlength=classes) == 0, -1] = -torch.inf
        candidates = [
            LinearProbe(weights[:, :-1], weights[:, -1], {"probe_c": c})
            for c, weights in zip(C_VALUES, path, strict=True)
        ]
        probes.append(best_on_validation(candidates, data))
    return probes


@torch.enable_grad()
def fit_logistic_probe(
    data: ProbeData,
    classes: int,
    *,
    seed: int,
    lr: float = 5e-4,
    weight_decay: float = 0.0,
    reduction: str = "mean",
) -> LinearProbe:
    """Fit logistic regression by Adam from zero weights, and return its best epoch's probe.

    An epoch becomes the best if it raises the validation accuracy by `_LEAST_GAIN`. Training stops after
    `_PATIENCE` epochs without a new best.
    """
    weight = data.z.new_zeros(classes, data.z.shape[1], requires_grad=True)
    bias = data.z.new_zeros(classes, requires_grad=True)
    optimiser = torch.optim.Adam([weight, bias], lr=lr, weight_decay=weight_decay, fused=True)
    shuffler = torch.Generator().manual_seed(seed)
    z, truth = data.z[data.validation], data.labels[data.validation]
    best_accuracy, best_epoch, epoch = -1.0, 0, 0
    while epoch - best_epoch < _PATIENCE:
        epoch += 1
        order = torch.randperm(len(data.train), generator=shuffler).to(data.z.device)
        for rows in data.train[order].split(_BATCH_SIZE):
            logits = nn.functional.linear(data.z.index_select(0, rows), weight, bias)
            nn.functional.cross_entropy(logits, data.labels[rows], reduction=reduction).backward()
            optimiser.step()
            optimiser.zero_grad()
        probe = LinearProbe(weight.detach().clone(), bias.detach().clone(), {"probe_epochs": epoch})
        accuracy = int((probe.predict(z) == truth).sum()) / len(truth)
        if accuracy >= best_accuracy + _LEAST_GAIN:
            best, best_accuracy, best_epoch = probe, accuracy, epoch
    return best


def zero_shot_probe(prompts: Tensor) -> LinearProbe:
    """Return the probe that picks the nearest of the [classes, width] prompts by cosine similarity.

    An image's own norm scales all its scores alike, so the images need no normalising.
    """
    return LinearProbe(nn.functional.normalize(prompts, dim=1), prompts.new_zeros(len(prompts)))
