"""SQL Server as a source, in each of its modes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

from conformance.contract import Change, Sink, Source, TypeCase
from conformance.sqlserver_types import TYPE_CASES
from lab import Database, Stream
from lab.server import Server
from lab.sqlserver import REAL_SERVER, Mode, SqlServer, SqlServerDatabase, StandIn, text
from lab.sqlserver_oracle import differences
from lab.tsql import syntax_errors

STATEMENTS = {
    "insert": "INSERT INTO {table} (id, note) VALUES ({row}, {note})",
    "update": "UPDATE {table} SET note = {note} WHERE id = {row}",
    "delete": "DELETE FROM {table} WHERE id = {row}",
}


class SqlServerSource(Source):
    server_class = SqlServer
    type_cases = TYPE_CASES
    can_break = not REAL_SERVER
    mode: ClassVar[Mode]
    database: SqlServerDatabase

    def __init__(self, database: Database) -> None:
        assert isinstance(database, SqlServerDatabase)
        self.database = database.prepare(self.mode)
        self._typed_rows: defaultdict[str, set[int]] = defaultdict(set)

    @staticmethod
    def review(server: Server) -> None:
        if type(server) is StandIn:
            assert syntax_errors(server.statements()) == {}

    def create(self, name: str, rows: int = 0, note_bytes: int = 8) -> str:
        self.database.query(f"CREATE TABLE dbo.{name} (id bigint PRIMARY KEY, note nvarchar(max))")
        self.insert_many(f"dbo.{name}", 1, rows, note_bytes)
        self.database.enable(name)
        return f"dbo.{name}"

    def insert_many(self, table: str, first: int, last: int, note_bytes: int = 8) -> None:
        if first <= last:
            seed = "CAST(CONCAT(value, N'.', value * 7, N'-abcd') AS nvarchar(max))"
            note = f"SUBSTRING(REPLICATE({seed}, {note_bytes // 8 + 1}), 1, {note_bytes})"
            self.database.query(f"INSERT INTO {table} SELECT value, {note} FROM GENERATE_SERIES({first}, {last})")

    def commit(self, changes: Sequence[tuple[str, Change]]) -> None:
        statements = (
            STATEMENTS[operation].format(table=table, row=row, note="NULL" if note is None else text(note))
            for table, (operation, row, note) in changes
        )
        self.database.query(f"BEGIN TRANSACTION; {'; '.join(statements)}; COMMIT TRANSACTION")

    def lose_history(self, stream: Stream) -> None:
        self.database.lose_history(*(table["name"] for table in stream.spec["tables"]))

    def create_typed(self, name: str, case: TypeCase, *, keyed_by_value: bool) -> str:
        if keyed_by_value:
            return self.database.create(name, f"id int, value {case.name} PRIMARY KEY")
        return self.database.create(name, f"id int PRIMARY KEY, value {case.name} NULL")

    def put_typed(self, table: str, case: TypeCase, rows: Sequence[tuple[int, str | None]]) -> None:
        statements = []
        for row, value in rows:
            typed = "NULL" if value is None else f"CAST({value} AS {case.name.split()[0]})"
            if row in self._typed_rows[table]:
                statements.append(f"UPDATE {table} SET value = {typed} WHERE id = {row}")
            else:
                statements.append(f"INSERT INTO {table} VALUES ({row}, {typed})")
            self._typed_rows[table].add(row)
        self.database.query("; ".join(statements))

    def delete(self, table: str, row: int) -> None:
        self._typed_rows[table].discard(row)
        self.database.query(f"DELETE FROM {table} WHERE id = {row}")

    def assert_equals(self, sink: Sink, *tables: str) -> None:
        for table in tables:
            found = differences(self.database, sink.database, table)
            assert not found, f"{table} differs in {sink.database.kind}: {found}"


class ChangeTrackingSource(SqlServerSource):
    mode = "ChangeTracking"
    folds_changes = True


class CdcSource(SqlServerSource):
    mode = "Cdc"
