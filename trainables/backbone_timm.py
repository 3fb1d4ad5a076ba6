"""Backbones from timm."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from optdom_core.errors import UserError

from .backbone import Backbone
from .weights import read_weights


def load_timm(label: str, name: str, weights: Path | None, **preparation: str) -> Backbone:
    model: Any = timm.create_model(name, pretrained=weights is None, num_classes=0)
    # The file's classifier, if it has one, is not needed.
    if weights and (missing := model.load_state_dict(read_weights(weights), strict=False).missing_keys):
        raise UserError(f"{weights}: lacks {len(missing)} of {name}'s weights, such as {missing[0]}")
    config = timm.data.resolve_model_data_config(model) | preparation
    return Backbone(
        label=label,
        model=model,
        preprocess=timm.data.create_transform(**config),
        encode_images=nn.Module.__call__,
        recipe={"timm": model.pretrained_cfg.get("architecture"), **config},
    )
