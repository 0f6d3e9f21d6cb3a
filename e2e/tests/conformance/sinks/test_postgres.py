"""What is particular to a PostgreSQL sink."""

import signal

import pytest

from conformance.journal import Journal
from conformance.postgres import PostgresSink, PostgresSource
from lab import assert_same, create_orders, wait_until

FAMILY = """
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE)
"""


def test_a_target_made_by_its_owner_keeps_its_constraints(source, postgres_sink, make_stream):
    postgres_sink.query(FAMILY)
    source.query(f"{FAMILY}; INSERT INTO parent VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES (1, 1), (2, 2)")
    stream = make_stream(source, postgres_sink, ["child", "parent"])
    stream.catch_up()
    source.query("""
        UPDATE parent SET code = 'x' WHERE id = 1; UPDATE parent SET code = 'a' WHERE id = 2;
        UPDATE parent SET code = 'b' WHERE id = 1;
        INSERT INTO parent VALUES (3, 'c'); INSERT INTO child VALUES (3, 3)
    """)
    stream.catch_up()
    assert_same(source, postgres_sink, "parent", "child")

    source.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    source.query("DELETE FROM parent WHERE id = 3; UPDATE parent SET code = NULL WHERE id = 1")
    source.query("UPDATE parent SET code = 'b' WHERE id = 2; UPDATE parent SET code = 'a' WHERE id = 1")
    stream.resync()
    assert_same(source, postgres_sink, "parent", "child")


def test_values_are_swapped_in_one_table_while_another_takes_many_rows(source, postgres_sink, make_stream):
    tables = f"{FAMILY}; CREATE TABLE bulk (id int PRIMARY KEY, note text)"
    postgres_sink.query(tables)
    source.query(f"{tables}; INSERT INTO parent VALUES (1, 'a'), (2, 'b')")
    stream = make_stream(source, postgres_sink, ["bulk", "parent"])
    stream.catch_up()
    source.query("""
        INSERT INTO bulk SELECT id, repeat('x', 500) FROM generate_series(1, 400) id;
        UPDATE parent SET code = 'x' WHERE id = 1; UPDATE parent SET code = 'a' WHERE id = 2;
        UPDATE parent SET code = 'b' WHERE id = 1
    """)
    assert "trying again" not in stream.catch_up().stderr
    assert_same(source, postgres_sink, "bulk", "parent")


def test_a_long_value_is_stored_again_only_if_it_changed(source, postgres_sink, make_stream):
    source.query("""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text);
        INSERT INTO t SELECT id, 0, string_agg(md5(part::text), 'a') FROM generate_series(1, 2) id,
            generate_series(1, 400) part GROUP BY id
    """)
    stream = make_stream(source, postgres_sink, ["t"])
    stream.catch_up()
    stored = "SELECT pg_column_toast_chunk_id(body) FROM t WHERE id = 1"
    before = postgres_sink.value(stored)
    source.query("UPDATE t SET n = 1; UPDATE t SET body = upper(body) WHERE id = 2")
    stream.catch_up()
    assert_same(source, postgres_sink, "t")
    assert before is not None
    assert postgres_sink.value(stored) == before


def test_a_target_that_would_round_is_refused(source, postgres_sink, make_stream):
    source.query("CREATE TABLE t (id int PRIMARY KEY, price numeric(8,3))")
    postgres_sink.query("CREATE TABLE t (id int PRIMARY KEY, price numeric(8,2))")
    assert "price" in make_stream(source, postgres_sink, ["t"]).catch_up(expect=2).stderr


def test_a_restored_sink_catches_up_or_has_a_gap(source, private_postgres, make_stream, tidemark_with_failpoints):
    journal, sink = Journal(PostgresSource(source)), PostgresSink(private_postgres.create_database())
    stream = make_stream(source, sink.database, journal.tables, tidemark=tidemark_with_failpoints)
    stream.catch_up()

    restore = private_postgres.snapshot()
    journal.write(10)
    stream.catch_up(expect=-9, env={"TIDEMARK_FAILPOINT": "after-checkpoint:1:KILL"})
    restore()
    stream.catch_up()
    journal.assert_delivered(sink)

    restore = private_postgres.snapshot()
    journal.write(10)
    stream.catch_up()
    restore()
    assert stream.report("run", "--until-caught-up", expect=1)["error"]["reason"] == "SlotAhead"
    stream.resync()
    stream.catch_up()
    journal.assert_delivered(sink)


