"""The paper's figures. No other module reads published.csv."""

import csv
from functools import cache
from importlib.resources import files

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


@cache
def _lines() -> list[dict[str, str]]:
    text = files("optdom.analysis").joinpath("published.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def published_row(table: int, row: str) -> dict[str, tuple[float, float | None]]:
    """Return a row of one of the paper's tables: by dataset, the mean and its +/- if one is printed."""
    return {
        line["dataset"]: (float(line["mean"]), float(line["plus_minus"]) if line["plus_minus"] else None)
        for line in _lines()
        if (line["table"], line["row"]) == (str(table), row)
    }


@cache
def _figures() -> dict[tuple[str, str, str], tuple[float, float]]:
    return {
        (rule, line["row"], line["dataset"]): (float(line["mean"]), float(line["plus_minus"]))
        for line in _lines()
        # Table 6's tuned rows are probes, with nothing to select, so one figure serves both rules.
        for rule in (["oracle", "source"] if line["row"].startswith("Tuned") else [line["selection"]])
        if rule and line["plus_minus"]
    }


def published_figure(key: RowKey, rule: str) -> tuple[float, float] | None:
    """Return the paper's average and +/- for the row's dataset, or None if the paper has no such row."""
    if key.settings or key.search != "random" or key.code or key.role_words:
        return None
    if key.experiment == "end-to-end":
        names = {name.lower(): name for _, name, _ in _figures() if key.backbone == "timm:resnet50.tv_in1k"}
        return _figures().get((rule, names.get(key.algorithm, ""), key.dataset))
    # DomainBed's own ResNet-50 runs carry the paper's names for their algorithms.
    name = key.algorithm if key.data == "domainbed" and key.backbone == "resnet50" else None
    return _figures().get((rule, name or _PAPER_ROWS.get((key.backbone, key.algorithm), ""), key.dataset))
