"""The grid of the scientific and the bridge setting: from flags to trials."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from optdom.trainables.datasets.find import find_datasets
from optdom.trainables.readers.hints import Hints
from optdom.trainables.sources.source import Source
from optdom_core.errors import UserError, unknown_name
from optdom_core.messages import log
from optdom_core.protocols.ablations import ABLATION_ROWS
from optdom_core.schema.specs import DataInfo, RunSpec, Value

from ..flags.set_values import parse_setting_lists
from ..flags.shared import data_flags, run_flags, set_flag
from ..launch.from_flags import feature_sources, image_sources
from .checks import MOST_TRIALS, check_cad

# At 0, per_class keeps every example, and z_width the encoder's own width.
_COMMON: dict[str, Value] = {"lr": 5e-5, "temperature": 0.1, "per_class": 0, "z_width": 0}
_ON_FEATURES: dict[str, Value] = {"mlp_width": 1024, "mlp_dropout": 0.0}
_ON_IMAGES: dict[str, Value] = {"image_size": 224}


@dataclass(frozen=True, kw_only=True)
class Preset:
    """One size of an ablation: its default backbone, its lambdas and its seeds."""

    backbone: str
    lambdas: tuple[float, ...]
    # These rows try other values of lambda.
    lambdas_of: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    seeds: int = 5
    # These change the paper's settings, on stored features and on images.
    on_features: dict[str, Value] = field(default_factory=dict)
    on_images: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AblationGrid:
    """The grid of rows x lambdas x seeds that the scientific and the bridge setting share."""

    experiment: str
    rows: tuple[str, ...]
    hparams: dict[str, Value]
    presets: dict[str, Preset]
    # It raises UserError if this experiment's trials could not run on the data with these hyperparameters.
    check_data: Callable[[Source, dict[str, Value]], None]

    def add_flags(self, parser: ArgumentParser) -> None:
        """Declare the flags of the data, of the grid, and of where the sweep runs."""
        backbone = self.presets["paper"].backbone
        data_flags(parser, f"the network to train; default: {backbone}. With stored features, only a label")
        parser.add_argument("--preset", choices=self.presets, default="paper")
        parser.add_argument(
            "--algorithms",
            nargs="+",
            type=str.lower,
            metavar="ROW",
            help=f"default: {' '.join(self.rows)}; on stored features, all but standard",
        )
        parser.add_argument("--seeds", type=int, metavar="N", help="default: the preset's")
        set_flag(parser, "fix hyperparameters; a list such as lmbda=0.1,1 replaces the preset's lambdas")
        run_flags(parser)

    def plan(self, flags: Namespace) -> tuple[list[RunSpec], list[Source]]:
        """Return the trials that the flags ask for, and their data. A mistake raises UserError."""
        preset = self.presets[flags.preset]
        seeds = preset.seeds if flags.seeds is None else flags.seeds
        if not 1 <= seeds <= MOST_TRIALS // 1000:
            raise UserError(f"--seeds is a count from 1 to {MOST_TRIALS // 1000:,}, not {seeds}")
        stored = _holds_features(flags)
        rows = self._rows(flags.algorithms, stored)
        defaults = _COMMON | self.hparams | (_ON_FEATURES if stored else _ON_IMAGES)
        changes = preset.on_features if stored else preset.on_images
        givens = parse_setting_lists(flags.set, defaults | {"lmbda": 1.0, "fixed_domain": ""})
        sources = feature_sources(flags) if stored else image_sources(flags, preset.backbone)

        specs: dict[str, RunSpec] = {}
        for source, given in product(sources, givens):
            # A value that is the paper's own makes no row of its own.
            settings = {
                name: value for name, value in (changes | given).items() if value != defaults.get(name)
            }
            self._check(source, rows, defaults | settings)
            for row, seed in product(rows, range(seeds)):
                lambdas = preset.lambdas_of.get(row, preset.lambdas)
                trials = self._trials(source.info, row, seed, lambdas, defaults, settings)
                specs |= {spec.id: spec for spec in trials}
            if len(specs) > MOST_TRIALS:
                raise UserError(f"the grid has over {MOST_TRIALS:,} trials, which is the limit")
        return list(specs.values()), sources

    def _rows(self, wanted: Sequence[str] | None, stored: bool) -> list[str]:
        for row in wanted or ():
            if row not in self.rows:
                raise unknown_name("algorithm", row, self.rows)
            if stored and ABLATION_ROWS[row].needs_images:
                raise UserError(f"{row} augments images, and the data is stored features")
        if stored and not wanted:
            log.info("The data is stored features, so the row standard, which augments images, is left out.")
        return [row for row in wanted or self.rows if not (stored and ABLATION_ROWS[row].needs_images)]

    def _trials(
        self,
        info: DataInfo,
        name: str,
        seed: int,
        lambdas: Sequence[Value],
        defaults: dict[str, Value],
        settings: dict[str, Value],
    ) -> Iterator[RunSpec]:
        """Yield one row's trials for one seed. Each lambda is a setting, which `optdom cell` can name."""
        row = ABLATION_ROWS[name]
        lambdas = [settings["lmbda"]] if "lmbda" in settings else lambdas
        common = {key: value for key, value in settings.items() if key != "lmbda"}
        variants = [common | {"lmbda": each} for each in lambdas] if row.bottleneck else [common]
        targets = [(domain,) for domain in info.domains] if row.leaves_target_out else [()]
        unused = {"weight_points"} if row.bottleneck else set()
        unused |= set() if row.augmentation == "single-dom" else {"fixed_domain"}
        for own, held_out in product(variants, targets):
            yield RunSpec(
                experiment=self.experiment,
                dataset=info.name,
                backbone=info.backbone,
                data=info.fingerprint,
                domains=info.domains,
                algorithm=name,
                held_out=held_out,
                seed=seed,
                draw=0,
                hparams={key: value for key, value in (defaults | own).items() if key not in unused},
                settings=own,
            )

    def _check(self, source: Source, rows: Sequence[str], hparams: dict[str, Value]) -> None:
        info = source.info
        _check_values(info, rows, hparams)
        if len(info.domains) < 2 or len(info.classes) < 2:
            raise UserError(f"{info.name}: a source and a target need two domains, and two classes")
        for name in rows:
            row, present = ABLATION_ROWS[name], info.classes_present
            for left_out in range(len(present)) if row.leaves_target_out else [None]:
                trained = [classes for number, classes in enumerate(present) if number != left_out]
                check_cad(f"{info.name}, {name}", row.bottleneck, trained)
        self.check_data(source, hparams)


def _holds_features(flags: Namespace) -> bool:
    kinds = {
        found.name: not found.has_images
        for found in find_datasets(flags.data_dir, flags.datasets, Hints.of(flags))
    }
    if len(set(kinds.values())) > 1:
        stored = ", ".join(name for name in kinds if kinds[name])
        raise UserError(
            f"only some datasets are stored features or tables ({stored}); run those apart, with --datasets"
        )
    return all(kinds.values())


def _check_values(info: DataInfo, rows: Sequence[str], hparams: dict[str, Value]) -> None:
    for name in ("per_class", "z_width", "weight_points"):
        if int(hparams.get(name, 0)) < 0:
            raise UserError(f"--set {name}={hparams[name]}: {name} must be a whole number from 0")
    if not 1e-10 <= float(hparams.get("sample_weight", 1)) <= 1:
        raise UserError(f"--set sample_weight={hparams['sample_weight']}: it must be from 1e-10 to 1")
    if "standard" in rows and int(hparams["batch_size"]) % 2:
        raise UserError("standard takes two views of each image, so batch_size must be even")
    if hparams.get("fixed_domain", info.domains[0]) not in info.domains:
        raise unknown_name(f"domain of {info.name}", str(hparams["fixed_domain"]), info.domains)
