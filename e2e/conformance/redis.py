"""Redis as a sink, alone and as a cluster."""

from typing import ClassVar

from conformance.contract import Sink
from lab.redis import Redis, RedisCluster, RedisDatabase


class RedisSink(Sink):
    server_class: ClassVar[type[Redis]] = Redis
    commit_marker: ClassVar[bytes | None] = b"EVALSHA\r\n"
    holds_every_date_and_decimal = True
    refusal = "not a hash"
    database: RedisDatabase

    def count(self, table: str) -> int:
        return len(self.database.names(self.database.default_target(table)))

    def refuse(self, table: str, row: int, note: str, key: str) -> None:
        self._in_the_way = f"{self.database.default_target(table)}:{key}:{row}"
        self.database.call("SET", self._in_the_way, "a string")

    def accept_all(self, table: str) -> None:
        self.database.call("DEL", self._in_the_way)

    def drop(self, table: str) -> None:
        target = self.database.default_target(table)
        for key in self.database.names(target):
            self.database.call("DEL", key)
        self.database.call("HDEL", "_tidemark", f"target:{target}")


class RedisClusterSink(RedisSink):
    server_class = RedisCluster
    commit_marker = None
    writes_whole_batches = False
