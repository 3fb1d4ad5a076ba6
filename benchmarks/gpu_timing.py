"""The parts of `gpu_check.py` that time a CAD row on synthetic features of PACS's shape, and its baseline."""

import os
import time
from collections.abc import Iterator
from typing import Any

from common import synthetic
from optdom.sweeps.grids.domainbed import Grid
from optdom.sweeps.scheduling.costs import frozen_cost
from optdom.sweeps.scheduling.job_queue import LARGEST_GPU_STACK, make_jobs
from optdom.trainables.devices import one_thread
from optdom.trainables.trials.worker import Worker
from optdom_core.protocols.frozen import Schedule
from optdom_core.protocols.stacking import stack_shape
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import RunSpec

Findings = Iterator[dict[str, Any]]


def _row(small: bool) -> tuple[DomainSet, list[RunSpec]]:
    if small:
        data = synthetic("PACS", (60, 70, 50, 90), 3, 8)
        grid = Grid(algorithms=("cad",), draws=1, seeds=1, settings={"mlp_width": 8, "epochs": 10})
    else:
        data, grid = synthetic("PACS", (2048, 2344, 1670, 3929), 7), Grid(algorithms=("cad",))
    return data, grid.expand([data.info])


def row(device: str, small: bool) -> Findings:
    """Time the row's trials in the stacks that a sweep would make of them."""
    data, specs = _row(small)
    costs = {spec.id: frozen_cost(spec, data.info, data.width) for spec in specs}
    worker, started, done = Worker("optdom.trainables.trials.frozen:run", device), time.perf_counter(), 0
    for job in make_jobs(specs, costs, stack_shape, stack=LARGEST_GPU_STACK):
        # Records hold numbers that were read back, so the device has finished when they are returned.
        records = worker.run(job, data)
        done += sum(record.status == "done" for record in records)
        seconds = time.perf_counter() - started
        yield {"trials": len(specs), "done": done, "seconds": seconds, "precision": records[0].precision}
    yield {"all_done": {"holds": done == len(specs)}, "seconds_a_trial": seconds / len(specs)}


def row_with_graphs(device: str, small: bool) -> Findings:
    """Time the row again, with its steps replayed from CUDA graphs."""
    os.environ["OPTDOM_CUDA_GRAPHS"] = "1"
    return row(device, small) if device == "cuda" else iter([{"skipped": "a CPU has no CUDA graphs"}])


def baseline(device: str, small: bool) -> Findings:
    """Time the row's first trial in plain PyTorch. Its probes take minutes, so one stands for them all."""
    from baseline import baseline_trial

    data, (spec, *_) = _row(small)
    checkpoints, started = len(Schedule.of(spec.hparams, data.info.sizes).checkpoints), time.perf_counter()
    with one_thread():
        probe = baseline_trial(spec, data, device, last_probe_only=True).probe_cpu_seconds
    training = time.perf_counter() - started - probe
    yield {"training_seconds": training, "seconds_of_one_probe": probe, "checkpoints": checkpoints}
    yield {"seconds_a_trial": training + checkpoints * probe}
