"""The copy of its features that an output folder keeps, so that it can rerun any trial alone."""

import json

import numpy as np

from ..schema.columns import Column
from ..schema.domains import DomainSet
from ..schema.specs import DataInfo
from .npz import FORMAT, TABLE_FORMAT, pack_arrays
from .store import Store


def save_features(store: Store, data: DomainSet) -> None:
    """Write the dataset without its prompts. Features are stored as float16 if that loses nothing."""
    with np.errstate(over="ignore"):
        halved = data.features.astype(np.float16)
    info = data.info.to_json()
    if data.columns:
        info["columns"] = list(map(vars, data.columns))
    if data.extracted_in != "float32":
        info["extracted_in"] = data.extracted_in
    arrays = {
        "features": halved if np.array_equal(halved, data.features) else data.features,
        "labels": data.labels,
        "info": np.array(json.dumps(info)),
    }
    content = pack_arrays(arrays, TABLE_FORMAT if data.columns else FORMAT)
    store.folder.write(f"features/{data.info.fingerprint}.npz", content)


def load_features(store: Store, fingerprint: str) -> DomainSet | None:
    """Return the stored dataset without its prompts, or None if it is absent or damaged."""
    arrays = _load(store, fingerprint, ("features", "labels", "info"))
    if arrays is None:
        return None
    info = json.loads(arrays["info"].item())
    columns = tuple(map(Column.from_json, info.pop("columns", ())))
    features = arrays["features"].astype(np.float64 if columns else np.float32, copy=False)
    precision = info.pop("extracted_in", "float32")
    return DomainSet(
        info=DataInfo.from_json(info),
        features=features,
        labels=arrays["labels"],
        columns=columns,
        extracted_in=precision,
    )


def save_prompts(store: Store, fingerprint: str, prompts: np.ndarray) -> None:
    """Write the class prompts' embeddings under their own fingerprint."""
    store.folder.write(f"features/{fingerprint}.npz", pack_arrays({"prompts": prompts}))


def load_prompts(store: Store, fingerprint: str) -> np.ndarray | None:
    """Return the stored embeddings of the class prompts, or None if they are absent or damaged."""
    arrays = _load(store, fingerprint, ("prompts",))
    return None if arrays is None else arrays["prompts"]


def _load(store: Store, fingerprint: str, names: tuple[str, ...]) -> dict[str, np.ndarray] | None:
    return store.read_arrays(f"features/{fingerprint}.npz", names, newest=TABLE_FORMAT)
