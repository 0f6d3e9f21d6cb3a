"""One connection to a database's SQLite file, and its catalog."""

import random
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from standin import reference, values
from standin.errors import SqlError
from standin.translate import Columns, quoted

OWN_TABLES = """
    CREATE TABLE state (version, commits, command, has_tracked, has_captured);
    INSERT INTO state VALUES (0, 0, 0, 0, 0);
    CREATE TABLE jobs (is_running, pollinginterval, retention, scanned_at);
    INSERT INTO jobs VALUES (1, 0, 4320, 0);
    CREATE TABLE hooks (sql);
    CREATE TABLE engine (checkpointed_version, cost_limit);
    INSERT INTO engine VALUES (0, 0);
    CREATE TABLE uncaptured (number, time);
    CREATE TABLE grants (user COLLATE NOCASE, permission, securable COLLATE NOCASE);
    CREATE TABLE objects (object_id INTEGER PRIMARY KEY AUTOINCREMENT, name COLLATE NOCASE, definition);
    CREATE TABLE declared (object_id, column_id, name, type, collation, PRIMARY KEY (object_id, column_id));
"""


def lsn(commit: int) -> bytes:
    """Consecutive commits are far apart, as in a log."""
    file, block = divmod(commit, 4096)
    return (0x2B + file).to_bytes(4) + (8 * block).to_bytes(4) + (3).to_bytes(2)


def _comparison(fold: Callable[[str], str]) -> Callable[[str, str], int]:
    return lambda one, other: (fold(one) > fold(other)) - (fold(one) < fold(other))


class Store:
    """SQLite's write-ahead log gives a transaction that only reads its snapshot."""

    def __init__(self, path: Path) -> None:
        self.sqlite = sqlite3.connect(path, timeout=120, isolation_level=None)
        self.sqlite.execute("PRAGMA synchronous = OFF")
        self.sqlite.create_function("lsn", 1, lsn, deterministic=True)
        self.sqlite.create_function("convert", 3, values.cast, deterministic=True)
        for name, fold in values.COLLATIONS.items():
            self.sqlite.create_collation(name, _comparison(fold))
        self.sqlite.create_collation(values.INSTANT_COLLATION, _comparison(values.normalize_instant))

    def initialise(self, name: str) -> None:
        catalog = (
            f"CREATE TABLE {quoted(table)} ({', '.join(columns)});" for table, columns in reference.CATALOG.items()
        )
        self.sqlite.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {OWN_TABLES} {''.join(catalog)} COMMIT")
        self.run("CREATE INDEX mapping ON `cdc.lsn_time_mapping` (start_lsn)")
        number = random.randrange(5, 30_000)
        self.insert("sys.databases", name, number, 0, 0, values.DEFAULT_COLLATION, values.now())
        self.insert("sys.database_recovery_status", number, str(uuid.uuid4()), str(uuid.uuid4()))

    def run(self, sql: str, *parameters: Any) -> list[Any]:
        return self.sqlite.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        """None if there is no row."""
        return next((row[0] for row in self.run(sql, *parameters)), None)

    def insert(self, table: str, *row: Any) -> int:
        marks = ", ".join("?" * len(row))
        return self.sqlite.execute(f"INSERT INTO {quoted(table)} VALUES ({marks})", row).lastrowid or 0

    def begin_writing(self) -> None:
        if not self.sqlite.in_transaction:
            self.run("BEGIN IMMEDIATE")

    def commit(self) -> None:
        """Triggers have marked their rows with the next version and the next commit."""
        if self.sqlite.in_transaction and self.value("SELECT has_tracked OR has_captured FROM state"):
            self.run("INSERT INTO uncaptured SELECT commits + 1, ? FROM state WHERE has_captured", values.now())
            self.run(
                "INSERT INTO `sys.dm_tran_commit_table` SELECT version + 1, ? FROM state WHERE has_tracked",
                values.get_utc_now(),
            )
            self.run(
                "UPDATE state SET version = version + has_tracked, commits = commits + 1,"
                " command = 0, has_tracked = 0, has_captured = 0"
            )
        self.sqlite.commit()

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.begin_writing()
        with self.sqlite:
            yield
            self.commit()

    def find(self, table: str) -> int | None:
        found: int | None = self.value("SELECT object_id FROM objects WHERE name = ?", table)
        return found

    def object_id(self, table: str) -> int:
        if (found := self.find(table)) is None:
            raise SqlError(208, f"Invalid object name '{table}'.")
        return found

    def name(self, object_id: int) -> str:
        return str(self.value("SELECT name FROM objects WHERE object_id = ?", object_id))

    def columns(self, object_id: int) -> Columns:
        return dict(
            self.run("SELECT lower(name), type FROM declared WHERE object_id = ? ORDER BY column_id", object_id)
        )

    def key(self, object_id: int) -> list[tuple[str, str | None]]:
        """The primary key's columns and their collations."""
        return self.run(
            "SELECT name, collation FROM `sys.indexes` JOIN `sys.index_columns` USING (object_id, index_id)"
            " JOIN declared USING (object_id, column_id) WHERE object_id = ? AND is_primary_key ORDER BY key_ordinal",
            object_id,
        )

    def add_trigger(self, object_id: int, name: str, event: str, body: str) -> None:
        table = quoted(self.name(object_id))
        self.run(f"CREATE TRIGGER `{name}_{event}` AFTER {event} ON {table} BEGIN {body} END")

    def drop_triggers(self, object_id: int) -> None:
        listed = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?"
        for (name,) in self.run(listed, self.name(object_id)):
            self.run(f"DROP TRIGGER {quoted(name)}")
