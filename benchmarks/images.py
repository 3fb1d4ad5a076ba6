"""Measure images a second in training and evaluation, beside a plain torchvision ImageFolder pipeline.

    python benchmarks/images.py DATASET [--threads 8]

DATASET is a <domain>/<class>/<image> folder. It needs no Ray.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.sources.trainable_images import open_image_domains
from optdom.trainables.training.augmentation import DOMAINBED
from optdom.trainables.training.image_inputs import ImageInputs
from optdom.trainables.training.sampling import domainbed_course
from optdom_core.protocols.end_to_end import DEFAULT_BACKBONE, end_to_end_space

SIZE = 224
AUGMENT = [
    transforms.RandomResizedCrop(SIZE, scale=(0.7, 1.0)),
    transforms.RandomHorizontalFlip(),
    transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
    transforms.RandomGrayscale(0.1),
]


def rates(images: int, work: Callable[[], object]) -> tuple[float, float]:
    """Run `work`, and return its images a second by the clock and by CPU time, child processes included."""
    started, before = time.perf_counter(), os.times()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return images / (time.perf_counter() - started), images / (sum(os.times()[:4]) - sum(before[:4]))


def main() -> None:
    """Print both pipelines' rates for training, for the first evaluation and for later ones."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--threads", type=int, default=1, help="decoding threads, and DataLoader workers")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    flags = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_num_threads(1)

    def plain(steps: list, count: int | None, batch_size: int) -> None:
        transform = transforms.Compose([*steps, transforms.ToTensor()])
        folders: ConcatDataset = ConcatDataset([ImageFolder(f, transform) for f in flags.dataset.glob("*/")])
        sampler = RandomSampler(folders, replacement=True, num_samples=count) if count else None
        options = {"num_workers": flags.threads, "pin_memory": device.type == "cuda"}
        for pixels, _ in DataLoader(folders, batch_size, sampler=sampler, **options):
            pixels.to(device, non_blocking=True)

    with tempfile.TemporaryDirectory() as cache:
        (source,) = open_image_domains(
            flags.dataset, [], backbone=flags.backbone, weights=None, cache=Path(cache)
        )
        data = source.load("cpu")
        grid = Grid(
            experiment="end-to-end",
            space=end_to_end_space,
            algorithms=("erm",),
            draws=1,
            seeds=1,
            settings={"steps": flags.steps},
        )
        spec = grid.expand([data.info])[0]
        inputs = ImageInputs(data, SIZE, device, flags.threads)
        course = domainbed_course(spec, data, inputs, DOMAINBED)
        batch_size = int(spec.hparams["batch_size"]) * len(spec.sources)
        drawn, everything = flags.steps * batch_size, len(data.labels)

        def evaluate() -> None:
            inputs.map(lambda pixels: pixels[:, 0, 0, 0])

        plain_evaluation = rates(everything, lambda: plain([transforms.Resize((SIZE, SIZE))], None, 64))
        cases = {
            "training": (
                rates(drawn, lambda: sum(1 for _ in course.batches(0))),
                rates(drawn, lambda: plain(AUGMENT, drawn, batch_size)),
            ),
            "first evaluation": (rates(everything, evaluate), plain_evaluation),
            "later evaluations": (rates(everything, evaluate), plain_evaluation),
        }
        print(f"On {device}, with {flags.threads} decoding threads. Images a second (a second of CPU time):")
        for name, (ours, theirs) in cases.items():
            print(
                f"{name}: optdom {ours[0]:.0f} ({ours[1]:.0f}), "
                f"torchvision {theirs[0]:.0f} ({theirs[1]:.0f}), "
                f"ratio {ours[0] / theirs[0]:.2f} ({ours[1] / theirs[1]:.2f})"
            )


if __name__ == "__main__":
    main()
