"""A throwaway Redis or Valkey, alone or as a cluster."""

import itertools
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from lab import tools
from lab.certificates import Authority
from lab.commands import wait_until
from lab.server import CERTIFIED_HOSTS, LOOPBACK, Database, Server, free_port

DATABASES = 64
KEYS_PER_CALL = 5000
# A process that is killed loses nothing of its append-only file, even unsynced.
SETTINGS = {"appendonly": "yes", "appendfsync": "no", "save": "", "databases": str(DATABASES)}


class Redis(Server):
    """`program` is another build, such as `tools.valkey()`. With `tls`, its URLs need a client certificate."""

    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL

    def __init__(
        self, settings: dict[str, str] | None = None, *, program: Path | None = None, tls: Authority | None = None
    ) -> None:
        super().__init__()
        self.scheme = "rediss" if tls else "redis"
        self._program = program or tools.redis()
        self.settings = {**SETTINGS, **(settings or {})}
        self._numbers = itertools.cycle(range(DATABASES))
        if tls:
            identity = tls.issue("redis", *CERTIFIED_HOSTS)
            files = {"tls-cert-file": identity.cert, "tls-key-file": identity.key, "tls-ca-cert-file": tls.ca}
            self.settings |= {"tls-port": str(free_port()), **{name: str(path) for name, path in files.items()}}

    @property
    def client_port(self) -> int:
        return int(self.settings.get("tls-port", self.port))

    @property
    def primaries(self) -> Sequence[Redis]:
        return [self]

    def owner(self, key: str) -> Redis:
        return self

    def connect(self, number: int = 0) -> redis.Redis:
        """Its replies are as the server sends them."""
        options: dict[str, Any] = {"decode_responses": True, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
        client = redis.Redis(LOOPBACK, self.port, number, self.password, socket_timeout=120, **options)
        client.response_callbacks.clear()
        return client

    def call(self, *command: object, number: int = 0) -> Any:
        with self.connect(number) as client:
            return client.execute_command(*command)

    def create_database(self, name: str | None = None) -> RedisDatabase:
        return RedisDatabase(self, next(self._numbers))

    def _initialise(self) -> None:
        """Its folder is all that it needs."""

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        login = {"requirepass": self.password, "masterauth": self.password}
        settings = {"bind": LOOPBACK, "port": str(self.port), **login, **self.settings}
        arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
        return subprocess.Popen([self._program, *arguments], **options)

    def _answers(self) -> bool:
        try:
            self.call("DBSIZE")
        except redis.ConnectionError:
            return False
        return True


class RedisCluster(Redis):
    """Three primaries, of which it is itself the first. They stop, crash and freeze together."""

    def __init__(self, *, program: Path | None = None) -> None:
        super().__init__(self._node_settings(), program=program)
        self._numbers = itertools.repeat(0)  # type: ignore[assignment]
        self._others: list[Redis] = []
        self._stack = ExitStack()
        self.owners: list[Redis] = []
        """For each slot, its primary. A test that moves a slot says so here."""

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            nodes: list[Redis] = [self, self.add_node(), self.add_node()]
            bounds = [REDIS_CLUSTER_HASH_SLOTS * place // len(nodes) for place in range(len(nodes) + 1)]
            for node, (first, end) in zip(nodes, itertools.pairwise(bounds), strict=True):
                node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
                self.owners += [node] * (end - first)
            self.wait_until_agreed()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        super().__exit__()

    @property
    def primaries(self) -> Sequence[Redis]:
        return list(dict.fromkeys(self.owners))

    def owner(self, key: str) -> Redis:
        return self.owners[key_slot(key.encode())]

    def add_node(self) -> Redis:
        """One with no slots."""
        node = Redis(self._node_settings(), program=self._program)
        node.password = self.password
        self._stack.enter_context(node)
        for known in (self, *self._others):
            node.call("CLUSTER", "MEET", LOOPBACK, known.port, known.settings["cluster-port"])
        self._others.append(node)
        return node

    def wait_until_agreed(self) -> None:
        due = [node.port for node in self.owners]

        def knows(node: Redis) -> bool:
            ranges = sorted(node.call("CLUSTER", "SLOTS"))
            ports = [primary[1] for first, last, primary, *_ in ranges for _ in range(first, last + 1)]
            return ports == due and "cluster_state:ok" in node.call("CLUSTER", "INFO")

        wait_until(lambda: all(map(knows, (self, *self._others))), "the cluster to agree")

    def start(self) -> None:
        super().start()
        for node in self._others:
            node.start()
        if self.owners:
            self.wait_until_agreed()

    def stop(self) -> None:
        super().stop()
        for node in self._others:
            node.stop()

    def crash(self) -> None:
        super().crash()
        for node in self._others:
            node.crash()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with super().frozen(), ExitStack() as stack:
            for node in self._others:
                stack.enter_context(node.frozen())
            yield

    @staticmethod
    def _node_settings() -> dict[str, str]:
        return {"cluster-enabled": "yes", "cluster-port": str(free_port()), "repl-diskless-sync-delay": "0"}


class RedisDatabase(Database):
    """A target is named with its prefix, if the stream has one."""

    kind = "redis"
    server: Redis

    def __init__(self, server: Redis, number: int) -> None:
        self.server = server
        self.name = str(number)
        self._number = number
        self.user, self.password = "", server.password

    def url_at(self, host: str, port: int) -> str:
        return f"{self.server.scheme}://{self.user}:{self.password}@{host}:{port}/{self.name}"

    def call(self, command: str, key: str, *arguments: object) -> Any:
        return self.server.owner(key).call(command, key, *arguments, number=self._number)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        raise NotImplementedError("Redis has no SQL: use `texts`, `rows` or `call`")

    def names(self, target: str | None = None) -> set[str]:
        return {key for node in self.server.primaries for key in self._keys_on(node, target)}

    def hashes(self, target: str) -> Iterator[tuple[str, dict[str, str]]]:
        for node in self.server.primaries:
            keys = self._keys_on(node, target)
            with node.connect(self._number) as client:
                for start in range(0, len(keys), KEYS_PER_CALL):
                    page, pipeline = keys[start : start + KEYS_PER_CALL], client.pipeline(transaction=False)
                    for key in page:
                        pipeline.hgetall(key)
                    for key, flat in zip(page, pipeline.execute(), strict=True):
                        if flat:
                            yield key, dict(zip(flat[::2], flat[1::2], strict=True))

    def rows(self, target: str, columns: Sequence[str]) -> Iterator[tuple[str | None, ...]]:
        """Each row's texts, for an oracle. Fails if a hash has another field, or a name that its fields do not give."""
        for name, fields in self.hashes(target):
            assert fields.keys() <= {*columns}, f"{name} has the fields {[*fields]}"
            assert _is_made_of(name.removeprefix(target), fields), f"{name} is not named after its key"
            yield tuple(map(fields.get, columns))

    def texts(self, target: str, *columns: str) -> set[tuple[str | None, ...]]:
        return {tuple(map(fields.get, columns or fields)) for _, fields in self.hashes(target)}

    def default_target(self, table: str) -> str:
        return table.split(".", 1)[-1]

    def drop(self) -> None:
        for node in self.server.primaries:
            node.call("FLUSHDB", number=self._number)

    def _keys_on(self, node: Redis, target: str | None) -> list[str]:
        pattern = "*" if target is None else re.sub(r"[][*?\\]", r"\\\g<0>", target) + ":*"
        return list(node.call("KEYS", pattern, number=self._number))


def _is_made_of(name: str, fields: dict[str, str]) -> bool:
    """Whether it is `:column:value`, once or more."""
    for column, value in fields.items():
        encoded = f":{column}:{value.replace('%', '%25').replace(':', '%3A')}"
        if name == f":{column}:{value}" or (name.startswith(encoded) and _is_made_of(name[len(encoded) :], fields)):
            return True
    return False
