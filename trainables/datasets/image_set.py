"""A dataset's images as plain files in DomainBed's order, whatever held them, each known to decode."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.protocols.names import slips
from optdom_core.schema.examples import Examples, Grouping, groupings
from optdom_core.schema.specs import DataInfo
from optdom_core.storage.laptop_paths import as_on_laptop

from ..files.browse import files_below, on_disk
from ..files.kinds import IMAGES, ends_in
from ..files.verify_images import MISSING, Verdict, inspect_images
from ..readers.base import Example, Found, ImageReader, Listing, some
from ..readers.classes import Labelling, check_labels, unify_domains, unify_labels
from ..readers.listed.base import ListedFilesReader
from .identify import with_domains


@dataclass(frozen=True)
class ImageSet:
    """A dataset's readable images. For each domain, `paths` are plain files in the order of its labels."""

    labelling: Labelling
    paths: dict[str, list[Path]]
    # A hash of each file's bytes, in the same order.
    hashes: dict[str, list[str]]
    # The unreadable files that were left out, as messages call them.
    skipped: list[Path] = field(default_factory=list)
    # Each image's path within the dataset, and its manifest's columns. Both run through all the domains.
    names: list[str] = field(default_factory=list)
    columns: dict[str, Grouping] = field(default_factory=dict)

    def examples(self, info: DataInfo) -> Examples:
        """Return what an output folder keeps of these images."""
        return Examples(
            info=info,
            labels=self.labelling.pooled(),
            names=self.names,
            files=[as_on_laptop(str(path.absolute())) for paths in self.paths.values() for path in paths],
            hashes=[each for hashes in self.hashes.values() for each in hashes],
            columns=self.columns,
        )


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What reading a dataset found: its readable images, and messages for bad files and other problems."""

    images: ImageSet
    # What messages call each of `images.paths`.
    shown: dict[str, list[Path]]
    unreadable: list[str]
    problems: list[str]


def read_image_set(found: Found, cache: Path, skip_unreadable: bool = False) -> ImageSet:
    """Return the images of `found`, each checked to decode. Raise UserError with every problem.

    Archives and Parquet files are unpacked into `cache`. With `skip_unreadable`, bad files are left out with
    a warning.
    """
    survey = survey_images(found, cache)
    if problems := report_unreadable(survey.unreadable, skip=skip_unreadable) + survey.problems:
        raise UserError("\n".join(problems))
    return survey.images


def report_unreadable(lines: list[str], *, skip: bool) -> list[str]:
    """Return the refusal of the files that these lines name, if any. With `skip`, warn of them instead."""
    files, listed = f"{len(lines)} file{'s' * (len(lines) > 1)} cannot be read", "\n  ".join(["", *lines])
    if lines and skip:
        log.warning("%s, and will be skipped:%s", files, listed)
    return [f"{files}; mend, remove or --skip-unreadable:{listed}"] if lines and not skip else []


def list_images(folder: Path) -> list[Path]:
    """Return the absolute paths of the images below a folder, in DomainBed's order, or raise UserError."""
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder")
    if not (found := [pair for pair in files_below(folder) if ends_in(pair[1], IMAGES)]):
        raise UserError(f"{folder}: holds no images")
    return [file.absolute() for _, file in sorted(found, key=lambda pair: (pair[0].split("/"), pair[1].name))]


