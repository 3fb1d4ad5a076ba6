"""An exported model as one safetensors file. Its header is JSON, so reading it runs nothing."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from optdom_core import __version__
from optdom_core.errors import UserError, file_errors
from optdom_core.schema.seeding import digest
from optdom_core.storage.local_files import write_whole

from ..backbones.weights import reading_own_file, tensor_digests
from ..training.table_scaling import TableScaling
from .head import Head
from .packed_backbone import PackedBackbone, below

# A model is written in the oldest format that can hold it, so that an older optdom still opens most.
FORMAT = 3
_KEY = "optdom-model"


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    """An exported model: its class names, its head, and the backbone or scaling that feeds the head."""

    classes: tuple[str, ...]
    head: Head
    # None if it labels stored features or a table of features.
    backbone: PackedBackbone | None
    scaling: TableScaling | None = None
    # If the backbone is a text encoder, the heading of the texts that it was trained on.
    text_column: str | None = None
    # The trial, its step and its accuracies. Predicting reads none of it.
    training: dict[str, Any]

    def write(self, path: Path) -> None:
        """Write the file whole or not at all, with a checksum. Raises UserError if it cannot be written."""
        backbone = self.backbone
        parts = {"head": self.head.tensors, "backbone": backbone.tensors if backbone else {}}
        tensors = {
            f"{part}.{name}": value.detach().cpu().clone(memory_format=torch.contiguous_format)
            for part, named in parts.items()
            for name, value in named.items()
        }
        header = {
            "format": 1,
            "optdom": __version__,
            "classes": self.classes,
            "rescaling": self.head.rescaling,
            "temperature": self.head.temperature,
            "backbone": backbone and {"label": backbone.label, "recipe": backbone.recipe},
            "training": self.training,
        }
        if self.scaling or self.text_column:
            columns = self.scaling and self.scaling.to_json()
            header |= {"format": 2, "columns": columns, "text_column": self.text_column}
        if "columns" in self.head.tensors or (backbone and backbone.recipe.keys() & {"tower", "copies"}):
            header["format"] = 3
        text = json.dumps(header)
        content = safetensors.torch.save(tensors, {_KEY: text, "checksum": _checksum(text, tensors)})
        with file_errors(f"{path}: cannot be written"):
            write_whole(path, content)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file, and leave its backbone packed.

        Raises UserError if it is absent, is of another kind or format, or is damaged.
        """
        if not path.is_file():
            raise UserError(f"{path}: no such file; `optdom export` writes one")
        kind = "a model that `optdom export` wrote"
        with reading_own_file(path, key=_KEY, version=FORMAT, kind=kind) as (header, metadata, tensors):
            if metadata["checksum"] != _checksum(metadata[_KEY], tensors):
                raise ValueError("its checksum does not match")
            head = Head(
                tensors=below("head", tensors),
                rescaling=header["rescaling"],
                temperature=header.get("temperature"),
            )
            if head.scores(torch.zeros(1, head.width)).shape[1] != len(header["classes"]):
                raise ValueError("its classifier and its class names differ in number")
            named = header["backbone"]
            backbone = named and PackedBackbone(**named, tensors=below("backbone", tensors))
            columns = header.get("columns")
            return cls(
                classes=tuple(header["classes"]),
                head=head,
                backbone=backbone,
                scaling=None if columns is None else TableScaling.from_json(columns),
                text_column=header.get("text_column"),
                training=header["training"],
            )


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    return digest([header, tensor_digests(tensors)])
