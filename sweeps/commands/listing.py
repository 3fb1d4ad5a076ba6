"""List the algorithms, their hyperparameters, the backbones, the benchmarks and the experiments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from optdom.analysis.results.published import method_figures
from optdom.analysis.tables.formats import text_grid
from optdom_core.protocols.benchmarks import BENCHMARKS
from optdom_core.protocols.end_to_end import FEWEST_MEMBERS
from optdom_core.protocols.leading_rows import AVERAGES, MEMBERS
from optdom_core.protocols.rows import OWN_ROWS, ROWS, row_named

from ..grids.domainbed import has_row
from ..grids.own_rows import register_plugins, row_names
from .experiments import EXPERIMENTS, TRIAL_KINDS

_BACKBONES = {
    "clip-l, clip-s": "OpenAI's ViT-B/32 and RN50",
    "dino": "DINO's ResNet-50",
    "timm:NAME": "any timm model",
    "hf:NAME": "a transformers image or image-text model",
    "ARCHITECTURE:TAG": "any open_clip model",
    "tuned:FILE": "an encoder from `optdom laion`",
    "FILE.py:OBJECT": "your own",
}


def add_flags(parser: ArgumentParser) -> None:
    """Declare the rows whose hyperparameters are to be shown."""
    parser.add_argument(
        "algorithms",
        nargs="*",
        metavar="ALGORITHM",
        help="show these rows' hyperparameters; FILE.py:OBJECT too",
    )


def _section(title: str, lines: Iterable[Iterable[object]]) -> str:
    return "\n  ".join([title, *text_grid([list(map(str, line)) for line in lines])])


def _spaces(name: str) -> list[str]:
    members = {MEMBERS: f"as --hparams, and at least {FEWEST_MEMBERS}"} if row_named(name).combines else {}
    return [
        _section(f"{name}, {trials.name} (default; draws)", {**trials.space("", "", name), **members}.items())
        for trials in TRIAL_KINDS.values()
        if trials.space and has_row(trials.space, name)
    ]


def _published(name: str) -> list[str]:
    methods = [] if name in OWN_ROWS else method_figures(name)
    return [_section(f"{name}, as published: {method.origin}", method.means.items()) for method in methods]


def run(flags: Namespace) -> None:
    """Print the named rows' search spaces and published figures, or with no names all the choices."""
    if flags.algorithms:
        names = row_names(flags.algorithms, register_plugins(flags.algorithms))
        print("\n\n".join(section for name in names for section in (*_spaces(name), *_published(name))))
        return
    rows = [
        (name, " or ".join(["frozen"] * row.frozen + ["end to end"] * row.end_to_end), row.summary)
        for name, row in (ROWS | OWN_ROWS).items()
    ]
    sections = [
        _section("Algorithms (`optdom list NAME` gives the hyperparameters)", rows),
        _section(
            "Averages, for any row that trains",
            [(f"ROW+{name}", row.summary) for name, row in AVERAGES.items()],
        ),
        _section("Backbones", _BACKBONES.items()),
        _section("Benchmarks", [(b.name, f"{b.classes} classes", ", ".join(b.domains)) for b in BENCHMARKS]),
        _section("Experiments", [(each.command, each.summary.partition("\n")[0]) for each in EXPERIMENTS]),
    ]
    print("\n\n".join(sections))
