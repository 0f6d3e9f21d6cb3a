"""Nothing is repaired without approval of that plan, and never beyond its bounds."""

import json

import pytest

from lab import assert_same, create_orders, differences
from lab.application import insert_orders_sql

ORDERS, REFUNDS = "public.orders", "public.refunds"


@pytest.fixture
def gapped(source, sink, make_stream):
    """A stream whose slot is gone, with 30 rows to repair."""
    stream = make_stream(source, sink, [create_orders(source), create_orders(source, REFUNDS)])
    stream.catch_up()
    source.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    source.query(f"{insert_orders_sql(ORDERS, 101, 110)}; DELETE FROM {ORDERS} WHERE id <= 10")
    source.query(f"UPDATE {REFUNDS} SET note = 'missed' WHERE id <= 10")
    return stream


@pytest.fixture
def drifted(source, sink, make_stream):
    """A stream with no gap, whose targets someone has edited."""
    stream = make_stream(source, sink, [create_orders(source), create_orders(source, REFUNDS)])
    stream.catch_up()
    for table in (ORDERS, REFUNDS):
        if sink.kind == "postgres":
            sink.query(f"DELETE FROM {table} WHERE id <= 4")
        else:
            # A DELETE is a mutation, which is a gap and not drift.
            state = f"{sink.default_target(table)}_cdc_state"
            sink.query(f"INSERT INTO {state} SELECT * REPLACE (1 AS _deleted) FROM {state} WHERE id BETWEEN 1 AND 4")
    return stream


def execute(stream, digest, *flags, expect=0):
    return stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", digest, *flags, expect=expect)


def refusal(stream, digest):
    """The reason why the digest did nothing."""
    slots = "SELECT slot_name, confirmed_flush_lsn FROM pg_replication_slots WHERE database = current_database()"
    before = differences(stream.source, stream.sink, ORDERS), stream.source.query(slots)
    reason = execute(stream, digest, expect=2)["error"]["reason"]
    assert (differences(stream.source, stream.sink, ORDERS), stream.source.query(slots)) == before
    return reason


def test_a_wrong_digest_or_an_edited_plan_does_nothing(gapped):
    earlier = gapped.report("resync", "plan")["digest"]
    plan = gapped.report("resync", "plan")
    assert refusal(gapped, earlier) == "WrongDigest"
    for edit in ({"bounds": {"maxUpserts": 10**9, "maxDeletes": 10**9}}, {"tables": plan["tables"][:1]}):
        gapped.plan_file.write_text(json.dumps(plan | edit))
        assert refusal(gapped, plan["digest"]) == "PlanOutdated"


def test_a_used_or_outdated_digest_does_nothing(gapped, source):
    rival = gapped.report("resync", "plan")
    used = gapped.resync()
    source.query("SELECT pg_drop_replication_slot(%s)", [gapped.slot])
    source.query(f"DELETE FROM {ORDERS} WHERE id = 50")
    assert refusal(gapped, used["digest"]) == "DigestSpent"
    gapped.command("resync", "promote", "--plan", gapped.plan_file, expect=2)
    gapped.plan_file.write_text(json.dumps(rival))
    assert refusal(gapped, rival["digest"]) == "PlanOutdated"


@pytest.mark.parametrize("excess", [insert_orders_sql(ORDERS, 1000, 1020), f"DELETE FROM {ORDERS} WHERE id <= 31"])
def test_an_execution_stops_at_its_bounds(gapped, source, sink, excess):
    gapped.spec["resync"] = {"headroomRows": 20}
    plan = gapped.report("resync", "plan")
    source.query(excess)
    before = differences(source, sink, ORDERS)
    execution = execute(gapped, plan["digest"], expect=1)
    assert (execution["applied"], execution["stopped"]["reason"]) == (0, "BoundsExceeded")
    assert differences(source, sink, ORDERS) == before
    assert refusal(gapped, plan["digest"]) == "DigestSpent"
    gapped.catch_up(expect=1)

    gapped.resync()
    gapped.catch_up()
    assert_same(source, sink, ORDERS, REFUNDS)


def test_a_stage_is_never_promoted_as_if_whole(gapped, source, sink):
    assert gapped.report("resync", "plan", "--max-rows", "29", expect=2)["error"]["reason"] == "TooManyRows"
    plan = gapped.report("resync", "plan", "--max-rows", "40")
    assert sum(plan["bounds"].values()) == 40
    first = execute(gapped, plan["digest"], "--max-actions", "12", expect=1)
    assert (first["applied"], first["remaining"], first["verified"]) == (12, 18, False)
    gapped.command("resync", "promote", "--plan", gapped.plan_file, expect=2)
    second = execute(gapped, plan["digest"])
    assert (second["applied"], second["anchor"]) == (18, first["anchor"])
    assert_same(source, sink, ORDERS, REFUNDS)


