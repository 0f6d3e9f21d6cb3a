"""A sharded cluster, with a collection that is split by `region` and not by `_id`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from conformance.mongodb import LookupSource, PostImageSource
from lab import wait_until
from lab.mongodb import ShardedMongoDb

pytestmark = pytest.mark.full_only

RUN = ("run", "--until-caught-up")
ORDERS = "shop.orders"
WEST, EAST = 1, 20


@pytest.fixture
def router(cleanup):
    return cleanup.enter_context(ShardedMongoDb())


def split_by_region(router, fixture=LookupSource):
    source, admin = fixture(router.create_database("shop")), router.client.admin
    admin.command("enableSharding", "shop", primaryShard=router.shards[0].set_name)
    source.database.create("orders", *({"_id": key, "region": WEST} for key in range(20)))
    source.collection(ORDERS).create_index("region")
    admin.command("shardCollection", ORDERS, key={"region": 1})
    admin.command("balancerStop")
    admin.command("split", ORDERS, middle={"region": 10})
    move(router, EAST, router.shards[1])
    return source


def move(router, region, shard):
    router.client.admin.command("moveChunk", ORDERS, find={"region": region}, to=shard.set_name)


@pytest.mark.parametrize("fixture", [LookupSource, PostImageSource])
def test_a_document_that_changes_its_shard_stays_one_row(router, clickhouse, started, fixture):
    source = split_by_region(router, fixture)
    stream, orders, stop = started(source, ORDERS), source.collection(ORDERS), threading.Event()

    def hurry_the_clock():
        """Its delete then comes after the other shard's insert."""
        while not stop.is_set():
            router.shards[0].client.admin.command("appendOplogNote", data={"busy": True})

    with ThreadPoolExecutor(1) as thread, orders.watch() as changes:
        thread.submit(hurry_the_clock)
        try:
            for key in range(20):
                orders.update_one({"_id": key, "region": WEST}, {"$set": {"region": EAST}})
        finally:
            stop.set()
        assert "insert" in [next(changes)["operationType"] for _ in range(40)][::2]
    stream.catch_up()
    source.assert_equals(clickhouse, ORDERS)


def test_chunks_move_to_a_new_shard_unseen(router, clickhouse, started):
    source = split_by_region(router)
    stream, orders = started(source, ORDERS), source.collection(ORDERS)
    orders.update_many({}, {"$set": {"step": 1}})
    move(router, WEST, router.add_shard())
    orders.delete_one({"_id": 0, "region": WEST})
    stream.catch_up()
    operations = clickhouse.database.query("SELECT _op, count() FROM orders_cdc GROUP BY _op")
    assert dict(operations) == {"snapshot": 20, "update": 19, "delete": 1}
    source.assert_equals(clickhouse, ORDERS)
    stream.command("compare")
    assert stream.report("check")["level"] == "healthy"


def test_two_documents_with_one_id_stop_the_stream_until_one_goes(router, clickhouse, started):
    source = split_by_region(router)
    stream, orders = started(source, ORDERS), source.collection(ORDERS)
    orders.insert_one({"_id": 7, "region": EAST})
    for command in (RUN, ["compare"]):
        error = stream.report(*command, expect=2)["error"]
        assert (error["reason"], error["key"]) == ("DuplicateKey", {"_id": "7"})
    orders.delete_one({"_id": 7, "region": EAST})
    stream.catch_up()
    source.assert_equals(clickhouse, ORDERS)


def test_a_login_that_the_shards_lack_streams_and_finds_a_gap_with_no_forecast(router, started):
    source = split_by_region(router)
    source.database.user = "reader"
    router.create_user("reader", "clusterMonitor", {"role": "read", "db": "shop"})
    stream = started(source, ORDERS)
    assert [finding["reason"] for finding in stream.report("preflight")["findings"]] == ["OplogUnseen"]
    check = stream.report("check", expect=2)
    assert (check["reason"], check["timeToLossSeconds"], check["minAvailableOffset"]) == ("OplogUnseen", None, None)
    assert check["committedOffset"]

    router.lose_history()
    stream.catch_up(expect=1)
    assert stream.report("check", expect=1)["level"] == "gap_detected"
    stream.resync()
    for shard in router.shards:
        shard.create_user("reader", "clusterMonitor")
    assert stream.report("check")["level"] == "healthy"
    router.config.lose_history()
    assert stream.report("check", expect=1)["reason"] == "OffsetBelowFloor"


def test_a_shard_that_is_restored_alone_is_a_gap(router, clickhouse, started):
    source = split_by_region(router)
    stream, orders, east = started(source, ORDERS), source.collection(ORDERS), router.shards[1]
    with east.rewound():
        orders.insert_one({"_id": 98, "region": EAST})
        # The last change that the stream sees is on the shard that keeps its history.
        orders.insert_one({"_id": 99, "region": WEST})
        stream.catch_up()
    assert stream.report(*RUN, expect=1)["error"]["reason"] == "DatabaseRestored"
    assert stream.resync()["totals"] == {"missingInTarget": 0, "extraInTarget": 1, "valueMismatch": 0}
    stream.catch_up()
    source.assert_equals(clickhouse, ORDERS)


def test_a_resharded_collection_is_a_gap(router, clickhouse, started):
    source = split_by_region(router)
    stream = started(source, ORDERS)
    router.config.client.admin.command("setParameter", reshardingMinimumOperationDurationMillis=0)
    router.client.admin.command("reshardCollection", ORDERS, key={"_id": "hashed"}, numInitialChunks=2)
    source.collection(ORDERS).delete_one({"_id": 0})
    assert stream.report(*RUN, expect=1)["error"]["reason"] == "TableReplaced"
    assert stream.resync()["totals"] == {"missingInTarget": 0, "extraInTarget": 1, "valueMismatch": 0}
    stream.catch_up()
    source.assert_equals(clickhouse, ORDERS)


def test_a_shard_that_left_with_unread_changes_is_a_gap(router, clickhouse, started):
    source = split_by_region(router)
    stream, leaving = started(source, ORDERS), router.shards[1]
    source.collection(ORDERS).insert_one({"_id": 99, "region": EAST})
    move(router, EAST, router.shards[0])
    router.client.admin.command("balancerStart")
    wait_until(
        lambda: router.client.admin.command("removeShard", leaving.set_name)["state"] == "completed",
        "the shard to drain",
        timeout=120,
        interval=1,
    )
    stream.catch_up(expect=1)
    assert stream.resync()["totals"]["missingInTarget"] == 1
    stream.catch_up()
    source.assert_equals(clickhouse, ORDERS)
