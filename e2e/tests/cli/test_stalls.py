"""Errors that a retry cannot cure end the worker, outages do not, and `check` names both."""

import pytest

from lab import assert_same, create_orders, wait_until
from lab.server import unique_name

# Failures count as a stall after a quarter of this.
SHORT_TIMEOUT = {"TIDEMARK_TIME_LIMIT": "12s"}


def fail_writes(sink, table, sqlstate):
    """Makes the sink raise `sqlstate` for the row with id 1 of `table`."""
    sink.query(
        f"""CREATE OR REPLACE FUNCTION fail(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            IF id = 1 THEN RAISE 'injected fault' USING ERRCODE = '{sqlstate}'; END IF; RETURN true; END $$;
        ALTER TABLE {table} ADD CONSTRAINT fault CHECK (fail(id)) NOT VALID"""
    )


@pytest.fixture
def stream(source, postgres_sink, make_stream):
    stream = make_stream(source, postgres_sink, [create_orders(source, rows=10)])
    stream.catch_up()
    return stream


@pytest.mark.parametrize("remedy", ["fix", pytest.param("resync", marks=pytest.mark.full_only)])
def test_an_internal_error_that_recurs_ends_the_worker(source, postgres_sink, stream, remedy):
    fail_writes(postgres_sink, "orders", "XX000")
    source.query("UPDATE orders SET note = 'changed' WHERE id = 1")
    error = stream.report("run", expect=2, env=SHORT_TIMEOUT)["error"]
    assert error["reason"] == "RetriesExhausted"
    assert "XX000" in error["message"]
    assert stream.report("check")["stall"]["reason"] == "RetriesExhausted"

    if remedy == "fix":
        postgres_sink.query("ALTER TABLE orders DROP CONSTRAINT fault")
    else:
        assert "tidemark resync plan" in error["remedy"]
        source.query("DELETE FROM orders WHERE id = 1")
        stream.resync()
    stream.catch_up()
    assert stream.report("check")["level"] == "healthy"
    assert_same(source, postgres_sink, "public.orders")


def test_a_full_disk_is_reported_and_waited_out(source, postgres_sink, stream):
    fail_writes(postgres_sink, "orders", "53100")
    source.query("UPDATE orders SET note = 'changed' WHERE id = 1")
    worker = stream.start(env=SHORT_TIMEOUT)
    wait_until(lambda: worker.output.count("trying again") >= 6, "more attempts than the retry limit")
    verdict = stream.report("check")
    assert (verdict["reason"], "53100" in verdict["message"]) == ("StreamStalled", True)
    assert verdict["lagSeconds"] >= 6

    postgres_sink.query("ALTER TABLE orders DROP CONSTRAINT fault")
    wait_until(lambda: stream.report("check")["level"] == "healthy", "the stall to end")
    assert worker.is_running
    assert_same(source, postgres_sink, "public.orders")


@pytest.mark.full_only
def test_check_reports_an_error_that_stops_the_worker_before_it_can_record_one(source, postgres_sink, stream):
    source.query("ALTER TABLE orders REPLICA IDENTITY NOTHING")
    verdict = stream.report("check", expect=2)
    assert (verdict["stall"]["reason"], "stalled" in verdict["message"]) == ("ReplicaIdentity", True)
    source.query(verdict["nextStep"])

    user = unique_name("writer").replace("-", "_")
    postgres_sink.query(f"CREATE ROLE {user} LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data")
    stream.env["TIDEMARK_SINK_URL"] = postgres_sink.as_user(user, "secret").url
    assert stream.report("run", expect=2)["error"]["reason"] == "PreflightFailed"
    verdict = stream.report("check")
    assert (verdict["reason"], verdict["stall"]["reason"]) == ("StreamStalled", "PreflightFailed")
    postgres_sink.query(f"ALTER ROLE {user} SUPERUSER")
    stream.catch_up()
    assert stream.report("check")["level"] == "healthy"


@pytest.mark.full_only
def test_a_read_only_user_sees_no_stall_in_a_running_stream(postgres_sink, stream):
    user = unique_name("monitor").replace("-", "_")
    postgres_sink.query(f"CREATE ROLE {user} LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data")
    read_only = {"TIDEMARK_SINK_URL": postgres_sink.as_user(user, "secret").url}
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    stream.command("preflight", expect=2, env=read_only)
    assert stream.report("check", env=read_only)["level"] == "healthy"
