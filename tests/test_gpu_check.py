"""The GPU check, run small on the CPU, with no library but those that it says it needs."""

import json
import os
import subprocess
import sys

import pytest

from helpers import ROOT

ABSENT = "boto3 charset_normalizer compressai h5py matplotlib mlflow open_clip optdom optuna psutil "
ABSENT += "pylatexenc ray sentencepiece tokenizers transformers"
SITE = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
"""


def check(tmp_path, *flags, fault=""):
    (tmp_path / "sitecustomize.py").write_text(SITE + fault)
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--device", "cpu", "--small", *flags]
    ended = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=False)
    return ended.returncode, json.loads((tmp_path / "gpu_check.json").read_text())


def test_a_part_that_dies_is_reported_and_stops_no_other(tmp_path):
    status, report = check(tmp_path, fault="import os\nif 'row_with_graphs' in sys.argv: os._exit(9)")
    statuses = {name: part["status"] for name, part in report["parts"].items()}
    passed = dict.fromkeys(["stacks", "probes", "end_to_end", "extraction", "row", "baseline"], "passed")
    assert (status, statuses) == (1, passed | {"cuda_graphs": "skipped", "row_with_graphs": "failed"})
    assert report["parts"]["stacks"]["findings"]["cad in bfloat16"]["loss_gap"] > 0
    assert list(report["times_the_baseline"]) == ["row"]


@pytest.mark.slow
def test_a_wrong_result_fails_its_check(tmp_path):
    fault = "import torch\ntorch.Tensor.bfloat16 = lambda self: self.to(torch.bfloat16) * 3"
    status, report = check(tmp_path, "--only", "stacks", fault=fault)
    findings = report["parts"]["stacks"]["findings"]
    assert (status, findings["cad in float32"]["holds"], findings["cad in bfloat16"]["holds"]) == (1, 1, 0)
