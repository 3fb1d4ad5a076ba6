"""A record's numbers under names that MLflow accepts."""

import re

from optdom_core.schema.records import VALIDATION_ACCURACY, Record
from optdom_core.schema.seeding import digest


def curves(record: Record) -> list[tuple[str, float, int]]:
    """Return the record's metrics as (name, value, step), with accuracies in percent.

    Domains are numbered too, because MLflow allows few characters in a name, and two names could become
    alike.
    """
    spec, points = record.spec, []
    names = [
        f"{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:100]}" for number, name in enumerate(spec.domains)
    ]
    for checkpoint in record.checkpoints:
        splits = {"in": checkpoint.in_accuracy, "out": checkpoint.out_accuracy}
        splits = {split: values for split, values in splits.items() if values}
        accuracy = {"source_out_accuracy": checkpoint.source_accuracy(spec)} if "out" in splits else {}
        for split, values in splits.items():
            if len(spec.held_out) == 1 or spec.roles.together:
                accuracy[f"target_{split}_accuracy"] = spec.mean_on_targets(values)
            accuracy |= {f"{split}_accuracy/{name}": value for name, value in zip(names, values, strict=True)}
        metrics = dict(checkpoint.metrics)
        if spec.roles.validation:
            accuracy[VALIDATION_ACCURACY] = metrics.pop(VALIDATION_ACCURACY)
        scaled = {name: 100 * value for name, value in accuracy.items()}
        for name, value in metrics.items():
            plain = "/".join(re.sub(r"[^A-Za-z0-9_-]", "_", part) or "_" for part in name.split("/"))
            scaled[plain if plain == name else f"{plain[:200]}-{digest(name)[:4]}"] = value
        points += [(name, value, checkpoint.step) for name, value in scaled.items()]
    return points
