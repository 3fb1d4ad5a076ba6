"""A command on a cluster, as if it ran here: send the data, start a Ray job, and bring its records back.

The job owes nothing to the laptop once it has started. A note remembers it until all its results have
arrived, so the same command attaches to it and starts nothing twice.
"""

import json
import logging
import shlex
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from optdom.trainables.discovery import Found
from optdom.trainables.stored import read_stored
from optdom_core.errors import SweepFailed, UserError
from optdom_core.laptop_paths import COPIES, LAPTOP_HOME
from optdom_core.seeding import digest
from optdom_core.snapshots import save_features
from optdom_core.store import Store

from ..arguments import has_no_data, out_of
from ..lease import exclusive
from ..reporting import Reporter
from ..shipping import FLAGS, OUTCOME
from .dashboard import Dashboard, RayIsDown
from .jobs import new_job_id, raise_unless_succeeded, stage_plugins, start_job
from .needs import Needs
from .notes import Cluster, Submission
from .results import Counterpart
from .ssh import Link
from .upload import Parcel, send

log = logging.getLogger("optdom")

_SECONDS_BETWEEN_PULLS = 2
# These flags say how the laptop follows a job, so a command that differs only in them attaches to it.
_ONLY_HERE = {
    "cluster",
    "config",
    "detach",
    "no_mlflow",
    "out",
    "runs",
    "arguments",
    "parser",
    "run",
    "worker",
}


def run_on_cluster(cluster: Cluster, flags: Namespace, needs: Needs) -> None:
    """Run a sweep or `optdom cell`. It returns, and raises, as the command would on this machine."""
    parcel = needs.parcel()
    with Link(cluster) as link, tempfile.TemporaryDirectory() as plugins:
        dashboard = Dashboard(link)
        # This finds a Ray that is down before any data travels.
        dashboard.ask(lambda client: client.get_version())
        log.info("Running on %s. To run on this machine instead, give --local.", cluster)
        if flags.command != "cell" and has_no_data(flags) and link.run("echo; ls data 2>/dev/null || true"):
            log.info("No data was given, so the sweep reads ~/data on the head.")
            flags.out = flags.out or flags.default_out
        store = Store(flags.runs if flags.command == "cell" else out_of(flags), repair=True)
        submission = Submission.of(store.location, cluster)
        copies = parcel.place(link.home)
        given = needs.flags_on_head(copies) | stage_plugins(flags, Path(plugins))
        given |= dict.fromkeys(
            ["runs" if flags.command == "cell" else "out"], f"{link.home}/{submission.folder}"
        )
        environment = {FLAGS: json.dumps(given), COPIES: copies, LAPTOP_HOME: str(Path.home())}

        def start(job: str) -> None:
            link.despite_drops(lambda: _send(parcel, link))
            metadata = {"optdom": "sweep", "folder": submission.folder}
            dashboard.ask(
                lambda client: start_job(client, job, flags.arguments, metadata, Path(plugins), environment)
            )

        if getattr(flags, "dry_run", False):
            start(job := new_job_id())
            return _JobLog(dashboard, job, {copies: ""}).follow_to_end()
        asked = {name: repr(value) for name, value in vars(flags).items() if name not in _ONLY_HERE}
        command = digest([asked, parcel.tree, given])
        with _session(submission, link, store) as counterpart:
            if not _attaches(submission, command, dashboard, counterpart, link):
                # Stored features travel as the user's files, and the head makes its own copy from them.
                stored = bool(needs.datasets) and all(found.stored for found in needs.datasets)
                link.despite_drops(lambda: counterpart.push(features=not stored))
                submission = replace(submission, job=new_job_id(), command=command)
                submission.save()
                start(str(submission.job))
                log.info("Started as %s. It goes on if this machine leaves.", submission.job)
            if getattr(flags, "detach", False):
                return log.info("The same command without --detach follows it, and fetches its results.")
            paths = {copies: "", f"{link.home}/{submission.folder}": shlex.quote(store.location)}
            job_log = _JobLog(dashboard, str(submission.job), paths)
            _follow(submission, job_log, counterpart, link, store, flags, needs.datasets)


def _send(parcel: Parcel, link: Link) -> None:
    if parcel.files or parcel.folders:
        send(parcel, link)


@contextmanager
def _session(submission: Submission, link: Link, store: Store) -> Iterator[Counterpart]:
    with exclusive(store) as lease, tempfile.TemporaryDirectory() as inbox:
        counterpart = Counterpart(submission, link, store, Path(inbox))
        lease.activity = counterpart.activity
        yield counterpart


def collect(submission: Submission, link: Link) -> None:
    """Fetch all that the head has of a job that has ended."""
    with _session(submission, link, Store(submission.out, repair=True)) as counterpart:
        _collect(submission, counterpart, link)


