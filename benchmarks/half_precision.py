"""Time extraction and an end-to-end step in bfloat16, beside float32, and compare the features.

    python benchmarks/half_precision.py DATASET [--backbones NAME ...] [--trained timm:NAME]

DATASET is a <domain>/<class>/<image> folder. It uses a GPU if there is one, and otherwise one core.
Times include decoding, and extraction's check of a few images in float32. It needs no Ray.
"""

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch

from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.backbones.by_name import load_backbone
from optdom.trainables.backbones.checked_encoding import cosines, encode_checked
from optdom.trainables.devices import local_device, one_thread
from optdom.trainables.precision import Arithmetic
from optdom.trainables.sources.trainable_images import ImageDomains, open_image_domains
from optdom.trainables.trials.network_run import prepare
from optdom_core.protocols.end_to_end import DEFAULT_BACKBONE, end_to_end_space
from optdom_core.tensors.products import has_bfloat16

PRECISIONS = ("float32", "bfloat16")


def extraction(name: str, paths: list[Path], device: str) -> None:
    """Print how much quicker bfloat16 extracts these images, and how near its features are."""
    backbone, seconds, features = load_backbone(name, None), [], []
    for asked in PRECISIONS:
        encode_checked(backbone, paths[:1], device, asked)
        started = time.perf_counter()
        made, precision = encode_checked(backbone, paths, device, asked)
        seconds.append(time.perf_counter() - started)
        features.append(made)
    print(
        f"{name} on {len(paths)} images: {seconds[0]:.1f} s in float32, {seconds[1]:.1f} s in {precision}: "
        f"{seconds[0] / seconds[1]:.2f}x (aim: 2.5x); least cosine {cosines(*features).min():.5f}",
        flush=True,
    )


def step_seconds(data: ImageDomains, device: str, precision: str, steps: int) -> float:
    """Return the time of one of ERM's steps, after a first that is not counted."""
    grid = Grid(experiment="end-to-end", space=end_to_end_space, algorithms=("erm",), draws=1, seeds=1)
    spec = grid.expand([data.info])[0]
    course, learner, _ = prepare(spec, data, torch.device(device), Arithmetic(precision))
    ends = []
    for batch in islice(course.batches(0), steps + 1):
        learner.step(batch)
        # Reading the losses waits for a GPU.
        learner.latest_losses()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[0]) / steps


def main() -> None:
    """Print each backbone's extraction, and then the training step."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--backbones", nargs="+", default=["clip-l"])
    parser.add_argument("--trained", default=DEFAULT_BACKBONE)
    parser.add_argument("--images", type=int, default=512)
    parser.add_argument("--steps", type=int, default=3)
    flags, device = parser.parse_args(), local_device("auto")
    if not has_bfloat16(torch.device(device)):
        print("This device has no bfloat16 instructions, so that precision is only imitated.")
    with tempfile.TemporaryDirectory() as cache, one_thread():
        (source,) = open_image_domains(
            flags.dataset, [], backbone=flags.trained, weights=None, cache=Path(cache)
        )
        data = source.load("cpu")
        for name in flags.backbones:
            extraction(name, data.paths[:: -(-len(data.paths) // flags.images)], device)
        full, half = (step_seconds(data, device, precision, flags.steps) for precision in PRECISIONS)
    print(
        f"a step of {flags.trained}: {full:.2f} s in float32, {half:.2f} s in bfloat16: "
        f"{full / half:.2f}x (aim: 1.5x)"
    )


if __name__ == "__main__":
    main()
