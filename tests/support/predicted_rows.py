"""Rows with chosen predictions, held in memory."""

from types import SimpleNamespace

import numpy as np

from optdom.analysis.comparisons.paired import compare
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.analysis.selection.cells import compute_cells
from optdom.trainables.readers.classes import Labelling
from optdom_core.schema.examples import Examples
from optdom_core.schema.predictions import Predicted
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec


def examples_of(labels, classes=("no", "yes"), dataset="Toy"):
    """From {domain: its labels}."""
    labelling = Labelling(tuple(classes), labels)
    return Examples(info=labelling.info(dataset, "stored", "toy"), labels=labelling.pooled())


def predicted_trial(examples, algorithm, target, seed, classes, log_odds=1.0):
    info = examples.info
    names = {"dataset": info.name, "backbone": "stored", "data": "toy", "domains": info.domains}
    spec = RunSpec(**names, algorithm=algorithm, held_out=(target,), seed=seed, draw=0, hparams={})
    predicted = Predicted.of(classes, np.broadcast_to(log_odds, len(classes)))
    kept = SimpleNamespace(
        examples=lambda _: examples, has_predictions=lambda _: True, predictions=lambda _: {0: predicted}
    )
    return Trial(
        spec, Record(spec=spec, status="done", checkpoints=(examples.score(spec, predicted, 0),)), kept
    )


def coverage_of_both_intervals(sweeps, *, examples=200, seeds=5, random_seed=0):
    """How often each interval holds the true difference, which is 5 points on the population.

    An example is hard for a row whatever the seed, but for one in ten that each seed draws afresh.
    """
    random, held = np.random.default_rng(random_seed), []
    data = examples_of({domain: np.ones(examples, int) for domain in "ab"})
    for _ in range(sweeps):
        trials = []
        for algorithm, accuracy in (("probe", 0.7), ("cad", 0.75)):
            usual = random.random(2 * examples) < accuracy
            for seed in range(seeds):
                right = np.where(
                    random.random(2 * examples) < 0.1, random.random(2 * examples) < accuracy, usual
                )
                trials += [predicted_trial(data, algorithm, target, seed, right) for target in "ab"]
        (found,) = compare(compute_cells(group_rows(trials), ["source"]))
        held.append([low < 5 < high for low, high in (found.estimate.interval, found.example_interval)])
    return np.mean(held, axis=0)


if __name__ == "__main__":
    print("Seeds alone: {:.1%}. With examples: {:.1%}.".format(*coverage_of_both_intervals(1000)))
