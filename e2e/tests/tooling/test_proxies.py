"""The lab's PgBouncer and nginx have the behaviour that other suites rely on."""

import http.client
from contextlib import closing
from urllib.parse import urlencode, urlsplit


def test_pgbouncer_shares_a_backend_between_clients_until_reconnect(source, start_pgbouncer):
    pooler = start_pgbouncer(source.server)
    source.query(f"CREATE ROLE {source.name} LOGIN PASSWORD 'pooled'")
    database = pooler.proxy_database(source.as_user(source.name, "pooled"))

    with database.connect_through_pooler() as first, database.connect_through_pooler() as second:
        first.execute("SET work_mem = '7MB'")
        assert second.execute("SHOW work_mem").fetchone() == ("7MB",)
        assert source.name in [row["user"] for row in pooler.run_admin_command("SHOW SERVERS")]

        pooler.run_admin_command("RECONNECT")
        pooler.run_admin_command("WAIT_CLOSE")
        assert first.execute("SHOW work_mem").fetchone() == ("4MB",)


def test_nginx_forwards_queries_and_refuses_a_long_request_line(clickhouse_sink, start_nginx):
    url = urlsplit(start_nginx(clickhouse_sink.server).proxy_database(clickhouse_sink).url)

    def get_response(query):
        with closing(http.client.HTTPConnection(url.hostname, url.port)) as connection:
            connection.request("GET", "/?" + urlencode({"query": query}))
            response = connection.getresponse()
            return response.status, response.read()

    assert get_response("SELECT 7") == (200, b"7\n")
    assert get_response("SELECT 7" + " " * 8192)[0] == http.HTTPStatus.REQUEST_URI_TOO_LONG
