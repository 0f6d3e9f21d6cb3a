"""Servers that fail, and workers that freeze."""

import re
import time

import pytest

from conformance.journal import Journal
from conformance.saboteur import Saboteur
from lab import wait_until


def streaming(stream, **options):
    stream.catch_up()
    worker = stream.start(**options)
    wait_until(lambda: "streaming" in worker.output, "the reader")
    return worker


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.default_cases(destination="clickhouse", end="sink")
@pytest.mark.breaks_servers
@pytest.mark.parametrize("end", ["source", "sink"])
def test_one_worker_rides_out_a_crash_a_restart_and_a_hang(origin, destination, pipe, end):
    journal = Journal(origin)
    worker = streaming(pipe(journal.tables))
    server = (origin if end == "source" else destination).database.server
    for fail in (server.crash, server.stop):
        journal.write(20)
        fail()
        server.start()
        journal.write(20)
        journal.wait_for_delivery(destination)
    journal.write(20)
    with server.frozen():
        time.sleep(3)
    journal.write(20)
    journal.wait_for_delivery(destination)
    assert worker.stop() == 0


@pytest.mark.default_cases(end="sink")
@pytest.mark.breaks_servers
@pytest.mark.parametrize("end", ["source", "sink"])
def test_a_call_that_hangs_runs_out_of_time(origin, destination, pipe, end):
    journal = Journal(origin)
    stream = pipe(journal.tables)
    worker = streaming(stream, env={"TIDEMARK_TIME_LIMIT": "2s"})
    with (origin if end == "source" else destination).database.server.frozen():
        if end == "sink":
            journal.write(5)
        wait_until(lambda: "did not answer" in worker.output, "the time limit")
        check = stream.report("check", expect=2, env={"TIDEMARK_TIME_LIMIT": "1s"})
        assert (check["level"], check["reason"]) == ("unknown", "Timeout")
    journal.write(5)
    journal.wait_for_delivery(destination)
    assert worker.stop() == 0


@pytest.mark.sabotages
def test_a_commit_whose_reply_is_lost(origin, destination, pipe, cleanup):
    journal, link = Journal(origin), cleanup.enter_context(Saboteur(destination.database))
    worker = streaming(pipe(journal.tables), env={"TIDEMARK_SINK_URL": link.url})
    for skip in range(5):
        link.lose_reply(destination.commit_marker, skip)
        while not link.struck.wait(0.1):
            journal.write(1)
        journal.write(1)
        journal.wait_for_delivery(destination)
    assert worker.output.count("trying again") >= 5
    assert worker.stop() == 0


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.default_cases(destination="clickhouse", point=["before-write", "sink-midway"])
@pytest.mark.default_cases(destination="redis", point="before-write")
@pytest.mark.parametrize("point", ["before-write", "after-write", "sink-midway", "before-acknowledge"])
def test_a_frozen_worker_is_replaced_and_wakes_to_no_effect(origin, destination, pipe, tidemark_with_failpoints, point):
    journal = Journal(origin)
    stream = pipe(journal.tables, tidemark=tidemark_with_failpoints)
    stream.catch_up()
    journal.write(10)
    frozen = stream.start(env={"TIDEMARK_FAILPOINT": f"{point}:1:STOP"})
    frozen.wait_until_frozen()

    journal.write(10)
    successor = stream.start()
    journal.wait_for_delivery(destination, timeout=30)
    frozen.thaw()
    assert frozen.wait() == 2
    assert "Fenced" in frozen.output
    journal.write(10)
    journal.wait_for_delivery(destination)
    assert successor.stop() == 0


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.default_cases(destination="clickhouse", skip=1)
@pytest.mark.sabotages
@pytest.mark.parametrize("skip", range(3))
def test_a_dead_workers_write_that_arrives_late_has_no_effect(origin, destination, pipe, cleanup, skip):
    journal, link = Journal(origin), cleanup.enter_context(Saboteur(destination.database))
    stream = pipe(journal.tables)
    worker = streaming(stream, env={"TIDEMARK_SINK_URL": link.url})
    link.hold(destination.commit_marker, skip)
    while not link.struck.wait(0.1):
        journal.write(1)
    time.sleep(0.2)
    worker.kill()
    journal.write(10)
    stream.catch_up()
    link.release()
    time.sleep(1)
    journal.assert_delivered(destination)
    journal.write(2)
    stream.catch_up()
    journal.assert_delivered(destination)


@pytest.mark.default_cases(destination=["postgres", "clickhouse", "redis"])
def test_a_refused_row_stops_the_stream_until_its_table_is_held(origin, destination, pipe):
    picky, other = origin.create("picky", 10), origin.create("other", 10)
    stream = pipe([picky, other])
    stream.catch_up()
    committed = stream.report("check")["committedOffset"]
    key, as_key = origin.key
    destination.refuse(picky, 77, "poison", key)
    origin.commit([(picky, ("insert", row, "poison" if row == 77 else "fine")) for row in range(20, 300)])
    origin.commit([(other, ("insert", 20, "waits"))])

    refused = stream.command("run", "--until-caught-up", "--format", "json", expect=2)
    error = refused.json["error"]
    assert (error["reason"], error["key"]) == ("RowRefused", {key: as_key(77)})
    assert re.search(f"{picky}.*{destination.refusal}", error["message"])
    assert "poison" not in refused.stdout + refused.stderr
    assert "77" not in error["message"] + error["remedy"]
    destination.accept_all(picky)
    assert stream.report("check")["committedOffset"] == committed
    assert destination.count(picky) == 10 or not destination.writes_whole_batches

    stream.spec["tables"][0]["hold"] = True
    assert stream.report("run", "--until-caught-up")["waitingTables"] == [picky]
    origin.assert_equals(destination, other)
    assert stream.report("check")["heldTables"] == [picky]

    stream.spec["tables"][0]["hold"] = False
    assert stream.report("check", expect=1)["tablesWithGap"] == [picky]
    stream.catch_up(expect=1)
    assert [table["name"] for table in stream.resync()["tables"]] == [picky]
    stream.catch_up()
    origin.assert_equals(destination, picky, other)


def test_a_dropped_target_is_a_gap_for_that_table(origin, destination, pipe):
    journal = Journal(origin)
    stream = pipe(journal.tables)
    stream.catch_up()
    destination.drop(journal.tables[0])
    journal.write(5)
    assert stream.report("run", "--until-caught-up", expect=1)["error"]["reason"] == "TargetMissing"
    origin.assert_equals(destination, journal.tables[1])
    stream.resync()
    stream.catch_up()
    origin.assert_equals(destination, *journal.tables)
