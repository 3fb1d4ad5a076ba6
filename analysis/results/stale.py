"""Which records ran a user's code that has been edited since."""

from collections.abc import Iterable

from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Plan

from .rows import RowKey, draw_key


def stale_ids(recorded: Iterable[RunSpec], plan: Plan | None) -> set[str]:
    """Return the ids of those recorded trials that left the plan when their code or its draws were edited.

    That a trial is not in the plan is not enough: it may have been copied in from another folder. The plan
    must hold what took its place.
    """
    if not plan or not (unplanned := [spec for spec in recorded if spec.code and spec.id not in plan.specs]):
        return set()
    planned = [spec for spec in plan.specs.values() if spec.code]
    versions = {version for spec in planned for version in spec.own_code.items()}
    names = {name for name, _ in versions}
    draws = {draw_key(spec): spec.hparams for spec in planned}
    redrawn = {
        RowKey.of(spec)
        for spec in unplanned
        if spec.search == "random" and draws.get(draw_key(spec), spec.hparams) != spec.hparams
    }
    return {
        spec.id
        for spec in unplanned
        if RowKey.of(spec) in redrawn
        or any(name in names and (name, code) not in versions for name, code in spec.own_code.items())
    }
