"""The images that a row gets wrong with the most confidence."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from optdom_core.schema.examples import Examples
from optdom_core.schema.seeding import bytes_digest

from ..selection.cells import Cell

_SHOWN, _SIDE = 8, 112
# It gives an example's picture as a JPEG, or None.
Pictures = Callable[[Examples, int], bytes | None]


@dataclass(frozen=True)
class Mistake:
    """One image, with its class and what it was taken for."""

    name: str
    label: str
    prediction: str
    confidence: float
    picture: bytes | None


def confident_mistakes(cell: Cell, pictures: Pictures) -> list[Mistake]:
    """Return the cell's most confident mistakes under any seed, each image once. Other data has none."""
    found: list[tuple[float, int, int, Examples]] = []
    for choice in cell.choices.values():
        if (sample := choice.sample()) and (examples := choice.trial.examples) and examples.files:
            wrong = np.flatnonzero(~sample.correct)
            for at in wrong[np.argsort(-sample.confidence[wrong], kind="stable")[:_SHOWN]]:
                found.append((sample.confidence[at], choice.rows[at], sample.predicted[at], examples))
    mistakes: dict[int, Mistake] = {}
    for confidence, row, predicted, examples in sorted(found, key=lambda entry: -entry[0]):
        if row not in mistakes and len(mistakes) < _SHOWN:
            names = examples.class_names(np.array(predicted))
            label, prediction = names[examples.labels[row]], names[predicted]
            mistakes[row] = Mistake(
                str(examples.names[row]), label, prediction, confidence, pictures(examples, row)
            )
    return list(mistakes.values())


def thumbnail(examples: Examples, row: int, data_dir: Path | None = None) -> bytes | None:
    """Return a small copy of the image, from where the sweep read it or from `data_dir`, if it is there.

    Only the very bytes that were scored are shown, so a folder from elsewhere cannot put other files of
    this machine into a report.
    """
    name = str(examples.names[row])
    moved = [data_dir / name, data_dir / examples.info.name / name] if data_dir else []
    for path in (Path(examples.files[row]), *moved):
        with suppress(OSError, ValueError):
            if path.is_file() and bytes_digest(content := path.read_bytes()) == examples.hashes[row]:
                picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
                ImageOps.contain(picture, (_SIDE, _SIDE)).save(output := io.BytesIO(), "JPEG", quality=85)
                return output.getvalue()
    return None
