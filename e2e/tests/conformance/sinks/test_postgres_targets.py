"""A PostgreSQL target that loses rows, is locked, or has unique indexes, triggers and rules of its own."""

import re

import pytest

from lab import assert_same, create_orders, tools, wait_until
from lab.postgres import PostgresDatabase
from lab.server import unique_name

CATCH_UP = ("run", "--until-caught-up")
COLUMNS = "(id int PRIMARY KEY, note text)"
PARTITIONED = f"""
    CREATE TABLE {{t}} {COLUMNS} PARTITION BY HASH (id);
    CREATE TABLE {{t}}_0 PARTITION OF {{t}} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE {{t}}_1 PARTITION OF {{t}} FOR VALUES WITH (MODULUS 2, REMAINDER 1)
"""
NESTED_ENUM = """
    CREATE TYPE label AS ENUM ('low'); CREATE DOMAIN checked_label AS label;
    CREATE TABLE {t} (id int PRIMARY KEY, note checked_label)
"""
# For each table: the DDL that creates its target, if Tidemark does not, and a change that loses data.
LOSSES = {
    "recreated": (None, f"DROP TABLE {{t}}; CREATE TABLE {{t}} {COLUMNS}"),
    "truncated": (None, "TRUNCATE {t}"),
    "rewritten": (None, "ALTER TABLE {t} ALTER note TYPE text USING upper(note)"),
    "column_added_again": (None, "ALTER TABLE {t} DROP note; ALTER TABLE {t} ADD note text"),
    "key_added_again": (None, "ALTER TABLE {t} DROP id; ALTER TABLE {t} ADD id int"),
    "column_renamed": (None, "ALTER TABLE {t} RENAME note TO former; ALTER TABLE {t} ADD note text"),
    "partition_truncated": (PARTITIONED, "TRUNCATE {t}_0"),
    "partition_attached_again": (
        PARTITIONED,
        """ALTER TABLE {t} DETACH PARTITION {t}_0; DELETE FROM {t}_0;
        ALTER TABLE {t} ATTACH PARTITION {t}_0 FOR VALUES WITH (MODULUS 2, REMAINDER 0)""",
    ),
    "label_renamed": (NESTED_ENUM, "ALTER TYPE label RENAME VALUE 'low' TO 'lowest'"),
}


def create_table(source, name, row_count=10):
    source.query(f"CREATE TABLE {name} {COLUMNS}; INSERT INTO {name} SELECT generate_series(1, {row_count}), 'low'")
    return name


def list_errors(stream):
    findings = stream.report("preflight", expect=2)["findings"]
    return [finding for finding in findings if finding["severity"] == "error"]


def get_sql(remedy):
    """The statements in a printed remedy."""
    return re.search(r"(ALTER|UPDATE) .*?(?=, or give| Then |$)", remedy).group()


def test_a_target_that_lost_rows_has_a_gap_and_a_maintained_one_has_none(source, postgres_sink, make_stream):
    tables = [create_table(source, name) for name in (*LOSSES, "maintained")]
    for name, (definition, _) in LOSSES.items():
        if definition:
            postgres_sink.query(definition.format(t=name))
    stream = make_stream(source, postgres_sink, tables)
    stream.catch_up()
    source.query("TRUNCATE maintained; INSERT INTO maintained VALUES (1, 'low')")
    postgres_sink.query("CREATE INDEX ON maintained (note); ANALYZE maintained; GRANT SELECT ON maintained TO public")
    assert "comparing" not in stream.catch_up().stderr

    for name, (_, loss) in LOSSES.items():
        postgres_sink.query(loss.format(t=name))
    postgres_sink.query("VACUUM FULL maintained")
    stream.catch_up(expect=1)
    postgres_sink.query("ALTER TYPE label ADD VALUE 'low'")
    assert {table["name"] for table in stream.resync()["tables"]} == {f"public.{name}" for name in LOSSES}
    stream.catch_up()
    assert_same(source, postgres_sink, *tables)


def test_a_target_that_can_lose_rows_by_itself_is_refused(source, postgres_sink, make_stream):
    tables = [create_table(source, name) for name in ("plain", "partitioned")]
    postgres_sink.query(f"CREATE UNLOGGED TABLE plain {COLUMNS}")
    postgres_sink.query(PARTITIONED.format(t="partitioned"))
    stream = make_stream(source, postgres_sink, tables)
    (error,) = list_errors(stream)
    postgres_sink.query(get_sql(error["fix"]))
    stream.catch_up()

    postgres_sink.query("ALTER TABLE partitioned_1 SET UNLOGGED; ALTER TABLE tidemark.streams SET UNLOGGED")
    output = stream.catch_up(expect=2).stderr
    assert "public.partitioned_1 is unlogged" in output
    assert "tidemark.streams is unlogged" in output
    for error in list_errors(stream):
        postgres_sink.query(get_sql(error["fix"]))
    stream.catch_up()
    assert_same(source, postgres_sink, *tables)

    postgres_sink.query("""
        CREATE FOREIGN DATA WRAPPER wrapper; CREATE SERVER remote FOREIGN DATA WRAPPER wrapper;
        DROP TABLE partitioned; CREATE TABLE partitioned (id int, note text) PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE remote_rows PARTITION OF partitioned DEFAULT SERVER remote
    """)
    assert "public.remote_rows is a foreign table" in list_errors(stream)[0]["message"]


