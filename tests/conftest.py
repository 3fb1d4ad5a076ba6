import os
from pathlib import Path

import pytest
import torch

from helpers import toy_data, toy_reference
from optdom.trainables.readers.stored_features import write_stored
from optdom_core.protocols.rows import OWN_ROWS
from own_code import write_own_files
from without_ray import replace_ray

os.environ.update(HF_HUB_OFFLINE="1", MLFLOW_DISABLE_TELEMETRY="true", RAY_USAGE_STATS_ENABLED="0")
# On problems this small, more threads only wait for one another.
torch.set_num_threads(1)
# A developer's own settings must not send a test to their cluster, data or tracking server.
for name in ("OPTDOM_DATA", "OPTDOM_CHECKPOINTS", "RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["OPTDOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Nor must a cluster that they have brought up from this checkout.
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("OPTDOM_TEST_DATA"):
        pytest.skip("needs PACS and DomainBed's sample sweep: set OPTDOM_TEST_DATA")
    return Path(os.environ["OPTDOM_TEST_DATA"])


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy-data")
    write_stored(toy_data(), folder / "Toy")
    return folder


@pytest.fixture(scope="session")
def reference(toy_folder, tmp_path_factory):
    """The toy sweep's output folder, from one process with no Ray: the undisturbed run."""
    return toy_reference(toy_folder, tmp_path_factory.mktemp("reference"))


@pytest.fixture
def without_ray(monkeypatch):
    replace_ray(monkeypatch)


@pytest.fixture
def without_bfloat16(monkeypatch):
    """For tests that need float32's digits, on whichever processor they run."""
    monkeypatch.setattr("optdom.trainables.precision.has_bfloat16", lambda device: False)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The working folder, with users' files in it."""
    monkeypatch.chdir(tmp_path)
    return write_own_files(tmp_path)


@pytest.fixture(autouse=True)
def no_own_rows():
    """A user's row hides a built-in one of its name, so none may outlive its test."""
    yield
    OWN_ROWS.clear()
