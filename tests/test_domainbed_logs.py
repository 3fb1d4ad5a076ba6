import csv
import json
import re

import pytest

from helpers import table_of
from optdom.sweeps.cli import main
from optdom_core.errors import UserError


def test_every_number_that_domainbed_prints(shared, capsys):
    rules = {"training-domain": "source", "leave-one-domain-out": "leave-one-out", "test-domain": "oracle"}
    expected = {}
    for rule, line in re.findall(
        r"method: (\S+).*\n.*\nERM(.*)", (shared / "domainbed-sample/expected.txt").read_text()
    ):
        expected.setdefault(rules[rule], []).extend(re.findall(r"(\S+) \+/- (\S+)", line))
    assert main(["table", str(shared / "domainbed-sample/runs"), "--format", "csv"]) == 0
    ours = {}
    for line in csv.DictReader(capsys.readouterr().out.splitlines()):
        ours.setdefault(line["selection"], []).append(
            (f"{float(line['mean']):.1f}", f"{float(line['stderr']):.1f}")
        )
        assert line["complete"] == "True"
    assert ours == expected
    assert [len(cells) for cells in ours.values()] == [5, 5, 5]


def write_run(folder, *, steps=(0, 10), seed=0, tail=""):
    arguments = {
        "algorithm": "ERM",
        "dataset": "Mine",
        "test_envs": [0],
        "trial_seed": seed,
        "hparams_seed": 0,
        "steps": 11,
    }
    lines = [
        {"args": arguments, "hparams": {}, "step": step}
        | {f"env{n}_{split}_acc": step / 20 for n in (0, 1) for split in ("in", "out")}
        for step in steps
    ]
    folder.mkdir()
    (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)


def test_a_run_that_was_cut_short_leaves_its_cell_incomplete(tmp_path, caplog):
    write_run(tmp_path / "whole")
    write_run(tmp_path / "cut", steps=(0,), seed=1, tail='{"args": {"alg')
    assert "50.0* (n=1)" in table_of(tmp_path, "text")
    assert "cut/results.jsonl, line 2" in caplog.text


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({}, "are both"),
        ({"seed": 1, "tail": "oops\n{}\n"}, "line 3"),
        ({"seed": 1, "tail": "{}\n"}, "not DomainBed's output"),
    ],
)
def test_bad_folders_are_refused_by_name(tmp_path, other, message):
    write_run(tmp_path / "first")
    write_run(tmp_path / "second", **other)
    with pytest.raises(UserError, match=f"second/results.jsonl.*{message}"):
        table_of(tmp_path)
