"""What a document and its changes look like in a target."""

import struct
from uuid import UUID

import bson
import pytest
from bson import Binary, Decimal128, Int64, ObjectId
from bson.raw_bson import RawBSONDocument

HEX = "65a1f0c2e4b0a1b2c3d4e5f6"


def text(value):
    return struct.pack("<i", len(value) + 1) + value + b"\0"


def raw_document(key, *elements):
    body = bson.encode({"_id": key})[4:-1] + b"".join(elements) + b"\0"
    return RawBSONDocument(struct.pack("<i", len(body) + 4) + body)


def test_ids_of_different_types_are_different_rows_and_equal_ones_one(mongo, clickhouse, started):
    uuid = UUID(int=1)
    keys = {
        HEX: ObjectId(HEX),
        f'"{HEX}"': HEX,
        "1": 1,
        '"1"': "1",
        "order-1": "order-1",
        "null": None,
        f'{{"$uuid":"{uuid}"}}': Binary.from_uuid(uuid),
        '{"shop":2,"day":"mon"}': {"shop": 2, "day": "mon"},
    }
    table = mongo.database.create("orders", *({"_id": key} for key in keys.values()))
    stream, orders = started(mongo, table), mongo.collection(table)

    # The server lets these through, though they change the type of the `_id`.
    orders.replace_one({"_id": 1}, {"_id": Decimal128("1.00")})
    orders.update_one({"_id.shop": 2}, [{"$set": {"_id": {"shop": Int64(2), "day": "mon"}}}])
    orders.update_many({}, {"$set": {"seen": True}})
    stream.catch_up()
    assert clickhouse.database.texts("orders", "_id") == {(key,) for key in keys}
    mongo.assert_equals(clickhouse, table)


def test_types_that_drivers_no_longer_write_are_kept_and_broken_text_stops_the_stream(mongo, clickhouse, started):
    elements = (b"\x06u\0", b"\x0es\0" + text(b"sym"), b"\x0cp\0" + text(b"a.b") + bytes.fromhex(HEX))
    table = mongo.database.create("old", raw_document(1, *elements))
    stream = started(mongo, table)
    mongo.collection(table).insert_one(raw_document(2, *elements))
    stream.catch_up()
    pointer = '{"$dbPointer":{"$ref":"a.b","$id":{"$oid":"' + HEX + '"}}}'
    rest = '"u":{"$undefined":true},"s":{"$symbol":"sym"},"p":' + pointer
    due = {(f'{{"_id":{{"$numberInt":"{key}"}},{rest}}}',) for key in (1, 2)}
    assert clickhouse.database.texts("old", "document") == due

    mongo.collection(table).insert_one(raw_document(3, b"\x02latin\0" + text(b"caf\xe9")))
    error = stream.report("run", "--until-caught-up", expect=2)["error"]
    assert (error["reason"], error["key"]) == ("RowRefused", {"_id": "3"})


@pytest.mark.parametrize(
    ("source", "updates"),
    [
        ("mongo", [("update", 1, "c"), ("update", 1, "c")]),
        ("images", [("update", 1, "b"), ("update", 1, "c"), ("update", 2, "b")]),
    ],
)
def test_a_lookup_logs_the_present_document_and_a_post_image_that_of_its_time(
    request, clickhouse, started, source, updates
):
    source = request.getfixturevalue(source)
    table = source.create("orders")
    stream = started(source, table)
    inserts, delete = [("insert", 1, "a"), ("insert", 2, "a")], ("delete", 2, None)
    for change in (*inserts, ("update", 1, "b"), ("update", 1, "c"), ("update", 2, "b"), delete):
        source.commit([(table, change)])
    stream.catch_up()
    assert clickhouse.log(table, "_id") == [*inserts, *updates, delete]


