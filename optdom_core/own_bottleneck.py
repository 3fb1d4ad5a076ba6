"""Cross-entropy under a bottleneck from a user's file."""

import inspect

from torch import Tensor

from .algorithms import Bottlenecked, Task
from .batch import Batch
from .bottlenecks import Bottleneck


class WithOwnBottleneck(Bottlenecked):
    """It is made with `width` and the hyperparameters that it names, and called on (z, labels, domains)."""

    def __init__(self, task: Task, own: type[Bottleneck]) -> None:
        offered, named = {"width": task.width, **task.hparams}, inspect.signature(own).parameters
        super().__init__(task, lambda _: own(**{name: offered[name] for name in named if name in offered}))

    def penalise(self, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.bottleneck(z, batch.labels, batch.domains)
