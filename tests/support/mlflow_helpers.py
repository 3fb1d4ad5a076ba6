import json
import re

import pytest
from mlflow import MlflowClient

from helpers import table_of
from optdom_core.storage.store import Store


def client_for(out):
    return MlflowClient(f"sqlite:///{out}/mlflow/mlflow.db")


def runs_of(client, kind):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, f"tags.kind = '{kind}'")


def assert_logged(client, out):
    """MLflow holds each record once, under its cell, with the table's choices tagged and linked."""
    (sweep,), trials = runs_of(client, "sweep"), runs_of(client, "trial")
    cells = {run.info.run_id: run for run in runs_of(client, "cell")}
    records = {record.spec.id: record for record in Store(out).records()}
    assert sorted(run.data.tags["trial"] for run in trials) == sorted(records)
    assert {cell.data.tags["mlflow.parentRunId"] for cell in cells.values()} == {sweep.info.run_id}

    selected = {}
    for cell in json.loads(table_of(out))["cells"]:
        for seed in cell["seeds"] if cell["target"] != "avg" else ():
            selected.setdefault(seed["trial"], {})[cell["selection"]] = cell["mean"]
    for run in trials:
        record, cell = records[run.data.tags["trial"]], cells[run.data.tags["mlflow.parentRunId"]]
        target, rules = record.spec.held_out[0], selected.get(record.spec.id, {})
        assert re.search(rf" {record.spec.algorithm}\b.*: {target}$", cell.info.run_name)
        assert run.data.params["seed"] == str(record.spec.seed)
        assert run.data.tags.get("selected", "") == ", ".join(rules)
        picks, _, draws = cell.data.tags["mlflow.note.content"].partition("### Every draw")
        compared, _, picks = picks.partition("###")
        assert (run.info.run_id in picks) == bool(rules)
        assert run.info.run_id in draws and run.info.run_id in compared.partition("compare-runs")[2]
        assert {rule: cell.data.metrics[f"{rule}/mean"] for rule in rules} == pytest.approx(rules)
        curve = {
            point.step: point.value
            for point in client.get_metric_history(run.info.run_id, "target_in_accuracy")
        }
        number = record.spec.domains.index(target)
        assert curve == pytest.approx(
            {point.step: 100 * point.in_accuracy[number] for point in record.checkpoints}
        )
    artifacts = {artifact.path for artifact in client.list_artifacts(sweep.info.run_id)}
    assert {"accuracy.png", "table-oracle.tex", "table-source.csv"} <= artifacts
