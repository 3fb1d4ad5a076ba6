"""DomainBed's grid from its flags, whether frozen or end to end."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace

from optdom_core.errors import UserError
from optdom_core.plugins import Plugin
from optdom_core.protocols.rows import ROWS

from ..flags.set_values import parse_setting_lists
from .domainbed import Grid, default_hparams, has_row
from .own_rows import row_names


def grids_from_flags(
    flags: Namespace, usual: Grid, plugins: Mapping[str, Plugin], fixed: Sequence[str] = ()
) -> list[Grid]:
    """Return `usual` as the flags change it, once for each combination of the values in --set.

    `fixed` holds further NAME=VALUE words, as if they had been given to --set.
    """
    if flags.prune and flags.search != "optuna":
        raise UserError("--prune needs --search optuna")
    algorithms = row_names(flags.algorithms, plugins)
    own = default_hparams(usual.space, algorithms)
    # The other rows' names are known too, so that the error can say that no chosen row has such a one.
    known = default_hparams(usual.space, [name for name in ROWS if has_row(usual.space, name)]) | own
    return [
        replace(
            usual,
            algorithms=algorithms,
            draws=usual.draws if flags.hparams is None else flags.hparams,
            seeds=usual.seeds if flags.seeds is None else flags.seeds,
            targets=tuple(flags.targets),
            leave_one_out=flags.leave_one_out,
            sources=tuple(flags.sources),
            validation_domain=flags.validation_domain,
            holdout_fraction=usual.holdout_fraction
            if flags.holdout_fraction is None
            else flags.holdout_fraction,
            search="optuna-pruned" if flags.prune else flags.search,
            has_preset_rate="lr" in usual.settings and "lr" not in settings,
            settings={name: value for name, value in usual.settings.items() if name in own} | settings,
        )
        for settings in parse_setting_lists([*flags.set, *fixed], known)
    ]
