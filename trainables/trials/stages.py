"""A trial that is several runs, one after another, and that resumes in the run where it was killed."""

from collections.abc import Callable
from typing import Any

from ..training.context import Context


class _StageContext(Context):
    """The trial's context as one of its runs sees it. The saved state is marked with that run's name."""

    def __init__(self, whole: Context, name: str, saved: dict[str, Any] | None) -> None:
        super().__init__(whole.device, whole.watcher, whole.asked_precision)
        self.arithmetic, self._whole, self._name, self._saved = whole.arithmetic, whole, name, saved

    def load(self) -> dict[str, Any] | None:
        saved, self._saved = self._saved, None
        return saved

    def save(self, state: dict[str, Any]) -> None:
        self._whole.save({"stage": self._name, "running": state})

    def elapsed(self) -> tuple[float, float]:
        return self._whole.elapsed()


class Stages:
    """The runs of one trial. Each one's result is stored once, apart from the state that is saved often."""

    def __init__(self, context: Context) -> None:
        self._context, self._saved = context, context.load() or {}

    def context_of(self, name: str) -> Context:
        """Return the context for the run of this name, with its saved state if it was the one running."""
        saved = self._saved.pop("running", None) if self._saved.get("stage") == name else None
        return _StageContext(self._context, name, saved)

    def result_of(self, name: str, run: Callable[[Context], dict[str, Any]]) -> dict[str, Any]:
        """Return the tensors and plain data that `run` gives, and call it only if they are not stored."""
        if (result := self._context.load_stage(name)) is None:
            self._context.save_stage(name, result := run(self.context_of(name)))
            # The saved state also carries the trial's precision and its time so far.
            self._context.save({})
        return result
