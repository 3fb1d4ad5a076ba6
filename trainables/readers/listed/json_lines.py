"""JSON Lines with an object for each image, as in the metadata.jsonl of a Hugging Face image folder."""

import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from optdom_core.errors import UserError

from ...files.kinds import plain_text
from ..base import Listing
from ..tables import table_text
from .base import HeadedReader, Row


class JsonLinesReader(HeadedReader):
    """Reads objects whose keys are a manifest's headings."""

    layout = "JSON Lines"
    endings = (".jsonl", ".ndjson")
    yields_to_folders = True

    def header(self, part: Path) -> list[str]:
        """Return the keys of the first few objects."""
        if keys := [key for _, entry in islice(_objects(part, Listing()), 30) for key in entry]:
            return list(dict.fromkeys(keys))
        raise UserError(f"{part}: has no line that is a JSON object, and needs one for each image")

    def rows(self, part: Path, listing: Listing) -> Iterator[Row]:
        """Yield a row for each object. A key that it lacks, or that holds null, is an empty cell."""
        header = self.header(part)
        pick = self.picker(part, header)
        for line, entry in _objects(part, listing):
            if not (picked := pick(cells := [_cell(entry.get(key)) for key in header])):
                continue
            if _NESTED in picked:
                listing.problems.append(f"{part}, line {line}: needs one path, label and domain, not a list")
            else:
                plain = (pair for pair in zip(header, cells, strict=True) if pair[1] != _NESTED)
                path, label, domain = picked
                yield Row(line, path, label, domain, tuple(plain))


# This stands for a list or an object, which only an unused key may hold.
_NESTED = "\0"


def _objects(part: Path, listing: Listing) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(io.StringIO(table_text(part, listing), newline=None), 1):
        if not text.strip():
            continue
        try:
            entry = json.loads(text)
        except ValueError:
            entry = None
        if isinstance(entry, dict):
            yield line, entry
        else:
            listing.problems.append(f"{part}, line {line}: is not a JSON object")


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return _NESTED
    if isinstance(value, float):
        # pandas writes whole numbers as floats once one is missing.
        value = None if value != value else int(value) if value.is_integer() else value
    return "" if value is None else plain_text(str(value).strip())
