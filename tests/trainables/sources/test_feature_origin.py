from dataclasses import replace

import pytest

from helpers import TESTS, toy_data
from optdom.trainables.sources.feature_origin import FeatureOrigin
from optdom_core.errors import UserError
from optdom_core.storage.store import Store

ORIGIN = FeatureOrigin(
    name="timm:resnet18",
    file="/weights/resnet18.safetensors",
    label="timm:resnet18",
    weights="0123456789abcdef0123",
)
INFO = replace(toy_data().info, backbone=ORIGIN.label)


def test_a_file_from_the_release_that_wrote_no_checksum_opens(caplog):
    """That release wrote the fixture, which is never regenerated."""
    assert FeatureOrigin.load(Store(TESTS / "formats/origin-1"), INFO) == ORIGIN
    assert not caplog.text


def test_no_other_kind_of_file_may_lack_its_checksum(caplog):
    assert Store(TESTS / "formats/origin-1").read_json("features/toy.json") is None
    assert "checksum does not match" in caplog.text


def test_a_change_to_any_byte_is_reported(tmp_path, caplog):
    path = tmp_path / "features/toy.json"
    ORIGIN.save(Store(tmp_path), INFO)
    assert FeatureOrigin.load(Store(tmp_path), INFO) == ORIGIN
    content = path.read_bytes()
    for place, byte in enumerate(content):
        path.write_bytes(content[:place] + bytes([byte ^ 1]) + content[place + 1 :])
        assert FeatureOrigin.load(Store(tmp_path), INFO) is None
    assert caplog.text.count("is damaged") == len(content)


def test_a_newer_format_is_refused(tmp_path):
    Store(tmp_path).write_json(f"features/{INFO.fingerprint}.json", vars(ORIGIN), 2)
    with pytest.raises(UserError, match=r"format 2.*upgrade"):
        FeatureOrigin.load(Store(tmp_path), INFO)
