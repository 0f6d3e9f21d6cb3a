"""A backlog is read in pages, from a temporary copy of the slot."""

import re
import time

import pytest

from lab import assert_same, wait_until

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int)"
PAGING = "reading a backlog in pages"
DEBUG = {"TIDEMARK_LOG": "debug"}
COPIES = "SELECT count(*) FROM pg_replication_slots WHERE temporary"
# With a BEGIN and a COMMIT each, these are enough messages for two pages.
ROWS = 24_000
TURN = 20


def write_backlog(source, first=1, rows=ROWS):
    with source.connect() as connection:
        connection.execute(f"""
            DO $$ BEGIN FOR id IN {first}..{first + rows - 1} LOOP
                INSERT INTO t (id, n) VALUES (id, id); COMMIT;
            END LOOP; END $$
        """)
    # Changes that are younger than this are no backlog.
    time.sleep(0.3)


def assert_each_change_once(source, sink, changes=ROWS):
    assert_same(source, sink, "t")
    if sink.kind == "clickhouse":
        assert sink.value("SELECT count() FROM t_cdc") == changes


def rows_in(sink):
    return len(sink.texts("t", "id"))


@pytest.mark.default_cases(destination="clickhouse")
def test_a_backlog_in_pages_then_live_changes(source, sink, started):
    stream = started(TABLE)
    write_backlog(source, rows=ROWS // 2)
    source.query("ALTER TABLE t ADD note text DEFAULT 'new'")
    write_backlog(source, first=ROWS // 2 + 1, rows=ROWS // 2)
    worker = stream.start(env=DEBUG)
    wait_until(lambda: PAGING in worker.output and source.value(COPIES) == 0, "the last page")
    source.query("INSERT INTO t VALUES (0, 0, 'live')")
    written = source.value("SELECT pg_current_wal_lsn()")
    passed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
    wait_until(lambda: source.query(passed, [written, stream.slot]) == [(True,)], "the slot to follow")
    assert "trying again" not in worker.output
    assert_each_change_once(source, sink, ROWS + 1)


@pytest.mark.default_cases(destination="postgres")
def test_the_own_slot_follows_while_pages_go_on(source, sink, started, tidemark_with_failpoints):
    stream = started(TABLE, tidemark=tidemark_with_failpoints)
    write_backlog(source, rows=2 * ROWS)
    slots = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database() ORDER BY temporary"
    gate = stream.directory / "after-turn"
    gate.touch()
    # No call may run out of time while the worker is frozen.
    env = {"TIDEMARK_FAILPOINT": "before-page:1:STOP", "TIDEMARK_GATES": stream.directory, "TIDEMARK_TIME_LIMIT": "10m"}
    worker = stream.start(env=env)
    worker.wait_until_frozen()
    own, copy = source.query(slots)
    time.sleep(TURN)

    worker.thaw()
    wait_until(lambda: source.query(slots)[0] not in (own, (None,)), "the slot's new connection")
    has_followed = """
        SELECT sent_lsn >= copy.confirmed_flush_lsn
        FROM pg_stat_replication, pg_replication_slots own, pg_replication_slots copy
        WHERE pid = own.active_pid AND own.slot_name = %s AND copy.active_pid = %s
    """
    wait_until(lambda: source.query(has_followed, [stream.slot, *copy]) == [(True,)], "the slot to reach the pages")
    assert source.query(slots)[1:] == [copy]
    gate.unlink()
    wait_until(lambda: rows_in(sink) == 2 * ROWS, "the rest")
    assert "trying again" not in worker.output
    assert_each_change_once(source, sink, 2 * ROWS)


@pytest.mark.default_cases(destination="postgres", signal="STOP")
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_successor_goes_on_and_no_copy_of_the_slot_stays(source, sink, started, tidemark_with_failpoints, signal):
    stream = started(TABLE, tidemark=tidemark_with_failpoints)
    write_backlog(source)
    worker = stream.start(env={"TIDEMARK_FAILPOINT": f"before-page:2:{signal}"})
    if signal == "STOP":
        worker.wait_until_frozen()
        assert source.value(COPIES) == 1
    else:
        assert worker.wait() == -9
    stream.catch_up()
    wait_until(lambda: source.value(COPIES) == 0, "the copy to go")
    assert_each_change_once(source, sink)


@pytest.mark.full_only
def test_a_page_that_the_source_cannot_store_is_streamed(source, sink, started):
    stream = started(TABLE)
    write_backlog(source)
    source.query(f"ALTER DATABASE {source.name} SET work_mem = '512kB'")
    source.query(f"ALTER DATABASE {source.name} SET temp_file_limit = '64kB'")
    log = stream.catch_up().stderr
    source.query(f"ALTER DATABASE {source.name} RESET ALL")
    assert "not read in pages" in log
    assert "trying again" not in log
    assert_each_change_once(source, sink)


@pytest.mark.full_only
def test_the_last_free_slot_is_left_to_others(start_postgres, postgres_sink, make_stream):
    source = start_postgres({"max_replication_slots": 2}).create_database()
    source.query(TABLE)
    stream = make_stream(source, postgres_sink, ["t"])
    stream.catch_up()
    write_backlog(source)
    assert PAGING not in stream.catch_up(env=DEBUG).stderr
    assert_same(source, postgres_sink, "t")


@pytest.mark.full_only
def test_cleanup_ends_a_frozen_workers_copy(source, started, tidemark_with_failpoints):
    stream = started(TABLE, tidemark=tidemark_with_failpoints)
    write_backlog(source)
    stream.start(env={"TIDEMARK_FAILPOINT": "before-page:1:STOP"}).wait_until_frozen()
    assert source.value(COPIES) == 1
    stream.command("cleanup", "--yes")
    wait_until(lambda: source.value(COPIES) == 0, "the copy to go", timeout=20)


@pytest.mark.full_only
def test_pages_wait_for_a_standby(private_postgres, postgres_sink, make_stream, tidemark_with_failpoints):
    source = private_postgres.create_database()
    source.query(TABLE)
    stream = make_stream(source, postgres_sink, ["t"], tidemark=tidemark_with_failpoints)
    stream.catch_up()
    source.query("SELECT pg_create_physical_replication_slot('standby', true)")
    write_backlog(source)
    worker = stream.start(env={"TIDEMARK_FAILPOINT": "before-page:1:STOP"})
    worker.wait_until_frozen()
    confirm = "SELECT (pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())).end_lsn"
    standby_has = source.value(confirm)
    private_postgres.configure(synchronized_standby_slots="standby")
    write_backlog(source, first=ROWS + 1)
    reader = "SELECT max(substring(query FROM 'LOGICAL (\\S+)')) FROM pg_stat_activity WHERE backend_type = 'walsender'"
    before = source.value(reader)

    worker.thaw()
    after = wait_until(lambda: (now := source.value(reader)) != before and now, "the reader to connect again")
    assert source.query("SELECT %s::pg_lsn <= %s", [after, standby_has]) == [(True,)]
    assert rows_in(postgres_sink) <= ROWS
    wait_until(lambda: source.value(confirm) and rows_in(postgres_sink) == 2 * ROWS, "the rest")


@pytest.mark.parametrize(
    ("privileges", "reads_pages"),
    [
        ("ALTER ROLE reader SUPERUSER", True),
        pytest.param("SELECT", False, marks=pytest.mark.full_only),
        pytest.param("GRANT SET ON PARAMETER temp_file_limit TO reader", True, marks=pytest.mark.full_only),
        pytest.param("ALTER ROLE reader SET temp_file_limit = '64MB'", True, marks=pytest.mark.full_only),
    ],
    ids=["superuser", "unprivileged", "granted", "limited"],
)
def test_the_temporary_file_of_a_page_is_bounded(start_postgres, postgres_sink, make_stream, privileges, reads_pages):
    source = start_postgres({"log_temp_files": 0}).create_database()
    source.query(f"""
        CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret-word'; {privileges};
        GRANT CREATE ON DATABASE {source.name} TO reader;
        CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t OWNER TO reader
    """)
    stream = make_stream(source.as_user("reader", "secret-word"), postgres_sink, [{"name": "t", "exclude": ["body"]}])
    stream.catch_up()
    # Small rows start the pages. One transaction then has 2 MiB of WAL, and 96 MiB of values.
    write_backlog(source, rows=4000)
    source.query("INSERT INTO t SELECT id, id, repeat('x', 32768) FROM generate_series(4001, 7000) id")
    write_backlog(source, first=7001)

    log = stream.catch_up(env=DEBUG).stderr
    sizes = [int(size) for size in re.findall(r"temporary file: .*, size (\d+)", source.server.log.read_text())]
    assert max(sizes, default=0) <= 64 << 20
    assert (PAGING in log, bool(sizes)) == (reads_pages, reads_pages)
    assert "trying again" not in log
    totals = "SELECT count(*), sum(n) FROM t"
    assert postgres_sink.query(totals) == source.query(totals)
