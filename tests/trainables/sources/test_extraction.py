"""Extraction in half precision or on a Mac's GPU: its check, its cache, and what the records say."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import paired_cosine_distances

from optdom.trainables.backbones import checked_encoding
from optdom.trainables.backbones.by_name import load_backbone
from optdom.trainables.backbones.checked_encoding import encode_checked
from optdom.trainables.backbones.text_from_transformers import load_text_encoder
from optdom.trainables.sources.extraction_options import ExtractionOptions
from optdom.trainables.sources.frozen_features import open_sources
from optdom.trainables.sources.tables import DEFAULT_TEXT_ENCODER
from optdom_core.errors import UserError
from optdom_core.storage.store import Store
from own_code import run
from tiny_images import BACKBONE, write_stripes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("stripes"))


def extract(folder, cache, **options):
    same = {"backbone": BACKBONE, "weights": folder / "weights.safetensors", "cache": cache}
    return open_sources(folder / "Stripes", [], extraction=ExtractionOptions(**options), **same)[0].load(
        "cpu"
    )


def test_half_features_are_near_and_are_never_given_for_float32(folder, tmp_path):
    half, again, full, later = (
        extract(folder, tmp_path, precision=each) for each in ("bfloat16", "auto", "float32", "bfloat16")
    )
    assert [each.extracted_in for each in (half, again, full, later)] == ["bfloat16"] * 2 + ["float32"] * 2
    assert 0 < paired_cosine_distances(half.features, full.features).max() < 1e-3
    assert half.info == full.info and np.array_equal(again.features, half.features)


def _loses_digits(model, pixels):
    return torch.nn.functional.linear(pixels[:, 0, 0] + 300, torch.eye(pixels.shape[-1])).float() - 300


def _needs_float32(model, pixels):
    return torch.from_numpy(model(pixels).numpy())


@pytest.mark.parametrize("forward", [_loses_digits, _needs_float32])
def test_a_backbone_that_bfloat16_does_not_suit_gets_float32(folder, forward):
    backbone = replace(load_backbone(BACKBONE, folder / "weights.safetensors"), encode_images=forward)
    paths = sorted(folder.rglob("*.png"))[:9]
    features, precision = encode_checked(backbone, paths, "cpu", "bfloat16")
    assert precision == "float32"
    assert np.array_equal(features, encode_checked(backbone, paths, "cpu", "float32")[0])


def test_a_macs_gpu_is_tried_only_if_allowed_and_the_cpu_takes_over_if_it_fails(
    folder, tmp_path, monkeypatch
):
    devices, encode = [], checked_encoding.encode_images

    def watched(backbone, paths, device, precision):
        devices.append(device)
        if device == "mps":
            raise NotImplementedError("no such operator")
        return encode(backbone, paths, device, precision)

    monkeypatch.setattr(checked_encoding, "encode_images", watched)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    plain = extract(folder, tmp_path / "plain")
    assert set(devices) == {"cpu"}
    assert np.array_equal(extract(folder, tmp_path / "mac", apple_gpu=True).features, plain.features)
    assert devices[-3:] == ["cpu", "mps", "cpu"]


def test_records_say_that_their_features_are_half_and_float32_is_warned(
    capsys, folder, tmp_path, monkeypatch, without_ray
):
    monkeypatch.setenv("OPTDOM_CACHE", str(tmp_path / "cache"))
    words = ["sweep", "--data-dir", folder / "Stripes", "--backbone", BACKBONE, "--out", tmp_path / "runs"]
    words += ["--weights", folder / "weights.safetensors", "--algorithms", "probe", "--no-mlflow"]
    assert "4 in bfloat16" in run(capsys, *words, "--seeds", 1, "--precision", "bfloat16").err
    assert "were extracted in bfloat16" in run(capsys, *words, "--seeds", 2, "--precision", "float32").err
    records = Store(tmp_path / "runs").records()
    assert [record.provenance["features_precision"] for record in records] == ["bfloat16"] * 8


def test_a_real_text_encoder_passes_the_check():
    try:
        encoder = load_text_encoder(DEFAULT_TEXT_ENCODER)
    except UserError:
        pytest.skip("needs the default text encoder: run tests/fetch_models.py")
    texts = ["", "A dull film.", "The plot never lets up, and the cast is a joy to watch."]
    features, precision = encode_checked(encoder, texts, "cpu", "bfloat16")
    assert (precision, features.dtype) == ("bfloat16", np.float32)
    assert 0 < paired_cosine_distances(features, encoder.encode(texts, "cpu")).max() < 1e-3
