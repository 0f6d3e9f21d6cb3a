"""Throwaway MySQL and MariaDB servers."""

import getpass
import os
import shutil
import signal
import subprocess
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import pymysql
from pymysql.constants import CLIENT

from lab import tools
from lab.certificates import Authority
from lab.commands import run, wait_until
from lab.server import CERTIFIED_HOSTS, LOOPBACK, Database, Server, unique_name

USER = "tidemark"
SETTINGS = {
    "bind-address": LOOPBACK,
    "skip-name-resolve": "ON",
    "log-bin": "binlog",
    "binlog-format": "ROW",
    "binlog-row-metadata": "FULL",
    "log-slave-updates": "ON",
    "relay-log": "relay",
    "character-set-server": "utf8mb4",
    # Not UTC, so that a value that depends on the zone shows.
    "default-time-zone": "+05:30",
    "max-allowed-packet": "1G",
    "performance-schema": "OFF",
    # Killing processes loses nothing that they wrote, so tests need not wait for the disk.
    "innodb-flush-log-at-trx-commit": 2,
    "innodb-doublewrite": "OFF",
    "innodb-use-native-aio": "OFF",
    "sync-binlog": 0,
}


class MySqlFamily(Server):
    """Tidemark logs in over TCP with just the rights that its manual asks for. The lab uses the Unix socket."""

    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL
    is_mariadb: ClassVar[bool]
    _own_settings: ClassVar[Mapping[str, object]]
    _rights: ClassVar[str] = "SELECT, REPLICATION SLAVE, REPLICATION CLIENT"

    def __init__(self, settings: Mapping[str, object] | None = None, *, tls: Authority | None = None) -> None:
        super().__init__()
        self.admin = MySqlDatabase(self, "mysql")
        self.settings = {**SETTINGS, "server-id": 1, **self._own_settings, **(settings or {})}
        if tls:
            identity = tls.issue(unique_name("server"), *CERTIFIED_HOSTS)
            self.settings |= {"ssl-ca": tls.ca, "ssl-cert": identity.cert, "ssl-key": identity.key}

    @abstractmethod
    def _command(self) -> list[str]: ...

    @abstractmethod
    def _make_data(self, data: Path) -> None: ...

    @abstractmethod
    def reset_log(self) -> None: ...

    @abstractmethod
    def executed(self) -> str:
        """The GTIDs so far."""

    @abstractmethod
    def _follow(self, primary: Self) -> None: ...

    @abstractmethod
    def _has_applied(self, gtids: str) -> bool: ...

    def __enter__(self) -> Self:
        super().__enter__()
        self.create_user(USER, self._rights)
        return self

    def create_user(self, name: str, rights: str) -> None:
        """With the server's password. Replicas do not hear of it."""
        self.admin.query(
            f"SET sql_log_bin = 0; CREATE USER {name} IDENTIFIED BY '{self.password}'; GRANT {rights} ON *.* TO {name}"
        )

    def create_database(self, name: str | None = None) -> MySqlDatabase:
        name = name or unique_name("db")
        self.admin.query(f"CREATE DATABASE `{name}`")
        return MySqlDatabase(self, name)

    def files(self) -> list[str]:
        return [name for name, *_ in self.admin.query("SHOW BINARY LOGS")]

    def purge(self) -> None:
        """Leaves one file, which is empty. The server keeps a file for as long as a reader has it open."""
        self.admin.query("FLUSH LOCAL BINARY LOGS")
        newest = self.files()[-1]

        def is_purged() -> bool:
            self.admin.query(f"PURGE BINARY LOGS TO '{newest}'")
            return self.files()[0] == newest

        wait_until(is_purged, "the purge", interval=0.05)

    def replicate(self, primary: Self) -> None:
        """Follows the primary, and returns once it has all that the primary has."""
        self._follow(primary)
        self.catch_up_with(primary)

    def catch_up_with(self, primary: Self) -> None:
        gtids = primary.executed()
        wait_until(lambda: self._has_applied(gtids), "the replica", interval=0.05)

    def promote(self) -> None:
        self.admin.query("STOP REPLICA; RESET REPLICA ALL")

    def _initialise(self) -> None:
        template = tools.template(self._command()[0], self._make_data)
        shutil.copytree(template, self.directory / "data", ignore=shutil.ignore_patterns("auto.cnf"))

    def _options(self, data: Path) -> list[str]:
        return [*self._command(), f"--user={getpass.getuser()}", f"--datadir={data}"]

    def _environment(self) -> dict[str, str]:
        return dict(os.environ)

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        own = {"port": self.port, "socket": self.directory / "socket", "tmpdir": self.directory}
        settings = [f"--{name}={value}" for name, value in {**self.settings, **own}.items() if value is not None]
        return subprocess.Popen(self._options(self.directory / "data") + settings, env=self._environment(), **options)

    def _answers(self) -> bool:
        try:
            self.admin.query("SELECT 1")
        except pymysql.OperationalError:
            return False
        return True


