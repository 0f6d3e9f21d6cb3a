"""Every form in which a server logs a row."""

import json
import random
import struct

import pytest

from conformance.mysql import MariaDbSource, MySqlSource
from lab.mysql import execute, series, text
from lab.mysql_oracle import differences

CAUGHT_UP = ("run", "--until-caught-up")


def by_copy_and_by_log(source, sink, started, table, fill, **options):
    """Rows 0 and up come by the copy, and the same values again by the log."""
    source.database.query(fill)
    stream = started(source, sink, {"name": table, **options})
    source.database.query(f"UPDATE {table} SET id = -1 - id; {fill}")
    stream.catch_up()
    stream.command("compare")
    assert not differences(source.database, sink.database, table, as_text=options.get("textColumns", ()))


@pytest.mark.default_cases(destination="clickhouse", either=MySqlSource)
def test_zero_dates_are_null_unless_they_travel_as_text(either, destination, started):
    columns = "id int PRIMARY KEY, d date NOT NULL, dt datetime NOT NULL, ts timestamp NOT NULL, kept datetime(2)"
    table = either.define("orders", columns)
    fill = "INSERT INTO orders VALUES (0, 0, 0, 0, 0), (1, '2027-00-06', '2027-02-31', 0, '2027-02-31 01:02:03.5')"
    by_copy_and_by_log(either, destination, started, table, fill, textColumns=["kept"])
    assert destination.count(table) == 4


@pytest.mark.default_cases(either=MySqlSource)
def test_every_character_set(either, clickhouse, started):
    names = [name for name, *_ in either.database.query("SHOW CHARACTER SET") if name != "binary"]
    table = either.define(
        "texts", "id int PRIMARY KEY, " + ", ".join(f"c_{it} text CHARACTER SET {it}" for it in names)
    )
    sample = "".join(map(chr, [*range(1, 0x700), *range(0xE00, 0x1100), *range(0x2010, 0x2700, 3)]))
    sample += "".join(map(chr, [*range(0x3000, 0xD7A3, 37), *range(0xFF01, 0xFFA0), 0x1F30A, 0x20000]))
    values = ", ".join(f"CONVERT(@sample USING {it})" for it in names)
    fill = f"SET @sample = {text(sample)}; INSERT INTO texts VALUES (0, {values})"
    by_copy_and_by_log(either, clickhouse, started, table, fill)


@pytest.mark.full_only
def test_a_key_that_does_not_convert_back_is_found(either, clickhouse, started):
    table = either.define("names", "id varchar(9) CHARACTER SET cp932 PRIMARY KEY, note int")
    stream = started(either, clickhouse, table)
    either.lose_history(stream)
    # Unicode has one character for this and for 81E0.
    either.database.query("INSERT INTO names VALUES (_cp932 x'8790', 1), ('plain', 2)")
    stream.resync()
    assert clickhouse.database.query("SELECT id FROM names ORDER BY note") == [("≒",), ("plain",)]


def test_every_type_side_by_side(either, clickhouse, started):
    """The log lists signs and character sets for only some types, so a miscount shifts the rest."""
    cases = [*either.type_cases, *reversed(either.type_cases)]
    table = either.define("wide", "id int PRIMARY KEY, " + ", ".join(f"c{n} {it.name}" for n, it in enumerate(cases)))
    fill = "INSERT INTO wide VALUES (0, " + ", ".join(case.values[-1] for case in cases) + ")"
    by_copy_and_by_log(either, clickhouse, started, table, fill)


@pytest.mark.full_only
def test_numbers_in_json_are_printed_as_the_server_prints_them(mysql, clickhouse, started):
    rng = random.Random(1)
    numbers = [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(200)]
    numbers += [float(f"{digits}e{power}") for digits in (1, -1.5, 1.2345678901234567) for power in range(-25, 25)]
    table = mysql.define("documents", "id int PRIMARY KEY, doc json")
    rows = ", ".join(f"({row}, '[{number:.17e}]')" for row, number in enumerate(numbers))
    by_copy_and_by_log(mysql, clickhouse, started, table, f"INSERT INTO documents VALUES {rows}")


