"""Running given trials into a store: what a sweep and a cell's rerun have in common."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optdom.trainables.trials.worker import Precisions, Worker
from optdom_core.errors import SweepFailed, UserError, file_errors
from optdom_core.messages import log
from optdom_core.plugins import Plugin
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store

from ..scheduling.gpu_sharing import GpuSharing, sharers_that_fit
from ..scheduling.job_queue import FIRST_TRIALS, LARGEST_GPU_STACK, Job, JobQueue, make_jobs
from ..scheduling.progress_bar import Progress
from ..scheduling.ray_session import Compute, Placement
from ..scheduling.trial_logs import TrialLogs, logs_folder
from .folder_lock import Lease
from .trial_kind import TrialKind

if TYPE_CHECKING:
    from optdom.trainables.on_ray.train_settings import Training


@dataclass(frozen=True, kw_only=True)
class Execution:
    """The kind of trials to run, and where and with what they are to run."""

    trials: TrialKind
    compute: Compute
    mlflow: bool = True
    plugins: Sequence[Plugin] = ()
    # Tests and benchmarks replace this, because their trials must wait or fail on purpose.
    worker: type[Worker] = Worker


def execute(
    specs: Sequence[RunSpec],
    load: Callable[[str], Any],
    how: Execution,
    placement: Placement,
    store: Store,
    lease: Lease,
    *,
    save: Callable[[Record], None],
    last: Collection[str] = (),
    precisions: Precisions | None = None,
) -> None:
    """Run these trials on the Ray that has been started, and pass each record to `save` as it arrives.

    `load` returns the data that has a given fingerprint. The trials whose ids are in `last` start last.
    `precisions` takes the place of the one that was asked for.
    """
    from optdom.trainables.on_ray.watch import Watch

    from ..scheduling.tune_runner import run_jobs, share

    references, facts, on_ray_train = {}, {}, False
    costs: dict[str, float] = {}
    fitting: dict[str, int] = {}
    for fingerprint in dict.fromkeys(spec.data for spec in specs):
        data = load(fingerprint)
        if how.compute.workers_per_trial > 1:
            _check_batch_norm([spec for spec in specs if spec.data == fingerprint], data)
        references[fingerprint], facts[fingerprint] = share(data), _facts_of(data, how.compute.precision)
        width = data.width if isinstance(data, DomainSet) else 0
        costs |= {
            spec.id: how.trials.cost(spec, data.info, width) for spec in specs if spec.data == fingerprint
        }
        fitting[fingerprint] = sharers_that_fit(data) if isinstance(data, DomainSet) else 1
        on_ray_train |= not isinstance(data, DomainSet)
        del data
    training = _training(how.compute, placement, store) if on_ray_train else None
    if training:
        # A kill just after a record was written leaves the trial's state, and a rerun must not resume it.
        for spec in specs:
            if (old := store.read_record(spec.id)) and old.status != "failed":
                training.discard(spec.id)

    ready, follow = _in_turn(specs, store, how.trials)
    # Stacks are made smaller if full ones would leave a GPU idle, even one that has yet to be started.
    gpus = max(1, placement.workers, placement.possible_workers)
    each = -(-len(specs) // gpus)
    stack = how.compute.stack or (min(LARGEST_GPU_STACK, each) if placement.device == "cuda" else 1)
    turns = [[spec for spec in ready if (spec.id in last) == is_last] for is_last in (False, True)]
    precisions = precisions or Precisions(how.compute.precision)
    # The trials of one stack have one precision.
    kinds = sorted(set(map(precisions.of, specs)))
    turns = [[spec for spec in turn if precisions.of(spec) == kind] for turn in turns for kind in kinds]
    jobs = [make_jobs(turn, costs, how.trials.stack_key, stack=stack) for turn in turns]
    sharing = _sharing([job for turn in jobs for job in turn], fitting, placement, gpus)
    # A worker's part of a GPU is fixed when it starts, so jobs that take equal parts follow one another.
    queue = JobQueue([job for turn in jobs for job in sorted(turn, key=sharing.sharers)], sharing)

    kept_float32: set[str] = set()

    def keep(record: Record) -> None:
        save(replace(record, provenance=record.provenance | facts[record.spec.data]))
        if how.compute.precision == "bfloat16" and record.precision == "float32":
            kept_float32.add(record.spec.algorithm)
        if training and record.status != "failed":
            training.discard(record.spec.id)
        queue.add([(spec,) for spec in follow(record)])

    logs = TrialLogs(store)
    with closing(Progress(costs)) as progress:
        lease.activity = progress.activity
        run_jobs(
            queue,
            references,
            placement,
            worker=how.worker(how.trials.run, placement.device, how.plugins, precisions),
            watch=Watch(plugins=how.plugins, timeout=how.compute.trial_timeout),
            training=training,
            progress=progress,
            logs=logs,
            save=keep,
        )
    if kept_float32:
        log.info("These rows have no bfloat16 form, and ran in float32: %s.", ", ".join(sorted(kept_float32)))
    if logs.written:
        log.info("What %d trials printed is in %s.", len(logs.written), logs_folder(store))
    if cause := queue.common_failure:
        raise SweepFailed(
            f"the first {FIRST_TRIALS} trials all failed alike, so the rest were not run: {cause}"
        )


def _check_batch_norm(specs: Sequence[RunSpec], data: Any) -> None:
    """Refuse to split a batch whose own statistics are used, since the result would depend on the split."""
    network = getattr(data, "pretrained", None)
    if spec := next((spec for spec in specs if network and network.trains_batch_norm(spec)), None):
        raise UserError(
            f"--workers-per-trial: {spec.algorithm} normalises by each whole batch's statistics, so it takes "
            "one worker. With --set freeze_bn=true it takes several"
        )


def _facts_of(data: Any, asked_precision: str) -> dict[str, Any]:
    """Return what each trial's record must say of this data, and warn of unwanted half precision."""
    facts: dict[str, Any] = {"skipped_files": data.info.skipped} if data.info.skipped else {}
    if isinstance(data, DomainSet) and data.extracted_in != "float32":
        facts["features_precision"] = data.extracted_in
        if asked_precision == "float32":
            log.warning(
                "This folder's features of %s were extracted in %s, and all its trials share them. "
                "For features in float32, give a new --out.",
                data.info.name,
                data.extracted_in,
            )
    return facts


