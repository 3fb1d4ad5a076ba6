"""Ray's real autoscaler, on nodes that are processes of this machine and whose GPUs are only counted."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from helpers import ROOT, TOY_FLAGS, finish, kill_family, need_isolation, optdom, start, wait_for
from optdom_core import processes
from optdom_core.storage.store import Store
from ray_cluster import RAY
from tiny_images import stripes_command, write_stripes

pytestmark = pytest.mark.ray
ADDRESS = "127.0.0.1:6391"
HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"


@pytest.fixture
def head(request):
    """A head with no cores, whose autoscaler may start three nodes, each with a GPU and `param` cores."""
    need_isolation()
    home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
    resources = {"CPU": getattr(request, "param", 1), "GPU": 1, "object_store_memory": 2**28}
    commands = {key: [] for key in yaml.safe_load((ROOT / "cluster.yaml").read_text()) if "_commands" in key}
    config = commands | {
        "cluster_name": "scaling",
        "max_workers": 3,
        "idle_timeout_minutes": 0.2,
        "provider": {"type": "fake_multinode", "gcs_address": ADDRESS, "launch_multiple": True}
        | dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": resources, "node_config": {}, "max_workers": 3},
        },
    }
    config |= {"auth": {}, "file_mounts": {}, "cluster_synced_files": []}
    (home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    env = {"HOME": str(home), "RAY_TMPDIR": str(home), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    fake |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID, "AUTOSCALER_HEARTBEAT_TIMEOUT_S": "15"}
    fake |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}
    flags = f"--head --port=6391 --num-cpus=0 --include-dashboard=false --object-store-memory={2**28}"
    with (home / "ray.log").open("w") as log:
        process = subprocess.Popen(
            [
                RAY,
                "start",
                "--block",
                *flags.split(),
                f"--autoscaling-config={home}/ray_bootstrap_config.yaml",
            ],
            env=os.environ | env | fake | {"PYTHONUNBUFFERED": "1"},
            stdout=log,
            stderr=log,
        )
    try:
        wait_for(lambda: "Ray runtime started" in (home / "ray.log").read_text(), "Ray")
        yield process, env
    finally:
        kill_family(process)
        shutil.rmtree(home, ignore_errors=True)


def worker_nodes(head):
    """Their raylets, which the autoscaler's own process starts."""
    found = []
    for process in psutil.Process(head.pid).children(recursive=True):
        try:
            alive = process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE
            found += [process] * (alive and process.ppid() != head.pid)
        except psutil.Error:
            continue
    return found


def test_a_sweep_grows_the_cluster_survives_a_lost_node_and_leaves_it_empty(
    head, toy_folder, reference, tmp_path
):
    (process, env), out, hold = head, tmp_path / "runs", tmp_path / "hold"
    hold.touch()
    assert worker_nodes(process) == []
    words = ["sweep", "--data-dir", toy_folder, "--out", out, "--no-mlflow", *TOY_FLAGS]
    # These 18 trials have one shape, so for a single GPU they would be a single job.
    words += ["--algorithms", "cad", "--hparams", 1, "--seeds", 6]
    sweep = start(*words, faults={"hold_all": str(hold), "logical_gpus": True}, env=env)
    wait_for(lambda: len(list(tmp_path.glob("hold-*"))) == 3, "a job to be running on each of three nodes")
    lost, *_ = worker_nodes(process)
    processes.kill_family(lost.pid)
    wait_for(
        lambda: len(list(tmp_path.glob("hold-*"))) == 4, "a job to be running on the node that replaces it"
    )
    hold.unlink()
    printed, said = finish(sweep)
    assert "1 nodes, with 0 GPU workers now, and up to 3 in all" in said
    # Ray reports the lost node, but not among the results.
    assert "(raylet)" in said and printed.startswith("Toy (stored): Oracle selection")

    records = {record.spec.id: record for record in Store(out).records()}
    assert [record.status for record in records.values()] == ["done"] * 18
    # The lost node's job is halved if it is sent there again before Ray has noticed the loss.
    assert max(record.provenance["stack_size"] for record in records.values()) == 6
    truths = [truth for truth in Store(reference).records() if truth.spec.id in records]
    assert len(truths) == 6
    for truth in truths:
        # A stack rounds differently from a lone trial, which may flip an example or two.
        expected = pytest.approx(truth.checkpoints[-1].in_accuracy, abs=0.02)
        assert records[truth.spec.id].checkpoints[-1].in_accuracy == expected
    wait_for(lambda: worker_nodes(process) == [], "the idle nodes to go")


@pytest.mark.slow
def test_an_end_to_end_trial_gets_a_node_started_and_lets_it_go(head, tmp_path):
    process, env = head
    words = stripes_command(write_stripes(tmp_path), "erm")
    optdom(*words, "--address", ADDRESS, "--device", "cpu", "--out", tmp_path / "runs", env=env)
    assert [record.status for record in Store(tmp_path / "runs").records()] == ["done"]
    assert len(worker_nodes(process)) == 1
    wait_for(lambda: worker_nodes(process) == [], "the idle node to go")


@pytest.mark.slow
@pytest.mark.parametrize("head", [2], indirect=True)
@pytest.mark.parametrize(("flags", "workers", "part"), [([], 6, 0.5), (["--workers", 3], 3, 1)])
def test_lone_trials_grow_the_cluster_and_share_its_gpus(head, toy_folder, tmp_path, flags, workers, part):
    (process, env), out, hold = head, tmp_path / "runs", tmp_path / "hold"
    hold.touch()
    words = ["sweep", "--data-dir", toy_folder, "--out", out, "--no-mlflow", *flags]
    words += ["--algorithms", "coral", "--hparams", 1, "--seeds", 4]
    sweep = start(*words, faults={"hold_all": str(hold), "logical_gpus": True, "skip_work": True}, env=env)
    wait_for(lambda: len(list(tmp_path.glob("hold-*"))) == workers, "a trial to be running on each worker")
    assert len(worker_nodes(process)) == 3
    hold.unlink()
    finish(sweep)
    assert [record.provenance["part"] for record in Store(out).records()] == [part] * 12
