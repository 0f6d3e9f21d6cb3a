"""Repairs of a source that is being written, and of a row that the sink refuses."""

import pytest

from lab.steady_writer import SteadyWriter

ROW_COUNT = 3000


@pytest.mark.full_only
def test_a_late_approval_completes_under_steady_writes(origin, destination, pipe):
    table = origin.create("orders", ROW_COUNT)
    stream = pipe([table])
    stream.catch_up()
    origin.lose_history(stream)

    def write_steps(first, last):
        origin.insert_many(table, ROW_COUNT + first, ROW_COUNT + last)
        steps = range(first, last + 1)
        updates = [(table, ("update", ROW_COUNT // 2 + step, "changed")) for step in steps]
        origin.commit([*updates, *((table, ("delete", step, None)) for step in steps)])

    with SteadyWriter(write_steps, 40) as writer:
        writer.wait_for_steps(1)
        plan = stream.report("resync", "plan", env={"TIDEMARK_SAMPLE_WINDOW": None})
        writer.wait_for_steps(600)
        execution = stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
        stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    origin.assert_equals(destination, table)
    assert execution["upserts"] > plan["bounds"]["maxUpserts"]


@pytest.mark.default_cases(destination="postgres")
def test_a_row_that_a_shard_cannot_write_is_reported_with_its_key(origin, destination, pipe):
    table = origin.create("picky", 1500)
    stream = pipe([table], parallelism=3)
    stream.catch_up()
    key_column, convert_key = origin.key
    destination.refuse(table, 77_777, "poison", key_column)
    origin.lose_history(stream)
    origin.commit([(table, ("insert", 77_777, "poison"))])
    plan = stream.report("resync", "plan")
    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])

    refused = stream.command(*execute, "--format", "json", expect=2)
    error = refused.json["error"]
    assert (error["reason"], error["key"]) == ("RowRefused", {key_column: convert_key(77_777)})
    assert "77777" not in refused.stderr

    destination.accept_all(table)
    stream.command(*execute)
    stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    origin.assert_equals(destination, table)
