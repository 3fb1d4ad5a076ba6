"""Where a sweep runs: a private Ray on this machine, or a cluster. It is always said, and never guessed."""

import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from optdom_core.errors import UserError
from optdom_core.processes import kill_all

from .shipping import stage_code

log = logging.getLogger("optdom")

# `ray up` leaves this on the head.
_BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"
# Under `uv run`, Ray would otherwise upload the working folder and install it again for each worker.
RAY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# One for the process: Ray keeps the first token that it reads.
_TOKEN = secrets.token_hex(32)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True, kw_only=True)
class Compute:
    """What the user asked for. `address` is `local`, `auto` or HOST:PORT."""

    address: str = "local"
    device: str = "auto"
    workers: int | None = None
    stack: int | None = None
    workers_per_trial: int = 1
    checkpoint_dir: str | None = None

    def __post_init__(self) -> None:
        for name in ("workers", "stack", "workers_per_trial"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise UserError(f"--{name.replace('_', '-')} must be at least 1, not {count}")
        if self.workers and self.workers_per_trial > self.workers:
            raise UserError(
                f"--workers-per-trial {self.workers_per_trial} is more than --workers {self.workers}"
            )


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What was found. `workers` is how many there is room for now; a cluster may grow."""

    on_cluster: bool
    device: str
    workers: int
    most_workers: int | None


def resolve_address(given: str | None) -> str:
    if address := given or os.environ.get("RAY_ADDRESS"):
        return address
    return "auto" if (Path.home() / _BOOTSTRAP_CONFIG).exists() else "local"


def is_job_address(address: str) -> bool:
    return address.startswith(("http://", "https://"))


@contextmanager
def patched_environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def ray_session(compute: Compute) -> Iterator[Placement]:
    on_cluster = compute.address != "local"
    # Ray reads these as it is imported. A private Ray listens on loopback only, and has a token of its own.
    private = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": _TOKEN}
    environment = RAY_ENVIRONMENT | ({} if on_cluster else private)
    # Ray's socket paths must stay under about 100 characters, which a long TMPDIR would break.
    parent = "/tmp" if len(tempfile.gettempdir()) > 20 and os.name == "posix" else None
    with (
        patched_environment(environment),
        tempfile.TemporaryDirectory(prefix="optdom-", dir=parent, ignore_cleanup_errors=True) as scratch,
        warnings.catch_warnings(),
    ):
        import ray

        if ray.is_initialized():
            raise UserError("this process has joined a Ray already; call ray.shutdown(), and give `address`")
        warnings.filterwarnings("ignore", module="ray")
        on_terminate = signal.getsignal(signal.SIGTERM)
        before = set(psutil.Process().children(recursive=True))
        try:
            if on_cluster:
                _join_cluster(compute.address, Path(scratch))
            else:
                _start_local(compute, Path(scratch))
            # Ray's own handler would exit without a word.
            signal.signal(signal.SIGTERM, on_terminate)
            yield _describe(compute, on_cluster)
        finally:
            started = set(psutil.Process().children(recursive=True)) - before
            # Busy workers and Ray's agents would outlive the shutdown by a minute.
            _quieten()
            ray.shutdown()
            kill_all(started)


def _quieten() -> None:
    for name in ("ray", "ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _start_local(compute: Compute, scratch: Path) -> None:
    import ray

    # Ray asks cloud metadata addresses as it starts, unless its HOME holds this file.
    (scratch / _BOOTSTRAP_CONFIG).write_text("{}")
    private = {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}
    with patched_environment(private | _ONE_THREAD):
        ray.init(
            address="local",
            num_cpus=compute.workers,
            num_gpus=0 if compute.device == "cpu" else None,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(scratch),
        )
    _quieten()


def _join_cluster(address: str, scratch: Path) -> None:
    import ray

    # Inside a Ray job the code has been sent already, and workers inherit it.
    modules = {} if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else {"py_modules": stage_code(scratch)}
    try:
        if address != "auto":
            # Ray itself would retry for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(
            address=address,
            runtime_env={**modules, "env_vars": _ONE_THREAD},
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(
            f"cannot reach a Ray cluster at {address}: {error}\n"
            "To run on this machine instead, give --address local."
        ) from None
    _quieten()


def _describe(compute: Compute, on_cluster: bool) -> Placement:
    import ray

    resources = ray.cluster_resources()
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    has_gpus = (gpus > 0 or _can_start_gpus()) if on_cluster else (gpus > 0 and _torch_sees_a_gpu())
    if compute.device == "cuda" and not has_gpus and not on_cluster:
        raise UserError("--device cuda: torch finds no GPU on this machine")
    device = compute.device if compute.device != "auto" else "cuda" if has_gpus else "cpu"
    room = min(cpus, gpus) if device == "cuda" else cpus
    workers = min(room, compute.workers or room)
    kind = "GPU" if device == "cuda" else "CPU"
    if on_cluster:
        nodes = sum(node["Alive"] for node in ray.nodes())
        where = ray.get_runtime_context().gcs_address
        log.info(
            "Running on the Ray cluster at %s: %d nodes, with %d %s workers now.", where, nodes, workers, kind
        )
    else:
        log.info("Running on this machine, with %d %s workers. For a cluster, give --address.", workers, kind)
    return Placement(on_cluster=on_cluster, device=device, workers=workers, most_workers=compute.workers)


def _torch_sees_a_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _can_start_gpus() -> bool:
    """Whether the autoscaler has a GPU node type: a cluster that has scaled to zero shows no GPU."""
    import yaml

    path = Path.home() / _BOOTSTRAP_CONFIG
    node_types = (
        (yaml.safe_load(path.read_text()) or {}).get("available_node_types", {}) if path.exists() else {}
    )
    return any(node_type.get("resources", {}).get("GPU") for node_type in node_types.values())
