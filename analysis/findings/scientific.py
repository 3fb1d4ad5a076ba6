"""Figures 3, 4 and 5: the worst-case probe's log-likelihoods, as tables and as plots."""

from collections.abc import Sequence
from pathlib import Path

from optdom_core.protocols.ablations import (
    ABLATION_ROWS,
    FAMILY_ROWS,
    OBJECTIVE_ROWS,
    SCIENTIFIC_ROWS,
    at_weight,
    sample_weights,
)

from ..results.rows import RowTrials
from ..tables.layout import Entry, Table
from .ablations import Ablation, Point, gather_ablations, lambda_entry

TARGET, SOURCE = "target_log_likelihood", "source_log_likelihood"
_SIDES = {"target": TARGET, "source": SOURCE}
_TITLES = {name: ABLATION_ROWS[name].title for name in SCIENTIFIC_ROWS}
_FIGURE_3C = (*FAMILY_ROWS, "target-left-out")
# The paper's figures on PACS, from Figure 3a and section 6.1. Its Figure 3c prints no numbers.
_PAPER = {
    "ce-base": (-5.1, 0.3),
    "ce-ent": (-0.4, 0.1),
    "ce-cad": (-0.7, 0.1),
    "supcon-base": (-3.5, 0.1),
    "supcon-ent": (-0.0, 0.0),
    "supcon-cad": (-0.8, 0.2),
    "supervised": (-0.8, 0.2),
    "target-left-out": (-4.2, 0.2),
}
_MEASURE = (
    "Mean log-likelihood under the worst-case probe, over (source, target) pairs; 0 is perfect, and an "
    "example counts for at least -36."
)
_CHOICE = (
    "Encoders saw the target's examples and labels, except where a row says not. Each row is at the lambda "
    "with its best target figure. Floored: the target's examples at -36."
)
_PAPER_NOTE = "Paper: Ruan, Dubois and Maddison (2022), as printed, for a ResNet-18 on all of PACS."


def _paper(ablation: Ablation, name: str) -> Entry:
    return Entry(*_PAPER[name]) if ablation.key.dataset == "PACS" and name in _PAPER else Entry()


def _best_table(ablation: Ablation, title: str, names: Sequence[str], cad: str) -> list[Table]:
    with_paper, lines = ablation.key.dataset == "PACS", []
    for name in ablation.having(names):
        point = ablation.best(name, TARGET)
        shares = [point.entry(share, scale=100, digits=1) for share in ("target_accuracy", "target_floored")]
        entries = [ablation.best_entry(name, TARGET), point.entry(SOURCE), *shares, lambda_entry(point)]
        lines.append(
            (_TITLES[name], str(len(point.by_seed)), entries + [_paper(ablation, name)] * with_paper)
        )
    columns = ["Target", "Source", "Target right (%)", "Floored (%)", "lambda", *["Paper"] * with_paper]
    return ablation.table(title, columns, lines, [_MEASURE, _CHOICE, cad, *[_PAPER_NOTE] * with_paper])


def _weight_sweeps(ablation: Ablation) -> dict[str, tuple[Point, list[float]]]:
    sweeps = {}
    for name, (point, *_) in ablation.points.items():
        hparams = next(iter(point.row.trials.values())).spec.hparams
        if weights := sample_weights(int(hparams.get("weight_points", 0))):
            sweeps[name] = point, weights
    return {name: sweeps[name] for name in OBJECTIVE_ROWS if name in sweeps}


def _weight_table(ablation: Ablation) -> list[Table]:
    sweeps = _weight_sweeps(ablation)
    lines = [
        (
            f"{_TITLES[name]}, {side}",
            str(len(point.by_seed)),
            [point.entry(at_weight(metric, w)) for w in weights],
        )
        for name, (point, weights) in sweeps.items()
        for side, metric in _SIDES.items()
    ]
    columns = next(([f"{weight:g}" for weight in weights] for _, weights in sweeps.values()), [])
    return ablation.table("by the wrong labels' weight (Figure 4)", columns, lines, [_MEASURE])


