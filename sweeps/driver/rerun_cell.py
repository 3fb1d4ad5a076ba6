"""Running a cell's trials again, from what the output folder knows, and saying whether they repeated."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from optdom.trainables.sources.source import reopen
from optdom.trainables.trials.worker import Precisions
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.plugin_versions import as_version
from optdom_core.plugins import Plugin
from optdom_core.protocols.rows import OWN_ROWS
from optdom_core.protocols.spaces import draw_from
from optdom_core.schema.examples import Examples
from optdom_core.schema.records import Checkpoint, Record
from optdom_core.schema.specs import PROTOCOL, RunSpec
from optdom_core.storage.example_lists import read_examples, write_examples
from optdom_core.storage.feature_copies import load_features, load_prompts
from optdom_core.storage.local_files import cache_home
from optdom_core.storage.store import Store

from ..scheduling.ray_session import ray_session
from .folder_lock import exclusive
from .missing_trials import Execution, execute
from .rehearse import check_workers
from .reporting import Reporter
from .trial_kind import TrialKind


def own_plugins(spec: RunSpec, reference: str, location: str) -> list[Plugin]:
    """Register and return the user's file behind the trial's algorithm, if it has one.

    `reference` must name the code that the trial ran. The output folder's own copy is never run unasked,
    because a folder can come from anyone.
    """
    OWN_ROWS.clear()
    if not (code := spec.algorithm_code):
        return []
    advice = f"Give it as --algorithm FILE.py:OBJECT. The folder keeps a copy: {location}/code/{code}.py"
    if ":" not in reference:
        raise UserError(f"{spec.algorithm} came from a file of the user's. {advice}")
    if not (plugin := as_version(given := Plugin.read(reference), code, Store(location, quiet=True))):
        edited = "`optdom cell --try` takes it as it is now."
        raise UserError(f"{given.path}: is not the file that these trials ran. {edited} {advice}")
    plugin.register()
    return [plugin]


def as_edited(
    spec: RunSpec, reference: str, location: str, trials: TrialKind
) -> tuple[RunSpec, list[Plugin]]:
    """Register the user's code as it is now, and return the trial as it would run it, with its plugin."""
    if not (spec.algorithm_code and trials.space and ":" in reference):
        return spec, own_plugins(spec, reference, location)
    (plugin := Plugin.read(reference)).register()
    if not as_version(plugin, spec.algorithm_code, Store(location, quiet=True)):
        log.info("%s has been edited since the trial ran. It is tried as it is now.", plugin.path)
    # The trial keeps its own hyperparameters, and gets any that have been added.
    space = trials.space(spec.dataset, spec.backbone, spec.algorithm)
    hparams = draw_from(space, draw=spec.draw, seed=spec.seed) | spec.hparams
    return replace(spec, hparams=hparams, code=spec.code.replace(spec.algorithm_code, plugin.code)), [plugin]


def rerun_cell(location: str, specs: Sequence[RunSpec], how: Execution, data_dir: Path | None = None) -> None:
    """Run these trials of one cell again, print whether their numbers repeated, and print the tables."""
    if specs[0].protocol != PROTOCOL:
        raise UserError(
            f"the cell was run under protocol {specs[0].protocol}, and this optdom runs {PROTOCOL}"
        )
    check_workers(how)
    store = Store(location, repair=True)
    with exclusive(store) as lease:
        data = trial_data(store, specs[0], how.trials, data_dir)
        if how.trials.space and not read_examples(store, specs[0].data):
            images = getattr(data, "images", None)
            write_examples(
                store, images.examples(data.info) if images else Examples(info=data.info, labels=data.labels)
            )
        pairs: list[tuple[Record | None, Record]] = []
        with Reporter(store, mlflow=how.mlflow) as reporter:

            def save(record: Record) -> None:
                pairs.append((store.read_record(record.spec.id), record))
                reporter.save(record)

            with ray_session(how.compute) as placement:
                precisions = recorded_precisions(store, specs, how.compute.precision)
                execute(specs, lambda _: data, how, placement, store, lease, save=save, precisions=precisions)
            print(_verdict(pairs), end="\n\n")
            reporter.print_tables({specs[0].dataset})
            reporter.finish()


