"""Changes that neither Change Tracking nor CDC carries, and a server's limits on a query."""

import pytest

from lab import wait_until


def assert_gap_and_repair(source, sink, stream, *tables):
    stream.catch_up(expect=1)
    assert stream.report("check", expect=1)["tablesWithGap"] == sorted(tables)
    stream.resync()
    stream.catch_up()
    source.assert_equals(sink, *tables)


@pytest.mark.default_cases(either="tracking")
def test_a_type_that_is_narrowed_and_widened_again_is_a_gap(either, clickhouse, started):
    database = either.database
    rounded, kept = (database.create(name, "id int PRIMARY KEY, total decimal(10, 2)") for name in ("rounded", "kept"))
    database.query("INSERT INTO rounded VALUES (1, CAST(N'1.25' AS decimal(10, 2)))")
    database.query("INSERT INTO kept VALUES (1, CAST(N'1' AS decimal(10, 2)))")
    stream = started(either, clickhouse, rounded, kept)
    for table in (rounded, kept):
        for declared in ("decimal(10, 0)", "decimal(10, 2)"):
            database.query(f"ALTER TABLE {table} ALTER COLUMN total {declared}")
    assert_gap_and_repair(either, clickhouse, stream, rounded)


@pytest.mark.full_only
def test_a_column_whose_name_is_reused_keeps_no_old_value(either, clickhouse, started):
    database, table = either.database, either.create("orders", 2)
    stream = started(either, clickhouse, table)
    database.query("ALTER TABLE orders DROP COLUMN note; ALTER TABLE orders ADD note nvarchar(max)")
    if either.mode == "Cdc":
        database.enable("orders", "orders_v2")
    assert_gap_and_repair(either, clickhouse, stream, table)


@pytest.mark.full_only
def test_a_table_that_is_dropped_and_created_again_is_a_gap(either, clickhouse, started):
    stream = started(either, clickhouse, either.create("orders", 3))
    either.database.query("DROP TABLE orders")
    assert_gap_and_repair(either, clickhouse, stream, either.create("orders", 1))


@pytest.mark.full_only
def test_a_switch_is_a_gap_in_both_tables(cdc, clickhouse, started):
    tables = cdc.create("orders", 3), cdc.create("archive")
    stream = started(cdc, clickhouse, *tables)
    cdc.database.query("ALTER TABLE orders SWITCH TO archive")
    assert_gap_and_repair(cdc, clickhouse, stream, *tables)


@pytest.mark.full_only
def test_a_running_worker_finds_a_switch_with_no_later_commit(cdc, clickhouse, started):
    table = cdc.create("orders", 3)
    cdc.database.query("CREATE TABLE archive (id bigint PRIMARY KEY, note nvarchar(max))")
    worker = started(cdc, clickhouse, table).start()
    cdc.commit([(table, ("insert", 4, "streamed"))])
    wait_until(lambda: clickhouse.count(table) == 4, "the new row")
    cdc.database.query("ALTER TABLE orders SWITCH TO archive")
    assert worker.wait() == 1


@pytest.mark.full_only
@pytest.mark.standin
@pytest.mark.breaks_servers
@pytest.mark.parametrize("is_resynced", [False, True])
def test_a_rolled_back_disk_is_a_gap_once_the_log_is_past_the_offset(either, clickhouse, started, is_resynced):
    table = either.create("orders", 3)
    stream = started(either, clickhouse, table)
    with either.database.server.roll_back_disk():
        # The restart alone is no gap.
        stream.catch_up()
        either.commit([(table, ("insert", 4, "lost in the rollback"))])
        if is_resynced:
            stream.resync()
        else:
            stream.catch_up()
    for row in range(10, 15):
        either.commit([(table, ("insert", row, "after the rollback"))])
    if either.mode == "Cdc":
        assert stream.report("check", expect=1)["reason"] == "DatabaseRestored"
    assert_gap_and_repair(either, clickhouse, stream, table)


@pytest.mark.full_only
def test_a_cleanup_of_the_newer_instance_alone_is_a_gap_for_its_own_columns(cdc, clickhouse, started):
    database, table = cdc.database, cdc.create("orders", 2)
    database.query("ALTER TABLE orders ADD total int")
    database.enable("orders", "orders_v2")
    stream = started(cdc, clickhouse, table)
    database.query("UPDATE orders SET total = 5")
    database.lose_history("orders_v2")
    assert_gap_and_repair(cdc, clickhouse, stream, table)


@pytest.mark.full_only
def test_cdc_refuses_the_members_of_a_column_set(either, clickhouse, make_stream):
    columns = "id int PRIMARY KEY, color int SPARSE NULL, attributes xml COLUMN_SET FOR ALL_SPARSE_COLUMNS"
    table = either.database.create("items", columns)
    stream = make_stream(either.database, clickhouse.database, [table])
    if either.mode == "Cdc":
        error = stream.report("run", "--until-caught-up", expect=2)["error"]
        assert all(words in f"{error['message']} {error['remedy']}" for words in (table, "color", "Exclude them"))
        stream.spec["tables"][0]["exclude"] = ["color"]
    stream.catch_up()


@pytest.mark.full_only
@pytest.mark.standin
def test_a_new_row_filter_starts_a_comparison(tracking, postgres_sink, make_stream):
    table = tracking.create("orders", 2)
    stream = make_stream(tracking.database, postgres_sink, [{"name": table, "target": "public.orders"}])
    stream.catch_up()
    # The fake hides no row, so a difference in the target shows that the comparison runs.
    postgres_sink.query("UPDATE public.orders SET note = 'other' WHERE id = 1")
    stream.catch_up()
    tracking.database.query(f"CREATE SECURITY POLICY tenants ADD FILTER PREDICATE dbo.is_mine(id) ON {table}")
    stream.catch_up(expect=1)


@pytest.mark.full_only
def test_a_datetimeoffset_key_that_changes_only_its_offset_leaves_one_row(tracking, destination, started):
    database = tracking.database
    table = database.create("events", "at datetimeoffset(0) PRIMARY KEY, id int")
    database.query("INSERT INTO events VALUES (CAST(N'2026-01-31 12:00:00 +02:00' AS datetimeoffset(0)), 1)")
    stream = started(tracking, destination, table)
    database.query("UPDATE events SET at = CAST(N'2026-01-31 10:00:00 +00:00' AS datetimeoffset(0))")
    stream.catch_up()
    assert destination.count(table) == 1
    stream.command("compare")


@pytest.mark.full_only
@pytest.mark.standin
def test_the_query_governor_stops_no_snapshot(tracking, clickhouse, started):
    table = tracking.create("orders", 3)
    tracking.database.query("EXEC sys.sp_configure @configname = 'query governor cost limit', @configvalue = 1")
    started(tracking, clickhouse, table)
    tracking.assert_equals(clickhouse, table)
