"""Changes that the binlog omits: sessions with sql_log_bin = 0, statements, filters, crashes and restores."""

import shutil

import pytest

from conformance.mysql import MariaDbSource, MySqlSource
from lab import wait_until
from lab.mysql import MySqlDatabase, execute

CAUGHT_UP = ("run", "--until-caught-up")
COLUMNS = "(id int PRIMARY KEY, note int)"
PARTITIONS = "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (2), PARTITION p1 VALUES LESS THAN (100))"
REDEFINED = {
    "recreated": f"DROP TABLE {{t}}; CREATE TABLE {{t}} {COLUMNS}; INSERT INTO {{t}} VALUES (9, 9)",
    "swapped": "RENAME TABLE {t} TO {t}_old, {t}_spare TO {t}",
    "altered": "ALTER TABLE {t} DROP note; ALTER TABLE {t} ADD note int",
    "partition_dropped": "ALTER TABLE {t} DROP PARTITION p0",
}
# MariaDB shows these only to a user with PROCESS.
EMPTIED = {
    "truncated": "TRUNCATE {t}; INSERT INTO {t} VALUES (9, 9)",
    "partition_truncated": "ALTER TABLE {t} TRUNCATE PARTITION p0",
    "partition_exchanged": "ALTER TABLE {t} EXCHANGE PARTITION p0 WITH TABLE {t}_spare",
}
HARMLESS = {
    "indexed": "ALTER TABLE {t} ADD INDEX (note)",
    "optimized": "OPTIMIZE TABLE {t}",
    "widened": "ALTER TABLE {t} MODIFY note bigint",
    "extended": "ALTER TABLE {t} ADD total int NOT NULL DEFAULT 5, ADD remark text",
    "partition_added": "ALTER TABLE {t} ADD PARTITION (PARTITION p2 VALUES LESS THAN (200))",
}


def create_tables(source, names):
    for name in names:
        partitions = PARTITIONS if name.startswith("partition") else ""
        source.database.query(
            f"""CREATE TABLE {name} {COLUMNS} {partitions}; CREATE TABLE {name}_spare {COLUMNS};
            INSERT INTO {name} VALUES (1, 1), (2, 2)"""
        )
    return [f"{source.database.name}.{name}" for name in names]


def run_unlogged(source, scripts):
    statements = "; ".join(script.format(t=name) for name, script in scripts.items())
    source.database.query(f"SET sql_log_bin = 0; {statements}")


def connect_as_new_user(source):
    """With the privileges that streaming needs. The shared server's usual user stays as it is."""
    user = f"user_{source.database.name}"
    source.database.server.create_user(user, "SELECT, REPLICATION SLAVE, REPLICATION CLIENT")
    source.database = MySqlDatabase(source.database.server, source.database.name, user)
    return user


def assert_resync_repairs(stream, source, sink, tables):
    assert [table["name"] for table in stream.resync()["tables"]] == sorted(tables)
    stream.catch_up()
    source.assert_equals(sink, *tables)
    assert stream.report("check")["level"] == "healthy"


@pytest.mark.default_cases(either=MySqlSource)
def test_unlogged_ddl_is_a_gap_only_where_rows_differ(either, clickhouse, make_stream):
    connect_as_new_user(either)
    scripts = REDEFINED | EMPTIED | HARMLESS
    tables = create_tables(either, scripts)
    stream = make_stream(either.database, clickhouse.database, tables)
    findings = stream.report("preflight")["findings"]
    assert [finding["reason"] for finding in findings] == ["TableIdUnreadable"] * either.database.server.is_mariadb
    for finding in findings:
        either.database.query(f"SET sql_log_bin = 0; {finding['fix']}")
    stream.catch_up()

    run_unlogged(either, scripts)
    assert stream.report("check", expect=2)["reason"] == "VerificationPending"
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "TableRewritten"
    assert_resync_repairs(stream, either, clickhouse, tables[: -len(HARMLESS)])
    either.assert_equals(clickhouse, *tables)


@pytest.mark.full_only
@pytest.mark.parametrize("change", REDEFINED)
def test_a_table_is_redefined_as_soon_after_its_creation_as_possible(either, clickhouse, started, change):
    wait_until(lambda: either.database.value("SELECT MICROSECOND(NOW(6)) < 100000"), "a new second", interval=0.01)
    stream = started(either, clickhouse, *create_tables(either, [change]))
    run_unlogged(either, {change: REDEFINED[change]})
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "TableRewritten"


@pytest.mark.full_only
def test_a_running_worker_finds_an_unlogged_replacement(each, clickhouse, started):
    worker = started(each, clickhouse, *create_tables(each, ["recreated"])).start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    run_unlogged(each, {"recreated": REDEFINED["recreated"]})
    assert worker.wait() == 1


@pytest.mark.full_only
def test_an_imported_tablespace_and_an_encoded_name(either, clickhouse, started):
    source = either.database
    source.query(f"SET sql_log_bin = 0; GRANT PROCESS ON *.* TO {connect_as_new_user(either)}")
    [table] = create_tables(either, ["orders"])
    source.query("CREATE TABLE `É-波` LIKE orders; INSERT INTO `É-波` VALUES (1, 1)")
    stream = started(either, clickhouse, table, {"name": "`É-波`", "target": "encoded"})
    directory = source.server.directory / "data" / source.name
    with source.connect() as session:
        execute(session, "SET sql_log_bin = 0; TRUNCATE `É-波`; ALTER TABLE orders DISCARD TABLESPACE")
        execute(session, "FLUSH TABLES orders_spare FOR EXPORT")
        for extension in ("ibd", "cfg"):
            shutil.copy(directory / f"orders_spare.{extension}", directory / f"orders.{extension}")
        execute(session, "UNLOCK TABLES; ALTER TABLE orders IMPORT TABLESPACE")
    stream.catch_up(expect=1)
    assert stream.resync()["totals"]["extraInTarget"] == 3


