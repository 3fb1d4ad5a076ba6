"""Rerun one cell of a table, or explain it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from optdom.analysis.results.load import group_rows, is_logs, load_rows, load_trials
from optdom.analysis.results.rows import RowTrials, Trial
from optdom.analysis.selection.cells import compute_cell, default_rules, rules_with_predictions
from optdom.analysis.selection.measures import PLAIN, suited_rows
from optdom.analysis.tables.explain import explain_cell
from optdom.analysis.tracking.links import comparison_advice
from optdom_core.errors import UserError
from optdom_core.interpreter import collector_paused
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store

from ..driver.rerun_cell import as_edited, own_plugins, recorded_precisions, rerun_cell, trial_data
from ..flags.cell_address import address_flags, find_row, find_targets
from ..flags.shared import compute_flags, runs_argument, steps_flag
from ..flags.table_choices import check_predictions, measure_flags, measure_of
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
    parser.add_argument("--explain", action="store_true", help="list every draw with its scores; run nothing")
    measure_flags(parser)
    parser.add_argument(
        "--predictions",
        choices=("selected", "all"),
        help="run only these of the trials that lack predictions; needs no --target",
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
    is_read = flags.explain and is_logs(flags.runs)
    rows = (
        load_rows(flags.runs)
        if is_read
        else group_rows(load_trials(Store(flags.runs, quiet=not flags.explain)))
    )
    row = find_row(rows, flags, flags.backbone)
    if (flags.explain or flags.predictions) and not row.key.is_domainbed:
        flag = "explain" if flags.explain else "predictions"
        raise UserError(f"--{flag} is for DomainBed's cells, and this is a {row.key.experiment} row")
    whole_row = flags.predictions and flags.target is None and not flags.sources
    targets = tuple(row.targets) if whole_row else find_targets(row, flags)
    if flags.explain:
        return _explain(row, targets, flags)
    if measure_of(flags) != PLAIN:
        raise UserError("--metric and --select-by need --explain: a rerun keeps what every metric needs")
    trials = row.cell_trials(targets[0]) if targets else list(row.trials.values())
    if flags.predictions and not (trials := _lacking_predictions(row, targets, flags.predictions)):
        return print("These trials have their predictions already.")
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


def _explain(row: RowTrials, targets: Sequence[str], flags: Namespace) -> None:
    measure = measure_of(flags)
    rules = default_rules(suited_rows([row], measure), measure)
    check_predictions([compute_cell(row, rule, target, measure) for rule in rules for target in targets])
    print("\n\n".join(explain_cell(row, target, rules, measure) for target in targets))
    if not is_logs(flags.runs):
        print(f"\n{comparison_advice(Store(flags.runs), row.key, targets[0])}")


def _lacking_predictions(row: RowTrials, targets: Sequence[str], which: str) -> list[Trial]:
    """Return the finished trials of these cells that lack predictions: `all`, or those that a rule picks."""
    rules = rules_with_predictions([row])
    cells = [compute_cell(row, rule, target) for rule in rules for target in targets]
    picked = {choice.trial.spec.id for cell in cells for choice in cell.choices.values()}
    held_out = set(map(row.held_out, targets))
    return [
        trial
        for (domains, _, _), trial in row.trials.items()
        if domains in held_out
        and trial.is_scored
        and (which == "all" or trial.spec.id in picked)
        and not trial.predictions
    ]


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
