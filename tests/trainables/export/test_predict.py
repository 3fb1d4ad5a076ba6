"""From a sweep on images to a file, and from that file and the images to the recorded accuracy."""

import copy
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from export_helpers import (
    command,
    image_features,
    predictions,
    sweep_end_to_end,
    sweep_features,
    sweep_images,
    write_pictures,
)
from helpers import TESTS, TINY_CLIP
from optdom.analysis.results.load import load_rows
from optdom.analysis.selection.rules import select
from optdom.trainables.backbones.by_name import load_backbone
from optdom.trainables.export.model_file import ModelFile
from optdom.trainables.export.packed_backbone import pack_backbone, sample_features
from optdom_core.errors import UserError
from optdom_core.schema.seeding import split_domain

FIXTURES = TESTS / "formats" / "model-1"
_TOWER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
_VISION = _TOWER | {"image_size": 32, "patch_size": 16}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("data") / "Colours")


def timm_weights(name, path):
    save_file(timm.create_model(name).state_dict(), path)
    return path


def clip_weights(folder, name="tiny-clip", config=TINY_CLIP):
    (folder / f"{name}.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / f"{name}.json")
    save_file(open_clip.create_model(name).state_dict(), folder / "weights.safetensors")
    return folder / "weights.safetensors"


def transformers_folder(kind, folder):
    if kind == "vit":
        # A classifier's checkpoint, which has no pooler.
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**_VISION))
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        text = _TOWER | {"vocab_size": 9}
        model = transformers.CLIPModel(
            transformers.CLIPConfig(text_config=text, vision_config=_VISION, projection_dim=8)
        )
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 36}, crop_size=32)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def export(capsys, runs, algorithm, *flags, code=0):
    words = "export", runs, "--algorithm", algorithm, "--target", "a", "--out", runs / "model", *flags
    return command(capsys, *words, code=code)


def assert_repeats(capsys, runs, algorithm, pictures, *flags):
    lines = predictions(capsys, runs / "model", pictures / "a", *flags)
    correct = np.array([Path(line["path"]).parent.name == line["class"] for line in lines])
    row = next(row for row in load_rows(str(runs)) if row.key.algorithm == algorithm)
    inside, _ = split_domain(len(lines), domain=0, seed=0)
    assert correct[inside].mean() == select(row, "source", "a", 0, row.draws).accuracy
    # A model that always says the same would repeat its accuracy with any backbone.
    assert algorithm == "zero-shot" or len({line["class"] for line in lines}) > 1


def test_timm_with_the_sweeps_own_weights(pictures, tmp_path, capsys):
    weights = timm_weights("test_vit", tmp_path / "weights.safetensors")
    runs = sweep_images(pictures, tmp_path / "runs", "timm:test_vit", weights, "cad")
    assert "warning" not in export(capsys, runs, "cad")[1]
    timm_weights("test_vit", weights)
    assert "other weights here than the sweep used" in export(capsys, runs, "cad", code=2)[1]
    weights.unlink()
    assert_repeats(capsys, runs, "cad", pictures)
    export(capsys, runs, "cad", "--without-backbone")
    assert ModelFile.read(runs / "model").backbone is None


def test_open_clip_without_its_text_tower(pictures, tmp_path, capsys):
    rows = "zero-shot", "steady-probe", "ent"
    runs = sweep_images(pictures, tmp_path / "runs", "tiny-clip", clip_weights(tmp_path), *rows)
    for row in rows:
        export(capsys, runs, row)
        assert_repeats(capsys, runs, row, pictures)
    assert all(name.startswith("visual.") for name in ModelFile.read(runs / "model").backbone.tensors)


