"""A source restored from a disk snapshot keeps its slot and its timeline, and reuses WAL positions."""

import pytest

from lab import assert_same, tools


def write_past_the_offset(source, table):
    source.query(f"INSERT INTO {table} SELECT n, repeat('x', 500) FROM generate_series(1000, 3000) n")
    source.query("SELECT pg_switch_wal()")


@pytest.mark.default_cases(major=tools.POSTGRES_MAJOR, last_step="resync", written_table="unstreamed")
@pytest.mark.default_cases(major=tools.POSTGRES_MAJOR, last_step="commit", written_table="t")
@pytest.mark.parametrize("major", [tools.OLDEST_POSTGRES, tools.POSTGRES_MAJOR])
@pytest.mark.parametrize("written_table", ["t", "unstreamed"])
@pytest.mark.parametrize("last_step", ["commit", "resync", "promotion"])
def test_check_tells_a_restore_from_a_crash(
    start_postgres, postgres_sink, make_stream, major, last_step, written_table
):
    server = start_postgres(major=major)
    source = server.create_database()
    for table in ("t", "other", "unstreamed"):
        source.query(f"CREATE TABLE {table} (id int PRIMARY KEY, note text)")
    stream = make_stream(source, postgres_sink, ["t", "other"])
    stream.catch_up()
    restore = server.snapshot()
    source.query("INSERT INTO t VALUES (1, 'lost by the restore')")
    if last_step != "commit":
        stream.resync()
    if last_step != "promotion":
        stream.catch_up()

    server.crash()
    server.start()
    assert stream.report("check", expect=None)["level"] != "gap_detected"

    restore()
    write_past_the_offset(source, written_table)
    assert stream.report("check", expect=1)["reason"] == "HistoryRewritten"
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert_same(source, postgres_sink, "t", "other")
