"""The row that a user's class makes, and the classes that make none."""

import inspect
from typing import Any

from torch import nn

from ..algorithms.base import Algorithm, Task, WithOwnBottleneck
from ..errors import UserError, did_you_mean
from ..losses.bottlenecks import Bottleneck
from ..protocols.end_to_end import end_to_end_space
from ..protocols.frozen import frozen_space
from ..protocols.row import Row
from ..protocols.rows import BOTTLENECK_WEIGHT
from ..protocols.spaces import Choice, Power, Space
from ..schema.specs import Value
from .domainbed_class import DomainBedClass, Registry

_HOOKS = {
    Algorithm: (
        *("forward", "take_step", "see_encoder", "weights_to_evaluate", "encode", "mix"),
        *("adversary", "adversary_moves", "resets_optimiser"),
    ),
    Bottleneck: ("forward", "encode", "auxiliary_loss"),
}


def row_of(own: Any, where: str, registry: Registry | None, config: str) -> Row:
    """Return the row of an Algorithm, a Bottleneck or a class in DomainBed's form, or raise UserError.

    `where` names it in messages. The last two arguments are for `DomainBedClass`.
    """
    base = next((base for base in _HOOKS if isinstance(own, type) and issubclass(own, base)), None)
    if not (base or _has_domainbeds_form(own)):
        raise UserError(
            f"{where} must extend optdom_core.Algorithm or Bottleneck, "
            "or be an nn.Module with DomainBed's `update` and `predict`"
        )
    space = _checked_space(own, where)
    summary = (inspect.cleandoc(own.__doc__ or "") or where).splitlines()[0]
    if not base:
        if getattr(own, "transforms", None):
            raise UserError(f"{where} has `transforms` for SWAD's data loader, which optdom does not run")
        return Row(summary=summary, whole_method=DomainBedClass(own, space, registry, config))
    _check_overrides(own, base, space, where)
    if base is Algorithm:
        return Row(summary=summary, algorithm=own, space=space)

    def with_bottleneck(task: Task) -> Algorithm:
        return WithOwnBottleneck(task, own)

    return Row(summary=summary, algorithm=with_bottleneck, space={**BOTTLENECK_WEIGHT, **space})


def _has_domainbeds_form(own: Any) -> bool:
    is_module = isinstance(own, type) and issubclass(own, nn.Module)
    return is_module and all(callable(getattr(own, name, None)) for name in ("update", "predict"))


def _checked_space(own: type, where: str) -> Space:
    space = getattr(own, "space", {})
    if not isinstance(space, dict) or not all(
        isinstance(name, str) and name.isidentifier() and isinstance(entry, Value | Choice | Power)
        for name, entry in space.items()
    ):
        raise UserError(f"{where}.space must map names to a Choice, Power or value")
    return space


def _check_overrides(own: type, base: type, space: Space, where: str) -> None:
    """Refuse a subclass that would train as plain ERM under its own name."""
    functions = inspect.getmembers(own, inspect.isfunction)
    added = [name for name, function in functions if function is not getattr(base, name, None)]
    strays = [name for name in added if not name.startswith("_") and not hasattr(base, name)]
    protocol = {*frozen_space("", "", "cad"), *end_to_end_space("", "", "cad")} - {"lmbda", "temperature"}
    # A class may also be no more than another classifier, or other draws of the protocol's hyperparameters.
    alters_usual = {"__init__", "__call__", "train"} & {*added} or space.keys() & protocol
    if {*added} & {*_HOOKS[base]} or (alters_usual and not strays):
        return
    advice = did_you_mean(strays[0], _HOOKS[base]) if strays else ""
    if "update" in strays:
        advice = " A class with DomainBed's `update` runs as it is: give it back its own base class."
    raise UserError(
        f"{where} overrides none of {', '.join(_HOOKS[base])}, so it would train as plain ERM."
        + (f" optdom never calls {', '.join(strays)}." if strays else "")
        + advice
    )
