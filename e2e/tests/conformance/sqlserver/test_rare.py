"""What few servers are set up for, or do. These run only with FULL_MATRIX."""

import json

import pytest

from lab import wait_until
from lab.sqlserver import text

pytestmark = pytest.mark.full_only

MASK = "ALTER TABLE orders ALTER COLUMN note ADD MASKED WITH (FUNCTION = 'default()')"


def reasons(stream):
    return [finding["reason"] for finding in stream.report("preflight", expect=None)["findings"]]


def streaming(stream):
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")
    return worker


@pytest.mark.parametrize("change", ["a mask is added", "UNMASK is revoked"])
def test_a_running_worker_writes_no_mask(either, clickhouse, started, change):
    source, table = either.database, either.create("orders", 2)
    if change == "UNMASK is revoked":
        source.query(f"{MASK}; GRANT UNMASK TO {source.user}")
    stream = started(either, clickhouse, table)
    worker = streaming(stream)
    source.query(MASK if change == "a mask is added" else f"REVOKE UNMASK FROM {source.user}")
    either.commit([(table, ("insert", 3, "private"))])
    assert (worker.wait(), clickhouse.count(table)) == (2, 2)
    assert stream.report("compare", expect=2)["error"]["reason"] == "ColumnMasked"

    source.query(f"GRANT UNMASK TO {source.user}")
    stream.catch_up()
    either.assert_equals(clickhouse, table)


@pytest.mark.standin
def test_an_encrypted_column_is_refused_until_it_is_excluded(tracking, clickhouse, make_stream):
    how = "COLUMN_ENCRYPTION_KEY = k, ENCRYPTION_TYPE = RANDOMIZED, ALGORITHM = 'AEAD_AES_256_CBC_HMAC_SHA_256'"
    table = tracking.database.create("cards", f"id int PRIMARY KEY, card nvarchar(20) ENCRYPTED WITH ({how})")
    stream = make_stream(tracking.database, clickhouse.database, [table])
    assert "ColumnEncrypted" in reasons(stream)
    stream.catch_up(expect=2)
    stream.spec["tables"][0]["exclude"] = ["card"]
    stream.catch_up()


def test_only_cdc_refuses_a_varchar_of_another_code_page(either, clickhouse, make_stream):
    foreign = "COLLATE Cyrillic_General_CS_AS"
    table = either.database.create(
        "names", f"id int PRIMARY KEY, narrow varchar(9) {foreign}, wide nvarchar(9) {foreign}"
    )
    stream = make_stream(either.database, clickhouse.database, [table])
    assert ("ColumnCodePage" in reasons(stream)) == (either.mode == "Cdc")
    stream.spec["tables"][0]["exclude"] = ["narrow"]
    stream.catch_up()


@pytest.mark.standin
def test_row_level_security_draws_a_warning(tracking, clickhouse, make_stream):
    table = tracking.create("orders")
    stream, policy = make_stream(tracking.database, clickhouse.database, [table]), "FILTER PREDICATE dbo.is_mine(id)"
    tracking.database.query(f"CREATE SECURITY POLICY theirs ADD {policy} ON dbo.ticks")
    assert "RowsFiltered" not in reasons(stream)
    tracking.database.query(f"CREATE SECURITY POLICY ours ADD {policy} ON {table}")
    assert "RowsFiltered" in reasons(stream)


def test_a_worker_waits_for_a_database_that_is_not_open_yet(tracking, clickhouse, started):
    source, table = tracking.database, tracking.create("orders", 2)
    worker = streaming(started(tracking, clickhouse, table))
    source.server.query(f"ALTER DATABASE {source.name} SET OFFLINE WITH ROLLBACK IMMEDIATE")
    wait_until(lambda: "error 4060" in worker.output, "the worker to be turned away")
    source.server.query(f"ALTER DATABASE {source.name} SET ONLINE")
    tracking.commit([(table, ("insert", 3, "back"))])
    wait_until(lambda: clickhouse.count(table) == 3, "the new row")
    assert worker.stop() == 0


def test_a_write_while_tracking_was_off_shows_though_no_version_has_passed(tracking, clickhouse, started):
    source, table = tracking.database, tracking.create("orders", 3)
    stream = started(tracking, clickhouse, table)
    source.disable("orders")
    tracking.delete(table, 1)
    source.enable("orders")
    stream.catch_up(expect=1)
    assert stream.resync()["totals"] == {"missingInTarget": 0, "extraInTarget": 1, "valueMismatch": 0}
    stream.catch_up()
    tracking.assert_equals(clickhouse, table)


