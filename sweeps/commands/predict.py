"""Label images, a table's rows or stored features with an exported model, and print CSV."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from optdom.analysis.tables.formats import csv_text
from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.plugins import Plugin

from ..flags.shared import cell_flags

if TYPE_CHECKING:
    from optdom.trainables.export.model_file import ModelFile
    from optdom.trainables.export.prediction import Answer


def add_flags(parser: ArgumentParser) -> None:
    """Declare the model's file, what it is to label, and the device."""
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `optdom export`")
    parser.add_argument(
        "images",
        type=Path,
        nargs="+",
        metavar="IMAGES",
        help="folders or image files, or one CSV or Parquet table, or one .npz of features",
    )
    parser.add_argument("--backbone", metavar="FILE.py:OBJECT", help="if the model's backbone is your own")
    parser.add_argument("--skip-unreadable", action="store_true", help="leave out files that are not images")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    cell_flags(parser.add_argument_group("how a table is read"))


def run(flags: Namespace) -> None:
    """Print a line of CSV for each image or row, with its class, its margin and its confidence."""
    from optdom.trainables.devices import local_device
    from optdom.trainables.export import prediction
    from optdom.trainables.export.model_file import ModelFile

    model, device = ModelFile.read(flags.model), local_device(flags.device)
    if flags.backbone and not (model.backbone and "own" in model.backbone.recipe):
        raise UserError(f"--backbone has no use: {flags.model} was not trained on a backbone of your own")
    if model.head.temperature is None:
        log.warning(
            "%s notes no calibration, so it gives no confidence. Export it again for that.", flags.model
        )
    is_npz = any(place.suffix.lower() == ".npz" for place in flags.images)
    if model.scaling or (model.text_column and not is_npz):
        return _label_table(model, flags, device)
    if is_npz:
        if len(flags.images) > 1:
            raise UserError("give one .npz of features at a time, and nothing beside it")
        features = prediction.read_features(flags.images[0], model.head.width)
        print("row,class,margin,confidence")
        return _print(range(len(features)), prediction.classify(model, features))

    if not model.backbone:
        raise UserError(
            f"{flags.model}: holds no backbone, so it labels an .npz of features only. "
            "For images or texts, export it again with --backbone."
        )
    paths = prediction.readable_images(flags.images, skip_unreadable=flags.skip_unreadable)
    try:
        backbone = model.backbone.unpack(Plugin.read(flags.backbone, alone=True) if flags.backbone else None)
    except UserError as error:
        raise UserError(f"{flags.model}: {error}") from None
    print("path,class,margin,confidence")
    for part, features in prediction.encode_in_parts(backbone, paths, device):
        _print(map(str, part), prediction.classify(model, features))


def _label_table(model: "ModelFile", flags: Namespace, device: str) -> None:
    from optdom.trainables.export import prediction, table_prediction
    from optdom.trainables.export.packed_text_encoder import unpack_text_encoder
    from optdom.trainables.readers.hints import Hints
    from optdom.trainables.tabular.reader import FeatureTableReader

    table, *others = flags.images
    if others or table.suffix.lower() not in FeatureTableReader.endings:
        raise UserError(f"{flags.model}: labels the rows of a table; give one CSV, TSV or Parquet file")
    if model.scaling:
        features = table_prediction.table_features(table, model.scaling, Hints.of(flags))
        print("row,class,margin,confidence")
        return _print(range(len(features)), prediction.classify(model, features))
    assert model.backbone and model.text_column
    texts = table_prediction.read_texts(table, flags.text_column or model.text_column)
    encoder = unpack_text_encoder(model.backbone)
    encoder.warn_of_long_texts(texts, table)
    print("row,class,margin,confidence")
    for rows, features in table_prediction.encode_texts_in_parts(encoder, texts, device):
        _print(rows, prediction.classify(model, features))


def _print(inputs: Iterable[int | str], answers: Iterable["Answer"]) -> None:
    lines = [
        {"input": given, "class": name, "margin": round(margin, 4), "confidence": confidence}
        for given, (name, margin, confidence) in zip(inputs, answers, strict=True)
    ]
    # Parts follow one another under one heading.
    print(csv_text(lines).partition("\n")[2], end="", flush=True)
