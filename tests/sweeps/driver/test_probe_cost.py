"""The warning that comes before a sweep whose SVM probes are slow or large."""

from dataclasses import replace

import pytest

from optdom.sweeps.domainbed import TRIALS
from optdom.sweeps.driver.missing_trials import Execution
from optdom.sweeps.driver.sweep import Sweep
from optdom.sweeps.grids.domainbed import Grid
from optdom.sweeps.scheduling.costs import frozen_cost
from optdom.sweeps.scheduling.ray_session import Compute
from optdom.trainables.sources.source import Source
from optdom_core.schema.records import Record
from optdom_core.schema.specs import DataInfo
from optdom_core.storage.store import Store


def described(name="Mine", size=170_000, classes=345):
    return DataInfo(
        name=name,
        backbone="stored",
        fingerprint="0123456789abcdef",
        domains=("a", "b", "c", "d"),
        sizes=(size,) * 4,
        classes=tuple(map(str, range(classes))),
        classes_present=(frozenset(range(classes)),) * 4,
        prompts="prompts",
    )


@pytest.fixture
def warning(tmp_path, caplog):
    def before_the_first_trial(info, width=512, algorithms=("probe",), done=False, **settings):
        specs = Grid(algorithms=algorithms, seeds=1, draws=1, settings=settings).expand([info])
        if done:
            for spec in specs:
                Store(str(tmp_path)).write_record(Record(spec=spec, status="diverged"))
        source = Source(info, lambda device: pytest.fail("the data was loaded"), width=width)
        caplog.clear()
        Sweep(specs, [source], str(tmp_path), Execution(trials=TRIALS, compute=Compute())).print_plan()
        return "".join(message for message in caplog.messages if "SVM" in message)

    return before_the_first_trial


def test_domainnets_size_under_another_name_gets_an_estimate_and_the_way_out(warning):
    text = warning(described(), algorithms=("probe", "base"))
    # Three in-splits of 136,000. Each of the four targets has one probe, and a head with ten checkpoints.
    assert "408,000 examples of 512 features in 345 classes" in text and "has 44 to fit" in text
    assert " minutes on one core" in text and " GB for each worker" in text
    assert "--set probe=logistic" in text
    assert not warning(described(), algorithms=("probe", "base"), probe="logistic")


def test_domainnet_itself_is_warned_of_only_if_the_svm_is_asked_for(warning):
    assert not warning(described("DomainNet"), algorithms=("probe", "steady-zero-shot"))
    assert warning(described("DomainNet"), probe="svm")


def test_memory_alone_is_cause_enough(warning):
    assert "seconds on one core" in warning(described(size=600_000, classes=2), width=256)


def test_a_row_that_the_setting_does_not_reach_is_named(warning):
    text = warning(described(), algorithms=("probe", "steady-zero-shot"), probe="logistic")
    assert "steady-zero-shot: leave it out" in text and "--set" not in text


def test_cheap_and_finished_sweeps_get_no_warning(warning):
    assert not warning(described(size=4000, classes=65))
    assert not warning(described(size=50, classes=4), width=60_000)
    assert not warning(described(), algorithms=("zero-shot",))
    assert not warning(described(), done=True)


def test_the_cost_of_wide_features_grows_as_their_width_and_not_its_square():
    info = replace(described(size=50, classes=4), prompts=None)
    (spec,) = Grid(algorithms=("probe",), seeds=1, targets=("a",)).expand([info])
    assert frozen_cost(spec, info, 60_000) == 10 * frozen_cost(spec, info, 6000)
