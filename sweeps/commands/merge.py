"""Join output folders into one, and name any conflict between them."""

from argparse import ArgumentParser, Namespace

from optdom.analysis.tables.formats import one_line

from ..driver.merging import merge_folders


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folders to read, and the one to write."""
    parser.add_argument(
        "runs", nargs="+", metavar="RUNS", help="output folders; in a conflict the first wins"
    )
    parser.add_argument("--out", required=True, help="a new folder, or an output folder to add to")


def run(flags: Namespace) -> None:
    """Write the joined folder, and print each conflict and then the counts."""
    merged = merge_folders(flags.runs, flags.out)
    for conflict in merged.conflicts:
        print(one_line(f"Conflict: {conflict}"))
    print(
        f"{flags.out}: {merged.trials} trials, of which {merged.finished} have a result; "
        f"{len(merged.conflicts)} conflicts."
    )
