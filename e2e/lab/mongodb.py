"""MongoDB: a replica set, and a sharded cluster. Both demand a login."""

import shutil
import signal
import socket
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pymongo
from bson import Timestamp
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from lab import tools
from lab.commands import LabError, wait_until
from lab.server import LOOPBACK, Database, Server, unique_name

Document = dict[str, Any]
# The oplog is as small as can be, so only these hours keep history, until `lose_history` lifts them.
KEPT_HOURS = 100
CAPPED_POSITION_LOST = 136


class MongoServer(Server):
    """A mongod or a mongos. It trusts its `kin`, and has the same password."""

    _stop_signal = signal.SIGTERM
    _discard_signal = signal.SIGKILL
    _program: ClassVar[str]

    def __init__(self, *flags: str, kin: MongoServer | None = None, version: str = tools.MONGODB_VERSION) -> None:
        super().__init__()
        self.flags = list(flags)
        self.version: str = kin.version if kin else version
        self.password: str = kin.password if kin else self.password
        self._is_new = True

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @cached_property
    def client(self) -> MongoClient[Document]:
        return self._connect(username="root", password=self.password, w="majority")

    def create_database(self, name: str | None = None) -> MongoDatabase:
        return MongoDatabase(self, name or unique_name("db"))

    def create_user(self, name: str, *roles: str | Mapping[str, str]) -> None:
        """With the server's password."""
        self.client.admin.command("createUser", name, pwd=self.password, roles=roles)

    @abstractmethod
    def lose_history(self) -> None:
        """Rolls an oplog past every write so far."""

    def start(self) -> None:
        super().start()
        self._become_ready()
        self._is_new = False

    def __exit__(self, *details: object) -> None:
        if "client" in vars(self):
            with pymongo.timeout(1):
                self.client.close()
        super().__exit__(*details)

    @abstractmethod
    def _arguments(self) -> Sequence[str]: ...

    @abstractmethod
    def _become_ready(self) -> None: ...

    def _connect(self, **options: Any) -> MongoClient[Document]:
        return MongoClient(self.address, directConnection=True, heartbeatFrequencyMS=500, **options)

    def _initialise(self) -> None:
        key = self.directory / "key"
        key.touch(mode=0o600)
        key.write_text(self.password)

    def _launch(self, **options: Any) -> subprocess.Popen[bytes]:
        program: Path = tools.mongodb(self.version) / self._program
        listening = (f"--bind_ip={LOOPBACK}", f"--port={self.port}", "--nounixsocket")
        lean = _parameters(diagnosticDataCollectionEnabled="false", scramSHA256IterationCount=5000)
        return subprocess.Popen(
            [program, *self._arguments(), *listening, "--keyFile=key", *lean, *self.flags], **options
        )

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


