"""Tables as text, Markdown, LaTeX, CSV and JSON. Names stay text in each."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from .cells import AVERAGE, Cell
from .published import published_figure
from .selection import RULES
from .tables import Entry, Table, build_tables

JSON_FORMAT = 1
_HEADINGS = ("Algorithm", "n x draws")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's \\, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


def one_line(text: str) -> str:
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Cs") else character for character in text
    )


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", lambda found: "\\" + found[0], one_line(text))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(text)).replace("+/-", r"$\pm$")


def entry_text(entry: Entry) -> str:
    mean = "-" if entry.mean is None else f"{entry.mean:.1f}"
    return mean + ("" if entry.error is None else f" +/- {entry.error:.1f}") + entry.marks


def _grid(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    rows = [[label, budget, *map(entry_text, entries)] for label, budget, entries in table.rows]
    return [list(map(escape, row)) for row in ([*_HEADINGS, *table.columns], *rows)]


def _aligned(grid: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in grid]


def text_grid(grid: list[list[str]]) -> list[str]:
    return ["  ".join(row).rstrip() for row in _aligned(grid)]


def _text(table: Table) -> str:
    return "\n".join([one_line(table.title), "", *text_grid(_grid(table, one_line)), "", *table.notes])


def markdown_table(table: Table, link: Callable[[Cell], str | None] = lambda cell: None) -> str:
    grid = _grid(table, escape_markdown)
    for line, (_, _, entries) in zip(grid[1:], table.rows, strict=True):
        for column, entry in enumerate(entries, len(_HEADINGS)):
            if entry.cell and (address := link(entry.cell)):
                line[column] = f"[{line[column]}]({address})"
    head, *body = (f"| {' | '.join(row)} |" for row in grid)
    notes = " ".join(map(escape_markdown, table.notes))
    return "\n".join(
        [f"### {escape_markdown(table.title)}", "", head, "|---" * len(grid[0]) + "|", *body, "", notes]
    )


def _latex(table: Table) -> str:
    head, *body = (" & ".join(row) + r" \\" for row in _aligned(_grid(table, _escape_latex)))
    caption = _escape_latex(" ".join([f"{table.title}.", *table.notes]))
    opening = [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{caption}}}"]
    tabular = [
        rf"\begin{{tabular}}{{l{'c' * (len(table.columns) + 1)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
    ]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            *opening,
            *tabular,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _facts(cell: Cell) -> dict[str, Any]:
    key = cell.row.key
    paper = (published_figure(key, cell.rule) if cell.target is None else None) or (None, None)
    return {
        "dataset": key.dataset,
        "algorithm": key.algorithm,
        "target": AVERAGE if cell.target is None else cell.target,
        "selection": cell.rule,
        "mean": cell.mean,
        "stderr": cell.stderr,
        "n": len(cell.values),
        "draws": len(cell.row.draws),
        "complete": cell.complete,
        "diverged": cell.diverged,
        "backbone": key.backbone,
        "settings": key.settings_text,
        "saw_target": key.sees_target,
        "paper_mean": paper[0],
        "paper_plus_minus": paper[1],
        "row": cell.row.label,
    }


def _csv_value(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6)
    # A spreadsheet would run these as formulas.
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def _csv(cells: Sequence[Cell]) -> str:
    lines = list(map(_facts, cells))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows(
        [*map(list, lines[:1]), *([_csv_value(value) for value in line.values()] for line in lines)]
    )
    return output.getvalue()


def _seed_facts(cell: Cell, seed: int) -> dict[str, Any]:
    facts: dict[str, Any] = {"seed": seed, "accuracy": cell.values[seed]}
    if choice := cell.choices.get(seed):
        facts |= {
            "trial": choice.record.spec.id,
            "draw": choice.record.spec.draw,
            "step": choice.checkpoint.step,
        }
    return facts


def _json(cells: Sequence[Cell]) -> str:
    document = {
        "format": JSON_FORMAT,
        "mean": "target in-split accuracy in percent, over n seeds",
        "stderr": "population standard deviation over seeds / sqrt(n)",
        "selection": {cell.rule: RULES[cell.rule].meaning for cell in cells},
        "cells": [
            _facts(cell) | {"seeds": [_seed_facts(cell, seed) for seed in cell.values]} for cell in cells
        ],
    }
    return json.dumps(document, indent=1) + "\n"


def _each_table(draw: Callable[[Table], str]) -> Callable[[Sequence[Cell]], str]:
    return lambda cells: "\n\n".join(map(draw, build_tables(cells))) + "\n"


# Name: the file's ending, and the renderer.
FORMATS: dict[str, tuple[str, Callable[[Sequence[Cell]], str]]] = {
    "text": ("txt", _each_table(_text)),
    "markdown": ("md", _each_table(markdown_table)),
    "latex": ("tex", _each_table(_latex)),
    "csv": ("csv", _csv),
    "json": ("json", _json),
}


def render(cells: Sequence[Cell], format: str = "text") -> str:
    return FORMATS[format][1](cells)
