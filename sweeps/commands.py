"""What each command does with its flags. Slow imports wait until a command needs them."""

import logging
import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from optdom.analysis.cells import compute_cells, default_rules
from optdom.analysis.explain import explain_cell
from optdom.analysis.render import render
from optdom.analysis.results import group_rows, load_rows, load_trials
from optdom.analysis.status import status_report
from optdom.analysis.tracking_process import TrackingProcess
from optdom.analysis.tracking_ui import serve
from optdom.trainables.sources import Source, open_sources
from optdom.trainables.stored import write_stored
from optdom_core.errors import UserError
from optdom_core.files import cache_home
from optdom_core.rows import row_named
from optdom_core.store import Store

from .arguments import default_out
from .grid import Sweep
from .lease import live_heartbeat
from .placement import Compute, is_job_address, ray_session, resolve_address
from .progress_bar import duration
from .rerun_cell import CellAddress, rerun_cell
from .run_sweep import dry_run, run_sweep
from .settings import parse_settings

log = logging.getLogger("optdom")

_DEMO = Sweep(draws=2, seeds=2, settings={"epochs": 20})


def _compute(flags: Namespace) -> Compute:
    address = resolve_address(flags.address)
    if is_job_address(address):
        raise UserError(
            f"only a sweep can be submitted to {address}. Run `optdom {flags.command}` on the head, "
            "or here with --address local."
        )
    return Compute(
        address=address, device=flags.device, workers=flags.workers, stack=getattr(flags, "stack", None)
    )


def _sources(flags: Namespace) -> list[Source]:
    return open_sources(
        flags.data_dir.expanduser(),
        flags.datasets,
        backbone=flags.backbone,
        weights=flags.weights,
        cache=cache_home(),
    )


def _demo_source(flags: Namespace) -> Source:
    from optdom.trainables.digits import rotated_digits

    if given := next((name for name in ("datasets", "backbone", "weights") if getattr(flags, name)), None):
        raise UserError(f"--{given} needs data: give --data-dir, or set OPTDOM_DATA")
    log.info("No data was given (--data-dir or OPTDOM_DATA), so this is a small sweep on rotated digits.")
    return Source.holding(rotated_digits())


def sweep(flags: Namespace) -> None:
    demo = flags.data_dir is None
    usual = _DEMO if demo else Sweep()
    algorithms = tuple(name.lower() for name in flags.algorithms)
    trains = any(row_named(name).trains for name in algorithms)
    grid = Sweep(
        algorithms=algorithms,
        draws=usual.draws if flags.hparams is None else flags.hparams,
        seeds=usual.seeds if flags.seeds is None else flags.seeds,
        targets=tuple(flags.targets),
        leave_one_out=flags.leave_one_out,
        settings=(usual.settings if trains else {}) | parse_settings(flags.set),
    )
    if is_job_address(address := resolve_address(flags.address)):
        from .remote_jobs import submit

        return submit(address, flags)
    if flags.detach:
        raise UserError("--detach is for a sweep that is submitted with --address http://HOST:PORT")
    compute = _compute(flags)
    sources = [_demo_source(flags)] if demo else _sources(flags)
    out = flags.out or default_out(demo)
    if flags.dry_run:
        return dry_run(grid, sources, out)
    run_sweep(grid, sources, out, compute, mlflow=not flags.no_mlflow, worker=flags.worker)


def table(flags: Namespace) -> None:
    rows = load_rows(flags.runs)
    rules = list(dict.fromkeys(flags.selection or default_rules(rows)))
    if "leave-one-out" in rules and not any(row.has_pairs for row in rows):
        raise UserError(
            f"{flags.runs}: has no runs that hold out two domains; add them with `sweep --leave-one-out`"
        )
    print(render(compute_cells(rows, rules), flags.format), end="")


def cell(flags: Namespace) -> None:
    names = {
        name: getattr(flags, name) for name in ("dataset", "backbone", "algorithm", "target", "seed", "draw")
    }
    address = CellAddress(**names, settings=parse_settings(flags.set))
    if flags.explain:
        row, target = address.find(load_rows(flags.runs))
        print(explain_cell(row, target, default_rules([row])))
    else:
        rerun_cell(flags.runs, address, _compute(flags), mlflow=not flags.no_mlflow, worker=flags.worker)


def status(flags: Namespace) -> None:
    store = Store(flags.runs)
    beat, trials = live_heartbeat(store), load_trials(store)
    print(status_report(store.location, group_rows(trials), set(beat.running if beat else ())))
    if beat:
        print(f"\nRunning as process {beat.pid} on {beat.host}; time left {duration(beat.seconds_left)}.")
    elif not all(trial.finished for trial in trials):
        print("\nNothing is running. The sweep's command, run again, does what is left.")


def _log_now(store: Store) -> str:
    load_trials(store)
    log.info("Bringing MLflow up to date.")
    with TrackingProcess(store) as tracking:
        if page := tracking.finish():
            return page
    raise UserError(
        f"MLflow could not be written to. When it is back: optdom log {shlex.quote(store.location)}"
    )


def log_runs(flags: Namespace) -> None:
    _log_now(Store(flags.runs))


def ui(flags: Namespace) -> None:
    store = Store(flags.runs)
    serve(store, flags.port, lambda: _log_now(store))


def features(flags: Namespace) -> None:
    if flags.data_dir is None:
        raise UserError("give --data-dir, or set OPTDOM_DATA")
    compute, sources = _compute(flags), _sources(flags)
    if stored := next((source for source in sources if not source.needs_ray), None):
        raise UserError(f"{flags.data_dir}: {stored.info.name} is stored features already")
    with ray_session(compute) as placement:
        for source in sources:
            folder: Path = flags.out / source.info.name
            write_stored(replace(source.features(placement.device), prompts=source.prompts()), folder)
            print(folder)
    log.info(
        "Sweep on them with: --data-dir %s --backbone %s",
        shlex.quote(str(flags.out)),
        sources[0].info.backbone,
    )


def job(flags: Namespace) -> None:
    from .remote_jobs import manage

    manage(flags)


COMMANDS = {run.__name__: run for run in (sweep, table, cell, status, ui, features, job)} | {"log": log_runs}
