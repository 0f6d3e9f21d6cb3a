"""Redis Cluster, where the rows go first and the checkpoint last."""

import json
import re

import pytest
from redis.crc import key_slot

from conformance.journal import Journal
from conformance.postgres import PostgresSource
from conformance.redis import RedisClusterSink
from lab import differences, tools, wait_until
from lab.commands import REPOSITORY
from lab.redis import RedisCluster
from lab.server import LOOPBACK


@pytest.fixture
def origin(connect):
    return connect(PostgresSource)


@pytest.fixture
def sink(connect):
    return connect(RedisClusterSink)


@pytest.fixture
def journal(origin):
    return Journal(origin)


@pytest.fixture
def stream(origin, sink, journal, make_stream, tidemark_with_failpoints):
    return make_stream(origin.database, sink.database, journal.tables, tidemark=tidemark_with_failpoints)


def a_node_without_the_records(cluster):
    return next(node for node in cluster.primaries if node not in (cluster, cluster.owner("_tidemark")))


def test_a_frozen_workers_rows_cannot_land(origin, sink, journal, stream):
    stream.catch_up()
    table = journal.tables[0]
    plan = stream.report("resync", "plan")
    sink.database.call("DEL", "orders:id:1")
    # A repair goes straight to its row's slot, with no word to the records' node before it.
    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    frozen = stream.start(*execute, env={"TIDEMARK_FAILPOINT": "before-write:1:STOP"})
    frozen.wait_until_frozen()
    stream.command("resync", "cancel", "--plan", stream.plan_file)
    origin.commit([(table, ("update", 1, "newer"))])
    stream.catch_up()
    frozen.thaw()
    assert frozen.wait() == 2
    origin.assert_equals(sink, table)

    assert len(sink.database.names("_tidemark")) == 16_384
    stream.command("cleanup", "--yes")
    assert len(sink.database.names("_tidemark")) == len(sink.database.server.primaries)


@pytest.mark.full_only
def test_rows_ahead_of_records_that_went_back_are_replayed_over(origin, sink, journal, stream):
    stream.catch_up()
    earlier = sink.database.call("HGETALL", "_tidemark")
    journal.write(5)
    stream.catch_up(expect=-9, env={"TIDEMARK_FAILPOINT": "after-checkpoint:1:KILL"})
    sink.database.call("HSET", "_tidemark", *earlier)
    stream.catch_up(expect=-9, env={"TIDEMARK_FAILPOINT": "before-read:1:KILL"})
    state = json.loads(sink.database.call("HGET", "_tidemark", f"state:default/{stream.name}"))
    assert [table["replayUntil"] > table["position"]["order"] for table in state["tables"].values()] == [True, True]
    stream.catch_up()
    journal.assert_delivered(sink)


