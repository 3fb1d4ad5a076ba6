"""Sources of frozen features: those that are stored or in a table, and those that a backbone extracts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optdom_core.errors import UserError
from optdom_core.plugin_versions import as_known
from optdom_core.plugins import Plugin, is_plugin
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.seeding import digest
from optdom_core.storage.store import Store

from ..datasets.find import find_datasets
from ..datasets.image_set import ImageSet, read_image_set
from ..readers.base import Found
from ..readers.hints import NO_HINTS, Hints
from ..readers.stored_features import read_stored
from .extraction_options import IN_FLOAT32, ExtractionOptions
from .feature_cache import FeatureCache, plan_shards
from .feature_origin import FeatureOrigin
from .source import Source

if TYPE_CHECKING:
    from ..backbones.backbone import Backbone


DEFAULT_BACKBONE = "clip-l"


def open_sources(
    data_dir: Path,
    names: Sequence[str],
    *,
    backbone: str | None,
    weights: Path | None,
    cache: Path,
    skip_unreadable: bool = False,
    hints: Hints = NO_HINTS,
    out: str | None = None,
    extraction: ExtractionOptions = IN_FLOAT32,
) -> list[Source]:
    """Return a Source of frozen features for each dataset that `find_datasets` finds.

    Stored features are read at once. Images are checked and their backbone is loaded, but their features are
    extracted only by `Source.load`. Raises UserError if the data or the backbone cannot be used.
    `out` is the output folder, which may know the code of a user's backbone already.
    """
    if backbone and backbone.startswith("tuned:"):
        from .tuned_features import open_tuned_sources

        same: dict[str, Any] = {"weights": weights, "cache": cache, "skip_unreadable": skip_unreadable}
        same |= {"hints": hints, "extraction": extraction}
        file = Path(backbone.removeprefix("tuned:"))
        return open_tuned_sources(
            file, weights, lambda own: open_sources(data_dir, names, backbone=own, **same)
        )
    datasets = find_datasets(data_dir, names, hints)
    if weights and not any(found.has_images for found in datasets):
        held = "stored features" if all(found.stored for found in datasets) else "no images"
        raise UserError(f"--weights has no use: {data_dir or datasets[0].folder} holds {held}")
    sources, encoder, own = [], None, None
    if backbone and is_plugin(backbone) and any(found.has_images for found in datasets):
        own = Plugin.read(backbone, alone=True)
        own = as_known(own, Store(out, quiet=True)) if out else own
    for found in datasets:
        if found.stored:
            sources.append(Source.holding(read_stored(found, backbone or "stored")))
        elif found.tabular:
            from .tables import table_source

            sources.append(table_source(found, backbone, cache, extraction))
        else:
            images = read_image_set(found, cache, skip_unreadable=skip_unreadable)
            encoder = encoder or _load_encoder(backbone or DEFAULT_BACKBONE, weights, own)
            origin = FeatureOrigin.of(backbone or DEFAULT_BACKBONE, weights, encoder)
            source = _image_source(found, images, encoder, cache, extraction)
            sources.append(replace(source, origin=origin, own_backbone=own))
    return sources


def _load_encoder(name: str, weights: Path | None, own: Plugin | None) -> "Backbone":
    from ..backbones.by_name import load_backbone
    from ..backbones.from_user_file import load_own_backbone

    if not own:
        return load_backbone(name, weights)
    if weights:
        raise UserError(f"--weights has no use: {name} loads its own")
    return load_own_backbone(own)


def _image_source(
    found: Found, images: ImageSet, backbone: "Backbone", cache: Path, options: ExtractionOptions
) -> Source:
    from ..backbones.behaviour import check_behaviour
    from ..backbones.encode_images import encode_images

    labelling, shards = images.labelling, plan_shards(images, backbone.fingerprint)
    check_behaviour(backbone, shards[0].paths[0])
    labels = {domain: part.tolist() for domain, part in labelling.labels.items()}
    fingerprint = digest([[shard.key for shard in shards], labels, labelling.classes])
    prompts = backbone.prompts_fingerprint(labelling.classes)
    info = labelling.info(found.name, backbone.label, fingerprint, prompts)
    info = replace(info, skipped=len(images.skipped), code=backbone.recipe.get("own", ""))

    def features(device: str) -> DomainSet:
        from .extraction import extract_features

        made, precision = extract_features(found.name, shards, backbone, FeatureCache(cache), device, options)
        return DomainSet(info=info, features=made, labels=labelling.pooled(), extracted_in=precision)

    return Source(
        info,
        features,
        lambda: backbone.embed_prompts(info.classes) if prompts else None,
        width=encode_images(backbone, shards[0].paths[:1], "cpu").features.shape[1],
        needs_ray=True,
        examples=images.examples,
    )
