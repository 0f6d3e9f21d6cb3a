"""A repair under steady writes, and a deletion that follows its policy at once."""

import re

import pytest

from lab import create_orders
from lab.steady_writer import SteadyWriter, build_order_steps

ROW_COUNT = 20_000


@pytest.mark.full_only
@pytest.mark.parametrize("parallelism", [1, 2])
def test_a_late_approval_completes_and_a_deletion_drops_the_slot(namespace, source, postgres_sink, parallelism):
    orders = create_orders(source, rows=ROW_COUNT)
    stream = namespace.stream(source, postgres_sink, [orders], parallelism=parallelism, resync={"headroomRows": 5})
    stream.start().wait_until_ready()
    with SteadyWriter(build_order_steps(source, orders, ROW_COUNT), 100) as writer:
        stream.lose_slot("SELECT")
        fixed_plan = stream.wait_for_plan()
        assert "boundsGrowth" not in fixed_plan.status

        stream.patch(suspend=False, resync={"headroomRows": None})
        message = stream.wait_for_event("ResyncPlanSuperseded")["message"]
        assert f"{fixed_plan.name} is superseded (HeadroomChanged)" in message
        plan = stream.wait_for_plan(after=fixed_plan)
        summary = plan.status["boundsSummary"]
        assert 100 * 3600 <= int(re.search(r"up to \d+ deletes, plus (\d+) an hour", summary)[1]) <= 400 * 3600
        assert summary in plan.condition("Ready")["message"]

        writer.wait_for_steps(1500)
        plan.approve()
        status = plan.wait_for_phase("Completed").status
        assert status["applied"]["deletes"] > status["bounds"]["maxDeletes"]
    stream.wait_until_ready().wait_until_same()

    # The API server takes no new finalizer once the deletion has begun.
    assert stream.get()["metadata"]["finalizers"]
    stream.patch(deletionPolicy="Delete")
    stream.delete()
    stream.wait_for_deletion()
    assert not source.query("SELECT 1 FROM pg_replication_slots WHERE slot_name = %s", [stream.slot])
