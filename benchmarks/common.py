"""The data and the trial that the benchmarks share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from optdom.trainables.readers.classes import Labelling
from optdom_core.protocols.frozen import frozen_space
from optdom_core.protocols.spaces import draw_from
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import DataInfo, RunSpec, Value


def load_pacs(folder: Path) -> DomainSet:
    """Return PACS from a folder of stored features."""
    # The GPU check imports this file where the readers' libraries are not installed.
    from optdom.trainables.datasets.find import find_datasets
    from optdom.trainables.readers.stored_features import read_stored

    (found,) = find_datasets(folder, ["PACS"])
    return read_stored(found, "stored")


def default_trial(info: DataInfo, target: str, **settings: Value) -> RunSpec:
    """Return the spec of a CAD trial under seed 0, with the default hyperparameters but for `settings`."""
    return RunSpec(
        dataset=info.name,
        backbone=info.backbone,
        data=info.fingerprint,
        domains=info.domains,
        algorithm="cad",
        held_out=(target,),
        seed=0,
        draw=0,
        hparams=draw_from(frozen_space(info.name, info.backbone, "cad")) | settings,
        settings=settings,
    )


def synthetic(name: str, sizes: Sequence[int], classes: int, width: int = 512) -> DomainSet:
    """Return Gaussian classes that overlap, shifted by domain, at about the scale of real features."""
    random = np.random.default_rng(0)
    labels = {f"domain{number}": random.integers(classes, size=size) for number, size in enumerate(sizes)}
    labelling = Labelling(tuple(f"class{number:03}" for number in range(classes)), labels)
    data = DomainSet(
        info=labelling.info(name, "synthetic", "synthetic"),
        features=random.standard_normal((sum(sizes), width), dtype=np.float32),
        labels=labelling.pooled(),
    )
    centres = random.standard_normal((classes, width), dtype=np.float32) * (2.5 / width**0.5)
    for rows in data.rows.values():
        part = data.features[rows]
        part += centres[data.labels[rows]] + random.standard_normal(width, dtype=np.float32) * 0.1
        part *= 0.3
    return data
