"""The pages in MLflow, whose links lead from a table to a cell and on to its selected trials."""

from collections.abc import Callable, Sequence

from optdom_core.schema.specs import RunSpec

from ..selection.cells import Cell
from ..selection.rules import RULES
from ..tables.explain import draws_of
from ..tables.formats import entry_text, escape_markdown, markdown_table
from ..tables.layout import build_tables, entry_of

# MLflow cuts a tag's value after this many characters.
_LONGEST = 8000


def sweep_note(cells: Sequence[Cell], link: Callable[[Cell], str | None]) -> str:
    """Return the tables as Markdown, in which each number links to its cell's page."""
    hint = "Click a number for its cell. This run's artifacts hold each table in five formats, and a plot."
    return "\n\n".join([hint, *(markdown_table(table, link) for table in build_tables(cells))])


def cell_note(
    cells: Sequence[Cell],
    link: Callable[[RunSpec], str | None],
    comparison: str | None,
    tables: str | None,
) -> str:
    """Return Markdown with each rule's selected trials, and then every draw. Each links to its run.

    `comparison` is the address at which MLflow compares the cell's draws.
    """
    lines = [f"[Back to the tables]({tables})"]
    if comparison:
        lines[0] += f" | [Compare all its draws and their hyperparameters]({comparison})"
    for cell in cells:
        lines += ["", f"### {RULES[cell.rule].title}: {escape_markdown(entry_text(entry_of(cell)))}", ""]
        lines += ["| Seed | Accuracy | Selected trial |", "|---|---|---|"]
        for seed, choice in cell.choices.items():
            spec = choice.record.spec
            trial = f"[draw {spec.draw}, step {choice.checkpoint.step}]({link(spec)})"
            lines.append(f"| {seed} | {cell.values[seed]:.2f} | {trial} |")
    for cell in cells:
        lines += ["", f"### Every draw: {RULES[cell.rule].title}", ""]
        lines += ["| Seed | Draw | | Accuracy | Score | Step |", "|---" * 6 + "|"]
        for draw in draws_of(cell):
            spec = draw.spec
            number = f"[draw {spec.draw}]({address})" if (address := link(spec)) else f"draw {spec.draw}"
            texts = [str(spec.seed), number, "**selected**" * draw.selected, *draw.scores()]
            lines.append(f"| {' | '.join(texts)} |")
    return "\n".join(lines)


def shortened(note: str, artifact: str) -> str:
    """Return as many whole sections of the note as fit in a run's description, and point to the rest."""
    if len(note) <= _LONGEST:
        return note
    rest = f"\n\nThe rest is in the artifact {artifact}."
    return note[: _LONGEST - len(rest)].rpartition("\n### ")[0] + rest
