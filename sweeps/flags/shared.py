"""The flags that several commands share. They are public: a flag that is here stays."""

import argparse
import os
from pathlib import Path


def runs_argument(parser: argparse.ArgumentParser) -> None:
    """Declare RUNS, the output folder that a command reads."""
    parser.add_argument("runs", metavar="RUNS", help="a sweep's output folder or URI")


def data_dir_flag(parser: argparse._ActionsContainer, summary: str, *, may_be_empty: bool = True) -> None:
    """Declare --data-dir. It defaults to OPTDOM_DATA, but to an empty folder only if `may_be_empty`."""
    folder = Path(name) if (name := os.environ.get("OPTDOM_DATA")) else None
    if folder and not may_be_empty and folder.is_dir() and not any(folder.glob("*")):
        folder = None
    parser.add_argument("--data-dir", type=Path, default=folder, help=f"{summary}; default: OPTDOM_DATA")


_FROZEN_BACKBONES = (
    "clip-l (the default), clip-s, dino, timm:NAME, hf:NAME, open_clip's ARCHITECTURE:TAG, tuned:FILE, or "
    "your own as FILE.py:OBJECT; with stored features, only a label"
)


def data_flags(parser: argparse.ArgumentParser, backbones: str = _FROZEN_BACKBONES) -> None:
    """Declare the flags that name the data and its backbone. `backbones` is the help of --backbone."""
    data = parser.add_argument_group("data")
    summary = "a dataset (a folder, table or archive), or a folder of datasets"
    # A new cluster's OPTDOM_DATA is an empty folder, and its first sweep should be the demo.
    data_dir_flag(data, summary, may_be_empty=False)
    data.add_argument(
        "--datasets",
        nargs="+",
        default=[],
        metavar="NAME",
        help="names or paths; default: every benchmark there",
    )
    data.add_argument("--backbone", help=backbones)
    data.add_argument(
        "--weights",
        type=Path,
        help="a checkpoint for a timm or open_clip backbone; FILE:KEY chooses a network in it",
    )
    data.add_argument(
        "--skip-unreadable", action="store_true", help="leave out files that are not images, and count them"
    )
    hint_flags(parser)


def hint_flags(parser: argparse.ArgumentParser) -> None:
    """Declare the flags that settle what a dataset's files leave open. Each is a field of `Hints`."""
    hints = parser.add_argument_group("how the data is read")
    for role, held in (("label", "class"), ("domain", "domain"), ("path", "image")):
        hints.add_argument(
            f"--{role}-column", metavar="NAME", help=f"the table's column of each row's {held}"
        )
    hints.add_argument(
        "--levels",
        metavar="A/B",
        help="what each level of folders is, such as split/domain/class or class/domain; "
        "none, to go by the tables or lists beside them",
    )
    hints.add_argument(
        "--class-names", type=Path, metavar="FILE", help="names for numbered classes, one on each line"
    )
    columns = parser.add_argument_group("a table of features or texts")
    for kind, effect in (
        ("drop", "leave out"),
        ("number", "read as numbers"),
        ("category", "read as categories"),
    ):
        columns.add_argument(f"--{kind}-columns", nargs="+", metavar="NAME", help=f"the columns to {effect}")
    cell_flags(columns)


def cell_flags(parser: argparse._ActionsContainer) -> None:
    """Declare the hints that a table needs even when a model only labels its rows."""
    parser.add_argument("--text-column", metavar="NAME", help="the column of the texts to encode")
    parser.add_argument("--missing", nargs="+", metavar="VALUE", help="marks of a missing value, such as -9")
    parser.add_argument(
        "--decimal", choices=("point", "comma"), help="the decimal mark; the other may then group thousands"
    )


def cluster_flag(parser: argparse._ActionsContainer) -> None:
    """Declare --cluster, which names a cluster by its file."""
    parser.add_argument(
        "--cluster",
        type=Path,
        metavar="FILE",
        help="the cluster of this file; default: the one that `ray up` has started from this checkout",
    )


def device_flags(parser: argparse._ActionsContainer) -> None:
    """Declare --device and --precision."""
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="of the encoder's multiplications; auto takes bfloat16 where the hardware has it, "
        "and for a rerun the record's",
    )


