"""Floors, gaps, and what only looks like one."""

import json
import time

import pytest

from lab import wait_until
from lab.sqlserver import text

CAUGHT_UP = ("run", "--until-caught-up")


def verdict(stream, expect=0, **options):
    check = stream.report("check", expect=expect, **options)
    return check["level"], check["reason"]


def assert_gap_for_one_table(source, sink, stream, lost, kept, reason):
    check = stream.report("check", expect=1)
    assert (check["level"], check["reason"], check["tablesWithGap"]) == ("gap_detected", reason, [lost])
    source.commit([(kept, ("insert", 900, "goes on"))])
    stream.catch_up(expect=1)
    source.assert_equals(sink, kept)
    assert [table["name"] for table in stream.resync()["tables"]] == [lost]
    stream.catch_up()
    source.assert_equals(sink, lost, kept)


@pytest.mark.standin
def test_empty_polls_keep_a_quiet_table_ahead_of_cleanup(either, clickhouse, started):
    quiet = either.create("quiet", 3)
    stream = started(either, clickhouse, quiet)
    before = stream.report("check")["committedOffset"]
    for _ in range(3):
        either.database.tick()
    stream.catch_up()
    either.database.query(either.database.clean_up_sql(quiet))
    check = stream.report("check")
    assert check["level"] == "healthy"
    assert before != check["committedOffset"] == check["minAvailableOffset"] == check["highWatermark"]

    either.database.tick()
    either.database.query(either.database.clean_up_sql(quiet))
    assert verdict(stream, expect=1) == ("gap_detected", "OffsetBelowFloor")


def test_the_forecast_follows_the_retention(tracking, cdc, clickhouse, started):
    check = started(tracking, clickhouse, tracking.create("orders", 1)).report("check")
    assert check["timeToLossSeconds"] == pytest.approx(2 * 86_400, abs=120)

    stream = started(cdc, clickhouse, cdc.create("returns", 1))
    assert stream.report("check")["timeToLossSeconds"] == pytest.approx(3 * 86_400, abs=120)
    cdc.database.query("EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 60")
    server = cdc.database.server
    as_owner = {"TIDEMARK_SOURCE_USERNAME": server.user, "TIDEMARK_SOURCE_PASSWORD": server.password}
    assert stream.report("check", env=as_owner)["timeToLossSeconds"] == pytest.approx(3600, abs=120)
    stream.spec["source"]["sqlserver"]["cdcRetention"] = "2h"
    assert verdict(stream) == ("at_risk", "RetentionBelowBudget")


def test_a_capture_instance_that_matches_nothing_is_unknown(cdc, clickhouse, started):
    stream = started(cdc, clickhouse, cdc.create("orders", 3))
    stream.spec["tables"][0]["captureInstance"] = "dbo_ordres"
    assert verdict(stream, expect=2) == ("unknown", "CaptureOff")
    assert "dbo_ordres" in stream.catch_up(expect=2).stderr
    stream.spec["tables"][0]["captureInstance"] = "dbo_orders"
    assert verdict(stream)[0] == "healthy"


def test_a_right_that_is_taken_away_is_unknown(tracking, clickhouse, started):
    source = tracking.database
    stream = started(tracking, clickhouse, tracking.create("orders", 3))
    # First the floor is NULL, and then the catalog hides the table.
    for right in ("VIEW CHANGE TRACKING ON SCHEMA::dbo", "SELECT ON SCHEMA::dbo", "VIEW DEFINITION"):
        source.query(f"REVOKE {right} FROM {source.user}")
        assert verdict(stream, expect=2) == ("unknown", "PermissionDenied")


def test_a_dropped_table_is_a_gap(either, clickhouse, started):
    stream = started(either, clickhouse, either.create("orders", 3))
    either.database.query("DROP TABLE dbo.orders")
    assert verdict(stream, expect=1) == ("gap_detected", "TableMissing")


