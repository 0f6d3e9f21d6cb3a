"""Wide tables, reserved column names, and values at the limits of ClickHouse's types."""

import json
import subprocess
import sys

import pytest

from conformance.clickhouse import run_remedy
from lab import assert_same
from lab.commands import REPOSITORY
from lab.stream import environment

CAUGHT_UP = ("run", "--until-caught-up")
RESERVED_NAMES = ["_op", "_version", "_deleted", "_written_at", "_row_exists", "_block_number", "_block_offset"]


@pytest.fixture
def sink(clickhouse_sink):
    return clickhouse_sink


@pytest.mark.default_cases(column_count=160)
@pytest.mark.parametrize("column_count", [160, 900, 1590])
def test_a_wide_table_streams_through_nginx(source, sink, make_stream, start_nginx, column_count):
    names = [f"column_{index}_".ljust(63, "x") for index in range(column_count)]
    source.query(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{name} timestamptz' for name in names)})")
    source.query(f"INSERT INTO t (id, {names[-1]}) VALUES (1, now()), (2, now())")
    stream = make_stream(source, start_nginx(sink.server).proxy_database(sink), ["t"])
    stream.catch_up()
    source.query(f"TRUNCATE t; ALTER TABLE t ADD note text; INSERT INTO t (id, {names[0]}) VALUES (3, now())")
    stream.catch_up()
    source.query("INSERT INTO t (id, note) VALUES (4, 'repaired')")
    assert stream.resync()["totals"]["missingInTarget"] == 1
    stream.catch_up()
    stream.command("compare")
    rows = sink.query(f"SELECT id, note, {names[0]} IS NOT NULL FROM t ORDER BY id")
    assert rows == [(3, None, 1), (4, "repaired", 0)]


def test_reserved_and_virtual_names_stream(source, sink, make_stream):
    sink.query("CREATE TABLE plain (id Int32) ENGINE = MergeTree ORDER BY id")
    described = sink.query("DESCRIBE plain SETTINGS describe_include_virtual_columns = 1")
    virtual_names = [name for name, *_ in described[1:] if name not in RESERVED_NAMES]
    assert "_part" in virtual_names
    renamed = [*RESERVED_NAMES, "_version__source"]
    names = [*renamed, "_version_", *virtual_names]
    target_names = [f"{name}__source" if name in renamed else name for name in names]
    source.query(f"CREATE TABLE t ({', '.join(f'{name} int' for name in names)}, PRIMARY KEY (_op))")

    def insert_row(first):
        source.query(f"INSERT INTO t VALUES ({', '.join(str(first + index) for index in range(len(names)))})")

    def assert_equal():
        rows = sink.query(f"SELECT {', '.join(target_names)} FROM t ORDER BY 1")
        assert rows == source.query("SELECT * FROM t ORDER BY 1")
        stream.command("compare")

    insert_row(100)
    stream = make_stream(source, sink, ["t"])
    findings = [finding for finding in stream.report("preflight")["findings"] if finding["reason"] == "ColumnRenamed"]
    assert [finding["message"].split()[1] for finding in findings] == renamed
    assert "_row_exists__source" in findings[4]["message"]
    stream.catch_up()
    source.query("TRUNCATE t")
    insert_row(200)
    insert_row(300)
    source.query("UPDATE t SET _deleted = 1, _row_exists = 0; DELETE FROM t WHERE _op = 300")
    stream.catch_up()
    assert_equal()

    source.query("ALTER TABLE t RENAME _deleted TO removed")
    target_names[2] = "removed"
    insert_row(400)
    stream.catch_up()
    sink.query("OPTIMIZE TABLE t_cdc_state FINAL")
    assert_equal()


@pytest.mark.full_only
def test_names_that_read_as_keywords_survive_a_server_restart(source, start_clickhouse, make_stream):
    sink = start_clickhouse().create_database()
    names = ["top", "true", "False", "inf", "Infinity", "nan", "not", "null"]
    columns = ", ".join(f'"{name}" int DEFAULT {value}' for value, name in enumerate(names, 10))
    source.query(f'CREATE TABLE t ({columns}, PRIMARY KEY ("true")); INSERT INTO t DEFAULT VALUES')
    stream = make_stream(source, sink, ["t"])
    assert "key column true" in stream.catch_up(expect=2).stderr
    source.query('ALTER TABLE t RENAME "true" TO id; ALTER TABLE t ADD "true" int DEFAULT 7')
    stream.catch_up()
    sink.server.restart()
    assert_same(source, sink, "t")
    source.query("UPDATE t SET inf = 0")
    stream.catch_up()
    stream.command("compare")


def test_infinity_is_stored_beyond_every_finite_value(source, sink, make_stream):
    values = ["-infinity", "0001-01-01", "9999-12-31 23:59:59.999999", "infinity"]
    source.query("CREATE TABLE t (id int, day date, at timestamp, instant timestamptz, PRIMARY KEY (id, day, at))")

    def insert_rows(first):
        for row, value in enumerate(values, first):
            source.query(f"INSERT INTO t VALUES ({row}, '{value}', '{value}', '{value} UTC')".replace("ty UTC", "ty"))

    insert_rows(0)
    stream = make_stream(source, sink, ["t"])
    stream.catch_up()
    source.query("ALTER TABLE t ADD until date DEFAULT 'infinity', ADD since timestamptz DEFAULT '-infinity'")
    insert_rows(4)
    stream.catch_up()
    stream.command("compare")
    days = [-719_528, -719_162, 2_932_896, 2_932_897]
    day_micros = 86_400_000_000
    micros = [day * day_micros + (day > 0) * (day_micros - 1) for day in days]
    columns = "toInt32(day), toUnixTimestamp64Micro(at), toUnixTimestamp64Micro(instant)"
    rows = sink.query(f"SELECT {columns}, toInt32(until), toUnixTimestamp64Micro(since) FROM t ORDER BY id")
    assert rows == [(day, at, at, days[-1], micros[0]) for day, at in zip(days, micros, strict=True)] * 2
    assert sink.value("SELECT count() FROM t WHERE instant > now() AND day > today()") == 4

    source.query("UPDATE t SET instant = '9999-12-31 23:59:59.999999 UTC' WHERE id = 3")
    assert stream.report("compare", expect=1)["totals"]["valueMismatch"] == 1
    source.query("UPDATE t SET until = '10000-01-01' WHERE id = 3")
    assert "column until" in stream.catch_up(expect=2).stderr


@pytest.mark.default_cases(path="log")
@pytest.mark.parametrize("path", ["copy", "log", "default", "key"])
def test_all_columns_with_refused_values_are_named_at_once(source, sink, make_stream, path):
    key = "id, day" if path == "key" else "id"
    columns = "" if path == "default" else "amount numeric(9, 2), day date,"
    source.query(f"CREATE TABLE t (id int, {columns} PRIMARY KEY ({key}))")
    stream = make_stream(source, sink, ["t"])
    if path != "copy":
        stream.catch_up()
    if path == "default":
        source.query("INSERT INTO t VALUES (1), (2)")
        source.query("ALTER TABLE t ADD amount numeric(9, 2) DEFAULT 'NaN', ADD day date DEFAULT '0044-03-15 BC'")
    else:
        source.query("INSERT INTO t VALUES (1, 'NaN', '2020-01-01'), (2, 1, '0044-03-15 BC')")
    error = stream.report(*CAUGHT_UP, expect=2)["error"]
    assert "column amount" in error["message"]
    assert "column day" in error["message"]
    assert "Add amount, day to the table's `textColumns`" in error["remedy"]
    assert ("another `target`" in error["remedy"]) == (path == "key")

    target = "other" if path == "key" else "t"
    stream.spec["tables"][0] |= {"textColumns": ["amount", "day"], "target": target}
    if stream.catch_up(expect=None).code == 1:
        stream.resync()
        stream.catch_up()
    expected = source.query("SELECT id, amount::text, day::text FROM t ORDER BY id")
    assert sink.query(f"SELECT id, amount, day FROM {target} ORDER BY id") == expected


@pytest.mark.full_only
def test_a_null_from_between_two_schema_changes_has_a_remedy(source, sink, make_stream):
    source.query("CREATE TABLE t (id int PRIMARY KEY, total int NOT NULL)")
    stream = make_stream(source, sink, ["t"])
    stream.catch_up()
    source.query("ALTER TABLE t ALTER total DROP NOT NULL; INSERT INTO t VALUES (1, NULL); UPDATE t SET total = 2")
    source.query("ALTER TABLE t ALTER total SET NOT NULL")
    error = stream.report(*CAUGHT_UP, expect=2)["error"]
    assert "column total" in error["message"]
    run_remedy(sink, error["remedy"])
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.full_only
def test_sparse_decimal_columns_stay_within_the_memory_limit(source, sink, make_stream):
    columns = ", ".join(f"amount_{index} numeric(76, 2)" for index in range(300))
    source.query(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    stream = make_stream(source, sink, ["t"])
    timer = [sys.executable, REPOSITORY / "e2e/bench/timed.py"]
    command = [*timer, stream.tidemark.path, *CAUGHT_UP, "-f", stream.write_manifest()]
    for first in (1, 30_001):
        rows = f"SELECT n, n, -n FROM generate_series({first}, {first + 29_999}) n"
        source.query(f"INSERT INTO t (id, amount_0, amount_299) {rows}")
        _, _, peak_bytes, *_ = json.loads(subprocess.check_output(command, env=environment(stream.env)))
        print(f"{peak_bytes >> 20} MiB")
        assert peak_bytes < 128 << 20
    exact = "amount_0 = id AND amount_299 = -id AND amount_150 IS NULL"
    assert sink.query(f"SELECT count(), countIf({exact}) FROM t") == [(60_000, 60_000)]
    assert sink.value("SELECT count() FROM t_cdc") == 60_000
