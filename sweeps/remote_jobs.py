"""The laptop's side of a sweep on a cluster: submit it through Ray Jobs, then follow, stop or fetch it."""

import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from optdom.trainables.discovery import find_datasets
from optdom_core.errors import SweepFailed, UserError
from optdom_core.plugins import Plugin, is_plugin
from optdom_core.store import Store

from .arguments import has_no_data
from .lease import exclusive
from .placement import RAY_ENVIRONMENT, is_job_address, patched_environment
from .shipping import UPLOADED, stage_code
from .transfer import receive

log = logging.getLogger("optdom")

# Where `ray dashboard cluster.yaml` puts the tunnel.
_TUNNEL = "http://127.0.0.1:8265"
# Ray refuses a job's files from 512 MiB.
_LARGEST_UPLOAD = 480 * 2**20


@contextmanager
def _client(address: str) -> Iterator[Any]:
    with patched_environment(RAY_ENVIRONMENT | {"RAY_ADDRESS": address}):
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").disabled = True
        try:
            yield JobSubmissionClient(address)
        except BrokenPipeError:
            raise
        except (OSError, RuntimeError, AuthenticationError) as error:
            raise UserError(
                f"cannot use the cluster at {address}: {error}\n"
                "Is the tunnel open (`ray dashboard cluster.yaml`)? A submitted sweep goes on without it."
            ) from None


def _start(client: Any, words: list[str], metadata: dict[str, str], uploads: Path | None = None) -> str:
    with tempfile.TemporaryDirectory() as code:
        environment: dict[str, Any] = {"py_modules": stage_code(Path(code)), "env_vars": RAY_ENVIRONMENT}
        if uploads and any(uploads.iterdir()):
            environment["working_dir"] = str(uploads)
        return client.submit_job(
            entrypoint=shlex.join(["python", "-m", "optdom.sweeps.job_entry", *words]),
            submission_id=f"optdom-{uuid.uuid4().hex[:8]}",
            runtime_env=environment,
            metadata=metadata,
        )


def _stage_features(flags: Namespace, folder: Path) -> list[str]:
    """Stored features on this machine travel with the job. Any other --data-dir is a path on the head.

    Returns the flags that find them there.
    """
    try:
        has_datasets = "datasets" in flags and not has_no_data(flags)
        datasets = find_datasets(flags.data_dir, flags.datasets) if has_datasets else []
    except UserError:
        datasets = []
    if not datasets or not all(found.stored for found in datasets):
        log.info("The data is read on the head, from --data-dir or the head's own OPTDOM_DATA.")
        return []
    files = {
        folder / "data" / found.name / f"{domain}.npz": path
        for found in datasets
        for domain, path in found.domains.items()
    }
    if (size := sum(path.stat().st_size for path in files.values())) > _LARGEST_UPLOAD:
        raise UserError(
            f"{flags.data_dir or flags.datasets[0]}: {size / 2**20:.0f} MiB is more than a job can carry. "
            "Copy it to the head with `ray rsync-up`, and give its path there as --data-dir."
        )
    log.info("Uploading the features of %s with the job.", ", ".join(found.name for found in datasets))
    for copy, path in files.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return ["--data-dir", f"{UPLOADED}/data", "--datasets", *(found.name for found in datasets)]


def _stage_plugins(flags: Namespace, folder: Path) -> list[str]:
    """The user's own files travel too. Returns the flags that find them there."""

    def staged(reference: str) -> str:
        if not is_plugin(reference):
            return reference
        plugin = Plugin.read(reference)
        (folder / f"own_{plugin.code}.py").write_text(plugin.source, encoding="utf-8")
        return f"{UPLOADED}/own_{plugin.code}.py:{plugin.attribute}"

    algorithms, backbone = getattr(flags, "algorithms", None) or [], getattr(flags, "backbone", None) or ""
    words = ["--algorithms", *map(staged, algorithms)] if any(map(is_plugin, algorithms)) else []
    return words + (["--backbone", staged(backbone)] if is_plugin(backbone) else [])


