"""A dataset's labels, splits and features, with all domains in one array."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from .columns import MOST_CATEGORIES, Column
from .predictions import Predicted
from .records import VALIDATION_ACCURACY, Checkpoint
from .seeding import OUT_FRACTION, split_domain
from .specs import DataInfo, RunSpec


@dataclass(frozen=True, kw_only=True)
class Splits:
    """The row numbers of each domain's in-split (`inside`) and out-split (`outside`), by domain name."""

    inside: dict[str, np.ndarray]
    outside: dict[str, np.ndarray]

    def whole(self, domain: str) -> np.ndarray:
        """Return the rows of both of a domain's splits."""
        return np.concatenate([self.inside[domain], self.outside[domain]])


@dataclass(frozen=True, kw_only=True, eq=False)
class Domains:
    """A dataset's description and labels. The domains' rows follow one another, as in `info.domains`."""

    info: DataInfo
    labels: np.ndarray

    @property
    def rows(self) -> dict[str, slice]:
        """Each domain's run of rows, by its name."""
        ends = accumulate(self.info.sizes)
        return {
            name: slice(end - size, end)
            for name, size, end in zip(self.info.domains, self.info.sizes, ends, strict=True)
        }

    @cached_property
    def domain_numbers(self) -> np.ndarray:
        """Each example's domain, as its place in `info.domains`."""
        return np.repeat(np.arange(len(self.info.sizes)), self.info.sizes)

    def split(self, seed: int, fraction: float = OUT_FRACTION) -> Splits:
        """Return DomainBed's split of each domain for this seed, as row numbers into the whole dataset."""
        splits = Splits(inside={}, outside={})
        for number, (name, rows) in enumerate(self.rows.items()):
            inside, outside = split_domain(
                rows.stop - rows.start, domain=number, seed=seed, fraction=fraction
            )
            splits.inside[name], splits.outside[name] = inside + rows.start, outside + rows.start
        return splits

    def splits_of(self, spec: RunSpec) -> Splits:
        """Return the splits that this trial uses."""
        return self.split(spec.seed, spec.roles.holdout_fraction)

    def score(
        self, spec: RunSpec, predicted: Predicted, step: int, metrics: dict[str, float] | None = None
    ) -> Checkpoint:
        """Return the checkpoint of a trial that made these predictions, with its accuracy on every split."""
        correct, splits, metrics = predicted.classes == self.labels, self.splits_of(spec), metrics or {}
        if validation := spec.roles.validation:
            metrics = metrics | {VALIDATION_ACCURACY: float(correct[self.rows[validation]].mean())}
        return Checkpoint(
            step=step,
            in_accuracy=[float(correct[rows].mean()) for rows in splits.inside.values()],
            out_accuracy=[float(correct[rows].mean()) for rows in splits.outside.values()],
            metrics=metrics,
            predicted=predicted,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class DomainSet(Domains):
    """A dataset with its [examples, width] frozen features."""

    features: np.ndarray
    # The [classes, width] embeddings of the class prompts, for zero-shot classification.
    prompts: np.ndarray | None = None
    # A table has these. `features` is then its cells in float64, from which each trial makes its own.
    columns: tuple[Column, ...] = ()
    # This is the coarsest precision in which optdom extracted any of the features.
    extracted_in: str = "float32"

    @property
    def width(self) -> int:
        """The number of features that a trial sees. For a table, it is the most that any trial may."""
        counts = [min(MOST_CATEGORIES, len(column.categories) or 1) for column in self.columns]
        return sum(counts) or self.features.shape[1]


def array_digest(array: np.ndarray) -> str:
    """Return a short, stable hash of the array's type, shape and values."""
    hashed = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hashed.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()[:20]
