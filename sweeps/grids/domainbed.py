"""A description of a grid, and its expansion into trials."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.protocols.end_to_end import FEWEST_MEMBERS
from optdom_core.protocols.frozen import SpaceOf, frozen_space
from optdom_core.protocols.leading_rows import AVERAGES, LIMITS, MEMBERS, without_average
from optdom_core.protocols.names import is_numbered
from optdom_core.protocols.rows import OWN_NETWORK, OWN_ROWS, row_named
from optdom_core.protocols.spaces import Drawn, Registered, Space, draw_from, drawn_entries
from optdom_core.schema.seeding import OUT_FRACTION
from optdom_core.schema.specs import DataInfo, RunSpec, Value

from .checks import MOST_TRIALS, check_cad
from .hold_outs import HoldOut, all_but, check_targets, hold_outs, roles_on, target_groups


def has_row(space: SpaceOf, algorithm: str) -> bool:
    """Return whether the experiment that has this search space can run the row."""
    try:
        space("", "", algorithm)
    except UserError:
        return False
    return True


def default_hparams(space: SpaceOf, algorithms: Iterable[str]) -> dict[str, Value]:
    """Return every hyperparameter that these rows have, each with a value of its type."""
    values: dict[str, Value] = {}
    for row in algorithms:
        entries = space("", "", row)
        values |= draw_from(entries)
        # A registry may have a whole number as the default of what it draws as a fraction.
        for name, entry in entries.items():
            if isinstance(entry, Registered) and type(entry.default) is int:
                values[name] = next(
                    (each for each in entry.some_values if type(each) is float), entry.default
                )
    return values


@dataclass(frozen=True, kw_only=True)
class Grid:
    """DomainBed's grid of rows x held-out domains x seeds x draws. A mistake in it raises UserError."""

    algorithms: tuple[str, ...] = ("probe", "base", "cad")
    draws: int = 10
    seeds: int = 5
    # Empty means every domain. A name may be several domains, as in a+b.
    targets: tuple[str, ...] = ()
    leave_one_out: bool = False
    # If any are given, all other domains are held out together.
    sources: tuple[str, ...] = ()
    validation_domain: str | None = None
    holdout_fraction: float = OUT_FRACTION
    settings: dict[str, Value] = field(default_factory=dict)
    # Whether the setting `lr` is a preset's. That suits Adam on a ResNet, and would ruin an image-text model.
    has_preset_rate: bool = False
    # These two go together: they are the name and the search space of the experiment's `TrialKind`.
    experiment: str = "frozen"
    space: SpaceOf = frozen_space
    search: str = "random"

    def __post_init__(self) -> None:
        assert (self.experiment == Grid.experiment) == (self.space is frozen_space), "give both, or neither"
        for flag, count in (("--hparams", self.draws), ("--seeds", self.seeds)):
            if count < 1:
                raise UserError(f"{flag} is a count, and must be at least 1, not {count}")
        if unused := sorted(self.settings.keys() - default_hparams(self.space, self.algorithms)):
            raise UserError(
                f"--set {unused[0]}: none of {', '.join(self.algorithms)} has that hyperparameter"
            )
        if self.leave_one_out and self.search != "random":
            raise UserError(
                "--leave-one-out needs the same draws in every run, and a search gives each its own"
            )
        if not 0 < self.holdout_fraction < 1:
            raise UserError(
                f"--holdout-fraction must be between 0 and 1, such as 0.2, not {self.holdout_fraction:g}"
            )
        if self.sources and self.targets:
            raise UserError("--sources makes every other domain a target, so give either it or --targets")
        for name in self.algorithms:
            if row_named(name).whole_method:
                self._check_whole_method(name)
        built_in = [name for name in self.algorithms if name not in OWN_ROWS]
        limited = {*default_hparams(self.space, built_in)}
        limited |= {each for name in self.algorithms for each in _average_space(name)}
        for name in sorted(self.settings.keys() & limited & LIMITS.keys()):
            if not LIMITS[name][0](self.settings[name]):
                raise UserError(f"--set {name}={self.settings[name]}: {name} must be {LIMITS[name][1]}")
        if self.settings.get("batch_size") == 1 and (
            pairs := {"irm", "coral", "fishr", "erm++"} & {without_average(name)[0] for name in built_in}
        ):
            raise UserError(f"--set batch_size=1: {min(pairs)} needs two examples from each domain")

    def _check_whole_method(self, name: str) -> None:
        if self.search != "random":
            raise UserError(
                f"--search optuna needs a range for each hyperparameter, which {name} does not give"
            )
        if (draw_from(self.space("", "", name)) | self.settings).get("class_balanced"):
            raise UserError(
                f"{name}: optdom draws no class-balanced batches; give --set class_balanced=false"
            )

    def expand(self, datasets: Sequence[DataInfo]) -> list[RunSpec]:
        """Return every trial of this grid on these datasets."""
        return expand_all([self], datasets)

    def cells(self, datasets: Sequence[DataInfo]) -> list[tuple[DataInfo, str, HoldOut]]:
        """Return each cell as (dataset, row, what it holds out). One that cannot run raises UserError."""
        check_targets(self.targets, datasets)
        cells = [
            (info, algorithm, hold_out)
            for info in datasets
            for algorithm in dict.fromkeys(self.algorithms)
            if self._takes(algorithm, info)
            for hold_out in self._hold_outs(info)
        ]
        for cell in cells:
            _check_cell(*cell)
        return cells

    def draws_of(self, algorithm: str) -> int:
        """Return the row's number of draws, which is 1 if it has nothing to draw, or if it combines them."""
        is_drawn = drawn_entries(self.space("", "", algorithm)) and not row_named(algorithm).combines
        return self.draws if is_drawn else 1

    def _takes(self, algorithm: str, info: DataInfo) -> bool:
        """End to end, a class with its own network takes the images alone, and any other row a backbone."""
        is_whole = bool(row_named(algorithm).whole_method)
        return self.experiment == "frozen" or is_whole == (info.backbone == OWN_NETWORK)

    def _hold_outs(self, info: DataInfo) -> list[HoldOut]:
        roles = roles_on(info, self.validation_domain, self.holdout_fraction)
        groups = (
            [all_but(self.sources, info, roles)] if self.sources else target_groups(self.targets, info, roles)
        )
        return hold_outs(groups, info, roles, leave_one_out=self.leave_one_out)

    def trials(self, info: DataInfo, algorithm: str, hold_out: HoldOut) -> Iterator[RunSpec]:
        """Yield the trials of one cell, for every seed and draw."""
        row, space = row_named(algorithm), self.space(info.name, info.backbone, algorithm)
        settings = {name: value for name, value in self.settings.items() if name in space}
        if self.has_preset_rate and row.network.cosine_adamw:
            del settings["lr"]
        if row.combines:
            # Each member draws for itself. Their number is a setting, so that two budgets are never pooled.
            settings = {MEMBERS: max(FEWEST_MEMBERS, self.draws)} | settings
            space = {name: entry for name, entry in space.items() if not isinstance(entry, Drawn)}
        search = self.search if drawn_entries(space) else "random"
        own = {"algorithm": row.code, "backbone": info.code}
        for seed, draw in product(range(self.seeds), range(self.draws_of(algorithm))):
            # A searched trial has the defaults until its turn comes.
            hparams = draw_from(space, draw=draw if search == "random" else 0, seed=seed)
            if row.needs_prompts:
                hparams["prompts"] = str(info.prompts)
            yield RunSpec(
                dataset=info.name,
                backbone=info.backbone,
                data=info.fingerprint,
                domains=info.domains,
                algorithm=algorithm,
                held_out=hold_out.domains,
                roles=hold_out.roles,
                seed=seed,
                draw=draw,
                hparams=hparams | settings,
                settings=settings,
                experiment=self.experiment,
                search=search,
                code=" ".join(f"{kind}={code}" for kind, code in own.items() if code),
            )


