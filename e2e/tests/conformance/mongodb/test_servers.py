"""What takes servers of its own: restores, elections, TLS, expiry and an older release."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile

import pytest
from pymongo import WriteConcern

from conformance.journal import Journal
from conformance.mongodb import LookupSource, PostImageSource
from lab import wait_until
from lab.mongodb import MongoDb
from lab.server import CERTIFIED_HOSTS
from lab.tools import OLDEST_MONGODB

RUN = ("run", "--until-caught-up")


@pytest.fixture
def private(cleanup):
    """`private(*flags)` is a source on a new server."""

    def start(*flags, fixture=LookupSource, **options):
        return fixture(cleanup.enter_context(MongoDb(*flags, **options)).create_database("shop"))

    return start


@pytest.mark.full_only
def test_another_replica_set_is_a_gap_until_the_first_is_back(private, started):
    first, second = private(), private()
    stream = started(first, first.create("orders", 5))
    second.create("orders")
    elsewhere = {"TIDEMARK_SOURCE_URL": second.database.url}
    assert stream.report(*RUN, expect=1, env=elsewhere)["error"]["reason"] == "SourceChanged"
    plan = stream.report("resync", "plan", env=elsewhere)
    assert plan["totals"] == {"missingInTarget": 0, "extraInTarget": 5, "valueMismatch": 0}
    stream.catch_up()


def test_a_restored_server_is_a_gap_though_it_would_resume(private, clickhouse, started):
    source = private()
    table, server = source.create("orders", 5), source.database.server
    stream = started(source, table)
    with server.rewound():
        source.commit([(table, ("insert", 6, "streamed, then lost"))])
        stream.catch_up()
    source.commit([(table, ("insert", 7, "after the restore"))])
    assert stream.report(*RUN, expect=1)["error"]["reason"] == "DatabaseRestored"
    assert stream.resync()["totals"] == {"missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 0}
    stream.catch_up()
    source.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_a_worker_follows_an_election_and_takes_only_what_a_majority_has(private, clickhouse, started, cleanup):
    source = private()
    first, journal = source.database.server, Journal(source)
    second = cleanup.enter_context(MongoDb(joins=first))
    stream = started(source, *journal.tables)
    worker = stream.start()
    journal.write(10)

    second.client.admin.command("fsync", lock=True)
    unsafe = source.database.handle.get_collection("orders", write_concern=WriteConcern(w=1))
    unsafe.insert_one({"_id": 0, "note": "on one member"})
    assert stream.report("check")["level"] == "healthy"
    assert ("0",) not in clickhouse.database.texts("orders", "_id")
    second.client.admin.command("fsyncUnlock")
    wait_until(lambda: ("0",) in clickhouse.database.texts("orders", "_id"), "the commit")

    first.client.admin.command("replSetStepDown", 600)
    wait_until(lambda: second.is_primary, "the election")
    second.client.shop.orders.delete_one({"_id": 0})
    wait_until(lambda: ("0",) not in clickhouse.database.texts("orders", "_id"), "the new primary's write")
    assert worker.stop() == 0
    assert [entry[0] for entry in clickhouse.log("shop.orders", "_id") if entry[1] == 0] == ["insert", "delete"]
    source.assert_equals(clickhouse, *journal.tables)
    direct = {"TIDEMARK_SOURCE_URL": f"{source.database.url}&directConnection=true"}
    assert stream.report("check", expect=2, env=direct)["reason"] == "SourceIsStandby"


@pytest.mark.full_only
def test_post_images_are_a_window_of_their_own(private, clickhouse, started):
    source = private("--setParameter=expiredChangeStreamPreImageRemovalJobSleepSecs=1", fixture=PostImageSource)
    table, client = source.create("orders", 5), source.database.server.client
    stream = started(source, table)

    def expire_after(seconds):
        options = {"preAndPostImages": {"expireAfterSeconds": seconds}}
        client.admin.command("setClusterParameter", {"changeStreamOptions": options})

    expire_after(3600)
    check = stream.report("check")
    assert (check["level"], check["timeToLossSeconds"] // 600) in (("at_risk", 5), ("at_risk", 6))
    assert "changeStreamOptions" in check["nextStep"]

    source.commit([(table, ("update", 1, "new"))])
    expire_after(1)
    wait_until(lambda: not client.config["system.preimages"].find_one(), "the image to expire")
    assert stream.report(*RUN, expect=1)["error"]["reason"] == "PostImageMissing"
    stream.resync()
    stream.catch_up()
    source.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_the_forecast_divides_the_oplogs_room_by_the_write_rate(private, started):
    source = private()
    stream, server = started(source, source.create("orders")), source.database.server
    server.client.admin.command("replSetResizeOplog", size=1000.0, minRetentionHours=0)
    assert stream.report("check", "--sample=1s")["level"] == "healthy"
    with stream.start("check", "--sample=3s", "--output-dir", stream.directory) as probe:
        while probe.is_running:
            server.client.admin.command("appendOplogNote", data={"filler": "." * 20_000})
    check = json.loads((stream.directory / "cdc_retention_check.json").read_text())
    assert check["level"] == "at_risk"
    room = 1000 * 2**20 - check["retainedBytes"]
    assert check["timeToLossSeconds"] == pytest.approx(room / check["peakBytesPerSecond"], abs=1)
    assert 0.3 < check["peakBytesPerSecond"] * 3 / check["retainedBytes"] < 1.01


@pytest.mark.full_only
def test_a_transaction_that_began_before_the_oldest_entry_is_a_gap(private, started):
    source = private("--setParameter=enableTestCommands=1")
    table, server = source.create("orders"), source.database.server
    stream = started(source, table)
    # A shard does this for a transaction over several shards.
    server.client.admin.command("grantRolesToUser", "root", roles=["__system"])
    with server.client.start_session() as session:
        session.start_transaction()
        source.collection(table).insert_one({"_id": 1}, session=session)
        prepared = server.client.admin.command("prepareTransaction", session=session)["prepareTimestamp"]
        source.insert_many(source.create("busy"), 1, 40, note_bytes=100_000)
        stream.catch_up()
        server.client.admin.command("commitTransaction", commitTimestamp=prepared, session=session)
    server.trim_oplog(past=prepared)
    assert stream.report(*RUN, expect=1)["error"]["reason"] == "HistoryIncomplete"
    assert stream.report("check", expect=1)["reason"] == "HistoryIncomplete"


@pytest.mark.full_only
def test_a_repair_is_verified_while_documents_are_updated_and_deleted(private, clickhouse, started):
    source = private()
    table = source.create("jobs", 20_000)
    stream, jobs, stop = (
        started(source, table, resync={"headroomRows": 50_000}),
        source.collection(table),
        threading.Event(),
    )

    def work():
        for job in takewhile(lambda _: not stop.is_set(), count(1)):
            jobs.update_one({"_id": job + 30}, {"$set": {"note": "taken"}})
            jobs.delete_one({"_id": job})

    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        try:
            stream.resync()
        finally:
            stop.set()
        working.result()
    stream.catch_up()
    source.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_tls_with_a_private_authority_and_a_client_certificate(private, clickhouse, stream_of, authority, tmp_path):
    own, client, joined = (
        authority.issue("server", *CERTIFIED_HOSTS),
        authority.issue("client"),
        tmp_path / "server.pem",
    )
    joined.write_text(own.cert.read_text() + own.key.read_text())
    source = private("--tlsMode=allowTLS", f"--tlsCertificateKeyFile={joined}", f"--tlsCAFile={authority.ca}")
    table = source.create("orders", 3)
    stream = stream_of(source, table)
    stream.env["TIDEMARK_SOURCE_URL"] += "&tls=true&serverSelectionTimeoutMS=2000"
    assert stream.report(*RUN, expect=2)["error"]["reason"] == "TlsFailed"
    stream.env["TIDEMARK_SOURCE_TLS_CA"] = authority.ca
    stream.catch_up(expect=2)
    stream.catch_up(env={"TIDEMARK_SOURCE_TLS_CERT": client.cert, "TIDEMARK_SOURCE_TLS_KEY": client.key})
    source.assert_equals(clickhouse, table)


@pytest.mark.full_only
@pytest.mark.parametrize("fixture", [LookupSource, PostImageSource])
def test_the_oldest_release(private, clickhouse, started, fixture):
    journal = Journal(private(fixture=fixture, version=OLDEST_MONGODB))
    stream = started(journal.source, *journal.tables)
    journal.write(20)
    stream.catch_up()
    journal.assert_delivered(clickhouse)
    assert stream.report("check", "--sample=1s")["peakBytesPerSecond"] is not None
    journal.source.lose_history(stream)
    stream.catch_up(expect=1)
