"""Save a cell's selected model, or one trained on all domains, as one safetensors file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from optdom.analysis.selection.rules import RULES

from ..flags.cell_address import address_flags
from ..flags.shared import device_flags, runs_argument
from ..flags.table_choices import measure_flags
from .experiments import trial_kind


def add_flags(parser: ArgumentParser) -> None:
    """Declare the cell's address, the rule that picks its model, and the file to write."""
    runs_argument(parser)
    address_flags(parser)
    parser.add_argument("--all-domains", action="store_true", help="train on every domain; needs no --target")
    parser.add_argument("--seed", type=int, help="default: the first")
    parser.add_argument(
        "--selection",
        choices=RULES,
        help="what picks the draw and checkpoint; default: source, or validation-domain if there is one",
    )
    measure_flags(parser, reports=False)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--weights", type=Path, help="the backbone's weights file, if the sweep had one")
    parser.add_argument(
        "--without-backbone", action="store_true", help="leave it out: the model labels stored features only"
    )
    device_flags(parser)
    parser.epilog = (
        "After a sweep on stored features, --backbone names the encoder that made them, "
        "and --data-dir checks it against their images."
    )


def run(flags: Namespace) -> None:
    """Train the picked trial again, and write its model to --out."""
    from ..export.model import export_model

    export_model(flags, trial_kind)
