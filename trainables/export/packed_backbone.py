"""Turning a backbone into plain data and back. Its library builds the architecture, and never asks a hub."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from optdom_core.errors import UserError
from optdom_core.models.tuned_encoder import TunedEncoder
from optdom_core.plugin_versions import as_version
from optdom_core.plugins import Plugin

from ..backbones.backbone import Backbone, library_errors
from ..backbones.from_user_file import load_own_backbone
from ..backbones.trainable import build_network
from ..backbones.tuned import with_tuned_head
from ..training.image_inputs import square_pixels, to_unit_range


def below(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with the prefix and a dot, with that start removed."""
    start = f"{prefix}."
    return {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}


@dataclass(frozen=True, kw_only=True)
class PackedBackbone:
    """A backbone as JSON and tensors alone, which is how a model file holds it."""

    label: str
    # A Backbone's recipe. `tuned` describes a LAION head on top, and `square` an end-to-end run's images.
    recipe: dict[str, Any]
    tensors: dict[str, Tensor]

    def unpack(self, own: Plugin | None = None) -> Backbone:
        """Build the backbone with these weights, frozen and in evaluation mode. Any failure is a UserError.

        `own` is the user's file, which is needed if the backbone came from one.
        """
        with library_errors(f"cannot build the backbone {self.label} from data"):
            backbone = _build(self, own)
            wanted = backbone.model.state_dict()
            if missing := sorted(wanted.keys() - self.tensors.keys()):
                raise ValueError(f"its library now has {len(missing)} other weights, such as {missing[0]}")
            backbone.model.float().load_state_dict({name: self.tensors[name] for name in wanted})
        backbone.model.eval().requires_grad_(False)
        return backbone


def pack_backbone(backbone: Backbone, own: Plugin | None = None) -> PackedBackbone:
    """Return the backbone as plain data, without its text tower.

    It is unpacked once here, and raises UserError if that copy gives other features, so that no file holds a
    backbone that cannot be built again.
    """
    recipe, state = dict(backbone.recipe), backbone.model.state_dict()
    if tuned := below("tuned.blocks", state):
        hidden, width = tuned["0.layers.0.weight"].shape
        recipe["tuned"] = {
            "width": width,
            "hidden": hidden,
            "entropy": bool(below("tuned.bottleneck", state)),
        }
    packed = PackedBackbone(label=backbone.label, recipe=json.loads(json.dumps(recipe)), tensors=state)
    copy = packed.unpack(own)
    expected, found = sample_features(backbone), sample_features(copy)
    if expected.shape != found.shape or not (expected - found).norm() <= 1e-3 * expected.norm():
        raise UserError(f"{backbone.label} gives other features when it is built from data alone")
    return replace(packed, tensors={name: state[name] for name in copy.model.state_dict()})


@torch.no_grad()
def sample_features(backbone: Backbone) -> Tensor:
    """Return the [width] features of a fixed image of noise, by which two backbones can be compared.

    The image is not square, so any change of resizing or cropping alters them.
    """
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8))
    return backbone.encode_images(backbone.model, backbone.preprocess(image)[None])[0]


def square_backbone(label: str, network: nn.Module, recipe: dict[str, Any]) -> Backbone:
    """Wrap a network that was trained end to end, and sees whole pictures at `recipe["square"]` a side."""
    return Backbone(label=label, model=network, preprocess=partial(_square, recipe), recipe=recipe)


def _square(recipe: dict[str, Any], image: Image.Image) -> Tensor:
    pixels = to_unit_range(torch.tensor(square_pixels(image, recipe["square"]))[None])[0]
    return (pixels - torch.tensor(recipe["mean"]).view(3, 1, 1)) / torch.tensor(recipe["std"]).view(3, 1, 1)


def _build(packed: PackedBackbone, own: Plugin | None) -> Backbone:
    """Build the backbone with random weights. Each library is slow to import, so only its own is imported."""
    label, recipe = packed.label, packed.recipe
    if "tuned" in recipe:
        rest = {name: value for name, value in recipe.items() if name != "tuned"}
        frozen = _build(replace(packed, recipe=rest, tensors=below("frozen", packed.tensors)), own)
        return with_tuned_head(frozen, TunedEncoder(**recipe["tuned"]))
    if "own" in recipe:
        if own is None:
            raise UserError(f"{label} came from a file of the user's. Give it as --backbone FILE.py:OBJECT")
        if not (version := as_version(own, recipe["own"])):
            raise UserError(f"{own.path}: is not the file that {label} came from")
        return load_own_backbone(version, check_weights=False)
    if "square" in recipe:
        return square_backbone(label, build_network(label, recipe, packed.tensors), recipe)
    if "timm" in recipe:
        from ..backbones.from_timm import build_timm

        return build_timm(label, recipe)
    if "open_clip" in recipe:
        from ..backbones.from_open_clip import build_open_clip

        return build_open_clip(label, recipe)
    from ..backbones.from_transformers import build_transformers

    return build_transformers(label, recipe, has_pooler=bool(below("pooler", packed.tensors)))
