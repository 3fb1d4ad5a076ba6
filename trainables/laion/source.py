"""What a LAION trial reads: the shards' places, and the backbone's features of ImageNet and its shifts."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from optdom_core.errors import UserError
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import DataInfo

from ..backbones.backbone import Backbone
from ..backbones.behaviour import check_behaviour
from ..backbones.by_name import as_recorded, load_backbone, portable_name
from ..backbones.encode_images import encode_images
from ..backbones.tuned_file import Origin
from ..datasets.image_set import ImageSet
from ..files.progress import progress
from ..files.verify_images import inspect_images
from ..readers.classes import Labelling
from ..sources.extraction_options import ExtractionOptions
from ..sources.feature_cache import FeatureCache, Shard, plan_shards
from ..sources.source import Source
from .imagenet_answers import Answers
from .imagenet_layouts import ImageNetSet
from .imagenet_sets import list_imagenet
from .shards import Shards, find_shards, open_shards


@dataclass(frozen=True, kw_only=True, eq=False)
class LaionData:
    """What a LAION trial is given: the shards to train on, and the features and answers to score by."""

    info: DataInfo
    shards: Shards
    origin: Origin
    # The features of ImageNet's training set and of each reported set, by the set's name.
    features: dict[str, np.ndarray]
    answers: dict[str, Answers]
    # The folder or URI under which a trial leaves its encoder.
    keep_in: str | None
    # Calls the function that writes the encoder: here, or on the driver's machine, which has that folder.
    call: Callable[..., None] = operator.call

    def on_this_worker(self) -> Self:
        """Return the data as this worker can reach it, with the encoder written through the driver.

        The shards are too large to copy, so a worker that cannot see them asks the driver for each batch.
        """
        from ..sources.driver_disk import on_driver, sees

        seen = sees([path for pair in self.shards.files for path in pair])
        shards = self.shards if seen else replace(self.shards, call=on_driver)
        return replace(self, shards=shards, call=on_driver)


def open_laion(
    data_dir: Path, *, backbone: str, weights: Path | None, cache: Path, keep_in: str | None
) -> Source:
    """Return the Source of LAION's trials, whose `load` gives a LaionData.

    The shards, ImageNet and the backbone are checked here, the quickest first, and a fault raises UserError.
    Features are extracted only by `load`.
    """
    if backbone.startswith("tuned:"):
        raise UserError("--backbone must be the one that made the shards, and not a tuned encoder")
    find_shards(data_dir)
    classes, listings = list_imagenet(data_dir)
    frozen, shards = load_backbone(backbone, weights), open_shards(data_dir, cache)
    check_behaviour(frozen, listings["IN"].paths[0])
    backbones = {border: _cropping(frozen, border) for border in {each.border for each in listings.values()}}
    plans = {name: _plan(listing, backbones[listing.border], cache) for name, listing in listings.items()}
    if (width := encode_images(frozen, listings["IN"].paths[:1], "cpu").features.shape[1]) != shards.width:
        raise UserError(
            f"the shards are {shards.width} wide, and {frozen.label}'s features are {width}; "
            "give the --backbone that made the shards"
        )
    answers = {name: listing.answers for name, listing in listings.items()}
    sets = {name: [answers[name].fingerprint, [part.key for part in plan]] for name, plan in plans.items()}
    info = DataInfo(
        name="LAION",
        backbone=frozen.label,
        fingerprint=digest([shards.fingerprint, sets]),
        domains=(),
        sizes=shards.sizes,
        classes=tuple(classes),
        classes_present=(),
    )
    origin = Origin(name=portable_name(backbone), label=frozen.label, weights=frozen.weights_fingerprint)

    def load(device: str) -> LaionData:
        features = {
            name: _features(name, plan, backbones[listings[name].border], FeatureCache(cache), device)
            for name, plan in plans.items()
        }
        return LaionData(
            info=info, shards=shards, origin=origin, features=features, answers=answers, keep_in=keep_in
        )

    whereabouts = {
        "kind": "laion",
        "data_dir": str(data_dir.absolute()),
        "backbone": origin.name,
        "weights": weights and str(weights.absolute()),
    }
    return Source(info, load, whereabouts=whereabouts)


def reopen(whereabouts: dict[str, Any], cache: Path) -> list[Source]:
    """Open the data again from the whereabouts that `open_laion` gave it.

    If they have `out`, the output folder's present place, a rerun writes its encoder there again.
    """
    options = {name: whereabouts[name] for name in ("data_dir", "backbone", "weights")}
    options["backbone"] = as_recorded(options["backbone"], options["weights"])
    return [open_laion(**options, cache=cache, keep_in=whereabouts.get("out"))]


def _cropping(backbone: Backbone, border: int) -> Backbone:
    if not border:
        return backbone
    preprocess = partial(_crop, border, backbone.preprocess)
    return replace(backbone, preprocess=preprocess, recipe=backbone.recipe | {"border": border})


def _crop(border: int, preprocess: Callable[[Image.Image], Tensor], image: Image.Image) -> Tensor:
    return preprocess(ImageOps.crop(image, border))


def _plan(listing: ImageNetSet, backbone: Backbone, cache: Path) -> list[Shard]:
    verdicts = inspect_images(listing.paths, listing.folder, cache)
    if bad := [f"{path}: {v.problem}" for path, v in zip(listing.paths, verdicts, strict=True) if v.problem]:
        raise UserError("\n  ".join(["these images cannot be read; mend or remove them:", *bad]))
    images = ImageSet(Labelling((), {}), {"": listing.paths}, {"": [verdict.hash for verdict in verdicts]})
    return plan_shards(images, backbone.fingerprint)


def _features(
    name: str, plan: list[Shard], backbone: Backbone, cache: FeatureCache, device: str
) -> np.ndarray:
    """Return a set's features, and extract those that the cache lacks.

    That is done on Ray's workers if Ray is running, and otherwise here, since a remote call would start Ray.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from ..sources.extraction import extract_features

        # The shifts' accuracies are compared with published ones, so a CPU keeps to float32.
        options = ExtractionOptions(precision="auto" if device == "cuda" else "float32")
        return extract_features(name, plan, backbone, cache, device, options)[0]
    parts = []
    with progress(f"Extracting {name}", sum(len(shard.paths) for shard in plan)) as advance:
        for shard in plan:
            if (features := cache.read(shard)) is None:
                cache.write(shard, features := encode_images(backbone, shard.paths, device).features)
            parts.append(features)
            advance(len(shard.paths))
    return np.concatenate(parts)
