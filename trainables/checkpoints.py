"""Where long trials keep their state between steps. It is needed only until the trial has a record."""

from contextlib import suppress
from dataclasses import dataclass

from pyarrow import fs

SHARE_IT = "Give --checkpoint-dir a shared folder or an object store."


@dataclass(frozen=True, kw_only=True)
class Training:
    """How Ray Train runs each trial."""

    workers: int
    use_gpu: bool
    # An absolute path or a URI. Each trial has a folder below it, named by its id.
    storage: str

    def location(self) -> tuple[fs.FileSystem, str]:
        if "://" in self.storage:
            return fs.FileSystem.from_uri(self.storage)
        return fs.LocalFileSystem(), self.storage

    def discard(self, trial: str) -> None:
        system, root = self.location()
        with suppress(OSError):
            system.delete_dir(f"{root}/{trial}")
