"""The file that holds a trial's predictions."""

import numpy as np

from ..schema.predictions import Predicted
from ..schema.records import Record
from .npz import pack_arrays

ARRAYS = "steps", "classes", "log_odds"


def predictions_name(record: Record) -> str:
    """Return the name of a record's predictions. It holds the record's outcome, so no other record has it."""
    return f"predictions/{record.spec.id}-{record.outcome}.npz"


def pack_predictions(kept: dict[int, Predicted]) -> bytes:
    """Return the content of the file of these predictions, which are given by step."""
    classes = np.stack([each.classes for each in kept.values()])
    arrays = {
        "steps": np.array(list(kept)),
        "classes": classes.astype(np.min_scalar_type(int(classes.max()))),
        "log_odds": np.stack([each.log_odds for each in kept.values()]),
    }
    return pack_arrays(arrays, compress=True)


def unpack_predictions(arrays: dict[str, np.ndarray]) -> dict[int, Predicted]:
    """Return the predictions in a file's `ARRAYS`, by step."""
    return {int(step): Predicted(*pair) for step, *pair in zip(*map(arrays.__getitem__, ARRAYS), strict=True)}
