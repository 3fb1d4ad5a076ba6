"""Running given trials into a store: what a sweep and a cell's rerun have in common."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing

from optdom.trainables.worker import Worker
from optdom_core.domains import DomainSet
from optdom_core.errors import SweepFailed
from optdom_core.records import Record
from optdom_core.specs import RunSpec

from .costs import trial_cost
from .job_queue import FIRST_TRIALS, JobQueue, make_jobs
from .lease import Lease
from .placement import Compute, Placement
from .progress_bar import Progress

LARGEST_GPU_STACK = 64


def execute(
    specs: Sequence[RunSpec],
    load: Callable[[str], DomainSet],
    compute: Compute,
    placement: Placement,
    lease: Lease,
    *,
    save: Callable[[Record], None],
    last: Collection[str] = (),
    worker: type[Worker] = Worker,
) -> None:
    """`load` gives the features with a fingerprint. The trials in `last` start after all the others."""
    import ray

    from .launcher import run_jobs

    references: dict[str, ray.ObjectRef] = {}
    costs: dict[str, float] = {}
    for fingerprint in dict.fromkeys(spec.data for spec in specs):
        data = load(fingerprint)
        references[fingerprint] = ray.put(data)
        width = data.features.shape[1]
        costs |= {spec.id: trial_cost(spec, data.info, width) for spec in specs if spec.data == fingerprint}
        del data

    # Smaller stacks where whole ones would leave GPUs without work.
    share = -(-len(specs) // max(1, placement.workers))
    stack = compute.stack or (min(LARGEST_GPU_STACK, share) if placement.device == "cuda" else 1)
    turns = [[spec for spec in specs if (spec.id in last) == is_last] for is_last in (False, True)]
    queue = JobQueue([job for turn in turns for job in make_jobs(turn, costs, stack=stack)])
    with closing(Progress(costs)) as progress:
        lease.activity = progress.activity
        run_jobs(queue, references, placement, worker=worker(placement.device), progress=progress, save=save)
    if cause := queue.common_failure:
        raise SweepFailed(
            f"the first {FIRST_TRIALS} trials all failed alike, so the rest were not run: {cause}"
        )
