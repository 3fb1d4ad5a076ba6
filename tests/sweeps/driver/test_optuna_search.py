"""Optuna's studies, driven as the launcher drives them, on made-up trials."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import optuna
import pytest

from helpers import SMALL, table_of, toy_data
from optdom.analysis.results.load import load_rows
from optdom.analysis.selection.rules import select
from optdom.sweeps.driver.optuna_search import Studies, propose
from optdom.sweeps.grids.domainbed import Grid
from optdom.trainables.devices import Resident
from optdom.trainables.trials.frozen import run_trials
from optdom_core.protocols.end_to_end import end_to_end_space
from optdom_core.protocols.frozen import frozen_space
from optdom_core.schema.records import Checkpoint, Record, should_prune
from optdom_core.storage.store import Store

DATA = toy_data()


def planned(algorithm="erm", **options):
    options = {
        "experiment": "end-to-end",
        "space": end_to_end_space,
        "search": "optuna",
        "draws": 8,
        "seeds": 1,
        "targets": ("a",),
    } | options
    return Grid(algorithms=(algorithm,), **options).expand([DATA.info])


def result(spec, sources, target=0.5):
    points = [
        Checkpoint(step=n, in_accuracy=[target, x, x], out_accuracy=[target, x, x])
        for n, x in enumerate(sources)
    ]
    return Record(spec=spec, status="done", checkpoints=tuple(points))


def quality(spec):
    """Best at a learning rate of 2e-5."""
    return 1 - abs(math.log10(spec.hparams["lr"] / 2e-5)) / 2


def search(
    specs,
    run=lambda spec: result(spec, [quality(spec)]),
    records=None,
    stop_after=math.inf,
    newest_first=False,
):
    records = {} if records is None else records
    studies = Studies([spec for spec in specs if spec.id not in records], end_to_end_space, records.get)
    ready = studies.first()
    while ready and len(records) < stop_after:
        record = run(ready.pop(-1 if newest_first else 0))
        records[record.spec.id] = record
        ready += studies.after(record)
    return records


def test_each_cell_and_seed_has_a_study_that_resumes_and_extends_exactly():
    specs = planned(seeds=2, targets=("a", "b"), draws=6)
    whole = search(specs)
    assert whole.keys() == {spec.id for spec in specs}
    assert len({record.spec.hparams["lr"] for record in whole.values()}) == 1 + 4 * 5
    assert search(specs, records=search(specs, stop_after=9, newest_first=True)) == whole
    assert search(specs, records=search(planned(seeds=2, targets=("a", "b"), draws=3))) == whole


def test_the_target_cannot_sway_a_search():
    random, specs = np.random.default_rng(0), planned(search="optuna-pruned")
    first, second = (
        search(specs, lambda spec: result(spec, [quality(spec)] * 3, random.random())).values()
        for _ in range(2)
    )
    assert [record.spec for record in first] == [record.spec for record in second]


def test_tpe_moves_towards_what_did_well():
    settings = {"batch_size": 8, "resnet_dropout": 0.0, "weight_decay": 0.0}
    records = search(planned(draws=20, seeds=3, settings=settings)).values()
    assert all(record.spec.hparams.items() >= settings.items() for record in records)
    drawn = planned(draws=100, search="random")
    assert fmean(quality(r.spec) for r in records if r.spec.draw >= 8) > fmean(map(quality, drawn)) + 0.1


@pytest.mark.parametrize("algorithm", ["irm", "cdann"])
def test_proposals_stay_in_domainbeds_ranges(algorithm):
    for record in search(planned(algorithm), lambda spec: result(spec, [spec.draw / 10])).values():
        hparams, usual = record.spec.hparams, planned(algorithm)[0].hparams
        assert {name: type(value) for name, value in hparams.items()} == {
            n: type(v) for n, v in usual.items()
        }
        assert 8 <= hparams["batch_size"] <= 45 and 1e-5 <= hparams.get("lr", hparams.get("lr_d")) <= 10**-3.5


def test_a_failure_holds_up_its_study_and_a_divergence_does_not():
    for status, count in (("failed", 3), ("diverged", 8)):

        def run(spec, status=status):
            return Record(spec=spec, status=status) if spec.draw == 2 else result(spec, [quality(spec)])

        assert len(search(planned(), run)) == count


def test_pruning_decides_as_optunas_median_pruner():
    random, specs, decisions = np.random.default_rng(0), planned(search="optuna-pruned"), []
    for earlier in [2, 3, 4, 5] * 5:
        history = [result(spec, random.random(4).tolist()) for spec in specs[:earlier]]
        study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(3))
        for record in history:
            curve = {point.step: point.out_accuracy[1] for point in record.checkpoints}
            study.add_trial(optuna.trial.create_trial(value=0.0, intermediate_values=curve))
        spec, trial = propose(specs[earlier], history, end_to_end_space), study.ask()
        points = result(spec, (0.7 * random.random(4)).tolist()).checkpoints
        for point in points[:-1]:
            trial.report(point.out_accuracy[1], point.step)
            decisions.append(trial.should_prune())
            assert should_prune(spec, points[: point.step + 1]) == decisions[-1]
        assert not should_prune(spec, points)
    assert 10 < sum(decisions) < 50


def test_a_pruned_trial_is_labelled_stored_and_kept_from_the_oracle(tmp_path):
    first, second = planned(
        "cad", experiment="frozen", space=frozen_space, search="optuna-pruned", draws=2, settings=SMALL
    )
    store = Store(tmp_path)
    store.extend_plan([first, second])
    for spec in (first, replace(second, prune_below=(1.1,))):
        store.write_record(*run_trials([spec], Resident(DATA)))
    pruned = store.read_record(second.id)
    assert (pruned.status, len(pruned.checkpoints), pruned.spec.prune_below) == ("pruned", 1, (1.1,))
    (row,) = load_rows(str(tmp_path))
    assert select(row, "oracle", "a", 0, [1]) is None and select(row, "source", "a", 0, [1])
    printed = table_of(tmp_path, "text")
    assert "cad (optuna-pruned) " in printed and " 1 x 2 " in printed and "*" not in printed
