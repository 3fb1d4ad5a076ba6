"""Write the trials as DomainBed's results.jsonl files, for its own scripts."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from optdom.analysis.results.domainbed_export import write_domainbed
from optdom.analysis.results.load import load_rows
from optdom.analysis.results.rows import RowTrials
from optdom.analysis.tables.formats import one_line, text_grid
from optdom_core.errors import UserError, file_errors
from optdom_core.messages import log

from ..flags.shared import runs_argument


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folder to read and the one to write."""
    runs_argument(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def _has_other_roles(row: RowTrials) -> bool:
    return bool(row.key.roles.together or row.key.roles.validation)


def run(flags: Namespace) -> None:
    """Write the runs, print each row's name in DomainBed, and warn of what DomainBed cannot show."""
    everything, out = load_rows(flags.runs), flags.out.expanduser()
    rows = [row for row in everything if row.key.is_domainbed and not _has_other_roles(row)]
    states = Counter(trial.state for row in rows for trial in row.trials.values())
    if not states["done"]:
        raise UserError(f"{flags.runs}: has no finished trial under DomainBed's protocol")
    with file_errors(f"{out}: cannot be written"):
        names = write_domainbed(rows, out)

    if others := sorted({row.key.experiment for row in everything if not row.key.is_domainbed}):
        log.warning("DomainBed has no place for these experiments, which are left out: %s", ", ".join(others))
    if others := [row.label for row in everything if _has_other_roles(row)]:
        log.warning(
            "DomainBed would pool these with its usual protocol, so they are left out: %s", "; ".join(others)
        )
    if lacking := states["missing"] + states["failed"]:
        log.warning("%d of the trials have no result, and DomainBed will not mark their cells", lacking)
    if states["pruned"]:
        log.warning(
            "%d of the trials were pruned. DomainBed's oracle takes their last line for a last checkpoint, "
            "so its oracle table may differ from optdom's",
            states["pruned"],
        )
    lines = dict.fromkeys((one_line(row.label), names[row.key]) for row in rows)
    print("\n".join(text_grid([["Row", "Name in DomainBed"], *map(list, lines)])))
    log.info("Wrote %d runs to %s", states["done"] + states["pruned"], out)
