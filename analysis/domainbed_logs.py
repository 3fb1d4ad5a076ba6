"""Reading DomainBed's own output: one folder a run, with a line of results.jsonl for each checkpoint."""

import json
import logging
from pathlib import Path
from typing import Any

from optdom_core.benchmarks import benchmark_named
from optdom_core.errors import UserError
from optdom_core.records import Checkpoint, Record
from optdom_core.specs import RunSpec, Value

log = logging.getLogger("optdom")

_RESULTS = "results.jsonl"
_DEFAULT_STEPS = 5001
# Arguments that make a run a different experiment when they leave these values.
_DEFAULTS = {
    "steps": None,
    "holdout_fraction": 0.2,
    "uda_holdout_fraction": 0,
    "task": "domain_generalization",
}


def _result_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in (_RESULTS, f"*/{_RESULTS}") for path in folder.glob(pattern))


def is_domainbed_folder(folder: Path) -> bool:
    return bool(_result_files(folder))


def read_domainbed(folder: Path) -> list[tuple[RunSpec, Record | None]]:
    """A run that did not reach its end has no record: its last line is not its last checkpoint."""
    runs: dict[str, tuple[RunSpec, Record | None]] = {}
    paths: dict[str, Path] = {}
    for path in _result_files(folder):
        if not (lines := _read_lines(path)):
            continue
        try:
            spec, record = _read_run(lines, marked_done=(path.parent / "done").exists())
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path}: is not DomainBed's output ({type(error).__name__}: {error})") from None
        place = repr(spec.to_json() | {"hparams": None})
        if place in runs and runs[place][1] and record:
            raise UserError(f"{paths[place]} and {path} are both {spec.name}; move one of them away")
        if record or place not in runs:
            runs[place], paths[place] = (spec, record), path
    if not runs:
        raise UserError(f"{folder}: no {_RESULTS} there holds a checkpoint")
    return list(runs.values())


def _read_lines(path: Path) -> list[Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    lines = [(number, line) for number, line in enumerate(content.splitlines(), 1) if line.strip()]
    parsed = []
    for number, line in lines:
        try:
            parsed.append(json.loads(line))
        except ValueError:
            if number != lines[-1][0]:
                raise UserError(f"{path}, line {number}: is not one whole JSON object") from None
            log.warning("%s, line %d: is cut short, and is left out", path, number)
            parsed.append(None)
    return parsed if any(parsed) else []


def _read_run(lines: list[Any], *, marked_done: bool) -> tuple[RunSpec, Record | None]:
    cut = lines[-1] is None
    lines = lines[:-1] if cut else lines
    last = lines[-1]
    arguments, hparams = last["args"], last["hparams"]
    count = sum(name.startswith("env") and name.endswith("_out_acc") for name in last)
    benchmark = benchmark_named(arguments["dataset"])
    known = benchmark and len(benchmark.domains) == count
    domains = (
        tuple(benchmark.domains) if benchmark and known else tuple(f"env{number}" for number in range(count))
    )
    settings = {
        name: arguments[name] for name, usual in _DEFAULTS.items() if arguments.get(name, usual) != usual
    }
    settings |= json.loads(arguments.get("hparams") or "{}")
    spec = RunSpec(
        dataset=arguments["dataset"],
        backbone=_backbone(hparams) if known else "domainbed",
        data="domainbed",
        domains=domains,
        algorithm=arguments["algorithm"],
        held_out=tuple(domains[number] for number in sorted(arguments["test_envs"])),
        seed=int(arguments["trial_seed"]),
        draw=int(arguments["hparams_seed"]),
        hparams=hparams,
        settings={name: _plain(value) for name, value in sorted(settings.items())},
    )
    # A run that was started again appends to its file: the later line for a step is the one that counts.
    checkpoints = {int(line["step"]): _checkpoint(line, count) for line in lines}
    finished = (marked_done and not cut) or last["step"] == (arguments.get("steps") or _DEFAULT_STEPS) - 1
    ordered = tuple(checkpoints[step] for step in sorted(checkpoints))
    return spec, Record(spec=spec, status="done", checkpoints=ordered) if finished else None


def _checkpoint(line: dict[str, Any], domains: int) -> Checkpoint:
    inside, outside = (
        [float(line[f"env{n}_{split}_acc"]) for n in range(domains)] for split in ("in", "out")
    )
    if not all(0 <= accuracy <= 1 for accuracy in inside + outside):
        raise ValueError(f"an accuracy at step {line['step']} is not between 0 and 1")
    return Checkpoint(step=int(line["step"]), in_accuracy=inside, out_accuracy=outside)


def _plain(value: object) -> Value:
    return value if isinstance(value, bool | int | float | str) else json.dumps(value)


def _backbone(hparams: dict[str, Any]) -> str:
    return next((name for name in ("vit", "resnet18", "resnet50_augmix") if hparams.get(name)), "resnet50")
