"""The plots of one table's diagnostics: calibration, training, and the effect of a setting."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from ..diagnostics.figures import SettingCurve, reliability
from ..results.groups import group_by
from ..selection.cells import Cell
from ..selection.rules import RULES, candidates
from .figure import look, saved_figure, text_lines
from .labels import plot_text

_MOST_ACROSS, _PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_WIDTH = 5, 2.5, 2.5, 2.0
# A bin with a smaller share of the examples is mostly noise.
_LEAST_SHARE = 0.005


@contextmanager
def _panels(
    path: Path,
    titles: Sequence[str],
    legend: Sequence[str],
    axis_names: tuple[str, str],
    names: Iterable[str] = (),
    width: float = _PANEL_WIDTH,
) -> Iterator[list[Axes]]:
    """Yield a titled panel for each of `titles`, and then save them with a legend of `look`'s colours."""
    across = min(len(titles), _MOST_ACROSS)
    down = math.ceil(len(titles) / across)
    size = width * across + _LEGEND_WIDTH, max(_PANEL_HEIGHT * down, 0.2 * text_lines(legend)) + 0.4
    with saved_figure(path, size, [*titles, *legend, *axis_names, *names]) as figure:
        panels = [figure.add_subplot(down, across, number + 1) for number in range(len(titles))]
        for number, (axes, title) in enumerate(zip(panels, titles, strict=True)):
            axes.set_title(plot_text(title, lines=1), fontsize="medium")
            axes.set(
                xlabel=plot_text(axis_names[0], lines=1), ylabel="" if number % across else axis_names[1]
            )
            axes.tick_params(labelsize="small")
            axes.grid(alpha=0.3)
        yield panels
        handles = [Line2D([], [], **look(number)) for number in range(len(legend))]
        texts = [f" {plot_text(label)}" for label in legend]
        figure.legend(handles, texts, loc="outside right upper", fontsize="small", frameon=False)


def plot_reliability(cells: Sequence[Cell], path: Path) -> None:
    """Save a reliability diagram for each target of one table's cells, with a curve for each row."""
    targets, names = (
        group_by(cells, lambda cell: str(cell.target)),
        list(group_by(cells, lambda cell: cell.row.name)),
    )
    with _panels(path, list(targets), names, ("Confidence (%)", "Accuracy (%)")) as panels:
        for axes, peers in zip(panels, targets.values(), strict=True):
            axes.axline((0, 0), (100, 100), color="black", linewidth=0.8)
            axes.set(xlim=(0, 103), ylim=(-3, 103))
            for cell in peers:
                confidence, accuracy, shares = reliability(cell)
                points = 100 * confidence[shares >= _LEAST_SHARE], 100 * accuracy[shares >= _LEAST_SHARE]
                style = look(names.index(cell.row.name))
                axes.plot(*points, color=style["color"], linewidth=1)
                axes.scatter(*points, 2 + 150 * shares[shares >= _LEAST_SHARE], **style)


def plot_training(cells: Sequence[Cell], path: Path) -> None:
    """Save the curves of one row's selected trials: their accuracies on each target, and their losses."""
    records = {choice.trial.spec.id: choice.record for cell in cells for choice in cell.choices.values()}
    logged = [[(each.step, each.metrics) for each in record.checkpoints] for record in records.values()]
    # A stack logs the terms of its loss, and not their sum.
    name = "loss" if "loss" in logged[0][0][1] else "cross_entropy"
    losses = [
        curve for own in logged if (curve := [(step, each[name]) for step, each in own if name in each])
    ]
    titles = [*(str(cell.target) for cell in cells), *[f"Training {name.replace('_', '-')}"] * bool(losses)]
    with _panels(path, titles, ["The rule's score", "Target"], ("Step", "Accuracy (%)")) as panels:
        for axes, cell in zip(panels, cells, strict=False):
            for seed, choice in cell.choices.items():
                curve_of = candidates(cell.row, cell.rule, choice.target, seed, choice.trial.spec.draw)
                steps = [each.checkpoint.step for each in curve_of]
                values = [100 * each.score for each in curve_of], [100 * each.accuracy for each in curve_of]
                for number, own in enumerate(values):
                    picked = [steps.index(choice.checkpoint.step)]
                    axes.plot(
                        steps, own, markevery=picked, markersize=5, linewidth=1, alpha=0.8, **look(number)
                    )
        for curve in losses:
            panels[-1].set_ylabel("")
            panels[-1].plot(*zip(*curve, strict=True), color="grey", linewidth=1, alpha=0.8)


def plot_setting(curves: Sequence[SettingCurve], path: Path) -> None:
    """Save the accuracy at each value of one setting, with a panel for each rule."""
    rules = list(dict.fromkeys(rule for curve in curves for rule in curve.points))
    values = list(
        dict.fromkeys(value for curve in curves for own in curve.points.values() for value, _ in own)
    )
    is_numeric = not any(isinstance(value, str | bool) for value in values)
    places = {value: float(value) if is_numeric else at for at, value in enumerate(values)}
    titles, legend = [RULES[rule].title for rule in rules], [curve.label for curve in curves]
    with _panels(
        path, titles, legend, (curves[0].name, "Mean target accuracy (%)"), map(str, values), width=4
    ) as panels:
        for axes, rule in zip(panels, rules, strict=True):
            if is_numeric:
                _scale_for(axes, list(places.values()))
            axes.set_xticks(
                list(places.values()), [plot_text(str(value), lines=1) for value in places], rotation=30
            )
            axes.xaxis.set_minor_locator(NullLocator())
            for number, curve in enumerate(curves):
                if points := sorted(
                    (places[value], cell.mean, cell.stderr or 0) for value, cell in curve.points.get(rule, [])
                ):
                    across, means, errors = zip(*points, strict=True)
                    axes.errorbar(across, means, errors, linestyle="-" if is_numeric else "", **look(number))
        for axes in panels[1:]:
            axes.sharey(panels[0])
        panels[0].autoscale(axis="y")


def _scale_for(axes: Axes, values: Sequence[float]) -> None:
    """Use a logarithmic scale for values that span a wide range. Around 0 it is linear."""
    positive = [value for value in values if value > 0]
    if positive and max(positive) >= 20 * min(positive):
        if len(positive) == len(values):
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=min(positive))
