"""Several lone trials on one GPU. The GPUs here are only counted."""

from dataclasses import replace

import pytest

from helpers import finish, start, toy_data, toy_specs, wait_for
from optdom.sweeps.cli import main
from optdom.sweeps.driver.folder_lock import live_heartbeat
from optdom.sweeps.scheduling.gpu_sharing import MOST_SHARERS, GpuSharing, gpu_fraction, sharers_that_fit
from optdom.sweeps.scheduling.job_queue import MOST_TRIES, Failure, JobQueue
from optdom.sweeps.scheduling.ray_session import Placement
from optdom_core.storage.store import Store
from without_ray import replace_ray

DATA = toy_data()
LONE = [(spec,) for spec in toy_specs(DATA, "coral", seeds=4)]
FULL = Failure("error", "mine.py, line 3: OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n...")


def sharing_queue():
    return JobQueue(LONE, GpuSharing({DATA.info.fingerprint: 8, "other": 8}))


def test_the_parts_of_a_gpu_fit_and_leave_no_room_for_one_more():
    for sharers in range(1, MOST_SHARERS + 1):
        part = round(10_000 * gpu_fraction(sharers))
        assert sharers * part <= 10_000 < (sharers + 1) * part


def test_large_features_leave_room_for_fewer_workers():
    def fitting(examples):
        data = replace(DATA, info=replace(DATA.info, sizes=(examples * 512 // DATA.width, 0, 0)))
        return sharers_that_fit(data)

    assert [fitting(examples) for examples in (9_991, 586_575, 10**7)] == [8, 2, 1]


def test_trials_that_run_out_of_memory_together_halve_the_sharing_once_and_lose_no_try():
    queue = sharing_queue()
    first, second = queue.take(), queue.take()
    assert [queue.failed(job, FULL, 8) for job in (second, first)] == [None, None]
    other = (replace(LONE[2][0], data="other"),)
    assert [queue.sharing.sharers(job) for job in (first, second, LONE[2], other)] == [1, 1, 4, 8]
    # With the whole GPU to itself, the fault is the trial's.
    records = [queue.failed(queue.take(), FULL, 1) for _ in range(MOST_TRIES["error"])]
    assert records[:-1] == [None, None] and records[-1].spec == first[0]


def test_a_second_death_gives_a_trial_the_whole_gpu_and_other_errors_do_not():
    queue, parts = sharing_queue(), []
    for failure in [Failure("error", "ValueError: no\nout of memory"), *[Failure("lost", "died")] * 2]:
        queue.failed(job := queue.take(), failure, 8)
        parts.append(queue.sharing.sharers(job))
    assert parts == [8, 8, 1]


@pytest.mark.parametrize(
    ("room", "flags", "expected"),
    [
        ({}, "--algorithms coral cad", [(12, 1)] + [(1, 8)] * 12),
        ({"cores_per_gpu": 3}, "--algorithms coral", [(1, 3)] * 12),
        ({"workers": 0, "possible_workers": 4}, "--algorithms coral", [(1, 3)] * 12),
        ({"workers": 2, "most_workers": 4}, "--algorithms coral", [(1, 2)] * 12),
        ({"workers": 2}, "--algorithms cad --search optuna", [(6, 1)] * 2),
    ],
)
def test_stacks_go_first_and_sharing_is_bounded(monkeypatch, tmp_path, toy_folder, room, flags, expected):
    usual = Placement(on_cluster=True, device="cuda", workers=1, most_workers=None, cores_per_gpu=16)
    queues = []
    replace_ray(monkeypatch, replace(usual, **room))
    monkeypatch.setattr(
        "optdom.sweeps.scheduling.tune_runner.run_jobs", lambda queue, *rest, **more: queues.append(queue)
    )
    main(f"sweep --data-dir {toy_folder} --out {tmp_path} --no-mlflow --hparams 1 --seeds 4 {flags}".split())
    (queue,) = queues
    assert [(len(job), queue.sharing.sharers(job)) for job in iter(queue.take, None)] == expected
    # The later draws of twelve studies will come one by one.
    assert "optuna" not in flags or queue.sharing.most == 6


@pytest.mark.ray
def test_a_mixed_sweep_shares_two_gpus_and_gives_one_to_a_stack_and_to_a_large_trial(tmp_path, toy_folder):
    out, hold, large = tmp_path / "runs", tmp_path / "hold", "Toy/mmd/c seed 1"
    hold.touch()
    words = ["sweep", "--data-dir", toy_folder, "--out", out, "--address", "local", "--no-mlflow"]
    words += ["--algorithms", "cad", "coral", "mmd", "--hparams", 1, "--seeds", 2, "--workers", 4]
    faults = {"logical_gpus": True, "skip_work": True, "hold": str(hold), "needs_whole_gpu": large}
    env = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}', "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    process = start(*words, faults=faults, env=env)
    wait_for(lambda: (beat := live_heartbeat(Store(out))) and len(beat.running) == 4, "four trials at once")
    hold.unlink()
    said = finish(process)[1]
    assert "with 2 GPU workers" in said and "each GPU has up to 2 workers" in said

    seen = {record.spec.name: record.provenance for record in Store(out).records()}
    assert len(seen) == 18
    assert {facts["part"] for name, facts in seen.items() if "/cad/" in name or large in name} == {1}
    shared = {(facts["gpu"], facts["pid"]) for facts in seen.values() if facts["part"] == 0.5}
    assert sorted(gpu for gpu, _ in shared) == ["0", "0", "1", "1"]