def compute_flags(parser: argparse.ArgumentParser, *, trials: bool = True) -> None:
    """Declare the flags that say where work runs. Without `trials`, only those that extraction needs."""
    compute = parser.add_argument_group("where it runs")
    place = compute.add_mutually_exclusive_group()
    place.add_argument(
        "--address",
        help="local; auto or HOST:PORT to join a Ray cluster; for a sweep, http://HOST:PORT to submit it. "
        "Default: RAY_ADDRESS, or auto on the head of `ray up`",
    )
    if trials:
        cluster_flag(place)
        place.add_argument("--local", action="store_true", help="run on this machine, even with a cluster up")
    device_flags(compute)
    compute.add_argument(
        "--workers", type=int, help="the most workers at once; default: one a core, or one a GPU"
    )
    if trials:
        compute.add_argument(
            "--stack", type=int, help="the most trials in one batched model; default: 1, or 64 on a GPU"
        )
        compute.add_argument(
            "--workers-per-trial", type=int, default=1, metavar="N", help="for trials on images or shards"
        )
        compute.add_argument(
            "--checkpoint-dir",
            default=os.environ.get("OPTDOM_CHECKPOINTS"),
            metavar="FOLDER",
            help="where such trials keep their state: a folder on the driver's machine, or a URI. "
            "Default: OPTDOM_CHECKPOINTS, or else checkpoints/ in the output folder",
        )
        compute.add_argument(
            "--trial-timeout",
            type=int,
            metavar="SECONDS",
            help="give up a trial that runs for longer, and say where it was; default: no limit",
        )
        compute.add_argument(
            "--no-mlflow", action="store_true", help="do not log; `optdom log` can do it later"
        )


def set_flag(parser: argparse._ActionsContainer, summary: str) -> None:
    """Declare --set, with this help."""
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=summary)


def steps_flag(parser: argparse._ActionsContainer) -> None:
    """Declare --steps, which ends a trial early when it is only tried."""
    parser.add_argument(
        "--steps", type=int, metavar="N", help="stop a tried trial after N steps, and score it"
    )


def run_flags(parser: argparse.ArgumentParser) -> None:
    """Declare what every experiment has: its output folder, its file of flags, and where it runs."""
    parser.add_argument("--out", help="a folder or an object-store URI; default: runs")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML or TOML file of these flags")
    parser.add_argument("--dry-run", action="store_true", help="print the grid, and run nothing")
    parser.add_argument("--detach", action="store_true", help="after submitting to a cluster, return at once")
    parser.set_defaults(default_out="runs")
    compute_flags(parser)


def has_no_data(flags: argparse.Namespace) -> bool:
    """Return whether the command was given no data, and so is the demo."""
    return flags.data_dir is None and not getattr(flags, "datasets", None)


def out_of(flags: argparse.Namespace) -> str:
    """Return the sweep's output folder. The demo has one of its own, so that it never joins real results."""
    return flags.out or ("runs/demo" if has_no_data(flags) else flags.default_out)


def role_flags(parser: argparse._ActionsContainer) -> None:
    """Declare the flags that give the domains other roles than DomainBed's, or name a cell that has those."""
    parser.add_argument(
        "--sources",
        nargs="+",
        default=[],
        metavar="DOMAIN",
        help="the only domains to train on; all others are targets",
    )
    parser.add_argument(
        "--validation-domain",
        metavar="DOMAIN",
        help="a domain that selects, and is neither trained on nor tested",
    )
    parser.add_argument(
        "--holdout-fraction",
        type=float,
        metavar="F",
        help="the out-split's share of each domain; usually 0.2",
    )


def grid_flags(parser: argparse.ArgumentParser, algorithms: tuple[str, ...]) -> None:
    """Declare the flags of DomainBed's grid, frozen or end to end. `algorithms` are the default rows."""
    grid = parser.add_argument_group("the grid")
    grid.add_argument(
        "--algorithms",
        nargs="+",
        default=list(algorithms),
        metavar="ROW",
        help=f"names from `optdom list`, or your own as FILE.py:OBJECT; default: {' '.join(algorithms)}",
    )
    grid.add_argument("--hparams", type=int, metavar="N", help="hyperparameter draws; default: 10")
    grid.add_argument("--seeds", type=int, metavar="N", help="default: 5")
    grid.add_argument(
        "--targets",
        nargs="+",
        default=[],
        metavar="DOMAIN",
        help="default: each domain in turn; a+b holds out both together",
    )
    role_flags(grid)
    grid.add_argument(
        "--leave-one-out", action="store_true", help="add the runs that leave-one-out selection needs"
    )
    grid.add_argument(
        "--search",
        choices=("random", "optuna"),
        default="random",
        help="DomainBed's random draws (the default), or Optuna's TPE on source-validation accuracy",
    )
    grid.add_argument("--prune", action="store_true", help="with optuna: stop trials that trail the median")
    set_flag(grid, "fix hyperparameters; a list such as lmbda=0.1,1 makes a row for each value")
