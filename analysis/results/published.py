"""The paper's figures, and those of later methods. No other module reads the two files that hold them."""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from optdom_core.protocols.benchmarks import BENCHMARKS
from optdom_core.protocols.leading_rows import MEMBERS

from .rows import RowKey

_PAPER_ROWS = {
    ("clip-s", "probe"): "CLIP S",
    ("clip-s", "zero-shot"): "CLIP S (Zero-Shot)",
    ("clip-s", "base"): "CLIP S + Base",
    ("clip-s", "cad"): "CLIP S + CAD",
    ("clip-l", "probe"): "CLIP L",
    ("clip-l", "cad"): "CLIP L + CAD",
    ("clip-l", "approx-optimal"): "Approx. Optimal Z",
    ("dino", "cad"): "DINO + CAD",
    ("clip-l+base", "probe"): "Tuned w/o Ent",
    ("clip-l+ent", "probe"): "Tuned w/ Ent",
}


class Figure(NamedTuple):
    """A published accuracy on one dataset, with its +/- if that is known."""

    mean: float
    plus_minus: float | None = None
    # Where it was seen, and on which network. This is empty for the paper's own tables.
    origin: str = ""


class MethodFigures(NamedTuple):
    """A later method's accuracies by dataset, under source validation, and the backbones that they suit."""

    means: dict[str, float]
    origin: str
    backbones: list[str]


@cache
def _lines(name: str = "published.csv") -> list[dict[str, str]]:
    text = files("optdom.analysis").joinpath(name).read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def published_row(table: int, row: str) -> dict[str, tuple[float, float | None]]:
    """Return a row of one of the paper's tables: by dataset, the mean and its +/- if one is printed."""
    return {
        line["dataset"]: (float(line["mean"]), float(line["plus_minus"]) if line["plus_minus"] else None)
        for line in _lines()
        if (line["table"], line["row"]) == (str(table), row)
    }


@cache
def _figures() -> dict[tuple[str, str, str], Figure]:
    return {
        (rule, line["row"], line["dataset"]): Figure(float(line["mean"]), float(line["plus_minus"]))
        for line in _lines()
        # Table 6's tuned rows are probes, with nothing to select, so one figure serves both rules.
        for rule in (["oracle", "source"] if line["row"].startswith("Tuned") else [line["selection"]])
        if rule and line["plus_minus"]
    }


def method_figures(algorithm: str) -> list[MethodFigures]:
    """Return what has been published of this built-in row, end to end, for each network."""
    return [
        MethodFigures(
            {each.name: float(line[each.name]) for each in BENCHMARKS if each.name in line},
            f"{line['network']}, from {line['source']}",
            line["backbones"].split(),
        )
        for line in _lines("published_methods.csv")
        if line["algorithm"] == algorithm.replace("erm+swad", "swad")
    ]


def published_figure(key: RowKey, rule: str) -> Figure | None:
    """Return the published average for the row's dataset, or None if no such row has been published."""
    if dict(key.settings).keys() - {MEMBERS} or key.search != "random" or key.code or key.role_words:
        return None
    if key.experiment == "end-to-end":
        for method in method_figures(key.algorithm):
            if rule == "source" and key.backbone in method.backbones and key.dataset in method.means:
                return Figure(method.means[key.dataset], origin=method.origin)
        names = {name.lower(): name for _, name, _ in _figures() if key.backbone == "timm:resnet50.tv_in1k"}
        return _figures().get((rule, names.get(key.algorithm, ""), key.dataset))
    # DomainBed's own ResNet-50 runs carry the paper's names for their algorithms.
    name = key.algorithm if key.data == "domainbed" and key.backbone == "resnet50" else None
    return _figures().get((rule, name or _PAPER_ROWS.get((key.backbone, key.algorithm), ""), key.dataset))
