"""Comparing a grid with the output folder's plan, and describing it."""

import math
from collections.abc import Mapping, Sequence

from optdom.analysis.results.rows import RowKey, draw_key
from optdom.analysis.tables.layout import group_by
from optdom_core.errors import UserError
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Plan, Store

from .training_steps import Steps, steps_phrase


def stale_trials(store: Store, plan: Plan | None, specs: Sequence[RunSpec]) -> set[str]:
    """Return the ids of the trials that were planned before a user's file or the data changed.

    If any of them has run on the other data, the change is more likely a slip, so it raises UserError.
    """
    planned = list(plan.specs.values()) if plan else []
    codes = {name: code for spec in specs for name, code in spec.own_code.items()}
    edited = {
        old.id for old in planned if any(codes.get(name, code) != code for name, code in old.own_code.items())
    }
    edited |= _drawn_otherwise(planned, specs)
    fingerprints = {(spec.experiment, spec.dataset, spec.backbone): spec.data for spec in specs}
    moved = [
        old
        for old in planned
        if old.id not in edited
        and fingerprints.get((old.experiment, old.dataset, old.backbone), old.data) != old.data
    ]
    if ran := next((old for old in moved if store.read_record(old.id)), None):
        raise UserError(
            f"{store.location} holds results for {ran.dataset} ({ran.backbone}) from other examples or "
            "weights. Give another --out, or for stored features another --backbone label."
        )
    return edited | {old.id for old in moved}


def _drawn_otherwise(planned: Sequence[RunSpec], specs: Sequence[RunSpec]) -> set[str]:
    """Return the planned trials of each row whose draws an edit of `hparams_registry` has changed."""
    now = {draw_key(spec): spec.hparams for spec in specs if spec.algorithm_code and spec.search == "random"}
    own = [old for old in planned if old.algorithm_code]
    changed = {RowKey.of(old) for old in own if now.get(draw_key(old), old.hparams) != old.hparams}
    return {old.id for old in own if RowKey.of(old) in changed and now.get(draw_key(old)) != old.hparams}


def describe(specs: Sequence[RunSpec], finished: set[str], steps: Mapping[str, Steps]) -> str:
    """Return a line for each row of the grid, and then a count of the trials that are done and left.

    `steps` has the length of each trial that trains, by id.
    """
    lines = []
    for key, trials in group_by(specs, RowKey.of).items():
        held_out = dict.fromkeys(spec.held_out_name for spec in trials)
        counts = len(held_out), len({spec.seed for spec in trials}), len({spec.draw for spec in trials})
        name = f"{key.algorithm} ({', '.join(key.variant)})" if key.variant else key.algorithm
        cells = f"{counts[0]} held out ({', '.join(held_out)}) x " if trials[0].held_out else ""
        lengths = [steps[spec.id] for spec in trials if spec.id in steps]
        lines.append(
            f"{key.dataset} ({key.backbone}) {name}: {cells}"
            f"{counts[1]} seeds x {counts[2]} draws = {math.prod(counts)} trials"
            + (f" of {key.members} runs" if key.members else "")
            + (f" of {steps_phrase(lengths)}" if lengths else "")
        )
    done = sum(spec.id in finished for spec in specs)
    return "\n".join([*lines, f"{len(specs)} trials: {done} done, {len(specs) - done} to run"])