def submit(address: str, flags: Namespace) -> None:
    words = [word for word in flags.arguments if word != "--detach"]
    with _client(address) as client, tempfile.TemporaryDirectory() as uploads:
        # A later flag overrides an earlier one.
        words += _stage_features(flags, Path(uploads)) + _stage_plugins(flags, Path(uploads))
        job = _start(client, words, {"optdom": "sweep"}, Path(uploads))
        log.info("Submitted to the cluster at %s as %s. It goes on if this machine leaves.", address, job)
        log.info("Later: optdom job follow|status|stop|fetch %s --address %s", job, shlex.quote(address))
        if not flags.detach:
            _follow(client, job)


def _wait(client: Any, job: str, show: Callable[[str], object] = lambda text: None) -> tuple[Any, str]:
    shown = 0
    while True:
        info = client.get_job_info(job)
        output = client.get_job_logs(job)
        show(output[shown:])
        shown = len(output)
        if info.status.is_terminal():
            return info, output
        time.sleep(1)


def _follow(client: Any, job: str) -> None:
    try:
        info, _ = _wait(client, job, lambda text: print(text, end="", flush=True))
    except KeyboardInterrupt:
        log.info("No longer following. The sweep goes on; `optdom job stop %s` stops it.", job)
        sys.exit(130)
    if info.status != "SUCCEEDED":
        ending = (
            "was stopped" if info.status == "STOPPED" else f"failed: {(info.message or '').splitlines()[0]}"
        )
        raise (UserError if info.driver_exit_code == 2 else SweepFailed)(f"{job} {ending}")


def _ask_head(client: Any, sweep: Any, question: str) -> str:
    """The tunnel carries jobs and their logs only, so a question about a sweep's folder is a short job."""
    job = _start(client, [question, *shlex.split(sweep.entrypoint)[3:]], {})
    info, output = _wait(client, job)
    client.delete_job(job)
    if info.status != "SUCCEEDED":
        raise UserError(f"the head answered: {output.strip()[-2000:] or info.message}")
    return output


def manage(flags: Namespace) -> None:
    inherited = os.environ.get("RAY_ADDRESS", "")
    address = flags.address or (inherited if is_job_address(inherited) else _TUNNEL)
    if not is_job_address(address):
        raise UserError(f"--address must be the dashboard's URL, such as {_TUNNEL}, not {address}")
    if flags.action == "fetch" and not flags.out:
        raise UserError("fetch needs --out, the folder that gets the records")
    with _client(address) as client:
        sweeps = [
            job for job in client.list_jobs() if (job.metadata or {}).get("optdom") and job.submission_id
        ]
        sweeps.sort(key=lambda job: job.start_time or 0)
        if flags.action == "list":
            for job in sweeps:
                started = datetime.fromtimestamp((job.start_time or 0) / 1000)
                print(
                    job.submission_id,
                    job.status,
                    f"{started:%Y-%m-%d %H:%M}",
                    job.entrypoint.split(" ", 3)[3],
                )
            return
        if not (matches := [job for job in sweeps if flags.job in (None, job.submission_id)]):
            raise UserError(
                f"the cluster at {address} has no sweep {flags.job or 'yet'}; see `optdom job list`"
            )
        sweep = matches[-1]
        if flags.action == "follow":
            _follow(client, sweep.submission_id)
        elif flags.action == "stop":
            client.stop_job(sweep.submission_id)
            _wait(client, sweep.submission_id)
            log.info("%s has stopped. Submitting the same command again resumes it.", sweep.submission_id)
        elif flags.action == "status":
            print(_ask_head(client, sweep, "--status"), end="")
        else:
            packed, store = _ask_head(client, sweep, "--pack"), Store(flags.out, repair=True)
            with exclusive(store):
                log.info("Fetched %d records into %s.", receive(packed, store), store.location)
