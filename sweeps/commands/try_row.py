"""Run one trial of a row in this process, and print its losses as they come."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from optdom.sweeps import domainbed, end_to_end
from optdom.trainables.datasets.find import find_datasets
from optdom.trainables.readers.hints import Hints
from optdom.trainables.sources.source import Source
from optdom_core.errors import UserError
from optdom_core.interpreter import collector_paused
from optdom_core.messages import log
from optdom_core.protocols.names import names_meant
from optdom_core.schema.specs import RunSpec

from ..flags.shared import data_flags, device_flags, has_no_data, role_flags, set_flag, steps_flag
from ..grids.domainbed import Grid
from ..grids.domainbed_flags import grids_from_flags
from ..grids.own_rows import register_plugins
from ..launch.from_flags import demo_sources, feature_sources, image_sources


def add_flags(parser: ArgumentParser) -> None:
    """Declare the row, its data, and which of its trials to run."""
    parser.add_argument(
        "algorithms", nargs=1, metavar="ROW", help="a name from `optdom list`, or your own as FILE.py:OBJECT"
    )
    data_flags(parser)
    trial = parser.add_argument_group("the trial")
    trial.add_argument("--target", metavar="DOMAIN", help="the held-out domain; default: the first")
    role_flags(trial)
    trial.add_argument("--seed", type=int, default=0)
    trial.add_argument("--draw", type=int, default=0, help="default: 0, the default hyperparameters")
    set_flag(trial, "fix hyperparameters")
    steps_flag(trial)
    device_flags(trial)
    trial.add_argument("--end-to-end", action="store_true", help="train the backbone too")
    end_to_end.network_flags(trial)
    # The trial is picked from a grid that these flags of a sweep would give.
    parser.set_defaults(hparams=1, seeds=1, targets=[], leave_one_out=False, search="random", prune=False)


def run(flags: Namespace) -> None:
    """Run the very trial that a sweep would, with no Ray, MLflow or output folder."""
    from ..driver.try_trial import try_trial, whole_tracebacks

    if min(flags.seed, flags.draw) < 0:
        raise UserError("--seed and --draw count from 0")
    if not flags.end_to_end and (flags.preset != "paper" or flags.image_size is not None):
        raise UserError("--preset and --image-size need --end-to-end")
    with collector_paused(), whole_tracebacks():
        plugins = register_plugins(flags.algorithms)
        _keep_one_dataset(flags)
        if flags.end_to_end:
            grids, backbone = end_to_end.grids_and_backbone(flags, plugins)
            trials, sources = end_to_end.TRIALS, image_sources(flags, backbone, grids[0].algorithms)
        else:
            grids = grids_from_flags(
                flags, domainbed.DEMO if has_no_data(flags) else domainbed.PAPER, plugins
            )
            trials = domainbed.TRIALS
            sources = demo_sources(flags) if has_no_data(flags) else feature_sources(flags)
        if len(grids) > 1:
            raise UserError("--set takes one value for each name here, and not a list")
        spec, source = _chosen(flags, grids[0], sources[0]), sources[0]
        source.check_hparams(spec.hparams)

        def load(device: str) -> Any:
            data = source.load(device)
            return replace(data, prompts=source.prompts()) if "prompts" in spec.hparams else data

        own = list(plugins.values())
        try_trial(spec, load, trials, own, device=flags.device, precision=flags.precision, steps=flags.steps)


def _keep_one_dataset(flags: Namespace) -> None:
    if len(flags.datasets) > 1:
        raise UserError("a trial has one dataset, so --datasets takes one name here")
    if flags.data_dir and len(found := find_datasets(flags.data_dir, flags.datasets, Hints.of(flags))) > 1:
        log.info("Taking %s. Choose another dataset with --datasets.", found[0].name)
        flags.datasets = [found[0].name]


def _chosen(flags: Namespace, grid: Grid, source: Source) -> RunSpec:
    targets = () if flags.target is None else (flags.target,)
    if not (targets or grid.sources):
        validation = names_meant(grid.validation_domain or "", source.info.domains)
        targets = (next(name for name in source.info.domains if name not in validation),)
    grid = replace(grid, targets=targets, seeds=flags.seed + 1, draws=flags.draw + 1)
    if (spec := grid.expand([source.info])[-1]).draw != flags.draw:
        raise UserError(f"--draw {flags.draw}: {spec.algorithm} has nothing to draw, so its only draw is 0")
    return spec
