"""Real Debezium, with its offsets in a PostgreSQL table. It needs a JDK, 25 or later."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lab import tools
from lab.commands import LabError, last_lines, wait_until
from lab.postgres import PostgresDatabase
from lab.server import LOOPBACK

QUERY = "SELECT offset_val FROM debezium_offset_storage"
RECORDING = Path(__file__).with_name("debezium_offsets.json")
RECORDED = json.loads(RECORDING.read_text())
"""What this Debezium has written, for tests that do not run it."""

# Debezium's own table, with a trigger that keeps each offset that it replaces.
TABLES = """
    CREATE TABLE debezium_offset_storage (id varchar(36), offset_key varchar(1255), offset_val varchar(1255),
        record_insert_ts timestamp, record_insert_seq integer);
    CREATE TABLE written (number serial, it text);
    CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO written (it) VALUES (NEW.offset_val); RETURN NEW; END';
    CREATE TRIGGER keep AFTER INSERT ON debezium_offset_storage FOR EACH ROW EXECUTE FUNCTION keep()"""


def check_recording(name: str, **written: dict[str, Any] | list[Any]) -> None:
    """Fails unless the recording has the same fields. RECORD_DEBEZIUM=1 writes it again first."""
    if os.environ.get("RECORD_DEBEZIUM"):
        RECORDED[name] = written
        RECORDING.write_text(json.dumps(RECORDED, indent=2) + "\n")
    assert {kind: list(it) for kind, it in written.items()} == {kind: list(it) for kind, it in RECORDED[name].items()}


class Debezium:
    def __init__(self, store: PostgresDatabase, directory: Path, settings: Mapping[str, object]) -> None:
        store.query(TABLES)
        self._store = store
        self._directory = directory
        self._log = directory / "debezium.log"
        self._process: subprocess.Popen[bytes] | None = None
        self.settings = {
            "name": "shop",
            "topic.prefix": "shop",
            "database.hostname": LOOPBACK,
            "offset.flush.interval.ms": 0,
            "max.batch.size": 1,
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": directory / "history",
            "offset.storage": "io.debezium.storage.jdbc.offset.JdbcOffsetBackingStore",
            "offset.storage.jdbc.connection.url": f"jdbc:postgresql://{LOOPBACK}:{store.server.port}/{store.name}",
            "offset.storage.jdbc.connection.user": store.user,
            "offset.storage.jdbc.connection.password": store.password,
            **settings,
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        """Ends as a crash does."""
        properties = self._directory / "debezium.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        program = Path(__file__).with_name("RunDebezium.java")
        command = [
            "java",
            "--source",
            "25",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-cp",
            f"{tools.debezium()}/*",
        ]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen([*command, program, properties], stdout=log, stderr=log)
        try:
            yield
        finally:
            self._process.kill()
            self._process.wait()

    def written(self) -> list[dict[str, Any]]:
        """Each offset so far, the oldest first."""
        return [json.loads(it) for (it,) in self._store.query("SELECT it FROM written ORDER BY number")]

    def wait_for_offset(self, having: str, other_than: object = None) -> dict[str, Any]:
        def found() -> dict[str, Any] | None:
            if self._process and self._process.poll() is not None:
                raise LabError(f"Debezium has ended:\n{last_lines(self._log, 40)}")
            return next((it for it in self.written()[-1:] if having in it and it != other_than), None)

        return wait_until(found, f"an offset with {having}", timeout=240, interval=0.2)
