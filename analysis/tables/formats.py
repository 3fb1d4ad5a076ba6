"""Tables as text, Markdown, LaTeX, CSV and JSON. Users' names are escaped, and never become markup."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ..selection.cells import Cell
from ..selection.measures import PLAIN
from ..selection.rules import RULES
from .facts import cell_facts, seed_facts
from .latex import latex_table
from .layout import Entry, Table, best_cells, build_tables

JSON_FORMAT = 1
_LONG_FORM = ("table", "row", "column", "mean", "stderr")


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """A table whose numbers are already text. Nothing in it is escaped yet."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]
    caption: str = ""
    # The (row, column) of each marked entry. The headings are row 0.
    bold: frozenset[tuple[int, int]] = frozenset()

    @classmethod
    def of(cls, table: Table) -> Self:
        """Return the table with each entry written out as text."""
        rows = [[label, budget, *map(entry_text, entries)] for label, budget, entries in table.rows]
        bold = frozenset(
            (row, column)
            for row, (_, _, entries) in enumerate(table.rows, 1)
            for column, entry in enumerate(entries, len(table.headings))
            if entry.bold
        )
        columns = [*table.headings, *table.columns]
        return cls(
            title=table.title,
            headings=columns,
            rows=rows,
            notes=table.notes,
            caption=table.caption,
            bold=bold,
        )

    def grid(self, escape: Callable[[str], str], marked: str = "{}") -> list[list[str]]:
        """Return the headings and then the rows, escaped, and with the bold ones put into `marked`."""
        grid = [list(map(escape, row)) for row in (self.headings, *self.rows)]
        for row, column in self.bold:
            grid[row][column] = marked.format(grid[row][column])
        return grid


def one_line(text: str) -> str:
    """Replace control characters, lone surrogates and marks of writing direction with spaces.

    A mark of direction in a name would reverse the numbers printed after it.
    """
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", " ", text)


def escape_markdown(text: str) -> str:
    """Return the text on one line, with a backslash before whatever Markdown would read as markup."""
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", lambda found: "\\" + found[0], one_line(text))


def entry_text(entry: Entry) -> str:
    """Return the entry as in "55.0 +/- 3.5*", with "-" in place of a missing mean."""
    mean = "-" if entry.mean is None else f"{entry.mean:.{entry.digits}f}"
    return mean + ("" if entry.error is None else f" +/- {entry.error:.{entry.digits}f}") + entry.marks


def _terminal_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
    )


def text_grid(grid: list[list[str]]) -> list[str]:
    """Return a line for each row, padded so that the columns align in a terminal."""
    widths = [max(map(_terminal_width, column)) for column in zip(*grid, strict=True)]
    return [
        "  ".join(
            text + " " * (width - _terminal_width(text)) for text, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in grid
    ]


def _text(sheet: Sheet) -> str:
    lines = text_grid(sheet.grid(one_line, "[{}]"))
    return "\n".join(
        [
            one_line(sheet.title),
            *filter(None, [one_line(sheet.caption)]),
            "",
            *lines,
            "",
            *map(one_line, sheet.notes),
        ]
    )


def _markdown(sheet: Sheet, escaped: list[list[str]] | None = None) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in escaped or sheet.grid(escape_markdown, "**{}**"))
    rule, notes = "|---" * len(sheet.headings) + "|", " ".join(map(escape_markdown, sheet.notes))
    caption = [escape_markdown(sheet.caption), ""] if sheet.caption else []
    return "\n".join([f"### {escape_markdown(sheet.title)}", "", *caption, head, rule, *body, "", notes])


def markdown_table(table: Table, link: Callable[[Cell], str | None] = lambda cell: None) -> str:
    """Return the table in Markdown. An entry links to the address that `link` gives for its cell, if any."""
    sheet = Sheet.of(table)
    grid = sheet.grid(escape_markdown)
    for line, (_, _, entries) in zip(grid[1:], table.rows, strict=True):
        for column, entry in enumerate(entries, len(table.headings)):
            if entry.cell and (address := link(entry.cell)):
                line[column] = f"[{line[column]}]({address})"
    return _markdown(sheet, grid)


