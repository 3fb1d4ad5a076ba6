"""Trials, and the rows of a table that they make up."""

from dataclasses import dataclass, field

from optdom_core.protocols.leading_rows import MEMBERS
from optdom_core.protocols.rows import BUILT_IN_ROWS
from optdom_core.schema.examples import Examples
from optdom_core.schema.predictions import Predicted
from optdom_core.schema.records import Record
from optdom_core.schema.roles import USUAL_ROLES, DomainRoles
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import RunSpec, Value

from .kept import Kept


@dataclass(frozen=True)
class Trial:
    """A planned trial, with its record once it has run."""

    spec: RunSpec
    # None until the trial has run.
    record: Record | None
    # Another program's logs have no predictions.
    kept: Kept | None = field(default=None, compare=False)

    @property
    def place(self) -> tuple[frozenset[str], int, int]:
        """Its place within its row: its held-out domains, seed and draw."""
        return frozenset(self.spec.held_out), self.spec.seed, self.spec.draw

    @property
    def state(self) -> str:
        """The record's status, or "missing" if there is no record."""
        return self.record.status if self.record else "missing"

    @property
    def finished(self) -> bool:
        """Whether the trial needs no further run. A diverged one is finished, and a failed one is not."""
        return self.state in ("done", "pruned", "diverged")

    @property
    def is_scored(self) -> bool:
        """Whether a rule may pick it."""
        return self.state in ("done", "pruned")

    @property
    def outcome(self) -> str | None:
        """The record's outcome, if it has one."""
        return self.record.outcome if self.record else None

    @property
    def examples(self) -> Examples | None:
        """The labels, names and groups of its dataset, if its folder has them."""
        return self.kept.examples(self.spec.data) if self.kept else None

    @property
    def has_predictions(self) -> bool:
        """Whether its folder has its predictions. This does not read them, and so misses any damage."""
        return bool(self.kept and self.record and self.kept.has_predictions(self.record) and self.examples)

    @property
    def predictions(self) -> dict[int, Predicted]:
        """The predictions that it kept, by step. Without `examples` they mean nothing, and it has none."""
        return self.kept.predictions(self.record) if self.kept and self.record and self.examples else {}


@dataclass(frozen=True)
class RowKey:
    """The identity of a table's row. Trials are pooled only if they agree on every field."""

    dataset: str
    backbone: str
    algorithm: str
    settings: tuple[tuple[str, Value], ...]
    data: str
    protocol: int
    domains: tuple[str, ...]
    experiment: str = "frozen"
    search: str = "random"
    code: str = ""
    roles: DomainRoles = USUAL_ROLES

    @classmethod
    def of(cls, spec: RunSpec) -> "RowKey":
        """Return the key of the row that the trial belongs to."""
        settings = tuple(sorted(spec.settings.items()))
        # Zero-shot trials with different prompts must not be pooled, so the prompts count as data.
        data = digest([spec.data, spec.hparams["prompts"]]) if "prompts" in spec.hparams else spec.data
        names = spec.dataset, spec.backbone, spec.algorithm
        return cls(
            *names,
            settings,
            data,
            spec.protocol,
            spec.domains,
            spec.experiment,
            spec.search,
            spec.code,
            spec.roles,
        )

    @property
    def id(self) -> str:
        """A digest that names the row in its output folder."""
        return digest(self.to_json())

    def to_json(self) -> dict[str, object]:
        """Return the key as plain data. The usual roles are left out, so that no stored digest changes."""
        stored = {name: value for name, value in vars(self).items() if name != "roles"}
        return stored | ({} if self.roles == USUAL_ROLES else {"roles": vars(self.roles)})

    @property
    def dataset_key(self) -> tuple[str, tuple[str, ...], DomainRoles]:
        """The dataset's name, its domains and their roles. Rows share a table only if they agree on all."""
        return self.dataset, self.domains, self.roles

    @property
    def method(self) -> tuple[object, ...]:
        """All that the user chose. Rows that agree on it differ only in their code, data or protocol."""
        return (
            self.dataset,
            self.roles,
            self.experiment,
            self.backbone,
            self.algorithm,
            self.is_own,
            self.search,
            self.settings,
        )

    @property
    def role_words(self) -> list[str]:
        """The phrases that say how its domains' roles are unusual."""
        return self.roles.words(self.domains)

    @property
    def heading(self) -> str:
        """The dataset's name, with any unusual roles."""
        return ", ".join([self.dataset, *self.role_words])

    @property
    def possible_targets(self) -> tuple[str, ...]:
        """The domains that its table has a column for."""
        return self.roles.targets(self.domains)

    @property
    def is_domainbed(self) -> bool:
        """Whether its cells are a held-out domain's accuracy under a selection rule."""
        return self.experiment in ("frozen", "end-to-end")

    @property
    def is_own(self) -> bool:
        """Whether its algorithm is the user's own code."""
        return self.code.startswith("algorithm=")

    @property
    def variant(self) -> list[str]:
        """The words that set this row apart from the plain row of its algorithm."""
        words = [
            "own code" if self.is_own and self.algorithm in BUILT_IN_ROWS else "",
            "end to end" if self.experiment == "end-to-end" else "",
            self.search if self.search != "random" else "",
            self.settings_text,
            *self.role_words,
        ]
        return list(filter(None, words))

    @property
    def settings_text(self) -> str:
        """The settings as name=value words."""
        return " ".join(f"{name}={value}" for name, value in self.settings)

    @property
    def sees_target(self) -> bool:
        """Whether the row trains on the target domain, and so does not measure generalisation."""
        return self.algorithm in BUILT_IN_ROWS and BUILT_IN_ROWS[self.algorithm].sees_target

    @property
    def members(self) -> int:
        """The number of draws that each of its trials combines into one model, or 0 if it combines none."""
        combines = (
            not self.is_own and self.algorithm in BUILT_IN_ROWS and BUILT_IN_ROWS[self.algorithm].combines
        )
        return int(dict(self.settings).get(MEMBERS, 0)) if combines else 0


