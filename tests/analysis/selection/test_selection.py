import math
from dataclasses import replace

import pytest

from helpers import made_up
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.selection.cells import compute_cell, compute_cells


def row_of(*records, missing=()):
    (row,) = group_rows([Trial(r.spec, r) for r in records] + [Trial(r.spec, None) for r in missing])
    return row


def picked(rule, *records):
    choice = compute_cell(row_of(*records), rule, "a").choices[0]
    return choice.record.spec.draw, choice.checkpoint.step, choice.accuracy


def flat(accuracy, **names):
    return made_up({0: ((accuracy,) * 3, (accuracy,) * 3)}, **names)


# The target's out-split is best at (0, 10), then at (1, 20). The sources are best at (1, 10).
FIRST = made_up({10: ((0.11, 1, 1), (0.9, 0.5, 0.5)), 20: ((0.12, 1, 1), (0.3, 0.9, 0.3))})
SECOND = made_up({10: ((0.21, 0, 0), (0.1, 0.7, 0.7)), 20: ((0.22, 0, 0), (0.4, 0.2, 0.2))}, draw=1)


def test_oracle_reads_the_last_checkpoint_only():
    assert picked("oracle", FIRST, SECOND) == (1, 20, 0.22)


def test_source_validation_reads_the_sources_out_splits():
    assert picked("source", FIRST, SECOND) == (1, 10, 0.21)


def test_ties_go_to_the_earliest_checkpoint_and_the_later_draw():
    tied = [made_up(dict.fromkeys((10, 20), ((draw, 0, 0), (0.5,) * 3)), draw=draw) for draw in (1, 0)]
    assert picked("source", *tied) == (1, 10, 1)
    assert picked("oracle", *tied) == (1, 20, 1)


def test_leave_one_out_needs_every_pair_at_a_step():
    def pair(other, draw, scores):
        curves = {
            step: ([score if name == other else 1 - score for name in "abc"], (1, 1, 1))
            for step, score in scores.items()
        }
        return made_up(curves, held_out=("a", other), draw=draw)

    pairs = [pair("b", 0, {10: 0.2, 20: 0.6}), pair("c", 0, {10: 0.8, 20: 0.6})]
    pairs += [pair("b", 1, {10: 0.5, 20: 1.0}), pair("c", 1, {10: 0.5})]
    assert picked("leave-one-out", FIRST, SECOND, *pairs) == (0, 20, 0.12)
    assert picked("source", FIRST, SECOND, *pairs) == (1, 10, 0.21)


@pytest.mark.parametrize("rule", ["oracle", "source"])
def test_a_diverged_trial_is_never_selected(rule):
    cell = compute_cell(row_of(flat(0.2), flat(0.9, draw=1, status="diverged")), rule, "a")
    assert (cell.mean, cell.diverged, cell.complete) == (20, 1, True)


def test_the_error_is_the_population_deviation_over_root_n():
    cell = compute_cell(row_of(flat(0.1), flat(0.2, seed=1), flat(0.6, seed=2)), "source", "a")
    assert (cell.mean, cell.stderr) == pytest.approx((30, math.sqrt((400 + 100 + 900) / 3) / math.sqrt(3)))
    assert compute_cell(row_of(flat(0.1)), "source", "a").stderr is None


def test_domains_are_averaged_within_each_seed():
    values = {"a": (0.1, 0.3), "b": (0.3, 0.1), "c": (0.5, 0.5)}
    records = [flat(values[name][seed], held_out=(name,), seed=seed) for name in values for seed in (0, 1)]
    average = compute_cells([row_of(*records)], ["source"])[-1]
    assert (average.target, average.mean, average.stderr) == (None, pytest.approx(30), pytest.approx(0))
    short = compute_cells([row_of(*records[:-1], missing=records[-1:])], ["source"])[-1]
    assert (list(short.values), short.complete) == ([0], False)
    assert [cell.target for cell in compute_cells([row_of(*records[:4])], ["source"])] == ["a", "b"]


def test_a_cell_is_incomplete_if_any_seed_lacks_a_draw_or_a_result():
    for others in (
        [flat(0.1, seed=1), flat(0.1, draw=1)],
        [flat(0.1, seed=1, status="diverged")],
        [flat(0.1, draw=1, status="failed")],
    ):
        assert not compute_cell(row_of(flat(0.5), *others), "oracle", "a").complete


def test_zero_shot_with_other_prompts_is_another_row():
    spec = flat(0.1, algorithm="zero-shot").spec
    rows = group_rows(Trial(replace(spec, hparams={"prompts": name}), None) for name in ("one", "two"))
    assert len({row.label for row in rows}) == 2


@pytest.mark.parametrize(
    "other", [{"settings": {"lr": 1}}, {"data": "other"}, {"backbone": "b"}, {"protocol": 0}]
)
def test_different_experiments_are_never_pooled(other):
    rows = group_rows(Trial(r.spec, r) for r in (flat(0.1), flat(0.2, seed=1, **other)))
    assert len({row.label for row in rows}) == 2
