"""The command line's flags. They are public: a flag that is here stays."""

import argparse
import os
from pathlib import Path

from optdom_core import __version__
from optdom_core.rows import ROWS

SELECTIONS = ("oracle", "source", "leave-one-out")
FORMATS = ("text", "markdown", "latex", "csv", "json")


def default_out(demo: bool) -> str:
    return "runs/demo" if demo else "runs"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="optdom", description="Domain-generalisation sweeps on Ray.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"optdom {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, on_runs: bool = True) -> argparse.ArgumentParser:
        # No abbreviations: a later flag would make one ambiguous, and break a script that used it.
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if on_runs:
            added.add_argument("runs", metavar="RUNS", help="a sweep's output folder or URI")
        return added

    _sweep_flags(
        command("sweep", "Run DomainBed's grid on frozen features, and print its tables.", on_runs=False)
    )

    table = command("table", "Print the tables of an optdom or a DomainBed output folder.")
    table.add_argument(
        "--selection", nargs="+", choices=SELECTIONS, help="default: every rule that the runs allow"
    )
    table.add_argument("--format", choices=FORMATS, default="text")

    _cell_flags(command("cell", "Rerun one cell of a table, or explain it."))
    command("status", "Count trials by cell and state, and give each failure's cause.")
    command("log", "Bring MLflow up to date with the records.")
    ui = command("ui", "Open the sweep in MLflow's UI, on this machine only.")
    ui.add_argument("--port", type=int, default=5000)

    features = command(
        "features", "Extract features from images, and save them as stored features.", on_runs=False
    )
    _data_flags(features)
    features.add_argument("--out", type=Path, required=True, help="gets <dataset>/<domain>.npz")
    _compute_flags(features, trials=False)

    job = command("job", "List, follow, stop or fetch the sweeps submitted to a cluster.", on_runs=False)
    job.add_argument("action", choices=("list", "follow", "stop", "status", "fetch"))
    job.add_argument("job", nargs="?", metavar="JOB", help="default: the latest")
    job.add_argument(
        "--address", help="the dashboard's URL; default: RAY_ADDRESS, or else http://127.0.0.1:8265"
    )
    job.add_argument("--out", help="for fetch: the folder that gets the records")
    return parser


def _default_data() -> Path | None:
    """A new cluster's OPTDOM_DATA is an empty folder, and its first sweep is the demo."""
    folder = Path(name) if (name := os.environ.get("OPTDOM_DATA")) else None
    return None if folder and folder.is_dir() and not any(folder.glob("*")) else folder


def _data_flags(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data")
    data.add_argument(
        "--data-dir",
        type=Path,
        default=_default_data(),
        help="holds <dataset>/<domain>/<class>/<image> or <dataset>/<domain>.npz; default: OPTDOM_DATA",
    )
    data.add_argument(
        "--datasets", nargs="+", default=[], metavar="NAME", help="default: every benchmark there"
    )
    data.add_argument(
        "--backbone",
        help="clip-l (the default), clip-s, dino, timm:NAME, hf:NAME, or open_clip's ARCHITECTURE:TAG; "
        "with stored features, only a label",
    )
    data.add_argument("--weights", type=Path, help="a local weights file for a timm or open_clip backbone")


def _compute_flags(parser: argparse.ArgumentParser, *, trials: bool = True) -> None:
    compute = parser.add_argument_group("where it runs")
    compute.add_argument(
        "--address",
        help="local; auto or HOST:PORT to join a Ray cluster; for a sweep, http://HOST:PORT to submit it. "
        "Default: RAY_ADDRESS, or auto on the head of `ray up`, or else local",
    )
    compute.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    compute.add_argument(
        "--workers", type=int, help="the most workers at once; default: one a core, or one a GPU"
    )
    if trials:
        compute.add_argument(
            "--stack", type=int, help="the most trials in one batched model; default: 1, or 64 on a GPU"
        )
        compute.add_argument(
            "--no-mlflow", action="store_true", help="do not log; `optdom log` can do it later"
        )


def _set_flag(parser: argparse._ActionsContainer, summary: str) -> None:
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=summary)


def _sweep_flags(parser: argparse.ArgumentParser) -> None:
    _data_flags(parser)
    grid = parser.add_argument_group("the grid")
    rows = "; ".join(f"{name}: {row.summary}" for name, row in ROWS.items())
    grid.add_argument(
        "--algorithms",
        nargs="+",
        default=["probe", "base", "cad"],
        metavar="ROW",
        help=f"default: probe base cad. {rows}",
    )
    grid.add_argument("--hparams", type=int, metavar="N", help="hyperparameter draws; default: 10")
    grid.add_argument("--seeds", type=int, metavar="N", help="default: 5")
    grid.add_argument(
        "--targets", nargs="+", default=[], metavar="DOMAIN", help="default: each domain in turn"
    )
    grid.add_argument(
        "--leave-one-out", action="store_true", help="add the runs that leave-one-out selection needs"
    )
    _set_flag(grid, "fix hyperparameters for every trial; this makes separate rows")
    parser.add_argument(
        "--out", help="a folder or an object-store URI; default: runs, or runs/demo with no data"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the grid, and run nothing")
    parser.add_argument("--detach", action="store_true", help="after submitting to a cluster, return at once")
    _compute_flags(parser)


def _cell_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", help="needed if the folder has several")
    parser.add_argument("--backbone", help="needed if the folder has several")
    parser.add_argument("--algorithm", required=True)
    parser.add_argument("--target", required=True)
    _set_flag(parser, "picks among rows that differ in their settings")
    parser.add_argument("--seed", type=int, help="only this seed")
    parser.add_argument("--draw", type=int, help="only this draw")
    parser.add_argument(
        "--explain", action="store_true", help="show each seed's trial and checkpoint; run nothing"
    )
    _compute_flags(parser)
