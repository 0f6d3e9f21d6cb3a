"""With `parallelism`, shards write side by side, and each row is still written once."""

import signal

import pytest

from conformance.journal import Journal

CAUGHT_UP = ("run", "--until-caught-up")


@pytest.fixture
def sharded(pipe, tidemark_with_failpoints):
    return lambda tables, **spec: pipe(tables, tidemark=tidemark_with_failpoints, parallelism=3, **spec)


def kill_at(stream, point, *command):
    stream.command(*command, expect=-signal.SIGKILL, env={"TIDEMARK_FAILPOINT": f"{point}:KILL"})


@pytest.mark.default_cases(destination="postgres", point="after-write:2")
@pytest.mark.default_cases(destination="clickhouse", point="sink-midway:1")
@pytest.mark.parametrize(("point", "parallelism"), [("sink-midway:1", 1), ("after-write:2", 2), ("before-write:4", 3)])
def test_a_killed_sharded_copy_resumes_with_any_number_of_shards(origin, destination, sharded, point, parallelism):
    journal = Journal(origin, rows=3000)
    stream = sharded(journal.tables)
    kill_at(stream, point, *CAUGHT_UP)
    journal.write(10)
    stream.spec["parallelism"] = parallelism
    stream.catch_up()
    journal.assert_delivered(destination)


def test_frozen_shards_write_nothing_once_their_leader_is_replaced(origin, destination, sharded):
    journal = Journal(origin, rows=3000)
    stream = sharded(journal.tables)
    frozen = stream.start(env={"TIDEMARK_FAILPOINT": "before-write:2:STOP"})
    frozen.wait_until_frozen()
    stream.spec["parallelism"] = 1
    journal.write(10)
    stream.catch_up()
    frozen.thaw()
    assert frozen.wait() == 2
    journal.assert_delivered(destination)


@pytest.mark.default_cases(destination="postgres")
def test_a_sharded_repair_keeps_to_its_stages_and_survives_a_kill(origin, destination, sharded):
    journal = Journal(origin, rows=1500)
    stream = sharded(journal.tables)
    stream.catch_up()
    origin.lose_history(stream)
    journal.write(1, size=1500)
    journal.forget()
    plan = stream.report("resync", "plan")
    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])

    stage = stream.report(*execute, "--max-actions", "100", expect=1)
    assert stage["tables"] == plan["tables"]
    assert (stage["applied"], stage["remaining"]) == (100, sum(plan["totals"].values()) - 100)
    kill_at(stream, "after-write:3", *execute)
    with stream.start(*execute) as executing:
        while executing.is_running:
            journal.write(1, size=1)
        assert executing.wait() == 0, executing.output
    stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    origin.assert_equals(destination, *journal.tables)
