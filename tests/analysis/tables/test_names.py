"""Users' names that are also ours, or nearly each other's."""

import csv
import re
from dataclasses import replace
from itertools import combinations

import pytest
from matplotlib.figure import Figure

from made_up_rows import accuracy_rows, accuracy_trials, trial
from optdom.analysis.comparisons.paired import compare
from optdom.analysis.comparisons.summaries import gap_sheets
from optdom.analysis.comparisons.wording import comparison_sheets, render_comparisons
from optdom.analysis.plots.report_plots import plot_cells
from optdom.analysis.results.load import group_rows
from optdom.analysis.selection.cells import compute_cells
from optdom.analysis.tables.formats import render
from optdom.analysis.tables.layout import build_tables
from optdom.analysis.tracking.curves import curves

DOMAINS = ("avg", "Avg", "avg (domain)", "Paper", "p")
SHOWN = ["avg (domain) (domain)", "Avg (domain)", "avg (domain)", "Paper (domain)", "p (domain)"]


@pytest.fixture
def cells():
    rows = accuracy_rows({"probe": [[10, 20, 30, 40, 75]], "cad": [[11, 22, 33, 44, 80]]}, domains=DOMAINS)
    return compute_cells(rows, ["oracle", "source"])


def test_avg_in_csv_is_always_the_average(cells):
    lines = [line for line in csv.DictReader(render(cells, "csv").splitlines()) if line["row"] == "probe"]
    assert {line["target"]: float(line["mean"]) for line in lines} == {
        "avg (domain) (domain)": 10,
        "Avg": 20,
        "avg (domain)": 30,
        "Paper": 40,
        "p": 75,
        "avg": 35,
    }


def test_no_table_has_a_heading_twice(cells):
    assert build_tables(cells)[0].columns == [*SHOWN, "Avg"]
    assert gap_sheets(cells)[0].headings == ["Algorithm", *SHOWN, "Avg"]
    sheet = comparison_sheets(compare(cells))[0]
    found = dict(zip(sheet.headings, sheet.rows[0], strict=True))
    assert [found[name] for name in (*SHOWN, "Avg")] == ["+1.00", "+2.00", "+3.00", "+4.00", "+5.00", "+3.00"]


def test_nor_has_the_plot(cells, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plot_cells(cells, tmp_path / "plot.png")
    assert [label.get_text() for label in figures[0].axes[0].get_xticklabels()] == [*SHOWN, "Avg"]


def test_a_dataset_named_avg_is_not_the_average_of_datasets():
    trials = accuracy_trials({"probe": [[10, 10]], "cad": [[12, 12]]}, dataset="avg")
    trials += accuracy_trials({"probe": [[30, 30]], "cad": [[36, 36]]}, dataset="other")
    cells = compute_cells(group_rows(trials), ["source"])
    assert build_tables(cells)[-1].columns == ["avg (dataset)", "other", "Avg"]
    lines = csv.DictReader(render_comparisons(compare(cells), "csv").splitlines())
    found = {line["dataset"]: float(line["difference"]) for line in lines}
    assert found == {"avg (dataset)": 2, "other": 6, "avg": 4}


def test_two_datasets_of_one_name_each_keep_their_average():
    trials = accuracy_trials({"cad": [[10, 10]]}) + accuracy_trials({"cad": [[30, 30]]}, domains="xy")
    ((_, _, entries),) = build_tables(compute_cells(group_rows(trials), ["source"]))[-1].rows
    assert [entry.mean for entry in entries] == pytest.approx([10, 30, 20])


def test_each_set_of_held_out_domains_has_a_name_of_its_own():
    domains = ("a", "A", "b", "c", "a+b", "b+c", "none")
    spec = trial("cad", "a", 0, 50, domains=domains).spec
    sets = [held_out for size in (0, 1, 2) for held_out in combinations(domains, size)]
    names = {held_out: replace(spec, held_out=held_out).held_out_name for held_out in sets}
    assert len(set(names.values())) == len(sets)
    assert (names["a+b",], names["a", "c"], names["a", "b"]) == ("a+b", "a+c", "['a', 'b']")


def test_mlflows_metrics_differ_even_where_case_is_ignored():
    domains = ("avg", "Avg", "a+b", "a_b")
    names = [name.lower() for name, _, _ in curves(trial("cad", "avg", 0, 50, domains=domains).record)]
    assert len(set(names)) == len(names)
    assert sum(bool(re.match("(in|out)_accuracy/", name)) for name in names) == 8
