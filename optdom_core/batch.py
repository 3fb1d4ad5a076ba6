"""What an algorithm is given at each step."""

from typing import NamedTuple

from torch import Tensor


class ClassBounds(NamedTuple):
    """Facts about a batch's labels that the host knows already, so that no loss asks the device."""

    classes: int
    largest_class: int


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    domains: Tensor
    bounds: ClassBounds | None = None
