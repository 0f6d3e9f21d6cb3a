"""A stand-in for Oracle Database: SQLite runs the queries, over views with the columns of Oracle's reference."""

import re
import socket
import socketserver
import sqlite3
import ssl
import threading
from contextlib import suppress
from typing import Any

from lab import tns
from lab.listening import Listening
from lab.server import LOOPBACK, unique_name

ENDLESS = str(2**64 - 1)
"""The NEXT_CHANGE# of a current log. As text, since SQLite's integers are signed too."""
SYSDATE = 1000
"""A DATE is a number of days."""
LOG = "THREAD#, SEQUENCE#, FIRST_CHANGE#, NEXT_CHANGE#, FIRST_TIME, NEXT_TIME, STATUS, ARCHIVED"
VIEWS = {
    "V$DATABASE": "DBID, CURRENT_SCN, DATABASE_ROLE, LOG_MODE",
    "V$DATABASE_INCARNATION": "INCARNATION#, PRIOR_INCARNATION#, RESETLOGS_ID, RESETLOGS_CHANGE#, STATUS",
    "V$PDB_INCARNATION": "PDB_INCARNATION#, END_RESETLOGS_SCN",
    "V$THREAD": "THREAD#, SEQUENCE#, STATUS, ENABLED, ENABLE_CHANGE#, DISABLE_CHANGE#, CHECKPOINT_CHANGE#",
    "V$LOG": LOG,
    "V$ARCHIVED_LOG": f"{LOG}, RESETLOGS_ID, NAME, DELETED, STANDBY_DEST",
    "DBA_XSTREAM_OUTBOUND": "SERVER_NAME, CAPTURE_NAME",
    "DBA_XSTREAM_OUTBOUND_PROGRESS": "SERVER_NAME, PROCESSED_LOW_POSITION",
    "DBA_CAPTURE": "CAPTURE_NAME, CAPTURE_TYPE, STATUS, FIRST_SCN, REQUIRED_CHECKPOINT_SCN",
}


class OracleDatabase(Listening):
    """Has two RAC threads, each with the logs 1 to 5 of six hours and 1,000 SCNs. The last two are online.

    Log n starts at SCN 1000 n. Each archived log also has a row for its copy on a standby.
    """

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.password = unique_name("secret")
        self.hidden: dict[str, int] = {}
        """Views that the user may not read, each with the number of its error."""
        self.listener_flags = 0
        self.statements: list[str] = []
        self._lock = threading.Lock()
        self._store = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._store.create_function("TO_CHAR", 1, lambda it: None if it is None else str(int(it)))
        self._store.create_function("RAWTOHEX", 1, lambda it: it and it.hex().upper())
        self._fill()
        serve = self._serve

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(EOFError, OSError):
                    serve(tls.wrap_socket(self.request, server_side=True) if tls else self.request)

        self._server = socketserver.ThreadingTCPServer((LOOPBACK, 0), Handler)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.url = f"oracle://guard@{LOOPBACK}:{self.port}/shop"

    def execute(self, sql: str, *values: object) -> tuple[int, list[Any]]:
        """The number of columns, and the rows."""
        sql = sql.replace("#", "_").replace("SYSDATE", str(SYSDATE))
        with self._lock:
            cursor = self._store.execute(re.sub(r"WHERE ROWNUM <=", "LIMIT", sql), values)
            return len(cursor.description or ()), cursor.fetchall()

    def insert(self, view: str, *values: object) -> None:
        self.execute(f"INSERT INTO {view} VALUES ({', '.join('?' * len(values))})", *values)

    def _fill(self) -> None:
        for view, columns in VIEWS.items():
            self.execute(f"CREATE TABLE {view} ({columns})")
        self.insert("V$DATABASE", 1234567890, 6000, "PRIMARY", "ARCHIVELOG")
        self.insert("V$DATABASE_INCARNATION", 1, 0, 77, 1000, "CURRENT")
        for thread in (1, 2):
            self.insert("V$THREAD", thread, 5, "OPEN", "PUBLIC", 1000, 0, 5000)
            self.insert("V$LOG", thread, 0, 0, 0, None, None, "UNUSED", "YES")
            self.insert("V$LOG", thread, 5, 5000, ENDLESS, SYSDATE - 0.25, None, "CURRENT", "NO")
            for n in range(1, 5):
                log = (thread, n, 1000 * n, 1000 * (n + 1), SYSDATE - (6 - n) / 4, SYSDATE - (5 - n) / 4)
                self.insert("V$ARCHIVED_LOG", *log, "A", "YES", 77, f"/archive/{thread}_{n}", "NO", "NO")
                self.insert("V$ARCHIVED_LOG", *log, "A", "YES", 77, "standby", "NO", "YES")
            self.insert("V$LOG", *log, "INACTIVE", "YES")

    def _answer(self, sql: str) -> bytes:
        self.statements.append(sql)
        if sql == "SET TRANSACTION READ ONLY":
            return tns.ending()
        if views := self.hidden.keys() & sql.split():
            return tns.ending(tns.OracleError(self.hidden[views.pop()], "not for this user"))
        try:
            return tns.result(*self.execute(sql))
        except sqlite3.Error as error:
            return tns.ending(tns.OracleError(900, str(error)))

    def _serve(self, connection: socket.socket) -> None:
        wire = tns.Wire(connection)
        if "(SERVICE_NAME=shop)" not in wire.descriptor():
            return wire.refuse(12514)
        wire.accept(self.listener_flags)
        try:
            wire.log_in("guard", self.password)
        except tns.OracleError as error:
            return wire.answer(tns.ending(error))
        while call := wire.call():
            if call.function() == tns.EXECUTE:
                call.fields(tns.BEFORE_SQL)
                wire.answer(self._answer(call.text()))
            else:
                wire.answer(tns.ending())
        return None
