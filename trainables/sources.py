"""A dataset as a sweep sees it: described at once, and loaded only if a trial needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from optdom_core.domains import DomainSet
from optdom_core.errors import UserError
from optdom_core.seeding import digest
from optdom_core.specs import DataInfo

from .discovery import Found, find_datasets
from .feature_cache import FeatureCache, plan_shards
from .images import read_image_set
from .stored import read_stored

if TYPE_CHECKING:
    from .backbone import Backbone

DEFAULT_BACKBONE = "clip-l"


@dataclass(frozen=True)
class Source:
    info: DataInfo
    # Given a device. For images, this needs Ray.
    features: Callable[[str], DomainSet]
    prompts: Callable[[], np.ndarray | None]
    needs_ray: bool = False

    @classmethod
    def holding(cls, data: DomainSet) -> "Source":
        return cls(data.info, lambda device: data, lambda: data.prompts)


def open_sources(
    data_dir: Path, names: Sequence[str], *, backbone: str | None, weights: Path | None, cache: Path
) -> list[Source]:
    datasets = find_datasets(data_dir, names)
    if all(found.stored for found in datasets) and weights:
        raise UserError(f"--weights has no use: {data_dir} holds stored features")
    sources, encoder = [], None
    for found in datasets:
        if found.stored:
            sources.append(Source.holding(read_stored(found, backbone or "stored")))
        else:
            from .backbone_names import load_backbone

            encoder = encoder or load_backbone(backbone or DEFAULT_BACKBONE, weights)
            sources.append(_image_source(found, encoder, cache))
    return sources


def _image_source(found: Found, backbone: "Backbone", cache: Path) -> Source:
    from .backbone import class_prompt

    images = read_image_set(found, cache)
    labelling, shards = images.labelling, plan_shards(images, backbone.fingerprint)
    labels = {domain: part.tolist() for domain, part in labelling.labels.items()}
    fingerprint = digest([[shard.key for shard in shards], labels, labelling.classes])
    texts = list(map(class_prompt, labelling.classes))
    prompts = digest([backbone.fingerprint, texts]) if backbone.encode_texts else None
    info = labelling.info(found.name, backbone.label, fingerprint, prompts)

    def features(device: str) -> DomainSet:
        from .extraction import extract_features

        extracted = extract_features(found.name, shards, backbone, FeatureCache(cache), device)
        return DomainSet(info=info, features=extracted, labels=labelling.pooled())

    return Source(
        info, features, lambda: backbone.embed_prompts(info.classes) if prompts else None, needs_ray=True
    )
