"""Parquet as Hugging Face writes it: an image's bytes, a label and a domain in each row."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from optdom_core.errors import UserError

from ..files.browse import exists, on_disk, subfolders, within_archive
from ..files.find_listed import find_listed
from ..files.kinds import plain_text, stand_in
from ..files.progress import progress
from ..files.unpack_cache import check_limits, unpacked_once
from .base import Example, Listing
from .hints import Hints
from .tables import TableReader, cell_problem, choose_columns, order_of

_USUAL_FOLDERS = ("data", "default", "train", "validation", "val", "test")
_ROWS_A_FOLDER = 1000


class ParquetReader(TableReader):
    """Reads Parquet files whose rows hold an image's bytes or its path, with a label and a domain."""

    layout = "Parquet files"
    endings = (".parquet",)

    def parts(self, folder: Path) -> list[Path]:
        """Return the files in `folder`, or else those in data/ or in the hub's own default/<split>/."""
        return super().parts(folder) or [
            file for inner in subfolders(folder) if inner.name in _USUAL_FOLDERS for file in self.parts(inner)
        ]

    def domains(self, part: Path) -> set[str]:
        """Return the names in the domain column. Raise UserError if the file is bad or inside an archive."""
        with _opened(part, part, self.hints) as (table, (_, _, domain)):
            return set(filter(None, names_in(part, table, domain)))

    def named_files(self, part: Path) -> list[Path]:
        """Return the existing files that the rows name, or [] for a table inside an archive."""
        if within_archive(part):
            return []
        with _opened(part, part, self.hints) as (table, (image, _, _)):
            names, holds_bytes = _file_names(table, image), bool(_bytes_column(part, table, image))
        paths, _ = find_listed(part.parent, list(filter(None, names)), may_move=not holds_bytes)
        return list(filter(exists, paths))

    def list_table(self, part: Path, listing: Listing, cache: Path) -> None:
        """Add each labelled row to `listing`. Images that the file holds are unpacked into `cache` once."""
        (plain,) = on_disk([part], cache)
        with _opened(part, plain, self.hints) as (table, (image, label_column, domain_column)):
            labels, domains = names_in(part, table, label_column), names_in(part, table, domain_column)
            names, folder = _file_names(table, image), None
            columns = _plain_columns(part, table)
            if column := _bytes_column(part, table, image):
                size = sum(table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups))
                check_limits(part, size=size, packed=plain.stat().st_size)
                fill = partial(_write_images, plain, table, column, names)
                folder = unpacked_once(plain, size, fill, cache)
        paths, note = find_listed(part.parent, names, may_move=not folder)
        listing.warnings += [f"{part}: {note}"] if note else []
        if count := labels.count(None):
            listing.warnings.append(f"{part}: {count} rows are marked as unlabelled (-1), and are left out")
        for row, (name, label, domain) in enumerate(zip(names, labels, domains, strict=True)):
            if label is None:
                continue
            if problem := cell_problem(name or ("unnamed" if folder else ""), label, domain or ""):
                listing.problems.append(f"{part}, row {row}: {problem}")
                continue
            # A row without a file name is ordered by its place in the Parquet files.
            order = order_of(name, label) if name else ("", f"{part.parent.name}/{part.name}/{row:09}")
            if folder and (not name or (folder / _place(row, name)).exists()):
                path = folder / _place(row, name)
                shown = part / (f"row {row} ({order[1]})" if name else f"row {row}")
            else:
                path = shown = paths[row]
            cells = tuple((heading, values[row] or "") for heading, values in columns.items())
            listing.examples.append(Example(domain or "", label, order, path, shown, cells=cells))


