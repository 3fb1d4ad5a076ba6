"""One trial's two workers, as forked processes with no Ray."""

import multiprocessing
import os

import torch


def _as_one_of_two(rank, function, data, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(function(data), folder / f"{rank}.pt")


def on_two_workers(function, data, folder):
    """What `function(data)` returns on each of them."""
    fork = multiprocessing.get_context("fork")
    workers = [
        fork.Process(target=_as_one_of_two, args=(rank, function, data, folder), daemon=True)
        for rank in (0, 1)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(200)
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]