def draw_key(spec: RunSpec) -> tuple[RowKey, int, int]:
    """Return the trial's row, seed and draw, which all of that row's targets share."""
    return RowKey.of(spec), spec.seed, spec.draw


@dataclass
class RowTrials:
    """One row of a table: its names, and its trials for all held-out domains, seeds and draws."""

    key: RowKey
    # The label says all that sets the row apart. In a table, the name leaves some of that to the caption.
    label: str = ""
    name: str = ""
    caption: str = ""
    # What --rename gave to the row or to its algorithm, and every label and name that it has had.
    given_name: str = ""
    given_algorithm: str = ""
    known_as: set[str] = field(default_factory=set)
    # The trials by their held-out domains, seed and draw.
    trials: dict[tuple[frozenset[str], int, int], Trial] = field(default_factory=dict)

    @property
    def any_spec(self) -> RunSpec:
        """One of its trials, for what they all share."""
        return next(iter(self.trials.values())).spec

    @property
    def seeds(self) -> list[int]:
        """The seeds of all its trials, whether they have run or not."""
        return sorted({seed for _, seed, _ in self.trials})

    @property
    def draws(self) -> list[int]:
        """The draws of all its trials, whether they have run or not."""
        return sorted({draw for _, _, draw in self.trials})

    @property
    def budget(self) -> int:
        """The number of draws that are trained for one target and seed."""
        return self.key.members or len(self.draws)

    @property
    def targets(self) -> list[str]:
        """The domains that some trial holds out alone, or that all hold out together, in order."""
        held_out = {domains for domains, _, _ in self.trials}
        return [
            domain
            for domain in self.key.domains
            if self.held_out(domain) in held_out and domain in self.key.possible_targets
        ]

    @property
    def name_with_targets(self) -> str:
        """Its name, followed by its targets if it lacks some."""
        is_whole = len(self.targets) == len(self.key.possible_targets)
        return self.name + ("" if is_whole else f" on {', '.join(self.targets)}")

    def held_out(self, target: str) -> frozenset[str]:
        """Return the domains that are held out by the trials which give this target's figure."""
        return frozenset(self.key.roles.together or [target])

    @property
    def has_pairs(self) -> bool:
        """Whether some trial holds out two domains, as leave-one-out selection needs."""
        return not self.key.roles.together and any(len(domains) == 2 for domains, _, _ in self.trials)

    @property
    def has_diverged(self) -> bool:
        """Whether any of its trials diverged."""
        return any(trial.state == "diverged" for trial in self.trials.values())

    def draw_trials(self, target: str) -> list[Trial]:
        """Return the trials among which a rule picks this target's, by seed and then by draw."""
        own = (trial for trial in self.trials.values() if trial.place[0] == self.held_out(target))
        return sorted(own, key=lambda trial: (trial.spec.seed, trial.spec.draw))

    def cell_trials(self, target: str) -> list[Trial]:
        """Return the trials that hold out `target`, including those that hold out a source domain too."""
        return [trial for trial in self.trials.values() if target in trial.spec.held_out]
