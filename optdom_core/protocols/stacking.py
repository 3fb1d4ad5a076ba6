"""Which trials can be trained as one batched model."""

from ..schema.specs import RunSpec, Value
from .rows import row_named

# The hyperparameters in which the trials of one stack may differ.
PER_TRIAL = ("lr", "warmup", "weight_decay", "mlp_dropout", "lmbda")


def optimiser_settings(spec: RunSpec) -> tuple[float, bool, float]:
    """Return the trial's AdamW settings. Neighbours in a stack that share them get one fused update."""
    hparams = spec.hparams
    return float(hparams["lr"]), bool(hparams["warmup"]), float(hparams["weight_decay"])


def stack_shape(spec: RunSpec) -> tuple[Value, ...]:
    """Return a key that two frozen trials share exactly when they can train in one stack."""
    if not row_named(spec.algorithm).stacks:
        return (spec.id,)
    shared = sorted((name, value) for name, value in spec.hparams.items() if name not in PER_TRIAL)
    domains = len(spec.sources), len(spec.held_out), spec.roles.holdout_fraction
    return spec.data, spec.algorithm, *domains, repr(shared)
