"""Finding one cell of a table from its names."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from optdom.analysis.results.rows import RowTrials
from optdom_core.errors import UserError, unknown_name
from optdom_core.plugin_versions import reference_for
from optdom_core.plugins import Plugin
from optdom_core.protocols.benchmarks import benchmark_named
from optdom_core.protocols.names import domains_meant, fold_name, names_meant
from optdom_core.schema.roles import USUAL_ROLES
from optdom_core.schema.specs import RunSpec

from .set_values import parse_settings
from .shared import role_flags, set_flag


def address_flags(parser: ArgumentParser) -> None:
    """Declare the flags that name one cell, for `find_row` and `find_targets` to read."""
    parser.add_argument("--algorithm", required=True, help="the row's name, or your own as FILE.py:OBJECT")
    parser.add_argument("--target", help="the held-out domain, or several as a+b")
    role_flags(parser)
    for name in ("dataset", "backbone", "experiment", "search"):
        parser.add_argument(f"--{name}", help="needed if the folder has several")
    set_flag(parser, "picks among rows that differ in their settings")
    parser.add_argument(
        "--data-dir", type=Path, help="where the images or shards are now, if they have moved"
    )


def find_row(rows: Sequence[RowTrials], flags: Namespace, backbone: str | None) -> RowTrials:
    """Return the one row that `address_flags` name, or raise UserError if none or several match.

    A flag may be left out if it would rule out no row. `backbone` is the row's label, and stands for
    --backbone, to which `optdom export` gives a second meaning.
    """
    benchmark = benchmark_named(flags.dataset or "")
    rows = _narrow(rows, "dataset", benchmark.name if benchmark else flags.dataset)
    rows = _with_algorithm(rows, flags.algorithm)
    rows = _narrow(rows, "backbone", backbone)
    rows = _narrow(rows, "experiment", flags.experiment)
    rows = _narrow(rows, "search", flags.search)
    rows = _with_roles(rows, flags)
    specs = [row.any_spec for row in rows]
    known = {name: value for spec in specs for name, value in (spec.hparams | spec.settings).items()}
    settings = parse_settings(flags.set, known)
    matches = _with_fewest_roles([row for row in rows if dict(row.key.settings).items() >= settings.items()])
    matches = [row for row in matches if dict(row.key.settings) == settings] or matches
    if len(matches) != 1:
        choices = "; ".join(f"{row.key.dataset} ({row.key.backbone}) {row.label}" for row in rows)
        raise UserError(
            f"{len(matches)} rows match. Pick one with --dataset, --backbone, --experiment, --search, --set "
            f"or the flags of the domains' roles: {choices}"
        )
    return matches[0]


def find_targets(row: RowTrials, flags: Namespace) -> tuple[str, ...]:
    """Return the row's held-out domains that the flags name, or raise UserError.

    A row that holds out several together needs no --target, and nor does one outside DomainBed's protocol,
    for which the result is then empty.
    """
    together, name = row.key.roles.together, flags.target
    if name is None and flags.sources:
        trained = {domain for word in flags.sources for domain in domains_meant(word, row.key.domains)}
        return tuple(target for target in row.targets if target not in trained)
    if name is None:
        if row.key.is_domainbed and not together:
            raise UserError(f"give --target: one of {', '.join(row.targets)}")
        return together
    if len(meant := domains_meant(name, row.targets)) != 1 and not (meant and meant == together):
        raise unknown_name("target", name, row.targets)
    return meant


def _with_roles(rows: Sequence[RowTrials], flags: Namespace) -> list[RowTrials]:
    """Return the rows that have the roles which the flags give, or raise UserError if there is none."""

    def fits(row: RowTrials) -> bool:
        roles, domains = row.key.roles, row.key.domains
        if flags.validation_domain is not None and names_meant(flags.validation_domain, domains) != [
            roles.validation
        ]:
            return False
        return flags.holdout_fraction in (None, roles.holdout_fraction) and (
            not flags.sources or _trains_on(row, flags)
        )

    def serves(row: RowTrials) -> bool:
        meant = domains_meant(flags.target or "", row.key.domains)
        return meant == row.key.roles.together if len(meant) > 1 else set(meant) <= set(row.targets)

    if not (fitting := list(filter(fits, rows))):
        raise UserError(
            f"no row gives the domains those roles. Choose from: {'; '.join(row.label for row in rows)}"
        )
    return list(filter(serves, fitting)) or fitting


def _trains_on(row: RowTrials, flags: Namespace) -> bool:
    """Return whether the row has a cell, of --target if that is given, which trains on --sources alone."""
    domains, validation = row.key.domains, row.key.roles.validation
    named = [domains_meant(word, domains) for word in flags.sources]
    targets = row.targets if flags.target is None else domains_meant(flags.target, row.targets)
    trained = [set(domains) - {*row.held_out(target), validation} for target in targets]
    return all(named) and {name for group in named for name in group} in trained


def _with_fewest_roles(rows: Sequence[RowTrials]) -> list[RowTrials]:
    """A role that no flag names is the usual one, if some row has that."""
    for role, usual in vars(USUAL_ROLES).items():
        rows = [row for row in rows if getattr(row.key.roles, role) == usual] or rows
    return list(rows)


def _with_algorithm(rows: Sequence[RowTrials], word: str) -> list[RowTrials]:
    """Return the rows of this name or FILE.py:OBJECT. A user's row may have a built-in one's name."""
    is_own = ":" in word
    rows = _narrow(rows, "algorithm", Plugin.read(word).name if is_own else word)
    return [row for row in rows if row.key.is_own == is_own] or rows


def _narrow(rows: Sequence[RowTrials], field: str, name: str | None) -> list[RowTrials]:
    """Return the rows whose key has `name` in this field, or all of them if it is None."""
    if kept := [row for row in rows if name is None or fold_name(getattr(row.key, field)) == fold_name(name)]:
        return kept
    raise unknown_name(field, str(name), dict.fromkeys(getattr(row.key, field) for row in rows))


def rerun_commands(location: str) -> Callable[[RunSpec], str]:
    """Return a function that gives the `optdom cell` command which runs a trial again, quoted for a shell."""
    # Naming a user's code reads all of its files, and a broken row fails in every trial.
    reference = cache(partial(reference_for, location))

    def command(spec: RunSpec) -> str:
        place = {"target": spec.held_out[0]} if spec.held_out else {}
        place |= {"seed": str(spec.seed), "draw": str(spec.draw)}
        return _command(location, spec, reference(spec.algorithm, spec.algorithm_code), place)

    return command


def cell_commands(rows: Sequence[RowTrials], lacking: str) -> list[str]:
    """Return `optdom cell --predictions` for each row, in each output folder that has it."""
    commands = []
    for row in rows:
        spec = row.any_spec
        for location in dict.fromkeys(
            trial.kept.store.location for trial in row.trials.values() if trial.kept
        ):
            algorithm = reference_for(location, spec.algorithm, spec.algorithm_code)
            commands.append(_command(location, spec, algorithm, {"predictions": lacking}))
    return commands


def _command(location: str, spec: RunSpec, algorithm: str, further: dict[str, str]) -> str:
    flags, roles = {"dataset": spec.dataset, "backbone": spec.backbone, "algorithm": algorithm}, spec.roles
    flags |= {"experiment": spec.experiment, "search": spec.search} | further
    flags |= {"target": "+".join(roles.together)} if roles.together else {}
    flags |= {"validation-domain": roles.validation} if roles.validation else {}
    if roles.holdout_fraction != USUAL_ROLES.holdout_fraction:
        flags["holdout-fraction"] = str(roles.holdout_fraction)
    words = ["optdom", "cell", location]
    for flag, value in flags.items():
        words += [f"--{flag}={value}"] if value.startswith("-") else [f"--{flag}", value]
    if spec.settings:
        words += ["--set", *(f"{name}={value}" for name, value in spec.settings.items())]
    return shlex.join(words)