def test_a_truncate_is_a_gap_for_its_table_alone(tracking, clickhouse, started):
    """With no commit since tracking began, so that the truncate alone must show."""
    kept, lost = tracking.create("kept", 5), tracking.create("Lost", 5)
    stream = started(tracking, clickhouse, kept, lost)
    tracking.database.query(f"TRUNCATE TABLE {lost}")
    assert_gap_for_one_table(tracking, clickhouse, stream, lost, kept, "TableReplaced")
    assert [table["name"] for table in stream.report("resync", "plan", "--table", lost)["tables"]] == [lost]


def test_a_running_worker_meets_a_truncate(tracking, clickhouse, started):
    table = tracking.create("orders", 5)
    worker = started(tracking, clickhouse, table).start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    tracking.database.query(f"TRUNCATE TABLE {table}; INSERT INTO {table} VALUES (9, N'after')")
    assert worker.wait() == 1
    assert clickhouse.count(table) == 5


def test_a_replaced_capture_instance_is_a_gap_for_its_table_alone(cdc, clickhouse, started):
    kept, lost = cdc.create("kept", 5), cdc.create("lost", 5)
    stream = started(cdc, clickhouse, kept, lost)
    cdc.commit([(lost, ("delete", 1, None))])
    cdc.database.disable("lost")
    assert verdict(stream, expect=2) == ("unknown", "CaptureOff")
    cdc.database.enable("lost")
    assert_gap_for_one_table(cdc, clickhouse, stream, lost, kept, "OffsetBelowFloor")


@pytest.mark.full_only
def test_a_guard_tells_a_table_that_joins_the_capture_from_one_whose_capture_restarts(cdc, postgres_sink, make_stream):
    def stand_at_the_end():
        cdc.commit([(first, ("insert", 1 + len(guard.spec["tables"]), "read"))])
        end = make_stream(cdc.database, postgres_sink, [first]).report("check", expect=2)["highWatermark"]
        postgres_sink.query("UPDATE offsets SET it = %s", [end])
        guard.guard(postgres_sink.url, query={"sql": "SELECT it FROM offsets"})

    postgres_sink.query("CREATE TABLE offsets AS SELECT '' AS it")
    first = cdc.create("first", 1)
    guard = make_stream(cdc.database, postgres_sink, [first])
    stand_at_the_end()
    assert guard.verdict()["level"] == "healthy"
    guard.spec["tables"].append({"name": cdc.create("second", 1)})
    assert guard.verdict()["level"] == "healthy"
    stand_at_the_end()
    assert guard.verdict()["level"] == "healthy"
    cdc.commit([(guard.spec["tables"][1]["name"], ("delete", 1, None))])
    cdc.database.disable("second")
    cdc.database.enable("second")
    assert guard.verdict(expect=1)["reason"] == "OffsetBelowFloor"


