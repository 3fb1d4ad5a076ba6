"""A sweep from start to end: check, plan, run what is missing, and report."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from optdom.analysis.results import load_trials
from optdom.trainables.sources import Source
from optdom.trainables.worker import Worker
from optdom_core.domains import DomainSet
from optdom_core.errors import UserError
from optdom_core.snapshots import load_features, load_prompts, save_features, save_prompts
from optdom_core.specs import RunSpec
from optdom_core.store import Store

from .execution import execute
from .grid import Sweep, describe
from .lease import exclusive
from .placement import Compute, ray_session
from .reporting import Reporter

log = logging.getLogger("optdom")


def dry_run(sweep: Sweep, sources: Sequence[Source], out: str) -> None:
    specs, store = sweep.expand([source.info for source in sources]), Store(out)
    _planned_on_other_data(store, specs)
    print(describe(specs, {record.spec.id for record in store.records() if record.status != "failed"}))


def run_sweep(
    sweep: Sweep,
    sources: Sequence[Source],
    out: str,
    compute: Compute,
    *,
    mlflow: bool,
    worker: type[Worker] = Worker,
) -> None:
    specs, store = sweep.expand([source.info for source in sources]), Store(out, repair=True)
    with exclusive(store) as lease:
        store.extend_plan(specs, drop=_planned_on_other_data(store, specs))
        states = {trial.spec.id: trial.state for trial in load_trials(store)}
        missing = [spec for spec in specs if states[spec.id] in ("missing", "failed")]
        log.info("%s", describe(specs, {spec.id for spec in specs} - {spec.id for spec in missing}))
        by_data = {source.info.fingerprint: source for source in sources}
        zero_shot = {spec.data for spec in specs if "prompts" in spec.hparams}
        prompts = {data: _prompts(store, by_data[data]) for data in zero_shot}
        # A folder that has lost its copy of the features gets it back, even with no trial left to run.
        finished = {spec.data for spec in specs} - {spec.data for spec in missing}
        lost = [data for data in finished if load_features(store, data) is None]
        needs_ray = missing or any(by_data[data].needs_ray for data in lost)
        with Reporter(store, mlflow=mlflow) as reporter:
            with ray_session(compute) if needs_ray else nullcontext() as placement:

                def load(data: str) -> DomainSet:
                    features = _features(store, by_data[data], placement.device if placement else "cpu")
                    return replace(features, prompts=prompts.get(data))

                for data in lost:
                    load(data)
                if placement and missing:
                    # What failed before goes last, so that it cannot stop the sweep early again.
                    last = {spec.id for spec in missing if states[spec.id] == "failed"}
                    execute(
                        missing, load, compute, placement, lease, save=reporter.save, last=last, worker=worker
                    )
            reporter.finish({spec.dataset for spec in specs}, asked=specs)


def _planned_on_other_data(store: Store, specs: Sequence[RunSpec]) -> set[str]:
    """Trials planned before the data changed. If any has run, the change is more likely a slip: refuse it."""
    plan = store.read_plan()
    fingerprints = {(spec.dataset, spec.backbone): spec.data for spec in specs}
    planned = plan.specs.values() if plan else ()
    stale = [old for old in planned if fingerprints.get((old.dataset, old.backbone), old.data) != old.data]
    if ran := next((old for old in stale if store.read_record(old.id)), None):
        raise UserError(
            f"{store.location} holds results for {ran.dataset} ({ran.backbone}) from other examples or "
            "weights. Give another --out, or for stored features another --backbone label."
        )
    return {old.id for old in stale}


def _features(store: Store, source: Source, device: str) -> DomainSet:
    """The folder's own copy comes first, so that all its trials see the same bits whatever extracted them."""
    if not (data := load_features(store, source.info.fingerprint)):
        data = source.features(device)
        save_features(store, data)
    return data


def _prompts(store: Store, source: Source) -> np.ndarray | None:
    fingerprint = str(source.info.prompts)
    if (prompts := load_prompts(store, fingerprint)) is None and (prompts := source.prompts()) is not None:
        save_prompts(store, fingerprint, prompts)
    return prompts
