"""A slot belongs to one sink, and nothing advises dropping an object that a stream needs."""

import json
import re

import pytest
import yaml

from lab import assert_same, create_orders, wait_until

UNREACHABLE_SINK = {"TIDEMARK_SINK_URL": "postgres://user@127.0.0.1:1/other"}


@pytest.fixture
def other_sink(postgres_sink_server):
    with postgres_sink_server.create_database() as database:
        yield database


def get_slot_position(stream):
    return stream.source.query(
        "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = %s", [stream.slot]
    )


def follow_remedy(stream, database):
    (finding,) = (found for found in stream.report("preflight", expect=2)["findings"] if found["severity"] == "error")
    assert finding["reason"] == "SlotTaken"
    database.query(re.search(r"COMMENT ON .*;", finding["fix"])[0])


def assert_refused(stream):
    assert "with another sink" in stream.command("resync", "plan", expect=2).stderr
    assert stream.catch_up(expect=None).code != 0
    assert stream.report("cleanup", "--yes", "--take-over", expect=2)["error"]["reason"] == "SlotUnproven"


@pytest.mark.parametrize("publication", ["own", "by_dba"])
def test_a_second_copy_of_a_manifest_is_refused(source, postgres_sink, other_sink, make_stream, publication):
    orders = create_orders(source)
    source.query(f"CREATE ROLE {source.name} LOGIN REPLICATION PASSWORD 'secret-word'")
    reader = source if publication == "own" else source.as_user(source.name, "secret-word")
    production = make_stream(reader, postgres_sink, [orders])
    copy = make_stream(reader, other_sink, [orders], name=production.name)
    if publication == "by_dba":
        source.query(f"GRANT SELECT ON {orders} TO {reader.user}; CREATE PUBLICATION by_dba FOR TABLE {orders}")
        source.query("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [production.slot])
        for stream in (production, copy):
            stream.spec["source"]["postgres"]["publication"] = "by_dba"
    # This plan dates from when the slot had no owner.
    plan = copy.report("resync", "plan")
    production.catch_up()
    source.query(f"DELETE FROM {orders} WHERE id = 1")
    position = get_slot_position(production)

    assert_refused(copy)
    execution = copy.command("resync", "execute", "--plan", copy.plan_file, "--approve", plan["digest"], expect=2)
    assert "with another sink" in execution.stderr
    copy.command("cleanup", "--yes", "--take-over", expect=2, env=UNREACHABLE_SINK)
    assert get_slot_position(production) == position
    production.catch_up()
    assert_same(source, postgres_sink, orders)

    follow_remedy(copy, source)
    copy.catch_up()
    assert_same(source, other_sink, orders)
    assert_refused(production)
    copy.command("cleanup", "--yes")
    assert source.query("SELECT FROM pg_largeobject_metadata") == []
    assert get_slot_position(copy) == []


def test_a_claim_without_a_sink_is_bound_by_the_stream_with_the_checkpoint(
    source, postgres_sink, other_sink, make_stream
):
    orders = create_orders(source)
    production = make_stream(source, postgres_sink, [orders])
    production.catch_up()
    claim = json.dumps({"slot": production.slot, "tidemarkStream": f"default/{production.name}"})
    source.query(f"COMMENT ON PUBLICATION {source.value('SELECT pubname FROM pg_publication')} IS '{claim}'")
    copy = make_stream(source, other_sink, [orders], name=production.name)
    assert "with another sink" in copy.catch_up(expect=2).stderr

    source.query(f"DELETE FROM {orders} WHERE id = 1")
    production.catch_up()
    assert_same(source, postgres_sink, orders)
    copy.command("cleanup", "--yes", "--take-over", expect=2, env=UNREACHABLE_SINK)

    copy.spec["source"]["postgres"]["slot"] += "_copy"
    assert_refused(copy)
    copy.spec["streamId"] = "copy"
    copy.catch_up()
    assert_same(source, other_sink, orders)


@pytest.mark.default_cases(sink="postgres")
def test_a_lost_checkpoint_needs_only_a_resync(source, sink, make_stream):
    orders = create_orders(source)
    stream = make_stream(source, sink, [orders])
    stream.catch_up()
    sink.query({"postgres": "DELETE FROM tidemark.streams", "clickhouse": "TRUNCATE TABLE _tidemark"}[sink.kind])
    source.query(f"DELETE FROM {orders} WHERE id = 1")
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, orders)


