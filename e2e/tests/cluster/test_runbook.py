"""The runbook in a cluster: a repair in stages, and a loss that a person accepts."""

import pytest

from lab import create_orders
from lab.application import insert_orders_sql


def test_a_repair_is_staged_throttled_and_suspended_while_it_runs(namespace, source, postgres_sink):
    orders, other = create_orders(source, rows=1000), create_orders(source, "public.refunds")
    stream = namespace.stream(source, postgres_sink, [orders, other]).start().wait_until_ready()
    postgres_sink.query(f"DELETE FROM {orders}; CREATE VIEW paid AS SELECT * FROM {orders} WHERE paid")

    def missing():
        return stream.differences(orders).counts[0]

    too_many, plan = (stream.write_plan(orders, maxRows=rows, maxActions=30, promote=True) for rows in (999, 1000))
    assert too_many.wait_for_phase("Failed").condition("Stalled")["reason"] == "TooManyRows"
    status = plan.wait_for_phase("AwaitingApproval").status
    assert status["bounds"] == {"maxUpserts": 1000, "maxDeletes": 0}
    assert status["views"] == [f"public.paid reads {orders}, and follows what it reads"]

    plan.approve()
    assert "970 are left" in plan.wait_for_condition("Stalled", "True", "StageComplete")["message"]
    assert (plan.columns()["PHASE"], plan.columns()["LEFT"], missing()) == ("Executing", "970", 970)

    plan.patch(maxActions=None, maxRowsPerSecond=2)
    plan.wait_until(lambda: missing() < 970, "the repair to go on")
    plan.patch(suspend=True)
    plan.wait_for_condition("Ready", "False", "Suspended")
    source.query(f"DELETE FROM {other} WHERE id = 1")
    stream.wait_until_same(other)
    assert 700 < missing() < 970
    assert not stream.children("jobs", "promote")

    plan.patch(suspend=False, maxRowsPerSecond=None)
    assert plan.wait_for_phase("Completed").status["applied"]["upserts"] == 1000, "no change of limits wasted a row"
    stream.wait_until_same()


@pytest.mark.full_only
def test_an_accepted_loss_shows_until_a_compare_is_clean(namespace, source, clickhouse_sink, make_stream):
    orders = create_orders(source)
    spec = {"streamId": "lossy", "retention": {"probeInterval": "10s"}}
    stream = namespace.stream(source, clickhouse_sink, [orders], **spec).start().wait_until_ready()
    stream.suspend()
    source.query(f"SELECT pg_drop_replication_slot('{stream.slot}')")
    source.query(insert_orders_sql(orders, 101, 103))
    stream.patch(suspend=False)
    proposed, plan = stream.wait_for_plan(), stream.write_plan(acceptLoss=True)
    assert "accepts that loss" in plan.wait_for_condition("Stalled", "True", "AwaitingApproval")["message"]

    plan.approve()
    assert plan.wait_for_phase("Completed").status["applied"]["upserts"] == 0
    proposed.wait_for_phase("Superseded")
    assert stream.wait_for_event("LossAccepted")["type"] == "Warning"
    assert plan.status["digest"] in stream.wait_for_condition("Ready", "True", "StreamingWithLoss")["message"]
    assert stream.columns()["STATE"] == "StreamingWithLoss"
    assert stream.differences(orders).counts == (3, 0, 0)

    source.query(f"UPDATE {orders} SET note = 'written again' WHERE id > 100")
    stream.wait_until_same()
    make_stream(source, clickhouse_sink, [orders], name=stream.name, **spec).command("compare")
    stream.wait_for_condition("Ready", "True", "Streaming")
    assert "acceptedLoss" not in stream.status
