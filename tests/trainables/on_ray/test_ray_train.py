"""End-to-end trials on Ray Train, and Optuna through Tune, as a user runs them."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import psutil
import pytest
import torch

from helpers import SMALL, finish, optdom, record_count, start, wait_for
from optdom.sweeps import sweep
from optdom.sweeps.cli import main
from optdom.trainables.on_ray import torch_trainer
from optdom.trainables.on_ray.torch_trainer import read_state
from optdom.trainables.on_ray.train_settings import Training
from optdom.trainables.on_ray.watch import Watch
from optdom.trainables.training.context import Context
from optdom.trainables.trials.worker import Precisions
from optdom_core.errors import PartnerLost, TrialError
from optdom_core.storage.store import Store
from own_code import MANUAL
from tiny_images import has_checkpoint, stripes_command, write_stripes


@pytest.mark.ray
def test_a_trial_whose_worker_is_killed_resumes_and_ends_as_an_undisturbed_one(tmp_path, request):
    words, out = (
        stripes_command(write_stripes(tmp_path), "groupdro", steps=61, checkpoint_steps=20),
        tmp_path / "runs",
    )
    process = start(*words, "--out", out)
    wait_for(lambda: has_checkpoint(out), "a checkpoint")
    (state, *_) = out.glob("checkpoints/*/*/state.pt")
    damaged = bytearray(state.read_bytes())
    (worker,) = (
        p
        for p in psutil.Process(process.pid).children(recursive=True)
        if "RayTrainWorker" in "".join(p.cmdline()[:1])
    )
    worker.kill()
    finish(process)
    (record,) = Store(out).records()
    assert record.provenance["resumed_at"] > 0 and list(out.glob("checkpoints/*")) == []
    assert not (out / "logs").exists()

    request.getfixturevalue("without_ray")
    assert main([*words, "--out", str(tmp_path / "undisturbed")]) == 0
    assert [each.outcome for each in Store(tmp_path / "undisturbed").records()] == [record.outcome]

    (tmp_path / "state.pt").write_bytes(damaged)
    assert read_state(tmp_path / "state.pt")
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "state.pt").write_bytes(damaged)
    assert read_state(tmp_path / "state.pt") is None


@pytest.mark.ray
def test_a_killed_sweep_goes_on_from_the_runs_that_a_combination_had_finished(tmp_path, request):
    words = stripes_command(
        write_stripes(tmp_path), "diwa-restricted", steps=41, checkpoint_steps=20, members=4
    )
    process = start(*words, "--out", out := tmp_path / "runs")
    wait_for(lambda: list(out.glob("checkpoints/*/stages/draw-1.pt")), "two finished runs")
    for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.Error):
            each.kill()
    process.wait()
    (stages,) = out.glob("checkpoints/*/stages")
    # One run's file is torn, so it must be trained again. The others' must not be.
    (stages / "draw-1.pt").write_bytes(b"torn")
    kept = {name: shutil.copy2(stages / name, tmp_path / name) for name in ("probe.pt", "draw-0.pt")}
    process = start(*words, "--out", out)
    wait_for(lambda: read_state(stages / "draw-1.pt"), "the torn run")
    assert all((stages / name).stat().st_mtime_ns == copy.stat().st_mtime_ns for name, copy in kept.items())
    finish(process)
    assert list(out.glob("checkpoints/*")) == []

    request.getfixturevalue("without_ray")
    assert main([*words, "--out", str(tmp_path / "undisturbed")]) == 0
    resumed, undisturbed = (
        [each.outcome for each in Store(at).records()] for at in (out, tmp_path / "undisturbed")
    )
    assert resumed == undisturbed


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_finished_run_is_kept_on_the_drivers_disk(tmp_path, monkeypatch, on_cluster):
    monkeypatch.setattr("optdom.trainables.sources.driver_disk.on_driver", lambda call, *given: call(*given))
    monkeypatch.setattr("ray.train.get_checkpoint", lambda: None)
    monkeypatch.setattr(torch_trainer, "get_device", lambda: "cpu")
    training = Training(workers=1, use_gpu=False, storage=str(tmp_path), on_cluster=on_cluster)
    first, second = (torch_trainer._TrainContext("auto", training, "trial") for _ in range(2))
    assert first.load_stage("draw-0") is None
    first.save_stage("draw-0", {"step": 3})
    first.save_stage("diverged", {})
    assert (second.load_stage("draw-0"), second.load_stage("diverged")) == ({"step": 3}, {})


@pytest.mark.ray
def test_a_killed_controller_frees_its_worker_and_later_trials_start_only_their_own(tmp_path):
    words, out = stripes_command(write_stripes(tmp_path), "erm", steps=2), tmp_path / "runs"
    process, seen = start(*words, "--seeds", 2, "--workers", 1, "--out", out), {}

    def actors(name):
        for each in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if title := re.match(r"ray::(?!IDLE)(\w+)", "".join(each.cmdline()[:1])):
                    seen[each] = title[1]
        return [each for each, title in seen.items() if title.endswith(name)]

    # The only core is reserved by now, so the sweep would wait for ever if nothing gave it back.
    wait_for(lambda: actors("RayTrainWorker"), "a worker")
    (controller,), before = actors("Trainable"), set(seen)
    controller.kill()
    wait_for(lambda: actors("") and record_count(out) == 2, "both trials")
    finish(process)
    since = Counter(title for each, title in seen.items() if each not in before)
    assert [title for title, count in since.items() if count > 1] == ["RayTrainWorker"]


def test_one_table_holds_both_kinds_of_row_and_a_cell_finds_its_images(capsys, tmp_path, without_ray):
    folder, out = write_stripes(tmp_path / "data"), str(tmp_path / "runs")
    (folder / "Stripes/b/down/page.jpg").write_text("<html>")
    words = [*stripes_command(folder, "erm"), "--out", out, "--skip-unreadable"]
    assert main(words) == 0
    assert main(["sweep", *words[1 : words.index("--set")], "--out", out, "--skip-unreadable"]) == 0
    labels = [line.split("  ")[0] for line in capsys.readouterr().out.splitlines() if line.startswith("erm")]
    assert labels[-2:] == ["erm (end to end)", "erm"]
    assert [record.provenance["skipped_files"] for record in Store(out).records()] == [1, 1]

    cell = ["cell", out, "--algorithm", "erm", "--target", "a", "--experiment", "end-to-end", "--no-mlflow"]
    moved = shutil.move(folder / "Stripes", tmp_path / "Stripes")
    assert main(cell) == 2 and "give its place as --data-dir" in capsys.readouterr().err
    assert main([*cell, "--data-dir", str(moved)]) == 0 and "repeated exactly" in capsys.readouterr().out
    (moved / "a/down/1.png").unlink()
    assert main([*cell, "--data-dir", str(moved)]) == 2 and "not those that" in capsys.readouterr().err


@pytest.mark.ray
def test_a_search_through_tune_extends_from_python_to_what_one_process_finds(tmp_path, toy_folder, request):
    """Two sweeps in one process, so Ray starts twice; the algorithm's file reaches the workers as text."""
    (tmp_path / "mine.py").write_text(MANUAL["mine"])
    options = {
        "data_dir": str(toy_folder),
        "algorithms": f"{tmp_path}/mine.py:WorstDomain",
        "seeds": 2,
        "targets": "a",
    }
    options |= {
        "search": "optuna",
        "prune": True,
        "set": SMALL,
        "no_mlflow": True,
        "address": "local",
        "workers": 1,
    }
    code = f"from optdom.sweeps import sweep\nfor n in (2, 7): sweep(out='runs', hparams=n, **{options})"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "14 trials: 4 done" in done.stderr, done.stderr

    request.getfixturevalue("without_ray")
    sweep(out=tmp_path / "alone", hparams=7, **options)
    ours, truth = (
        [(r.spec, r.outcome) for r in Store(tmp_path / name).records()] for name in ("runs", "alone")
    )
    assert ours == truth and any(spec.prune_below for spec, _ in ours)


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (AttributeError("'SkipConnection' has no 'scale'"), TrialError),
        (SystemExit("enough"), TrialError),
        (PartnerLost("timed out"), PartnerLost),
    ],
)
def test_only_a_lost_partner_is_not_the_trials_fault(monkeypatch, error, raised):
    def fail(*job):
        raise error

    monkeypatch.setattr("ray.get", lambda data: SimpleNamespace(on_this_worker=list))
    monkeypatch.setattr(torch_trainer, "_TrainContext", lambda *given: Context())
    monkeypatch.setattr(Watch, "over", lambda *attempt: nullcontext())
    config = dict.fromkeys(("data", "training", "attempt")) | {
        "watch": Watch(),
        "spec": SimpleNamespace(id=""),
    }
    with pytest.raises(raised, match=str(error)):
        torch_trainer._on_each_worker(
            config | {"worker": SimpleNamespace(run=fail, precisions=Precisions("float32"))}
        )


