"""What each domain is used for, where that departs from DomainBed's usual protocol."""

from dataclasses import dataclass
from typing import Any, Self

from .seeding import OUT_FRACTION


@dataclass(frozen=True, kw_only=True, order=True)
class DomainRoles:
    """By default one domain is the target, all others are sources, and an out-split is a fifth."""

    # The targets that one trial serves at once. Leave-one-out's pairs of domains are not noted here.
    together: tuple[str, ...] = ()
    # A domain that selects the draw and the checkpoint, and is neither trained on nor tested.
    validation: str = ""
    holdout_fraction: float = OUT_FRACTION

    def targets(self, domains: tuple[str, ...]) -> tuple[str, ...]:
        """Return those of a dataset's domains that can be a target under these roles."""
        return self.together or tuple(name for name in domains if name != self.validation)

    def sources(self, domains: tuple[str, ...]) -> tuple[str, ...]:
        """Return the domains that are left to train on, when the targets are held out `together`."""
        return tuple(name for name in domains if name not in (*self.together, self.validation))

    def words(self, domains: tuple[str, ...]) -> list[str]:
        """Return the phrases that label a row or a table with these roles. The usual roles have none."""
        phrases = [f"trained on {'+'.join(self.sources(domains))}"] if self.together else []
        phrases += [f"validation domain {self.validation}"] if self.validation else []
        if self.holdout_fraction != OUT_FRACTION:
            phrases.append(f"holdout fraction {self.holdout_fraction}")
        return phrases

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the roles whose `vars` were stored as JSON."""
        parsed: dict[str, Any] = {"together": tuple(stored["together"])}
        return cls(**stored | parsed)


USUAL_ROLES = DomainRoles()
