"""Random numbers as a pure function of (seed, step), the same on every device.

torch's generators cannot give each trial of a batched model its own stream in one kernel. A hash of a
counter can, so a trial draws the same dropout masks alone, in a stack, on a CPU and on a GPU.
"""

import math

import torch
from torch import Tensor

# SplitMix64's constants (Steele, Lea and Flood, 2014), as the signed integers that torch holds.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_LEVELS = 2**16


def _xor_shift(state: Tensor, bits: int) -> Tensor:
    # torch shifts the sign bit in; the mask makes the shift a logical one.
    return (state >> bits).bitwise_and_(2 ** (64 - bits) - 1).bitwise_xor_(state)


def splitmix64(seed: Tensor, position: Tensor) -> Tensor:
    """Return the outputs at `position`, counted from 1, of the SplitMix64 generator that starts at `seed`."""
    state = torch.add(seed, position, alpha=_INCREMENT)
    for bits, multiplier in _ROUNDS:
        state = _xor_shift(state, bits).mul_(multiplier)
    return _xor_shift(state, 31)


class Noise:
    """One step's random numbers for one trial, which a scalar int64 tensor `key` decides.

    Each call takes the next numbers of the stream, and returns a tensor with the shape and type of `like`.
    """

    def __init__(self, key: Tensor) -> None:
        self._key = key
        self._drawn = 0

    def _integers(self, shape: torch.Size) -> Tensor:
        """Return the stream's next int16 values, which are uniform. Each hash gives four."""
        count = math.prod(shape)
        start, self._drawn = self._drawn, self._drawn + -(-count // 4)
        positions = torch.arange(start + 1, self._drawn + 1, device=self._key.device)
        return splitmix64(self._key, positions).view(torch.int16)[:count].view(shape)

    def uniform(self, like: Tensor) -> Tensor:
        """Return noise that is uniform on (-1/2, 1/2), in 65,536 levels."""
        return self._integers(like.shape).to(like.dtype).add_(0.5).div_(_LEVELS)

    def normal(self, like: Tensor) -> Tensor:
        """Return standard normal noise, which is made from the uniform levels and so stays within 4.4."""
        return torch.erfinv(2 * self.uniform(like)) * math.sqrt(2)

    def dropout_mask(self, like: Tensor, probability: Tensor) -> Tensor:
        """Return a mask that is 0 with the given probability, and otherwise 1 / (1 - probability)."""
        first_kept = (probability * _LEVELS).round() - _LEVELS // 2
        # On whole numbers this clamp is a comparison, and far quicker on a CPU than one through bool.
        # Half precision could not tell the levels apart.
        levels = self._integers(like.shape).to(torch.promote_types(like.dtype, torch.float32))
        return levels.sub_(first_kept - 1).clamp_min_(0).clamp_max_(1).div_(1 - probability).to(like.dtype)
