"""The rows that a user has set aside. Each is one small file in dropped/, and its trials stay as they are."""

from optdom_core.storage.store import Store

from .rows import RowKey, RowTrials


def dropped_ids(store: Store) -> set[str]:
    """Return the `RowKey.id` of each row that is set aside."""
    names = [name for name in store.folder.names("dropped") if name.endswith(".json")]
    return {name.removesuffix(".json") for name in names if store.read_json(f"dropped/{name}")}


def drop(store: Store, row: RowTrials) -> None:
    """Set the row aside. The file's content is only for a person who finds it."""
    store.write_json(_name(row.key), {"dataset": row.key.dataset, "row": row.label})


def restore(store: Store, row: RowTrials) -> None:
    """Bring the row back into the tables."""
    store.folder.remove(_name(row.key))


def _name(key: RowKey) -> str:
    return f"dropped/{key.id}.json"
