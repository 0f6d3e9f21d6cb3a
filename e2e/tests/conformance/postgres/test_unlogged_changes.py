"""Changes that the WAL does not carry, or that the catalog no longer shows: a gap, or an equal target."""

import json

import pytest

from lab import assert_same, differences, wait_until

SETUP = """
    CREATE TYPE level AS ENUM ('low', 'high');
    CREATE TYPE nested AS ENUM ('low', 'high');
    CREATE DOMAIN nested_list AS nested[];
    CREATE TYPE pair AS (levels nested_list, n int);
    CREATE TYPE ranged AS ENUM ('low', 'high');
    CREATE TYPE span AS RANGE (subtype = ranged);
    CREATE TYPE point3 AS (x int);
    CREATE TYPE holder AS (inside point3);
    CREATE TABLE referenced (id int);
"""
PLAIN = "CREATE TABLE {t} (id int PRIMARY KEY, a text, b text); INSERT INTO {t} VALUES (1, 'a', 'b'), (2, 'c', 'd')"
PARTITIONED = """
    CREATE TABLE {t} (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
    CREATE TABLE {t}_low PARTITION OF {t} FOR VALUES FROM (0) TO (10);
    CREATE TABLE {t}_mid PARTITION OF {t} FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
    CREATE TABLE {t}_leaf PARTITION OF {t}_mid FOR VALUES FROM (10) TO (20);
    INSERT INTO {t} VALUES (1, 'a', 'b'), (11, 'c', 'd')
"""
SWAP = "ALTER TABLE {t} RENAME a TO x; ALTER TABLE {t} RENAME b TO a; ALTER TABLE {t} RENAME x TO b;"


def with_value(type_name, value):
    return f"CREATE TABLE {{t}} (id int PRIMARY KEY, v {type_name}); INSERT INTO {{t}} VALUES (1, {value})"


# Each table's name, its definition and its change.
CHANGED_ROWS = {
    "name_reused": (
        PLAIN,
        "ALTER TABLE {t} ADD c text; UPDATE {t} SET c = 'x'; ALTER TABLE {t} DROP c; ALTER TABLE {t} ADD c text",
    ),
    "unlogged_partition": (
        PARTITIONED,
        "ALTER TABLE {t}_low SET UNLOGGED; INSERT INTO {t} VALUES (2); ALTER TABLE {t}_low SET LOGGED",
    ),
    "unlogged_new_partition": (
        PARTITIONED,
        "CREATE TABLE {t}_new PARTITION OF {t} FOR VALUES FROM (20) TO (30); INSERT INTO {t} VALUES (21);"
        "ALTER TABLE {t}_new SET UNLOGGED; DELETE FROM {t}_new; ALTER TABLE {t}_new SET LOGGED",
    ),
    "branch_detached": (
        PARTITIONED,
        "ALTER TABLE {t} DETACH PARTITION {t}_mid; DELETE FROM {t}_leaf;"
        "ALTER TABLE {t} ATTACH PARTITION {t}_mid FOR VALUES FROM (10) TO (20)",
    ),
    "nested_enum": (with_value("pair[]", "ARRAY[('{{low}}', 1)::pair]"), "ALTER TYPE nested RENAME VALUE 'low' TO 'x'"),
    "range_of_enum": (with_value("span_multirange", "'{{[low,high]}}'"), "ALTER TYPE ranged RENAME VALUE 'low' TO 'x'"),
    "nested_attribute": (with_value("holder", "ROW(ROW(1))"), "ALTER TYPE point3 ADD ATTRIBUTE y int"),
    "label_restored": (
        with_value("level", "'high'"),
        "ALTER TYPE level RENAME VALUE 'low' TO 'x'; UPDATE {t} SET v = 'x';ALTER TYPE level RENAME VALUE 'x' TO 'low'",
    ),
    "named_object": (with_value("regclass", "'referenced'"), "ALTER TABLE referenced RENAME TO other_name"),
    "key_dropped": (
        PLAIN + "; ALTER TABLE {t} REPLICA IDENTITY FULL",
        "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey; INSERT INTO {t} VALUES (1, 'twin');"
        "DELETE FROM {t} WHERE a = 'twin'; ALTER TABLE {t} ADD PRIMARY KEY (id)",
    ),
}
SAME_ROWS = {
    "names_swapped": (PLAIN, SWAP + "UPDATE {t} SET a = 'new'; " + SWAP),
    "renamed_twice": (PLAIN, "ALTER TABLE {t} RENAME a TO x; UPDATE {t} SET x = 'new'; ALTER TABLE {t} RENAME x TO y"),
    "new_name_reused": (
        PLAIN,
        "ALTER TABLE {t} ADD c text; UPDATE {t} SET c = 'x'; ALTER TABLE {t} RENAME c TO d; ALTER TABLE {t} ADD c text",
    ),
    "partition_rewritten": (PARTITIONED, "CLUSTER {t}_low USING {t}_low_pkey"),
    "key_replaced": (PLAIN, "ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD PRIMARY KEY (id)"),
}
NOT_COMPARED = {
    "added": (PLAIN, "UPDATE {t} SET a = 'new'; ALTER TABLE {t} ADD c int, ADD d int DEFAULT 5; UPDATE {t} SET c = 1"),
    "renamed": (PLAIN, "UPDATE {t} SET a = 'new'; ALTER TABLE {t} RENAME a TO x; UPDATE {t} SET x = id"),
    "widened": (with_value("varchar(4)", "'a'"), "ALTER TABLE {t} ALTER v TYPE text"),
    "indexed": (PARTITIONED, "CREATE INDEX ON {t} (a); CREATE UNIQUE INDEX ON {t} (id); ALTER TABLE {t} ADD c int"),
    "new_partition": (
        PARTITIONED,
        "CREATE TABLE {t}_new PARTITION OF {t} FOR VALUES FROM (20) TO (30); INSERT INTO {t} VALUES (21)",
    ),
    "rewritten": (PLAIN, "CLUSTER {t} USING {t}_pkey"),
}
COMPARING = "comparing"


