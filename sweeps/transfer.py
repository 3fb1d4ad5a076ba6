"""An output folder as lines of text, since a job's log is all that comes back through Ray's tunnel."""

import base64
import re
import tempfile
import zlib
from collections.abc import Iterator

from optdom.analysis.results import load_trials
from optdom_core.errors import UserError
from optdom_core.store import Store

_FILE = re.compile(
    r"^optdom-file (plan\.json|(?:records|failures|features|inputs|code)/[0-9a-f]+\.(?:json|npz|py)) (\S+)$",
    re.M,
)
_AS_THEY_ARE = ("features", "inputs", "code")
_END = "optdom-end"
# Features let the fetched folder rerun a cell, but a log is no place for large ones.
_FEATURE_BYTES = 64 * 2**20


def pack(store: Store) -> Iterator[str]:
    load_trials(store)
    names = [
        f"{kind}/{name}"
        for kind in ("records", "failures", *_AS_THEY_ARE)
        for name in store.folder.names(kind)
    ]
    room = _FEATURE_BYTES
    for name in ["plan.json", *names]:
        content = store.folder.read(name)
        if content is not None and name.startswith("features/"):
            if len(content) > room:
                continue
            room -= len(content)
        if content is not None:
            yield f"optdom-file {name} {base64.b64encode(zlib.compress(content)).decode()}\n"
    yield f"{_END}\n"


def receive(packed: str, store: Store) -> int:
    """Merge a packed folder into `store`. Returns the number of records."""
    if _END not in packed.splitlines():
        raise UserError("the transfer was cut short; fetch again")
    with tempfile.TemporaryDirectory() as scratch:
        sent = Store(scratch)
        for name, encoded in _FILE.findall(packed):
            content = zlib.decompress(base64.b64decode(encoded))
            (store if name.startswith(_AS_THEY_ARE) else sent).folder.write(name, content)
        trials = load_trials(sent)
    store.extend_plan(trial.spec for trial in trials)
    records = [trial.record for trial in trials if trial.record]
    for record in records:
        store.write_record(record)
    return len(records)
