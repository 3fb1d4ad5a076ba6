"""What decides a trial's result, and what is known of its data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from .roles import USUAL_ROLES, DomainRoles
from .seeding import digest, seed_hash

# Increase this when a change to training or probing alters results, so that old and new are never pooled.
PROTOCOL = 1

Value = bool | int | float | str
# A spec's JSON, and so its id, leaves out each of these fields while it has the value given here.
_USUAL = {
    "experiment": "frozen",
    "search": "random",
    "code": "",
    "prune_below": (),
    "roles": vars(USUAL_ROLES),
}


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
    # How many files were left out because they are not images.
    skipped: int = 0
    # The digest of the user's own file, if the backbone came from one.
    code: str = ""

    def to_json(self) -> dict[str, Any]:
        """Return the description as plain data. Prompts are stored apart, so it leaves theirs out."""
        return vars(self) | {"classes_present": list(map(sorted, self.classes_present)), "prompts": None}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the description that `to_json` turned into this data."""
        parsed: dict[str, Any] = {name: tuple(stored[name]) for name in ("domains", "sizes", "classes")}
        parsed["classes_present"] = tuple(map(frozenset, stored["classes_present"]))
        return cls(**stored | parsed)


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """Everything that decides one trial's result.

    It holds no path, device or worker count, so its id is the same everywhere. `data` is the data's
    fingerprint.
    """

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
    # One of frozen, end-to-end, scientific, bridge and laion.
    experiment: str = "frozen"
    # One of random, optuna and optuna-pruned.
    search: str = "random"
    # The digests of the user's own files that it runs: "algorithm=DIGEST backbone=DIGEST", or one of them.
    code: str = ""
    # With pruning: the source accuracy that each checkpoint, or one before it, must have reached.
    prune_below: tuple[float, ...] = ()
    roles: DomainRoles = USUAL_ROLES

    @cached_property
    def id(self) -> str:
        """The digest that names the trial in the plan and in the store."""
        stored = self.to_json()
        if self.search != "random":
            # Earlier draws decide these, and a trial must be named in the plan before those have run.
            stored = {name: stored[name] for name in stored.keys() - {"hparams", "prune_below"}}
        return digest(stored)

    @property
    def sources(self) -> tuple[str, ...]:
        """The source domains, which are all but the held-out ones and any validation domain."""
        return tuple(name for name in self.domains if name not in (*self.held_out, self.roles.validation))

    @property
    def name(self) -> str:
        """The words by which messages refer to this trial."""
        return f"{self.dataset}/{self.algorithm}/{self.held_out_name} seed {self.seed} draw {self.draw}"

    @property
    def own_code(self) -> dict[tuple[str, str], str]:
        """The digests in `code`, keyed by ("algorithm", its name) or ("backbone", its name)."""
        parts = (part.split("=") for part in self.code.split())
        return {(kind, getattr(self, kind)): code for kind, code in parts}

    @property
    def algorithm_code(self) -> str:
        """The digest of the user's own algorithm, or nothing for a built-in row."""
        return self.own_code.get(("algorithm", self.algorithm), "")

    @property
    def held_out_name(self) -> str:
        """The held-out domains joined by "+", or "none". Where that could mean other domains, a list."""
        name = "+".join(self.held_out) or "none"
        if len(self.held_out) == 1:
            return name
        is_ambiguous = name in self.domains or any(
            name.startswith(f"{first}+") and name[len(first) + 1 :] in self.domains
            for first in self.domains
            if first not in self.held_out
        )
        return str(list(self.held_out)) if is_ambiguous else name

    def mean_on_targets(self, values: Sequence[float]) -> float:
        """Return the mean over the held-out domains of values that are in the order of `domains`."""
        return fmean(values[self.domains.index(name)] for name in self.held_out)

    def stream(self, purpose: str) -> int:
        """Return the seed of one of this trial's random streams. It does not depend on any example."""
        return seed_hash(self.dataset, self.algorithm, *self.held_out, self.draw, self.seed, purpose)

    def to_json(self) -> dict[str, Any]:
        """Return the spec as plain data, without the optional fields that have their usual values."""
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__} | {
            "roles": vars(self.roles)
        }
        return {name: value for name, value in stored.items() if value != _USUAL.get(name)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the spec that `to_json` turned into this data."""
        tuples: dict[str, Any] = {
            name: tuple(stored.get(name, ())) for name in ("domains", "held_out", "prune_below")
        }
        roles: dict[str, Any] = {"roles": DomainRoles.from_json(stored["roles"])} if "roles" in stored else {}
        return cls(**stored | tuples | roles)