def test_partial_json_turned_on_later_arrives_whole(mysql, clickhouse, started):
    table = mysql.define("documents", "id int PRIMARY KEY, other json, doc json")
    document = {"a": "x" * 500, "list": [1, 2, 3], "b c": {"n": 1, "long": "y" * 50}}
    mysql.database.query(f"INSERT INTO documents VALUES (1, '[]', '{json.dumps(document)}')")
    stream = started(mysql, clickhouse, table)
    for change in (
        "JSON_SET(doc, '$.a', 'short', '$.\"b c\".n', 2)",
        "JSON_REMOVE(doc, '$.list[0]', '$.\"b c\".long')",
        "JSON_SET(doc, '$.list[last]', 'z', '$.list[9]', 4, '$.bb', JSON_OBJECT('k', 1.50))",
    ):
        mysql.database.query(f"SET binlog_row_value_options = PARTIAL_JSON; UPDATE documents SET doc = {change}")
        stream.catch_up()
        mysql.assert_equals(clickhouse, table)
    events = mysql.database.query(f"SHOW BINLOG EVENTS IN '{mysql.database.server.files()[-1]}'")
    assert "Update_rows_partial" in {event[2] for event in events}


@pytest.mark.default_cases(each=[MySqlSource, MariaDbSource])
@pytest.mark.breaks_servers
def test_a_compressed_log_with_no_checksums(each, clickhouse, started):
    source, table = each.database, each.create("orders", 5)
    stream = started(each, clickhouse, table)
    setting = "log_bin_compress" if source.server.is_mariadb else "binlog_transaction_compression"
    source.query(f"SET GLOBAL {setting} = ON")
    for first, checksum in ((10, "CRC32"), (5000, "NONE")):
        source.query(f"SET GLOBAL binlog_checksum = {checksum}; TRUNCATE /* {'long ' * 100} */ orders")
        each.insert_many(table, first, first + 2000, note_bytes=900)
        source.query(f"DELETE FROM orders WHERE id % 3 = 0; UPDATE orders SET id = -id WHERE id < {first + 9}")
        stream.catch_up()
        each.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_a_session_that_logs_less(either, clickhouse, started):
    table = either.define("orders", "id int PRIMARY KEY, note text, total int DEFAULT 5")
    either.database.query("INSERT INTO orders VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)")
    stream = started(either, clickhouse, table)
    minimal = "SET binlog_row_image = MINIMAL;"
    either.database.query(f"{minimal} UPDATE orders SET total = 9; DELETE FROM orders WHERE id = 1")
    either.database.query(f"{minimal} UPDATE orders SET id = 7 WHERE id = 2")
    stream.catch_up()
    either.assert_equals(clickhouse, table)

    for sql, reason, remedy in (
        (f"{minimal} INSERT INTO orders (id) VALUES (8)", "RowUndecodable", "binlog_row_image = FULL"),
        ("SET binlog_format = STATEMENT; UPDATE orders SET note = 'private'", "StatementLogged", "binlog_format = ROW"),
    ):
        either.database.query(sql)
        stopped = stream.command(*CAUGHT_UP, "--format", "json", expect=1)
        assert (stopped.json["error"]["reason"], remedy in stopped.stdout) == (reason, True)
        assert "private" not in stopped.stdout + stopped.stderr
        stream.resync()
    stream.catch_up()
    either.assert_equals(clickhouse, table)


@pytest.mark.default_cases(each=MySqlSource)
def test_an_xa_transaction_counts_when_it_commits(each, clickhouse, started):
    source, table = each.database, each.create("orders", 0)

    def prepare(row, then="XA PREPARE 'x{}'", rows=""):
        sql = rows or f"INSERT INTO orders VALUES ({row}, 'x')"
        source.query(f"XA START 'x{row}'; {sql}; XA END 'x{row}'; {then.format(row)}")

    prepare(1)
    stream = started(each, clickhouse, table)
    prepare(2)
    prepare(3)
    source.query("FLUSH LOCAL BINARY LOGS")
    stream.catch_up()
    assert clickhouse.count(table) == 0

    source.query("XA COMMIT 'x2'; XA ROLLBACK 'x3'; XA COMMIT 'x1'")
    prepare(4, "XA COMMIT 'x{}' ONE PHASE")
    prepare(5, "XA PREPARE 'x{0}'; XA ROLLBACK 'x{0}'")
    prepare(6, "XA PREPARE 'x{0}'; XA COMMIT 'x{0}'")
    prepare(7, "XA PREPARE 'x{0}'; XA COMMIT 'x{0}'", "INSERT INTO orders VALUES (7, REPEAT('x', 9000000))")
    assert "comparing" not in stream.catch_up().stderr
    assert [row for _, row, _ in clickhouse.log(table)] == [2, 1, 4, 6, 7]


