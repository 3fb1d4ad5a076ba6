"""Small data, made-up records, and ways to run the command line."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from optdom.analysis.results.load import load_rows
from optdom.analysis.selection.cells import compute_cells, default_rules
from optdom.analysis.tables.formats import render
from optdom.sweeps.commands.experiments import trial_kind
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.datasets.find import find_datasets
from optdom.trainables.devices import Resident
from optdom.trainables.readers.classes import Labelling
from optdom.trainables.readers.stored_features import read_stored
from optdom.trainables.trials.frozen import prepare, run_trials
from optdom.trainables.trials.worker import Worker
from optdom_core import processes
from optdom_core.protocols.frozen import frozen_space
from optdom_core.protocols.spaces import draw_from
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.examples import Examples
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.example_lists import write_examples
from optdom_core.storage.feature_copies import save_features
from optdom_core.storage.store import Store

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
SMALL = {"checkpoint_epochs": 2, "epochs": 4, "mlp_width": 16}
TOY_SWEEP = Grid(algorithms=("probe", "cad"), draws=2, seeds=2, settings=SMALL)
TOY_TRIALS = 18
TOY_FLAGS = ["--algorithms", "probe", "cad", "--hparams", "2", "--seeds", "2"]
TOY_FLAGS += ["--set", *(f"{name}={value}" for name, value in SMALL.items())]
PRINTING_ALGORITHM = """import optdom_core
class Mine(optdom_core.Algorithm):
    def forward(self, z, batch):
        print("step", batch.step)
        return super().forward(z, batch)
"""
TINY_CLIP = {
    "embed_dim": 8,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16, "patch_dropout": 0.5},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
}


def golden(name):
    return json.loads((TESTS / "golden" / name).read_text())


def toy_data(sizes=(150, 170, 190), classes=4, width=12, seed=0):
    """Overlapping Gaussian classes, shifted by domain."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes, width)) * 0.6
    labels = {"abcdef"[n]: np.sort(random.integers(classes, size=size)) for n, size in enumerate(sizes)}
    parts = [
        centres[y] + random.normal(size=width) * 0.4 + random.normal(size=(len(y), width))
        for y in labels.values()
    ]
    labelling = Labelling(tuple(f"class{n:02}" for n in range(classes)), labels)
    features = np.concatenate(parts).astype(np.float32)
    return DomainSet(
        info=labelling.info("Toy", "stored", "toy"), features=features, labels=labelling.pooled()
    )


def toy_specs(data, algorithm, *, targets=("a",), draws=1, seeds=1, **settings):
    settings = settings if algorithm == "probe" else SMALL | settings
    return Grid(algorithms=(algorithm,), draws=draws, seeds=seeds, targets=targets, settings=settings).expand(
        [data.info]
    )


def draw_hparams(dataset, backbone, algorithm, *, draw, seed):
    return draw_from(frozen_space(dataset, backbone, algorithm), draw=draw, seed=seed)


def run_trial(spec, data, context=None):
    """The record of one trial of any experiment, as a worker on the CPU runs it."""
    (record,) = Worker(trial_kind(spec.experiment).run, "cpu").run([spec], data, context)
    return record


def trained_models(specs, data):
    """The models of frozen trials after their last step, with no probing."""
    course, learner = prepare(specs, data)
    for batch in course.batches(0):
        learner.step(batch)
    return learner.models


def toy_reference(data_dir, out):
    data, store = read_stored(find_datasets(data_dir)[0], "stored"), Store(out)
    specs = TOY_SWEEP.expand([data.info])
    store.extend_plan(specs)
    save_features(store, data)
    write_examples(store, Examples(info=data.info, labels=data.labels))
    for spec in specs:
        store.write_record(*run_trials([spec], Resident(data)))
    return out


def made_up(curves, *, held_out=("a",), seed=0, draw=0, status="done", domains=("a", "b", "c"), **names):
    """A record from {step: (in accuracies, out accuracies)}."""
    names = {"dataset": "Toy", "backbone": "stored", "data": "toy", "algorithm": "cad"} | names
    spec = RunSpec(
        **names, domains=domains, held_out=held_out, seed=seed, draw=draw, hparams={"lr": draw / 10}
    )
    points = [
        Checkpoint(step=step, in_accuracy=list(i), out_accuracy=list(o)) for step, (i, o) in curves.items()
    ]
    return Record(spec=spec, status=status, checkpoints=tuple(points))


def table_of(out, format="json"):
    rows = load_rows(str(out))
    return render(compute_cells(rows, default_rules(rows)), format)


def assert_same_run(out, reference):
    """Every trial once, whole, with every number and prediction of the undisturbed run, and its table."""
    store, truth = Store(out), Store(reference)
    assert store.folder.names("records") == truth.folder.names("records")
    assert {r.spec.id: r.outcome for r in store.records()} == {r.spec.id: r.outcome for r in truth.records()}
    assert store.folder.names("failures") == store.folder.names("replaced") == []
    assert table_of(out) == table_of(reference)
    for record in truth.records():
        ours, theirs = (
            {step: kept.to_json() for step, kept in each.read_predictions(record).items()}
            for each in (store, truth)
        )
        assert ours == theirs and bool(ours) == bool(record.checkpoints and record.checkpoints[0].in_accuracy)
    assert store.folder.names("examples") == truth.folder.names("examples")


def start(*words, faults=None, env=None, prefix=(), **options):
    """The command line in a process group of its own. `faults` is described in faulty_driver.py."""
    program = [SUPPORT / "faulty_driver.py", json.dumps(faults)] if faults else ["-m", "optdom.sweeps.cli"]
    return subprocess.Popen(
        [*prefix, sys.executable, *map(str, [*program, *words])],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, code=0, timeout=400):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"timed out: {process.communicate(timeout=60)}")
    assert process.returncode == code, out + err
    assert "Traceback" not in err, err
    return out, err


def optdom(*words, code=0, timeout=400, **options):
    return finish(start(*words, **options), code, timeout)


def wait_for(condition, what, timeout=240, pause=0.1):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def record_count(out):
    return len(Store(out).folder.names("records"))


def need_model(name):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"needs {name}: run tests/fetch_models.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_family(process):
    """End a process that a test started, with its descendants."""
    processes.kill_family(process.pid)
    process.wait()


def need_isolation():
    """Tests that open ports or make networks run only where no other machine can be reached."""
    links = {name for _, name in socket.if_nameindex() if not name.startswith("optdom")}
    if os.geteuid() or links != {"lo"} or not shutil.which("ip"):
        pytest.skip(
            "needs root and iproute2, in a network namespace with loopback only; see docs/development.md"
        )