def test_excluded_fields_reach_no_column_and_another_choice_takes_a_plan(mongo, clickhouse, started):
    def order(key):
        return {"_id": key, "pin": "private", "pay": [{"card": "private", "sum": "5"}], "to": {"city": "Oslo"}}

    table = mongo.database.create("orders", order("a"))
    columns = [{"name": "city", "field": "to.city", "type": "string"}, {"name": "pay", "type": "json"}]
    stream = started(mongo, {"name": table, "exclude": ["pin", "pay.card"], "columns": columns})
    mongo.collection(table).insert_one(order("b"))
    mongo.collection(table).update_one({"_id": "a"}, {"$unset": {"to": 1}})
    stream.catch_up()
    assert clickhouse.database.texts("orders") == {
        ("a", '{"_id":"a","pay":[{"sum":"5"}]}', None, '[{"sum":"5"}]'),
        ("b", '{"_id":"b","pay":[{"sum":"5"}],"to":{"city":"Oslo"}}', "Oslo", '[{"sum":"5"}]'),
    }

    stream.spec["tables"][0]["exclude"].append("to")
    assert "its field is excluded" in stream.catch_up(expect=2).stderr
    columns = [{"name": "total", "field": "pay.0.sum", "type": "string"}]
    stream.spec["tables"] = [{"name": table, "include": ["_id", "to.city"], "columns": columns}]
    assert stream.report("run", "--until-caught-up", expect=1)["error"]["reason"] == "SchemaChanged"
    stream.resync()
    assert clickhouse.database.texts("orders", "document", "total") == {
        ('{"_id":"a"}', "5"),
        ('{"_id":"b","to":{"city":"Oslo"}}', "5"),
    }


def test_a_value_of_another_type_stops_the_stream_until_its_column_is_text(mongo, clickhouse, started):
    table = mongo.create("orders", 1)
    stream = started(mongo, table)
    mongo.collection(table).insert_one({"_id": 2, "note": 4_111_111})
    refused = stream.command("run", "--until-caught-up", "--format", "json", expect=2)
    error = refused.json["error"]
    assert (error["reason"], error["key"]) == ("RowRefused", {"_id": "2"})
    assert "column note" in error["message"]
    assert "4111111" not in refused.stdout + refused.stderr

    stream.spec["tables"][0]["textColumns"] = ["note"]
    stream.resync()
    stream.catch_up()
    assert ("2", '{"$numberInt":"4111111"}') in clickhouse.database.texts("orders", "_id", "note")


def test_awkward_collections_of_two_databases(mongo, clickhouse, started, cleanup):
    other = cleanup.enter_context(mongo.database.server.create_database())
    mongo.database.create("Order.Lines", {"_id": "abc"}, collation={"locale": "en", "strength": 2})
    mongo.database.create("recent", capped=True, size=4096, max=2)
    clustered = other.create("recent", {"_id": 1}, clusteredIndex={"key": {"_id": 1}, "unique": True})
    tables = [{"name": '"Order.Lines"', "target": "lines"}, {"name": "recent", "target": "capped"}, clustered]
    stream, lines = started(mongo, *tables), mongo.database.handle["Order.Lines"]
    lines.update_one({"_id": "Abc"}, {"$set": {"n": "1"}})
    stream.catch_up()
    assert clickhouse.database.texts("lines") == {("abc", '{"_id":"abc","n":"1"}')}
    lines.delete_one({"_id": "aBc"})
    lines.insert_one({"_id": "ABC"})
    for key in range(3):
        mongo.database.handle.recent.insert_one({"_id": key})
    other.handle.recent.update_one({"_id": 1}, {"$set": {"n": "1"}})
    other.handle["Order.Lines"].insert_one({"_id": "of another database"})
    stream.catch_up()
    assert clickhouse.database.texts("lines") == {("ABC", '{"_id":"ABC"}')}
    assert clickhouse.database.texts("capped", "_id") == {("1",), ("2",)}
    assert clickhouse.database.texts("recent") == {("1", '{"_id":{"$numberInt":"1"},"n":"1"}')}
    stream.command("compare")


def test_shards_of_a_copy_split_object_ids_and_lose_no_other_id(mongo, clickhouse, started):
    keys = [*(ObjectId(f"{n * 2**84 + n:024x}") for n in range(3000)), *range(50), "0", "zebra", None]
    table = mongo.database.create("orders", *({"_id": key} for key in keys))
    started(mongo, table, parallelism=3)
    mongo.assert_equals(clickhouse, table)