@pytest.mark.full_only
def test_a_running_worker_notices_a_truncated_and_then_an_unlogged_target(source, postgres_sink, make_stream):
    tables = [create_table(source, name) for name in ("truncated", "unlogged")]
    stream = make_stream(source, postgres_sink, tables)
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    postgres_sink.query("TRUNCATE truncated")
    wait_until(lambda: "The other tables stream on" in worker.output, "the gap")
    postgres_sink.query("ALTER TABLE unlogged SET UNLOGGED")
    assert worker.wait() == 2
    assert "public.unlogged is unlogged" in worker.output


@pytest.mark.full_only
def test_row_security_and_a_missing_ownership_are_named(source, postgres_sink, make_stream):
    table, role = create_table(source, "t"), unique_name("role")
    postgres_sink.query(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT CREATE ON DATABASE {postgres_sink.name} TO {role};
        CREATE TABLE t {COLUMNS}; GRANT ALL ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY
    """)
    stream = make_stream(source, postgres_sink.as_user(role, "secret"), [table])
    (error,) = list_errors(stream)
    postgres_sink.query(error["fix"])
    stream.catch_up()

    source.query("ALTER TABLE t ADD quantity int DEFAULT 1")
    postgres_sink.query(get_sql(stream.report(*CATCH_UP, expect=2)["error"]["remedy"]))
    stream.catch_up()
    assert_same(source, postgres_sink, table)


@pytest.mark.parametrize(
    ("hook", "change", "expected"),
    [
        (
            """CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql
                AS $$BEGIN NEW.note = replace(NEW.note, 'x', 'y'); RETURN NEW; END$$;
            CREATE TRIGGER hook BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION hook();
            ALTER TABLE t ENABLE ALWAYS TRIGGER hook""",
            "UPDATE t SET note = 'x' WHERE id = 1",
            "column note: trigger hook on public.t changed the value",
        ),
        pytest.param(
            "CREATE RULE hook AS ON DELETE TO t DO INSTEAD NOTHING; ALTER TABLE t ENABLE REPLICA RULE hook",
            "DELETE FROM t WHERE id = 1",
            "rule hook on public.t kept a row",
            marks=pytest.mark.full_only,
        ),
    ],
    ids=["trigger", "rule"],
)
def test_a_trigger_or_rule_may_not_change_streamed_rows(source, postgres_sink, make_stream, hook, change, expected):
    table = create_table(source, "t")
    postgres_sink.query(f"CREATE TABLE t (id int, note text); {hook}")
    stream = make_stream(source, postgres_sink, [table])
    stream.catch_up()
    source.query(change)
    error = stream.report(*CATCH_UP, expect=2)["error"]
    assert expected in error["message"]
    postgres_sink.query(get_sql(error["remedy"]))
    stream.catch_up()
    assert_same(source, postgres_sink, table)


@pytest.mark.parametrize("ddl", ["add_column", pytest.param("add_primary_key", marks=pytest.mark.full_only)])
def test_ddl_that_waits_for_a_long_reader_lets_other_readers_pass(source, postgres_sink, make_stream, ddl):
    table = create_table(source, "t")
    stream = make_stream(source, postgres_sink, [table])
    if ddl == "add_column":
        stream.catch_up()
        source.query("ALTER TABLE t ADD quantity int DEFAULT 1")
    else:
        postgres_sink.query("CREATE TABLE t (id int, note text)")
    waiting = "SELECT waitstart FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
    with postgres_sink.connect() as long_reader, long_reader.transaction(), postgres_sink.connect() as reader:
        long_reader.execute("SELECT FROM t")
        worker = stream.start(*CATCH_UP)
        wait_until(lambda: reader.execute(waiting).fetchall(), "the DDL's lock wait", interval=0.01)
        reader.execute("SET lock_timeout = '10s'")
        reader.execute("SELECT FROM t")
        wait_until(lambda: f"pid {long_reader.info.backend_pid}" in worker.output, "the warning")
    assert worker.wait() == 0
    assert_same(source, postgres_sink, table)
    assert (
        postgres_sink.value("SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'")
        == "t_pkey"
    )


def test_a_throttled_repair_and_its_replay_move_unique_values_between_rows(source, postgres_sink, make_stream):
    source.query("""
        CREATE TABLE t (id int PRIMARY KEY, rank int, email text, period int4range);
        INSERT INTO t SELECT n, n, 'User' || n, int4range(n, n + 1) FROM generate_series(1, 30) n
    """)
    postgres_sink.query("""
        CREATE TABLE t (id int PRIMARY KEY, rank int UNIQUE, email text, period int4range, own serial,
            EXCLUDE USING gist (period WITH &&));
        CREATE UNIQUE INDEX ON t (lower(email)) WHERE rank > 0
    """)
    stream = make_stream(source, postgres_sink, ["t", create_table(source, "filler", row_count=0)])
    stream.catch_up()
    own_values = postgres_sink.query("SELECT id, own FROM t ORDER BY id")
    source.server.admin.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    source.query("""
        UPDATE t SET rank = id % 10 + 1 WHERE id <= 10;
        UPDATE t SET email = 'USER' || 31 - id WHERE id BETWEEN 11 AND 20;
        UPDATE t SET period = int4range(id + 1, id + 2) WHERE id > 20
    """)
    plan = stream.report("resync", "plan")
    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    assert stream.report(*execute, "--max-actions", "1", expect=1)["stopped"]["reason"] == "StageComplete"

    # The replay meets row 1 with rank 99 after the repair has given that rank to row 2.
    # The filler's rows end the batch between the two changes.
    source.query("UPDATE t SET rank = 99 WHERE id = 1")
    source.query("INSERT INTO filler SELECT n, repeat(md5(n::text), 30000) FROM generate_series(1, 10) n")
    source.query("UPDATE t SET rank = 98 WHERE id = 1; UPDATE t SET rank = 99 WHERE id = 2")
    assert stream.report(*execute, "--max-actions", "1", expect=1)["stopped"]["reason"] == "StageComplete"
    stream.command(*execute, "--max-rows-per-second", "10")
    stream.command("resync", "promote", "--plan", stream.plan_file)
    assert "conflict under a unique index" in stream.catch_up().stderr
    assert_same(source, postgres_sink, "t")
    assert postgres_sink.query("SELECT id, own FROM t ORDER BY id") == own_values

    # A value that the source has twice is no conflict of timing.
    source.server.admin.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    source.query("UPDATE t SET rank = 99 WHERE id = 3")
    plan = stream.report("resync", "plan")
    error = stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"], expect=2)[
        "error"
    ]
    assert "column rank" in error["message"]
    assert postgres_sink.value("SELECT count(*) FROM t") == 30


def test_another_streams_damaged_record_is_named(source, postgres_sink, make_stream):
    damaged = make_stream(source, postgres_sink, [create_orders(source, rows=1)])
    healthy = make_stream(source, postgres_sink, [create_table(source, "t")])
    damaged.catch_up()
    postgres_sink.query("""UPDATE tidemark.streams SET state = '{"format": 1}'""")
    error = healthy.report(*CATCH_UP, expect=2)["error"]
    assert error["reason"] == "StateDamaged"
    assert damaged.name in error["message"]
    postgres_sink.query(get_sql(error["remedy"]))
    healthy.catch_up()
    damaged.resync()
    damaged.catch_up()
    assert_same(source, postgres_sink, "t", "orders")


@pytest.mark.full_only
def test_every_column_that_the_databases_encoding_cannot_hold_is_named(
    source, postgres_sink_server, cleanup, make_stream
):
    name = unique_name("latin1")
    postgres_sink_server.admin.query(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    sink = cleanup.enter_context(PostgresDatabase(postgres_sink_server, name))
    source.query(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text); INSERT INTO t VALUES (1, '日', 'é', '本')"
    )
    stream = make_stream(source, sink, ["t"])
    error = stream.report(*CATCH_UP, expect=2)["error"]
    assert "column a, c: " in error["message"]
    assert "`exclude`" in error["remedy"]
    stream.spec["tables"][0]["exclude"] = ["a", "c"]
    stream.catch_up()
    assert sink.query("SELECT id, b FROM t") == [(1, "é")]


@pytest.mark.full_only
def test_a_view_that_prevents_a_widening_is_named(source, postgres_sink, make_stream):
    stream = make_stream(source, postgres_sink, [create_table(source, "t")])
    stream.catch_up()
    postgres_sink.query("CREATE VIEW report AS SELECT id FROM t")
    source.query("ALTER TABLE t ALTER id TYPE bigint")
    error = stream.report(*CATCH_UP, expect=2)["error"]
    assert 'view report depends on column "id"' in error["message"]
    assert error["remedy"].startswith("Drop the view")
    postgres_sink.query("DROP VIEW report")
    stream.catch_up()
    assert_same(source, postgres_sink, "t")


@pytest.mark.full_only
def test_money_is_refused_where_the_sinks_locale_has_another_scale(source, start_postgres, make_stream, monkeypatch):
    monkeypatch.setenv("LOCPATH", str(tools.locales("ja_JP", "ar_KW")))
    sink = start_postgres({"lc_monetary": "ja_JP.UTF-8"}).create_database()
    source.query("CREATE TABLE t (id int PRIMARY KEY, price money); INSERT INTO t VALUES (1, 15.25)")
    stream = make_stream(source, sink, ["t"])
    assert [error["fix"] for error in list_errors(stream)] == ["Add price to the table's `textColumns`"]
    stream.spec["tables"][0]["textColumns"] = ["price"]
    stream.catch_up()
    assert sink.value("SELECT price FROM t") == "$15.25"
