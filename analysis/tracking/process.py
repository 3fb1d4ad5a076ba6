"""MLflow's writer, in a process of its own, so that a slow or absent MLflow never holds up a trial.

The parent writes the id of each new record to its input, and at last the word `finish`. If the input
closes, the parent is gone, and so the writer goes too.
"""

import logging
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import Self

from filelock import FileLock

from optdom_core.interpreter import import_for_good
from optdom_core.messages import log
from optdom_core.storage.store import Store

from .location import MLFLOW_ENVIRONMENT, TrackingStore

_FINISH = "finish"
_RETRY_SECONDS = 3
# How long a finished sweep waits for an MLflow that does not answer.
_PATIENCE_SECONDS = 20


class TrackingProcess:
    """The parent's handle on the writer process, which starts at once and is killed on leaving `with`."""

    def __init__(self, store: Store) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, store.location],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=MLFLOW_ENVIRONMENT | dict(os.environ),
            # In its own session it does not receive Ctrl-C, which the parent handles.
            start_new_session=True,
        )

    def notify(self, message: str) -> None:
        """Send the writer a new record's id. Nothing happens if the writer has died."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(f"{message}\n".encode())
            self._process.stdin.flush()

    def finish(self) -> str | None:
        """Wait until all is logged, and return the sweep's page in the UI, or None if the writer gave up."""
        assert self._process.stdout
        self.notify(_FINISH)
        printed = self._process.stdout.read().decode().split()
        return printed[-1] if self._process.wait() == 0 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()


def _listen(messages: "queue.Queue[str]", finishing: threading.Event) -> None:
    for line in sys.stdin:
        if line.strip() == _FINISH:
            finishing.set()
        messages.put(line.strip())
    os._exit(1)


def _follow(store: Store, messages: "queue.Queue[str]", finishing: threading.Event) -> str | None:
    import_for_good(f"{__package__}.writer", "mlflow.store.tracking.sqlalchemy_store")
    from .writer import Tracker

    home = TrackingStore.of(store).home
    home.mkdir(parents=True, exist_ok=True)
    tracker = None
    while True:
        finished = finishing.is_set()
        # The lock is held only while writing, so that `optdom ui` can run beside a sweep.
        with FileLock(home / ".lock"):
            stamp = home / ".last-writer"
            if tracker is None or finished or not stamp.exists() or stamp.read_text() != str(os.getpid()):
                stamp.write_text(str(os.getpid()))
                tracker = Tracker(store)
                tracker.log_everything()
            if finished:
                return tracker.page()
            while not messages.empty() and not finishing.is_set():
                if record := store.read_record(messages.get()):
                    tracker.log_trial(record)
        finishing.wait(_RETRY_SECONDS)


def _main(location: str) -> int:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    messages: queue.Queue[str] = queue.Queue()
    finishing = threading.Event()
    threading.Thread(target=_listen, args=(messages, finishing), daemon=True).start()
    warned, give_up_at = False, None
    while True:
        try:
            print(_follow(Store(location, quiet=True), messages, finishing), flush=True)
            return 0
        except Exception as error:
            if not warned:
                cause = " ".join(str(error).split())[:300]
                log.warning("MLflow cannot be written to; trials go on, and it is tried again: %s", cause)
                warned = True
            if finishing.is_set():
                give_up_at = give_up_at or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > give_up_at:
                    return 1
            time.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    # sys.exit would hang, because the listening thread holds the lock of stdin.
    os._exit(_main(sys.argv[1]))
