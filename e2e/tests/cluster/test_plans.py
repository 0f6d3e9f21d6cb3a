"""Plans off the main path: written by a person, promoted by hand, deleted, outgrown and superseded."""

from contextlib import suppress

import pytest
from psycopg.errors import ObjectInUse

from lab import Application, create_orders
from lab.application import insert_orders_sql

BLOCKED = "SELECT count(*) FROM pg_locks WHERE NOT granted"


def drop_slot(stream):
    """Behind the back of a running worker, which reconnects."""
    end_reader = "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = %s"

    def is_dropped():
        with stream.source.connect() as connection, suppress(ObjectInUse):
            connection.execute(end_reader, [stream.slot])
            connection.execute("SELECT pg_drop_replication_slot(%s)", [stream.slot])
            return True
        return False

    stream.wait_until(is_dropped, "its slot to be dropped")


def edit_target(sink, table):
    """Four rows go missing, and one changes."""
    if sink.kind == "postgres":
        sink.query(f"DELETE FROM {table} WHERE id <= 4; UPDATE {table} SET note = 'drift' WHERE id = 50")
    else:
        # A mutation would be a gap, and not drift.
        state = f"{sink.default_target(table)}_cdc_state"
        for change, condition in (("1 AS _deleted", "id BETWEEN 1 AND 4"), ("'drift' AS note", "id = 50")):
            sink.query(f"INSERT INTO {state} SELECT * REPLACE ({change}) FROM {state} WHERE {condition}")


@pytest.mark.full_only
def test_a_persons_plan_repairs_only_its_tables_and_waits_for_promotion(namespace, source, sink):
    chosen, other, busy = (create_orders(source, f"public.{name}") for name in ("chosen", "other", "busy"))
    stream = namespace.stream(source, sink, [chosen, other, busy], resync={"promotion": "Manual"})
    stream.start().wait_until_ready()
    for table in (chosen, other):
        edit_target(sink, table)

    mistaken, plan = stream.write_plan("public.absent"), stream.write_plan(chosen)
    assert "public.absent" in mistaken.wait_for_phase("Failed").condition("Stalled")["message"]
    counts = plan.wait_for_phase("AwaitingApproval").status["counts"]
    assert counts == {"missingInTarget": 4, "extraInTarget": 0, "valueMismatch": 1}
    assert stream.condition("Ready")["status"] == "True"

    with Application(source, busy, pause=0.1):
        plan.approve()
        assert '"promote":true' in plan.wait_for_condition("Stalled", "True", "AwaitingPromotion")["message"]
    assert not stream.differences(chosen)
    source.query(f"DELETE FROM {chosen} WHERE id = 60; {insert_orders_sql(busy, 9001, 9001)}")
    stream.wait_until_same(busy)
    assert plan.status["phase"] == "AwaitingPromotion"
    assert stream.differences(chosen).counts == (0, 1, 0), "the table waits for its promotion"

    plan.wait_for_health("Suspended")
    plan.run_action("promote")
    plan.wait_for_phase("Completed")
    stream.wait_until_ready().wait_until_same(chosen, busy)
    assert stream.differences(other).counts == (4, 0, 1)


@pytest.mark.default_cases(sink="clickhouse")
def test_a_gap_that_the_worker_finds_outlives_its_plans(namespace, source, sink):
    orders = create_orders(source)
    stream = namespace.stream(source, sink, [orders], retention={"probeInterval": "1h"})
    stream.start().wait_until_ready()
    drop_slot(stream)
    source.query(f"UPDATE {orders} SET note = 'missed' WHERE id <= 10")
    waiting = stream.wait_for_plan()
    assert stream.status["gap"]["foundBy"] == "Worker"

    waiting.delete()
    executing = stream.wait_for_plan(after=waiting)
    used_digest = executing.status["digest"]
    # ClickHouse has no locks, so there the repair is held up earlier: a new slot waits for open transactions.
    locked = sink if sink.kind == "postgres" else source
    with locked.connect() as holder, holder.transaction():
        holder.execute(f"SELECT pg_current_xact_id(); LOCK {orders} IN SHARE MODE")
        executing.approve()
        executing.wait_until(lambda: locked.value(BLOCKED), "the repair to begin")
        executing.delete()
        executing.wait_until(lambda: not stream.children("pods", "execute"), "the repair to stop")
    executing.wait_for_deletion()
    assert stream.differences(orders).counts == (0, 0, 10)

    fresh = stream.wait_for_plan(after=executing)
    fresh.patch(approval={"digest": used_digest})
    fresh.wait_for_condition("Approved", "False", "DigestMismatch")
    fresh.approve()
    fresh.wait_for_phase("Completed")
    stream.wait_until_ready().wait_until_same()
    assert len(stream.plans()) == 1

    # As Git would apply it again.
    restored = stream.write_plan(approval={"digest": fresh.status["digest"]})
    restored.wait_for_condition("Approved", "False", "DigestMismatch")
    assert restored.status["phase"] == "AwaitingApproval"