def expand_all(grids: Sequence[Grid], datasets: Sequence[DataInfo]) -> list[RunSpec]:
    """Return the trials of all these grids. A row that lacks the setting in which they differ comes once."""
    cells = [(grid, cell) for grid in grids for cell in grid.cells(datasets)]
    if (size := sum(grid.seeds * grid.draws_of(cell[1]) for grid, cell in cells)) > MOST_TRIALS:
        raise UserError(f"the grid has {size:,} trials, and the limit is {MOST_TRIALS:,}")
    for info in {info.name: info for _, (info, row, _) in cells if row_named(row).needs_prompts}.values():
        if sum(map(is_numbered, info.classes)) * 2 > len(info.classes):
            log.warning(
                "%s: its classes are numbers (%s), which give zero-shot no words to prompt with. Unless the "
                "images show those numbers, that row means nothing. Name them with --class-names FILE.",
                info.name,
                ", ".join(info.classes[:3]),
            )
    return list({spec.id: spec for grid, cell in cells for spec in grid.trials(*cell)}.values())


def _average_space(algorithm: str) -> Space:
    """Return the hyperparameters that an added average gives the row, which may be a user's."""
    average = without_average(algorithm)[1]
    return AVERAGES[average].space if average else {}


def _check_cell(info: DataInfo, algorithm: str, hold_out: HoldOut) -> None:
    row, held_out = row_named(algorithm), hold_out.domains
    where = f"{info.name}, {algorithm}, holding out {' and '.join(held_out)}"
    present = dict(zip(info.domains, info.classes_present, strict=True))
    present.pop(hold_out.roles.validation, None)
    sources = [classes for domain, classes in present.items() if domain not in held_out]
    if not sources:
        is_pair = len(held_out) == 2 and not hold_out.roles.together
        raise UserError(
            f"{where}: no source domain is left" + "; --leave-one-out needs three domains" * is_pair
        )
    if row.needs_prompts and info.prompts is None:
        stored = ", or stored features with `prompts`" * row.frozen
        raise UserError(
            f"{info.name}: {algorithm} needs a backbone with a text tower{stored}; {info.backbone} has none"
        )
    if row.compares_domains and len(sources) < 2:
        raise UserError(f"{where}: it compares source domains, and only one is left")
    check_cad(where, row.bottleneck, list(present.values()) if row.sees_target else sources)