@pytest.fixture
def change_tables(source, started):
    """Starts a stream of the cases' tables, and makes their changes while its worker is stopped."""

    def start_and_change(cases):
        definitions = ";".join(definition.format(t=name) for name, (definition, _) in cases.items())
        stream = started(SETUP + definitions, *cases)
        for name, (_, change) in cases.items():
            source.query(change.format(t=name))
        return stream

    return start_and_change


def assert_gap_and_resync(source, sink, stream, *tables):
    assert stream.report("check", expect=2)["reason"] == "VerificationPending"
    stream.catch_up(expect=1)
    assert stream.report("check", expect=1)["tablesWithGap"] == sorted(f"public.{name}" for name in tables)
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, *tables)
    assert stream.report("check")["level"] == "healthy"


@pytest.mark.default_cases(destination="postgres")
def test_changed_rows_that_the_log_does_not_explain_are_a_gap(source, sink, change_tables):
    assert_gap_and_resync(source, sink, change_tables(CHANGED_ROWS), *CHANGED_ROWS)


def test_a_change_that_leaves_the_rows_equal_needs_no_approval(source, sink, change_tables):
    stream = change_tables(SAME_ROWS)
    assert stream.catch_up().stderr.count(COMPARING) == len(SAME_ROWS)
    assert_same(source, sink, *SAME_ROWS)


@pytest.mark.default_cases(destination="postgres")
def test_a_common_migration_needs_no_comparison(source, sink, change_tables):
    stream = change_tables(NOT_COMPARED)
    assert stream.report("check")["level"] == "healthy"
    assert COMPARING not in stream.catch_up().stderr
    assert_same(source, sink, *NOT_COMPARED)


@pytest.mark.default_cases(destination="postgres")
def test_an_excluded_column_that_had_a_streamed_name_is_a_gap(source, sink, started):
    stream = started(PLAIN.format(t="t"), {"name": "t", "exclude": ["b"]})
    source.query((SWAP + "INSERT INTO {t} VALUES (3, 'e', 'f'); " + SWAP).format(t="t"))
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert not differences(source, sink, "t", exclude=["b"])


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_a_table_that_a_wider_publication_missed_for_a_time_is_a_gap(source, sink, make_stream, scope):
    cases = {
        "unlogged": (PLAIN, "ALTER TABLE {t} SET UNLOGGED; DELETE FROM {t}; ALTER TABLE {t} SET LOGGED"),
        "partition_dropped": (
            PARTITIONED,
            "CREATE TABLE {t}_new PARTITION OF {t} FOR VALUES FROM (20) TO (30); INSERT INTO {t} VALUES (21);"
            "DROP TABLE {t}_new",
        ),
        "partition_truncated": (PARTITIONED, "TRUNCATE {t}_low"),
    }
    if scope != "ALL TABLES":
        cases["moved"] = (PLAIN, "ALTER TABLE {t} SET SCHEMA s; DELETE FROM s.{t}; ALTER TABLE s.{t} SET SCHEMA public")
    source.query(f"CREATE SCHEMA s; CREATE PUBLICATION wide FOR {scope} WITH (publish_via_partition_root)")
    source.query(";".join(definition.format(t=name) for name, (definition, _) in cases.items()))
    source.query(PARTITIONED.format(t="vacuumed"))
    stream = make_stream(source, sink, [*cases, "vacuumed"])
    stream.spec["source"]["postgres"]["publication"] = "wide"
    stream.catch_up()
    for name, (_, change) in cases.items():
        source.query(change.format(t=name))
    source.query("VACUUM FULL vacuumed")
    assert_gap_and_resync(source, sink, stream, *cases)


