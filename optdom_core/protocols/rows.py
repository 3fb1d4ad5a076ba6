"""The rows of the table: what each trains, and what it is allowed to see."""

from contextlib import AbstractContextManager, nullcontext

from ..errors import UserError, did_you_mean, unknown_name
from ..schema.specs import RunSpec
from .leading_rows import AVERAGES, LEADING_ROWS, averaged, can_be_averaged, without_average
from .row import Row
from .spaces import Choice, Power, Space

# In place of a backbone's label, for the end-to-end trials of a class that builds its own network.
OWN_NETWORK = "own-network"
BOTTLENECK_WEIGHT: Space = {"lmbda": Choice(1.0, (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2))}
_ANNEALING = Power(500, (0, 4), whole=True)
_MATCHING: Space = {"mmd_gamma": Power(1.0, (-1, 1))}
_ADVERSARY: Space = {
    "lambda": Power(1.0, (-2, 2)),
    "d_steps_per_g_step": Power(1, (0, 3), base=2, whole=True),
    "grad_penalty": Power(0.0, (-2, 1)),
    "discriminator_width": Power(256, (6, 10), base=2, whole=True, seeded_as="mlp_width"),
    "discriminator_depth": Choice(3, (3, 4, 5), seeded_as="mlp_depth"),
    "discriminator_dropout": Choice(0.0, (0.0, 0.1, 0.5)),
}

ROWS = {
    "probe": Row(summary="a linear probe on the frozen features", trains=False, end_to_end=False),
    "steady-probe": Row(
        summary="probe on squashed features, blended with a shrunk discriminant; not in the paper",
        trains=False,
        classifier="steady",
        rescaling="squash",
        end_to_end=False,
    ),
    "auto-probe": Row(
        summary="linear classifiers and rescalings, blended by held-out sources; not in the paper",
        trains=False,
        classifier="auto",
        end_to_end=False,
    ),
    "zero-shot": Row(
        summary="the nearest class prompt",
        trains=False,
        needs_prompts=True,
        classifier="zero-shot",
        end_to_end=False,
    ),
    "steady-zero-shot": Row(
        summary="steady-probe's classifiers, blended with zero-shot; not in the paper",
        trains=False,
        needs_prompts=True,
        classifier="steady",
        # Squashing would alter the cosines with the prompts.
        rescaling="unit",
        end_to_end=False,
    ),
    "base": Row(summary="the head trained with cross-entropy alone"),
    "erm": Row(summary="cross-entropy alone: DomainBed's name for base"),
    "irm": Row(
        summary="invariant risk minimisation",
        algorithm="optdom_core.algorithms.invariance:IRM",
        space={"irm_lambda": Power(1e2, (-1, 5)), "irm_penalty_anneal_iters": _ANNEALING},
    ),
    "groupdro": Row(
        summary="more weight on the domains with the highest loss",
        algorithm="optdom_core.algorithms.invariance:GroupDRO",
        space={"groupdro_eta": Power(1e-2, (-3, -1))},
        compares_domains=True,
    ),
    "mixup": Row(
        summary="mixtures of examples from pairs of domains",
        algorithm="optdom_core.algorithms.mixup:Mixup",
        space={"mixup_alpha": Power(0.2, (-1, 1))},
        compares_domains=True,
    ),
    "coral": Row(
        summary="matches the domains' means and covariances",
        algorithm="optdom_core.algorithms.matching:CORAL",
        space=_MATCHING,
        compares_domains=True,
    ),
    "mmd": Row(
        summary="matches the domains by Gaussian kernels",
        algorithm="optdom_core.algorithms.matching:MMD",
        space=_MATCHING,
        compares_domains=True,
    ),
    "dann": Row(
        summary="fools a domain discriminator",
        algorithm="optdom_core.algorithms.adversarial:DANN",
        space=_ADVERSARY,
        compares_domains=True,
    ),
    "cdann": Row(
        summary="fools a domain discriminator that knows the class",
        algorithm="optdom_core.algorithms.adversarial:CDANN",
        space=_ADVERSARY,
        compares_domains=True,
    ),
    "vrex": Row(
        summary="penalises the variance of the domains' losses",
        algorithm="optdom_core.algorithms.invariance:VREx",
        space={"vrex_lambda": Power(1e1, (-1, 5)), "vrex_penalty_anneal_iters": _ANNEALING},
        compares_domains=True,
    ),
    "cad": Row(summary="base with the conditional CAD bottleneck", bottleneck="conditional-cad"),
    "cad-unconditional": Row(summary="base with the label-free CAD bottleneck", bottleneck="cad"),
    "ent": Row(summary="base with the entropy bottleneck", bottleneck="ent", space=BOTTLENECK_WEIGHT),
    "mi": Row(
        summary="base with the mutual-information bottleneck", bottleneck="mi", space=BOTTLENECK_WEIGHT
    ),
    **LEADING_ROWS,
    "approx-optimal": Row(
        summary="cad with the head trained on the target too", bottleneck="conditional-cad", sees_target=True
    ),
}
# The same rows, each followed by those that add an average to it.
BUILT_IN_ROWS = {
    f"{name}+{average}" if average else name: averaged(row, average) if average else row
    for name, row in ROWS.items()
    for average in ("", *(AVERAGES if can_be_averaged(row) else ()))
}
# The rows from users' own files that this process has loaded.
OWN_ROWS: dict[str, Row] = {}


def row_named(name: str) -> Row:
    """Return the registered or built-in row of this name, or raise a UserError that lists the names.

    A user's row comes first, so that their file still works when a later optdom has a row of its name.
    """
    if row := OWN_ROWS.get(name) or BUILT_IN_ROWS.get(name):
        return row
    if (base := without_average(name)[0]) in BUILT_IN_ROWS:
        reason = "averages already" if BUILT_IN_ROWS[base].trains else "trains no weights to average"
        raise UserError(f"{name}: {base} {reason}")
    if "+" in name:
        raise UserError(
            f"unknown algorithm {name!r}.{did_you_mean(name, BUILT_IN_ROWS)} "
            f"A row of `optdom list` can be followed by +{' or +'.join(AVERAGES)}."
        )
    raise unknown_name("algorithm", name, ROWS | OWN_ROWS)


def own_imports(spec: RunSpec) -> AbstractContextManager[None]:
    """Return the context in which to run this trial, whose code may import the user's modules at any time."""
    return OWN_ROWS[spec.algorithm].imports() if spec.algorithm_code else nullcontext()
