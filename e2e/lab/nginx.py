"""A throwaway nginx in front of a lab ClickHouse server."""

import signal
import subprocess
from typing import Any

from lab import tools
from lab.clickhouse import ClickHouse, ClickHouseDatabase
from lab.server import LOOPBACK, Server, is_listening

TEMPORARY_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx(Server):
    """A reverse proxy with nginx's defaults: 8 KiB for a request line or a header, and 1 MiB for a body.

    `directives` go to its one `location` block, such as `client_max_body_size 0;`. `log` has a line for each request.
    """

    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL

    def __init__(self, upstream: ClickHouse, directives: str = "") -> None:
        super().__init__()
        self.upstream = upstream
        self.password = upstream.password
        self._package = tools.nginx()
        self._directives = directives

    def create_database(self, name: str | None = None) -> ProxiedDatabase:
        return self.proxy_database(self.upstream.create_database(name))

    def proxy_database(self, database: ClickHouseDatabase) -> ProxiedDatabase:
        """Returns `database` with a URL that leads through the proxy."""
        return ProxiedDatabase(self, database)

    def _initialise(self) -> None:
        temporary_paths = " ".join(f"{name}_temp_path {self.directory / name};" for name in TEMPORARY_PATHS)
        (self.directory / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            pid {self.directory / "nginx.pid"};
            events {{}}
            http {{
                access_log {self.log};
                {temporary_paths}
                server {{
                    listen {LOOPBACK}:{self.port};
                    location / {{
                        proxy_pass http://{LOOPBACK}:{self.upstream.port};
                        {self._directives}
                    }}
                }}
            }}
        """)

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        command = [str(self._package.program), "-e", "stderr", "-p", str(self.directory), "-c", "nginx.conf"]
        return subprocess.Popen(command, env=self._package.environment, **options)

    def _answers(self) -> bool:
        return is_listening(self.port)


class ProxiedDatabase(ClickHouseDatabase):
    """`url` uses the proxy. `query`, `request` and `server` bypass it."""

    def __init__(self, proxy: Nginx, database: ClickHouseDatabase) -> None:
        super().__init__(database.server, database.name)
        self.user = database.user
        self.password = database.password
        self.proxy = proxy

    @property
    def url(self) -> str:
        return f"http://{self.user}:{self.password}@{LOOPBACK}:{self.proxy.port}/{self.name}"
