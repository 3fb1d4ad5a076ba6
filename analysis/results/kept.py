"""An output folder's predictions and examples, which are read only when a table needs them."""

from functools import cache, cached_property, partial

from optdom_core.schema.predictions import Predicted
from optdom_core.schema.records import Record
from optdom_core.storage.example_lists import read_examples
from optdom_core.storage.predictions import predictions_name
from optdom_core.storage.store import Store

# A rule compares the draws of one seed, and all of DomainNet's predictions would not fit in memory.
_MOST_REMEMBERED = 128


class Kept:
    """Reads one folder's predictions, and remembers the latest."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.examples = cache(partial(read_examples, store))
        self._remembered: dict[str, dict[int, Predicted]] = {}

    @cached_property
    def _files(self) -> set[str]:
        return {f"predictions/{name}" for name in self.store.folder.names("predictions")}

    def has_predictions(self, record: Record) -> bool:
        """Return whether the record has a file of predictions, without reading it."""
        return bool(self._files) and predictions_name(record) in self._files

    def predictions(self, record: Record) -> dict[int, Predicted]:
        """Return the record's predictions by step. There are none if their file is absent or damaged."""
        if record.spec.id not in self._remembered:
            if len(self._remembered) == _MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            self._remembered[record.spec.id] = self.store.read_predictions(record)
        return self._remembered[record.spec.id]
