"""Collections that are replaced, servers that are restored, and a server's timeouts."""

import shutil

import pytest

from conformance.mongodb import LookupSource
from lab import wait_until
from lab.mongodb import MongoDb, ShardedMongoDb

RUN = ("run", "--until-caught-up")
HEALTHY = "healthy HistoryRetained"


@pytest.fixture
def start_source(cleanup):
    return lambda server: LookupSource(cleanup.enter_context(server).create_database("shop"))


def build_offset(server):
    """As Debezium stores it."""
    time = server.oplog_end(-1)
    return {"sec": time.time, "ord": time.inc}


@pytest.mark.full_only
def test_each_way_to_replace_a_collection_is_a_gap_for_it_alone(mongo, clickhouse, started):
    handle = mongo.database.handle
    replaced = [mongo.create(name, 3) for name in ("converted", "left", "output", "overwritten", "right")]
    capped = mongo.database.create("capped", {"_id": 0}, capped=True, size=4096, max=2)
    stream = started(mongo, capped, *replaced)
    handle.command("convertToCapped", "converted", size=1 << 20)
    handle.left.delete_one({"_id": 1})
    for old_name, new_name in (("left", "spare"), ("right", "left"), ("spare", "right")):
        handle[old_name].rename(new_name)
    handle.output.aggregate([{"$limit": 1}, {"$out": "output"}])
    handle.staging.insert_one({"_id": 9})
    handle.staging.rename("overwritten", dropTarget=True)
    # A capped collection deletes its oldest documents by itself.
    handle.capped.insert_many([{"_id": key} for key in range(1, 6)])

    stream.catch_up(expect=1)
    assert stream.report("check", expect=1)["tablesWithGap"] == replaced
    mongo.assert_equals(clickhouse, capped)
    stream.resync()
    stream.catch_up()
    mongo.assert_equals(clickhouse, *replaced)


def test_a_guard_finds_an_initial_sync_and_a_replaced_collection(mongo, make_guarded):
    server = mongo.database.server
    guarded = make_guarded({"mongodb": {}}, [mongo.create("orders", 1)], mongo.database.url, None)
    guarded.save(build_offset(server) | {"initsync": True})
    assert guarded.outcome() == "unknown SnapshotUnfinished"
    guarded.save(build_offset(server))
    assert guarded.outcome() == HEALTHY
    mongo.database.handle.orders.drop()
    mongo.create("orders")
    guarded.save(build_offset(server))
    assert guarded.outcome() == "gap_detected TableReplaced"


@pytest.mark.full_only
def test_a_restore_to_before_a_resync_is_a_gap_for_a_stream_and_a_guard(
    start_source, clickhouse, started, make_guarded
):
    source = start_source(MongoDb())
    table, server = source.create("orders", 5), source.database.server
    stream = started(source, table)
    guarded = make_guarded({"mongodb": {}}, [table], source.database.url, None)
    with server.rewound():
        source.commit([(table, ("insert", 6, "repaired, then lost"))])
        stream.resync()
        guarded.save(build_offset(server))
        assert guarded.outcome() == HEALTHY
    source.commit([(table, ("insert", 7, "after the restore"))])
    guarded.save(build_offset(server))
    assert guarded.outcome() == "gap_detected DatabaseRestored"
    assert stream.report("check", expect=1)["reason"] == "DatabaseRestored"
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    source.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_the_servers_timeouts_stop_no_snapshot(start_source, clickhouse, stream_of):
    timeouts = ("cursorTimeoutMillis=1", "clientCursorMonitorFrequencySecs=1")
    source = start_source(MongoDb(*(f"--setParameter={timeout}" for timeout in timeouts)))
    table, server = source.create("orders", 100_000), source.database.server
    # `root` is exempt from the default.
    server.create_user("reader", "clusterMonitor", {"role": "read", "db": "shop"})
    source.database.user = "reader"
    server.client.admin.command("setClusterParameter", {"defaultMaxTimeMS": {"readOperations": 5}})
    stream = stream_of(source, table)
    assert "MaxTimeMSExpired" not in stream.catch_up().stderr
    source.collection(table).update_many({"_id": {"$lte": 20_000}}, {"$set": {"note": "updated"}})
    assert "MaxTimeMSExpired" not in stream.catch_up().stderr
    stream.command("compare")


@pytest.mark.full_only
def test_a_shard_that_joined_and_left_unseen_is_a_gap(start_source, clickhouse, started):
    source = start_source(ShardedMongoDb())
    router = source.database.server
    admin = router.client.admin
    admin.command("enableSharding", "shop", primaryShard=router.shards[0].set_name)
    table = source.create("orders", 3)
    admin.command("shardCollection", table, key={"_id": 1})
    admin.command("balancerStop")
    stream = started(source, table)

    visitor = router.add_shard()
    admin.command("moveChunk", table, find={"_id": 1}, to=visitor.set_name)
    source.collection(table).insert_one({"_id": 99})
    admin.command("moveChunk", table, find={"_id": 1}, to=router.shards[1].set_name)
    admin.command("balancerStart")
    wait_until(
        lambda: admin.command("removeShard", visitor.set_name)["state"] == "completed",
        "the shard to drain",
        timeout=120,
        interval=1,
    )
    stream.catch_up(expect=1)
    assert stream.resync()["totals"]["missingInTarget"] == 1
    stream.catch_up()
    source.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_a_checkpoint_remembers_each_shards_last_streamed_change(start_source, clickhouse, started, tmp_path):
    source = start_source(ShardedMongoDb())
    router = source.database.server
    admin, (first, second) = router.client.admin, router.shards
    admin.command("enableSharding", "shop", primaryShard=first.set_name)
    table = source.create("orders", 3)
    admin.command("shardCollection", table, key={"_id": 1})
    admin.command("balancerStop")
    admin.command("split", table, middle={"_id": 100})
    admin.command("moveChunk", table, find={"_id": 100}, to=second.set_name)
    stream = started(source, table)
    worker = stream.start()
    source.collection(table).insert_one({"_id": 4})
    wait_until(lambda: clickhouse.count(table) == 4, "the reader")

    # The backup has every entry that the reader remembered when it started.
    second.client.admin.command("fsync", lock=True)
    backup = shutil.copytree(second.directory, tmp_path / "backup")
    second.client.admin.command("fsyncUnlock")
    source.collection(table).insert_one({"_id": 100})
    # The last change that the stream sees is on the shard that keeps its history.
    source.collection(table).insert_one({"_id": 5})
    wait_until(lambda: clickhouse.count(table) == 6, "both rows")
    assert worker.stop() == 0

    second.stop()
    shutil.rmtree(second.directory)
    shutil.move(backup, second.directory)
    second.start()
    assert stream.report(*RUN, expect=1)["error"]["reason"] == "DatabaseRestored"