@pytest.mark.full_only
def test_a_slot_that_someone_else_moved_is_a_gap_and_a_new_table_outdates_its_plan(namespace, source, postgres_sink):
    orders, refunds, added = (create_orders(source, f"public.{name}") for name in ("orders", "refunds", "added"))
    advanced, recreated = streams = [
        namespace.stream(source, postgres_sink, [table]).start() for table in (orders, refunds)
    ]
    for stream in streams:
        stream.wait_until_ready().patch(suspend=True)
    for stream in streams:
        stream.suspend()
    source.query(f"DELETE FROM {orders} WHERE id = 1; DELETE FROM {refunds} WHERE id = 1")
    source.query("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [advanced.slot])
    source.query("SELECT pg_drop_replication_slot(%s)", [recreated.slot])
    source.query("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [recreated.slot])
    for stream in streams:
        stream.patch(suspend=False)
    for stream in streams:
        plan = stream.wait_for_plan()
        assert stream.status["gap"]["reason"] == "SlotAhead"
        assert plan.status["counts"] == {"missingInTarget": 0, "extraInTarget": 1, "valueMismatch": 0}

    recreated.patch(tables=[{"name": refunds}, {"name": added}])
    plan.approve()
    plan.wait_for_phase("Superseded")
    assert recreated.differences(refunds).counts == (0, 1, 0)
    assert recreated.wait_for_plan(after=plan).status["tableCount"] == 2


@pytest.mark.full_only
def test_a_plan_shows_that_it_verifies(namespace, source, postgres_sink):
    orders = create_orders(source)
    stream = namespace.stream(source, postgres_sink, [orders]).start().wait_until_ready()
    # One kind of difference, so that the repair is one piece and has read the source before it writes.
    postgres_sink.query(f"DELETE FROM {orders} WHERE id <= 5")
    plan = stream.write_plan().wait_for_phase("AwaitingApproval")

    with source.connect() as reads, reads.transaction():
        with postgres_sink.connect() as writes, writes.transaction():
            writes.execute(f"LOCK {orders} IN SHARE MODE")
            plan.approve()
            plan.wait_until(lambda: postgres_sink.value(BLOCKED), "the repair to begin")
            assert plan.status["phase"] == "Executing"
            for resource in (plan, stream):
                resource.wait_for_health("Progressing")
            reads.execute(f"SET LOCAL lock_timeout = '1min'; LOCK {orders}")
        plan.wait_for_phase("Verifying")
        assert stream.condition("OffsetPromotion")["status"] == "False"
    assert plan.wait_for_phase("Completed").status["applied"]["upserts"] == 5


@pytest.mark.full_only
def test_a_target_with_rows_needs_a_plan_which_stops_at_its_bounds(namespace, source, sink, make_stream):
    orders = create_orders(source, rows=0)
    source.query(insert_orders_sql(orders, 101, 103))
    earlier = make_stream(source, sink, [orders])
    earlier.catch_up()
    earlier.command("cleanup", "--yes")
    source.query(f"DELETE FROM {orders}; {insert_orders_sql(orders, 1, 10)}")

    stream = namespace.stream(source, sink, [orders], resync={"headroomRows": 5}).start()
    outgrown = stream.wait_for_plan()
    assert stream.status["gap"]["reason"] == "TargetNotEmpty"
    assert stream.differences(orders).counts == (10, 3, 0)
    assert outgrown.status["counts"] == {"missingInTarget": 10, "extraInTarget": 3, "valueMismatch": 0}
    assert outgrown.status["bounds"] == {"maxUpserts": 15, "maxDeletes": 8}

    stream.suspend()
    source.query(insert_orders_sql(orders, 11, 50))
    outgrown.approve()
    assert outgrown.wait_for_phase("Superseded").condition("Ready")["reason"] == "BoundsExceeded"
    assert sink.value(f"SELECT count(*) FROM {sink.default_target(orders)} WHERE id <= 50") <= 15

    plan = stream.wait_for_plan(after=outgrown)
    plan.approve()
    plan.wait_for_phase("Completed")
    stream.wait_for_condition("Ready", "False", "Suspended")
    source.query(f"DELETE FROM {orders} WHERE id = 1")
    stream.patch(suspend=False)
    stream.wait_until_ready().wait_until_same()


@pytest.mark.full_only
def test_a_held_table_shows_as_stale_and_rejoins_through_a_plan(namespace, source, postgres_sink):
    orders, held = create_orders(source), create_orders(source, "public.refunds")
    stream = namespace.stream(source, postgres_sink, [orders, held]).start().wait_until_ready()

    stream.patch(tables=[{"name": orders}, {"name": held, "hold": True}])
    assert f"stale: {held}" in stream.wait_for_condition("Ready", "True", "StreamingSomeTables")["message"]
    assert stream.status["heldTables"] == [held]
    source.query(f"DELETE FROM {held} WHERE id <= 2; DELETE FROM {orders} WHERE id <= 2")
    stream.wait_until_same(orders)
    assert stream.differences(held).counts == (0, 2, 0)
    assert not stream.plans()

    stream.patch(tables=[{"name": orders}, {"name": held, "hold": False}])
    plan = stream.wait_for_plan()
    assert plan.status["tables"] == [{"name": held, "missingInTarget": 0, "extraInTarget": 2, "valueMismatch": 0}]
    assert "heldTables" not in stream.status
    source.query(f"DELETE FROM {orders} WHERE id = 3")
    stream.wait_until_same(orders)
    plan.approve()
    stream.wait_for_condition("Ready", "True", "Streaming")
    stream.wait_until_same()


@pytest.mark.full_only
def test_a_corrected_secret_supersedes_the_plan(namespace, source, private_postgres, clickhouse_sink):
    impostor = private_postgres.create_database(source.name)
    orders = create_orders(source)
    create_orders(impostor, rows=3)
    stream = namespace.stream(source, clickhouse_sink, [orders], retention={"probeInterval": "5s"})
    stream.start().wait_until_ready()

    stream.connect(source=impostor)
    plan = stream.wait_for_plan()
    assert plan.status["counts"]["extraInTarget"] == 97
    source.query(f"DELETE FROM {orders} WHERE id = 1")
    stream.connect()
    assert plan.wait_for_phase("Superseded").condition("Ready")["reason"] == "GapClosed"
    plan.approve()
    plan.wait_for_condition("Approved", "False", "PlanEnded")
    stream.wait_until_ready().wait_until_same()
    assert not stream.children("jobs", "execute")
