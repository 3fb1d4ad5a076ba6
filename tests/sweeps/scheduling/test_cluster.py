"""Things that go wrong on a real cluster. Each sweep must end as the undisturbed run did."""

import json
import os
import random
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import timm
from mlflow import MlflowClient
from PIL import Image
from safetensors.torch import save_file

import s3_server
from helpers import (
    PRINTING_ALGORITHM,
    SMALL,
    TOY_FLAGS,
    TOY_TRIALS,
    assert_same_run,
    finish,
    free_port,
    kill_family,
    need_isolation,
    optdom,
    record_count,
    start,
    table_of,
    wait_for,
)
from mlflow_helpers import assert_logged, client_for
from optdom.sweeps.cli import main
from optdom.sweeps.driver.folder_lock import live_heartbeat
from optdom_core.storage.store import Store
from own_code import write_own_files
from ray_cluster import ADDRESS, DASHBOARD, Cluster
from tiny_images import has_checkpoint, stripes_command, write_stripes

pytestmark = pytest.mark.ray
# tests/kill_driver.sh raises this to 20.
KILLS = int(os.environ.get("OPTDOM_TEST_KILLS", "2"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need_isolation()
    cluster = Cluster(hidden=tmp_path_factory.getbasetemp())
    try:
        cluster.add_node()
        cluster.add_node()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in cluster.env.items():
                patch.setenv(name, value)
            yield cluster
    finally:
        cluster.close()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def hold(tmp_path, cluster):
    """While this file exists, seed 1's trials run without end. It lies where the nodes can see it."""
    path = cluster.root / "hold"
    path.touch()
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def sweep(cluster, toy_folder):
    def words(out, *, mlflow=False, address=ADDRESS, data=toy_folder):
        return [
            "sweep",
            "--data-dir",
            data,
            "--out",
            out,
            "--address",
            address,
            *TOY_FLAGS,
            *["--no-mlflow"] * (not mlflow),
        ]

    return words


def held(out, count=2):
    """Whether that many workers are inside trials of seed 1."""
    beat, plan = live_heartbeat(Store(out)), Store(out).read_plan()
    return beat and plan and [plan.specs[trial].seed for trial in beat.running] == [1] * count


def workers_of(node):
    found = []
    for process in psutil.Process(node.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("".join(process.cmdline()[:1]).endswith(".train"))
    return found


def test_a_worker_is_killed_a_node_leaves_and_a_node_joins(cluster, sweep, out, hold, reference):
    process = start(*sweep(out), faults={"hold": str(hold)})
    wait_for(lambda: held(out), "two running trials")
    first, second = cluster.nodes
    (victim,) = wait_for(lambda: workers_of(cluster.nodes[first]), "a busy worker")
    victim.kill()
    cluster.remove_node(second)
    third = cluster.add_node()
    for node in (first, third):
        wait_for(lambda node=node: set(workers_of(cluster.nodes[node])) - {victim}, "a new worker")
    hold.unlink()
    printed, said = finish(process)
    assert f"Running on the Ray cluster at {ADDRESS}: 3 nodes" in said
    assert "A worker died" in said and printed == table_of(reference, "text")
    assert_same_run(out, reference)

    seen = [record.provenance for record in Store(out).records()]
    assert {first, third} <= {facts["node"] for facts in seen}
    assert all("runtime_resources" in facts["code"] for facts in seen)
    # Workers lived across trials, each on one read-only copy of the features in its node's object store.
    assert len({(facts["pid"], facts["features_at"]) for facts in seen}) <= 4
    assert not any(facts["features_copied"] for facts in seen)


def test_the_driver_is_killed_at_random_moments(sweep, tmp_path, reference):
    generator, kills, round_ = random.Random(0), 0, 0
    while kills < KILLS:
        out, kept = tmp_path / f"round{(round_ := round_ + 1)}", {}
        while kills < KILLS and len(kept) < TOY_TRIALS:
            process = start(*sweep(out, mlflow=True), faults={"delay": 0.3})
            # Every other kill falls in start-up, among the plan, the features and MLflow's database.
            if kills % 2:
                wait_for(lambda out=out, kept=kept: record_count(out) > len(kept), "a new record")
            time.sleep(generator.uniform(0, 2 if kills % 2 else 12))
            kills += process.poll() is None
            process.kill()
            process.communicate()
            assert all(path.read_bytes() == content for path, content in kept.items())
            kept = {path: path.read_bytes() for path in out.glob("records/*.json")}
            assert len(list(Store(out).records())) == len(kept)
        assert "damaged" not in optdom(*sweep(out, mlflow=True))[1]
        assert_same_run(out, reference)
        assert_logged(client_for(out), out)


def test_ctrl_c_frees_the_cluster_and_a_second_sweep_is_refused(cluster, sweep, out, hold, reference):
    process = start(*sweep(out), faults={"hold": str(hold)})
    wait_for(lambda: held(out), "two running trials")
    assert f"another optdom (process {process.pid}" in optdom(*sweep(out), code=2)[1]
    assert re.search(r"Total +\d+ +2 +0 +0 +\d+\n\nRunning as process", optdom("status", out)[0])
    os.killpg(process.pid, signal.SIGINT)
    assert "run the same command again" in finish(process, code=130, timeout=20)[1]
    wait_for(lambda: not any(map(workers_of, cluster.nodes.values())), "the workers to go", timeout=30)
    optdom(*sweep(out))
    assert_same_run(out, reference)


def test_trials_go_on_while_mlflow_is_down(sweep, out, tmp_path, reference):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    process = start(*sweep(out, mlflow=True), env={"MLFLOW_TRACKING_URI": uri})
    assert "MLflow is behind" in finish(process)[1]
    assert_same_run(out, reference)

    flags = ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--port", str(port), "--workers", "1"]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *flags],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        cwd=tmp_path,
    )
    try:
        wait_for(
            lambda: port in {c.laddr.port for c in psutil.net_connections() if c.status == "LISTEN"}, "MLflow"
        )
        assert "0 to run" in optdom(*sweep(out, mlflow=True), env={"MLFLOW_TRACKING_URI": uri})[1]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", uri)
            assert_logged(MlflowClient(uri), out)
    finally:
        kill_family(server)


def test_a_locked_mlflow_catches_up_within_the_sweep(sweep, out, hold, reference):
    process = start(*sweep(out, mlflow=True), faults={"hold": str(hold)})
    wait_for(lambda: (out / "mlflow/mlflow.db").exists() and held(out), "MLflow's database")
    database = sqlite3.connect(out / "mlflow/mlflow.db", timeout=60)
    database.execute("BEGIN EXCLUSIVE")
    hold.unlink()
    wait_for(lambda: record_count(out) == TOY_TRIALS, "every trial, with MLflow locked")
    time.sleep(7)
    assert process.poll() is None
    database.close()
    assert "To browse the runs" in finish(process)[1]
    assert_same_run(out, reference)
    assert_logged(client_for(out), out)


def test_a_full_disk_then_damage_then_a_move(sweep, tmp_path, toy_folder, hold, reference):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
    try:
        process = start(*sweep(disk / "runs"), faults={"hold": str(hold)})
        wait_for(lambda: held(disk / "runs"), "two running trials")
        while process.poll() is None:
            with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
            hold.unlink(missing_ok=True)
            time.sleep(0.05)
        assert re.search(
            r"error: cannot write .*/(predictions|records)/.*: No space left on device",
            finish(process, code=2)[1],
        )
        assert 1 < len(list(Store(disk / "runs").records())) == record_count(disk / "runs") < TOY_TRIALS
        out = shutil.copytree(disk / "runs", tmp_path / "moved")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)

    record, kept, *_ = sorted(out.glob("records/*.json"))
    damaged, content = [record, out / "plan.json", *out.glob("features/*.npz")], kept.read_bytes()
    for path in damaged:
        path.write_bytes(path.read_bytes()[:200])
    said = optdom(*sweep(out, data=shutil.copytree(toy_folder, tmp_path / "moved-data")))[1]
    assert all(f"{path} is damaged" in said for path in damaged)
    assert len(list(out.glob("damaged/*"))) == 3 and kept.read_bytes() == content
    assert_same_run(out, reference)


def test_a_trial_that_always_raises_leaves_the_rest_to_finish(sweep, out, reference):
    name = "Toy/cad/b seed 0 draw 1"
    printed, said = optdom(*sweep(out), faults={"raise_for": name}, code=1)
    assert f"{name} failed: ZeroDivisionError: on purpose" in said and "* incomplete" in printed
    assert record_count(out) == TOY_TRIALS - 1
    assert [record.provenance["tries"] for record in Store(out).records() if record.status == "failed"] == [3]
    (command,) = (line for line in optdom("status", out)[0].splitlines() if line.startswith("  optdom cell"))
    optdom(*shlex.split(command)[1:], "--address", ADDRESS, "--no-mlflow")
    assert_same_run(out, reference)


def test_a_sweep_whose_first_trials_all_fail_alike_stops_early(sweep, out):
    said = optdom(*sweep(out), "--seeds", 20, faults={"raise_for": "Toy"}, code=1)[1]
    assert "all failed alike, so the rest were not run: ZeroDivisionError: on purpose" in said
    assert len(Store(out).folder.names("failures")) < 90


def test_images_that_a_worker_cannot_see_reach_it_through_ray(cluster, tmp_path, out, request):
    for number in range(20):
        path = tmp_path / f"Mine/{'ab'[number % 2]}/{number // 10}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), number).save(path)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
    data = [
        "--data-dir",
        tmp_path,
        "--datasets",
        "Mine",
        "--backbone",
        "timm:test_resnet",
        "--weights",
        tmp_path / "w.safetensors",
    ]
    words = ["sweep", *data, "--algorithms", "probe", "--seeds", 1, "--no-mlflow"]
    optdom(*words, "--out", out, "--address", ADDRESS, env={"OPTDOM_CACHE": str(tmp_path / "cache")})
    request.getfixturevalue("without_ray")
    assert main([*map(str, words), "--out", str(tmp_path / "here")]) == 0
    assert_same_run(out, tmp_path / "here")


def test_a_submitted_sweep_outlives_the_laptop_and_is_stopped_followed_and_fetched(
    cluster, sweep, tmp_path, reference
):
    out, job = cluster.home / "my runs; $HOME", ["--address", DASHBOARD]
    laptop = start(*sweep(out.name, address=DASHBOARD))
    wait_for(lambda: live_heartbeat(Store(out)), "the job to start on the head")
    laptop.kill()
    assert "Uploading the features" in laptop.communicate()[1]
    assert re.fullmatch(r"optdom-\w+ RUNNING .*\n", optdom("job", "list", *job)[0])
    optdom("job", "stop", *job)
    wait_for(lambda: not live_heartbeat(Store(out)), "the job to stop", timeout=20)
    assert record_count(out) < TOY_TRIALS

    optdom(*sweep(out.name, address=DASHBOARD), "--detach")
    printed = optdom("job", "follow", *job)[0]
    assert "Running on the Ray cluster" in printed and table_of(reference, "text") in printed
    assert re.search(rf"Total +{TOY_TRIALS} ", optdom("job", "status", *job)[0])
    optdom("job", "fetch", *job, "--out", tmp_path / "fetched")
    assert_same_run(tmp_path / "fetched", reference)
    assert Store(tmp_path / "fetched").folder.names("features") == Store(reference).folder.names("features")


def test_a_submitted_file_of_flags_takes_the_users_algorithm_to_the_nodes(cluster, tmp_path, toy_folder):
    """The nodes cannot see the user's files, nor their checkout of DomainBed."""
    (write_own_files(tmp_path) / "mine.py").write_text(PRINTING_ALGORITHM)
    rows, settings = ["mine.py:Mine", "domainbed.algorithms:Lookahead"], SMALL | {"steps": 9}
    grid = {"algorithms": rows, "hparams": 1, "seeds": 1, "targets": "a", "set": settings}
    places = {"data_dir": str(toy_folder), "out": str(cluster.home / "own"), "address": DASHBOARD}
    (tmp_path / "sweep.yaml").write_text(json.dumps(grid | places))
    optdom("sweep", "--config", tmp_path / "sweep.yaml", "--no-mlflow")
    theirs, record = sorted(Store(cluster.home / "own").records(), key=lambda each: each.spec.algorithm)
    assert (theirs.spec.algorithm, theirs.status) == ("domainbed.lookahead", "done")
    assert (record.spec.algorithm, record.status) == ("mine", "done")
    optdom("job", "fetch", "--address", DASHBOARD, "--out", tmp_path / "fetched")
    assert "===\nstep 0\nstep 1\n" in (tmp_path / f"fetched/logs/{record.spec.id}.txt").read_text()


@pytest.mark.slow
def test_a_combination_keeps_its_runs_on_the_driver_while_two_nodes_train_them(cluster, out):
    words = stripes_command(
        write_stripes(out.with_name("data")), "eoa", steps=41, checkpoint_steps=20, members=3
    )
    spread = [*words, "--out", out, "--address", ADDRESS, "--workers-per-trial", 2]
    process = start(*spread)
    wait_for(lambda: list(out.glob("checkpoints/*/stages/draw-0.pt")), "a finished run", timeout=400)
    process.kill()
    process.communicate()
    optdom(*spread)
    (record,) = Store(out).records()
    assert (record.provenance["workers"], record.checkpoints[0].metrics["members_used"]) == (2, 3)


@pytest.mark.slow
def test_one_trial_trains_across_two_nodes_and_resumes_after_the_driver_is_killed(cluster, out, request):
    """The nodes see neither the images nor the checkpoints."""
    words = stripes_command(write_stripes(out.with_name("data")), "cad", steps=61, checkpoint_steps=20)
    spread = [*words, "--out", out, "--address", ADDRESS, "--workers-per-trial", 2]
    process = start(*spread)
    wait_for(lambda: has_checkpoint(out), "a checkpoint", timeout=400)
    process.kill()
    process.communicate()
    optdom(*spread)
    (record,) = Store(out).records()
    assert record.provenance["workers"] == 2 and record.provenance["resumed_at"] > 0

    request.getfixturevalue("without_ray")
    assert main([*words, "--out", str(out / "alone")]) == 0
    (alone,) = Store(out / "alone").records()
    assert record.checkpoints[-1].metrics == pytest.approx(alone.checkpoints[-1].metrics, rel=1e-2)


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_a_cluster_that_does_not_answer_is_an_error_and_not_a_local_run(sweep, out, scheme):
    address = f"{scheme}127.0.0.1:{free_port()}"
    assert f"cluster at {address}" in optdom(*sweep(out, address=address), code=2)[1]
    assert record_count(out) == 0


@pytest.fixture
def bucket(cluster, tmp_path, monkeypatch):
    for name, value in s3_server.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with s3_server.s3_server(tmp_path / "s3"):
        yield s3_server.URI


def test_the_output_can_be_an_object_store(sweep, bucket, hold, reference):
    process = start(*sweep(bucket), faults={"hold": str(hold)})
    wait_for(lambda: held(bucket), "two running trials")
    assert "another optdom" in optdom(*sweep(bucket), code=2)[1]
    process.kill()
    process.communicate()
    store = Store(bucket)
    store.folder.write(f"records/{store.folder.names('records')[0]}", b"torn")
    printed, said = optdom(*sweep(bucket, mlflow=True))
    assert "is damaged" in said and "To browse the runs" in said and len(store.folder.names("damaged")) == 1
    assert printed == optdom("table", bucket)[0] == table_of(reference, "text")
    assert_same_run(bucket, reference)
