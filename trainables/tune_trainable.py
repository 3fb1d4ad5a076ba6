"""The Ray Tune trainable: one Tune trial runs one job, and its actor is then reused for the next."""

import json
import os
import traceback
from typing import Any

import ray
from ray import tune

from optdom_core.domains import DomainSet
from optdom_core.specs import RunSpec

from .worker import Worker


class FrozenJob(tune.Trainable):
    """Records return through Tune, so a worker needs no disk in common with the driver."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        *,
        datasets: dict[str, ray.ObjectRef],
        worker: Worker,
        environment: dict[str, str],
    ) -> None:
        os.environ.update(environment)
        self._references = datasets
        self._worker = worker
        # Holding the arrays pins them in the node's object store, so they cross the network once a node.
        self._datasets: dict[str, DomainSet] = {}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        specs = [RunSpec.from_json(spec) for spec in json.loads(self.config["specs"])]
        key = specs[0].data
        try:
            if key not in self._datasets:
                self._datasets[key] = ray.get(self._references[key])
            records = self._worker.run(specs, self._datasets[key])
        except Exception as error:
            # A CUDA error poisons its process: let Tune replace the actor. Any other error is reported as
            # a result, which spares the actor and its imports.
            if "CUDA error" in str(error):
                raise
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            return {"done": True, "error": f"{cause}\n{traceback.format_exc()}"}
        return {"done": True, "records": json.dumps([record.to_json() for record in records])}
