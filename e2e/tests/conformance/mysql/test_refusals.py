"""Set-ups whose changes the binlog cannot carry, and the printed fix of each."""

import pytest

from conformance.mysql import MariaDbSource, MySqlSource
from lab import wait_until
from lab.mysql import MySqlDatabase

CAUGHT_UP = ("run", "--until-caught-up")
CASCADE = "ALTER TABLE {} ADD FOREIGN KEY (parent) REFERENCES {} (id) ON DELETE CASCADE"


def list_errors(stream):
    return [finding for finding in stream.report("preflight", expect=2)["findings"] if finding["severity"] == "error"]


def create_family(source, *grants):
    """Creates shops, orders and items with no foreign keys, and a user with only `grants`."""
    database = source.database
    for name in ("shops", "orders", "items"):
        source.define(name, "id int PRIMARY KEY, parent int, secret int")
        database.query(f"INSERT INTO {name} VALUES (1, 1, 1)")
    user = f"user_{database.name}"
    database.server.create_user(user, "REPLICATION SLAVE, REPLICATION CLIENT")
    for grant in grants:
        database.query(f"SET sql_log_bin = 0; GRANT {grant} TO {user}")
    source.database = MySqlDatabase(database.server, database.name, user)
    return f"{database.name}.items"


def follow_grants(stream, source, expected_tables):
    for table in expected_tables:
        [error] = list_errors(stream)
        assert error["fix"].startswith(f"GRANT SELECT ON `{source.database.name}`.`{table}` TO")
        source.database.query(f"SET sql_log_bin = 0; {error['fix']}")


@pytest.mark.default_cases(either=MySqlSource)
def test_a_cascade_through_an_unreadable_table_is_refused(either, clickhouse, make_stream):
    table = create_family(either, "SELECT ON items")
    either.database.query(f"{CASCADE.format('items', 'orders')}; {CASCADE.format('orders', 'shops')}")
    stream = make_stream(either.database, clickhouse.database, [table])
    assert "SELECT privilege" in stream.report(*CAUGHT_UP, expect=2)["error"]["message"]
    follow_grants(stream, either, ["orders", "shops"])
    stream.catch_up()
    either.database.query("DELETE FROM shops")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "CascadeNotLogged"


@pytest.mark.default_cases(either=MariaDbSource, change="foreign_key")
@pytest.mark.parametrize("change", ["foreign_key", "unlogged_foreign_key", "revocation"])
def test_a_running_worker_stops_when_a_cascade_becomes_unreadable(either, clickhouse, started, change):
    table = create_family(either, "SELECT ON items", "SELECT ON orders")
    source = either.database
    source.query(CASCADE.format("items", "orders"))
    stream = started(either, clickhouse, table)
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    if change == "revocation":
        source.query(f"SET sql_log_bin = 0; REVOKE SELECT ON orders FROM {source.user}")
    source.query(f"SET sql_log_bin = {int(change != 'unlogged_foreign_key')}; {CASCADE.format('orders', 'shops')}")
    source.query("DELETE FROM shops")
    assert worker.wait() == 2
    assert stream.report("check", expect=None)["level"] != "healthy"

    follow_grants(stream, either, ["orders", "shops"] if change == "revocation" else ["shops"])
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert clickhouse.count(table) == 0


@pytest.mark.full_only
def test_column_privileges_hide_no_cascade_and_the_fix_reveals_no_column(either, clickhouse, make_stream):
    table = create_family(either, "SELECT (id, parent) ON items", "SELECT ON orders")
    stream = make_stream(either.database, clickhouse.database, [{"name": table, "include": ["id", "parent"]}])
    stream.command("preflight", expect=2 if either.database.server.is_mariadb else 0)
    either.database.query(CASCADE.format("items", "orders"))
    [error] = list_errors(stream)
    assert error["fix"].startswith("GRANT SHOW VIEW ON")
    either.database.query(f"SET sql_log_bin = 0; {error['fix']}")
    stream.catch_up()
    either.database.query("DELETE FROM orders")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "CascadeNotLogged"


@pytest.mark.default_cases(either=MySqlSource)
def test_virtual_columns_that_depend_on_the_session_are_refused(either, clickhouse, make_stream):
    dependent = {"day": "date AS (DATE(at))", "next_day": "date AS (day + INTERVAL 1 DAY)"}
    dependent["weekday"] = "text AS (CONCAT('it''s', DATE_FORMAT(local_at, '%W')))"
    if either.database.server.is_mariadb:
        dependent["age"] = "int AS (DATEDIFF(NOW(), local_at))"
    independent = {"label": "text AS (CONCAT('now() @', id))", "month": "text AS (DATE_FORMAT(local_at, '%Y-%m'))"}
    virtual = ", ".join(f"`{name}` {definition} VIRTUAL" for name, definition in (dependent | independent).items())
    table = either.define("orders", f"id int PRIMARY KEY, at timestamp NULL, local_at datetime, {virtual}")
    stream = make_stream(either.database, clickhouse.database, [table])
    errors = list_errors(stream)
    assert {error["reason"] for error in errors} == {"ColumnNotDeterministic"}
    assert [error["fix"].split()[1] for error in errors] == list(dependent)

    stream.spec["tables"][0]["exclude"] = list(dependent)
    stream.catch_up()
    either.database.query(
        """SET time_zone = '+09:00', lc_time_names = 'de_DE';
        INSERT INTO orders (id, at, local_at) VALUES (1, '2027-01-01 03:00', '2027-01-01 03:00')"""
    )
    stream.catch_up()
    stream.command("compare")
    assert clickhouse.count(table) == 1


@pytest.mark.full_only
def test_a_merge_table_is_refused_and_a_rebuild_states_its_cost(either, clickhouse, make_stream):
    source = either.database
    source.query(
        """CREATE TABLE stored_rows (id int PRIMARY KEY) ENGINE = MyISAM; INSERT INTO stored_rows VALUES (1);
        CREATE TABLE merged (id int PRIMARY KEY) ENGINE = MERGE UNION = (stored_rows)"""
    )
    [error] = list_errors(make_stream(source, clickhouse.database, ["merged"]))
    assert error["reason"] == "EngineUnsupported"

    stream = make_stream(source, clickhouse.database, ["stored_rows"])
    stream.catch_up()
    [warning] = stream.report("preflight")["findings"]
    assert "blocks its writes" in warning["fix"]
    source.query(f"{warning['fix']}; INSERT INTO stored_rows VALUES (2)")
    stream.catch_up()
    either.assert_equals(clickhouse, f"{source.name}.stored_rows")