def test_a_lost_anchor_is_not_promoted(gapped, source):
    plan = gapped.report("resync", "plan")
    execute(gapped, plan["digest"])
    source.query(f"DELETE FROM {ORDERS} WHERE id = 50")
    source.query("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [gapped.slot])
    assert gapped.report("resync", "promote", "--plan", gapped.plan_file, expect=1)["error"]["reason"] == "AnchorLost"
    assert gapped.report("check", expect=1)["level"] == "gap_detected"


def test_a_broken_log_takes_a_plan_for_every_table(gapped):
    assert gapped.report("resync", "plan", "--table", ORDERS, expect=2)["error"]["reason"] == "PlanTooNarrow"


def test_a_plan_for_one_table_leaves_the_others_alone(drifted, source, sink):
    plan = drifted.report("resync", "plan", "--table", "refunds")
    assert ([table["name"] for table in plan["tables"]], plan["replacesSlot"]) == ([REFUNDS], None)
    source.query(f"UPDATE {ORDERS} SET note = 'before the anchor' WHERE id = 20")
    assert execute(drifted, plan["digest"])["applied"] == 4

    source.query(f"UPDATE {ORDERS} SET note = 'a' WHERE id = 21; UPDATE {REFUNDS} SET note = 'b' WHERE id = 21")
    assert "ResyncInProgress" in drifted.catch_up(expect=1).stderr
    assert differences(source, sink, ORDERS).counts == (4, 0, 0)
    assert differences(source, sink, REFUNDS).counts == (0, 0, 1)

    drifted.command("resync", "promote", "--plan", drifted.plan_file)
    drifted.catch_up()
    assert_same(source, sink, REFUNDS)
    assert differences(source, sink, ORDERS).counts == (4, 0, 0)


def test_a_cancelled_drift_plan_lets_the_stream_go_on(drifted, source, sink):
    source.query(f"UPDATE {ORDERS} SET note = 'first' WHERE id = 20")
    plan = drifted.report("resync", "plan", "--table", ORDERS)
    execute(drifted, plan["digest"])
    source.query(f"UPDATE {ORDERS} SET note = 'second' WHERE id = 20")
    drifted.command("resync", "cancel", "--plan", drifted.plan_file)
    drifted.catch_up()
    assert_same(source, sink, ORDERS)
    assert refusal(drifted, plan["digest"]) == "DigestSpent"


def test_a_cancelled_plan_leaves_a_changed_target_to_be_compared(source, postgres_sink, make_stream):
    stream = make_stream(source, postgres_sink, [create_orders(source)])
    stream.catch_up()
    for flags, expected in (((), 0), (("--max-actions", "5"), 1)):
        postgres_sink.query(f"TRUNCATE {ORDERS}")
        execute(stream, stream.report("resync", "plan")["digest"], *flags, expect=expected)
        stream.command("resync", "cancel", "--plan", stream.plan_file)
        assert ("TargetChanged" in stream.catch_up(expect=expected).stderr) == bool(expected)


def test_a_cancelled_gap_plan_leaves_the_gap(gapped):
    execute(gapped, gapped.report("resync", "plan")["digest"], "--max-actions", "5", expect=1)
    gapped.command("resync", "cancel", "--plan", gapped.plan_file)
    assert gapped.report("check", expect=1)["reason"] == "SlotMissing"
    gapped.catch_up(expect=1)
    assert sum(gapped.resync()["totals"].values()) == 25


def test_a_repair_that_the_target_undoes_is_not_verified(source, postgres_sink, make_stream):
    stream = make_stream(source, postgres_sink, [create_orders(source)])
    stream.catch_up()
    postgres_sink.query(f"""
        CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN UPDATE {ORDERS} SET note = 'x' WHERE id = NEW.id; RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER meddle AFTER UPDATE ON {ORDERS} INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.note IS DISTINCT FROM 'x') EXECUTE FUNCTION meddle();
        ALTER TABLE {ORDERS} ENABLE ALWAYS TRIGGER meddle;
        UPDATE {ORDERS} SET paid = NOT paid WHERE id = 1""")
    execution = execute(stream, stream.report("resync", "plan")["digest"], expect=1)
    assert (execution["remaining"], execution["stopped"]["reason"]) == (1, "VerificationFailed")
    stream.command("resync", "promote", "--plan", stream.plan_file, expect=2)
