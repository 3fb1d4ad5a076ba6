"""A dataset that a whole network trains on: where its images are, and the network's first weights."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from optdom_core.errors import UserError
from optdom_core.protocols.rows import OWN_NETWORK
from optdom_core.schema.domains import Domains
from optdom_core.schema.seeding import digest
from optdom_core.storage.local_files import cache_home
from optdom_core.tensors.noise import Noise

from ..backbones.by_name import load_backbone
from ..datasets.find import find_datasets
from ..datasets.image_set import ImageSet, read_image_set
from ..files.decode_image import DECODING
from ..readers.hints import NO_HINTS, Hints
from .feature_cache import plan_shards
from .source import Source


class ImageEncoder(nn.Module):
    """A network with its input normalisation. Batch norm keeps its pretrained statistics in training."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor, noise: Noise | None = None) -> Tensor:
        """Map [n, 3, height, width] pixels in [0, 1] to pooled features. `noise` is not used."""
        return self.network(((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last))

    def train(self, mode: bool = True) -> Self:
        """Set the mode as usual, but leave every batch norm layer in evaluation mode."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageDomains(Domains):
    """A dataset's image files, and the pretrained network that trials on them start from.

    It pickles with the network's weights, so workers need no way to a model hub.
    """

    images: ImageSet
    # This is None for the trials of a class that builds its own network.
    pretrained: ImageEncoder | None
    cache: Path

    @property
    def paths(self) -> list[Path]:
        """Every image's file, in the order of `labels`."""
        return [path for paths in self.images.paths.values() for path in paths]

    def on_this_worker(self) -> Self:
        """Return the dataset with paths that this machine can open.

        Images that it cannot see are copied from the driver to its cache, once.
        """
        from .driver_disk import within_reach

        cache = self.cache if self.cache.is_dir() else cache_home()
        shards = plan_shards(self.images, "files")
        copies = (path for part in shards for path in within_reach(part.paths, cache / "images" / part.key))
        paths = {domain: list(islice(copies, len(own))) for domain, own in self.images.paths.items()}
        return replace(self, images=replace(self.images, paths=paths), cache=cache)

    def encoder(self, size: int) -> tuple[ImageEncoder, int]:
        """Return a trainable copy of the network for images of `size` pixels a side, and its features' width.

        Raises UserError if the network cannot take that size.
        """
        assert self.pretrained
        encoder = copy.deepcopy(self.pretrained).eval()
        network: Any = encoder.network
        try:
            if hasattr(network, "set_input_size"):
                network.set_input_size(img_size=(size, size))
            with torch.no_grad():
                (_, width) = encoder(torch.zeros(1, 3, size, size)).shape
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(f"{self.info.backbone} cannot take images of {size} x {size}: {error}") from None
        return encoder.requires_grad_().train().to(memory_format=torch.channels_last), width


def open_image_domains(
    data_dir: Path | None,
    names: Sequence[str],
    *,
    backbone: str,
    weights: Path | None,
    cache: Path,
    skip_unreadable: bool = False,
    hints: Hints = NO_HINTS,
) -> list[Source]:
    """Return a Source for each dataset of images, whose `load` gives its ImageDomains.

    With no `data_dir`, the names are paths. Raises UserError for stored features, and for a backbone that is
    not timm:NAME, dino or OWN_NETWORK.
    """
    datasets = find_datasets(data_dir, names, hints)
    if other := next((found for found in datasets if not found.has_images), None):
        kind = "stored features" if other.stored else "a table"
        raise UserError(f"{other.folder}: {other.name} is {kind}, and training a backbone needs images")
    pretrained, label, fingerprint = None, OWN_NETWORK, ""
    if backbone.startswith("timm:") or backbone == "dino":
        loaded = load_backbone(backbone, weights)
        pretrained = ImageEncoder(loaded.model, loaded.recipe["mean"], loaded.recipe["std"])
        label, fingerprint = loaded.label, loaded.fingerprint
    elif backbone != OWN_NETWORK:
        raise UserError(f"--backbone {backbone}: only timm:NAME and dino can be trained end to end")
    sources = []
    for found in datasets:
        images = read_image_set(found, cache, skip_unreadable=skip_unreadable)
        labels: np.ndarray = images.labelling.pooled()
        identity = [DECODING, fingerprint, images.hashes, labels.tolist(), images.labelling.classes]
        info = images.labelling.info(found.name, label, digest(identity))
        info = replace(info, skipped=len(images.skipped))
        data = ImageDomains(info=info, labels=labels, images=images, pretrained=pretrained, cache=cache)
        whereabouts = {
            "kind": "images",
            "data_dir": data_dir and str(data_dir.expanduser().absolute()),
            # With no data folder, the names are paths.
            "names": [name if data_dir else str(Path(name).expanduser().absolute()) for name in names],
            "backbone": backbone,
            "weights": weights and str(weights.absolute()),
            "skip_unreadable": skip_unreadable,
        } | ({"hints": hints.given()} if hints.given() else {})
        sources.append(_source(data, whereabouts))
    return sources


def _source(data: ImageDomains, whereabouts: dict[str, Any]) -> Source:
    # Building an encoder refuses a size that the backbone cannot take. Each size is tried once.
    width_at = lru_cache(lambda size: data.pretrained and data.encoder(size)[1])
    return Source(
        data.info,
        lambda device: data,
        whereabouts=whereabouts,
        check_hparams=lambda hparams: width_at(int(hparams["image_size"])),
        examples=data.images.examples,
    )


def reopen(whereabouts: dict[str, Any], cache: Path) -> list[Source]:
    """Open the datasets again from the whereabouts that `open_image_domains` gave them."""
    options = {name: value for name, value in whereabouts.items() if name not in ("kind", "out")}
    options["hints"] = Hints.from_given(whereabouts.get("hints", {}))
    return open_image_domains(**options, cache=cache)
