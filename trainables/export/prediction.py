"""Labelling images or stored features with an exported model. It needs no Ray."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.probes.confidence import predictions_of
from optdom_core.storage.local_files import cache_home

from ..backbones.backbone import Backbone
from ..backbones.encode_images import encode_images
from ..datasets.image_set import list_images, report_unreadable
from ..files.progress import progress
from ..files.verify_images import inspect_images
from ..readers.npz import read_npz
from ..readers.stored_features import finite_float32
from .model_file import ModelFile

_IMAGES_AT_ONCE = 512


class Answer(NamedTuple):
    """A class's name, how far its score is above the next one, and its probability if the model has one."""

    name: str
    margin: float
    confidence: float | None


def classify(model: ModelFile, features: np.ndarray) -> Iterator[Answer]:
    """Return the model's answer for each row of features."""
    scores, temperature = model.head.scores(torch.tensor(features)), model.head.temperature
    # The class comes from argmax, which gives the first of equal scores. topk's own indices need not.
    best, log_odds = predictions_of(scores, temperature or 1.0).T
    top = scores.topk(min(2, len(model.classes))).values
    names = (model.classes[label] for label in best.long().tolist())
    chances = log_odds.sigmoid().tolist() if temperature else [None] * len(best)
    return map(Answer, names, (top[:, 0] - top[:, -1]).tolist(), chances)


def readable_images(places: Sequence[Path], *, skip_unreadable: bool) -> list[Path]:
    """Return the given files and the images below the given folders, as the user would name them.

    Files that cannot be read raise UserError. With `skip_unreadable` they are left out with a warning, unless
    that leaves none.
    """
    paths, problems = [], []
    for place in places:
        if not place.exists():
            raise UserError(f"{place}: no such file or folder")
        found = list_images(place) if place.is_dir() else [place.absolute()]
        for path, verdict in zip(found, inspect_images(found, place, cache_home()), strict=True):
            shown = place / path.relative_to(place.absolute())
            if verdict.problem:
                problems.append(f"{shown}: {verdict.problem}")
            else:
                paths.append(shown)
    if refusals := report_unreadable(problems, skip=skip_unreadable and bool(paths)):
        raise UserError(*refusals)
    return paths


def encode_in_parts(
    backbone: Backbone, paths: list[Path], device: str
) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Yield the paths a few hundred at a time with their features, and warn of files that are cut short."""
    with progress("Encoding", len(paths)) as advance:
        for start in range(0, len(paths), _IMAGES_AT_ONCE):
            part = paths[start : start + _IMAGES_AT_ONCE]
            encoded = encode_images(backbone, part, device)
            for path in encoded.truncated:
                log.warning("%s is cut short, and was decoded as far as it goes", path)
            advance(len(part))
            yield part, encoded.features


def read_features(path: Path, width: int) -> np.ndarray:
    """Return the array `features` of an .npz file as float32. Unlike a sweep's file, it needs no labels.

    Raises UserError unless the array is [n, width] finite floats.
    """
    features = read_npz(path, ["features"])["features"]
    if features.ndim != 2 or features.dtype.kind != "f" or features.shape[1] != width:
        raise UserError(
            f"{path}: `features` must be n x {width} floats, not {features.dtype} of shape {features.shape}"
        )
    return finite_float32(path, "features", features)
