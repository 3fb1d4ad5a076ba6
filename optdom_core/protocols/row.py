"""What describes one row of the table."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..schema.specs import Value
from .spaces import Space


class WholeMethod(Protocol):
    """A class in DomainBed's form, which owns its networks, its optimisers and its search space."""

    def space(self, dataset: str, *, frozen: bool) -> Space:
        """Return all of its trials' hyperparameters on this dataset."""

    def build(
        self, input_shape: tuple[int, ...], classes: int, domains: int, hparams: dict[str, Value]
    ) -> Any:
        """Return a new instance, on the CPU."""


@dataclass(frozen=True, kw_only=True)
class NetworkTraining:
    """How a row trains a whole network. The defaults are DomainBed's protocol."""

    # These take the place of the protocol's entries.
    space: Space = field(default_factory=dict)
    # Whether the classifier is first trained alone, in a run that all the draws of a seed share.
    probes_first: bool = False
    # Whether it takes AdamW, with a warm-up and then a cosine to 0, in place of Adam at a constant rate.
    cosine_adamw: bool = False
    augmentation: Literal["domainbed", "crop", "crop-and-flip"] = "domainbed"
    # Whether every layer of the backbone stays in evaluation mode, and not only batch norm.
    in_evaluation_mode: bool = False


@dataclass(frozen=True)
class Combining:
    """How one trial makes one model of all the runs that the row `member` has for a target and a seed."""

    member: str
    by: Literal["weights", "helpful-weights", "logits"]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One method in the results table: what it trains, how it is probed, and what it needs and may see."""

    summary: str
    trains: bool = True
    bottleneck: Literal["cad", "conditional-cad", "ent", "mi"] | None = None
    # A function from Task to Algorithm, or its module:name. None means cross-entropy plus the bottleneck.
    algorithm: str | Callable[[Any], Any] | None = None
    # The module:name of the Average whose weights are scored in place of the trained ones.
    average: str | None = None
    # Its own hyperparameters, beside the protocol's.
    space: Space = field(default_factory=dict)
    # The entries that its authors change for a benchmark, by that benchmark's name.
    dataset_spaces: Mapping[str, Space] = field(default_factory=dict)
    # The hyperparameters that count steps of a run of DomainBed's length. A shorter trial scales them down.
    step_counts: tuple[str, ...] = ()
    # Whether a run gives one model, at its end, so that no rule picks among its checkpoints.
    scored_once: bool = False
    compares_domains: bool = False
    needs_prompts: bool = False
    # What is fitted on frozen features.
    classifier: Literal["usual", "steady", "auto", "zero-shot", "gda"] = "usual"
    # The name of the rescaling that each example gets before the classifier.
    rescaling: Literal["squash", "unit"] | None = None
    sees_target: bool = False
    frozen: bool = True
    end_to_end: bool = True
    network: NetworkTraining = field(default_factory=NetworkTraining)
    combines: Combining | None = None
    # The rest is for a user's row. This is the digest of its code.
    code: str = ""
    # The classes that its code defines, of which a resumed trial may need new instances.
    own_classes: tuple[type, ...] = ()
    # Within this, `import` finds the user's modules as they were when the command read them.
    imports: Callable[[], AbstractContextManager[None]] = nullcontext
    # This takes the place of `algorithm`.
    whole_method: WholeMethod | None = None

    @property
    def stacks(self) -> bool:
        """Whether its trials can train as one batched model, which has one optimiser and no other state."""
        return self.algorithm is None and self.whole_method is None and self.average is None

    def space_on(self, dataset: str) -> Space:
        """Return its own hyperparameters on this dataset."""
        return {**self.space, **self.dataset_spaces.get(dataset, {})}
