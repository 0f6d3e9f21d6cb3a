"""Guards another tool's offset, which on SQL Server has no time."""

from datetime import UTC, datetime, timedelta

import pytest

HEALTHY = "healthy HistoryRetained"


@pytest.fixture
def guard(make_guarded):
    return lambda source, *tables: make_guarded({"sqlserver": {"mode": source.mode}}, tables, source.database.url, None)


def get_current_offset(source):
    """As Debezium, or a reader of Change Tracking, stores it."""
    source.database.tick()
    if source.mode == "ChangeTracking":
        return source.database.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()")
    lsn = source.database.value("SELECT MAX(start_lsn) FROM cdc.lsn_time_mapping").hex()
    return {"commit_lsn": f"{lsn[:8]}:{lsn[8:16]}:{lsn[16:]}", "change_lsn": None}


def format_time(moment):
    return f"CAST(N'{moment:%FT%T}' AS datetime)"


@pytest.mark.standin
def test_the_lag_of_an_lsn_is_the_age_of_its_commit(cdc, guard):
    guarded = guard(cdc, cdc.create("orders", 1))
    guarded.save(get_current_offset(cdc))
    assert guarded.outcome() == HEALTHY
    committed_at = datetime.now() - timedelta(hours=71, minutes=50)
    cdc.database.query(f"UPDATE cdc.lsn_time_mapping SET tran_end_time = {format_time(committed_at)}")
    cdc.database.tick()
    verdict = guarded.verdict()
    assert (verdict["level"], verdict["reason"]) == ("at_risk", "RetentionBelowBudget")
    assert 480 < verdict["timeToLossSeconds"] <= 600
    assert verdict["lagSeconds"] + verdict["timeToLossSeconds"] == pytest.approx(72 * 3600, abs=1)


@pytest.mark.full_only
@pytest.mark.standin
def test_the_lag_of_a_version_is_estimated_until_its_commit_is_visible(tracking, guard):
    database = tracking.database
    database.tick()
    guarded = guard(tracking, tracking.create("orders", 1))
    guarded.save(database.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()"))
    database.tick()
    verdict = guarded.verdict()
    assert (verdict["level"], verdict["timeToLossSeconds"], verdict["lagSeconds"]) == ("at_risk", 0, None)

    committed_at = datetime.now(UTC) - timedelta(hours=5)
    database.query(f"UPDATE sys.dm_tran_commit_table SET commit_time = {format_time(committed_at)}")
    database.query("CHECKPOINT")
    verdict = guarded.verdict()
    assert (verdict["level"], verdict["lagSeconds"] // 3600) == ("healthy", 5)


@pytest.mark.full_only
def test_a_guarded_table_that_is_missing_or_dropped_is_not_healthy(either, guard):
    kept, dropped = either.create("kept"), either.create("dropped")
    guarded = guard(either, kept, "dbo.misspelt")
    guarded.save(get_current_offset(either))
    assert guarded.outcome() == "unknown TableMissing"
    guarded.spec["tables"][1]["name"] = dropped
    assert guarded.outcome() == HEALTHY
    either.database.query(f"DROP TABLE {dropped}")
    assert guarded.outcome() == "gap_detected TableMissing"


@pytest.mark.full_only
@pytest.mark.standin
@pytest.mark.breaks_servers
def test_a_guard_finds_a_rolled_back_disk(either, guard):
    database = either.database
    guarded = guard(either, either.create("orders", 1))
    database.tick()
    with database.server.roll_back_disk():
        guarded.save(get_current_offset(either))
        database.query("CHECKPOINT")
        assert guarded.outcome() == HEALTHY
    database.query("EXEC standin.skip_lsns @count = 5")
    database.tick()
    guarded.save(get_current_offset(either))
    database.query("CHECKPOINT")
    assert guarded.outcome() == "gap_detected DatabaseRestored"
