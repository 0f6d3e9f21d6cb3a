"""Stream, lose history, approve a resync and recover, while an application keeps writing."""

import re

import pytest

from lab import Application, create_orders

ROW_VALUE = "a-private-remark"


@pytest.mark.default_cases(sink="clickhouse")
def test_a_stream_recovers_from_a_lost_slot(namespace, operator, source, sink):
    busy = [create_orders(source, table, rows=2000) for table in ("public.orders", "public.returns")]
    quiet = create_orders(source, "public.archive", rows=100)
    stream = namespace.stream(source, sink, [*busy, quiet], retention={"probeInterval": "10s"}).start()

    with Application(source, *busy, pause=0.1) as application:
        stream.wait_until_ready()
        application.wait_for(10)
    stream.wait_until_same()
    columns = stream.columns()
    assert (columns["STATE"], columns["RETENTION"]) == ("Streaming", "healthy")
    assert re.fullmatch(r"\d+s", columns["LAG"])
    assert columns["TIME-TO-LOSS"] == "unlimited"

    with Application(source, *busy, pause=0.1) as application:
        plan = lose_history(stream, quiet)
        untouched = [stream.differences(quiet).counts, stream.status["committedOffset"]]
        plan.patch(approval={"digest": "0123456789abcdef"})
        plan.wait_for_condition("Approved", "False", "DigestMismatch")
        assert plan.wait_for_event("DigestMismatch")["type"] == "Warning"

        stream.patch(suspend=False)
        stream.wait_until(lambda: "invalidated" in worker_log(stream), "the worker to stop at the gap")
        assert [stream.differences(quiet).counts, stream.status["committedOffset"]] == untouched
        assert not stream.children("jobs", "execute")

        assert plan.name in stream.wait_for_health("Degraded")
        plan.wait_for_health("Suspended")
        plan.run_action("approve")
        applied = plan.wait_for_phase("Completed").status["applied"]
        stream.wait_until_ready()
        application.wait_for(10)
    stream.wait_until_same()

    assert 7 + 3 <= applied["upserts"] < 2000, "only the rows that differ"
    assert applied["deletes"] >= 5
    assert [it["metadata"]["name"] for it in stream.plans()] == [plan.name]
    assert stream.condition("OffsetPromotion")["status"] == stream.condition("HistoryRetained")["status"] == "True"
    assert "resyncPlan" not in stream.status
    stream.wait_for_health("Healthy")

    visible = namespace.everything_visible() + operator.everything_visible()
    assert "GapDetected" in visible
    for secret in (ROW_VALUE, source.password, sink.server.password):
        assert secret not in visible


def worker_log(stream):
    return stream.namespace.run("logs", f"deployment/{stream.name}-cdc-worker").stdout


def lose_history(stream, quiet):
    """Returns the plan that the operator makes."""
    stream.suspend()
    stream.source.query(
        f"INSERT INTO {quiet} SELECT id + 100, customer_id, status, amount, paid, '{ROW_VALUE}', updated_at"
        f" FROM {quiet} WHERE id <= 7;"
        f"DELETE FROM {quiet} WHERE id BETWEEN 11 AND 15;"
        f"UPDATE {quiet} SET note = '{ROW_VALUE}' WHERE id BETWEEN 21 AND 23"
    )
    stream.source.server.lose_slot(stream.slot)

    stream.wait_for_condition("HistoryRetained", "False", "GapDetected")
    assert stream.status["gap"]["foundBy"] == "Probe"
    assert stream.condition("OffsetPromotion")["status"] == "False"
    assert stream.status["probe"]["job"].startswith(stream.name)
    assert stream.children("jobs", "probe")

    plan = stream.wait_for_plan()
    assert plan.name in stream.wait_for_event("GapDetected")["message"]
    status, columns = plan.status, plan.columns()
    stream.wait_until(lambda: status["digest"] in stream.condition("Stalled")["message"], "the command to approve")
    assert {"name": quiet, "missingInTarget": 7, "extraInTarget": 5, "valueMismatch": 3} in status["tables"]
    assert (columns["PHASE"], columns["DIGEST"]) == ("AwaitingApproval", status["digest"])
    shown = [int(columns[title]) for title in ("MISSING", "STALE", "CHANGED")]
    assert shown == [status["counts"][kind] for kind in ("missingInTarget", "extraInTarget", "valueMismatch")]
    assert int(columns["MAX-DELETES"]) == shown[1] + 1000
    assert stream.columns()["RETENTION"] == "gap_detected"
    return plan
