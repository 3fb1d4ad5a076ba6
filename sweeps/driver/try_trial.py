"""Running one trial in this process, where a debugger and a profiler can see it, and printing how it goes."""

import gc
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from optdom.trainables.devices import local_device
from optdom.trainables.training.context import Context, Watcher
from optdom.trainables.trials.worker import Worker
from optdom_core.errors import SweepFailed, UserError
from optdom_core.messages import log
from optdom_core.plugins import Plugin
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.specs import RunSpec

from .trial_kind import TrialKind

_FIRST_STEPS = 10
_SECONDS_BETWEEN_LINES = 0.5


class _Printer(Watcher):
    """Prints the losses of the first steps and then a few each second, and every checkpoint."""

    def __init__(self, spec: RunSpec, most_steps: int | None) -> None:
        self.most_steps, self._spec = most_steps, spec
        self._printed_at = 0.0
        self._printed: Checkpoint | None = None

    def stepped(self, step: int, steps: int, losses: Callable[[], dict[str, float]]) -> None:
        if step == 0:
            # The commands pause the collector until here, since it would slow torch's imports.
            gc.enable()
        is_due = time.monotonic() - self._printed_at >= _SECONDS_BETWEEN_LINES
        if step < _FIRST_STEPS or step == steps - 1 or is_due:
            self._printed_at = time.monotonic()
            print(f"step {step:>{len(str(steps))}}  {_named(losses())}", flush=True)

    def evaluated(self, checkpoints: Sequence[Checkpoint]) -> None:
        spec = self._spec
        # A checkpoint at which the trial has diverged adds nothing to the list.
        if checkpoints and (point := checkpoints[-1]) != self._printed:
            scores = _named(point.metrics)
            if point.in_accuracy:
                inside = dict(zip(spec.domains, point.in_accuracy, strict=True))
                targets = "".join(f"  target {name} {inside[name]:.1%}" for name in spec.held_out)
                scores = f"source validation {point.source_accuracy(spec):.1%}{targets}"
                if spec.roles.validation:
                    scores += f"  validation domain {point.validation_accuracy:.1%}"
            print(f"checkpoint at step {point.step}: {scores}", flush=True)
            self._printed = point


def _named(values: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())


@contextmanager
def whole_tracebacks() -> Iterator[None]:
    """Let an exception of the user's code through as it is, where a sweep would give one line."""
    try:
        yield
    except UserError as error:
        if not error.__cause__:
            raise
        cause = error.__cause__
    except (SystemExit, KeyboardInterrupt) as error:
        cause = error
    else:
        return
    if isinstance(cause, Exception):
        raise cause from None
    traceback.print_exception(cause)
    raise cause if isinstance(cause, KeyboardInterrupt) else SweepFailed("the trial called sys.exit()")


def try_trial(
    spec: RunSpec,
    load: Callable[[str], Any],
    trials: TrialKind,
    plugins: Sequence[Plugin],
    *,
    device: str,
    precision: str,
    steps: int | None,
) -> None:
    """Run at most `steps` steps of the trial, on the data that `load` gives for a device."""
    if steps is not None and steps < 1:
        raise UserError(f"--steps is a count, and must be at least 1, not {steps}")
    device = local_device(device)
    data = load(device)
    log.info("%s, on the %s", spec.name, "CPU" if device == "cpu" else "GPU")
    log.info("%s", " ".join(f"{name}={value}" for name, value in spec.hparams.items()))
    context = Context(device, _Printer(spec, steps), precision)
    (record,) = Worker(trials.run, device, plugins).run([spec], data, context)
    if record.status == "diverged":
        raise SweepFailed(f"the trial diverged: {record.cause}")
