"""From the precision that was asked for, to the one in which a trial or an extraction computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from optdom_core.protocols.leading_rows import without_average
from optdom_core.protocols.rows import row_named
from optdom_core.schema.records import UNRECORDED
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.products import Product, has_bfloat16

HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
# Below this many pixels a side, a network's last layers see a single pixel. oneDNN's bfloat16 convolutions
# have given wrong gradients there.
_SMALLEST_SIDE = 64
# On PACS, these rows' averages in the two precisions differ by more than their errors.
_FLOAT32_ROWS = ("mi",)


@dataclass(frozen=True)
class Arithmetic:
    """The type in which a trial's encoder multiplies. Losses, optimisers and probes never go below float32.

    Without `shortcuts`, the head and the SVM round as they did for a record that names no precision.
    """

    precision: str = "float32"
    shortcuts: bool = True

    @property
    def half(self) -> torch.dtype | None:
        """The type for autocast, or None for float32."""
        return HALF_TYPES.get(self.precision)

    def recorded(self) -> dict[str, str]:
        """Return what a record or a saved state says of this, from which a later run chooses it again."""
        return {"precision": self.precision} if self.shortcuts else {}

    def product(self, specs: Sequence[RunSpec]) -> Product:
        """Return how the heads of these trials, which train together, compute their layers."""
        if self.half:
            return "bfloat16"
        # oneDNN's float32 layers have neither a batched form, nor the second derivatives that users may take.
        lone_built_in = len(specs) == 1 and not specs[0].algorithm_code
        return "quickest-float32" if self.shortcuts and lone_built_in else "plain"


FLOAT32 = Arithmetic()


def in_float32(asked: str) -> Arithmetic:
    """Return the arithmetic of a trial that has no half-precision form."""
    return Arithmetic(shortcuts=asked != UNRECORDED)


def for_head(asked: str, spec: RunSpec, device: torch.device) -> Arithmetic:
    """Return the arithmetic of a frozen trial. A user's code gets bfloat16 only if that is named."""
    checked = not spec.algorithm_code and without_average(spec.algorithm)[0] not in _FLOAT32_ROWS
    automatic = asked == "auto" and checked and has_bfloat16(device)
    if row_named(spec.algorithm).trains and (automatic or asked == "bfloat16"):
        return Arithmetic("bfloat16")
    return in_float32(asked)


def for_backbone(asked: str, spec: RunSpec, device: torch.device, *, on_cpu: bool = True) -> Arithmetic:
    """Return the arithmetic of a trial that trains on images. `on_cpu` lets `auto` take bfloat16 there."""
    if asked not in ("auto", UNRECORDED):
        return Arithmetic(asked)
    if device.type == "cuda":
        return Arithmetic("bfloat16" if has_bfloat16(device) else "float16", shortcuts=asked != UNRECORDED)
    suits = on_cpu and not spec.algorithm_code and int(spec.hparams["image_size"]) >= _SMALLEST_SIDE
    return Arithmetic("bfloat16") if asked == "auto" and suits and has_bfloat16(device) else in_float32(asked)


def for_extraction(asked: str, device: str) -> str:
    """Return the precision in which to try a frozen encoder. A GPU's float16 is finer than its bfloat16."""
    if asked != "auto":
        return asked
    if device == "cuda":
        return "float16"
    return "bfloat16" if has_bfloat16(torch.device(device)) else "float32"


def forward_in(precision: str, device: str, forward: Callable[[], torch.Tensor]) -> torch.Tensor:
    """Return the float32 result of a frozen model's pass. It is made again if half precision overflows."""
    if half := HALF_TYPES.get(precision):
        with torch.autocast(device, half):
            result = forward()
        if result.isfinite().all():
            return result.float()
    return forward().float()
