"""Sweeps on a private Ray, as a user runs them."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from PIL import Image

from helpers import (
    ROOT,
    TOY_FLAGS,
    TOY_TRIALS,
    assert_same_run,
    finish,
    need_model,
    optdom,
    record_count,
    start,
    table_of,
    wait_for,
)
from image_text_models import tiny_open_clip
from mlflow_helpers import assert_logged, client_for, runs_of
from optdom.sweeps.driver.folder_lock import live_heartbeat
from optdom.sweeps.scheduling.job_queue import MOST_TRIES
from optdom_core.storage.store import Store

pytestmark = pytest.mark.ray
LOCAL = ["--address", "local", "--no-mlflow"]


def test_a_gpu_that_runs_no_kernel_is_never_passed_over_in_silence(toy_folder, tmp_path):
    """Ray is told of a GPU that torch cannot see, as under a driver that is too old."""
    env = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
    words = [
        "sweep",
        "--data-dir",
        toy_folder,
        "--out",
        tmp_path,
        "--algorithms",
        "probe",
        "--seeds",
        1,
        *LOCAL,
    ]
    assert "error: --device cuda: the GPU of" in optdom(*words, "--device", "cuda", env=env, code=2)[1]
    said = optdom(*words, env=env)[1]
    assert "warning: the GPU of" in said and "CPU workers" in said and record_count(tmp_path) == 3


def test_with_no_data_the_script_runs_the_demo_into_mlflow(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "sweeps/domainbed.py", "--address", "local"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    out = tmp_path / "runs/demo"
    assert done.stdout == table_of(out, "text")
    assert "Oracle selection" in done.stdout and "Source-validation selection" in done.stdout
    expected = ("No data was given", "For the paper's grid", "RotatedDigits", "40 trials")
    expected += (
        "warning: RotatedDigits: 16 of the 32 trials that train",
        "Running on this machine",
        "To browse",
    )
    assert [
        line
        for line in done.stderr.splitlines()
        if not line.startswith(expected) and "/40 trials" not in line
    ] == []
    averages = [line for line in csv.DictReader(table_of(out, "csv").splitlines()) if line["target"] == "avg"]
    assert len(averages) == 6 and all(float(line["mean"]) > 55 for line in averages)
    assert_logged(client_for(out), out)


def test_ctrl_c_stops_at_once_and_leaves_no_process(tmp_path, toy_folder, reference):
    out, hold = tmp_path / "runs", tmp_path / "hold"
    hold.touch()
    sweep = ["sweep", "--data-dir", toy_folder, "--out", out, *TOY_FLAGS, "--address", "local"]
    process = start(*sweep, "--workers", 2, faults={"hold": str(hold)})
    wait_for(
        lambda: record_count(out) and (beat := live_heartbeat(Store(out))) and len(beat.running) == 2,
        "trials",
    )
    family = psutil.Process(process.pid).children(recursive=True)
    listening = [
        c.laddr.ip
        for c in psutil.net_connections()
        if c.status == "LISTEN" and c.pid in {p.pid for p in family}
    ]
    assert listening and set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "another optdom" in optdom(*sweep, code=2)[1]

    os.killpg(process.pid, signal.SIGINT)
    assert "To resume, run the same command again" in finish(process, code=130, timeout=30)[1]
    time.sleep(1)
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []

    kept = {path: path.read_bytes() for path in (out / "records").glob("*.json")}
    assert 0 < len(kept) < TOY_TRIALS
    optdom(*sweep, "--workers", 1, "--no-mlflow")
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert_same_run(out, reference)


def test_short_trials_do_not_keep_slow_workers_from_starting(tmp_path, toy_folder):
    """Tune gives a freed actor to a pending trial, and would kill the one that is starting for it."""
    grid = ["--algorithms", "probe", "--seeds", 40, "--workers", 3, *LOCAL]
    faults = {"slow_start": str(tmp_path / "first"), "delay": 0.25, "skip_work": True}
    optdom("sweep", "--data-dir", toy_folder, "--out", tmp_path / "runs", *grid, faults=faults)
    assert len({record.provenance["pid"] for record in Store(tmp_path / "runs").records()}) == 3


def test_a_cell_reruns_from_the_folder_alone(tmp_path, reference):
    out = shutil.copytree(reference, tmp_path / "runs")
    store, cell = Store(out), ["cell", out, "--algorithm", "cad", "--target", "b", "--address", "local"]
    old = next(
        r for r in store.records() if (r.spec.algorithm, r.spec.held_out, r.spec.seed) == ("cad", ("b",), 1)
    )
    perfect = tuple(
        replace(point, in_accuracy=[1.0] * 3, out_accuracy=[1.0] * 3) for point in old.checkpoints
    )
    store.folder.remove(f"records/{old.spec.id}.json")
    store.write_record(replace(old, checkpoints=perfect))
    optdom("log", out)

    printed, _ = optdom(*cell)
    assert "did not repeat: 1 of 4 trials changed" in printed and old.spec.name in printed
    assert printed.endswith(table_of(reference, "text"))
    assert len(store.folder.names("replaced")) == 1
    assert_logged(client_for(out), out)
    assert len(runs_of(client_for(out), "trial")) == TOY_TRIALS
    assert "repeated exactly, in all 1 trials" in optdom(*cell, "--seed", 1, "--draw", 0, "--no-mlflow")[0]


def test_from_images_to_a_table(shared, tmp_path):
    need_model("timm/resnet18.a1_in1k")
    data, cache = ["--data-dir", shared / "images", "--backbone", "timm:resnet18.a1_in1k"], tmp_path / "cache"
    data += ["--precision", "float32"]
    grid, env = ["--algorithms", "probe", "--seeds", 2, *LOCAL], {"OPTDOM_CACHE": str(cache)}
    printed, said = optdom("sweep", *data, *grid, "--out", tmp_path / "runs", env=env)
    assert "features for 280 images" in said and "PACS (timm:resnet18.a1_in1k): Oracle" in printed
    assert float(list(csv.DictReader(table_of(tmp_path / "runs", "csv").splitlines()))[-1]["mean"]) > 45

    shard = next((cache / "features").glob("*.npz"))
    shard.write_bytes(shard.read_bytes()[:1000])
    said = optdom("features", *data, "--out", tmp_path / "stored", "--address", "local", env=env)[1]
    assert f"{shard} is damaged" in said and "features for 70 images" in said

    # The shared features were extracted from the same files, by other code.
    ours, theirs = (
        np.load(tmp_path / "stored/PACS/sketch.npz"),
        np.load(shared / "features/resnet18/PACS/sketch.npz"),
    )
    folder = shared / "images/PACS/sketch"
    rows = [
        theirs["paths"].tolist().index(str(path.relative_to(folder))) for path in sorted(folder.glob("*/*"))
    ]
    np.testing.assert_allclose(ours["features"], theirs["features"][rows], atol=5e-3, rtol=2e-3)
    np.testing.assert_array_equal(ours["labels"], theirs["labels"][rows])


@pytest.mark.slow
def test_zero_shot_from_a_local_open_clip_model(tmp_path):
    for number in range(24):
        path = tmp_path / f"Mine/{'ab'[number % 2]}/{['owl', 'cat', 'eel'][number % 3]}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40), (10 * number, 255 - 10 * number, 80 * (number % 3))).save(path)
    flags = [
        "--datasets",
        "Mine",
        "--backbone",
        tiny_open_clip(tmp_path / "tiny"),
        "--algorithms",
        "zero-shot",
    ]
    optdom("sweep", "--data-dir", tmp_path, *flags, "--seeds", 1, "--out", tmp_path / "runs", *LOCAL)

    store = Store(tmp_path / "runs")
    record = next(store.records())
    features = np.load(tmp_path / f"runs/features/{record.spec.data}.npz")
    prompts = np.load(tmp_path / f"runs/features/{record.spec.hparams['prompts']}.npz")["prompts"]
    correct = (features["features"] @ prompts.T / np.linalg.norm(prompts, axis=1)).argmax(1) == features[
        "labels"
    ]
    (point,) = record.checkpoints
    assert 10 * sum(point.in_accuracy) + 2 * sum(point.out_accuracy) == pytest.approx(correct.sum())
    assert record.spec.backbone == "local-dir:tiny"


def test_a_worker_whose_gpu_has_failed_is_replaced_and_the_record_names_the_cause(tmp_path, toy_folder):
    words = ["sweep", "--data-dir", toy_folder, "--out", tmp_path, "--algorithms", "probe", "--seeds", 1]
    words += ["--targets", "a", "--address", "local", "--workers", 1, "--no-mlflow"]
    optdom(*words, faults={"raise_for": "probe", "broken_gpu": True}, code=1)
    (record,) = Store(tmp_path).records()
    assert (record.cause, record.provenance["tries"]) == ("ZeroDivisionError: on purpose", MOST_TRIES["lost"])
