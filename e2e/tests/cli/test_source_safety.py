"""A PostgreSQL source keeps its durability, its shutdown and its DDL, and its timeouts stop no stream."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import assert_same, create_orders, differences, tools, wait_until
from lab.application import insert_orders_sql

WAITING_COMMITS = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
TABLE_LOCKS = """
    SELECT count(*) FROM pg_locks
    WHERE relation = 'wide'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
MAJORS = [tools.POSTGRES_MAJOR, pytest.param(tools.OLDEST_POSTGRES, marks=pytest.mark.full_only)]


def start_streaming(stream):
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    return worker


def is_confirmed(stream, lsn):
    sql = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
    return stream.source.query(sql, [lsn, stream.slot]) == [(True,)]


def create_wide_table(source, row_count):
    """Each row has 1 kB, so that a scan fills the socket buffers."""
    source.query(f"""
        CREATE TABLE wide (id int PRIMARY KEY, body text);
        INSERT INTO wide SELECT id, repeat('x', 1000) FROM generate_series(1, {row_count}) id
    """)


@pytest.mark.parametrize("major", MAJORS)
@pytest.mark.parametrize("standby_names", ["ANY 1 (*)", pytest.param("*", marks=pytest.mark.full_only)])
def test_the_reader_is_never_a_synchronous_standby(start_postgres, postgres_sink, make_stream, major, standby_names):
    server = start_postgres(major=major)
    source = server.create_database()
    orders = create_orders(source)
    stream = make_stream(source, postgres_sink, [orders])
    worker = start_streaming(stream)
    source.query(f"DELETE FROM {orders} WHERE id = 1")
    lsn = source.value("SELECT pg_current_wal_lsn()")
    wait_until(lambda: is_confirmed(stream, lsn), "the first confirmation")

    server.configure(synchronous_standby_names=standby_names)
    # The checkpointer publishes the setting to the backends.
    server.admin.query("CHECKPOINT")
    assert source.query("SELECT sync_state FROM pg_stat_replication") == [("async",)]
    with ThreadPoolExecutor(1) as executor:
        commit = executor.submit(source.query, f"DELETE FROM {orders} WHERE id = 2")
        try:
            wait_until(lambda: source.query(WAITING_COMMITS), "the commit to wait", timeout=20)
            lsn = source.value("SELECT pg_current_wal_flush_lsn()")
            wait_until(lambda: is_confirmed(stream, lsn), "the slot to advance")
            assert postgres_sink.value(f"SELECT count(*) FROM {orders} WHERE id = 2") == 0
            assert "trying again" not in worker.output
            assert worker.stop() == 0
            assert "matches the stream's reader" in stream.catch_up().stderr
            assert source.query(WAITING_COMMITS)
            assert not commit.done()
        finally:
            server.configure(synchronous_standby_names=None)
    stream.catch_up()
    assert_same(source, postgres_sink, orders)


@pytest.mark.parametrize(
    ("stop_signal", "row_count"),
    [
        (signal.SIGINT, 40_000),
        pytest.param(signal.SIGINT, 1, marks=pytest.mark.full_only),
        pytest.param(signal.SIGTERM, 40_000, marks=pytest.mark.full_only),
    ],
    ids=["fast-full_socket", "fast-one_row", "smart"],
)
def test_a_stalled_sink_does_not_block_a_shutdown(private_postgres, postgres_sink, make_stream, stop_signal, row_count):
    source = private_postgres.create_database()
    create_wide_table(source, 0)
    worker = start_streaming(make_stream(source, postgres_sink, ["wide"]))
    blocked = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with postgres_sink.connect() as blocker, blocker.transaction():
        blocker.execute("LOCK wide")
        source.query(f"INSERT INTO wide SELECT id, repeat('x', 1000) FROM generate_series(1, {row_count}) id")
        source.query("CHECKPOINT")
        wait_until(lambda: postgres_sink.query(blocked), "the worker to wait for the lock")
        postmaster = private_postgres.processes()[0]
        postmaster.send_signal(stop_signal)
        wait_until(lambda: "database system is shut down" in private_postgres.log.read_text(), "the shutdown", 10)
    private_postgres.restart()
    wait_until(lambda: postgres_sink.value("SELECT count(*) FROM wide") == row_count, "the rows")
    assert worker.is_running


