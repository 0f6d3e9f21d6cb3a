"""Guards a reader of the binary log, by a login that can only list its files. Offsets are in Debezium's forms."""

import json
import time

import pytest

from lab.debezium import RECORDED
from lab.mysql import MariaDb, MySql, MySqlWithoutGtids

HEALTHY = "healthy HistoryRetained"
WRITE = "UPDATE orders SET note = concat(note, 'x') WHERE id = 1"
LONG_AGO = {"ts_sec": int(time.time()) - 3600}


@pytest.fixture(scope="module", params=[MySql, MariaDb])
def server(request):
    with request.param() as server:
        server.create_user("guard", "REPLICATION CLIENT")
        yield server


@pytest.fixture
def mysql(server):
    with server.create_database() as database:
        database.query("CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (1, '')")
        yield database


@pytest.fixture
def guarded(server, make_guarded):
    return make_guarded({"mysql": {}}, [], f"mysql://guard@127.0.0.1:{server.port}", server.password)


def at_the_end(server, kind="afterSnapshot", *, by_file=False):
    file, size, *_ = server.admin.query("SHOW BINARY LOGS")[-1]
    place = {"file": file, "pos": size} | LONG_AGO
    return (
        RECORDED["mysqlByFile"][kind] | place
        if by_file
        else RECORDED["mysql"][kind] | place | {"gtids": server.executed()}
    )


def test_offsets_that_are_unfinished_stale_late_and_lost(server, mysql, guarded):
    guarded.spec["external"]["kafkaConnect"]["pauseOnGap"] = True
    guarded.save(at_the_end(server, "snapshot"))
    assert guarded.outcome() == "unknown SnapshotUnfinished"

    # Debezium's offset leaves out the transaction that it has read last.
    guarded.save(at_the_end(server, "streaming"))
    mysql.query(WRITE)
    assert guarded.findings() == []
    verdict = guarded.verdict()
    assert (verdict["level"], verdict["lagSeconds"]) == ("healthy", 0)
    assert verdict["timeToLossSeconds"] == (None if server.is_mariadb else 30 * 86400)
    server.purge()
    assert guarded.outcome() == "at_risk OffsetStale"

    mysql.query(WRITE)
    server.purge()
    guarded.connect.offsets[0][1]["ts_sec"] = int(time.time())
    guarded.connect.on_status = lambda: guarded.save(at_the_end(server))
    assert guarded.outcome() == HEALTHY

    mysql.query(WRITE)
    server.purge()
    assert "PUT stop" not in guarded.connect.calls
    assert (guarded.outcome(), guarded.connect.state) == ("gap_detected OffsetBelowFloor", "STOPPED")


def test_a_tool_may_go_by_file_where_there_are_gtids(server, mysql, guarded):
    guarded.save(at_the_end(server))
    assert guarded.outcome() == HEALTHY
    offset = at_the_end(server, by_file=True)
    guarded.save(offset)
    mysql.query(f"{WRITE}; FLUSH BINARY LOGS")
    assert guarded.verdict()["committedOffset"] == "{file}:{pos}".format(**offset)
    guarded.save(offset | {"pos": 10**9})
    assert guarded.command("check", "--format=json", expect=1).json["reason"] == "BinlogReset"
    guarded.save(offset)
    server.purge()
    assert guarded.outcome() == "gap_detected OffsetBelowFloor"


def test_a_log_that_is_reset_and_written_past_the_offset_is_a_gap(server, mysql, guarded):
    server.reset_log()
    mysql.query(f"{WRITE}; FLUSH BINARY LOGS")
    guarded.save(at_the_end(server))
    assert guarded.outcome() == HEALTHY
    server.reset_log()
    assert guarded.command("check", "--format=json", expect=1).json["reason"] == "OffsetAheadOfSource"
    mysql.query(f"{WRITE}; {WRITE}")
    assert guarded.outcome() == "gap_detected BinlogReset"
    mysql.query(f"FLUSH BINARY LOGS; {WRITE}")
    assert guarded.outcome() == "gap_detected BinlogReset"


@pytest.mark.default_cases(server=MySql)
def test_a_query_gives_the_offset_and_can_neither_write_nor_leak(server, mysql, guarded):
    def ask(sql):
        guarded.spec["external"] = {"query": {"sql": sql}}
        return guarded.verdict()

    server.create_user("writer", "ALL")
    mysql.query("CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM orders; RETURN 1; END")
    mysql.query(f"CREATE TABLE offsets AS SELECT '{json.dumps(at_the_end(server))}' AS it")
    guarded.env["TIDEMARK_OFFSETS_URL"] = None
    assert ask(f"SELECT it FROM {mysql.name}.offsets")["reason"] == "PermissionDenied"
    guarded.env["TIDEMARK_OFFSETS_URL"] = mysql.url.replace(mysql.user, "writer", 1)
    assert ask("SELECT it FROM offsets; ")["level"] == "healthy"
    for sql in (
        "SELECT wipe()",
        "DELETE FROM orders",
        "SELECT 1) a; SET SESSION TRANSACTION READ WRITE; DELETE FROM orders; SELECT * FROM (SELECT 1",
        "SELECT concat('pri', 'vate')",
        "SELECT it, 1 FROM offsets",
    ):
        verdict = ask(sql)
        assert (verdict["level"], "private" in json.dumps(verdict)) == ("unknown", False)
    assert mysql.value("SELECT count(*) FROM orders") == 1


@pytest.mark.full_only
def test_files_mean_nothing_on_another_server(cleanup, make_guarded):
    first, second = (cleanup.enter_context(MySqlWithoutGtids()) for _ in range(2))
    guarded = make_guarded({"mysql": {}}, [], first.admin.url, None)
    guarded.save(at_the_end(first, by_file=True))
    second.create_database()
    for server, outcome in [(first, HEALTHY), (second, "gap_detected SourceChanged"), (first, HEALTHY)]:
        guarded.env["TIDEMARK_SOURCE_URL"] = server.admin.url
        assert guarded.outcome() == outcome