class MongoDb(MongoServer):
    """The first member of a replica set, or with `joins` a further one."""

    _program = "mongod"

    def __init__(
        self,
        *flags: str,
        joins: MongoDb | None = None,
        cache_gb: float = 0.5,
        checkpoint_seconds: int = 1,
        kin: MongoServer | None = None,
        version: str = tools.MONGODB_VERSION,
    ) -> None:
        super().__init__(*flags, kin=joins or kin, version=version)
        self.set_name: str = joins.set_name if joins else unique_name("set")
        self._joins = joins
        # The oplog is cut only up to the last checkpoint.
        self._storage = (f"--wiredTigerCacheSizeGB={cache_gb}", f"--syncdelay={checkpoint_seconds}")

    @property
    def is_primary(self) -> bool:
        return bool(self.client.admin.command("hello")["isWritablePrimary"])

    def oplog_end(self, direction: int) -> Timestamp:
        """1: the oldest entry's time; -1: the newest's."""
        try:
            entry = self.client.local["oplog.rs"].find_one({}, {"ts": 1}, sort=[("$natural", direction)])
        except OperationFailure as error:
            if error.code != CAPPED_POSITION_LOST:
                raise
            return self.oplog_end(direction)
        assert entry
        assert isinstance(entry["ts"], Timestamp)
        return entry["ts"]

    def keep_oplog(self, hours: float) -> None:
        self.client.admin.command("replSetResizeOplog", minRetentionHours=hours)

    def lose_history(self) -> None:
        self._write_filler()
        end = self.oplog_end(-1)
        for _ in range(8):
            self._write_filler()
        self.trim_oplog(past=end)

    def trim_oplog(self, past: Timestamp) -> None:
        """Leaves about a megabyte. Well over that must have been written since `past`."""

        def checkpoint() -> Timestamp:
            status = self.client.admin.command("replSetGetStatus")
            return Timestamp(0, 0) if (time := status.get("lastStableRecoveryTimestamp")) is None else time

        end = self.oplog_end(-1)
        wait_until(lambda: checkpoint() >= end, "a checkpoint", interval=0.05)
        self.keep_oplog(0)

        def has_rolled() -> bool:
            # The server looks for something to cut only after a write of this size, and may miss one.
            self._write_filler()
            with suppress(TimeoutError):
                return wait_until(lambda: self.oplog_end(1) > past, "a cut", timeout=5, interval=0.02)
            return False

        wait_until(has_rolled, "the oplog to roll")
        self.keep_oplog(KEPT_HOURS)

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Backs its files up, and restores them when the block ends."""
        with tempfile.TemporaryDirectory(prefix="tidemark-backup-") as folder:
            self.stop()
            backup = shutil.copytree(self.directory, Path(folder) / "files")
            self.start()
            yield
            self.stop()
            shutil.rmtree(self.directory)
            shutil.move(backup, self.directory)
            self.start()

    def _write_filler(self) -> None:
        self.client.admin.command("appendOplogNote", data={"filler": "." * 200_000})

    def _arguments(self) -> Sequence[str]:
        oplog = ("--oplogSize=1", f"--oplogMinRetentionHours={KEPT_HOURS}")
        prompt = _parameters(
            minSnapshotHistoryWindowInSeconds=0,
            periodicNoopIntervalSecs=1,
            shutdownTimeoutMillisForSignaledShutdown=0,
        )
        return [f"--replSet={self.set_name}", "--dbpath=.", *self._storage, *oplog, *prompt]

    def _become_ready(self) -> None:
        with self._connect() as anonymous:

            def wait_for(state: str) -> None:
                wait_until(lambda: anonymous.admin.command("hello").get(state), f"a {state} MongoDB", interval=0.05)

            if self._joins:
                if self._is_new:
                    self._joins._add(self)
                wait_for("secondary")
                return
            if self._is_new:
                members = [{"_id": 0, "host": self.address}]
                anonymous.admin.command("replSetInitiate", {"_id": self.set_name, "members": members})
            wait_for("isWritablePrimary")
            if self._is_new:
                anonymous.admin.command("createUser", "root", pwd=self.password, roles=["root"])

    def _add(self, other: MongoDb) -> None:
        config = self.client.admin.command("replSetGetConfig")["config"]
        config["members"].append({"_id": len(config["members"]), "host": other.address})
        config["settings"]["heartbeatIntervalMillis"] = 200
        self.client.admin.command("replSetReconfig", config | {"version": config["version"] + 1})


class ShardedMongoDb(MongoServer):
    """A mongos with a config server and two shards. Each shard has a `root` of its own."""

    _program = "mongos"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._members = ExitStack()
        self.shards: list[MongoDb] = []

    def add_shard(self) -> MongoDb:
        shard = self._members.enter_context(
            MongoDb("--shardsvr", *_parameters(orphanCleanupDelaySecs=0), kin=self, cache_gb=0.25)
        )
        self.client.admin.command("addShard", f"{shard.set_name}/{shard.address}")
        self.shards.append(shard)
        return shard

    def lose_history(self) -> None:
        self.shards[-1].lose_history()

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        self._members.close()

    def _initialise(self) -> None:
        super()._initialise()
        self.config = self._members.enter_context(MongoDb("--configsvr", kin=self, cache_gb=0.25))

    def _arguments(self) -> Sequence[str]:
        prompt = _parameters(mongosShutdownTimeoutMillisForSignaledShutdown=0)
        return [f"--configdb={self.config.set_name}/{self.config.address}", *prompt]

    def _become_ready(self) -> None:
        while self._is_new and len(self.shards) < 2:
            self.add_shard()


class MongoDatabase(Database):
    kind = "mongodb"
    server: MongoServer

    def __init__(self, server: MongoServer, name: str) -> None:
        self.server = server
        self.name = name
        self.handle = server.client[name]
        self.user = "root"
        self.full_document: str | None = None
        self.options: dict[str, dict[str, Any]] = {}
        """What a manifest says of each collection."""

    def url_at(self, host: str, port: int) -> str:
        # From anywhere else, the address that the set has for its member leads nowhere.
        direct = "" if (host, port) == (LOOPBACK, self.server.port) else "&directConnection=true"
        return f"mongodb://{self.user}:{self.server.password}@{host}:{port}/{self.name}?authSource=admin{direct}"

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        raise LabError("MongoDB takes no SQL: use `handle`")

    def default_target(self, table: str) -> str:
        raise LabError("MongoDB is no sink")

    def drop(self) -> None:
        self.server.client.drop_database(self.name)

    def source_options(self) -> dict[str, Any]:
        return {"fullDocument": self.full_document} if self.full_document else {}

    def table_options(self, table: str) -> dict[str, Any]:
        return self.options.get(table, {})

    def create(self, name: str, *documents: Document, **options: Any) -> str:
        """Makes a collection, and returns its name in a manifest."""
        if self.full_document == "PostImage":
            options["changeStreamPreAndPostImages"] = {"enabled": True}
        collection = self.handle.create_collection(name, **options)
        if documents:
            collection.insert_many(documents)
        return f"{self.name}.{name}"


def _parameters(**values: str | int) -> list[str]:
    return [f"--setParameter={name}={value}" for name, value in values.items()]
