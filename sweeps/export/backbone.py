"""The frozen backbone of an exported model: finding it, and making sure that it made the features."""

from pathlib import Path

import numpy as np

from optdom.trainables.backbones.backbone import Backbone
from optdom.trainables.backbones.by_name import ALIASES, as_recorded, load_backbone
from optdom.trainables.backbones.encode_images import encode_images
from optdom.trainables.backbones.from_user_file import load_own_backbone
from optdom.trainables.backbones.text_encoder import TextEncoder
from optdom.trainables.datasets.find import find_datasets
from optdom.trainables.datasets.image_set import read_image_set
from optdom.trainables.export.packed_backbone import PackedBackbone, pack_backbone, sample_features
from optdom.trainables.export.packed_text_encoder import SAMPLE_TEXTS, pack_text_encoder
from optdom.trainables.sources.feature_origin import FeatureOrigin
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.plugin_versions import as_version
from optdom_core.plugins import Plugin, is_plugin
from optdom_core.protocols.benchmarks import fold_name
from optdom_core.schema.domains import DomainSet
from optdom_core.storage.local_files import cache_home
from optdom_core.storage.store import Store

_IMAGES_CHECKED = 16
# This is a share of the features' length. The least cosine allowed to half precision comes to 0.045.
_TOLERANCE = 0.06
_ADVICE = (
    "Give the sweep's own --backbone and --weights, or --without-backbone to label stored features only."
)


class NamedBackbone:
    """A backbone loaded by its name, with the user's file if it came from one."""

    def __init__(self, name: str, weights: Path | None, *, typed: bool) -> None:
        """Only a name that the user typed may be a file to run: a folder can come from anyone."""
        self.name = name
        self.own = Plugin.read(name, alone=True) if typed and is_plugin(name) else None
        try:
            self.loaded = load_own_backbone(self.own) if self.own else _load(name, weights)
        except UserError as error:
            raise UserError(f"{error}\n{_ADVICE}") from None


def _load(name: str, weights: Path | None) -> Backbone | TextEncoder:
    if name.startswith("hf:") and not weights:
        from optdom.trainables.backbones.text_from_transformers import is_text_encoder, load_text_encoder

        if is_text_encoder(name):
            return load_text_encoder(name)
    return load_backbone(name, weights)


def frozen_backbone(
    store: Store, data: DomainSet, named: NamedBackbone | None, weights: Path | None, data_dir: Path | None
) -> PackedBackbone | None:
    """Return the backbone that made the features, packed for the model's file, or None if it is unknown.

    `named` is the one that the user gave, if any. One that cannot have made the features raises UserError.
    """
    info = data.info
    origin = FeatureOrigin.load(store, info)
    if not named:
        name = origin.name if origin else info.backbone
        if info.code:
            raise UserError(f"{info.backbone} came from a file of the user's. {_ADVICE}")
        if not (origin or weights or name in ALIASES or ":" in name):
            log.warning(
                "The model will label stored features only. For images, name their encoder with --backbone."
            )
            return None
        file = weights or (Path(origin.file) if origin and origin.file else None)
        named = NamedBackbone(as_recorded(name, file), file, typed=False)

    backbone, width = named.loaded, data.features.shape[1]
    is_text = isinstance(backbone, TextEncoder)
    sample = (
        backbone.encode(SAMPLE_TEXTS, "cpu")[0]
        if isinstance(backbone, TextEncoder)
        else sample_features(backbone)
    )
    if (found := len(sample)) != width:
        raise UserError(f"{backbone.label}'s features are {found} wide, and the sweep's {width}. {_ADVICE}")
    if origin and origin.weights != backbone.weights_fingerprint:
        raise UserError(f"{backbone.label} has other weights here than the sweep used. {_ADVICE}")
    if info.code and not (named.own and as_version(named.own, info.code, store)):
        raise UserError(f"{named.name}: is not the file that the sweep ran. {_ADVICE}")
    if data_dir and isinstance(backbone, Backbone):
        _check_against_images(backbone, data, data_dir)
    elif not origin:
        log.warning(
            "%s does not say which weights made its features. If they were not %s's, the model is wrong%s.",
            store.location,
            backbone.label,
            "" if is_text else "; give some of the images as --data-dir to check",
        )
    return (
        pack_text_encoder(backbone)
        if isinstance(backbone, TextEncoder)
        else pack_backbone(backbone, named.own)
    )


def text_column(store: Store, data: DomainSet, backbone: PackedBackbone | None) -> str | None:
    """Return the heading of the texts that the model labels, or None unless its backbone reads texts."""
    if not (backbone and "tokenizer" in backbone.recipe):
        return None
    origin = FeatureOrigin.load(store, data.info)
    return (origin and origin.text_column) or "text"


def _check_against_images(backbone: Backbone, data: DomainSet, data_dir: Path) -> None:
    """Check that each of a few images lands on some row of the features. Any part of the dataset will do."""
    datasets = [found for found in find_datasets(data_dir) if found.has_images]
    if len(datasets) > 1:
        datasets = [found for found in datasets if fold_name(found.name) == fold_name(data.info.name)]
    if not datasets:
        raise UserError(f"{data_dir}: holds no images of {data.info.name}")
    images = read_image_set(datasets[0], cache_home(), skip_unreadable=True)
    paths = [path for domain in images.paths.values() for path in domain]
    paths = paths[:: -(-len(paths) // _IMAGES_CHECKED)]
    lengths = np.einsum("ij,ij->i", data.features, data.features)
    for path, encoded in zip(paths, encode_images(backbone, paths, "cpu").features, strict=True):
        nearest = data.features[(lengths - 2 * data.features @ encoded).argmin()]
        if np.linalg.norm(nearest - encoded) > _TOLERANCE * np.linalg.norm(encoded):
            raise UserError(
                f"{path}: its features from {backbone.label} are not among the sweep's, so either the image "
                f"is not from {data.info.name} or another backbone made them. {_ADVICE}"
            )
    log.info("%s repeats the sweep's features on %d images.", backbone.label, len(paths))
