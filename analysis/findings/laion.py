"""Table 2: the ImageNet probe's accuracy on each shift. A slice of the training set chooses the draw."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from optdom_core.protocols.laion import REPORTED, SELECTION, SHIFTS, accuracy_metric, encoder_name
from optdom_core.schema.records import Record

from ..results.published import published_row
from ..results.rows import RowTrials
from ..tables.formats import one_line
from ..tables.layout import DIVERGED, INCOMPLETE, Entry, Table, mean_entry

_COLUMNS = (*REPORTED, "Avg", "Bits")
_PAPER_ROWS = {"probe": "CLIP L", "base": "Tuned w/o Ent", "ent": "Tuned w/ Ent"}
_NOTES = [
    "Accuracy in percent of a logistic probe fitted on ImageNet; Avg is over the seven shifts. A video set's "
    "figure is the mean of its anchor and worst-frame accuracies.",
    "Each seed's draw is chosen on a slice of ImageNet's training set, and never on a set shown here.",
    "Bits: the length of one example's compressed representation, as a mean over that slice.",
]


def chosen(row: RowTrials) -> dict[int, Record]:
    """Return, by seed, the finished draw that is best on the selection slice. The earliest wins a tie."""
    records = [trial.record for trial in row.trials.values() if trial.record and trial.state == "done"]
    ranked = sorted(
        records, key=lambda record: (record.checkpoints[-1].metrics[SELECTION], -record.spec.draw)
    )
    return dict(sorted({record.spec.seed: record for record in ranked}.items()))


def _figures(record: Record) -> dict[str, float]:
    metrics = record.checkpoints[-1].metrics
    figures = {name: 100 * metrics[key] for name in REPORTED if (key := accuracy_metric(name)) in metrics}
    return _with_average(figures) | ({"Bits": metrics["bits"]} if "bits" in metrics else {})


def _with_average(figures: dict[str, float]) -> dict[str, float]:
    """Add the average only if every shift is there, so that it can be compared with the paper's."""
    return figures | (
        {"Avg": fmean(figures[name] for name in SHIFTS)} if figures.keys() >= set(SHIFTS) else {}
    )


def _marks(row: RowTrials) -> str:
    finished = sum(trial.finished for trial in row.trials.values())
    complete = finished == len(row.seeds) * len(row.draws) and len(chosen(row)) == len(row.seeds)
    return DIVERGED * row.has_diverged + INCOMPLETE * (not complete)


def _entries(row: RowTrials) -> list[Entry]:
    by_seed, marks, entries = list(map(_figures, chosen(row).values())), _marks(row), []
    for column in _COLUMNS:
        values = [figures[column] for figures in by_seed if column in figures]
        # A column that the row lacks altogether, such as a probe's bits, is not marked as incomplete.
        shown = marks if values or not by_seed else ""
        entries.append(mean_entry(values, shown, 0 if column == "Bits" else 1))
    return entries


def _paper_entries(name: str) -> list[Entry]:
    figures = {dataset: mean for dataset, (mean, _) in published_row(2, name).items()}
    return [Entry(_with_average(figures).get(column)) for column in _COLUMNS]


def _choice_notes(row: RowTrials) -> Iterator[str]:
    for seed, record in chosen(row).items():
        spec = record.spec
        if values := [f"{name} {spec.hparams[name]}" for name in ("lr", "lmbda") if name in spec.hparams]:
            choice = f"draw {spec.draw} ({', '.join(values)})"
            yield f"Chosen for {row.label}, seed {seed}: {choice}, in {encoder_name(spec.id)}."


def tables(rows: Sequence[RowTrials]) -> list[Table]:
    """Return Table 2, with the paper's rows below ours if the backbone is the paper's."""
    lines = [(row.label, f"{len(row.seeds)} x {len(row.draws)}", _entries(row)) for row in rows]
    notes = [*_NOTES, *(note for row in rows for note in _choice_notes(row))]
    if any(len(row.seeds) > 1 for row in rows):
        notes.append("+/- is the standard error: the population standard deviation over seeds / sqrt(n).")
    if any(INCOMPLETE in _marks(row) for row in rows):
        notes.append(f"{INCOMPLETE} incomplete: some of the row's seeds or draws have no result.")
    if any(DIVERGED in _marks(row) for row in rows):
        notes.append(f"{DIVERGED} some trials diverged, and were not selected.")
    backbones = list(dict.fromkeys(row.key.backbone for row in rows))
    if "clip-l" in backbones:
        lines += [(f"paper's {row}", "", _paper_entries(name)) for row, name in _PAPER_ROWS.items()]
        notes.append("The paper's rows are Table 2 of Ruan, Dubois and Maddison (2022), on LAION-400M.")
    title = f"ImageNet and its shifts ({', '.join(backbones)})"
    return [Table(title=title, columns=list(_COLUMNS), rows=lines, notes=notes)]


def draw(rows: Sequence[RowTrials], folder: Path) -> None:
    """Save imagenet-shifts.png in `folder`: each row's accuracy on each set, and its chosen trials' loss."""
    from matplotlib.figure import Figure

    from ..plots.labels import plain_text

    with plain_text(row.label for row in rows):
        figure = Figure(figsize=(12, 4), layout="constrained")
        accuracy, loss = figure.subplots(1, 2, width_ratios=(2, 1))
        for number, row in enumerate(rows):
            colour, offset = f"C{number}", 0.6 * ((number + 0.5) / len(rows) - 0.5)
            for place, entry in enumerate(_entries(row)[:-1]):
                if entry.mean is not None:
                    accuracy.errorbar(
                        place + offset, entry.mean, entry.error, fmt="o", color=colour, capsize=3
                    )
            for record in chosen(row).values():
                points = [point for point in record.checkpoints if "image_text" in point.metrics]
                loss.plot([p.step for p in points], [p.metrics["image_text"] for p in points], color=colour)
        accuracy.set_xticks(range(len(_COLUMNS) - 1), _COLUMNS[:-1])
        accuracy.set_ylabel("Accuracy (%)")
        accuracy.grid(axis="y", alpha=0.3)
        loss.set(xlabel="Step", ylabel="Image-text loss")
        handles = [accuracy.plot([], [], "o", color=f"C{number}")[0] for number in range(len(rows))]
        figure.legend(handles, [one_line(row.label) for row in rows], loc="outside lower center", ncols=3)
        figure.savefig(folder / "imagenet-shifts.png", dpi=110)
