"""--rows and --rename: which rows a table shows, in what order, and under what names."""

from collections.abc import Sequence

from optdom_core.errors import UserError, unknown_name

from .groups import group_by
from .naming import name_rows, name_within_tables, rows_named
from .rows import RowTrials


def arranged(rows: Sequence[RowTrials], wanted: Sequence[str], renames: Sequence[str]) -> list[RowTrials]:
    """Return the `wanted` rows in that order, or else all, renamed by the words OLD=NEW.

    Raises UserError for a name that no row has, and if two rows of one table would have the same name.
    """
    if not (wanted or renames):
        return list(rows)
    renamed = [_split(rows, word) for word in renames]
    for name in wanted:
        if not rows_named(rows, name):
            raise unknown_row(rows, name)
    tables = list(group_by(rows, lambda row: row.key.dataset_key).values())
    if wanted:
        picks = ({row.key: row for name in wanted for row in rows_named(table, name)} for table in tables)
        tables = [list(table.values()) for table in picks]
    for table in tables:
        for old, new in renamed:
            _rename(table, old, new)
    name_rows(rows)
    name_within_tables(shown := [row for table in tables for row in table])
    for table in tables if renamed else ():
        for name, namesakes in group_by(table, lambda row: row.name).items():
            if len(namesakes) > 1:
                raise UserError(f"--rename gives two rows of {table[0].key.dataset} the name {name!r}")
    return shown


def unknown_row(rows: Sequence[RowTrials], name: str) -> UserError:
    """Return the error for a name that none of the rows has. It lists their labels."""
    return unknown_name("row", name, dict.fromkeys(row.label for row in rows))


def _rename(table: Sequence[RowTrials], old: str, new: str) -> None:
    """An algorithm's name is replaced in all of its rows, which keep what tells them apart."""
    by_algorithm = [row for row in table if row.key.algorithm.casefold() == old.casefold()]
    if len(by_algorithm) > 1:
        for row in by_algorithm:
            row.given_algorithm = new
    else:
        for row in rows_named(table, old):
            row.given_name = new


def _split(rows: Sequence[RowTrials], word: str) -> tuple[str, str]:
    """Return OLD and NEW. Either may hold "=", so OLD is the longest beginning that names a row."""
    pairs = [(word[:at].strip(), word[at + 1 :].strip()) for at, mark in enumerate(word) if mark == "="]
    for old, new in reversed(pairs):
        if new and rows_named(rows, old):
            return old, new
    if not pairs or not pairs[-1][1]:
        raise UserError(f"--rename takes OLD=NEW, such as cad=Ours, and not {word!r}")
    raise unknown_row(rows, pairs[-1][0])
