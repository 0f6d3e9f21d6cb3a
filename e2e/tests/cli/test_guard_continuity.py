"""What a guard concludes about the time between two probes."""

import re

import pytest

from lab.cloud import ago
from lab.mysql import MariaDb, MySql
from lab.oracle_db import OracleDatabase
from lab.spanner import Spanner

HEALTHY = "healthy HistoryRetained"
SLOT = "guarded_slot"
CREATE_SLOT = f"SELECT pg_create_logical_replication_slot('{SLOT}', 'test_decoding')"
DROP_SLOT = f"SELECT pg_drop_replication_slot('{SLOT}')"


def acknowledge(guarded):
    """Follows the printed next step."""
    (identifier,) = re.findall(r"acknowledgedGap to (\w+)", guarded.verdict()["nextStep"])
    guarded.spec["external"]["acknowledgedGap"] = identifier


def write_and_consume(database, transaction_count, value="x"):
    for _ in range(transaction_count):
        database.query("INSERT INTO notes VALUES (%s)", [value])
    database.query(f"SELECT count(*) FROM pg_logical_slot_get_changes('{SLOT}', NULL, NULL)")


def recreate_slot(database):
    database.query(DROP_SLOT)
    database.query("INSERT INTO notes VALUES ('missed')")
    database.query(CREATE_SLOT)


@pytest.fixture
def guard_slot(start_postgres, make_guarded):
    """Returns a database on a private server, and a guard of its slot by a user with no privileges."""

    def start(**options):
        database = start_postgres({"autovacuum": "off"}, **options).create_database()
        database.query("CREATE TABLE notes (note text); CREATE ROLE guard LOGIN PASSWORD 'guard'")
        database.query(CREATE_SLOT)
        guarded = make_guarded({"postgres": {"slot": SLOT}}, [], database.as_user("guard", "guard").url, None)
        guarded.spec["external"] = {"slot": {}}
        return database, guarded

    return start


def test_a_recreated_slot_that_has_decoded_more_is_never_healthy(guard_slot):
    database, guarded = guard_slot()
    write_and_consume(database, 2)
    assert guarded.outcome() == HEALTHY

    recreate_slot(database)
    write_and_consume(database, 5, "long" * 100)
    assert guarded.outcome() == "unknown SlotUnverified"
    write_and_consume(database, 1)
    acknowledge(guarded)
    assert guarded.outcome() == HEALTHY

    # More transactions, but fewer bytes.
    recreate_slot(database)
    write_and_consume(database, 7)
    assert guarded.outcome() == "gap_detected SlotRecreated"


@pytest.mark.full_only
def test_a_restart_is_no_doubt_and_hides_no_recreated_slot(guard_slot):
    database, guarded = guard_slot()
    write_and_consume(database, 5)
    assert guarded.outcome() == HEALTHY
    database.server.restart()
    for _ in range(3):
        database.query("CHECKPOINT")
        write_and_consume(database, 1)
    assert guarded.outcome() == HEALTHY

    database.server.restart()
    recreate_slot(database)
    write_and_consume(database, 1)
    assert guarded.outcome() == "gap_detected SlotRecreated"
    acknowledge(guarded)
    assert guarded.outcome() == HEALTHY

    database.server.crash()
    database.server.start()
    recreate_slot(database)
    write_and_consume(database, 1)
    assert guarded.outcome() == "unknown SlotUnverified"


@pytest.mark.full_only
def test_a_slot_whose_reset_time_is_gone_was_recreated(guard_slot):
    database, guarded = guard_slot()
    database.query(f"SELECT pg_stat_reset_replication_slot('{SLOT}')")
    assert guarded.outcome() == HEALTHY
    recreate_slot(database)
    write_and_consume(database, 3)
    assert guarded.outcome() == "gap_detected SlotRecreated"


@pytest.mark.full_only
def test_a_recreated_slot_with_no_statistics_is_unknown(guard_slot):
    database, guarded = guard_slot(major=13)
    assert guarded.outcome() == HEALTHY
    database.query("INSERT INTO notes VALUES ('unread')")
    assert guarded.outcome() == HEALTHY
    recreate_slot(database)
    assert guarded.outcome() == "unknown SlotUnverified"


@pytest.mark.full_only
@pytest.mark.parametrize("server_class", [MySql, MariaDb])
def test_a_binlog_offset_with_no_time(server_class, cleanup, make_guarded):
    def write(transaction_count):
        for _ in range(transaction_count):
            database.query("INSERT INTO notes VALUES ('x')")

    server = cleanup.enter_context(server_class())
    server.create_user("guard", "REPLICATION CLIENT")
    database = server.create_database()
    database.query("CREATE TABLE notes (note text); SET GLOBAL binlog_expire_logs_seconds = 172800")
    guarded = make_guarded({"mysql": {}}, [], f"mysql://guard@127.0.0.1:{server.port}", server.password)

    # The log is reset while it has one file, and outgrows its old size.
    server.reset_log()
    write(1)
    guarded.save(server.executed())
    assert guarded.outcome() == HEALTHY
    server.reset_log()
    write(3)
    guarded.save(server.executed())
    assert guarded.outcome() == "unknown BinlogUnverified"
    acknowledge(guarded)
    assert guarded.outcome() == HEALTHY

    server.purge()
    write(5)
    verdict = guarded.verdict()
    assert (verdict["level"], verdict["timeToLossSeconds"], verdict["lagSeconds"]) == ("at_risk", 0, None)

    # The tool skips what was purged.
    server.purge()
    guarded.save(server.executed())
    assert guarded.outcome() == "unknown BacklogPurged"
    acknowledge(guarded)
    assert guarded.outcome() == HEALTHY


@pytest.mark.default_cases(dialect="GOOGLE_STANDARD_SQL")
@pytest.mark.parametrize("dialect", ["GOOGLE_STANDARD_SQL", "POSTGRESQL"])
def test_a_spanner_stream_for_all_needs_each_listed_table(dialect, cleanup, make_guarded):
    spanner = cleanup.enter_context(Spanner(dialect))
    spanner.store.executescript("""UPDATE change_streams SET "all" = 'YES'; DELETE FROM change_stream_tables""")
    guarded = make_guarded({"spanner": {"changeStream": "Changes"}}, ["RecentOrders"], spanner.url, spanner.key_file())
    guarded.save(ago(minutes=1))
    assert guarded.outcome() == "unknown ChangeStreamNotVisible"
    guarded.spec["tables"] = [{"name": "Orders"}]
    assert guarded.outcome() == HEALTHY
    spanner.store.execute("DELETE FROM tables WHERE table_name = 'Orders'")
    assert guarded.outcome() == "gap_detected ChangeStreamNarrowed"


@pytest.mark.full_only
def test_an_oracle_pdb_that_was_recovered_to_a_point_in_time_is_unknown(cleanup, make_guarded):
    oracle = cleanup.enter_context(OracleDatabase())
    oracle.insert("V$PDB_INCARNATION", 1, 1500)
    guarded = make_guarded({"oracle": {}}, [], oracle.url, oracle.password)
    guarded.save({"scn": "5500"})
    assert guarded.outcome() == HEALTHY
    oracle.hidden["V$PDB_INCARNATION"] = 942
    assert guarded.outcome() == HEALTHY
    oracle.hidden.clear()
    oracle.insert("V$PDB_INCARNATION", 2, 5900)
    assert guarded.outcome() == "unknown NewPdbIncarnation"
    acknowledge(guarded)
    assert guarded.outcome() == HEALTHY
