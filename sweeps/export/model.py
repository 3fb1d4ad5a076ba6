"""From an output folder to a model file: pick the trial, train it again, and check it against its record."""

import os
import pkgutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from optdom.analysis.results.load import group_rows, load_trials
from optdom.analysis.results.rows import RowTrials
from optdom.analysis.selection.cells import compute_cell
from optdom.analysis.selection.measures import suited_rows
from optdom.analysis.selection.rules import own_rule
from optdom.trainables.devices import local_device
from optdom.trainables.export.model_file import ModelFile
from optdom.trainables.export.packed_backbone import pack_backbone
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.protocols.benchmarks import fold_name
from optdom_core.protocols.rows import own_imports, row_named
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.specs import PROTOCOL
from optdom_core.storage.store import Store

from ..driver.rerun_cell import accuracy_gap, own_plugins, recorded_precisions, trial_data, where_it_ran
from ..driver.trial_kind import TrialKind
from ..flags.cell_address import find_row, find_targets
from ..flags.table_choices import check_rule, lack_of_predictions, measure_of
from .backbone import NamedBackbone, frozen_backbone, text_column
from .choice import Pick, pick_cell, pick_for_all_domains


def export_model(flags: Namespace, trial_kind: Callable[[str], TrialKind]) -> None:
    """Do what `optdom export` was asked, and print how the model compares with its record."""
    out, device = flags.out.expanduser(), local_device(flags.device)
    _check_out(out)
    store = Store(flags.runs, quiet=True)
    row, named = _row_and_backbone(flags, group_rows(load_trials(store)))
    trials = trial_kind(row.key.experiment)
    if not trials.retrain:
        raise UserError(f"only frozen and end-to-end rows are exported, and this is a {trials.name} row")
    rule = flags.selection or own_rule(row)
    pick = _pick(flags, row, rule)
    spec = pick.spec
    if own_plugins(spec, flags.algorithm, flags.runs) and row_named(spec.algorithm).whole_method:
        raise UserError(f"{spec.algorithm} builds its own networks, and a model file holds no code")

    # The folder notes the whereabouts of images only for trials that train their backbone on them.
    trains_backbone = bool(store.read_inputs(spec.data))
    if trains_backbone and (named or flags.weights or flags.without_backbone):
        raise UserError(
            "an end-to-end row trains its own backbone, so --weights and --without-backbone have no use, "
            f"and --backbone can only be {spec.backbone}"
        )
    data, backbone = trial_data(store, spec, trials, flags.data_dir), None
    is_table = not trains_backbone and bool(data.columns)
    if is_table and (named or flags.weights):
        raise UserError(f"{spec.dataset} is a table of features, so its model has no backbone to name")
    if not (trains_backbone or is_table or flags.without_backbone):
        backbone = frozen_backbone(store, data, named, flags.weights, flags.data_dir)
    log.info(
        "Training %s up to step %d, on the %s.", spec.name, pick.step, "CPU" if device == "cpu" else "GPU"
    )
    precision = recorded_precisions(store, [spec], flags.precision).of(spec)
    with own_imports(spec):
        trained = pkgutil.resolve_name(trials.retrain)(spec, data, pick.step, device, precision)
    point = trained.checkpoint
    ModelFile(
        classes=data.info.classes,
        head=trained.head,
        backbone=pack_backbone(trained.backbone) if trained.backbone else backbone,
        scaling=trained.scaling,
        text_column=text_column(store, data, backbone),
        training={
            "trial": spec.to_json(),
            "selection": rule,
            "select_by": flags.select_by,
            "step": point.step,
            "in_accuracy": point.in_accuracy,
            "out_accuracy": point.out_accuracy,
        },
    ).write(out)
    print(f"{out}: {spec.name}, step {point.step}\n{_verdict(pick, point, trained.as_trained)}")


def _check_out(out: Path) -> None:
    if out.is_dir():
        raise UserError(f"{out}: is a folder; --out names a file, such as model.safetensors")
    above = next(folder for folder in out.absolute().parents if folder.exists())
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise UserError(f"{out}: cannot be written, since {above} is not a folder that you can write to")


def _row_and_backbone(flags: Namespace, rows: list[RowTrials]) -> tuple[RowTrials, NamedBackbone | None]:
    """Return the row to export, and the encoder that --backbone names, if it names one.

    --backbone is taken for a row's label where a row has it. Otherwise it is an encoder to load, and that
    encoder's own label may then pick the row.
    """
    labels = {fold_name(row.key.backbone) for row in rows}
    if flags.backbone is None or flags.without_backbone or fold_name(flags.backbone) in labels:
        return find_row(rows, flags, flags.backbone), None
    named = NamedBackbone(flags.backbone, flags.weights, typed=True)
    label = named.loaded.label
    return find_row(rows, flags, label if fold_name(label) in labels else None), named


def _pick(flags: Namespace, row: RowTrials, rule: str) -> Pick:
    if row.key.protocol != PROTOCOL:
        raise UserError(f"the row was run under protocol {row.key.protocol}, and this optdom runs {PROTOCOL}")
    is_named = flags.target is not None or flags.sources or row.key.roles.together
    if not (flags.all_domains or is_named) or (flags.all_domains and flags.target is not None):
        raise UserError(f"give either --all-domains or --target, one of {', '.join(row.targets)}")
    seed = row.seeds[0] if flags.seed is None else flags.seed
    if seed not in row.seeds:
        raise UserError(f"--seed {seed}: the row's seeds are {', '.join(map(str, row.seeds))}")
    check_rule(rule, measure := measure_of(flags))
    targets = row.targets if flags.all_domains else find_targets(row, flags)
    suited_rows([row], measure)
    if any(compute_cell(row, rule, target, measure).lacking for target in targets):
        raise UserError(lack_of_predictions([row], every_draw=True))
    if flags.all_domains:
        return pick_for_all_domains(row, rule, seed, measure)
    # Targets that are held out together share one model.
    return pick_cell(row, rule, targets[0], seed, measure)


def _verdict(pick: Pick, found: Checkpoint, as_trained: Checkpoint) -> str:
    if not pick.record:
        return (
            f"Mean out-split accuracy {fmean(found.out_accuracy):.1%}. It trained on every domain, "
            "so this says nothing of a new one: the table does."
        )
    spec = pick.spec
    recorded = next(point for point in pick.record.checkpoints if point.step == pick.step)
    now, then = (spec.mean_on_targets(point.in_accuracy) for point in (found, recorded))
    subject = "Mean accuracy" if spec.roles.together else "Accuracy"
    accuracy = f"{subject} on {spec.held_out_name}'s in-split: {now:.2%}"
    if not (gap := accuracy_gap(found, recorded)):
        return f"{accuracy}. Every split's accuracy is the recorded one."
    if not accuracy_gap(as_trained, recorded):
        return (
            f"{accuracy}; the record has {then:.2%}. The trial repeated exactly "
            f"({where_it_ran(pick.record)}), and the file's plain float32 rounds differently."
        )
    log.warning(
        "The trial did not repeat exactly: accuracies moved by up to %.2f points. It first ran on %s, "
        "and sums round differently on another device, in another precision, or in a stack.",
        100 * gap,
        where_it_ran(pick.record),
    )
    return f"{accuracy}; the record has {then:.2%}."
