"""Rows with chosen accuracies, for the statistics and the report."""

from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.store import Store

ODD_NAMES = (
    "=1+1",
    "[a]_b & 100% #{x}~^\\",
    '*<b>|$x$ "q" !`',
    "é e\u0301 ñ Łódź ą ệ þ «ß» ǰ",
    "照片 фото λΩ שלום",
    "😀\U0001f469\u200d\U0001f52c",
    "a\x00\x07\x1b\r\n\t\x7f\x85\u202e\u2028\ufeff\udcffb",
    "w" * 5000,
)


def trial(algorithm, target, seed, accuracy, *, score=None, status="done", domains="ab", **names):
    """Accuracies are in percent. Every rule picks by `score`; a trial with no `accuracy` has not run."""
    names = {"dataset": "Toy", "backbone": "stored", "data": "toy", "draw": 0, "hparams": {}} | names
    spec = RunSpec(**names, algorithm=algorithm, domains=tuple(domains), held_out=(target,), seed=seed)
    if accuracy is None:
        return Trial(spec, None)
    inside, outside = ([value / 100] * len(domains) for value in (accuracy, score or accuracy))
    point = Checkpoint(step=0, in_accuracy=inside, out_accuracy=outside)
    return Trial(spec, Record(spec=spec, status=status, checkpoints=(point,), provenance={"seconds": 45}))


def accuracy_trials(accuracies, *, domains="ab", **names):
    """From {algorithm: a list for each seed, with an accuracy for each target}."""
    return [
        trial(algorithm, target, seed, accuracy, domains=domains, **names)
        for algorithm, seeds in accuracies.items()
        for seed, targets in enumerate(seeds)
        for target, accuracy in zip(domains, targets, strict=False)
    ]


def accuracy_rows(accuracies, **names):
    return group_rows(accuracy_trials(accuracies, **names))


def stored(trials, folder):
    store = Store(folder)
    store.extend_plan(one.spec for one in trials)
    for one in trials:
        if one.record:
            store.write_record(one.record)
    return str(folder)
