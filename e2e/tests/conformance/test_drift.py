"""A comparison while the stream runs."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import wait_until


@pytest.mark.default_cases(destination="postgres")
def test_changes_in_flight_are_no_drift_and_a_lost_change_is(origin, destination, pipe):
    table = origin.create("orders", 50)
    stream = pipe([table])
    stream.catch_up()
    origin.lose_history(stream)
    origin.commit(
        [(table, change) for change in (("update", 48, "lost"), ("delete", 49, None), ("insert", 51, "lost"))]
    )
    plan = stream.report("resync", "plan", "--accept-loss")
    stream.command("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    stream.command("resync", "promote", "--plan", stream.plan_file)

    stop = threading.Event()

    def flip():
        for turn in itertools.takewhile(lambda _: not stop.wait(0.01), itertools.count(100)):
            flips = [("update", row, "ab"[turn % 2]) for row in range(1, 20)]
            origin.commit([(table, change) for change in (*flips, ("insert", turn, "new"), ("delete", turn - 1, None))])

    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(flip)
        try:
            found = stream.report("compare", "--live", expect=1)
        finally:
            stop.set()
        writing.result()
    assert found["totals"] == {"missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 1}

    assert worker.stop() == 0
    origin.commit([(table, ("update", 1, "waits"))])
    stalled = stream.report("compare", "--live", expect=2, env={"TIDEMARK_TIME_LIMIT": "2s"})
    assert stalled["error"]["reason"] == "StreamNotMoving"
