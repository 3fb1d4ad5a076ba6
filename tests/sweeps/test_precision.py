"""--precision, from the flag to the record, and from the record back to `cell` and `export`."""

import shutil

import pytest
import torch

from helpers import SMALL, TESTS, run_trial, toy_data, toy_specs
from optdom.trainables import precision
from optdom.trainables.training.context import Context
from optdom_core.probes import svm
from optdom_core.storage.store import Store
from own_code import run
from tiny_images import open_stripes, stripe_spec, stripes_command, write_stripes

pytestmark = pytest.mark.usefixtures("without_ray")
ONE_TRIAL = ["--hparams", 1, "--seeds", 1, "--targets", "a", "--no-mlflow"]
ONE_TRIAL += ["--set", *(f"{name}={value}" for name, value in SMALL.items())]


@pytest.fixture
def hardware(monkeypatch):
    """Call this with whether the processor should seem to have bfloat16."""
    return lambda has: monkeypatch.setattr(precision, "has_bfloat16", lambda device: has)


def by_row(out):
    return {record.spec.algorithm: record for record in Store(out).records()}


@pytest.mark.parametrize(
    ("has", "asked", "expected"),
    [
        (True, "auto", "bfloat16"),
        (False, "auto", "float32"),
        (True, "float32", "float32"),
        (False, "bfloat16", "bfloat16"),
    ],
)
def test_the_record_names_the_precision_and_the_id_does_not(
    capsys, tmp_path, toy_folder, hardware, has, asked, expected
):
    hardware(has)
    words = (
        "sweep",
        "--data-dir",
        toy_folder,
        "--out",
        tmp_path,
        "--algorithms",
        "probe",
        "cad",
        "coral",
        *ONE_TRIAL,
    )
    said = run(capsys, *words, "--precision", asked).err
    found = {row: record.precision for row, record in by_row(tmp_path).items()}
    assert found == {"probe": "float32", "cad": expected, "coral": expected}
    assert ("ran in float32: probe." in said) == (asked == "bfloat16")
    assert "3 done, 0 to run" in run(capsys, *words, "--precision", "float32").err


@pytest.mark.parametrize("row", ["base", "cad", "ent", "mi", "irm", "dann"])
def test_bfloat16_moves_a_rows_losses_but_only_a_little(row):
    (spec,) = toy_specs(data := toy_data(), row)
    full, half = (
        run_trial(spec, data, Context(precision=each)).checkpoints[-1].metrics["cross_entropy"]
        for each in ("float32", "bfloat16")
    )
    assert full != half and half == pytest.approx(full, rel=5e-3)


@pytest.mark.parametrize("first", ["float32", "bfloat16"])
def test_cell_and_export_repeat_a_record_on_other_hardware(capsys, tmp_path, toy_folder, hardware, first):
    out, cell = tmp_path / "runs", ("--algorithm", "cad", "--target", "a")
    hardware(first == "bfloat16")
    run(capsys, "sweep", "--data-dir", toy_folder, "--out", out, "--algorithms", "cad", *ONE_TRIAL)
    then = by_row(out)["cad"]
    hardware(first != "bfloat16")
    run(capsys, "cell", out, *cell, "--no-mlflow")
    assert (by_row(out)["cad"].outcome, by_row(out)["cad"].precision) == (then.outcome, first)
    assert "did not repeat" not in run(capsys, "export", out, *cell, "--out", tmp_path / "m.safetensors").err

    other = "float32" if first == "bfloat16" else "bfloat16"
    said = run(capsys, "cell", out, *cell, "--no-mlflow", "--precision", other).out
    assert f"first on cpu in {first}, then on cpu in {other}" in said


def test_a_record_that_names_no_precision_is_repeated_without_shortcuts(
    capsys, tmp_path, hardware, monkeypatch
):
    out = shutil.copytree(TESTS / "formats/1/runs", tmp_path / "runs")
    then = {record.spec.id: record for record in Store(out).records()}
    hardware(True)
    monkeypatch.delattr(svm, "_fit_quickly")
    cell = "--algorithm", "cad", "--target", "a"
    run(capsys, "export", out, *cell, "--out", tmp_path / "m.safetensors")
    run(capsys, "cell", out, *cell, "--no-mlflow")
    rerun = [each for each in Store(out).records() if each.provenance != then[each.spec.id].provenance]
    assert rerun
    for now in rerun:
        assert "precision" not in now.provenance
        # The fixture may come from another kind of processor. bfloat16 would move the losses by far more.
        assert now.checkpoints[-1].metrics == pytest.approx(
            then[now.spec.id].checkpoints[-1].metrics, rel=2e-6
        )


def test_auto_leaves_mi_in_float32(hardware):
    hardware(True)
    data = toy_data()
    assert [run_trial(*toy_specs(data, row), data).precision for row in ("ent", "mi")] == [
        "bfloat16",
        "float32",
    ]


def test_auto_leaves_small_images_in_float32(tmp_path, hardware):
    hardware(True)
    data = open_stripes(write_stripes(tmp_path))
    records = [run_trial(stripe_spec(data, "erm", steps=1, image_size=side), data) for side in (16, 64)]
    assert [record.precision for record in records] == ["float32", "bfloat16"]


def test_an_end_to_end_trial_is_exported_from_its_own_precision(capsys, tmp_path, monkeypatch):
    out, used = tmp_path / "runs", []
    words = stripes_command(write_stripes(tmp_path), "erm", steps=2, image_size=64)
    run(capsys, *words, "--out", out, "--precision", "bfloat16")
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda *a, **k: used.append(k["enabled"]) or autocast(*a, **k))
    said = run(
        capsys, "export", out, "--algorithm", "erm", "--target", "a", "--out", tmp_path / "m.safetensors"
    )
    # It trains as the record did, and is then scored as the file will compute.
    assert (used[0], used[-1]) == (True, False) and "did not repeat" not in said.err
