"""Count trials by cell and state, and give each failure's cause, slow trials and what trials printed."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

from optdom.analysis.results.dropped import dropped_ids
from optdom.analysis.results.load import group_rows, is_logs, load_rows, load_trials
from optdom.analysis.results.rows import RowTrials, Trial
from optdom.analysis.selection.cells import compute_cells, rules_with_predictions
from optdom.analysis.tables.formats import one_line
from optdom.analysis.tables.status import status_report
from optdom_core.storage.store import Store

from ..driver.folder_lock import live_heartbeat
from ..flags.cell_address import rerun_commands
from ..flags.shared import runs_argument
from ..flags.table_choices import lack_of_predictions
from ..remote.notes import Submission
from ..scheduling.activity import SlowTrial
from ..scheduling.progress_bar import age, duration
from ..scheduling.trial_logs import log_places, logs_folder

add_flags = runs_argument
_MOST_SLOW_TRIALS = 10


def run(flags: Namespace) -> None:
    """Print the counts and failures, and then whether anything is still running, here or on a cluster."""
    if is_logs(flags.runs):
        print(status_report(load_rows(flags.runs), (), {}, rerun_commands(flags.runs)))
        return
    store = Store(flags.runs)
    beat, trials = live_heartbeat(store), load_trials(store)
    logs = log_places(store)
    running = set(beat.running if beat else ())
    rows, dropped = group_rows(trials), dropped_ids(store)
    shown = [row for row in rows if row.key.id not in dropped]
    print(status_report(shown, running, logs, rerun_commands(store.location)))
    if aside := [f"{row.key.dataset} {row.label}" for row in rows if row.key.id in dropped]:
        print(f"\nSet aside, until `optdom drop --undo`: {one_line('; '.join(aside))}")
    if count := sum(trial.spec.id in logs for trial in trials):
        print(
            f"\nWhat {count} trials printed is in {logs_folder(store)}. A file starts with its trial's name."
        )
    if beat and beat.slow:
        _print_slow(beat.slow, trials, logs)
    _print_lack_of_predictions(shown)
    current = {f"{trial.spec.id}.json" for trial in trials}
    if stale := {name for name in store.folder.names("records") if name.endswith(".json")} - current:
        print(f"\n{len(stale)} records are stale: their code has been edited since. No table shows them.")
    if beat:
        print(f"\nRunning as process {beat.pid} on {beat.host}; time left {duration(beat.seconds_left)}.")
    elif jobs := [sent.job for sent in Submission.outstanding() if sent.out == store.location]:
        print(
            f"\n{jobs[0]} was sent to a cluster, and may have more results by now. "
            "Its command, run again, fetches them."
        )
    elif not all(trial.finished for row in shown for trial in row.trials.values()):
        print("\nNothing is running. The sweep's command, run again, does what is left.")


def _print_lack_of_predictions(rows: Sequence[RowTrials]) -> None:
    lacking = {
        cell.row.key: cell.row
        for cell in compute_cells(rows, rules_with_predictions(rows))
        if not all(choice.trial.has_predictions for choice in cell.choices.values())
    }
    if lacking:
        print(f"\n{lack_of_predictions(list(lacking.values()))}")


def _print_slow(slow: Sequence[SlowTrial], trials: Sequence[Trial], logs: Mapping[str, str]) -> None:
    names = {trial.spec.id: trial.spec.name for trial in trials}
    print()
    for each in slow[:_MOST_SLOW_TRIALS]:
        print(one_line(f"{names.get(each.trial, each.trial)} has run for {age(each)}."))
        if each.trial in logs:
            print(f"  Its output: {logs[each.trial]}")
    if rest := slow[_MOST_SLOW_TRIALS:]:
        print(f"{len(rest)} more have run for at least {duration(rest[-1].seconds)}.")
