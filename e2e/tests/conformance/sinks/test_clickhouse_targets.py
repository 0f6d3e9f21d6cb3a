"""ClickHouse targets that someone else altered, and DDL that was interrupted."""

import itertools
import signal

import pytest

from conformance.clickhouse import run_remedy
from lab import assert_same, differences, wait_until
from lab.server import LOOPBACK

CAUGHT_UP = ("run", "--until-caught-up")
STATE = "ALTER TABLE t_cdc_state"
VIEW_COMMENT = "COMMENT 'Current rows, kept by Tidemark'"


@pytest.fixture
def sink(clickhouse_sink):
    return clickhouse_sink


@pytest.fixture
def start_stream(source, make_stream):
    """The table is empty at its initial snapshot, and gets its rows from the WAL."""

    def start(sink, env=None, **options):
        source.query("CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL, at timestamp NOT NULL, note text)")
        stream = make_stream(source, sink, ["t"], **options)
        stream.env |= env or {}
        stream.catch_up()
        source.query("INSERT INTO t SELECT n, -n, now(), 'note' FROM generate_series(0, 5) n")
        source.query("DELETE FROM t WHERE id = 5")
        stream.catch_up()
        return stream

    return start


def run_statements(sink, statements):
    for statement in statements.split(";"):
        sink.query(statement)


def catch_up_with_resync(stream):
    if stream.catch_up(expect=None).code == 1:
        stream.resync()
    stream.catch_up()


UNSAFE_DEFINITIONS = {
    "table_ttl": (f"{STATE} MODIFY TTL toDateTime(at) + INTERVAL 2 YEAR", "TTL"),
    "column_ttl": (f"{STATE} MODIFY COLUMN note TTL toDateTime(at) - INTERVAL 1 DAY", "column note"),
    "no_fsync": (f"{STATE} MODIFY SETTING fsync_after_insert = 0", "fsync_after_insert"),
    "cleanup": (f"{STATE} MODIFY SETTING clean_deleted_rows = 'Always'", "clean_deleted_rows"),
    "view": (f"CREATE OR REPLACE VIEW t AS (SELECT id, code, at, note FROM t_cdc_state) {VIEW_COMMENT}", "view"),
}


@pytest.mark.default_cases(case="table_ttl")
@pytest.mark.parametrize("case", UNSAFE_DEFINITIONS)
def test_an_unsafe_definition_is_refused_until_its_remedy_has_run(source, sink, start_stream, case):
    statement, cause = UNSAFE_DEFINITIONS[case]
    stream = start_stream(sink)
    sink.query(statement)
    source.query("DELETE FROM t WHERE id = 1")
    (finding,) = [item for item in stream.report("preflight", expect=2)["findings"] if item["severity"] == "error"]
    assert (finding["reason"], cause in finding["message"]) == ("TargetUnfit", True)
    assert finding["fix"] in stream.catch_up(expect=2).stderr
    checked = stream.command("check", expect=None)
    assert checked.code != 0
    assert cause in checked.stdout + checked.stderr

    run_remedy(sink, finding["fix"])
    catch_up_with_resync(stream)
    sink.query("OPTIMIZE TABLE t_cdc_state FINAL")
    assert_same(source, sink, "t")


@pytest.mark.full_only
def test_a_running_worker_refuses_a_ttl_and_hold_frees_the_other_tables(source, sink, start_stream):
    stream = start_stream(sink)
    source.query("CREATE TABLE other (id int PRIMARY KEY)")
    stream.add_table("other")
    stream.catch_up()
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the worker")
    sink.query(UNSAFE_DEFINITIONS["table_ttl"][0])
    assert worker.wait() == 2
    assert "REMOVE TTL" in worker.output

    stream.spec["tables"][0]["hold"] = True
    source.query("INSERT INTO other VALUES (1)")
    stream.catch_up(expect=None)
    assert_same(source, sink, "other")
    stream.spec["tables"][0]["hold"] = False
    stream.command("cleanup", "--yes")


