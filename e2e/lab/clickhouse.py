"""A throwaway ClickHouse: clickhouse-local from libchdb, serving ClickHouse's own HTTP interface."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from lab import tools
from lab.certificates import Authority
from lab.commands import LabError
from lab.relay import Relay
from lab.server import CERTIFIED_HOSTS, LOOPBACK, Database, Server, unique_name

USER = "tidemark"
# clickhouse-local exits after its last query, so that one has no end.
LISTEN_FOREVER = """
    SYSTEM START LISTEN HTTP;
    SELECT sleep(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null
"""


class ClickHouse(Server):
    """With `tls`, its URLs are https and lead to a relay in front of the server. `config` is more XML.

    `users` and `profiles` are more XML within those elements.
    """

    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL

    def __init__(self, *, tls: Authority | None = None, config: str = "", users: str = "", profiles: str = "") -> None:
        super().__init__()
        self.admin = ClickHouseDatabase(self, "default")
        self.scheme = "https" if tls else "http"
        self._library = tools.libchdb()
        self._config = config
        self._users = users
        self._profiles = profiles
        self._tls = tls
        self._tls_front: Relay | None = None

    def __exit__(self, *_: object) -> None:
        if self._tls_front:
            self._tls_front.close()
        super().__exit__()

    @property
    def client_port(self) -> int:
        return self._tls_front.port if self._tls_front else self.port

    def create_database(self, name: str | None = None) -> ClickHouseDatabase:
        name = name or unique_name("db")
        self.admin.query(f"CREATE DATABASE `{name}`")
        return ClickHouseDatabase(self, name)

    def _initialise(self) -> None:
        (self.directory / "config.xml").write_text(f"""
            <clickhouse>
                <send_crash_reports><enabled>false</enabled></send_crash_reports>
                <users_config>config.xml</users_config>
                <users>
                    <!-- clickhouse-local itself logs in as default, with no password. -->
                    <default><password/><networks><ip>{LOOPBACK}</ip></networks></default>
                    <{USER}><password>{self.password}</password><networks><ip>{LOOPBACK}</ip></networks></{USER}>
                    {self._users}
                </users>
                <profiles><default/>{self._profiles}</profiles>
                <quotas><default/></quotas>
                {self._config}
            </clickhouse>
        """)
        if self._tls:
            self._tls_front = Relay(
                socket.create_server((LOOPBACK, 0)),
                lambda: socket.create_connection((LOOPBACK, self.port)),
                self._tls.server_context(*CERTIFIED_HOSTS),
            )

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-I", str(Path(__file__).with_name("clickhouse_main.py")), str(self._library)]
        command += [f"--path={self.directory / 'data'}", f"--config-file={self.directory / 'config.xml'}"]
        command += [f"--listen_host={LOOPBACK}", f"--http_port={self.port}", f"--query={LISTEN_FOREVER}"]
        # Otherwise its S3 client looks for a cloud's metadata service.
        return subprocess.Popen(command, env={**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}, **options)

    def _answers(self) -> bool:
        try:
            self.admin.query("SELECT 1")
        except OSError:
            return False
        return True


class ClickHouseDatabase(Database):
    kind = "clickhouse"
    server: ClickHouse

    def __init__(self, server: ClickHouse, name: str) -> None:
        self.server = server
        self.name = name
        self.user = USER
        self.password = server.password

    def url_at(self, host: str, port: int) -> str:
        return f"{self.server.scheme}://{self.user}:{self.password}@{host}:{port}/{self.name}"

    def request(self, sql: str, **settings: object) -> bytes:
        """The body of the server's answer."""
        path = "/?" + urlencode({"database": self.name, "wait_end_of_query": 1, **settings})
        login = {"X-ClickHouse-User": self.user, "X-ClickHouse-Key": self.password}
        with closing(http.client.HTTPConnection(LOOPBACK, self.server.port, timeout=300)) as connection:
            connection.request("POST", path, sql.encode(), login)
            response = connection.getresponse()
            body = response.read()
        if response.status != http.HTTPStatus.OK:
            raise LabError(f"ClickHouse refused {sql!r}: {body.decode(errors='replace')}")
        return body

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Values are as ClickHouse writes them in JSON: decimals and times are strings."""
        body = self.request(
            sql,
            default_format="JSONCompactEachRow",
            output_format_json_quote_64bit_integers=0,
            output_format_json_quote_decimals=1,
        )
        return [tuple(json.loads(line.decode(errors="surrogateescape"))) for line in body.splitlines()]

    def default_target(self, table: str) -> str:
        return table.split(".", 1)[-1]

    def drop(self) -> None:
        self.server.admin.query(f"DROP DATABASE IF EXISTS `{self.name}` SYNC")
