"""Set rows aside, so that no table shows them, or bring them back. No trial is deleted."""

import shlex
from argparse import ArgumentParser, Namespace

from optdom.analysis.results.arranging import unknown_row
from optdom.analysis.results.dropped import drop, dropped_ids, restore
from optdom.analysis.results.load import group_rows, is_logs, load_trials
from optdom.analysis.results.naming import name_within_tables, rows_named
from optdom.analysis.results.rows import RowTrials
from optdom.analysis.tables.formats import one_line
from optdom_core.errors import UserError, unknown_name
from optdom_core.messages import log
from optdom_core.protocols.names import names_meant
from optdom_core.storage.store import Store

from ..flags.shared import runs_argument


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folder, the rows, and --undo."""
    runs_argument(parser)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a name as `table` or `status` prints it")
    parser.add_argument("--dataset", help="only on this dataset; default: on all")
    parser.add_argument("--undo", action="store_true", help="bring these rows back, or with no ROW all")


def run(flags: Namespace) -> None:
    """Set the rows aside or bring them back, and print each. Nothing changes if any name is unclear."""
    if is_logs(flags.runs):
        raise UserError(f"{flags.runs}: holds another program's logs, which are only read; pick with --rows")
    if not (flags.rows or flags.undo):
        raise UserError("name a row to set aside, or give --undo")
    store = Store(flags.runs)
    everything, dropped = group_rows(load_trials(store)), dropped_ids(store)
    rows = [row for row in everything if (row.key.id in dropped) == flags.undo]
    # A table names its rows among those that it shows, so those names must be known too.
    name_within_tables(rows)
    if not rows:
        raise UserError(f"{flags.runs}: {'no' if flags.undo else 'every'} row is set aside")
    if flags.dataset:
        datasets = dict.fromkeys(row.key.dataset for row in rows)
        if not (meant := names_meant(flags.dataset, datasets)):
            raise unknown_name("dataset", flags.dataset, datasets)
        rows = [row for row in rows if row.key.dataset in meant]
    for row in [row for name in flags.rows for row in _one_row(rows, name)] if flags.rows else rows:
        (restore if flags.undo else drop)(store, row)
        print(one_line(f"{'Brought back' if flags.undo else 'Set aside'}: {row.key.dataset} {row.label}"))
    if not flags.undo:
        log.info("To bring rows back: optdom drop %s --undo [ROW]", shlex.quote(flags.runs))


def _one_row(rows: list[RowTrials], name: str) -> list[RowTrials]:
    """Return the row of this name on each dataset that has it."""
    if not (named := rows_named(rows, name)):
        raise unknown_row(rows, name)
    if len(labels := dict.fromkeys(row.label for row in named)) > 1:
        raise UserError(f"{name!r} fits several rows. Choose from: {', '.join(map(repr, labels))}")
    return named
