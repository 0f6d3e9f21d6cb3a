"""The story of test_story.py into Redis, whose checkpoint is then lost."""

import pytest

from lab import create_orders
from lab.redis import Redis

pytestmark = pytest.mark.full_only

ROW_VALUE = "a-private-remark"


def test_a_stream_into_redis_recovers_from_a_lost_checkpoint(namespace, operator, source, cleanup):
    orders, sink = create_orders(source, rows=200), cleanup.enter_context(Redis()).create_database()
    stream = namespace.stream(source, sink, [orders], retention={"probeInterval": "10s"}).start()
    stream.wait_until_ready()
    stream.wait_until_same()
    moved = '{"spec": {"sink": {"redis": {"prefix": "other:"}}}}'
    assert "is immutable" in namespace.run("patch", stream.path, "--type=merge", "--patch", moved).stderr

    stream.suspend()
    source.query(f"UPDATE {orders} SET note = '{ROW_VALUE}' WHERE id = 1; DELETE FROM {orders} WHERE id = 2")
    sink.call("DEL", "_tidemark")
    stream.patch(suspend=False)
    stream.wait_for_condition("HistoryRetained", "False", "GapDetected")
    plan = stream.wait_for_plan()
    assert plan.status["tables"] == [{"name": orders, "missingInTarget": 0, "extraInTarget": 1, "valueMismatch": 1}]
    assert stream.differences(orders).counts == (0, 1, 1)

    plan.approve()
    plan.wait_for_phase("Completed")
    source.query(f"UPDATE {orders} SET note = NULL WHERE id = 3")
    stream.wait_until_same()
    stream.wait_for_condition("HistoryRetained")

    visible = namespace.everything_visible() + operator.everything_visible()
    assert ROW_VALUE not in visible
    assert sink.password not in visible
