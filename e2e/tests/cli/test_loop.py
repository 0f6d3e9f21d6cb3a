"""Stream, lose history, approve a resync, recover."""

import json

import pytest

from lab import Application, assert_same, create_orders, differences, wait_until
from lab.application import insert_orders_sql


def counts(report, table):
    (found,) = (entry for entry in report["tables"] if entry["name"] == table)
    return found["missingInTarget"], found["extraInTarget"], found["valueMismatch"]


def drift(source, table):
    """Five rows to insert, three to delete and two to change."""
    source.query(insert_orders_sql(table, 100001, 100005))
    source.query(f"DELETE FROM {table} WHERE id <= 3; UPDATE {table} SET note = 'drifted' WHERE id IN (10, 11)")


def test_copies_then_streams(source, sink, make_stream):
    tables = [create_orders(source, rows=3000), create_orders(source, "public.refunds", rows=0)]
    stream = make_stream(source, sink, tables)
    assert stream.report("check", expect=2)["reason"] == "NotStarted"
    assert stream.report("run", "--until-caught-up")["rowsCopied"] == 3000
    assert_same(source, sink, *tables)

    worker = stream.start()
    with Application(source, *tables, pause=0.002) as application:
        application.wait_for(200)
    wait_until(lambda: not any(differences(source, sink, table) for table in tables), "the changes")
    assert worker.stop() == 0
    assert stream.report("check")["level"] == "healthy"
    assert stream.report("compare")["equal"]


def test_a_first_copy_under_writes_converges(source, sink, make_stream):
    orders = create_orders(source, rows=20000)
    stream = make_stream(source, sink, [orders])
    with Application(source, orders, pause=0.001):
        stream.catch_up()
    stream.catch_up()
    assert_same(source, sink, orders)


def test_recovers_from_a_lost_slot(private_postgres, sink, make_stream):
    source = private_postgres.create_database()
    orders, refunds = create_orders(source, rows=1000), create_orders(source, "public.refunds")
    stream = make_stream(source, sink, [orders, refunds])
    stream.catch_up()
    committed = stream.report("check")["committedOffset"]
    drift(source, orders)
    private_postgres.lose_slot(stream.slot)

    check = stream.report("check", expect=1)
    assert (check["level"], check["reason"], check["committedOffset"]) == ("gap_detected", "SlotLost", committed)
    assert "SlotLost" in stream.catch_up(expect=1).stderr
    assert counts(stream.report("compare", expect=1), orders) == (5, 3, 2)

    before = differences(source, sink, orders)
    plan = stream.report("resync", "plan")
    assert (counts(plan, orders), counts(plan, refunds)) == ((5, 3, 2), (0, 0, 0))
    assert plan["bounds"] == {"maxUpserts": 1007, "maxDeletes": 1003}
    assert plan["replacesSlot"] == stream.slot
    actions = json.loads((stream.directory / "cdc_resync_actions.json").read_text())["actions"]
    assert sorted(action["key"]["id"] for action in actions if action["action"] == "delete") == [1, 2, 3]
    assert differences(source, sink, orders) == before
    assert source.query("SELECT wal_status FROM pg_replication_slots") == [("lost",)]
    stream.command("resync", "promote", "--plan", stream.plan_file, expect=2)

    execution = stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    assert (execution["verified"], execution["committed"], execution["applied"]) == (True, False, 10)
    assert_same(source, sink, orders, refunds)
    assert stream.report("check", expect=1)["committedOffset"] == committed
    stream.catch_up(expect=1)

    entry = stream.report("resync", "promote", "--plan", stream.plan_file)
    assert (entry["lostFrom"], entry["lostTo"]) == (committed, execution["anchor"])
    assert stream.report("check")["committedOffset"] == execution["anchor"]
    source.query(f"UPDATE {orders} SET note = 'after' WHERE id IN (10, 12)")
    stream.catch_up()
    assert_same(source, sink, orders, refunds)
    for name in ("retention_check", "compare", "resync_plan", "resync_execution"):
        assert (stream.directory / f"cdc_{name}.md").read_text().startswith("# ")


def test_recovers_while_the_application_writes(private_postgres, sink, make_stream):
    source = private_postgres.create_database()
    orders = create_orders(source, rows=5000)
    stream = make_stream(source, sink, [orders])
    stream.catch_up()
    with Application(source, orders, pause=0.005) as application:
        private_postgres.lose_slot(stream.slot)
        application.wait_for(50)
        stream.resync()
        application.wait_for(50)
        stream.catch_up()
    stream.catch_up()
    assert_same(source, sink, orders)


