"""A table of features or texts as a dataset: its rows by domain, in the files' order, with their labels."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.schema.columns import Column
from optdom_core.schema.domains import DomainSet, array_digest
from optdom_core.schema.examples import MOST_GROUPS, Examples, Grouping, groupings
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import DataInfo

from ..readers.base import Found, some
from ..readers.classes import Labelling, check_labels, unify_domains, unify_labels
from ..readers.tables import cell_problem, fold_heading
from ..tabular.cells import Cells, joined
from ..tabular.columns import ColumnReader, read_names
from ..tabular.doubts import (
    check_no_slips,
    check_not_a_count,
    warn_of_label_copy,
    warn_of_marks,
    warn_of_shared_texts,
)
from ..tabular.reader import FeatureTableReader
from ..tabular.roles import Roles, choose_roles, column_named
from .identify import with_domains

# In a wider table the features are pixels or counts of words, by which nobody groups.
_MOST_FEATURES_AS_GROUPS = 200


@dataclass(frozen=True, kw_only=True)
class TableSet:
    """A table's examples, domain after domain. It has `texts`, or else `columns` with their `values`."""

    labelling: Labelling
    columns: tuple[Column, ...] = ()
    values: np.ndarray
    text_column: str = ""
    texts: dict[str, list[str]]
    # Each example's row in its file, and the columns that can group the examples.
    names: Sequence[str | int] = ()
    groups: dict[str, Grouping] = field(default_factory=dict)

    def examples(self, info: DataInfo) -> Examples:
        """Return what an output folder keeps of these rows."""
        return Examples(info=info, labels=self.labelling.pooled(), names=self.names, columns=self.groups)

    def domain_set(self, name: str, backbone: str) -> DomainSet:
        """Return a table of features as trials take it. Its fingerprint is the same in any file's form."""
        labelling, labels = self.labelling, self.labelling.pooled()
        sizes = {domain: len(own) for domain, own in labelling.labels.items()}
        columns = [(fold_heading(column.name), column.categories) for column in self.columns]
        identity = [
            list(sizes.items()),
            labelling.classes,
            columns,
            *map(array_digest, (self.values, labels)),
        ]
        info = labelling.info(name, backbone, digest(identity))
        return DomainSet(info=info, features=self.values, labels=labels, columns=self.columns)


def read_table_set(found: Found) -> TableSet:
    """Read the dataset, and log how each column was read. Raise UserError with every problem."""
    data, problems = survey_table(found)
    if problems:
        raise UserError("\n".join(problems))
    return data


def survey_table(found: Found) -> tuple[TableSet, list[str]]:
    """Return what can be read of the dataset, and every problem. Unlabelled rows raise UserError."""
    reader = found.reader
    assert isinstance(reader, FeatureTableReader)
    table = joined(list(map(reader.part_cells if len(found.parts) > 1 else reader.cells, found.parts)))
    roles = choose_roles(table, reader.hints)
    if not table.places:
        raise UserError(f"{table.file}: has no rows below its header")
    found, rows, labelling = _by_domain(found, table, roles)
    order, problems = np.concatenate(list(rows.values())), [*found.problems, *check_labels(found, labelling)]
    names = _row_names(table)
    data = TableSet(
        labelling=labelling,
        values=np.empty((len(order), 0)),
        texts={},
        names=[names[row] for row in order],
        groups=_groups(table, roles, order),
    )
    if roles.text is None:
        columns = _read_features(found, table, roles, order, labelling, problems)
        values = np.stack([values for _, values in columns], 1) if columns else data.values
        # Adding zero makes -0.0 the 0.0 that another program would have written.
        data = replace(data, columns=tuple(column for column, _ in columns), values=values + 0.0)
    else:
        texts = table.text(roles.text).to_pylist()
        if len(empty := np.flatnonzero([not text for text in texts])):
            log.warning("%s: the text is empty", table.where(empty))
        by_domain = {domain: [texts[row] for row in own] for domain, own in rows.items()}
        warn_of_shared_texts(table, by_domain)
        data = replace(data, text_column=table.header[roles.text], texts=by_domain)
    _log_reading(found, table, roles, data)
    return data, problems


def _row_names(table: Cells) -> Sequence[str | int]:
    """Return each row's number from 0. If the table has several files, the number follows its file's name."""
    if len(files := {file for file, _ in table.places}) == 1:
        return table.numbers
    names = {file: os.path.relpath(file, os.path.commonpath(list(files))) for file in files}
    return [f"{names[file]}:{number}" for (file, _), number in zip(table.places, table.numbers, strict=True)]


