"""The leading methods from the command line: sweep, table, cell and export."""

import csv
import io
import json
from argparse import ArgumentParser
from dataclasses import replace

import numpy as np
import pytest
import safetensors

from export_helpers import command, predictions, write_pictures
from helpers import ROOT, toy_data
from image_text_models import tiny_open_clip, tiny_siglip
from optdom.analysis import load_predictions
from optdom.analysis.results.load import Trial, group_rows
from optdom.analysis.selection.cells import compute_cells
from optdom.analysis.tables.facts import cell_facts
from optdom.analysis.tables.layout import build_tables
from optdom.sweeps.end_to_end import PAPER, add_flags, grids_and_backbone
from optdom.trainables.readers.stored_features import write_stored
from optdom_core.protocols.end_to_end import end_to_end_space
from optdom_core.protocols.spaces import draw_from
from optdom_core.storage.store import Store
from tiny_images import BACKBONE, write_stripes
from without_ray import ONE_CORE, replace_ray

ONE_CELL = "--hparams", 1, "--seeds", 1, "--targets", "a", "--no-mlflow"
SHORT = "steps=6", "batch_size=4", "lr=0.003"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures") / "Colours")


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    folder = write_stripes(tmp_path_factory.mktemp("backbones"))
    return {
        "timm": ["--backbone", BACKBONE, "--weights", folder / "weights.safetensors"],
        "open_clip": ["--backbone", tiny_open_clip(folder / "clip")],
        "transformers": ["--backbone", tiny_siglip(folder / "siglip")],
    }


def sweep(capsys, pictures, backbone, *rows, more=(), code=0):
    flags = "--data-dir", pictures, *backbone, "--algorithms", *rows, *ONE_CELL, "--image-size", 16
    return command(capsys, "end-to-end", *flags, "--set", *SHORT, *more, code=code)


@pytest.mark.parametrize(
    ("library", "row", "version"),
    [
        *(("timm", row, 1) for row in ("miro+swad", "erm++", "lp-ft", "diwa-restricted", "fishr")),
        ("timm", "eoa", 3),
        *(("open_clip", row, 3) for row in ("wise-ft", "clipood", "miro")),
        *(("transformers", row, 3) for row in ("wise-ft", "clipood", "eoa")),
    ],
)
def test_a_cell_repeats_and_its_model_predicts_what_the_table_scored(
    capsys, files, without_ray, without_bfloat16, pictures, backbones, library, row, version
):
    sweep(capsys, pictures, backbones[library], row)
    cell = "runs", "--algorithm", row, "--target", "a"
    assert "repeated exactly" in command(capsys, "cell", *cell, "--no-mlflow")[0]
    assert "is the recorded one" in command(capsys, "export", *cell, "--out", "model.safetensors")[0]
    with safetensors.safe_open("model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["optdom-model"])["format"] == version
        assert not [name for name in file.keys() if "text_model" in name]  # noqa: SIM118
    answers = {line["path"]: line for line in predictions(capsys, "model.safetensors", pictures / "a")}
    scored = load_predictions("runs").query("selection == 'source'")
    found = [answers[str(pictures / example)] for example in scored.example]
    assert [line["class"] for line in found] == list(scored.prediction)
    assert [float(line["confidence"]) for line in found] == pytest.approx(list(scored.confidence), abs=2e-3)


@pytest.mark.parametrize("row", ["sagm", "miro", "cad+swad", "gda"])
def test_a_frozen_row_repeats_and_is_exported(capsys, files, without_ray, row):
    data = toy_data()
    prompts = np.random.default_rng(0).normal(size=(len(data.info.classes), data.width)).astype(np.float32)
    write_stored(replace(data, prompts=prompts), files / "Toy")
    epochs = ["--set", "epochs=4"] * (row != "gda")
    command(capsys, "sweep", "--data-dir", "Toy", "--algorithms", row, *ONE_CELL, *epochs)
    cell = "runs", "--algorithm", row, "--target", "a"
    assert "repeated exactly" in command(capsys, "cell", *cell, "--no-mlflow")[0]
    assert "is the recorded one" in command(capsys, "export", *cell, "--out", "model.safetensors")[0]


def test_a_users_class_takes_an_average(capsys, files, without_ray, toy_folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/support/own_checkout")
    rows = "mine.py:WorstDomain", "mine.py:WorstDomain+swad", "domainbed.algorithms:ERM+SWAD"
    settings = "--set", "epochs=4", "steps=12", "swad_every=2"
    command(capsys, "sweep", "--data-dir", toy_folder, "--algorithms", *rows, *ONE_CELL, *settings)
    last = {record.spec.algorithm: record.checkpoints[-1] for record in Store("runs").records()}
    averaged = {name for name, point in last.items() if point.metrics.get("averaged_to")}
    assert averaged == last.keys() - {"worstdomain"} == {"worstdomain+swad", "domainbed.erm+swad"}
    for row in rows[1:]:
        assert (
            "repeated exactly"
            in command(capsys, "cell", "runs", "--algorithm", row, "--target", "a", "--no-mlflow")[0]
        )
    export = "export", "runs", "--algorithm", rows[1], "--target", "a", "--out", "model.safetensors"
    assert "is the recorded one" in command(capsys, *export)[0]


def test_the_budget_of_a_combination_shows_and_two_budgets_stay_apart(
    capsys, files, without_ray, pictures, backbones
):
    sweep(capsys, pictures, backbones["timm"], "diwa")
    table, log = sweep(capsys, pictures, backbones["timm"], "diwa", more=["--hparams", 3])
    assert "1 trials of 3 runs of 6 steps" in log
    assert "1 x 2" in table and "1 x 3" in table and "combined into one model" in table
    lines = csv.DictReader(io.StringIO(command(capsys, "table", "runs", "--format", "csv")[0]))
    assert {line["draws"] for line in lines} == {"2", "3"} and len(list(Store("runs").records())) == 2


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        (["erm+++swad"], [], "erm++ averages already"),
        (["cad+swad+sma"], [], "cad+swad averages already"),
        (["mine.py:WorstDomain+swad+sma"], [], "WorstDomain+swad averages already"),
        (["probe+swad"], [], "probe trains no weights"),
        (["cad+swat"], [], "Did you mean 'cad+swad'"),
        (["gda"], [], "needs frozen features"),
        (["wise-ft"], [], "wise-ft needs a backbone with a text tower;"),
        (["fishr"], ["ema=1"], "ema must be at least 0 and below 1"),
        (["mine.py:WorstDomain+swad"], ["swad_every=0"], "swad_every must be a whole number from 1"),
        (["eoa"], ["members=0"], "members must be a whole number from 1"),
        ([f"{ROOT}/examples/swad.py:SWAD+sma"], [], "names its own weights"),
        (["erm++"], ["--workers-per-trial", 2], "--set freeze_bn=true"),
    ],
)
def test_a_mistake_is_named_before_any_trial(
    capsys, files, monkeypatch, pictures, backbones, rows, more, message
):
    replace_ray(monkeypatch, replace(ONE_CORE, workers=2))
    assert message in sweep(capsys, pictures, backbones["timm"], *rows, more=more, code=2)[1]
    assert not list(files.glob("runs/records/*"))


