"""A plan's bounds follow the source's write rate: steady writes never void an approval, and a burst does."""

import json
import re
import signal

import pytest

from lab import assert_same, create_orders, differences
from lab.application import insert_orders_sql
from lab.steady_writer import SteadyWriter, build_order_steps

ORDERS = "public.orders"
DEFAULT_WINDOW = {"TIDEMARK_SAMPLE_WINDOW": None}
EIGHT_HOURS_LATER = {"TIDEMARK_CLOCK_OFFSET": "8h"}


@pytest.fixture
def create_gapped_stream(source, postgres_sink, make_stream, tidemark_with_failpoints):
    def create(row_count, **spec):
        table = create_orders(source, rows=row_count)
        stream = make_stream(source, postgres_sink, [table], tidemark=tidemark_with_failpoints, **spec)
        stream.catch_up()
        source.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
        return stream

    return create


def execute_plan(stream, plan, *flags, expect=0, env=None):
    approval = ("--plan", stream.plan_file, "--approve", plan["digest"])
    return stream.report("resync", "execute", *approval, *flags, expect=expect, env=env)


def assert_recovers(stream):
    stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    assert_same(stream.source, stream.sink, ORDERS)


def assert_stops_before_writing(stream, plan, env=None):
    execution = execute_plan(stream, plan, expect=1, env=env)
    assert (execution["applied"], execution["stopped"]["reason"]) == (0, "BoundsExceeded")
    return execution


@pytest.mark.default_cases(rows_per_second=900)
@pytest.mark.parametrize(
    ("rows_per_second", "row_count", "parallelism"),
    [(900, 5000, 1), (110, 20_000, 1), (5000, 100_000, 1), (5000, 100_000, 3), (5000, 200, 1)],
)
def test_a_late_approval_completes_under_steady_writes_in_stages_and_after_a_kill(
    create_gapped_stream, source, rows_per_second, row_count, parallelism
):
    stream = create_gapped_stream(row_count, parallelism=parallelism)
    with SteadyWriter(build_order_steps(source, ORDERS, row_count), rows_per_second / 3) as writer:
        writer.wait_for_steps(1)
        plan = stream.report("resync", "plan", env=DEFAULT_WINDOW)
        writer.wait_for_steps(1100)
        execute_plan(stream, plan, "--max-actions", "100", expect=1)
        approval = ("--plan", stream.plan_file, "--approve", plan["digest"])
        kill = {"TIDEMARK_FAILPOINT": "after-write:1:KILL"}
        stream.command("resync", "execute", *approval, expect=-signal.SIGKILL, env=kill)
        execution = execute_plan(stream, plan)
    assert_recovers(stream)

    assert execution["upserts"] + execution["deletes"] > min(sum(plan["totals"].values()) + 2000, row_count)
    if row_count > 200:
        assert 0.5 < plan["writeRate"]["deletesPerHour"] / (rows_per_second / 3 * 3600) < 2
    words = f"up to {plan['bounds']['maxDeletes']} deletes, plus {plan['boundsGrowth']['deletesPerHour']} an hour"
    assert words in plan["boundsSummary"]
    assert words in stream.plan_file.with_suffix(".md").read_text()


def test_a_rate_that_the_sample_misses_completes_eight_hours_later_and_the_digest_binds_the_growth(
    create_gapped_stream, source
):
    stream = create_gapped_stream(3000)
    plan = stream.report("resync", "plan", env={"TIDEMARK_SAMPLE_WINDOW": "0s"})
    # One step every 10 s for eight hours.
    build_order_steps(source, ORDERS, 3000)(1, 2880)

    for edit in ({"deletesPerHour": 10**9}, {"since": "2020-01-01T00:00:00Z"}):
        stream.plan_file.write_text(json.dumps(plan | {"boundsGrowth": plan["boundsGrowth"] | edit}))
        assert execute_plan(stream, plan, expect=2)["error"]["reason"] == "PlanOutdated"
    stream.plan_file.write_text(json.dumps(plan))
    assert execute_plan(stream, plan, env=EIGHT_HOURS_LATER)["deletes"] == 2880
    assert_recovers(stream)


@pytest.mark.full_only
def test_eight_hours_of_a_measured_rate_complete(create_gapped_stream, source):
    stream = create_gapped_stream(1000)

    def insert_rows(first, last):
        source.query(insert_orders_sql(ORDERS, 1000 + first, 1000 + last))

    with SteadyWriter(insert_rows, 5) as writer:
        plan = stream.report("resync", "plan", env=DEFAULT_WINDOW)
    insert_rows(writer.step_count + 1, writer.step_count + 5 * 8 * 3600)
    assert execute_plan(stream, plan, env=EIGHT_HOURS_LATER)["upserts"] >= 5 * 8 * 3600
    assert_recovers(stream)


def test_a_mass_delete_under_load_stops_the_repair_and_the_next_plan_completes(create_gapped_stream, source):
    stream = create_gapped_stream(8000)
    with SteadyWriter(build_order_steps(source, ORDERS, 8000), 10):
        plan = stream.report("resync", "plan", env={"TIDEMARK_SAMPLE_WINDOW": "1s"})
        source.query(f"DELETE FROM {ORDERS} WHERE id BETWEEN 1000 AND 7000")
        assert "mass update or delete" in assert_stops_before_writing(stream, plan)["stopped"]["remedy"]
        assert stream.sink.value(f"SELECT count(*) FROM {ORDERS}") == 8000
        execute_plan(stream, stream.report("resync", "plan"))
    assert_recovers(stream)


def test_a_long_gap_without_deletes_stops_a_mass_delete_eight_hours_later(create_gapped_stream, source):
    stream = create_gapped_stream(3000)
    source.query(insert_orders_sql(ORDERS, 3001, 5000))
    plan = stream.report("resync", "plan", env={"TIDEMARK_CLOCK_OFFSET": "2h"})
    assert 990 <= plan["writeRate"]["upsertsPerHour"] <= 1000
    source.query(f"DELETE FROM {ORDERS} WHERE id <= 1500")
    assert_stops_before_writing(stream, plan, env={"TIDEMARK_CLOCK_OFFSET": "10h"})


def test_max_rows_and_an_explicit_headroom_hold_eight_hours_later(create_gapped_stream, source):
    stream = create_gapped_stream(10)
    plan = stream.report("resync", "plan", "--max-rows", "2200")
    assert plan["boundsSummary"].endswith("never more than 2200 rows in all")
    source.query(insert_orders_sql(ORDERS, 11, 2211))
    assert sum(assert_stops_before_writing(stream, plan, env=EIGHT_HOURS_LATER)["bounds"].values()) == 2200

    stream.spec["resync"] = {"headroomRows": 1000}
    plan = stream.report("resync", "plan", env=DEFAULT_WINDOW)
    assert (plan["boundsGrowth"], plan["boundsSummary"]) == (None, "at most 3201 upserts and 1000 deletes")
    source.query(insert_orders_sql(ORDERS, 3000, 4000))
    remedy = assert_stops_before_writing(stream, plan, env=EIGHT_HOURS_LATER)["stopped"]["remedy"]
    assert differences(source, stream.sink, ORDERS).counts == (3202, 0, 0)

    del stream.spec["resync"][re.search(r"remove spec\.resync\.(\w+)", remedy)[1]]
    plan = stream.report("resync", "plan")
    source.query(insert_orders_sql(ORDERS, 5000, 6000))
    execute_plan(stream, plan, env=EIGHT_HOURS_LATER)
    assert_recovers(stream)
