"""Starting a Ray for one sweep on this machine, with only the processes that a sweep needs.

`ray.init` has no options for this, so it uses Ray's own `Node`. Ray's version is pinned.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

from optdom_core.interpreter import collector_paused

LOOPBACK = "127.0.0.1"
# There is no dashboard to show metrics, and Tune cannot use the workers that Ray would start ahead of need.
_SETTINGS: dict[str, Any] = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}
_AGENTS_LIBRARIES = "ray.dashboard.optional_deps"


class _BareNode(Node):
    def start_api_server(self, **options: Any) -> None:
        """Start nothing. With no dashboard, that process only asks cloud metadata addresses where it is."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """Start the raylet as where these libraries are not installed, so that its agent gathers nothing."""
        imported = sys.modules.get(_AGENTS_LIBRARIES)
        sys.modules[_AGENTS_LIBRARIES] = None  # type: ignore[assignment]
        try:
            super().start_raylet(*arguments, **options)
        finally:
            del sys.modules[_AGENTS_LIBRARIES]
            if imported:
                sys.modules[_AGENTS_LIBRARIES] = imported
        # Ray waits seconds for the raylet next, which is time enough for this.
        with collector_paused():
            import_module("ray.tune")


@contextmanager
def private_node(scratch: Path, *, cpus: int | None, gpus: int | None) -> Iterator[str]:
    """Run Ray with this process's environment, and give its address. A count of None means all there are."""
    parameters = RayParams(
        node_ip_address=LOOPBACK,
        num_cpus=cpus,
        num_gpus=gpus,
        temp_dir=str(scratch),
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        _system_config=dict(_SETTINGS),
    )
    node = _BareNode(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
    try:
        yield node.gcs_address
    finally:
        # It holds nothing worth saving, and a graceful end takes over a second.
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
