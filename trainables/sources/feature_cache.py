"""Extracted features, in shards that are named by their images or texts, weights and preprocessing."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from optdom_core.errors import DamagedFileError
from optdom_core.messages import log
from optdom_core.schema.seeding import digest
from optdom_core.storage.folders import LocalFolder
from optdom_core.storage.npz import pack_arrays, unpack_arrays

from ..datasets.image_set import ImageSet
from ..files.decode_image import DECODING

_SHARD_IMAGES = _SHARD_TEXTS = 512


@dataclass(frozen=True)
class Shard:
    """Up to 512 images of one domain, and the key under which the cache holds their features."""

    key: str
    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)


@dataclass(frozen=True)
class TextShard:
    """Up to 512 texts of one domain, and the key under which the cache holds their features."""

    key: str
    texts: list[str]

    def __len__(self) -> int:
        return len(self.texts)


def plan_shards(images: ImageSet, backbone_fingerprint: str) -> list[Shard]:
    """Cut each domain's images into shards, in order. A key depends on their content, and not their paths."""
    return [
        Shard(
            digest([DECODING, backbone_fingerprint, images.hashes[domain][start : start + _SHARD_IMAGES]]),
            paths[start : start + _SHARD_IMAGES],
        )
        for domain, paths in images.paths.items()
        for start in range(0, len(paths), _SHARD_IMAGES)
    ]


def plan_text_shards(texts: dict[str, list[str]], encoder_fingerprint: str) -> list[TextShard]:
    """Cut each domain's texts into shards, in order."""
    size = _SHARD_TEXTS
    parts = (own[start : start + size] for own in texts.values() for start in range(0, len(own), size))
    return [TextShard(digest([encoder_fingerprint, part]), part) for part in parts]


class FeatureCache:
    """A folder with one file of features for each shard.

    Writes are atomic and equal keys mean equal content, so sweeps can share it without a lock.
    """

    def __init__(self, root: Path) -> None:
        self._folder = LocalFolder(root / "features")

    def read(self, shard: Shard | TextShard, precision: str = "float32") -> np.ndarray | None:
        """Return the shard's features as they were made in this precision, or None.

        A damaged file is set aside with a warning, and gives None.
        """
        name = _file_name(shard, precision)
        content, where = self._folder.read(name), self._folder.path / name
        try:
            return None if content is None else unpack_arrays(content, ("features",), str(where))["features"]
        except DamagedFileError as error:
            self._folder.move(name, f"damaged/{name}")
            log.warning("%s is damaged (%s); it is set aside in damaged/, and extracted again", where, error)
            return None

    def free_bytes(self) -> int:
        """Return the free space on the cache's disk, even if its folder does not exist yet."""
        path = self._folder.path
        return shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free

    def write(self, shard: Shard | TextShard, features: np.ndarray, precision: str = "float32") -> None:
        """Store the shard's [examples, width] features. Raises UserError if they cannot be written."""
        self._folder.write(_file_name(shard, precision), pack_arrays({"features": features}))


def _file_name(shard: Shard | TextShard, precision: str) -> str:
    return f"{shard.key}.npz" if precision == "float32" else f"{shard.key}.{precision}.npz"
