"""Reading the trials of output folders and of other programs' logs, and grouping them into rows."""

from collections.abc import Collection, Iterable
from pathlib import Path

from optdom_core.errors import UserError
from optdom_core.interpreter import collector_paused
from optdom_core.messages import log
from optdom_core.protocols.benchmarks import BENCHMARKS
from optdom_core.protocols.rows import BUILT_IN_ROWS
from optdom_core.schema.roles import USUAL_ROLES
from optdom_core.storage.store import Plan, Store

from .domainbed_import import read_domainbed
from .dropped import dropped_ids
from .kept import Kept
from .log_files import holds_logs
from .naming import name_rows
from .rows import RowKey, RowTrials, Trial
from .stale import stale_ids


def load_trials(store: Store, plan: Plan | None = None) -> list[Trial]:
    """Return every planned or recorded trial in the store, or raise UserError if there is none.

    Stale trials are left out: those that ran a user's file, and left the plan when that file was edited.
    """
    plan, kept = plan or store.read_plan(), Kept(store)
    trials = {name: Trial(spec, None) for name, spec in plan.specs.items()} if plan else {}
    # Records hold no reference cycles, so collecting garbage while they pile up would only cost time.
    with collector_paused():
        records = list(store.records())
        stale = stale_ids((record.spec for record in records), plan)
        trials |= {
            each.spec.id: Trial(each.spec, each, kept) for each in records if each.spec.id not in stale
        }
    if not trials:
        raise UserError(f"{store.location}: holds no sweep (no plan.json, and no records)")
    return list(trials.values())


def shown_trials(store: Store) -> list[Trial]:
    """Return the store's trials, without those of the rows that are set aside."""
    trials, dropped = load_trials(store), dropped_ids(store)
    return [trial for trial in trials if RowKey.of(trial.spec).id not in dropped] if dropped else trials


def is_logs(location: str) -> bool:
    """Return whether the location holds results.jsonl files, and is not an output folder of ours."""
    return "://" not in location and holds_logs(Path(location).expanduser())


def load_rows(*locations: str) -> list[RowTrials]:
    """Return the rows in output folders and other programs' logs. Raises UserError if one has none."""
    logs = list(filter(is_logs, locations))
    folders = [shown_trials(Store(place)) for place in locations if place not in logs]
    if logs:
        runs = read_domainbed(*(Path(place).expanduser() for place in logs))
        folders.append([Trial(*run) for run in runs])
    trials, conflicts = joined(folders)
    if conflicts:
        log.warning(
            "%d trials have different results in two folders, such as %s. The earlier folder's is shown.",
            *(len(conflicts), conflicts[0][0].spec.name),
        )
    if not trials:
        raise UserError(f"every row is set aside; `optdom status {locations[0]}` names them")
    return group_rows(trials)


def joined(folders: Collection[list[Trial]]) -> tuple[list[Trial], list[tuple[Trial, Trial]]]:
    """Return one trial for each place in a row, and each (taken, passed over) pair whose results differ.

    A result goes before a failure, and a failure before nothing. Of two results the earlier folder's is
    taken, unless they are equal and only the later has predictions.
    """
    if len(folders) == 1:
        return next(iter(folders)), []
    places: dict[object, Trial] = {}
    conflicts = []
    for trial in (trial for trials in folders for trial in trials):
        first = places.setdefault(place := (RowKey.of(trial.spec), trial.place), trial)
        if first.finished and trial.finished and first.outcome != trial.outcome:
            conflicts.append((first, trial))
        elif _worth(trial) > _worth(first):
            places[place] = trial
    return list(places.values()), conflicts


def _worth(trial: Trial) -> tuple[bool, ...]:
    return trial.finished, trial.record is not None, trial.has_predictions


def group_rows(trials: Iterable[Trial]) -> list[RowTrials]:
    """Return the trials as rows in the tables' order, each named by what tells it from the others."""
    rows: dict[RowKey, RowTrials] = {}
    for trial in trials:
        key = RowKey.of(trial.spec)
        rows.setdefault(key, RowTrials(key)).trials[trial.place] = trial
    name_rows(ordered := sorted(rows.values(), key=lambda row: _order(row.key)))
    return ordered


_DATASET_ORDER = {benchmark.name: place for place, benchmark in enumerate(BENCHMARKS)}
_ROW_ORDER = {name: place for place, name in enumerate(BUILT_IN_ROWS)}


def _order(key: RowKey) -> tuple[object, ...]:
    dataset = _DATASET_ORDER.get(key.dataset, len(_DATASET_ORDER)), key.dataset
    roles = key.roles != USUAL_ROLES, key.roles
    place = len(_ROW_ORDER) if key.is_own else _ROW_ORDER.get(key.algorithm, len(_ROW_ORDER))
    # A setting's numeric values sort as numbers, and come before its text values.
    settings = tuple((name, isinstance(value, str), value) for name, value in key.settings)
    method = key.experiment, key.backbone, place, key.algorithm, key.search, settings
    return dataset, roles, method, key.data, key.protocol, key.code
