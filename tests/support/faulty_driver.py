"""The command line, with workers that misbehave: `faulty_driver.py FAULTS_AS_JSON COMMAND...`.

`delay`: seconds that each job first waits. `hold`: a file; while it exists, jobs of seed 1 do not end.
`raise_for`: trials with this in their name always raise. `slow_start`: a file; every worker but the one that
creates it takes five seconds to start. `skip_work`: trials diverge at once, without importing torch.
`hold_all`: a file; while it exists no job ends, and each worker that waits leaves a file beside it.
`broken_gpu`: after a trial has raised, every call to the worker's GPU fails too.
`logical_gpus`: the GPUs that Ray counts do not exist, so their workers compute on the CPU.
`needs_whole_gpu`: trials with this in their name run out of memory on a part of a GPU.
"""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from optdom.sweeps.cli import main
from optdom.sweeps.scheduling.ray_session import RAY_ENVIRONMENT
from optdom.trainables.trials.worker import Worker
from optdom_core.schema.records import Record

FAULTS = json.loads(sys.argv[1])


class FaultyWorker(Worker):
    def __setstate__(self, state):
        self.__dict__.update(state | ({"_device": "cpu"} if "logical_gpus" in FAULTS else {}))
        try:
            if "slow_start" in FAULTS:
                Path(FAULTS["slow_start"]).touch(exist_ok=False)
        except FileExistsError:
            time.sleep(5)

    def run(self, specs, domains, context=None):
        if context:
            return super().run(specs, domains, context)
        import ray

        import optdom_core

        time.sleep(FAULTS.get("delay", 0))
        while "hold" in FAULTS and specs[0].seed == 1 and Path(FAULTS["hold"]).exists():
            time.sleep(0.1)
        while "hold_all" in FAULTS and Path(FAULTS["hold_all"]).exists():
            Path(f"{FAULTS['hold_all']}-{os.getpid()}").touch()
            time.sleep(0.1)
        if any(FAULTS.get("raise_for", "nothing") in spec.name for spec in specs):
            if "broken_gpu" in FAULTS:
                import torch

                torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, lambda: torch.ones(2).item()
            raise ZeroDivisionError("on purpose")
        seen = {"node": ray.util.get_node_ip_address(), "pid": os.getpid(), "code": optdom_core.__file__}
        if "logical_gpus" in FAULTS:
            part = ray.get_runtime_context().get_assigned_resources()["GPU"]
            seen |= {"part": part, "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}
            if part < 1 and FAULTS.get("needs_whole_gpu", "nothing") in specs[0].name:
                raise RuntimeError("CUDA error: out of memory")
        if "skip_work" in FAULTS:
            return [Record(spec=spec, status="diverged", provenance=seen) for spec in specs]
        seen |= {
            "features_at": domains.features.ctypes.data,
            "features_copied": domains.features.flags.writeable,
        }
        return [
            replace(record, provenance=record.provenance | seen) for record in super().run(specs, domains)
        ]


if __name__ == "__main__":
    if "logical_gpus" in FAULTS:
        # Ray reads these as it is imported, which here is before the sweep has set them.
        os.environ.update(RAY_ENVIRONMENT)
        from optdom.sweeps.scheduling import node_watch

        node_watch.gpu_problem = lambda: None
    sys.exit(main(sys.argv[2:], worker=FaultyWorker))
