"""A guard beside Debezium itself. These run under FULL_MATRIX, and hold the recorded offsets to what it writes."""

import json

import pytest

from lab import create_orders, wait_until
from lab.debezium import QUERY, Debezium, check_recording
from lab.mongodb import MongoDb
from lab.mysql import MySql, MySqlWithoutGtids

pytestmark = pytest.mark.full_only

WRITE = "UPDATE orders SET note = concat(note, 'x') WHERE id = 1"


def outcome(stream, expect=0):
    return "{level} {reason}".format(**stream.verdict(expect))


def login(database):
    return {
        "database.port": database.server.port,
        "database.user": database.user,
        "database.password": database.password,
    }


def follow_changes(debezium, write, field):
    """Returns the offset of the last. Only an offset from the log has `field`."""
    offset = None
    for _ in range(2):
        write()
        offset = debezium.wait_for_offset(field, other_than=offset)
    return offset


def test_real_debezium_on_postgres(source, postgres_sink, make_stream, tmp_path):
    orders = create_orders(source, rows=5)
    stream = make_stream(source, postgres_sink, [orders]).guard(postgres_sink.url, query={"sql": QUERY})
    connector = {"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput"}
    names = {"database.dbname": source.name, "slot.name": stream.slot}
    debezium = Debezium(postgres_sink, tmp_path, connector | names | login(source))
    assert outcome(stream, expect=2) == "unknown NotStarted"
    with debezium.running():
        debezium.wait_for_offset("lsn")
        streaming = follow_changes(debezium, lambda: source.query(WRITE), "messageType")
        assert outcome(stream) == "healthy HistoryRetained"
    *_, last = snapshot = [it for it in debezium.written() if "snapshot" in it]
    check_recording("postgres", snapshot=snapshot[0], afterSnapshot=last, streaming=streaming)

    with debezium.running():
        follow_changes(debezium, lambda: source.query(WRITE), "messageType")
        assert outcome(stream) == "healthy HistoryRetained", "a crash and a restart are no gap"
    source.query(WRITE)
    wait_until(lambda: not source.query("SELECT 1 FROM pg_replication_slots WHERE active"), "the reader's end")
    source.query(f"SELECT pg_drop_replication_slot('{stream.slot}')")
    source.query(f"SELECT pg_create_logical_replication_slot('{stream.slot}', 'pgoutput')")
    assert outcome(stream, expect=1) == "gap_detected SlotRecreated"
    assert stream.report("check", expect=1)["reason"] == "SlotRecreated", "the offset alone shows it"


@pytest.mark.parametrize(("kind", "name"), [(MySql, "mysql"), (MySqlWithoutGtids, "mysqlByFile")])
def test_real_debezium_on_mysql(kind, name, cleanup, postgres_sink, make_stream, tmp_path):
    server = cleanup.enter_context(kind())
    server.create_user("guard", "REPLICATION CLIENT")
    server.create_user("debezium", "SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT")
    mysql = server.create_database()
    mysql.query("CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (1, ''), (2, '')")
    stream = make_stream(mysql, postgres_sink, ["orders"]).guard(postgres_sink.url, query={"sql": QUERY})
    stream.env["TIDEMARK_SOURCE_URL"] = mysql.url.replace(mysql.user, "guard", 1).removesuffix(mysql.name)
    connector = {"connector.class": "io.debezium.connector.mysql.MySqlConnector", "database.server.id": 99}
    names = {"database.include.list": mysql.name, "database.user": "debezium"}
    debezium = Debezium(postgres_sink, tmp_path, connector | login(mysql) | names)
    with debezium.running():
        debezium.wait_for_offset("file")
        streaming = follow_changes(debezium, lambda: mysql.query(WRITE), "event")
        assert outcome(stream) == "healthy HistoryRetained"
    first, *_, last = (it for it in debezium.written() if "event" not in it)
    check_recording(name, snapshot=first, afterSnapshot=last, streaming=streaming)

    mysql.query(WRITE)
    server.purge()
    assert outcome(stream, expect=1) == "gap_detected OffsetBelowFloor"


def test_real_debezium_on_mongodb(cleanup, postgres_sink, make_stream, tmp_path):
    mongodb = cleanup.enter_context(MongoDb()).create_database()
    orders = mongodb.create("orders", {"_id": 1})
    mongodb.server.create_user("debezium", "root")
    replica_set = mongodb.server.client.admin.command("hello")["setName"]
    connector = {
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
        "mongodb.connection.string": f"{mongodb.url.replace(mongodb.user, 'debezium', 1)}&replicaSet={replica_set}",
        "collection.include.list": orders,
    }
    debezium = Debezium(postgres_sink, tmp_path, connector)
    stream = make_stream(mongodb, postgres_sink, [orders]).guard(postgres_sink.url, query={"sql": QUERY})
    with debezium.running():
        debezium.wait_for_offset("sec")
        streaming = follow_changes(debezium, lambda: mongodb.handle.orders.insert_one({}), "resume_token")
    key = json.loads(postgres_sink.value("SELECT offset_key FROM debezium_offset_storage"))
    check_recording("mongodb", key=key, streaming=streaming)
    assert stream.verdict()["level"] in ("healthy", "at_risk")
    mongodb.server.lose_history()
    assert outcome(stream, expect=1) == "gap_detected OffsetBelowFloor"
