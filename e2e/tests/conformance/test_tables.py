"""Tables join and leave a stream."""

import pytest

from conformance.journal import Journal
from lab import wait_until


@pytest.mark.default_cases(destination="postgres")
def test_an_added_table_is_copied_while_the_others_stream(origin, destination, pipe, tidemark_with_failpoints):
    journal = Journal(origin)
    stream = pipe(journal.tables, tidemark=tidemark_with_failpoints)
    stream.catch_up()
    added = origin.create("added", 20_000, note_bytes=1900)
    stream.add_table(added)
    journal.write(1, size=30)

    gate = stream.directory / "mid-copy"
    gate.touch()
    worker = stream.start(env={"TIDEMARK_GATES": stream.directory})
    journal.wait_for_delivery(destination)
    wait_until(lambda: destination.count(added), "the copy's first rows", timeout=120)
    origin.commit([(added, ("update", 1, "during the copy")), (added, ("delete", 19_999, None))])
    journal.write(5)
    journal.wait_for_delivery(destination)
    assert destination.count(added) < 19_999
    gate.unlink()
    wait_until(lambda: worker.output.count("streaming") == 2, "the end of the copy", timeout=120)
    worker.stop()
    assert stream.report("run", "--until-caught-up")["rowsCopied"] == 0
    journal.assert_delivered(destination)
    origin.assert_equals(destination, added)


@pytest.mark.default_cases(destination="postgres")
def test_a_removed_table_leaves_its_target_and_returns_through_a_plan(origin, destination, pipe):
    kept, removed = origin.create("kept", 10), origin.create("removed", 10)
    stream = pipe([kept, removed])
    stream.catch_up()
    entry = stream.spec["tables"].pop()
    origin.commit([(table, ("delete", 1, None)) for table in (kept, removed)])
    stream.catch_up()
    assert (destination.count(kept), destination.count(removed)) == (9, 10)

    stream.spec["tables"].append(entry)
    stream.catch_up(expect=1)
    assert [table["name"] for table in stream.resync()["tables"]] == [removed]
    stream.catch_up()
    origin.assert_equals(destination, kept, removed)


@pytest.mark.default_cases(destination="postgres")
def test_a_plan_covers_exactly_the_tables_that_it_names(origin, destination, pipe):
    first, second = origin.create("first", 10), origin.create("second", 10)
    stream = pipe([first])
    stream.catch_up()
    stream.add_table(second)
    stream.catch_up()
    assert [table["name"] for table in stream.resync()["tables"]] == [first, second]
    assert [table["name"] for table in stream.report("resync", "plan", "--table", second)["tables"]] == [second]


@pytest.mark.default_cases(destination="postgres")
def test_history_lost_during_a_copy_is_a_gap_and_not_another_copy(origin, destination, pipe, tidemark_with_failpoints):
    table = origin.create("orders", 8000, note_bytes=1900)
    stream = pipe([table], tidemark=tidemark_with_failpoints)
    worker = stream.start(env={"TIDEMARK_FAILPOINT": "before-write:2:STOP"})
    worker.wait_until_frozen()
    worker.kill()
    origin.lose_history(stream)
    copied = destination.count(table)
    stream.catch_up(expect=1)
    assert stream.resync()["totals"]["missingInTarget"] == 8000 - copied
    stream.catch_up()
    origin.assert_equals(destination, table)
