"""Encoding in half precision or on a Mac's GPU, but only where that gives the features of float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .backbone import Backbone, Encoder
from .encode_images import encode_images
from .text_encoder import TextEncoder

LEAST_COSINE = 0.999
_EXAMPLES_CHECKED = 8
# The worst of a whole shard lies further out than the worst of a few, so the few get half the allowance.
_LEAST_CHECKED_COSINE = (1 + LEAST_COSINE) / 2


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine between each row of one array and the same row of the other."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(1) / np.maximum(lengths, np.finfo(np.float64).tiny)


def encode_checked(
    encoder: Encoder, examples: Sequence[Any], device: str, precision: str
) -> tuple[np.ndarray, str]:
    """Return the features of these image files or texts, and the precision in which they were made.

    A few are first encoded both as asked and in plain float32. Unless the two agree, all get plain float32.
    """
    plain = "cpu" if device == "mps" else device, "float32"
    way = device, precision
    if way != plain:
        sample = examples[:: -(-len(examples) // _EXAMPLES_CHECKED)]
        expected = _encode(encoder, sample, *plain)
        try:
            agrees = cosines(_encode(encoder, sample, *way), expected).min() > _LEAST_CHECKED_COSINE
        except Exception:
            # The same examples have just passed in float32, so this is an operation with no quicker form.
            agrees = False
        way = way if agrees else plain
    return _encode(encoder, examples, *way), way[1]


def _encode(encoder: Encoder, examples: Sequence[Any], device: str, precision: str) -> np.ndarray:
    if isinstance(encoder, TextEncoder):
        return encoder.encode(examples, device, precision)
    assert isinstance(encoder, Backbone)
    return encode_images(encoder, examples, device, precision).features
