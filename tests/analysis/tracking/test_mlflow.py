"""MLflow is derived from the records, so whatever befalls it, logging again mends it."""

import json
import re
import shutil
import signal
import sqlite3
import urllib.request
from contextlib import closing
from urllib.parse import parse_qs

import psutil
import pytest
from mlflow import MlflowClient

from helpers import TOY_TRIALS, finish, free_port, made_up, optdom, run_trial, start
from mlflow_helpers import assert_logged, client_for, runs_of
from optdom.analysis.tracking.location import TrackingStore
from optdom.analysis.tracking.writer import Tracker
from optdom.sweeps.grids.domainbed import Grid
from optdom_core.storage.feature_copies import load_features
from optdom_core.storage.store import Store

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def logged(reference, tmp_path_factory):
    out = shutil.copytree(reference, tmp_path_factory.mktemp("logged") / "runs")
    optdom("log", out)
    return out


@pytest.fixture
def out(logged, tmp_path):
    """A copy, which is also the folder moved elsewhere."""
    return shutil.copytree(logged, tmp_path / "moved here")


def log(out):
    Tracker(Store(out)).log_everything()


def rows_in(out):
    with sqlite3.connect(out / "mlflow/mlflow.db") as database:
        return [
            database.execute(f"SELECT count(*) FROM {name}").fetchone()
            for name in ("runs", "metrics", "tags")
        ]


def test_logging_again_after_a_move_adds_nothing_and_follows_the_folder(out):
    before = rows_in(out)
    log(out)
    assert rows_in(out) == before
    assert_logged(client_for(out), out)
    assert runs_of(client_for(out), "sweep")[0].info.artifact_uri.startswith(str(out))


@pytest.mark.parametrize("content", [None, b"not a database" * 100], ids=["deleted", "damaged"])
def test_a_lost_store_is_rebuilt(out, content):
    shutil.rmtree(out / "mlflow")
    if content:
        (out / "mlflow").mkdir()
        (out / "mlflow/mlflow.db").write_bytes(content)
    said = optdom("log", out)[1]
    assert ("mlflow.db is damaged" in said) == bool(content)
    assert_logged(client_for(out), out)


def test_a_store_without_its_tables_is_set_aside_and_a_locked_one_is_not(out):
    tracking = TrackingStore.of(Store(out))
    with closing(sqlite3.connect(out / "mlflow/mlflow.db")) as database:
        database.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError):
            tracking.prepare()
        assert not list(tracking.home.glob("damaged-*"))
        database.execute("DROP TABLE runs")
        database.commit()
    tracking.prepare()
    assert len(list(tracking.home.glob("damaged-*"))) == 1
    assert rows_in(out) == [(0,)] * 3


def test_a_run_cut_short_is_redone_and_not_doubled(out, monkeypatch):
    client = client_for(out)
    client.delete_run(runs_of(client, "trial")[0].info.run_id)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(MlflowClient, "log_batch", lambda *args, **kwargs: 1 / 0)
        log(out)
    assert len(runs_of(client, "trial")) == TOY_TRIALS
    log(out)
    assert_logged(client, out)


def test_odd_names_are_logged(out):
    domains = ("a+b (é), 100%", "../x", "'; DROP TABLE runs; --")
    record = made_up({0: ((0.5,) * 3,) * 2}, domains=domains, held_out=domains[2:], dataset="<b>$x$")
    Store(out).write_record(record)
    log(out)
    (run,) = (run for run in runs_of(client_for(out), "trial") if run.data.tags["trial"] == record.spec.id)
    assert (run.data.params["target"], run.data.metrics["target_in_accuracy"]) == (domains[2], 50)


def test_the_ui_serves_the_tables_on_loopback_and_stops_whole(out):
    port = free_port()
    process = start("ui", out, "--port", port)
    try:
        address = process.stdout.readline().strip()
        assert address.startswith(f"http://127.0.0.1:{port}/#/experiments/")
        run, name = re.search(r"/runs/(\w+)/artifacts/([^?]+)", address).groups()
        artifact = f"http://127.0.0.1:{port}/get-artifact?path={name}&run_uuid={run}"
        assert b"Oracle selection" in urllib.request.urlopen(artifact).read()
        assert {c.laddr.ip for c in psutil.net_connections() if c.laddr.port == port} == {"127.0.0.1"}
        assert "cannot listen on port" in optdom("ui", out, "--port", port, code=2)[1]
        family = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(signal.SIGINT)
    finish(process, code=130)
    assert [p for p in psutil.wait_procs(family, timeout=10)[1] if p.status() != psutil.STATUS_ZOMBIE] == []


def test_explain_links_to_the_comparison_of_a_cells_draws(out):
    printed, _ = optdom("cell", out, "--algorithm", "cad", "--target", "b", "--explain")
    address = printed.split()[-1]
    compared = json.loads(parse_qs(address.partition("?")[2])["runs"][0])
    trials = [client_for(out).get_run(run).data.tags["trial"] for run in compared]
    assert address.startswith("http://127.0.0.1:5000/#/compare-runs?") and len(trials) == 4
    assert all(trial in printed for trial in trials)


def test_other_roles_have_cells_of_their_own_and_a_dropped_row_leaves_the_tables(out):
    store = Store(out)
    data = load_features(store, next(store.records()).spec.data)
    before = {run.info.run_id for run in runs_of(client_for(out), "cell")}
    for roles in ({"sources": ("c",)}, {"targets": ("a",), "validation_domain": "b"}):
        (spec,) = Grid(algorithms=("probe",), seeds=1, **roles).expand([data.info])
        store.write_record(run_trial(spec, data))
    optdom("drop", out, "cad")
    log(out)
    added = {
        run.info.run_name: run for run in runs_of(client_for(out), "cell") if run.info.run_id not in before
    }
    validated = "Toy (stored) probe validation domain b: a"
    assert added.keys() == {validated, *(f"Toy (stored) probe trained on c: {target}" for target in "ab")}
    assert "validation-domain/mean" in added[validated].data.metrics
    note = runs_of(client_for(out), "sweep")[0].data.tags["mlflow.note.content"]
    assert "trained on c: Oracle" in note and "cad" not in re.sub(r"\(#.*?\)", "", note)
