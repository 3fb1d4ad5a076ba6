"""Where a sweep runs: a private Ray on this machine, or a cluster. It is always said, and never guessed."""

import logging
import math
import os
import secrets
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import psutil

from optdom_core.errors import UserError
from optdom_core.interpreter import collector_paused, patched_environment
from optdom_core.messages import log
from optdom_core.processes import kill_all

from .autoscaler import BOOTSTRAP_CONFIG, Limits, cores_per_gpu, read_limits
from .code_upload import stage_code

# Under `uv run`, Ray would otherwise upload the working folder and install it again for each worker.
RAY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# There is one token for the whole process, because Ray keeps the first that it reads.
_TOKEN = secrets.token_hex(32)
_KINDS = {"cpu": "CPU", "cuda": "GPU"}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_WORKER_ENVIRONMENT = _ONE_THREAD | {
    # This unbuffers C's own printing too, so that a trial's log has all that it printed before a crash.
    "PYTHONUNBUFFERED": "1",
    # Ray Train would otherwise pass all that a worker prints through a logger, and so print it twice.
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",
    # This would be a process for each trial. A trial whose machine is reclaimed resumes without it.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Where and on how many workers the user asked to run. `address` is `local`, `auto` or HOST:PORT."""

    address: str = "local"
    device: str = "auto"
    precision: str = "auto"
    workers: int | None = None
    stack: int | None = None
    workers_per_trial: int = 1
    checkpoint_dir: str | None = None
    trial_timeout: int | None = None

    def __post_init__(self) -> None:
        for name in ("workers", "stack", "workers_per_trial", "trial_timeout"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise UserError(f"--{name.replace('_', '-')} must be at least 1, not {count}")
        if self.workers and self.workers_per_trial > self.workers:
            raise UserError(
                f"--workers-per-trial {self.workers_per_trial} is more than --workers {self.workers}"
            )


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What the started Ray has to offer. `workers` is how many there is room for now; a cluster may grow."""

    on_cluster: bool
    device: str
    workers: int
    most_workers: int | None
    # The GPU workers that an autoscaler could provide in all.
    possible_workers: int = 0
    # The fewest cores that any GPU has. Both counts of workers above are of those that take a whole GPU.
    cores_per_gpu: int = 1


def resolve_address(given: str | None) -> str:
    """Return the given address, or else RAY_ADDRESS, or else `auto` on a head and `local` elsewhere."""
    if address := given or os.environ.get("RAY_ADDRESS"):
        return address
    return "auto" if (Path.home() / BOOTSTRAP_CONFIG).exists() else "local"


def is_job_address(address: str) -> bool:
    """Return whether the address is a dashboard's URL, to which a sweep is submitted as a Ray job."""
    return address.startswith(("http://", "https://"))


@contextmanager
def ray_session(compute: Compute) -> Iterator[Placement]:
    """Start a private Ray or join a cluster, for the length of the block.

    A cluster that cannot be reached, or a device that is not there, raises UserError. Every process that was
    started is ended on exit.
    """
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
        # Ray prints messages such as "A worker died" on standard output, which is for results alone.
        redirect_stdout(sys.stderr),
        ExitStack() as afterwards,
    ):
        with collector_paused():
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
                _start_local(compute, Path(scratch), afterwards)
            _quieten()
            # Ray's own handler would exit without a word.
            signal.signal(signal.SIGTERM, on_terminate)
            with _cluster(compute) if on_cluster else nullcontext(_this_machine(compute)) as placement:
                yield placement
        finally:
            started = set(psutil.Process().children(recursive=True)) - before
            # Busy workers and Ray's agents would outlive the shutdown by a minute.
            _quieten()
            ray.shutdown()
            kill_all(started)


def _quieten() -> None:
    for name in ("ray", "ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _start_local(compute: Compute, scratch: Path, afterwards: ExitStack) -> None:
    import ray

    from .private_ray import LOOPBACK, private_node

    node = private_node(scratch, cpus=compute.workers, gpus=0 if compute.device == "cpu" else None)
    # Workers inherit these from Ray's own processes.
    with patched_environment(_WORKER_ENVIRONMENT):
        address = afterwards.enter_context(node)
    ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, _node_ip_address=LOOPBACK)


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
            runtime_env={**modules, "env_vars": _WORKER_ENVIRONMENT},
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(
            f"cannot reach a Ray cluster at {address}: {error}\n"
            "To run on this machine instead, give --address local."
        ) from None


def _place(compute: Compute, *, on_cluster: bool, has_gpus: bool, limits: Limits | None = None) -> Placement:
    import ray

    from .node_watch import live_nodes

    limits = limits or Limits(standing_nodes=0, gpus=0)
    cores = cores_per_gpu(node["Resources"] for node in live_nodes()) + limits.cores_per_gpu
    resources = ray.cluster_resources()
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    device = compute.device if compute.device != "auto" else "cuda" if has_gpus else "cpu"
    room = min(cpus, gpus) if device == "cuda" else cpus
    return Placement(
        on_cluster=on_cluster,
        device=device,
        workers=min(room, compute.workers or room),
        most_workers=compute.workers,
        possible_workers=min(limits.gpus, compute.workers or limits.gpus) if device == "cuda" else 0,
        cores_per_gpu=math.ceil(min(cores, default=1)) if device == "cuda" else 1,
    )


def _this_machine(compute: Compute) -> Placement:
    import ray

    from .node_watch import try_gpus

    # Ray counts a Mac's own GPU, which no worker can use.
    has_gpus = "GPU" in ray.cluster_resources() and sys.platform != "darwin"
    problem = ray.get(try_gpus(ray.get_runtime_context().get_node_id())) if has_gpus else None
    if compute.device == "cuda" and (problem or not has_gpus):
        raise UserError(f"--device cuda: {problem or 'this machine has no GPU that torch can use'}")
    if problem:
        log.warning("%s", problem)
    placement = _place(compute, on_cluster=False, has_gpus=has_gpus and not problem)
    log.info("Running on this machine, with %d %s workers.", placement.workers, _KINDS[placement.device])
    return placement


@contextmanager
def _cluster(compute: Compute) -> Iterator[Placement]:
    import ray

    from optdom.trainables.sources.driver_disk import serve_driver_disk

    from .node_watch import live_nodes, wait_for_standing_nodes, watching_nodes

    if limits := read_limits():
        wait_for_standing_nodes(limits.standing_nodes)
    has_gpus = bool(limits and limits.gpus) or "GPU" in ray.cluster_resources()
    if compute.device == "cuda" and limits and not has_gpus:
        raise UserError("--device cuda: this cluster has no GPU, and its autoscaler can start none")
    placement = _place(compute, on_cluster=True, has_gpus=has_gpus, limits=limits)
    log.info(
        "Running on the Ray cluster at %s: %d nodes, with %d %s workers now%s.",
        ray.get_runtime_context().gcs_address,
        len(live_nodes()),
        placement.workers,
        _KINDS[placement.device],
        f", and up to {placement.possible_workers} in all" if placement.possible_workers else "",
    )
    server = serve_driver_disk()
    with watching_nodes(placement.device):
        yield placement
    ray.kill(server)
