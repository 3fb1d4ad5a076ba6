"""What Ray's autoscaler may start, and what it says of its attempts. It is asked from a cluster's head."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

# `ray up` leaves the cluster's file on the head under this name.
BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"

_QUOTA = "In AWS's Service Quotas console, under Amazon EC2 in the cluster's region, raise"
# What to do about each of EC2's refusals that waiting does not mend.
_LASTING = {
    "MaxSpotInstanceCountExceeded": f'{_QUOTA} "All G and VT Spot Instance Requests". It counts vCPUs, and '
    "is 0 in a new account. For on-demand workers instead, delete the line InstanceMarketOptions from the "
    "cluster's file, and run `ray up` again.",
    "VcpuLimitExceeded": f'{_QUOTA} "Running On-Demand G and VT instances". It counts vCPUs, and is 0 in a '
    "new account.",
    "UnauthorizedOperation": "The head's IAM role, ray-autoscaler-v1 by default, must allow this request.",
}
_PASSING = (
    "It keeps trying. `ray monitor FILE` shows its log. Other instance types, zones or on-demand workers in "
    "the cluster's file may help; run `ray up` again after a change."
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How small and how large the autoscaler may make the cluster."""

    # The worker nodes that are always kept up, as all of one's own machines are.
    standing_nodes: int
    # The most GPUs that the workers can have. A cluster that has scaled to zero shows none.
    gpus: int
    # The cores for each GPU, of each kind of node that has GPUs.
    cores_per_gpu: tuple[float, ...] = ()


def read_limits() -> Limits | None:
    """Return the limits in the cluster's file, or None unless this is the head of a cluster of `ray up`."""
    path = Path.home() / BOOTSTRAP_CONFIG
    config = yaml.safe_load(path.read_bytes()) if path.exists() else None
    if not config or not (types := list(config.get("available_node_types", {}).values())):
        return None
    nodes = [
        kind.get("resources", {}).get("GPU", 0) for kind in types for _ in range(kind.get("max_workers", 0))
    ]
    resources = [kind.get("resources", {}) for kind in types if kind.get("max_workers")]
    return Limits(
        standing_nodes=sum(kind.get("min_workers", 0) for kind in types),
        gpus=int(sum(sorted(nodes, reverse=True)[: config.get("max_workers")])),
        cores_per_gpu=cores_per_gpu(resources),
    )


def cores_per_gpu(nodes: Iterable[Mapping[str, float]]) -> tuple[float, ...]:
    """Return the cores for each GPU of those nodes that have GPUs, given each node's resources."""
    return tuple(node["CPU"] / node["GPU"] for node in nodes if node.get("GPU") and node.get("CPU"))


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """A launch that the cloud refused. `code` is the cloud's name for the cause, if Ray kept it."""

    node_type: str
    code: str
    reason: str
    time: float

    @property
    def lasting(self) -> bool:
        """Whether waiting will not mend it, as with a quota that is too low."""
        return self.code in _LASTING

    def __str__(self) -> str:
        cause = f"{self.code}: {self.reason}" if self.code else self.reason
        advice = _LASTING.get(self.code, _PASSING)
        return f"the autoscaler cannot start a worker of type {self.node_type}. {cause}\n{advice}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """The autoscaler's latest word on the nodes that are not running."""

    # The stage of each node that is on its way, by address, such as `waiting-for-ssh` or `setting-up`.
    starting: dict[str, str] = field(default_factory=dict)
    # The addresses of nodes that were lost, or whose set-up failed.
    failed: frozenset[str] = frozenset()
    refusals: tuple[Refusal, ...] = ()


def read_report() -> Report:
    """Return what `ray status` prints, as data. It is empty on a cluster with no autoscaler."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2():
        return _second_versions_report()
    report: dict[str, Any] = json.loads(_internal_kv_get("__autoscaling_status") or "{}")
    if not (report := report.get("autoscaler_report", {})):
        return Report()
    return Report(
        starting={address: stage for address, _, stage in report["pending_nodes"]},
        failed=frozenset(address for address, _ in report["failed_nodes"]),
        refusals=tuple(
            Refusal(
                node_type=name,
                code=cause["category"],
                reason=cause["description"],
                time=record["last_checked_timestamp"],
            )
            for name, record in report["node_availability_summary"]["node_availabilities"].items()
            if (cause := record["unavailable_node_information"])
        ),
    )


def _second_versions_report() -> Report:
    """Return the report of Ray's second autoscaler, which drops the cloud's reason for a refusal."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    return Report(
        starting={str(node.ip_address or node.instance_id): "starting" for node in status.pending_nodes},
        refusals=tuple(
            Refusal(
                node_type=launch.ray_node_type_name,
                code="",
                reason=launch.details or "",
                time=launch.failed_ts_s or 0,
            )
            for launch in status.failed_launches
        ),
    )
