"""Where a cell's number came from: each seed's selected trial, and every draw that it was picked from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optdom_core.schema.specs import RunSpec

from ..results.rows import RowTrials
from ..selection.cells import Cell, compute_cell
from ..selection.measures import PLAIN, Measure
from ..selection.rules import RULES, Choice, select
from .formats import entry_text, one_line, text_grid
from .layout import entry_of


class Draw(NamedTuple):
    """One trial of a cell, with the checkpoint that the rule likes best in it, if any is eligible."""

    spec: RunSpec
    state: str
    choice: Choice | None
    selected: bool

    def scores(self) -> list[str]:
        """Return the target's figure, the rule's score and the step. Without a choice, its state."""
        if not self.choice:
            return ["-", self.state, "-"]
        value, score = self.choice.value, self.choice.measure.selecting.sign * self.choice.score
        return [
            f"{100 * value:.2f}".replace("nan", "-"),
            f"{100 * score:.2f}",
            str(self.choice.checkpoint.step),
        ]


def draws_of(cell: Cell) -> Iterator[Draw]:
    """Yield every trial that the cell's rule picked from, by seed and then by draw."""
    row, target = cell.row, str(cell.target)
    for trial in row.draw_trials(target):
        spec = trial.spec
        picked = cell.choices.get(spec.seed)
        choice = select(row, cell.rule, target, spec.seed, [spec.draw], cell.measure)
        yield Draw(spec, trial.state, choice, bool(picked and picked.trial is trial))


def drawn_names(row: RowTrials) -> list[str]:
    """Return the names of the hyperparameters that differ among the row's trials."""
    first, *others = (trial.spec.hparams for trial in row.trials.values())
    return [name for name in first if any(other.get(name) != first[name] for other in others)]


def chosen_values(spec: RunSpec, choice: Choice | None, names: Sequence[str]) -> str:
    """Return these hyperparameters of the trial, and what its probe chose, as name=value words."""
    metrics = choice.checkpoint.metrics if choice else {}
    values = {name: spec.hparams.get(name) for name in names}
    values |= {name: value for name, value in metrics.items() if name.startswith("probe")}
    return " ".join(f"{name}={value}" for name, value in values.items())


def explain_cell(row: RowTrials, target: str, rules: Sequence[str], measure: Measure = PLAIN) -> str:
    """Return text that lists, for each rule and seed, every draw with its scores, and marks the selected."""
    lines, names = (
        [one_line(f"{row.key.dataset} ({row.key.backbone}), {row.label}, target {target}")],
        drawn_names(row),
    )
    for rule in rules:
        cell = compute_cell(row, rule, target, measure)
        grid = [
            ["seed", "draw", "", measure.reported.title, "rule's score", "step", "trial", "hyperparameters"]
        ]
        for draw in draws_of(cell):
            spec, mark = draw.spec, "selected" * draw.selected
            values = one_line(chosen_values(spec, draw.choice, names))
            grid.append([str(spec.seed), str(spec.draw), mark, *draw.scores(), spec.id, values])
        heading = f"{RULES[rule].title}: {entry_text(entry_of(cell))} ({RULES[rule].meaning_by(measure)})"
        lines += ["", heading, *text_grid(grid)]
    return "\n".join(lines)