def survey_images(found: Found, cache: Path) -> Survey:
    """List, check and order the images of `found`, logging warnings and collecting problems.

    Raise UserError only if an archive cannot be unpacked, or if none of the listed files exists.
    """
    assert isinstance(found.reader, ImageReader)
    listing = found.reader.read(found, cache)
    if listing.examples and not found.domains:
        found = _group_rows(found, listing)
    examples = listing.examples
    paths = on_disk([example.path for example in examples], cache)
    verdicts = inspect_images(paths, found.folder, cache)

    readable: dict[str, list[tuple[Example, Path, Verdict]]] = {}
    bad: dict[Path, str] = {}
    for example, path, verdict in zip(examples, paths, verdicts, strict=True):
        rows = readable.setdefault(example.domain, [])
        if verdict.problem:
            bad[example.shown] = verdict.problem
        else:
            rows.append((example, path, verdict))
        if verdict.cut:
            listing.warnings.append(f"{example.shown} is cut short, and is decoded as far as it goes")
    if set(bad.values()) == {MISSING} and not any(readable.values()):
        raise UserError(
            f"{found.folder}: none of the {len(bad)} files that it lists exists, such as {min(bad)}. "
            "A path must be absolute, or start from the folder of the file that lists it."
        )
    for warning in listing.warnings:
        log.warning("%s", warning)

    readable = {domain: readable[domain] for domain in found.domains if domain in readable}
    labelling = unify_labels(
        {domain: _own_labels(rows) for domain, rows in readable.items()},
        found.reader.hints.class_names,
        _side_by_side(found, [example for rows in readable.values() for example, _, _ in rows]),
    )
    for domain, rows in readable.items():
        # Files of one name, as from two splits, are ordered by hash, so that every form gives one order.
        labels = labelling.labels[domain]
        keys = [(label, e.order, v.hash) for label, (e, _, v) in zip(labels.tolist(), rows, strict=True)]
        order = sorted(range(len(rows)), key=keys.__getitem__)
        rows[:], labelling.labels[domain] = [rows[at] for at in order], labels[order]
    ordered = [example for rows in readable.values() for example, _, _ in rows]
    return Survey(
        images=ImageSet(
            labelling,
            {domain: [path for _, path, _ in rows] for domain, rows in readable.items()},
            {domain: [verdict.hash for _, _, verdict in rows] for domain, rows in readable.items()},
            sorted(bad),
            _names_within(found.folder, ordered),
            _columns(ordered),
        ),
        shown={domain: [example.shown for example, _, _ in rows] for domain, rows in readable.items()},
        unreadable=[f"{path}: {bad[path]}" for path in sorted(bad)],
        problems=[*found.problems, *listing.problems, *check_labels(found, labelling)],
    )


def _names_within(place: Path, examples: list[Example]) -> list[str]:
    """Return each image's path from the dataset's folder, or from that of its table. Others stay whole."""
    inside, beside = f"{place}/", f"{place.parent}/"
    shown = (str(example.shown) for example in examples)
    return [as_on_laptop(path.removeprefix(inside if path.startswith(inside) else beside)) for path in shown]


def _columns(examples: list[Example]) -> dict[str, Grouping]:
    rows = [dict(example.cells) for example in examples]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    return groupings((heading, [row.get(heading, "") for row in rows]) for heading in headings)


def _side_by_side(found: Found, examples: list[Example]) -> list[set[str]]:
    """Return the labels that each folder or table gives in each domain, without a table's slips of typing."""
    is_typed = isinstance(found.reader, ListedFilesReader)
    mistyped = slips(Counter(example.label for example in examples)) if is_typed else {}
    for name, usual in mistyped.items():
        log.warning("%s: the rare label %r is taken to be %r", found.folder, name, usual)
    groups: dict[tuple[str, Path | None], set[str]] = {}
    for example in examples:
        if example.label not in mistyped:
            groups.setdefault((example.domain, example.named_in), set()).add(example.label)
    return list(groups.values())


def _own_labels(rows: list[tuple[Example, Path, Verdict]]) -> tuple[list[str], np.ndarray]:
    names = sorted({example.label for example, _, _ in rows})
    number = {name: index for index, name in enumerate(names)}
    return names, np.array([number[example.label] for example, _, _ in rows], dtype=np.int64)


def _group_rows(found: Found, listing: Listing) -> Found:
    """Give the tables' rows the domains that folders would have, and keep one row for each file."""
    domains = unify_domains(found, [(example.domain, example.named_in) for example in listing.examples])
    places = [(name, found.folder) for name in set(domains.values())]
    found = with_domains(replace(found, warnings=()), places)
    listing.warnings += found.warnings

    kept: dict[Path, Example] = {}
    repeated = []
    for row in listing.examples:
        example = row._replace(domain=domains[row.domain])
        if (first := kept.setdefault(example.path, example)) is example:
            continue
        if (first.domain, first.label) == (example.domain, example.label):
            repeated.append(example.shown)
        else:
            listing.problems.append(
                f"{example.shown}: is listed as {first.label} in {first.domain}, "
                f"and as {example.label} in {example.domain}"
            )
    if repeated:
        listing.warnings.append(f"a file that is listed twice is used once: {some(repeated, 3)}")
    listing.examples = [example for example in kept.values() if example.domain in found.domains]
    return found
