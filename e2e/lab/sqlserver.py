"""SQL Server: the stand-in, or the real server that TIDEMARK_TEST_SQLSERVER names.

Both are driven with python-tds and ordinary T-SQL. Tidemark logs in with only the documented rights.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

import pytds

from lab.certificates import Authority
from lab.commands import REPOSITORY, LabError, wait_until
from lab.server import CERTIFIED_HOSTS, LOOPBACK, Database, Server, unique_name

Mode = Literal["ChangeTracking", "Cdc"]
REAL_SERVER = os.environ.get("TIDEMARK_TEST_SQLSERVER", "")
RIGHTS = {
    "ChangeTracking": ["VIEW DEFINITION", "SELECT ON SCHEMA::dbo", "VIEW CHANGE TRACKING ON SCHEMA::dbo"],
    "Cdc": ["VIEW DEFINITION", "SELECT ON SCHEMA::dbo", "SELECT ON SCHEMA::cdc", "VIEW DATABASE STATE"],
}
JOB_IS_BUSY = 22022


def text(value: str) -> str:
    return "N'" + value.replace("'", "''") + "'"


class StandIn(Server):
    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL
    host = LOOPBACK
    user = "sa"

    def create_database(self, name: str | None = None) -> SqlServerDatabase:
        name = name or unique_name("test")
        self.query(f"CREATE DATABASE {name}")
        self.query(f"CREATE LOGIN {name} WITH PASSWORD = '{name}{name}', CHECK_POLICY = OFF")
        self.query(f"CREATE USER {name} FOR LOGIN {name}", name)
        return SqlServerDatabase(self, name)

    def query(self, sql: str, database: str = "master") -> list[tuple[Any, ...]]:
        login = {"port": self.port, "user": self.user, "password": self.password, "disable_connect_retry": True}
        with pytds.connect(self.host, database, autocommit=True, **login) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else []
            while cursor.nextset():
                pass
            return rows

    @contextmanager
    def roll_back_disk(self) -> Iterator[None]:
        """Takes a snapshot of its files, and restores it when the block ends. The recovery fork stays."""
        with tempfile.TemporaryDirectory(prefix="tidemark-snapshot-") as snapshot_directory:
            self.stop()
            for path in self.directory.glob("*.sqlite*"):
                shutil.copy(path, snapshot_directory)
            self.start()
            yield
            self.stop()
            for path in self.directory.glob("*.sqlite*"):
                path.unlink()
            for path in Path(snapshot_directory).iterdir():
                shutil.copy(path, self.directory)
            self.start()

    def statements(self) -> list[str]:
        """One of each form that any client has sent."""
        return [json.loads(line) for line in (self.directory / "statements.jsonl").read_text().splitlines()]

    def _initialise(self) -> None:
        self.authority = Authority(self.directory / "certificates")
        self._identity = self.authority.issue("server", *CERTIFIED_HOSTS)

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        arguments = map(str, (self.directory, self.port, self._identity.cert, self._identity.key))
        env = {**os.environ, "PYTHONPATH": str(REPOSITORY / "e2e"), "STANDIN_PASSWORD": self.password}
        return subprocess.Popen([sys.executable, "-m", "standin", *arguments], env=env, **options)

    def _answers(self) -> bool:
        try:
            # The client would keep trying a closed port until its login timeout.
            socket.create_connection((self.host, self.port)).close()
            self.query("SELECT 1")
        except OSError, pytds.Error:
            return False
        return True


class RealSqlServer(StandIn):
    """Someone else starts and stops it, so it cannot be made to fail."""

    def __enter__(self) -> Self:
        pairs = (option.partition("=") for option in REAL_SERVER.split(";"))
        options = {name.replace(" ", "").lower(): value for name, _, value in pairs}
        if not {"server", "userid", "password"} <= options.keys():
            raise LabError("name the server like Server=host,1433;User Id=sa;Password=secret")
        self.host, _, port = options["server"].partition(",")
        self.port, self.user, self.password = int(port or 1433), options["userid"], options["password"]
        wait_until(self._answers, "SQL Server", timeout=120, interval=1)
        # With CDC on, a larger value than 64 KiB is otherwise refused.
        self.query("EXEC sys.sp_configure @configname = 'max text repl size', @configvalue = -1; RECONFIGURE")
        return self

    def __exit__(self, *_: object) -> None:
        pass


SqlServer: type[StandIn] = RealSqlServer if REAL_SERVER else StandIn


class SqlServerDatabase(Database):
    """`query` runs as the administrator. The URL has a login of the database's own name."""

    kind = "sqlserver"
    server: StandIn

    def __init__(self, server: StandIn, name: str) -> None:
        self.server = server
        self.name = self.user = name
        self.password = name + name
        self.mode: Mode = "ChangeTracking"

    @property
    def url(self) -> str:
        return self.url_at(self.server.host, self.server.port)

    def url_at(self, host: str, port: int) -> str:
        login = f"User Id={self.user};Password={self.password}"
        return f"Server={host},{port};Database={self.name};{login};TrustServerCertificate=true"

    def source_options(self) -> dict[str, Any]:
        return {"mode": self.mode}

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self.server.query(sql, self.name)

    def default_target(self, table: str) -> str:
        raise LabError("SQL Server is not a sink")

    def drop(self) -> None:
        self.server.query(
            f"ALTER DATABASE {self.name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE {self.name}"
        )

    def prepare(self, mode: Mode) -> Self:
        """As docs/sqlserver.md says. It also makes a table that no stream reads, for `tick`."""
        self.mode = mode
        self.server.query(f"ALTER DATABASE {self.name} SET ALLOW_SNAPSHOT_ISOLATION ON")
        if mode == "Cdc":
            self.query("EXEC sys.sp_cdc_enable_db")
        else:
            tracking = "CHANGE_TRACKING = ON (CHANGE_RETENTION = 2 DAYS, AUTO_CLEANUP = ON)"
            self.server.query(f"ALTER DATABASE {self.name} SET {tracking}")
        self.query(";".join(f"GRANT {right} TO {self.user}" for right in RIGHTS[mode]))
        self.create("ticks", "id int PRIMARY KEY, n int")
        self.query("INSERT INTO ticks VALUES (1, 0)")
        return self

    def create(self, name: str, columns: str) -> str:
        """Makes a table whose changes are kept, and returns its name in a manifest."""
        self.query(f"CREATE TABLE dbo.{name} ({columns})")
        self.enable(name)
        return f"dbo.{name}"

    def enable(self, name: str, instance: str = "") -> None:
        if self.mode == "ChangeTracking":
            self.query(f"ALTER TABLE dbo.{name} ENABLE CHANGE_TRACKING")
        else:
            self.query(f"EXEC sys.sp_cdc_enable_table {self._instance(name, instance)}, @role_name = NULL")

    def disable(self, name: str, instance: str = "") -> None:
        if self.mode == "ChangeTracking":
            self.query(f"ALTER TABLE dbo.{name} DISABLE CHANGE_TRACKING")
        else:
            self.query(f"EXEC sys.sp_cdc_disable_table {self._instance(name, instance)}")

    def job(self, action: Literal["start", "stop"]) -> None:
        """Starts or stops the capture job, once the Agent will take the request."""

        def is_taken() -> bool:
            try:
                self.query(f"EXEC sys.sp_cdc_{action}_job @job_type = N'capture'")
            except pytds.Error as error:
                if getattr(error, "number", None) != JOB_IS_BUSY:
                    raise
                return False
            return True

        wait_until(is_taken, f"the capture job to {action}", interval=1)

    def tick(self) -> None:
        """Moves the head with a change to another table."""
        self.query("UPDATE ticks SET n = n + 1")
        if self.mode == "Cdc":
            captured = "SELECT COUNT(*) FROM cdc.dbo_ticks_CT AS c JOIN ticks AS t ON t.n = c.n"
            wait_until(lambda: self.value(captured), "the capture job", interval=0.05)

    def clean_up_sql(self, *tables: str) -> str:
        """Discards the changes so far. A real server cleans up Change Tracking only in its own time."""
        if self.mode == "ChangeTracking":
            return "EXEC standin.clean_up_change_tracking"
        mark = f"@low_water_mark = 0x{self.value('SELECT MAX(start_lsn) FROM cdc.lsn_time_mapping').hex()}"
        instances = (text(table.replace(".", "_")) for table in tables)
        call = "EXEC sys.sp_cdc_cleanup_change_table @capture_instance = {}, {}, @threshold = 5000"
        return ";".join(call.format(instance, mark) for instance in instances)

    def lose_history(self, *tables: str) -> None:
        self.tick()
        if self.mode == "Cdc":
            self.query(self.clean_up_sql(*tables))
            return
        for table in tables:
            self.disable(table.removeprefix("dbo."))
            self.enable(table.removeprefix("dbo."))

    def back_up(self) -> None:
        self.server.query(f"BACKUP DATABASE {self.name} TO DISK = '{self.name}.bak'")

    def restore(self) -> None:
        self.server.query(f"ALTER DATABASE {self.name} SET OFFLINE WITH ROLLBACK IMMEDIATE")
        self.server.query(f"RESTORE DATABASE {self.name} FROM DISK = '{self.name}.bak' WITH REPLACE")

    @staticmethod
    def _instance(name: str, instance: str) -> str:
        bare = name.removeprefix("[").removesuffix("]").replace("]]", "]")
        instance = instance or f"dbo_{bare}"
        return f"@source_schema = N'dbo', @source_name = {text(bare)}, @capture_instance = {text(instance)}"