@pytest.mark.parametrize("row", ["erm++", "lp-ft", "diwa", "clipood"])
def test_a_row_that_needs_a_backbone_says_so_on_frozen_features(capsys, files, row):
    assert "optdom end-to-end" in command(capsys, "sweep", "--algorithms", row, code=2)[1]


@pytest.mark.parametrize(("given", "rates"), [([], [3e-4, 5e-6]), (["--set", "lr=0.1"], [0.1, 0.1])])
def test_the_reduced_preset_leaves_an_image_text_method_its_own_rate(given, rates):
    add_flags(parser := ArgumentParser())
    flags = parser.parse_args(
        ["--preset", "reduced", "--algorithms", "erm", "clipood", "--targets", "a", *given]
    )
    ((grid,), _) = grids_and_backbone(flags, {})
    specs = grid.expand([replace(toy_data().info, prompts="some")])
    assert [(spec.hparams["lr"], spec.hparams["steps"]) for spec in specs] == [(rate, 120) for rate in rates]


def published(backbone, rule, *rows, **grid):
    info = replace(toy_data().info, name="PACS", backbone=backbone, prompts="some")
    specs = replace(PAPER, algorithms=rows, seeds=1, **grid).expand([info])
    cells = compute_cells(group_rows(Trial(spec, None) for spec in specs), [rule])
    (table,) = build_tables(cells)
    assert all(facts["paper_source"] in " ".join(table.notes) for facts in map(cell_facts, cells))
    assert all(bool(facts["paper_source"]) == bool(facts["paper_mean"]) for facts in map(cell_facts, cells))
    return [entries[-1].mean for _, _, entries in table.rows if "Paper" in table.columns], " ".join(
        table.notes
    )


def test_published_figures_stand_beside_the_papers_with_their_source():
    figures, notes = published("timm:resnet50.tv_in1k", "source", "erm", "miro+swad", "erm++", "diwa")
    assert figures == [85.5, 88.4, None, 88.7]
    assert "Paper, for miro+swad: ResNet-50, from the README of khanrc/miro." in notes and "Ruan" in notes
    assert published("ViT-B-16:openai", "source", "clipood")[0] == [97.3]
    assert published("timm:resnet50.tv_in1k", "oracle", "swad")[0] == []
    assert published("timm:resnet50.tv_in1k", "source", "swad", settings={"steps": 9})[0] == []


def test_the_list_has_the_published_figures_of_every_network(capsys):
    listed = command(capsys, "list", "miro+swad")[0]
    assert all(text in listed for text in ("swad_every", "RegNetY-16GF", "96.8", "88.4"))


def test_fishrs_draws_are_domainbeds():
    """The values are those of `random_hparams("Fishr", "PACS", seed_hash(1, 0))` in DomainBed."""
    drawn = draw_from(end_to_end_space("PACS", "", "fishr"), draw=1, seed=0)
    assert [drawn[name] for name in ("lambda", "penalty_anneal_iters", "ema")] == pytest.approx(
        [809.251247, 4072, 0.912908]
    )