@pytest.mark.ray
def test_a_trial_whose_list_of_checkpoints_is_torn_starts_again(tmp_path, without_ray):
    words = stripes_command(write_stripes(tmp_path), "erm", steps=2)
    assert main([*words, "--out", str(tmp_path / "undisturbed")]) == 0
    (truth,) = Store(tmp_path / "undisturbed").records()
    torn = f"checkpoints/{truth.spec.id}/checkpoint_manager_snapshot.json"
    Store(tmp_path / "runs").folder.write(torn, b'{"checkpoint_results": [')
    optdom(*words, "--out", tmp_path / "runs")
    assert [record.outcome for record in Store(tmp_path / "runs").records()] == [truth.outcome]


@pytest.mark.parametrize(
    ("saved", "asked", "expected"),
    [({"precision": "bfloat16"}, "auto", "bfloat16"), ({}, "auto", "unrecorded"), ({}, "float32", "float32")],
)
def test_a_trial_resumes_in_the_precision_of_its_saved_state(monkeypatch, tmp_path, saved, asked, expected):
    torch.save({"format": 1, "state": {"step": 3}, "elapsed": (1.0, 1.0)} | saved, tmp_path / "state.pt")
    folder = SimpleNamespace(as_directory=lambda: nullcontext(tmp_path))
    monkeypatch.setattr(torch_trainer.train, "get_checkpoint", lambda: folder)
    monkeypatch.setattr(torch_trainer, "get_device", lambda: "cpu")
    context = torch_trainer._TrainContext(
        asked, Training(workers=1, use_gpu=False, storage=str(tmp_path)), "trial"
    )
    assert (context.asked_precision, context.load()) == (expected, {"step": 3})
