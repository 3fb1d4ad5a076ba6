"""Test each row against a baseline, paired by seed and target."""

import shlex
from argparse import ArgumentParser, Namespace

from optdom.analysis.comparisons.paired import compare
from optdom.analysis.comparisons.wording import render_comparisons
from optdom.analysis.selection.rules import RULES
from optdom_core.errors import UserError

from ..flags.table_choices import cells_of, rows_of, table_flags


def baseline_flag(parser: ArgumentParser) -> None:
    """Declare --baseline, which `optdom report` has too."""
    parser.add_argument(
        "--baseline",
        metavar="ROW",
        help="a row as `table` prints it, or an algorithm; default: probe, erm or base, or else the first",
    )


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folders, the baseline, and the tables' rules and format."""
    table_flags(parser)
    baseline_flag(parser)


def run(flags: Namespace) -> None:
    """Print the comparisons, or raise UserError if the folder has no two rows to compare."""
    cells, places = cells_of(rows_of(flags), flags), shlex.join(flags.runs)
    comparisons = compare(cells, flags.baseline) if cells else []
    for name in flags.selection or ():
        if RULES[name].needs[0] and all(one.rule != name for one in comparisons):
            lack, flag = RULES[name].needs
            raise UserError(
                f"{places}: {name} selection needs {lack}, for a row and for its baseline; "
                f"add them with `sweep {flag}`"
            )
    if not comparisons:
        raise UserError(f"{places}: has nothing to compare; that takes two DomainBed rows on one dataset")
    print(render_comparisons(comparisons, flags.format, bold=flags.bold), end="")
