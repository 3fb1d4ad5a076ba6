"""A TorchTrainer whose only new processes are its workers. Each other one would import Ray Train again.

This is the only use of Ray Train's private classes. Ray's version is pinned, and the tests of this folder
fail if a new one moves them.
"""

import asyncio
from typing import Any, Self

import ray
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2._internal.execution.checkpoint.sync_actor import SynchronizationActor
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.worker_group import WorkerGroup, state, worker_group
from ray.train.v2._internal.execution.worker_group.placement_group_handle import DefaultPlacementGroupHandle

from optdom_core.interpreter import import_for_good

from .reservations import reserve


class ControllerNotStarted(Exception):
    """Ray Train could not take up the run, as when its list of checkpoints is damaged."""


class _KeptBarrier:
    """Stands for the class of the actor at which workers meet, and gives every trial the same one."""

    def __init__(self) -> None:
        self._options: dict[str, Any] = {}
        self._actor: Any = None

    def install(self) -> None:
        # Ray Train has no option for this, and reads these two names as a group starts and as it ends.
        worker_group.SynchronizationActor = self  # type: ignore[assignment, misc]
        state._shutdown_sync_actor = lambda sync_actor: None

    def options(self, **options: Any) -> Self:
        self._options = options
        return self

    def remote(self, **arguments: Any) -> Any:
        if self._actor is None:
            actor_class: Any = SynchronizationActor
            self._actor = actor_class.options(**self._options).remote(**arguments)
        return self._actor

    def discard(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = None


_BARRIER = _KeptBarrier()


class _QuickImports(WorkerGroupCallback):
    """Has new workers import torch in the quick way, before Ray Train's own set-up needs it."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        ray.get([worker.execute_async(import_for_good, "ray.train.torch") for worker in workers])
        return {}


def _group_for(attempt: str) -> type[WorkerGroup]:
    class Group(WorkerGroup):
        def _create_placement_group(self, scaling_config: Any, worker_group_context: Any) -> Any:
            bundles = [worker_group_context.resources_per_worker] * worker_group_context.num_workers
            return DefaultPlacementGroupHandle(reserve(attempt, bundles))

    return Group


class LeanTrainer(TorchTrainer):
    """Runs Ray Train's controller in the calling actor, which Tune reuses, and not in a new one.

    It leaves out two more actors. One serves Ray's datasets, which no trial has. The other frees the workers'
    resources if the controller dies, and the driver does that instead, by the name of the `attempt`.
    """

    def __init__(self, *arguments: Any, attempt: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._attempt = attempt

    def _create_default_callbacks(self) -> list[Any]:
        unneeded = DatasetsCallback, PlacementGroupCleanerCallback
        usual = super()._create_default_callbacks()  # type: ignore[misc]
        return [_QuickImports(), *(each for each in usual if not isinstance(each, unneeded))]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        _BARRIER.install()
        result = asyncio.run(self._control(arguments))
        if result.error:
            # A worker that has gone may still count as waiting there.
            _BARRIER.discard()
        return result

    async def _control(self, arguments: dict[str, Any]) -> Any:
        try:
            controller = TrainController(**arguments)
        except Exception as error:
            raise ControllerNotStarted(str(error)) from error
        controller.worker_group_cls = _group_for(self._attempt)
        await controller.run()
        return controller.get_result()
