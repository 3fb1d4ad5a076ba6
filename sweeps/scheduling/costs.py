"""A trial's rough cost, to start the longest first and to tell the time left."""

from optdom_core.protocols.frozen import Schedule, probe_of
from optdom_core.protocols.leading_rows import MEMBERS
from optdom_core.protocols.rows import row_named
from optdom_core.schema.specs import DataInfo, RunSpec

# A training step's time over its plain matrix multiplications', as measured on PACS with one core.
_STEP_FACTOR = {None: 1.25, "conditional-cad": 1.45, "cad": 1.6, "mi": 1.9, "ent": 4.0}
# The auto probe takes about as long as this many plain ones.
_AUTO_PROBES = 5


def cost_by_length(spec: RunSpec, info: DataInfo, width: int) -> float:
    """Return a trial's cost in no unit, by its steps or epochs. Only ratios within one experiment matter."""
    if "steps" in spec.hparams:
        runs = 1 if spec.algorithm_code else int(spec.hparams.get(MEMBERS, 1))
        return runs * float(spec.hparams["steps"]) * float(spec.hparams["batch_size"])
    return float(spec.hparams.get("epochs", 1))


def frozen_cost(spec: RunSpec, info: DataInfo, width: int) -> float:
    """Return a frozen trial's cost in floating-point operations, or their worth in time."""
    row = row_named(spec.algorithm)
    examples = sum(size for name, size in zip(info.domains, info.sizes, strict=True) if name in spec.sources)
    if row.whole_method:
        return _whole_method_cost(spec, width)
    scoring = 2 * sum(info.sizes) * width * len(info.classes)
    if not (probe := probe_of(spec)):
        return scoring
    passes = 3 * min(width, examples) if probe == "svm" else 50
    probing = scoring + 2 * passes * examples * width * len(info.classes)
    if not row.trains:
        return probing * (_AUTO_PROBES if row.classifier == "auto" else 1)
    schedule = Schedule.of_trial(spec, info)
    weights = width * int(spec.hparams["mlp_width"])
    batch = int(spec.hparams["batch_size"]) * len(spec.domains if row.sees_target else spec.sources)
    training = schedule.steps * 10 * batch * weights * _STEP_FACTOR[row.bottleneck]
    return training + len(schedule.checkpoints) * (probing + 4 * sum(info.sizes) * weights)


def _whole_method_cost(spec: RunSpec, width: int) -> float:
    """Return the cost of DomainBed's ERM with these hyperparameters, since nothing is known of the class."""
    hidden, depth = int(spec.hparams["mlp_width"]), int(spec.hparams["mlp_depth"])
    weights = hidden * (width + (depth - 1) * hidden)
    # Adam's update of a weight costs about as much as 60 more examples do.
    return (
        int(spec.hparams["steps"]) * 6 * weights * (int(spec.hparams["batch_size"]) * len(spec.sources) + 60)
    )
