"""A sweep from start to end: check, plan, run what is missing, and report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from optdom.analysis.results.load import load_trials
from optdom.trainables.sources.source import Source
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.example_lists import write_examples
from optdom_core.storage.feature_copies import load_features, load_prompts, save_features, save_prompts
from optdom_core.storage.store import Store

from ..scheduling.ray_session import ray_session
from .folder_lock import exclusive
from .missing_trials import Execution, execute
from .planning import describe, stale_trials
from .probe_cost import warn_of_costly_probes
from .rehearse import check_workers, rehearse
from .reporting import Reporter
from .training_steps import warn_of_short_training


class Sweep:
    """A grid's trials with their data and their output folder.

    Making one checks that they fit together, and writes nothing. Trials run only inside `opened`.
    """

    def __init__(self, specs: Sequence[RunSpec], sources: Sequence[Source], out: str, how: Execution) -> None:
        self._specs, self._out, self._how = specs, out, how
        self._sources = {source.info.fingerprint: source for source in sources}
        on_ray_train = {bool(source.whereabouts) for source in sources}
        assert len(on_ray_train) == 1, "one sweep is all on features, or all on Ray Train"
        if how.compute.workers_per_trial > 1 and on_ray_train == {False}:
            raise UserError(
                "--workers-per-trial is for training on images or shards; these trials take one worker"
            )
        check_workers(how)
        for spec in specs:
            self._sources[spec.data].check_hparams(spec.hparams)
        counted = {spec.id: how.trials.steps(spec, self._sources[spec.data].info) for spec in specs}
        self._steps = {trial: steps for trial, steps in counted.items() if steps}
        rehearse(specs, sources, how)

    def print_plan(self) -> None:
        """Print the grid, and how much of it the folder has. It refuses what a real run would."""
        store = Store(self._out)
        stale_trials(store, store.read_plan(), self._specs)
        finished = {record.spec.id for record in store.records() if record.status != "failed"}
        print(describe(self._specs, finished, self._steps))
        self._warn(finished)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Lock the output folder, add the trials to its plan, and start the process that writes to MLflow."""
        self._store = store = Store(self._out, repair=True)
        with exclusive(store) as self._lease:
            self._states = self._extend_plan()
            with Reporter(store, mlflow=self._how.mlflow) as self._reporter:
                yield

    def run_missing(self) -> None:
        """Run each trial that has no result yet through Ray Tune. If there is none, Ray does not start."""
        specs, store, sources, how = self._specs, self._store, self._sources, self._how
        missing = [spec for spec in specs if self._states[spec.id] in ("missing", "failed")]
        done = {spec.id for spec in specs} - {spec.id for spec in missing}
        log.info("%s", describe(specs, done, self._steps))
        self._warn(done)
        zero_shot = {spec.data for spec in specs if "prompts" in spec.hparams}
        prompts = {data: _prompts(store, sources[data]) for data in zero_shot}
        # A folder that has lost its copy of the features gets it back, even with no trial left to run.
        finished = {spec.data for spec in specs} - {spec.data for spec in missing}
        lost = [data for data in finished if not (sources[data].whereabouts or load_features(store, data))]
        needs_ray = missing or any(sources[data].needs_ray for data in lost)
        with ray_session(how.compute) if needs_ray else nullcontext() as placement:
            device = placement.device if placement else "cpu"

            def load(data: str) -> Any:
                return _load(store, sources[data], device, prompts.get(data))

            for data in lost:
                load(data)
            if placement and missing:
                # What failed before goes last, so that it cannot stop the sweep early again.
                last = {spec.id for spec in missing if self._states[spec.id] == "failed"}
                execute(
                    missing, load, how, placement, store, self._lease, save=self._reporter.save, last=last
                )

    def print_tables(self) -> None:
        """Select each cell's trials by each rule, and print the tables of this sweep's datasets."""
        self._reporter.print_tables({spec.dataset for spec in self._specs}, asked=self._specs)

    def finish(self) -> None:
        """Wait until MLflow has every run and table, and then raise if a trial or the printing failed."""
        self._reporter.finish()

    def _warn(self, finished: set[str]) -> None:
        """Follow the plan with what the user should know before the first trial."""
        left = [spec for spec in self._specs if spec.id not in finished]
        for source in self._sources.values():
            warn_of_short_training(self._specs, self._steps, source.info)
            warn_of_costly_probes(left, source)

    def _extend_plan(self) -> dict[str, str]:
        """Add the trials to the folder's plan, with what a rerun needs. Return each trial's state, by id."""
        store, plan = self._store, self._store.read_plan()
        stale = stale_trials(store, plan, self._specs)
        if edited := sum(bool(plan.specs[trial].code) for trial in stale) if plan else 0:
            log.info(
                "%d trials ran code that has been edited since. They are stale, and leave the tables.", edited
            )
        plan = store.extend_plan(self._specs, drop=stale, plan=plan)
        for source in self._sources.values():
            source.save_whereabouts(store)
            if source.examples and self._how.trials.space:
                write_examples(store, source.examples(source.info))
            if source.origin:
                source.origin.save(store, source.info)
        own_backbones = [source.own_backbone for source in self._sources.values() if source.own_backbone]
        for plugin in (*self._how.plugins, *own_backbones):
            plugin.save(store)
        return {trial.spec.id: trial.state for trial in load_trials(store, plan)}


def _load(store: Store, source: Source, device: str, prompts: np.ndarray | None) -> Any:
    """Return the source's data, from the output folder's own copy of the features if there is one.

    All the folder's trials then see the same bits, whichever machine extracted them.
    """
    if source.whereabouts:
        return source.load(device) if prompts is None else replace(source.load(device), prompts=prompts)
    if not (data := load_features(store, source.info.fingerprint)):
        data = source.load(device)
        save_features(store, data)
    return replace(data, prompts=prompts)


def _prompts(store: Store, source: Source) -> np.ndarray | None:
    fingerprint = str(source.info.prompts)
    if (prompts := load_prompts(store, fingerprint)) is None and (prompts := source.prompts()) is not None:
        save_prompts(store, fingerprint, prompts)
    return prompts
