"""What all database servers of the lab share: a folder, a port, and ways to fail."""

import random
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import psutil

from lab.commands import LabError, last_lines, wait_until

LOOPBACK = "127.0.0.1"
# The names in a server's certificate. A pod can reach the last through `hostAliases`.
CERTIFIED_HOSTS = (LOOPBACK, "localhost", "database.test")


def free_port() -> int:
    """Below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def unique_name(prefix: str) -> str:
    """Valid as a database, a slot and a Kubernetes object."""
    return f"{prefix}{secrets.token_hex(4)}"


class Server(ABC):
    """Runs from the start of a `with` block to its end, which also deletes its data."""

    directory: Path
    _process: subprocess.Popen[bytes] | None = None
    _stop_signal: ClassVar[signal.Signals]
    _discard_signal: ClassVar[signal.Signals]

    def __init__(self) -> None:
        self.port = free_port()
        self.password = unique_name("secret")

    @abstractmethod
    def create_database(self, name: str | None = None) -> Database: ...

    @abstractmethod
    def _initialise(self) -> None: ...

    @abstractmethod
    def _launch(self, **options: Any) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix=f"tidemark-{type(self).__name__.lower()}-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end(self._discard_signal)
        shutil.rmtree(self.directory)

    @property
    def log(self) -> Path:
        return self.directory / "server.log"

    @property
    def client_port(self) -> int:
        """The port in this server's URLs."""
        return self.port

    def start(self) -> None:
        """Starts on the same port and data as before, and waits for an answer."""
        with self.log.open("ab") as log:
            # In its own session Ctrl-C passes it by, and the cleanup of its clients still finds it up.
            process = self._process = self._launch(
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.directory, start_new_session=True
            )

        def is_up() -> bool:
            if process.poll() is not None:
                raise LabError(f"{type(self).__name__} did not start:\n{last_lines(self.log)}")
            return self._answers()

        wait_until(is_up, f"{type(self).__name__} to start", interval=0.05)

    def stop(self) -> None:
        self._end(self._stop_signal)

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash(self) -> None:
        """Kills all of the server's processes at once. `start` recovers."""
        processes = self._freeze()
        _signal_all(processes, signal.SIGKILL)
        if self._process:
            self._process.wait()
        wait_until(lambda: not any(map(_is_alive, processes)), "the killed processes to end")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The server keeps its connections and answers nothing."""
        processes = self._freeze()
        try:
            yield
        finally:
            _signal_all(processes, signal.SIGCONT)

    def processes(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid) if self._process else None
        return [parent, *parent.children(recursive=True)] if parent else []

    def cpu_seconds(self) -> float:
        """Used since the last start, by processes that run and those that have ended."""
        if self._process is None:
            return 0.0
        parent = psutil.Process(self._process.pid)
        while True:
            # A child that ends during the count moves to its parent's total, so count again.
            with suppress(psutil.NoSuchProcess):
                children = parent.children()
                total = sum(sum(process.cpu_times()[:4]) for process in (parent, *children))
                if children == parent.children():
                    return total

    def _freeze(self) -> list[psutil.Process]:
        if self._process is None or self._process.poll() is not None:
            return []
        parent = psutil.Process(self._process.pid)
        parent.suspend()  # First, so that it starts no more children.
        children = parent.children(recursive=True)
        _signal_all(children, signal.SIGSTOP)
        return [parent, *children]

    def _end(self, how: signal.Signals) -> None:
        if self._process is None:
            return
        self._process.send_signal(how)
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self.crash()


class Database(ABC):
    """One database on a server. As a context manager it is dropped at the end."""

    kind: ClassVar[str]
    """Its key under `spec.source` or `spec.sink`."""
    server: Server
    name: str

    @property
    def url(self) -> str:
        return self.url_at(LOOPBACK, self.server.client_port)

    @abstractmethod
    def url_at(self, host: str, port: int) -> str: ...

    @abstractmethod
    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Runs and commits a statement, and returns its rows if it has any."""

    @abstractmethod
    def default_target(self, table: str) -> str:
        """Where a source table lands when the manifest names no target."""

    @abstractmethod
    def drop(self) -> None: ...

    def source_options(self) -> dict[str, Any]:
        """What a manifest says of it as a source, beside its connection."""
        return {}

    def table_options(self, table: str) -> dict[str, Any]:
        """What a manifest says of one of its tables, beside the name."""
        return {}

    def value(self, sql: str) -> Any:
        """The one value of the one row."""
        ((value,),) = self.query(sql)
        return value

    def texts(self, target: str, *columns: str) -> set[tuple[str | None, ...]]:
        """A target's rows, with integers and strings alike in every sink. By default, all columns."""
        rows = self.query(f"SELECT {', '.join(columns) or '*'} FROM {target}")
        texts = {tuple(None if value is None else str(value) for value in row) for row in rows}
        assert len(texts) == len(rows), f"{target} has a row twice"
        return texts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()


def _signal_all(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
