"""Lag while PostgreSQL decodes a backlog and sends only heartbeats."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import create_orders, wait_until


def throttle_process(pid, stop_event):
    """Lets the process run for about a hundredth of the time."""
    while not stop_event.is_set():
        os.kill(pid, signal.SIGSTOP)
        stop_event.wait(0.3)
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.003)


@pytest.mark.full_only
def test_heartbeats_during_decoding_do_not_hide_the_lag(private_postgres, postgres_sink, make_stream):
    source = private_postgres.create_database()
    orders = create_orders(source, rows=10)
    source.query("CREATE TABLE other (id int)")
    stream = make_stream(source, postgres_sink, [orders])
    stream.catch_up()
    with source.connect() as open_connection, open_connection.transaction():
        open_connection.execute("INSERT INTO other VALUES (0)")
        for _ in range(30):
            source.query("INSERT INTO other SELECT generate_series(1, 100000)")
        source.query(f"DELETE FROM {orders} WHERE id = 1")
        commit_time = time.monotonic()
        first_offset = stream.report("check")["committedOffset"]

        stream.start()
        sql = f"SELECT active_pid FROM pg_replication_slots WHERE slot_name = '{stream.slot}'"
        pid = wait_until(lambda: source.value(sql), "the WAL sender", interval=0.01)
        stop_event = threading.Event()
        with ThreadPoolExecutor(1) as executor:
            throttling = executor.submit(throttle_process, pid, stop_event)
            try:
                offsets = {first_offset}

                def check_lag():
                    age = time.monotonic() - commit_time
                    verdict = stream.report("check")
                    assert postgres_sink.value(f"SELECT count(*) FROM {orders}") == 10
                    assert verdict["lagSeconds"] >= int(age)
                    offsets.add(verdict["committedOffset"])
                    return len(offsets) > 2

                wait_until(check_lag, "two checkpoints from heartbeats", timeout=120)
            finally:
                stop_event.set()
            throttling.result()
        wait_until(lambda: stream.report("check")["lagSeconds"] == 0, "a lag of 0", timeout=180)
        assert postgres_sink.value(f"SELECT count(*) FROM {orders}") == 9
