"""A PostgreSQL sink behind PgBouncer in transaction mode, and under a role's timeouts."""

import pytest

from conformance.journal import Journal
from conformance.postgres import PostgresSink, PostgresSource
from lab import Application, assert_same, create_orders, wait_until
from lab.server import unique_name

SESSION_STATE = """
    SELECT name, setting FROM pg_settings
    UNION ALL SELECT 'backend', pg_backend_pid()::text
    UNION ALL SELECT 'prepared statement', name FROM pg_prepared_statements
    UNION ALL SELECT 'advisory lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'temporary schema', pg_my_temp_schema()::text
"""
TABLE = "CREATE TABLE t (id int PRIMARY KEY, note text, times timestamptz[], body text)"
REWRITING_TRIGGER = """
    CREATE FUNCTION rewrite() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.note = 'rewritten'; RETURN NEW; END$$;
    CREATE TRIGGER rewrite BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION rewrite()
"""


def get_session_state(pooled):
    with pooled.connect_through_pooler() as connection:
        return set(connection.execute(SESSION_STATE))


def wait_for_row_count(sink, table, row_count):
    wait_until(lambda: sink.value(f"SELECT count(*) FROM {table}") == row_count, f"{row_count} rows in {table}")


def test_every_command_works_through_one_pooled_backend_and_leaves_no_state(
    source, postgres_sink, start_pgbouncer, make_stream
):
    insert = (
        "INSERT INTO t SELECT n, 'note', ARRAY[now()], repeat(md5(n::text), 80) FROM generate_series(%s, %s::int) n"
    )
    source.query(f"{TABLE}; ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    source.query(insert, [1, 300])
    postgres_sink.query(f"{TABLE}; {REWRITING_TRIGGER}")
    postgres_sink.query(f"ALTER DATABASE {postgres_sink.name} SET timezone = 'Asia/Tokyo'")
    pooler = start_pgbouncer(postgres_sink.server, {"default_pool_size": 1})
    pooled = pooler.proxy_database(postgres_sink)
    stream = make_stream(source, pooled, ["t", create_orders(source)])

    expected = get_session_state(pooled)
    stream.command("preflight")
    assert get_session_state(pooled) == expected

    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    assert get_session_state(pooled) == expected
    pooler.run_admin_command("RECONNECT")
    pooler.run_admin_command("WAIT_CLOSE")
    expected = get_session_state(pooled)
    # The log omits `body`, so the worker reads it from the target.
    source.query("UPDATE t SET note = 'updated' WHERE id <= 5")
    source.query(insert, [301, 600])
    wait_for_row_count(postgres_sink, "t", 600)
    assert_same(source, postgres_sink, "t")
    stream.command("compare", "--live")
    assert get_session_state(pooled) == expected
    assert "trying again" not in worker.output
    worker.stop()

    source.query("ALTER TABLE t ADD quantity int DEFAULT 7")
    stream.catch_up()
    postgres_sink.query("DELETE FROM t WHERE id = 1")
    expected = get_session_state(pooled)
    stream.resync()
    for command in (["run", "--until-caught-up"], ["check"], ["compare"], ["slots"], ["cleanup", "--yes"]):
        stream.command(*command)
        assert get_session_state(pooled) == expected, command
    assert_same(source, postgres_sink, "t", "orders")

    wrong_password = {"TIDEMARK_SINK_URL": pooled.url.replace(pooled.password, "wrong")}
    assert stream.report("compare", expect=2, env=wrong_password)["error"]["reason"] == "LoginFailed"


@pytest.mark.parametrize(
    "failpoint",
    [
        "after-write",
        pytest.param("sink-midway", marks=pytest.mark.full_only),
        pytest.param("after-checkpoint", marks=pytest.mark.full_only),
    ],
)
def test_a_successor_ends_only_its_predecessors_backend(
    source, postgres_sink, start_pgbouncer, make_stream, tidemark_with_failpoints, failpoint
):
    journal = Journal(PostgresSource(source))
    pooled = start_pgbouncer(postgres_sink.server, {"default_pool_size": 3}).proxy_database(postgres_sink)
    stream = make_stream(source, pooled, journal.tables, tidemark=tidemark_with_failpoints)
    stream.catch_up()
    journal.write(10)
    frozen = stream.start(env={"TIDEMARK_FAILPOINT": f"{failpoint}:1:STOP"})
    frozen.wait_until_frozen()

    with pooled.connect_through_pooler() as other_client, other_client.transaction():
        backend = other_client.execute("SELECT pg_backend_pid()").fetchone()
        stream.catch_up()
        assert other_client.execute("SELECT pg_backend_pid()").fetchone() == backend
    journal.write(5)
    frozen.thaw()
    assert frozen.wait() == 2
    stream.catch_up()
    journal.assert_delivered(PostgresSink(postgres_sink))


@pytest.mark.full_only
def test_a_sink_that_is_restored_behind_the_pooler_is_a_gap(source, private_postgres, start_pgbouncer, make_stream):
    table, sink = create_orders(source, rows=10), private_postgres.create_database()
    pooler = start_pgbouncer(private_postgres, {"server_login_retry": 1})
    stream = make_stream(source, pooler.proxy_database(sink), [table])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    pooler.run_admin_command("PAUSE")
    restore = private_postgres.snapshot()
    pooler.run_admin_command("RESUME")
    source.query(f"DELETE FROM {table} WHERE id = 1")
    wait_for_row_count(sink, table, 9)
    end = source.value("SELECT pg_current_wal_lsn()")
    confirmed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
    wait_until(lambda: source.query(confirmed, [end, stream.slot]) == [(True,)], "the acknowledgement")

    # The worker's connection to the pooler stays open, and its fence is the restored one.
    pooler.run_admin_command("PAUSE")
    restore()
    pooler.run_admin_command("RESUME")
    source.query(f"DELETE FROM {table} WHERE id = 2")
    assert worker.wait() == 1, worker.output


@pytest.mark.parametrize("is_pooled", [False, pytest.param(True, marks=pytest.mark.full_only)])
def test_the_timeouts_of_the_sinks_role_do_not_apply(source, postgres_sink, start_pgbouncer, make_stream, is_pooled):
    table, role = create_orders(source, rows=10), unique_name("role")
    postgres_sink.query(
        f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; ALTER DATABASE {postgres_sink.name} OWNER TO {role}"
    )
    for timeout in ("statement", "lock", "transaction", "idle_session", "idle_in_transaction_session"):
        postgres_sink.query(f"ALTER ROLE {role} SET {timeout}_timeout = '1500ms'")
    postgres_sink.query(f"ALTER ROLE {role} SET default_transaction_read_only = on")
    sink = postgres_sink.as_user(role, "secret")
    if is_pooled:
        sink = start_pgbouncer(sink.server).proxy_database(sink)
    stream = make_stream(source, sink, [table])
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    worker_backends = (
        f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{role}' AND state_change < now() - '2s'::interval"
    )
    if not is_pooled:
        wait_until(lambda: postgres_sink.value(worker_backends), "an idle session that outlasts the timeout")

    with postgres_sink.connect() as blocker, blocker.transaction():
        blocker.execute(f"LOCK TABLE {table}")
        source.query(f"DELETE FROM {table} WHERE id = 1")
        waiting = f"{worker_backends} AND wait_event_type = 'Lock'"
        wait_until(lambda: postgres_sink.value(waiting), "a lock wait that outlasts the timeouts")
    wait_for_row_count(postgres_sink, table, 9)
    assert is_pooled or "trying again" not in worker.output


@pytest.mark.full_only
def test_shards_copy_and_repair_through_a_pool_whose_backends_keep_changing(
    source, postgres_sink, start_pgbouncer, make_stream
):
    table = create_orders(source, rows=5000)
    pooler = start_pgbouncer(postgres_sink.server, {"default_pool_size": 4, "server_lifetime": 0})
    stream = make_stream(source, pooler.proxy_database(postgres_sink), [table], parallelism=2)
    with Application(source, table):
        assert "trying again" not in stream.catch_up().stderr
        postgres_sink.query(f"DELETE FROM {table} WHERE id % 3 = 0")
        stream.resync()
    assert "trying again" not in stream.catch_up().stderr
    assert_same(source, postgres_sink, table)
