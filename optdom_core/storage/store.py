"""The plan and the records in an output folder, from which tables, `status` and MLflow are all derived."""

import json
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DamagedFileError, check_format
from ..messages import log
from ..schema.predictions import Predicted
from ..schema.records import Record
from ..schema.roles import USUAL_ROLES
from ..schema.seeding import bytes_digest, canonical_json, digest
from ..schema.specs import RunSpec
from .folders import LocalFolder, open_folder
from .npz import unpack_arrays
from .predictions import ARRAYS, pack_predictions, predictions_name, unpack_predictions

FORMAT = 1
# Only a plan or a record with unusual roles has this format, so that an older optdom refuses those alone.
ROLES_FORMAT = 2
_SWEEP_AGAIN = "run the sweep again to replace it"
_PLAN = "plan.json"
_CHECKSUM = b',"checksum":'
_READ_AT_ONCE = 256


@dataclass(frozen=True)
class Plan:
    """Every trial that was ever asked of this folder, so that the missing ones can be named."""

    sweep_id: str
    specs: dict[str, RunSpec]


class Store:
    """An output folder, whose JSON files each carry a version and a checksum.

    A damaged file reads as absent, with a warning unless `quiet`. With `repair`, which is for the folder's
    one writer, it is also moved to damaged/. A file of a newer format raises UserError.
    """

    def __init__(self, location: str | Path, *, repair: bool = False, quiet: bool = False) -> None:
        self.folder = open_folder(location)
        self.location = self.folder.location
        self._repair = repair
        self._quiet = quiet
        self._reported: set[str] = set()

    def read_plan(self) -> Plan | None:
        """Return the folder's plan, or None if it is absent or damaged."""
        body = self.read_json(_PLAN, newest=ROLES_FORMAT)
        if body is None:
            return None
        specs = map(RunSpec.from_json, body["trials"])
        return Plan(body["sweep_id"], {spec.id: spec for spec in specs})

    def extend_plan(
        self, specs: Iterable[RunSpec], *, drop: Collection[str] = (), plan: Plan | None = None
    ) -> Plan:
        """Add the specs to the plan, remove the trials whose ids are in `drop`, and return the new plan.

        It is written only if its set of trials changes. `plan` is the folder's present one, if the caller has
        read it already.
        """
        plan = plan or self.read_plan() or Plan(uuid.uuid4().hex, {})
        merged = {spec.id: spec for spec in (*plan.specs.values(), *specs) if spec.id not in drop}
        if merged.keys() != plan.specs.keys():
            trials = [spec.to_json() for spec in merged.values()]
            self.write_json(_PLAN, {"sweep_id": plan.sweep_id, "trials": trials}, _format_of(merged.values()))
        return Plan(plan.sweep_id, merged)

    def read_inputs(self, fingerprint: str) -> dict[str, Any] | None:
        """Return where the images or LAION shards with this fingerprint were found, or None."""
        return self.read_json(f"inputs/{fingerprint}.json")

    def write_inputs(self, fingerprint: str, whereabouts: dict[str, Any]) -> None:
        """Note where images or LAION shards were found, since the folder cannot keep a copy of them."""
        self.write_json(f"inputs/{fingerprint}.json", whereabouts)

    def read_record(self, trial: str) -> Record | None:
        """Return the result of the trial with this id, or else its last failure, or else None."""
        return self._read_record(f"records/{trial}.json") or self._read_record(f"failures/{trial}.json")

    def records(self) -> Iterator[Record]:
        """Yield what `read_record` gives for each trial that has a record, in order of id."""
        names = {name for kind in ("records", "failures") for name in self.folder.names(kind)}
        trials = sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))
        # Threads hide an object store's latency; on a disk they would only contend.
        with ThreadPoolExecutor(16) as pool:
            each: Any = map if isinstance(self.folder, LocalFolder) else pool.map
            for start in range(0, len(trials), _READ_AT_ONCE):
                yield from filter(None, each(self.read_record, trials[start : start + _READ_AT_ONCE]))

    def write_record(self, record: Record) -> None:
        """Store a trial's result or failure.

        A failure never replaces a result. A result removes the trial's failure, and an earlier result that
        differs from it is kept in replaced/. Predictions are written first, so a kill never leaves a record
        without them.
        """
        name, version = f"{record.spec.id}.json", _format_of([record.spec])
        if record.status == "failed":
            self.write_json(f"failures/{name}", record.to_json(), version)
            return
        if kept := {point.step: point.predicted for point in record.checkpoints if point.predicted}:
            self.folder.write(predictions_name(record), pack_predictions(kept))
        old = self._read_record(f"records/{name}")
        if old and old.outcome != record.outcome:
            self.set_aside(old)
        self.write_json(f"records/{name}", record.to_json(), version)
        self.folder.remove(f"failures/{name}")

    def set_aside(self, record: Record) -> None:
        """Keep a result that another has taken the place of, in replaced/."""
        name = f"replaced/{record.spec.id}-{record.outcome}.json"
        self.write_json(name, record.to_json(), _format_of([record.spec]))

    def read_predictions(self, record: Record) -> dict[int, Predicted]:
        """Return the predictions that the record's trial kept, by step. A damaged file gives none."""
        arrays = self.read_arrays(predictions_name(record), ARRAYS, remedy="`optdom cell` replaces it")
        return unpack_predictions(arrays) if arrays else {}

    def read_arrays(
        self, name: str, arrays: tuple[str, ...], *, newest: int = 1, remedy: str = _SWEEP_AGAIN
    ) -> dict[str, np.ndarray] | None:
        """Return these arrays of an .npz file of any format up to `newest`, or None if absent or damaged."""
        content, where = self.folder.read(name), f"{self.location}/{name}"
        try:
            return None if content is None else unpack_arrays(content, arrays, where, newest)
        except DamagedFileError as error:
            self.report_damage(name, str(error), remedy)
            return None

    def read_json(
        self, name: str, *, checksum_optional: bool = False, newest: int = FORMAT
    ) -> dict[str, Any] | None:
        """Return what `write_json` wrote, or None if the file is absent or damaged.

        A format after `newest` raises UserError. `checksum_optional` is for a kind of file that an earlier
        release wrote with no checksum; where such a file has one, it must still match.
        """
        content = self.folder.read(name)
        try:
            return (
                None
                if content is None
                else _unseal(content, f"{self.location}/{name}", checksum_optional, newest)
            )
        except DamagedFileError as error:
            self.report_damage(name, str(error))
            return None

    def write_json(self, name: str, body: dict[str, Any], version: int = FORMAT) -> None:
        """Write `body` as one JSON object, to which the keys `format` and `checksum` are added."""
        content = canonical_json({"format": version, **body})
        self.folder.write(name, content[:-1] + _CHECKSUM + f'"{bytes_digest(content)}"}}\n'.encode())

    def report_damage(self, name: str, cause: str, remedy: str = _SWEEP_AGAIN) -> None:
        """Move the damaged file to damaged/ if this store repairs, and otherwise warn of it once."""
        if self._repair:
            kept = f"damaged/{uuid.uuid4().hex[:8]}-{name.rpartition('/')[2]}"
            self.folder.move(name, kept)
            log.warning("%s/%s is damaged (%s); it is set aside as %s", self.location, name, cause, kept)
        elif not self._quiet and name not in self._reported:
            self._reported.add(name)
            log.warning("%s/%s is damaged (%s); %s", self.location, name, cause, remedy)

    def _read_record(self, name: str) -> Record | None:
        body = self.read_json(name, newest=ROLES_FORMAT)
        if body is None:
            return None
        record = Record.from_json(body)
        if not name.endswith(f"/{record.spec.id}.json"):
            self.report_damage(name, f"it holds trial {record.spec.id}")
            return None
        return record


def _format_of(specs: Iterable[RunSpec]) -> int:
    return FORMAT if all(spec.roles == USUAL_ROLES for spec in specs) else ROLES_FORMAT


def _unseal(content: bytes, where: str, checksum_optional: bool, newest: int) -> dict[str, Any]:
    """Return a file's JSON object without its `format` and `checksum`, after checking both."""
    try:
        body = json.loads(content)
    except ValueError:
        raise DamagedFileError("it is not whole JSON") from None
    if not isinstance(body, dict):
        raise DamagedFileError("it is not a JSON object")
    # The checksum covers the version, so a flipped bit there is damage, and not a newer optdom. Hashing the
    # bytes as written is much quicker than serialising again, which only a reformatted file needs.
    checksum = body.pop("checksum", None)
    matches = checksum == bytes_digest(content.rpartition(_CHECKSUM)[0] + b"}") or checksum == digest(body)
    if not (matches or (checksum_optional and checksum is None and body.get("format") == 1)):
        raise DamagedFileError("its checksum does not match")
    check_format(where, body.pop("format", None), newest)
    return body
