"""How many steps each trial will train for, and a warning if they are too few."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from optdom_core.messages import log
from optdom_core.protocols.frozen import Schedule, frozen_space
from optdom_core.protocols.rows import row_named
from optdom_core.protocols.spaces import Choice
from optdom_core.schema.seeding import out_split_size
from optdom_core.schema.specs import DataInfo, RunSpec

# In benchmarks/short_training.py, the default head's loss has halved by the first count, and has lost nine
# tenths by the second. On DomainBed's benchmarks, the paper's shortest trial has about 150 steps.
_TOO_FEW, _ENOUGH = 100, 400


class Steps(NamedTuple):
    """The range of a trial's number of training steps. `fewest` is 0 if only the upper end is known."""

    fewest: int
    most: int


# It returns None for a trial that trains nothing.
CountSteps = Callable[[RunSpec, DataInfo], Steps | None]


def frozen_steps(spec: RunSpec, info: DataInfo) -> Steps | None:
    """Count a head's steps on frozen features. A search may yet choose any of the batch sizes."""
    if not row_named(spec.algorithm).trains:
        return None
    if row_named(spec.algorithm).whole_method:
        return end_to_end_steps(spec, info)
    sizes = [spec.hparams["batch_size"]]
    if spec.search != "random" and "batch_size" not in spec.settings:
        entry = frozen_space(spec.dataset, spec.backbone, spec.algorithm)["batch_size"]
        sizes += entry.values if isinstance(entry, Choice) else []
    fraction = spec.roles.holdout_fraction
    counts = [Schedule.of(spec.hparams | {"batch_size": size}, info.sizes, fraction).steps for size in sizes]
    return Steps(min(counts), max(counts))


def end_to_end_steps(spec: RunSpec, info: DataInfo) -> Steps:
    """Count a whole network's steps, which do not depend on the data."""
    return Steps(steps := int(spec.hparams["steps"]), steps)


def scientific_steps(spec: RunSpec, info: DataInfo) -> Steps:
    """Count the steps of a trial that trains on whole domains."""
    return _ablation_steps(spec, info, min(info.sizes))


def bridge_steps(spec: RunSpec, info: DataInfo) -> Steps:
    """Count the steps of a trial that trains on the in-splits."""
    return _ablation_steps(spec, info, min(size - out_split_size(size) for size in info.sizes))


def _ablation_steps(spec: RunSpec, info: DataInfo, smallest: int) -> Steps:
    if per_class := int(spec.hparams["per_class"]):
        # A class may have fewer examples than that, which only the labels would show.
        smallest = min(smallest, per_class * min(map(len, info.classes_present)))
    steps = int(spec.hparams["epochs"]) * max(1, smallest // int(spec.hparams["batch_size"]))
    return Steps(0 if per_class else steps, steps)


def laion_steps(spec: RunSpec, info: DataInfo) -> Steps | None:
    """Count the steps of tuning on shards. The row of the untuned encoder has no hyperparameters."""
    if not spec.hparams:
        return None
    steps = int(spec.hparams["epochs"]) * (sum(info.sizes) // int(spec.hparams["batch_size"]))
    return Steps(steps, steps)


def steps_phrase(lengths: Sequence[Steps]) -> str:
    """Return the range of these trials' steps in words, such as `251 to 1,001 steps`."""
    fewest, most = min(each.fewest for each in lengths), max(each.most for each in lengths)
    lower = "" if fewest == most else f"{fewest:,} to " if fewest else "at most "
    return f"{lower}{most:,} step{'s' * (most > 1)}"


def warn_of_short_training(specs: Sequence[RunSpec], steps: Mapping[str, Steps], info: DataInfo) -> None:
    """Warn if trials on this data are too short, and give the --set that lengthens them enough."""
    training = [spec for spec in specs if spec.id in steps and spec.data == info.fingerprint]
    counts = {spec.id: steps[spec.id].fewest or steps[spec.id].most for spec in training}
    if not (short := [spec for spec in training if counts[spec.id] < _TOO_FEW]):
        return
    shortest = min(short, key=lambda spec: counts[spec.id])
    lengths = steps_phrase([steps[spec.id] for spec in short])
    log.warning(
        "%s: %d of the %d trials that train have %s. Under %d steps are too few to learn, so their "
        "results say little about the methods. %s",
        *(info.name, len(short), len(training), lengths, _TOO_FEW),
        _advice(shortest, info, math.ceil(_ENOUGH / counts[shortest.id])),
    )


def _advice(spec: RunSpec, info: DataInfo, factor: int) -> str:
    if "epochs" not in spec.hparams:
        return f"To train for longer, give --set steps={_ENOUGH} or more."
    epochs = int(spec.hparams["epochs"])
    longer = f"To train for longer, give --set epochs={epochs * factor}"
    if spec.experiment == "laion":
        return f"{longer}."
    size, domain = min(zip(info.sizes, info.domains, strict=True))
    # The evaluations would otherwise grow in number too, and they take much of a trial's time.
    every = min(epochs, int(spec.hparams["checkpoint_epochs"])) * factor
    return (
        f"An epoch is one pass over the smallest domain ({domain}, with {size:,} examples). "
        f"{longer} checkpoint_epochs={every}."
    )
