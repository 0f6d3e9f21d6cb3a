"""Logs that are purged, reset or another server's, and failovers that lose nothing."""

import signal
import threading

import pymysql
import pytest

from conformance.journal import Journal
from conformance.mysql import MariaDbSource, MySqlFileSource, MySqlSource
from lab import wait_until
from lab.mysql import MySqlDatabase, execute

CAUGHT_UP = ("run", "--until-caught-up")
ELSEWHERE = "aaaaaaaa-0000-0000-0000-00000000000a"
breaks_servers = pytest.mark.breaks_servers


def insert(source, table, *rows, note="new"):
    for row in rows:
        source.commit([(table, ("insert", row, note))])


def gap(stream):
    """The reason, on which a probe and a worker agree."""
    check = stream.report("check", expect=1)
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == check["reason"]
    return check["reason"]


def move_to(server, source, stream):
    source.database = MySqlDatabase(server, source.database.name)
    stream.env["TIDEMARK_SOURCE_URL"] = source.database.url


@pytest.mark.default_cases(each=[MySqlSource, MySqlFileSource])
def test_a_purge_is_a_gap_that_names_both_positions(each, clickhouse, started):
    table = each.create("orders", 5)
    stream = started(each, clickhouse, table)
    insert(each, table, 6)
    each.database.server.purge()
    check = stream.report("check", expect=1)
    assert check["committedOffset"] in check["message"]
    assert check["minAvailableOffset"] in check["message"]
    assert gap(stream) == "BinlogPurged"

    plan = stream.resync()
    assert (plan["totals"]["missingInTarget"], plan["replacesSlot"]) == (1, None)
    insert(each, table, 7)
    stream.catch_up()
    each.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_a_purge_of_what_has_been_read_is_no_gap(either, clickhouse, started):
    table = either.create("orders", 5)
    stream = started(either, clickhouse, table)
    insert(either, table, 6)
    stream.catch_up()
    either.database.server.purge()
    insert(either, table, 7)
    stream.catch_up()
    either.assert_equals(clickhouse, table)


@pytest.mark.default_cases(each=MySqlSource, after="changes")
@breaks_servers
@pytest.mark.parametrize("after", ["copy", "changes"])
def test_a_log_that_was_reset_and_has_grown_past_the_offset_is_a_gap(each, clickhouse, started, after):
    server, table = each.database.server, each.create("orders", 0)
    # Both logs then have events of the same sizes at the same places.
    server.reset_log()
    insert(each, table, 11, 12)
    stream = started(each, clickhouse, table)
    if after == "changes":
        insert(each, table, 13)
        stream.catch_up()
    server.reset_log()
    assert gap(stream) == "BinlogReset"
    insert(each, table, *range(21, 28))
    assert gap(stream) == "BinlogReset"
    # And here the offset is inside some event.
    for size in range(4, 40, 5):
        server.reset_log()
        each.insert_many(table, size * 100, size * 100 + 99, size)
        assert stream.report("check", expect=1)["reason"] == "BinlogReset"
    assert stream.resync()["totals"]["missingInTarget"] == 807
    insert(each, table, 30)
    stream.catch_up()
    each.assert_equals(clickhouse, table)


@pytest.mark.full_only
@breaks_servers
def test_a_reset_under_a_running_worker_stops_it(each, clickhouse, started):
    table = each.create("orders", 5)
    worker = started(each, clickhouse, table).start()
    insert(each, table, 6)
    wait_until(lambda: clickhouse.count(table) == 6, "the row")
    each.database.server.reset_log()
    insert(each, table, *range(10, 40))
    assert worker.wait() == 1
    assert clickhouse.count(table) == 6


@breaks_servers
def test_a_hole_in_the_gtids_is_filled_or_else_a_gap(mysql, clickhouse, started):
    table = mysql.create("orders", 0)

    def commit(*numbers):
        statements = (f"SET gtid_next = '{ELSEWHERE}:{n}'; INSERT INTO {table} VALUES ({n}, 'x')" for n in numbers)
        mysql.database.query("; ".join(statements))

    commit(*range(1, 11))
    stream = started(mysql, clickhouse, table)
    commit(*range(100, 111))
    stream.catch_up()
    assert f"{ELSEWHERE}:1-10:100-110" in stream.report("check")["committedOffset"]
    commit(*range(11, 21))
    stream.catch_up()
    assert [row for _, row, _ in clickhouse.log(table)[10:]] == [*range(100, 111), *range(11, 21)]

    # As when a backup is loaded: the server has the transaction, and no log of it.
    mysql.database.query(f"SET GLOBAL gtid_purged = '+{ELSEWHERE}:50'")
    assert gap(stream) == "BinlogPurged"


