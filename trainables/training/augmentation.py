"""Random augmentation. The crop is cut as each image is decoded; the rest runs in batches on the device.

Each image's randomness is a row of `UNIFORMS` numbers in [0, 1), so it is the same whichever worker or
thread gets the image.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

_ATTEMPTS = 10
_WIDEST = 4 / 3
# The colours' and the blur's numbers come first, and the crop's after them.
_CROP = 13
UNIFORMS = _CROP + 2 + 2 * _ATTEMPTS


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Our form of torchvision's RandomResizedCrop, flip, ColorJitter, grey and blur."""

    smallest_area: float
    # The range of brightness, contrast and saturation about 1.
    jitter: float
    hue: float
    jitter_chance: float
    grey_chance: float
    blur_chance: float = 0.0
    flip_chance: float = 0.5

    def crop_box(self, width: int, height: int, uniforms: np.ndarray) -> tuple[int, int, int, int]:
        """Return (left, top, right, bottom) of the first random crop that fits, or else of a central one."""
        across, down, *attempts = uniforms[_CROP:].tolist()
        for size, shape in zip(attempts[::2], attempts[1::2], strict=True):
            area = width * height * (self.smallest_area + size * (1 - self.smallest_area))
            ratio = _WIDEST ** (2 * shape - 1)
            wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < wide <= width and 0 < high <= height:
                left, top = int(across * (width - wide + 1)), int(down * (height - high + 1))
                return left, top, left + wide, top + high
        wide, high = min(width, round(height * _WIDEST)), min(height, round(width * _WIDEST))
        left, top = (width - wide) // 2, (height - high) // 2
        return left, top, left + wide, top + high

    def cut(self, image: Image.Image, uniforms: np.ndarray) -> Image.Image:
        """Return the image cropped, and perhaps flipped, as its row of `uniforms` decides."""
        image = image.crop(self.crop_box(*image.size, uniforms))
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if uniforms[0] < self.flip_chance else image

    def recolour(self, pixels: Tensor, uniforms: np.ndarray) -> Tensor:
        """Jitter, grey and blur [images, 3, height, width] values in [0, 1] in place, and return them."""

        def apply(
            change: Callable[[Tensor, Tensor], Tensor], chosen: np.ndarray, amounts: np.ndarray
        ) -> None:
            # The images are chosen on the host, so nothing waits for the device.
            if chosen.any():
                rows = torch.from_numpy(np.flatnonzero(chosen)).to(pixels.device, non_blocking=True)
                amount = torch.from_numpy(amounts[chosen]).float().to(pixels.device, non_blocking=True)
                pixels.index_copy_(0, rows, change(pixels.index_select(0, rows), amount.view(-1, 1, 1, 1)))

        centred = 2 * uniforms[:, 5:9] - 1
        amounts = np.column_stack([1 + self.jitter * centred[:, :3], self.hue * centred[:, 3]])
        for turn in uniforms[:, 1:5].argsort(1).T:
            for number, change in enumerate((brightness, contrast, saturation, hue)):
                apply(change, (turn == number) & (uniforms[:, 9] < self.jitter_chance), amounts[:, number])
        apply(saturation, uniforms[:, 10] < self.grey_chance, np.zeros(len(pixels)))
        apply(blur, uniforms[:, 11] < self.blur_chance, 0.1 + 1.9 * uniforms[:, 12])
        return pixels


DOMAINBED = Augmentation(smallest_area=0.7, jitter=0.3, hue=0.3, jitter_chance=1.0, grey_chance=0.1)
_CROP_ALONE = Augmentation(
    smallest_area=0.9, jitter=0.0, hue=0.0, jitter_chance=0.0, grey_chance=0.0, flip_chance=0.0
)
# These are the ones that a row can name.
AUGMENTATIONS = {
    "domainbed": DOMAINBED,
    "crop": _CROP_ALONE,
    "crop-and-flip": replace(_CROP_ALONE, smallest_area=0.7, flip_chance=0.5),
}
SIMCLR = Augmentation(
    smallest_area=0.08, jitter=0.8, hue=0.2, jitter_chance=0.8, grey_chance=0.2, blur_chance=0.5
)


def _grey(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def brightness(pixels: Tensor, factor: Tensor) -> Tensor:
    """Return the pixels times each image's factor, kept within [0, 1]."""
    return (pixels * factor).clamp_(0, 1)


def contrast(pixels: Tensor, factor: Tensor) -> Tensor:
    """Return each image blended with its mean grey. A factor of 1 leaves it as it is."""
    level = _grey(pixels.mean((2, 3), keepdim=True))
    return (pixels * factor).add_(level * (1 - factor)).clamp_(0, 1)


def saturation(pixels: Tensor, factor: Tensor) -> Tensor:
    """Return each image blended with its grey copy. A factor of 0 gives that copy."""
    return (pixels * factor).add_(_grey(pixels).mul_(1 - factor)).clamp_(0, 1)


def hue(pixels: Tensor, turns: Tensor) -> Tensor:
    """Return each image with its hue turned. That keeps each pixel's largest and smallest channel."""
    red, green, blue = pixels.split(1, dim=1)
    top = red.maximum(green).maximum(blue)
    spread = top - red.minimum(green).minimum(blue)
    blue_or_green = torch.where(top == green, blue - red + 2 * spread, red - green + 4 * spread)
    sixths = torch.where(top == red, green - blue, blue_or_green).div_(spread.clamp_min(1e-12))
    # A channel is at the top within a sixth of its own hue, and at the bottom past a third.
    own = torch.arange(0, 6, 2, device=pixels.device).view(1, 3, 1, 1)
    away = (sixths + (6 * turns - own)).div_(6)
    away = away.sub_(away.round()).abs_().mul_(6)
    return top - away.sub_(1).clamp_(0, 1).mul_(spread)


def blur(pixels: Tensor, sigma: Tensor) -> Tensor:
    """Return each image blurred by a Gaussian kernel that spans about a tenth of its side."""
    reach = max(1, pixels.shape[-1] // 20)
    offsets = torch.arange(-reach, reach + 1, device=pixels.device)
    kernels = (-0.5 * (offsets / sigma) ** 2).softmax(-1).repeat_interleave(3, dim=0)
    planes = nn.functional.pad(pixels.flatten(0, 1)[None], [reach] * 4, mode="reflect")
    for kernel in (kernels, kernels.mT):
        planes = nn.functional.conv2d(planes, kernel, groups=len(kernels))
    return planes.view(pixels.shape)
