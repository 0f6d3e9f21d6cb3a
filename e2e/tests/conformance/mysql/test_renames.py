"""A rename is followed only if the binlog has it, and other DDL sequences never leave a wrong value."""

import pytest

from conformance.mysql import MariaDbSource, MySqlSource
from lab import wait_until

SWAP = "RENAME TABLE {t} TO _{t}_old, _{t}_new TO {t}; DROP TABLE _{t}_old"
SHADOW = "CREATE TABLE _{t}_new LIKE {t}; ALTER TABLE _{t}_new"
# Each starts from (id, a, z), and needs no approval.
FOLLOWED = {
    "drop_and_add": "ALTER TABLE {t} DROP a, ADD b int AFTER id",
    "drop_then_add": "ALTER TABLE {t} DROP z; ALTER TABLE {t} ADD b int",
    "renamed": """UPDATE {t} SET a = 7 WHERE id = 1; ALTER TABLE {t} RENAME COLUMN a TO b;
        INSERT INTO {t} VALUES (3, 31, 32)""",
    "moved_and_widened": "ALTER TABLE {t} CHANGE A `b` bigint AFTER z; INSERT INTO {t} VALUES (3, 3, 5000000000)",
    "chain": """ALTER TABLE {t} RENAME COLUMN a TO b; INSERT INTO {t} VALUES (3, 31, 32);
        ALTER TABLE {t} CHANGE b c int, RENAME COLUMN z TO y; INSERT INTO {t} VALUES (4, 41, 42)""",
    "round_trip": """ALTER TABLE {t} RENAME COLUMN a TO b; INSERT INTO {t} VALUES (3, 31, 32);
        ALTER TABLE {t} RENAME COLUMN b TO a""",
    "added_and_renamed": "ALTER TABLE {t} ADD b int; UPDATE {t} SET b = id; ALTER TABLE {t} RENAME COLUMN b TO c",
    "default_dropped": """ALTER TABLE {t} ADD n decimal(5, 2) DEFAULT -1.5 NOT NULL, ADD s varchar(9) DEFAULT 'it''s';
        ALTER TABLE {t} ALTER COLUMN n DROP DEFAULT, MODIFY s varchar(9) DEFAULT 'other'""",
    "default_set": "ALTER TABLE {t} ADD n int; ALTER TABLE {t} ALTER n SET DEFAULT 5",
    "default_expression": "ALTER TABLE {t} ADD c text DEFAULT ('x'), ADD j json DEFAULT ('[]')",
    "recased": "UPDATE {t} SET a = 7 WHERE id = 1; ALTER TABLE {t} MODIFY A int",
    "shadow_renamed": f"{SHADOW} CHANGE a b int; INSERT INTO _{{t}}_new SELECT * FROM {{t}}; {SWAP}",
    "shadow_replaced": f"""{SHADOW} DROP a, ADD b int AFTER id;
        INSERT INTO _{{t}}_new SELECT id, NULL, z FROM {{t}}; {SWAP}""",
}
# Each leaves values in the source that no row event has.
DIVERGING = {
    "readded": "ALTER TABLE {t} ADD c int; UPDATE {t} SET c = 1; ALTER TABLE {t} DROP c; ALTER TABLE {t} ADD c int",
    "same_statement": "ALTER TABLE {t} DROP z, ADD z int",
    "swapped": "ALTER TABLE {t} RENAME COLUMN a TO z, RENAME COLUMN z TO a",
    "name_taken": "ALTER TABLE {t} DROP a; ALTER TABLE {t} RENAME COLUMN z TO a",
    "enum_narrowed": """ALTER TABLE {t} ADD e enum('x', 'y'); UPDATE {t} SET e = 'y';
        ALTER TABLE {t} MODIFY e enum('x'); ALTER TABLE {t} MODIFY e enum('x', 'y')""",
    "set_reordered": """ALTER TABLE {t} ADD s set('x', 'y'); UPDATE {t} SET s = 'x,y';
        ALTER TABLE {t} MODIFY s set('y', 'x')""",
    "time_zone": """ALTER TABLE {t} ADD d datetime; UPDATE {t} SET d = '2027-01-01';
        SET time_zone = '+09:00'; ALTER TABLE {t} MODIFY d timestamp NULL;
        SET time_zone = '+00:00'; ALTER TABLE {t} MODIFY d datetime""",
    "expression": """ALTER TABLE {t} ADD g int AS (a + 1) VIRTUAL; UPDATE {t} SET z = 0;
        ALTER TABLE {t} MODIFY g int AS (a + 2) VIRTUAL""",
}


def create_tables(source, names):
    tables = [source.define(name, "id int PRIMARY KEY, a int, z int") for name in names]
    source.database.query("; ".join(f"INSERT INTO {name} VALUES (1, 11, 12), (2, 21, 22)" for name in names))
    return tables


def run_scripts(source, scripts):
    for name, script in scripts.items():
        source.database.query(script.format(t=name))


@pytest.mark.default_cases(each=MySqlSource, destination="postgres", is_running=False)
@pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "running"])
def test_only_a_logged_rename_moves_values_to_a_new_column(each, destination, started, is_running):
    tables = create_tables(each, FOLLOWED)
    done = each.create("done")
    stream = started(each, destination, *tables, done)
    worker = stream.start() if is_running else None
    if worker:
        wait_until(lambda: "streaming" in worker.output, "the reader")
    run_scripts(each, FOLLOWED)
    each.insert_many(done, 1, 1)
    if worker:
        wait_until(lambda: destination.count(done) == 1, "the last row")
        assert worker.stop() == 0
    assert stream.report("run", "--until-caught-up")["rowsCopied"] == 0
    each.assert_equals(destination, *tables)
    assert stream.report("check")["level"] == "healthy"
    if destination.database.kind == "postgres":
        for table in (tables[0], tables[-1]):
            assert destination.database.query(f"SELECT a, b FROM {table} ORDER BY id") == [(11, None), (21, None)]


@pytest.mark.default_cases(each=MariaDbSource)
def test_a_shadow_table_was_altered_before_the_checkpoint(each, clickhouse, started):
    [table] = create_tables(each, ["orders"])
    stream = started(each, clickhouse, table)
    each.database.query(
        """CREATE TABLE _orders_new LIKE orders; FLUSH LOCAL BINARY LOGS; ALTER TABLE _orders_new CHANGE a b int;
        FLUSH LOCAL BINARY LOGS; INSERT INTO _orders_new SELECT * FROM orders"""
    )
    stream.catch_up()
    each.database.query(SWAP.format(t="orders") + "; INSERT INTO orders VALUES (3, 31, 32)")
    stream.catch_up()
    each.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_a_resync_follows_a_rename_that_outlasted_a_purge(each, clickhouse, started):
    [table] = create_tables(each, ["orders"])
    stream = started(each, clickhouse, table)
    each.lose_history(stream)
    each.database.query("ALTER TABLE orders RENAME COLUMN a TO b")
    stream.resync()
    stream.catch_up()
    each.assert_equals(clickhouse, table)
    assert "a" not in [name for name, *_ in clickhouse.database.query("DESCRIBE orders_cdc")]


@pytest.mark.default_cases(either=MariaDbSource, destination="postgres")
def test_ddl_that_changes_values_is_a_gap_that_a_resync_repairs(either, destination, started):
    tables = create_tables(either, DIVERGING)
    stream = started(either, destination, *tables)
    run_scripts(either, DIVERGING)
    stream.catch_up(expect=1)
    assert [table["name"] for table in stream.resync()["tables"]] == sorted(tables)
    stream.catch_up()
    either.assert_equals(destination, *tables)