def _groups(table: Cells, roles: Roles, order: np.ndarray) -> dict[str, Grouping]:
    passed_over = {roles.text, *(roles.features if len(roles.features) > _MOST_FEATURES_AS_GROUPS else ())}
    groups: dict[str, Grouping] = {}
    for at, heading in enumerate(table.header):
        # A column of lists or bytes has no text, and may have been dropped for that reason.
        with suppress(UserError):
            if at not in passed_over and len(table.text(at).unique()) <= MOST_GROUPS:
                groups |= groupings([(heading, table.text(at).take(order).to_pylist())])
    return groups


def _by_domain(found: Found, table: Cells, roles: Roles) -> tuple[Found, dict[str, np.ndarray], Labelling]:
    """Return the dataset with its domains, the rows of each domain, and their labels."""
    labels, spelt = read_names(table, roles.label, "label"), read_names(table, roles.domain, "domain")
    for label, domain in set(zip(labels, spelt, strict=True)):
        if problem := cell_problem("none", label, domain):
            raise UserError(
                f"{table.where(np.flatnonzero((labels == label) & (spelt == domain)))}: {problem}"
            )
    for role, at, names in (("label", roles.label, labels), ("domain", roles.domain, spelt)):
        if (count := len(set(names))) > max(10, len(names) / 2):
            raise UserError(
                f"{table.file}: {table.header[at]!r} has {count} different values in {len(names)} rows, so "
                f"it cannot be the {role}. Group its values, or name another column with --{role}-column."
            )
    check_no_slips(table, labels)
    meant = unify_domains(found, [(name, file) for name, (file, _) in zip(spelt, table.places, strict=True)])
    named = with_domains(replace(found, warnings=()), [(name, found.folder) for name in set(meant.values())])
    for warning in named.warnings:
        log.warning("%s", warning)
    if not named.domains:
        raise UserError("\n".join(named.problems))
    domains = np.array([meant[name] for name in spelt])
    rows = {domain: np.flatnonzero(domains == domain) for domain in named.domains}
    own = {domain: np.unique(labels[members], return_inverse=True) for domain, members in rows.items()}
    classes = {domain: (names.tolist(), numbers) for domain, (names, numbers) in own.items()}
    return named, rows, unify_labels(classes, found.reader.hints.class_names)


def _read_features(
    found: Found, table: Cells, roles: Roles, order: np.ndarray, labelling: Labelling, problems: list[str]
) -> list[tuple[Column, np.ndarray]]:
    """Return each column that can be read with its values in this order, and add the others' problems."""
    hints, columns = found.reader.hints, []
    reader, labels = ColumnReader(table, roles.features, hints), labelling.pooled()
    domains = np.repeat(np.arange(len(labelling.labels)), list(map(len, labelling.labels.values())))
    vouched_for = {column_named(table, name) for name in hints.number_columns}
    for at in roles.features:
        try:
            column, values = reader.read(at)
            if at not in vouched_for:
                check_not_a_count(table, column, values[order], domains)
        except UserError as error:
            problems.append(str(error))
            continue
        warn_of_label_copy(table, column, values[order], labels)
        columns.append((column, values[order]))
    warn_of_marks(table, columns)
    return columns


def _log_reading(found: Found, table: Cells, roles: Roles, data: TableSet) -> None:
    def headings(places: Sequence[int]) -> list[str]:
        return [table.header[at] or "(no heading)" for at in places]

    numbers, categories = [], []
    for column, values in zip(data.columns, data.values.T, strict=True):
        if names := column.categories:
            absent = 0 if names[0] else (values == 0).sum()
            notes = [f"{sum(map(bool, names))} kinds"] + [f"{absent} missing"] * bool(absent)
            categories.append(f"{column.name} ({', '.join(notes)})")
        else:
            absent = np.isnan(values).sum()
            numbers.append(column.name + f" ({absent} missing)" * bool(absent))
    kinds = {
        "label": headings([roles.label]),
        "domain": headings([roles.domain]),
        "text": [data.text_column] * bool(data.texts),
        "numbers": numbers,
        "categories": categories,
        "left out": headings(roles.unused),
    }
    lines = "".join(f"\n  {kind}: {some(names, 40)}" for kind, names in kinds.items() if names)
    log.info("The columns of %s are read as:%s", found.name, lines)
    if roles.ids:
        log.warning(
            "%s: left out as an id, a split or notes: %s. To keep one, give --number-columns or "
            "--category-columns.",
            table.file,
            some(headings(roles.ids)),
        )
