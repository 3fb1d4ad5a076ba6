"""What the report's plots share: saving a figure, and a look for each row."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .labels import plain_text, plot_text

_DPI, _MOST_PIXELS = 110, 16_000


@contextmanager
def saved_figure(path: Path, size: tuple[float, float], names: Iterable[str]) -> Iterator[Figure]:
    """Yield a figure of this size in inches, whose fonts cover `names`, and then save it."""
    with plain_text(names), warnings.catch_warnings():
        # Older versions warn that they cannot shape some scripts; the tables have the name as it is.
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield (figure := Figure(figsize=size, layout="constrained"))
        figure.savefig(path, dpi=min(_DPI, _MOST_PIXELS / max(size)))


def look(number: int) -> dict[str, Any]:
    """Return the colour and the marker of a plot's row."""
    return {"color": f"C{number % 10}", "marker": "os^Dv"[number // 10 % 5]}


def text_lines(labels: Iterable[str]) -> int:
    """Return the number of lines that these labels take in a plot."""
    return sum(plot_text(label).count("\n") + 1 for label in labels)
