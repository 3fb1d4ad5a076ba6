"""Passing image files through a backbone, without Ray. The next batch is decoded while one is encoded."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from optdom_core.errors import UserError, file_errors

from ..files.decode_image import decode
from ..precision import forward_in
from .backbone import Backbone

_BATCH = {"cpu": 16, "cuda": 64, "mps": 32}


@dataclass(frozen=True)
class Encoded:
    """The [images, width] float32 features, and the files that were cut short but decoded in part."""

    features: np.ndarray
    truncated: list[Path]


@torch.no_grad()
def encode_images(
    backbone: Backbone, paths: Sequence[Path], device: str, precision: str = "float32"
) -> Encoded:
    """Return the features of one or more images, in order. The model is moved to `device`.

    Raises a UserError that names the file if one cannot be decoded, or if its features are not finite.
    """
    model, size, on_gpu = backbone.model.to(device), _BATCH[device], device != "cpu"
    truncated = []

    def prepare(path: Path) -> Tensor:
        with file_errors(path):
            image, cut = decode(path)
        if cut:
            truncated.append(path)
        return backbone.preprocess(image)

    parts = []
    # Pillow releases the interpreter's lock while it decodes and resizes, so threads are enough.
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1) if on_gpu else 1) as pool:
        upcoming = pool.map(prepare, paths[:size])
        for start in range(0, len(paths), size):
            current, upcoming = upcoming, pool.map(prepare, paths[start + size : start + 2 * size])
            pixels = torch.stack(list(current)).to(device)
            features = forward_in(precision, device, partial(backbone.encode_images, model, pixels))
            parts.append(features.cpu().numpy())
    encoded = np.concatenate(parts)
    if len(bad := np.flatnonzero(~np.isfinite(encoded).all(1))):
        raise UserError(f"{paths[bad[0]]}: {backbone.label} gives NaN or infinite features")
    return Encoded(encoded, sorted(truncated))
