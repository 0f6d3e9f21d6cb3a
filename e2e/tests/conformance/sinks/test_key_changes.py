"""The plan that follows a change of a table's key completes, in PostgreSQL and in Redis."""

import pytest

from conformance.postgres import PostgresSource
from conformance.redis import RedisClusterSink, RedisSink
from lab import assert_same

ROWS = "SELECT n, n % 5, 'code:' || n FROM generate_series(1, 40) n"
# For each table: its key, and the change.
CHANGES = {
    "dropped": ("id", "ALTER TABLE {t} DROP id, ADD PRIMARY KEY (code)"),
    "moved": ("id", "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (code); UPDATE {t} SET id = 1"),
    "widened": (
        "id",
        """ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (id, tenant);
        INSERT INTO {t} VALUES (1, 4, 'other')""",
    ),
    "narrowed": (
        "tenant, id",
        "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey; ALTER TABLE {t} REPLICA IDENTITY FULL; "
        "DELETE FROM {t} WHERE id <= 35; ALTER TABLE {t} ADD PRIMARY KEY (tenant), REPLICA IDENTITY DEFAULT",
    ),
    "new_column": ("id", "ALTER TABLE {t} DROP id, ADD token uuid PRIMARY KEY DEFAULT gen_random_uuid()"),
    "retyped": ("id", "ALTER TABLE {t} ALTER id TYPE uuid USING md5(id::text)::uuid"),
    "null_keys": ("id", "UPDATE {t} SET code = id WHERE code IS NULL; ALTER TABLE {t} DROP id, ADD PRIMARY KEY (code)"),
}


@pytest.fixture(
    params=["postgres", RedisSink, pytest.param(RedisClusterSink, marks=pytest.mark.full_only)],
    ids=["to_postgres", "to_redis", "to_redis_cluster"],
)
def sink(request, connect):
    return request.getfixturevalue("postgres_sink") if request.param == "postgres" else connect(request.param).database


@pytest.fixture
def source(connect):
    return connect(PostgresSource).database


def create_table(source, name, key):
    source.query(f"CREATE TABLE {name} (id int, tenant int, code text, PRIMARY KEY ({key})); INSERT INTO {name} {ROWS}")


def test_the_plan_for_a_changed_key_completes_within_its_counts(source, sink, make_stream):
    for name, (key, _) in CHANGES.items():
        create_table(source, name, key)
    source.query("UPDATE null_keys SET code = NULL WHERE id < 5")
    stream = make_stream(source, sink, list(CHANGES), resync={"headroomRows": 0})
    stream.catch_up()
    for name, (_, change) in CHANGES.items():
        source.query(change.format(t=name))
    stream.catch_up(expect=1)

    plan = stream.report("resync", "plan")
    execution = stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    assert execution["upserts"] <= plan["totals"]["missingInTarget"] + plan["totals"]["valueMismatch"]
    stream.command("resync", "promote", "--plan", stream.plan_file)
    for name in CHANGES:
        source.query(f"UPDATE {name} SET tenant = tenant + 10")
    stream.catch_up()
    assert_same(source, sink, *CHANGES)
    if sink.kind == "redis":
        row_count = sum(source.value(f"SELECT count(*) FROM {name}") for name in CHANGES)
        assert len([name for name in sink.names() if not name.startswith("_tidemark")]) == row_count


@pytest.mark.full_only
def test_a_renamed_and_reordered_key_needs_no_plan(source, sink, make_stream):
    create_table(source, "t", "id, code")
    stream = make_stream(source, sink, ["t"])
    stream.catch_up()
    source.query("""
        ALTER TABLE t RENAME code TO sku;
        ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (sku, id); DELETE FROM t WHERE id = 1
    """)
    stream.catch_up()
    assert_same(source, sink, "t")
    if sink.kind == "redis":
        assert len(sink.names("t")) == 39


@pytest.mark.full_only
def test_a_foreign_key_to_the_former_key_is_named(source, postgres_sink, make_stream):
    create_table(source, "t", "id")
    stream = make_stream(source, postgres_sink, ["t"])
    stream.catch_up()
    postgres_sink.query("CREATE TABLE child (parent int REFERENCES t)")
    source.query(CHANGES["dropped"][1].format(t="t"))
    stream.catch_up(expect=1)
    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", stream.report("resync", "plan")["digest"])
    postgres_sink.query(stream.report(*execute, expect=2)["error"]["remedy"].split(", or give")[0])
    stream.command(*execute)
    stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    assert_same(source, postgres_sink, "t")


def test_an_accepted_loss_deletes_no_row_with_a_repeated_key(source, postgres_sink, make_stream):
    create_table(source, "t", "id")
    postgres_sink.query("CREATE TABLE t (id int, tenant int, code text); INSERT INTO t VALUES (1), (1), (NULL)")
    stream = make_stream(source, postgres_sink, ["t"])
    digest = stream.report("resync", "plan", "--accept-loss")["digest"]
    stream.command("resync", "execute", "--plan", stream.plan_file, "--approve", digest, expect=2)
    assert postgres_sink.value("SELECT count(*) FROM t") == 3
