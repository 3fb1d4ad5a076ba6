"""What a cell reports and what its rule selects by, and the examples on which they are worked out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from optdom_core.errors import UserError, unknown_name
from optdom_core.messages import log
from optdom_core.protocols.metrics import ACCURACY, METRICS, Metric
from optdom_core.protocols.names import look_alikes, names_meant
from optdom_core.schema.examples import Examples, Grouping

from ..results.rows import RowTrials


@dataclass(frozen=True)
class Measure:
    """Two names from `METRICS`. Groups are those of `group_columns`, or else each class in each domain."""

    metric: str = ACCURACY
    select_by: str = ACCURACY
    group_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in (self.metric, self.select_by):
            if name not in METRICS:
                raise unknown_name("metric", name, METRICS)

    @property
    def reported(self) -> Metric:
        """The metric that a cell holds."""
        return METRICS[self.metric]

    @property
    def selecting(self) -> Metric:
        """The metric by which a rule picks."""
        return METRICS[self.select_by]

    @property
    def needs_predictions(self) -> bool:
        """Whether it needs more than the accuracies that a record holds."""
        return (self.metric, self.select_by) != (ACCURACY, ACCURACY)

    @property
    def words(self) -> list[str]:
        """The phrases that a table's title needs. Accuracy needs none."""
        phrases = [self.reported.title] if self.metric != ACCURACY else []
        return phrases + ([f"selected by {self.selecting.title}"] if self.select_by != ACCURACY else [])

    def groups(self, examples: Examples) -> np.ndarray | None:
        """Return each example's group, or None for the usual groups. An unknown column raises UserError."""
        return grouping(examples, self.group_columns).numbers if self.group_columns else None


PLAIN = Measure()


def suited_rows(rows: Sequence[RowTrials], measure: Measure) -> list[RowTrials]:
    """Return the rows whose datasets have the measure's metrics. Raise UserError if none has."""
    if not (measure.reported.needs_two_classes or measure.selecting.needs_two_classes):
        return list(rows)
    classes = {
        row.key.dataset_key: len(trial.examples.info.classes)
        for row in rows
        for trial in row.trials.values()
        if trial.examples
    }
    suited = [row for row in rows if classes.get(row.key.dataset_key, 2) == 2]
    if others := ", ".join(
        dict.fromkeys(f"{key[0]} has {count}" for key, count in classes.items() if count != 2)
    ):
        reason = f"auroc needs two classes, since a prediction keeps one class's probability: {others}"
        if not suited:
            raise UserError(reason)
        log.warning("%s. Those tables are left out.", reason)
    return suited


@lru_cache(maxsize=8)
def grouping(examples: Examples, headings: tuple[str, ...]) -> Grouping:
    """Return the groups in which the examples agree on all these columns, or raise UserError."""
    columns = []
    for heading in headings:
        if not examples.columns:
            raise UserError(
                f"{examples.info.name} has no columns to group by. They come from a manifest or a table; "
                "if it has one, run the sweep's command again, which notes them and trains nothing."
            )
        if len(meant := names_meant(heading, examples.columns)) != 1:
            raise UserError(
                f"{examples.info.name}: {unknown_name('group column', heading, examples.columns)}"
            )
        columns.append(column := examples.columns[meant[0]])
        for alike in look_alikes(column.names):
            log.warning(
                "%s: %s are different groups of %s",
                examples.info.name,
                " and ".join(map(repr, alike)),
                meant[0],
            )
    kinds, numbers = np.unique(np.stack([each.numbers for each in columns], 1), axis=0, return_inverse=True)
    names = [", ".join(each.names[at] for each, at in zip(columns, kind, strict=True)) for kind in kinds]
    return Grouping(names, numbers.ravel())
