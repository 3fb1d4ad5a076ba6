"""A dataset as a sweep sees it: described at once, and loaded only if a trial needs it."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from optdom_core.errors import UserError
from optdom_core.plugins import Plugin
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.examples import Examples
from optdom_core.schema.specs import DataInfo, Value
from optdom_core.storage.laptop_paths import as_on_laptop, sent_copy
from optdom_core.storage.store import Store

from .feature_origin import FeatureOrigin


@dataclass(frozen=True)
class Source:
    """One dataset under one backbone, with its description and the functions that load it."""

    info: DataInfo
    # Given a device, it returns a DomainSet, or with `whereabouts` whatever the experiment's trials take.
    load: Callable[[str], Any]
    prompts: Callable[[], np.ndarray | None] = lambda: None
    # For frozen features: how many each example has, which is known before they are loaded.
    width: int | None = None
    # True if `load` needs a running Ray, as it does when it extracts features from images.
    needs_ray: bool = False
    # For data that an output folder cannot keep a copy of: JSON from which `reopen` finds it again.
    whereabouts: dict[str, Any] | None = None
    # For features from images: the backbone that makes them.
    origin: FeatureOrigin | None = None
    # The user's file that makes that backbone, if one does.
    own_backbone: Plugin | None = None
    # Raises UserError if a trial with these hyperparameters could not run on this data.
    check_hparams: Callable[[dict[str, Value]], object] = lambda hparams: None
    # Given `info`, it returns the examples for the output folder. LAION's shards have none.
    examples: Callable[[DataInfo], Examples] | None = None

    @classmethod
    def holding(cls, data: DomainSet) -> "Source":
        """Return a Source for features that are in memory already."""
        return cls(
            data.info,
            lambda device: data,
            lambda: data.prompts,
            width=data.width,
            examples=lambda info: Examples(info=info, labels=data.labels),
        )

    def save_whereabouts(self, store: Store) -> None:
        """Note in the output folder where the data was found, if it is data that the folder cannot keep."""
        if self.whereabouts:
            store.write_inputs(self.info.fingerprint, _with_paths(self.whereabouts, as_on_laptop))


def _with_paths(whereabouts: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """Return the whereabouts, with each entry that may be a path passed through `change`."""
    paths = {key: change(whereabouts[key]) for key in ("data_dir", "weights") if whereabouts[key]}
    names = {"names": list(map(change, whereabouts["names"]))} if "names" in whereabouts else {}
    return whereabouts | paths | names


def reopen(opener: str, whereabouts: dict[str, Any], fingerprint: str, cache: Path) -> Source:
    """Find the Source with this fingerprint again, or raise UserError if its data or weights have changed.

    `opener` is the module:function that opens Sources from the whereabouts and the cache's folder.
    """
    here = _with_paths(whereabouts, sent_copy)
    here |= {key: Path(here[key]) for key in ("data_dir", "weights") if here[key]}
    for source in pkgutil.resolve_name(opener)(here, cache):
        if source.info.fingerprint == fingerprint:
            return source
    raise UserError(
        f"{whereabouts['data_dir'] or whereabouts['names'][0]}: the examples or weights are not those that "
        "the trials ran on"
    )