@pytest.mark.standin
def test_a_tracked_backlog_of_many_pages_gives_each_row_once(tracking, clickhouse, started):
    table = tracking.create("orders")
    stream = started(tracking, clickhouse, table)
    tracking.commit([(table, ("insert", 1, "first page"))])
    tracking.database.query("EXEC standin.skip_versions @count = 49998")
    tracking.commit([(table, ("insert", 2, "the last of the first page"))])
    tracking.commit([(table, ("insert", 3, "the first of the second"))])
    tracking.database.query("EXEC standin.skip_versions @count = 100000")
    tracking.commit([(table, ("update", 1, "last page"))])
    stream.catch_up()
    assert [entry[:2] for entry in clickhouse.log(table)] == [("insert", 2), ("insert", 3), ("insert", 1)]
    tracking.assert_equals(clickhouse, table)


@pytest.mark.standin
def test_an_offset_ahead_of_the_source_is_a_gap(tracking, clickhouse, started):
    """As after a disk is rolled back, which keeps the recovery fork."""
    table = tracking.create("orders")
    stream = started(tracking, clickhouse, table)
    tracking.database.tick()
    stream.catch_up()
    tracking.database.query("EXEC standin.skip_versions @count = -1")
    assert stream.report("check", expect=1)["reason"] == "OffsetAheadOfSource"
    stream.catch_up(expect=1)


def test_a_cleanup_of_the_old_instance_does_not_make_it_the_newer(cdc, clickhouse, started):
    source, table = cdc.database, cdc.create("orders", 2)
    stream = started(cdc, clickhouse, table)
    source.query("ALTER TABLE orders ADD total int")
    source.enable("orders", "orders_v2")
    stream.catch_up()
    source.query("UPDATE orders SET total = 5")
    source.lose_history(table)
    source.query("INSERT INTO orders VALUES (3, NULL, 7)")
    stream.catch_up()
    cdc.assert_equals(clickhouse, table)


@pytest.mark.standin
def test_a_cleanup_of_the_instance_being_read_is_seen_though_the_other_is_whole(cdc, clickhouse, started):
    source, table = cdc.database, cdc.create("orders", 2)
    source.enable("orders", "orders_v2")
    stream = started(cdc, clickhouse, table)
    cdc.commit([(table, ("delete", 1, None))])
    source.tick()
    source.query(f"EXEC standin.before_changes_are_read @sql = {text(source.clean_up_sql('orders_v2'))}")
    stream.catch_up()
    cdc.assert_equals(clickhouse, table)


@pytest.mark.standin
def test_an_owner_is_told_of_the_stall_on_a_server_with_no_jobs(cdc, clickhouse, started):
    stream, server = started(cdc, clickhouse, cdc.create("orders", 2)), cdc.database.server
    cdc.database.query("EXEC standin.fail_over_to_a_server_with_no_jobs")
    env = {"TIDEMARK_SOURCE_USERNAME": server.user, "TIDEMARK_SOURCE_PASSWORD": server.password}
    env["TIDEMARK_TIME_LIMIT"] = "2s"
    wait_until(lambda: stream.report("check", expect=None, env=env).get("reason") == "CaptureStalled", "the stall")


def test_a_plan_from_an_export_is_repaired_in_stages(either, destination, started):
    """The export is spelt as FOR JSON spells these types."""
    source = either.database
    table = source.create(
        "orders", "id int PRIMARY KEY, total money, paid bit, at datetime, tag varbinary(4), guid uniqueidentifier"
    )
    guid = "00112233-4455-6677-8899-AABBCCDDEEFF"
    row = f"CAST(N'1.5' AS money), 1, CAST(N'2026-01-31T12:00:00.007' AS datetime), 0x00FF, N'{guid}'"
    source.query(f"INSERT INTO orders VALUES (1, {row})")
    stream = started(either, destination, table)
    source.query(f"INSERT INTO orders VALUES (2, {row}), (3, {row}), (4, {row})")
    source.lose_history(table)
    stream.catch_up(expect=1)

    export = stream.directory / "rows.json"
    values = {"total": 1.5, "paid": True, "at": "2026-01-31T12:00:00.007", "tag": "AP8=", "guid": guid}
    export.write_text(json.dumps([{"id": number, **values} for number in range(1, 5)]))
    plan = stream.report("resync", "plan", "--rows-json", export, env={"TIDEMARK_SOURCE_URL": None})
    assert plan["totals"] == {"missingInTarget": 3, "extraInTarget": 0, "valueMismatch": 0}

    execute = ("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"], "--max-actions", "2")
    promote = ("resync", "promote", "--plan", stream.plan_file)
    stage = stream.report(*execute, expect=1)
    assert (stage["applied"], stage["verified"]) == (2, False)
    assert stream.report(*promote, expect=2)["error"]["reason"] == "NotVerified"
    assert stream.report(*execute)["verified"]
    stream.command(*promote)
    stream.catch_up()
    either.assert_equals(destination, table)
