"""The story of test_story.py from SQL Server: one table loses its history while the other streams on."""

import pytest

from conformance.clickhouse import ClickHouseSink
from conformance.sqlserver import CdcSource, ChangeTrackingSource
from lab.sqlserver import StandIn
from lab.sqlserver_oracle import differences

pytestmark = pytest.mark.full_only

ROW_VALUE = "a-private-remark"


@pytest.mark.parametrize("fixture", [CdcSource, ChangeTrackingSource])
def test_a_table_recovers_from_lost_history(namespace, operator, clickhouse_sink, cleanup, fixture):
    origin, sink = fixture(cleanup.enter_context(StandIn()).create_database()), ClickHouseSink(clickhouse_sink)
    source, kept, lost = origin.database, origin.create("orders", 200), origin.create("returns", 100)
    stream = namespace.stream(source, clickhouse_sink, [kept, lost], retention={"probeInterval": "10s"}).start()
    stream.wait_until_ready()
    stream.wait_until(lambda: stream.status.get("retention", {}).get("level") == "healthy", "a probe")
    assert 86_400 < stream.status["retention"]["timeToLossSeconds"] <= 3 * 86_400

    stream.suspend()
    origin.commit([(lost, ("insert", 101, ROW_VALUE)), (lost, ("update", 1, ROW_VALUE)), (lost, ("delete", 2, None))])
    source.lose_history(lost)
    stream.patch(suspend=False)
    stream.wait_for_condition("HistoryRetained", "False", "GapDetected")
    plan = stream.wait_for_plan()
    assert plan.status["tables"] == [{"name": lost, "missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 1}]
    origin.commit([(kept, ("insert", 201, ROW_VALUE))])
    stream.wait_until(lambda: sink.count(kept) == 201, "the other table to stream on")
    assert differences(source, clickhouse_sink, lost).counts == (1, 1, 1)

    plan.approve()
    applied = plan.wait_for_phase("Completed").status["applied"]
    assert (applied["upserts"], applied["deletes"]) == (2, 1)
    origin.commit([(lost, ("insert", 102, "after the resync"))])
    stream.wait_until(lambda: sink.count(lost) == 101, "the repaired table to stream again")
    origin.assert_equals(sink, kept, lost)
    stream.wait_for_condition("HistoryRetained")

    visible = namespace.everything_visible() + operator.everything_visible()
    assert ROW_VALUE not in visible
    assert source.password not in visible
