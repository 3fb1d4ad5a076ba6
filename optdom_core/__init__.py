"""Specs, records and the store; losses, networks and probes. Imports neither Ray nor MLflow.

The names in `__all__` are public. Each is imported when it is first used, so that a table needs no torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_PUBLIC = {
    "algorithms": ("Algorithm", "Task"),
    "batch": ("Batch",),
    "bottlenecks": ("Bottleneck", "CAD", "ConditionalCAD", "MutualInformation"),
    "entropy": ("Entropy",),
    "errors": ("SweepFailed", "UserError"),
    "objectives": ("BottleneckLoss", "CrossEntropy", "ImageText", "InfoNCE", "SimCLR", "SupCon"),
    "spaces": ("Choice", "Power"),
    "theory": ("Problem", "worst_target_risk"),
    "theory_targets": ("target_with_worst_risk", "target_worse_than_constant"),
    "worst_case": ("Labelled", "probe_worst_case"),
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
