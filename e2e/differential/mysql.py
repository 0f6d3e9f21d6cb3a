"""Random DDL and values for MySQL and MariaDB. Their sessions are not strict, so a conversion may change values."""

import re

from differential.generator import PARTITION_COUNT, PARTITION_SIZE, Generator, Operation
from differential.sources import PARTITIONED_TABLE, PLAIN_TABLES

LABELS = ("low", "mid", "high", "top")
WIDER_TYPES = {"smallint": "int", "int": "bigint", "varchar": "varchar(300)", "decimal": "decimal(14,2)"}


class MySqlGenerator(Generator):
    is_ddl_transactional = False
    column_types = (
        *("smallint", "int", "int", "int unsigned", "bigint", "decimal(8,2)", "decimal(8,0)", "date", "datetime(3)"),
        *("datetime", "varchar(3)", "varchar(40)", "varchar(40)", "varchar(40) CHARACTER SET latin1", "text"),
        *("char(8)", "varbinary(8)", "enum('low','mid','high')", "enum('high','low')", "set('low','mid','high')"),
    )

    def create_tables(self) -> None:
        for table in PLAIN_TABLES:
            self.run_sql(f"CREATE TABLE {table} ({self.make_column_list()})")
        partitions = ", ".join(map(format_partition, range(PARTITION_COUNT)))
        self.run_sql(
            f"CREATE TABLE {PARTITIONED_TABLE} ({self.make_column_list()}) PARTITION BY RANGE (id) ({partitions})"
        )

    def get_own_operations(self) -> list[Operation]:
        return [
            *(self.rewrite_table, self.move_column, self.change_labels, self.alter_several_columns),
            *(self.recreate_table, self.change_partition, self.exchange_partition),
        ]

    def make_literal(self, sql_type: str) -> str:
        number = self.random.randint(-99, 99)
        match get_base_type(sql_type):
            case "smallint" | "int" | "bigint":
                return str(abs(number) if "unsigned" in sql_type else number)
            case "decimal":
                return f"{number}.25"
            case "date":
                return f"'2020-06-{abs(number) % 28 + 1:02}'"
            case "datetime":
                return f"'2020-06-01 12:00:{abs(number) % 59:02}.625'"
            case "enum" | "set":
                return str(self.random.choice(re.findall("'[^']*'", sql_type)))
            case "varbinary":
                return f"'{number}'"
            case _:
                return self.random.choice([f"'{number}'", f"'é{abs(number)}'", "'low'", "''"])

    def make_column_options(self, table: str, sql_type: str) -> str:
        options = super().make_column_options(table, sql_type)
        if self.flip_coin(0.1):
            options = "NOT NULL"
        return f"{options} {self._make_position(table)}".strip()

    def _make_position(self, table: str) -> str:
        previous_column = self.random.choice(self.source.get_columns(table))
        return self.random.choice(["", "", "FIRST", f"AFTER {previous_column.name}"])

    def format_insert(self, table: str, columns: str, rows: str) -> str:
        return f"{self.random.choice(['INSERT IGNORE', 'REPLACE'])} INTO {table} ({columns}) VALUES {rows}"

    def format_key_replacement(self, table: str, columns: str) -> str:
        return f"ALTER TABLE {table} DROP PRIMARY KEY, ADD PRIMARY KEY ({columns})"

    def copy_definition(self, table: str, copy: str) -> bool:
        return self.run_sql(f"CREATE TABLE {copy} LIKE {table}")

    def rename_tables(self, *renames: tuple[str, str]) -> None:
        self.run_sql("RENAME TABLE " + ", ".join(f"{old} TO {new}" for old, new in renames))

    def retype_column(self, table: str) -> None:
        if column := self.choose_column(table):
            wider_type = WIDER_TYPES.get(get_base_type(column.sql_type), "text")
            new_type = self.random.choice([wider_type, self.random.choice(self.column_types)])
            # The second type restores the first, and leaves no trace of the conversion in the catalog.
            for sql_type in [new_type, column.sql_type][: self.random.choice([1, 1, 2])]:
                nullability = self.random.choice(["NULL", "NULL", "NOT NULL"])
                self.run_sql(f"ALTER TABLE {table} MODIFY {column.name} {sql_type} {nullability}")
                self.write_rows(table)

    def widen_key(self, table: str) -> None:
        self.run_sql(f"ALTER TABLE {table} MODIFY {self.get_key_column(table)} bigint NOT NULL")

    def rewrite_table(self, table: str) -> None:
        character_set = self.random.choice(["latin1", "utf8mb4", "ascii"])
        conversion = f"ALTER TABLE {table} CONVERT TO CHARACTER SET {character_set}"
        self.run_sql(self.random.choice([f"OPTIMIZE TABLE {table}", f"ALTER TABLE {table} FORCE", conversion]))

    def move_column(self, table: str) -> None:
        if column := self.choose_column(table):
            name = self.random.choice([column.name, self.choose_unused_name(table) or column.name])
            position = self._make_position(table)
            self.run_sql(f"ALTER TABLE {table} CHANGE {column.name} {name} {column.sql_type} {position}".rstrip())

    def change_labels(self, table: str) -> None:
        for column in self.source.get_columns(table):
            if (base_type := get_base_type(column.sql_type)) in ("enum", "set"):
                labels = ",".join(f"'{label}'" for label in self.random.sample(LABELS, self.random.randint(2, 4)))
                self.run_sql(f"ALTER TABLE {table} MODIFY {column.name} {base_type}({labels})")

    def alter_several_columns(self, table: str) -> None:
        """In one statement, whose result looks like a rename or like no change."""
        first = self.choose_column(table)
        second = self.choose_column(table)
        if first and second:
            name = self.choose_unused_name(table) or first.name
            changes = [
                f"DROP {first.name}, ADD {name} {first.sql_type}",
                f"DROP {first.name}, ADD {first.name} {first.sql_type}",
                f"DROP {first.name}, RENAME COLUMN {second.name} TO {first.name}",
                f"RENAME COLUMN {first.name} TO {second.name}, RENAME COLUMN {second.name} TO {first.name}",
                f"RENAME COLUMN {first.name} TO {name}, ADD {first.name} {first.sql_type}",
            ]
            self.run_sql(f"ALTER TABLE {table} {self.random.choice(changes)}")

    def recreate_table(self, table: str) -> None:
        """One step, since unlogged DML alone, with the table's identity unchanged, is undetectable."""
        statements = [f"CREATE TABLE shadow LIKE {table}", f"DROP TABLE {table}", f"CREATE TABLE {table} LIKE shadow"]
        statements += ["DROP TABLE shadow", self.make_insert(table, 6, 0)]
        if self.flip_coin(0.5):
            statements = ["SET sql_log_bin = 0", *statements, "SET sql_log_bin = 1"]
        self.run_sql("; ".join(statements))

    def change_partition(self, _table: str) -> None:
        index = self.random.randrange(PARTITION_COUNT)
        changes = [
            f"TRUNCATE PARTITION part{index}",
            f"REBUILD PARTITION part{index}",
            f"DROP PARTITION part{PARTITION_COUNT - 1}",
            f"ADD PARTITION ({format_partition(PARTITION_COUNT - 1)})",
        ]
        self.run_sql(f"ALTER TABLE {PARTITIONED_TABLE} {self.random.choice(changes)}")

    def exchange_partition(self, _table: str) -> None:
        index = self.random.randrange(PARTITION_COUNT)
        if self.copy_definition(PARTITIONED_TABLE, "shadow"):
            self.run_sql("ALTER TABLE shadow REMOVE PARTITIONING")
            for _ in range(self.random.randint(1, 2)):
                self.insert_rows("shadow", 2, index * PARTITION_SIZE)
                self.run_sql(f"ALTER TABLE {PARTITIONED_TABLE} EXCHANGE PARTITION part{index} WITH TABLE shadow")
            self.run_sql("DROP TABLE shadow")


def get_base_type(sql_type: str) -> str:
    return re.split(r"\W", sql_type)[0]


def format_partition(index: int) -> str:
    return f"PARTITION part{index} VALUES LESS THAN ({(index + 1) * PARTITION_SIZE})"