@pytest.mark.parametrize("loss", ["UPDATE tidemark.streams SET token = token + 1", "DELETE FROM tidemark.streams"])
def test_rows_do_not_land_without_the_fence(source, postgres_sink, make_stream, tidemark_with_failpoints, loss):
    """A successor of another role cannot end the worker's session."""
    orders = create_orders(source, rows=10)
    stream = make_stream(source, postgres_sink, [orders], tidemark=tidemark_with_failpoints)
    stream.catch_up()
    source.query(f"DELETE FROM {orders}")
    worker = stream.start(env={"TIDEMARK_FAILPOINT": "after-write:1:STOP"})
    worker.wait_until_frozen()
    postgres_sink.query(loss)
    worker.thaw()
    assert worker.wait() == 2
    assert "Fenced" in worker.output
    assert postgres_sink.value(f"SELECT count(*) FROM {orders}") == 10


def test_a_target_leaves_the_rows_of_its_heir_alone(source, postgres_sink, make_stream):
    for database in (source, postgres_sink):
        database.query(
            "CREATE TABLE city (id int PRIMARY KEY); CREATE TABLE capital (PRIMARY KEY (id)) INHERITS (city)"
        )
    source.query("INSERT INTO city VALUES (1), (2); INSERT INTO capital VALUES (1), (3)")
    stream = make_stream(source, postgres_sink, ["public.city", "public.capital"])
    stream.catch_up()
    stream.command("compare")
    source.query("ALTER TABLE city ADD name text; DELETE FROM ONLY city WHERE id = 1; TRUNCATE ONLY city")
    stream.catch_up()
    assert postgres_sink.query("SELECT tableoid::regclass::text, * FROM city ORDER BY id") == [
        ("capital", 1, None),
        ("capital", 3, None),
    ]


def test_copied_rows_are_committed_while_the_source_stalls(
    source, postgres_sink, make_stream, tidemark_with_failpoints
):
    table = PostgresSource(source).create("orders", 5000, note_bytes=1900)
    stream = make_stream(source, postgres_sink, [table], tidemark=tidemark_with_failpoints)
    (stream.directory / "mid-copy").touch()
    worker = stream.start(env={"TIDEMARK_GATES": stream.directory})
    wait_until(lambda: "copying" in worker.output, "the copy")
    # Only the first write is committed at once, and the gate comes after the second.
    wait_until(lambda: 2500 < postgres_sink.value(f"SELECT count(*) FROM {table}") < 5000, "the second write")


def test_a_frozen_writers_scan_keeps_no_key_from_being_built(
    source, postgres_sink, make_stream, tidemark_with_failpoints
):
    table = create_orders(source)
    stream = make_stream(source, postgres_sink, [table], tidemark=tidemark_with_failpoints, parallelism=2)
    frozen = stream.start(env={"TIDEMARK_FAILPOINT": "after-anchor:1:STOP"})
    frozen.wait_until_frozen()
    locks = f"SELECT granted FROM pg_locks WHERE relation = '{table}'::regclass AND mode = 'AccessShareLock'"
    with postgres_sink.connect() as blocker, blocker.transaction():
        blocker.execute(f"LOCK TABLE {table}")
        frozen.thaw()
        wait_until(lambda: postgres_sink.query(locks), "a shard's scan")
        frozen.process.send_signal(signal.SIGSTOP)
        frozen.wait_until_frozen()
    wait_until(lambda: (True,) in postgres_sink.query(locks), "the scan's lock")

    stream.spec["parallelism"] = 1
    assert stream.start("run", "--until-caught-up").wait(timeout=30) == 0
    assert_same(source, postgres_sink, table)
