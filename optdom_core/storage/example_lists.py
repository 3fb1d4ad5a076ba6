"""The labels, names and groups of a dataset's examples, which give a trial's predictions their meaning."""

import json
from typing import Any

import numpy as np

from ..schema.examples import Examples, Grouping
from ..schema.specs import DataInfo
from .npz import pack_arrays
from .store import Store


def write_examples(store: Store, examples: Examples) -> None:
    """Write what is known of a dataset's examples, under its fingerprint."""
    columns = examples.columns
    described: dict[str, Any] = {
        "info": examples.info.to_json(),
        "columns": {name: columns[name].names for name in columns},
    }
    described |= {name: list(getattr(examples, name)) for name in ("names", "files", "hashes")}
    arrays = {
        "labels": examples.labels,
        "groups": np.array([column.numbers for column in columns.values()], np.uint16),
        # An array of strings would give every name the room of the longest.
        "described": np.frombuffer(json.dumps(described).encode(), np.uint8),
    }
    store.folder.write(f"examples/{examples.info.fingerprint}.npz", pack_arrays(arrays, compress=True))


def read_examples(store: Store, fingerprint: str) -> Examples | None:
    """Return what `write_examples` wrote, or None if it is absent or damaged."""
    if not (arrays := store.read_arrays(f"examples/{fingerprint}.npz", ("labels", "groups", "described"))):
        return None
    described = json.loads(arrays["described"].tobytes())
    columns = zip(described.pop("columns").items(), arrays["groups"], strict=True)
    return Examples(
        info=DataInfo.from_json(described.pop("info")),
        labels=arrays["labels"],
        columns={heading: Grouping(names, numbers) for (heading, names), numbers in columns},
        **described,
    )
