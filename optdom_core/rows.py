"""The rows of the table: what each trains, and what it is allowed to see."""

from dataclasses import dataclass
from typing import Literal

from .errors import unknown_name


@dataclass(frozen=True, kw_only=True)
class Row:
    summary: str
    trains: bool = True
    bottleneck: Literal["cad", "conditional-cad", "ent", "mi"] | None = None
    needs_prompts: bool = False
    sees_target: bool = False


ROWS = {
    "probe": Row(summary="a linear probe on the frozen features", trains=False),
    "zero-shot": Row(summary="the nearest class prompt", trains=False, needs_prompts=True),
    "base": Row(summary="the head trained with cross-entropy alone"),
    "cad": Row(summary="base with the conditional CAD bottleneck", bottleneck="conditional-cad"),
    "cad-unconditional": Row(summary="base with the label-free CAD bottleneck", bottleneck="cad"),
    "ent": Row(summary="base with the entropy bottleneck", bottleneck="ent"),
    "mi": Row(summary="base with the mutual-information bottleneck", bottleneck="mi"),
    "approx-optimal": Row(
        summary="cad with the head trained on the target too", bottleneck="conditional-cad", sees_target=True
    ),
}


def row_named(name: str) -> Row:
    if name not in ROWS:
        raise unknown_name("algorithm", name, ROWS)
    return ROWS[name]
