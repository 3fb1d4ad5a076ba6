"""From shards to Table 2, and the tuned encoder as a backbone."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import safetensors.torch
import torch

from helpers import SUPPORT, run_trial, toy_data
from laion_helpers import BY_HAND, Alone, load_colours, write_imagenet, write_shards
from optdom.analysis.findings.laion import chosen, draw, tables
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.sweeps.cli import main
from optdom.sweeps.grids.laion import LaionGrid
from optdom.sweeps.laion import TRIALS
from optdom.trainables.backbones import by_name as backbone_names
from optdom.trainables.backbones.encode_images import encode_images
from optdom.trainables.backbones.tuned_file import TunedFile
from optdom.trainables.laion.source import open_laion
from optdom.trainables.sources.source import Source, reopen
from optdom.trainables.sources.tuned_features import open_tuned_sources
from optdom_core.errors import UserError
from optdom_core.protocols.laion import REPORTED, SHIFTS, draws
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.storage.local_files import cache_home
from optdom_core.storage.store import Store

SMALL = {"batch_size": 25, "epochs": 3, "lr": 0.01, "mlp_width": 16}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laion")
    write_shards(folder / "laion")
    write_imagenet(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbone_names, "_load", load_colours)
        yield folder


@pytest.fixture(scope="module")
def source(root):
    return open_laion(root, backbone="colours", weights=None, cache=cache_home(), keep_in=str(root / "kept"))


@pytest.fixture(scope="module")
def data(source):
    return source.load("cpu")


def trial(data, row, context=None, **settings):
    spec = LaionGrid(algorithms=(row,), settings=SMALL | settings).expand(data.info)[0]
    return run_trial(spec, data, context or Alone())


def encoder_of(record, folder):
    return Path(folder, "encoders", f"{record.spec.id}.safetensors")


@pytest.fixture(scope="module")
def ent(data):
    return trial(data, "ent")


def test_the_grid_is_the_papers_from_the_authors_choice_outwards():
    grids = {row: [(h["lr"], h.get("lmbda")) for h in draws(row, {})] for row in ("base", "ent")}
    assert [lr for lr, _ in grids["base"]] == [3e-3, 1e-3, 1e-2, 3e-4, 1e-4, 3e-5]
    assert grids["ent"][0] == (1e-3, 1) and len(set(grids["ent"])) == 30
    assert [hparams["lmbda"] for hparams in draws("ent", {"lr": 0.5})] == [1, 0.1, 10, 0.01, 0.001]


def test_the_table_has_the_scores_worked_by_hand(data, ent, tmp_path):
    """ObjectNet's are right only if its red border is cut off."""
    rows = group_rows(Trial(record.spec, record) for record in (trial(data, "probe"), ent))
    (table,) = tables(rows)
    probe, tuned = ([entry.mean for entry in entries] for _, _, entries in table.rows)
    by_hand = [*(BY_HAND[name] for name in REPORTED), fmean(BY_HAND[name] for name in SHIFTS)]
    assert probe[:-1] == pytest.approx([100 * accuracy for accuracy in by_hand]) and probe[-1] is None
    assert tuned[-1] == pytest.approx(ent.checkpoints[-1].metrics["model_bits"] + 48, abs=8)
    draw(rows, tmp_path)
    assert (tmp_path / "imagenet-shifts.png").stat().st_size


def test_the_head_learns_to_match_the_texts(data):
    last = trial(data, "base", epochs=20, mlp_width=64).checkpoints[-1]
    assert last.step == 79 and last.metrics["image_text"] < 0.1 * 2 * np.log(25)


