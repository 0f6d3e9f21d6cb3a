"""What is particular to a Redis sink."""

import json

import pytest

from conformance.journal import Journal
from conformance.postgres import PostgresSource
from conformance.redis import RedisSink
from lab import assert_same, differences, tools, wait_until
from lab.redis import Redis

PLAIN = "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'one'), (2, 'two')"
PROGRAMS = {"valkey": tools.valkey, "oldest": lambda: tools.redis(tools.OLDEST_REDIS)}


@pytest.fixture
def source(connect):
    return connect(PostgresSource).database


@pytest.fixture
def sink(connect):
    return connect(RedisSink).database


@pytest.fixture
def start_redis(cleanup):
    return lambda *arguments, **options: cleanup.enter_context(Redis(*arguments, **options)).create_database()


@pytest.fixture
def stream(source, sink, make_stream):
    source.query(PLAIN)
    return make_stream(source, sink, ["t"])


def findings(stream, expect):
    return {finding["reason"]: finding for finding in stream.report("preflight", expect=expect)["findings"]}


def test_a_null_loses_its_field_and_a_delete_its_key(source, sink, stream):
    stream.catch_up()
    assert dict(sink.hashes("t")) == {"t:id:1": {"id": "1", "note": "one"}, "t:id:2": {"id": "2", "note": "two"}}
    source.query("UPDATE t SET note = NULL WHERE id = 1; UPDATE t SET note = '' WHERE id = 2")
    stream.catch_up()
    assert dict(sink.hashes("t")) == {"t:id:1": {"id": "1"}, "t:id:2": {"id": "2", "note": ""}}
    source.query("DELETE FROM t WHERE id = 1")
    stream.catch_up()
    assert sink.names() == {"_tidemark", "t:id:2"}


def test_keys_that_would_read_alike_stay_apart_under_a_prefix(source, sink, make_stream):
    source.query("""
        CREATE TABLE t (a text, b text, PRIMARY KEY (a, b));
        INSERT INTO t VALUES ('1:b:2', '3'), ('1', '2:b:3'), ('1%3Ab%3A2', '3'), ('', '')
    """)
    stream = make_stream(source, sink, [{"name": "t", "target": "shop.v1:t"}])
    stream.spec["sink"]["redis"]["prefix"] = "[x]*:"
    stream.catch_up()
    names = ["a:1%3Ab%3A2:b:3", "a:1:b:2:b:3", "a:1%253Ab%253A2:b:3", "a::b:"]
    assert sink.names() == {"[x]*:_tidemark", *(f"[x]*:shop.v1:t:{name}" for name in names)}
    assert not differences(source, sink, "t", target="[x]*:shop.v1:t")
    stream.command("compare")


def test_a_resync_and_a_truncate_touch_only_the_streams_own_keys(source, sink, make_stream):
    source.query("""
        CREATE TABLE t (id int PRIMARY KEY, paid bool); INSERT INTO t SELECT n, true FROM generate_series(1, 6) n;
        CREATE TABLE users (name text PRIMARY KEY); INSERT INTO users VALUES ('bob'), ('urn:x')
    """)
    hashes = {"t:id:1:lock", "t:id:01", "t:other:1", "t2:id:1", "app:t:id:1", "users:name:bob:cart"}
    for key in hashes:
        sink.call("HSET", key, "id", 1)
    sink.call("SET", "t:id:50", "a string")
    theirs = {*hashes, "t:id:50", "_tidemark"}
    stream = make_stream(source, sink, ["t", "users"])
    stream.catch_up()
    stream.command("compare")

    for command in (
        ("HSET", "t:id:1", "stale", "x"),
        ("HSET", "t:id:2", "paid", "1"),
        ("HDEL", "t:id:3", "id"),
        ("HSET", "t:id:4", "paid", "false"),
        ("DEL", "t:id:5"),
        ("HSET", "t:id:99", "stale", "x"),
        ("HSET", "users:name:bob", "stale", "x"),
        ("HSET", "users:name:urn:gone", "name", "urn:gone"),
    ):
        sink.call(*command)
    assert stream.resync()["totals"] == {"missingInTarget": 1, "extraInTarget": 2, "valueMismatch": 5}
    rows = {f"t:id:{row}": {"id": str(row), "paid": "true"} for row in range(1, 7)}
    rows |= {f"users:name:{name}": {"name": name} for name in ("bob", "urn:x")}
    assert sink.call("GETDEL", "t:id:50") == "a string"
    assert {key: fields for key, fields in (*sink.hashes("t"), *sink.hashes("users")) if key not in theirs} == rows
    sink.call("SET", "t:id:50", "a string")

    source.query("INSERT INTO t VALUES (50); DELETE FROM t WHERE id = 50")
    stream.catch_up()
    source.query("TRUNCATE t, users")
    stream.catch_up()
    assert sink.names() == theirs


