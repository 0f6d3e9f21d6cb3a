"""Rows that Redis evicts or flushes, and a damaged record beside the stream's own."""

import re
import shlex

import pytest

from conformance.postgres import PostgresSource
from lab import assert_same, wait_until
from lab.redis import Redis, RedisCluster

ROW_COUNT = 300


@pytest.fixture
def source(connect):
    database = connect(PostgresSource).database
    database.query(f"""
        CREATE TABLE t (id int PRIMARY KEY, note text);
        INSERT INTO t SELECT n, repeat(md5(n::text), 50) FROM generate_series(1, {ROW_COUNT}) n
    """)
    return database


@pytest.fixture
def sink(cleanup):
    return cleanup.enter_context(Redis()).create_database()


def get_statistic(server, name):
    return int(re.search(rf"^{name}:(\d+)", server.call("INFO"), re.MULTILINE).group(1))


def evict_keys(server, policy):
    """Evicts a few keys under `policy`, and then lifts the memory limit."""
    before = get_statistic(server, "evicted_keys")
    server.call("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory-samples", 64)
    limit = get_statistic(server, "used_memory")
    while get_statistic(server, "evicted_keys") == before:
        limit -= 5000
        with server.connect() as client:
            client.execute_command("CONFIG", "SET", "maxmemory", limit)
            client.execute_command("CONFIG", "SET", "maxmemory", 0)


def evict_rows(sink):
    """Leaves the stream's records, and no sign in the settings."""
    for _ in range(200):
        sink.call("HLEN", "_tidemark")
    evict_keys(sink.server, "allkeys-lfu")
    sink.server.call("CONFIG", "SET", "maxmemory-policy", "noeviction")
    assert sink.call("EXISTS", "_tidemark")
    assert len(sink.names("t")) < ROW_COUNT


def assert_resync_recovers(stream):
    assert stream.resync()["totals"]["missingInTarget"] > 0
    stream.catch_up()
    assert_same(stream.source, stream.sink, "t")


def test_a_policy_that_evicts_rows_is_refused_at_any_time(source, sink, make_stream):
    stream = make_stream(source, sink, ["t"])
    for _ in ("before the initial snapshot", "after it"):
        sink.server.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")
        remedy = stream.report("run", "--until-caught-up", expect=2)["error"]["remedy"]
        sink.server.call(*remedy.removeprefix("Fix: ").split())
        stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.parametrize(
    "afterwards",
    [
        pytest.param("nothing", marks=pytest.mark.full_only),
        "restart",
        pytest.param("reset_statistics", marks=pytest.mark.full_only),
        pytest.param("volatile_policy", marks=pytest.mark.full_only),
    ],
)
def test_rows_evicted_while_the_worker_is_stopped_are_a_gap(source, sink, make_stream, afterwards):
    stream = make_stream(source, sink, ["t"])
    stream.catch_up()
    evict_rows(sink)
    if afterwards == "restart":
        sink.server.restart()
    elif afterwards == "reset_statistics":
        sink.server.call("CONFIG", "RESETSTAT")
    elif afterwards == "volatile_policy":
        sink.server.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    assert stream.report("check", expect=None)["level"] != "healthy"
    stream.catch_up(expect=1)
    assert_resync_recovers(stream)


@pytest.mark.full_only
def test_rows_evicted_while_the_worker_runs_are_a_gap(source, sink, make_stream):
    stream = make_stream(source, sink, ["t"])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    evict_rows(sink)
    assert worker.wait() != 0
    stream.catch_up(expect=1)
    assert_resync_recovers(stream)


@pytest.mark.full_only
def test_evicted_keys_of_others_and_a_restart_are_no_gap(source, sink, make_stream):
    stream = make_stream(source, sink, ["t"])
    stream.catch_up()
    for number in range(50):
        sink.call("SET", f"session:{number}", "x" * 10_000, "EX", 3600)
    evict_keys(sink.server, "volatile-lru")
    stream.catch_up()
    sink.server.restart()
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.full_only
@pytest.mark.parametrize("loss", ["eviction", "flush"])
def test_a_cluster_node_that_loses_rows_under_an_idle_worker_is_a_gap(source, cleanup, make_stream, loss):
    cluster = cleanup.enter_context(RedisCluster())
    stream = make_stream(source, cluster.create_database(), ["t"])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    node = next(node for node in cluster.primaries if node is not cluster.owner("_tidemark"))
    if loss == "flush":
        node.call("FLUSHALL")
    else:
        row_keys = node.call("KEYS", "t:*")
        while len(node.call("KEYS", "t:*")) == len(row_keys):
            evict_keys(node, "allkeys-random")
    assert worker.wait() != 0
    stream.catch_up(expect=1)
    assert_resync_recovers(stream)


def test_another_streams_damaged_record_is_named(source, sink, make_stream):
    damaged = make_stream(source, sink, [{"name": "t", "target": "other"}])
    healthy = make_stream(source, sink, ["t"])
    damaged.catch_up()
    (field,) = (field for field in sink.call("HKEYS", "_tidemark") if field.startswith("state:"))
    sink.call("HSET", "_tidemark", field, b"\xff")
    error = healthy.report("run", "--until-caught-up", expect=2)["error"]
    assert damaged.name in error["message"]
    sink.call(*shlex.split(re.search("HDEL .*", error["remedy"]).group()))
    healthy.catch_up()
    assert_same(source, sink, "t")
