"""Running a job under watch, so that the driver gets its output, and learns why it ended."""

import platform
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import ray

from optdom_core.interpreter import import_for_good
from optdom_core.plugins import Plugin

from .capture import Capture
from .worker_notes import Note

_SECONDS_BETWEEN_TRIMS = 1
_TRIMS_BETWEEN_NOTES = 5


@dataclass(frozen=True, kw_only=True)
class Watch:
    """The user's code, in which a failure's place is looked for, and the seconds that a job may take."""

    plugins: Sequence[Plugin] = ()
    timeout: int | None = None

    @contextmanager
    def over(self, attempt: str, rank: int = 0) -> Iterator[None]:
        """Capture the block as this worker's part in the attempt, and post notes of it as it goes."""
        if self.timeout:
            # A worker's first job would otherwise be charged for this.
            import_for_good("torch")
        context = ray.get_runtime_context()
        folder = Path(context.get_temp_dir(), context.get_session_name(), "optdom")
        note = Note(
            attempt=attempt,
            rank=rank,
            node=context.get_node_id(),
            host=platform.node(),
            began=time.time(),
            thread=threading.get_ident(),
            capture=Capture(folder / context.get_worker_id()),
        )
        stop = threading.Event()
        poster = threading.Thread(target=_keep_posting, args=(note, stop), daemon=True)
        with note.capture.running(self.timeout):
            note.post()
            poster.start()
            try:
                yield
            finally:
                stop.set()
                poster.join()
                replace(note, output=note.capture.output(), ended=True).post()


def is_shutdown(error: BaseException) -> bool:
    """Return whether this is the SystemExit by which Ray ends a worker, as when its machine is reclaimed."""
    return hasattr(error, "ray_terminate_msg")


def _keep_posting(note: Note, stop: threading.Event) -> None:
    trims = 0
    while not stop.wait(_SECONDS_BETWEEN_TRIMS):
        trims += 1
        # A full disk or a slow head must not print a traceback into the trial's output.
        with suppress(OSError, ray.exceptions.RayError):
            note.capture.trim()
            if trims % _TRIMS_BETWEEN_NOTES == 0 and (output := note.capture.output()) != note.output:
                (note := replace(note, output=output)).post()
