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
from optdom_core.protocols.names import fold_name, names_meant
from optdom_core.schema.specs import RunSpec

from .set_values import parse_settings
from .shared import set_flag


def address_flags(parser: ArgumentParser) -> None:
    """Declare the flags that name one cell, for `find_row` and `find_target` to read."""
    parser.add_argument("--algorithm", required=True, help="the row's name, or your own as FILE.py:OBJECT")
    parser.add_argument("--target", help="the held-out domain")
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
    specs = [next(iter(row.trials.values())).spec for row in rows]
    known = {name: value for spec in specs for name, value in (spec.hparams | spec.settings).items()}
    settings = parse_settings(flags.set, known)
    exact = [row for row in rows if dict(row.key.settings) == settings]
    matches = exact or [row for row in rows if dict(row.key.settings).items() >= settings.items()]
    if len(matches) != 1:
        choices = "; ".join(f"{row.key.dataset} ({row.key.backbone}) {row.label}" for row in rows)
        raise UserError(
            f"{len(matches)} rows match. Pick one with --dataset, --backbone, --experiment, --search "
            f"or --set: {choices}"
        )
    return matches[0]


def find_target(row: RowTrials, name: str | None) -> str | None:
    """Return the row's held-out domain that has this name, or raise UserError.

    Only a row outside DomainBed's protocol may be given no name. The result is then None, for the whole row.
    """
    if name is None:
        if row.key.is_domainbed:
            raise UserError(f"give --target: one of {', '.join(row.targets)}")
        return None
    if len(meant := names_meant(name, row.targets)) != 1:
        raise unknown_name("target", name, row.targets)
    return meant[0]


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
    return lambda spec: _rerun_command(location, spec, reference(spec.algorithm, spec.algorithm_code))


def _rerun_command(location: str, spec: RunSpec, algorithm: str) -> str:
    flags = {"dataset": spec.dataset, "backbone": spec.backbone, "algorithm": algorithm}
    flags |= {"target": spec.held_out[0]} if spec.held_out else {}
    flags |= {"experiment": spec.experiment, "search": spec.search}
    flags |= {"seed": str(spec.seed), "draw": str(spec.draw)}
    words = ["optdom", "cell", location]
    for flag, value in flags.items():
        words += [f"--{flag}={value}"] if value.startswith("-") else [f"--{flag}", value]
    if spec.settings:
        words += ["--set", *(f"{name}={value}" for name, value in spec.settings.items())]
    return shlex.join(words)
