"""`optdom cell`: finding one cell of a table, and running it again from the output folder alone."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from optdom.analysis.results import RowTrials, group_rows, load_trials
from optdom.trainables.worker import Worker
from optdom_core.benchmarks import benchmark_named, fold_name
from optdom_core.domains import DomainSet
from optdom_core.errors import UserError, unknown_name
from optdom_core.records import Record
from optdom_core.snapshots import load_features, load_prompts
from optdom_core.specs import PROTOCOL, RunSpec, Value
from optdom_core.store import Store

from .execution import execute
from .lease import exclusive
from .placement import Compute, ray_session
from .reporting import Reporter

log = logging.getLogger("optdom")


@dataclass(frozen=True, kw_only=True)
class CellAddress:
    """What may be left out is needed only where the folder has several."""

    algorithm: str
    target: str
    dataset: str | None = None
    backbone: str | None = None
    settings: dict[str, Value] = field(default_factory=dict)
    seed: int | None = None
    draw: int | None = None

    def find(self, rows: Sequence[RowTrials]) -> tuple[RowTrials, str]:
        benchmark = benchmark_named(self.dataset or "")
        rows = _narrow(
            rows, "dataset", benchmark.name if benchmark else self.dataset, lambda row: row.key.dataset
        )
        rows = _narrow(rows, "algorithm", self.algorithm, lambda row: row.key.algorithm)
        rows = _narrow(rows, "backbone", self.backbone, lambda row: row.key.backbone)
        exact = [row for row in rows if dict(row.key.settings) == self.settings]
        matches = exact or [row for row in rows if dict(row.key.settings).items() >= self.settings.items()]
        if len(matches) != 1:
            choices = "; ".join(f"{row.key.dataset} ({row.key.backbone}) {row.label}" for row in rows)
            raise UserError(
                f"{len(matches)} rows match. Pick one with --dataset, --backbone or --set: {choices}"
            )
        targets = {fold_name(target): target for target in matches[0].targets}
        if fold_name(self.target) not in targets:
            raise unknown_name("target", self.target, targets.values())
        return matches[0], targets[fold_name(self.target)]

    def keeps(self, spec: RunSpec) -> bool:
        return self.seed in (None, spec.seed) and self.draw in (None, spec.draw)


def _narrow(
    rows: Sequence[RowTrials], kind: str, name: str | None, of: Callable[[RowTrials], str]
) -> list[RowTrials]:
    if kept := [row for row in rows if name is None or fold_name(of(row)) == fold_name(name)]:
        return kept
    raise unknown_name(kind, str(name), dict.fromkeys(map(of, rows)))


def rerun_cell(
    location: str, address: CellAddress, compute: Compute, *, mlflow: bool, worker: type[Worker] = Worker
) -> None:
    # Read before the lock is taken, which would create a folder that was misspelt.
    row, target = address.find(group_rows(load_trials(Store(location, quiet=True))))
    specs = [trial.spec for trial in row.cell_trials(target) if address.keeps(trial.spec)]
    if not specs:
        raise UserError(f"the cell has no such trial; its seeds are {row.seeds}, and its draws {row.draws}")
    if row.key.protocol != PROTOCOL:
        raise UserError(
            f"the cell was run under protocol {row.key.protocol}, and this optdom runs {PROTOCOL}"
        )

    store = Store(location, repair=True)
    with exclusive(store) as lease:
        data = _own_features(store, specs[0])
        pairs: list[tuple[Record | None, Record]] = []
        with Reporter(store, mlflow=mlflow) as reporter:

            def save(record: Record) -> None:
                pairs.append((store.read_record(record.spec.id), record))
                reporter.save(record)

            with ray_session(compute) as placement:
                execute(specs, lambda _: data, compute, placement, lease, save=save, worker=worker)
            print(_verdict(pairs), end="\n\n")
            reporter.finish({row.key.dataset})


def _own_features(store: Store, spec: RunSpec) -> DomainSet:
    data = load_features(store, spec.data)
    prompts = load_prompts(store, str(spec.hparams["prompts"])) if "prompts" in spec.hparams else None
    if data is None or ("prompts" in spec.hparams and prompts is None):
        raise UserError(
            f"{store.location}/features lacks {spec.dataset}'s features. "
            "Run the sweep's command again to restore them."
        )
    return replace(data, prompts=prompts)


def _verdict(pairs: list[tuple[Record | None, Record]]) -> str:
    ran = [
        (old if old and old.status != "failed" else None, new) for old, new in pairs if new.status != "failed"
    ]
    compared = [(old, new) for old, new in ran if old]
    changed = [(old, new) for old, new in compared if old.outcome != new.outcome]
    lines = []
    if changed:
        lines.append(f"The numbers did not repeat: {len(changed)} of {len(compared)} trials changed.")
        lines += [f"  {new.spec.name}: {_difference(old, new)}" for old, new in changed]
        lines.append("The table now shows the new records; the old ones are kept in replaced/.")
    elif compared:
        lines.append(f"The numbers repeated exactly, in all {len(compared)} trials that had a record.")
    if len(ran) > len(compared):
        lines.append(f"{len(ran) - len(compared)} trials had no earlier result to compare with.")
    if len(pairs) > len(ran):
        lines.append(f"{len(pairs) - len(ran)} trials failed; any earlier records of theirs stand.")
    return "\n".join(lines)


def _difference(old: Record, new: Record) -> str:
    if old.status != new.status:
        return f"was {old.status}, and is now {new.status}"
    gaps = [
        abs(before - after)
        for first, second in zip(old.checkpoints, new.checkpoints, strict=False)
        for before, after in zip(
            first.in_accuracy + first.out_accuracy, second.in_accuracy + second.out_accuracy, strict=True
        )
    ]
    devices = f"first on {old.provenance.get('device')}, now on {new.provenance.get('device')}"
    return f"accuracies moved by up to {100 * max(gaps, default=0):.2f} points ({devices})"
