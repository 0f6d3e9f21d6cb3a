"""What is particular to a ClickHouse sink."""

import time

import pytest

from conformance.clickhouse import ClickHouseSink
from conformance.journal import Journal
from conformance.postgres import PostgresSource
from lab import assert_same, differences, wait_until


@pytest.fixture
def sink(connect):
    return connect(ClickHouseSink)


@pytest.fixture
def source(connect):
    return connect(PostgresSource).database


@pytest.fixture
def journal(source):
    return Journal(PostgresSource(source))


@pytest.fixture
def stream(journal, source, sink, make_stream):
    stream = make_stream(source, sink.database, journal.tables)
    stream.catch_up()
    return stream


def test_too_many_parts_is_waited_out(journal, sink, stream):
    sink.database.query("ALTER TABLE orders_cdc_state MODIFY SETTING parts_to_throw_insert = 2")
    sink.database.query("SYSTEM STOP MERGES orders_cdc_state")
    worker = stream.start()
    wait_until(lambda: journal.write(1) or "TOO_MANY_PARTS" in worker.output, "too many parts", interval=0.3)
    sink.database.query("SYSTEM START MERGES orders_cdc_state")
    sink.database.query("ALTER TABLE orders_cdc_state RESET SETTING parts_to_throw_insert")
    journal.source.commit([(journal.tables[0], ("update", 0, "no such row"))])
    wait_until(lambda: stream.command("compare", expect=None).code == 0, "the worker", interval=0.5)
    assert worker.stop() == 0
    journal.assert_delivered(sink)


def test_null_and_the_ends_of_the_calendar(source, sink, make_stream):
    rows = "(1, NULL, NULL), (2, '0001-01-01', '0001-01-01'), (3, '9999-12-31 23:59:59.999999', '9999-12-31')"
    source.query(f"CREATE TABLE t (id int PRIMARY KEY, at timestamp, day date); INSERT INTO t VALUES {rows}")
    stream = make_stream(source, sink.database, ["t"])
    stream.catch_up()
    source.query("INSERT INTO t SELECT -id, at, day FROM t")
    stream.catch_up()
    assert_same(source, sink.database, "t")


@pytest.mark.parametrize("path", ["copy", "log"])
@pytest.mark.parametrize(
    ("kind", "value"),
    [("timestamp", "10000-01-01 00:00:00"), ("date", "0044-03-15 BC"), ("numeric(12,2)", "NaN")],
)
def test_a_value_that_does_not_fit_stops_the_stream_until_it_is_text(source, sink, make_stream, path, kind, value):
    source.query(f"CREATE TABLE t (id int PRIMARY KEY, odd {kind})")
    stream = make_stream(source, sink.database, ["t"])
    if path == "log":
        stream.catch_up()
    source.query("INSERT INTO t VALUES (7, %s)", [value])
    error = stream.report("run", "--until-caught-up", expect=2)["error"]
    assert (error["reason"], error["key"]) == ("RowRefused", {"id": 7})
    assert "column odd" in error["message"]
    assert "textColumns" in error["remedy"]

    stream.spec["tables"][0]["textColumns"] = ["odd"]
    if stream.catch_up(expect=None).code == 1:
        stream.resync()
        stream.catch_up()
    assert sink.database.query("SELECT id, odd FROM t") == [(7, value)]


def test_a_materialized_view_gets_repaired_and_new_rows(journal, source, sink, stream):
    sink.database.query("CREATE MATERIALIZED VIEW seen ENGINE = Log AS SELECT id, _op FROM orders_cdc")
    journal.source.lose_history(stream)
    source.query("INSERT INTO orders VALUES (1001, 'lost')")
    stream.resync()
    source.query("INSERT INTO orders VALUES (1002, 'new')")
    stream.catch_up()
    assert sink.database.query("SELECT * FROM seen ORDER BY id") == [(1001, "resync"), (1002, "insert")]


def test_a_view_that_throws_is_not_taken_for_another_writer(journal, sink, stream):
    sink.database.query("CREATE MATERIALIZED VIEW picky ENGINE = Log AS SELECT throwIf(id > 0) AS n FROM orders_cdc")
    journal.write(5)
    assert stream.report("run", "--until-caught-up", expect=2)["error"]["reason"] == "RowRefused"
    sink.database.query("DROP VIEW picky")
    stream.catch_up()
    journal.assert_delivered(sink)


def test_the_log_expires_and_current_rows_stay(journal, sink, stream):
    options = stream.spec["sink"]["clickhouse"]
    options["logRetention"] = "1s"
    journal.write(5)
    stream.catch_up()
    time.sleep(2)
    sink.database.query("OPTIMIZE TABLE orders_cdc FINAL")
    assert sink.log(journal.tables[0]) == []

    del options["logRetention"]
    journal.write(5)
    stream.catch_up()
    journal.source.assert_equals(sink, *journal.tables)
    assert "TTL" not in sink.database.value("SHOW CREATE TABLE orders_cdc")
    for period in ("0d", "99999d"):
        options["logRetention"] = period
        assert "logRetention" in stream.catch_up(expect=2).stderr


def test_a_cluster_must_exist(source, sink, journal, make_stream):
    stream = make_stream(source, sink.database, journal.tables)
    stream.spec["sink"]["clickhouse"]["cluster"] = "nowhere"
    assert "does not exist" in stream.command("preflight", expect=2).stdout


def test_plain_tables_cannot_become_replicated(stream):
    stream.spec["sink"]["clickhouse"]["cluster"] = "nowhere"
    assert stream.report("run", "--until-caught-up", expect=2)["error"]["reason"] == "ReplicationDiffers"


def test_a_truncate_that_reached_the_state_in_part_is_finished(source, sink, make_stream):
    source.query("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    stream = make_stream(source, sink.database, ["t"])
    stream.catch_up()
    source.query("DELETE FROM t WHERE id = 1")
    stream.catch_up()
    # A truncate's deletes share one version.
    columns = "_op, _version, _deleted"
    sink.database.query(f"INSERT INTO t_cdc (id, {columns}) SELECT 2, {columns} FROM t_cdc WHERE _deleted")
    assert sink.database.query("SELECT id FROM t") == [(2,)]
    stream.catch_up()
    assert sink.database.query("SELECT id FROM t") == []


@pytest.mark.full_only
def test_each_of_many_targets_is_recovered_as_its_own(source, sink, make_stream, cleanup):
    """More than one query finds, in two databases that have the same names."""
    databases = (sink.database, cleanup.enter_context(sink.database.server.create_database()))
    homes = {f"public.orders_{n}": (databases[n % 2], f"orders_{n // 2}") for n in range(66)}
    for n, table in enumerate(homes):
        source.query(f"CREATE TABLE {table} (id int PRIMARY KEY, own_{n} int); INSERT INTO {table} VALUES (1, 1)")
    tables = [{"name": table, "target": f"{home.name}.{name}"} for table, (home, name) in homes.items()]
    stream = make_stream(source, sink.database, tables)
    stream.catch_up()
    changed = [f"public.orders_{n}" for n in (1, 2, 63, 64)]
    source.query(";".join(f"INSERT INTO {table} VALUES (2, 2)" for table in changed))
    stream.catch_up()

    # As if a worker had died between its two inserts.
    for home, name in map(homes.get, changed):
        home.query(f"ALTER TABLE {name}_cdc_state DELETE WHERE id = 2 SETTINGS mutations_sync = 2")
    stream.catch_up()
    for table, (home, name) in homes.items():
        assert not differences(source, home, table, target=name)
