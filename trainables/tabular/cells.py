"""Every cell of a CSV or Parquet file, by column, with where each row came from."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.storage.local_files import cache_home

from ..files.browse import on_disk
from ..files.kinds import ends_in, stand_in
from ..readers.base import Listing, some
from ..readers.listed.manifests import clean_cell, find_header
from ..readers.parquet import names_in
from ..readers.tables import table_text

# How much a line looks like the header, such as how many of the wanted headings it has.
Likeness = Callable[[list[str]], int]


@dataclass(frozen=True, kw_only=True)
class Cells:
    """A table's columns. Each is text without nulls, unless Parquet stores floats, bytes or lists."""

    file: Path
    header: list[str]
    columns: list[pa.Array]
    # Each row's file, with its line in a CSV file or its number from 0 in a Parquet file.
    places: Sequence[tuple[Path, int]]
    # Each row's number from 0 in its file. A line of empty cells has one too, even if it is left out.
    numbers: Sequence[int]
    delimiter: str = ""
    # The headings that the file itself marks as categories.
    categorical: frozenset[str] = frozenset()

    def text(self, column: int) -> pa.Array:
        """Return a column as text, with nothing for a missing cell. Raise UserError if it cannot be."""
        cells = self.columns[column]
        if pa.types.is_floating(cells.type):
            return compute.if_else(compute.is_nan(cells), None, cells).cast(pa.large_string()).fill_null("")
        if not pa.types.is_large_string(cells.type):
            raise UserError(
                f"{self.file}: each cell of {self.header[column]!r} must be one number or name, not "
                f"{cells.type}. Spread it over columns, or leave it out with --drop-columns."
            )
        return cells

    def with_column(self, heading: str, cell: str) -> "Cells":
        """Return the table with one more column, which holds the same text in every row."""
        column = pa.array([cell] * len(self.places), pa.large_string())
        return replace(self, header=[*self.header, heading], columns=[*self.columns, column])

    def where(self, rows: np.ndarray) -> str:
        """Return the file and the first few of these rows, for a message."""
        file = self.places[rows[0]][0]
        numbers = [number for own, number in map(self.places.__getitem__, rows) if own == file]
        unit = ("line" if self.delimiter else "row") + "s" * (len(numbers) > 1)
        return f"{file}, {unit} {some(numbers, 5)}"


def joined(tables: Sequence[Cells]) -> Cells:
    """Return the rows of all the tables as one, or raise UserError if their headings differ."""
    first, *others = tables
    if not others:
        return first
    for other in others:
        if sorted(other.header) != sorted(first.header):
            raise UserError(
                f"{first.file} and {other.file} have different columns; give the one that you mean"
            )
    columns = {}
    for places in zip(*(np.argsort(table.header, kind="stable") for table in tables), strict=True):
        parts = [table.columns[at] for table, at in zip(tables, places, strict=True)]
        if len({part.type for part in parts}) > 1:
            parts = [table.text(at) for table, at in zip(tables, places, strict=True)]
        columns[places[0]] = pa.concat_arrays(parts)
    rows = [place for table in tables for place in table.places]
    numbers = [number for table in tables for number in table.numbers]
    return replace(
        first,
        file=first.file.parent,
        columns=[columns[at] for at in sorted(columns)],
        places=rows,
        numbers=numbers,
    )


def read_cells(
    file: Path, likeness: Likeness, *, first: int | None = None, keep_empty: bool = False
) -> Cells:
    """Read the table, or raise UserError. With `first`, look at only that many rows, and allow their faults.

    A blank line is never a row. A line of empty cells is one only with `keep_empty`.
    """
    if ends_in(file, (".parquet",)):
        return _from_parquet(file, first)
    with _long_cells():
        return _from_text(file, likeness, first, keep_empty)


