"""kill -9 on each side of every write, checkpoint and acknowledgement."""

import itertools
import random
import signal
import time

import pytest

from conformance.journal import Journal

AROUND_WRITES = ["before-write", "after-write", "sink-midway", "before-checkpoint", "after-checkpoint"]
AROUND_ACKNOWLEDGING = ["before-acknowledge", "after-acknowledge"]
KILLED = -signal.SIGKILL


@pytest.fixture
def fragile(pipe, tidemark_with_failpoints):
    return lambda tables, **spec: pipe(tables, tidemark=tidemark_with_failpoints, **spec)


def crash(stream, point, count, *command):
    """Whether the command got as far as the failpoint."""
    code = stream.command(*command, expect=None, env={"TIDEMARK_FAILPOINT": f"{point}:{count}:KILL"})
    assert code.code in (0, KILLED), code.stderr
    return code.code == KILLED


def crash_ever_later(stream, point, *command):
    """Crashes at the first pass, then at the second, and so on until the command ends by itself."""
    crashes = len(list(itertools.takewhile(lambda count: crash(stream, point, count, *command), itertools.count(1))))
    assert crashes > 0


@pytest.mark.default_cases(destination="postgres", point=["after-anchor", "after-checkpoint"])
@pytest.mark.default_cases(
    destination="clickhouse", point=["after-anchor", "after-write", "sink-midway", "after-checkpoint"]
)
@pytest.mark.parametrize("point", ["after-anchor", *AROUND_WRITES])
def test_during_the_first_copy(origin, destination, fragile, point):
    journal = Journal(origin, rows=3500, note_bytes=1900)
    stream = fragile(journal.tables)
    crash_ever_later(stream, point, "run", "--until-caught-up")
    journal.write(5)
    stream.catch_up()
    journal.assert_delivered(destination)


def test_a_copy_resumes_where_it_was_while_the_source_changes(origin, destination, fragile):
    journal = Journal(origin, rows=8000, note_bytes=1900)
    stream = fragile(journal.tables)
    assert crash(stream, "before-write", 3, "run", "--until-caught-up")
    copied = destination.count(journal.tables[0])
    assert 0 < copied < 8000
    journal.write(30)
    assert stream.report("run", "--until-caught-up")["rowsCopied"] < 16000 - copied + 100
    journal.assert_delivered(destination)


@pytest.mark.default_cases(point=["after-write", "sink-midway", "after-checkpoint", "before-acknowledge"])
@pytest.mark.default_cases(destination="redis", point="sink-midway")
@pytest.mark.default_cases(origin="mongodb_lookup", destination="clickhouse", point="after-write")
@pytest.mark.parametrize("point", AROUND_WRITES + AROUND_ACKNOWLEDGING)
def test_while_streaming(origin, destination, fragile, point):
    journal = Journal(origin, note_bytes=8000)
    stream = fragile(journal.tables)
    stream.catch_up()
    journal.write(10)
    # Larger than a batch, so that a crash can fall inside it.
    journal.write(1, size=2000)
    for count in (2, 1, 1, 3):
        journal.write(5)
        assert crash(stream, point, count, "run", "--until-caught-up") or count > 1
    stream.catch_up()
    journal.assert_delivered(destination)


@pytest.mark.default_cases(
    destination="postgres", point=["after-anchor", "before-verdict", "after-write", "sink-midway", "after-checkpoint"]
)
@pytest.mark.default_cases(destination="clickhouse", point="sink-midway")
@pytest.mark.parametrize("point", ["after-anchor", "before-verdict", *AROUND_WRITES])
def test_during_execution_and_promotion(origin, destination, fragile, point):
    journal = Journal(origin, rows=600)
    stream = fragile(journal.tables, resync={"headroomRows": 5000})
    stream.catch_up()
    committed = stream.report("check")["committedOffset"]
    origin.lose_history(stream)
    journal.write(1, size=1500)
    journal.forget()
    plan = stream.report("resync", "plan")
    crash_ever_later(stream, point, "resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    assert stream.report("check", expect=1)["committedOffset"] == committed

    journal.write(5)
    if crash(stream, point, 1, "resync", "promote", "--plan", stream.plan_file) and point != "after-checkpoint":
        assert stream.report("check", expect=1)["committedOffset"] == committed
        stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    journal.assert_delivered(destination)


@pytest.mark.default_cases(destination="clickhouse")
def test_at_random_moments(origin, destination, pipe):
    journal, moments = Journal(origin), random.Random(3)
    stream = pipe(journal.tables)
    stream.catch_up()
    for _ in range(12):
        journal.write(1, size=300)
        with stream.start():
            end = time.monotonic() + moments.uniform(0.05, 1.4)
            while time.monotonic() < end:
                journal.write(1)
    stream.catch_up()
    journal.assert_delivered(destination)
