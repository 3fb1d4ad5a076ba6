"""A dataset's labels, splits and features, with all domains in one array."""

import hashlib
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from .columns import MOST_CATEGORIES, Column
from .records import Checkpoint
from .seeding import split_domain
from .specs import DataInfo


@dataclass(frozen=True, kw_only=True)
class Splits:
    """The row numbers of each domain's in-split (`inside`) and out-split (`outside`), by domain name."""

    inside: dict[str, np.ndarray]
    outside: dict[str, np.ndarray]

    def score(self, correct: np.ndarray, step: int, metrics: dict[str, float] | None = None) -> Checkpoint:
        """Return the accuracies on every split, given whether each example's prediction is right."""
        return Checkpoint(
            step=step,
            in_accuracy=[float(correct[rows].mean()) for rows in self.inside.values()],
            out_accuracy=[float(correct[rows].mean()) for rows in self.outside.values()],
            metrics=metrics or {},
        )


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

    def split(self, seed: int) -> Splits:
        """Return DomainBed's split of each domain for this seed, as row numbers into the whole dataset."""
        splits = Splits(inside={}, outside={})
        for number, (name, rows) in enumerate(self.rows.items()):
            inside, outside = split_domain(rows.stop - rows.start, domain=number, seed=seed)
            splits.inside[name], splits.outside[name] = inside + rows.start, outside + rows.start
        return splits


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