def test_a_clone_of_the_sink_takes_the_slot_only_by_the_remedy(source, postgres_sink, make_stream, cleanup):
    orders = create_orders(source)
    production = make_stream(source, postgres_sink, [orders])
    production.catch_up()
    server, name = postgres_sink.server, f"{postgres_sink.name}_clone"
    server.admin.query(f"CREATE DATABASE {name} TEMPLATE {postgres_sink.name}")
    clone = cleanup.enter_context(type(postgres_sink)(server, name))
    copy = make_stream(source, clone, [orders], name=production.name)
    assert "with another sink" in copy.catch_up(expect=2).stderr

    source.query(f"DELETE FROM {orders} WHERE id = 1")
    # Another address of the same database is the same sink.
    production.catch_up(env={"TIDEMARK_SINK_URL": postgres_sink.url_at("localhost", server.port)})
    assert_refused(copy)
    follow_remedy(copy, source)
    copy.resync()
    copy.catch_up()
    assert_same(source, clone, orders)


@pytest.mark.full_only
def test_only_the_bound_sink_gives_the_slot_up_while_it_is_down(start_postgres, make_stream, other_sink):
    source, sink = (start_postgres().create_database() for _ in range(2))
    orders = create_orders(source)
    production = make_stream(source, sink, [orders], retention={"giveUpSlotAt": "8Mi"})
    production.catch_up()
    copy = make_stream(source, other_sink, [orders], name=production.name, retention={"giveUpSlotAt": "1Mi"})
    source.query("SELECT pg_logical_emit_message(true, 'load', repeat('x', 2 << 20))")
    # The policy times out on the locked state, while the worker keeps retrying.
    with other_sink.connect() as blocker:
        make_stream(source, other_sink, [create_orders(source, "other")]).catch_up()
        with blocker.transaction():
            blocker.execute("LOCK tidemark.streams")
            worker = copy.start(env={"TIDEMARK_TIME_LIMIT": "5s"})
            wait_until(lambda: "with another sink" in worker.output, "the refusal")
            worker.kill()
    assert get_slot_position(production)

    worker = production.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    sink.server.stop()
    source.query(f"DELETE FROM {orders}; SELECT pg_logical_emit_message(true, 'load', repeat('x', 9 << 20))")
    wait_until(lambda: not get_slot_position(production), "the slot to be given up")


def test_slots_advises_dropping_only_objects_without_a_stream(private_postgres, postgres_sink, make_stream, tmp_path):
    source = private_postgres.create_database()
    slotless, unlisted = (make_stream(source, postgres_sink, [create_orders(source, name)]) for name in ("a", "b"))
    for stream in (slotless, unlisted):
        stream.catch_up()
    source.query("SELECT pg_drop_replication_slot(%s)", [slotless.slot])
    guarded = make_stream(source, postgres_sink, ["a"]).guard(slot={})
    guarded.spec["source"]["postgres"]["slot"] = "debezium"
    for slot, publication in (("debezium", "dbz_publication"), ("peerflow_slot_x", "peerflow_pub_x")):
        source.query("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])
        source.query(f"CREATE PUBLICATION {publication}")
    manifests = tmp_path / "all.yaml"
    manifests.write_text(yaml.safe_dump_all([slotless.manifest, guarded.manifest]))

    shown = slotless.tidemark("slots", "-f", manifests, env=slotless.env).stdout
    assert [line.strip() for line in shown.splitlines() if line.endswith(";")] == [
        "SELECT pg_drop_replication_slot('peerflow_slot_x');",
        'DROP PUBLICATION IF EXISTS "peerflow_pub_x";',
    ]
    assert "tidemark cleanup" in shown
    report = slotless.tidemark("slots", "-f", manifests, "--format=json", env=slotless.env).json
    droppable = {found["name"] for found in report["slots"] + report["publications"] if found["dropSql"]}
    assert droppable == {"peerflow_slot_x", "peerflow_pub_x", unlisted.slot}
