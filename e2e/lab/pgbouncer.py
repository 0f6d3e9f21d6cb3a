"""A throwaway PgBouncer in front of a lab PostgreSQL server."""

import os
import signal
import subprocess
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.rows import dict_row

from lab import tools
from lab.postgres import SUPERUSER, Postgres, PostgresDatabase, _account
from lab.server import LOOPBACK, Server, is_listening


class PgBouncer(Server):
    """Pools every database of `upstream` in transaction mode. `settings` go to the `[pgbouncer]` section."""

    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL

    def __init__(self, upstream: Postgres, settings: Mapping[str, object] | None = None) -> None:
        super().__init__()
        self.upstream = upstream
        self.password = upstream.password
        self._package = tools.pgbouncer()
        self._settings = dict(settings or {})
        self._passwords = {SUPERUSER: upstream.password}

    def create_database(self, name: str | None = None) -> PooledDatabase:
        return self.proxy_database(self.upstream.create_database(name))

    def proxy_database(self, database: PostgresDatabase) -> PooledDatabase:
        """Returns `database` with a URL that leads through the pooler, and admits its user."""
        if self._passwords.get(database.user) != database.password:
            self._passwords[database.user] = database.password
            self._write_auth_file()
            self.run_admin_command("RELOAD")
        return PooledDatabase(self, database)

    def run_admin_command(self, command: str) -> list[dict[str, Any]]:
        """Runs a command of the admin console, such as RECONNECT or SHOW SERVERS, and returns its rows."""
        url = self.upstream.admin.url_at(LOOPBACK, self.port)
        with psycopg.connect(url, dbname="pgbouncer", autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(command)
            return cursor.fetchall() if cursor.description is not None else []

    def _write_auth_file(self) -> None:
        def quote(text: str) -> str:
            return '"' + text.replace('"', '""') + '"'

        lines = (f"{quote(user)} {quote(password)}\n" for user, password in self._passwords.items())
        (self.directory / "users.txt").write_text("".join(lines))

    def _initialise(self) -> None:
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "scram-sha-256",
            "auth_file": self.directory / "users.txt",
            "admin_users": SUPERUSER,
            **self._settings,
        }
        lines = ["[databases]", f"* = host={LOOPBACK} port={self.upstream.port}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        (self.directory / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        self._write_auth_file()
        if account := _account():
            for path in (self.directory, *self.directory.iterdir()):
                os.chown(path, account["user"], account["group"])

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        command = [self._package.program, self.directory / "pgbouncer.ini"]
        return subprocess.Popen(command, env=self._package.environment, **options, **_account())

    def _answers(self) -> bool:
        return is_listening(self.port)


class PooledDatabase(PostgresDatabase):
    """`url` and `connect_through_pooler` use the pooler. `query`, `connect` and `server` bypass it."""

    def __init__(self, pooler: PgBouncer, database: PostgresDatabase) -> None:
        super().__init__(database.server, database.name, database.user, database.password)
        self.pooler = pooler

    @property
    def url(self) -> str:
        return self.url_at(LOOPBACK, self.pooler.port)

    def connect_through_pooler(self) -> psycopg.Connection[tuple[Any, ...]]:
        """Connects as another client of the pool, in autocommit mode and with no prepared statements."""
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)
