"""A sweep in MLflow: one run for the sweep, one under it for each cell, and one under that for each trial.

Each run carries a key, and a digest of what was logged to it. The digest is written last, so logging
again skips what is whole and redoes what was cut short.
"""

import json
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from optdom_core.schema.records import Record
from optdom_core.schema.roles import USUAL_ROLES
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store

from ..findings.by_experiment import finding_tables
from ..report.page import write_report
from ..results.load import group_rows, shown_trials
from ..results.rows import RowKey, RowTrials
from ..selection.cells import Cell, compute_cells, default_rules
from ..tables.formats import FORMATS, render, render_tables
from ..tables.layout import group_by
from .curves import curves
from .links import cell_key, save_comparisons, trial_key
from .location import TrackingStore
from .notes import cell_note, shortened, sweep_note

_KEY, _DIGEST, _NOTE, _SELECTED = "optdom.key", "optdom.digest", "mlflow.note.content", "selected"
_TABLES, _CHOICES = "all-tables.md", "selected-trials.md"
# Without this in its address, a page opens among the tools for language models.
_WORKFLOW = "workflowType=machine_learning"
_RUN_STATUS = {"done": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}


@dataclass
class _Run:
    id: str
    digest: str | None = None
    selected: str | None = None


class Tracker:
    """Logs an output folder to MLflow. The caller must ensure that only one writes at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tracking = tracking = TrackingStore.of(store)
        tracking.prepare()
        self._client = MlflowClient(tracking.uri)
        self.experiment = self._open_experiment(tracking)
        self._runs: dict[str, _Run] = {}
        token = None
        while True:
            page = self._client.search_runs([self.experiment], page_token=token)
            for run in page:
                tags = run.data.tags
                if _KEY in tags:
                    self._runs[tags[_KEY]] = _Run(run.info.run_id, tags.get(_DIGEST), tags.get(_SELECTED))
            if not (token := page.token):
                break

    def _open_experiment(self, tracking: TrackingStore) -> str:
        experiment = self._client.get_experiment_by_name(tracking.experiment)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return self._client.create_experiment(tracking.experiment, tracking.artifacts, tags)
        if experiment.lifecycle_stage != "active":
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def page(self, key: str = "sweep") -> str | None:
        """Return a run's address within the UI, or None if it is not logged yet.

        Sweeps and cells open at their Markdown artifact, because in a narrow window the overview hides the
        description far below.
        """
        if key not in self._runs:
            return None
        tab = {"sweep": f"/artifacts/{_TABLES}", "cell": f"/artifacts/{_CHOICES}"}.get(
            key.partition(":")[0], ""
        )
        return f"#/experiments/{self.experiment}/runs/{self._runs[key].id}{tab}?{_WORKFLOW}"

    def _comparison(self, specs: Sequence[RunSpec]) -> str | None:
        """Return the address of MLflow's comparison of those of these trials that are logged, if any is."""
        runs = [self._runs[key].id for key in map(trial_key, specs) if key in self._runs]
        query = urlencode(
            {"runs": json.dumps(runs), "experiments": json.dumps([self.experiment])}, quote_via=quote
        )
        return f"#/compare-runs?{query}&{_WORKFLOW}" if runs else None

    def log_everything(self) -> None:
        """Bring MLflow up to date with the folder: every trial, cell and table, and the report."""
        trials = shown_trials(self._store)
        for trial in trials:
            if trial.record:
                self.log_trial(trial.record)
        rows = group_rows(trials)
        cells = compute_cells(rows, default_rules(rows))
        self._tag_selected(cells)
        comparisons = {}
        for (row, target), by_rule in group_by(cells, lambda cell: (cell.row.key, cell.target)).items():
            if target is not None:
                address = self._comparison([trial.spec for trial in by_rule[0].row.draw_trials(target)])
                self._log_cell(self._cell_run(row, (target,)), by_rule, address)
                comparisons[cell_key(row, target)] = address
        save_comparisons(self._tracking, comparisons)
        # The other experiments' cells only group their trials; their figures are in the sweep's tables.
        for key, held_out in {(RowKey.of(t.spec), t.spec.held_out) for t in trials if t.record}:
            if not key.is_domainbed and not (run := self._cell_run(key, held_out)).digest:
                self._seal(run, "group")
        self._log_tables(rows, cells)

    def log_trial(self, record: Record) -> None:
        """Log the record under its cell, unless it is there already. A run with other numbers is replaced."""
        spec, key = record.spec, trial_key(record.spec)
        if run := self._runs.get(key):
            if run.digest == record.outcome:
                return
            # MLflow cannot rewrite a run's parameters or curves, so the run is replaced.
            self._client.delete_run(run.id)
            del self._runs[key]
        finished = record.provenance.get("finished")
        end = int(1000 * (datetime.fromisoformat(finished).timestamp() if finished else time.time()))
        start = end - int(1000 * record.provenance.get("seconds", 0))
        parent = self._cell_run(RowKey.of(spec), spec.held_out)
        run = self._run(key, spec.name, "trial", parent, start)
        identity = {"dataset": spec.dataset, "backbone": spec.backbone, "algorithm": spec.algorithm}
        identity |= {"target": spec.held_out_name, "seed": str(spec.seed), "draw": str(spec.draw)}
        identity |= {"experiment": spec.experiment, "search": spec.search}
        if spec.roles != USUAL_ROLES:
            identity |= {"sources": "+".join(spec.sources), "validation_domain": spec.roles.validation}
            identity |= {"holdout_fraction": str(spec.roles.holdout_fraction)}
        tags = {"trial": spec.id, "status": record.status, "error": (record.error or "")[:4000]}
        shown = ("device", "precision", "host", "versions")
        tags |= {name: str(record.provenance.get(name, "")) for name in shown}
        self._client.log_batch(
            run.id,
            metrics=[Metric(name, value, end, step) for name, value, step in curves(record)],
            params=[Param(name, str(value)) for name, value in (identity | spec.hparams).items()],
            tags=[RunTag(name, value) for name, value in tags.items() if value],
        )
        self._seal(run, record.outcome, _RUN_STATUS[record.status], end)

    def _run(self, key: str, name: str, kind: str, parent: _Run | None, start: int | None = None) -> _Run:
        if key not in self._runs:
            tags = {_KEY: key, "kind": kind} | ({"mlflow.parentRunId": parent.id} if parent else {})
            self._runs[key] = _Run(
                self._client.create_run(self.experiment, start, tags, name[:250]).info.run_id
            )
        return self._runs[key]

    def _sweep_run(self) -> _Run:
        return self._run("sweep", "Sweep: tables", "sweep", None)

    def _cell_run(self, row: RowKey, held_out: tuple[str, ...]) -> _Run:
        # A trial that holds out two domains serves two cells, and is filed under the first.
        name = " ".join([f"{row.dataset} ({row.backbone}) {row.algorithm}", *row.variant])
        target = held_out[0] if held_out else ""
        return self._run(
            cell_key(row, target), f"{name}: {target or 'all domains'}", "cell", self._sweep_run()
        )

    def _seal(self, run: _Run, logged: str, status: str = "FINISHED", end: int | None = None) -> None:
        self._client.set_terminated(run.id, status, end)
        self._client.set_tag(run.id, _DIGEST, logged)
        run.digest = logged

    def _tag_selected(self, cells: Sequence[Cell]) -> None:
        rules: dict[str, dict[str, None]] = {}
        for cell in cells:
            for choice in cell.choices.values():
                rules.setdefault(trial_key(choice.record.spec), {})[cell.rule] = None
        for key, run in self._runs.items():
            selected = ", ".join(rules[key]) if key in rules else None
            if selected and selected != run.selected:
                self._client.set_tag(run.id, _SELECTED, selected)
            elif run.selected and not selected:
                self._client.delete_tag(run.id, _SELECTED)
            run.selected = selected

    def _log_cell(self, run: _Run, cells: list[Cell], comparison: str | None) -> None:
        note = cell_note(cells, lambda spec: self.page(trial_key(spec)), comparison, self.page())
        if run.digest != digest(note):
            now = int(1000 * time.time())
            figures = {
                f"{cell.rule}/{name}": value
                for cell in cells
                for name, value in (("mean", cell.mean), ("stderr", cell.stderr), ("n", len(cell.values)))
            }
            metrics = [Metric(name, value, now, 0) for name, value in figures.items() if value is not None]
            complete = str(all(cell.complete for cell in cells))
            tags = [RunTag(_NOTE, shortened(note, _CHOICES)), RunTag("complete", complete)]
            self._client.log_batch(run.id, metrics=metrics, tags=tags)
            self._client.log_text(run.id, note, _CHOICES)
            self._seal(run, digest(note))

    def _log_tables(self, rows: list[RowTrials], cells: list[Cell]) -> None:
        run, findings = self._sweep_run(), finding_tables(rows)
        note = sweep_note(cells, lambda cell: cell.target and self.page(cell_key(cell.row.key, cell.target)))
        if findings:
            note = (f"{note}\n\n" if cells else "") + render_tables(findings, "markdown")
        has_predictions = [choice.trial.has_predictions for cell in cells for choice in cell.choices.values()]
        logged = digest([note, render(cells, "json"), has_predictions])
        if run.digest == logged and self._client.list_artifacts(run.id):
            return
        texts = {_TABLES: note}
        for format, ending in FORMATS.items():
            for rule, chosen in group_by(cells, lambda cell: cell.rule).items():
                texts[f"table-{rule}.{ending}"] = render(chosen, format)
            if findings:
                texts[f"findings.{ending}"] = render_tables(findings, format)
        with tempfile.TemporaryDirectory() as folder:
            for name, text in texts.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            write_report(rows, Path(folder))
            self._client.log_artifacts(run.id, folder)
        self._client.set_tag(run.id, _NOTE, shortened(note, _TABLES))
        self._client.set_experiment_tag(self.experiment, _NOTE, f"[Open the tables]({self.page()})")
        self._seal(run, logged)
