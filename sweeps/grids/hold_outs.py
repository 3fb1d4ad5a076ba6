"""From --targets, --sources, --validation-domain and --holdout-fraction to what each trial holds out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from optdom_core.errors import UserError, unknown_name
from optdom_core.protocols.names import domains_meant, names_meant
from optdom_core.schema.roles import DomainRoles
from optdom_core.schema.seeding import out_split_size
from optdom_core.schema.specs import DataInfo


class HoldOut(NamedTuple):
    """The domains that one cell's trials hold out, and the roles under which they do."""

    domains: tuple[str, ...]
    roles: DomainRoles


def check_targets(targets: Sequence[str], datasets: Sequence[DataInfo]) -> None:
    """Refuse a target that no dataset has. A dataset that lacks it is passed over."""
    for target in targets:
        if not any(domains_meant(target, info.domains) for info in datasets):
            raise unknown_name(
                "target", target, dict.fromkeys(name for info in datasets for name in info.domains)
            )


def roles_on(info: DataInfo, validation: str | None, fraction: float) -> DomainRoles:
    """Return the roles that every cell of this dataset shares, or raise UserError if it cannot have them."""
    meant = [""] if validation is None else names_meant(validation, info.domains)
    if len(meant) != 1:
        raise UserError(f"{info.name}: {unknown_name('validation domain', str(validation), info.domains)}")
    size, smallest = min(zip(info.sizes, info.domains, strict=True))
    if not out_split_size(size, fraction):
        raise UserError(
            f"--holdout-fraction {fraction:g} leaves {info.name}'s {smallest} no out-split: "
            f"it has {size} examples"
        )
    return DomainRoles(validation=meant[0], holdout_fraction=fraction)


def all_but(sources: Sequence[str], info: DataInfo, roles: DomainRoles) -> tuple[str, ...]:
    """Return the targets that are left by these sources, or raise UserError if there is none."""
    trained: set[str] = set()
    for source in sources:
        if not (meant := domains_meant(source, info.domains)):
            raise UserError(f"{info.name}: {unknown_name('source', source, info.domains)}")
        trained.update(meant)
    if roles.validation in trained:
        raise UserError(f"{roles.validation} is the validation domain, so it cannot be among --sources")
    if not (targets := tuple(name for name in roles.targets(info.domains) if name not in trained)):
        raise UserError(f"--sources leaves {info.name} no domain to test on")
    return targets


def target_groups(targets: Sequence[str], info: DataInfo, roles: DomainRoles) -> list[tuple[str, ...]]:
    """Return the domains of each target that this dataset has. With none given, each domain is one."""
    groups = [group for target in targets if (group := domains_meant(target, info.domains))]
    if any(roles.validation in group for group in groups):
        raise UserError(f"{roles.validation} is the validation domain, so it cannot be among --targets")
    return groups if targets else [(name,) for name in roles.targets(info.domains)]


def hold_outs(
    groups: Sequence[tuple[str, ...]], info: DataInfo, roles: DomainRoles, *, leave_one_out: bool
) -> list[HoldOut]:
    """Return what the trials of these groups of targets hold out, with the pairs of leave-one-out."""
    together = [HoldOut(group, replace(roles, together=group)) for group in groups if len(group) > 1]
    if leave_one_out and (together or roles.validation):
        raise UserError("--leave-one-out is for one target at a time, with no --validation-domain")
    alone = {group[0] for group in groups if len(group) == 1}
    sizes = (1, 2) if leave_one_out else (1,)
    usual = (group for size in sizes for group in combinations(info.domains, size) if alone & set(group))
    return [HoldOut(group, roles) for group in usual] + list(dict.fromkeys(together))
