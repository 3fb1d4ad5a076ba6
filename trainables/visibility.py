"""Whether every node of a cluster sees the files that its workers will need."""

import platform
from collections.abc import Sequence
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optdom_core.errors import UserError


def unseen(paths: Sequence[Path], advice: str) -> str | None:
    """A message for the user, if this node lacks one of the paths."""
    if missing := next((path for path in paths if not path.exists()), None):
        node = f"{platform.node()} ({ray.util.get_node_ip_address()})"
        return f"the worker on {node} cannot see {missing}. {advice}"
    return None


def check_nodes(paths: Sequence[Path], device: str, advice: str) -> None:
    """Nodes that join later find out for themselves."""
    resource = "GPU" if device == "cuda" else "CPU"
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    if len(ray.nodes()) > 1:
        check = ray.remote(num_cpus=0)(unseen)
        pinned = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
        answers = ray.get([check.options(scheduling_strategy=on).remote(paths, advice) for on in pinned])
        if problem := next(filter(None, answers), None):
            raise UserError(problem)
