"""Time one default CAD trial on one core in each precision, beside the plain baseline.

    python benchmarks/trial.py FEATURES

FEATURES holds PACS as stored features. Times are the process's CPU seconds on one thread.
It takes about 20 minutes, or 5 with --no-baseline, and needs no Ray.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from baseline import BaselineTrial, baseline_trial
from common import default_trial, load_pacs, synthetic
from optdom.trainables.devices import Resident, one_thread
from optdom.trainables.trials.frozen import prepare, run_trials
from optdom.trainables.trials.frozen_probes import Prober
from optdom_core.probes.linear import ProbeData, fit_svm_probes
from optdom_core.probes.svm import C_VALUES, fit_svm_path
from optdom_core.protocols.frozen import Schedule
from optdom_core.schema.records import UNRECORDED
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.products import has_bfloat16


def timed(work: Callable[[], object]) -> float:
    """Run `work`, and return the CPU seconds that it took."""
    started = time.process_time()
    work()
    return time.process_time() - started


def train(spec: RunSpec, data: Resident, steps: int | None = None) -> None:
    """Run the trial's training steps, or the first `steps` of them, without its probes."""
    course, learner = prepare([spec], data)
    for batch in islice(course.batches(0), steps):
        learner.step(batch)


def bare_multiplications(spec: RunSpec, data: Resident) -> None:
    """Do only the head's matrix products for every step: two forwards and three backwards."""
    rows, hidden = int(spec.hparams["batch_size"]) * len(spec.sources), int(spec.hparams["mlp_width"])
    width = data.features.shape[1]
    x, h = torch.randn(rows, width), torch.randn(rows, hidden)
    expand, project = torch.randn(hidden, width), torch.randn(width, hidden)
    for _ in range(Schedule.of(spec.hparams, data.domains.info.sizes).steps):
        for left, right in ((x, expand.T), (h, project.T), (x, project), (x.T, h), (h.T, x)):
            torch.mm(left, right)


def objective(weights: np.ndarray, c: float, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return LinearSVC's objective for each class. The last column of `weights` is the bias."""
    signs = np.where(labels[:, None] == np.arange(len(weights)), 1.0, -1.0)
    hinge = np.maximum(0, 1 - signs * (z @ weights[:, :-1].T + weights[:, -1]))
    return (weights**2).sum(1) / 2 + c * (hinge**2).sum(0)


def compare_probes(baseline: BaselineTrial, data: Resident) -> None:
    """Fit our solver on the baseline's representations, and print how it compares with LinearSVC."""
    excess, agreement, same_c, seconds = [], [], 0, 0.0
    rows, validation = torch.from_numpy(baseline.train), torch.from_numpy(baseline.validation)
    for probed in baseline.checkpoints:
        z = torch.from_numpy(probed.z)
        started = time.process_time()
        (probe,) = fit_svm_probes(
            [ProbeData(z=z, labels=data.labels, train=rows, validation=validation)], data.classes
        )
        seconds += time.process_time() - started
        chosen = C_VALUES.index(probe.chosen["probe_c"])
        same_c += chosen == probed.best
        agreement.append(np.mean(probe.predict(z).numpy() == probed.models[chosen].predict(probed.z)))
        path = fit_svm_path([z[rows]], [data.labels[rows]], data.classes)[0].numpy()
        problem = probed.z[baseline.train], data.domains.labels[baseline.train]
        for c, ours, model in zip(C_VALUES, path, probed.models, strict=True):
            theirs = np.hstack([model.coef_, model.intercept_[:, None]])
            excess.append(np.max(objective(ours, c, *problem) / objective(theirs, c, *problem) - 1))
    theirs_seconds = baseline.probe_cpu_seconds
    print(f"probes: LinearSVC {theirs_seconds:.0f} s, ours {seconds:.1f} s: {theirs_seconds / seconds:.0f}x")
    print(
        f"objective over LinearSVC's, worst class, C and checkpoint: {max(excess):+.1e} (aim: at most 1e-3)"
    )
    print(f"predictions that agree at our chosen C, worst checkpoint: {min(agreement):.2%} (aim: 99.5%)")
    print(f"the same C is chosen at {same_c} of {len(agreement)} checkpoints")


def own_checkpoints(spec: RunSpec, data: Resident) -> list[ProbeData]:
    """Train the trial, and return what its probe gets at each checkpoint."""
    course, learner = prepare([spec], data)
    prober, found = Prober([spec], data, learner.models), []
    for step, batch in enumerate(course.batches(0)):
        learner.step(batch)
        if step in course.checkpoints:
            with learner.evaluating():
                found.append(prober.probe_data(0))
    return list(filter(None, found))


def compare_solvers(name: str, problems: list[ProbeData], classes: int) -> None:
    """Fit each probe with the SVM's shortcuts and without, by turns, and print how the two compare."""
    seconds, same_c, agreement = {True: 0.0, False: 0.0}, 0, []
    for problem in problems:
        probes = []
        for shortcuts in seconds:
            started = time.process_time()
            probes += fit_svm_probes([problem], classes, shortcuts=shortcuts)
            seconds[shortcuts] += time.process_time() - started
        quick, plain = probes
        same_c += quick.chosen == plain.chosen
        agreement.append(float((quick.predict(problem.z) == plain.predict(problem.z)).float().mean()))
    print(
        f"{name}: {seconds[True]:.1f} s, against {seconds[False]:.1f} s by plain Newton steps: "
        f"{seconds[True] / seconds[False]:.2f}x; the same C in {same_c} of {len(problems)}, "
        f"and at least {min(agreement):.2%} of predictions the same",
        flush=True,
    )


def wide_problem() -> ProbeData:
    """Return 2,000 examples to fit, which are 2,048 wide and in 30 classes, and 500 to validate on."""
    data = Resident(synthetic("Wide", [500] * 5, 30, 2048))
    train, validation = torch.arange(2500).tensor_split([2000])
    return ProbeData(z=data.features, labels=data.labels, train=train, validation=validation)


def main() -> None:
    """Print the times of the training loop, the probes and the whole trial, each beside its baseline."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=Path)
    parser.add_argument("--target", default="art_painting")
    parser.add_argument("--no-baseline", action="store_true")
    arguments = parser.parse_args()
    data = Resident(load_pacs(arguments.features))
    spec = default_trial(data.domains.info, arguments.target)
    with one_thread():
        train(spec, data, steps=100)  # Pays for torch's lazy imports.
        bare = timed(lambda: bare_multiplications(spec, data))
        loop = timed(lambda: train(spec, data))
        print(f"training loop {loop:.1f} s, bare multiplications {bare:.1f} s: {loop / bare:.2f}x (aim: 2x)")
        compare_solvers("the trial's SVM paths", own_checkpoints(spec, data), data.classes)
        compare_solvers("a wide probe", [wide_problem()], 30)
    if not has_bfloat16(data.device):
        print("This processor has no bfloat16 instructions, so that precision is only imitated.")
    ours = {
        precision: timed(partial(run_trials, [spec], data, precision=precision))
        for precision in (UNRECORDED, "float32", "bfloat16")
    }
    print("whole trial:", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in ours.items()), flush=True)
    if arguments.no_baseline:
        return
    with one_thread():
        started = time.process_time()
        baseline = baseline_trial(spec, data.domains)
        plain = time.process_time() - started
        ratios = ", ".join(f"{name} {plain / seconds:.1f}x" for name, seconds in ours.items())
        print(f"baseline {plain:.0f} s: {ratios} (aims: 30x in float32, and 55x in bfloat16)")
        compare_probes(baseline, data)


if __name__ == "__main__":
    main()
