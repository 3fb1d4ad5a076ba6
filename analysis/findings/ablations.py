"""The scientific and the bridge setting's trials, gathered by row and lambda, with means over seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from optdom_core.protocols.ablations import ABLATION_ROWS
from optdom_core.schema.seeding import digest

from ..results.rows import RowKey, RowTrials
from ..tables.layout import DIVERGED, INCOMPLETE, Entry, Table, mean_entry, merge_marks

_ERROR_NOTE = "+/- is the standard error: the population standard deviation over n seeds / sqrt(n)."


@dataclass(frozen=True)
class Point:
    """One row at one value of lambda, the bottleneck's weight."""

    row: RowTrials

    @property
    def weight(self) -> float | None:
        """Lambda, or None for a row without that setting."""
        weight = dict(self.row.key.settings).get("lmbda")
        return None if weight is None else float(weight)

    @cached_property
    def by_seed(self) -> list[dict[str, float]]:
        """The final metrics of each complete seed.

        In a row that leaves targets out, a seed needs a trial for every target, and gets their mean.
        """
        key, results = self.row.key, []
        wanted = len(key.domains) if ABLATION_ROWS[key.algorithm].leaves_target_out else 1
        for seed in self.row.seeds:
            metrics = [
                trial.record.checkpoints[-1].metrics
                for trial in self.row.trials.values()
                if trial.spec.seed == seed and trial.record and trial.state == "done"
            ]
            if len(metrics) == wanted:
                shared = [name for name in metrics[0] if all(name in each for each in metrics)]
                results.append({name: fmean(each[name] for each in metrics) for name in shared})
        return results

    @property
    def marks(self) -> str:
        """The marks for diverged trials and for incomplete seeds, where they apply."""
        return DIVERGED * self.row.has_diverged + INCOMPLETE * (len(self.by_seed) < len(self.row.seeds))

    def entry(self, metric: str, *, scale: float = 1.0, digits: int = 2) -> Entry:
        """Return the metric times `scale`, as a mean over the complete seeds with its error."""
        values = [scale * metrics[metric] for metrics in self.by_seed if metric in metrics]
        return mean_entry(values, self.marks, digits)


@dataclass
class Ablation:
    """The rows that differ in nothing but their algorithm and lambda."""

    key: RowKey
    # Each algorithm's points, in rising order of lambda.
    points: dict[str, list[Point]] = field(default_factory=dict)
    # These tell it from the folder's other ablations: `detail` in a title, and `suffix` in a file's name.
    detail: str = ""
    suffix: str = ""

    @property
    def name(self) -> str:
        """The dataset, backbone and detail, for titles."""
        return f"{self.key.dataset} ({', '.join(filter(None, [self.key.backbone, self.detail]))})"

    def having(self, algorithms: Iterable[str]) -> list[str]:
        """Return those of `algorithms` that this ablation has rows for, in the order given."""
        return [name for name in algorithms if name in self.points]

    def best(self, algorithm: str, metric: str) -> Point:
        """Return the point with the highest mean among those with the most seeds.

        Ties go to the smaller lambda.
        """
        return max(
            self.points[algorithm], key=lambda point: (len(point.by_seed), point.entry(metric).mean or 0)
        )

    def best_entry(self, algorithm: str, metric: str, **style: int) -> Entry:
        """Return the metric at the best lambda, with every lambda's marks, since the choice rests on all."""
        marks = merge_marks(point.marks for point in self.points[algorithm])
        return replace(self.best(algorithm, metric).entry(metric, **style), marks=marks)

    def lambda_table(
        self, title: str, titles: dict[str, str], metrics: dict[str, str], notes: list[str], **style: int
    ) -> list[Table]:
        """Return a table by lambda, with a line for each metric of each row that tried several lambdas.

        `titles` maps algorithms to labels, and `metrics` maps labels to metrics. The list is empty if no row
        tried several.
        """
        swept = [name for name in self.having(titles) if len(self.points[name]) > 1]
        weights = sorted({point.weight or 0.0 for name in swept for point in self.points[name]})
        lines = []
        for name in swept:
            by_weight = {point.weight: point for point in self.points[name]}
            seeds = str(max(len(point.by_seed) for point in by_weight.values()))
            for label, metric in metrics.items():
                entries = [
                    by_weight[w].entry(metric, **style) if w in by_weight else Entry() for w in weights
                ]
                lines.append((f"{titles[name]}, {label}", seeds, entries))
        return self.table(title, [f"{weight:g}" for weight in weights], lines, notes)

    def table(
        self, title: str, columns: list[str], lines: list[tuple[str, str, list[Entry]]], notes: list[str]
    ) -> list[Table]:
        """Return a list of one table, with notes added for its errors and marks, or no table if no lines."""
        entries = [entry for _, _, line in lines for entry in line]
        marks, settings = "".join(entry.marks for entry in entries), self.key.settings_text
        further = {
            _ERROR_NOTE: any(entry.error is not None for entry in entries),
            f"Differs from the paper's settings in: {settings}.": settings,
            f"{INCOMPLETE} incomplete: some of the row's trials have no result.": INCOMPLETE in marks,
            f"{DIVERGED} some trials diverged, and their seeds are left out.": DIVERGED in marks,
        }
        notes = notes + [note for note, applies in further.items() if applies]
        table = Table(
            title=f"{self.name}: {title}", columns=columns, rows=lines, notes=notes, headings=("Row", "n")
        )
        return [table] if lines else []


def lambda_entry(point: Point) -> Entry:
    """Return the point's lambda with as many digits as it needs, or a blank if it has none or no result."""
    if point.weight is None or not point.by_seed:
        return Entry()
    digits = next((digits for digits in range(12) if round(point.weight, digits) == point.weight), 12)
    return Entry(point.weight, digits=digits)


def gather_ablations(rows: Sequence[RowTrials]) -> list[Ablation]:
    """Group the rows into ablations, sorted by name. Other datasets or settings make another ablation."""
    ablations: dict[RowKey, Ablation] = {}
    for point in sorted(map(Point, rows), key=lambda point: point.weight or 0):
        settings = tuple(pair for pair in point.row.key.settings if pair[0] != "lmbda")
        key = replace(point.row.key, algorithm="", settings=settings)
        ablations.setdefault(key, Ablation(key)).points.setdefault(point.row.key.algorithm, []).append(point)
    for key, ablation in ablations.items():
        namesakes = [
            other for other in ablations if (other.dataset, other.backbone) == (key.dataset, key.backbone)
        ]
        own = [pair for pair in key.settings if any(pair not in other.settings for other in namesakes)]
        details = [f"{name}={value}" for name, value in own]
        details += [f"data {key.data[:8]}"] * any(other.data != key.data for other in namesakes)
        details += [f"protocol {key.protocol}"] * any(other.protocol != key.protocol for other in namesakes)
        ablation.detail = " ".join(details)
        ablation.suffix = f"-{digest(key.to_json())[:8]}" if len(ablations) > 1 else ""
    return sorted(ablations.values(), key=lambda ablation: ablation.name)
