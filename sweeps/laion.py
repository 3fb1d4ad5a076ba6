"""Tune a frozen CLIP on image-text shards, with and without Ent: the paper's Tables 2 and 6.

    python sweeps/laion.py --data-dir DATA --out RUNS
    optdom sweep --data-dir DATA --backbone tuned:RUNS/encoders/ent.safetensors --algorithms probe --out RUNS

Cost: 36 trials of one epoch, which on LAION-400M is 25,000 steps of 16,384 pairs; it needs GPUs.
`--hparams 1` runs only the authors' two choices. `--preset reduced` is for a few hundred pairs on a laptop.
The paper finds, averaged over seven shifts of ImageNet: CLIP L 52.6, tuned without Ent 50.0, with Ent 51.3.
"""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from optdom.analysis.findings.laion import chosen
from optdom.analysis.results.load import group_rows
from optdom.analysis.results.rows import Trial
from optdom.sweeps.driver.training_steps import laion_steps
from optdom.sweeps.driver.trial_kind import TrialKind
from optdom.sweeps.flags.shared import data_dir_flag, out_of, run_flags, set_flag
from optdom.sweeps.grids.laion import LaionGrid, expand_all, grids_from_flags
from optdom.sweeps.launch.experiment import Experiment
from optdom.sweeps.launch.from_flags import run_sweep
from optdom.trainables.laion.imagenet_sets import imagenet_folders
from optdom.trainables.laion.shards import find_shards
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.protocols.laion import ROWS, encoder_name
from optdom_core.schema.specs import RunSpec
from optdom_core.storage.folders import open_folder
from optdom_core.storage.local_files import cache_home
from optdom_core.storage.store import Store

TRIALS = TrialKind(
    name="laion",
    run="optdom.trainables.trials.laion:run",
    steps=laion_steps,
    reopen="optdom.trainables.laion.source:reopen",
    files=lambda data_dir: [*find_shards(data_dir), *imagenet_folders(data_dir)],
)
PRESETS = {
    "paper": LaionGrid(),
    "reduced": LaionGrid(draws=2, settings={"batch_size": 64, "epochs": 10, "mlp_width": 256}),
}


def add_flags(parser: ArgumentParser) -> None:
    """Declare the flags of the shards, of the grid, and of where the sweep runs."""
    data_dir_flag(parser, "holds the shards, ImageNet and its shifts")
    parser.add_argument("--backbone", default="clip-l", help="the one that made the shards; default: clip-l")
    parser.add_argument("--weights", type=Path, help="a local weights file for a timm or open_clip backbone")
    parser.add_argument("--preset", choices=PRESETS, default="paper")
    parser.add_argument("--algorithms", nargs="+", type=str.lower, choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--hparams", type=int, metavar="N", help="only the N draws nearest the authors' choice"
    )
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="default: 1")
    set_flag(parser, "fix hyperparameters; a list such as lmbda=0.1,1 makes a row for each value")
    run_flags(parser)


def run(flags: Namespace) -> None:
    """Run the trials that the output folder lacks, report on them, and keep each row's chosen encoder."""
    if flags.data_dir is None:
        raise UserError("give --data-dir, or set OPTDOM_DATA")
    grids = grids_from_flags(flags, PRESETS[flags.preset])
    from optdom.trainables.laion.source import open_laion

    data_dir = flags.data_dir.expanduser()
    # Each trial's encoder is kept beside its running state.
    keep_in = open_folder(flags.checkpoint_dir or out_of(flags)).location
    source = open_laion(
        data_dir, backbone=flags.backbone, weights=flags.weights, cache=cache_home(), keep_in=keep_in
    )
    specs = expand_all(grids, source.info, flags.workers_per_trial)
    run_sweep(flags, TRIALS, specs, [source])
    if not flags.dry_run:
        _keep_chosen_encoders(specs, keep_in, Store(out_of(flags)))


def _keep_chosen_encoders(specs: Sequence[RunSpec], keep_in: str, store: Store) -> None:
    """Copy each tuned row's choice for its first seed to a name that a script can know beforehand."""
    rows = group_rows(Trial(spec, store.read_record(spec.id)) for spec in specs if spec.hparams)
    for row in rows:
        name, record = row.key.algorithm, next(iter(chosen(row).values()), None)
        if not record or sum(other.key.algorithm == name for other in rows) > 1:
            continue
        if (content := open_folder(keep_in).read(file := encoder_name(record.spec.id))) is None:
            log.warning("%s lacks %s, the encoder of %s", keep_in, file, record.spec.name)
            continue
        store.folder.write(encoder_name(name), content)
        backbone = shlex.quote(f"tuned:{store.location}/{encoder_name(name)}")
        log.info("For Table 6: optdom sweep --algorithms probe --backbone %s", backbone)


EXPERIMENT = Experiment(command="laion", summary=__doc__, trials=TRIALS, add_flags=add_flags, run=run)

if __name__ == "__main__":
    sys.exit(EXPERIMENT.main())