@pytest.mark.default_cases(destination="postgres")
def test_a_publication_change_is_a_gap_only_if_rows_differ(source, sink, started):
    stream = started(PLAIN.format(t="t"))
    publication = source.value("SELECT pubname FROM pg_publication")
    source.query(f"CREATE ROLE {source.name} SUPERUSER; ALTER PUBLICATION {publication} OWNER TO {source.name}")
    assert stream.report("check")["level"] == "healthy"
    stream.catch_up()

    source.query(f"ALTER PUBLICATION {publication} SET (publish = 'insert')")
    source.query("DELETE FROM t WHERE id = 1")
    source.query(f"ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate')")
    assert_gap_and_resync(source, sink, stream, "t")


@pytest.mark.default_cases(destination="postgres", worker="stopped")
@pytest.mark.parametrize("worker", ["stopped", "running"])
def test_a_transaction_that_was_open_at_a_catalog_change_is_compared(source, sink, started, worker):
    stream = started("CREATE TYPE level AS ENUM ('low', 'high');" + with_value("level", "'high'").format(t="t"))
    with source.connect() as connection, connection.transaction():
        connection.execute("INSERT INTO t VALUES (2, 'low')")
        source.query("ALTER TYPE level RENAME VALUE 'low' TO 'minor'")
        assert COMPARING in stream.catch_up().stderr
        assert "once these source transactions have ended" in stream.report("check", expect=2)["nextStep"]
        if worker == "running":
            running = stream.start()
            wait_until(lambda: "streaming" in running.output, "the worker to stream")
    if worker == "running":
        assert running.wait() == 1
    else:
        stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
def test_a_parent_is_refused_until_its_inheritance_children_are_listed(source, sink, started):
    stream = started(PLAIN.format(t="t"))
    source.query("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child VALUES (3)")
    assert stream.report("check", expect=2)["reason"] == "TableHasChildren"
    assert "public.child" in stream.command("preflight", expect=2).stdout
    assert "public.child" in stream.catch_up(expect=2).stderr
    stream.spec["tables"].append({"name": "public.child"})
    stream.catch_up()
    assert sink.texts("t", "id") | sink.texts("child", "id") == {("1",), ("2",), ("3",)}


@pytest.mark.default_cases(destination="postgres")
def test_a_rewrite_that_hides_rows_from_the_snapshot_is_a_gap(source, sink, make_stream, tidemark_with_failpoints):
    source.query("CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;" + PLAIN.format(t="t"))
    stream = make_stream(source, sink, ["t"])
    stream.tidemark = tidemark_with_failpoints
    worker = stream.start("run", "--until-caught-up", env={"TIDEMARK_FAILPOINT": "after-anchor:1:STOP"})
    worker.wait_until_frozen()
    source.query("ALTER TABLE t SET ACCESS METHOD other")
    worker.thaw()
    assert worker.wait() == 1
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.fixture
def publish(source, sink, make_stream):
    """Makes a stream of `t` that uses a publication with these members."""

    def create_stream(definition, members):
        source.query(f"{definition.format(t='t')}; CREATE PUBLICATION theirs FOR TABLE {members}")
        stream = make_stream(source, sink, ["t"])
        stream.spec["source"]["postgres"]["publication"] = "theirs"
        return stream

    return create_stream


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.parametrize(("member", "filtered"), [("t_low WHERE (id > 5)", "rows"), ("t_low (id)", "columns")])
def test_a_publication_that_filters_a_partition_is_refused(publish, member, filtered):
    assert f"filters the {filtered} of public.t" in publish(PARTITIONED, f"t, {member}").catch_up(expect=2).stderr


@pytest.mark.default_cases(destination="postgres")
def test_a_partition_that_left_the_publication_for_a_time_is_a_gap(source, sink, publish):
    stream = publish(PARTITIONED, "t_low, t_leaf")
    assert "PublicationWider" not in stream.catch_up().stderr
    source.query("ALTER PUBLICATION theirs DROP TABLE t_low")
    source.query("INSERT INTO t VALUES (2)")
    source.query("ALTER PUBLICATION theirs ADD TABLE t_low")
    assert_gap_and_resync(source, sink, stream, "t")


@pytest.mark.default_cases(destination="postgres")
def test_rows_that_were_sent_as_those_of_another_root_are_a_gap(source, sink, publish):
    root = "; CREATE TABLE root (LIKE t INCLUDING ALL) PARTITION BY RANGE (id)"
    stream = publish(PLAIN + root, "t, root WITH (publish_via_partition_root)")
    stream.catch_up()
    source.query("ALTER TABLE root ATTACH PARTITION t DEFAULT")
    source.query("INSERT INTO t VALUES (3)")
    source.query("ALTER TABLE root DETACH PARTITION t")
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
def test_a_state_without_markers_trusts_no_change_of_columns(source, sink, started):
    definition, change = CHANGED_ROWS["name_reused"]
    stream = started(definition.format(t="t"))
    state = json.loads(sink.value("SELECT state::text FROM tidemark.streams"))
    del state["tables"]["public.t"]["shape"]["lineage"]["markers"], state["tables"]["public.t"]["targetFingerprint"]
    sink.query("UPDATE tidemark.streams SET state = %s", [json.dumps(state)])
    source.query(change.format(t="t"))
    assert_gap_and_resync(source, sink, stream, "t")
