"""Generates a scenario from a seed. Its choices depend on the source's catalog, and never on Tidemark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random
from typing import ClassVar

from differential.sources import PARTITIONED_TABLE, PLAIN_TABLES, TABLES, Column, Source
from differential.steps import Action, Step

# Few names, so that they are often reused.
COLUMN_NAMES = ("c1", "c2", "c3", "c4", "c5", "c6")
KEY_NAMES = ("id", "code", "ref")
PARTITION_SIZE = 20
PARTITION_COUNT = 3
FAILPOINTS = ("before-write", "after-write", "sink-midway", "before-checkpoint", "after-checkpoint", "after-anchor")

type Operation = Callable[[str], object]
"""Takes the name of the table to change."""


class Generator(ABC):
    """What the SQL dialects share. The server may reject any statement, which is then left out."""

    column_types: ClassVar[Sequence[str]]
    is_ddl_transactional: ClassVar[bool]

    def __init__(self, seed: int, source: Source, apply_step: Callable[[Step], bool]) -> None:
        self.random = Random(seed)
        self.source = source
        self._apply_step = apply_step

    @abstractmethod
    def create_tables(self) -> None: ...

    @abstractmethod
    def get_own_operations(self) -> list[Operation]: ...

    @abstractmethod
    def make_literal(self, sql_type: str) -> str: ...

    @abstractmethod
    def format_insert(self, table: str, columns: str, rows: str) -> str:
        """The statement skips rows whose key exists."""

    @abstractmethod
    def format_key_replacement(self, table: str, columns: str) -> str: ...

    @abstractmethod
    def copy_definition(self, table: str, copy: str) -> bool: ...

    @abstractmethod
    def rename_tables(self, *renames: tuple[str, str]) -> None: ...

    @abstractmethod
    def retype_column(self, table: str) -> None: ...

    @abstractmethod
    def widen_key(self, table: str) -> None: ...

    def generate_scenario(self, round_count: int) -> None:
        self.create_tables()
        for table in TABLES:
            self.insert_rows(table, 12)
        self.emit_step(Action.VERIFY if self.flip_coin(0.8) else Action.START)
        operations = [
            *(self.add_column, self.drop_column, self.rename_column, self.retype_column, self.change_default),
            *(self.reuse_column_name, self.swap_column_names, self.change_key, self.truncate_table),
            *(self.swap_tables, self.replace_table, self.write_in_open_transaction),
            *self.get_own_operations(),
        ]
        # A subset makes repeats and pairs of the same operations likely.
        operations = self.random.sample(operations, self.random.randint(4, len(operations)))
        for _ in range(round_count):
            self._generate_round(operations)

    def _generate_round(self, operations: Sequence[Operation]) -> None:
        """Has few operations, since the resync after a gap would hide what an earlier one did to that table."""
        if self.flip_coin(0.6):
            self._start_worker()
        table = self.random.choice(TABLES)
        for _ in range(self.random.randint(1, 4)):
            if self.flip_coin(0.5):
                table = self.random.choice(TABLES)
            self.write_rows(self.random.choice(TABLES))
            self.write_rows(table)
            self._run_operation(self.random.choice(operations), table)
            self.write_rows(table)
            self._disturb_stream()
        self.emit_step(Action.VERIFY)

    def _run_operation(self, operation: Operation, table: str) -> None:
        if self.is_ddl_transactional and operation != self.write_in_open_transaction and self.flip_coin(0.25):
            self.run_sql("BEGIN")
            operation(table)
            self.run_sql("COMMIT" if self.flip_coin(0.85) else "ROLLBACK")
        else:
            operation(table)

    def _start_worker(self) -> None:
        failpoint = f"{self.random.choice(FAILPOINTS)}:{self.random.randint(1, 3)}:KILL"
        self.emit_step(Action.START, failpoint if self.flip_coin(0.3) else "")
        if self.flip_coin(0.8):
            self.emit_step(Action.WAIT)

    def _disturb_stream(self) -> None:
        match self.random.randrange(12):
            case 0 | 1 | 2:
                self.emit_step(Action.SLEEP, self.random.choice(["0.02", "0.1", "0.3"]))
            case 3:
                self.emit_step(Action.STOP)
            case 4:
                self.emit_step(Action.SLEEP, self.random.choice(["0", "0.02", "0.1"]))
                self.emit_step(Action.KILL)
            case 5:
                self._start_worker()
            case 6:
                self.emit_step(Action.PLAN)
                if self.flip_coin(0.5):
                    self.emit_step(Action.EXECUTE)

    def emit_step(self, action: Action, argument: str = "") -> bool:
        return self._apply_step(Step(action, argument))

    def run_sql(self, sql: str) -> bool:
        return self.emit_step(Action.SQL, sql)

    def flip_coin(self, probability: float) -> bool:
        return self.random.random() < probability

    def choose_column(self, table: str) -> Column | None:
        columns = [column for column in self.source.get_columns(table) if column.name in COLUMN_NAMES]
        return self.random.choice(columns) if columns else None

    def choose_unused_name(self, table: str, names: Sequence[str] = COLUMN_NAMES) -> str | None:
        used_names = {column.name for column in self.source.get_columns(table)}
        unused_names = [name for name in names if name not in used_names]
        return self.random.choice(unused_names) if unused_names else None

    def choose_plain_table(self, table: str) -> str:
        return table if table in PLAIN_TABLES else self.random.choice(PLAIN_TABLES)

    def make_column_list(self) -> str:
        columns = (f"{name} {self.random.choice(self.column_types)}" for name in COLUMN_NAMES[:4])
        return f"id integer NOT NULL, {', '.join(columns)}, PRIMARY KEY (id)"

    def make_value(self, column: Column) -> str:
        if column.name in KEY_NAMES:
            return str(self.random.randrange(PARTITION_SIZE * PARTITION_COUNT))
        return "NULL" if column.is_nullable and self.flip_coin(0.15) else self.make_literal(column.sql_type)

    def make_predicate(self, table: str) -> str:
        modulus = self.random.choice([2, 5, 5, 9])
        return f"mod({self.get_key_column(table)}, {modulus}) = {self.random.randrange(modulus)}"

    def get_key_column(self, table: str) -> str:
        return next((column.name for column in self.source.get_columns(table) if column.name in KEY_NAMES), "id")

    def get_writable_columns(self, table: str) -> list[Column]:
        return [column for column in self.source.get_columns(table) if not column.is_generated]

    def make_insert(self, table: str, row_count: int, first_key: int | None = None) -> str:
        """With `first_key`, the keys are in the partition that starts there."""
        columns = self.get_writable_columns(table)
        columns = [column for column in columns if not column.is_nullable or self.flip_coin(0.9)]

        def make_field(column: Column) -> str:
            if first_key is not None and column.name in KEY_NAMES:
                return str(first_key + self.random.randrange(PARTITION_SIZE))
            return self.make_value(column)

        rows = (f"({', '.join(map(make_field, columns))})" for _ in range(row_count))
        return self.format_insert(table, ", ".join(column.name for column in columns), ", ".join(rows))

    def insert_rows(self, table: str, row_count: int, first_key: int | None = None) -> None:
        if first_key is None and table == PARTITIONED_TABLE:
            # One statement for each partition, since any of them may be detached.
            for index in self.random.sample(range(PARTITION_COUNT), min(row_count, PARTITION_COUNT)):
                self.insert_rows(table, max(1, row_count // PARTITION_COUNT), index * PARTITION_SIZE)
        else:
            self.run_sql(self.make_insert(table, row_count, first_key))

    def update_column(self, table: str, column: Column) -> None:
        self.run_sql(f"UPDATE {table} SET {column.name} = {self.make_value(column)} WHERE {self.make_predicate(table)}")

    def write_rows(self, table: str) -> None:
        """May write nothing, so that only the catalog shows the DDL before it."""
        for _ in range(self.random.randrange(3)):
            match self.random.randrange(8):
                case 0 | 1 | 2:
                    self.insert_rows(table, self.random.randint(1, 4))
                case 3 | 4 | 5:
                    if (column := self.choose_column(table)) and not column.is_generated:
                        self.update_column(table, column)
                case 6:
                    self.run_sql(f"DELETE FROM {table} WHERE {self.make_predicate(table)}")
                case 7:
                    key = self.get_key_column(table)
                    first_key = self.random.randrange(PARTITION_SIZE * PARTITION_COUNT)
                    condition = f"{key} BETWEEN {first_key} AND {first_key + 4}"
                    self.run_sql(f"UPDATE {table} SET {key} = mod({key} + 23, 60) WHERE {condition}")

    def write_in_open_transaction(self, table: str) -> None:
        """Commits after a later transaction, or rolls back."""
        self.emit_step(Action.OTHER_SQL, "BEGIN")
        self.emit_step(Action.OTHER_SQL, self.make_insert(table, 3))
        other_table = self.random.choice([name for name in TABLES if name != table])
        self.change_beside_open_transaction(other_table)
        self.emit_step(Action.SLEEP, self.random.choice(["0", "0.5"]))
        self.emit_step(Action.OTHER_SQL, "COMMIT" if self.flip_coin(0.8) else "ROLLBACK")

    def change_beside_open_transaction(self, table: str) -> None:
        self.write_rows(table)

    def make_column_options(self, table: str, sql_type: str) -> str:
        default = f"DEFAULT {self.make_default(sql_type)}"
        return self.random.choice(["", "", default, f"NOT NULL {default}"])

    def make_default(self, sql_type: str) -> str:
        return self.make_literal(sql_type)

    def add_column(self, table: str, name: str | None = None, sql_type: str | None = None) -> None:
        if name := name or self.choose_unused_name(table):
            if sql_type is None and self.flip_coin(0.1):
                definition = f"bigint GENERATED ALWAYS AS ({self.get_key_column(table)} * 2) STORED"
            else:
                sql_type = sql_type or self.random.choice(self.column_types)
                definition = f"{sql_type} {self.make_column_options(table, sql_type)}"
            self.run_sql(f"ALTER TABLE {table} ADD {name} {definition}".rstrip())

    def drop_column(self, table: str) -> None:
        if column := self.choose_column(table):
            self.run_sql(f"ALTER TABLE {table} DROP {column.name}")

    def rename_column(self, table: str) -> None:
        if (column := self.choose_column(table)) and (name := self.choose_unused_name(table)):
            self.run_sql(f"ALTER TABLE {table} RENAME COLUMN {column.name} TO {name}")

    def change_default(self, table: str) -> None:
        if column := self.choose_column(table):
            change = self.random.choice([f"SET DEFAULT {self.make_default(column.sql_type)}", "DROP DEFAULT"])
            self.run_sql(f"ALTER TABLE {table} ALTER {column.name} {change}")

    def reuse_column_name(self, table: str) -> None:
        """Writes to a column, which may be new, and then gives its name to another column."""
        name = self.random.choice(COLUMN_NAMES)
        self.add_column(table, name, self.random.choice(self.column_types))
        column = next((column for column in self.source.get_columns(table) if column.name == name), None)
        if column is None:
            return
        if not column.is_generated:
            self.update_column(table, column)
        if self.flip_coin(0.3) and (new_name := self.choose_unused_name(table)):
            self.run_sql(f"ALTER TABLE {table} RENAME COLUMN {name} TO {new_name}")
        else:
            self.run_sql(f"ALTER TABLE {table} DROP {name}")
        if self.flip_coin(0.2):
            self.rename_column(table)
        self.add_column(table, name, column.sql_type if self.flip_coin(0.8) else None)

    def swap_column_names(self, table: str) -> None:
        first = self.choose_column(table)
        second = self.choose_column(table)
        if first and second and first != second:
            # The second pass restores the names, and leaves no trace in the catalog.
            for _ in range(self.random.randint(1, 2)):
                for old, new in ((first.name, "swap"), (second.name, first.name), ("swap", second.name)):
                    self.run_sql(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
                self.write_rows(table)

    def change_key(self, table: str) -> None:
        old_name = self.get_key_column(table)
        new_name = self.choose_unused_name(table, KEY_NAMES)
        match self.random.randrange(5):
            case 0:
                self.widen_key(table)
            case 1 if new_name:
                self.run_sql(f"ALTER TABLE {table} RENAME COLUMN {old_name} TO {new_name}")
            case _:
                if new_name:
                    self.run_sql(f"ALTER TABLE {table} ADD {new_name} integer NOT NULL DEFAULT 0")
                    self.run_sql(f"UPDATE {table} SET {new_name} = 59 - {old_name}")
                names = [column.name for column in self.source.get_columns(table) if column.name in KEY_NAMES]
                key = self.random.sample(names, self.random.randint(1, min(2, len(names))))
                is_replaced = self.run_sql(self.format_key_replacement(table, ", ".join(key)))
                if is_replaced and old_name not in key and self.flip_coin(0.5):
                    self.run_sql(f"ALTER TABLE {table} DROP {old_name}")

    def truncate_table(self, table: str) -> None:
        self.run_sql(f"TRUNCATE {table}")
        self.insert_rows(table, 9)

    def swap_tables(self, _table: str) -> None:
        first, second = PLAIN_TABLES
        for _ in range(self.random.randint(1, 2)):
            self.rename_tables((first, "swap"), (second, first), ("swap", second))
            self.write_rows(first)

    def copy_rows(self, table: str, copy: str) -> None:
        columns = ", ".join(column.name for column in self.get_writable_columns(table))
        self.run_sql(f"INSERT INTO {copy} ({columns}) SELECT {columns} FROM {table}")

    def replace_table(self, table: str) -> None:
        """Swaps in a shadow table, as online migration tools do, and sometimes swaps the original back."""
        table = self.choose_plain_table(table)
        if not self.copy_definition(table, "shadow"):
            return
        self.copy_rows(table, "shadow")
        if self.flip_coin(0.5):
            self.random.choice([self.add_column, self.drop_column, self.write_rows])("shadow")
        self.prepare_shadow_table("shadow")
        self.rename_tables((table, "retired"), ("shadow", table))
        self.write_rows(table)
        if self.flip_coin(0.3):
            self.write_rows("retired")
            self.rename_tables((table, "shadow"), ("retired", table))
        self.run_sql("DROP TABLE IF EXISTS retired, shadow")

    def prepare_shadow_table(self, table: str) -> None:
        """Runs before `table` takes the name of a streamed table."""
        return
