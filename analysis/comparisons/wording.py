"""Comparisons as tables and sentences."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..selection.rules import RULES
from ..tables.facts import protocol_facts
from ..tables.formats import Sheet, csv_text, json_text, render_sheets
from ..tables.layout import best_places, group_twice, measure_notes
from ..tables.names import field_value, headings
from .paired import Comparison, counted
from .significance import ALPHA

_METHOD = (
    "Differences are the row's target {} less the baseline's, in points, paired by seed and target. "
    "They are averaged within each seed; the interval and the two-sided p are Student's t over the n seeds."
)
_WITH_EXAMPLES = (
    "With examples: that interval, widened by a paired bootstrap of the targets' examples. It needs both "
    "rows' predictions on the same examples, and the verdict does not use it."
)


def signed(points: float | None) -> str:
    """Return the difference with its sign and two decimals, never as -0.00, or "-" for None."""
    return "-" if points is None else f"{round(points, 2) + 0.0:+.2f}"


def _p_text(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _interval_text(interval: tuple[float, float] | None) -> str:
    return f"{signed(interval[0])} to {signed(interval[1])}" if interval else "-"


def _finding(comparison: Comparison) -> str:
    (row, baseline), found = comparison.names, comparison.estimate
    n, interval = len(comparison.differences), _interval_text(found.interval)
    if found.mean is None:
        return f"{row} cannot be compared with {baseline}: no seed is complete in both."
    if comparison.verdict != "undecided":
        certainty = f"95% interval {interval}" if found.interval else "the same under every seed; sign test"
        low, high = comparison.example_interval or (found.mean, found.mean)
        doubt = " Other examples of the same domains could reverse that." * (low < 0 < high)
        verdict = f"{row} is {comparison.verdict} than {baseline} by {abs(found.mean):.2f} points"
        return f"{verdict} ({certainty}).{doubt}"
    opening = f"{counted(n, 'seed')} cannot decide between {row} and {baseline}"
    if found.p is None:
        return f"{opening}: the difference is {signed(found.mean)} points, and its noise is unknown."
    if not found.interval:
        if not found.mean:
            return f"{opening}: they score the same under every seed."
        return f"{opening}: each gives exactly {signed(found.mean)} points, so p is the sign test's."
    if found.p < ALPHA:
        return f"{opening}: {signed(found.mean)} points would be significant, but for Holm's correction."
    return f"{opening}: the difference could be anywhere from {interval} points."


def sentence(comparison: Comparison) -> str:
    """Return the comparison's verdict in words, followed by its caveats."""
    return " ".join([_finding(comparison), *comparison.caveats])


def comparison_title(comparison: Comparison) -> str:
    """Return the dataset, or "Averages", and the title of the selection rule."""
    return f"{comparison.heading}: {', '.join([RULES[comparison.rule].title, *comparison.measure.words])}"


def group_comparisons(comparisons: Sequence[Comparison]) -> list[dict[str, list[Comparison]]]:
    """Return each dataset's comparisons by rule, with the averages last as in the accuracy tables."""
    averages_last = sorted(comparisons, key=lambda one: one.dataset is None)
    return group_twice(averages_last, lambda one: (one.heading, one.parts), lambda one: one.rule)


def _best(group: list[Comparison], parts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the (row, column) of the largest gain on each part and on average, where some row gains."""
    sign = group[0].measure.reported.sign
    gains = [[*map(one.by_part.get, parts), one.estimate.mean] for one in group]
    for column, values in enumerate(zip(*gains, strict=True)):
        rivals = [None if one.saw_target else value for one, value in zip(group, values, strict=True)]
        yield from ((row, column) for row in best_places(rivals, sign, 2) if sign * round(values[row], 2) > 0)


def _sheet(group: list[Comparison], tests: int, bold: bool) -> Sheet:
    measure, has_examples = group[0].measure, any(one.example_interval for one in group)
    parts = [part for part in group[0].parts if any(part in one.by_part for one in group)]
    names = headings(parts, "dataset" if group[0].dataset is None else "domain")
    rows = [
        [
            *one.names,
            str(len(one.differences)),
            *(signed(one.by_part.get(part)) for part in parts),
            signed(one.estimate.mean),
            _interval_text(one.estimate.interval),
            *[_interval_text(one.example_interval)] * has_examples,
            _p_text(one.estimate.p),
            _p_text(one.holm_p),
            one.verdict,
        ]
        for one in group
    ]
    family = (
        f"Holm p allows for the {counted(tests, 'test')} under this selection rule, and decides "
        f"below {ALPHA}. The intervals are not corrected."
    )
    return Sheet(
        title=f"{comparison_title(group[0])}, against the baseline",
        headings=[
            "Algorithm",
            "Baseline",
            "n",
            *names,
            "Avg",
            "95% interval",
            *["With examples"] * has_examples,
            "p",
            "Holm p",
            "Verdict",
        ],
        rows=rows,
        notes=[
            *map(sentence, group),
            _METHOD.format(measure.reported.title),
            *measure_notes(measure),
            *[_WITH_EXAMPLES] * has_examples,
            *[family] * bool(tests),
            *["The largest gain in each column is marked."] * bold,
        ],
        caption=group[0].caption,
        bold=frozenset((row + 1, column + 3) for row, column in (_best(group, parts) if bold else ())),
    )


def comparison_sheets(comparisons: Sequence[Comparison], *, bold: bool = False) -> list[Sheet]:
    """Return a sheet for each dataset and rule. Its notes begin with one sentence for each of its rows."""
    return [
        _sheet(group, sum(one.rule == group[0].rule and one.holm_p is not None for one in comparisons), bold)
        for by_rule in group_comparisons(comparisons)
        for group in by_rule.values()
    ]


def comparison_facts(comparison: Comparison, datasets: Sequence[str]) -> dict[str, Any]:
    """Return the comparison as a line of the CSV and JSON outputs. Its keys are public."""
    low, high = comparison.estimate.interval or (None, None)
    examples_low, examples_high = comparison.example_interval or (None, None)
    return {
        "dataset": field_value(comparison.dataset, datasets, "dataset"),
        "row": comparison.row,
        "baseline": comparison.baseline,
        "selection": comparison.rule,
        "difference": comparison.estimate.mean,
        "low": low,
        "high": high,
        "p": comparison.estimate.p,
        "holm_p": comparison.holm_p,
        "n": len(comparison.differences),
        "verdict": comparison.verdict,
        "equal_budgets": comparison.equal_budgets,
        "saw_target": comparison.saw_target,
        "sentence": sentence(comparison),
        "examples_low": examples_low,
        "examples_high": examples_high,
    } | protocol_facts(comparison.pair[0].key, comparison.measure)


def render_comparisons(comparisons: Sequence[Comparison], format: str = "text", *, bold: bool = False) -> str:
    """Return the comparisons as text, markdown, latex, csv or json."""
    datasets = list(dict.fromkeys(one.dataset for one in comparisons if one.dataset is not None))
    if format == "csv":
        return csv_text([comparison_facts(one, datasets) for one in comparisons])
    if format == "json":
        lines = [
            comparison_facts(one, datasets)
            | {"seeds": [{"seed": seed, "differences": parts} for seed, parts in one.differences.items()]}
            for one in comparisons
        ]
        return json_text(
            {"method": _METHOD.format(comparisons[0].measure.reported.title), "comparisons": lines}
        )
    return render_sheets(comparison_sheets(comparisons, bold=bold), format)
