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
from optdom_core.plugins import is_plugin
from optdom_core.protocols.rows import OWN_NETWORK, row_named
from optdom_core.schema.domains import Domains
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.local_files import cache_home
from optdom_core.tensors.noise import Noise

from ..backbones.backbone import Backbone
from ..backbones.by_name import load_backbone, portable_name
from ..backbones.trainable import normalisation, trainable_network
from ..datasets.find import find_datasets
from ..datasets.image_set import ImageSet, read_image_set
from ..files.decode_image import DECODING
from ..readers.hints import NO_HINTS, Hints
from .feature_cache import plan_shards
from .source import Source

_BATCH_NORM = nn.modules.batchnorm._BatchNorm


class ImageEncoder(nn.Module):
    """A network with its input normalisation. Batch norm usually keeps its pretrained statistics."""

    mean: Tensor
    std: Tensor
    # The kinds of layer that stay in evaluation mode during training.
    still: tuple[type[nn.Module], ...] = (_BATCH_NORM,)

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor, noise: Noise | None = None) -> Tensor:
        """Map [n, 3, height, width] pixels in [0, 1] to pooled features. `noise` is not used."""
        return self.network(((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last))

    def follow(self, spec: RunSpec) -> Self:
        """Go into training mode, with those layers left out that the trial's row leaves out."""
        if row_named(spec.algorithm).network.in_evaluation_mode:
            self.still = (nn.Module,)
        elif self.trains_batch_norm(spec):
            self.still = ()
        return self.train()

    def trains_batch_norm(self, spec: RunSpec) -> bool:
        """Return whether this trial normalises some layer by the statistics of its batches."""
        # A user's row may mean something else by that name.
        is_free = not (spec.algorithm_code or spec.hparams.get("freeze_bn", True))
        return is_free and any(isinstance(module, _BATCH_NORM) for module in self.modules())

    def train(self, mode: bool = True) -> Self:
        """Set the mode as usual, but leave the layers of `still` in evaluation mode."""
        super().train(mode)
        for module in self.network.modules():
            if isinstance(module, self.still):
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
    # For an image-text backbone: the [classes, width] embeddings of the class prompts, once a row needs them,
    # and its factor from a cosine to a logit.
    prompts: np.ndarray | None = None
    logit_scale: float = 1.0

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

    With no `data_dir`, the names are paths. Raises UserError for stored features, and for a backbone that
    cannot be trained.
    """
    datasets = find_datasets(data_dir, names, hints)
    if other := next((found for found in datasets if not found.has_images), None):
        kind = "stored features" if other.stored else "a table"
        raise UserError(f"{other.folder}: {other.name} is {kind}, and training a backbone needs images")
    if is_plugin(backbone) or backbone.startswith("tuned:"):
        raise UserError(
            f"--backbone {backbone}: only the models of timm, open_clip and transformers train end to end"
        )
    loaded = None if backbone == OWN_NETWORK else load_backbone(backbone, weights)
    pretrained = ImageEncoder(trainable_network(loaded), *normalisation(loaded)) if loaded else None
    label, fingerprint = (loaded.label, loaded.fingerprint) if loaded else (OWN_NETWORK, "")
    sources = []
    for found in datasets:
        images = read_image_set(found, cache, skip_unreadable=skip_unreadable)
        labels: np.ndarray = images.labelling.pooled()
        identity = [DECODING, fingerprint, images.hashes, labels.tolist(), images.labelling.classes]
        prompts = loaded.prompts_fingerprint(images.labelling.classes) if loaded else None
        info = images.labelling.info(found.name, label, digest(identity), prompts)
        info = replace(info, skipped=len(images.skipped))
        data = ImageDomains(info=info, labels=labels, images=images, pretrained=pretrained, cache=cache)
        data = replace(data, logit_scale=loaded.logit_scale) if loaded and prompts else data
        whereabouts = {
            "kind": "images",
            "data_dir": data_dir and str(data_dir.expanduser().absolute()),
            # With no data folder, the names are paths.
            "names": [name if data_dir else str(Path(name).expanduser().absolute()) for name in names],
            "backbone": portable_name(backbone),
            "weights": weights and str(weights.absolute()),
            "skip_unreadable": skip_unreadable,
        } | ({"hints": hints.given()} if hints.given() else {})
        sources.append(_source(data, loaded, whereabouts))
    return sources


def _source(data: ImageDomains, backbone: Backbone | None, whereabouts: dict[str, Any]) -> Source:
    # Building an encoder refuses a size that the backbone cannot take. Each size is tried once.
    width_at = lru_cache(lambda size: data.pretrained and data.encoder(size)[1])
    return Source(
        data.info,
        lambda device: data,
        lambda: backbone.embed_prompts(data.info.classes) if backbone and data.info.prompts else None,
        whereabouts=whereabouts,
        check_hparams=lambda hparams: width_at(int(hparams["image_size"])),
        examples=data.images.examples,
    )


def reopen(whereabouts: dict[str, Any], cache: Path) -> list[Source]:
    """Open the datasets again from the whereabouts that `open_image_domains` gave them."""
    options = {name: value for name, value in whereabouts.items() if name not in ("kind", "out")}
    options["hints"] = Hints.from_given(whereabouts.get("hints", {}))
    return open_image_domains(**options, cache=cache)