def _from_parquet(file: Path, first: int | None) -> Cells:
    try:
        with on_disk([file], cache_home())[0].open("rb") as stream:
            if cause := stand_in(stream.read(1024)):
                raise UserError(f"{file}: {cause}")
            opened = parquet.ParquetFile(stream, page_checksum_verification=True)
            schema = opened.schema_arrow
            batches = islice(opened.iter_batches(batch_size=first or 65536), 1 if first else None)
            table = pa.Table.from_batches(batches, schema)
            columns = [_plain(column.combine_chunks()) for column in table.columns]
            # Hugging Face stores a class as its number, and the names beside the table.
            if not first and b"huggingface" in (schema.metadata or {}):
                for at in (at for at, field in enumerate(schema) if pa.types.is_integer(field.type)):
                    names = [name or "" for name in names_in(file, opened, schema.names[at])]
                    columns[at] = pa.array(names, pa.large_string())
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        raise UserError(f"{file}: cannot be read as Parquet: {error}") from None
    described = (schema.pandas_metadata or {}).get("columns", ())
    return Cells(
        file=file,
        header=list(map(clean_cell, schema.names)),
        columns=columns,
        places=[(file, row) for row in range(len(table))],
        numbers=range(len(table)),
        categorical=frozenset(
            clean_cell(own["field_name"]) for own in described if own["pandas_type"] == "categorical"
        ),
    )


def _plain(cells: pa.Array) -> pa.Array:
    """Return a Parquet column as a CSV file would give it, but leave floats, bytes and lists as they are."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        return cells.cast(pa.float64())
    if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
        return cells
    text = cells.cast(pa.large_string()).fill_null("")
    if pa.types.is_boolean(cells.type):
        # This is how pandas writes them in a CSV file.
        return compute.ascii_capitalize(text)
    distinct = text.dictionary_encode()
    cleaned = pa.array(map(clean_cell, distinct.dictionary.to_pylist()), pa.large_string())
    return cleaned.take(distinct.indices)


def _from_text(file: Path, likeness: Likeness, first: int | None, keep_empty: bool) -> Cells:
    text = table_text(file, listing := Listing())
    above, delimiter, header = find_header(text, likeness)
    if len(header) == 1 and ends_in(file, (".tsv",)):
        delimiter = "\t"
    while header and not header[-1]:
        header.pop()
    width, rows, lines, numbers, count = len(header), [], [], [], 0
    for line, row in islice(_records(file, text, above, delimiter, strict=not first), first):
        cells = list(map(clean_cell, row))
        is_note = width > 1 and cells and cells[0].startswith("#") and not any(cells[1:])
        is_blank = not any(cells) and not (keep_empty and len(cells) >= width)
        if is_note or is_blank or (width > 1 and cells[:width] == header):
            count += is_blank and len(cells) >= width
            continue
        if len(cells) >= width and not any(cells[width:]):
            rows.append(cells[:width])
            lines.append((file, line))
            numbers.append(count)
            count += 1
        elif not first:
            advice = f"quote a cell that holds {delimiter!r}" if len(cells) > width else "is it cut short?"
            raise UserError(f"{file}, line {line}: has {len(row)} cells under {width} headings; {advice}")
    for warning in [] if first else listing.warnings:
        log.warning("%s", warning)
    columns = [pa.array([row[at] for row in rows], pa.large_string()) for at in range(width)]
    return Cells(
        file=file, header=header, columns=columns, places=lines, numbers=numbers, delimiter=delimiter
    )


def _records(
    file: Path, text: str, above: int, delimiter: str, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row below the header with the line on which it starts. A stray quote raises UserError."""
    lines = io.StringIO(text, newline=None).readlines()[above:]
    quote = None if delimiter == "\t" and _has_bare_quotes(lines) else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)
    last = 0
    try:
        for row in reader:
            yield above + last + 1, row
            last = reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{file}, line {above + last + 1}: {error}; is a quote left open? Double a quote within a cell."
        ) from None


def _has_bare_quotes(lines: list[str]) -> bool:
    """Tell whether a tab-separated file is one row a line, with quotes that are only part of its texts."""
    if len({line.count("\t") for line in lines if line.strip()}) > 1:
        return False
    try:
        return len(list(csv.reader(lines, delimiter="\t", strict=True))) < len(lines)
    except csv.Error:
        return True


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the csv module's limit on a cell's length, which a long document would pass."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)
