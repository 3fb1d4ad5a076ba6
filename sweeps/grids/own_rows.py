"""Rows that come from a user's own code."""

from collections.abc import Mapping, Sequence

from optdom_core.errors import UserError
from optdom_core.messages import log
from optdom_core.plugin_versions import as_known
from optdom_core.plugins import Plugin
from optdom_core.protocols.rows import BUILT_IN_ROWS, OWN_ROWS, row_named
from optdom_core.storage.store import Store


def register_plugins(references: Sequence[str], out: str | None = None) -> dict[str, Plugin]:
    """Make a row of each FILE.py:OBJECT among these words of --algorithms. Return their plugins, by word.

    `out` is the output folder, which may know their code already.
    """
    plugins = {name: Plugin.read(name) for name in references if ":" in name or name.endswith(".py")}
    if out:
        plugins = {word: as_known(plugin, Store(out, quiet=True)) for word, plugin in plugins.items()}
    versions = {(plugin.name, plugin.code) for plugin in plugins.values()}
    if len(dict(versions)) < len(versions):
        raise UserError(f"two of {', '.join(plugins)} have one name; rename one of the classes")
    OWN_ROWS.clear()
    built_in = {word.lower() for word in references} & BUILT_IN_ROWS.keys()
    built_in |= {combining.member for name in built_in if (combining := BUILT_IN_ROWS[name].combines)}
    for word, plugin in plugins.items():
        if plugin.name in built_in:
            raise UserError(
                f"{word} and the built-in {plugin.name} have one name; rename the class, or run two commands"
            )
        plugin.register()
        if getattr(OWN_ROWS[plugin.name].whole_method, "config", {}).get("swad") and not plugin.average:
            log.warning(
                "%s runs without SWAD's averaging, which is not in the class. For that, give %s+swad.",
                word,
                word,
            )
    return plugins


def row_names(references: Sequence[str], plugins: Mapping[str, Plugin]) -> tuple[str, ...]:
    """Return the row that each word of --algorithms names. An unknown one raises UserError."""
    names = tuple(plugins[name].name if name in plugins else name.lower() for name in references)
    for name in names:
        row_named(name)
    return names
