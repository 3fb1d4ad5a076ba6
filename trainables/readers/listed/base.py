"""What manifests, JSON Lines and lists share: each row of a text file names an image that lies beside it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from optdom_core.errors import UserError
from optdom_core.protocols.names import fold_name, is_split

from ...files.browse import contents, exists, files_below, is_folder
from ...files.find_listed import find_listed
from ...files.kinds import IMAGES, bare_name, ends_in
from ..base import Example, Found, Listing, some
from ..tables import ROLES, TableReader, cell_problem, choose_columns, matching_columns, order_of
from .wilds import REGIONS, wilds_picker

_WITHIN_A_DOMAIN = ("path", "label")


class Row(NamedTuple):
    """One line's cells as text, with the line's number for messages."""

    line: int
    path: str
    label: str
    domain: str
    # All of its cells, each with its heading.
    cells: tuple[tuple[str, str], ...] = ()


class ListedFilesReader(TableReader):
    """A form whose rows name image files. A subclass defines `rows`."""

    @abstractmethod
    def rows(self, part: Path, listing: Listing) -> Iterator[Row]:
        """Yield the rows, and add a problem to `listing` for a bad line. It may raise UserError."""

    def domains(self, part: Path) -> set[str]:
        """Return the domains that the rows name, without the cost of looking for their files."""
        return {row.domain for row in self._good_rows(part, Listing())}

    def list_table(self, part: Path, listing: Listing, cache: Path) -> None:
        """Add each good row to `listing`, and a problem with its line number for each bad one."""
        rows = list(self._good_rows(part, listing))
        paths, note = find_listed(part.parent, [row.path for row in rows])
        listing.warnings += [f"{part}: {note}"] if note else []
        for row, path in zip(rows, paths, strict=True):
            listing.examples.append(
                Example(row.domain, row.label, order_of(str(path), row.label), path, path, cells=row.cells)
            )

    def read(self, found: Found, cache: Path) -> Listing:
        """List the rows' images. Metadata should speak of every image, so any that it omits are warned of."""
        listing = super().read(found, cache)
        if listing.examples and is_folder(found.folder) and all(map(is_metadata, found.parts)):
            listed = {example.path for example in listing.examples}
            with suppress(UserError):
                images = (file for _, file in files_below(found.folder) if ends_in(file, IMAGES))
                if omitted := [file for file in images if file not in listed]:
                    listing.warnings.append(f"images without metadata are left out: {some(omitted, 3)}")
        return listing

    def _good_rows(self, part: Path, listing: Listing) -> Iterator[Row]:
        for row in self.rows(part, listing):
            if problem := cell_problem(row.path, row.label, row.domain):
                listing.problems.append(f"{part}, line {row.line}: {problem}")
            else:
                yield row


class HeadedReader(ListedFilesReader):
    """A form with headings, which say where each row's path, label and domain are."""

    # The roles that a table must have a column for. Any other is an empty cell if it has none.
    _needed: tuple[str, ...] = ROLES

    @abstractmethod
    def header(self, part: Path) -> list[str]:
        """Return the table's headings, or raise UserError."""

    def partial(self) -> Self:
        """Return a reader whose `rows` takes a table that lacks the label or the domain."""
        reader = self.told(self.hints)
        reader._needed = ("path",)
        return reader

    def within_domains(self) -> Self:
        """Return a reader for which a table without a domain column takes its folder's name for one."""
        reader = self.told(self.hints)
        reader._needed = _WITHIN_A_DOMAIN
        return reader

    def picker(self, table: Path, header: Sequence[str]) -> Callable[[Sequence[str]], list[str] | None]:
        """Return a function from each row's cells in turn to its path, label and domain, or None to skip it.

        Raise UserError if the header does not say where those are.
        """
        if picker := wilds_picker(table, header, self.hints):
            return picker
        present = matching_columns(header, self.hints)
        roles = [role for role in ROLES if role in self._needed or present[role]]
        columns = dict(zip(roles, choose_columns(table, header, self.hints, roles), strict=True))
        absent = {"domain": bare_name(table.parent) if self._needed == _WITHIN_A_DOMAIN else ""}
        return lambda cells: [
            cells[columns[role]] if role in columns else absent.get(role, "") for role in ROLES
        ]

    def named_files(self, part: Path) -> list[Path]:
        """Return the images that the rows name, and any second table that this one is read with."""
        return [*super().named_files(part), *filter(exists, [part.with_name(REGIONS)])]

    def recognises(self, file: Path) -> bool:
        """Tell whether `file` has this form's ending, and headings for a path, a label and a domain."""
        try:
            return super().recognises(file) and self.picker(file, self.header(file)) is not None
        except UserError:
            return False

    def parts(self, folder: Path) -> list[Path]:
        """Return the folder's one table, or else all that are named after splits, or else its metadata."""
        tables = super().parts(folder)
        if len(tables) == 1 or (tables and all(is_split(bare_name(file, self.endings)) for file in tables)):
            return tables
        return list(filter(is_metadata, tables))[:1]


def is_metadata(file: Path) -> bool:
    """Tell whether a file has the name that Hugging Face and WILDS give to the table of a folder's images."""
    return fold_name(file.stem) in ("metadata", "rgb_metadata")


def metadata_below(folder: Path) -> list[Path]:
    """Return the files of metadata that lie directly in the subfolders of `folder`."""
    return [file for inner in contents(folder).folders for file in contents(inner).files if is_metadata(file)]
