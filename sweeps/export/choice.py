"""Which trial, and which of its checkpoints, becomes the exported model."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean

from optdom.analysis.results.rows import RowTrials
from optdom.analysis.selection.cells import compute_cell
from optdom.analysis.selection.measures import PLAIN, Measure
from optdom.analysis.selection.rules import RULES, candidates
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.schema.records import Record
from optdom_core.schema.roles import DomainRoles
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import RunSpec


@dataclass(frozen=True)
class Pick:
    """The trial to train again, and the step at which to stop."""

    spec: RunSpec
    step: int
    # This is None for a model of all domains, which no sweep has trained.
    record: Record | None = None


def pick_cell(row: RowTrials, rule: str, target: str, seed: int, measure: Measure = PLAIN) -> Pick:
    """Return the trial and step that the table reports for this seed, or raise UserError if it has none."""
    cell = compute_cell(row, rule, target, measure)
    if not (choice := cell.choices.get(seed)):
        raise _nothing(row, rule, f"for {target}, seed {seed}")
    if cell.missing:
        log.warning("%d of this cell's trials have no result, so the choice may yet change", cell.missing)
    return Pick(choice.record.spec, choice.checkpoint.step, choice.record)


def pick_for_all_domains(row: RowTrials, rule: str, seed: int, measure: Measure = PLAIN) -> Pick:
    """Return the hyperparameters and step with the rule's best mean score over the held-out domains."""
    margins: dict[tuple[int, int, str], list[float]] = defaultdict(list)
    specs = {}
    for target in row.targets:
        scored = {}
        for draw in row.draws:
            for choice in candidates(row, rule, target, seed, draw, measure):
                # Ties go to the later draw and the earlier step, as in a table.
                key = draw, -choice.checkpoint.step, digest(choice.record.spec.hparams)
                scored[key], specs[key] = choice.score, choice.record.spec
        # A search gives each target its own draws, so each score is taken against its own target's mean.
        usual = fmean(scored.values()) if scored else 0
        for key, score in scored.items():
            margins[key].append(score - usual)
    if not margins:
        raise _nothing(row, rule, f"for seed {seed}")

    def merit(key: tuple[int, int, str]) -> tuple[object, ...]:
        # A random draw that some target lacks has diverged there, or has not run.
        return len(margins[key]) if row.key.search == "random" else 0, round(fmean(margins[key]), 12), key

    best = max(margins, key=merit)
    roles = DomainRoles(holdout_fraction=row.key.roles.holdout_fraction)
    return Pick(replace(specs[best], held_out=(), prune_below=(), roles=roles), -best[1])


def _nothing(row: RowTrials, rule: str, where: str) -> UserError:
    needs = "" if RULES[rule].allowed(row) else f" That rule needs a sweep with {RULES[rule].needs[1]}."
    return UserError(f"{row.label} has no finished trial {where} that {rule} selection can pick.{needs}")