@pytest.mark.default_cases(either=MySqlSource, route="trigger")
@pytest.mark.parametrize("route", ["trigger", "view", "function"])
def test_a_statement_reaches_the_table_from_another_database(either, clickhouse, started, cleanup, route):
    [table] = create_tables(either, ["orders"])
    other = cleanup.enter_context(either.database.server.create_database())
    other.query(
        f"""CREATE TABLE plain (id int); CREATE TABLE triggering (id int); CREATE VIEW shown AS SELECT * FROM {table};
        CREATE TRIGGER writes AFTER INSERT ON triggering FOR EACH ROW UPDATE {table} SET note = 7;
        CREATE FUNCTION write_orders() RETURNS int DETERMINISTIC BEGIN UPDATE {table} SET note = 7; RETURN 1; END"""
    )
    stream = started(either, clickhouse, table)
    other.query("SET binlog_format = STATEMENT; INSERT INTO plain VALUES (1)")
    # Only MySQL logs which databases a statement has opened.
    assert ("comparing" in stream.catch_up().stderr) == either.database.server.is_mariadb

    statement = {
        "trigger": "INSERT INTO triggering VALUES (1)",
        "view": "UPDATE shown SET note = 7",
        "function": "DO write_orders()",
    }[route]
    other.query(f"SET binlog_format = STATEMENT; {statement}")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "StatementLogged"
    assert_resync_repairs(stream, either, clickhouse, [table])


@pytest.mark.breaks_servers
@pytest.mark.default_cases(each=MariaDbSource)
def test_a_restart_is_no_gap_unless_a_binlog_filter_came_and_went(each, clickhouse, started):
    server = each.database.server
    [table] = create_tables(each, ["orders"])
    stream = started(each, clickhouse, table)
    server.restart()
    each.database.query("FLUSH LOCAL BINARY LOGS; INSERT INTO orders VALUES (3, 3)")
    assert "comparing" not in stream.catch_up().stderr

    server.settings["binlog-ignore-db"] = each.database.name
    server.restart()
    each.database.query("INSERT INTO orders VALUES (4, 4)")
    assert "binlog_ignore_db" in stream.report(*CAUGHT_UP, expect=2)["error"]["remedy"]
    del server.settings["binlog-ignore-db"]
    server.restart()
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "WritesNotLogged"
    assert_resync_repairs(stream, each, clickhouse, [table])


@pytest.mark.full_only
@pytest.mark.breaks_servers
def test_a_crash_loses_the_end_of_a_binlog_that_was_not_synced(each, clickhouse, started):
    server = each.database.server
    [table] = create_tables(each, ["orders"])
    stream = started(each, clickhouse, table)
    binlog = server.directory / "data" / server.files()[-1]
    synced = binlog.read_bytes()
    each.database.query("INSERT INTO orders VALUES (3, 3); FLUSH ENGINE LOGS")
    server.crash()
    binlog.write_bytes(synced)
    server.start()
    assert each.database.value("SELECT COUNT(*) FROM orders") == 3
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] in ("WritesNotLogged", "BinlogPurged")
    assert_resync_repairs(stream, each, clickhouse, [table])


@pytest.mark.full_only
@pytest.mark.breaks_servers
def test_a_reset_binlog_is_purged_up_to_exactly_the_offset(either, clickhouse, started):
    server = either.database.server
    [table] = create_tables(either, ["orders"])
    server.reset_log()
    either.database.query("INSERT INTO orders VALUES (3, 3)")
    stream = started(either, clickhouse, table)
    server.reset_log()
    either.database.query("INSERT INTO orders VALUES (4, 4)")
    server.purge()
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "BinlogReset"
    assert_resync_repairs(stream, either, clickhouse, [table])


@pytest.mark.full_only
@pytest.mark.breaks_servers
@pytest.mark.parametrize("table_count", [1, 2])
def test_a_restore_to_before_a_resync(each, clickhouse, started, tmp_path, table_count):
    """With two tables, the other one's offset precedes the backup, and so is still valid."""
    source, server = each.database, each.database.server
    tables = create_tables(each, ["orders", "other"][:table_count])
    stream = started(each, clickhouse, *tables)
    source.query("SET binlog_format = STATEMENT; INSERT INTO orders VALUES (3, 3)")
    stream.catch_up(expect=1)
    with server.frozen():
        shutil.copytree(server.directory / "data", tmp_path / "backup")
    source.query("INSERT INTO orders VALUES (4, 4)")
    stream.resync()

    server.crash()
    shutil.rmtree(server.directory / "data")
    shutil.copytree(tmp_path / "backup", server.directory / "data")
    server.start()
    for row in range(10, 20):
        source.query(f"INSERT INTO orders VALUES ({row}, 0)")
    assert stream.report("check", expect=None)["level"] in ("gap_detected", "unknown")
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    each.assert_equals(clickhouse, *tables)
