"""Print the tables of output folders, or of DomainBed's or SWAD's logs."""

import shlex
from argparse import ArgumentParser, Namespace

from optdom.analysis.findings.by_experiment import render_rows
from optdom.analysis.results.naming import name_within_tables
from optdom.analysis.tables.facts import experiment_of
from optdom_core.errors import UserError
from optdom_core.messages import log

from ..flags.table_choices import cells_of, measure_of, rows_of, table_flags
from .experiments import TRIAL_KINDS


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folders, and which of their tables are printed in what format."""
    table_flags(parser)
    parser.add_argument("--experiment", nargs="+", choices=TRIAL_KINDS, help="default: all")


def run(flags: Namespace) -> None:
    """Print the tables, or raise UserError if the folders lack the trials that were asked for."""
    rows, places = rows_of(flags), shlex.join(flags.runs)
    if flags.experiment:
        if not (rows := [row for row in rows if experiment_of(row.key) in flags.experiment]):
            raise UserError(f"{places}: has no {' or '.join(flags.experiment)} trials")
        name_within_tables(rows)
    if measure_of(flags).needs_predictions and not (rows := [row for row in rows if row.key.is_domainbed]):
        raise UserError(f"{places}: only frozen and end-to-end rows have --metric and --select-by")
    for row in rows:
        if row.key.is_domainbed and not row.targets:
            log.warning(
                "%s, %s: no run holds out one domain alone, so it has no cells", row.key.dataset, row.label
            )
    print(render_rows(rows, flags.format, cells_of(rows, flags), bold=flags.bold), end="")
