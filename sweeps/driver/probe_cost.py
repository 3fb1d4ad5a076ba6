"""What an SVM probe will take of time and memory, and a warning before a sweep in which that is much."""

from collections.abc import Sequence
from typing import NamedTuple

from optdom.trainables.sources.source import Source
from optdom_core.messages import log
from optdom_core.protocols.frozen import Schedule, probe_of
from optdom_core.protocols.rows import row_named
from optdom_core.schema.seeding import out_split_size
from optdom_core.schema.specs import DataInfo, RunSpec

_MUCH_SECONDS, _MUCH_BYTES = 300, 4e9
# The solver takes as many classes at once as have their Hessians within this many bytes, up to this number.
_HESSIAN_BYTES, _MOST_CLASSES = 2**29, 128


class ProbeCost(NamedTuple):
    """One probe's seconds on one core, and the bytes that it needs beside the features."""

    seconds: float
    memory: float


def svm_cost(examples: int, width: int, classes: int) -> ProbeCost:
    """Estimate the cost of the SVM's whole path. The constants fit `benchmarks/scaling.py probes`."""
    # Wide features are first rewritten within the span of the examples.
    side = min(examples, width)
    rewriting = 1e-10 * examples * width * side
    line_searches, sums, factors = 1.2e-6 * examples, 2e-11 * examples * side**2, 1.2e-10 * side**3
    at_once = min(classes, _MOST_CLASSES, max(1, _HESSIAN_BYTES // (8 * side**2)))
    copies, slacks, hessians = 14 * examples * width, 40 * examples * at_once, 12 * side**2 * (at_once + 3)
    return ProbeCost(rewriting + classes * (line_searches + sums + factors), copies + slacks + hessians)


def warn_of_costly_probes(specs: Sequence[RunSpec], source: Source) -> None:
    """Warn if these trials' SVM probes on this source are slow or large, and say what avoids them."""
    info, width = source.info, source.width
    frozen = [spec for spec in specs if spec.experiment == "frozen" and spec.data == info.fingerprint]
    if not width or not (trials := [spec for spec in frozen if probe_of(spec) == "svm"]):
        return
    counts = [_fitted_examples(spec, info) for spec in trials]
    largest = svm_cost(max(counts), width, len(info.classes))
    if largest.seconds < _MUCH_SECONDS and largest.memory < _MUCH_BYTES:
        return
    fits = [_fits(spec, info) for spec in trials]
    seconds = [svm_cost(count, width, len(info.classes)).seconds for count in counts]
    total = sum(each * times for each, times in zip(seconds, fits, strict=True))
    log.warning(
        f"{info.name}: an SVM probe on {max(counts):,} examples of {width:,} features in "
        f"{len(info.classes):,} classes takes roughly {_in_words(largest.seconds)} on one core, and "
        f"{largest.memory / 1e9:,.1f} GB for each worker. This sweep has {sum(fits):,} to fit, which is "
        f"roughly {_in_words(total)} of one core's time. {_advice(trials)}"
    )


def _fitted_examples(spec: RunSpec, info: DataInfo) -> int:
    sizes = dict(zip(info.domains, info.sizes, strict=True))
    return sum(
        sizes[name] - out_split_size(sizes[name], spec.roles.holdout_fraction) for name in spec.sources
    )


def _fits(spec: RunSpec, info: DataInfo) -> int:
    if (row := row_named(spec.algorithm)).trains:
        return len(Schedule.of_trial(spec, info).checkpoints)
    # The auto probe's fits without one source or another add up to two more, at most.
    return min(3, len(spec.sources)) if row.classifier == "auto" else 1


def _in_words(seconds: float) -> str:
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


def _advice(trials: Sequence[RunSpec]) -> str:
    advice = []
    if any("probe" in spec.hparams for spec in trials):
        advice.append("To avoid that, give --set probe=logistic, the probe that the paper uses on DomainNet.")
    if fixed := sorted({spec.algorithm for spec in trials if "probe" not in spec.hparams}):
        advice.append(f"No setting changes the probe of {', '.join(fixed)}: leave it out of --algorithms.")
    return " ".join(advice)
