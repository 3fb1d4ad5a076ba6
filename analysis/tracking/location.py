"""Where a sweep's MLflow log lives. By default it is a SQLite file that can always be made again."""

import os
import re
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from optdom_core.messages import log
from optdom_core.schema.seeding import digest
from optdom_core.storage.folders import LocalFolder
from optdom_core.storage.local_files import atomic_path, cache_home
from optdom_core.storage.store import Store

# MLflow reads these when it is imported. Its retries are cut because the writer retries by itself, and its
# connection pool is off because a pooled connection would go on writing to a deleted database file.
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


@dataclass(frozen=True)
class TrackingStore:
    """The MLflow store and experiment that one output folder is logged to."""

    uri: str
    experiment: str
    # The folder of the lock, and of the database and artifacts if they are ours.
    home: Path
    # False if MLFLOW_TRACKING_URI names the user's own store.
    ours: bool

    @classmethod
    def of(cls, store: Store) -> "TrackingStore":
        """Return the store that MLFLOW_TRACKING_URI names, or else a SQLite file. Nothing is created yet.

        The file is in the output folder, or in the cache if MLflow cannot use that folder.
        """
        folder = store.folder
        # SQLite cannot live in an object store, and MLflow decodes or cuts a path at these characters.
        beside = isinstance(folder, LocalFolder) and not re.search(r"[?#%]", store.location)
        home = Path(store.location) / "mlflow" if beside else cache_home() / "mlflow" / digest(store.location)
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            plan = store.read_plan()
            return cls(
                uri, f"optdom-{plan.sweep_id[:8] if plan else digest(store.location)[:8]}", home, ours=False
            )
        return cls(f"sqlite:///{home / 'mlflow.db'}", "optdom", home, ours=True)

    @property
    def artifacts(self) -> str | None:
        """The artifacts' folder, or None to leave that to the user's own store."""
        return str(self.home / "artifacts") if self.ours else None

    @property
    def server(self) -> str | None:
        """The address of the user's own server, if the store is one."""
        return self.uri.rstrip("/") if self.uri.startswith(("http://", "https://")) else None

    def prepare(self) -> None:
        """Create the database if it is gone or damaged, and follow the folder if it has moved."""
        database = self.home / "mlflow.db"
        if not self.ours:
            return
        if database.exists():
            try:
                self._point_artifacts_here(database)
                return
            except sqlite3.DatabaseError as error:
                # Subclasses report other faults, such as a lock or a full disk, which are not damage.
                if type(error) is not sqlite3.DatabaseError:
                    raise
                if database.stat().st_size:
                    kept = database.rename(self.home / f"damaged-{uuid.uuid4().hex[:8]}.db")
                    log.warning("%s is damaged (%s); it is set aside as %s", database, error, kept.name)
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        (self.home / "mlflow.db-journal").unlink(missing_ok=True)
        # Creating it takes many transactions, and a kill between two leaves a schema that MLflow refuses.
        with atomic_path(database) as partial:
            SqlAlchemyStore(f"sqlite:///{partial}", str(self.artifacts)).engine.dispose()

    def _point_artifacts_here(self, database: Path) -> None:
        with closing(sqlite3.connect(database, timeout=5)) as connection, connection:
            if (verdict := connection.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(f"malformed: {verdict}")
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if not tables >= {"experiments", "runs"}:
                raise sqlite3.DatabaseError("MLflow's tables are missing")
            query = "SELECT experiment_id, artifact_location FROM experiments WHERE name = ?"
            found = connection.execute(query, (self.experiment,)).fetchone()
            if found and found[1] != self.artifacts:
                values = {"id": found[0], "root": self.artifacts}
                connection.execute(
                    "UPDATE experiments SET artifact_location = :root WHERE experiment_id = :id", values
                )
                connection.execute(
                    "UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' "
                    "WHERE experiment_id = :id",
                    values,
                )
