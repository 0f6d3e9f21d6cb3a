"""Standbys and backups that take the place of the source."""

import pytest

from conformance.journal import Journal
from conformance.postgres import PostgresSource
from lab import PostgresDatabase, wait_until

SYNCED = "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = %s AND NOT temporary"


@pytest.fixture
def journal(private_postgres):
    return Journal(PostgresSource(private_postgres.create_database()))


@pytest.fixture
def stream(journal, sink, make_stream):
    return make_stream(journal.source.database, sink, journal.tables)


def move_to(server, journal, stream):
    journal.source.database = PostgresDatabase(server, journal.source.database.name)
    stream.env["TIDEMARK_SOURCE_URL"] = journal.source.database.url


def sync_slot(primary, standby, stream):
    def is_synced():
        # A standby keeps the slot only once the reader has moved it past what the standby still has.
        primary.admin.query("SELECT pg_log_standby_snapshot()")
        stream.catch_up()
        standby.catch_up_with(primary)
        standby.admin.query("SELECT pg_sync_replication_slots()")
        return standby.admin.query(SYNCED, [stream.slot]) == primary.admin.query(SYNCED, [stream.slot])

    wait_until(is_synced, "the slot to reach the standby")


@pytest.fixture
def standby(private_postgres, stream, cleanup):
    standby = cleanup.enter_context(private_postgres.standby())
    stream.catch_up()
    sync_slot(private_postgres, standby, stream)
    return standby


@pytest.mark.default_cases(destination="clickhouse")
def test_failover_with_a_synced_slot_carries_on(private_postgres, standby, journal, stream, destination):
    journal.write(10)
    stream.catch_up()
    journal.write(10)
    standby.catch_up_with(private_postgres)
    private_postgres.crash()
    move_to(standby, journal, stream)
    assert stream.report("check", expect=2)["reason"] == "SourceIsStandby"
    standby.promote()
    journal.write(10)
    stream.catch_up()
    journal.assert_delivered(destination)


@pytest.mark.default_cases(destination="clickhouse")
def test_the_slot_left_on_the_demoted_primary_is_reported(private_postgres, standby, journal, stream, destination):
    left = journal.source.database
    private_postgres.stop()
    standby.promote()
    private_postgres.follow(standby)
    move_to(standby, journal, stream)
    journal.write(10)
    assert "FailedOver" in stream.catch_up().stderr
    journal.assert_delivered(destination)
    slots = stream.report("slots", env={"TIDEMARK_SOURCE_URL": left.url})["slots"]
    assert [slot["name"] for slot in slots if slot["leftBehind"]] == [stream.slot]


@pytest.mark.default_cases(destination="clickhouse")
def test_failover_that_loses_changes_is_a_gap(private_postgres, standby, journal, stream, destination):
    standby.stop()
    journal.write(10)
    stream.catch_up()
    private_postgres.crash()
    standby.start()
    standby.promote()
    move_to(standby, journal, stream)
    assert_gap_although_the_log_has_grown_past(journal, stream, destination, "HistoryForked")


@pytest.mark.default_cases(destination="clickhouse")
def test_rows_past_the_checkpoint_that_a_failover_lost_are_a_gap(
    private_postgres, standby, journal, stream, destination, tidemark_with_failpoints
):
    standby.stop()
    journal.write(10)
    stream.tidemark = tidemark_with_failpoints
    stream.catch_up(expect=-9, env={"TIDEMARK_FAILPOINT": "after-write:1:KILL"})
    private_postgres.crash()
    standby.start()
    standby.promote()
    move_to(standby, journal, stream)
    journal.source.insert_many(journal.tables[0], 1000, 1900, note_bytes=500)
    # A sink with transactions has no such rows.
    if destination.log(journal.tables[0]) is not None:
        assert stream.report("run", "--until-caught-up", expect=1)["error"]["reason"] == "TargetAhead"
        stream.resync()
    stream.catch_up()
    journal.source.assert_equals(destination, *journal.tables)


@pytest.mark.default_cases(destination="clickhouse")
def test_a_restored_backup_is_a_gap(private_postgres, journal, stream, destination, cleanup):
    stream.catch_up()
    restored = cleanup.enter_context(private_postgres.standby())
    restored.promote()
    journal.write(10)
    stream.catch_up()
    move_to(restored, journal, stream)
    assert_gap_although_the_log_has_grown_past(journal, stream, destination, "HistoryForked", "SlotMissing")


@pytest.mark.default_cases(destination="clickhouse")
def test_a_restored_disk_snapshot_is_a_gap(private_postgres, journal, stream, destination):
    """It has the slot, and it stays on its timeline."""
    stream.catch_up()
    restore = private_postgres.snapshot()
    journal.write(10)
    stream.catch_up()
    restore()
    assert_gap_although_the_log_has_grown_past(journal, stream, destination, "HistoryRewritten")


def assert_gap_although_the_log_has_grown_past(journal, stream, destination, *reasons):
    journal.source.insert_many(journal.tables[0], 1000, 1900, note_bytes=500)
    journal.source.database.query("SELECT pg_switch_wal()")
    stream.catch_up(expect=1)
    assert stream.report("check", expect=1)["reason"] in reasons
    stream.resync()
    journal.source.commit([(journal.tables[0], ("update", 1000, "after the resync"))])
    stream.catch_up()
    journal.source.assert_equals(destination, *journal.tables)
