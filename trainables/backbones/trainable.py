"""The network that a backbone gives to end-to-end training, and how a model file builds it again."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from optdom_core.errors import UserError

from .backbone import Backbone


class SideBySide(nn.ModuleList):
    """Several networks of one architecture, whose features are joined."""

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the [n, networks * width] features."""
        return torch.cat([network(pixels) for network in self], 1)


def trainable_network(backbone: Backbone) -> nn.Module:
    """Return the module from normalised pixels to features, without any text tower."""
    if "timm" in backbone.recipe:
        return backbone.model
    if "open_clip" in backbone.recipe:
        from .from_open_clip import OpenClipTower

        return OpenClipTower(backbone)
    from .from_transformers import TransformersTower

    return TransformersTower(backbone)


def normalisation(backbone: Backbone) -> tuple[list[float], list[float]]:
    """Return the mean and the deviation of each colour, by which the backbone's pixels are normalised."""
    recipe = backbone.recipe
    if "mean" in recipe:
        return recipe["mean"], recipe["std"]
    if not recipe.get("do_normalize"):
        raise UserError(f"{backbone.label} cannot be trained end to end: it has no image_mean and image_std")
    return recipe["image_mean"], recipe["image_std"]


def architecture_of(network: Any) -> dict[str, Any]:
    """Return the plain data from which `build_network` makes a network like this one."""
    if isinstance(network, SideBySide):
        return architecture_of(network[0]) | {"copies": len(network)}
    if hasattr(network, "tower_recipe"):
        return {"tower": network.tower_recipe}
    return {
        "timm": network.pretrained_cfg["architecture"],
        "input_size": network.pretrained_cfg["input_size"],
    }


def build_network(label: str, recipe: dict[str, Any], names: Iterable[str]) -> nn.Module:
    """Build the recipe's network with random weights, for images of `recipe["square"]` pixels a side.

    `names` are those of the weights that it will be given.
    """
    has_pooler = any(".pooler." in name for name in names)

    def build_one() -> nn.Module:
        if "tower" not in recipe:
            from .from_timm import build_timm_network

            return build_timm_network(recipe)
        if "open_clip" in recipe["tower"]:
            from .from_open_clip import build_open_clip

            tower: Any = trainable_network(build_open_clip(label, recipe["tower"]))
            tower.set_input_size(img_size=(recipe["square"],) * 2)
            return tower
        from .from_transformers import build_transformers

        return trainable_network(build_transformers(label, recipe["tower"], has_pooler=has_pooler))

    return SideBySide(build_one() for _ in range(recipe["copies"])) if "copies" in recipe else build_one()
