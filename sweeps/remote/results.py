"""Keeping an output folder and its counterpart on the head in step. The laptop's folder is the truth."""

import json
import logging
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from optdom_core.folders import LocalFolder
from optdom_core.store import Store

from ..lease import HEARTBEAT
from .notes import Submission
from .ssh import Link
from .transfer import merge

log = logging.getLogger("optdom")

_SMALL = ("plan.json", "records/*", "failures/*", "inputs/*", "code/*", "features/*.json")
_FEATURES, _ENCODERS = "features/*.npz", "encoders/*"


def _only(patterns: Sequence[str]) -> list[str]:
    """rsync's options for these files and no others. A name that starts with a dot is not whole yet."""
    folders = {pattern.partition("/")[0] + "/" for pattern in patterns if "/" in pattern}
    included = [f"--include=/{pattern}" for pattern in (*sorted(folders), *patterns)]
    return ["--times", "--prune-empty-dirs", "--exclude=.*", *included, "--exclude=*"]


class Counterpart:
    """The caller holds the output folder's lock. `inbox` is an empty folder, which records pass through."""

    def __init__(self, submission: Submission, link: Link, store: Store, inbox: Path) -> None:
        self._folder, self._link, self._store, self._inbox = submission.folder, link, store, inbox
        self._merged: dict[Path, tuple[int, int]] = {}

    def push(self, *, features: bool) -> None:
        """Make the head's folder hold what the laptop's does. No job may be running in it."""
        folder = shlex.quote(self._folder)
        if self._store.read_plan() is None:
            # The output folder is new, or was deleted in order to start afresh.
            self._link.run(f"rm -rf {folder} && mkdir -p {folder}")
            return
        self._link.run(f"mkdir -p {folder}")
        patterns = [*_SMALL, _ENCODERS, *[_FEATURES] * features]
        options = [option for option in _only(patterns) if option != "--prune-empty-dirs"]
        with self._on_disk(patterns) as here:
            self._link.rsync([*options, "--delete", "--partial", f"{here}/", self._link.remote(self._folder)])

    def pull_records(self, arrived: Callable[[str], object] = str) -> None:
        """Merge what is new into the output folder, and pass on the id of each new record."""
        self._link.run(f"mkdir -p {shlex.quote(self._folder)}")
        options = [*_only([*_SMALL, HEARTBEAT]), "--delete", "--compress"]
        self._link.rsync([*options, self._link.remote(self._folder), f"{self._inbox}/"])
        files = {path: path.stat() for pattern in _SMALL for path in self._inbox.glob(pattern)}
        stamps = {path: (status.st_ino, status.st_mtime_ns) for path, status in files.items()}
        new = [path for path, stamp in stamps.items() if self._merged.get(path) != stamp]
        for trial in merge(
            Store(self._inbox), [str(path.relative_to(self._inbox)) for path in new], self._store
        ):
            arrived(trial)
        self._merged = stamps

    def pull_large_files(self) -> None:
        """The features and the encoders. rsync sends little of a file that the laptop has made itself."""
        options = [*_only([_FEATURES, _ENCODERS]), "--partial-dir=.partial", self._link.remote(self._folder)]
        if isinstance(self._store.folder, LocalFolder):
            self._link.rsync([*options, f"{self._store.location}/"])
            return
        self._link.rsync([*options, f"{self._inbox}/"])
        for path in (*self._inbox.glob(_FEATURES), *self._inbox.glob(_ENCODERS)):
            self._store.folder.write(str(path.relative_to(self._inbox)), path.read_bytes())

    def activity(self) -> tuple[list[str], float | None]:
        """The trials that the head was running at the last pull, and its seconds left."""
        with suppress(OSError, ValueError):
            beat = json.loads((self._inbox / HEARTBEAT).read_bytes())
            return beat["running"], beat["seconds_left"]
        return [], None

    @contextmanager
    def _on_disk(self, patterns: Sequence[str]) -> Iterator[str]:
        """The output folder, or for an object store a copy, so that the head needs no credentials."""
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
