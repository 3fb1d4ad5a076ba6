"""Where a trial runs, where it keeps its state, and what its record says of that."""

import platform
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch

from optdom_core import __version__
from optdom_core.schema.records import Checkpoint
from optdom_core.tensors.collectives import worker_count, worker_rank

from ..precision import in_float32


class Watcher:
    """Is told how one trial goes, and may end it early. This one does neither; `optdom try` has its own."""

    most_steps: int | None = None

    def stepped(self, step: int, steps: int, losses: Callable[[], dict[str, float]]) -> None:
        """Hear that this step of so many is done. Calling `losses` waits for the device."""

    def evaluated(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Hear of the trial's checkpoints so far."""


class Context:
    """A trial's device, precision, rank and clock. It saves nothing; under Ray Train a subclass does."""

    def __init__(
        self, device: torch.device | str = "cpu", watcher: Watcher | None = None, precision: str = "auto"
    ) -> None:
        self.asked_precision = precision
        # A trial that computes in another precision replaces this, and its record then says so.
        self.arithmetic = in_float32(precision)
        self.device, self.watcher = torch.device(device), watcher or Watcher()
        self.rank, self.workers = worker_rank(), worker_count()
        self._started, self._cpu_started = time.perf_counter(), time.process_time()

    def load(self) -> dict[str, Any] | None:
        """Return the last state that was saved, on the CPU, or None."""
        return None

    def save(self, state: dict[str, Any]) -> None:
        """Keep a state of tensors and plain data. Every worker must call this at the same step."""

    def load_stage(self, name: str) -> dict[str, Any] | None:
        """Return what `save_stage` kept under this name, on the CPU, or None."""
        return None

    def save_stage(self, name: str, result: dict[str, Any]) -> None:
        """Keep the result of one of the trial's runs, as tensors and plain data, until it has a record."""

    def elapsed(self) -> tuple[float, float]:
        """Return the trial's seconds so far by the clock, and those of this process's CPU time."""
        return time.perf_counter() - self._started, time.process_time() - self._cpu_started

    def provenance(self, stack_size: int = 1) -> dict[str, Any]:
        """Return where, when and with what the trial ran. The trials of a stack share its time equally."""
        seconds, cpu_seconds = self.elapsed()
        device = self.device
        return {
            "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "seconds": seconds / stack_size,
            "cpu_seconds": cpu_seconds / stack_size,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            **self.arithmetic.recorded(),
            "host": platform.node(),
            "stack_size": stack_size,
            "workers": self.workers,
            "versions": {
                "optdom": __version__,
                "python": platform.python_version(),
                "torch": str(torch.__version__),
                "numpy": np.__version__,
            },
        }
