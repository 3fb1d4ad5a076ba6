"""Ray jobs that run optdom: starting one, and a sweep that is submitted to a dashboard's address."""

import logging
import os
import shlex
import shutil
import sys
import tempfile
import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import getproxies

from optdom.trainables.datasets.find import find_datasets
from optdom.trainables.files.browse import on_disk
from optdom.trainables.readers.base import Found
from optdom.trainables.readers.hints import Hints
from optdom_core.errors import UserError
from optdom_core.interpreter import patched_environment
from optdom_core.messages import log
from optdom_core.plugins import Plugin, is_plugin
from optdom_core.storage.local_files import cache_home
from optdom_core.storage.store import Store

from ..flags.shared import has_no_data
from ..scheduling.code_upload import UPLOADED, stage_code
from ..scheduling.ray_session import RAY_ENVIRONMENT
from .job_log import JobLog

# Ray's dashboard refuses a request of over 100 MiB, and the job's files go as one archive.
_LARGEST_UPLOAD = 99 * 2**20
# The user's settings that must reach the workers.
_PASSED_ON = ("OPTDOM_CUDA_GRAPHS",)


@contextmanager
def job_client(address: str, token: str = "") -> Iterator[Any]:
    """Open a JobSubmissionClient. A silent dashboard raises OSError, and one that refuses RuntimeError."""
    # A proxy cannot reach a tunnel on this machine.
    direct = {"no_proxy": ",".join(filter(None, ["127.0.0.1", getproxies().get("no")]))}
    with patched_environment(RAY_ENVIRONMENT | direct | {"RAY_ADDRESS": address}):
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").disabled = True
        try:
            yield JobSubmissionClient(
                address, headers={"Authorization": f"Bearer {token}"} if token else None
            )
        except AuthenticationError as error:
            raise RuntimeError(str(error)) from None


@contextmanager
def client_at(address: str) -> Iterator[Any]:
    """Open a `job_client`, and turn its errors into a UserError that says what to check."""
    try:
        with job_client(address) as client:
            yield client
    except BrokenPipeError:
        raise
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"cannot use the cluster at {address}: {error}\n"
            "Is the tunnel open (`ray dashboard cluster.yaml`)? A submitted sweep goes on without it."
        ) from None


def new_job_id() -> str:
    """Return a random id for a Ray job."""
    return f"optdom-{uuid.uuid4().hex[:8]}"


def start_job(
    client: Any,
    job: str,
    words: list[str],
    metadata: dict[str, str],
    uploads: Path | None = None,
    variables: dict[str, str] | None = None,
) -> None:
    """Run `job_entry` with this installation's code. A job that has this id already is not started again."""
    if any(other.submission_id == job for other in client.list_jobs()):
        return
    passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    with tempfile.TemporaryDirectory() as code:
        environment: dict[str, Any] = {
            "py_modules": stage_code(Path(code)),
            "env_vars": RAY_ENVIRONMENT | passed_on | (variables or {}),
        }
        if uploads and any(uploads.iterdir()):
            environment["working_dir"] = str(uploads)
        client.submit_job(
            entrypoint=shlex.join(["python", "-m", "optdom.sweeps.cli.job_entry", *words]),
            submission_id=job,
            runtime_env=environment,
            metadata=metadata,
        )


def _own_files(found: Found) -> dict[Path, Path]:
    """Return where each of a dataset's files is on disk, by its path within the dataset."""
    names = [
        part.relative_to(found.folder) if part != found.folder else Path(part.name) for part in found.parts
    ]
    return dict(zip(names, on_disk(found.parts, cache_home()), strict=True))


def _stage_features(flags: Namespace, folder: Path) -> list[str]:
    """Copy any stored features or tables into the job's folder, and return the flags that find them there.

    Any other --data-dir is taken for a path on the head.
    """
    try:
        has_datasets = "datasets" in flags and not has_no_data(flags)
        datasets = find_datasets(flags.data_dir, flags.datasets, Hints.of(flags)) if has_datasets else []
    except UserError:
        datasets = []
    if not datasets or any(found.has_images for found in datasets):
        log.info("The data is read on the head, from --data-dir or the head's own OPTDOM_DATA.")
        return []
    files = {
        folder / "data" / found.name / name: path
        for found in datasets
        for name, path in _own_files(found).items()
    }
    if (size := sum(path.stat().st_size for path in files.values())) > _LARGEST_UPLOAD:
        raise UserError(
            f"{flags.data_dir or flags.datasets[0]}: {size / 2**20:.0f} MiB is more than a job can carry. "
            "Give --cluster FILE in place of --address, which sends data of any size."
        )
    log.info("Uploading the features of %s with the job.", ", ".join(found.name for found in datasets))
    for copy, path in files.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    words = ["--data-dir", f"{UPLOADED}/data", "--datasets", *(found.name for found in datasets)]
    if flags.class_names:
        # The ending says whether the file is JSON.
        name = f"class-names{flags.class_names.suffix}"
        shutil.copyfile(flags.class_names.expanduser(), folder / name)
        words += ["--class-names", f"{UPLOADED}/{name}"]
    return words


def stage_plugins(flags: Namespace, folder: Path) -> dict[str, Any]:
    """Copy the user's own files into the job's folder, and return the flags that find them there, by name."""

    def staged(reference: str, alone: bool = False) -> str:
        if not is_plugin(reference):
            return reference
        plugin = Plugin.read(reference, alone=alone)
        return f"{UPLOADED}/{plugin.save(Store(folder))}:{plugin.word}"

    changed: dict[str, Any] = {}
    if any(map(is_plugin, algorithms := getattr(flags, "algorithms", None) or [])):
        changed["algorithms"] = list(map(staged, algorithms))
    for name in ("algorithm", "backbone"):
        if is_plugin(reference := getattr(flags, name, None) or ""):
            changed[name] = staged(reference, alone=name == "backbone")
    return changed


def submit(address: str, flags: Namespace) -> None:
    """Run the sweep through the dashboard at this address. Its output folder is on the head."""
    words = [word for word in flags.arguments if word != "--detach"]
    with client_at(address) as client, tempfile.TemporaryDirectory() as uploads:
        # A later flag overrides an earlier one.
        words += _stage_features(flags, Path(uploads))
        for name, value in stage_plugins(flags, Path(uploads)).items():
            words += [f"--{name}", *(value if isinstance(value, list) else [value])]
        start_job(client, job := new_job_id(), words, {"optdom": "sweep"}, Path(uploads))
        log.info("Submitted to the cluster at %s as %s. It goes on if this machine leaves.", address, job)
        log.info("Later: optdom job follow|status|stop|fetch %s --address %s", job, shlex.quote(address))
        if not flags.detach:
            follow(client, job)
            fetch = f"optdom job fetch {job} --address {shlex.quote(address)} --out RUNS"
            log.info("The results, and any paths above, are on the head. To copy them here: %s", fetch)


def follow(client: Any, job: str) -> None:
    """Print the job's log until it ends, and raise if it did not succeed."""
    try:
        # The tables of a sweep that was submitted to an address are in its log, so that is the output.
        JobLog.through(client, job).follow_to_end(sys.stdout)
    except KeyboardInterrupt:
        log.info("No longer following. The sweep goes on; `optdom job stop %s` stops it.", job)
        sys.exit(130)
