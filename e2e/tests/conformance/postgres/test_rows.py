"""Changes that the log carries in part, or in a form of their own."""

import pytest

from lab import assert_same, differences, wait_until

PLAIN = "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'one')"
TOASTED = """
    CREATE TABLE t (id int PRIMARY KEY, n int, body text, more bytea);
    ALTER TABLE t ALTER body SET STORAGE EXTERNAL, ALTER more SET STORAGE EXTERNAL;
    INSERT INTO t SELECT i, 0, repeat(md5(i::text), 200), repeat(md5(i::text), 300)::bytea FROM generate_series(1, 6) i
"""


@pytest.mark.default_cases(destination="postgres")
def test_a_changed_key_leaves_no_row_behind(source, sink, started):
    stream = started(PLAIN)
    source.query("UPDATE t SET id = 2; INSERT INTO t VALUES (1, 'new'); UPDATE t SET id = 3 WHERE id = 1")
    stream.catch_up()
    assert sink.texts("t") == {("2", "one"), ("3", "new")}


@pytest.mark.default_cases(destination="postgres")
def test_truncate(source, sink, started):
    stream = started(PLAIN)
    for statement in ("INSERT INTO t VALUES (5, 'gone')", "TRUNCATE t", "INSERT INTO t VALUES (2, 'two')"):
        source.query(statement)
    written = source.value("SELECT pg_current_wal_lsn()")
    for _ in range(2):
        stream.catch_up()
        assert sink.texts("t", "id") == {("2",)}
    passed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
    assert source.query(passed, [written, stream.slot]) == [(True,)]


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_values_that_the_log_leaves_out(source, sink, started, identity):
    stream = started(f"{TOASTED}; ALTER TABLE t REPLICA IDENTITY {identity}")
    source.query("""
        UPDATE t SET n = 1;
        UPDATE t SET id = 10 WHERE id = 1; UPDATE t SET id = 11 WHERE id = 10;
        UPDATE t SET id = 1 WHERE id = 2;
        UPDATE t SET body = repeat('x', 9000) WHERE id = 3; UPDATE t SET n = 2 WHERE id = 3;
        UPDATE t SET body = NULL WHERE id = 4; UPDATE t SET n = 3 WHERE id = 4;
        UPDATE t SET n = 4 WHERE id = 5; DELETE FROM t WHERE id = 5;
        INSERT INTO t VALUES (7, 0, repeat('y', 9000), ''); UPDATE t SET n = 5 WHERE id = 7
    """)
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
def test_values_left_out_while_replaying_over_newer_rows(source, sink, started, tidemark_with_failpoints):
    stream = started(TOASTED, tidemark=tidemark_with_failpoints)
    plan = stream.report("resync", "plan")
    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    execution = stream.start(*execute, env={"TIDEMARK_FAILPOINT": "after-anchor:1:STOP"})
    execution.wait_until_frozen()
    # The repair reads the end of this, and the log then tells it from the start.
    source.query(
        "UPDATE t SET id = 10 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 10"
    )
    source.query("UPDATE t SET n = 1 WHERE id = 3; DELETE FROM t WHERE id = 3")
    execution.thaw()
    assert execution.wait() == 0, execution.output
    stream.command("resync", "promote", "--plan", stream.plan_file)
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
def test_the_later_commit_wins_though_it_began_first(source, sink, started):
    stream = started(PLAIN)
    with source.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO t VALUES (2, 'begun first')")
        source.query("UPDATE t SET note = 'committed first'; INSERT INTO t VALUES (3, 'unrelated')")
        stream.catch_up()
        slow.execute("UPDATE t SET note = 'committed last' WHERE id = 1")
    stream.catch_up()
    assert_same(source, sink, "t")


@pytest.mark.default_cases(destination="postgres")
def test_rolled_back_work_never_arrives(source, sink, started):
    stream = started(PLAIN)
    source.query("BEGIN; INSERT INTO t VALUES (2, ''); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT")
    source.query("BEGIN; TRUNCATE t; ROLLBACK")
    stream.catch_up()
    assert sink.texts("t", "id") == {("1",), ("2",)}


@pytest.mark.default_cases(destination="postgres")
def test_the_slot_follows_while_only_other_tables_are_written(source, started):
    stream = started(PLAIN)
    stream.start()
    source.query("CREATE TABLE busy AS SELECT generate_series(1, 50000) AS n")
    written = source.value("SELECT pg_current_wal_lsn()")
    passed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
    wait_until(lambda: source.query(passed, [written, stream.slot]) == [(True,)], "the slot to follow", timeout=30)


@pytest.mark.default_cases(destination="postgres")
def test_an_unrelated_keyless_table_keeps_its_deletes(source, started):
    started(f"{PLAIN}; CREATE TABLE keyless AS SELECT 1 AS n")
    source.query("DELETE FROM keyless")
    assert source.query("SELECT tablename FROM pg_publication_tables") == [("t",)]


