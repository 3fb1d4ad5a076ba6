"""Finding datasets, and their domains, under a data folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from optdom_core.benchmarks import BENCHMARKS, Benchmark, benchmark_named, fold_name
from optdom_core.errors import UserError, unknown_name

log = logging.getLogger("optdom")

_LAYOUTS = "<dataset>/<domain>/<class>/<image>, or stored features as <dataset>/<domain>.npz"


@dataclass(frozen=True, kw_only=True)
class Found:
    """A dataset on disk. Each domain is an .npz file if `stored`, and otherwise a folder."""

    name: str
    folder: Path
    stored: bool
    domains: dict[str, Path]


def is_clutter(name: str) -> bool:
    """What operating systems, archivers and notebooks leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(
            (path for path in folder.iterdir() if not is_clutter(path.name)), key=lambda path: path.name
        )
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _feature_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() == ".npz"]


def find_datasets(data_dir: Path, names: Sequence[str] = ()) -> list[Found]:
    """The named datasets; with no names, the benchmarks there, or failing those all stored features there."""
    if not data_dir.is_dir():
        raise UserError(f"{data_dir}: no such data folder")
    candidates = _candidates(data_dir)
    chosen = [benchmark.name if (benchmark := benchmark_named(name)) else name for name in names]
    if not chosen:
        chosen = [benchmark.name for benchmark in BENCHMARKS if benchmark.name in candidates]
    if not chosen:
        chosen = [name for name, folders in candidates.items() if _feature_files(folders[0])]
    if not chosen:
        known = ", ".join(benchmark.name for benchmark in BENCHMARKS)
        raise UserError(
            f"{data_dir}: holds none of {known}. Expected {_LAYOUTS}. Name any other dataset with --datasets."
        )
    found = []
    for name in dict.fromkeys(chosen):
        if name not in candidates:
            raise UserError(f"{data_dir}: {unknown_name('dataset', name, candidates)}")
        if len(candidates[name]) > 1:
            copies = " and ".join(map(str, candidates[name]))
            raise UserError(f"{copies} are both {name}. Give the one that you mean as --data-dir.")
        found.append(_locate_domains(name, candidates[name][0]))
    return found


def _candidates(data_dir: Path) -> dict[str, list[Path]]:
    own = benchmark_named(data_dir.resolve().name) or _benchmark_with_domains_in(data_dir)
    if own:
        return {own.name: [data_dir]}
    candidates: dict[str, list[Path]] = {}
    for folder in subfolders(data_dir):
        benchmark = benchmark_named(folder.name)
        candidates.setdefault(benchmark.name if benchmark else folder.name, []).append(folder)
    if _feature_files(data_dir) or not any(map(benchmark_named, candidates)):
        candidates.setdefault(data_dir.resolve().name, [data_dir])
    return candidates


def _benchmark_with_domains_in(folder: Path) -> Benchmark | None:
    names = [path.stem if path.is_file() else path.name for path in entries(folder)]
    return next((b for b in BENCHMARKS if set(map(b.domain_named, names)) >= set(b.domains)), None)


def _locate_domains(name: str, folder: Path) -> Found:
    benchmark = benchmark_named(name)
    files = _feature_files(folder)
    paths = files or subfolders(folder)
    named = [(path.stem if files else path.name, path) for path in paths]
    if not files and not (benchmark and any(benchmark.domain_named(domain) for domain, _ in named)):
        # One level too many: PACS/PACS, PACS/kfold, pacs/images.
        for inner in paths:
            repeats_name = fold_name(inner.name) == fold_name(name) or benchmark_named(inner.name)
            if repeats_name or (benchmark and (inner.name == "images" or len(paths) == 1)):
                return _locate_domains(name, inner)
    if not named:
        raise UserError(f"{folder}: holds no domains. Expected {_LAYOUTS}.")
    domains = _benchmark_domains(benchmark, folder, named) if benchmark else dict(sorted(named))
    if len(domains) < 2:
        raise UserError(f"{folder}: has one domain only ({named[0][0]}), so none can be held out")
    return Found(name=name, folder=folder, stored=bool(files), domains=domains)


def _benchmark_domains(benchmark: Benchmark, folder: Path, named: list[tuple[str, Path]]) -> dict[str, Path]:
    """By DomainBed's names and in its order, which decides the splits."""
    domains: dict[str, Path] = {}
    for name, path in named:
        domain = benchmark.domain_named(name)
        if domain in domains:
            raise UserError(f"{domains[domain]} and {path} are both {benchmark.name}'s domain {domain}")
        if domain:
            domains[domain] = path
        elif name != "splits":
            log.warning("%s is not a domain of %s, and is left out", path, benchmark.name)
    if missing := [domain for domain in benchmark.domains if domain not in domains]:
        raise UserError(f"{folder}: {benchmark.name} lacks the domain {', '.join(missing)}")
    return {domain: domains[domain] for domain in benchmark.domains}
