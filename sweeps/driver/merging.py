"""Joining output folders, such as those of two machines. The folders that are read stay as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optdom.analysis.results.dropped import dropped_ids
from optdom.analysis.results.groups import group_by
from optdom.analysis.results.load import is_logs, joined, load_trials
from optdom.analysis.results.rows import RowKey, Trial
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.storage.example_lists import read_examples, write_examples
from optdom_core.storage.npz import TABLE_FORMAT
from optdom_core.storage.store import Store

from .folder_lock import exclusive, live_heartbeat
from .rerun_cell import difference

# A file here is named by its content or by its trial, so one of the same name is as good as another.
_COPIED = ("features", "inputs", "code", "encoders", "predictions", "logs", "replaced")


@dataclass(frozen=True)
class Merged:
    """The joined folder's counts, and a sentence for each conflict."""

    trials: int
    finished: int
    conflicts: list[str]


def merge_folders(locations: Sequence[str], out: str) -> Merged:
    """Add the folders' trials to `out`, whose own results go first. After a kill, it can be run again."""
    if logs := next(filter(is_logs, [*locations, out]), None):
        raise UserError(f"{logs}: holds another program's logs. `optdom table` reads those beside a folder.")
    store = Store(out, repair=True)
    others = {each.location: each for each in map(Store, locations) if each.location != store.location}
    folders = {other: load_trials(other) for other in others.values()}
    for other in filter(live_heartbeat, folders):
        log.warning("A sweep is still writing to %s. Merge again when it has ended.", other.location)
    has_sweep = store.folder.read("plan.json") or store.folder.names("records")
    if not has_sweep and (files := set(store.folder.names("")) - {"heartbeat.json"}):
        raise UserError(f"{out}: is neither empty nor an output folder; it holds {min(files)}")
    with exclusive(store):
        folders = ({store: load_trials(store)} if has_sweep else {}) | folders
        trials, clashes = joined(list(folders.values()))
        set_aside, disputed = _rows_set_aside(folders)
        ids = {trial.spec.id for trial in trials}
        unused = {trial.spec.id for trial in folders.get(store, ())} - ids
        store.extend_plan((trial.spec for trial in trials), drop=unused)
        for other in others.values():
            _copy_files(other, store, set_aside)
        for key in disputed:
            store.folder.remove(f"dropped/{key.id}.json")
        for _, lost in clashes:
            assert lost.record
            store.set_aside(lost.record)
        for trial in trials:
            if trial.record and store.read_record(trial.spec.id) != trial.record:
                store.write_record(trial.record)
    conflicts = [*map(_clash, clashes), *_other_versions(trials)]
    conflicts += [
        f"{key.dataset} {key.algorithm} is set aside in one folder only, so it is shown" for key in disputed
    ]
    return Merged(len(trials), sum(trial.finished for trial in trials), conflicts)


def _rows_set_aside(folders: dict[Store, list[Trial]]) -> tuple[set[str], list[RowKey]]:
    """Return the ids of the rows that all folders with their records set aside, and those in dispute."""
    votes: dict[RowKey, set[bool]] = {}
    for store, trials in folders.items():
        dropped = dropped_ids(store)
        for key, own in group_by(trials, lambda trial: RowKey.of(trial.spec)).items():
            # A merge that was cut short has planned the row, but may not have copied its mark yet.
            if key.id in dropped or any(trial.record for trial in own):
                votes.setdefault(key, set()).add(key.id in dropped)
    return {key.id for key in votes if votes[key] == {True}}, [key for key in votes if len(votes[key]) > 1]


def _copy_files(other: Store, store: Store, set_aside: set[str]) -> None:
    names = [
        f"{kind}/{name}"
        for kind in _COPIED
        for name in sorted(set(other.folder.names(kind)) - set(store.folder.names(kind)))
    ]
    for name in [*names, *(f"dropped/{row}.json" for row in set_aside)]:
        # A damaged copy must not keep out a later folder's whole one.
        is_whole = not name.endswith(".npz") or other.read_arrays(name, (), newest=TABLE_FORMAT) is not None
        if is_whole and (content := other.folder.read(name)) is not None:
            store.folder.write(name, content)
    for fingerprint in (name.removesuffix(".npz") for name in other.folder.names("examples")):
        ours, theirs = read_examples(store, fingerprint), read_examples(other, fingerprint)
        # A rerun of a cell notes the labels alone, and a sweep also the names and groups.
        if theirs and not (ours and (ours.names or not theirs.names)):
            write_examples(store, theirs)


def _clash(pair: tuple[Trial, Trial]) -> str:
    taken, lost = pair
    assert taken.record and lost.record and taken.kept and lost.kept
    return (
        f"{taken.spec.name} has two results: {difference(taken.record, lost.record)}. That of "
        f"{taken.kept.store.location} stands, and that of {lost.kept.store.location} is kept in replaced/."
    )


def _other_versions(trials: Sequence[Trial]) -> Iterator[str]:
    """Yield a sentence for each dataset and each user's file that the folders have in several versions."""
    specs = [trial.spec for trial in trials]
    by_dataset = group_by(specs, lambda spec: (spec.experiment, spec.dataset, spec.backbone))
    for (_, dataset, backbone), peers in by_dataset.items():
        if len({spec.data for spec in peers}) > 1:
            yield (
                f"{dataset} ({backbone}) ran on different examples or weights. Each version has its own "
                "rows, and no sweep on that dataset can go on in this folder."
            )
    versions = {version for spec in specs for version in spec.own_code.items()}
    for (kind, name), peers_code in sorted(group_by(versions, lambda version: version[0]).items()):
        if len(peers_code) > 1:
            yield (
                f"the {kind} {name} has different code. Each version has its own rows, until a sweep with "
                "one makes the others stale."
            )
