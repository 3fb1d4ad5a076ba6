from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import toy_data, toy_specs, trained_models
from optdom.trainables.devices import Resident
from optdom.trainables.training.sampling import sample_rows
from optdom.trainables.trials.frozen import run_trials
from optdom.trainables.trials.frozen_memory import run_in_stacks, stack_limit, trial_bytes
from optdom_core.models.model import build_head_model
from optdom_core.protocols.frozen import Schedule
from optdom_core.tensors.batch import Batch

pytestmark = pytest.mark.usefixtures("without_bfloat16")
TRAINED = ["base", "cad", "cad-unconditional", "ent", "mi"]
DATA = toy_data()


def final_weights(specs, data):
    return [dict(model.named_parameters()) for model in trained_models(specs, data)]


@pytest.mark.parametrize("algorithm", [*TRAINED, "approx-optimal"])
def test_a_trial_repeats_exactly_whatever_ran_before(algorithm):
    first, second = toy_specs(DATA, algorithm, seeds=2)
    before = run_trials([first], Resident(DATA))[0]
    torch.manual_seed(123)
    other = run_trials([second], Resident(DATA))[0]
    assert before.outcome == run_trials([first], Resident(DATA))[0].outcome != other.outcome
    assert before.status == "done"
    assert [point.step for point in before.checkpoints] == [2, 4]


