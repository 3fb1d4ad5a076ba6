"""Image folders: listing them in DomainBed's order, fingerprinting their files, and decoding them."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps

from optdom_core.errors import UserError
from optdom_core.folders import LocalFolder
from optdom_core.seeding import bytes_digest, digest

from .discovery import Found, entries, subfolders
from .labelling import Labelling, unify_labels

# Part of the cache's key: raise it when decoding changes.
DECODING = 1
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm"}
# Dassl's folders between a domain and its classes. Its `full` repeats `train` and `crossval`.
_SPLITS = {"train", "crossval", "val", "test", "full"}


@dataclass(frozen=True)
class ImageSet:
    labelling: Labelling
    paths: dict[str, list[Path]]
    # A hash of each file's bytes, in the same order.
    hashes: dict[str, list[str]]


def read_image_set(found: Found, cache: Path) -> ImageSet:
    listed = {domain: _list_domain(folder) for domain, folder in found.domains.items()}
    labelling = unify_labels(
        found,
        {
            domain: (list(classes), np.repeat(np.arange(len(classes)), list(map(len, classes.values()))))
            for domain, classes in listed.items()
        },
    )
    paths = {
        domain: [path for files in classes.values() for path in files] for domain, classes in listed.items()
    }
    hashes = iter(_hash_files([path for files in paths.values() for path in files], found.folder, cache))
    return ImageSet(
        labelling, paths, {domain: [next(hashes) for _ in files] for domain, files in paths.items()}
    )


def _list_domain(folder: Path) -> dict[str, list[Path]]:
    parents, names = [folder], {path.name for path in subfolders(folder)}
    if names <= _SPLITS and "train" in names:
        parents = [folder / name for name in sorted(names - {"full"})]
    classes: dict[str, list[Path]] = {}
    for class_folder in (path for parent in parents for path in subfolders(parent)):
        if files := _list_images(class_folder, frozenset()):
            classes.setdefault(class_folder.name, []).extend(files)
    if not classes:
        raise UserError(f"{folder}: holds no images; expected <class>/<image> below it")
    return dict(sorted(classes.items()))


def _list_images(folder: Path, above: frozenset[Path]) -> list[Path]:
    if (real := folder.resolve()) in above:
        raise UserError(f"{folder}: is a link to a folder above it")
    found = entries(folder)
    nested = [path for path in found if path.is_dir()]
    files = [path.absolute() for path in found if path.suffix.lower() in _SUFFIXES and path not in nested]
    return files + [path for inner in nested for path in _list_images(inner, above | {real})]


def _hash_files(paths: list[Path], root: Path, cache: Path) -> list[str]:
    """A file whose size and times are unchanged since the last run is not read again."""
    memos, name = LocalFolder(cache / "listings"), f"{digest(str(root.resolve()))}.json"
    known: dict[str, str] = {}
    with suppress(TypeError, ValueError):
        checksum, remembered = json.loads(memos.read(name) or b"")
        known = remembered if checksum == digest(remembered) else {}
    problems = []

    def fingerprint(path: Path) -> tuple[str, str]:
        try:
            stat = path.stat()
            stamp = f"{path}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
            if stamp in known:
                return stamp, known[stamp]
            content = path.read_bytes()
            Image.open(io.BytesIO(content)).close()
            return stamp, bytes_digest(content)
        except (OSError, Image.DecompressionBombError) as error:
            cause = "is not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error)
            problems.append(f"  {path}: {cause}")
            return "", ""

    with ThreadPoolExecutor(min(16, 2 * (os.cpu_count() or 1))) as pool:
        stamped = [
            pair
            for start in range(0, len(paths), 4096)
            for pair in pool.map(fingerprint, paths[start : start + 4096])
        ]
    if problems:
        raise UserError(
            "\n".join([f"{len(problems)} files cannot be read; mend or remove them:", *sorted(problems)])
        )
    if (memo := dict(stamped)) != known:
        memos.write(name, json.dumps([digest(memo), memo]).encode())
    return [hashed for _, hashed in stamped]


def decode(path: Path) -> tuple[Image.Image, bool]:
    """The picture in RGB as a viewer shows it, and whether its file was cut short."""
    content = path.read_bytes()
    try:
        return _to_rgb(Image.open(io.BytesIO(content))), False
    except OSError as error:
        if not content.startswith(b"\xff\xd8") or ImageFile.LOAD_TRUNCATED_IMAGES:
            raise OSError(f"cannot be decoded ({error})") from None
    # An end marker lets a cut JPEG decode as far as it goes, without Pillow's process-wide switch.
    return _to_rgb(Image.open(io.BytesIO(content + b"\xff\xd9"))), True


def _to_rgb(opened: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit values at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
