"""A throwaway PostgreSQL server."""

import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import psycopg

from lab import tools
from lab.certificates import Authority
from lab.commands import LabError, run, wait_until
from lab.server import CERTIFIED_HOSTS, LOOPBACK, Database, Server, unique_name

SUPERUSER = "postgres"
DEFAULT_SETTINGS = {
    "wal_level": "logical",
    "max_connections": 200,
    "max_replication_slots": 50,
    "max_wal_senders": 50,
    "timezone": "UTC",
    # Killing processes loses nothing that they wrote, so tests need not wait for the disk.
    "fsync": "off",
}


class Postgres(Server):
    """Logins over TCP take a password, by SCRAM.

    With `tls` they must be encrypted, and with `client_certificates` they must also show a certificate
    from that authority in the user's name. The lab's own queries use the Unix socket, free of both.
    """

    _stop_signal = signal.SIGINT
    _discard_signal = signal.SIGQUIT

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        major: int = tools.POSTGRES_MAJOR,
        tls: Authority | None = None,
        client_certificates: bool = False,
    ) -> None:
        if client_certificates and tls is None:
            raise LabError("client certificates need `tls`")
        super().__init__()
        self.programs = tools.postgres(major)
        self.admin = PostgresDatabase(self, "postgres")
        self._settings = {**DEFAULT_SETTINGS, **(settings or {})}
        self._major = major
        self._backup_of: Postgres | None = None
        self._tls = tls
        self._client_certificates = client_certificates

    def create_database(self, name: str | None = None) -> PostgresDatabase:
        name = name or unique_name("db")
        self.admin.query(f'CREATE DATABASE "{name}"')
        return PostgresDatabase(self, name)

    def configure(self, **settings: object) -> None:
        """ALTER SYSTEM and a reload; None resets a setting. Some settings also need a `restart`."""
        for name, value in settings.items():
            self.admin.query(f"ALTER SYSTEM SET {name} = {'DEFAULT' if value is None else _literal(value)}")
        loaded = self.admin.value("SELECT pg_conf_load_time()")
        self.admin.query("SELECT pg_reload_conf()")
        wait_until(lambda: self.admin.value("SELECT pg_conf_load_time()") > loaded, "the reload", interval=0.01)

    def lose_slot(self, name: str) -> None:
        """Outruns `max_slot_wal_keep_size` until PostgreSQL invalidates the slot, and any other that lags."""
        status = "SELECT wal_status FROM pg_replication_slots WHERE slot_name = %s"
        if not self.admin.query(status, [name]):
            raise LabError(f"there is no slot {name}")

        def is_lost() -> bool:
            self.admin.query("SELECT pg_logical_emit_message(false, 'lab', ''), pg_switch_wal()")
            self.admin.query("CHECKPOINT")
            return self.admin.query(status, [name]) == [("lost",)]

        overrides = dict(self.admin.query(_ALTERED_SETTINGS))
        self.configure(max_slot_wal_keep_size="1MB")
        try:
            wait_until(is_lost, f"PostgreSQL to invalidate slot {name}")
        finally:
            self.configure(max_slot_wal_keep_size=overrides.get("max_slot_wal_keep_size"))

    def standby(self) -> Postgres:
        """A server that starts from a base backup of this one, and follows it."""
        standby = Postgres(self._settings, major=self._major)
        standby.password, standby._backup_of = self.password, self
        return standby

    def follow(self, primary: Postgres) -> None:
        """Starts this stopped server as a standby."""
        self._point_at(primary)
        self.start()

    def catch_up_with(self, primary: Postgres) -> None:
        end = primary.admin.value("SELECT pg_current_wal_lsn()")
        replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
        wait_until(lambda: self.admin.query(replayed, [end]) == [(True,)], "the standby", interval=0.05)

    def promote(self) -> None:
        self.admin.query("SELECT pg_promote()")

    def snapshot(self) -> Callable[[], None]:
        """Copies the stopped server's files. Returns a function that puts them back."""
        data, copy = self.directory / "data", self.directory / "snapshot"

        def restore() -> None:
            self.stop()
            shutil.rmtree(data)
            copy.rename(data)
            self.start()

        self.stop()
        run("cp", "-a", data, copy)
        self.start()
        return restore

    def _point_at(self, primary: Postgres) -> None:
        slot = unique_name("standby")
        primary.admin.query("SELECT pg_create_physical_replication_slot(%s, true)", [slot])
        self._write_settings(
            primary_conninfo=f"host={primary.directory} port={primary.port} user={SUPERUSER} dbname=postgres",
            primary_slot_name=slot,
            hot_standby_feedback="on",
        )
        (self.directory / "data/standby.signal").touch()

    def _write_settings(self, **settings: object) -> None:
        with (self.directory / "data/postgresql.conf").open("a") as conf:
            conf.writelines(f"{name} = {_literal(value)}\n" for name, value in settings.items())

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self.programs / program), "--pgdata=data", f"--username={SUPERUSER}", "--no-sync", *arguments]
        done = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, **_account())
        if done.returncode != 0:
            raise LabError(f"{program} failed:\n{done.stderr}")

    def _initialise(self) -> None:
        data = self.directory / "data"
        settings = {"listen_addresses": LOOPBACK, "port": self.port, "unix_socket_directories": self.directory}
        files = {"password": self.password.encode()}
        if self._tls:
            identity = self._tls.issue(unique_name("server"), *CERTIFIED_HOSTS)
            settings["ssl"] = "on"
            for name, path in (("ca", self._tls.ca), ("cert", identity.cert), ("key", identity.key)):
                files[f"{name}.pem"] = path.read_bytes()
                settings[f"ssl_{name}_file"] = self.directory / f"{name}.pem"
        for name, content in files.items():
            (self.directory / name).touch(mode=0o600)
            (self.directory / name).write_bytes(content)
        if account := _account():
            for path in (self.directory, *self.directory.iterdir()):
                os.chown(path, account["user"], account["group"])

        if primary := self._backup_of:
            self._run("pg_basebackup", f"--host={primary.directory}", f"--port={primary.port}", "--checkpoint=fast")
            self._point_at(primary)
        else:
            # Hashing the password at each login is a third of a short command's time in a debug build.
            quick = ["--set=scram_iterations=16"] if self._major >= 16 else []
            self._run("initdb", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", *quick)
        self._write_settings(**settings | self._settings)
        transport = "hostssl" if self._tls else "host"
        method = "scram-sha-256" + (" clientcert=verify-full" if self._client_certificates else "")
        (data / "pg_hba.conf").write_text(
            "".join(f"local {db} all trust\n{transport} {db} all all {method}\n" for db in ("all", "replication"))
        )

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen([self.programs / "postgres", "-D", self.directory / "data"], **options, **_account())

    def _answers(self) -> bool:
        try:
            self.admin.connect().close()
        except psycopg.OperationalError:
            return False
        return True


class PostgresDatabase(Database):
    kind = "postgres"
    server: Postgres

    def __init__(self, server: Postgres, name: str, user: str = SUPERUSER, password: str | None = None) -> None:
        self.server = server
        self.name = name
        self.user = user
        self.password = server.password if password is None else password

    def as_user(self, user: str, password: str) -> PostgresDatabase:
        """The same database, as seen by a role that exists already."""
        return PostgresDatabase(self.server, self.name, user, password)

    def url_at(self, host: str, port: int) -> str:
        user, password, name = (quote(part, safe="") for part in (self.user, self.password, self.name))
        return f"postgres://{user}:{password}@{host}:{port}/{name}"

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        """A connection that commits each statement, outside `with connection.transaction()`."""
        socket_folder = str(self.server.directory)
        return psycopg.connect(
            host=socket_folder, port=self.server.port, dbname=self.name, user=self.user, autocommit=True
        )

    def query(self, sql: str, parameters: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        """Without parameters, `sql` may hold several statements: one transaction, and the first one's rows."""
        with self.connect() as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description is not None else []

    def default_target(self, table: str) -> str:
        return table

    def drop(self) -> None:
        def is_dropped() -> bool:
            readers = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = %s"
            self.server.admin.query(readers, [self.name])
            try:
                self.server.admin.query(f'DROP DATABASE IF EXISTS "{self.name}" WITH (FORCE)')
            except psycopg.errors.ObjectInUse:
                return False
            return True

        wait_until(is_dropped, f"the readers of {self.name} to let go")


_ALTERED_SETTINGS = "SELECT name, setting FROM pg_file_settings WHERE sourcefile LIKE '%.auto.conf'"


def _literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def _account() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
