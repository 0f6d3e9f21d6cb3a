"""Tables that are altered, swapped and emptied."""

import pytest

from conformance.mysql import MariaDbSource, MySqlSource
from lab import wait_until
from lab.mysql_oracle import differences

CAUGHT_UP = ("run", "--until-caught-up")


@pytest.mark.default_cases(destination="postgres", either=MariaDbSource)
def test_each_row_is_read_with_the_layout_of_its_time(either, destination, started):
    source, table = either.database, either.define("orders", "id int PRIMARY KEY, old int, note varchar(9), n smallint")
    source.query("INSERT INTO orders VALUES (1, 1, 'copied', -1)")
    stream = started(either, destination, table)
    source.query(
        """INSERT INTO orders VALUES (2, 2, 'first', -2);
        ALTER TABLE orders ADD state varchar(9) NOT NULL DEFAULT 'it''s new' FIRST, DROP old;
        INSERT INTO orders VALUES ('paid', 3, 'second', -3);
        ALTER TABLE orders MODIFY n bigint AFTER id, MODIFY note text CHARACTER SET latin1,
            ADD total decimal(5, 2) NOT NULL, ADD seen datetime DEFAULT '2027-01-06 12:00:00';
        INSERT INTO orders VALUES ('paid', 4, 5000000000, 'thïrd', 1.5, NULL)"""
    )
    assert stream.report(*CAUGHT_UP)["rowsCopied"] == 0
    either.assert_equals(destination, table)

    source.query(
        """UPDATE orders SET note = 'old name' WHERE id = 1;
        ALTER TABLE orders RENAME COLUMN note TO remark;
        UPDATE orders SET remark = 'new name' WHERE id = 2"""
    )
    assert stream.report(*CAUGHT_UP)["rowsCopied"] == 0
    either.assert_equals(destination, table)


@pytest.mark.default_cases(either=MySqlSource)
def test_a_running_stream_follows_a_shadow_table_under_the_same_name(either, clickhouse, started):
    source, table = either.database, either.create("orders", 5)
    stream = started(either, clickhouse, table)
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    source.query(
        """CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho ADD total int DEFAULT 7 AFTER id;
        INSERT INTO _orders_gho (id, note) SELECT * FROM orders;
        INSERT INTO orders VALUES (6, 'both'); REPLACE INTO _orders_gho (id, note) VALUES (6, 'both');
        rename /* gh-ost */ table orders to _orders_del, _orders_gho to orders;
        INSERT INTO _orders_del VALUES (99, 'retired'); DROP TABLE _orders_del;
        INSERT INTO orders VALUES (7, 70, 'after')"""
    )
    wait_until(lambda: clickhouse.count(table) == 7, "the last row")
    assert worker.stop() == 0
    stream.catch_up()
    either.assert_equals(clickhouse, table)
    assert [row for _, row, _ in clickhouse.log(table)[5:]] == [6, 7]


UNLOGGED = {
    "replaced": "CREATE TABLE next LIKE orders; RENAME TABLE orders TO last, next TO orders",
    "recreated": "CREATE TABLE next LIKE orders; DROP TABLE orders; CREATE TABLE orders LIKE next",
    "narrowed": "ALTER TABLE orders MODIFY note varchar(2); ALTER TABLE orders MODIFY note varchar(9)",
    "partition": "ALTER TABLE orders TRUNCATE PARTITION p0",
    "volatile": "ALTER TABLE orders ADD twice int AS (id * 2) STORED",
}


@pytest.mark.default_cases(either=MariaDbSource, change="replaced")
@pytest.mark.parametrize("change", UNLOGGED)
def test_values_that_a_statement_changed_take_a_resync_of_that_table(either, clickhouse, started, change):
    source, other = either.database, either.create("other", 1)
    source.query("CREATE TABLE orders (id int PRIMARY KEY, note varchar(9)) PARTITION BY HASH (id) PARTITIONS 2")
    source.query("INSERT INTO orders VALUES (1, 'first'), (2, 'second')")
    table = f"{source.name}.orders"
    stream = started(either, clickhouse, table, other)
    source.query(f"{UNLOGGED[change]}; INSERT INTO other VALUES (2, 'streams on')")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "TableRewritten"
    either.assert_equals(clickhouse, other)
    assert [it["name"] for it in stream.resync()["tables"]] == [table]
    stream.catch_up()
    either.assert_equals(clickhouse, table)


