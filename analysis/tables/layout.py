"""Cells laid out as titled grids with notes, in no format yet."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..results.groups import Item, Key, group_by
from ..results.naming import short_names
from ..results.published import Figure, published_figure
from ..results.rows import RowKey
from ..selection.cells import Cell, standard_error
from ..selection.measures import Measure
from ..selection.rules import RULES
from .names import headings

INCOMPLETE, DIVERGED = "*", "!"
_ERROR_NOTE = "+/- is the standard error: the population standard deviation over seeds, divided by sqrt(n)."
THE_PAPER = "Ruan, Dubois and Maddison (2022)"
_PAPER_NOTE = (
    f"Paper: {THE_PAPER}, as printed. For frozen backbones its +/- is the standard "
    "deviation, not divided by sqrt(n)."
)


@dataclass(frozen=True)
class Entry:
    """A number as a table shows it, with its error, its marks and the cell behind it, if any."""

    mean: float | None = None
    error: float | None = None
    marks: str = ""
    cell: Cell | None = None
    digits: int = 1
    bold: bool = False


@dataclass(frozen=True, kw_only=True)
class Table:
    """A titled grid of entries with notes, which any format can print."""

    title: str
    columns: list[str]
    # Each row's label, its budget (seeds and draws), and an entry for each column.
    rows: list[tuple[str, str, list[Entry]]]
    notes: list[str]
    headings: tuple[str, str] = ("Algorithm", "n x draws")
    # What all the rows share, and their names leave out.
    caption: str = ""


def group_twice(
    items: Iterable[Item], outer: Callable[[Item], object], inner: Callable[[Item], Key]
) -> list[dict[Key, list[Item]]]:
    """Group the items by `outer`, and return each of those groups grouped again by `inner`."""
    return [group_by(part, inner) for part in group_by(items, outer).values()]


def build_tables(cells: Sequence[Cell], *, bold: bool = False) -> list[Table]:
    """Return a table for each dataset and rule. With several datasets, tables of averages come last.

    Other roles of the domains make other tables. With `bold`, the best entries of each column are marked.
    """
    best = best_cells(cells) if bold else set()
    by_dataset = group_twice(cells, lambda cell: cell.row.key.dataset_key, lambda cell: cell.rule)
    tables = [_dataset_table(part, best) for by_rule in by_dataset for part in by_rule.values()]
    for peers in group_by(cells, lambda cell: cell.row.key.roles).values():
        if len({cell.row.key.dataset_key for cell in peers}) > 1:
            averages = group_by((cell for cell in peers if cell.target is None), lambda cell: cell.rule)
            tables += [_averages_table(part, best) for part in averages.values()]
    return tables


def best_cells(cells: Sequence[Cell]) -> set[int]:
    """Return the `id` of each cell that is the best of its column, or equal to it as printed.

    A row that saw the target does not compete.
    """
    rivals = (cell for cell in cells if not cell.row.key.sees_target)
    columns = group_by(rivals, lambda cell: (cell.row.key.dataset_key, cell.rule, cell.target)).values()
    return {
        id(column[at])
        for column in columns
        for at in best_places([cell.mean for cell in column], column[0].measure.reported.sign)
    }


def best_places(values: Sequence[float | None], sign: int, digits: int = 1) -> list[int]:
    """Return the places of the values that are best when rounded. With a `sign` of -1, the lowest are."""
    merits = {at: sign * round(value, digits) for at, value in enumerate(values) if value is not None}
    return [at for at, merit in merits.items() if merit == max(merits.values())]


def entry_of(cell: Cell | None, best: Collection[int] = ()) -> Entry:
    """Return the cell's entry, marked if it is incomplete or trials diverged. None gives a blank entry."""
    if cell is None:
        return Entry()
    marks = DIVERGED if cell.diverged else ""
    if not cell.complete:
        marks += INCOMPLETE
        if 0 < len(cell.values) < len(cell.row.seeds):
            marks += f" (n={len(cell.values)})"
    return Entry(cell.mean, cell.stderr, marks, cell, bold=id(cell) in best)


def mean_entry(values: Collection[float], marks: str, digits: int) -> Entry:
    """Return the mean and standard error of one value for each seed. With no values, only the marks show."""
    return Entry(fmean(values) if values else None, standard_error(values), marks, digits=digits)


def merge_marks(marks: Iterable[str]) -> str:
    """Return the marks of a number that is made from others: each mark that any of them has, once."""
    joined = "".join(marks)
    return DIVERGED * (DIVERGED in joined) + INCOMPLETE * (INCOMPLETE in joined)


def _budget(cells: list[Cell]) -> str:
    return ", ".join(dict.fromkeys(f"{len(cell.row.seeds)} x {cell.row.budget}" for cell in cells))


def _title(subject: str, cell: Cell) -> str:
    rule = ", ".join([RULES[cell.rule].title, *cell.measure.words])
    return f"{', '.join([subject, *cell.row.key.role_words])}: {rule}"


def paper_figure(cell: Cell) -> Figure | None:
    """Return the published figure for the cell's row and rule. All are accuracies, selected as such."""
    return None if cell.measure.needs_predictions else published_figure(cell.row.key, cell.rule)