def drop_slot(source, slot):
    source.query("SELECT pg_drop_replication_slot(%s)", [slot])


def recreate_slot(source, slot):
    drop_slot(source, slot)
    source.query("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])


def advance_slot(source, slot):
    source.query("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [slot])


@pytest.mark.parametrize(
    ("meddle", "reason"), [(drop_slot, "SlotMissing"), (recreate_slot, "SlotAhead"), (advance_slot, "SlotAhead")]
)
def test_every_slot_gap_is_found(source, sink, make_stream, meddle, reason):
    orders = create_orders(source)
    stream = make_stream(source, sink, [orders])
    stream.catch_up()
    drift(source, orders)
    meddle(source, stream.slot)
    source.query(f"DELETE FROM {orders} WHERE id = 50")

    assert stream.report("check", expect=1)["reason"] == reason
    assert stream.report("run", "--until-caught-up", expect=1)["error"]["reason"] == reason
    assert counts(stream.report("compare", expect=1), orders) == (5, 4, 2)
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, orders)


def test_a_running_worker_stops_when_its_slot_is_lost(private_postgres, sink, make_stream):
    source = private_postgres.create_database()
    stream = make_stream(source, sink, [create_orders(source)])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    private_postgres.lose_slot(stream.slot)
    assert worker.wait() == 1
    assert "SlotLost" in worker.output


def test_the_reader_proves_continuity_itself(source, sink, make_stream, tidemark_with_failpoints):
    """The slot moves after the worker has looked at it, and before it reads."""
    orders = create_orders(source)
    stream = make_stream(source, sink, [orders], tidemark=tidemark_with_failpoints)
    stream.catch_up()
    worker = stream.start(env={"TIDEMARK_FAILPOINT": "before-read:1:STOP"})
    worker.wait_until_frozen()
    drift(source, orders)
    advance_slot(source, stream.slot)
    source.query(f"DELETE FROM {orders} WHERE id = 50")
    worker.thaw()
    assert worker.wait() == 1
    assert counts(stream.report("compare", expect=1), orders) == (5, 4, 2)


@pytest.mark.default_cases(sink="postgres")
@pytest.mark.parametrize("elsewhere", ["server", "database"])
def test_another_source_is_a_gap_until_corrected_or_resynced(
    source, sink, make_stream, start_postgres, cleanup, elsewhere
):
    orders = create_orders(source)
    other = cleanup.enter_context((start_postgres() if elsewhere == "server" else source.server).create_database())
    create_orders(other, rows=0)
    stream = make_stream(source, sink, [orders])
    stream.catch_up()
    wrong = {"TIDEMARK_SOURCE_URL": other.url}
    assert stream.report("check", expect=1, env=wrong)["reason"] == "SourceChanged"
    stream.catch_up(expect=1, env=wrong)
    plan = stream.report("resync", "plan", env=wrong)
    assert counts(plan, orders) == (0, 100, 0)
    assert "delete every row" in plan["warnings"][0]

    drift(source, orders)
    stream.catch_up()
    assert_same(source, sink, orders)
    refused = stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"], expect=2)
    assert refused["error"]["reason"] == "PlanOutdated"

    stream.env.update(wrong)
    other.query(insert_orders_sql(orders, 90, 120))
    stream.resync()
    other.query(f"UPDATE {orders} SET note = 'moved'")
    stream.catch_up()
    assert_same(other, sink, orders)


@pytest.mark.default_cases(sink="postgres")
def test_a_target_with_rows_needs_a_plan(source, sink, make_stream):
    orders = create_orders(source)
    first = make_stream(source, sink, [orders])
    first.catch_up()
    first.command("cleanup", "--yes")
    drift(source, orders)

    second = make_stream(source, sink, [orders])
    assert second.report("run", "--until-caught-up", expect=1)["error"]["reason"] == "TargetNotEmpty"
    assert second.report("check", expect=1)["reason"] == "TargetNotEmpty"
    assert source.query("SELECT FROM pg_replication_slots WHERE database = current_database()") == []
    assert counts(second.resync(), orders) == (5, 3, 2)
    source.query(f"UPDATE {orders} SET note = 'after'")
    second.catch_up()
    assert_same(source, sink, orders)