def test_the_loop_is_plain_adamw_on_the_drawn_batches():
    (spec,) = toy_specs(DATA, "cad", mlp_dropout=0.0, warmup=True, epochs=14, lr=3e-3, weight_decay=0.1)
    data, schedule = Resident(DATA), Schedule.of(spec.hparams, DATA.info.sizes)
    model = build_head_model(spec, width=12, classes=4)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    pools = [DATA.split(0).inside[name] for name in "bc"]
    batches = sample_rows(
        [pools], [spec.stream("batches")], batch_size=64, labels=DATA.labels, device=data.device
    )
    for step in range(schedule.steps):
        rows = next(batches)[0][0]
        assert all(set(part.tolist()) <= set(pool) for part, pool in zip(rows.split(64), pools, strict=True))
        optimiser.param_groups[0]["lr"] = schedule.learning_rate(step, peak=3e-3, warmup=True)
        optimiser.zero_grad()
        model(Batch(data.features[rows], data.labels[rows], torch.arange(128) // 64))[0].backward()
        optimiser.step()
    torch.testing.assert_close(final_weights([spec], data)[0], dict(model.named_parameters()))


@pytest.mark.parametrize("algorithm", [*TRAINED, "approx-optimal"])
def test_a_stack_gives_each_trial_its_own_result(algorithm):
    specs, data = toy_specs(DATA, algorithm, targets=("a", "c"), draws=4, batch_size=32), Resident(DATA)
    assert all(len({spec.hparams[name] for spec in specs}) > 1 for name in ("lr", "mlp_dropout"))
    specs[1] = replace(specs[1], hparams=specs[1].hparams | {"warmup": True})
    for spec, stacked in zip(specs, final_weights(specs, data), strict=True):
        torch.testing.assert_close(stacked, final_weights([spec], data)[0], atol=2e-5, rtol=1e-4)
    for spec, stacked in zip(specs[:3], run_trials(specs, data), strict=False):
        (alone,) = run_trials([spec], data)
        assert stacked.spec == spec
        for ours, theirs in zip(stacked.checkpoints, alone.checkpoints, strict=True):
            assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-4)
            assert ours.in_accuracy == pytest.approx(theirs.in_accuracy, abs=0.01)


def test_trials_of_different_shapes_do_not_stack():
    with pytest.raises(ValueError, match="one shape"):
        run_trials(
            toy_specs(DATA, "cad", batch_size=8) + toy_specs(DATA, "cad", batch_size=16), Resident(DATA)
        )


def with_another_target(data):
    rows, random = data.rows["a"], np.random.default_rng(1)
    features, labels = data.features.copy(), data.labels.copy()
    # So large that it would overflow, were it ever part of a source's sum or of the divergence check.
    features[rows], labels[rows] = (
        1e20 * random.normal(size=features[rows].shape),
        random.permutation(labels[rows]),
    )
    return replace(data, features=features, labels=labels)


def source_side(record):
    return [(point.in_accuracy[1:], point.out_accuracy[1:], point.metrics) for point in record.checkpoints]


@pytest.mark.parametrize("probe", ["svm", "logistic"])
@pytest.mark.parametrize("algorithm", ["probe", *TRAINED])
def test_the_target_sways_nothing_but_its_own_score(algorithm, probe):
    specs, altered = toy_specs(DATA, algorithm, seeds=2, probe=probe), with_another_target(DATA)
    for before, after in zip(
        run_trials(specs, Resident(DATA)), run_trials(specs, Resident(altered)), strict=True
    ):
        assert source_side(before) == source_side(after)
        assert before.checkpoints[-1].in_accuracy[0] != after.checkpoints[-1].in_accuracy[0]
    if algorithm != "probe":
        weights = [final_weights(specs[:1], Resident(data)) for data in (DATA, altered)]
        torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_approx_optimal_trains_on_the_targets_in_split_only():
    specs, splits = toy_specs(DATA, "approx-optimal"), DATA.split(0)

    def after_changing(rows):
        features = DATA.features.copy()
        features[rows] += 1
        return source_side(run_trials(specs, Resident(replace(DATA, features=features)))[0])

    assert after_changing([]) == after_changing(splits.outside["a"]) != after_changing(splits.inside["a"])


def test_a_diverged_trial_is_recorded_and_spares_its_stack():
    (sound,) = toy_specs(DATA, "cad")
    wild = replace(sound, hparams=sound.hparams | {"lr": 1e12}, draw=1)
    diverged, done = run_trials([wild, sound], Resident(DATA))
    assert (diverged.status, diverged.checkpoints, done.status) == ("diverged", (), "done")
    assert "step 2" in diverged.cause
    assert done.checkpoints[-1].metrics == pytest.approx(
        run_trials([sound], Resident(DATA))[0].checkpoints[-1].metrics
    )


def test_a_domain_smaller_than_a_batch_trains():
    data = toy_data(sizes=(5, 9, 40))
    assert run_trials(toy_specs(data, "cad", targets=("c",)), Resident(data))[0].status == "done"


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("algorithm", TRAINED)
def test_a_step_never_reads_a_value_back(algorithm, seeds, monkeypatch):
    """Meta tensors hold no values, so any host synchronisation raises. Fused AdamW refuses that device."""
    monkeypatch.setattr("optdom.trainables.training.fused_adamw.adamw", lambda *args, **kwargs: None)
    models = trained_models(toy_specs(DATA, algorithm, seeds=seeds), Resident(DATA, "meta"))
    assert [next(model.parameters()).is_meta for model in models] == [True] * seeds


def test_running_out_of_memory_retries_with_fewer():
    sizes = []

    def run(stack):
        sizes.append(len(stack))
        if len(stack) > 3:
            raise torch.OutOfMemoryError
        return list(stack)

    assert run_in_stacks(range(11), run, 16) == (list(range(11)), 2)
    assert sizes == [11, 5, 2, 2, 2, 2, 2, 1]


def test_one_trial_that_does_not_fit_fails():
    def run(stack):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        run_in_stacks(range(4), run, 4)


@pytest.mark.parametrize("algorithm", TRAINED)
def test_the_memory_estimate_covers_what_a_step_keeps(algorithm):
    data = toy_data(width=128)
    (spec,) = toy_specs(data, algorithm, mlp_width=256)
    model, kept = build_head_model(spec, width=128, classes=4), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss, _ = model(Batch(torch.randn(128, 128), torch.arange(128) % 4, torch.arange(128) // 64))
    needed = sum(kept.values()) + 4 * sum(parameter.nbytes for parameter in model.parameters())
    assert loss.isfinite()
    assert needed < trial_bytes(spec, 128) < 5 * needed
    assert stack_limit(spec, 128, 20 * trial_bytes(spec, 128)) == 10


def test_the_memory_estimate_of_a_wide_head_follows_its_weights():
    (spec,) = toy_specs(toy_data(), "base", mlp_width=256)
    weights = 4 * 2 * 60_000 * 256
    assert 4 * weights < trial_bytes(spec, 60_000) < 10 * weights


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("algorithm", TRAINED)
def test_a_gpu_gives_the_cpus_results(algorithm, cuda_graphs):
    specs = toy_specs(DATA, algorithm, draws=3, batch_size=16)
    on_gpu = run_trials(specs, Resident(DATA, "cuda"), cuda_graphs=cuda_graphs)
    for ours, theirs in zip(on_gpu, run_trials(specs, Resident(DATA)), strict=True):
        last, expected = ours.checkpoints[-1], theirs.checkpoints[-1]
        assert last.metrics["cross_entropy"] == pytest.approx(expected.metrics["cross_entropy"], rel=1e-3)
        assert last.in_accuracy == pytest.approx(expected.in_accuracy, abs=0.03)
