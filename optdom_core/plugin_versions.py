"""Recognising a user's code as the version that an output folder's trials ran.

Folders of optdom 0.1 name a file by the digest of its very text. They keep that name for as long as the
code means the same, so that their trials keep their ids.
"""

import re
from contextlib import suppress
from dataclasses import replace

from .errors import UserError
from .plugins import Plugin
from .protocols.leading_rows import without_average
from .storage.store import Store


def as_version(plugin: Plugin, code: str, store: Store | None = None) -> Plugin | None:
    """Return the plugin under this digest, if it means the same as the code that the digest names."""
    return replace(plugin, known_as=code) if _is_version(plugin, code, store) else None


def _is_version(plugin: Plugin, code: str, store: Store | None) -> bool:
    if store and (note := store.read_json(f"code/{code}.json")):
        return bool(note["meaning"] == plugin.meaning)
    if code in (plugin.meaning, plugin.text_digest):
        return True
    if store and (text := store.folder.read(f"code/{code}.py")):
        earlier = plugin.with_source(text.decode(errors="replace"))
        # A copy that is not Python is no version of anything.
        with suppress(UserError):
            return earlier.text_digest == code and earlier.meaning == plugin.meaning
    return False


def as_known(plugin: Plugin, store: Store) -> Plugin:
    """Return the plugin under the digest that the folder has for it, if it has one."""
    plan = store.read_plan()
    specs = plan.specs.values() if plan else ()
    planned = {code for spec in specs for (_, name), code in spec.own_code.items() if name == plugin.name}
    # An edit may have been undone, and then the version is among the copies, though not in the plan.
    copies = sorted(name.removesuffix(".py") for name in store.folder.names("code") if name.endswith(".py"))
    versions = (as_version(plugin, code, store) for code in (*sorted(planned), *copies))
    return next(filter(None, versions), plugin)


def reference_for(location: str, name: str, code: str) -> str:
    """Return the word for --algorithm that runs a row's code of this digest, or its name if it has none.

    That is the user's file while it is unchanged, and otherwise the folder's copy.
    """
    if not code:
        return name
    if (parts := without_average(name))[1]:
        return f"{reference_for(location, parts[0], code)}+{parts[1]}"
    store, copy = Store(location, quiet=True), f"code/{code}.py"
    if note := store.read_json(f"code/{code}.json"):
        original = f"{note['origin']}:{note['attribute']}"
        with suppress(UserError):
            if "://" in location or _is_version(Plugin.read(original), code, store):
                return original
        return f"{location}/{copy}:{note['attribute']}"
    words = re.findall(r"\w+", (store.folder.read(copy) or b"").decode(errors="replace"))
    return next((f"{location}/{copy}:{word}" for word in words if word != name == word.lower()), name)
