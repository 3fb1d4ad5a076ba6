"""Backbones from transformers."""

import copy
import inspect
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from optdom_core.errors import UserError

from .backbone import Backbone
from .fitting import misfit
from .lenient_loads import left_over

_CLASS_TOKEN = re.compile("(cls|class)_(token|embed)")


def load_transformers(name: str, weights: Path | None) -> Backbone:
    """Load a model and its image processor from a hub's name or a folder, and run no code of theirs.

    Raises UserError if `weights` is given, or if the weights do not fit, but for a head or the pooler.
    """
    if weights:
        raise UserError("--weights is for timm and open_clip; for transformers, give the folder as hf:FOLDER")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = whole_model(name)
    if model.config.model_type == "vit_mae":
        # MAE hides three quarters of each image at random, even in evaluation mode.
        model.config.mask_ratio = 0.0
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    recipe = {
        "transformers": without_provenance(model.config.to_dict()),
        **without_provenance(processor.to_dict()),
    }
    if _starts_with_a_patch(model, processor):
        recipe["average_tokens"] = True
    return Backbone(
        label=f"hf:{Path(name).resolve().name if Path(name).is_dir() else name}",
        model=model,
        preprocess=partial(_process, processor),
        encode_images=partial(_transformers_images, average_tokens="average_tokens" in recipe),
        recipe=recipe,
        encode_texts=partial(_transformers_texts, name) if hasattr(model, "get_text_features") else None,
    )


def whole_model(name: str) -> Any:
    """Return the model without its task's head. transformers only logs weights that do not fit."""
    model, loaded = transformers.AutoModel.from_pretrained(
        name, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
    )
    missing = [key for key in loaded["missing_keys"] if not key.startswith("pooler.")]
    unexpected = [key.removeprefix(f"{model.base_model_prefix}.") for key in loaded["unexpected_keys"]]
    if fault := misfit(missing, left_over(model, unexpected), [key for key, *_ in loaded["mismatched_keys"]]):
        raise UserError(f"{name}: {fault}. Its config.json must describe the model that was saved")
    if loaded["missing_keys"]:
        # A saved classifier has no pooler, and a random one would scramble the features.
        model.pooler = None
    return model


@torch.no_grad()
def _starts_with_a_patch(model: Any, processor: Any) -> bool:
    """Return whether the model gives only its patches' tokens, as I-JEPA does."""
    if any(map(_CLASS_TOKEN.search, model.state_dict())):
        return False
    output = _output(model, _process(processor, Image.new("RGB", (224, 224)))[None].to(model.dtype))
    pooled = isinstance(output, Tensor) or getattr(output, "pooler_output", None) is not None
    return not pooled and output.last_hidden_state.ndim == 3


def without_provenance(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in sorted order, without private ones or the version that wrote them."""
    return {
        key: without_provenance(value) if isinstance(value, dict) else value
        for key, value in sorted(config.items(), key=lambda item: str(item[0]))
        if not str(key).startswith("_") and key != "transformers_version"
    }


def _process(processor: Any, image: Image.Image) -> Tensor:
    return processor(images=image, return_tensors="pt")["pixel_values"][0]


def _pooled(output: Any) -> Tensor:
    """Return [n, width] features: the pooler's output, or else the first token or the mean over the map."""
    if isinstance(output, Tensor):
        return output
    if getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    hidden = output.last_hidden_state
    return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))


def _output(model: Any, pixels: Tensor, **options: bool) -> Any:
    if model.config.model_type == "vit_mae":
        # It shuffles the patches by this noise, and a random order would round differently each time.
        order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=pixels.device)
        return model(pixel_values=pixels, noise=order.expand(len(pixels), -1), **options)
    return getattr(model, "get_image_features", model)(pixel_values=pixels, **options)


def _transformers_images(model: Any, pixels: Tensor, *, average_tokens: bool, **options: bool) -> Tensor:
    output = _output(model, pixels, **options)
    return output.last_hidden_state.mean(1) if average_tokens else _pooled(output)


def _transformers_texts(name: str, model: Any, texts: list[str]) -> Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # SigLIP reads the last position, and was trained with every text padded to the full length.
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    return _pooled(model.get_text_features(**tokens))


def build_transformers(label: str, recipe: dict[str, Any], *, has_pooler: bool) -> Backbone:
    """Build the recipe's model with random weights and no text tower, and run no code that it names."""
    transformers.logging.set_verbosity_error()
    preparation = without_code(recipe)
    average_tokens = preparation.pop("average_tokens", False)
    config = transformers.AutoConfig.for_model(**preparation.pop("transformers"))
    model = transformers.AutoModel.from_config(config, trust_remote_code=False)
    if hasattr(model, "text_model"):
        model.text_model = None
    if not has_pooler and any(name.startswith("pooler.") for name in model.state_dict()):
        model.pooler = None
    kind = getattr(transformers, preparation["image_processor_type"])
    if not issubclass(kind, transformers.BaseImageProcessor):
        raise UserError(f"{label}: {kind.__name__} is not an image processor")
    return Backbone(
        label=label,
        model=model,
        preprocess=partial(_process, kind.from_dict(preparation)),
        encode_images=partial(_transformers_images, average_tokens=average_tokens),
        recipe=recipe,
    )


def without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings without those that name kernels or classes for transformers to fetch and run."""
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_")
        and not key.endswith(("_implementation", "auto_map", "quantization_config"))
    }


class TransformersTower(nn.Module):
    """A transformers model without any text tower, as a network to train."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        # The backbone keeps its own text tower, for the prompts.
        model: Any = copy.deepcopy(backbone.model)
        if hasattr(model, "text_model"):
            model.text_model = None
        self.model, self.tower_recipe = model, backbone.recipe
        call = getattr(self.model, "get_image_features", self.model.forward)
        self._options = dict.fromkeys(
            {"interpolate_pos_encoding"} & {*inspect.signature(call).parameters}, True
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the [n, width] features of normalised pixels. Positions are resampled for their size."""
        average_tokens = "average_tokens" in self.tower_recipe
        return _transformers_images(self.model, pixels, average_tokens=average_tokens, **self._options)
