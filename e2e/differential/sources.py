"""Sessions on a source: they run statements, read the catalog and compare with a target."""

from abc import ABC, abstractmethod
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import psycopg
import pymysql
from psycopg.pq import TransactionStatus
from pymysql.constants import ER

from lab import Database, Differences, PostgresDatabase, mysql_oracle, oracle
from lab.mysql import MySqlDatabase, execute

PLAIN_TABLES = ("orders", "items")
PARTITIONED_TABLE = "events"
TABLES = (*PLAIN_TABLES, PARTITIONED_TABLE)
LOCK_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    is_nullable: bool
    is_key: bool
    is_generated: bool


class Source(ABC):
    database: Database
    schema: str

    @abstractmethod
    def execute(self, sql: str, session_index: int) -> bool:
        """Returns False if the server rejects `sql`. A syntax error or a lock timeout is raised."""

    @abstractmethod
    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Reads in the first session, so that it sees that session's uncommitted DDL."""

    @abstractmethod
    def get_columns(self, table: str) -> list[Column]:
        """Returns no column for a missing table."""

    @abstractmethod
    def find_differences(self, sink: Database, table: str, target: str) -> Differences: ...

    def get_key(self, table: str) -> list[Column]:
        return [column for column in self.get_columns(table) if column.is_key]

    def is_streamable(self, table: str) -> bool:
        return bool(self.get_key(table))


class PostgresSource(Source):
    database: PostgresDatabase
    schema = "public"

    def __init__(self, database: PostgresDatabase, cleanup: ExitStack) -> None:
        self.database = database
        self._sessions = [cleanup.enter_context(database.connect()) for _ in range(2)]
        for session in self._sessions:
            session.prepare_threshold = None
            session.execute(f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")

    def execute(self, sql: str, session_index: int) -> bool:
        session = self._sessions[session_index]
        # A savepoint keeps a rejected statement from aborting its transaction.
        needs_savepoint = session.info.transaction_status is TransactionStatus.INTRANS
        try:
            with session.transaction() if needs_savepoint and sql not in ("COMMIT", "ROLLBACK") else nullcontext():
                session.execute(sql)
        except psycopg.errors.SyntaxError, psycopg.errors.LockNotAvailable:
            raise
        except psycopg.DatabaseError:
            if session.broken:
                raise
            return False
        return True

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._sessions[0].execute(sql).fetchall()

    def get_columns(self, table: str) -> list[Column]:
        rows = self.query(f"""
            SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull,
                coalesce(attnum = ANY (indkey), false), attgenerated <> ''
            FROM pg_attribute LEFT JOIN pg_index ON indrelid = attrelid AND indisprimary
            WHERE attrelid = to_regclass('{table}') AND attnum > 0 AND NOT attisdropped ORDER BY attnum""")
        return [Column(*row) for row in rows]

    def is_streamable(self, table: str) -> bool:
        unlogged_relations = self.query(f"""
            SELECT FROM pg_class WHERE relpersistence = 'u'
            AND (oid = to_regclass('{table}') OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass('{table}'))))
        """)
        return super().is_streamable(table) and not unlogged_relations

    def find_differences(self, sink: Database, table: str, target: str) -> Differences:
        return oracle.differences(self.database, sink, table, target=target)


class MySqlSource(Source):
    database: MySqlDatabase

    def __init__(self, database: MySqlDatabase, cleanup: ExitStack) -> None:
        self.database = database
        self.schema = database.name
        self._sessions = [cleanup.enter_context(database.connect()) for _ in range(2)]
        for session in self._sessions:
            execute(session, f"SET lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}")

    def execute(self, sql: str, session_index: int) -> bool:
        session = self._sessions[session_index]
        try:
            execute(session, sql)
        except pymysql.DatabaseError as error:
            if error.args[0] in (ER.PARSE_ERROR, ER.LOCK_WAIT_TIMEOUT) or not session.open:
                raise
            if "sql_log_bin" in sql:
                execute(session, "SET sql_log_bin = 1")
            return False
        return True

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return execute(self._sessions[0], sql)

    def get_columns(self, table: str) -> list[Column]:
        rows = self.query(f"""
            SELECT column_name, CAST(column_type AS char), is_nullable = 'YES', column_key = 'PRI',
                extra LIKE '%STORED GENERATED%'
            FROM information_schema.columns WHERE table_schema = database() AND table_name = '{table}'
            ORDER BY ordinal_position""")
        return [Column(name, sql_type, *map(bool, flags)) for name, sql_type, *flags in rows]

    def find_differences(self, sink: Database, table: str, target: str) -> Differences:
        return mysql_oracle.differences(self.database, sink, table, target=target)
