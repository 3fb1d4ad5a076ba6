"""Changes to how this Python process behaves."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import NoReturn

# This is thirty years. faulthandler and `signal.alarm` refuse a time that their clocks cannot hold.
LONGEST_TIMER_SECONDS = 10**9


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no garbage within the block, for work that makes many objects and keeps them all."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@cache
def import_for_good(*modules: str) -> None:
    """Import large libraries into a process of our own, and keep the collector away from all that it holds.

    Its passes over their million objects would take a third of the import, and then recur during the work.
    """
    with collector_paused():
        for module in modules:
            import_module(module)
        gc.freeze()


@contextmanager
def patched_environment(values: dict[str, str]) -> Iterator[None]:
    """Set these environment variables within the block, and leave all others as the block leaves them."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.update(before)
        for name in values.keys() - before.keys():
            del os.environ[name]


@contextmanager
def before_hard_exit(hook: Callable[[int], object]) -> Iterator[None]:
    """Give `hook` the status of any `os._exit`, which raises nothing and sends no signal.

    If the hook raises, the process goes on.
    """
    leave, process = os._exit, os.getpid()

    def leave_after_hook(status: int) -> NoReturn:
        # This is also how each child of multiprocessing ends, which is no fault.
        if os.getpid() == process:
            hook(status)
        leave(status)

    os._exit = leave_after_hook
    try:
        yield
    finally:
        os._exit = leave