def test_a_checkpoint_that_goes_while_rows_remain_is_a_gap(source, sink, stream):
    stream.catch_up()
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    sink.call("DEL", "_tidemark")
    source.query("DELETE FROM t WHERE id = 1")
    assert worker.wait() == 1
    assert stream.report("check", expect=1)["reason"] == "TargetNotEmpty"
    assert sink.names() == {"t:id:1", "t:id:2"}
    assert stream.resync()["totals"]["extraInTarget"] == 1
    stream.catch_up()
    assert_same(source, sink, "t")


def test_a_flush_of_everything_is_followed_by_a_new_copy(source, sink, stream):
    stream.catch_up()
    sink.drop()
    source.query("DELETE FROM t WHERE id = 1")
    assert stream.report("run", "--until-caught-up")["rowsCopied"] == 1
    assert_same(source, sink, "t")


def test_changes_ahead_of_the_checkpoint_are_not_filled_from_the_wrong_row(
    source, sink, make_stream, tidemark_with_failpoints
):
    source.query("""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
        INSERT INTO t SELECT i, 0, repeat(md5(i::text), 200) FROM generate_series(1, 2) i;
        CREATE TABLE big (id int PRIMARY KEY, note text)
    """)
    stream = make_stream(source, sink, ["t", "big"], tidemark=tidemark_with_failpoints)
    stream.catch_up()
    # The swap is sent when the second piece comes, long before the transaction ends.
    source.query("""
        UPDATE t SET id = 10 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 10;
        INSERT INTO big SELECT n, repeat('x', 1500) FROM generate_series(1, 12000) n
    """)
    stream.catch_up(expect=-9, env={"TIDEMARK_FAILPOINT": "before-checkpoint:1:KILL"})
    assert_same(source, sink, "t")
    stream.catch_up()
    assert_same(source, sink, "t", "big")
    assert sink.call("HMGET", "_tidemark", "torn:t", "torn:big") == [None, None]


def test_targets_whose_keys_could_be_confused_are_refused(source, sink, stream, make_stream):
    stream.catch_up()
    source.query("CREATE TABLE u (id int PRIMARY KEY)")
    second = make_stream(source, sink, [{"name": "u", "target": "t"}])
    assert stream.name in findings(second, expect=2)["TargetTaken"]["message"]
    second.spec["tables"][0]["target"] = "t:id"
    assert "those of t" in findings(second, expect=2)["TargetUnfit"]["message"]


def test_a_renamed_key_column_leaves_no_rows_behind_unseen(source, sink, stream):
    stream.catch_up()
    source.query("ALTER TABLE t RENAME id TO number")
    stream.command("compare", expect=1)
    stream.catch_up()
    assert sink.names("t") == {"t:number:1", "t:number:2"}
    assert_same(source, sink, "t")


