"""Merging the head's output folder into the laptop's.

With only Ray's dashboard and no SSH, a job's log is all that comes back, so the folder travels as text.
"""

import base64
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from optdom.analysis.results.load import load_trials
from optdom_core.errors import UserError
from optdom_core.storage.store import Plan, Store

from ..driver.planning import stale_trials

_KINDS = ("records", "failures", "features", "inputs", "code", "logs", "examples", "predictions")
_FILE = re.compile(
    rf"^optdom-file (plan\.json|(?:{'|'.join(_KINDS)})/[0-9a-f-]+\.(?:json|npz|py|txt)) (\S+)$", re.M
)
_END = "optdom-end"
# Features let the fetched folder rerun a cell, but a job's log is no place for large ones, or for the
# output and the predictions of a great many trials.
_MOST_BYTES = {"features": 64 * 2**20, "logs": 64 * 2**20, "predictions": 256 * 2**20}


def pack(store: Store) -> Iterator[str]:
    """Yield the folder's plan, records and smaller files as lines of text, which `receive` reads."""
    load_trials(store)
    names = [f"{kind}/{name}" for kind in _KINDS for name in store.folder.names(kind)]
    room = dict(_MOST_BYTES)
    for name in ["plan.json", *names]:
        content = store.folder.read(name)
        if content is not None and (kind := name.partition("/")[0]) in room:
            if len(content) > room[kind]:
                continue
            room[kind] -= len(content)
        if content is not None:
            yield f"optdom-file {name} {base64.b64encode(zlib.compress(content)).decode()}\n"
    yield f"{_END}\n"


def receive(packed: str, store: Store) -> int:
    """Merge a packed folder into `store`, and return the number of its trials that have a record."""
    if _END not in packed.splitlines():
        raise UserError("the transfer was cut short; fetch again")
    with tempfile.TemporaryDirectory() as scratch:
        sent, files = Store(scratch), dict(_FILE.findall(packed))
        for name, encoded in files.items():
            sent.folder.write(name, zlib.decompress(base64.b64decode(encoded)))
        merge(sent, list(files), store)
        return sum(1 for _ in sent.records())


def merge(sent: Store, names: Sequence[str], store: Store) -> list[str]:
    """Add these files of `sent` to `store`, and return the ids of the trials that have a new record.

    `store` may have gained trials of its own. As after a rerun, a result that is replaced by a different one
    is kept in `replaced/`.
    """
    if "plan.json" in names and (theirs := sent.read_plan()):
        ours, specs = store.read_plan(), list(theirs.specs.values())
        store.extend_plan(
            specs, drop=stale_trials(store, ours, specs), plan=ours or Plan(theirs.sweep_id, {})
        )
    trials = []
    # In this order a trial's failure and its predictions come before its result, which removes the failure.
    for name in sorted(set(names) - {"plan.json"}):
        kind, trial = name.partition("/")[0], Path(name).stem
        if (content := sent.folder.read(name)) is None or content == store.folder.read(name):
            continue
        if kind != "records":
            store.folder.write(name, content)
        elif record := sent.read_record(trial):
            store.write_record(record)
        trials += [trial] * (kind in ("records", "failures"))
    return trials
