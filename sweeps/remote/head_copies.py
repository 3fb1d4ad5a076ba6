"""The head's store of a laptop's files. This file's text is run there, so it imports nothing of optdom.

Each version of a file is kept once, in `files/`. A sweep reads a tree of links to them, in `trees/`, that
has the laptop's own layout. A tree never changes, so a later upload cannot disturb a running sweep.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any


def take_stock(store: Path, tree: str, files: dict[str, Any], folders: list[str]) -> dict[str, Any]:
    """Say which files are not whole yet, and build the tree if all are.

    `files` maps each of the laptop's paths to its name in the store and its size. A file that the laptop
    cannot read has None instead, and becomes a link to nothing, so that the sweep still refuses or skips it.
    """
    store.mkdir(mode=0o700, exist_ok=True)
    for part in ("files", "trees"):
        (store / part).mkdir(exist_ok=True)
    lacking = {}
    for name, size in filter(None, files.values()):
        path = store / "files" / name
        if not path.exists() or path.stat().st_size != size:
            lacking[name] = size - (path.stat().st_size if path.exists() else 0)
    if not lacking:
        _build(store, tree, files, folders)
    return {"lacking": lacking, "free": shutil.disk_usage(store).free}


def _build(store: Path, tree: str, files: dict[str, Any], folders: list[str]) -> None:
    partial = tempfile.mkdtemp(dir=store / "trees", prefix=".")
    for folder in {*folders, *map(os.path.dirname, files)}:
        Path(partial + folder).mkdir(parents=True, exist_ok=True)
    for path, file in files.items():
        Path(partial + path).symlink_to(store / "files" / (file[0] if file else "unreadable"))
    if (store / "trees" / tree).exists():
        shutil.rmtree(partial)
    else:
        Path(partial).rename(store / "trees" / tree)


if __name__ == "__main__":
    print(json.dumps(take_stock(Path.home() / sys.argv[1], **json.load(sys.stdin))))
