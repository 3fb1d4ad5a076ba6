"""How many workers share a GPU. A trial that trains alone is bound by its core, and leaves the GPU idle."""

import re
from collections.abc import Mapping

from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import RunSpec

# Processes take turns on a GPU, and each also needs a few GB of the machine's own memory.
MOST_SHARERS = 8
# A cluster that has scaled to zero cannot say what its GPUs hold, so this is what a 16 GB card has to spare.
_GPU_BYTES = 14 * 2**30
# This is for CUDA's own context and the head. The features, their representations and the probes come on top.
_WORKER_BYTES = 2**30
_COPIES_OF_FEATURES = 4
# This is how torch and CUDA's libraries fail on a full GPU, and on one that admits a single process.
_CROWDED = re.compile("out of memory|_ALLOC_FAILED|cusolverDnCreate|busy or unavailable")


def sharers_that_fit(data: DomainSet) -> int:
    """Return how many workers a GPU should hold, if each has its own copy of these features there."""
    features = 4 * sum(data.info.sizes) * data.width
    return max(1, min(MOST_SHARERS, _GPU_BYTES // (_WORKER_BYTES + _COPIES_OF_FEATURES * features)))


def is_crowding(error: str) -> bool:
    """Return whether other workers on the GPU may have led to this error, whose cause is its first line."""
    return bool(_CROWDED.search(error.partition("\n")[0]))


def gpu_fraction(sharers: int) -> float:
    """Return each worker's part of a GPU. It is rounded down to Ray's precision, so that all of them fit."""
    return 10_000 // sharers / 10_000


class GpuSharing:
    """The number of lone trials on each GPU, by their data's fingerprint. It falls if they are too many."""

    def __init__(self, sharers: Mapping[str, int] | None = None) -> None:
        self._sharers = dict(sharers or {})
        self._crowded_out: set[str] = set()

    @property
    def most(self) -> int:
        """The most workers that any GPU may have."""
        return max(self._sharers.values(), default=1)

    def sharers(self, job: tuple[RunSpec, ...]) -> int:
        """Return among how many workers this job's GPU is to be divided. A stack has all of it."""
        return 1 if len(job) > 1 or job[0].id in self._crowded_out else self._sharers.get(job[0].data, 1)

    def make_room(self, spec: RunSpec, sharers: int) -> None:
        """Give a whole GPU to a trial that failed as one of `sharers`, and halve that for its dataset."""
        self._crowded_out.add(spec.id)
        # Trials that were handed out together fail together, and that must count only once.
        self._sharers[spec.data] = min(self._sharers[spec.data], sharers // 2)
