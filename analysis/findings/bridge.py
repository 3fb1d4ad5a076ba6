"""Table 3: the accuracy on one domain of an SVM fitted on another."""

from collections.abc import Sequence
from pathlib import Path

from optdom_core.protocols.ablations import BRIDGE_ROWS

from ..results.published import published_row
from ..results.rows import RowTrials
from ..tables.layout import Entry, Table
from .ablations import Ablation, gather_ablations, lambda_entry

TARGET, SOURCE = "target_accuracy", "source_accuracy"
_PERCENT = {"scale": 100, "digits": 1}
# The figures that the paper gives in the text of appendix F.2, and not in a table.
_IN_THE_TEXT = {
    ("VLCS", "supcon-cad", TARGET): (84.7, 0.4),
    ("VLCS", "single-dom", TARGET): (83.2, 0.3),
    ("VLCS", "intra-dom", TARGET): (77.5, 2.3),
    ("VLCS", "standard", TARGET): (57.5, 1.7),
    ("VLCS", "supcon-cad", SOURCE): (86.6, 0.1),
    ("VLCS", "standard", SOURCE): (84.6, 0.5),
    ("PACS", "supcon-cad", SOURCE): (96.9, 0.2),
    ("PACS", "standard", SOURCE): (90.1, 0.2),
}
_MEASURE = (
    "Validation-split accuracy in percent of an SVM fitted on one source, over (source, target) pairs. The "
    "source's own split also chose the SVM's C."
)
_CHOICE = (
    "Encoders saw the target's training split, except with partial domains. Every row, that one too, is at "
    "the lambda with its best target figure. SingleDom, ApproxDA, IntraDom and SimCLR have plain CAD, and "
    "the others the conditional form."
)
_PAPER_NOTE = "Paper: Ruan, Dubois and Maddison (2022), as printed, for a ResNet-50 trained end to end."


def _paper(ablation: Ablation, name: str, metric: str) -> Entry:
    dataset = ablation.key.dataset
    in_table_3 = published_row(3, BRIDGE_ROWS[name]) if metric == TARGET else {}
    figure = in_table_3.get(dataset) or _IN_THE_TEXT.get((dataset, name, metric))
    return Entry(*figure) if figure else Entry()


def _table_3(ablation: Ablation) -> list[Table]:
    with_paper, lines = any(_paper(ablation, name, TARGET).mean for name in BRIDGE_ROWS), []
    for name in ablation.having(BRIDGE_ROWS):
        point = ablation.best(name, TARGET)
        entries = [
            ablation.best_entry(name, TARGET, **_PERCENT),
            point.entry(SOURCE, **_PERCENT),
            lambda_entry(point),
        ]
        entries += [_paper(ablation, name, metric) for metric in (TARGET, SOURCE) if with_paper]
        lines.append((BRIDGE_ROWS[name], str(len(point.by_seed)), entries))
    columns = ["Target", "Source", "lambda", *["Paper's target", "Paper's source"] * with_paper]
    notes = [_MEASURE, _CHOICE, *[_PAPER_NOTE] * with_paper]
    return ablation.table("the bridge setting (Table 3)", columns, lines, notes)


def tables(rows: Sequence[RowTrials]) -> list[Table]:
    """Return Table 3 for each ablation, and its figures by lambda where several were tried."""
    return [
        table
        for ablation in gather_ablations(rows)
        for table in (
            *_table_3(ablation),
            *ablation.lambda_table(
                "Table 3 by lambda", BRIDGE_ROWS, {"target": TARGET}, [_MEASURE], **_PERCENT
            ),
        )
    ]


def draw(rows: Sequence[RowTrials], folder: Path) -> None:
    """Save a bar plot of Table 3 in `folder` for each ablation."""
    from .ablation_plots import bars, panels

    for ablation in gather_ablations(rows):
        names = ablation.having(BRIDGE_ROWS)
        with panels(ablation, folder, "table-3", 1, label="Target accuracy (%)", width=9) as (axes,):
            titles = [BRIDGE_ROWS[name].replace(" (", "\n(") for name in names]
            ours = [ablation.best_entry(name, TARGET, **_PERCENT) for name in names]
            bars(axes, titles, ours, [_paper(ablation, name, TARGET) for name in names])
