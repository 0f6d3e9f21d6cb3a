"""Crashes, backlogs, keys and large objects."""

import signal

import pytest

from conformance.journal import Journal

RESPELLINGS = """
    UPDATE names SET name = 'ALPHA' WHERE name = 'alpha';
    DELETE FROM names WHERE name = 'beta'; INSERT INTO names VALUES ('Béta ', 20);
    UPDATE names SET name = 'GAMMA' WHERE name = 'gamma'; DELETE FROM names WHERE name = 'gamma';
    INSERT INTO names VALUES ('del ta', 5); DELETE FROM names WHERE name = 'del ta'
"""


def crash(stream, point):
    stream.command("run", "--until-caught-up", expect=-signal.SIGKILL, env={"TIDEMARK_FAILPOINT": f"{point}:1:KILL"})


@pytest.mark.default_cases(either="tracking", point="sink-midway")
@pytest.mark.parametrize(
    ("either", "point"),
    [("tracking", "sink-midway"), ("tracking", "after-write"), ("cdc", "after-write")],
    indirect=["either"],
)
def test_a_half_written_poll_is_finished_though_its_rows_have_changed_since(
    either, clickhouse, started, tidemark_with_failpoints, point
):
    """The written rows that change again leave their transaction, which must not shift the others."""
    table, rows = either.create("orders"), 1000
    stream = started(either, clickhouse, table, tidemark=tidemark_with_failpoints)
    either.insert_many(table, 1, rows, note_bytes=8000)
    crash(stream, point)
    written = [row for (row,) in clickhouse.database.query("SELECT id FROM orders_cdc ORDER BY _version")]
    assert 50 < len(written) < rows - 50
    changed = written[:50]
    either.commit([(table, ("update", row, "again") if row % 2 else ("delete", row, None)) for row in changed])
    stream.catch_up()

    either.assert_equals(clickhouse, table)
    times = dict(clickhouse.database.query("SELECT id, count() FROM orders_cdc GROUP BY id"))
    assert times == {row: 1 + (row in changed) for row in range(1, rows + 1)}


def test_a_row_that_came_and_went_around_a_crash_is_deleted(tracking, clickhouse, started, tidemark_with_failpoints):
    table = tracking.create("orders")
    stream = started(tracking, clickhouse, table, tidemark=tidemark_with_failpoints)
    tracking.commit([(table, ("insert", 1, "written, with no checkpoint"))])
    crash(stream, "after-write")
    tracking.delete(table, 1)
    stream.catch_up()
    assert [operation for operation, _, _ in clickhouse.log(table)] == ["insert", "delete"]


def test_a_backlog_of_many_pages_arrives_in_order(cdc, clickhouse, started):
    journal = Journal(cdc, rows=1)
    stream = started(cdc, clickhouse, *journal.tables)
    for _ in range(3):
        journal.write(5)
        cdc.database.query("UPDATE ticks SET n = n + 1;" * 990)
    journal.write(5)
    stream.catch_up()
    journal.assert_delivered(clickhouse)


def test_a_key_that_is_spelt_anew_leaves_no_old_row(either, destination, started):
    table = either.database.create("names", "name varchar(20) COLLATE Latin1_General_CI_AI PRIMARY KEY, n int")
    either.database.query("INSERT INTO names VALUES ('alpha', 1), ('beta', 2), ('gamma', 3), ('delta', 4)")
    stream = started(either, destination, table)
    either.database.query(RESPELLINGS)
    stream.catch_up()
    either.assert_equals(destination, table)
    assert destination.count(table) == 3

    either.database.lose_history(table)
    either.database.query("UPDATE names SET name = 'Alpha' WHERE name = 'alpha'")
    assert stream.resync()["totals"] == {"missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 0}
    either.assert_equals(destination, table)


def test_a_key_is_spelt_anew_around_a_crash(tracking, clickhouse, started, tidemark_with_failpoints):
    table = tracking.database.create("names", "n int, name nvarchar(20), PRIMARY KEY (name, n)")
    stream = started(tracking, clickhouse, table, tidemark=tidemark_with_failpoints)
    tracking.database.query("INSERT INTO names VALUES (1, N'alpha'), (2, N'alpha')")
    crash(stream, "after-write")
    tracking.database.query("UPDATE names SET name = N'ALPHA' WHERE n = 1")
    stream.catch_up()
    tracking.assert_equals(clickhouse, table)


def test_large_objects_that_the_log_leaves_out(either, destination, started):
    table = either.database.create("papers", "id int PRIMARY KEY, n int, old text NOT NULL, new varchar(max) NOT NULL")
    either.database.query("INSERT INTO papers VALUES (1, 0, 'a', 'b'), (2, 0, 'c', 'd'), (3, 0, 'e', 'f')")
    stream = started(either, destination, table)
    either.database.query(
        "DELETE FROM papers WHERE id = 1; UPDATE papers SET n = 1; UPDATE papers SET id = 9 WHERE id = 3"
    )
    stream.catch_up()
    either.assert_equals(destination, table)


def test_odd_names_and_chosen_columns(either, clickhouse, started):
    source, name = either.database, "[Order]] 'x'; --]"
    source.query(f"CREATE TABLE dbo.{name} ([the ]]key] int PRIMARY KEY, [select] money, secret int)")
    source.enable(name, "odd")
    source.query(f"INSERT INTO {name} VALUES (1, CAST(N'1.5' AS money), 7)")
    spec = {"name": name, "target": "odd", "exclude": ["secret"], "textColumns": ["select", "the ]key"]}
    stream = started(either, clickhouse, spec)
    source.query(f"INSERT INTO {name} VALUES (2, NULL, 7)")
    stream.catch_up()
    assert clickhouse.database.query("SELECT * FROM odd ORDER BY 1") == [("1", "1.5000"), ("2", None)]


def test_a_unique_index_serves_as_the_key_with_cdc(cdc, clickhouse, make_stream):
    table = cdc.database.create("codes", "code int NOT NULL UNIQUE, n int")
    cdc.database.query("INSERT INTO codes VALUES (1, 1)")
    stream = make_stream(cdc.database, clickhouse.database, [{"name": table, "key": ["n"]}])
    assert "no unique index" in stream.catch_up(expect=2).stderr
    stream.spec["tables"][0]["key"] = ["code"]
    stream.catch_up()
    cdc.database.query("UPDATE codes SET code = 2")
    stream.catch_up()
    assert clickhouse.database.query("SELECT * FROM codes") == [(2, 1)]
