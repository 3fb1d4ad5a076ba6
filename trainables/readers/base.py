"""The `Reader` interface, with what a reader is given (`Found`) and what it returns (`Listing`)."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from optdom_core.protocols.names import without_split

from ..files.browse import contents, within_archive
from ..files.kinds import bare_name, ends_in, plain_text
from .hints import NO_HINTS, Hints


class Example(NamedTuple):
    """One labelled image, which has not been opened yet."""

    domain: str
    label: str
    # What it is sorted by within its class: the folders below the class's own, and then the file's name.
    order: tuple[str, str]
    # Where its bytes are, and what messages call it. The two differ for a row of a Parquet file.
    path: Path
    shown: Path
    # The folder or table that gave it its label. Two spellings in one such place are two names.
    named_in: Path | None = None
    # The (heading, cell) pairs of its row, if a table lists it.
    cells: tuple[tuple[str, str], ...] = ()


@dataclass
class Listing:
    """A dataset's examples in any order, with the reasons to refuse it and the warnings to log."""

    examples: list[Example] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Found:
    """A dataset that has been located and named, but not read. Its paths may lead into an archive.

    `folder` is where it lies, or the table itself if the user named one. `parts` are the files or folders
    that `reader` reads. If each part is one domain, `domains` has them by name, in the dataset's order.
    A dataset of tables has no `domains` until its rows are read.
    """

    name: str
    folder: Path
    reader: "Reader"
    parts: Sequence[Path] = ()
    domains: dict[str, Path] = field(default_factory=dict)
    # The files of stored features that follow a domain's first one, as books_train follows books_test.
    further_files: dict[str, list[Path]] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def stored(self) -> bool:
        """Whether it holds stored features."""
        return isinstance(self.reader, FeatureReader)

    @property
    def tabular(self) -> bool:
        """Whether it is a table of features or texts."""
        return isinstance(self.reader, RowReader)

    @property
    def has_images(self) -> bool:
        """Whether it holds images."""
        return isinstance(self.reader, ImageReader)


class Reader:
    """One form in which a dataset can lie on disk. A reader keeps no state but the user's `hints`.

    To add a form, subclass `TableReader` or `FeatureReader`, and add an instance to `forms.READERS`.
    `layout` describes the form in a few words, for messages. `endings` are those of its files, in lower case.
    """

    layout: str
    endings: tuple[str, ...] = ()
    # Whether such files often lie beside a dataset of folders, or just above it, for some other purpose.
    yields_to_folders: bool = False
    hints: Hints = NO_HINTS

    def told(self, hints: Hints) -> Self:
        """Return a reader of this form that follows these hints."""
        reader = copy.copy(self)
        reader.hints = hints
        return reader

    def recognises(self, file: Path) -> bool:
        """Tell whether `file` has this form. Look at the content too, if other files share the ending."""
        return ends_in(file, self.endings)

    def parts(self, folder: Path) -> list[Path]:
        """Return the files or folders that make up the dataset in `folder`, or [] if it has another form."""
        return list(filter(self.recognises, contents(folder).files))

    def domains(self, part: Path) -> set[str]:
        """Return the names of the domains in `part`, reading no image. By default its own name is the one."""
        return {bare_name(part, self.endings)}

    def named_files(self, part: Path) -> list[Path]:
        """Return the files outside `part` that it refers to, reading no image."""
        return []

    def files_needed(self, found: Found) -> list[Path]:
        """Return the files and folders that another machine needs in order to read `found`.

        What merely lies beside the dataset, such as the archive that it was unpacked from, is left out.
        """
        in_domains = [*found.domains.values(), *chain.from_iterable(found.further_files.values())]
        own = [found.folder] if within_archive(found.folder) else in_domains or found.parts
        return [*own, *(file for part in found.parts for file in self.named_files(part))]


class ImageReader(Reader, ABC):
    """A form that holds images. `datasets.image_set` checks, labels and orders the ones that it lists."""

    @abstractmethod
    def read(self, found: Found, cache: Path) -> Listing:
        """List every image, and collect every problem instead of raising. It may unpack into `cache`."""


class FeatureReader(Reader, ABC):
    """A form that holds stored features, with one part for each domain, or for each of its splits."""

    @abstractmethod
    def read(self, part: Path) -> dict[str, np.ndarray]:
        """Return one file's `features`, `labels`, `classes` and any `prompts`, or raise UserError.

        `part` is never inside an archive. `stored_features` checks the arrays' shapes, types and values.
        """

    def domains(self, part: Path) -> set[str]:
        """Return the file's name without its ending, and without a split's name: books for books_train."""
        name = plain_text(part.stem)
        return {without_split(name) or name}

    def aligned(self, parts: Sequence[Path], features: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return each part's features with the same columns, if this form lets a file leave some out."""
        return list(features)


class RowReader(Reader):
    """A form whose parts are tables, in which each row is an example's own features or text."""


def some(names: Iterable[object], shown: int = 10) -> str:
    """Join the first `shown` names with commas for a message, and say how many more there are."""
    listed = [str(name)[:200] for name in names]
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown} more" if len(listed) > shown else "")
