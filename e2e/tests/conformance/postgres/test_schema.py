"""Tables that change while they are streamed."""

import pytest

from lab import assert_same, differences, wait_until

PLAIN = """
    CREATE TYPE mood AS ENUM ('sad', 'fine');
    CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, note varchar(8), price numeric(6,2), mood mood);
    INSERT INTO t VALUES (1, 1, 'one', 1.5, 'sad'), (2, 2, 'two', NULL, NULL);
    CREATE TABLE other (id int PRIMARY KEY)
"""
PARTITIONED = """
    CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (note text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c');
    CREATE TABLE other (id int PRIMARY KEY)
"""
DEFAULTS = {
    "int": "5",
    "bigint": "-9007199254740993",
    "bool": "true",
    "real": "0.1",
    "float8": "'NaN'",
    "numeric(20,3)": "-1.5",
    "date": "'0001-01-01'",
    "timestamptz": "now()",
    "uuid": "'00010203-0405-0607-0809-0a0b0c0d0e0f'",
    "bytea": "'\\x00ff'",
    "text": "''",
    "jsonb": "'{\"a\": [1]}'",
    "mood": "'fine'",
    "char(4)": "'ab'",
    "int[]": "'{1,NULL}'",
    "text[]": "'{}'",
}
FOLLOWED = {
    "added": "ALTER TABLE t ADD extra text; UPDATE t SET extra = 'x' WHERE id = 1",
    "added with defaults": "ALTER TABLE t "
    + ", ".join(f"ADD d{n} {kind} NOT NULL DEFAULT {value}" for n, (kind, value) in enumerate(DEFAULTS.items())),
    "default changed later": "ALTER TABLE t ADD extra int DEFAULT 5; ALTER TABLE t ALTER extra SET DEFAULT 6",
    "added, then rewritten": "ALTER TABLE t ADD extra int; CLUSTER t USING t_pkey",
    "widened": """ALTER TABLE t ALTER n TYPE bigint, ALTER note TYPE text, ALTER price TYPE numeric(30,2);
        UPDATE t SET n = 2 ^ 40, note = repeat('x', 99), price = 1e20 WHERE id = 1""",
    "made nullable": "ALTER TABLE t ALTER n DROP NOT NULL; UPDATE t SET n = NULL WHERE id = 1",
    "renamed": "ALTER TABLE t RENAME note TO remark; UPDATE t SET remark = 'new' WHERE id = 1",
    "dropped": "ALTER TABLE t DROP price",
    "label added": "ALTER TYPE mood ADD VALUE 'glad'",
    "rewritten": "CLUSTER t USING t_pkey",
}
UNCARRIED = {
    "volatile default": "ALTER TABLE t ADD extra float8 DEFAULT random()",
    "default, then rewritten": "ALTER TABLE t ADD extra int DEFAULT 5; CLUSTER t USING t_pkey",
    "values converted": "ALTER TABLE t ALTER n TYPE int USING n * 100",
    "unread change undone": "UPDATE t SET n = -1 WHERE id = 1; ALTER TABLE t ALTER n TYPE int USING abs(n)",
    "rounded": "ALTER TABLE t ALTER price TYPE numeric(6,0)",
    "another type": "ALTER TABLE t ALTER note TYPE int USING length(note)",
    "dropped and added": "ALTER TABLE t DROP note; ALTER TABLE t ADD note varchar(8)",
    "names swapped": "ALTER TABLE t RENAME note TO x; ALTER TABLE t RENAME price TO note;"
    "ALTER TABLE t RENAME x TO price",
    "label renamed": "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
    "replaced": "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL); INSERT INTO t VALUES (7, 7)",
    "unpublished for a time": "ALTER PUBLICATION p DROP TABLE t; DELETE FROM t WHERE id = 1;"
    " ALTER PUBLICATION p ADD TABLE t",
}
PARTITION_LOSSES = {
    "detached": "ALTER TABLE t DETACH PARTITION high",
    "dropped": "DROP TABLE high",
    "truncated": "TRUNCATE high",
    "changed while detached": "ALTER TABLE t DETACH PARTITION high; DELETE FROM high;"
    "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
}


def matches(source, sink):
    try:
        return not differences(source, sink, "t")
    except Exception:  # The target lacks a column so far.
        return False


