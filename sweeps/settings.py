"""`--set name=value`: hyperparameters that the user fixes for every trial."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from optdom_core.errors import UserError, unknown_name
from optdom_core.protocol import draw_hparams
from optdom_core.specs import Value

_Rule = tuple[Callable[[str], Value], Callable[[Any], bool], str]
_COUNT: _Rule = (int, lambda value: value >= 1, "a whole number from 1")
_POSITIVE: _Rule = (float, lambda value: 0 < value < math.inf, "a number above 0")
_NOT_NEGATIVE: _Rule = (float, lambda value: 0 <= value < math.inf, "a number from 0")
_RULES: dict[str, _Rule] = {
    "lr": _POSITIVE,
    "batch_size": _COUNT,
    "mlp_dropout": (float, lambda value: 0 <= value < 1, "at least 0 and below 1"),
    "mlp_width": _COUNT,
    "warmup": (lambda text: {"true": True, "false": False}[text.lower()], lambda _: True, "true or false"),
    "weight_decay": _NOT_NEGATIVE,
    "epochs": _COUNT,
    "checkpoint_epochs": _COUNT,
    "lmbda": _NOT_NEGATIVE,
    "temperature": _POSITIVE,
    "probe": (str, lambda value: value in ("svm", "logistic"), "svm or logistic"),
}


def parse_settings(assignments: Sequence[str]) -> dict[str, Value]:
    settings: dict[str, Value] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if name not in _RULES:
            raise unknown_name("hyperparameter", name, _RULES)
        if name in settings:
            raise UserError(f"--set gives {name} twice")
        parse, allowed, wanted = _RULES[name]
        try:
            settings[name] = parse(text)
            valid = allowed(settings[name])
        except (KeyError, ValueError):
            valid = False
        if not valid:
            raise UserError(f"--set {assignment}: {name} must be {wanted}")
    return dict(sorted(settings.items()))


def check_settings(settings: dict[str, Value], algorithms: Sequence[str]) -> None:
    """Refuse an unknown row, and a setting that would change none of the rows."""
    used = {name for algorithm in algorithms for name in draw_hparams("", "", algorithm, draw=0, seed=0)}
    if unused := [name for name in settings if name not in used]:
        raise UserError(f"--set {unused[0]}: none of {', '.join(algorithms)} has that hyperparameter")
