"""ClickHouse as a sink."""

import re

from conformance.contract import Sink
from lab import ClickHouse
from lab.server import Database


def run_remedy(database: Database, remedy: str) -> None:
    """Runs the SQL statements in a printed remedy."""
    statements = re.findall(r"(?:ALTER TABLE|CREATE OR REPLACE VIEW) [^;]*(?=;)", remedy)
    assert statements, f"no statement in {remedy!r}"
    for statement in statements:
        database.query(statement)


class ClickHouseSink(Sink):
    server_class = ClickHouse
    commit_marker = b"INSERT"
    holds_every_date_and_decimal = False

    def log(self, table: str, key: str = "id") -> list[tuple[str, int, str | None]]:
        rows = self.database.query(f"SELECT _op, {key}, note FROM {self._target(table)}_cdc ORDER BY _version, {key}")
        return [(operation, int(row), note) for operation, row, note in rows]

    def count(self, table: str) -> int:
        return int(self.database.value(f"SELECT count() FROM {self._target(table)}"))

    def refuse(self, table: str, row: int, note: str, key: str) -> None:
        self.database.query(
            f"ALTER TABLE {self._target(table)}_cdc ADD CONSTRAINT picky CHECK ifNull(note, '') != '{note}'"
        )

    def accept_all(self, table: str) -> None:
        self.database.query(f"ALTER TABLE {self._target(table)}_cdc DROP CONSTRAINT picky")

    def drop(self, table: str) -> None:
        self.database.query(f"DROP VIEW {self._target(table)}")

    def _target(self, table: str) -> str:
        return self.database.default_target(table)
