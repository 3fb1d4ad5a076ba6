"""Measure what it costs to start: the bare demo, and each end-to-end trial after a sweep's first.

    python benchmarks/start_up.py [--beside OTHER_CHECKOUT]

The demo is timed from outside, with a new folder and cache, and compared with its trials' own CPU time. A
trial's start is the CPU time of all the sweep's processes from one record to the next, less the trial's own.
With --beside, the two checkouts take turns, so that a busy spell slows both alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import timm
from PIL import Image
from safetensors.torch import save_file

from optdom_core.storage.store import Store

TRIALS = 3
Figures = dict[str, float]


def start(checkout: Path, folder: Path, *arguments: object) -> subprocess.Popen[bytes]:
    """Start Python in the folder, with the checkout's packages before any that are installed."""
    code = folder / "code"
    (code / "optdom").mkdir(parents=True)
    (code / "optdom/__init__.py").touch()
    for package in ("optdom_core", "optdom/analysis", "optdom/sweeps", "optdom/trainables"):
        (code / package).symlink_to(checkout / Path(package).name)
    usual = {name: value for name, value in os.environ.items() if not name.startswith(("OPTDOM_", "MLFLOW_"))}
    own = {"PYTHONPATH": str(code), "OPTDOM_CACHE": str(folder / "cache"), "RAY_ADDRESS": "local"}
    with (folder / "log").open("w") as log:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=folder, env=usual | own, stdout=log, stderr=log)


def own_seconds(process: subprocess.Popen[bytes], folder: Path, out: str) -> list[float]:
    """Wait for the sweep to end, and return its trials' CPU times in the order in which they ended."""
    if process.wait():
        sys.exit((folder / "log").read_text())
    facts = [record.provenance for record in Store(folder / out).records()]
    return [each["cpu_seconds"] for each in sorted(facts, key=lambda each: each["finished"])]


def demo(checkout: Path, folder: Path) -> Figures:
    """Return the demo's seconds, and those that its trials alone would take on all the cores."""
    started = time.perf_counter()
    process = start(checkout, folder, checkout / "sweeps/domainbed.py")
    process.wait()
    wall = time.perf_counter() - started
    bare = sum(own_seconds(process, folder, "runs/demo")) / (os.cpu_count() or 1)
    return {"The demo, seconds": wall, "  its trials alone": bare, "  all else": wall - bare}


def write_images(folder: Path) -> None:
    """Write a few random images, and the weights of a tiny network."""
    random = np.random.default_rng(0)
    for number in range(48):
        path = folder / "Noise" / "abcd"[number % 4] / "xy"[number // 4 % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(20, 20, 3), dtype=np.uint8)).save(path)
    save_file(timm.create_model("test_resnet").state_dict(), folder / "weights.safetensors")


def trial_start(checkout: Path, folder: Path) -> Figures:
    """Return the core-seconds that a trial costs beyond its own work, in a sweep that runs one at a time."""
    write_images(folder)
    words = "-m optdom.sweeps.cli end-to-end --data-dir Noise --backbone timm:test_resnet --out runs "
    words += f"--weights weights.safetensors --algorithms erm --hparams 1 --seeds {TRIALS} --targets a "
    words += "--device cpu --workers 1 --no-mlflow --set batch_size=4 image_size=16 steps=2"
    process = start(checkout, folder, *words.split())
    driver, used, totals = psutil.Process(process.pid), dict[psutil.Process, float](), list[float]()
    while process.poll() is None:
        # A process that has ended keeps the figure of the last look at it.
        for each in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.Error):
                used[each] = sum(each.cpu_times()[:2])
        totals += [sum(used.values())] * (len(list(folder.glob("runs/records/*.json"))) - len(totals))
        time.sleep(0.1)
    _, *later = own_seconds(process, folder, "runs")
    return {"An end-to-end trial's start, core-seconds": (totals[-1] - totals[0] - sum(later)) / len(later)}


def main() -> None:
    """Print the median of each figure, and its ratio to the other checkout's."""
    measures = {"demo": demo, "trial": trial_start}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beside", type=Path, metavar="OTHER_CHECKOUT")
    parser.add_argument("--only", choices=measures)
    parser.add_argument("--runs", type=int, default=3)
    flags = parser.parse_args()
    checkouts = [path.resolve() for path in (Path(__file__).resolve().parents[1], flags.beside) if path]
    for measure in [measures[flags.only]] if flags.only else measures.values():
        runs: list[list[Figures]] = [[] for _ in checkouts]
        for _ in range(flags.runs):
            for checkout, own in zip(checkouts, runs, strict=True):
                with tempfile.TemporaryDirectory() as scratch:
                    own.append(measure(checkout, Path(scratch)))
        for name in runs[0][0]:
            ours, *others = (median(run[name] for run in own) for own in runs)
            beside = "".join(f", against {other:.1f}: {ours / other:.2f} times" for other in others)
            print(f"{name}: {ours:.1f}{beside}")


if __name__ == "__main__":
    main()
