"""A table of patients with uneven classes, and scikit-learn's metrics of `load_predictions`."""

import io

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.calibration import calibration_curve

from export_helpers import command

SHORT = "--set", "epochs=12", "checkpoint_epochs=1", "mlp_width=8", "batch_size=16", "lr=0.01"


def write_clinics(path, classes=("ill", "well")):
    """Its rows are shuffled, so that a row's number says nothing of its domain."""
    random, parts = np.random.default_rng(0), []
    for domain, size, share in (
        ("east", 150, 0.5),
        ("north", 130, 0.85),
        ("south", 140, 0.3),
        ("west", 120, 0.6),
    ):
        labels = random.choice(
            len(classes), size, p=[share, *[(1 - share) / (len(classes) - 1)] * (len(classes) - 1)]
        )
        values = random.normal(size=(size, 4)) + np.eye(4)[labels] + random.normal(size=4) * 0.3
        part = pd.DataFrame(values.round(3), columns=list("pqrs"))
        parts.append(
            part.assign(sex=random.choice(["f", "m"], size), label=np.array(classes)[labels], domain=domain)
        )
    pd.concat(parts).sample(frac=1, random_state=0).to_csv(path, index=False)
    return path


def sweep_words(data, out, *more, rows=("probe", "base"), draws=2, seeds=2):
    grid = (
        "--algorithms",
        *rows,
        "--hparams",
        draws,
        "--seeds",
        seeds,
        *(SHORT if set(rows) != {"probe"} else ()),
    )
    return [*map(str, ("sweep", "--data-dir", data, *grid, "--out", out, "--no-mlflow", *more))]


def frame(capsys, name, *words):
    return pd.read_csv(io.StringIO(command(capsys, name, *words, "--format", "csv")[0]))


def _ece(correct, confidence, weights):
    if weights is not None:
        correct, confidence = (np.repeat(values, weights.astype(int)) for values in (correct, confidence))
    accuracy, claimed = calibration_curve(correct, confidence, n_bins=15, pos_label=True)
    counts = np.histogram(-confidence, np.linspace(-1, 0, 16))[0][::-1]
    return np.average(abs(accuracy - claimed), weights=counts[counts > 0])


def sklearn_metric(name, lines, weights=None):
    truth, predicted, confidence = (
        lines[column].to_numpy() for column in ("label", "prediction", "confidence")
    )
    pair, weighted = (truth, predicted), {"sample_weight": weights}
    if name == "worst-group" and "group" in lines:
        return min(sklearn_metric("accuracy", part) for _, part in lines.groupby("group"))
    if name in ("worst-class", "worst-group"):
        return metrics.recall_score(*pair, labels=np.unique(truth), average=None, **weighted).min()
    if name == "auroc":
        second = max(truth)
        return metrics.roc_auc_score(
            truth == second, np.where(predicted == second, confidence, 1 - confidence), **weighted
        )
    if name == "ece":
        return _ece(truth == predicted, confidence, weights)
    if name == "macro-f1":
        return metrics.f1_score(*pair, average="macro", **weighted)
    return {"accuracy": metrics.accuracy_score, "balanced-accuracy": metrics.balanced_accuracy_score}[name](
        *pair, **weighted
    )