def test_a_loss_is_reviewed_from_an_export_and_then_accepted(cdc, clickhouse, started):
    table = cdc.create("Orders", 2)
    stream = started(cdc, clickhouse, table)
    cdc.commit([(table, ("insert", 3, "lost"))])
    cdc.lose_history(stream)
    stream.catch_up(expect=1)
    export = stream.directory / "rows.json"
    rows = cdc.database.query(f"SELECT id, note FROM {table}")
    export.write_text(json.dumps([{"id": row, "note": note} for row, note in rows]))
    reviewed = stream.report("resync", "plan", "--rows-json", export, env={"TIDEMARK_SOURCE_URL": None})
    assert reviewed["totals"] == {"missingInTarget": 1, "extraInTarget": 0, "valueMismatch": 0}

    plan = stream.report("resync", "plan", "--accept-loss")
    stream.command("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    stream.command("resync", "promote", "--plan", stream.plan_file)
    cdc.commit([(table, ("insert", 4, "streams again"))])
    stream.catch_up()
    assert clickhouse.database.query("SELECT id FROM Orders ORDER BY id") == [(1,), (2,), (4,)]
    assert stream.report("check")["acceptedLosses"][0]["tables"] == [table]


def test_a_restore_is_a_gap_even_once_the_source_is_past_the_offset(either, clickhouse, started):
    table = either.create("orders", 5)
    stream = started(either, clickhouse, table)
    either.database.back_up()
    either.commit([(table, ("insert", 6, "lost in the restore"))])
    stream.catch_up()
    committed = stream.report("check")["committedOffset"]
    either.database.restore()
    for row in range(10, 15):
        either.commit([(table, ("insert", row, "after the restore"))])

    assert verdict(stream, expect=1) == ("gap_detected", "DatabaseRestored")
    stream.catch_up(expect=1)
    assert stream.report("check", expect=1)["committedOffset"] == committed
    assert stream.resync()["totals"] == {"missingInTarget": 5, "extraInTarget": 1, "valueMismatch": 0}
    either.commit([(table, ("update", 1, "streams again"))])
    stream.catch_up()
    either.assert_equals(clickhouse, table)


def test_another_database_with_the_same_tables_is_a_gap(tracking, connect, clickhouse, started):
    stream, other = started(tracking, clickhouse, tracking.create("orders", 5)), connect(type(tracking))
    other.create("orders")
    assert verdict(stream, expect=1, env={"TIDEMARK_SOURCE_URL": other.database.url}) == (
        "gap_detected",
        "SourceChanged",
    )


@pytest.mark.standin
def test_a_cleanup_during_a_snapshot_is_not_seen(tracking, clickhouse, started):
    table = tracking.create("orders", 5)
    stream = started(tracking, clickhouse, table)
    tracking.commit([(table, ("delete", 1, None))])
    tracking.database.query(f"EXEC standin.before_changes_are_read @sql = {text(tracking.database.clean_up_sql())}")
    stream.catch_up()
    tracking.assert_equals(clickhouse, table)
    check = stream.report("check")
    assert check["minAvailableOffset"] == check["committedOffset"]


@pytest.mark.standin
def test_a_cleanup_between_the_proof_and_the_read_is_a_gap(cdc, clickhouse, started):
    table = cdc.create("orders", 5)
    stream = started(cdc, clickhouse, table)
    committed = stream.report("check")["committedOffset"]
    cdc.commit([(table, ("delete", 1, None))])
    cdc.database.tick()
    cdc.database.query(f"EXEC standin.before_changes_are_read @sql = {text(cdc.database.clean_up_sql(table))}")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "OffsetBelowFloor"
    assert stream.report("check", expect=1)["committedOffset"] == committed


def test_a_stopped_capture_job_is_neither_a_gap_nor_caught_up(cdc, clickhouse, started):
    table, impatient = cdc.create("orders", 5), {"TIDEMARK_TIME_LIMIT": "2s"}
    stream = started(cdc, clickhouse, table)
    cdc.database.job("stop")
    time.sleep(2.1)
    cdc.commit([(table, ("insert", 6, "waits in the log"))])
    assert verdict(stream, env=impatient) == ("at_risk", "CaptureStalled")
    workers = [stream.start(*command, env=impatient) for command in (["run"], CAUGHT_UP)]
    wait_until(lambda: all("CaptureStalled" in worker.output for worker in workers), "the workers to say so")
    workers[0].stop()
    assert (workers[1].is_running, clickhouse.count(table)) == (True, 5)

    cdc.database.job("start")
    assert workers[1].wait() == 0
    cdc.assert_equals(clickhouse, table)


def test_catching_up_waits_for_the_capture_job(cdc, clickhouse, started):
    table = cdc.create("orders", 5)
    stream = started(cdc, clickhouse, table)
    cdc.database.query("EXEC sys.sp_cdc_change_job @job_type = N'capture', @pollinginterval = 2")
    cdc.database.tick()
    cdc.commit([(table, ("insert", 6, "not captured yet"))])
    stream.catch_up()
    assert clickhouse.count(table) == 6
