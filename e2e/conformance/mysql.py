"""MySQL and MariaDB as sources."""

from collections.abc import Sequence
from typing import ClassVar

from conformance.contract import Change, Sink, Source, TypeCase
from conformance.mysql_types import MARIADB_CASES, MYSQL_CASES
from lab import Database, Stream
from lab.mysql import MariaDb, MySql, MySqlDatabase, MySqlWithoutGtids, series, text
from lab.mysql_oracle import differences
from lab.server import Server

STATEMENTS = {
    "insert": "INSERT INTO {table} (id, note) VALUES ({row}, {note})",
    "update": "UPDATE {table} SET note = {note} WHERE id = {row}",
    "delete": "DELETE FROM {table} WHERE id = {row}",
}


class MySqlSource(Source):
    server_class: ClassVar[type[Server]] = MySql
    type_cases: ClassVar[Sequence[TypeCase]] = MYSQL_CASES
    database: MySqlDatabase

    def __init__(self, database: Database) -> None:
        assert isinstance(database, MySqlDatabase)
        self.database = database

    def define(self, name: str, columns: str) -> str:
        self.database.query(f"CREATE TABLE {name} ({columns})")
        return f"{self.database.name}.{name}"

    def create(self, name: str, rows: int = 0, note_bytes: int = 8) -> str:
        table = self.define(name, "id bigint PRIMARY KEY, note longtext")
        self.insert_many(table, 1, rows, note_bytes)
        return table

    def insert_many(self, table: str, first: int, last: int, note_bytes: int = 8) -> None:
        note = f"RPAD('', {note_bytes}, SHA2(n, 256))"
        self.database.query(f"INSERT INTO {table} (id, note) SELECT n, {note} FROM {series(first, last)}")

    def commit(self, changes: Sequence[tuple[str, Change]]) -> None:
        statements = (
            STATEMENTS[operation].format(table=table, row=row, note=text(note))
            for table, (operation, row, note) in changes
        )
        self.database.query(f"BEGIN; {'; '.join(statements)}; COMMIT")

    def lose_history(self, stream: Stream) -> None:
        self.database.query("CREATE TABLE unread (id int); DROP TABLE unread")
        self.database.server.purge()

    def create_typed(self, name: str, case: TypeCase, *, keyed_by_value: bool) -> str:
        if keyed_by_value:
            return self.define(name, f"id int UNIQUE, value {case.name}, PRIMARY KEY (value)")
        return self.define(name, f"id int PRIMARY KEY, value {case.name} NULL")

    def put_typed(self, table: str, case: TypeCase, rows: Sequence[tuple[int, str | None]]) -> None:
        values = ", ".join(f"({row}, {value or 'NULL'})" for row, value in rows)
        self.database.query(f"INSERT INTO {table} VALUES {values} ON DUPLICATE KEY UPDATE value = VALUES(value)")

    def delete(self, table: str, row: int) -> None:
        self.database.query(f"DELETE FROM {table} WHERE id = {row}")

    def assert_equals(self, sink: Sink, *tables: str) -> None:
        for table in tables:
            found = differences(self.database, sink.database, table)
            assert not found, f"{table} differs in {sink.database.kind}: {found}"


class MySqlFileSource(MySqlSource):
    server_class = MySqlWithoutGtids


class MariaDbSource(MySqlSource):
    server_class = MariaDb
    type_cases = MARIADB_CASES
