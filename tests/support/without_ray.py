"""A stand-in for Ray that runs a sweep's queue in this process, for tests of everything around it."""

from contextlib import nullcontext

from optdom.sweeps.scheduling.ray_session import Placement

ONE_CORE = Placement(on_cluster=False, device="cpu", workers=1, most_workers=None)


def _run_jobs(queue, datasets, placement, *, worker, save, **for_ray):
    while job := queue.take():
        records = worker.run(job, datasets[job[0].data])
        queue.succeeded()
        for record in records:
            save(record)


def replace_ray(monkeypatch, placement=ONE_CORE):
    for module in ("driver.sweep", "driver.rerun_cell"):
        monkeypatch.setattr(f"optdom.sweeps.{module}.ray_session", lambda compute: nullcontext(placement))
    monkeypatch.setattr("ray.put", lambda data: data)
    monkeypatch.setattr("optdom.sweeps.scheduling.tune_runner.run_jobs", _run_jobs)
