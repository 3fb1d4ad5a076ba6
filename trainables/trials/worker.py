"""What Ray runs on each worker: the function of an experiment's trials, with the user's own files loaded."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from optdom_core.interpreter import import_for_good
from optdom_core.plugins import Plugin
from optdom_core.protocols.rows import own_imports
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec

if TYPE_CHECKING:
    from ..training.context import Context


@dataclass(frozen=True)
class Precisions:
    """What --precision asked for, and by trial id the precisions of the records that are being repeated."""

    asked: str = "auto"
    recorded: Mapping[str, str] = field(default_factory=dict)

    def of(self, spec: RunSpec) -> str:
        """Return the precision to ask of this trial. Under `auto`, a record's own is kept."""
        return self.recorded.get(spec.id, "auto") if self.asked == "auto" else self.asked


AUTOMATIC = Precisions()


class Worker:
    """Runs jobs of trials. It imports torch on its first job, so that Tune sees a new actor start quickly."""

    def __init__(
        self, function: str, device: str, plugins: Sequence[Plugin] = (), precisions: Precisions = AUTOMATIC
    ) -> None:
        """`function` names an experiment's `run(specs, data, context)`, as `module:function`."""
        self._function, self._device, self._plugins = function, device, plugins
        self.precisions = precisions

    def run(self, specs: Sequence[RunSpec], data: Any, context: "Context | None" = None) -> list[Record]:
        """Run one job on one thread, and return its records. Without a context, its state is not saved."""
        import_for_good(self._function.partition(":")[0])
        from ..devices import one_thread
        from ..training.context import Context

        for plugin in self._plugins:
            if plugin.code == specs[0].algorithm_code:
                plugin.register()
        run = pkgutil.resolve_name(self._function)
        with one_thread(), own_imports(specs[0]):
            return run(specs, data, context or Context(self._device, precision=self.precisions.of(specs[0])))
