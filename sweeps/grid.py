"""A description of a grid, and its expansion into trials."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

from optdom_core.benchmarks import fold_name
from optdom_core.errors import UserError, unknown_name
from optdom_core.protocol import draw_hparams
from optdom_core.rows import row_named
from optdom_core.specs import DataInfo, RunSpec, Value

from .settings import check_settings

MOST_TRIALS = 200_000


@dataclass(frozen=True, kw_only=True)
class Sweep:
    algorithms: tuple[str, ...] = ("probe", "base", "cad")
    draws: int = 10
    seeds: int = 5
    # Empty means every domain.
    targets: tuple[str, ...] = ()
    leave_one_out: bool = False
    settings: dict[str, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for flag, count in (("--hparams", self.draws), ("--seeds", self.seeds)):
            if count < 1:
                raise UserError(f"{flag} is a count, and must be at least 1, not {count}")
        check_settings(self.settings, self.algorithms)

    def expand(self, datasets: Sequence[DataInfo]) -> list[RunSpec]:
        domains = [domain for info in datasets for domain in info.domains]
        for target in self.targets:
            if fold_name(target) not in map(fold_name, domains):
                raise unknown_name("target", target, dict.fromkeys(domains))
        cells = [
            (info, algorithm, held_out)
            for info in datasets
            for algorithm in dict.fromkeys(self.algorithms)
            for held_out in self._held_out(info)
        ]
        for cell in cells:
            _check_cell(*cell)
        if (size := sum(self.seeds * self._draws(algorithm) for _, algorithm, _ in cells)) > MOST_TRIALS:
            raise UserError(f"the grid has {size:,} trials, and the limit is {MOST_TRIALS:,}")
        return [spec for cell in cells for spec in self._trials(*cell)]

    def _draws(self, algorithm: str) -> int:
        return self.draws if row_named(algorithm).trains else 1

    def _held_out(self, info: DataInfo) -> list[tuple[str, ...]]:
        wanted = set(map(fold_name, self.targets or info.domains))
        sizes = (1, 2) if self.leave_one_out else (1,)
        groups = (group for size in sizes for group in combinations(info.domains, size))
        return [group for group in groups if wanted & set(map(fold_name, group))]

    def _trials(self, info: DataInfo, algorithm: str, held_out: tuple[str, ...]) -> Iterator[RunSpec]:
        for seed, draw in product(range(self.seeds), range(self._draws(algorithm))):
            hparams = draw_hparams(info.name, info.backbone, algorithm, draw=draw, seed=seed)
            if row_named(algorithm).needs_prompts:
                hparams = {"prompts": str(info.prompts)}
            settings = {name: value for name, value in self.settings.items() if name in hparams}
            yield RunSpec(
                dataset=info.name,
                backbone=info.backbone,
                data=info.fingerprint,
                domains=info.domains,
                algorithm=algorithm,
                held_out=held_out,
                seed=seed,
                draw=draw,
                hparams=hparams | settings,
                settings=settings,
            )


def _check_cell(info: DataInfo, algorithm: str, held_out: tuple[str, ...]) -> None:
    row = row_named(algorithm)
    where = f"{info.name}, {algorithm}, holding out {' and '.join(held_out)}"
    present = dict(zip(info.domains, info.classes_present, strict=True))
    sources = [classes for domain, classes in present.items() if domain not in held_out]
    if not sources:
        raise UserError(f"{where}: no source domain is left; --leave-one-out needs three domains")
    if row.needs_prompts and info.prompts is None:
        raise UserError(
            f"{info.name}: zero-shot needs a backbone with a text tower, or stored features with `prompts`; "
            f"{info.backbone} has none"
        )
    if row.bottleneck in ("cad", "conditional-cad"):
        trained = list(present.values()) if row.sees_target else sources
        if len(trained) < 2:
            raise UserError(f"{where}: CAD compares source domains, and only one is left")
        domains_by_class = Counter(label for classes in trained for label in classes)
        if row.bottleneck == "conditional-cad" and max(domains_by_class.values()) < 2:
            raise UserError(f"{where}: CAD compares a class across domains, and no class is in two sources")


def describe(specs: Sequence[RunSpec], finished: set[str]) -> str:
    """The grid, one line a row of the table."""
    rows: dict[tuple[str, str, str], list[RunSpec]] = {}
    for spec in specs:
        rows.setdefault((spec.dataset, spec.backbone, spec.algorithm), []).append(spec)
    lines = []
    for (dataset, backbone, algorithm), trials in rows.items():
        held_out = dict.fromkeys("+".join(spec.held_out) for spec in trials)
        counts = len(held_out), len({spec.seed for spec in trials}), len({spec.draw for spec in trials})
        lines.append(
            f"{dataset} ({backbone}) {algorithm}: {counts[0]} held out ({', '.join(held_out)}) "
            f"x {counts[1]} seeds x {counts[2]} draws = {math.prod(counts)} trials"
        )
    done = sum(spec.id in finished for spec in specs)
    return "\n".join([*lines, f"{len(specs)} trials: {done} done, {len(specs) - done} to run"])