def _sharing(jobs: Sequence[Job], fitting: dict[str, int], placement: Placement, gpus: int) -> GpuSharing:
    """Return how lone trials share these GPUs. `fitting` has the most that memory allows for each dataset."""
    # A study's later draws come one by one, even if its first is in a stack.
    lone = sum(len(job) == 1 or spec.search != "random" for job in jobs for spec in job)
    # Ray fills one GPU before it takes the next, so needlessly small parts would leave some idle.
    needed = max(1, -(-min(lone, placement.most_workers or lone) // gpus))
    sharing = GpuSharing({data: min(most, needed, placement.cores_per_gpu) for data, most in fitting.items()})
    if sharing.most > 1:
        log.info("For the trials that train alone, each GPU has up to %d workers.", sharing.most)
    return sharing


def _in_turn(
    specs: Sequence[RunSpec], store: Store, trials: TrialKind
) -> tuple[list[RunSpec], Callable[[Record], list[RunSpec]]]:
    """Return the trials that can start now, and a function from a new record to those that waited for it."""
    drawn = [spec for spec in specs if spec.search == "random"]
    if len(drawn) == len(specs):
        return drawn, lambda record: []
    from .optuna_search import Studies

    assert trials.space, "only a grid with a search space offers --search"
    studies = Studies([spec for spec in specs if spec.search != "random"], trials.space, store.read_record)
    return drawn + studies.first(), studies.after


def _training(compute: Compute, placement: Placement, store: Store) -> "Training":
    from optdom.trainables.on_ray.train_settings import Training

    if not placement.on_cluster and compute.workers_per_trial > placement.workers:
        raise UserError(
            f"--workers-per-trial {compute.workers_per_trial}: this machine has {placement.workers} workers, "
            "so a trial would wait for ever"
        )
    plan, place = store.read_plan(), compute.checkpoint_dir or store.location
    # Two output folders may hold the same trial, and share a --checkpoint-dir.
    below = plan.sweep_id if plan and compute.checkpoint_dir else "checkpoints"
    address, mark, options = place.partition("?") if "://" in place else (place, "", "")
    storage = f"{address.rstrip('/')}/{below}{mark}{options}"
    if "://" not in storage:
        folder = Path(storage).expanduser().absolute()
        with file_errors(f"cannot write {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
        storage = str(folder)
    return Training(
        workers=compute.workers_per_trial,
        use_gpu=placement.device == "cuda",
        storage=storage,
        on_cluster=placement.on_cluster,
    )
