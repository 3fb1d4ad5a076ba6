"""What is known of a dataset's examples besides their features: labels, names and groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .domains import Domains

# A column with more different values than this is a measurement or an id, and is not kept as groups.
MOST_GROUPS = 500


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples(Domains):
    """A dataset's labels, with all that a table or a report needs in order to speak of single examples."""

    # An image's path within the dataset, or a row's number in its table. Stored features have no names.
    names: Sequence[str | int] = ()
    # For images: where each file was read, and the digest of its bytes.
    files: Sequence[str] = ()
    hashes: Sequence[str] = ()
    # The columns of a manifest or a table that can group the examples, by heading.
    columns: dict[str, "Grouping"] = field(default_factory=dict)

    def class_names(self, predicted: np.ndarray) -> tuple[str, ...]:
        """Return the classes' names, with one for each further output that a user's network predicted."""
        further = range(len(self.info.classes), int(predicted.max()) + 1)
        return *self.info.classes, *(f"(output {number})" for number in further)

    def names_of(self, rows: np.ndarray) -> list[str | int]:
        """Return these examples' names. Where there are none, each has its number within its domain."""
        if self.names:
            return [self.names[row] for row in rows]
        starts = np.array([own.start for own in self.rows.values()])
        return list((rows - starts[self.domain_numbers[rows]]).tolist())


@dataclass(frozen=True, eq=False)
class Grouping:
    """The names of some groups, and for each example the number of its group."""

    names: Sequence[str]
    numbers: np.ndarray


def groupings(columns: Iterable[tuple[str, Sequence[str]]]) -> dict[str, Grouping]:
    """Return those of the (heading, cells) columns that have few enough different values to be groups."""
    kept = {}
    for heading, cells in columns:
        if heading and len(values := set(cells)) <= min(MOST_GROUPS, len(cells) // 2):
            number = {name: at for at, name in enumerate(sorted(values))}
            kept[heading] = Grouping(list(number), np.array([number[cell] for cell in cells], np.uint16))
    return kept
