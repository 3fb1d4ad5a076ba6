"""What the benchmarks share."""

from pathlib import Path

from optdom.trainables.discovery import find_datasets
from optdom.trainables.stored import read_stored
from optdom_core.domains import DomainSet
from optdom_core.protocol import draw_hparams
from optdom_core.specs import DataInfo, RunSpec, Value


def load_pacs(folder: Path) -> DomainSet:
    (found,) = find_datasets(folder, ["PACS"])
    return read_stored(found, "stored")


def default_trial(info: DataInfo, target: str, *, seed: int = 0, draw: int = 0, **settings: Value) -> RunSpec:
    return RunSpec(
        dataset=info.name,
        backbone=info.backbone,
        data=info.fingerprint,
        domains=info.domains,
        algorithm="cad",
        held_out=(target,),
        seed=seed,
        draw=draw,
        hparams=draw_hparams(info.name, info.backbone, "cad", draw=draw, seed=seed) | settings,
        settings=settings,
    )