@pytest.mark.full_only
@pytest.mark.parametrize(
    ("table", "engine"),
    [
        ("t_cdc_state", "ReplacingMergeTree ORDER BY id"),
        ("t_cdc_state", "ReplacingMergeTree(_version, _deleted) PARTITION BY toYYYYMM(at) ORDER BY id"),
        ("t_cdc_state", "ReplacingMergeTree(_version, _deleted) ORDER BY id % 2"),
        ("t_cdc", "ReplacingMergeTree ORDER BY _version"),
        ("t_cdc", "MergeTree PARTITION BY code ORDER BY _version"),
    ],
)
def test_an_unsafe_engine_is_refused_until_the_target_changes(source, sink, start_stream, table, engine):
    stream = start_stream(sink)
    run_statements(sink, f"CREATE TABLE new AS {table} ENGINE = {engine}; EXCHANGE TABLES new AND {table}")
    output = stream.catch_up(expect=2).stderr
    assert f"{table} " in output
    assert "another `target`" in output
    stream.spec["tables"][0]["target"] = "other"
    stream.catch_up()
    assert not differences(source, sink, "t", target="other")


@pytest.mark.full_only
def test_another_streams_damaged_record_is_named(source, sink, start_stream, make_stream):
    damaged = start_stream(sink)
    sink.query("ALTER TABLE _tidemark UPDATE body = '{' WHERE record = 'state' SETTINGS mutations_sync = 2")
    source.query("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
    stream = make_stream(source, sink, ["other"])
    error = stream.report(*CAUGHT_UP, expect=2)["error"]
    assert damaged.name in error["message"]
    run_remedy(sink, error["remedy"])
    stream.catch_up()
    assert_same(source, sink, "other")


def test_harmless_changes_are_accepted(source, sink, start_stream):
    stream = start_stream(sink)
    run_statements(
        sink,
        f"""{STATE} MODIFY TTL toDateTime(at) + INTERVAL 1 DAY RECOMPRESS CODEC(ZSTD(3));
        {STATE} ADD COLUMN own String TTL toDateTime(at) + INTERVAL 1 DAY;
        {STATE} ADD INDEX by_code code TYPE minmax;
        ALTER TABLE t_cdc MODIFY TTL toDateTime(at) + INTERVAL 2 YEAR""",
    )
    source.query("DELETE FROM t WHERE id = 1")
    stream.catch_up()
    stream.command("check")
    assert_same(source, sink, "t")


@pytest.mark.full_only
def test_a_log_that_expires_deletes_is_not_replayed(source, sink, start_stream, tidemark_with_failpoints):
    stream = start_stream(sink, tidemark=tidemark_with_failpoints)
    sink.query("ALTER TABLE t_cdc MODIFY TTL toDateTime(at) + INTERVAL 2 YEAR")
    source.query("DELETE FROM t WHERE id = 1; UPDATE t SET note = 'new' WHERE id = 2")
    stream.catch_up(expect=-signal.SIGKILL, env={"TIDEMARK_FAILPOINT": "sink-midway:1:KILL"})
    sink.query("OPTIMIZE TABLE t_cdc FINAL")
    assert sink.query("SELECT id FROM t_cdc WHERE _op IN ('delete', 'update')") == [(2,)]
    stream.catch_up()
    assert_same(source, sink, "t")
    assert sink.value("SELECT count() FROM t_cdc WHERE _op = 'update'") == 1


LOSSES = {
    "truncated": "TRUNCATE t_cdc; TRUNCATE t_cdc_state",
    "partition_dropped": f"TRUNCATE t_cdc; {STATE} DROP PARTITION tuple()",
    "exchanged": "TRUNCATE t_cdc; CREATE TABLE new AS t_cdc_state; EXCHANGE TABLES new AND t_cdc_state",
    "mutated": f"{STATE} UPDATE note = 'other' WHERE id = 2 SETTINGS mutations_sync = 2",
    "deleted": "DELETE FROM t_cdc_state WHERE id = 2",
    "column_added_again": f"{STATE} DROP COLUMN note; {STATE} ADD COLUMN note Nullable(String)",
    "ttl_removed_again": f"""{STATE} MODIFY TTL toDateTime(at) - INTERVAL 1 DAY WHERE id = 2
        SETTINGS mutations_sync = 2; {STATE} REMOVE TTL""",
}


@pytest.mark.default_cases(case=["truncated", "column_added_again"])
@pytest.mark.parametrize("case", LOSSES)
def test_lost_rows_are_a_gap(source, sink, start_stream, case):
    stream = start_stream(sink)
    run_statements(sink, LOSSES[case])
    source.query("INSERT INTO t VALUES (9, 9, now(), 'new')")
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.full_only
def test_a_dropped_part_is_a_gap(source, sink, start_stream):
    stream = start_stream(sink)
    sink.query("SYSTEM STOP MERGES t_cdc_state")
    for row in (10, 11):
        source.query(f"INSERT INTO t VALUES ({row}, 0, now())")
        stream.catch_up()
    sink.query(f"{STATE} DROP PART '{sink.value('SELECT _part FROM t_cdc_state WHERE id = 10')}'")
    stream.catch_up(expect=1)


@pytest.mark.full_only
def test_a_dropped_column_is_a_gap_after_its_remedy(source, sink, start_stream):
    stream = start_stream(sink)
    run_statements(sink, f"{STATE} DROP COLUMN note; {STATE} MODIFY COLUMN code String")
    error = stream.report(*CAUGHT_UP, expect=2)["error"]
    assert "column note" in error["message"]
    assert "column code" in error["message"]
    run_remedy(sink, error["remedy"])
    stream.catch_up(expect=1)
    stream.resync()
    assert_same(source, sink, "t")


@pytest.mark.full_only
def test_the_fingerprint_is_stable_and_needs_only_the_documented_privileges(source, start_clickhouse, start_stream):
    grant = "GRANT SELECT, INSERT, CREATE TABLE, CREATE VIEW, DROP VIEW, ALTER COLUMN ON shop.*"
    grants = {
        "reader": "GRANT SELECT ON shop.*",
        "creator": grant,
        "writer": grant.replace(" ON ", ", DROP TABLE ON "),
    }
    users = "".join(
        f"<{user}><password>password</password><grants><query>{query}</query>"
        f"<query>GRANT TABLE ENGINE ON *</query></grants></{user}>"
        for user, query in grants.items()
    )
    improvement = "<select_from_system_db_requires_grant>true</select_from_system_db_requires_grant>"
    config = f"<access_control_improvements>{improvement}</access_control_improvements>"
    server = start_clickhouse(users=users, config=config)
    sink = server.create_database("shop")
    logins = {user: {"TIDEMARK_SINK_URL": f"http://{user}:password@{LOOPBACK}:{server.port}/shop"} for user in grants}
    stream = start_stream(sink, env=logins["creator"])
    assert "GRANT INSERT, CREATE TABLE" in stream.command("preflight", expect=2, env=logins["reader"]).stdout
    assert "GRANT DROP TABLE ON `shop`.*" in stream.command("preflight").stdout
    stream.env |= logins["writer"]
    source.query("ALTER TABLE t RENAME note TO remark")
    stream.catch_up()

    source.query("TRUNCATE t; INSERT INTO t VALUES (1, 1, now())")
    outputs = [stream.catch_up()]
    sink.query("OPTIMIZE TABLE t_cdc_state FINAL")
    server.restart()
    outputs.append(stream.catch_up())
    # This user reads system.parts instead.
    outputs.append(stream.catch_up(env={"TIDEMARK_SINK_URL": sink.url}))
    assert not any("comparing" in output.stderr for output in outputs)

    run_statements(sink, LOSSES["truncated"])
    assert "comparing" in stream.catch_up(expect=1).stderr


MIGRATION = "ALTER TABLE t RENAME note TO remark; ALTER TABLE t ADD extra int, ALTER code TYPE bigint"
# What happens in the source while the worker is down.
AFTER_KILL = {
    "nothing": "SELECT",
    "gap": None,
    "renamed_again": "ALTER TABLE t RENAME remark TO comment",
    "renamed_back": "ALTER TABLE t RENAME remark TO note",
    "type_changed": "ALTER TABLE t ALTER extra TYPE text",
}


def kill_after_ddl(stream, count, *arguments):
    """Returns False if the command has fewer DDL statements than `count`."""
    result = stream.command(*arguments, expect=None, env={"TIDEMARK_FAILPOINT": f"after-ddl:{count}:KILL"})
    assert result.code in (0, -signal.SIGKILL), result.stderr
    return result.code != 0


@pytest.mark.full_only
@pytest.mark.timeout(900)
@pytest.mark.parametrize("case", AFTER_KILL)
def test_a_kill_after_each_ddl_statement(source, clickhouse_sink_server, start_stream, tidemark_with_failpoints, case):
    for count in itertools.count(1):
        with clickhouse_sink_server.create_database() as sink:
            stream = start_stream(sink, tidemark=tidemark_with_failpoints)
            source.query(MIGRATION)
            if not kill_after_ddl(stream, count, *CAUGHT_UP):
                break
            assert sink.value("SELECT count() FROM (SELECT * FROM t WHERE NOT ignore(*))") == 5
            source.query(AFTER_KILL[case] or f"SELECT pg_drop_replication_slot('{stream.slot}')")
            source.query("INSERT INTO t VALUES (9, 2 ^ 40, now(), 'new')")
            if case in ("gap", "type_changed"):
                catch_up_with_resync(stream)
            else:
                stream.catch_up()
            assert_same(source, sink, "t")
            stream.command("cleanup", "--yes")
            source.query("DROP TABLE t")
    assert count == 9


@pytest.mark.full_only
@pytest.mark.timeout(900)
def test_a_kill_after_each_ddl_statement_of_a_resync(
    source, clickhouse_sink_server, start_stream, tidemark_with_failpoints
):
    for count in itertools.count(1):
        with clickhouse_sink_server.create_database() as sink:
            stream = start_stream(sink, tidemark=tidemark_with_failpoints)
            source.query("ALTER TABLE t ALTER code TYPE text")
            approval = ("--plan", stream.plan_file, "--approve", stream.report("resync", "plan")["digest"])
            if not kill_after_ddl(stream, count, "resync", "execute", *approval):
                break
            sink.query("SELECT * FROM t")
            source.query("ALTER TABLE t ALTER code TYPE float8 USING code::float8")
            stream.resync()
            stream.catch_up()
            assert_same(source, sink, "t")
            stream.command("cleanup", "--yes")
            source.query("DROP TABLE t")
    assert count == 7


@pytest.mark.full_only
@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_kill_while_a_target_is_created(source, sink, make_stream, tidemark_with_failpoints, count):
    source.query("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    stream = make_stream(source, sink, ["t"], tidemark=tidemark_with_failpoints)
    assert kill_after_ddl(stream, count, *CAUGHT_UP)
    source.query("ALTER TABLE t ADD note text; UPDATE t SET note = 'new'")
    stream.catch_up()
    assert_same(source, sink, "t")


def test_a_view_that_an_interrupted_rename_broke_does_not_block_a_resync(source, sink, start_stream):
    stream = start_stream(sink)
    source.query("ALTER TABLE t RENAME note TO remark")
    run_statements(sink, f"ALTER TABLE t_cdc RENAME COLUMN note TO remark; {STATE} RENAME COLUMN note TO remark")
    source.query(f"SELECT pg_drop_replication_slot('{stream.slot}')")
    source.query("DELETE FROM t WHERE id = 1")
    stream.resync()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(change="DROP id, ADD PRIMARY KEY (code)")
@pytest.mark.parametrize(
    "change",
    [
        "DROP id, ADD PRIMARY KEY (code)",
        "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, code)",
        "DROP id, ADD serial serial PRIMARY KEY",
        "ALTER id TYPE text",
    ],
)
def test_a_changed_key_is_refused_before_a_plan_is_approved(source, sink, start_stream, change):
    stream = start_stream(sink)
    source.query(f"ALTER TABLE t {change}")
    stream.catch_up(expect=1)
    error = stream.report("resync", "plan", expect=2)["error"]
    assert (error["reason"], "(id Int32)" in error["message"]) == ("TargetUnfit", True)
    assert "another `target`" in error["remedy"]

    stream.spec["tables"][0]["target"] = "other"
    stream.catch_up()
    source.query("DELETE FROM t WHERE code = -1")
    stream.catch_up()
    assert not differences(source, sink, "t", target="other")
    assert sink.value("SELECT count() FROM t") == 5
