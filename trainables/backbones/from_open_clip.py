"""Backbones from open_clip."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from optdom_core.errors import UserError, did_you_mean
from optdom_core.messages import log
from optdom_core.protocols.names import loose_name

from .backbone import PLAIN_TAG, Backbone
from .fitting import Checkpoint
from .from_timm import check_timm_name

# open_clip's public classes build both towers, so an exported model's text tower is the smallest possible.
_NO_TEXT = {"context_length": 1, "vocab_size": 1, "width": 1, "heads": 1, "layers": 1}
_READS_WEIGHTS = ("pretrained", "checkpoint")


def load_open_clip(label: str, name: str, weights: Path | None) -> Backbone:
    """Load ARCHITECTURE:TAG, hf-hub:NAME or local-dir:FOLDER. `weights` replaces the pretrained ones.

    Raises UserError for an unknown architecture or tag, for weights that are absent or do not fit, and if
    a file leaves the activation open.
    """
    self_describing = name.startswith(("hf-hub:", "local-dir:"))
    checkpoint = Checkpoint.read(weights) if weights else None
    architecture, tag = (name, "") if self_describing else _architecture_and_tag(name, checkpoint)
    # With a file, the tag still says how images are prepared.
    tagged = open_clip.get_pretrained_cfg(architecture, tag) if weights and tag else {}
    preparation = {
        f"image_{key}": tagged[key]
        for key in ("mean", "std", "interpolation", "resize_mode")
        if key in tagged
    }
    logging.disable(logging.WARNING)  # It warns of random weights, which the file then replaces.
    try:
        model, _, preprocess = open_clip.create_model_and_transforms(
            architecture,
            pretrained=None if weights else tag or None,
            # A folder or a hub's repository without weights would otherwise give a random model.
            require_pretrained=not weights,
            **preparation,
        )
    finally:
        logging.disable(logging.NOTSET)
    if checkpoint:
        checkpoint.load_into(model)
    if name.startswith("local-dir:"):
        label = f"local-dir:{Path(name.partition(':')[2]).resolve().name}"
    return Backbone(
        label=label.removesuffix(f":{PLAIN_TAG}"),
        model=model,
        preprocess=preprocess,
        encode_images=_clip_images,
        recipe={
            "open_clip": open_clip.get_model_config(architecture),
            **open_clip.get_model_preprocess_cfg(model),
        },
        encode_texts=partial(_clip_texts, architecture),
    )


def _clip_images(model: Any, pixels: Tensor) -> Tensor:
    return model.encode_image(pixels, normalize=False)


def _clip_texts(architecture: str, model: Any, texts: list[str]) -> Tensor:
    return model.encode_text(open_clip.get_tokenizer(architecture)(texts))


def _architecture_and_tag(name: str, checkpoint: Checkpoint | None) -> tuple[str, str]:
    architecture, _, tag = name.partition(":")
    if architecture not in open_clip.list_models():
        hint = did_you_mean(architecture, ["clip-s", "clip-l", "dino", *open_clip.list_models()])
        raise UserError(
            f"unknown backbone {architecture!r}.{hint} "
            "Give clip-s, clip-l, dino, timm:NAME, hf:NAME or open_clip's ARCHITECTURE:TAG."
        )
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if checkpoint and tag in ("", PLAIN_TAG):
        if not tag:
            _question_activation(architecture, tags, checkpoint)
        return architecture, ""
    if tag not in tags:
        raise UserError(f"{architecture} needs --weights FILE, or a tag after a colon: {', '.join(tags)}")
    # open_clip would only warn, and run these weights with the wrong activation.
    twin = f"{architecture}-quickgelu"
    quick = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu")
    return twin if quick and twin in open_clip.list_models() else architecture, tag


def _question_activation(architecture: str, tags: list[str], checkpoint: Checkpoint) -> None:
    """Refuse an untagged file that may be OpenAI's, and warn of any other that may need QuickGELU."""
    twin = f"{architecture}-quickgelu"
    if twin not in open_clip.list_models():
        return
    doubt = (
        f"{checkpoint.path}: does not say which activation it was trained with. Give --backbone {twin} for "
        f"QuickGELU, as in OpenAI's, MetaCLIP's and DFN's weights and those tuned from them, "
        f"or {architecture}:{PLAIN_TAG} for GELU, as in LAION-2B's and DataComp's"
    )
    if "openai" in tags and _may_be_openais(architecture, checkpoint):
        raise UserError(doubt)
    log.warning("%s. GELU is used.", doubt)


def _may_be_openais(architecture: str, checkpoint: Checkpoint) -> bool:
    """Return whether the file has a name or a key of OpenAI's files, or their precision.

    OpenAI published its layers in half precision, which a copy in float32 still shows. Weights that use
    all of float32's digits have been trained elsewhere, although perhaps starting from OpenAI's.
    """
    path, tensors = checkpoint.path, checkpoint.tensors
    if "openai" in str(path.absolute()).lower() or loose_name(path.stem) == loose_name(architecture):
        return True
    matrices = [tensor.float() for tensor in tensors.values() if tensor.ndim > 1]
    halved = sum(
        matrix.equal(matrix.half().float()) or matrix.equal(matrix.bfloat16().float()) for matrix in matrices
    )
    return any(name.endswith("input_resolution") for name in tensors) or 2 * halved > len(matrices)


def build_open_clip(label: str, recipe: dict[str, Any]) -> Backbone:
    """Build the recipe's image tower alone, with random weights.

    The recipe comes from a file, so one that asks for weights from elsewhere raises UserError.
    """
    config = recipe["open_clip"]
    vision = config["vision_cfg"] | {"timm_model_pretrained": False}
    if vision.get("timm_model_name"):
        check_timm_name(vision["timm_model_name"])
        if any(word in name for name in vision.get("timm_model_kwargs") or {} for word in _READS_WEIGHTS):
            raise UserError(f"{label}: its architecture asks for weights from elsewhere")
    whole = open_clip.CLIP(config["embed_dim"], vision, _NO_TEXT, quick_gelu=config.get("quick_gelu", False))
    size = recipe["size"]
    preprocess = open_clip.image_transform(
        size if isinstance(size, int) else tuple(size),
        is_train=False,
        **{name: recipe[name] for name in ("mean", "std", "interpolation", "resize_mode", "fill_color")},
    )
    return Backbone(
        label=label,
        model=nn.ModuleDict({"visual": whole.visual}),
        preprocess=preprocess,
        encode_images=_tower_images,
        recipe=recipe,
    )


def _tower_images(model: Any, pixels: Tensor) -> Tensor:
    output = model["visual"](pixels)
    # CoCa's tower gives its tokens too.
    return output[0] if isinstance(output, tuple) else output


class OpenClipTower(nn.Module):
    """An open_clip model's image tower, as a network to train."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.visual: Any = backbone.model.get_submodule("visual")
        self.tower_recipe = backbone.recipe

    def set_input_size(self, img_size: tuple[int, int]) -> None:
        """Resample a transformer's position embeddings for images of this size, as timm's models do."""
        visual = self.visual
        if hasattr(visual, "set_input_size"):
            visual.set_input_size(img_size)
        elif hasattr(visual, "grid_size"):
            grid = [side // patch for side, patch in zip(img_size, visual.patch_size, strict=True)]
            embeddings = visual.positional_embedding.detach()[None]
            resampled = resample_abs_pos_embed(embeddings, grid, list(visual.grid_size))
            visual.positional_embedding, visual.grid_size = nn.Parameter(resampled[0]), tuple(grid)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the [n, width] features of normalised pixels."""
        return _tower_images({"visual": self.visual}, pixels)
