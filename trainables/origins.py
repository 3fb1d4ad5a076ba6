"""Which backbone made an output folder's features, so that `optdom export` can pack that very one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from optdom_core.store import Store

if TYPE_CHECKING:
    from .backbone import Backbone

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class FeatureOrigin:
    """The sweep's --backbone and --weights, and the fingerprint of the weights that they loaded."""

    name: str
    file: str | None
    weights: str

    @classmethod
    def of(cls, name: str, file: Path | None, backbone: "Backbone") -> Self:
        from .backbone_names import portable_name

        if name.startswith("tuned:"):
            name = f"tuned:{Path(name.removeprefix('tuned:')).expanduser().absolute()}"
        return cls(
            name=portable_name(name),
            file=str(file.absolute()) if file else None,
            weights=backbone.weights_fingerprint,
        )

    def save(self, store: Store, fingerprint: str) -> None:
        store.folder.write(
            f"features/{fingerprint}.json", json.dumps({"format": FORMAT, **vars(self)}).encode()
        )

    @classmethod
    def load(cls, store: Store, fingerprint: str) -> Self | None:
        """None for stored features, which do not say what made them."""
        name = f"features/{fingerprint}.json"
        if (content := store.folder.read(name)) is None:
            return None
        try:
            stored = json.loads(content)
            return cls(**stored) if stored.pop("format") == FORMAT else None
        except (AttributeError, KeyError, TypeError, ValueError):
            store.report_damage(name, "it is not whole JSON")
            return None
