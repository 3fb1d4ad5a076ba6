"""One trial's outcome."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from .seeding import digest
from .specs import RunSpec

Status = Literal["done", "diverged", "failed"]


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """Accuracies are fractions, in the order of the spec's domains."""

    step: int
    in_accuracy: list[float]
    out_accuracy: list[float]
    # The losses, as means since the previous checkpoint, and the probe's own choices.
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Record:
    spec: RunSpec
    status: Status
    checkpoints: tuple[Checkpoint, ...] = ()
    error: str | None = None
    # Where, when and with what it ran. Nothing here takes part in a table.
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def outcome(self) -> str:
        """Equal for two runs of a trial exactly when all their numbers are."""
        return digest([self.status, [vars(checkpoint) for checkpoint in self.checkpoints]])

    @property
    def cause(self) -> str:
        """The error in one line; a traceback, if there is one, follows it in `error`."""
        return (self.error or "").partition("\n")[0]

    def to_json(self) -> dict[str, Any]:
        checkpoints = [vars(checkpoint) for checkpoint in self.checkpoints]
        return vars(self) | {"spec": self.spec.to_json(), "checkpoints": checkpoints}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        checkpoints = tuple(Checkpoint(**checkpoint) for checkpoint in stored["checkpoints"])
        parsed: dict[str, Any] = {"spec": RunSpec.from_json(stored["spec"]), "checkpoints": checkpoints}
        return cls(**stored | parsed)
