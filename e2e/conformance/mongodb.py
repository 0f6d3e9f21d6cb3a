"""MongoDB as a source: by lookup, by post-image, and sharded. A row's `id` is its `_id`, and `note` is lifted."""

import random
from collections.abc import Sequence
from typing import ClassVar

from pymongo import DeleteOne, InsertOne, UpdateOne
from pymongo.client_session import ClientSession
from pymongo.collection import Collection

from conformance.contract import Change, Sink, Source, TypeCase
from conformance.mongodb_types import TYPE_CASES
from lab import Database, Stream
from lab.mongodb import Document, MongoDatabase, MongoDb, MongoServer, ShardedMongoDb
from lab.mongodb_oracle import assert_same, from_json


class MongoSource(Source):
    server_class: ClassVar[type[MongoServer]] = MongoDb
    type_cases = TYPE_CASES
    key = ("_id", str)
    largest_value = 16_000_000
    full_document: ClassVar[str | None] = None
    database: MongoDatabase

    def __init__(self, database: Database) -> None:
        assert isinstance(database, MongoDatabase)
        self.database = database
        database.full_document = self.full_document
        self._keyed_by_value: set[str] = set()

    def collection(self, table: str) -> Collection[Document]:
        return self.database.handle[table.split(".", 1)[1]]

    def create(self, name: str, rows: int = 0, note_bytes: int = 8) -> str:
        table = self._create(name, "note", "string")
        self.insert_many(table, 1, rows, note_bytes)
        return table

    def insert_many(self, table: str, first: int, last: int, note_bytes: int = 8) -> None:
        """Not in one transaction, which would have to fit the server's cache."""
        noise, rows = random.Random(first), range(first, last + 1)
        for start in range(0, len(rows), 20_000):
            notes = ({"_id": row, "note": noise.randbytes(note_bytes // 2).hex()} for row in rows[start:][:20_000])
            self.collection(table).insert_many(notes)

    def commit(self, changes: Sequence[tuple[str, Change]]) -> None:
        def write(session: ClientSession) -> None:
            for table in dict(changes):
                writes = [_write(*change) for name, change in changes if name == table]
                self.collection(table).bulk_write(writes, session=session)

        with self.database.server.client.start_session() as session:
            session.with_transaction(write)

    def lose_history(self, stream: Stream) -> None:
        self.database.server.lose_history()

    def create_typed(self, name: str, case: TypeCase, *, keyed_by_value: bool) -> str:
        table = self._create(name, "value", case.name.split()[0])
        if keyed_by_value:
            self._keyed_by_value.add(table)
        return table

    def put_typed(self, table: str, case: TypeCase, rows: Sequence[tuple[int, str | None]]) -> None:
        writes: list[DeleteOne | InsertOne[Document] | UpdateOne] = []
        for row, text in rows:
            value = None if text is None else from_json(text)
            if table in self._keyed_by_value:
                writes += [DeleteOne({"id": row}), InsertOne({"_id": value, "id": row, "value": value})]
            else:
                writes.append(UpdateOne({"_id": row}, [{"$set": {"value": {"$literal": value}}}], upsert=True))
        self.collection(table).bulk_write(writes)

    def delete(self, table: str, row: int) -> None:
        self.collection(table).delete_one({"id" if table in self._keyed_by_value else "_id": row})

    def assert_equals(self, sink: Sink, *tables: str) -> None:
        assert_same(self.database, sink.database, *tables)

    def _create(self, name: str, column: str, kind: str) -> str:
        table = self.database.create(name)
        self.database.options[table] = {"columns": [{"name": column, "type": kind}]}
        return table


def _write(operation: str, row: int, note: str | None) -> DeleteOne | InsertOne[Document] | UpdateOne:
    if operation == "insert":
        return InsertOne({"_id": row, "note": note})
    return UpdateOne({"_id": row}, {"$set": {"note": note}}) if operation == "update" else DeleteOne({"_id": row})


class LookupSource(MongoSource):
    looks_rows_up = True


class PostImageSource(MongoSource):
    full_document = "PostImage"


class ShardedSource(LookupSource):
    server_class = ShardedMongoDb

    def _create(self, name: str, column: str, kind: str) -> str:
        table = super()._create(name, column, kind)
        self.database.server.client.admin.command("shardCollection", table, key={"_id": "hashed"})
        return table
