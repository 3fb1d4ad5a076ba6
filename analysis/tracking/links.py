"""The keys by which MLflow's runs are found again, and addresses in its UI for commands that skip MLflow."""

import shlex

from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store

from ..results.rows import RowKey
from .location import TrackingStore

# Importing MLflow takes seconds, so its writer leaves the addresses here.
_COMPARISONS = "comparisons.json"
DEFAULT_PORT = 5000


def trial_key(spec: RunSpec) -> str:
    """Return the key by which a trial's MLflow run is found again."""
    return f"trial:{spec.id}"


def cell_key(row: RowKey, target: str) -> str:
    """Return the key by which a cell's MLflow run is found again."""
    return f"cell:{digest([row.to_json(), target])}"


def save_comparisons(tracking: TrackingStore, addresses: dict[str, str | None]) -> None:
    """Note where MLflow compares the draws of each cell, by the cell's key."""
    Store(tracking.home).write_json(_COMPARISONS, {"store": _store_id(tracking), "cells": addresses})


def comparison_advice(store: Store, row: RowKey, target: str) -> str:
    """Return a sentence with the address at which MLflow compares the cell's draws, or how to get one."""
    tracking, runs = TrackingStore.of(store), shlex.quote(store.location)
    noted = Store(tracking.home, quiet=True).read_json(_COMPARISONS) or {}
    if noted.get("store") != _store_id(tracking) or not (
        address := noted["cells"].get(cell_key(row, target))
    ):
        return f"For a link to MLflow's comparison of these draws, first run: optdom log {runs}"
    if tracking.server:
        return f"MLflow compares these draws at {tracking.server}/{address}"
    return f"While `optdom ui {runs}` runs, MLflow compares these draws at http://127.0.0.1:{DEFAULT_PORT}/{address}"


def _store_id(tracking: TrackingStore) -> str:
    """Our own store moves with its folder. Another's URI may hold a password, so only its digest is noted."""
    return "" if tracking.ours else digest(tracking.uri)
