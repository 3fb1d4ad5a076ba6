"""Search spaces: each hyperparameter's default, and what its other draws come from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..schema.seeding import seed_hash
from ..schema.specs import Value


@dataclass(frozen=True)
class Choice:
    """A hyperparameter that is `default` in draw 0, and in other draws one of `values`, each as likely.

    The default and the values must be Python numbers, strings or booleans, and there must be a value;
    otherwise it raises ValueError. Draws are seeded by the hyperparameter's name, or by `seeded_as` if that
    is given.
    """

    default: Value
    values: Sequence[Value]
    _: KW_ONLY
    seeded_as: str | None = None

    def __post_init__(self) -> None:
        if not self.values or not all(isinstance(value, Value) for value in (self.default, *self.values)):
            raise ValueError("a Choice needs a default and some values: Python numbers, strings or booleans")

    def draw(self, generator: np.random.RandomState) -> Value:
        """Return one of the values, chosen uniformly by the generator."""
        return self.values[generator.randint(len(self.values))]

    def __str__(self) -> str:
        return f"{self.default}; one of {', '.join(map(str, self.values))}"


@dataclass(frozen=True)
class Power:
    """A hyperparameter that is `default` in draw 0, and `base ** U(low, high)` in other draws.

    `exponents` is (low, high), and with `whole` each value is rounded down to an int. Raises ValueError
    unless low < high and base > 1. Draws are seeded by the hyperparameter's name, or by `seeded_as` if that
    is given.
    """

    default: float
    exponents: tuple[float, float]
    _: KW_ONLY
    base: float = 10
    whole: bool = False
    seeded_as: str | None = None

    def __post_init__(self) -> None:
        if not (self.exponents[0] < self.exponents[1] and self.base > 1):
            raise ValueError("a Power needs two rising exponents, and a base above 1")
        object.__setattr__(self, "default", int(self.default) if self.whole else float(self.default))

    def draw(self, generator: np.random.RandomState) -> Value:
        """Return `base` to a power that the generator draws uniformly, rounded down if `whole`."""
        value = self.base ** float(generator.uniform(*self.exponents))
        return int(value) if self.whole else value

    def __str__(self) -> str:
        power = f"{self.base:g}^U({self.exponents[0]:g}, {self.exponents[1]:g})"
        return f"{self.default}; {f'int({power})' if self.whole else power}"


@dataclass(frozen=True)
class Uniform:
    """A hyperparameter that is `default` in draw 0, and U(low, high) in other draws. `whole` rounds down."""

    default: float
    ends: tuple[float, float]
    _: KW_ONLY
    whole: bool = False
    seeded_as: str | None = None

    def draw(self, generator: np.random.RandomState) -> Value:
        """Return a number that the generator draws uniformly between the ends."""
        value = float(generator.uniform(*self.ends))
        return int(value) if self.whole else value

    def __str__(self) -> str:
        uniform = f"U({self.ends[0]:g}, {self.ends[1]:g})"
        return f"{self.default}; {f'int({uniform})' if self.whole else uniform}"


@dataclass(frozen=True)
class Registered:
    """A hyperparameter of DomainBed's `hparams_registry`. `of_seed` gives its value from a draw's seed."""

    default: Value
    of_seed: Callable[[int], Value]

    @property
    def some_values(self) -> list[Value]:
        """The values of a few draws, which are all that shows what the registry does with it."""
        return [self.of_seed(seed_hash(draw, 0)) for draw in range(1, 10)]

    def __str__(self) -> str:
        drawn = any(value != self.default for value in self.some_values)
        return f"{self.default}{'; drawn by hparams_registry' * drawn}"


Drawn = Choice | Power | Uniform | Registered
# A plain value is the same in every draw.
Space = Mapping[str, Value | Drawn]


def drawn_entries(space: Space) -> dict[str, Drawn]:
    """Return the entries of the space that vary between draws, without its plain values."""
    return {name: entry for name, entry in space.items() if isinstance(entry, Drawn)}


def draw_from(space: Space, *, draw: int = 0, seed: int = 0) -> dict[str, Value]:
    """Return the hyperparameters of one draw. Draw 0 has the defaults.

    Each name has a seed of its own, so adding a hyperparameter changes no other one's values.
    """
    hparams = {}
    for name, entry in space.items():
        if not isinstance(entry, Drawn):
            hparams[name] = entry
        elif draw == 0:
            hparams[name] = entry.default
        elif isinstance(entry, Registered):
            hparams[name] = entry.of_seed(seed_hash(draw, seed))
        else:
            stream = seed_hash(seed_hash(draw, seed), entry.seeded_as or name)
            hparams[name] = entry.draw(np.random.RandomState(stream))
    return hparams
