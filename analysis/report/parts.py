"""What the report's template is given. None of its text is escaped yet."""

from dataclasses import dataclass, field
from pathlib import Path

from ..diagnostics.mistakes import Mistake
from ..tables.formats import Sheet


@dataclass(kw_only=True)
class Part:
    """Some sheets, plots and pictures. With a title, the reader can fold it away."""

    title: str = ""
    is_open: bool = True
    sheets: list[Sheet] = field(default_factory=list)
    plots: list[Path] = field(default_factory=list)
    # The pictures of each target.
    mistakes: dict[str, list[Mistake]] = field(default_factory=dict)
    # True if each sheet's notes begin with one sentence for each row. Those are results, and not small print.
    has_verdicts: bool = False

    def __bool__(self) -> bool:
        return bool(self.sheets or self.plots or self.mistakes)


@dataclass
class Section:
    """A heading, a note on how to read what follows, and the parts."""

    title: str
    parts: list[Part]
    note: str = ""
