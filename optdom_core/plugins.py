"""An object in a user's own code, which is named as FILE.py:OBJECT or module:OBJECT.

The code travels as text, so workers need no copy of it. The digest of its meaning is part of its trials' ids.
"""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from .errors import UserError, did_you_mean, file_errors
from .own_code.importer import Importer, run_module
from .own_code.meaning import meaning
from .own_code.snapshot import DOMAINBED, REGISTRY, Module, find_module, own_modules, read_module
from .protocols.leading_rows import averaged, without_average
from .protocols.row import Row
from .protocols.rows import OWN_ROWS
from .schema.seeding import digest
from .storage.store import Store

LIBRARIES = ("timm", "hf", "open_clip", "tuned")
# A copy is named by its digest.
_COPY = re.compile("[0-9a-f]{20}")


def _module_file(module: str) -> Path | None:
    """Return the module's .py file, or None if it has none or the name is a backbone's prefix."""
    is_name = module not in LIBRARIES and all(part.isidentifier() for part in module.split("."))
    return find_module(module) if is_name else None


def is_plugin(reference: str) -> bool:
    """Return whether the name points to a user's file or module, and not to a built-in row or backbone."""
    place, colon, _ = reference.rpartition(":")
    return reference.endswith(".py") or bool(colon and (place.endswith(".py") or _module_file(place)))


