"""Retried inserts, settings, row policies and proxies between Tidemark and ClickHouse."""

import http.client
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from conformance.clickhouse import ClickHouseSink
from conformance.journal import Journal
from conformance.postgres import PostgresSource
from lab import ClickHouse, assert_same, wait_until
from lab.server import LOOPBACK

CAUGHT_UP = ("run", "--until-caught-up")
PASSWORD = "password"
RESULT_SETTINGS = {
    "limit": 2,
    "offset": 1,
    "extremes": 1,
    "max_rows_to_sort": 100_000,
    "sort_overflow_mode": "break",
    "final": 1,
    "additional_result_filter": "0",
    "additional_table_filters": "{'t_cdc_state': 'id > 3', 't': 'id > 3', '_tidemark': '0'}",
    "max_rows_to_group_by": 100_000,
    "group_by_overflow_mode": "any",
    "async_insert": 1,
    "wait_for_async_insert": 0,
    "use_query_cache": 1,
    "insert_deduplication_token": "constant",
    "empty_result_for_aggregation_by_empty_set": 1,
    "aggregate_functions_null_for_empty": 1,
    "data_type_default_nullable": 1,
    "cast_keep_nullable": 1,
    "optimize_move_to_prewhere_if_final": 1,
    "session_timezone": "Asia/Tokyo",
}
FILTERED_TABLES = ("t_cdc_state", "t_cdc", "_tidemark")


def define_user(name, profile="default", extra=""):
    return f"<{name}><password>{PASSWORD}</password><profile>{profile}</profile>{extra}</{name}>"


@pytest.fixture(scope="module")
def server():
    settings = "".join(f"<{name}>{value}</{name}>" for name, value in RESULT_SETTINGS.items())
    profiles = f"<altered>{settings}</altered>"
    profiles += "<locked><limit>2</limit><constraints><limit><const/></limit></constraints></locked>"
    users = define_user("altered", "altered") + define_user("locked", "locked")
    for table in FILTERED_TABLES:
        policy = f"<databases><filtered><{table}><filter>rand() = 7</filter></{table}></filtered></databases>"
        users += define_user(f"user{table}", extra=policy)
    with ClickHouse(users=users, profiles=profiles) as server:
        yield server


def get_url(database, user):
    return f"http://{user}:{PASSWORD}@{LOOPBACK}:{database.server.port}/{database.name}"


def create_table(source):
    source.query("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t SELECT generate_series(1, 5), 'a'")


@pytest.fixture
def start_proxy(cleanup):
    """`handle(forward, parameters)` returns a status and a body, as does `forward(parameters)`."""

    def start(database, handle):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = b""
                if self.headers["Transfer-Encoding"] == "chunked":
                    while size := int(self.rfile.readline(), 16):
                        body += self.rfile.read(size + 2)[:-2]
                    self.rfile.readline()
                else:
                    body = self.rfile.read(int(self.headers["Content-Length"]))
                headers = {name: value for name, value in self.headers.items() if name.lower().startswith("x-")}

                def forward(parameters):
                    with closing(http.client.HTTPConnection(LOOPBACK, database.server.port)) as connection:
                        connection.request("POST", "/?" + urlencode(parameters), body, headers)
                        response = connection.getresponse()
                        return response.status, response.read()

                status, answer = handle(forward, dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True)))
                self.send_response(status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *_):
                pass

        proxy = cleanup.enter_context(ThreadingHTTPServer((LOOPBACK, 0), Handler))
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        cleanup.callback(proxy.shutdown)
        return database.url_at(LOOPBACK, proxy.server_port)

    return start


@pytest.mark.default_cases(code=286)
@pytest.mark.parametrize("code", [286, 289, 216, 252])
def test_an_insert_that_a_view_fails_is_logged_once(source, clickhouse_sink, make_stream, code):
    sink = clickhouse_sink
    create_table(source)
    stream = make_stream(source, sink, ["t"])
    stream.env["TIDEMARK_SINK_URL"] = sink.url + "?allow_custom_error_code_in_throwif=1"
    stream.catch_up()
    # As in a log of an earlier release.
    sink.query("ALTER TABLE t_cdc MODIFY SETTING non_replicated_deduplication_window = 0")
    query = f"SELECT throwIf(id > 0, 'failure', toInt32({code})) AS n FROM t_cdc"
    sink.request(f"CREATE MATERIALIZED VIEW failing ENGINE = Log AS {query}", allow_custom_error_code_in_throwif=1)
    source.query("INSERT INTO t VALUES (6, 'b'); TRUNCATE t; INSERT INTO t VALUES (7, 'c')")
    output = stream.command(*CAUGHT_UP, timeout=60).stderr
    assert f"materialized view {sink.name}.failing, which may lack" in output
    changes = sink.query("SELECT _op, id FROM t_cdc WHERE _op != 'snapshot' ORDER BY _version, id")
    assert changes == [("insert", 6), *(("delete", row) for row in range(1, 7)), ("insert", 7)]
    assert_same(source, sink, "t")


