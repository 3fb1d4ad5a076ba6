"""The report's plots, with a line of panels for each dataset and a panel for each rule."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..comparisons.budget_curves import DrawCurve
from ..comparisons.paired import Comparison
from ..comparisons.summaries import group_curves
from ..comparisons.wording import comparison_title, group_comparisons
from ..selection.cells import Cell
from ..selection.rules import RULES
from ..tables.layout import group_by
from ..tables.names import headings
from .figure import look, saved_figure, text_lines
from .labels import plot_text

# These sizes are in inches.
_PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_WIDTH, _LINE_HEIGHT = 5, 3.4, 2.2, 0.2


@contextmanager
def _panels(
    path: Path, datasets: Sequence[int], rules: int, *, names: Iterable[str], caption: str
) -> Iterator[Any]:
    """Yield a grid of axes with a line for each dataset and a column for each rule, and then save it.

    `datasets` holds the number of lines of text that stand beside each line of panels.
    """
    heights = [max(_PANEL_HEIGHT, 1 + _LINE_HEIGHT * lines) for lines in datasets]
    size = _PANEL_WIDTH * rules + _LEGEND_WIDTH, sum(heights) + 0.3
    with saved_figure(path, size, names) as figure:
        yield figure.subplots(len(datasets), rules, sharey="row", squeeze=False, height_ratios=heights)
        figure.supxlabel(caption, fontsize="small")


def _legend(axes: Axes, labels: Sequence[str]) -> None:
    handles = [Line2D([], [], linestyle="none", **look(number)) for number in range(len(labels))]
    # Matplotlib hides a label that starts with an underscore.
    texts = [f" {plot_text(label)}" for label in labels]
    axes.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)


def _title(axes: Axes, dataset: str, rule: str) -> None:
    axes.set_title(f"{plot_text(dataset, lines=2)}: {RULES[rule].title}", fontsize="medium")


def plot_cells(cells: Sequence[Cell], path: Path) -> None:
    """Save a plot of each row's accuracy on each target, with standard errors, at `path`."""
    by_dataset = group_by(cells, lambda cell: cell.row.key.dataset_key)
    datasets = {
        (part[0].row.key.heading, part[0].row.key.possible_targets): group_by(
            part, lambda cell: cell.row.name
        )
        for part in by_dataset.values()
    }
    rules = list(dict.fromkeys(cell.rule for cell in cells))
    names = [name for (dataset, domains), rows in datasets.items() for name in (dataset, *domains, *rows)]
    caption = "Mean over seeds; bars are standard errors; hollow points are incomplete"
    heights = list(map(text_lines, datasets.values()))
    with _panels(path, heights, len(rules), names=names, caption=caption) as panels:
        for line, ((dataset, domains), rows) in zip(panels, datasets.items(), strict=True):
            for axes, rule in zip(line, rules, strict=True):
                by_row = [[cell for cell in row if cell.rule == rule] for row in rows.values()]
                _draw_cells(axes, domains, by_row)
                axes.set_visible(any(by_row))
                _title(axes, dataset, rule)
            line[0].set_ylabel("Target accuracy (%)")
            _legend([axes for axes in line if axes.get_visible()][-1], list(rows))


def _draw_cells(axes: Axes, domains: tuple[str, ...], rows: list[list[Cell]]) -> None:
    targets = [*domains, None]
    for number, cells in enumerate(rows):
        offset = 0.6 * ((number + 0.5) / len(rows) - 0.5)
        for complete in (True, False):
            points = [
                (targets.index(cell.target) + offset, cell.mean, cell.stderr or 0)
                for cell in cells
                if cell.mean is not None and cell.complete == complete
            ]
            if points:
                places, means, errors = zip(*points, strict=True)
                face = None if complete else "none"
                axes.errorbar(places, means, errors, linestyle="none", mfc=face, **look(number))
    labels = [*(plot_text(domain, lines=1) for domain in headings(domains, "domain")), "Avg"]
    crowded = max(map(len, labels)) * len(labels) > 64
    tilt: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(targets)), labels, fontsize="small", **tilt)
    axes.set_xlim(-0.5, len(targets) - 0.5)
    axes.grid(axis="y", alpha=0.3)


