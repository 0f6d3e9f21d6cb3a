"""The two fixtures. Their tables have a key `id` and a text `note`, unless a type is being tested."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from lab import Database, Stream
from lab.server import Server

Operation = Literal["insert", "update", "delete"]
Change = tuple[Operation, int, str | None]
"""What happened to the row with this id, and its note afterwards."""


@dataclass(frozen=True)
class TypeCase:
    """A type of the source, and values of it that all differ."""

    name: str
    values: Sequence[str]
    as_key: bool = False
    needs_text: bool = False
    """Some of the values are outside what a sink's own dates and decimals hold."""


class Source(ABC):
    server_class: ClassVar[type[Server]]
    type_cases: ClassVar[Sequence[TypeCase]]
    folds_changes: ClassVar[bool] = False
    """Its log has only the latest of a row's changes between two polls."""
    looks_rows_up: ClassVar[bool] = False
    """An update has its row as it is when the log is read, and none if the row has gone by then."""
    key: ClassVar[tuple[str, type[int | str]]] = ("id", int)
    """The column that has a row's id as a target's key, and the id's type there."""
    largest_value: ClassVar[int] = 1 << 30
    can_break: ClassVar[bool] = True
    """Its servers are the lab's own, to crash and to freeze."""
    database: Database

    @abstractmethod
    def __init__(self, database: Database) -> None: ...

    @staticmethod
    def review(server: Server) -> None:
        """Checks what a shared server has seen, once all tests are done with it."""
        return

    @abstractmethod
    def create(self, name: str, rows: int = 0, note_bytes: int = 8) -> str:
        """Makes a table with ids 1 to `rows`, and returns its name in a manifest."""

    @abstractmethod
    def insert_many(self, table: str, first: int, last: int, note_bytes: int = 8) -> None:
        """In one transaction, with notes that do not compress."""

    @abstractmethod
    def commit(self, changes: Sequence[tuple[str, Change]]) -> None:
        """Makes these changes to these tables in one transaction."""

    @abstractmethod
    def lose_history(self, stream: Stream) -> None:
        """While the stream is stopped."""

    @abstractmethod
    def create_typed(self, name: str, case: TypeCase, *, keyed_by_value: bool) -> str:
        """Makes an empty table with an integer `id` and a `value` of the type."""

    @abstractmethod
    def put_typed(self, table: str, case: TypeCase, rows: Sequence[tuple[int, str | None]]) -> None:
        """Inserts each (id, value), or updates the row with that id."""

    @abstractmethod
    def delete(self, table: str, row: int) -> None: ...

    @abstractmethod
    def assert_equals(self, sink: Sink, *tables: str) -> None:
        """By value, with no help from Tidemark."""


class Sink(ABC):
    server_class: ClassVar[type[Server]]
    commit_marker: ClassVar[bytes | None]
    """Is in each request that makes rows durable. None: the requests cannot be led through a saboteur."""
    holds_every_date_and_decimal: ClassVar[bool]
    writes_whole_batches: ClassVar[bool] = True
    """Of a table's changes in one batch, all land or none."""
    refusal: ClassVar[str] = "column note: .*picky"
    """A pattern for what an error says after `refuse`."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def log(self, table: str, key: str = "id") -> list[tuple[str, int, str | None]] | None:
        """The sink's own log of a table in order, as (operation, id, note). None: it keeps none."""
        return None

    @abstractmethod
    def count(self, table: str) -> int: ...

    @abstractmethod
    def refuse(self, table: str, row: int, note: str, key: str) -> None:
        """Makes the target refuse the row that has this id in the column `key`, and this note."""

    @abstractmethod
    def accept_all(self, table: str) -> None: ...

    @abstractmethod
    def drop(self, table: str) -> None:
        """Drops what people know as the target."""
