"""Users' names beside ours: a domain called `avg` must not be taken for the average."""

from collections.abc import Callable, Sequence

# The `target` or `dataset` of an average in CSV, JSON and DataFrames.
AVERAGE = "avg"
# Each of these stands beside domains or datasets in some table. One list keeps a name alike in them all.
_HEADINGS = {
    "Algorithm",
    "n x draws",
    "Avg",
    "Paper",
    "Baseline",
    "n",
    "95% interval",
    "With examples",
    "p",
    "Holm p",
    "Verdict",
}


def _apart(names: Sequence[str], kind: str, is_ours: Callable[[str], bool]) -> list[str]:
    shown: list[str] = []
    for name in names:
        text = name
        while is_ours(text) or text in shown or (text != name and text in names):
            text += f" ({kind})"
        shown.append(text)
    return shown


def headings(names: Sequence[str], kind: str) -> list[str]:
    """Return a distinct heading for each name. One that is ours too gets its kind, as "Avg (domain)"."""
    return _apart(names, kind, lambda text: text in _HEADINGS or text.casefold() == AVERAGE)


def field_value(name: str | None, names: Sequence[str], kind: str) -> str:
    """Return `AVERAGE` for None, and for one of `names` a value that is neither that nor another's."""
    return AVERAGE if name is None else _apart(names, kind, AVERAGE.__eq__)[names.index(name)]
