"""Write one HTML file with the tables, comparisons, plots and budgets."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from optdom_core.errors import UserError, file_errors

from ..flags.shared import data_dir_flag
from ..flags.table_choices import group_flag, row_flags, rows_of
from .compare import baseline_flag


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folders and rows, the file to write, and what its sections need to know."""
    row_flags(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html"
    )
    baseline_flag(parser)
    group_flag(parser)
    data_dir_flag(parser, "where the images are now, if they have moved")


def run(flags: Namespace) -> None:
    """Write the page and print its path. Only an HTML file is ever replaced."""
    from optdom.analysis.report.page import Options, write_page

    out = flags.out.expanduser()
    if out.is_dir():
        raise UserError(f"{out}: is a folder; --out takes a file, such as {out / 'report.html'}")
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: exists and is not an HTML file, so it is not replaced")
    rows, data_dir = rows_of(flags), flags.data_dir and flags.data_dir.expanduser()
    options = Options(
        baseline=flags.baseline,
        bold=flags.bold,
        group_columns=tuple(flags.group_column),
        data_dir=data_dir,
        pictures=True,
    )
    with file_errors(f"{out}: cannot be written"):
        write_page(rows, out, options)
    print(out)