@dataclass(frozen=True)
class Plugin:
    """The text of a user's file, with its path and the name of one object in it."""

    path: str
    attribute: str
    source: str
    # The file's dotted name, if it is in a package.
    module: str = ""
    # The user's modules that it needs, by name. A file in a package is among them.
    modules: Mapping[str, Module] = field(default_factory=dict)
    # The text of the config.yaml beside a fork of DomainBed.
    config: str = ""
    # The file's absolute path on the machine where it was first read.
    origin: str = ""
    # The digest under which an output folder knows this code, if that is not its meaning's.
    known_as: str = ""
    # The average that is added to its row, as by FILE.py:OBJECT+swad.
    average: str = ""

    @classmethod
    def read(cls, reference: str, *, alone: bool = False) -> Self:
        """Read the file that the reference names, without running it. Raises UserError if that fails.

        Unless it is to stand `alone`, as a backbone does, the user's modules that it imports are read too.
        """
        base, average = without_average(reference)
        if average and not alone:
            if (plugin := cls.read(base)).average:
                raise UserError(f"{reference}: {plugin.word} averages already")
            return replace(plugin, average=average)
        place, _, attribute = reference.rpartition(":")
        if not (place and attribute.isidentifier()):
            raise UserError(f"{reference}: name the object too, as FILE.py:OBJECT")
        path = Path(place).expanduser() if place.endswith(".py") else _module_file(place)
        if path is None:
            advice = "Run this in its checkout, put that on PYTHONPATH, or give FILE.py:OBJECT"
            raise UserError(f"{reference}: no module is named {place!r}. {advice}")
        entry = read_module(path)
        if _COPY.fullmatch(path.stem) and (note := Store(path.parent).read_json(f"{path.stem}.json")):
            return cls.from_note(note, attribute, entry.source)
        if alone:
            return cls(entry.path, attribute, entry.source, origin=str(path.absolute()))
        (name, modules), config = own_modules(entry), ""
        if (
            REGISTRY in modules
            and (file := Path(modules[REGISTRY].path).parents[1] / "config.yaml").is_file()
        ):
            with file_errors(file):
                config = file.read_text(encoding="utf-8-sig")
        return cls(entry.path, attribute, entry.source, name, modules, config, str(path.absolute()))

    def save(self, store: Store) -> str:
        """Write a copy that `read` takes for the original, and return its name. A note holds the modules."""
        note = {
            "path": self.path,
            "origin": self.origin,
            "attribute": self.attribute,
            "meaning": self.meaning,
        }
        whole = {"module": self.module, "modules": self.modules, "config": self.config}
        store.write_json(f"code/{self.code}.json", note | whole)
        store.folder.write(name := f"code/{self.code}.py", self.source.encode())
        return name

    @classmethod
    def from_note(cls, note: dict[str, Any], attribute: str, source: str) -> Self:
        """Return an object in a copy that `save` wrote."""
        modules = {name: Module(*module) for name, module in note["modules"].items()}
        plugin = cls(note["path"], attribute, "", note["module"], modules, note["config"], note["origin"])
        return plugin.with_source(source)

    def with_source(self, source: str) -> Self:
        """Return the plugin as it would be if its file had this text."""
        itself = {self.module: Module(self.path, source)} if self.module else {}
        return replace(self, source=source, modules={**self.modules, **itself})

    @property
    def name(self) -> str:
        """The name of its row or backbone: the object's in lower case, after `domainbed.` if it is theirs."""
        is_theirs = self.module.partition(".")[0] == DOMAINBED
        return f"{DOMAINBED}." * is_theirs + self.word.lower()

    @property
    def word(self) -> str:
        """What follows the colon in its reference: the object's name, and any average."""
        return f"{self.attribute}+{self.average}" if self.average else self.attribute

    @property
    def reference(self) -> str:
        """The word that names it as FILE.py:OBJECT."""
        return f"{self.path}:{self.word}"

    @cached_property
    def meaning(self) -> str:
        """The digest of the code that the object can reach, without its comments and docstrings."""
        alone = {} if self.module else {"": Module(self.path, self.source)}
        return meaning(self.attribute, {**self.modules, **alone})

    @property
    def text_digest(self) -> str:
        """The digest of the object's name and the file's very text, which optdom 0.1 put in ids."""
        return digest([self.attribute, self.source])

    @property
    def code(self) -> str:
        """The digest that is in its trials' ids."""
        return self.known_as or self.meaning

    def load(self, importer: Importer | None = None) -> Any:
        """Run the text as a new module, and return the object. Any failure is a UserError."""
        with self.blamed(), (importer or Importer(self.modules)).active():
            module = import_module(self.module) if self.module else self._run_alone()
        if self.attribute not in vars(module):
            raise UserError(
                f"{self.path}: has no {self.attribute}.{did_you_mean(self.attribute, vars(module))}"
            )
        return vars(module)[self.attribute]

    def _run_alone(self) -> ModuleType:
        module = ModuleType(f"optdom_plugin_{self.code}")
        # A dataclass needs its module in sys.modules. It is then removed, so Ray pickles classes by value.
        sys.modules[module.__name__] = module
        try:
            run_module(Module(self.path, self.source), module)
        finally:
            del sys.modules[module.__name__]
        return module

    def place(self, frames: Iterable[tuple[str, int | None]]) -> str | None:
        """Return the innermost place in the user's code. `frames` are (file, line), outermost first."""
        files = {self.path, *(module.path for module in self.modules.values())}
        own = [f"{file}, line {line}" for file, line in frames if file in files]
        return own[-1] if own else None

    def mistake(self, error: BaseException) -> UserError:
        """Return a UserError that describes the error, with the line of the user's code that led to it."""
        frames = traceback.extract_tb(error.__traceback__)
        where = self.place((frame.filename, frame.lineno) for frame in frames) or self.path
        return UserError(f"{where}: {type(error).__name__}: {error}".removesuffix(": "))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Raise what goes wrong in the block as a `mistake`, whose cause is the exception itself."""
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise self.mistake(error) from error

    def register(self) -> None:
        """Add the object to this process's rows, under `name`. Raises UserError if it cannot be a row."""
        if self.name not in OWN_ROWS or OWN_ROWS[self.name].code != self.code:
            OWN_ROWS[self.name] = self._row()

    def _row(self) -> Row:
        from .algorithms.base import Algorithm
        from .own_code.class_rows import row_of

        own = self.load(importer := Importer(self.modules))
        registry = partial(self._ask_registry, importer) if REGISTRY in self.modules else None
        with self.blamed():
            row = row_of(own, f"{self.path}: {self.attribute}", registry, self.config)
        if self.average:
            if getattr(own, "weights_to_evaluate", usual := Algorithm.weights_to_evaluate) is not usual:
                raise UserError(f"{self.reference}: {self.attribute} names its own weights to evaluate")
            row = averaged(row, self.average)
        scopes = [vars(module) for module in importer.modules.values()]
        scopes += [value.__globals__ for value in vars(own).values() if hasattr(value, "__globals__")]
        classes = {value for scope in scopes for value in scope.values() if isinstance(value, type)}
        return replace(row, code=self.code, own_classes=(own, *classes), imports=importer.active)

    def _ask_registry(self, importer: Importer, dataset: str, seed: int | None) -> Mapping[str, Any]:
        with self.blamed(), importer.active():
            registry = import_module(REGISTRY)
            if seed is None:
                return registry.default_hparams(self.attribute, dataset)
            return registry.random_hparams(self.attribute, dataset, seed)