class MySql(MySqlFamily):
    """The version that $TIDEMARK_TEST_MYSQL names, else the lab's own."""

    is_mariadb = False
    _own_settings: ClassVar = {"mysqlx": "OFF", "gtid-mode": "ON", "enforce-gtid-consistency": "ON"}

    def reset_log(self) -> None:
        is_old = self.admin.value("SELECT VERSION()").startswith("8.0")
        self.admin.query("RESET MASTER" if is_old else "RESET BINARY LOGS AND GTIDS")

    def executed(self) -> str:
        return str(self.admin.value("SELECT @@gtid_executed"))

    def _follow(self, primary: Self) -> None:
        self.admin.query(
            f"""CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{LOOPBACK}', SOURCE_PORT = {primary.port},
            SOURCE_USER = '{USER}', SOURCE_PASSWORD = '{primary.password}', SOURCE_SSL = 1, SOURCE_AUTO_POSITION = 1;
            START REPLICA"""
        )

    def _has_applied(self, gtids: str) -> bool:
        return bool(self.admin.value(f"SELECT GTID_SUBSET('{gtids}', @@gtid_executed)"))

    def _command(self) -> list[str]:
        program = tools.mysql(os.environ.get("TIDEMARK_TEST_MYSQL") or tools.MYSQL_VERSION)
        return [str(program), "--no-defaults", "--innodb-redo-log-capacity=32M"]

    def _make_data(self, data: Path) -> None:
        run(*self._options(data), "--initialize-insecure", "--innodb-doublewrite=OFF", timeout=300)


class MySqlWithoutGtids(MySql):
    _own_settings: ClassVar = {"mysqlx": "OFF"}
    _rights = f"{MySql._rights}, PROCESS"


class MariaDb(MySqlFamily):
    is_mariadb = True
    _own_settings: ClassVar = {}

    def reset_log(self) -> None:
        self.admin.query("RESET MASTER")

    def executed(self) -> str:
        return str(self.admin.value("SELECT @@gtid_binlog_pos"))

    def _follow(self, primary: Self) -> None:
        self.admin.query(
            f"""CHANGE MASTER TO MASTER_HOST = '{LOOPBACK}', MASTER_PORT = {primary.port}, MASTER_USER = '{USER}',
            MASTER_PASSWORD = '{primary.password}', MASTER_USE_GTID = slave_pos; START REPLICA"""
        )

    def _has_applied(self, gtids: str) -> bool:
        return bool(self.admin.value(f"SELECT MASTER_GTID_WAIT('{gtids}', 0)") == 0)

    def _command(self) -> list[str]:
        prefix = tools.mariadb().prefix / "usr"
        shared = [f"--lc-messages-dir={prefix}/share/mysql", f"--character-sets-dir={prefix}/share/mysql/charsets"]
        return [
            f"{prefix}/sbin/mariadbd",
            "--no-defaults",
            f"--basedir={prefix}",
            "--innodb-log-file-size=16M",
            *shared,
        ]

    def _environment(self) -> dict[str, str]:
        return tools.mariadb().environment

    def _make_data(self, data: Path) -> None:
        """As mariadb-install-db does, which needs programs of other packages."""
        scripts = (
            f"share/mysql/mysql_{it}.sql" for it in ("system_tables", "performance_tables", "system_tables_data")
        )
        sql = "".join((tools.mariadb().prefix / "usr" / script).read_text() for script in scripts)
        sql = f"CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n{sql}"
        sql += "\nDELETE FROM global_priv WHERE host <> 'localhost';\n"
        data.mkdir()
        run(*self._options(data), "--bootstrap", stdin=sql, env=self._environment(), timeout=300)


class MySqlDatabase(Database):
    kind = "mysql"
    server: MySqlFamily

    def __init__(self, server: MySqlFamily, name: str, user: str = USER) -> None:
        self.server = server
        self.name = name
        self.user = user
        self.password = server.password

    def url_at(self, host: str, port: int) -> str:
        return f"mysql://{self.user}:{self.password}@{host}:{port}/{self.name}"

    def connect(self) -> pymysql.Connection[Any]:
        """As root, in UTC, with no limit on what a column takes. Values come as the server prints them."""
        return pymysql.connect(
            unix_socket=str(self.server.directory / "socket"),
            user="root",
            database=self.name,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            max_allowed_packet=1 << 30,
            ssl_disabled=True,
            conv={pymysql.FIELD_TYPE.LONG: int, pymysql.FIELD_TYPE.LONGLONG: int},
            init_command="SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'",
        )

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Runs statements in one session, and returns the rows of the last."""
        with self.connect() as connection:
            return execute(connection, sql)

    def default_target(self, table: str) -> str:
        return table

    def drop(self) -> None:
        self.server.admin.query(f"DROP DATABASE IF EXISTS `{self.name}`")


def execute(connection: pymysql.Connection[Any], sql: str) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        while cursor.nextset():
            pass
        return list(cursor.fetchall())


def text(value: str | None) -> str:
    return "NULL" if value is None else f"_utf8mb4 x'{value.encode().hex()}'"


def series(first: int, last: int) -> str:
    """A table `series` of the numbers `n`."""
    digits = "(SELECT 0 AS d UNION ALL SELECT " + " UNION ALL SELECT ".join("123456789") + ")"
    places = range(len(str(max(last - first, 0))))
    number = " + ".join(f"t{place}.d * {10**place}" for place in places)
    tables = " JOIN ".join(f"{digits} AS t{place}" for place in places)
    return f"(SELECT {first} + {number} AS n FROM {tables} WHERE {number} <= {last - first} ORDER BY n) AS series"
