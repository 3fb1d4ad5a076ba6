"""The embedded dataset: scikit-learn's 8 x 8 digits (Alpaydin and Kaynak, UCI), at four rotations."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.ndimage import rotate

from optdom_core.schema.domains import DomainSet, array_digest
from optdom_core.schema.seeding import digest

from ..readers.classes import Labelling

_DEGREES = (0, 15, 30, 45)


def _digits() -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels of `load_digits` from its file. scikit-learn takes a second to import."""
    package = find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    return table[:, :-1].reshape(-1, 8, 8), table[:, -1].astype(np.int64)


def rotated_digits() -> DomainSet:
    """Return the demo's dataset. Each digit goes to one domain only, and its pixels are its features."""
    upright, targets = _digits()
    order = np.argsort(targets, kind="stable")
    shares = {degrees: order[start :: len(_DEGREES)] for start, degrees in enumerate(_DEGREES)}
    images = [
        rotate(upright[rows], degrees, axes=(2, 1), reshape=False, order=1)
        for degrees, rows in shares.items()
    ]
    # Rounding makes the fingerprint the same on every machine.
    features = (np.concatenate(images).round(2) / 16).reshape(len(order), -1).astype(np.float32)
    labelling = Labelling(
        tuple("0123456789"),
        {f"rot{degrees:02}": targets[rows] for degrees, rows in shares.items()},
    )
    labels = labelling.pooled()
    info = labelling.info("RotatedDigits", "pixels", digest([array_digest(features), array_digest(labels)]))
    return DomainSet(info=info, features=features, labels=labels)
