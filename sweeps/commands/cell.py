"""Rerun one cell of a table, or explain it."""

from argparse import ArgumentParser, Namespace

from optdom.analysis.results.load import group_rows, load_rows, load_trials
from optdom.analysis.selection.cells import default_rules
from optdom.analysis.tables.explain import explain_cell
from optdom_core.errors import UserError
from optdom_core.interpreter import collector_paused
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store

from ..driver.rerun_cell import as_edited, own_plugins, recorded_precisions, rerun_cell, trial_data
from ..flags.cell_address import address_flags, find_row, find_target
from ..flags.shared import compute_flags, runs_argument, steps_flag
from ..launch.from_flags import execution_of
from ..remote.choice import chosen_cluster
from ..remote.needs import rerun_needs
from ..remote.sweep import run_on_cluster
from .experiments import trial_kind


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folder, the cell's address, and where its trials run."""
    runs_argument(parser)
    address_flags(parser)
    parser.add_argument("--seed", type=int, help="only this seed")
    parser.add_argument("--draw", type=int, help="only this draw")
    parser.add_argument(
        "--explain", action="store_true", help="show each seed's trial and checkpoint; run nothing"
    )
    parser.add_argument(
        "--try",
        action="store_true",
        dest="only_try",
        help="run one trial, a failed one first, in this process as `optdom try` does; save nothing",
    )
    steps_flag(parser)
    compute_flags(parser)


def run(flags: Namespace) -> None:
    """Explain the cell, or run its trials again, here or on the cluster."""
    # The folder is read before it is locked, because locking would create one whose name was misspelt.
    rows = load_rows(flags.runs) if flags.explain else group_rows(load_trials(Store(flags.runs, quiet=True)))
    row = find_row(rows, flags, flags.backbone)
    target = find_target(row, flags.target)
    if flags.explain:
        if not (row.key.is_domainbed and target):
            raise UserError(f"--explain is for DomainBed's cells, and this is a {row.key.experiment} row")
        print(explain_cell(row, target, default_rules([row])))
        return
    trials = row.cell_trials(target) if target else row.trials.values()
    trials = [t for t in trials if flags.seed in (None, t.spec.seed) and flags.draw in (None, t.spec.draw)]
    if not (specs := [trial.spec for trial in trials]):
        raise UserError(f"the cell has no such trial; its seeds are {row.seeds}, and its draws {row.draws}")
    if flags.only_try:
        first = min(trials, key=lambda trial: (trial.state != "failed", trial.state != "diverged"))
        return _try(flags, first.record.spec if first.record else first.spec)
    if flags.steps is not None:
        raise UserError("--steps needs --try: a trial that stops early cannot be saved")
    kind, plugins = trial_kind(row.key.experiment), own_plugins(specs[0], flags.algorithm, flags.runs)
    if cluster := chosen_cluster(flags):
        whereabouts = Store(flags.runs).read_inputs(specs[0].data)
        return run_on_cluster(cluster, flags, rerun_needs(whereabouts, flags.data_dir, kind.files))
    rerun_cell(flags.runs, specs, execution_of(flags, kind, plugins), flags.data_dir)


def _try(flags: Namespace, spec: RunSpec) -> None:
    from ..driver.try_trial import try_trial, whole_tracebacks

    kind, store = trial_kind(spec.experiment), Store(flags.runs, quiet=True)
    with collector_paused(), whole_tracebacks():
        precision = recorded_precisions(store, [spec], flags.precision).of(spec)
        spec, plugins = as_edited(spec, flags.algorithm, flags.runs, kind)
        data = trial_data(store, spec, kind, flags.data_dir)
        try_trial(
            spec, lambda _: data, kind, plugins, device=flags.device, precision=precision, steps=flags.steps
        )
