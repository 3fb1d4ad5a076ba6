"""Real PACS features against the authors' own program, at seed 0 and draw 0."""

import csv
from statistics import fmean

import pytest

from helpers import TESTS, optdom
from optdom_core.storage.store import Store

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", params=["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def results(request, shared, tmp_path_factory):
    with_base = any(test.name.endswith("-base]") for test in request.session.items)
    out = tmp_path_factory.mktemp("pacs")
    # Checkpoints do not touch training. These two leave the last losses as means over five epochs.
    flags = [
        *("--algorithms", "probe", "cad", *["base"] * with_base),
        *("--precision", request.param),
        "--hparams",
        1,
        "--seeds",
        1,
        "--set",
        "checkpoint_epochs=45",
        "--no-mlflow",
        "--address",
        "local",
    ]
    optdom("sweep", "--data-dir", shared / "features/resnet18", "--out", out, *flags, timeout=900)
    records = {(record.spec.algorithm, *record.spec.held_out): record for record in Store(out).records()}
    pairs = {}
    for line in csv.DictReader((TESTS / "golden/pacs-resnet18.csv").read_text().splitlines()):
        if line["algorithm"] == "base" and not with_base:
            continue
        record = records[line["algorithm"], line["target"]]
        last, target = record.checkpoints[-1], record.spec.domains.index(line["target"])
        ours = {
            "target_in_accuracy": 100 * last.in_accuracy[target],
            "target_out_accuracy": 100 * last.out_accuracy[target],
            "source_out_accuracy": 100 * (sum(last.out_accuracy) - last.out_accuracy[target]) / 3,
        } | {
            f"last_{name}": last.metrics[name]
            for name in ("cross_entropy", "bottleneck")
            if name in last.metrics
        }
        for name, value in ours.items():
            pairs.setdefault((line["algorithm"], name), []).append((value, float(line[name])))
    return {key: tuple(zip(*values, strict=True)) for key, values in pairs.items()}


@pytest.mark.parametrize("name", ["target_in_accuracy", "target_out_accuracy", "source_out_accuracy"])
def test_probe(results, name):
    ours, theirs = results["probe", name]
    assert ours == pytest.approx(theirs, abs=0.3)


@pytest.mark.parametrize("algorithm", [pytest.param("base", marks=pytest.mark.slow), "cad"])
def test_trained_rows(results, algorithm):
    for name in ("target_in_accuracy", "target_out_accuracy"):
        ours, theirs = results[algorithm, name]
        assert fmean(ours) == pytest.approx(fmean(theirs), abs=2.5)
    ours, theirs = results[algorithm, "source_out_accuracy"]
    assert ours == pytest.approx(theirs, abs=1.5)
    for name in ("last_cross_entropy", "last_bottleneck"):
        ours, theirs = results[algorithm, name]
        assert ours == pytest.approx(theirs, rel=0.15)
