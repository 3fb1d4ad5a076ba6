"""The descriptions in MLflow, whose links lead from a table to a cell and on to its selected trials."""

from collections.abc import Callable, Sequence

from optdom_core.specs import RunSpec

from .cells import Cell
from .render import entry_text, escape_markdown, markdown_table
from .selection import RULES
from .tables import build_tables, entry_of

# MLflow cuts a tag's value here.
_LONGEST = 8000


def sweep_note(cells: Sequence[Cell], link: Callable[[Cell], str | None]) -> str:
    """As much as fits: every table with links, then without, then the last tables only."""
    tables = build_tables(cells)
    files = "The Artifacts tab has every table as text, Markdown, LaTeX, CSV and JSON, and a plot."
    listed = f"{files} Each cell is a child of this run."
    choices = [
        [f"Click a number for its cell. {files}", *(markdown_table(table, link) for table in tables)],
        *([listed, *map(markdown_table, tables[start:])] for start in range(len(tables) + 1)),
    ]
    return next(note for note in map("\n\n".join, choices) if len(note) <= _LONGEST)


def cell_note(cells: Sequence[Cell], link: Callable[[RunSpec], str | None], tables: str | None) -> str:
    lines = [f"[Back to the tables]({tables})"]
    for cell in cells:
        lines += ["", f"### {RULES[cell.rule].title}: {escape_markdown(entry_text(entry_of(cell)))}", ""]
        lines += ["| Seed | Accuracy | Selected trial |", "|---|---|---|"]
        for seed, choice in cell.choices.items():
            spec = choice.record.spec
            trial = f"[draw {spec.draw}, step {choice.checkpoint.step}]({link(spec)})"
            lines.append(f"| {seed} | {cell.values[seed]:.2f} | {trial} |")
    note = "\n".join(lines)
    return note if len(note) <= _LONGEST else note[:_LONGEST].rpartition("\n")[0]
