"""Which trials run next and together, and what follows a failure. It knows nothing of Ray."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec

from .gpu_sharing import GpuSharing, is_crowding

Job = tuple[RunSpec, ...]

# A crash is an error. It is tried again too, since an earlier trial may have damaged the process that they
# shared. A lost worker is usually a lost machine, and no fault of the trial's.
MOST_TRIES = {"error": 3, "timeout": 1, "lost": 6}
FIRST_TRIALS = 6
LARGEST_GPU_STACK = 64
# This is a few minutes of a GPU. A lost machine loses its whole job, and a large trial fills a GPU alone.
LARGEST_JOB_COST = 2e15


class Failure(NamedTuple):
    """How a try at a job went wrong. The error has its cause on the first line."""

    kind: Literal["error", "timeout", "lost"]
    error: str


def make_jobs(
    specs: Sequence[RunSpec], costs: dict[str, float], shape: Callable[[RunSpec], Hashable], *, stack: int
) -> list[Job]:
    """Group trials of equal `shape` into jobs of at most `stack`, and put the longest jobs first.

    Jobs of about equal cost are ordered by seed and draw, so that all cells fill at the same pace.
    """
    shapes: dict[object, list[RunSpec]] = {}
    for spec in sorted(specs, key=lambda spec: (spec.seed, spec.draw)):
        shapes.setdefault(shape(spec), []).append(spec)
    jobs: list[Job] = []
    for alike in shapes.values():
        size = max(1, min(stack, int(LARGEST_JOB_COST / max(costs[spec.id] for spec in alike))))
        count = -(-len(alike) // size)
        jobs += [tuple(alike[start::count]) for start in range(count)]
    # Costs are rounded to one digit, since the estimate is no better, and so that equal ones can take turns.
    return sorted(
        jobs, key=lambda job: (-float(f"{sum(costs[spec.id] for spec in job):.0e}"), job[0].seed, job[0].draw)
    )


class JobQueue:
    """The jobs that wait for a worker. Each one that is taken must be reported as succeeded or failed."""

    def __init__(self, jobs: Sequence[Job], sharing: GpuSharing | None = None) -> None:
        self._waiting, self.sharing = deque(jobs), sharing or GpuSharing()
        self._tries: dict[str, Counter[str]] = {kind: Counter() for kind in MOST_TRIES}
        # The first trials to start, each with the cause of its failure once it has failed for good.
        self._first: dict[str, str | None] = {}
        self._any_succeeded = False
        self.handed_out = 0

    def add(self, jobs: Sequence[Job]) -> None:
        """Put these jobs at the back of the queue."""
        self._waiting.extend(jobs)

    def take(self) -> Job | None:
        """Hand out the next job, or return None if none is waiting."""
        if not self._waiting:
            return None
        job = self._waiting.popleft()
        self.handed_out += 1
        if len(self._first) < FIRST_TRIALS:
            self._first.setdefault(job[0].id, None)
        return job

    @property
    def finished(self) -> bool:
        """Whether no job is waiting or running."""
        return not self._waiting and not self.handed_out

    def succeeded(self) -> None:
        """Note that a job has returned its records."""
        self.handed_out -= 1
        self._any_succeeded = True

    def failed(self, job: Job, failure: Failure, sharers: int = 1) -> Record | None:
        """Queue the job again, at the front. If its trial is given up instead, return a failed record.

        `sharers` is the number of workers among which its GPU was divided.
        """
        self.handed_out -= 1
        counts = self._tries[failure.kind]
        counts.update(spec.id for spec in job)
        tries = counts[job[0].id]
        if len(job) > 1 and (failure.kind != "lost" or tries > 1):
            # Split the failed stack in two to find the faulty trial, and do not count this against the rest.
            for spec in job:
                del counts[spec.id]
            self._waiting.extendleft([job[len(job) // 2 :], job[: len(job) // 2]])
        elif sharers > 1 and (is_crowding(failure.error) or (failure.kind == "lost" and tries > 1)):
            # The others may have left it too little of the GPU's memory, or of the machine's.
            counts[job[0].id] -= 1
            self.sharing.make_room(job[0], sharers)
            self._waiting.appendleft(job)
        elif tries < MOST_TRIES[failure.kind]:
            self._waiting.appendleft(job)
        else:
            record = Record(spec=job[0], status="failed", error=failure.error, provenance={"tries": tries})
            if len(self._first) < FIRST_TRIALS or job[0].id in self._first:
                self._first[job[0].id] = record.cause
            return record
        return None

    @property
    def common_failure(self) -> str | None:
        """The cause with which all the first trials failed, if nothing has worked and more would follow."""
        causes = set(self._first.values())
        hopeless = len(self._first) == FIRST_TRIALS and len(causes) == 1 and not self._any_succeeded
        return causes.pop() if hopeless and not self.finished else None
