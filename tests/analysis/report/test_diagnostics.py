"""The report's sections that say why, and the names and groups of images behind them."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, recall_score

from export_helpers import command
from html_page import Page
from made_up_rows import ODD_NAMES, accuracy_trials
from optdom.analysis import load_predictions
from optdom.analysis.diagnostics.classes import class_sheets, confusion_of, confusion_sheet
from optdom.analysis.diagnostics.figures import reliability, setting_curves
from optdom.analysis.report.page import write_report
from optdom.analysis.results.load import group_rows
from optdom.analysis.selection.cells import compute_cell, compute_cells
from predicted_rows import examples_of, predicted_trial
from tiny_images import stripes_command, write_stripes


def guessed(classes, seeds=2):
    random = np.random.default_rng(1)
    data = examples_of({domain: random.integers(len(classes), size=400) for domain in "ab"}, classes)
    said, odds = (
        np.where(random.random(800) < 0.6, data.labels, (data.labels + 1) % 3),
        random.normal(size=800),
    )
    return data, said, [predicted_trial(data, "cad", "a", seed, said, odds) for seed in range(seeds)]


def test_classes_confusion_and_reliability_are_scikit_learns():
    data, said, trials = guessed("wxyz")
    cell = compute_cell(*group_rows(trials), "source", "a")
    splits = [data.split(seed).inside["a"] for seed in (0, 1)]
    recalls = 100 * np.array([recall_score(data.labels[rows], said[rows], average=None) for rows in splits])
    (sheet,) = class_sheets([confusion := confusion_of(cell)])
    assert [line[2] for line in sheet.rows] == [
        f"{own.mean():.1f} +/- {own.std() / 2**0.5:.1f}" for own in recalls.T
    ]
    rows = np.concatenate(splits)
    matrix = 100 * confusion_matrix(data.labels[rows], said[rows], normalize="true")
    assert np.array([line[1:] for line in confusion_sheet(confusion).rows], float) == pytest.approx(
        matrix, abs=0.5
    )
    correct, confidence = (said == data.labels)[rows], trials[0].predictions[0].confidence(rows)
    np.testing.assert_allclose(reliability(cell)[1::-1], calibration_curve(correct, confidence, n_bins=15))


def test_a_network_with_an_output_too_many_still_gets_its_matrix():
    data = examples_of({domain: np.arange(10) % 2 for domain in "ab"})
    rows = group_rows([predicted_trial(data, "mine", "a", 0, 2 * data.labels)])
    sheet = confusion_sheet(confusion_of(compute_cell(*rows, "source", "a")))
    assert sheet.grid(str) == [
        ["", "no", "yes", "(output 2)"],
        ["no", "100", "0", "0"],
        ["yes", "0", "0", "100"],
    ]


def test_many_classes_get_their_commonest_mistakes():
    data, said, trials = guessed([f"c{number}" for number in range(30)], seeds=1)
    rows = data.split(0).inside["a"]
    matrix = confusion_matrix(data.labels[rows], said[rows]) * (1 - np.eye(30))
    listed = confusion_sheet(confusion_of(compute_cell(*group_rows(trials), "source", "a"))).rows
    assert [matrix[int(true[1:]), int(taken[1:])] for true, taken, _ in listed] == sorted(matrix.ravel())[
        :-11:-1
    ]


@pytest.mark.filterwarnings("error::UserWarning")
def test_it_opens_on_a_summary_shows_equal_rules_once_and_keeps_class_names_as_text(tmp_path):
    classes = ("<script>alert(1)</script>", *ODD_NAMES[:5])
    write_report(group_rows(guessed(classes)[2]), tmp_path)
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags and set(classes) <= set(page.texts)
    titles = [text for text in page.texts if text.startswith("Toy (stored)")]
    assert titles == ["Toy (stored): Oracle and source-validation selection (the same)"]
    summary = [
        at for at, text in enumerate(page.texts) if text.startswith(("cad has an accuracy", "Its commonest"))
    ]
    assert len(summary) == 2 and max(summary) < page.texts.index("Accuracy")
    assert "Selection gap" not in page.texts and (tmp_path / "reliability-1.png").read_bytes() in page.plots


@pytest.mark.parametrize("values", [(0, 0.01, 1), (1e-3, 1e-2, 1), ("x", "$y$", "z")])
def test_a_setting_with_three_values_gets_a_curve(tmp_path, values):
    trials = [
        trial
        for number, value in enumerate(values)
        for epochs in (1, 2)
        for trial in accuracy_trials(
            {"cad": [[10 * number, epochs]]}, settings={"lmbda": value, "epochs": epochs}
        )
    ]
    curves = setting_curves(compute_cells(rows := group_rows(trials), ["source"]))
    assert [(curve.name, curve.label) for curve in curves] == [
        ("lmbda", "cad (epochs=1)"),
        ("lmbda", "cad (epochs=2)"),
    ]
    assert {value: cell.mean for value, cell in curves[1].points["source"]} == dict(
        zip(values, (1, 6, 11), strict=True)
    )
    write_report(rows, tmp_path)
    assert [path.name for path in tmp_path.glob("setting*")] == ["setting-1.png"]


def write_manifest(folder, form):
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*.png"))[::-1]
    rows = [
        {"path": str(path), "label": path.parts[1], "domain": path.parts[0], "camera": int(path.stem) % 3}
        for path in paths
    ]
    file = folder / f"list.{form}"
    if form == "jsonl":
        file.write_text("\n".join(json.dumps(row | {"tags": [1]}) for row in rows))
    else:
        getattr(pd.DataFrame(rows), f"to_{form}")(file, index=False)
    return file


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_an_image_has_its_path_and_its_manifests_columns(capsys, tmp_path, without_ray, form):
    manifest = write_manifest(write_stripes(tmp_path) / "Stripes", form)
    command(
        capsys, *stripes_command(tmp_path, "erm", steps=1), "--data-dir", manifest, "--out", tmp_path / "runs"
    )
    lines = load_predictions(tmp_path / "runs", group_column="camera")
    assert len(lines) == 20
    for example, label, group in lines[["example", "label", "group"]].values:
        domain, folder, name = example.split("/")
        assert (domain, folder, int(name[:-4]) % 3) == ("a", label, int(group))


def test_the_most_confident_mistakes_are_shown_while_their_very_images_are_there(
    capsys, tmp_path, without_ray
):
    folder, runs, out = write_stripes(tmp_path / "data") / "Stripes", tmp_path / "runs", tmp_path / "r.html"
    command(capsys, *stripes_command(folder.parent, "erm"), "--out", runs)

    def report(*more):
        command(capsys, "report", runs, "--out", out, *more)
        return Page(out)

    wrong = load_predictions(runs).query("selection == 'source' and label != prediction")
    wrong = list(wrong.sort_values("confidence", ascending=False, kind="stable")["example"][:8])
    page = report()
    assert [text for text in page.texts if text.endswith(".png")] == wrong and len(
        page.images("jpeg")
    ) == len(wrong) > 1
    shown = np.array(Image.open(io.BytesIO(page.images("jpeg")[0])).resize((20, 20)), float)
    assert np.abs(shown - np.array(Image.open(folder / wrong[0]))).mean() < 20
    assert "Selected trials" in page.texts and "Plot: training-1" in out.read_text()
    moved = shutil.move(folder, tmp_path / "moved")
    assert report().images("jpeg") == [] and "--data-dir" in out.read_text()
    Image.new("RGB", (5, 5)).save(moved / wrong[0])
    assert report("--data-dir", moved).images("jpeg") == page.images("jpeg")[1:]