def tables(rows: Sequence[RowTrials]) -> list[Table]:
    """Return the numbers behind Figures 3, 4 and 5 for each ablation, as far as its rows give them."""
    return [
        table
        for ablation in gather_ablations(rows)
        for table in (
            *_best_table(ablation, "objectives (Figure 3a)", OBJECTIVE_ROWS, "CAD is the conditional form."),
            *ablation.lambda_table("by lambda (Figures 3b and 5)", _TITLES, _SIDES, [_MEASURE]),
            *_best_table(ablation, "augmentations (Figure 3c)", _FIGURE_3C, "Every row has plain CAD."),
            *_weight_table(ablation),
        )
    ]


def draw(rows: Sequence[RowTrials], folder: Path) -> None:
    """Save Figures 3, 4 and 5 in `folder` for each ablation, as far as its rows give them."""
    for ablation in gather_ablations(rows):
        _draw_bars(ablation, folder, "figure-3a", OBJECTIVE_ROWS)
        _draw_bars(ablation, folder, "figure-3c", _FIGURE_3C)
        _draw_lambdas(ablation, folder)
        _draw_weights(ablation, folder)


def _draw_bars(ablation: Ablation, folder: Path, figure: str, wanted: Sequence[str]) -> None:
    from .ablation_plots import bars, panels

    if names := ablation.having(wanted):
        label = "Worst-case target log-likelihood"
        with panels(ablation, folder, figure, 1, label=label, width=6.5) as (axes,):
            titles = [_TITLES[name].replace(", ", ",\n") for name in names]
            ours = [ablation.best_entry(name, TARGET) for name in names]
            bars(axes, titles, ours, [_paper(ablation, name) for name in names])


def _draw_lambdas(ablation: Ablation, folder: Path) -> None:
    from .ablation_plots import curve, panels

    def along(name: str, metric: str) -> list[tuple[float | None, Entry]]:
        return [(point.weight, point.entry(metric)) for point in ablation.points[name]]

    if not (swept := [name for name in ablation.having(OBJECTIVE_ROWS) if ABLATION_ROWS[name].bottleneck]):
        return
    with panels(ablation, folder, "figure-3b", len(swept), label="Log-likelihood", width=2.8) as row:
        for axes, name in zip(row, swept, strict=True):
            curve(axes, along(name, SOURCE), label="Source", colour="C2")
            curve(axes, along(name, TARGET), label="Target", colour="C0")
            axes.set(title=_TITLES[name], xlabel="lambda")

    objectives = list(dict.fromkeys(_TITLES[name].split("-")[0] for name in swept))
    with panels(
        ablation, folder, "figure-5", len(objectives), label="Target log-likelihood", width=3.5
    ) as row:
        for axes, objective in zip(row, objectives, strict=True):
            for bottleneck, colour in (("CAD", "C0"), ("Ent", "C3")):
                if (name := f"{objective}-{bottleneck}".lower()) in swept:
                    curve(axes, along(name, TARGET), label=bottleneck, colour=colour)
            base = f"{objective.lower()}-base"
            if base in ablation.points and (level := ablation.best_entry(base, TARGET).mean) is not None:
                axes.axhline(level, color="grey", linestyle="--", label="Base")
            axes.set(title=objective, xlabel="lambda")


def _draw_weights(ablation: Ablation, folder: Path) -> None:
    from .ablation_plots import curve, panels

    if sweeps := _weight_sweeps(ablation):
        with panels(ablation, folder, "figure-4", len(sweeps), label="Log-likelihood", width=3.5) as row:
            for axes, (name, (point, weights)) in zip(row, sweeps.items(), strict=True):
                for label, metric, colour in (("Source", SOURCE, "C2"), ("Target", TARGET, "C0")):
                    points = [(weight, point.entry(at_weight(metric, weight))) for weight in weights]
                    curve(axes, points, label=label, colour=colour)
                axes.set(title=_TITLES[name], xlabel="Weight of the wrong labels")