@pytest.mark.full_only
def test_a_plan_from_an_export(source, sink, make_stream, tmp_path):
    source.query(PLAIN)
    stream = make_stream(source, sink, [{"name": "t", "target": "a.b.c"}])
    stream.catch_up()
    (tmp_path / "rows.json").write_text(json.dumps([{"id": 1, "note": "one"}, {"id": 3, "note": None}]))
    totals = stream.report("resync", "plan", "--rows-json", tmp_path / "rows.json")["totals"]
    assert totals == {"missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 0}


def test_preflight_warns_of_settings_that_lose_data_and_a_full_server_loses_none(source, start_redis, make_stream):
    source.query(PLAIN)
    sink = start_redis({"maxmemory-policy": "allkeys-lru", "appendonly": "no"})
    stream = make_stream(source, sink, ["t"])
    warned = findings(stream, expect=0)
    for reason in ("EvictionPolicy", "SinkNotDurable"):
        sink.server.call(*warned[reason]["fix"].split())
    assert not findings(stream, expect=0).keys() & {"EvictionPolicy", "SinkNotDurable"}

    stream.catch_up()
    source.query("INSERT INTO t VALUES (3, 'three')")
    sink.server.call("CONFIG", "SET", "maxmemory", 1)
    assert stream.report("run", "--until-caught-up", expect=2)["error"]["reason"] == "SinkFull"
    assert "maxmemory" in stream.report("check", expect=None)["message"]
    sink.server.call("CONFIG", "SET", "maxmemory", 0)
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(program="valkey")
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_whole_loop_with_the_rights_that_preflight_names(source, start_redis, make_stream, program):
    origin, sink = PostgresSource(source), start_redis(program=PROGRAMS[program]())
    journal = Journal(origin)
    sink.user, sink.password = "cdc", "its-own"
    sink.server.call("ACL", "SETUSER", "cdc", "on", ">its-own", "+script|load", "+evalsha_ro")
    stream = make_stream(source, sink, journal.tables)
    sink.server.call(*findings(stream, expect=2)["SinkRight"]["fix"].split())
    stream.catch_up()
    origin.lose_history(stream)
    journal.write(10)
    stream.resync()
    journal.write(10)
    stream.catch_up()
    journal.assert_delivered(RedisSink(sink))

    sink.server.call("ACL", "SETUSER", "cdc", "resetkeys", "~_tidemark*")
    denied = stream.command("compare", expect=2)
    assert "lacks a right" in denied.stderr
    assert ":id:" not in denied.stdout + denied.stderr


def test_connections(source, start_redis, make_stream, authority):
    source.query(PLAIN)
    sink, client = start_redis(tls=authority), authority.issue("tidemark")
    stream = make_stream(source, sink, ["t"])
    stream.env |= {"TIDEMARK_SINK_TLS_CERT": client.cert, "TIDEMARK_SINK_TLS_KEY": client.key}
    assert "TlsFailed" in findings(stream, expect=2)
    stream.env["TIDEMARK_SINK_TLS_CA"] = authority.ca
    stream.catch_up()
    assert_same(source, sink, "t")

    for url, reason in {
        sink.url.replace(sink.password, "not-this-one"): "LoginFailed",
        sink.url.replace(f":{sink.password}@", ""): "LoginFailed",
        sink.url.replace("rediss", "redis"): "BadConnection",
        f"{sink.url}99999": "ServerError",
    }.items():
        failed = stream.command("compare", "--format", "json", expect=2, env={"TIDEMARK_SINK_URL": url})
        assert failed.json["error"]["reason"] == reason
        assert not any(secret in failed.stdout + failed.stderr for secret in (sink.password, "not-this-one"))


def test_a_replica_is_refused_until_it_is_promoted_and_then_carries_on(source, start_redis, make_stream):
    source.query(PLAIN)
    primary, replica = start_redis({"repl-diskless-sync-delay": "0"}), start_redis()
    replica.server.call("CONFIG", "SET", "masterauth", primary.password)
    replica.server.call("REPLICAOF", "127.0.0.1", primary.server.port)
    wait_until(lambda: "state=online" in primary.server.call("INFO", "replication"), "the replica")
    stream = make_stream(source, primary, ["t"])
    stream.catch_up()
    stream.env["TIDEMARK_SINK_URL"] = replica.url
    assert "SinkIsReplica" in findings(stream, expect=2)

    assert "cmdstat_wait" in primary.server.call("INFO", "commandstats")
    primary.server.stop()
    replica.server.call("REPLICAOF", "NO", "ONE")
    source.query("DELETE FROM t WHERE id = 1")
    assert stream.report("run", "--until-caught-up")["rowsCopied"] == 0
    assert_same(source, replica, "t")