@pytest.mark.default_cases(destination="postgres")
def test_every_usable_replica_identity(source, sink, started):
    columns = "(a int NOT NULL, b text NOT NULL, note text)"
    stream = started(
        f"""
        CREATE TABLE composite {columns}; ALTER TABLE composite ADD PRIMARY KEY (b, a);
        CREATE TABLE whole {columns}; CREATE UNIQUE INDEX ON whole (a); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE indexed {columns}; ALTER TABLE indexed ADD PRIMARY KEY (b);
        CREATE UNIQUE INDEX by_a ON indexed (a); ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_a;
        CREATE TABLE covering {columns}; ALTER TABLE covering ADD PRIMARY KEY (a) INCLUDE (note)
        """,
        *(tables := ["composite", "whole", "indexed", "covering"]),
    )
    for table in tables:
        source.query(f"INSERT INTO {table} SELECT n, n, NULL FROM generate_series(1, 4) n")
    stream.catch_up()
    for table in tables:
        source.query(f"""
            UPDATE {table} SET a = 10 WHERE a = 1; UPDATE {table} SET b = 'x' WHERE a = 2;
            UPDATE {table} SET note = 'y' WHERE a = 3; DELETE FROM {table} WHERE a = 4
        """)
    stream.catch_up()
    assert_same(source, sink, *tables)


@pytest.mark.default_cases(destination="postgres")
def test_generated_columns(source, sink, started):
    stream = started("""
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
            twice int GENERATED ALWAYS AS (n * 2) STORED, virtual int GENERATED ALWAYS AS (n + 1) VIRTUAL);
        INSERT INTO t (n) VALUES (1), (2)
    """)
    source.query("INSERT INTO t (n) VALUES (3); UPDATE t SET n = 7 WHERE id = 1")
    stream.catch_up()
    assert sink.texts("t") == {("1", "7", "14"), ("2", "2", "4"), ("3", "3", "6")}
    assert "virtual" in stream.command("preflight").stdout


@pytest.mark.default_cases(destination="postgres")
def test_awkward_names(source, sink, started):
    name = '"Order; `it\'s` ""x"".ü?"'
    columns = ['"select"', '"a b"', '"c0"', '"q""`\'\\"', '"{p:String}"', '"$1"', '"u.c1"', '"Über"', '"?"']
    stream = started(
        f"""CREATE SCHEMA "my.Schema";
        CREATE TABLE "my.Schema".{name} ({" text, ".join(columns)} text, PRIMARY KEY ("select", "a b"));
        INSERT INTO "my.Schema".{name} SELECT n, n, n, n, n, n, n, n, n FROM generate_series(1, 3) n""",
        table := f'"my.Schema".{name}',
    )
    source.query(f"""UPDATE {table} SET "?" = '''; --' WHERE c0 = '1'; DELETE FROM {table} WHERE c0 = '2'""")
    source.query(f"""ALTER TABLE {table} ADD "new`'" text DEFAULT 'it''s \\'""")
    stream.catch_up()
    source.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    source.query(f"""UPDATE {table} SET "$1" = 'lost'""")
    assert stream.resync()["totals"]["valueMismatch"] == 2
    target = {"postgres": table, "clickhouse": name, "redis": name[1:-1].replace('""', '"')}[sink.kind]
    assert not differences(source, sink, table, target=target)


@pytest.mark.default_cases(destination="postgres")
@pytest.mark.parametrize("choice", [{"exclude": ["card"]}, {"include": ["id", "note"]}], ids=str)
def test_columns_left_out_never_reach_the_sink(source, sink, started, choice):
    setup = "CREATE TABLE t (id int PRIMARY KEY, card text, note text); ALTER TABLE t REPLICA IDENTITY FULL"
    stream = started(f"{setup}; INSERT INTO t VALUES (1, '4111', 'a')", {"name": "t", **choice})
    source.query("INSERT INTO t VALUES (2, '4111', 'b'); UPDATE t SET card = '4222'")
    stream.catch_up()
    stream.resync()
    # Under a new name it is still the column that was to be kept back.
    source.query("ALTER TABLE t RENAME card TO pan; INSERT INTO t VALUES (3, '4333', 'c')")
    stream.catch_up(expect=2 if "exclude" in choice else 0)
    assert sink.texts("t") - {("3", "c")} == {("1", "a"), ("2", "b")}


@pytest.mark.default_cases(destination="postgres")
def test_settings_of_the_database_do_not_change_values(source, sink, started):
    settings = ["datestyle = 'German'", "timezone = 'Asia/Kathmandu'", "intervalstyle = 'sql_standard'"]
    settings += ["extra_float_digits = -3", "bytea_output = 'escape'", "search_path = ''"]
    row = "now(), now(), '-1 year 2 days -03:00', 0.1::float8 + 0.2, '\\x00ff', ARRAY[now()], ARRAY[pi()]"
    columns = "a date, b timestamptz, c interval, d float8, e bytea, f timestamptz[], g float8[]"
    source.query(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    source.query(f"INSERT INTO t VALUES (1, {row})")
    stream = started("; ".join(f"ALTER DATABASE {source.name} SET {setting}" for setting in settings))
    source.query(f"INSERT INTO public.t VALUES (2, {row})")
    stream.catch_up()
    assert_same(source, sink, "public.t")
    stream.command("compare")
