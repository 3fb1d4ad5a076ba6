"""One trial's outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal, Self

from .predictions import Predicted
from .seeding import digest
from .specs import RunSpec

Status = Literal["done", "pruned", "diverged", "failed"]
# This stands for the precision of a record that names none. A rerun then takes the arithmetic that wrote it.
UNRECORDED = "unrecorded"
# A trial with a validation domain has this among its metrics: the accuracy on all of that domain.
VALIDATION_ACCURACY = "validation_domain_accuracy"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A trial's scores at one step. Accuracies are fractions, in the order of the spec's domains."""

    step: int
    in_accuracy: list[float]
    out_accuracy: list[float]
    # The losses, as means since the previous checkpoint, and the probe's own choices.
    metrics: dict[str, float] = field(default_factory=dict)
    # A trial brings these to the store, which keeps them apart from its record.
    predicted: Predicted | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of_metrics(cls, step: int, metrics: dict[str, float]) -> Self:
        """Return a checkpoint of an experiment that has no accuracy for each domain."""
        return cls(step=step, in_accuracy=[], out_accuracy=[], metrics=metrics)

    def source_accuracy(self, spec: RunSpec) -> float:
        """Return the mean out-split accuracy of the source domains.

        Source validation, a search and pruning read nothing else, so none of them sees the target.
        """
        return fmean([self.out_accuracy[spec.domains.index(name)] for name in spec.sources])

    @property
    def validation_accuracy(self) -> float:
        """The accuracy on the whole validation domain, in a trial that has one."""
        return self.metrics[VALIDATION_ACCURACY]

    def to_json(self) -> dict[str, Any]:
        """Return the scores as plain data, without the predictions."""
        return {name: value for name, value in vars(self).items() if name != "predicted"}


def predictions_to_json(checkpoints: Sequence[Checkpoint]) -> dict[str, list[str]]:
    """Return the checkpoints' predictions as plain data, by step."""
    return {str(point.step): point.predicted.to_json() for point in checkpoints if point.predicted}


def with_predictions(checkpoints: Sequence[Checkpoint], stored: dict[str, list[str]]) -> list[Checkpoint]:
    """Return the checkpoints with the predictions that `predictions_to_json` turned into this data."""
    kept = {int(step): Predicted.from_json(text) for step, text in stored.items()}
    return [replace(point, predicted=kept.get(point.step)) for point in checkpoints]


def should_prune(spec: RunSpec, checkpoints: Sequence[Checkpoint]) -> bool:
    """Return whether the best source accuracy so far is below the spec's bar for the latest checkpoint."""
    if not 0 < len(checkpoints) <= len(spec.prune_below):
        return False
    return max(point.source_accuracy(spec) for point in checkpoints) < spec.prune_below[len(checkpoints) - 1]


@dataclass(frozen=True, kw_only=True)
class Record:
    """What became of one trial: its spec, its status, and its scores at each checkpoint."""

    spec: RunSpec
    status: Status
    checkpoints: tuple[Checkpoint, ...] = ()
    error: str | None = None
    # Where, when and with what it ran. Nothing here takes part in a table.
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def outcome(self) -> str:
        """A digest that is equal for two runs of a trial exactly when their status and numbers are."""
        return digest([self.status, [checkpoint.to_json() for checkpoint in self.checkpoints]])

    @property
    def precision(self) -> str:
        """The type in which the trial's encoder multiplied, or `UNRECORDED`."""
        return str(self.provenance.get("precision", UNRECORDED))

    @property
    def cause(self) -> str:
        """The error in one line; a traceback, if there is one, follows it in `error`."""
        return (self.error or "").partition("\n")[0]

    def to_json(self) -> dict[str, Any]:
        """Return the record as the plain data that the store writes."""
        checkpoints = [checkpoint.to_json() for checkpoint in self.checkpoints]
        return vars(self) | {"spec": self.spec.to_json(), "checkpoints": checkpoints}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the record that `to_json` turned into this data."""
        checkpoints = tuple(Checkpoint(**checkpoint) for checkpoint in stored["checkpoints"])
        parsed: dict[str, Any] = {"spec": RunSpec.from_json(stored["spec"]), "checkpoints": checkpoints}
        return cls(**stored | parsed)

    def to_message(self) -> dict[str, Any]:
        """Return the record with its predictions, as the plain data that a worker sends."""
        return {"record": self.to_json(), "predictions": predictions_to_json(self.checkpoints)}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        """Return the record that `to_message` turned into this data."""
        record = cls.from_json(message["record"])
        return replace(
            record, checkpoints=tuple(with_predictions(record.checkpoints, message["predictions"]))
        )