@pytest.mark.breaks_servers
def test_a_node_that_loses_its_latest_writes_is_a_gap_although_the_checkpoint_stands(sink, journal, stream):
    stream.catch_up()
    node = a_node_without_the_records(sink.database.server)
    node.call("SAVE")
    journal.write(20)
    stream.catch_up()
    node.crash()
    node.settings["appendonly"] = "no"
    node.start()
    sink.database.server.wait_until_agreed()

    assert stream.report("check", expect=1)["tablesWithGap"] == journal.tables
    # The writes for one table raise the node's count, which must not hide the other's gap.
    plan = stream.report("resync", "plan", "--table", journal.tables[0])
    stream.command("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    stream.command("resync", "promote", "--plan", stream.plan_file)
    assert stream.report("check", expect=1)["tablesWithGap"] == journal.tables[1:]
    stream.catch_up(expect=1)
    assert sum(stream.resync()["totals"].values()) > 0
    stream.catch_up()
    journal.assert_delivered(sink)


@pytest.mark.full_only
@pytest.mark.breaks_servers
def test_the_stream_waits_while_a_slot_moves_and_rides_out_a_failover(origin, sink, journal, stream):
    cluster, table = sink.database.server, journal.tables[0]
    stream.catch_up()
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")

    slot, giver, taker = key_slot(b"orders:id:1"), cluster.owner("orders:id:1"), cluster.add_node()
    cluster.wait_until_agreed()
    giver_id, taker_id = (node.call("CLUSTER", "MYID") for node in (giver, taker))
    wait_until(lambda: taker_id in giver.call("CLUSTER", "NODES"), "the new node")
    taker.call("CLUSTER", "SETSLOT", slot, "IMPORTING", giver_id)
    giver.call("CLUSTER", "SETSLOT", slot, "MIGRATING", taker_id)
    keys = giver.call("CLUSTER", "GETKEYSINSLOT", slot, 100)
    giver.call("MIGRATE", LOOPBACK, taker.port, "", 0, 30_000, "AUTH", cluster.password, "KEYS", *keys)
    origin.commit([(table, ("update", 1, "moved"))])
    wait_until(lambda: "are moving" in worker.output, "the worker to wait")
    assert stream.report("compare", expect=2)["error"]["reason"] == "ClusterChanging"
    for node in (taker, giver):
        node.call("CLUSTER", "SETSLOT", slot, "NODE", taker_id)
    cluster.owners[slot] = taker
    cluster.wait_until_agreed()
    wait_until(lambda: not differences(origin.database, sink.database, table), "the moved row")

    heir = cluster.add_node()
    cluster.wait_until_agreed()
    heir.call("CLUSTER", "REPLICATE", giver_id)
    wait_until(lambda: "master_link_status:up" in heir.call("INFO", "replication"), "the replica")
    heir_id = heir.call("CLUSTER", "MYID")
    for node in cluster.primaries:
        wait_until(lambda node=node: heir_id in str(node.call("CLUSTER", "REPLICAS", giver_id)), "the news to spread")
    heir.call("CLUSTER", "FAILOVER")
    cluster.owners = [heir if node is giver else node for node in cluster.owners]
    cluster.wait_until_agreed()
    journal.write(20)
    for name in journal.tables:
        wait_until(lambda name=name: not differences(origin.database, sink.database, name), "every change")
    assert worker.stop() == 0


@pytest.mark.full_only
def test_a_valkey_cluster_with_the_documented_rights(origin, journal, make_stream, cleanup):
    cluster = cleanup.enter_context(RedisCluster(program=tools.valkey()))
    [grant] = re.findall("ACL SETUSER[^`]*", (REPOSITORY / "docs/redis.md").read_text())
    for node in cluster.primaries:
        node.call(*grant.split())
    sink = cluster.create_database()
    sink.user, sink.password = "tidemark", "PASSWORD"
    stream = make_stream(origin.database, sink, journal.tables)
    stream.spec["sink"]["redis"]["prefix"] = "shop:"
    stream.catch_up()
    origin.lose_history(stream)
    journal.write(10)
    stream.resync()
    journal.write(10)
    stream.catch_up()
    for table in journal.tables:
        assert not differences(origin.database, sink, table, target=f"shop:{sink.default_target(table)}")
    stream.command("cleanup", "--yes")


@pytest.mark.full_only
def test_a_hash_tag_in_the_prefix_keeps_rows_and_checkpoint_in_one_script(origin, sink, journal, stream):
    stream.spec["sink"]["redis"]["prefix"] = "{shop}:"
    stream.catch_up()
    before = dict(sink.database.hashes("{shop}:orders"))
    journal.write(10)
    stream.catch_up(expect=-9, env={"TIDEMARK_FAILPOINT": "sink-midway:1:KILL"})
    assert dict(sink.database.hashes("{shop}:orders")) == before
    stream.catch_up()
    assert not differences(origin.database, sink.database, journal.tables[0], target="{shop}:orders")
    assert [key for key in sink.database.names() if "_tidemark" in key] == ["{shop}:_tidemark"]

    stream.spec["sink"]["redis"]["prefix"] = "{}shop:"
    assert "spec.sink.redis.prefix" in stream.catch_up(expect=2).stderr
