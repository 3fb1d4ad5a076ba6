"""The five augmentation families of Figure 3c. Apart from the objectives, so that tables need no torch."""

from dataclasses import dataclass

from .errors import unknown_name


@dataclass(frozen=True, kw_only=True)
class Family:
    title: str
    # The chance that a pair from two domains is hidden from SupCon. None: two views of one image (SimCLR).
    hidden: float | None
    spares_fixed_domain: bool = False


FAMILIES = {
    "supervised": Family(title="Supervised", hidden=0.0),
    "single-dom": Family(title="SingleDom", hidden=1.0, spares_fixed_domain=True),
    "approx-da": Family(title="ApproxDA", hidden=0.9),
    "intra-dom": Family(title="IntraDom", hidden=1.0),
    "standard": Family(title="Standard", hidden=None),
}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise unknown_name("augmentation", name, FAMILIES)
    return FAMILIES[name]
