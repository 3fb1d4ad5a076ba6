"""The few sentences on which the report opens."""

from collections.abc import Iterator, Sequence

from ..comparisons.paired import Comparison, counted
from ..diagnostics.classes import Confusion
from ..results.groups import group_by
from ..selection.cells import Cell, average_cell
from ..selection.rules import RULES
from ..tables.formats import entry_text
from ..tables.layout import entry_of

_MOST_NAMED = 3


def summaries(
    cells: Sequence[Cell], comparisons: Sequence[Comparison], confusions: Sequence[Confusion]
) -> dict[str, list[str]]:
    """Return some sentences on each table, by its title. `cells` have values, and one rule for each table."""
    found = {}
    for key, table in group_by(cells, lambda cell: cell.row.key.dataset_key).items():
        rule, by_row = table[0].rule, list(group_by(table, lambda cell: cell.row.key).values())
        tests = [
            one
            for one in comparisons
            if one.dataset and (one.pair[0].key.dataset_key, one.rule) == (key, rule)
        ]
        sentences = [*_of_highest(by_row, confusions), *_of_tests(tests)]
        found[f"{table[0].row.key.heading}: {RULES[rule].title}"] = sentences
    return {title: sentences for title, sentences in found.items() if sentences}


def _of_highest(rows: list[list[Cell]], confusions: Sequence[Confusion]) -> Iterator[str]:
    """Only rows with the same targets can be ranked, so those with the most are."""
    honest = [own for own in rows if not own[0].row.key.sees_target and average_cell(own).values]
    if not honest:
        return
    targets = max(([cell.target for cell in own] for own in honest), key=len)
    rivals = [own for own in honest if [cell.target for cell in own] == targets]
    best = max(rivals, key=lambda own: average_cell(own).mean or 0)
    name, figure = best[0].row.name, entry_text(entry_of(average_cell(best)))
    where = f"on {targets[0]}" if len(targets) == 1 else f"over {len(targets)} targets"
    yield f"{name} has {'the highest' if len(rivals) > 1 else 'an'} accuracy {where}: {figure}."
    weakest = min(best, key=lambda cell: cell.mean or 0)
    if len(targets) > 1:
        yield f"Its weakest target is {weakest.target}, at {entry_text(entry_of(weakest))}."
    for confusion in (one for one in confusions if one.cell is weakest):
        for true, taken, share in confusion.commonest(1):
            yield f"Its commonest mistake there is to take {true} for {taken}, in {share:.0f}% of that class."


def _of_tests(comparisons: Sequence[Comparison]) -> Iterator[str]:
    tested = (one for one in comparisons if one.differences and not one.saw_target)
    for (baseline, verdict), peers in group_by(tested, lambda one: (one.names[1], one.verdict)).items():
        names = [f"{one.names[0]} ({one.estimate.mean:+.1f})" for one in peers]
        listed = ", ".join(names) if len(names) <= _MOST_NAMED else counted(len(names), "row")
        opening = (
            "The seeds cannot tell these from" if verdict == "undecided" else f"Significantly {verdict} than"
        )
        yield f"{opening} {baseline}: {listed}."