@pytest.mark.parametrize(
    ("parallelism", "successor"),
    [
        (1, ("run", "--until-caught-up")),
        pytest.param(2, ("run", "--until-caught-up"), marks=pytest.mark.full_only),
        pytest.param(1, ("cleanup", "--yes"), marks=pytest.mark.full_only),
    ],
    ids=["run", "shards", "cleanup"],
)
def test_a_successor_ends_a_frozen_snapshot(
    source, postgres_sink, make_stream, tidemark_with_failpoints, parallelism, successor
):
    create_wide_table(source, 40_000 * parallelism)
    stream = make_stream(source, postgres_sink, ["wide"], tidemark=tidemark_with_failpoints, parallelism=parallelism)
    stream.start(env={"TIDEMARK_FAILPOINT": "before-write:1:STOP"}).wait_until_frozen()
    assert source.value(TABLE_LOCKS) > 0

    with source.connect() as application:
        stream.command(*successor)
        application.execute("SET lock_timeout = '10s'; ALTER TABLE wide ADD note text")
    snapshots = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in transaction%'"
    wait_until(lambda: not source.query(snapshots), "the exported snapshot to end", timeout=10)


@pytest.mark.full_only
def test_a_successor_leaves_a_comparison_running(source, postgres_sink, make_stream):
    create_wide_table(source, 40_000)
    stream = make_stream(source, postgres_sink, ["wide"])
    stream.catch_up()
    scans = "SELECT FROM pg_locks WHERE relation = 'wide'::regclass AND NOT granted"
    with source.connect() as blocker, blocker.transaction():
        blocker.execute("LOCK wide")
        comparison = stream.start("compare")
        wait_until(lambda: source.query(scans), "the scan")
        comparison.process.send_signal(signal.SIGSTOP)
    stream.catch_up()
    comparison.thaw()
    assert comparison.wait() == 0


def test_a_source_behind_a_pooler_is_refused_without_a_trace(source, postgres_sink, make_stream, start_pgbouncer):
    orders = create_orders(source)
    pooled = start_pgbouncer(source.server, {"default_pool_size": 1}).proxy_database(source)
    stream = make_stream(pooled, postgres_sink, [orders])
    session = """
        SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements), json_object_agg(name, setting)
        FROM pg_settings
    """
    with pooled.connect_through_pooler() as application:
        before = application.execute(session).fetchall()
        (finding,) = stream.report("preflight", expect=2)["findings"]
        assert finding["reason"] == "SourcePooled"
        refusal = stream.catch_up(expect=2).stderr
        assert finding["fix"] in refusal
        assert "trying again" not in refusal
        assert application.execute(session).fetchall() == before
    assert source.query("SELECT FROM pg_publication") == []

    stream.catch_up(env={"TIDEMARK_SOURCE_URL": source.url})
    assert_same(source, postgres_sink, orders)


@pytest.mark.full_only
def test_no_timeout_of_the_source_ends_a_stalled_stream(
    private_postgres, postgres_sink, make_stream, tidemark_with_failpoints
):
    source = private_postgres.create_database()
    create_wide_table(source, 40_000)
    orders = create_orders(source)
    source.query("CREATE ROLE reader LOGIN SUPERUSER PASSWORD 'secret-word'")
    for name in ("statement", "lock", "idle_session", "idle_in_transaction_session", "transaction", "tcp_user"):
        source.query(f"ALTER ROLE reader SET {name}_timeout = '1s'")
    private_postgres.configure(wal_sender_timeout="1s", idle_replication_slot_timeout="4s")
    reader = source.as_user("reader", "secret-word")
    stream = make_stream(reader, postgres_sink, ["wide", orders], tidemark=tidemark_with_failpoints)
    gate = stream.directory / "mid-copy"
    gate.touch()

    # Creating the slot waits for this transaction's lock.
    with source.connect() as application, application.transaction():
        application.execute(insert_orders_sql(orders, 101, 101))
        worker = stream.start(env={"TIDEMARK_GATES": stream.directory})
        wait_until(lambda: source.query("SELECT FROM pg_locks WHERE NOT granted"), "the slot to wait")
        time.sleep(2)
    wait_until(lambda: "copying" in worker.output, "the snapshot")
    time.sleep(6)
    source.query("CHECKPOINT")
    gate.unlink()
    wait_until(lambda: "streaming" in worker.output, "the reader")

    with postgres_sink.connect() as blocker, blocker.transaction():
        blocker.execute("LOCK wide")
        source.query("UPDATE wide SET body = repeat('y', 1500)")
        time.sleep(16)
    wait_until(lambda: postgres_sink.value("SELECT count(*) FROM wide WHERE body LIKE 'y%'") == 40_000, "the update")
    assert not differences(source, postgres_sink, orders)
    assert "trying again" not in worker.output