def _collect(submission: Submission, counterpart: Counterpart, link: Link) -> None:
    link.despite_drops(counterpart.pull_records)
    link.despite_drops(counterpart.pull_large_files)
    submission.settle()


def _attaches(
    submission: Submission, command: str, dashboard: Dashboard, counterpart: Counterpart, link: Link
) -> bool:
    """Whether this very command is running, or has finished unseen. Any other job's results are fetched."""
    if not submission.job:
        return False
    jobs = dashboard.ask(lambda client: client.list_jobs())
    status = next((job.status for job in jobs if job.submission_id == submission.job), None)
    running = status is not None and not status.is_terminal()
    if submission.command == command and (running or status == "SUCCEEDED"):
        log.info("Attached to %s, which this command started earlier.", submission.job)
        return True
    if running:
        raise UserError(
            f"{submission.job} is writing to {submission.out} from the cluster, with other flags, data or "
            f"code. Wait for it, stop it with `optdom job stop {submission.job}`, or give another --out."
        )
    _collect(submission, counterpart, link)
    return False


class _JobLog:
    """Shows a job's messages on standard error as they come, with the laptop's paths for the head's."""

    def __init__(self, dashboard: Dashboard, job: str, paths: dict[str, str]) -> None:
        self._dashboard, self._job, self._paths = dashboard, job, paths
        self._shown = 0
        self._outcome: dict[str, Any] | None = None
        self._info: Any = None

    def has_ended(self) -> bool:
        self._info, text = self._dashboard.ask(
            lambda client: (client.get_job_info(self._job), client.get_job_logs(self._job))
        )
        *lines, _unfinished = text[self._shown :].split("\n")
        for line in lines:
            self._shown += len(line) + 1
            if line.startswith(OUTCOME):
                self._outcome = json.loads(line.removeprefix(OUTCOME))
            elif not line.startswith("Running entrypoint for job") and "job_manager.py" not in line:
                print(self._here(line), file=sys.stderr, flush=True)
        return self._info.status.is_terminal()

    def print_results(self) -> None:
        print(self._here((self._outcome or {}).get("printed", "")), end="", flush=True)

    def raise_any_error(self) -> None:
        if self._outcome and (error := self._outcome["error"]):
            raise (UserError if self._info.driver_exit_code == 2 else SweepFailed)(self._here(error))
        raise_unless_succeeded(self._info)

    def follow_to_end(self) -> None:
        while not self.has_ended():
            time.sleep(1)
        self.print_results()
        self.raise_any_error()

    def _here(self, text: str) -> str:
        for there, here in self._paths.items():
            text = text.replace(there, here)
        return text


def _follow(
    submission: Submission,
    job_log: _JobLog,
    counterpart: Counterpart,
    link: Link,
    store: Store,
    flags: Namespace,
    datasets: Sequence[Found],
) -> None:
    with ExitStack() as stack:
        reporter, ended = None, False
        try:
            while not ended:
                started, ended = time.monotonic(), job_log.has_ended()
                link.despite_drops(lambda: counterpart.pull_records(reporter.notify if reporter else str))  # noqa: B023
                # MLflow's writer needs the plan, which comes with the first pull that finds anything.
                if reporter is None and store.read_plan():
                    reporter = stack.enter_context(Reporter(store, mlflow=not flags.no_mlflow))
                # A large folder takes a while to compare, and so is compared less often.
                time.sleep(0 if ended else max(_SECONDS_BETWEEN_PULLS, 2 * (time.monotonic() - started)))
        except RayIsDown:
            _collect(submission, counterpart, link)
            raise
        except KeyboardInterrupt:
            log.info(
                "No longer following. The sweep goes on: the same command attaches to it again, and "
                "`optdom job stop %s` stops it.",
                submission.job,
            )
            sys.exit(130)
        _copy_stored_features(store, datasets, flags)
        _collect(submission, counterpart, link)
        job_log.print_results()
        if reporter:
            reporter.wait_for_mlflow()
        job_log.raise_any_error()


def _copy_stored_features(store: Store, datasets: Sequence[Found], flags: Namespace) -> None:
    """The output folder keeps a copy of its features. Making it from the user's files saves fetching it."""
    plan, kept = store.read_plan(), store.folder.names("features")
    lacking = (
        {spec.data: spec.dataset for spec in plan.specs.values() if f"{spec.data}.npz" not in kept}
        if plan
        else {}
    )
    for found in datasets:
        if found.stored and found.name in lacking.values():
            # The head has said already what is wrong with a file that cannot be read.
            with suppress(UserError):
                if (data := read_stored(found, flags.backbone or "stored")).info.fingerprint in lacking:
                    save_features(store, data)
