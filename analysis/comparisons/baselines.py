"""Which row each row is compared with."""

from collections.abc import Sequence

from optdom_core.errors import UserError, unknown_name
from optdom_core.messages import log

from ..results.naming import rows_named
from ..results.rows import RowTrials
from ..tables.layout import group_by

# The algorithms that serve as a baseline when none is named, in order of preference.
_USUAL = ("probe", "erm", "base", "domainbed.erm")


def pair_with_baselines(rows: Sequence[RowTrials], name: str | None) -> list[tuple[RowTrials, RowTrials]]:
    """Return (row, baseline) for each row that is not its own baseline, within each dataset.

    `name` is a row's label or an algorithm; with None, the baseline is probe, erm or base where there is one.
    Raises UserError if `name` fits no row, or several equally.
    """
    if name is not None and not rows_named(rows, name):
        raise unknown_name("baseline", name, dict.fromkeys(row.label for row in rows))
    pairs = []
    for peers in group_by(rows, lambda row: row.key.dataset_key).values():
        if name is None:
            pairs += [(row, _usual_baseline(row, peers)) for row in peers]
        elif candidates := rows_named(peers, name):
            pairs += [(row, _chosen_baseline(row, candidates, name)) for row in peers]
        else:
            log.warning("%s has no row %r, and is left out", peers[0].key.heading, name)
    return [(row, baseline) for row, baseline in pairs if row is not baseline]


def _on_its_backbone(row: RowTrials, others: Sequence[RowTrials]) -> list[RowTrials]:
    key = row.key
    return [
        other
        for other in others
        if (other.key.backbone, other.key.experiment) == (key.backbone, key.experiment)
    ]


def _is_plain(row: RowTrials) -> bool:
    return not row.key.settings and row.key.search == "random"


def _usual_baseline(row: RowTrials, peers: Sequence[RowTrials]) -> RowTrials:
    """Return the default baseline. It is chosen by name, since choosing by accuracy would bias the test."""

    def rank(other: RowTrials) -> tuple[bool, int, bool]:
        algorithm = other.key.algorithm.lower()
        is_usual = algorithm in _USUAL and "own code" not in other.key.variant
        place = _USUAL.index(algorithm) if is_usual else len(_USUAL)
        return other.key.sees_target, place, not _is_plain(other)

    near = _on_its_backbone(row, peers)
    return min(near if len(near) > 1 else peers, key=rank)


def _chosen_baseline(row: RowTrials, candidates: list[RowTrials], name: str) -> RowTrials:
    candidates = _on_its_backbone(row, candidates) or candidates
    candidates = list(filter(_is_plain, candidates)) or candidates
    if len(candidates) > 1:
        labels = ", ".join(repr(candidate.label) for candidate in candidates)
        raise UserError(f"--baseline {name} fits several rows of {row.key.dataset}. Choose from: {labels}")
    return candidates[0]
