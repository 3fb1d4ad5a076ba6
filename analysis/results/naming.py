"""What rows are called: in full, and in a table whose caption says what they share."""

from collections.abc import Sequence

from optdom_core.protocols.rows import BUILT_IN_ROWS
from optdom_core.schema.seeding import digest
from optdom_core.schema.specs import Value

from .groups import group_by
from .log_programs import TRAINS_BACKBONE
from .rows import RowKey, RowTrials

_END_TO_END, _FROZEN = "end to end", "frozen"
SAW_TARGET = "saw the target"


def name_rows(rows: Sequence[RowTrials]) -> None:
    """Give each row its label among all these rows, and its name within its table."""
    keys = [row.key for row in rows]
    for row in rows:
        row.label = _named(row, keys, [*row.key.variant, *_telling(row.key, keys)])
    name_within_tables(rows)


def name_within_tables(rows: Sequence[RowTrials]) -> None:
    """Give each row its name and caption among those of `rows` that share its table. Labels stay."""
    for table in group_by(rows, lambda row: row.key.dataset_key).values():
        names, caption = short_names(table)
        for row in table:
            row.name, row.caption = names[row.key], caption
    for row in rows:
        row.known_as |= {row.label, row.name}


def short_names(rows: Sequence[RowTrials]) -> tuple[dict[RowKey, str], str]:
    """Return the names of one table's rows, and the sentences for its caption that those names leave out."""
    keys, kinds = [row.key for row in rows], group_by(rows, lambda row: _kind(row.key))
    names, sentences = {}, ["Trained end to end."] * (kinds.keys() == {_END_TO_END})
    for kind, peers in kinds.items():
        shared = _shared_settings(peers)
        for row in peers:
            key = row.key
            details = [
                "own code" if key.is_own and key.algorithm in BUILT_IN_ROWS else "",
                kind if len(kinds) > 1 and kind != _FROZEN else "",
                key.search if key.search != "random" else "",
                " ".join(f"{name}={value}" for name, value in key.settings if name not in shared),
                *_telling(key, keys),
            ]
            names[key] = _named(row, keys, details)
        if shared:
            scope = f" ({kind})" if len(kinds) > 1 else ""
            partly = any(shared.keys() - dict(row.key.settings).keys() for row in peers)
            values = " ".join(f"{name}={value}" for name, value in sorted(shared.items()))
            sentences.append(f"Settings{scope}{', where a row has them' * partly}: {values}.")
    return names, " ".join(sentences)


def rows_named(rows: Sequence[RowTrials], name: str) -> list[RowTrials]:
    """Return the rows that a table prints under this name, or else all the rows of this algorithm."""
    folded = name.casefold()
    return (
        [row for row in rows if row.label == name]
        or [row for row in rows if name in row.known_as]
        or [row for row in rows if folded in map(str.casefold, (*row.known_as, row.key.algorithm))]
    )


def _kind(key: RowKey) -> str:
    if key.data in TRAINS_BACKBONE:
        return f"{key.data} logs"
    return _END_TO_END if key.experiment == "end-to-end" else _FROZEN


def _shared_settings(rows: Sequence[RowTrials]) -> dict[str, Value]:
    """Return the settings that every row has, or every row that has such a hyperparameter."""

    def agrees(row: RowTrials, name: str, value: Value) -> bool:
        if name in (settings := dict(row.key.settings)):
            return settings[name] == value
        # Another program's run may have a default that its log does not show.
        return row.key.data not in TRAINS_BACKBONE and name not in row.any_spec.hparams

    settings = {name: value for row in rows for name, value in row.key.settings}
    return {name: value for name, value in settings.items() if all(agrees(row, name, value) for row in rows)}


def _telling(key: RowKey, keys: Sequence[RowKey]) -> list[str]:
    """Return the words that tell the row from others that differ only in their code, data or protocol."""
    namesakes = [other for other in keys if other.method == key.method]
    origin = _kind(key) if key.data in TRAINS_BACKBONE else f"data {key.data[:8]}"
    return [
        f"code {digest(key.code)[:8]}" if len({other.code for other in namesakes}) > 1 else "",
        origin if len({other.data for other in namesakes}) > 1 else "",
        f"protocol {key.protocol}" if len({other.protocol for other in namesakes}) > 1 else "",
        SAW_TARGET if key.sees_target else "",
    ]


def _named(row: RowTrials, keys: Sequence[RowKey], details: Sequence[str]) -> str:
    key = row.key
    if row.given_name:
        # No name may hide that a row's figures do not measure generalisation.
        name, details = row.given_name, [SAW_TARGET] * key.sees_target
    else:
        name = row.given_algorithm or key.algorithm
        name = f"{key.backbone} {name}" if any(other.backbone != key.backbone for other in keys) else name
    return f"{name} ({', '.join(filter(None, dict.fromkeys(details)))})" if any(details) else name