def _paper_notes(figures: dict[RowKey, Figure]) -> list[str]:
    """Return where the figures in the column Paper come from."""
    by_origin = group_by(figures, lambda key: figures[key].origin)
    return [
        f"Paper, for {', '.join(dict.fromkeys(key.algorithm for key in keys))}: {origin}."
        if origin
        else _PAPER_NOTE
        for origin, keys in by_origin.items()
    ]


def _dataset_table(cells: list[Cell], best: Collection[int]) -> Table:
    key = cells[0].row.key
    rows = group_by(cells, lambda cell: cell.row.key)
    paper = {row: figure for row in rows if (figure := paper_figure(rows[row][0]))}
    lines = []
    for row, row_cells in rows.items():
        by_target = {cell.target: cell for cell in row_cells}
        entries = [entry_of(by_target.get(target), best) for target in (*key.possible_targets, None)]
        if paper:
            entries.append(Entry(paper[row].mean, paper[row].plus_minus) if row in paper else Entry())
        lines.append((row_cells[0].row.name, _budget(row_cells), entries))
    backbones = ", ".join(dict.fromkeys(row.backbone for row in rows))
    return Table(
        title=_title(f"{key.dataset} ({backbones})", cells[0]),
        columns=[*headings(key.possible_targets, "domain"), "Avg", *(["Paper"] if paper else [])],
        rows=lines,
        notes=_notes(cells, best) + _paper_notes(paper),
        caption=cells[0].row.caption,
    )


def _averages_table(cells: list[Cell], best: Collection[int]) -> Table:
    datasets = list(dict.fromkeys(cell.row.key.dataset_key for cell in cells))
    names, caption = short_names([cell.row for cell in cells])
    lines, rivals = [], []
    for row_cells in group_by(cells, lambda cell: cell.row.label).values():
        by_dataset = {cell.row.key.dataset_key: cell for cell in row_cells}
        entries = [entry_of(by_dataset.get(dataset), best) for dataset in datasets]
        means = [entry.mean for entry in entries if entry.mean is not None]
        marks = merge_marks(entry.marks for entry in entries)
        overall = Entry(fmean(means), None, marks) if len(means) == len(datasets) else Entry()
        lines.append((names[row_cells[0].row.key], _budget(row_cells), [*entries, overall]))
        rivals.append(None if row_cells[0].row.key.sees_target else overall.mean)
    for at in best_places(rivals, cells[0].measure.reported.sign) if best else ():
        lines[at][2][-1] = replace(lines[at][2][-1], bold=True)
    columns = [*headings([name for name, *_ in datasets], "dataset"), "Avg"]
    title, notes = _title("Averages", cells[0]), _notes(cells, best)
    return Table(title=title, columns=columns, rows=lines, notes=notes, caption=caption)


def measure_notes(measure: Measure) -> list[str]:
    """Return the sentences that define the metric and its groups. Accuracy needs none."""
    metric, columns = measure.reported, " and ".join(measure.group_columns)
    notes = [f"{metric.title[0].upper()}{metric.title[1:]} is {metric.meaning}."] if metric.meaning else []
    if metric.pools_domains or measure.selecting.pools_domains:
        notes.append(
            f"A group is a value of {columns}." if columns else "A group is a class within a domain."
        )
    if columns and measure.selecting.pools_domains:
        notes.append("By these groups, a rule picks among the checkpoints that kept their predictions.")
    return notes


def _notes(cells: list[Cell], best: Collection[int]) -> list[str]:
    measure, rule = cells[0].measure, cells[0].rule
    notes = [
        f"Target in-split {measure.reported.title} in percent, mean over n seeds.",
        f"{RULES[rule].title}: {RULES[rule].meaning_by(measure)}.",
        *measure_notes(measure),
        _ERROR_NOTE,
    ]
    if cells[0].row.key.roles.together:
        notes.append(
            "One trial serves all the targets" + ", and their mean picks it" * (rule == "oracle") + "."
        )
    if best:
        but = ", among the rows that did not see the target" * any(cell.row.key.sees_target for cell in cells)
        notes.append(f"The best mean of each column is marked{but}. That is no test of significance.")
    if any(cell.row.key.search != "random" for cell in cells):
        notes.append(
            "optuna: TPE chose the row's draws from source-validation accuracy. Other rows draw at random."
        )
    if any(cell.row.key.search == "optuna-pruned" for cell in cells):
        notes.append("A pruned trial counts as a draw; it has no last checkpoint for the oracle to pick.")
    if combined := dict.fromkeys(cell.row.key.algorithm for cell in cells if cell.row.key.members):
        notes.append(
            f"{', '.join(combined)}: a seed's draws are combined into one model, by the sources alone."
        )
    if any(len(cell.values) == 1 for cell in cells):
        notes.append("One seed gives no error.")
    if not all(cell.complete for cell in cells):
        notes.append(f"{INCOMPLETE} incomplete: some of the row's seeds or draws have no result.")
    if any(cell.lacking for cell in cells):
        notes.append("Some trials kept no predictions, and so have accuracy alone.")
    if any(cell.undefined for cell in cells):
        notes.append("Under some seeds a split has one class only, and so no AUROC.")
    if any(cell.diverged for cell in cells):
        notes.append(f"{DIVERGED} some trials diverged, and were not selected.")
    return notes