@pytest.mark.full_only
def test_rows_that_were_logged_and_rolled_back_are_a_gap(mariadb, clickhouse, started):
    table = mariadb.create("orders", 1)
    mariadb.database.query("CREATE TABLE plain (id int) ENGINE = MyISAM")
    stream = started(mariadb, clickhouse, table)
    with mariadb.database.connect() as connection:
        execute(
            connection, "BEGIN; INSERT INTO orders VALUES (2, 'a'); SAVEPOINT s; INSERT INTO orders VALUES (3, 'b')"
        )
        execute(connection, "INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "RolledBack"


@pytest.mark.default_cases(either=MariaDbSource)
def test_a_copy_in_pieces_has_each_row_once(either, clickhouse, started):
    table = either.define("orders", "shop varchar(9), total decimal(30, 2), PRIMARY KEY (shop, total)")
    shop, total = "ELT(n % 3 + 1, 'a', 'B', 'é''')", "1000000000000000000000 + n / 100"
    either.database.query(f"INSERT INTO orders SELECT {shop}, {total} FROM {series(1, 60_000)}")
    started(either, clickhouse, table)
    assert clickhouse.database.query("SELECT count(), uniqExact(shop, total) FROM orders_cdc") == [(60_000, 60_000)]


@pytest.mark.default_cases(either=MariaDbSource)
@pytest.mark.breaks_servers
def test_a_damaged_event_stops_the_stream_until_its_remedy_is_followed(either, clickhouse, started):
    server, table = either.database.server, either.create("orders", 5)
    stream = started(either, clickhouse, table)
    either.database.query("INSERT INTO orders VALUES (6, 'as written'); INSERT INTO orders VALUES (7, 'later')")
    with (server.directory / "data" / server.files()[-1]).open("r+b") as log:
        log.seek(log.read().rindex(b"as written"))
        log.write(b"A")
    error = stream.report(*CAUGHT_UP, expect=2)["error"]
    assert (error["reason"], clickhouse.count(table)) == ("EventUndecodable", 5)

    assert "FLUSH BINARY LOGS" in error["remedy"]
    server.admin.query("FLUSH BINARY LOGS")
    stream.resync()
    stream.catch_up()
    either.assert_equals(clickhouse, table)


KEYS = {
    "bigint": "n * n - 9000",
    "bigint unsigned": "n * n * n",
    "decimal(12, 2) zerofill": "n * n / 100",
    "varchar(20) CHARACTER SET latin1": "CONCAT(ELT(n % 3 + 1, 'a', 'B', 'é'), n)",
    "binary(16)": "UNHEX(LEFT(SHA2(n, 256), 32))",
    "timestamp(3)": "FROM_UNIXTIME(1700000000 + n / 8)",
    "time(1)": "SEC_TO_TIME(n * 300 - 9000)",
}


@pytest.mark.full_only
def test_each_shard_is_sent_only_its_range(either, clickhouse, started):
    source, rows, width = either.database, 1200, 1000
    keys = KEYS | ({"uuid": "UUID()"} if source.server.is_mariadb else {})
    tables = [either.define(f"t{n}", f"id {key} PRIMARY KEY, note text") for n, key in enumerate(keys)]
    for table, value in zip(tables, keys.values(), strict=True):
        source.query(f"INSERT INTO {table} SELECT {value}, REPEAT('x', {width}) FROM {series(1, rows)}")
    # The anchor has the newest file sent.
    source.query("FLUSH LOCAL BINARY LOGS")

    def sent():
        return int(source.query("SHOW GLOBAL STATUS LIKE 'Bytes_sent'")[0][1])

    before = sent()
    started(either, clickhouse, *tables, parallelism=3)
    # One table that went to all three would count for two more.
    assert sent() - before < (len(tables) + 2) * rows * width
    assert [clickhouse.count(table) for table in tables] == [rows] * len(tables)
