"""The rows of the methods that lead DomainBed's benchmarks, with the values that their authors' code has."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .row import Combining, NetworkTraining, Row
from .spaces import Choice, Power, Space, Uniform

# A trial that combines runs has this setting, which is their number.
MEMBERS = "members"

# Either of these can be added to another row, as in cad+swad.
AVERAGES = {
    "sma": Row(
        summary="the simple moving average of the weights",
        average="optdom_core.averaging.sma:MovingAverage",
        space={"sma_start": 100},
        step_counts=("sma_start",),
    ),
    "swad": Row(
        summary="the weights' average over the valley of the validation loss",
        average="optdom_core.averaging.swad:LossValley",
        space={"swad_every": 100, "swad_tolerance": 0.3},
        dataset_spaces={"VLCS": {"swad_every": 50, "swad_tolerance": 0.2}, "DomainNet": {"swad_every": 500}},
        step_counts=("swad_every",),
        scored_once=True,
    ),
}
# Runs can only be averaged while they stay close, so DiWA's rates are low and few.
_MILD: Space = {
    "batch_size": 32,
    "lr": Choice(5e-5, (1e-5, 3e-5, 5e-5)),
    "weight_decay": Choice(0.0, (1e-4, 1e-6)),
}
_IMAGE_TEXT: Space = {"resnet_dropout": 0.0, "weight_decay": 0.1}

LEADING_ROWS = {
    "sd": Row(
        summary="spectral decoupling: penalises the squared logits",
        algorithm="optdom_core.algorithms.spectral_decoupling:SpectralDecoupling",
        space={"sd_reg": Power(0.1, (-5, -1))},
    ),
    "fish": Row(
        summary="updates on each domain in turn, and goes part of that way",
        algorithm="optdom_core.algorithms.fish:Fish",
        space={"meta_lr": Choice(0.5, (0.05, 0.1, 0.5))},
    ),
    "fishr": Row(
        summary="matches the variances of the domains' gradients",
        algorithm="optdom_core.algorithms.fishr:Fishr",
        space={
            "lambda": Power(1e3, (1, 4)),
            "penalty_anneal_iters": Uniform(1500, (0, 5000), whole=True),
            "ema": Uniform(0.95, (0.9, 0.99)),
        },
        step_counts=("penalty_anneal_iters",),
        compares_domains=True,
    ),
    "sam": Row(
        summary="steps along the gradient at the worst weights nearby",
        algorithm="optdom_core.algorithms.sam:SAM",
        space={"rho": Choice(0.05, (0.01, 0.02, 0.05, 0.1))},
    ),
    "sagm": Row(
        summary="sam that also aligns its two gradients",
        algorithm="optdom_core.algorithms.sagm:SAGM",
        space={"rho": 0.05, "sagm_alpha": 1e-3},
        dataset_spaces={name: {"sagm_alpha": 5e-4} for name in ("OfficeHome", "DomainNet")},
    ),
    "miro": Row(
        summary="keeps the inner features near the pretrained ones",
        algorithm="optdom_core.algorithms.miro:MIRO",
        space={"miro_lambda": Choice(0.1, (0.001, 0.01, 0.1, 1.0))},
    ),
    "sma": replace(
        AVERAGES["sma"],
        network=NetworkTraining(space={"batch_size": 32, "lr": 5e-5, "weight_decay": Power(0.0, (-6, -4))}),
    ),
    "swad": AVERAGES["swad"],
    "erm++": Row(
        summary="the classifier first, then all with batch norm, under a moving average",
        algorithm="optdom_core.algorithms.erm_plus_plus:WarmStart",
        average="optdom_core.algorithms.erm_plus_plus:RefreshedAverage",
        space={"linear_steps": 500, "linear_lr": Power(5e-5, (-5, -3.5)), "sma_start": 600},
        step_counts=("linear_steps", "sma_start"),
        frozen=False,
        network=NetworkTraining(space={"freeze_bn": False}),
    ),
    "lp-ft": Row(
        summary="trains the classifier alone, and then the whole network",
        space={"probe_steps": 5001},
        step_counts=("probe_steps",),
        frozen=False,
        network=NetworkTraining(space=_MILD, probes_first=True),
    ),
    "diwa": Row(
        summary="the mean of the weights of a seed's lp-ft runs",
        frozen=False,
        combines=Combining("lp-ft", "weights"),
    ),
    "diwa-restricted": Row(
        summary="diwa over only those runs that keep up its source accuracy",
        frozen=False,
        combines=Combining("lp-ft", "helpful-weights"),
    ),
    "eoa": Row(
        summary="the mean of the logits of a seed's sma runs",
        frozen=False,
        combines=Combining("sma", "logits"),
    ),
    "wise-ft": Row(
        summary="mixes the zero-shot model's weights with the fine-tuned ones",
        algorithm="optdom_core.algorithms.wise_ft:FromZeroShot",
        average="optdom_core.algorithms.wise_ft:MixWithStart",
        space={"wise_alpha": 0.5, "warmup_steps": 500},
        step_counts=("warmup_steps",),
        scored_once=True,
        needs_prompts=True,
        rescaling="unit",
        frozen=False,
        network=NetworkTraining(
            space={**_IMAGE_TEXT, "batch_size": 32, "lr": 3e-5, "freeze_bn": False},
            cosine_adamw=True,
            augmentation="crop",
        ),
    ),
    "clipood": Row(
        summary="tunes the image tower towards the prompts with a margin, under a Beta average",
        algorithm="optdom_core.algorithms.clipood:MarginToPrompts",
        average="optdom_core.algorithms.clipood:BetaAverage",
        space={"clipood_margin": 0.3, "clipood_beta": 0.5},
        dataset_spaces={"OfficeHome": {"lr": 1e-5}, "DomainNet": {"lr": 1e-5, "steps": 10_000}},
        scored_once=True,
        needs_prompts=True,
        rescaling="unit",
        frozen=False,
        network=NetworkTraining(
            space={**_IMAGE_TEXT, "batch_size": 12, "lr": 5e-6, "steps": 5000},
            cosine_adamw=True,
            augmentation="crop-and-flip",
            in_evaluation_mode=True,
        ),
    ),
    "gda": Row(
        summary="zero-shot plus a Gaussian discriminant",
        trains=False,
        needs_prompts=True,
        classifier="gda",
        rescaling="unit",
        end_to_end=False,
    ),
}

_Limit = tuple[Callable[[Any], bool], str]
_LIMITS: dict[str, _Limit] = {
    f"sma_start swad_every probe_steps {MEMBERS}": (lambda value: value >= 1, "a whole number from 1"),
    "penalty_anneal_iters linear_steps warmup_steps": (lambda value: value >= 0, "a whole number from 0"),
    "sd_reg rho sagm_alpha miro_lambda swad_tolerance clipood_margin": (
        lambda value: value >= 0,
        "a number from 0",
    ),
    "meta_lr linear_lr": (lambda value: value > 0, "a number above 0"),
    # With a larger one, the density at the ends of a long run would underflow.
    "clipood_beta": (lambda value: 0 < value <= 50, "above 0 and at most 50"),
    "ema": (lambda value: 0 <= value < 1, "at least 0 and below 1"),
    "wise_alpha": (lambda value: 0 <= value <= 1, "from 0 to 1"),
}
# What --set may give these rows, as a test and its words. A user's row may mean something else by a name.
LIMITS = {name: limit for names, limit in _LIMITS.items() for name in names.split()}


def can_be_averaged(row: Row) -> bool:
    """Return whether the row trains weights, and does not average them already."""
    return row.trains and not (row.average or row.combines)


def averaged(row: Row, name: str) -> Row:
    """Return the row with the average of this name added to it."""
    added = AVERAGES[name]
    datasets = {*row.dataset_spaces, *added.dataset_spaces}
    return replace(
        row,
        summary=f"{row.summary}; with {name}",
        average=added.average,
        space={**row.space, **added.space},
        dataset_spaces={each: {**row.space_on(each), **added.space_on(each)} for each in datasets},
        step_counts=(*row.step_counts, *added.step_counts),
        scored_once=added.scored_once,
    )


def without_average(word: str) -> tuple[str, str]:
    """Split a word such as cad+swad into the row and its average. Without one, the second part is empty."""
    base, _, name = word.rpartition("+")
    return (base, name.lower()) if base and name.lower() in AVERAGES else (word, "")