def plot_draw_curves(curves: Sequence[DrawCurve], path: Path) -> None:
    """Save a plot of expected accuracy by number of draws at `path`. Some curve must have several draws."""
    datasets = group_by(
        chain(*group_curves(curves)), lambda curve: (curve.row.key.heading, curve.row.key.domains)
    )
    labels = [
        list(dict.fromkeys(curve.row.name_with_targets for curve in part)) for part in datasets.values()
    ]
    rules = list(dict.fromkeys(curve.rule for part in datasets.values() for curve in part))
    names = [*(dataset for dataset, _ in datasets), *chain(*labels)]
    caption = "Bands are standard errors over seeds; a dashed line is a row with one draw"
    with _panels(path, list(map(text_lines, labels)), len(rules), names=names, caption=caption) as panels:
        for line, ((dataset, _), part), rows in zip(panels, datasets.items(), labels, strict=True):
            for axes, rule in zip(line, rules, strict=True):
                for curve in part:
                    if curve.rule == rule:
                        _draw_curve(axes, curve, look(rows.index(curve.row.name_with_targets)))
                _title(axes, dataset, rule)
                axes.set_xlabel("Draws")
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                axes.grid(alpha=0.3)
            line[0].set_ylabel("Expected target accuracy (%)")
            _legend(line[-1], rows)


def _draw_curve(axes: Axes, curve: DrawCurve, style: dict[str, Any]) -> None:
    axes.plot(curve.counts, curve.mean, markersize=4, **style)
    if len(curve.counts) == 1:
        axes.axhline(curve.mean[0], color=style["color"], linestyle="--", linewidth=1)
    if (error := curve.stderr) is not None:
        low, high = curve.mean - error, curve.mean + error
        if len(curve.counts) == 1:
            axes.axhspan(low[0], high[0], color=style["color"], alpha=0.12, linewidth=0)
        else:
            axes.fill_between(curve.counts, low, high, color=style["color"], alpha=0.12, linewidth=0)


def plot_comparisons(comparisons: Sequence[Comparison], path: Path) -> None:
    """Save a plot of each row's difference from its baseline, with its interval and seeds, at `path`."""
    datasets = group_comparisons(comparisons)
    pairs = [
        list(dict.fromkeys(one.names for group in by_rule.values() for one in group)) for by_rule in datasets
    ]
    rules = list(dict.fromkeys(one.rule for one in comparisons))
    names = [name for one in comparisons for name in (comparison_title(one), *one.names)]
    heights = [text_lines(name for pair in shown for name in pair) + len(shown) // 2 for shown in pairs]
    caption = "Bars are 95% intervals; ticks are seeds; filled points are decided after Holm's correction"
    with _panels(path, heights, len(rules), names=names, caption=caption) as panels:
        for line, by_rule, shown in zip(panels, datasets, pairs, strict=True):
            for axes, rule in zip(line, rules, strict=True):
                for one in by_rule.get(rule, []):
                    _draw_comparison(axes, one, shown.index(one.names))
                axes.axvline(0, color="black", linewidth=0.8)
                axes.set_visible(rule in by_rule)
                _title(axes, next(iter(by_rule.values()))[0].heading, rule)
                axes.set_xlabel("Difference in target accuracy (points)")
                axes.grid(axis="x", alpha=0.3)
            labels = [f"{plot_text(row)}\nvs {plot_text(baseline)}" for row, baseline in shown]
            line[0].set_yticks(range(len(shown)), labels, fontsize="small")
            for axes in line[1:]:
                axes.sharex(line[0])
            line[0].autoscale(axis="x")
            line[0].set_ylim(len(shown) - 0.5, -0.5)


def _draw_comparison(axes: Axes, comparison: Comparison, place: int) -> None:
    found, seeds = comparison.estimate, list(comparison.by_seed.values())
    if found.mean is None:
        return
    axes.plot(seeds, [place] * len(seeds), "|", color="grey", markersize=10)
    if found.interval:
        axes.plot(found.interval, [place] * 2, color="C0", linewidth=2)
    axes.plot(found.mean, place, "o", color="C0", mfc="white" if comparison.verdict == "undecided" else "C0")
