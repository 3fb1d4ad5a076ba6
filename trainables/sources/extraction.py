"""Filling the feature cache on Ray. Workers encode the images or texts; the driver alone writes the cache."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch

from optdom_core.errors import SweepFailed, UserError
from optdom_core.messages import log

from ..backbones.backbone import Encoder
from ..backbones.checked_encoding import encode_checked
from ..backbones.text_encoder import TextEncoder
from ..files.progress import progress
from ..precision import for_extraction
from .driver_disk import within_reach
from .extraction_options import ExtractionOptions
from .feature_cache import FeatureCache, Shard, TextShard

_IN_FLIGHT = 64
_FINEST_FIRST = ("float32", "float16", "bfloat16")
# These are features, with the coarsest precision in which any of them were made.
_Features = tuple[np.ndarray, str]
_Extracted = Iterator[tuple[Shard | TextShard, _Features]]
# The backbone that this worker process last used, by fingerprint.
_loaded: dict[str, Any] = {}


def _extract(
    backbone: dict[str, ray.ObjectRef], shard: Shard | TextShard, device: str, asked: str
) -> _Features:
    """Return the features of the shard's texts, or of the driver's images. This is a worker's task.

    `backbone` maps its fingerprint to a reference, which is fetched only if this worker does not have it yet.
    """
    ((fingerprint, reference),) = backbone.items()
    if fingerprint not in _loaded:
        _loaded.clear()
        _loaded[fingerprint] = ray.get(reference)
    # Each image is read once, so a copy of it is not kept.
    with tempfile.TemporaryDirectory() as scratch:
        copies = Path(scratch, "images")
        examples = shard.texts if isinstance(shard, TextShard) else within_reach(shard.paths, copies)
        return encode_checked(_loaded[fingerprint], examples, device, for_extraction(asked, device))


def extract_features(
    name: str,
    shards: Sequence[Shard | TextShard],
    backbone: Encoder,
    cache: FeatureCache,
    device: str,
    options: ExtractionOptions,
) -> _Features:
    """Return the shards' [examples, width] features, and extract what the cache lacks, on Ray if it runs.

    `name` is the dataset's, for the log. Raises UserError for a bad image, and SweepFailed if a task fails.
    """
    found = {shard.key: each for shard in shards if (each := _cached(cache, shard, options.precision))}
    if needed := list({shard.key: shard for shard in shards if shard.key not in found}.values()):
        count, unit = sum(map(len, needed)), "texts" if isinstance(backbone, TextEncoder) else "images"
        log.info("Extracting %s features for %d %s of %s.", backbone.label, count, unit, name)
        if device == "cpu" and options.apple_gpu and torch.backends.mps.is_available():
            log.info("That is done on this Mac's GPU; --device cpu keeps to the CPU.")
            device = "mps"
        encode = _on_ray if ray.is_initialized() and device != "mps" else _here
        with progress(f"Extracting {name}", count, unit, quiet_for=0) as advance:
            for shard, result in encode(needed, backbone, device, options.precision):
                cache.write(shard, *result)
                found[shard.key] = result
                advance(len(shard))
    parts, precisions = zip(*(found[shard.key] for shard in shards), strict=True)
    coarsest = max(precisions, key=_FINEST_FIRST.index)
    if coarsest != "float32" or options.precision == "bfloat16":
        shares = ", ".join(f"{precisions.count(each)} in {each}" for each in sorted(set(precisions)))
        log.info("Of the %d parts of %s's features: %s.", len(parts), name, shares)
    return np.concatenate(parts), coarsest


def _cached(cache: FeatureCache, shard: Shard | TextShard, asked: str) -> _Features | None:
    for precision in [asked] if asked == "float32" else _FINEST_FIRST:
        if (features := cache.read(shard, precision)) is not None:
            return features, precision
    return None


def _here(shards: Sequence[Shard | TextShard], backbone: Encoder, device: str, asked: str) -> _Extracted:
    """Encode in this process: `optdom try` starts no Ray, and a Mac's GPU needs only one process."""
    try:
        for shard in shards:
            examples = shard.texts if isinstance(shard, TextShard) else shard.paths
            yield shard, encode_checked(backbone, examples, device, for_extraction(asked, device))
    finally:
        # The prompts and the next dataset's checks are computed on the CPU.
        backbone.model.cpu()


def _on_ray(shards: Sequence[Shard | TextShard], backbone: Encoder, device: str, asked: str) -> _Extracted:
    # Ray would otherwise start a new process for each task that uses a GPU.
    task = ray.remote(num_cpus=1, num_gpus=int(device == "cuda"), max_calls=0, max_retries=5)(_extract)
    sent, waiting = {backbone.fingerprint: ray.put(backbone)}, iter(shards)
    running: dict[ray.ObjectRef, Shard | TextShard] = {}
    while True:
        for shard in islice(waiting, _IN_FLIGHT - len(running)):
            running[task.remote(sent, shard, device, asked)] = shard
        if not running:
            return
        (finished,), _ = ray.wait(list(running))
        yield running.pop(finished), _result(finished)


def _result(reference: ray.ObjectRef) -> _Features:
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        # Ray wraps a task's exception, and would bury a message for the user in a traceback.
        cause = getattr(error, "cause", None)
        raise (
            cause if isinstance(cause, UserError) else SweepFailed(f"feature extraction failed: {error}")
        ) from None