@pytest.mark.default_cases(either=MySqlSource)
def test_tagged_gtids_and_domains(either, clickhouse, started):
    table = either.create("orders", 0)
    version = either.database.value("SELECT VERSION()")
    aside = "gtid_domain_id = 7" if "MariaDB" in version else "gtid_next = 'AUTOMATIC:batch_job'"
    either.database.query(f"SET {aside}; INSERT INTO {table} VALUES (1, 'x'); FLUSH LOCAL BINARY LOGS")
    stream = started(either, clickhouse, table)
    for row in (2, 4):
        either.database.query(f"SET {aside}; INSERT INTO {table} VALUES ({row}, 'x')")
        insert(either, table, row + 1)
        stream.catch_up()
    assert [row for _, row, _ in clickhouse.log(table)] == [1, 2, 3, 4, 5]


@pytest.mark.full_only
@breaks_servers
def test_another_server_is_a_gap_until_the_secret_is_put_right(each, clickhouse, started, another):
    table, own = each.create("orders", 5), each.database
    stream = started(each, clickhouse, table)
    stranger = another(each, server_id=1)
    stranger.create_database(own.name)
    move_to(stranger, each, stream)
    each.create("orders")
    each.database.query("DELETE FROM orders; " + "ANALYZE TABLE orders; " * 20)
    assert gap(stream) in ("SourceLacksHistory", "BinlogReset", "SourceChanged")
    assert stream.report("resync", "plan")["totals"]["extraInTarget"] == 5

    move_to(own.server, each, stream)
    insert(each, table, 6)
    stream.catch_up()
    each.assert_equals(clickhouse, table)


@pytest.mark.default_cases(either=MySqlSource)
@breaks_servers
def test_a_failover_across_ddl_carries_on_once_the_replica_has_the_history(either, clickhouse, started, another):
    primary, replica = either.database.server, another(either)
    journal = Journal(either)
    table = journal.tables[0]
    replica.replicate(primary)
    stream = started(either, clickhouse, *journal.tables)
    replica.admin.query("STOP REPLICA")
    journal.write(5)
    either.database.query(f"ALTER TABLE {table} ADD total int DEFAULT 5 AFTER id")
    journal.write(5)
    stream.catch_up()
    journal.write(5)
    either.database.query(f"ALTER TABLE {table} ADD state varchar(5) FIRST")
    journal.write(5)

    move_to(replica, either, stream)
    assert gap(stream) == "SourceLacksHistory"
    replica.admin.query("START REPLICA")
    replica.catch_up_with(primary)
    primary.crash()
    replica.promote()
    journal.write(5)
    assert stream.report(*CAUGHT_UP)["rowsCopied"] == 0
    journal.assert_delivered(clickhouse)


@pytest.mark.full_only
@breaks_servers
def test_a_replica_of_a_look_alike_has_the_gtids_and_not_the_history(mariadb, clickhouse, started, another):
    table = mariadb.create("orders", 5)
    stream = started(mariadb, clickhouse, table)
    stranger = another(mariadb)
    stranger.admin.query(
        f"""SET server_id = 1, timestamp = 1700000000; CREATE DATABASE {mariadb.database.name};
        CREATE TABLE {table} (id bigint PRIMARY KEY, note longtext);
        INSERT INTO {table} VALUES (1, 'x'); INSERT INTO {table} VALUES (2, 'x')"""
    )
    move_to(stranger, mariadb, stream)
    assert gap(stream) == "SourceLacksHistory"


@pytest.mark.default_cases(either=MariaDbSource, replicated=False)
@breaks_servers
@pytest.mark.parametrize("replicated", [True, False], ids=["kept", "lost"])
def test_rows_written_past_the_checkpoint_must_be_on_the_replica(
    either, clickhouse, started, another, tidemark_with_failpoints, replicated
):
    primary, replica = either.database.server, another(either)
    table = either.create("orders", 5)
    replica.replicate(primary)
    stream = started(either, clickhouse, table, tidemark=tidemark_with_failpoints)
    if not replicated:
        replica.promote()
    insert(either, table, 6)
    stream.catch_up(expect=-signal.SIGKILL, env={"TIDEMARK_FAILPOINT": "after-write:1:KILL"})
    if replicated:
        replica.catch_up_with(primary)
        replica.promote()
    move_to(replica, either, stream)
    insert(either, table, 7, 8)
    if replicated:
        stream.catch_up()
        assert [row for _, row, _ in clickhouse.log(table)[5:]] == [6, 7, 8]
    else:
        assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "TargetAhead"