@contextmanager
def _opened(shown: Path, file: Path, hints: Hints) -> Iterator[tuple[Any, list[str]]]:
    """Give the open table and the names of its image, label and domain columns. Errors name `shown`."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with file.open("rb") as stream:
            if cause := stand_in(stream.read(1024)):
                raise UserError(f"{shown}: {cause}")
            table = parquet.ParquetFile(stream, page_checksum_verification=True)
            check_limits(shown, files=table.metadata.num_rows)
            header = table.schema_arrow.names
            # If there is a column `image`, which may hold bytes, it wins over a column `path`.
            hidden = "path" if "image" in header and not hints.path_column else None
            usable = ["" if name == hidden else name for name in header]
            yield table, [header[at] for at in choose_columns(shown, usable, hints)]
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        raise UserError(f"{shown}: cannot be read as Parquet: {error}") from None


def names_in(file: Path, table: Any, column: str) -> list[str | None]:
    """Return each row's value as text: empty if it has none, and None for Hugging Face's -1 (unlabelled)."""
    values = table.read([column]).column(0).to_pylist()
    try:
        described = json.loads(table.schema_arrow.metadata[b"huggingface"])
        known = list(described["info"]["features"][column]["names"])
    except (TypeError, KeyError, ValueError):
        known = []

    def name(value: object) -> str | None:
        if isinstance(value, float):
            # pandas stores whole numbers as floats once one is missing.
            value = None if value != value else int(value) if value.is_integer() else value
        if isinstance(value, int) and known:
            if not -1 <= value < len(known):
                raise UserError(f"{file}: `{column}` holds {value}, but has {len(known)} names")
            value = known[value] if value >= 0 else None
            return value if value is None else plain_text(str(value).strip())
        text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
        return plain_text(text.strip())

    try:
        spelt = {value: name(value) for value in set(values)}
    except TypeError:
        raise UserError(f"{file}: `{column}` must hold one name or number in each row") from None
    return [spelt[value] for value in values]


def _plain_columns(file: Path, table: Any) -> dict[str, list[str | None]]:
    """Return the columns that hold one name or number a row. A bad one is only left out."""
    columns = {}
    for field in table.schema_arrow:
        if not field.type.num_fields and "binary" not in str(field.type):
            with suppress(UserError):
                columns[field.name] = names_in(file, table, field.name)
    return columns


def _bytes_column(file: Path, table: Any, image: str) -> str | None:
    """Return the column that holds the images' bytes, or None if `image` holds paths."""
    import pyarrow as pa

    kind = table.schema_arrow.field(image).type
    if pa.types.is_struct(kind) and "bytes" in [field.name for field in kind]:
        return f"{image}.bytes"
    if "binary" in str(kind) and not kind.num_fields:
        return image
    if "string" in str(kind) and not kind.num_fields:
        return None
    raise UserError(f"{file}: `{image}` must hold the bytes or the paths of image files, not {kind}")


def _file_names(table: Any, image: str) -> list[str]:
    """Return each row's file name, from the first column that gives one, or an empty name."""
    texts = [column.path for column in table.schema if column.logical_type.type == "STRING"]
    names = [""] * table.metadata.num_rows
    for column in (image, "image_path", "path", "file_name", "filename", f"{image}.path"):
        if column in texts:
            values = table.read([column]).flatten().column(0).to_pylist()
            names = [name or value or "" for name, value in zip(names, values, strict=True)]
    return names


def _place(row: int, name: str) -> str:
    """Return where a row's image is unpacked. No name can lead out of the folder."""
    return f"{row // _ROWS_A_FOLDER}/{row}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name[-100:])}"


def _write_images(file: Path, table: Any, column: str, names: list[str], folder: Path) -> None:
    row, written, packed = 0, 0, file.stat().st_size
    with progress("Unpacking", len(names)) as advance:
        for batch in table.iter_batches(batch_size=64, columns=[column]):
            for cell in batch.column(0).to_pylist():
                if not row % _ROWS_A_FOLDER:
                    (folder / _place(row, names[row])).parent.mkdir()
                if (content := cell["bytes"] if isinstance(cell, dict) else cell) is not None:
                    # Parquet stores a repeated value once, so its footer's sizes do not bound this one.
                    check_limits(file, size=(written := written + len(content)), packed=packed)
                    (folder / _place(row, names[row])).write_bytes(content)
                row += 1
            advance(len(batch))
