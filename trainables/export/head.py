"""What an exported model does to its backbone's features.

It is spelt out here, apart from the classes that train, so that old files outlast changes to those.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from optdom_core.probes.auto.column_scales import rescaled
from optdom_core.probes.steady import RESCALINGS

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class Head:
    """The layers from a backbone's features to class scores, as plain tensors.

    `tensors` always has `classifier.*`. It has `expand.*` and `project.*` if there is a residual head,
    `rounding.*` if there is an entropy bottleneck, and `columns` if the classifier is the auto probe.
    """

    tensors: dict[str, Tensor]
    # The name of the rescaling that is applied to each example, if the row has one.
    rescaling: str | None = None
    # The scores over this are logits. It is None in a file that does not note it.
    temperature: float | None = 1.0

    @property
    def width(self) -> int:
        """The length of the features that it takes."""
        return self.tensors.get("columns", self.tensors["classifier.weight"]).shape[1]

    def represent(self, z: Tensor) -> Tensor:
        """Return the classifier's [n, width] input: `z` after the residual head, rounding and rescaling."""
        if "expand.weight" in self.tensors:
            z = z + self._layer("project", self._layer("expand", z).relu_())
        if "rounding.log_scale" in self.tensors:
            log_scale, medians = self.tensors["rounding.log_scale"], self.tensors["rounding.medians"]
            z = ((z * log_scale.exp() - medians).round() + medians) * torch.exp(-log_scale)
        if "columns" in self.tensors:
            z = rescaled(z, self.tensors["columns"])
        return RESCALINGS[self.rescaling](z) if self.rescaling else z

    def scores(self, features: Tensor) -> Tensor:
        """Return [examples, classes] scores. A class that no source domain had scores minus infinity."""
        parts = features.split(_ROWS_AT_ONCE)
        return torch.cat([self._layer("classifier", self.represent(part)) for part in parts])

    def _layer(self, name: str, inputs: Tensor) -> Tensor:
        return linear(inputs, self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"])