@pytest.mark.default_cases(destination="clickhouse", each=MySqlSource)
def test_a_truncate_and_an_index_need_no_approval(each, destination, started):
    table = each.create("orders", 5)
    stream = started(each, destination, table)
    each.database.query(
        """INSERT INTO orders VALUES (6, 'gone'); TRUNCATE orders; ALTER TABLE orders ADD INDEX (note(5));
        CREATE TABLE copy AS SELECT 1 AS one; INSERT INTO orders VALUES (7, 'stays')"""
    )
    stream.catch_up()
    assert destination.count(table) == 1


@pytest.mark.full_only
def test_a_cascade_that_the_log_leaves_out_is_found(either, clickhouse, started):
    source = either.database
    either.define("shops", "id int PRIMARY KEY, note text")
    either.define("orders", "id int PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE")
    table = either.define(
        "items", "id int PRIMARY KEY, o int, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE"
    )
    source.query("INSERT INTO shops VALUES (1, ''), (2, ''); INSERT INTO orders VALUES (1, 1)")
    source.query("INSERT INTO items VALUES (1, 1)")
    stream = started(either, clickhouse, table)
    source.query("UPDATE shops SET note = 'harmless'")
    assert "comparing" not in stream.catch_up().stderr
    source.query("DELETE FROM shops WHERE id = 2")
    stream.catch_up()

    source.query("DELETE FROM shops WHERE id = 1")
    if source.query("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'"):
        stream.catch_up()
    else:
        assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "CascadeNotLogged"
        stream.resync()
    assert clickhouse.count(table) == 0


@pytest.mark.full_only
def test_odd_names_and_chosen_columns(either, clickhouse, started):
    name = "`Or``ders. :x é`"
    either.database.query(f"CREATE TABLE {name} (`a?` int NOT NULL UNIQUE, `b ``c` text, card text)")
    either.database.query(f"INSERT INTO {name} VALUES (1, 'x', 'secret')")
    stream = started(either, clickhouse, {"name": name, "target": "odd", "key": ["a?"], "exclude": ["card"]})
    either.database.query(f"TRUNCATE {name}; INSERT INTO {name} VALUES (2, 'y', 'secret')")
    stream.catch_up()
    assert clickhouse.database.query("SELECT * FROM odd") == [(2, "y")]


@pytest.mark.full_only
def test_columns_that_a_client_does_not_see(either, clickhouse, started):
    source = either.database
    hidden = "UNIQUE (note)" if source.server.is_mariadb else "INDEX ((id + 1)), INDEX ((CAST(doc AS UNSIGNED ARRAY)))"
    columns = "id int PRIMARY KEY, note text, doc json, twice int AS (id * 2) VIRTUAL, unseen int INVISIBLE DEFAULT 3"
    table = either.define("orders", f"{columns}, {hidden}")
    stream = started(either, clickhouse, table)
    source.query("INSERT INTO orders (id, note, doc) VALUES (1, 'a', '[1]'), (2, 'b', '[2]')")
    source.query("UPDATE orders SET note = 'c' WHERE id = 1; UPDATE orders SET id = 5 WHERE id = 2")
    stream.catch_up()
    assert not differences(source, clickhouse.database, table)


def test_a_cascade_is_found_after_its_foreign_key_has_gone(mariadb, clickhouse, started):
    source, parent = mariadb.database, "id int PRIMARY KEY, parent int, CONSTRAINT {} FOREIGN KEY (parent) REFERENCES"
    mariadb.define("shops", "id int PRIMARY KEY")
    mariadb.define("orders", f"{parent.format('of_shop')} shops (id) ON DELETE CASCADE")
    table = mariadb.define("items", f"{parent.format('of_order')} orders (id) ON DELETE CASCADE")
    source.query("INSERT INTO shops VALUES (1); INSERT INTO orders VALUES (1, 1); INSERT INTO items VALUES (1, 1)")
    stream = started(mariadb, clickhouse, table)
    source.query("DELETE FROM shops; ALTER TABLE orders DROP FOREIGN KEY of_shop")
    assert stream.report(*CAUGHT_UP, expect=1)["error"]["reason"] == "CascadeNotLogged"


@pytest.mark.default_cases(either=MariaDbSource)
def test_a_temporary_table_of_the_same_name_empties_no_target(either, clickhouse, started):
    table = either.create("orders", 5)
    stream = started(either, clickhouse, table)
    either.database.query("SET binlog_format = STATEMENT; CREATE TEMPORARY TABLE orders (id int); TRUNCATE orders")
    stream.catch_up()
    assert clickhouse.count(table) == 5