@pytest.mark.default_cases(each=MySqlSource)
@breaks_servers
def test_the_anchor_waits_for_a_commit_that_is_logged_and_not_visible(each, clickhouse, make_stream):
    source, table = each.database, each.create("orders", 5)
    if source.server.is_mariadb:
        name, wait_point = "rpl_semi_sync_master", ", GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC"
    else:
        source.query("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
        name, wait_point = "rpl_semi_sync_source", ""
    source.query(f"SET GLOBAL {name}_timeout = 600000, GLOBAL {name}_enabled = ON{wait_point}")
    committing = threading.Thread(target=insert, args=(each, table, 6))
    committing.start()
    waits = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%semi-sync%'"
    wait_until(lambda: source.query(waits), "the commit to wait for a replica")

    stream = make_stream(source, clickhouse.database, [table])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output or "waiting for" in worker.output, "the anchor")
    source.query(f"SET GLOBAL {name}_enabled = OFF")
    committing.join()
    wait_until(lambda: "streaming" in worker.output and clickhouse.count(table) == 6, "the row")


@pytest.mark.full_only
def test_the_first_copy_waits_for_no_writer_and_holds_none_up(
    either, clickhouse, make_stream, tidemark_with_failpoints
):
    table = either.create("orders", 8000, note_bytes=1900)
    stream = make_stream(either.database, clickhouse.database, [table], tidemark=tidemark_with_failpoints)
    with either.database.connect() as open_transaction:
        execute(open_transaction, f"BEGIN; UPDATE {table} SET note = 'late' WHERE id = 1")
        worker = stream.start(*CAUGHT_UP, env={"TIDEMARK_FAILPOINT": "before-write:1:STOP"})
        worker.wait_until_frozen()
        execute(open_transaction, f"SET lock_wait_timeout = 1; DELETE FROM {table} WHERE id > 7000; COMMIT")
    worker.thaw()
    assert worker.wait() == 0
    either.assert_equals(clickhouse, table)


@pytest.mark.default_cases(either=MariaDbSource)
def test_a_stalled_sink_keeps_no_alter_table_waiting(either, postgres_sink, make_stream, tidemark_with_failpoints):
    # More than the worker and the sockets can take in.
    table = either.create("orders", 2000, note_bytes=25_000)
    stream = make_stream(either.database, postgres_sink, [table], tidemark=tidemark_with_failpoints)
    worker = stream.start(*CAUGHT_UP, env={"TIDEMARK_FAILPOINT": "after-anchor:1:STOP"})
    worker.wait_until_frozen()
    with postgres_sink.connect() as blocker, blocker.transaction():
        blocker.execute(f"LOCK TABLE {table} IN SHARE MODE")
        worker.thaw()
        waits = f"SELECT FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted"
        wait_until(lambda: postgres_sink.query(waits), "the first write")
        either.database.query(f"SET lock_wait_timeout = 30; ALTER TABLE {table} COMMENT 'not held up'")
    assert worker.wait() == 0
    assert postgres_sink.value(f"SELECT count(*) FROM {table}") == 2000


@breaks_servers
def test_a_time_as_a_replica_that_does_not_log_is_a_gap(mariadb, clickhouse, started, another):
    """MariaDB's default. Two switchovers leave a log with nothing amiss but its numbers."""
    own, other = mariadb.database.server, another(mariadb)
    own.settings["log-slave-updates"] = "OFF"
    own.restart()
    table = mariadb.create("orders", 5)
    other.replicate(own)
    other.promote()
    stream = started(mariadb, clickhouse, table)
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")

    own.admin.query("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos")
    other.admin.query(f"INSERT INTO {table} VALUES (6, 'unlogged')")
    own.replicate(other)
    assert worker.wait() == 2
    assert stream.report("check", expect=2)["reason"] == "ReplicaNotLogging"

    own.promote()
    insert(mariadb, table, 7)
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "GtidsSkipped"
    assert stream.resync()["totals"]["missingInTarget"] == 1


@pytest.mark.default_cases(flaw="incident")
@breaks_servers
@pytest.mark.parametrize("flaw", ["disorder", "incident"])
def test_a_log_that_shows_its_own_flaw_is_a_gap_that_a_resync_mends(mariadb, clickhouse, started, flaw):
    source, table = mariadb.database, mariadb.create("orders", 5)
    stream = started(mariadb, clickhouse, table)
    if flaw == "disorder":
        source.query(f"SET server_id = 9, gtid_seq_no = 1; INSERT INTO {table} VALUES (6, 'x')")
    else:
        source.query("CREATE TABLE plain (note longtext) ENGINE = MyISAM")
        source.query("SET GLOBAL binlog_stmt_cache_size = 4096, GLOBAL max_binlog_stmt_cache_size = 4096")
        with pytest.raises(pymysql.Error):
            source.query("INSERT INTO plain VALUES (REPEAT('x', 100000))")
    insert(mariadb, table, 7)
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "HistoryRewritten"
    stream.resync()
    insert(mariadb, table, 8)
    stream.catch_up()
    mariadb.assert_equals(clickhouse, table)
