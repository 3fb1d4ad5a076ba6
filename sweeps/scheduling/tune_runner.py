"""Running a queue of jobs through Ray Tune. Tune's own state is thrown away: the store is what resumes."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.search import Searcher

from optdom.trainables.on_ray.reservations import release
from optdom.trainables.on_ray.train_settings import Training
from optdom.trainables.on_ray.tune_trainable import JobTrainable
from optdom.trainables.on_ray.watch import Watch
from optdom.trainables.trials.worker import Worker
from optdom_core.errors import DeviceFailed
from optdom_core.interpreter import patched_environment
from optdom_core.schema.records import Record

from .attempts import Attempts
from .gpu_sharing import gpu_fraction
from .job_queue import Failure, Job, JobQueue
from .progress_bar import Progress
from .ray_session import Placement
from .trial_logs import TrialLogs
from .tune_scheduler import ForgetfulScheduler

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}
# Jobs that wait for a worker are what an autoscaler sees, so a cluster grows by this many GPUs at a time.
_WAITING_JOBS = 16
_WAITING_TRAINERS = 4
# A trial that only waits for its TorchTrainer holds no core or GPU, so it can never starve the workers.
# It stays on the head, with the trainer's controller, where no cloud reclaims it and it keeps no worker up.
_WAITER: dict[str, float] = {"node:__internal_head__": 0.001}


class _Stop(BaseException):
    """Leaves Tune's loop at once. An Exception would first wait for the busy actors."""


class _Dispatcher(tune.Callback):
    """Carries jobs from the queue to Tune, and their outcomes back."""

    def __init__(
        self,
        queue: JobQueue,
        attempts: Attempts,
        progress: Progress,
        save: Callable[[Record], None],
        most: Callable[[], float],
    ) -> None:
        self._queue, self._progress, self._save, self._most = queue, progress, save, most
        self._attempts, self._jobs = attempts, attempts.jobs
        self.problem: Exception | None = None

    def next_config(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._queue.finished:
            return Searcher.FINISHED
        if self._queue.handed_out >= self._most() or not (job := self._queue.take()):
            return None
        self._jobs[trial_id] = job
        specs = json.dumps([spec.to_json() for spec in job])
        return {"attempt": trial_id, "specs": specs, "sharers": self._queue.sharing.sharers(job)}

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._progress.started(self._jobs[trial.trial_id])

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        job, result = self._jobs[trial.trial_id], trial.last_result
        with self._problem_kept():
            self._attempts.end(trial.trial_id)
            if "error" in result:
                self._failed(trial, job, Failure("error", result["error"]))
            else:
                self._queue.succeeded()
                for record in json.loads(result["records"]):
                    self._keep(Record.from_message(record))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if job := self._jobs.get(trial.trial_id):
            with self._problem_kept():
                release(trial.trial_id)
                failure = self._attempts.end(trial.trial_id) or Failure("lost", _why_lost(trial))
                self._failed(trial, job, failure)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with self._problem_kept():
            self._attempts.follow()
        self._progress.refresh()
        if self.problem or self._queue.common_failure:
            raise _Stop

    def _failed(self, trial: Trial, job: Job, failure: Failure) -> None:
        self._progress.stopped(job)
        if record := self._queue.failed(job, failure, trial.config["sharers"]):
            self._keep(record)

    def _keep(self, record: Record) -> None:
        self._save(record)
        self._progress.finished(record)

    @contextmanager
    def _problem_kept(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Tune would wrap it beyond recognition, so it is raised again outside.
            self.problem = error

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tuner pickles its callbacks, to restore a run.


def _why_lost(trial: Trial) -> str:
    """Return the error that cost a Tune trial its actor, with the cause on the first line."""
    # Tune has only just written this file. Its `get_pickled_error` looks for a copy that it makes later.
    error = trial.pickled_error_file and cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())
    if isinstance(cause := getattr(error, "cause", None), DeviceFailed):
        return str(cause)
    return (
        f"the worker died (a lost machine, too little memory, a kill, or an exit from C code)\n{error or ''}"
    )


class _NoTrialProgress(TrialProgressCallback):
    """Takes the place of Tune's own printer, which keeps every trial even when it prints nothing."""

    def on_trial_result(self, *args: Any, **info: Any) -> None:
        pass

    on_trial_complete = on_trial_error = on_trial_result


class _QueueSearcher(Searcher):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__(metric="done", mode="max")
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        return self._dispatcher.next_config(trial_id)

    def on_trial_complete(self, *args: Any, **info: Any) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


def _most_jobs(placement: Placement, training: Training | None) -> float:
    if not training:
        return (placement.on_cluster and placement.most_workers) or math.inf
    if not placement.on_cluster:
        return placement.workers // training.workers
    # Each trial takes all its workers at once or none. A few more wait, for an autoscaler to see.
    present = int(ray.cluster_resources().get("GPU" if training.use_gpu else "CPU", 0))
    return min(
        present // training.workers + _WAITING_TRAINERS, (placement.most_workers or 2**31) // training.workers
    )


def share(data: Any) -> ray.ObjectRef:
    """Put a dataset into Ray's object store, from where it crosses the network once for each node."""
    return ray.put(data)


def run_jobs(
    queue: JobQueue,
    datasets: dict[str, ray.ObjectRef],
    placement: Placement,
    *,
    worker: Worker,
    watch: Watch,
    training: Training | None,
    progress: Progress,
    logs: TrialLogs,
    save: Callable[[Record], None],
) -> None:
    """Run the queue's jobs as Tune trials, and pass each record to `save`.

    It returns when the queue is finished, or has found that every trial fails alike. `datasets` maps each
    fingerprint to what `share` returned.
    """
    attempts = Attempts(logs, watch.plugins, on_begin=progress.began)
    dispatcher = _Dispatcher(queue, attempts, progress, save, lambda: _most_jobs(placement, training))
    environment = {name: value for name, value in os.environ.items() if name == "OPTDOM_CUDA_GRAPHS"}
    trainable = tune.with_parameters(
        JobTrainable,
        datasets=datasets,
        worker=worker,
        watch=watch,
        training=training,
        environment=environment,
    )

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        gpu = gpu_fraction(config["sharers"]) if placement.device == "cuda" else 0
        return tune.PlacementGroupFactory([_WAITER if training else {"CPU": 1, "GPU": gpu}])

    waiting = _WAITING_JOBS * queue.sharing.most if placement.on_cluster else 2
    with (
        tempfile.TemporaryDirectory(prefix="optdom-tune-") as scratch,
        patched_environment(_TUNE_ENVIRONMENT),
    ):
        tuner = tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=_QueueSearcher(dispatcher),
                scheduler=ForgetfulScheduler(waiting),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="optdom",
                storage_path=scratch,
                verbose=0,
                callbacks=[dispatcher, _NoTrialProgress()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except _Stop:
            if dispatcher.problem:
                raise dispatcher.problem from None
