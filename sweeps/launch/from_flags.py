"""From an experiment's flags to its data, and from its trials to their run."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from optdom.trainables.readers.hints import Hints
from optdom.trainables.sources.extraction_options import ExtractionOptions
from optdom.trainables.sources.frozen_features import open_sources
from optdom.trainables.sources.source import Source
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.plugins import Plugin
from optdom_core.protocols.rows import OWN_NETWORK, row_named
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.local_files import cache_home

from ..driver.missing_trials import Execution
from ..driver.sweep import Sweep
from ..driver.trial_kind import TrialKind
from ..flags.shared import out_of
from ..scheduling.ray_session import Compute, is_job_address, resolve_address


def compute_of(flags: Namespace) -> Compute:
    """Return what the flags of `compute_flags` ask for. A dashboard's address raises UserError."""
    address = resolve_address(flags.address)
    if is_job_address(address):
        raise UserError(
            f"only a sweep can be submitted to {address}. Run `optdom {flags.command}` on the head, "
            "or here with --address local."
        )
    names = (
        "device",
        "precision",
        "workers",
        "stack",
        "workers_per_trial",
        "checkpoint_dir",
        "trial_timeout",
    )
    return Compute(address=address, **{name: getattr(flags, name) for name in names if name in flags})


def execution_of(flags: Namespace, trials: TrialKind, plugins: Iterable[Plugin] = ()) -> Execution:
    """Return how these trials are to run, from the flags of `compute_flags`."""
    return Execution(
        trials=trials,
        compute=compute_of(flags),
        mlflow=not flags.no_mlflow,
        plugins=list(plugins),
        worker=flags.worker,
    )


def demo_sources(flags: Namespace) -> list[Source]:
    """Return the embedded rotated digits, for a sweep that was given no data."""
    from optdom.trainables.datasets.digits import rotated_digits

    if given := next((name for name in ("backbone", "weights") if getattr(flags, name)), None):
        raise UserError(f"--{given} needs data: give --data-dir, or set OPTDOM_DATA")
    log.info("No data was given (--data-dir or OPTDOM_DATA), so this is a small sweep on rotated digits.")
    log.info(
        "For the paper's grid: `optdom data download PACS --data-dir DATA`, and then "
        "`python sweeps/domainbed.py --data-dir DATA`."
    )
    return [Source.holding(rotated_digits())]


def feature_sources(flags: Namespace) -> list[Source]:
    """Return the datasets that the flags name, as stored features or as images for a frozen backbone."""
    out = out_of(flags) if "default_out" in flags else None
    extraction = ExtractionOptions(precision=flags.precision, apple_gpu=flags.device == "auto")
    return _open(partial(open_sources, out=out, extraction=extraction), flags, flags.backbone, flags.weights)


def image_sources(flags: Namespace, default_backbone: str, rows: Sequence[str] = ()) -> list[Source]:
    """Return the datasets that the flags name, as images with a backbone to train on them.

    If one of the `rows` builds its own network, each dataset also comes without a backbone.
    """
    from optdom.trainables.sources.trainable_images import open_image_domains

    if flags.backbone == OWN_NETWORK:
        raise UserError(f"--backbone {OWN_NETWORK} is only a label, of the rows that build their own network")
    own = [name for name in rows if row_named(name).whole_method]
    if own and (flags.backbone or flags.weights):
        log.warning("%s builds its own network, so --backbone and --weights do not apply to it.", own[0])
    sources = _open(open_image_domains, flags, OWN_NETWORK, None) if own else []
    if own and len(own) == len(rows):
        return sources
    return _open(open_image_domains, flags, flags.backbone or default_backbone, flags.weights) + sources


def _open(
    opener: Callable[..., list[Source]], flags: Namespace, backbone: str | None, weights: Path | None
) -> list[Source]:
    options = {"weights": weights, "cache": cache_home(), "skip_unreadable": flags.skip_unreadable}
    return opener(flags.data_dir, flags.datasets, backbone=backbone, hints=Hints.of(flags), **options)


def run_sweep(
    flags: Namespace,
    trials: TrialKind,
    specs: Sequence[RunSpec],
    sources: Sequence[Source],
    plugins: Iterable[Plugin] = (),
) -> None:
    """Run what the output folder lacks of these trials, and print the tables. It reads `run_flags`."""
    sweep = Sweep(specs, sources, out_of(flags), execution_of(flags, trials, plugins))
    if flags.dry_run:
        return sweep.print_plan()
    with sweep.opened():
        sweep.run_missing()
        sweep.print_tables()
        sweep.finish()