@pytest.mark.parametrize("change", FOLLOWED)
def test_a_safe_change_is_followed_from_a_backlog(source, sink, started, change):
    stream = started(PLAIN)
    source.query("INSERT INTO t VALUES (3, 3, 'before', 3, 'fine')")
    source.query(FOLLOWED[change])
    source.query("INSERT INTO t (id, n) VALUES (4, 4)")
    stream.catch_up()
    assert_same(source, sink, "t")
    stream.command("compare")


@pytest.mark.default_cases(destination=["postgres", "clickhouse", "redis"])
def test_safe_changes_are_followed_by_a_running_worker(source, sink, started):
    worker = started(PLAIN).start()
    for row, change in enumerate(["added with defaults", "widened", "renamed", "dropped"], 10):
        source.query(
            f"INSERT INTO t (id, n) VALUES (-{row}, 0); {FOLLOWED[change]}; INSERT INTO t (id, n) VALUES ({row}, 0)"
        )
        wait_until(lambda: matches(source, sink), change, interval=0.2)
    assert worker.stop() == 0


def test_a_dropped_column_keeps_its_values_in_a_table(source, sink, started):
    stream = started(PLAIN)
    source.query("ALTER TABLE t DROP n; INSERT INTO t VALUES (3)")
    stream.catch_up()
    table = "t_cdc" if sink.kind == "clickhouse" else "t"
    # In a hash, such a field could not be told from a current one.
    kept = {(row, None if sink.kind == "redis" else row) for row in "12"}
    assert sink.texts(table, "id", "n") >= kept
    assert_same(source, sink, "t")


def assert_takes_a_plan(source, sink, stream):
    source.query("INSERT INTO other VALUES (1)")
    stream.catch_up(expect=1)
    assert_same(source, sink, "other")
    assert stream.report("check", expect=1)["tablesWithGap"] == ["public.t"]
    assert [table["name"] for table in stream.resync()["tables"]] == ["public.t"]
    source.query("DELETE FROM t WHERE id = 2")
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.default_cases(destination="clickhouse", change="another type")
@pytest.mark.parametrize("change", UNCARRIED)
def test_a_change_that_the_log_does_not_carry_takes_a_plan(source, sink, started, change):
    stream = started(PLAIN, "t", "other")
    source.query(UNCARRIED[change].replace(" p ", f" {source.value('SELECT pubname FROM pg_publication')} "))
    assert_takes_a_plan(source, sink, stream)


def test_a_widened_key(source, sink, started):
    stream = started(PLAIN)
    source.query("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (2 ^ 40, 0)")
    if sink.kind != "clickhouse":
        stream.catch_up()
        assert_same(source, sink, "t")
        return
    assert "another `target`" in stream.catch_up(expect=2).stderr
    stream.spec["tables"][0]["target"] = "wider"
    stream.catch_up()
    assert not differences(source, sink, "t", target="wider")


def test_a_dropped_table_keeps_its_target(source, sink, started):
    stream = started(PLAIN, "t", "other")
    source.query("DROP TABLE t; INSERT INTO other VALUES (1)")
    assert stream.report("check", expect=1)["reason"] == "TableMissing"
    assert "spec.tables" in stream.catch_up(expect=2).stderr
    del stream.spec["tables"][0]
    stream.catch_up()
    assert_same(source, sink, "other")
    assert len(sink.texts("t", "id")) == 2


def test_partitions_are_one_table_and_a_new_one_is_copied(source, sink, started):
    stream = started(PARTITIONED)
    for statement in (
        "UPDATE t SET id = 12 WHERE id = 1; INSERT INTO high VALUES ('direct', 13)",
        "CREATE TABLE empty PARTITION OF t FOR VALUES FROM (20) TO (30); UPDATE t SET id = 21 WHERE id = 2",
        "CREATE TABLE filled (LIKE t); INSERT INTO filled VALUES (31, 'brought along'), (32, 'too');"
        "ALTER TABLE t ATTACH PARTITION filled FOR VALUES FROM (30) TO (40); UPDATE t SET id = 33 WHERE id = 11",
        "ALTER TABLE t ADD extra int DEFAULT 5; INSERT INTO t VALUES (3)",
        "TRUNCATE t; INSERT INTO t VALUES (4)",
    ):
        source.query(statement)
        stream.catch_up()
        assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.parametrize("change", PARTITION_LOSSES)
def test_a_partition_that_takes_its_rows_along_takes_a_plan(source, sink, started, change):
    stream = started(PARTITIONED, "t", "other")
    source.query(PARTITION_LOSSES[change])
    assert_takes_a_plan(source, sink, stream)
