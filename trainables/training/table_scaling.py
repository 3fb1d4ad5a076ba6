"""From a table's columns to one trial's features. scikit-learn fits each step, on that trial's rows alone.

What it learns is kept as plain numbers and names, so a model file can hold it without a pickle.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from optdom_core.schema.columns import MOST_CATEGORIES, Column
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.specs import RunSpec


@dataclass(frozen=True, kw_only=True)
class ScaledColumn:
    """What was learnt of one column: the `column.categories` that get a feature, or else three numbers."""

    column: Column
    median: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0

    def features(self, values: np.ndarray, read_as: Column) -> np.ndarray:
        """Return the [rows, width] features of these cells. A category without a feature gives zeros."""
        if not self.column.categories:
            return ((np.where(np.isnan(values), self.median, values) - self.mean) / self.deviation)[:, None]
        index = {name: at for at, name in enumerate(read_as.categories)}
        return values[:, None] == [index.get(name, -1) for name in self.column.categories]


@dataclass(frozen=True)
class TableScaling:
    """The columns that vary among the rows that it was fitted on. Any other could teach a model nothing."""

    columns: tuple[ScaledColumn, ...]

    @classmethod
    def fit(cls, table: DomainSet, rows: np.ndarray) -> Self:
        """Fit on these rows of the table. No other row affects the result."""
        values, columns = table.features[rows], table.columns
        # These two pass over NaN, and give NaN for a column that has nothing else.
        varying = np.flatnonzero(np.fmin.reduce(values) < np.fmax.reduce(values))
        numeric = [at for at in varying if not columns[at].categories]
        fitted = dict(
            zip(numeric, _fit_numbers([columns[at] for at in numeric], values[:, numeric]), strict=True)
        )
        return cls(tuple(fitted.get(at) or _fit_categories(columns[at], values[:, [at]]) for at in varying))

    @classmethod
    def of_trial(cls, table: DomainSet, spec: RunSpec) -> Self:
        """Fit on the in-splits of the trial's source domains."""
        inside = table.splits_of(spec).inside
        return cls.fit(table, np.concatenate([inside[name] for name in spec.sources]))

    def features(self, values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
        """Return the float32 features of [rows, columns] values. If no column varied, they are one zero."""
        place = {column.name: at for at, column in enumerate(columns)}
        places = [place[scaled.column.name] for scaled in self.columns]
        parts = [
            own.features(values[:, at], columns[at]) for own, at in zip(self.columns, places, strict=True)
        ]
        return np.hstack(parts or [np.zeros((len(values), 1))], dtype=np.float32)

    def apply(self, table: DomainSet) -> DomainSet:
        """Return the dataset with features in place of its columns."""
        return replace(table, features=self.features(table.features, table.columns), columns=())

    def to_json(self) -> list[dict[str, Any]]:
        """Return it as plain data."""
        return list(map(asdict, self.columns))

    @classmethod
    def from_json(cls, stored: list[dict[str, Any]]) -> Self:
        """Return the scaling that `to_json` turned into this data."""
        fields: list[dict[str, Any]] = [own | {"column": Column.from_json(own["column"])} for own in stored]
        return cls(tuple(ScaledColumn(**own) for own in fields))


def _fit_numbers(columns: list[Column], values: np.ndarray) -> list[ScaledColumn]:
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import StandardScaler

    if not columns:
        return []
    imputer = SimpleImputer(strategy="median")
    scaler = StandardScaler().fit(imputer.fit_transform(values))
    learnt = np.stack([imputer.statistics_, scaler.mean_, scaler.scale_], 1).tolist()
    return [
        ScaledColumn(column=column, median=median, mean=mean, deviation=deviation)
        for column, (median, mean, deviation) in zip(columns, learnt, strict=True)
    ]


def _fit_categories(column: Column, values: np.ndarray) -> ScaledColumn:
    from sklearn.preprocessing import OneHotEncoder

    # The encoder counts all the rarer values as one more category.
    encoder = OneHotEncoder(max_categories=MOST_CATEGORIES + 1).fit(values)
    (seen,), (rare,) = encoder.categories_, encoder.infrequent_categories_
    kept = tuple(column.categories[int(at)] for at in np.setdiff1d(seen, [] if rare is None else rare))
    return ScaledColumn(column=replace(column, categories=kept))
