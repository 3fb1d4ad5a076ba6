"""Open the sweep in MLflow's UI, on this machine only."""

from argparse import ArgumentParser, Namespace

from optdom.analysis.tracking.links import DEFAULT_PORT
from optdom.analysis.tracking.ui import serve
from optdom_core.storage.store import Store

from ..flags.shared import runs_argument
from .log import log_now


def add_flags(parser: ArgumentParser) -> None:
    """Declare the folder, and the port of the UI."""
    runs_argument(parser)
    parser.add_argument("--port", type=int, default=DEFAULT_PORT)


def run(flags: Namespace) -> None:
    """Bring MLflow up to date, and serve its UI until the user stops it."""
    store = Store(flags.runs)
    serve(store, flags.port, lambda: log_now(store))
