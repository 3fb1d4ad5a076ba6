from dataclasses import replace
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from helpers import made_up
from html_page import Page
from made_up_rows import ODD_NAMES, accuracy_rows, accuracy_trials, stored, trial
from optdom.analysis.comparisons.budget_curves import draw_curves, winning_chances
from optdom.analysis.comparisons.summaries import budget_sheet, gap_sheets, worst_domain_sheets
from optdom.analysis.report.page import write_report
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.selection.cells import compute_cells
from optdom.sweeps.cli import main


def test_the_worst_domain_is_taken_within_each_seed():
    rows = accuracy_rows({"cad": [[40, 60], [70, 50], [45, 90]], "partial": [[10]]})
    (sheet,) = worst_domain_sheets(compute_cells(rows, ["source"]))
    assert sheet.rows == [["cad", "45.0 +/- 2.4", "a (2), b (1)"]]


def test_the_selection_gap_worked_by_hand():
    """The oracle picks draw 0, and the sources pick draw 1."""
    records = [
        made_up({0: ((accuracy, 0, 0), scores)}, seed=seed, draw=draw)
        for seed, accuracies in enumerate([(0.6, 0.5), (0.8, 0.5)])
        for draw, (accuracy, scores) in enumerate(zip(accuracies, [(1, 0, 0), (0, 1, 1)], strict=True))
    ]
    rows = group_rows(Trial(record.spec, record) for record in records)
    (sheet,) = gap_sheets(compute_cells(rows, ["oracle", "source"]))
    assert sheet.rows == [["cad", "20.0 +/- 7.1", "-", "-", "-"]]


@pytest.mark.parametrize("seed", range(5))
def test_expected_accuracy_is_the_mean_over_every_subset_of_draws(seed):
    """With tied scores, and draws that diverged."""
    random = np.random.default_rng(seed)
    draws = [(int(random.integers(1, 4)), draw, random.uniform(40, 90)) for draw in range(6)]
    diverged = set(random.choice(6, seed % 3, replace=False))
    trials = [
        trial(
            "cad", "a", 0, accuracy, score=score, draw=draw, status="diverged" if draw in diverged else "done"
        )
        for score, draw, accuracy in draws
    ]
    cells = compute_cells(group_rows(trials), ["source"])
    (curve,) = draw_curves(cells)
    for count in range(1, 7):
        subsets = ([one for one in subset if one[1] not in diverged] for subset in combinations(draws, count))
        assert curve.mean[count - 1] == pytest.approx(fmean(max(subset)[2] for subset in subsets if subset))
    assert curve.mean[-1] == pytest.approx(cells[0].mean)


def test_chances_hold_for_thousands_of_draws():
    chances = winning_chances(5000, 2500)
    assert (chances.sum(), chances[0], chances[2501]) == pytest.approx((1, 0.5, 0))


def test_only_complete_seeds_of_a_random_search_get_a_curve():
    trials = [
        trial("cad", "a", seed, None if seed and draw else 50 + 10 * draw, draw=draw, search=search)
        for search in ("random", "optuna")
        for seed in (0, 1)
        for draw in (0, 1)
    ]
    (curve,) = draw_curves(compute_cells(group_rows(trials), ["oracle"]))
    assert curve.row.key.search == "random"
    assert curve.values == pytest.approx(np.array([[55, 60]]))


def test_a_rows_budget():
    trials = accuracy_trials({"cad": [[50, 60], [50, None]]}, search="optuna")
    trials += [trial("cad", "a", 0, 50, draw=1, status="pruned", search="optuna")]
    assert budget_sheet(group_rows(trials)).rows == [
        ["Toy", "cad (optuna)", "frozen", "optuna", "2", "2", "5 (1 missing, 1 pruned)", "3.0 min", "-", "-"]
    ]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_report_holds_everything_and_names_stay_text(tmp_path):
    attack = "<script>alert(1)</script><img src=x>"
    accuracies = {name: [[50 + seed] * len(ODD_NAMES) for seed in range(2)] for name in ("probe", attack)}
    names = {"domains": ODD_NAMES, "dataset": "</title>$\\bad$"}
    trials = accuracy_trials(accuracies, **names) + accuracy_trials(accuracies, draw=1, **names)
    # The oracle passes over a pruned trial, so the rules differ.
    trials += [trial("probe", ODD_NAMES[0], 0, 90, draw=1, status="pruned", **names)]
    write_report(group_rows(trials), tmp_path / "new")
    page = Page(tmp_path / "new/report.html")
    assert "script" not in page.tags and {attack, *ODD_NAMES[:6]} <= set(page.texts)
    assert all(address.startswith(("#", "data:image/png")) for address in page.addresses)
    assert page.plots == [
        (tmp_path / f"new/{name}.png").read_bytes() for name in ("accuracy", "differences", "draws")
    ]
    assert {"Against the baseline", "Worst domain", "Selection gap", "Number of draws", "Budget"} <= set(
        page.texts
    )


@pytest.mark.parametrize(
    ("accuracies", "plots"),
    [({}, 0), ({"probe": [[None, None]], "cad": [[None]]}, 0), ({"probe": [[50]], "cad": [[None, 60]]}, 1)],
)
def test_any_rows_make_a_report(tmp_path, accuracies, plots):
    write_report(accuracy_rows(accuracies), tmp_path)
    assert len(Page(tmp_path / "report.html").plots) == len(list(tmp_path.glob("*.png"))) == plots


def test_the_other_experiments_stand_beside_domainbeds(tmp_path):
    spec = replace(trial("ent", "a", 0, None, experiment="laion").spec, held_out=())
    write_report(group_rows([Trial(spec, None), trial("cad", "a", 0, None)]), tmp_path)
    page = Page(tmp_path / "report.html")
    assert {"Accuracy", "The paper's other experiments", "laion"} <= set(page.texts)
    assert any(text.startswith("ImageNet and its shifts") for text in page.texts)
    assert page.plots == [path.read_bytes() for path in tmp_path.glob("*.png")] != []


def test_the_command_on_domainbeds_own_folder(shared, tmp_path):
    assert main(["report", str(shared / "domainbed-sample/runs"), "--out", str(tmp_path / "r.html")]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["r.html"]
    # From the tables that DomainBed prints: the average, and LabelMe as the worst domain.
    assert {"78.3 ± 0.0", "64.2 ± 0.8", "LabelMe", "end-to-end"} <= set(Page(tmp_path / "r.html").texts)


def test_the_command_replaces_nothing_but_a_report(tmp_path, capsys):
    runs = stored(accuracy_trials({"probe": [[None]]}), tmp_path)
    plan = (tmp_path / "plan.json").read_bytes()
    for out, message in (
        ("", "is a folder"),
        ("plan.json", "not replaced"),
        ("plan.json/r.html", "cannot be written"),
    ):
        assert main(["report", runs, "--out", str(tmp_path / out)]) == 2
        assert message in capsys.readouterr().err
    assert (tmp_path / "plan.json").read_bytes() == plan
