"""The cluster files, as far as one machine can take them. No provider is ever contacted."""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml
from mlflow import MlflowClient
from ray.autoscaler._private.util import prepare_config, validate_config

from helpers import ROOT, TOY_FLAGS, assert_same_run, need_isolation
from mlflow_helpers import assert_logged

FILES = ["cluster.yaml", "cluster/own-machines.yaml"]


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.mark.parametrize("name", FILES)
def test_rays_schema_accepts_it_and_rays_defaults_are_overridden(name):
    config = prepare_config(load(name))
    validate_config(config)
    commands = " ".join(line for key, lines in config.items() if key.endswith("_commands") for line in lines)
    assert "--dashboard-host=127.0.0.1" in commands
    assert not re.search(r"0\.0\.0\.0|dev0|ray-wheels", commands)
    scripts = re.findall(r"~/optdom/(\S+)", commands)
    assert scripts and all((ROOT / script).is_file() for script in scripts)
    assert not re.search(r"(?i)secret|password|access_key", (ROOT / name).read_text())
    with pytest.raises(jsonschema.ValidationError):
        validate_config(config | {"max_wrokers": 1})


def test_aws_accepts_the_node_requests_and_workers_are_spot_gpus_from_zero():
    import botocore.session
    from botocore.validate import validate_parameters

    request = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    head, gpu = load("cluster.yaml")["available_node_types"].values()
    for node in (head, gpu):
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum
    assert (gpu["min_workers"], gpu["resources"]["GPU"]) == (0, 1)
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}


def test_every_dependency_is_pinned_for_the_cluster():
    from packaging.requirements import Requirement

    lines = (ROOT / "cluster/constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        assert pins[requirement.name.replace("_", "-")] in requirement.specifier


def test_a_cluster_scaled_to_zero_still_means_gpus(tmp_path, monkeypatch):
    from optdom.sweeps.placement import _can_start_gpus

    monkeypatch.setenv("HOME", str(tmp_path))
    for name, expected in zip(FILES, (True, False), strict=True):
        (tmp_path / "ray_bootstrap_config.yaml").write_text((ROOT / name).read_text())
        assert _can_start_gpus() == expected


@pytest.fixture
def marked(tmp_path_factory):
    """An environment whose processes can be told from all others, and are ended afterwards."""
    need_isolation()
    mark = str(tmp_path_factory.mktemp("mark"))
    yield os.environ | {"OPTDOM_TEST_MARK": mark}
    for process in processes_with(mark):
        with suppress(psutil.Error):
            process.kill()


def processes_with(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("OPTDOM_TEST_MARK") == mark:
                found += [process, *process.children(recursive=True)]
    return found


def shim(folder, name, script):
    (folder / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
    (folder / name).chmod(0o755)


def shell(command, env):
    done = subprocess.run(
        ["bash", "-c", command], env=env, cwd=env["HOME"], capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stderr


@pytest.mark.ray
def test_the_set_up_and_start_commands_bring_up_a_cluster(marked, tmp_path, toy_folder, reference):
    if not os.environ.get("OPTDOM_TEST_NODE_HOME"):
        pytest.skip("needs a home folder in which cluster/install.sh has run: set OPTDOM_TEST_NODE_HOME")
    home = Path(os.environ["OPTDOM_TEST_NODE_HOME"])
    (home / "optdom").unlink(missing_ok=True)
    (home / "optdom").symlink_to(ROOT)
    # What needs root, apt or NFS is recorded and not run.
    shim(tmp_path, "sudo", f'echo "$*" >> {tmp_path}/sudo.log')
    env = marked | {
        "HOME": str(home),
        "PATH": f"{tmp_path}:/usr/bin:/bin:/usr/sbin",
        "RAY_HEAD_IP": "127.0.0.1",
    }
    env |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "test-token",
        "RAY_TMPDIR": f"/tmp/optdom-{os.getpid()}",
    }
    (home / "ray_bootstrap_config.yaml").write_text("{}")

    aws, own = map(load, FILES)
    stages = (
        "head_setup_commands",
        "worker_setup_commands",
        "head_start_ray_commands",
        "worker_start_ray_commands",
    )
    for stage in stages:
        assert set(own.get(stage, [])) <= set(aws[stage])
        for command in aws[stage]:
            # `ray stop` would end any Ray on this machine, and the autoscaler would call AWS.
            if command != "ray stop":
                command = command.replace("--autoscaling-config=~/ray_bootstrap_config.yaml", "--num-cpus=0")
                shell(f"source ~/.bashrc; ({command}) >/dev/null", env)
    assert f"mount -t nfs -o ro 127.0.0.1:{home}/data" in (tmp_path / "sudo.log").read_text()
    listening = {(c.laddr.port, c.laddr.ip) for c in psutil.net_connections() if c.status == "LISTEN"}
    assert {address for port, address in listening if port in (5000, 8265)} == {"127.0.0.1"}

    flags = " ".join(["--data-dir", str(toy_folder), "--out", str(tmp_path / "runs"), *TOY_FLAGS])
    said = shell(f"source ~/.bashrc; cd optdom && python sweeps/domainbed.py {flags}", env)
    assert "Running on the Ray cluster" in said and "2 nodes" in said
    assert_same_run(tmp_path / "runs", reference)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
        assert_logged(MlflowClient(), tmp_path / "runs")


@pytest.mark.ray
def test_the_slurm_recipe_runs_a_sweep_on_two_nodes(marked, tmp_path, toy_folder, reference):
    """With Slurm's variables, and an srun that starts its task on this machine."""
    shim(tmp_path, "srun", 'while [[ $1 == --* ]]; do shift; done; exec "$@"')
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    slurm = {"JOB_ID": str(os.getpid()), "JOB_NUM_NODES": "2", "CPUS_PER_TASK": "1"}
    env = marked | {f"SLURM_{name}": value for name, value in slurm.items()} | {"SLURMD_NODENAME": "first"}
    env |= {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    flags = " ".join(["--data-dir", str(toy_folder), "--out", "runs", "--no-mlflow", *TOY_FLAGS])
    said = shell(f"OPTDOM_HEAD_IP=127.0.0.1 bash {ROOT}/cluster/slurm.sbatch {flags}", env)
    assert "2 nodes, with 2 CPU workers" in said
    assert_same_run(tmp_path / "runs", reference)
    assert not [p for p in processes_with(env["OPTDOM_TEST_MARK"]) if p.name() in ("raylet", "gcs_server")]
