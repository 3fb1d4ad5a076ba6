"""The interval that counts the targets' examples, and comparisons by other metrics."""

import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

from optdom.analysis.comparisons.paired import compare
from optdom.analysis.comparisons.wording import render_comparisons
from optdom.analysis.results.load import group_rows
from optdom.analysis.selection.cells import compute_cells
from optdom.analysis.selection.measures import Measure
from optdom.analysis.tables.formats import render
from predicted_rows import coverage_of_both_intervals, examples_of, predicted_trial

RANDOM = np.random.default_rng(0)
DATA = examples_of({"a": RANDOM.integers(2, size=500), "b": RANDOM.integers(2, size=50)})
SAID = {
    name: np.where(RANDOM.random(550) < share, DATA.labels, 1 - DATA.labels)
    for name, share in (("probe", 0.7), ("cad", 0.72))
}


def trials(seeds=1, data=DATA, targets="a", **said):
    return [
        predicted_trial(data, name, target, seed, classes)
        for name, classes in (said or SAID).items()
        for seed in range(seeds)
        for target in targets
    ]


def compared(trials, metric="accuracy"):
    return compare(compute_cells(group_rows(trials), ["source"], Measure(metric)))


def test_the_variance_of_accuracy_is_the_paired_formulas():
    rows = DATA.split(0).inside["a"]
    gains = 100.0 * (SAID["cad"] == DATA.labels)[rows] - 100.0 * (SAID["probe"] == DATA.labels)[rows]
    (found,) = compared(trials())
    assert found.example_variance**0.5 == pytest.approx(gains.std() / len(rows) ** 0.5, rel=0.07)
    assert found.example_interval is None


def test_the_variance_of_f1_is_scipys():
    def gain(labels, ours, theirs):
        return 100 * (f1_score(labels, ours, average="macro") - f1_score(labels, theirs, average="macro"))

    columns = [values[DATA.split(0).inside["a"]] for values in (DATA.labels, SAID["cad"], SAID["probe"])]
    theirs = bootstrap(columns, gain, paired=True, n_resamples=400, method="percentile", random_state=0)
    assert compared(trials(), "macro-f1")[0].example_variance ** 0.5 == pytest.approx(
        theirs.standard_error, rel=0.12
    )


def test_equal_predictions_have_no_noise_and_more_seeds_add_no_examples():
    assert compared(trials(3, probe=SAID["cad"], cad=SAID["cad"]))[0].example_interval == (0, 0)
    few, many = (compared(trials(seeds))[0] for seeds in (5, 40))
    assert 0.9 < many.example_variance / few.example_variance < 1.05
    assert many.verdict != "undecided" and "could reverse" in render_comparisons([many])


def test_the_interval_holds_the_populations_difference_where_the_seeds_own_does_not():
    from_seeds, with_examples = coverage_of_both_intervals(80, examples=100)
    assert from_seeds < 0.8 and with_examples > 0.9


def test_other_examples_are_not_paired_and_datasets_are_independent():
    other = examples_of({"a": 1 - DATA.labels[:500], "b": DATA.labels[500:]})
    assert (
        compared(trials(2, probe=SAID["probe"]) + trials(2, other, cad=SAID["cad"]))[0].example_interval
        is None
    )
    twin = examples_of({"a": DATA.labels[:500], "b": DATA.labels[500:]}, dataset="Twin")
    first, second, average = compared(trials(2, targets="ab") + trials(2, twin, "ab"))
    assert average.example_variance == pytest.approx((first.example_variance + second.example_variance) / 4)


def test_a_lower_ece_is_better_and_is_the_one_marked():
    both = [
        predicted_trial(DATA, name, "a", seed, SAID["cad"], odds)
        for name, odds in (("probe", 5.0), ("cad", 1.0))
        for seed in range(6)
    ]
    (found,) = compared(both, "ece")
    assert found.estimate.mean < -20 and found.verdict == "better"
    lines = render(compute_cells(group_rows(both), ["source"], Measure("ece")), bold=True).splitlines()
    assert [line.split()[0] for line in lines if "[" in line] == ["cad"]


def test_a_target_with_one_class_has_no_auroc_and_says_so():
    data = examples_of({"a": np.ones(500, int), "b": DATA.labels[500:]})
    printed = render(compute_cells(group_rows(trials(2, data, "ab")), ["source"], Measure("auroc")))
    assert "one class only" in printed and "-*" in printed and "nan" not in printed
