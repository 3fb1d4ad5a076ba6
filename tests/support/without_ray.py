"""A stand-in for Ray that runs a sweep's queue in this process, for tests of everything around it."""

from contextlib import nullcontext

import numpy as np

from optdom.sweeps.scheduling.ray_session import Placement
from optdom.trainables.backbones.encode_images import encode_images
from optdom.trainables.backbones.text_encoder import TextEncoder

ONE_CORE = Placement(on_cluster=False, device="cpu", workers=1, most_workers=None)


def _run_jobs(queue, datasets, placement, *, worker, save, **for_ray):
    while job := queue.take():
        records = worker.run(job, datasets[job[0].data])
        queue.succeeded()
        for record in records:
            save(record)


def _extract_features(name, shards, backbone, cache, device):
    if isinstance(backbone, TextEncoder):
        return np.concatenate([backbone.encode(shard.texts, device) for shard in shards])
    return np.concatenate([encode_images(backbone, shard.paths, device).features for shard in shards])


def replace_ray(monkeypatch, placement=ONE_CORE):
    for module in ("driver.sweep", "driver.rerun_cell"):
        monkeypatch.setattr(f"optdom.sweeps.{module}.ray_session", lambda compute: nullcontext(placement))
    monkeypatch.setattr("ray.put", lambda data: data)
    monkeypatch.setattr("optdom.sweeps.scheduling.tune_runner.run_jobs", _run_jobs)
    monkeypatch.setattr("optdom.trainables.sources.extraction.extract_features", _extract_features)
