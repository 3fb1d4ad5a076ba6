"""The cluster files as text. `test_ray_up.py`, `test_aws.py` and `test_slurm.py` run them."""

import json
import re
import tomllib

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from helpers import ROOT
from optdom.sweeps.remote import own_machines
from optdom.sweeps.scheduling.autoscaler import Limits, read_limits

FILES = ["cluster.yaml", "cluster/own-machines.yaml"]


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def prepared(name):
    config = prepare_config(load(name))
    is_own = "head_ip" in config["provider"]
    return own_machines.Provider.fillout_available_node_types_resources(config) if is_own else config


@pytest.mark.parametrize("name", FILES)
def test_rays_schema_accepts_it_and_rays_defaults_are_overridden(name):
    config = prepared(name)
    validate_config(config)
    commands = " ".join(line for key, lines in config.items() if key.endswith("_commands") for line in lines)
    assert "--dashboard-host=127.0.0.1" in commands
    assert not re.search(r"0\.0\.0\.0|dev0|ray-wheels|apt-get|sudo", commands)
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
    others = load("cluster.yaml")["provider"]["other_instance_types"][gpu["node_config"]["InstanceType"]]
    assert others and set(others) <= set(request.members["InstanceType"].enum)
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


def test_the_limits_are_those_of_the_file_that_ray_leaves_on_the_head(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_limits() is None
    for name, (standing, gpus, cores) in zip(FILES, [(0, 8, (8,)), (2, 0, ())], strict=True):
        (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(prepared(name)))
        assert read_limits() == Limits(standing_nodes=standing, gpus=gpus, cores_per_gpu=cores)


def test_the_two_files_set_their_machines_up_alike_and_mount_only_what_is_installed():
    aws, own = map(load, FILES)
    shared = [key for key in aws if key.endswith(("_commands", "_mounts"))]
    assert len(shared) == 7 and [aws[key] for key in shared] == [own[key] for key in shared]
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    assert set(aws["file_mounts"].values()) == {*packages.values(), "cluster", "pyproject.toml", "README.md"}
