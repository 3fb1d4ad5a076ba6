"""CSV and TSV files that list a path, a label and a domain for each image. Every cell is text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from ...files.kinds import IMAGES, plain_text
from ..base import Listing
from ..hints import Hints
from ..tables import matching_columns, table_text
from .base import HeadedReader, Row

# Titles, comments and Excel's `sep=;` may come before the header.
_HEADER_WITHIN = 30
# A quoted cell may span lines, but if one of them names an image, a quote was left open.
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, IMAGES))})\b", re.IGNORECASE)


class ManifestReader(HeadedReader):
    """Reads CSV and TSV files that have the columns path, label and domain."""

    layout = "a manifest"
    endings = (".csv", ".tsv")

    def header(self, part: Path) -> list[str]:
        """Return the cells of the line that is most like a header."""
        return _header(table_text(part, Listing()), self.hints)[2]

    def rows(self, part: Path, listing: Listing) -> Iterator[Row]:
        """Yield each row below the header, and add a problem to `listing` for one that is not well formed."""
        text = table_text(part, listing)
        above, delimiter, header = _header(text, self.hints)
        pick, width = self.picker(part, header), len(header)
        lines = islice(io.StringIO(text, newline=None), above, None)
        reader, last = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), above
        try:
            for row in reader:
                line, last = last + 1, above + reader.line_num
                cells = [*map(clean_cell, row), *[""] * (width - len(row))]
                if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
                    continue
                picked, problem = pick(cells), None
                if any(cells[width:]):
                    advice = f"quote a cell that holds {delimiter!r}"
                    problem = f"has {len(row)} cells under {width} headings; {advice}"
                if any(_SWALLOWED_ROW.search(cell) and delimiter in cell for cell in row if "\n" in cell):
                    problem = "has a quote that is left open, and takes in the rows after it"
                if problem:
                    listing.problems.append(f"{part}, line {line}: {problem}")
                elif picked:
                    path, label, domain = picked
                    yield Row(line, path, label, domain, tuple(zip(header, cells, strict=False)))
        except csv.Error as error:
            listing.problems.append(f"{part}, line {last + 1}: {error}; is a quote left open?")


def _header(text: str, hints: Hints) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter and the headings."""
    return find_header(text, lambda cells: sum(map(bool, matching_columns(cells, hints).values())))


def find_header(text: str, likeness: Callable[[list[str]], int]) -> tuple[int, str, list[str]]:
    """Return the number, the delimiter and the cells of the line to which `likeness` gives the most."""
    readings, longest = [], csv.field_size_limit()
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:longest]], delimiter=delimiter, skipinitialspace=True), [])
            readings.append((number, delimiter, list(map(clean_cell, cells))))
    return max(
        readings,
        key=lambda reading: (likeness(reading[2]), len(reading[2]) > 2),
        default=(0, ",", []),
    )


def clean_cell(text: str) -> str:
    """Return a cell without the spaces and marks round it, and with its accents composed."""
    text = text.strip().strip("\ufeff\u200b\x1a")
    # Spreadsheets write ="007" to keep the leading zeros.
    return plain_text(text[2:-1] if text.startswith('="') and text.endswith('"') else text)
