"""Giving all of a dataset's domains one list of classes, and checking that it can be split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optdom_core.benchmarks import benchmark_named, fold_name
from optdom_core.errors import UserError
from optdom_core.seeding import out_split_size
from optdom_core.specs import DataInfo

from .discovery import Found

log = logging.getLogger("optdom")


@dataclass(frozen=True)
class Labelling:
    classes: tuple[str, ...]
    labels: dict[str, np.ndarray]

    def pooled(self) -> np.ndarray:
        return np.concatenate(list(self.labels.values()))

    def info(self, name: str, backbone: str, fingerprint: str, prompts: str | None = None) -> DataInfo:
        return DataInfo(
            name=name,
            backbone=backbone,
            fingerprint=fingerprint,
            domains=tuple(self.labels),
            sizes=tuple(map(len, self.labels.values())),
            classes=self.classes,
            classes_present=tuple(frozenset(np.unique(labels).tolist()) for labels in self.labels.values()),
            prompts=prompts,
        )


def unify_labels(found: Found, domains: dict[str, tuple[Sequence[str], np.ndarray]]) -> Labelling:
    """From each domain's own class names and its labels into them. Labels follow names, not positions."""
    spelling: dict[str, str] = {}
    for names, _ in domains.values():
        for name in names:
            spelling.setdefault(fold_name(name), name)
    classes = tuple(sorted(spelling.values()))
    number = {fold_name(name): index for index, name in enumerate(classes)}
    labelling = Labelling(
        classes,
        {
            domain: np.array([number[fold_name(name)] for name in names], dtype=np.int64)[labels]
            for domain, (names, labels) in domains.items()
        },
    )
    _check(found, labelling)
    return labelling


def _check(found: Found, labelling: Labelling) -> None:
    classes = labelling.classes
    for domain, labels in labelling.labels.items():
        if not out_split_size(len(labels)):
            raise UserError(
                f"{found.domains[domain]}: has {len(labels)} examples, too few for an out-split (5)"
            )
        if absent := [classes[index] for index in np.setdiff1d(np.arange(len(classes)), labels)]:
            log.warning("%s has no example of %s", found.domains[domain], ", ".join(absent))
    if len(classes) < 2:
        raise UserError(f"{found.folder}: has one class only ({classes[0]})")
    if benchmark := benchmark_named(found.name):
        counts = {"classes": (len(classes), benchmark.classes)} | {
            f"examples in {domain}": (len(labelling.labels[domain]), size)
            for domain, size in benchmark.domains.items()
        }
        if odd := [
            f"{ours} {what}, not {usual}" for what, (ours, usual) in counts.items() if usual and ours != usual
        ]:
            log.warning("%s differs from the usual %s: %s", found.folder, benchmark.name, "; ".join(odd))
