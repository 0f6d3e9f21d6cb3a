"""The story of test_story.py from MongoDB and MySQL: the log is gone when a suspended stream resumes."""

import pytest

from conformance.clickhouse import ClickHouseSink
from conformance.mongodb import LookupSource
from conformance.mysql import MySqlSource
from lab.mongodb import KEPT_HOURS, MongoDb
from lab.mysql import MySql

pytestmark = pytest.mark.full_only

ROW_VALUE = "a-private-remark"


@pytest.mark.parametrize(
    ("fixture", "kept_hours", "lose_history"),
    [(LookupSource, KEPT_HOURS, MongoDb.lose_history), (MySqlSource, 30 * 24, MySql.purge)],
    ids=["mongodb", "mysql"],
)
def test_a_stream_recovers_from_a_lost_log(
    namespace, operator, clickhouse_sink, cleanup, fixture, kept_hours, lose_history
):
    server = cleanup.enter_context(fixture.server_class())
    origin, sink = fixture(server.create_database()), ClickHouseSink(clickhouse_sink)
    table = origin.create("orders", 200)
    stream = namespace.stream(origin.database, clickhouse_sink, [table], retention={"probeInterval": "10s"}).start()
    stream.wait_until_ready()
    stream.wait_until(lambda: stream.status.get("retention", {}).get("level") == "healthy", "a probe")
    assert stream.status["retention"]["timeToLossSeconds"] > (kept_hours - 1) * 3600

    stream.suspend()
    origin.commit([(table, it) for it in (("insert", 201, ROW_VALUE), ("update", 1, ROW_VALUE), ("delete", 2, None))])
    lose_history(server)
    stream.patch(suspend=False)
    stream.wait_for_condition("HistoryRetained", "False", "GapDetected")
    plan = stream.wait_for_plan()
    assert plan.status["tables"] == [{"name": table, "missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 1}]

    plan.approve()
    plan.wait_for_phase("Completed")
    origin.commit([(table, ("insert", 202, "after the resync"))])
    stream.wait_until(lambda: sink.count(table) == 201, "the stream to go on")
    origin.assert_equals(sink, table)
    stream.wait_for_condition("HistoryRetained")

    visible = namespace.everything_visible() + operator.everything_visible()
    assert ROW_VALUE not in visible
    assert server.password not in visible
