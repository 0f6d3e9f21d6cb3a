"""Time to loss, the budgets, and the warnings that come before a gap."""

import os
import pty
import re
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from lab import Application, assert_same, create_orders, tools, wait_until
from lab.stream import environment

MIB = 1 << 20
VERSIONS = [tools.OLDEST_POSTGRES, tools.POSTGRES_MAJOR]


@pytest.fixture
def start(start_postgres, postgres_sink, make_stream):
    """`start(settings, major=, **spec)` gives a stream that has caught up, on a server of its own."""

    def started(settings=None, major=tools.POSTGRES_MAJOR, **spec):
        source = start_postgres(settings, major=major).create_database()
        stream = make_stream(source, postgres_sink, [create_orders(source)], **spec)
        stream.catch_up()
        return stream

    return started


def write_wal(source, size):
    source.query("SELECT pg_logical_emit_message(true, 'load', repeat('x', %s))", [size])


@contextmanager
def steady_load(source, bytes_per_second):
    """Makes up for any delay, so that a busy machine does not change the rate."""
    stop, began = threading.Event(), time.monotonic()

    def write():
        written = 0
        with source.connect() as connection:
            while not stop.wait(0.01):
                due = int((time.monotonic() - began) * bytes_per_second) - written
                connection.execute("SELECT pg_logical_emit_message(true, 'load', repeat('x', %s))", [due])
                written += due

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


@pytest.mark.default_cases(major=13)
@pytest.mark.parametrize("major", VERSIONS)
def test_the_forecast_is_within_a_fifth_of_what_happens(start, major):
    stream = start({"max_slot_wal_keep_size": "128MB"}, major)
    source = stream.source
    with steady_load(source, 10 * MIB):
        check = stream.report("check", "--sample", "3s")
        began = time.monotonic()
        wait_until(lambda: source.value("SELECT safe_wal_size FROM pg_replication_slots") <= 0, "the limit", 60, 0.02)
        took = time.monotonic() - began
    print(f"PostgreSQL {major}: forecast {check['timeToLossSeconds']} s, took {took:.1f} s")
    assert check["timeToLossSeconds"] == pytest.approx(took, rel=0.2)
    assert (check["level"], check["budget"]["failingTerm"]) == ("at_risk", "longestOutage")

    write_wal(source, 16 * MIB)
    assert source.value("SELECT wal_status FROM pg_replication_slots") == "unreserved"
    check = stream.report("check")
    assert (check["level"], check["timeToLossSeconds"]) == ("at_risk", 0)
    source.server.admin.query("CHECKPOINT")
    assert stream.report("check", expect=1)["reason"] == "SlotLost"

    source.query("DELETE FROM orders WHERE id < 5; ALTER TABLE orders ADD extra int DEFAULT 5")
    stream.resync()
    with Application(source, "orders") as application:
        application.wait_for(5)
    source.server.configure(max_slot_wal_keep_size=-1)
    stream.catch_up()
    assert_same(source, stream.sink, "orders")
    assert stream.report("slots")["slots"][0]["state"] == "stopped"
    assert len(stream.report("cleanup", "--yes")["steps"]) == 3


def test_the_advised_setting_cures_the_risk_and_an_outage_is_answered(start):
    stream = start({"max_slot_wal_keep_size": "1GB"})
    with steady_load(stream.source, MIB):
        check = stream.report("check", "--sample", "1s", "--outage", "1m")
        assert check["outage"]["survives"]
        assert check["outage"]["retainedBytes"] == pytest.approx(60 * MIB, rel=0.5)
        assert "would NOT survive" in stream.command("check", "--sample", "300ms", "--outage", "48h", expect=1).stdout

        (fix,) = check["budget"]["fixes"]
        assert fix in check["nextStep"]
        stream.source.server.configure(**dict([fix.split(" = ")]))
        assert stream.report("check", "--sample", "1s", "--outage", "12h")["level"] == "healthy"
    assert stream.report("check", "--outage", "1h", expect=2)["outage"]["survives"] is None
    blind = stream.report("check", expect=2, env={"TIDEMARK_SINK_URL": "postgres://u@127.0.0.1:1/d"})
    assert blind["timeToLossSeconds"] > 0


def test_an_idle_slot_runs_out_of_time(start):
    stream = start()
    server = stream.source.server
    server.configure(idle_replication_slot_timeout="9h")
    check = stream.report("check")
    assert check["timeToLossSeconds"] == pytest.approx(9 * 3600, abs=60)
    assert check["budget"]["failingTerm"] == "catchUp"
    assert check["budget"]["fixes"][0].startswith("idle_replication_slot_timeout = ")

    server.configure(idle_replication_slot_timeout="1s")
    wait_until(lambda: server.admin.query("CHECKPOINT") or stream.command("check", expect=None).code == 1, "the loss")
    assert "idle_timeout" in stream.report("check", expect=1)["message"]


