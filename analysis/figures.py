"""The tables as a plot: one panel for each dataset and rule."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .cells import Cell
from .render import one_line
from .selection import RULES
from .tables import group_by


def plot_cells(cells: Sequence[Cell], path: Path) -> None:
    datasets = group_by(cells, lambda cell: (cell.row.key.dataset, cell.row.key.domains))
    rules = list(dict.fromkeys(cell.rule for cell in cells))
    # A name with dollar signs is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(6 * len(rules), 4 * len(datasets)), layout="constrained")
        panels = figure.subplots(len(datasets), len(rules), sharey="row", squeeze=False)
        for line, ((dataset, domains), dataset_cells) in zip(panels, datasets.items(), strict=True):
            rows = group_by(dataset_cells, lambda cell: cell.row.label)
            targets = [*domains, None]
            for axes, rule in zip(line, rules, strict=True):
                for number, row_cells in enumerate(rows.values()):
                    offset = 0.6 * ((number + 0.5) / len(rows) - 0.5)
                    for cell in row_cells:
                        if cell.rule == rule and cell.mean is not None:
                            place, colour = targets.index(cell.target) + offset, f"C{number}"
                            face = colour if cell.complete else "none"
                            axes.errorbar(
                                place, cell.mean, cell.stderr, fmt="o", color=colour, mfc=face, capsize=3
                            )
                axes.set_xticks(range(len(targets)), [*map(one_line, domains), "Avg"])
                axes.set_title(one_line(f"{dataset}: {RULES[rule].title}"))
                axes.grid(axis="y", alpha=0.3)
            line[0].set_ylabel("Target accuracy (%)")
            handles = [line[0].plot([], [], "o", color=f"C{number}")[0] for number in range(len(rows))]
            line[-1].legend(handles, list(map(one_line, rows)), loc="upper left", bbox_to_anchor=(1, 1))
        figure.supxlabel(
            "Mean over seeds; bars are standard errors; hollow points are incomplete", fontsize="small"
        )
        figure.savefig(path, dpi=110)
