"""DomainBed's seeds and splits, and the hash that names trials and data."""

import hashlib
import json

import numpy as np

OUT_FRACTION = 0.2
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


def seed_hash(*parts: int | str) -> int:
    """Return DomainBed's 31-bit seed for the parts.

    They must be plain ints and strs: their repr is hashed.
    """
    return int(hashlib.md5(str(parts).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31


def out_split_size(examples: int, fraction: float = OUT_FRACTION) -> int:
    """Return how many of a domain's examples are in its out-split: that fraction of them, rounded down."""
    return int(examples * fraction)


def split_domain(
    examples: int, *, domain: int, seed: int, fraction: float = OUT_FRACTION
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers of a domain's in-split and of its out-split, as DomainBed draws them."""
    order = np.random.RandomState(seed_hash(seed, domain)).permutation(examples)
    held = out_split_size(examples, fraction)
    return order[held:], order[:held]


def canonical_json(value: object) -> bytes:
    """Return the value as JSON with sorted keys and no spaces, which is the form that is hashed."""
    return _CANONICAL.encode(value).encode()


def bytes_digest(content: bytes) -> str:
    """Return the first 20 hex digits of the content's SHA-256."""
    return hashlib.sha256(content).hexdigest()[:20]


def digest(value: object) -> str:
    """Return a short, stable name for anything that JSON can hold."""
    return bytes_digest(canonical_json(value))
