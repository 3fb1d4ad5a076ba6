"""Images for a training loop. Threads decode ahead of the device; Pillow releases the interpreter's lock."""

import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from optdom_core.tensors.collectives import sum_over_workers, worker_count, worker_rank

from ..files.decode_image import picture
from ..files.prefetch import ahead
from ..sources.feature_cache import FeatureCache, Shard, plan_shards
from ..sources.trainable_images import ImageDomains
from .augmentation import Augmentation
from .inputs import Request

_PIXELS_AT_ONCE = {"cpu": 2**18, "cuda": 128 * 224**2}
# The cache leaves this much free for saved state, logs and the objects that Ray spills.
_SPARE_DISK = 4 * 2**30


def square_pixels(image: Image.Image, size: int) -> np.ndarray:
    """Return the whole picture resized to a square with no crop, as DomainBed does for evaluation."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def to_unit_range(pixels: Tensor) -> Tensor:
    """Turn [images, height, width, 3] bytes into [images, 3, height, width] values in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).contiguous().float().div_(255)


class ImageInputs:
    """The `Inputs` of a dataset of images, at `size` pixels a side."""

    def __init__(self, data: ImageDomains, size: int, device: torch.device, threads: int = 0) -> None:
        self.labels = data.labels
        self._data, self._paths, self._size, self._device = data, data.paths, size, device
        # A CPU worker has one core, and the network needs it.
        self._threads = threads or (min(12, os.cpu_count() or 1) if device.type == "cuda" else 1)
        self._shards = plan_shards(data.images, f"pixels-{size}")
        self._cache = FeatureCache(data.cache)

    def encoder(self) -> tuple[nn.Module, int]:
        """Return a trainable copy of the pretrained backbone, and the width of its features."""
        return self._data.encoder(self._size)

    def batches(self, requests: Iterable[Request], augmentation: Augmentation | None) -> Iterator[Tensor]:
        """Yield each request's pixels on the device, while threads decode the next requests."""

        def load(request: Request) -> tuple[Tensor, np.ndarray]:
            rows, uniforms = request
            images = (picture(self._paths[row]) for row in rows)
            if augmentation:
                images = (augmentation.cut(*pair) for pair in zip(images, uniforms, strict=True))
            return self._staged(np.stack([square_pixels(image, self._size) for image in images])), uniforms

        for staged, uniforms in ahead(load, requests, self._threads):
            pixels = to_unit_range(staged.to(self._device, non_blocking=True))
            if augmentation:
                # On a CPU, pieces that stay in its cache are quicker than the whole batch.
                for start in range(0, len(pixels), size := self._at_once()):
                    augmentation.recolour(pixels[start : start + size], uniforms[start : start + size])
            yield pixels

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the function of every image. Each is decoded once on a machine, and then cached."""
        rank, workers = worker_rank(), worker_count()
        whole, start = None, 0
        for pixels in ahead(self._shard_pixels, self._shards, min(4, self._threads)):
            for part in pixels.split(self._at_once()):
                # Every worker takes the first piece, which tells it the result's shape.
                mine = start // self._at_once() % workers == rank
                if mine or whole is None:
                    result = function(to_unit_range(part.to(self._device, non_blocking=True)))
                    whole = result.new_zeros(len(self.labels), *result.shape[1:]) if whole is None else whole
                    whole[start : start + len(part)] = result if mine else 0
                start += len(part)
        assert whole is not None
        return sum_over_workers(whole)

    def _at_once(self) -> int:
        return max(4, _PIXELS_AT_ONCE[self._device.type] // self._size**2)

    def _shard_pixels(self, shard: Shard) -> Tensor:
        if (pixels := self._cache.read(shard)) is None:
            pixels = np.stack([square_pixels(picture(path), self._size) for path in shard.paths])
            # DomainNet's pixels are 82 GiB. What does not fit is decoded again each time.
            if self._cache.free_bytes() > _SPARE_DISK:
                self._cache.write(shard, pixels)
        return self._staged(pixels)

    def _staged(self, pixels: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(pixels)
        return tensor.pin_memory() if self._device.type == "cuda" else tensor
