"""MLflow's UI for one output folder, on loopback only."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
import webbrowser
from collections.abc import Callable

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.processes import kill_family
from optdom_core.storage.store import Store

from .location import TrackingStore

# MLflow's job runners are turned off: they serve only its language-model features, and take 2 GB.
_SERVER_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def serve(store: Store, port: int, catch_up: Callable[[], str]) -> None:
    """Print the address of the sweep's page, and serve MLflow's UI until interrupted.

    `catch_up` logs what MLflow lacks, and returns that page. If the store is already a server, only the
    address is printed. Raises UserError if the port cannot be used, or the server stops.
    """
    tracking = TrackingStore.of(store)
    if tracking.server:
        print(f"{tracking.server}/{catch_up()}")
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on port {port} ({error}); give another with --port") from None
    page, root = catch_up(), f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--backend-store-uri", tracking.uri]
    command += ["--artifacts-destination", str(tracking.home / "artifacts")]
    with (tracking.home / "server.log").open("w") as output:
        server = subprocess.Popen(
            command, env=_SERVER_ENVIRONMENT | dict(os.environ), stdout=output, stderr=subprocess.STDOUT
        )
    try:
        while server.poll() is None and not _answers(root):
            time.sleep(0.5)
        if server.poll() is None:
            print(f"{root}/{page}", flush=True)
            log.info("MLflow is up. Ctrl-C stops it.")
            # A text-mode browser would take over the terminal.
            if sys.stdout.isatty() and (sys.platform != "linux" or os.environ.get("DISPLAY")):
                webbrowser.open(f"{root}/{page}")
        server.wait()
        raise UserError(f"MLflow's server stopped; see {tracking.home / 'server.log'}")
    finally:
        kill_family(server.pid)


def _answers(root: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"{root}/health", timeout=5).close()
    except OSError:
        return False
    return True
