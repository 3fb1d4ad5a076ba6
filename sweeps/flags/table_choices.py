"""The flags that say what a table shows: its folders, rows, rules and metric."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from optdom.analysis.results.arranging import arranged
from optdom.analysis.results.groups import group_by
from optdom.analysis.results.load import load_rows
from optdom.analysis.results.rows import RowTrials
from optdom.analysis.selection.cells import Cell, compute_cells, default_rules
from optdom.analysis.selection.measures import Measure, suited_rows
from optdom.analysis.selection.rules import RULES
from optdom.analysis.tables.formats import FORMATS, one_line
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.protocols.metrics import ACCURACY, METRICS

from .cell_address import cell_commands

_MOST_COMMANDS = 12


def row_flags(parser: ArgumentParser) -> None:
    """Declare the folders to read, and which of their rows are shown, in what order and under what names."""
    parser.add_argument("runs", nargs="+", metavar="RUNS", help="output folders, or other programs' logs")
    for flag, value, summary in (
        ("--rows", "ROW", "only these, in this order: names as `table` prints them, or algorithms"),
        ("--rename", "OLD=NEW", "such as cad=Ours"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", default=[], metavar=value, help=summary)
    parser.add_argument("--bold", action="store_true", help="mark the best in each column")


def measure_flags(parser: ArgumentParser, *, reports: bool = True) -> None:
    """Declare the metric by which rules select, and with `reports` the one that is shown."""
    if reports:
        parser.add_argument("--metric", choices=METRICS, default=ACCURACY, help="what is shown")
    parser.add_argument("--select-by", choices=METRICS, default=ACCURACY, help="what the rules pick by")
    group_flag(parser)


def group_flag(parser: ArgumentParser) -> None:
    """Declare --group-column."""
    parser.add_argument(
        "--group-column",
        nargs="+",
        default=[],
        metavar="NAME",
        help="for worst-group: columns of the manifest or table; default: each class within each domain",
    )


def table_flags(parser: ArgumentParser) -> None:
    """Declare which tables are printed, and how."""
    row_flags(parser)
    parser.add_argument(
        "--selection", nargs="+", choices=RULES, help="default: every rule that the runs allow"
    )
    parser.add_argument("--format", choices=FORMATS, default="text")
    measure_flags(parser)


def rows_of(flags: Namespace) -> list[RowTrials]:
    """Return the rows that `row_flags` ask for."""
    return arranged(load_rows(*flags.runs), flags.rows, flags.rename)


def measure_of(flags: Namespace) -> Measure:
    """Return the measure that `measure_flags` ask for."""
    measure = Measure(getattr(flags, "metric", ACCURACY), flags.select_by, tuple(flags.group_column))
    if measure.group_columns and not (measure.reported.pools_domains or measure.selecting.pools_domains):
        raise UserError("--group-column has no use without worst-group, as --metric or --select-by")
    return measure


def cells_of(rows: Sequence[RowTrials], flags: Namespace) -> list[Cell]:
    """Return the cells that `table_flags` ask for. If none can be had, a UserError says how to get them."""
    measure, places = measure_of(flags), shlex.join(flags.runs)
    rows = suited_rows(rows, measure)
    rules = list(dict.fromkeys(flags.selection or default_rules(rows, measure)))
    for name in rules:
        check_rule(name, measure)
        if not any(map(RULES[name].allowed, rows)):
            raise UserError("{}: has no {}; add them with `sweep {}`".format(places, *RULES[name].needs))
    check_predictions(cells := compute_cells(rows, rules, measure))
    return cells


def check_rule(rule: str, measure: Measure) -> None:
    """Refuse a rule that may pick a checkpoint whose predictions were not kept, if the measure needs them."""
    if measure.needs_predictions and not RULES[rule].has_predictions:
        raise UserError(f"{rule} selection may pick any checkpoint, so it has accuracy alone")


def check_predictions(cells: Sequence[Cell]) -> None:
    """Say how to get the predictions that these cells lack. It is an error if no cell has a value."""
    if not (lacking := [cell for cell in cells if cell.lacking]):
        return
    measure = lacking[0].measure
    rows = [peers[0].row for peers in group_by(lacking, lambda cell: cell.row.key).values()]
    message = lack_of_predictions(rows, every_draw=measure.select_by != ACCURACY)
    if not any(cell.values for cell in cells):
        raise UserError(message)
    log.warning("%s", message)


def lack_of_predictions(rows: Sequence[RowTrials], *, every_draw: bool = False) -> str:
    """Return a message on these rows, which lack predictions, with the commands that give them some."""
    names = one_line(", ".join(dict.fromkeys(row.label for row in rows)))
    metrics = ", ".join(name for name in METRICS if name != ACCURACY)
    lines = [f"Trials of {names} have no predictions, and so lack {metrics}."]
    commands = cell_commands(rows, "all" if every_draw else "selected")
    if not all(any(trial.kept for trial in row.trials.values()) for row in rows):
        lines[0] += " Another program's logs cannot gain them."
    if commands:
        lines[0] += f" These commands run {'those trials' if every_draw else 'the selected ones'} again:"
        lines += commands[:_MOST_COMMANDS]
    if left := commands[_MOST_COMMANDS:]:
        lines.append(f"and the like for {len(left)} more rows")
    return "\n  ".join(lines)
