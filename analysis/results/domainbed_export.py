"""Writing trials in DomainBed's layout, for its own scripts to read."""

import json
import math
import re
import shutil
import unicodedata
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.protocols.benchmarks import benchmark_named
from optdom_core.schema.records import Record
from optdom_core.schema.seeding import OUT_FRACTION
from optdom_core.storage.local_files import PARTIAL

from .log_files import DONE, RESULTS, SIDECAR, SIDECAR_FORMAT
from .rows import RowKey, RowTrials, Trial

# DomainBed prints only this many characters of a row's name.
_LONGEST_NAME = 20
# Only these are exported, because the rest of a record's provenance names the user's machines.
_SHARED_PROVENANCE = ("seconds", "cpu_seconds", "device", "precision", "versions")


def _unused(name: str, taken: Sequence[str], ending: str = "") -> str:
    number, candidate = 1, name[: _LONGEST_NAME - len(ending)].rstrip() + ending
    while candidate in taken:
        number += 1
        tail = f" ({number}){ending}"
        candidate = name[: _LONGEST_NAME - len(tail)].rstrip() + tail
    return candidate


def _method(key: RowKey) -> tuple[object, ...]:
    """Return the fields that stay the same when one row is run on several datasets."""
    return (
        key.algorithm,
        key.backbone,
        key.experiment,
        key.search,
        key.settings,
        key.code,
        key.protocol,
        key.roles,
    )


def algorithm_names(rows: Sequence[RowTrials]) -> dict[RowKey, str]:
    """Return a short ASCII name for each row, which only the same method on other datasets shares.

    DomainBed pools the runs that share a name, and does not escape a name in LaTeX.
    """
    names: dict[RowKey, str] = {}
    by_method: dict[object, str] = {}
    for row in rows:
        key = row.key
        # Two rows of one method on one dataset ran on different data, so each needs its own name.
        twins = sum((_method(other), other.dataset) == (_method(key), key.dataset) for other in names)
        method = _method(key), twins
        if method not in by_method:
            namesakes = [other.key for other in rows if other.key.algorithm == key.algorithm]
            words = [key.algorithm]
            words += [key.backbone] if any(other.backbone != key.backbone for other in namesakes) else []
            words += (
                ["e2e"]
                if key.experiment == "end-to-end" and any(other.experiment == "frozen" for other in namesakes)
                else []
            )
            words += [key.search] if key.search != "random" else []
            words += [
                f"{name}={value}"
                for name, value in key.settings
                if any((name, value) not in other.settings for other in namesakes)
            ]
            words += [f"out={key.roles.holdout_fraction}"] * (key.roles.holdout_fraction != OUT_FRACTION)
            unaccented = unicodedata.normalize("NFKD", " ".join(words)).encode("ascii", "ignore").decode()
            plain = re.sub(r"[^A-Za-z0-9 .:=+-]+", "-", unaccented).strip(" -") or "row"
            by_method[method] = _unused(plain, list(by_method.values()), " +test" if key.sees_target else "")
        names[key] = by_method[method]
    return names


def _dataset_names(rows: Sequence[RowTrials]) -> dict[tuple[str, tuple[str, ...]], str]:
    """Return the name that each dataset gets in DomainBed, and warn of those that it does not know.

    DomainBed numbers a benchmark's domains its own way, so a copy with other domains gets another name.
    """
    names: dict[tuple[str, tuple[str, ...]], str] = {}
    for dataset, domains in dict.fromkeys((row.key.dataset, row.key.domains) for row in rows):
        benchmark = benchmark_named(dataset)
        if benchmark and tuple(benchmark.domains) == domains and benchmark.name not in names.values():
            names[dataset, domains] = benchmark.name
            continue
        # In DomainBed a dataset is a class, so its name must be an identifier.
        name = re.sub(r"[^A-Za-z0-9]", "", dataset)
        name = name if name[:1].isalpha() else f"Dataset{name}"
        while benchmark_named(name) or name in names.values():
            name += "Other"
        names[dataset, domains] = name
        log.warning(
            "DomainBed's collect_results passes over a dataset that it does not know. "
            "Unless it has this one, add to the end of its datasets.py:\n"
            "class %s(MultipleDomainDataset): ENVIRONMENTS = %r\nDATASETS.append(%r)",
            name,
            list(domains),
            name,
        )
    return names


def _result_lines(record: Record, *, algorithm: str, dataset: str, output_dir: str) -> list[dict[str, Any]]:
    spec = record.spec
    arguments = {
        "algorithm": algorithm,
        "dataset": dataset,
        "test_envs": sorted(map(spec.domains.index, spec.held_out)),
        "trial_seed": spec.seed,
        "hparams_seed": spec.draw,
        "hparams": json.dumps(spec.settings) if spec.settings else None,
        "steps": record.checkpoints[-1].step + 1,
        "task": "domain_generalization",
        "holdout_fraction": spec.settings.get("holdout_fraction", spec.roles.holdout_fraction),
        "uda_holdout_fraction": 0,
        "output_dir": output_dir,
    }
    return [
        checkpoint.metrics
        | {"args": arguments, "hparams": spec.hparams, "step": checkpoint.step}
        | {
            f"env{number}_{split}_acc": accuracy
            for split, accuracies in (("in", checkpoint.in_accuracy), ("out", checkpoint.out_accuracy))
            for number, accuracy in enumerate(accuracies)
            # SWAD's logs lack the sources' in-splits.
            if not math.isnan(accuracy)
        }
        for checkpoint in record.checkpoints
    ]


def _write_trial(trial: Trial, folder: Path, **names: str) -> None:
    folder.mkdir()
    record = trial.record
    sidecar = {"format": SIDECAR_FORMAT, "spec": trial.spec.to_json(), "status": trial.state}
    if record:
        sidecar["provenance"] = {
            name: record.provenance[name] for name in _SHARED_PROVENANCE if name in record.provenance
        }
    (folder / SIDECAR).write_text(json.dumps(sidecar) + "\n", encoding="ascii")
    # A diverged trial gets no results file, or DomainBed would select from its checkpoints.
    if record and record.status in ("done", "pruned"):
        lines = (json.dumps(line, sort_keys=True) + "\n" for line in _result_lines(record, **names))
        (folder / RESULTS).write_text("".join(lines), encoding="ascii")
        if record.status == "done":
            (folder / DONE).write_text("done", encoding="ascii")


def write_domainbed(rows: Sequence[RowTrials], out: Path) -> dict[RowKey, str]:
    """Write a folder for each trial under `out`, and return the name that DomainBed will print for each row.

    Raises UserError unless `out` is new or empty.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out}: is not an empty folder. DomainBed would pool what is there with these runs")
    algorithms, datasets = algorithm_names(rows), _dataset_names(rows)
    # An existing folder may be a mount point or the current folder, which a rename must not replace.
    existed = out.exists()
    partial = (out if existed else out.parent) / f".{uuid.uuid4().hex}{PARTIAL}"
    try:
        partial.mkdir(parents=True)
        for row in rows:
            names = {"algorithm": algorithms[row.key], "dataset": datasets[row.key.dataset, row.key.domains]}
            for trial in row.trials.values():
                _write_trial(trial, partial / trial.spec.id, output_dir=trial.spec.id, **names)
        if existed:
            for run in list(partial.iterdir()):
                run.rename(out / run.name)
        else:
            partial.rename(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return algorithms
