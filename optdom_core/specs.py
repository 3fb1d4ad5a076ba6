"""What decides a trial's result, and what is known of its data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from .seeding import digest, seed_hash

# Raised when a change to training or probing alters results, so that old and new are never pooled.
PROTOCOL = 1

Value = bool | int | float | str


@dataclass(frozen=True, kw_only=True)
class DataInfo:
    """A dataset under one backbone, without its examples: enough to plan and check a grid."""

    name: str
    backbone: str
    fingerprint: str
    domains: tuple[str, ...]
    sizes: tuple[int, ...]
    classes: tuple[str, ...]
    classes_present: tuple[frozenset[int], ...]
    # The fingerprint of the class prompts' embeddings, where the backbone has a text tower.
    prompts: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One trial. It holds no path, device or worker count, so its id is the same everywhere."""

    dataset: str
    backbone: str
    data: str
    domains: tuple[str, ...]
    algorithm: str
    held_out: tuple[str, ...]
    seed: int
    draw: int
    hparams: dict[str, Value]
    # The hyperparameters that the user fixed. Trials that differ here are different table rows.
    settings: dict[str, Value] = field(default_factory=dict)
    protocol: int = PROTOCOL

    @cached_property
    def id(self) -> str:
        return digest(self.to_json())

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(domain for domain in self.domains if domain not in self.held_out)

    @property
    def name(self) -> str:
        cell = f"{self.dataset}/{self.algorithm}/{'+'.join(self.held_out)}"
        return f"{cell} seed {self.seed} draw {self.draw}"

    def stream(self, purpose: str) -> int:
        """The seed of one of this trial's random streams. It does not depend on any example."""
        return seed_hash(self.dataset, self.algorithm, *self.held_out, self.draw, self.seed, purpose)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        tuples: dict[str, Any] = {name: tuple(stored[name]) for name in ("domains", "held_out")}
        return cls(**stored | tuples)