@pytest.mark.parametrize("saves", [1, 2, 4])
def test_a_trial_stopped_in_mid_epoch_ends_the_same(data, ent, tmp_path, saves):
    """Epochs are 4 steps, and the state is saved after every 3."""
    context, elsewhere = Alone(stop_at=saves), replace(data, keep_in=str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        trial(elsewhere, "ent", context)
    assert trial(elsewhere, "ent", context).outcome == ent.outcome and len(context.saved) == 4
    assert encoder_of(ent, tmp_path).read_bytes() == encoder_of(ent, data.keep_in).read_bytes()


def test_the_reported_sets_change_nothing_but_their_own_scores(data, ent):
    flipped = data.features | {name: data.features[name][::-1].copy() for name in REPORTED}
    other = trial(replace(data, features=flipped, keep_in=None), "ent").checkpoints[-1].metrics
    changed = {name for name, value in ent.checkpoints[-1].metrics.items() if other[name] != value}
    assert changed and {name.partition("/")[2] for name in changed} <= set(REPORTED)


def test_a_trial_that_diverges_leaves_no_encoder(data):
    record = trial(data, "base", lr=1e30)
    assert record.status == "diverged" and not encoder_of(record, data.keep_in).exists()


def test_the_slice_alone_chooses_and_what_is_missing_is_marked(data):
    specs = LaionGrid(algorithms=("base",), draws=3, seeds=2).expand(replace(data.info, backbone="clip-l"))

    def done(spec, on_slice, reported):
        metrics = {"slice_accuracy": on_slice, "accuracy/IN": reported, "accuracy/IN-A": reported}
        point = Checkpoint(step=0, in_accuracy=[], out_accuracy=[], metrics=metrics)
        return Record(spec=spec, status="done", checkpoints=(point,))

    records = [done(specs[0], 0.5, 0.9), done(specs[1], 0.6, 0.2), done(specs[2], 0.6, 0.8)]
    records += [Record(spec=specs[3], status="diverged"), None, done(specs[5], 0.1, 0.4)]
    (row,) = group_rows(map(Trial, specs, records))
    assert {seed: record.spec.draw for seed, record in chosen(row).items()} == {0: 1, 1: 2}
    ours, *papers = (entries for _, _, entries in tables([row])[0].rows)
    assert (ours[0].mean, ours[0].error, ours[0].marks) == (30, pytest.approx(10 / 2**0.5), "!*")
    assert ours[-2].mean is None and [round(entries[-2].mean, 1) for entries in papers] == [52.6, 50.0, 51.3]


def test_a_rerun_finds_the_data_again_wherever_it_is(root, source, tmp_path):
    moved = source.whereabouts | {"data_dir": str(shutil.copytree(root, tmp_path / "moved"))}
    assert reopen(TRIALS.reopen, moved, source.info.fingerprint, cache_home()).info == source.info
    (tmp_path / "moved/imagenet-r/n01/0.png").unlink()
    with pytest.raises(UserError, match="not those that the trials ran on"):
        reopen(TRIALS.reopen, moved, source.info.fingerprint, cache_home())


def test_the_tuned_encoder_is_a_backbone_for_images_and_for_features(root, data, ent):
    path, pictures = encoder_of(ent, data.keep_in), sorted((root / "imagenet/val").glob("*/*"))
    backbone = backbone_names.load_backbone(f"tuned:{path}")
    from_images = encode_images(backbone, pictures, "cpu").features
    stored = Source.holding(replace(toy_data(), features=data.features["IN"]))
    (tuned,) = open_tuned_sources(path, None, lambda name: [stored])
    assert backbone.label == tuned.info.backbone == "colours+ent"
    assert tuned.info.fingerprint != stored.info.fingerprint
    assert np.array_equal(tuned.load("cpu").features, from_images)
    # What the probe sees is what survives compression.
    z, bottleneck = torch.from_numpy(from_images), TunedFile.read(path).encoder.bottleneck
    assert torch.equal(bottleneck.decompress(bottleneck.compress(z)), z)

    with pytest.raises(UserError, match="tuned on other weights"):
        backbone_names.load_backbone(f"tuned:{path}", weights=path)
    with pytest.raises(UserError, match=r"12 wide, and colours\+ent needs"):
        open_tuned_sources(path, None, lambda name: [Source.holding(toy_data())])[0].load("cpu")


def test_an_encoder_file_that_is_not_as_written_is_refused(data, ent, tmp_path):
    content, path = encoder_of(ent, data.keep_in).read_bytes(), tmp_path / "encoder.safetensors"
    for altered, message in [
        (content[:-1] + bytes([content[-1] ^ 1]), "checksum does not match"),
        (content[:-9], "is damaged"),
        (content.replace(b'format\\": 1', b'format\\": 2'), "has format 2"),
        (safetensors.torch.save({"weight": torch.ones(1)}), "is not an encoder"),
    ]:
        path.write_bytes(altered)
        with pytest.raises(UserError, match=message):
            TunedFile.read(path)


def test_the_command_checks_everything_before_it_runs(root, tmp_path, capsys):
    copy = shutil.copytree(root, tmp_path / "data")

    def says(code, *words):
        flags = ["--data-dir", str(copy), "--backbone", "colours", "--out", str(tmp_path / "out")]
        assert main(["laion", *flags, "--dry-run", *words]) == code
        return "".join(capsys.readouterr())

    assert "37 trials" in says(0, "--set", "batch_size=50")
    assert "5 trials" in says(0, "--preset", "reduced")
    assert "at most the shards' 100, not 16,384" in says(2)
    assert "unknown hyperparameter 'lmbda'" in says(2, "--algorithms", "base", "--set", "lmbda=1")
    write_shards(copy / "laion", width=6)
    assert "the shards are 6 wide, and colours's features are 8" in says(2)
    (copy / "imagenet-a/n02/0.png").write_text("<html>")
    assert "imagenet-a/n02/0.png" in says(2)
    shutil.rmtree(copy / "laion")
    assert "holds no image-text shards" in says(2)


@pytest.mark.ray
@pytest.mark.slow
def test_two_workers_on_ray_train_what_one_does(root, data, tmp_path):
    words = ["laion", "--data-dir", root, "--backbone", "colours", "--out", tmp_path, "--algorithms", "base"]
    words += ["--address", "local", "--no-mlflow", "--workers", "2", "--workers-per-trial", "2"]
    words += ["--set", *(f"{name}={value}" for name, value in SMALL.items())]
    command = [sys.executable, SUPPORT / "laion_helpers.py", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0 and "ImageNet and its shifts (colours)" in done.stdout, done.stderr
    (together,), alone = Store(tmp_path).records(), trial(data, "base")
    assert together.spec.id == alone.spec.id and together.provenance["workers"] == 2
    assert together.checkpoints[-1].metrics == pytest.approx(alone.checkpoints[-1].metrics, rel=1e-3)
    files = tmp_path / "encoders/base.safetensors", encoder_of(alone, data.keep_in)
    torch.testing.assert_close(*map(safetensors.torch.load_file, files), rtol=0, atol=1e-3)
