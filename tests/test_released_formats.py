"""What an earlier release stored still opens, and its trials keep their ids.

The folders in `formats/` are never regenerated: a later format adds one beside them.
"""

import json
import shutil

import pytest
import torch

from export_helpers import predictions
from helpers import TESTS, run_trial
from laion_helpers import load_colours
from optdom.sweeps.cli import main
from optdom.sweeps.commands.experiments import trial_kind
from optdom.sweeps.driver.rerun_cell import trial_data
from optdom.trainables.backbones import by_name as backbone_names
from optdom.trainables.backbones.tuned_file import TunedFile
from optdom.trainables.on_ray.torch_trainer import read_state
from optdom_core.plugins import Plugin
from optdom_core.schema.records import Record
from optdom_core.storage.store import Store
from own_code import edit, run
from small_grids import GRIDS, command, write_data
from small_network import CASES, small_problem, small_spec
from tiny_images import Remembering
from without_ray import replace_ray

FIXTURES = TESTS / "formats/trials-1"


def fixture(name):
    return json.loads((FIXTURES / name).read_text())


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The output folder of each small grid, run by today's code."""
    folder, out = write_data(tmp_path_factory.mktemp("data")), tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        replace_ray(patch)
        patch.setattr(backbone_names, "_load", load_colours)
        assert [main(command(grid, folder, out / grid)) for grid in GRIDS] == [0] * len(GRIDS)
        yield {grid: Store(out / grid) for grid in GRIDS}


@pytest.mark.parametrize("grid", GRIDS)
def test_the_same_command_names_the_same_trials(stores, grid):
    assert sorted(record.spec.id for record in stores[grid].records()) == fixture("ids.json")[grid]


@pytest.mark.parametrize("experiment", ["bridge", "laion"])
def test_a_trial_resumes_from_each_layout_of_running_state(stores, experiment):
    then = Record.from_json(fixture(f"{experiment}-record.json"))
    data = trial_data(stores[experiment], then.spec, trial_kind(experiment))
    state = read_state(FIXTURES / f"{experiment}-state.pt")
    fresh, resumed = Remembering(), Remembering(state["state"])
    _, now = (run_trial(then.spec, data, context) for context in (fresh, resumed))
    # The fixture is the trial's first saved state, so that one is not saved again.
    assert len(resumed.saved) == len(fresh.saved) - 1
    assert fresh.saved[0].keys() == state["state"].keys()
    for old, new in zip(then.checkpoints, now.checkpoints, strict=True):
        assert (new.step, new.metrics) == (old.step, pytest.approx(old.metrics, rel=1e-3))


def test_a_tuned_encoder_gives_what_it_gave():
    tuned, then = TunedFile.read(FIXTURES / "tuned.safetensors"), fixture("tuned.json")
    assert (tuned.label, tuned.fingerprint) == (then["label"], then["fingerprint"])
    torch.testing.assert_close(tuned.encoder(torch.eye(8)), torch.tensor(then["of_identity"]))


OWN_CODE = TESTS / "formats/own-code-1"
ONE_TRIAL = ["--data-dir", TESTS / "formats/1/features", "--hparams", 1, "--seeds", 1, "--targets", "a"]


def test_a_row_that_is_known_by_its_files_text_outlives_a_new_comment(capsys, files, without_ray):
    runs = shutil.copytree(OWN_CODE / "by-text", files / "runs")
    (copy,) = runs.glob("code/*.py")
    (files / "mine.py").write_text("# A remark.\n" + copy.read_text())
    sweep = ["sweep", *ONE_TRIAL, "--algorithms", "mine.py:WorstDomain", "--set", "epochs=2", "mlp_width=4"]
    assert "1 done, 0 to run" in run(capsys, *sweep, "--no-mlflow").err
    assert "1 done, 1 to run" in run(capsys, *sweep, "--no-mlflow", "--seeds", 2).err
    assert {record.spec.algorithm_code for record in Store(runs).records()} == {copy.stem}
    edit(files / "mine.py", "losses.max()}", "losses.min()}")
    assert "0 done, 1 to run" in run(capsys, *sweep, "--no-mlflow").err


def test_a_copy_with_its_package_names_the_same_trial_and_resumes_from_its_objects(capsys, tmp_path):
    runs = shutil.copytree(OWN_CODE / "by-meaning", tmp_path / "runs")
    (copy,), (then,) = runs.glob("code/*.py"), Store(runs).records()
    settings = "--set", "steps=8", "checkpoint_steps=3", "mlp_width=4"
    plan = run(
        capsys, "sweep", *ONE_TRIAL, "--algorithms", f"{copy}:Calm", *settings, "--out", runs, "--dry-run"
    )
    assert "1 done, 0 to run" in plan.out and Plugin.read(f"{copy}:Calm").code == copy.stem
    data = trial_data(Store(runs), then.spec, trial_kind("frozen"))
    now = run_trial(then.spec, data, Remembering(read_state(OWN_CODE / "calm-state.pt")["state"]))
    assert now.provenance["resumed_at"] == 4
    assert now.checkpoints[-1].metrics == pytest.approx(then.checkpoints[-1].metrics, rel=1e-4)


METHODS = TESTS / "formats/methods-3"
EXPECTED = json.loads((METHODS / "expected.json").read_text())


@pytest.mark.parametrize("model", ["ensemble", "tower", "auto"])
def test_models_of_format_3_still_predict_the_same(model, capsys):
    inputs = METHODS / "features.npz" if model == "auto" else TESTS / "formats/model-1/images"
    found = predictions(capsys, METHODS / f"{model}.safetensors", inputs)
    classes, margins = zip(*EXPECTED[model], strict=True)
    assert tuple(line["class"] for line in found) == classes
    assert [float(line["margin"]) for line in found] == pytest.approx(margins, abs=2e-3)


def test_the_leading_rows_keep_their_ids_and_resume_from_their_saved_states(tmp_path):
    data = small_problem(tmp_path)
    specs = {name: small_spec(data, row, **settings) for name, (row, settings) in CASES.items()}
    assert {name: spec.id for name, spec in specs.items()} == EXPECTED["ids"]
    stages = {path.stem: read_state(path)["state"] for path in METHODS.glob("stages/*.pt")}
    for name in ("swad", "diwa-restricted"):
        fresh, resumed = Remembering(), Remembering(read_state(METHODS / f"{name}-state.pt")["state"], stages)
        undisturbed, now = (run_trial(specs[name], data, each).checkpoints[0] for each in (fresh, resumed))
        assert len(resumed.saved) < len(fresh.saved) - 5 and now.metrics == pytest.approx(
            undisturbed.metrics, rel=1e-3
        )
