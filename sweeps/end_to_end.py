"""Run DomainBed's grid end to end, training the whole backbone: the upper half of the paper's Table 4.

    python sweeps/end_to_end.py --data-dir DATA --datasets PACS --out RUNS

Cost: 200 trials a row on PACS, each 5,001 steps of a ResNet-50 on about 100 images; it needs GPUs.
The paper finds, on PACS under oracle selection: ERM 86.7, CORAL 87.1, CAD 87.3.
`--preset reduced` is a ResNet-18 at 64 pixels for 120 steps, which a laptop finishes.
"""

import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Mapping
from dataclasses import replace

from optdom.sweeps.driver.training_steps import end_to_end_steps
from optdom.sweeps.driver.trial_kind import TrialKind
from optdom.sweeps.flags.shared import data_flags, grid_flags, out_of, run_flags
from optdom.sweeps.grids.domainbed import Grid, expand_all
from optdom.sweeps.grids.domainbed_flags import grids_from_flags
from optdom.sweeps.grids.own_rows import register_plugins
from optdom.sweeps.launch.experiment import Experiment
from optdom.sweeps.launch.from_flags import image_sources, run_sweep
from optdom_core.plugins import Plugin
from optdom_core.protocols.end_to_end import DEFAULT_BACKBONE, end_to_end_space

TRIALS = TrialKind(
    name="end-to-end",
    run="optdom.trainables.trials.end_to_end:run",
    steps=end_to_end_steps,
    space=end_to_end_space,
    rehearse="optdom.trainables.trials.rehearsal:rehearse_end_to_end",
    reopen="optdom.trainables.sources.trainable_images:reopen",
    retrain="optdom.trainables.export.retraining:retrain_network",
)
ALGORITHMS = ("erm", "irm", "groupdro", "mixup", "coral", "mmd", "dann", "cdann", "vrex", "cad")
PAPER = Grid(experiment=TRIALS.name, space=end_to_end_space, algorithms=ALGORITHMS)
# So few steps need the top of the learning rate's range.
_REDUCED = {"batch_size": 16, "image_size": 64, "steps": 120} | dict.fromkeys(("lr", "lr_g", "lr_d"), 3e-4)
# Each preset's default backbone, and its grid.
PRESETS = {
    "paper": (DEFAULT_BACKBONE, PAPER),
    "reduced": ("timm:resnet18.a1_in1k", replace(PAPER, draws=1, seeds=1, settings=dict(_REDUCED))),
}


def add_flags(parser: ArgumentParser) -> None:
    """Declare the frozen sweep's flags, with an image size and a preset."""
    data_flags(parser, backbones=f"any of timm's, open_clip's or transformers'; default: {DEFAULT_BACKBONE}")
    grid_flags(parser, ALGORITHMS)
    network_flags(parser)
    run_flags(parser)


def network_flags(parser: _ActionsContainer) -> None:
    """Declare the flags that `grids_and_backbone` reads beside the grid's."""
    parser.add_argument(
        "--image-size", type=int, metavar="PIXELS", help="the same as --set image_size=PIXELS"
    )
    parser.add_argument("--preset", choices=PRESETS, default="paper")


def grids_and_backbone(flags: Namespace, plugins: Mapping[str, Plugin]) -> tuple[list[Grid], str]:
    """Return the preset's grid as the flags change it, and the preset's backbone."""
    backbone, usual = PRESETS[flags.preset]
    size = [] if flags.image_size is None else [f"image_size={flags.image_size}"]
    return grids_from_flags(flags, usual, plugins, size), backbone


def run(flags: Namespace) -> None:
    """Run the trials that the output folder lacks, and report on all of them."""
    plugins = register_plugins(flags.algorithms, out_of(flags))
    grids, backbone = grids_and_backbone(flags, plugins)
    sources = image_sources(flags, backbone, grids[0].algorithms)
    specs = expand_all(grids, [source.info for source in sources])
    run_sweep(flags, TRIALS, specs, sources, plugins.values())


EXPERIMENT = Experiment(command="end-to-end", summary=__doc__, trials=TRIALS, add_flags=add_flags, run=run)

if __name__ == "__main__":
    sys.exit(EXPERIMENT.main())
