"""Keeping an output folder and its counterpart on the head in step. The laptop's folder is the truth."""

import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from optdom_core.storage.folders import LocalFolder
from optdom_core.storage.store import Store

from ..driver.folder_lock import HEARTBEAT, exclusive, last_heartbeat
from ..scheduling.activity import Activity
from .notes import Submission
from .ssh import Link
from .transfer import merge

_SMALL = (
    "plan.json",
    "records/*",
    "failures/*",
    "logs/*.txt",
    "inputs/*",
    "code/*",
    "features/*.json",
    "examples/*",
    "predictions/*",
)
_FEATURES, _ENCODERS = "features/*.npz", "encoders/*"


def _only(patterns: Sequence[str]) -> list[str]:
    """Return rsync's options for these files alone. A name that starts with a dot is not whole yet."""
    folders = {pattern.partition("/")[0] + "/" for pattern in patterns if "/" in pattern}
    included = [f"--include=/{pattern}" for pattern in (*sorted(folders), *patterns)]
    return ["--times", "--exclude=.*", *included, "--exclude=*"]


class Counterpart:
    """The folder on the head that stands for an output folder.

    Every step is done again after a lost connection. Records pass through the local folder `inbox`.
    """

    def __init__(self, link: Link, store: Store, inbox: Path) -> None:
        self._link, self._store, self._inbox = link, store, inbox
        self.submission = Submission.of(store.location, link.cluster)
        self._remote = link.remote(self.submission.folder)
        self._merged: dict[Path, tuple[int, int]] = {}
        # A head that has been replaced has no such folder, and rsync makes only a path's last part.
        self._run("mkdir -p {0}")

    def push(self, *, features: bool) -> None:
        """Make the head's folder hold what the laptop's does. No job may be running in it."""
        if self._store.read_plan() is None:
            # The output folder is new, or was deleted in order to start afresh.
            return self._run("rm -rf {0} && mkdir {0}")
        patterns = [*_SMALL, "dropped/*", _ENCODERS, *[_FEATURES] * features]
        with self._on_disk(patterns) as here:
            options = ["--copy-links", "--delete", "--partial-dir=.partial"]
            self._rsync([*_only(patterns), *options, f"{here}/", self._remote])

    def pull_records(self) -> list[str]:
        """Merge what is new into the output folder, and return the trials that have a new record."""
        self._rsync([*_only([*_SMALL, HEARTBEAT]), "--delete", "--compress", self._remote, f"{self._inbox}/"])
        files = {path: path.stat() for pattern in _SMALL for path in self._inbox.glob(pattern)}
        stamps = {path: (status.st_ino, status.st_mtime_ns) for path, status in files.items()}
        new = [path for path, stamp in stamps.items() if self._merged.get(path) != stamp]
        trials = merge(Store(self._inbox), [str(path.relative_to(self._inbox)) for path in new], self._store)
        self._merged = stamps
        return trials

    def collect(self) -> None:
        """Fetch all that an ended job has left, with its features and encoders, and note that it is here."""
        self.pull_records()
        on_disk = isinstance(self._store.folder, LocalFolder)
        options = [*_only([_FEATURES, _ENCODERS]), "--partial-dir=.partial", self._remote]
        # rsync sends next to nothing of a file that the laptop has made for itself.
        self._rsync([*options, f"{self._store.location if on_disk else self._inbox}/"])
        for path in (*self._inbox.glob(_FEATURES), *self._inbox.glob(_ENCODERS)):
            self._store.folder.write(str(path.relative_to(self._inbox)), path.read_bytes())
            path.unlink()
        self.await_job(None, None)

    def set_aside(self) -> str:
        """Keep an ended job's results on the head instead of fetching them, and return their place there."""
        kept = f"{self.submission.folder}-{self.submission.job}"
        self._run(f"test -e {shlex.quote(kept)} || mv {{0}} {shlex.quote(kept)}")
        return kept

    def await_job(self, job: str | None, command: str | None) -> None:
        """Note the job whose results are still to come, or with None that all have arrived."""
        self.submission = replace(self.submission, job=job, command=command)
        self.submission.save()

    def activity(self) -> Activity:
        """Return what the head was running at the last pull."""
        return last_heartbeat(Store(self._inbox)) or Activity()

    def _run(self, command: str) -> None:
        self._link.despite_drops(lambda: self._link.run(command.format(shlex.quote(self.submission.folder))))

    def _rsync(self, arguments: list[str]) -> None:
        self._link.despite_drops(lambda: self._link.rsync(arguments))

    @contextmanager
    def _on_disk(self, patterns: Sequence[str]) -> Iterator[str]:
        """Yield the output folder's path, or a copy of an object store, so the head needs no keys."""
        folder = self._store.folder
        if isinstance(folder, LocalFolder):
            yield folder.location
            return
        with tempfile.TemporaryDirectory() as scratch:
            for pattern in patterns:
                kind = pattern.rpartition("/")[0]
                for name in [f"{kind}/{name}" for name in folder.names(kind)] if kind else [pattern]:
                    if Path(name).match(pattern) and (content := folder.read(name)) is not None:
                        LocalFolder(Path(scratch)).write(name, content)
            yield scratch


@contextmanager
def open_counterpart(link: Link, store: Store) -> Iterator[Counterpart]:
    """Lock the output folder and yield its counterpart. `optdom status` then sees what the head runs."""
    with exclusive(store) as lease, tempfile.TemporaryDirectory() as inbox:
        counterpart = Counterpart(link, store, Path(inbox))
        lease.activity = counterpart.activity
        yield counterpart
