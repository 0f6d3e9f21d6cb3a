"""The lag and the stall that `check` reports."""

import time

import pytest

from lab import wait_until


def get_lag(stream):
    return stream.report("check")["lagSeconds"]


@pytest.mark.default_cases(destination=["postgres", "clickhouse"])
def test_check_reports_a_refused_row_and_its_age_until_the_stream_advances(origin, destination, pipe):
    table = origin.create("orders", 10)
    stream = pipe([table])
    stream.catch_up()
    destination.refuse(table, 7_654_321, "poison", origin.key[0])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    origin.commit([(table, ("insert", 7_654_321, "poison"))])
    commit_time = time.monotonic()
    assert worker.wait() == 2

    # Another attempt gets as far as the row, and leaves the stall in place.
    stream.catch_up(expect=2)
    wait_until(lambda: time.monotonic() - commit_time > 2, "the change to age")
    age = time.monotonic() - commit_time
    verdict = stream.report("check")
    assert (verdict["level"], verdict["reason"]) == ("at_risk", "StreamStalled")
    assert verdict["stall"]["reason"] == "RowRefused"
    assert table in verdict["message"]
    assert verdict["lagSeconds"] >= int(age)
    text = stream.command("check").stdout
    assert "stalled" in text
    assert not any(word in text + str(verdict["stall"]) for word in ("nothing to do", "poison", "7654321"))

    destination.accept_all(table)
    stream.catch_up()
    verdict = stream.report("check")
    assert (verdict["reason"] != "StreamStalled", "stall" in verdict) == (True, False)
    origin.assert_equals(destination, table)


@pytest.mark.full_only
def test_an_idle_stream_has_no_lag_and_a_stopped_one_has_the_age_of_its_oldest_change(origin, clickhouse, make_stream):
    table = origin.create("orders", 10)
    stream = make_stream(origin.database, clickhouse.database, [table])
    stream.catch_up()
    worker = stream.start()
    start_time = time.monotonic()
    wait_until(lambda: time.monotonic() - start_time > 25, "an idle period")
    wait_until(lambda: get_lag(stream) == 0, "a lag of 0")
    assert worker.stop() == 0

    origin.commit([(table, ("insert", 11, "missing"))])
    commit_time = time.monotonic()
    wait_until(lambda: time.monotonic() - commit_time > 3, "the change to age")
    lag = get_lag(stream)
    assert 3 <= lag < time.monotonic() - start_time - 5, "the idle period is no lag"