@pytest.mark.default_cases(fault="resent")
@pytest.mark.parametrize("fault", ["resent", "504"])
def test_an_insert_that_a_proxy_resends_or_fails_is_logged_once(
    source, clickhouse_sink, make_stream, start_proxy, fault
):
    journal = Journal(PostgresSource(source))
    faults = []

    def handle(forward, parameters):
        response = forward(parameters)
        if not parameters.get("query", "").endswith("_cdc`") or len(faults) >= 4:
            return response
        faults.append(parameters)
        return forward(parameters) if fault == "resent" else (504, b"<h1>504 Gateway Time-out</h1>")

    stream = make_stream(source, clickhouse_sink, journal.tables)
    stream.env["TIDEMARK_SINK_URL"] = start_proxy(clickhouse_sink, handle)
    stream.catch_up()
    journal.write(5)
    stream.catch_up()
    assert len(faults) == 4
    journal.assert_delivered(ClickHouseSink(clickhouse_sink))


@pytest.mark.default_cases(origin_of_settings="user")
@pytest.mark.parametrize("origin_of_settings", ["user", "url", "profile_parameter"])
def test_settings_that_change_results_are_overridden(source, server, make_stream, origin_of_settings):
    sink = server.create_database()
    create_table(source)
    stream = make_stream(source, sink, ["t"])
    stream.env["TIDEMARK_SINK_URL"] = {
        "user": get_url(sink, "altered"),
        "url": f"{sink.url}?{urlencode({**RESULT_SETTINGS, 'session_id': 'one', 'query_id': 'one', 'compress': 1})}"
        "&dialect=prql",
        "profile_parameter": f"{sink.url}?profile=altered",
    }[origin_of_settings]
    stream.catch_up()
    assert_same(source, sink, "t")
    source.query("TRUNCATE t; INSERT INTO t SELECT generate_series(3, 9), 'b'; DELETE FROM t WHERE id = 4")
    stream.catch_up()
    assert_same(source, sink, "t")
    stream.command("compare")
    source.query("DELETE FROM t WHERE id = 3")
    assert stream.report("compare", expect=1)["totals"]["extraInTarget"] == 1


def test_a_locked_setting_and_row_policies_are_refused(source, server, make_stream):
    sink = server.create_database("filtered")
    create_table(source)
    stream = make_stream(source, sink, ["t"])
    stream.catch_up()
    source.query("TRUNCATE t")

    error = stream.report(*CAUGHT_UP, expect=2, env={"TIDEMARK_SINK_URL": get_url(sink, "locked")})["error"]
    assert (error["reason"], "limit" in error["message"]) == ("SinkSettingLocked", True)
    for table in FILTERED_TABLES:
        output = stream.catch_up(expect=2, env={"TIDEMARK_SINK_URL": get_url(sink, f"user{table}")}).stderr
        assert "row policy" in output
        assert table in output
    compared = stream.report("compare", expect=2, env={"TIDEMARK_SINK_URL": get_url(sink, "usert_cdc_state")})
    assert compared["error"]["reason"] == "SinkRowPolicy"

    # The remedy is a user with neither. Other users' policies do not matter.
    stream.catch_up()
    assert_same(source, sink, "t")


def test_a_proxy_that_drops_parameters_is_refused(source, clickhouse_sink, make_stream, start_proxy):
    create_table(source)
    dropped_prefix = None

    def handle(forward, parameters):
        names = [name for name in parameters if dropped_prefix is None or not name.startswith(dropped_prefix)]
        return forward({name: parameters[name] for name in names})

    stream = make_stream(source, clickhouse_sink, ["t"])
    stream.env["TIDEMARK_SINK_URL"] = start_proxy(clickhouse_sink, handle)
    for dropped_prefix in ("", "query_id", "async_insert", "min_insert_block_size"):
        error = stream.report(*CAUGHT_UP, expect=2)["error"]
        assert (error["reason"], dropped_prefix in error["message"]) == ("SinkSettingsDropped", True)
    assert clickhouse_sink.query("SHOW TABLES") == []

    dropped_prefix = None
    stream.catch_up()
    assert_same(source, clickhouse_sink, "t")


def test_a_proxys_body_limit_stops_the_worker(source, clickhouse_sink, make_stream, start_nginx):
    create_table(source)
    stream = make_stream(source, start_nginx(clickhouse_sink.server).proxy_database(clickhouse_sink), ["t"])
    stream.catch_up()
    source.query("INSERT INTO t VALUES (6, repeat('x', 3000000))")
    worker = stream.start()
    assert worker.wait() == 2
    assert "413" in worker.output
    assert "public.t" in worker.output
    assert "`client_max_body_size 0;`" in worker.output

    proxy = start_nginx(clickhouse_sink.server, "client_max_body_size 0;")
    stream.catch_up(env={"TIDEMARK_SINK_URL": proxy.proxy_database(clickhouse_sink).url})
    assert_same(source, clickhouse_sink, "t")


@pytest.mark.full_only
@pytest.mark.parametrize(
    ("status", "body", "is_permanent"),
    [(403, b"", True), (400, b"Bad Request", True), (429, b"", False), (503, b"503; font-weight: 400", False)],
)
def test_only_a_transient_http_status_is_retried(
    source, clickhouse_sink, make_stream, start_proxy, status, body, is_permanent
):
    create_table(source)

    def handle(forward, parameters):
        return (status, body) if "query" in parameters else forward(parameters)

    stream = make_stream(source, clickhouse_sink, ["t"])
    worker = stream.start(env={"TIDEMARK_SINK_URL": start_proxy(clickhouse_sink, handle)})
    wait_until(lambda: not worker.is_running or worker.output.count("trying again") > 1, "an exit or two retries")
    assert worker.is_running != is_permanent
    assert (f"HTTP status {status}" in worker.output) == is_permanent
