"""A first-in, first-out scheduler, under which Tune's memory and time per trial do not grow.

This is the only use of Tune's private state. Ray's version is pinned, and every sweep's test fails if a new
one moves these attributes.
"""

from typing import Any

from ray.air._internal import usage
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

_FORGET_EVERY = 32
# To count the kinds of callback for its usage statistics, Tune would import MLflow, wandb and Comet.
usage.tag_callbacks = lambda callbacks: False


class ForgetfulScheduler(FIFOScheduler):
    """Runs trials in order, and makes Tune forget those that have finished."""

    def __init__(self, waiting: int) -> None:
        """`waiting` trials are kept ready, beyond those whose actor is already starting."""
        super().__init__()
        self._waiting = waiting

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Return the first pending trial, and prefer one whose own actor is not starting yet."""
        controller = tune_controller._tune_controller
        _forget_finished(controller)
        # Tune hands a freed actor to the trial chosen here, and kills any actor that is starting for it.
        # With short trials no new worker would ever finish starting, so there must always be another choice.
        placed = controller._actor_manager._live_actors_to_ray_actors_resources
        starting = {
            trial for trial in controller._pending_trials if controller._trial_to_actor.get(trial) in placed
        }
        controller.update_max_pending_trials(self._waiting + len(starting))
        controller._maybe_update_trial_queue()
        pending = (trial for trial in controller.get_trials() if trial.status == Trial.PENDING)
        return min(pending, key=lambda trial: trial in starting, default=None)


def _forget_finished(controller: Any) -> None:
    """Tune keeps every finished trial, and scans them at each step. Their records are in the store."""
    if len(controller._stopped_trials) + len(controller._failed_trials) < _FORGET_EVERY:
        return
    finished = controller._stopped_trials | controller._failed_trials
    for listed in (controller._trials, controller._pending_trials_list):
        listed[:] = [trial for trial in listed if trial not in finished]
    for kept in (controller._stopped_trials, controller._failed_trials, controller._trials_to_cache):
        kept -= finished
    for trial in finished:
        controller._trial_metadata.pop(trial.trial_id, None)
    # Each request for an actor that a reused one made needless leaves an entry here.
    actors = controller._actor_manager
    for cancelled in (
        actors._pending_actors_to_enqueued_actor_tasks.keys() - actors._pending_actors_to_attrs.keys()
    ):
        del actors._pending_actors_to_enqueued_actor_tasks[cancelled]
