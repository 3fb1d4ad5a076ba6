"""What keeping its predictions adds to a trial's time, and how much room they take.

    python benchmarks/predictions.py FEATURES

Every step that exists for the predictions is timed within the trial itself, so the share is free of the
noise between two runs. It includes scoring the examples, which a trial would need anyway.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from common import load_pacs
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.devices import Resident
from optdom.trainables.training import loop
from optdom.trainables.trials import frozen_probes
from optdom.trainables.trials.frozen import run_trials
from optdom_core.probes.linear import LinearProbe
from optdom_core.schema.domains import Domains
from optdom_core.schema.records import Record
from optdom_core.storage.predictions import predictions_name
from optdom_core.storage.store import Store

STEPS = [
    (LinearProbe, "calibrated"),
    (LinearProbe, "predictions"),
    (frozen_probes, "as_kept"),
    (Domains, "score"),
    (loop, "thinned"),
]


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    """Return the function, which now adds the time of each call to `seconds`."""

    def call(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - started)
        return result

    return call


def send_and_write(record: Record, store: Store) -> None:
    """Do what a worker and the driver do with a record."""
    store.write_record(Record.from_message(json.loads(json.dumps(record.to_message()))))


def main(features: Path) -> None:
    """Print a line for the default trial of each row, as a mean over the targets."""
    data = load_pacs(features)
    for row in ("probe", "cad"):
        specs, sizes = Grid(algorithms=(row,), draws=1, seeds=1).expand([data.info]), []
        added: list[float] = []
        with ExitStack() as stack:
            store, started = Store(stack.enter_context(tempfile.TemporaryDirectory())), time.perf_counter()
            for owner, name in STEPS:
                stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), added)))
            for spec in specs:
                (record,) = run_trials([spec], Resident(data))
                timed(send_and_write, added)(record, store)
                sizes.append(Path(store.location, predictions_name(record)).stat().st_size / len(data.labels))
            whole = time.perf_counter() - started
        print(
            f"{row}: {whole / len(specs):.2f} s a trial, to which predictions add "
            f"{sum(added) / (whole - sum(added)):.1%}; "
            f"{min(sizes):.1f} to {max(sizes):.1f} bytes an example"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
