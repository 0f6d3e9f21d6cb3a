"""Tidemark's sessions on the source: their timeouts, their locks, and their effect on commits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from conformance.mysql import MariaDbSource
from lab import wait_until

CAUGHT_UP = ("run", "--until-caught-up")
SESSIONS = "SELECT 1 FROM information_schema.processlist"


def create_unchunked_table(source):
    """Its key makes one statement read it all, and it has more than the worker and the sockets can buffer."""
    table = source.define("orders", "id double PRIMARY KEY, note longtext")
    source.insert_many(table, 1, 2000, note_bytes=30_000)
    return table


@pytest.mark.default_cases(either=MariaDbSource, parallelism=1)
@pytest.mark.parametrize("parallelism", [1, 2])
def test_a_successor_ends_a_frozen_snapshot_that_blocks_ddl(
    either, postgres_sink, make_stream, tidemark_with_failpoints, parallelism
):
    source, table = either.database, create_unchunked_table(either)
    stream = make_stream(source, postgres_sink, [table], tidemark=tidemark_with_failpoints, parallelism=parallelism)
    frozen = stream.start(*CAUGHT_UP, env={"TIDEMARK_FAILPOINT": "before-write:1:STOP"})
    frozen.wait_until_frozen()
    with ThreadPoolExecutor() as executor:
        altering = executor.submit(source.query, "SET lock_wait_timeout = 90; ALTER TABLE orders COMMENT 'altered'")
        wait_until(lambda: source.query(f"{SESSIONS} WHERE state LIKE '%metadata lock%'"), "the DDL to wait")
        successor = stream.start(*CAUGHT_UP)
        altering.result()
    assert successor.wait() == 0
    assert postgres_sink.value(f"SELECT count(*) FROM {table}") == 2000


@pytest.mark.full_only
@pytest.mark.breaks_servers
@pytest.mark.parametrize("step", ["snapshot", "binlog"])
def test_server_timeouts_are_shorter_than_a_stall(either, postgres_sink, make_stream, tidemark_with_failpoints, step):
    source, table = either.database, create_unchunked_table(either)
    stream = make_stream(source, postgres_sink, [table], tidemark=tidemark_with_failpoints)
    if step == "binlog":
        stream.catch_up()
        source.query("UPDATE orders SET note = CONCAT('new', note)")
    timeouts = ["net_write_timeout", "net_read_timeout", "wait_timeout", "interactive_timeout"]
    if source.server.is_mariadb:
        timeouts += ["max_statement_time", "idle_transaction_timeout"]
        source.query("ALTER USER tidemark WITH MAX_STATEMENT_TIME 1")
    else:
        timeouts.append("max_execution_time")
    source.query("SET " + ", ".join(f"GLOBAL {name} = 1" for name in timeouts))

    worker = stream.start(*CAUGHT_UP, env={"TIDEMARK_FAILPOINT": "before-write:1:STOP"})
    worker.wait_until_frozen()
    no_timeout = "SET max_statement_time = 0" if source.server.is_mariadb else "SET max_execution_time = 0"
    stalled = f"{no_timeout}; {SESSIONS} WHERE user = 'tidemark' AND command <> 'Sleep' AND time >= 5"
    wait_until(lambda: source.query(stalled), "the stall to outlast the timeouts")
    worker.thaw()
    assert worker.wait() == 0
    assert "trying again" not in worker.output
    updated = postgres_sink.query(f"SELECT count(*), count(*) FILTER (WHERE note ^@ 'new') FROM {table}")
    assert updated == [(2000, 2000 if step == "binlog" else 0)]


@pytest.mark.full_only
@pytest.mark.breaks_servers
def test_the_reader_is_no_semi_synchronous_replica(either, clickhouse, started):
    source, table = either.database, either.create("orders", 1)
    stream = started(either, clickhouse, table)
    name = "rpl_semi_sync_master" if source.server.is_mariadb else "rpl_semi_sync_source"
    if not source.server.is_mariadb:
        source.query("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    source.query(f"SET GLOBAL {name}_timeout = 600000, GLOBAL {name}_enabled = ON")
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    with ThreadPoolExecutor() as executor:
        committing = executor.submit(either.insert_many, table, 2, 2)
        try:
            wait_until(lambda: clickhouse.count(table) == 2, "the row")
            assert source.query(f"SHOW GLOBAL STATUS LIKE '{name}_clients'")[0][1] == "0"
            assert not committing.done()
        finally:
            source.query(f"SET GLOBAL {name}_enabled = OFF")
