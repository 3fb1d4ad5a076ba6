"""Reading an encoder's inner features: after its stem, and after each of its stages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

_STAGES = 4


def tap_names(encoder: nn.Module) -> list[str]:
    """Return the names of the layers to tap. If no stages are found, that is the encoder itself, as ""."""
    layers = dict(encoder.named_modules())
    if last := next((name for name in layers if name.endswith(f"layer{_STAGES}")), None):
        # A ResNet's stem ends with a pooling, which in CLIP's takes the mean.
        resnet = last.removesuffix(f"layer{_STAGES}")
        pools = [resnet + name for name in ("maxpool", "avgpool") if resnet + name in layers]
        return [*pools[:1], *(f"{resnet}layer{stage + 1}" for stage in range(_STAGES))]
    blocks = _blocks(layers)
    if len(blocks) <= _STAGES + 1:
        return blocks or [""]
    # A transformer has no stages, so its blocks are taken in quarters, after the layer that cuts the patches.
    stem = [name for name, layer in layers.items() if isinstance(layer, nn.Conv2d)][:1]
    return stem + [blocks[len(blocks) * (stage + 1) // _STAGES - 1] for stage in range(_STAGES)]


def _blocks(layers: dict[str, nn.Module]) -> list[str]:
    """Return the stages that a timm model lists for itself, or else the longest list of layers."""
    for name, layer in layers.items():
        stages = [f"{name}.{each['module']}" for each in getattr(layer, "feature_info", ())]
        if stages and all(stage in layers for stage in stages):
            return stages
    lists = [(len(layer), name) for name, layer in layers.items() if isinstance(layer, nn.ModuleList)]
    count, longest = max(lists, default=(0, ""))
    return [f"{longest}.{number}" for number in range(count)]


@contextmanager
def tapped(encoder: nn.Module, names: Sequence[str]) -> Iterator[list[Tensor]]:
    """Yield a list that gets these layers' outputs in the block's pass, each with its channels last."""
    outputs: list[Tensor] = []
    # timm says so if a model's maps already have their channels last, as Swin's do.
    is_last = any(getattr(layer, "output_fmt", "") == "NHWC" for layer in encoder.children())

    def keep(is_map: bool, layer: nn.Module, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        values = output[0] if isinstance(output, tuple) else output
        outputs.append(values.movedim(1, -1) if values.ndim == 4 and is_map else values)

    with ExitStack() as hooks:
        for layer in map(encoder.get_submodule, names):
            is_map = not is_last or isinstance(layer, nn.Conv2d)
            hooks.enter_context(layer.register_forward_hook(partial(keep, is_map)))
        yield outputs