def test_wal_with_no_limit_has_a_budget_even_while_the_sink_is_down(start):
    stream = start()
    with steady_load(stream.source, MIB):
        check = stream.report("check", "--sample", "1s")
    assert (check["level"], check["timeToLossSeconds"], check["walBudgetBytes"]) == ("healthy", None, 10 << 30)
    assert check["timeToWalBudgetSeconds"] == pytest.approx(10 * 1024, rel=0.3)

    stream.spec |= {"suspend": True, "retention": {"walBudget": "4Mi"}}
    write_wal(stream.source, 4 * MIB)
    assert stream.report("check")["reason"] == "WalBudgetExceeded"
    check = stream.report("check", expect=2, env={"TIDEMARK_SINK_URL": "postgres://u@127.0.0.1:1/d"})
    assert (check["level"], check["timeToWalBudgetSeconds"]) == ("unknown", 0)
    stream.spec["retention"]["walBudget"] = "4 lots"
    assert "spec.retention.walBudget" in stream.command("check", expect=2).stderr


def test_a_slot_is_given_up_only_by_policy_and_that_is_a_gap(start):
    stream = start(retention={"giveUpSlotAt": "8Mi"})
    source, sink = stream.source, stream.sink
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    with sink.connect() as blocker, blocker.transaction():
        blocker.execute("LOCK orders")
        source.query("DELETE FROM orders WHERE id = 1")
        write_wal(source, 9 * MIB)
        wait_until(lambda: "Gave up the slot" in worker.output, "the policy")
    assert worker.wait() == 1
    assert stream.report("check", expect=1)["reason"] == "SlotMissing"
    stream.resync()
    assert_same(source, sink, "orders")

    write_wal(source, 9 * MIB)
    assert "giveUpSlotAt" in stream.report("check")["nextStep"]
    assert source.value("SELECT count(*) FROM pg_replication_slots") == 1


def test_a_slot_that_would_not_survive_a_failover_is_named(start, cleanup):
    for major, cause in ((tools.OLDEST_POSTGRES, "before 17"), (tools.POSTGRES_MAJOR, "ahead of the standby")):
        stream = start(major=major)
        assert stream.report("check")["warnings"] == []
        standby = cleanup.enter_context(stream.source.server.standby())
        standby.catch_up_with(stream.source.server)
        (warning,) = wait_until(lambda stream=stream: stream.report("check")["warnings"], "the standby")
        assert cause in warning["message"]
        stream.command("cleanup", "--yes")
        stream.sink.query("DROP TABLE orders")


@pytest.mark.full_only
def test_sixty_probes_of_a_busy_stream_are_healthy(source, postgres_sink, make_stream):
    orders = create_orders(source)
    stream = make_stream(source, postgres_sink, [orders])
    stream.catch_up()
    stream.start()
    with Application(source, orders, pause=0.002):
        checks = [stream.report("check", "--sample", "10ms") for _ in range(60)]
    assert [check["level"] for check in checks] == ["healthy"] * 60


def test_a_backlog_shrinks_while_the_stream_runs(source, postgres_sink, make_stream):
    orders = create_orders(source, rows=0)
    stream = make_stream(source, postgres_sink, [orders])
    stream.catch_up()
    postgres_sink.query("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.005); RETURN NEW; END';
        CREATE TRIGGER dawdle BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION dawdle();
        ALTER TABLE orders ENABLE ALWAYS TRIGGER dawdle, ALTER note SET STORAGE EXTERNAL
    """)
    source.query("ALTER TABLE orders ALTER note SET STORAGE EXTERNAL")
    # The altered target is compared first.
    stream.catch_up()
    with source.connect() as connection:
        for row in range(1500):
            connection.execute("INSERT INTO orders VALUES (%s, 0, '', 0, true, repeat('x', 30000), now())", [row])
    stream.start()
    backlog = wait_until(
        lambda: (found := stream.report("check", "--sample", "1s")["backlog"])["trend"] == "shrinking" and found,
        "the backlog to shrink",
    )
    assert 0 <= backlog["goneInSeconds"] < 600


def test_a_terminal_gets_a_drawing(start):
    stream = start({"idle_replication_slot_timeout": "9h"})
    screen, terminal = pty.openpty()
    command = [stream.tidemark.path, "check", "-f", stream.write_manifest()]
    subprocess.run(command, env=environment(stream.env), stdout=terminal, check=True)
    shown = os.read(screen, 65536).decode()
    print(shown)
    window, budget = (re.search(f"{name} +(\\S+)", shown)[1] for name in ("Window", "Budget"))
    assert window.index("●") / len(budget) == pytest.approx(9 / 12, abs=0.05)
    assert "●" not in stream.command("check").stdout
