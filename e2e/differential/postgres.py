"""Random DDL and values for PostgreSQL."""

import json
import re

from differential.generator import PARTITION_COUNT, PARTITION_SIZE, Generator, Operation
from differential.sources import PARTITIONED_TABLE, PLAIN_TABLES

LABELS = ("low", "mid", "high", "top", "off", "odd one")
USER_TYPES = (
    "CREATE TYPE level AS ENUM ('low', 'mid', 'high')",
    "CREATE DOMAIN level_domain AS level",
    "CREATE DOMAIN level_list AS level[]",
    "CREATE TYPE level_range AS RANGE (subtype = level)",
    "CREATE TYPE pair AS (level level, amount integer)",
    "CREATE TYPE nested AS (pairs pair[], levels level_list)",
    # Volatile, so that a default rewrites the table, and yet the same in every replay.
    "CREATE FUNCTION volatile_copy(anyelement) RETURNS anyelement VOLATILE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'",
    "CREATE FUNCTION make_toasted(seed integer) RETURNS text IMMUTABLE LANGUAGE sql"
    " AS 'SELECT string_agg(md5((seed + n)::text), '''') FROM generate_series(1, 150) AS n'",
)
WIDER_TYPES = {
    "smallint": "integer",
    "integer": "bigint",
    "character varying(8)": "varchar(40)",
    "character varying(40)": "text",
    "numeric(8,2)": "numeric(12,2)",
}


