"""The Ray Tune trainable: one Tune trial runs one job, and its actor is then reused for the next."""

import gc
import json
import os
import sys
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from optdom_core.errors import DeviceFailed, TrialError
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec

from ..trials.worker import Worker
from .causes import explain_exception
from .train_settings import Training
from .watch import Watch, is_shutdown


class JobTrainable(tune.Trainable):
    """Runs one job for each Tune trial. Its records return through Tune, so it needs no shared disk.

    With `training`, the actor only waits for the TorchTrainer that it starts.
    """

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        *,
        datasets: dict[str, ray.ObjectRef],
        worker: Worker,
        watch: Watch,
        training: Training | None,
        environment: dict[str, str],
    ) -> None:
        """Keep what every job needs. `datasets` holds each dataset in Ray's object store, by fingerprint."""
        os.environ.update(environment)
        self._references = datasets
        self._worker, self._watch = worker, watch
        self._training = training
        # Holding the arrays pins them in the node's object store, so they cross the network once a node.
        self._datasets: dict[str, DomainSet] = {}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Tell Tune that this actor can take the next job as it is."""
        return True

    def step(self) -> dict[str, Any]:
        """Run the whole job, and return its records as JSON, or else its error."""
        try:
            records = self._run([RunSpec.from_json(spec) for spec in json.loads(self.config["specs"])])
        except TrialError as error:
            # If the error were raised, Tune would discard this actor, and a new one must import everything.
            result = {"error": str(error)}
        else:
            result = {"records": json.dumps([record.to_message() for record in records])}
        if self.config["sharers"] > 1:
            _free_gpu_memory()
        return {"done": True, **result}

    def _run(self, specs: list[RunSpec]) -> list[Record]:
        key, attempt = specs[0].data, self.config["attempt"]
        if self._training:
            from .torch_trainer import run_on_ray_train

            return [
                run_on_ray_train(
                    spec, self._references[key], self._worker, self._training, self._watch, attempt
                )
                for spec in specs
            ]
        try:
            if key not in self._datasets:
                self._datasets[key] = ray.get(self._references[key])
            with self._watch.over(attempt):
                return self._worker.run(specs, self._datasets[key])
        except BaseException as error:
            if is_shutdown(error):
                raise
            # DeviceFailed reaches Tune, which replaces this actor with one whose GPU works.
            kind = DeviceFailed if _gpu_has_failed() else TrialError
            raise kind(explain_exception(error, self._watch.plugins)) from None


def _free_gpu_memory() -> None:
    """Give back what torch has kept from the last job, which the GPU's other workers could not use."""
    if torch := sys.modules.get("torch"):
        gc.collect()
        # If the GPU has failed, the next job finds that out.
        with suppress(RuntimeError):
            torch.cuda.empty_cache()


def _gpu_has_failed() -> bool:
    """Return whether this process has lost its GPU. After some CUDA errors, every later call fails too."""
    import torch

    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
