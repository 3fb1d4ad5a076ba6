"""Where a cell's number came from."""

from collections.abc import Sequence

from ..results.rows import RowTrials
from ..selection.cells import compute_cell
from ..selection.rules import RULES
from .formats import entry_text, one_line, text_grid
from .layout import entry_of


def explain_cell(row: RowTrials, target: str, rules: Sequence[str]) -> str:
    """Return text that shows, for each rule and seed, the trial and step behind the cell's number."""
    lines = [one_line(f"{row.key.dataset} ({row.key.backbone}), {row.label}, target {target}")]
    for rule in rules:
        cell = compute_cell(row, rule, target)
        grid = [["seed", "accuracy", "picked at", "draw", "step", "trial", "hyperparameters"]]
        for seed in row.seeds:
            if choice := cell.choices.get(seed):
                spec = choice.record.spec
                drawn = {name: spec.hparams.get(name) for name in _drawn_names(row)}
                step, metrics = choice.checkpoint.step, choice.checkpoint.metrics
                chosen = {name: value for name, value in metrics.items() if name.startswith("probe")}
                hparams = " ".join(f"{name}={value}" for name, value in (drawn | chosen).items())
                accuracies = f"{cell.values[seed]:.2f}", f"{100 * choice.score:.2f}"
                grid.append([str(seed), *accuracies, str(spec.draw), str(step), spec.id, hparams])
            else:
                grid.append([str(seed), "-", "-", "-", "-", "none to select", ""])
        lines += [
            "",
            f"{RULES[rule].title}: {entry_text(entry_of(cell))} ({RULES[rule].meaning})",
            *text_grid(grid),
        ]
    return "\n".join(lines)


def _drawn_names(row: RowTrials) -> list[str]:
    """Return the names of the hyperparameters that differ among the row's trials."""
    first, *others = (trial.spec.hparams for trial in row.trials.values())
    return [name for name in first if any(other.get(name) != first[name] for other in others)]