def recorded_precisions(store: Store, specs: Sequence[RunSpec], asked: str) -> Precisions:
    """Return the precisions in which to repeat these trials. A failed trial has no numbers to repeat."""
    records = filter(None, (store.read_record(spec.id) for spec in specs))
    return Precisions(asked, {each.spec.id: each.precision for each in records if each.status != "failed"})


def trial_data(store: Store, spec: RunSpec, trials: TrialKind, data_dir: Path | None = None) -> Any:
    """Return the folder's own copy of the trial's features, or else its images or shards.

    Those are looked for in `data_dir`, or else where they were. If they are gone, it raises UserError.
    """
    prompts = load_prompts(store, str(spec.hparams["prompts"])) if "prompts" in spec.hparams else None
    if trials.reopen and (whereabouts := store.read_inputs(spec.data)):
        moved = {"data_dir": str(data_dir.expanduser().absolute())} if data_dir else {}
        whereabouts = whereabouts | moved | {"out": store.location}
        try:
            source = reopen(trials.reopen, whereabouts, spec.data, cache_home())
            data = source.load("cpu")
        except UserError as error:
            raise UserError(f"{error}\nIf the data has moved, give its place as --data-dir.") from None
        if "prompts" not in spec.hparams:
            return data
        return replace(data, prompts=source.prompts() if prompts is None else prompts)
    data = load_features(store, spec.data)
    if data is None or ("prompts" in spec.hparams and prompts is None):
        raise UserError(
            f"{store.location} lacks {spec.dataset}'s features, or where its images are. "
            "Run the sweep's command again to restore them."
        )
    return replace(data, prompts=prompts)


def accuracy_gap(one: Checkpoint, other: Checkpoint) -> float:
    """Return the largest difference in accuracy between two checkpoints, over every split of every domain."""
    pairs = zip(one.in_accuracy + one.out_accuracy, other.in_accuracy + other.out_accuracy, strict=True)
    return max((abs(first - second) for first, second in pairs), default=0)


def _verdict(pairs: list[tuple[Record | None, Record]]) -> str:
    ran = [
        (old if old and old.status != "failed" else None, new) for old, new in pairs if new.status != "failed"
    ]
    compared = [(old, new) for old, new in ran if old]
    changed = [(old, new) for old, new in compared if old.outcome != new.outcome]
    lines = []
    if changed:
        lines.append(f"The numbers did not repeat: {len(changed)} of {len(compared)} trials changed.")
        lines += [f"  {new.spec.name}: {difference(old, new)}" for old, new in changed]
        lines.append("The table now shows the new records; the old ones are kept in replaced/.")
    elif compared:
        lines.append(f"The numbers repeated exactly, in all {len(compared)} trials that had a record.")
    if len(ran) > len(compared):
        lines.append(f"{len(ran) - len(compared)} trials had no earlier result to compare with.")
    if len(pairs) > len(ran):
        lines.append(f"{len(pairs) - len(ran)} trials failed; any earlier records of theirs stand.")
    return "\n".join(lines)


def difference(old: Record, new: Record) -> str:
    """Return how a second result of a trial differs from the first."""
    if old.status != new.status:
        return f"first {old.status}, then {new.status}"
    gaps = map(accuracy_gap, old.checkpoints, new.checkpoints)
    places = f"first on {where_it_ran(old)}, then on {where_it_ran(new)}"
    return f"accuracies moved by up to {100 * max(gaps, default=0):.2f} points ({places})"


def where_it_ran(record: Record) -> str:
    """Return the trial's device, and its precision if the record has one."""
    return " in ".join(
        str(record.provenance[key]) for key in ("device", "precision") if key in record.provenance
    )
