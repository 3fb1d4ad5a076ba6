"""The parts of `gpu_check.py` that hold a device's results to those of the CPU in float32."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from common import synthetic
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.devices import Resident, one_thread
from optdom.trainables.precision import for_extraction
from optdom.trainables.training.context import Context
from optdom.trainables.trials import frozen
from optdom_core.probes.auto.blend import fit_auto_probe
from optdom_core.probes.linear import ProbeData, fit_logistic_probe, fit_svm_probes
from optdom_core.protocols.end_to_end import end_to_end_space
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec, Value

Findings = Iterator[dict[str, Any]]
# These are how far a trial's mean loss may move, as a share of it. Rounding has a few steps in which to grow.
_LOSS_GAPS = {"float32": 0.005, "bfloat16": 0.02, "float16": 0.02}
# On so few examples, rounding can tip the probe to another C, which moves the accuracy by a few points.
_ACCURACY_GAP = 0.08


def _checked(name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return one finding. An error is a finding too, so that the part's other checks still run."""
    try:
        return {name: measure()}
    except Exception as error:
        return {name: {"holds": False, "error": repr(error)[:1000]}}


def _compare(run: Callable[[], Sequence[Record]], expected: Sequence[Record]) -> dict[str, Any]:
    records = run()
    pairs = [
        points
        for ours, theirs in zip(records, expected, strict=True)
        for points in zip(ours.checkpoints, theirs.checkpoints, strict=True)
    ]
    loss = np.max([abs(a.metrics["cross_entropy"] / b.metrics["cross_entropy"] - 1) for a, b in pairs])
    accuracy = np.max([abs(np.mean(a.in_accuracy) - np.mean(b.in_accuracy)) for a, b in pairs])
    precision = records[0].precision
    holds = bool(loss < _LOSS_GAPS[precision] and accuracy < _ACCURACY_GAP)
    losses = [point.metrics["cross_entropy"] for point in records[0].checkpoints]
    return {
        "holds": holds,
        "precision": precision,
        "loss_gap": loss,
        "accuracy_gap": accuracy,
        "losses": losses,
    }


def _short_trials(data: DomainSet, row: str, count: int) -> list[RunSpec]:
    settings: dict[str, Value] = {"epochs": 4, "checkpoint_epochs": 2, "mlp_width": 64, "batch_size": 32}
    # At this rate the loss falls by more than the gaps allowed, so a wrong gradient would show.
    fast = {"lr": 0.01}
    grid = Grid(algorithms=(row,), draws=count, seeds=1, targets=("domain0",), settings=settings | fast)
    return grid.expand([data.info])


def _frozen_rows(device: str, rows: dict[str, int], run: Callable[..., list[Record]]) -> Findings:
    """Compare each row's trials, run together on the device, with each of them alone on the CPU."""
    data = synthetic("Toy", (240, 200, 280, 260), 5, 32)
    for row, count in rows.items():
        if row == "ent" and not find_spec("compressai"):
            yield {row: "left out, since compressai is not installed"}
            continue
        specs = _short_trials(data, row, count)
        alone = [frozen.run([spec], data, Context(precision="float32"))[0] for spec in specs]
        for precision in ("float32", "bfloat16"):
            yield _checked(
                f"{row} in {precision}", partial(_compare, partial(run, specs, data, precision), alone)
            )


def stacks(device: str, small: bool) -> Findings:
    """Check the rows that stack, and those that train alone."""
    stacked = ["cad", "ent"] if small else ["base", "cad", "cad-unconditional", "ent", "mi"]
    lone = (
        ["coral"] if small else ["erm", "irm", "groupdro", "mixup", "coral", "mmd", "dann", "cdann", "vrex"]
    )

    def run(specs: list[RunSpec], data: DomainSet, precision: str) -> list[Record]:
        return frozen.run(specs, data, Context(device, precision=precision))

    return _frozen_rows(device, dict.fromkeys(stacked, 3) | dict.fromkeys(lone, 1), run)


def cuda_graphs(device: str, small: bool) -> Findings:
    """Check the stacks again, with their steps replayed from a graph."""

    def run(specs: list[RunSpec], data: DomainSet, precision: str) -> list[Record]:
        return frozen.run_trials(specs, Resident(data, device), cuda_graphs=True, precision=precision)

    if device != "cuda":
        return iter([{"skipped": "a CPU has no CUDA graphs"}])
    return _frozen_rows(device, dict.fromkeys(["base", "cad", "cad-unconditional", "mi", "ent"], 3), run)


