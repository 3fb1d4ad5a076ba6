"""Where results go as they arrive, and what is printed at the end."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack

from optdom.analysis.findings.by_experiment import render_rows
from optdom.analysis.results.load import group_rows, shown_trials
from optdom.analysis.results.rows import RowKey, Trial, draw_key
from optdom.analysis.tracking.process import TrackingProcess
from optdom_core.errors import SweepFailed, UserError
from optdom_core.messages import log
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store


class Reporter(ExitStack):
    """Saves records and passes them on to MLflow. As a context manager, it ends MLflow's writer on exit."""

    def __init__(self, store: Store, *, mlflow: bool) -> None:
        super().__init__()
        self._store, self._quoted = store, shlex.quote(store.location)
        self._tracking = self.enter_context(TrackingProcess(store)) if mlflow else None
        self._failed = 0
        self._unprinted: UserError | None = None

    def save(self, record: Record) -> None:
        """Write the record to the output folder, and then tell MLflow's writer."""
        self._store.write_record(record)
        self._failed += record.status == "failed"
        self.notify(record.spec.id)

    def notify(self, trial: str) -> None:
        """Tell MLflow's writer that the trial has a new record."""
        if self._tracking:
            self._tracking.notify(trial)

    def print_tables(self, datasets: set[str], asked: Sequence[RunSpec] = ()) -> None:
        """Print these datasets' tables under each rule. Rows in `asked` keep to its seeds and draws."""
        trials = [trial for trial in shown_trials(self._store) if trial.spec.dataset in datasets]
        rows = group_rows(_within_budget(trials, asked))
        if set(map(RowKey.of, asked)) - {row.key for row in rows}:
            log.warning("Some of these rows are set aside. To show them: optdom drop %s --undo", self._quoted)
        tables = render_rows(rows)
        try:
            print(tables, end="", flush=True)
        except UserError as error:
            # Standard output is full. MLflow still gets its last runs, and `finish` raises the error.
            advice = f"The results are saved, and this prints them: optdom table {self._quoted}"
            self._unprinted = UserError(f"{error}. {advice}")

    def finish(self) -> None:
        """Wait until MLflow has every record, and then raise if a trial failed or the tables were lost."""
        self.wait_for_mlflow()
        failures = f"{self._failed} trials failed. For their causes: optdom status {self._quoted}"
        if self._unprinted:
            raise UserError(f"{self._unprinted}\n{failures}") if self._failed else self._unprinted
        if self._failed:
            raise SweepFailed(failures)

    def wait_for_mlflow(self) -> None:
        """Wait for MLflow's writer, and say how to browse the runs or how to catch MLflow up."""
        if not self._tracking:
            return
        if self._tracking.finish():
            log.info("To browse the runs in MLflow: optdom ui %s", self._quoted)
        else:
            log.warning("MLflow is behind. The records are safe; to catch it up: optdom log %s", self._quoted)


def _within_budget(trials: list[Trial], asked: Sequence[RunSpec]) -> list[Trial]:
    """Keep only the seeds and draws that the command asked for, in the rows that it asked for."""
    rows, budget = set(map(RowKey.of, asked)), set(map(draw_key, asked))
    kept = [trial for trial in trials if RowKey.of(trial.spec) not in rows or draw_key(trial.spec) in budget]
    if len(kept) < len(trials):
        log.info("The folder has more seeds or draws than were asked for; `optdom table` shows them all.")
    return kept