@pytest.mark.parametrize(
    "vision",
    [
        {"image_size": 32, "layers": [1, 1, 1, 1], "width": 4},
        {"image_size": 32, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"},
    ],
)
def test_open_clips_other_towers(vision, tmp_path):
    backbone = load_backbone(
        "other-clip", clip_weights(tmp_path, "other-clip", TINY_CLIP | {"vision_cfg": vision})
    )
    assert torch.equal(sample_features(pack_backbone(backbone).unpack()), sample_features(backbone))


@pytest.mark.parametrize("kind", ["vit", "clip"])
def test_transformers(kind, pictures, tmp_path, capsys):
    folder = transformers_folder(kind, tmp_path / kind)
    runs = sweep_images(pictures, tmp_path / "runs", f"hf:{folder}", None, "probe")
    export(capsys, runs, "probe")
    shutil.rmtree(folder)
    assert_repeats(capsys, runs, "probe", pictures)

    packed = ModelFile.read(runs / "model").backbone
    assert not any(name.startswith("text_model") for name in packed.tensors)
    asks = {"attn_implementation": "no such kernel", "auto_map": {"AutoModel": "no_such_file.Model"}}
    asking = replace(packed, recipe=packed.recipe | {"transformers": packed.recipe["transformers"] | asks})
    assert torch.equal(sample_features(asking.unpack()), sample_features(packed.unpack()))


def test_a_backbone_with_a_tuned_head(tmp_path):
    from optdom.trainables.backbones.tuned import tuned_backbone
    from optdom.trainables.backbones.tuned_file import Origin, TunedFile
    from optdom_core.models.tuned_encoder import TunedEncoder

    frozen = load_backbone("tiny-clip", clip_weights(tmp_path))
    origin = Origin(name="tiny-clip", label="tiny-clip", weights=frozen.weights_fingerprint)
    tuned = TunedFile(
        encoder=TunedEncoder(8, hidden=6, entropy=True).eval(), origin=origin, row="ent", trial=""
    )
    expected = tuned.encoder(sample_features(frozen)[None])[0]
    assert torch.equal(sample_features(pack_backbone(tuned_backbone(tuned, frozen)).unpack()), expected)


def test_stored_features_take_the_encoder_that_is_named(pictures, tmp_path, capsys):
    weights = clip_weights(tmp_path)
    data, _ = image_features(pictures, "tiny-clip", weights)
    runs = sweep_features(
        replace(data, info=replace(data.info, backbone="stored")), tmp_path / "runs", "probe"
    )
    named = "--backbone", "tiny-clip", "--weights", weights
    assert "stored features only" in export(capsys, runs, "probe")[1]
    assert "does not say which weights" in export(capsys, runs, "probe", *named)[1]
    assert "warning" not in export(capsys, runs, "probe", *named, "--data-dir", pictures)[1]
    assert_repeats(capsys, runs, "probe", pictures)

    clip_weights(tmp_path)
    assert "not among the sweep's" in export(capsys, runs, "probe", *named, "--data-dir", pictures, code=2)[1]
    wider = "--backbone", "timm:test_vit", "--weights", timm_weights("test_vit", weights)
    assert "and the sweep's 8" in export(capsys, runs, "probe", *wider, code=2)[1]


OWN = """
from torch import nn
from torchvision import transforms

def flat():
    prepare = transforms.Compose([transforms.Resize((2, 2)), transforms.ToTensor()])
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 6)), prepare
"""


def test_an_own_backbone_runs_only_when_its_file_is_named(pictures, tmp_path, capsys):
    (file := tmp_path / "own.py").write_text(OWN)
    runs, named = sweep_images(pictures, tmp_path / "runs", f"{file}:flat", None, "probe"), f"{file}:flat"
    assert "came from a file of the user's" in export(capsys, runs, "probe", code=2)[1]
    export(capsys, runs, "probe", "--backbone", named)
    assert_repeats(capsys, runs, "probe", pictures, "--backbone", named)
    assert "--backbone FILE.py:OBJECT" in command(capsys, "predict", runs / "model", pictures, code=2)[1]
    file.write_text(OWN.replace("(2, 2)", "(1, 4)"))
    assert (
        "is not the file"
        in command(capsys, "predict", runs / "model", pictures, "--backbone", named, code=2)[1]
    )


@pytest.mark.parametrize(("name", "algorithm"), [("test_vit", "ent"), ("test_resnet", "coral")])
def test_end_to_end(name, algorithm, pictures, tmp_path, capsys):
    weights = timm_weights(name, tmp_path / "weights.safetensors")
    settings = {
        "steps": 13,
        "checkpoint_steps": 4,
        "batch_size": 8,
        "image_size": 32,
        "lr": 3e-3,
        "augment": algorithm == "ent",
    }
    runs = sweep_end_to_end(pictures, tmp_path / "runs", f"timm:{name}", weights, algorithm, **settings)
    assert "is the recorded one" in export(capsys, runs, algorithm)[0]
    assert "trains its own backbone" in export(capsys, runs, algorithm, "--without-backbone", code=2)[1]
    assert_repeats(capsys, runs, algorithm, pictures)


def test_a_recipe_cannot_name_weights_elsewhere(tmp_path):
    packed = ModelFile.read(FIXTURES / "images.safetensors").backbone
    for vision, message in [
        ({"timm_model_name": f"local-dir:{tmp_path}"}, "has no architecture"),
        (
            {"timm_model_name": "test_vit", "timm_model_kwargs": {"checkpoint_path": str(tmp_path)}},
            "elsewhere",
        ),
    ]:
        recipe = copy.deepcopy(packed.recipe)
        recipe["open_clip"]["vision_cfg"] |= vision
        with pytest.raises(UserError, match=message):
            replace(packed, recipe=recipe).unpack()


def test_a_backbone_that_its_recipe_does_not_describe_is_refused(tmp_path):
    backbone = load_backbone("tiny-clip", clip_weights(tmp_path))
    with pytest.raises(UserError, match="gives other features"):
        pack_backbone(replace(backbone, recipe=backbone.recipe | {"resize_mode": "squash"}))


def test_unreadable_images_are_all_named_before_any_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = min((FIXTURES / "images").iterdir())
    Path("in/deep").mkdir(parents=True)
    shutil.copy(good, "in/deep/a, b.png")
    shutil.copy(good, "=1.png")
    for name in ("empty.png", "words.jpg", "notes.txt"):
        Path("in", name).write_text("words" * (name != "empty.png"))
    words = FIXTURES / "images.safetensors", "in", "=1.png"
    out, err = command(capsys, "predict", *words, code=2)
    assert not out and "2 files" in err and "in/empty.png" in err and "in/words.jpg" in err
    lines = predictions(capsys, *words, "--skip-unreadable")
    assert [line["path"] for line in lines] == ["in/deep/a, b.png", "'=1.png"]
    assert "no such file or folder" in command(capsys, "predict", words[0], "nowhere", code=2)[1]


def test_predict_needs_neither_ray_nor_mlflow():
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None); "
        "from optdom.sweeps.cli import main; sys.exit(main())"
    )
    words = [sys.executable, "-c", program, "predict", "features.safetensors", "features.npz"]
    assert subprocess.check_output(words, cwd=FIXTURES, text=True).startswith(
        "row,class,margin,confidence\n0,"
    )
