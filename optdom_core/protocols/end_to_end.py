"""DomainBed's protocol for training a whole network: its search spaces and its checkpoints."""

import math
from dataclasses import replace

from ..errors import UserError
from ..schema.specs import RunSpec, Value
from .leading_rows import MEMBERS, without_average
from .rows import row_named
from .spaces import Choice, Power, Space, draw_from

DEFAULT_BACKBONE = "timm:resnet50.tv_in1k"
STEPS = 5001
IMAGE_SIZE = 224
# A row that combines runs takes one for each draw, but never fewer than this.
FEWEST_MEMBERS = 2
_RATE = Power(5e-5, (-5, -3.5))
_DECAY = Power(0.0, (-6, -2))
OPTIMISER: Space = {"lr": _RATE, "weight_decay": _DECAY}


def batch_and_dropout(dataset: str) -> Space:
    """Return DomainBed's draws of a batch's size in each domain, and of the dropout on the features."""
    return {
        "batch_size": Power(32, (3, 5 if dataset == "DomainNet" else 5.5), base=2, whole=True),
        "resnet_dropout": Choice(0.0, (0.0, 0.1, 0.5)),
    }


def duration(dataset: str) -> Space:
    """Return DomainBed's number of steps, and the steps between its checkpoints."""
    return {"steps": STEPS, "checkpoint_steps": 1000 if dataset == "DomainNet" else 300}


def end_to_end_space(dataset: str, backbone: str, algorithm: str) -> Space:
    """Return DomainBed's search space for this row. A row that needs frozen features raises UserError."""
    if not (row := row_named(algorithm)).end_to_end:
        raise UserError(f"{algorithm} needs frozen features: run it with `optdom sweep`")
    if row.whole_method:
        return {**row.whole_method.space(dataset, frozen=False), **row.space_on(dataset)}
    if row.combines:
        return {**end_to_end_space(dataset, backbone, row.combines.member), MEMBERS: FEWEST_MEMBERS}
    space = {**batch_and_dropout(dataset), **duration(dataset), "image_size": IMAGE_SIZE, "augment": True}
    if without_average(algorithm)[0] in ("dann", "cdann") and not row.code:
        space |= {"lr_g": _RATE, "lr_d": _RATE, "weight_decay_g": _DECAY, "weight_decay_d": _DECAY}
        dropout = row.space["discriminator_dropout"]
        assert isinstance(dropout, Choice)
        # This draw is seeded under DomainBed's name for it. On frozen features, the head has that name.
        own = {"discriminator_dropout": replace(dropout, seeded_as="mlp_dropout")}
        return {**space, "beta1": Choice(0.5, (0.0, 0.5)), **row.space_on(dataset), **own}
    space |= OPTIMISER
    if row.bottleneck in ("cad", "conditional-cad"):
        space |= {"lmbda": 1e-5, "temperature": Choice(0.1, (0.05, 0.1))}
    return {**space, **row.network.space, **row.space_on(dataset)}


def with_counts_scaled(spec: RunSpec, steps: int) -> RunSpec:
    """Return the spec with its row's counts of steps fitted to a trial of this length.

    Without that, an average or a penalty might never begin in a short trial. What --set gave stays as it is.
    """
    share = min(1, steps / STEPS)
    counts = {*row_named(spec.algorithm).step_counts} - spec.settings.keys()
    # The allowance keeps a product that should be whole from being rounded up.
    scaled = {name: math.ceil(int(spec.hparams[name]) * share - 1e-9) for name in counts}
    return replace(spec, hparams=spec.hparams | scaled)


def run_within(spec: RunSpec, algorithm: str, draw: int) -> RunSpec:
    """Return the trial that this row and draw have under the spec's target, seed and settings."""
    hparams = draw_from(end_to_end_space(spec.dataset, spec.backbone, algorithm), draw=draw, seed=spec.seed)
    settings = {name: value for name, value in spec.settings.items() if name in hparams}
    return replace(
        spec,
        algorithm=algorithm,
        draw=draw,
        hparams=hparams | settings,
        settings=settings,
        search="random",
        prune_below=(),
    )


def cosine_rate(step: int, *, peak: float, steps: int, warmup: int = 0) -> float:
    """Return the rate at a step, which rises to `peak` over any warm-up and then falls to 0 on a cosine."""
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def checkpoint_steps(hparams: dict[str, Value]) -> list[int]:
    """Return the steps after which a trial is evaluated. The first and the last are always among them."""
    last = int(hparams["steps"]) - 1
    return [*range(0, last, int(hparams["checkpoint_steps"])), last]