def probes(device: str, small: bool) -> Findings:
    """Check probes that are fitted together on the device against each alone on the CPU."""

    def problems(data: DomainSet, place: str) -> list[ProbeData]:
        held, rows = Resident(data, place), torch.arange(len(data.labels), device=place)
        return [
            ProbeData(z=held.features, labels=held.labels, train=rows[rows % n > 0], validation=rows[::n])
            for n in (3, 4, 5)
        ]

    def compare(data: DomainSet, fit: Callable[[list[ProbeData]], list[Any]]) -> dict[str, Any]:
        there, here = problems(data, device), problems(data, "cpu")
        with one_thread():
            pairs = list(zip(fit(there), [fit([each])[0] for each in here], strict=True))
        same = [(a.predict(there[0].z).cpu() == b.predict(here[0].z)).float().mean() for a, b in pairs]
        # Two values of C can tie but for one example, so the choice is reported and the predictions decide.
        choices = sum(a.chosen == b.chosen for a, b in pairs)
        return {
            "holds": float(min(same)) > 0.98,
            "same_predictions": float(min(same)),
            "same_choice": choices,
        }

    def logistic(each: list[ProbeData]) -> list[Any]:
        return [fit_logistic_probe(problem, 7, seed=0) for problem in each]

    def auto(each: list[ProbeData]) -> list[Any]:
        domains = torch.arange(len(each[0].z), device=each[0].z.device) // 200
        return [fit_auto_probe(problem, domains, 7, lambda part: logistic([part])[0]) for problem in each]

    shapes = [(300, 16)] if small else [(4000, 256), (500, 1024), (100, 5000)]
    for count, width in shapes:
        data = synthetic("Toy", (count,), 7, width)
        yield _checked(
            f"SVM on {count} x {width}", partial(compare, data, partial(fit_svm_probes, classes=7))
        )
    yield _checked("logistic", partial(compare, synthetic("Toy", (600,), 7, 16), logistic))
    yield _checked("auto", partial(compare, synthetic("Toy", (600,), 7, 16), auto))


def _write_images(folder: Path, each: int) -> list[Path]:
    """Write smooth random pictures in four domains and two classes."""
    random, paths = np.random.default_rng(0), []
    for number in range(8 * each):
        paths.append(folder / "Blots" / f"domain{number % 4}" / "xy"[number // 4 % 2] / f"{number}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((96, 96)).save(paths[-1])
    return paths


def _untrained(name: str, folder: Path) -> Path:
    """Write seeded random weights for one of timm's networks, and return their file."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), path := folder / f"{name}.safetensors")
    return path


def end_to_end(device: str, small: bool) -> Findings:
    """Check a few steps on images, with their augmentation and evaluation."""
    from optdom.trainables.backbones.by_name import load_backbone
    from optdom.trainables.datasets.image_set import ImageSet
    from optdom.trainables.readers.classes import Labelling
    from optdom.trainables.sources.trainable_images import ImageDomains, ImageEncoder
    from optdom.trainables.trials.end_to_end import run

    name = "test_resnet" if small else "resnet18"
    with tempfile.TemporaryDirectory() as scratch, one_thread():
        folder = Path(scratch)
        files = _write_images(folder, 5)
        paths = {f"domain{number}": files[number::4] for number in range(4)}
        labelling = Labelling(("x", "y"), dict.fromkeys(paths, np.arange(10) % 2))
        network = load_backbone(f"timm:{name}", _untrained(name, folder))
        data = ImageDomains(
            info=labelling.info("Blots", network.label, "blots"),
            labels=labelling.pooled(),
            images=ImageSet(labelling, paths, {key: list(map(str, own)) for key, own in paths.items()}),
            pretrained=ImageEncoder(network.model, network.recipe["mean"], network.recipe["std"]),
            cache=folder / "cache",
        )
        settings: dict[str, Value] = {"batch_size": 4, "image_size": 64, "steps": 3, "checkpoint_steps": 1}
        grid = partial(Grid, experiment="end-to-end", space=end_to_end_space, draws=1, seeds=1)
        for row in ("cad",) if small else ("erm", "cad", "coral", "fishr", "sagm", "miro+swad", "erm++"):
            specs = grid(algorithms=(row,), settings=settings | {"lr": 1e-3}).expand([data.info])[:1]
            expected = run(specs, data, Context(precision="float32"))
            for precision in ("float32", "bfloat16", "auto"):
                trial = partial(run, specs, data, Context(device, precision=precision))
                # An untrained network's predictions are near ties, so only its losses are compared.
                yield _checked(f"{row} in {precision}", partial(_compare_losses, trial, expected))


def _compare_losses(run: Callable[[], Sequence[Record]], expected: Sequence[Record]) -> dict[str, Any]:
    found = _compare(run, expected)
    return found | {"holds": bool(found["loss_gap"] < _LOSS_GAPS[found["precision"]])}


def extraction(device: str, small: bool) -> Findings:
    """Check the features of a convolutional network and of a transformer."""
    from optdom.trainables.backbones.by_name import load_backbone
    from optdom.trainables.backbones.checked_encoding import LEAST_COSINE, cosines, encode_checked

    def compare(backbone: Any, paths: list[Path], expected: np.ndarray, asked: str) -> dict[str, Any]:
        features, precision = encode_checked(backbone, paths, device, wanted := for_extraction(asked, device))
        least = cosines(features, expected).min()
        holds = bool(least > LEAST_COSINE and precision == wanted)
        return {"holds": holds, "precision": precision, "least_cosine": least}

    with tempfile.TemporaryDirectory() as scratch, one_thread():
        paths = _write_images(Path(scratch), 1 if small else 9)
        for name in ("test_vit",) if small else ("resnet18", "vit_tiny_patch16_224"):
            backbone = load_backbone(f"timm:{name}", _untrained(name, Path(scratch)))
            expected, _ = encode_checked(backbone, paths, "cpu", "float32")
            for asked in ("float32", "bfloat16", "auto"):
                yield _checked(f"{name} in {asked}", partial(compare, backbone, paths, expected, asked))
