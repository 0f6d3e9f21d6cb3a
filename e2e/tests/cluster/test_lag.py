"""The lag and the stall in a CdcStream's status and metrics."""

import re
import time

import pytest

from lab import create_orders


@pytest.mark.full_only
def test_lag_rises_while_blocked_stalled_and_suspended(namespace, operator, source, postgres_sink):
    orders = create_orders(source, rows=10)
    stream = namespace.stream(source, postgres_sink, [orders], retention={"probeInterval": "1h"})
    stream.start().wait_until_ready()

    def wait_for_no_lag():
        stream.wait_until_same()
        stream.wait_until(lambda: stream.status.get("lagSeconds") == 0, "a lag of 0")

    def update_and_wait_for_lag(note):
        start_time = time.monotonic()
        source.query(f"UPDATE {orders} SET note = '{note}' WHERE id = 1")
        stream.wait_until(lambda: stream.status["lagSeconds"] >= 12, "the lag to rise")
        return stream.status["lagSeconds"] - (time.monotonic() - start_time)

    wait_for_no_lag()
    with postgres_sink.connect() as connection, connection.transaction():
        connection.execute(f"LOCK {orders} IN SHARE MODE")
        assert update_and_wait_for_lag("blocked") < 5
        pattern = f'^tidemark_lag_seconds{{.*stream="{stream.name}".*}} (.+)$'
        assert float(re.search(pattern, operator.metrics(operator.leader()), re.MULTILINE)[1]) >= 5
    wait_for_no_lag()

    postgres_sink.query(f"ALTER TABLE {orders} ADD CONSTRAINT picky CHECK (md5(note) <> md5('poison'))")
    assert update_and_wait_for_lag("poison") < 5
    stream.wait_for_condition("Stalled", reason="RowRefused")
    stream.wait_until(lambda: stream.status["retention"]["reason"] == "StreamStalled", "a probe of the stall")
    assert "poison" not in str(stream.status)
    postgres_sink.query(f"ALTER TABLE {orders} DROP CONSTRAINT picky")
    wait_for_no_lag()
    stream.wait_until(lambda: stream.status["retention"]["level"] == "healthy", "a probe of the recovery")

    stream.suspend()
    update_and_wait_for_lag("suspended")