def _latex(sheet: Sheet) -> str:
    notes = list(map(one_line, sheet.notes))
    return latex_table(
        one_line(sheet.title), sheet.grid(one_line), notes, one_line(sheet.caption), sheet.bold
    )


def render_sheets(sheets: Iterable[Sheet], format: str) -> str:
    """Return the sheets one after another, as "text", "markdown" or "latex"."""
    draw: dict[str, Callable[[Sheet], str]] = {"text": _text, "markdown": _markdown, "latex": _latex}
    return "\n\n".join(map(draw[format], sheets)) + "\n"


def _csv_value(value: object) -> object:
    if isinstance(value, float):
        # Six decimals would turn a small p into 0.
        return round(value, 6 if abs(value) >= 1e-3 else 12)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts with one of these as a formula, unless a quote comes first.
    return ("'" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else "") + re.sub(
        "[\x00\r\ud800-\udfff]", " ", value
    )


def csv_text(lines: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> str:
    """Return the lines as CSV that is safe in a spreadsheet, headed by `columns` or the first line's keys."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    if heading := columns or list(*lines[:1]):
        writer.writerow(heading)
    writer.writerows(map(_csv_value, line.values()) for line in lines)
    return output.getvalue()


def json_text(document: dict[str, Any]) -> str:
    """Return the document as indented JSON, with the format's version as its first key."""
    return json.dumps({"format": JSON_FORMAT} | document, indent=1) + "\n"


def _lines(cells: Sequence[Cell], bold: bool) -> list[dict[str, Any]]:
    best = best_cells(cells) if bold else set()
    return [cell_facts(cell) | ({"best": id(cell) in best} if bold else {}) for cell in cells]


def _json(cells: Sequence[Cell], bold: bool) -> str:
    measure = cells[0].measure if cells else PLAIN
    document = {
        "mean": f"target in-split {measure.reported.title} in percent, over n seeds",
        "stderr": "population standard deviation over seeds / sqrt(n)",
        "selection": {cell.rule: RULES[cell.rule].meaning_by(measure) for cell in cells},
        "cells": [
            line | {"seeds": [seed_facts(cell, seed) for seed in cell.values]}
            for cell, line in zip(cells, _lines(cells, bold), strict=True)
        ],
    }
    return json_text(document)


# Each format's file ending.
FORMATS = {"text": "txt", "markdown": "md", "latex": "tex", "csv": "csv", "json": "json"}


def render(cells: Sequence[Cell], format: str = "text", *, bold: bool = False) -> str:
    """Return the cells' tables in one of `FORMATS`. With `bold`, the best of each column is marked."""
    if format == "csv":
        return csv_text(_lines(cells, bold))
    return _json(cells, bold) if format == "json" else render_tables(build_tables(cells, bold=bold), format)


def _finite(value: float | None) -> float | None:
    """Return None in place of infinity or NaN, which JSON cannot hold."""
    return value if value is not None and math.isfinite(value) else None


def render_tables(tables: Sequence[Table], format: str = "text") -> str:
    """Return laid-out tables in one of `FORMATS`. CSV and JSON get a line for each entry."""
    if format not in ("csv", "json"):
        return render_sheets(map(Sheet.of, tables), format)
    number = _finite if format == "json" else lambda value: value
    values = [
        (table.title, label, column, number(entry.mean), number(entry.error))
        for table in tables
        for label, _, entries in table.rows
        for column, entry in zip(table.columns, entries, strict=True)
    ]
    lines = [dict(zip(_LONG_FORM, line, strict=True)) for line in values]
    if format == "csv":
        return csv_text(lines, _LONG_FORM)
    return json_text({"notes": {table.title: table.notes for table in tables}, "entries": lines})
