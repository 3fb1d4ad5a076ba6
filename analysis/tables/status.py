"""What is done and what is left, cell by cell."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from optdom_core.schema.specs import RunSpec

from ..results.rows import RowTrials, Trial
from .formats import one_line, text_grid

_STATES = ("done", "running", "failed", "diverged", "missing")


def status_report(
    rows: Sequence[RowTrials],
    running: Collection[str],
    logs: Mapping[str, str],
    rerun: Callable[[RunSpec], str],
) -> str:
    """Return a table that counts each cell's trials by state, and a rerun command for each failure.

    `running` holds the ids of the trials that are running now, and `logs` the place of each trial's output,
    by id. Pruned trials count as done.
    """

    def state(trial: Trial) -> str:
        return "running" if trial.spec.id in running else trial.state.replace("pruned", "done")

    grid = [["Dataset", "Algorithm", "Held out", *_STATES]]
    total: Counter[str] = Counter()
    failures = []
    for row in rows:
        cells: dict[tuple[str, ...], Counter[str]] = {}
        held_out_names = {trial.spec.held_out: trial.spec.held_out_name for trial in row.trials.values()}
        for trial in row.trials.values():
            cells.setdefault(trial.spec.held_out, Counter())[state(trial)] += 1
            if trial.record and state(trial) in ("failed", "diverged"):
                failures.append(one_line(f"{trial.spec.name} {trial.state}: {trial.record.cause}"))
                failures.append(f"  {rerun(trial.spec)}")
                if trial.spec.id in logs:
                    failures.append(f"  Its output: {logs[trial.spec.id]}")
        for held_out in sorted(cells, key=lambda domains: (len(domains), domains)):
            names = row.key.dataset, row.label, held_out_names[held_out]
            grid.append([*map(one_line, names), *(str(cells[held_out][name]) for name in _STATES)])
            total += cells[held_out]
    grid.append(["Total", "", "", *(str(total[name]) for name in _STATES)])
    return "\n".join([*text_grid(grid), *([""] if failures else []), *failures])