class PostgresGenerator(Generator):
    is_ddl_transactional = True
    column_types = (
        *("smallint", "integer", "integer", "bigint", "numeric(8,2)", "numeric(8,0)", "boolean", "date"),
        *("text", "text", "text", "varchar(8)", "timestamp(3) with time zone", "jsonb", "bytea", "integer[]"),
        *("level", "level[]", "level_domain", "level_list", "level_range", "pair", "pair[]", "nested"),
    )

    def create_tables(self) -> None:
        for statement in USER_TYPES:
            self.run_sql(statement)
        for table in PLAIN_TABLES:
            self.run_sql(f"CREATE TABLE {table} ({self.make_column_list()})")
        self.run_sql(f"CREATE TABLE {PARTITIONED_TABLE} ({self.make_column_list()}) PARTITION BY RANGE (id)")
        for index in range(PARTITION_COUNT):
            self.run_sql(f"CREATE TABLE part{index} PARTITION OF {PARTITIONED_TABLE} {format_bounds(index)}")

    def get_own_operations(self) -> list[Operation]:
        return [
            *(self.rewrite_table, self.change_table_options, self.change_labels, self.change_composite_type),
            *(self.write_unlogged, self.detach_partition, self.replace_partition, self.truncate_partition),
        ]

    def get_labels(self) -> list[str]:
        sql = "SELECT enumlabel FROM pg_enum WHERE enumtypid = 'level'::regtype ORDER BY enumsortorder"
        return [label for (label,) in self.source.query(sql)]

    def make_literal(self, sql_type: str) -> str:
        number = self.random.randint(-99, 99)
        match re.split(r"[( ]", sql_type)[0]:
            case "smallint" | "integer" | "bigint":
                return f"({number})"
            case "numeric":
                return f"({number}.25)"
            case "boolean":
                return str(number > 0)
            case "date":
                return f"(date '2020-06-01' + {number})"
            case "timestamp":
                return f"'2020-06-01 12:00:{abs(number) % 60:02}.625+00'::timestamptz"
            case "text" if self.flip_coin(0.3):
                return f"make_toasted({number})"
            case "text" | "varchar" | "character":
                return self.random.choice([f"'{number}'", f"'é {number}'", "''"]) + "::text"
            case "jsonb":
                return f"'[{number}]'::jsonb"
            case "bytea":
                return f"'\\x00{abs(number):02x}'::bytea"
            case "integer[]":
                return f"ARRAY[{number}, NULL]"
            case _:
                return self._make_user_literal(sql_type, number)

    def _make_user_literal(self, sql_type: str, number: int) -> str:
        label = self.random.choice(self.get_labels())
        # By attribute name, since the composite's attributes change.
        pair = {"level": label, "amount": number, "extra": number}
        match sql_type:
            case "level" | "level_domain":
                return f"'{label}'::{sql_type}"
            case "level[]" | "level_list":
                return f"ARRAY['{label}', NULL]::{sql_type}"
            case "level_range":
                return f"level_range('{label}', NULL)"
            case "pair":
                return f"jsonb_populate_record(NULL::pair, '{json.dumps(pair)}')"
            case "pair[]":
                return f"ARRAY[jsonb_populate_record(NULL::pair, '{json.dumps(pair)}')]"
            case "nested":
                return f"jsonb_populate_record(NULL::nested, '{json.dumps({'pairs': [pair], 'levels': [label]})}')"
        raise ValueError(f"no literal for sql_type {sql_type!r}")

    def make_default(self, sql_type: str) -> str:
        literal = self.make_literal(sql_type)
        return f"volatile_copy({literal})" if self.flip_coin(0.2) else literal

    def format_insert(self, table: str, columns: str, rows: str) -> str:
        return f"INSERT INTO {table} ({columns}) VALUES {rows} ON CONFLICT DO NOTHING"

    def format_key_replacement(self, table: str, columns: str) -> str:
        return f"ALTER TABLE {table} DROP CONSTRAINT {self._get_key_name(table)}, ADD PRIMARY KEY ({columns})"

    def _get_key_name(self, table: str) -> str:
        sql = f"SELECT conname FROM pg_constraint WHERE conrelid = '{table}'::regclass AND contype = 'p'"
        return str(self.source.query(sql)[0][0])

    def copy_definition(self, table: str, copy: str) -> bool:
        return self.run_sql(
            f"CREATE {self.random.choice(['TABLE', 'UNLOGGED TABLE'])} {copy} (LIKE {table} INCLUDING ALL)"
        )

    def prepare_shadow_table(self, table: str) -> None:
        self.run_sql(f"ALTER TABLE {table} SET LOGGED")

    def rename_tables(self, *renames: tuple[str, str]) -> None:
        self.run_sql("; ".join(f"ALTER TABLE {old} RENAME TO {new}" for old, new in renames))

    def retype_column(self, table: str) -> None:
        if column := self.choose_column(table):
            wider_type = WIDER_TYPES.get(column.sql_type, "text")
            new_type = self.random.choice([wider_type, column.sql_type, self.random.choice(self.column_types)])
            # The second type restores the first, and leaves no trace of the conversion in the catalog.
            for sql_type in [new_type, column.sql_type][: self.random.choice([1, 1, 2])]:
                alter = f"ALTER TABLE {table} ALTER {column.name} TYPE {sql_type}"
                if not (self.flip_coin(0.7) and self.run_sql(alter)):
                    self.run_sql(f"{alter} USING {self.make_literal(sql_type)}")
                self.write_rows(table)

    def widen_key(self, table: str) -> None:
        self.run_sql(f"ALTER TABLE {table} ALTER {self.get_key_column(table)} TYPE bigint")

    def rewrite_table(self, table: str) -> None:
        relation = self._choose_partition() if table == PARTITIONED_TABLE and self.flip_coin(0.5) else table
        if not (self.flip_coin(0.7) and self.run_sql(f"VACUUM FULL {relation}")):
            self.run_sql(f"CLUSTER {table} USING {self._get_key_name(table)}")

    def change_table_options(self, table: str) -> None:
        if column := self.choose_column(table):
            changes = [f"ALTER {column.name} {verb} NOT NULL" for verb in ("SET", "DROP")]
            changes += ["REPLICA IDENTITY FULL", "REPLICA IDENTITY DEFAULT"]
            self.run_sql(f"ALTER TABLE {self.choose_plain_table(table)} {self.random.choice(changes)}")

    def change_labels(self, table: str) -> None:
        labels = self.get_labels()
        first, second = self.random.sample(labels, 2)
        unused_label = self.random.choice([label for label in LABELS if label not in labels])
        match self.random.randrange(4):
            case 0 if len(labels) < len(LABELS) - 1:
                self.run_sql(f"ALTER TYPE level ADD VALUE '{unused_label}' BEFORE '{first}'")
                renames = []
            case 1:
                renames = [(first, unused_label), (unused_label, first)]
            case 2:
                renames = [(first, unused_label), (second, first), (unused_label, second)]
            case _:
                renames = [(first, unused_label)]
        for old, new in renames:
            self.run_sql(f"ALTER TYPE level RENAME VALUE '{old}' TO '{new}'")
            self.write_rows(table)

    def change_beside_open_transaction(self, table: str) -> None:
        self.random.choice([self.change_labels, self.write_rows])(table)

    def change_composite_type(self, table: str) -> None:
        for _ in range(self.random.randint(1, 2)):
            attribute = self.random.choice(["amount", "extra"])
            if not self.run_sql(f"ALTER TYPE pair ADD ATTRIBUTE {attribute} integer"):
                self.run_sql(f"ALTER TYPE pair DROP ATTRIBUTE {attribute}")
            self.write_rows(table)

    def _choose_partition(self) -> str:
        return f"part{self.random.randrange(PARTITION_COUNT)}"

    def _write_partition(self, index: int) -> None:
        self.write_rows(f"part{index}")
        self.insert_rows(f"part{index}", self.random.randint(1, 3), index * PARTITION_SIZE)

    def write_unlogged(self, _table: str) -> None:
        """PostgreSQL allows this for a partition, and not for a table that a publication names."""
        index = self.random.randrange(PARTITION_COUNT)
        if self.run_sql(f"ALTER TABLE part{index} SET UNLOGGED"):
            self._write_partition(index)
            self.run_sql(f"ALTER TABLE part{index} SET LOGGED")

    def detach_partition(self, _table: str) -> None:
        """Attaches a partition that is detached already."""
        index = self.random.randrange(PARTITION_COUNT)
        is_detached = self.run_sql(f"ALTER TABLE {PARTITIONED_TABLE} DETACH PARTITION part{index}")
        if self.flip_coin(0.7):
            self._write_partition(index)
        if not is_detached or self.flip_coin(0.6):
            self.run_sql(f"ALTER TABLE {PARTITIONED_TABLE} ATTACH PARTITION part{index} {format_bounds(index)}")

    def replace_partition(self, _table: str) -> None:
        index = self.random.randrange(PARTITION_COUNT)
        if self.run_sql(f"DROP TABLE part{index}") and self.flip_coin(0.3):
            return
        if self.flip_coin(0.3):
            self.run_sql(f"CREATE TABLE part{index} PARTITION OF {PARTITIONED_TABLE} {format_bounds(index)}")
        elif self.copy_definition(PARTITIONED_TABLE, f"part{index}"):
            self._write_partition(index)
            self.run_sql(f"ALTER TABLE part{index} SET LOGGED")
            self.run_sql(f"ALTER TABLE {PARTITIONED_TABLE} ATTACH PARTITION part{index} {format_bounds(index)}")

    def truncate_partition(self, _table: str) -> None:
        self.run_sql(f"TRUNCATE {self._choose_partition()}")


def format_bounds(partition_index: int) -> str:
    return f"FOR VALUES FROM ({partition_index * PARTITION_SIZE}) TO ({(partition_index + 1) * PARTITION_SIZE})"
