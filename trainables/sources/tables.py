"""Sources from a table: its columns as they are, or its texts through a frozen encoder."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from optdom_core.errors import UserError
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.seeding import digest

from ..datasets.table_set import TableSet, read_table_set
from ..readers.base import Found
from .extraction_options import ExtractionOptions
from .feature_cache import FeatureCache, plan_text_shards
from .feature_origin import FeatureOrigin
from .source import Source

if TYPE_CHECKING:
    from ..backbones.text_encoder import TextEncoder

DEFAULT_TEXT_ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"


def table_source(found: Found, backbone: str | None, cache: Path, options: ExtractionOptions) -> Source:
    """Return the table's Source. Texts are encoded only by `Source.load`. Any fault raises UserError."""
    table = read_table_set(found)
    if table.texts:
        from ..backbones.text_from_transformers import load_text_encoder

        name = backbone or DEFAULT_TEXT_ENCODER
        return _text_source(found.name, table, name, load_text_encoder(name), cache, options)
    if backbone and ":" in backbone:
        raise UserError(
            f"--backbone {backbone} has nothing to encode: {found.folder} is a table of features. "
            "Name a column with --text-column or --path-column, or leave --backbone out."
        )
    return replace(Source.holding(table.domain_set(found.name, backbone or "table")), examples=table.examples)


def _text_source(
    dataset: str, table: TableSet, name: str, encoder: "TextEncoder", cache: Path, options: ExtractionOptions
) -> Source:
    labelling, shards = table.labelling, plan_text_shards(table.texts, encoder.fingerprint)
    labels = {domain: part.tolist() for domain, part in labelling.labels.items()}
    fingerprint = digest([[shard.key for shard in shards], labels, labelling.classes])
    info = labelling.info(dataset, encoder.label, fingerprint)
    encoder.warn_of_long_texts(list(chain.from_iterable(table.texts.values())), dataset)

    def features(device: str) -> DomainSet:
        from .extraction import extract_features

        made, precision = extract_features(dataset, shards, encoder, FeatureCache(cache), device, options)
        return DomainSet(info=info, features=made, labels=labelling.pooled(), extracted_in=precision)

    return Source(
        info,
        features,
        width=encoder.encode(shards[0].texts[:1], "cpu").shape[1],
        needs_ray=True,
        origin=FeatureOrigin.of(name, None, encoder, table.text_column),
        examples=table.examples,
    )
