"""Frozen image encoders from open_clip, timm and transformers, each with its own preprocessing."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from optdom_core.domains import array_digest
from optdom_core.errors import UserError, unknown_name
from optdom_core.seeding import digest

log = logging.getLogger("optdom")

# OpenAI trained with QuickGELU; open_clip's plain names would run the same weights with the wrong activation.
ALIASES = {
    "clip-s": "RN50-quickgelu:openai",
    "clip-l": "ViT-B-32-quickgelu:openai",
    "dino": "timm:hf-hub:Ramos-Ramos/dino-resnet-50",
}


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """It pickles, so Ray can send it to workers that have neither the weights nor a way to a hub."""

    label: str
    model: nn.Module
    preprocess: Callable[[Image.Image], Tensor]
    encode_images: Callable[[nn.Module, Tensor], Tensor]
    # The architecture and preprocessing, as plain data.
    recipe: dict[str, Any]
    encode_texts: Callable[[nn.Module, list[str]], Tensor] | None = None

    @cached_property
    def fingerprint(self) -> str:
        state = self.model.state_dict()
        return digest([repr(self.recipe), {name: array_digest(value.numpy()) for name, value in state.items()}])

    @torch.no_grad()
    def embed_prompts(self, classes: Sequence[str]) -> np.ndarray:
        assert self.encode_texts
        texts = list(map(class_prompt, classes))
        try:
            parts = [self.encode_texts(self.model, texts[start : start + 64]) for start in range(0, len(texts), 64)]
        except (ImportError, OSError, ValueError) as error:
            raise UserError(f"cannot load the tokenizer of {self.label}: {error}") from None
        return torch.cat(parts).float().numpy()


def class_prompt(name: str) -> str:
    words = name.lower().replace("_", " ")
    return f"a picture of {'an' if words.startswith(tuple('aeiou')) else 'a'} {words}"


def load_backbone(name: str, weights: Path | None = None) -> Backbone:
    if weights and not weights.is_file():
        raise UserError(f"{weights}: no such weights file")
    library, _, rest = ALIASES.get(name, name).partition(":")
    try:
        if library == "timm":
            backbone = _timm(name, rest, weights)
        elif library == "hf":
            backbone = _transformers(rest, weights)
        else:
            backbone = _open_clip(name, ALIASES.get(name, name).removeprefix("open_clip:"), weights)
    except UserError:
        raise
    except Exception as error:
        # Three libraries and a hub client, with no exception type in common.
        source = f" from {weights}" if weights else ""
        raise UserError(f"cannot load the backbone {name}{source}: {' '.join(str(error).split())[:600]}") from None
    backbone.model.float().eval().requires_grad_(False)
    return backbone


def _read_weights(path: Path) -> dict[str, Tensor]:
    """safetensors, or a torch file through the loader that builds tensors and runs nothing."""
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        raise UserError(f"{path}: is neither safetensors nor a plain state dict; nothing else is loaded") from None
    return {name.removeprefix("module."): value for name, value in state.get("state_dict", state).items()}


def _open_clip(label: str, name: str, weights: Path | None) -> Backbone:
    import open_clip

    self_describing = name.startswith(("hf-hub:", "local-dir:"))
    architecture, _, tag = (name, "", "") if self_describing else name.partition(":")
    if not self_describing:
        if architecture not in open_clip.list_models():
            hint = str(unknown_name("backbone", architecture, [*ALIASES, *open_clip.list_models()])).partition("Choose")[0]
            raise UserError(f"{hint}Give clip-s, clip-l, dino, timm:NAME, hf:NAME or open_clip's ARCHITECTURE:TAG.")
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        if tag not in tags and (tag or not weights):
            raise UserError(f"{architecture} needs --weights FILE, or a tag after a colon: {', '.join(tags)}")
        if open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu") and "quickgelu" not in architecture:
            architecture += "-quickgelu"
    # With a file, the tag still says how images are prepared.
    tagged = open_clip.get_pretrained_cfg(architecture, tag) if weights and tag else {}
    preparation = {f"image_{key}": tagged[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in tagged}
    logging.disable(logging.WARNING)  # It warns of random weights, which the file then replaces.
    try:
        model, _, preprocess = open_clip.create_model_and_transforms(
            architecture, pretrained=None if weights else tag or None, **preparation
        )
    finally:
        logging.disable(logging.NOTSET)
    if weights:
        model.load_state_dict(_read_weights(weights))
    if name.startswith("local-dir:"):
        label = f"local-dir:{Path(name.partition(':')[2]).resolve().name}"
    return Backbone(
        label=label,
        model=model,
        preprocess=preprocess,
        encode_images=_clip_images,
        recipe={"open_clip": open_clip.get_model_config(architecture), **open_clip.get_model_preprocess_cfg(model)},
        encode_texts=partial(_clip_texts, architecture),
    )


def _clip_images(model: Any, pixels: Tensor) -> Tensor:
    return model.encode_image(pixels, normalize=False)


def _clip_texts(architecture: str, model: Any, texts: list[str]) -> Tensor:
    import open_clip

    return model.encode_text(open_clip.get_tokenizer(architecture)(texts))


def _timm(label: str, name: str, weights: Path | None) -> Backbone:
    import timm

    model = timm.create_model(name, pretrained=weights is None, num_classes=0)
    if weights:
        # The file's classifier, if it has one, is not needed.
        if missing := model.load_state_dict(_read_weights(weights), strict=False).missing_keys:
            raise UserError(f"{weights}: lacks {len(missing)} of {name}'s weights, such as {missing[0]}")
    config = timm.data.resolve_model_data_config(model)
    return Backbone(
        label=label,
        model=model,
        preprocess=timm.data.create_transform(**config),
        encode_images=nn.Module.__call__,
        recipe={"timm": model.pretrained_cfg.get("architecture"), **config},
    )


def _transformers(name: str, weights: Path | None) -> Backbone:
    import transformers

    if weights:
        raise UserError("--weights is for timm and open_clip; for transformers, give the folder as hf:FOLDER")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, loaded = transformers.AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    missing = sorted(loaded["missing_keys"])
    if unexplained := [key for key in missing if not key.startswith("pooler.")]:
        raise UserError(f"{name}: lacks {len(unexplained)} weights, such as {unexplained[0]}")
    if missing:
        # A classifier's checkpoint has no pooler, and a random one would scramble the features.
        model.pooler = None
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    config = model.config.to_dict()
    return Backbone(
        label=f"hf:{Path(name).resolve().name if Path(name).is_dir() else name}",
        model=model,
        preprocess=partial(_process, processor),
        encode_images=_transformers_images,
        recipe={"transformers": _without_provenance(config), **_without_provenance(processor.to_dict())},
        encode_texts=partial(_transformers_texts, name) if hasattr(model, "get_text_features") else None,
    )


def _without_provenance(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_provenance(value) if isinstance(value, dict) else value
        for key, value in sorted(config.items(), key=lambda item: str(item[0]))
        if not str(key).startswith("_") and key != "transformers_version"
    }


def _process(processor: Any, image: Image.Image) -> Tensor:
    return processor(images=image, return_tensors="pt")["pixel_values"][0]


def _pooled(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    if getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    hidden = output.last_hidden_state
    return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))


def _transformers_images(model: Any, pixels: Tensor) -> Tensor:
    return _pooled(getattr(model, "get_image_features", model)(pixel_values=pixels))


def _transformers_texts(name: str, model: Any, texts: list[str]) -> Tensor:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # SigLIP reads the last position, and was trained with every text padded to the full length.
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    return _pooled(model.get_text_features(**tokens))
