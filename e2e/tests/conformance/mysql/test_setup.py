"""Preflight, logins, and the forecast."""

import pytest

from conformance.mysql import MariaDbSource
from lab.mysql import MariaDb, MySqlDatabase

pytestmark = pytest.mark.breaks_servers


def errors(stream):
    return [it for it in stream.report("preflight", expect=2)["findings"] if it["severity"] == "error"]


@pytest.mark.default_cases(each=MariaDbSource)
def test_preflight_names_every_setting_and_right_with_a_fix_that_works(each, clickhouse, make_stream):
    source, table = each.database, each.create("orders", 3)
    source.server.create_user("newcomer", "USAGE")
    source.query("SET GLOBAL binlog_row_metadata = MINIMAL, GLOBAL binlog_row_image = NOBLOB")
    source.query("SET GLOBAL binlog_format = MIXED")
    stream = make_stream(MySqlDatabase(source.server, source.name, "newcomer"), clickhouse.database, [table])
    for finding in errors(stream):
        source.query(finding["fix"].split(", and")[0])
    stream.catch_up()
    each.assert_equals(clickhouse, table)


@pytest.mark.full_only
def test_tables_that_cannot_be_streamed_are_refused(mariadb, clickhouse, make_stream):
    source = mariadb.database
    source.query(
        """CREATE TABLE keyless (a int); CREATE VIEW seen AS SELECT * FROM keyless;
        CREATE TABLE versioned (id int PRIMARY KEY) WITH SYSTEM VERSIONING"""
    )
    stream = make_stream(source, clickhouse.database, ["keyless", "seen", "versioned", "absent"])
    assert [it["reason"] for it in errors(stream)] == ["NoKey", "NotATable", "NotATable", "TableMissing"]

    for setting, value, reason in (
        ("binlog-ignore-db", source.name, "DatabaseNotLogged"),
        ("log-bin", None, "BinlogOff"),
    ):
        source.server.settings[setting] = value
        source.server.restart()
        assert reason in [it["reason"] for it in errors(stream)]


@pytest.mark.full_only
def test_a_lost_right_is_unknown_and_no_gap(mariadb, clickhouse, started):
    stream = started(mariadb, clickhouse, mariadb.create("orders", 3))
    mariadb.database.query("REVOKE SELECT ON *.* FROM tidemark")
    check = stream.report("check", expect=2)
    assert (check["level"], check["reason"]) == ("unknown", "PermissionDenied")


@pytest.mark.default_cases(either=MariaDbSource)
def test_the_forecast_follows_the_servers_settings_and_those_of_rds(either, clickhouse, started):
    source = either.database
    stream = started(either, clickhouse, either.create("orders", 3))

    def forecast(sql):
        source.query(f"SET sql_log_bin = 0; {sql}")
        check = stream.report("check")
        return check["level"], check["timeToLossSeconds"]

    assert forecast("SET GLOBAL binlog_expire_logs_seconds = 0") == ("healthy", None)
    assert forecast("SET GLOBAL binlog_expire_logs_seconds = 3600") == ("at_risk", 3600)
    assert forecast(f"SET GLOBAL {stream.report('check')['budget']['fixes'][0]}") == ("healthy", 15 * 3600)
    if not source.server.is_mariadb:
        assert forecast("SET GLOBAL binlog_expire_logs_auto_purge = OFF") == ("healthy", None)

    rds = "CREATE TABLE mysql.rds_configuration (name varchar(100), value varchar(100));"
    assert forecast(f"{rds} INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)") == (
        "at_risk",
        0,
    )
    procedure = """CREATE PROCEDURE mysql.rds_show_configuration() SELECT 'binlog retention hours', '14', '';
        GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO tidemark"""
    assert forecast(procedure) == ("healthy", 14 * 3600)


@pytest.mark.full_only
def test_tls_and_logins(clickhouse, make_stream, authority, cleanup, tmp_path):
    server = cleanup.enter_context(MariaDb(tls=authority))
    source = MariaDbSource(server.create_database())
    stream = make_stream(source.database, clickhouse.database, [source.create("orders", 3)])
    server.admin.query("ALTER USER tidemark REQUIRE X509")
    url, client = source.database.url, authority.issue("tidemark")
    identity = {"TIDEMARK_SOURCE_TLS_CERT": client.cert, "TIDEMARK_SOURCE_TLS_KEY": client.key}

    def refusal(**env):
        refused = stream.command("run", "--until-caught-up", "--format", "json", expect=2, env=env)
        assert server.password not in refused.stdout + refused.stderr
        return refused.json["error"]["reason"]

    assert refusal() == "LoginFailed"
    assert refusal(TIDEMARK_SOURCE_URL=f"{url}?ssl-mode=VERIFY_IDENTITY", **identity) == "TlsFailed"
    assert refusal(TIDEMARK_SOURCE_TLS_CA=type(authority)(tmp_path / "other").ca, **identity) == "TlsFailed"
    assert refusal(TIDEMARK_SOURCE_URL=f"{url}?tls=maybe") == "BadConnection"
    stream.catch_up(env={"TIDEMARK_SOURCE_TLS_CA": authority.ca, **identity})
