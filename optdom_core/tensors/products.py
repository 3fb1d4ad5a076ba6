"""Matrix products through whichever of torch's libraries is quickest on this processor."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

# These are the ways to compute a layer. `plain` is torch's own, and the others round differently.
Product = Literal["plain", "quickest-float32", "bfloat16"]


@cache
def _cpu_has(*instructions: str) -> bool:
    # Older versions of torch cannot say, and are then left with the plain products.
    present: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and all(map(present.get, instructions))


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has instructions for bfloat16. Without them it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _cpu_has("avx512_bf16")


def _mkl_is_half_speed() -> bool:
    """MKL keeps to 256-bit vectors on AMD's processors. These two instructions mark those with 512 bits."""
    return _cpu_has("sse4a", "avx512_vp2intersect")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor, product: Product) -> Tensor:
    """Return `inputs @ weight.T + bias`. With bfloat16, the result has that type too."""
    if product == "bfloat16":
        operands = [each.bfloat16() for each in (inputs, weight, bias)]
        if has_bfloat16(inputs.device):
            return functional.linear(*operands)
        # The instructions also sum in float32 and round once. torch's own stand-in is far slower than this.
        return functional.linear(*(each.float() for each in operands)).bfloat16()
    if product == "quickest-float32" and inputs.is_cpu and _mkl_is_half_speed():
        return functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(inputs, weight, bias)


def thin_product(rows: Tensor, few: Tensor) -> Tensor:
    """Return `few @ rows.T` on the CPU, for [n, d] `rows` and a few vectors. No gradient flows through it.

    MKL first copies `rows` into its own layout, which takes longer than so small a product. oneDNN does not.
    """
    if rows.dtype == torch.float32 and len(few) > 1 and _cpu_has("avx2"):
        return torch.ops.mkldnn._linear_pointwise(rows, few.contiguous(), None, "none", [], "").T.contiguous()
    return few @ rows.T
