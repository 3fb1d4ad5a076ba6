"""Reading the logs of DomainBed, of the programs built on it, and of our own export to it."""

import json
import re
from dataclasses import replace
from pathlib import Path

from optdom_core.errors import UserError, check_format
from optdom_core.messages import log
from optdom_core.schema.records import Record
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import RunSpec

from .groups import group_by
from .log_files import RESULTS, SIDECAR, SIDECAR_FORMAT, find_logs, log_errors, read_lines
from .log_programs import DomainBed
from .log_rows import trials_of
from .log_runs import Run, checkpoint_of, read_runs

_NOT_A_METRIC = re.compile(r"args|hparams|step|env\d+_(in|out)_acc")


def read_domainbed(*places: Path) -> list[tuple[RunSpec, Record | None]]:
    """Return each run's spec and record. Raises UserError if runs are damaged, duplicated or absent.

    A run that did not reach its end gets no record, because its last line is not its last checkpoint.
    """
    found = {place: find_logs(place) for place in places}
    paths = list({path.resolve(): path for own in found.values() for path in own}.values())
    exported = {path for path in paths if path.with_name(SIDECAR).exists()}
    logged = _logged_runs([path for path in paths if path not in exported])
    read = {path.resolve() for path in {*exported, *(run.path for run in logged)}}
    for place, own in found.items():
        if not any(path.resolve() in read for path in own):
            raise UserError(
                f"{place}: no {RESULTS} there holds a checkpoint of a run with one or two test_envs"
            )
    return _exported_trials(sorted(exported)) + trials_of(logged)


def _logged_runs(paths: list[Path]) -> list[Run]:
    runs: list[Run] = []
    unread: list[Run] = []
    caveats = set()
    for path in paths:
        with log_errors(path):
            for run in read_runs(path):
                (runs if len(run.held_out) in (1, 2) else unread).append(run)
                caveats.add(run.program.caveat(run.lines[-1]))
    if unread:
        log.warning(
            "No selection rule reads a run that holds out no domain, or over two. Left out: %d, as in %s",
            *(len(unread), unread[0].path),
        )
    _doubt_usual_length(runs)
    if short := [
        run for run in runs if not run.reached_end and run.marked and run.last_step < _length(run) - 1
    ]:
        log.warning(
            "Runs that are marked done before their last step count as stopped early: %d, as %s at step %d. "
            "If a mark is left from an earlier run, delete it",
            *(len(short), short[0].path, short[0].last_step),
        )
    for caveat in sorted(caveats - {""}):
        log.warning(caveat)
    return runs


def _length(run: Run) -> int:
    return int(run.arguments.get("steps") or run.program.default_steps(run.lines[-1]))


def _doubt_usual_length(runs: list[Run]) -> None:
    """Take back the end of a run that stops at the usual length where its peers show a longer default."""
    unstated = (run for run in runs if run.program.name == DomainBed.name and not run.arguments.get("steps"))
    for peers in group_by(
        unstated, lambda run: (run.arguments["dataset"], run.arguments.get("algorithm"))
    ).values():
        furthest = max(run.last_step for run in peers)
        for run in peers:
            run.reached_end = run.reached_end and run.last_step == furthest


def _exported_trials(paths: list[Path]) -> list[tuple[RunSpec, Record | None]]:
    trials: dict[str, tuple[RunSpec, Record | None]] = {}
    sources: dict[str, Path] = {}
    for path in paths:
        with log_errors(path):
            spec, record = _read_exported(path)
        place = digest(spec.to_json() | {"hparams": spec.hparams.get("prompts")})
        if place in trials and trials[place][1] and record:
            raise UserError(f"{sources[place]} and {path} are both {spec.name}; move one of them away")
        if record or place not in trials:
            trials[place], sources[place] = (spec, record), path
    return list(trials.values())


def _read_exported(path: Path) -> tuple[RunSpec, Record | None]:
    sidecar = path.with_name(SIDECAR)
    try:
        stored = json.loads(sidecar.read_bytes())
        check_format(sidecar, stored["format"], SIDECAR_FORMAT)
        spec, status = RunSpec.from_json(stored["spec"]), stored["status"]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{sidecar}: is not as optdom wrote it ({type(error).__name__}: {error})") from None
    lines, cut = read_lines(path) if path.exists() else ([], False)
    whole = bool(lines and not cut and lines[-1]["step"] == lines[-1]["args"]["steps"] - 1)
    if status == "missing" or (status in ("done", "pruned") and not whole):
        return spec, None
    checkpoints = tuple(
        replace(
            checkpoint_of(line, spec.domains, spec.held_out),
            metrics={name: value for name, value in line.items() if not _NOT_A_METRIC.fullmatch(name)},
        )
        for line in lines
    )
    provenance = stored.get("provenance", {})
    return spec, Record(spec=spec, status=status, checkpoints=checkpoints, provenance=provenance)
