"""A stand-in for Spanner's REST API. Its views, limits and refusals are those of Google's emulator."""

import json
import re
import sqlite3
import ssl
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import parse_qs

from lab.cloud import Answer, Service, ago, pem, rsa_key, verified_claims
from lab.server import unique_name

DATABASE = "projects/shop/instances/main/databases/orders"
ACCOUNT = "guard@shop.test"
SCHEMA = """
    ATTACH ':memory:' AS information_schema;
    CREATE TABLE information_schema.change_streams (change_stream_name, "all");
    CREATE TABLE information_schema.change_stream_tables (change_stream_name, table_schema, table_name, all_columns);
    CREATE TABLE information_schema.change_stream_columns (change_stream_name, table_schema, table_name, column_name);
    CREATE TABLE information_schema.change_stream_options (change_stream_name, option_name, option_value);
    CREATE TABLE information_schema.tables (table_schema, table_name, table_type);
    INSERT INTO tables VALUES ('{schema}', 'Orders', 'BASE TABLE'), ('{schema}', 'RecentOrders', 'VIEW');
    CREATE TABLE partitions (watermark);
    INSERT INTO change_streams VALUES ('Changes', 'NO');
    INSERT INTO change_stream_tables VALUES ('Changes', '{schema}', 'Orders', 'YES');
    INSERT INTO change_stream_options VALUES ('Changes', 'retention_period', '36h');
"""
READS = {
    "GOOGLE_STANDARD_SQL": "SELECT ChangeRecord FROM READ_Changes(@p1, @p1, NULL, 10000)",
    "POSTGRESQL": 'SELECT * FROM spanner."read_json_Changes"($1, $1, NULL, 10000, NULL)',
}


def refusal(code: int, status: str, message: str) -> Answer:
    return code, {"error": {"code": code, "status": status, "message": message}}


class Spanner(Service):
    """One database, whose change stream `Changes` keeps 36 hours of the table `Orders`."""

    def __init__(self, dialect: str = "GOOGLE_STANDARD_SQL", tls: ssl.SSLContext | None = None) -> None:
        super().__init__(tls)
        self.url = f"{self.origin}/{DATABASE}"
        self.dialect = dialect
        self.created = self.stream_created = ago(days=30)
        self.sessions: set[str] = set()
        self.store = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self.store.executescript(SCHEMA.format(schema="public" if dialect == "POSTGRESQL" else ""))

    def key_file(self, **changes: str) -> str:
        key = {"type": "service_account", "client_email": ACCOUNT, "private_key": pem(rsa_key())}
        return json.dumps(key | {"token_uri": f"{self.origin}/token"} | changes)

    def answer(self, call: str, token: str, body: str) -> Answer:
        if call == "POST /token":
            form = parse_qs(body)
            claims = verified_claims(form["assertion"][0])
            found = (form["grant_type"], claims.get("iss"), claims.get("aud"))
            if found != (["urn:ietf:params:oauth:grant-type:jwt-bearer"], ACCOUNT, f"{self.origin}/token"):
                return 400, {"error": "invalid_grant"}
            return 200, {"access_token": self.token}
        if token != self.token:
            return refusal(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        match re.split(" /v1/|:", call):
            case ["GET", name] if name == DATABASE:
                times = {"createTime": self.created.isoformat(), "earliestVersionTime": ago(hours=1).isoformat()}
                return 200, {"name": name, "databaseDialect": self.dialect, "versionRetentionPeriod": "1h", **times}
            case ["POST", name] if name == f"{DATABASE}/sessions":
                self.sessions.add(session := f"{name}/{unique_name('session')}")
                return 200, {"name": session}
            case ["DELETE", name] if name in self.sessions:
                self.sessions.remove(name)
                return 200, {}
            case ["POST", name, method] if name in self.sessions:
                request = json.loads(body)
                assert request["transaction"] == {"singleUse": {"readOnly": {"strong": True}}}
                return self._read(request) if method == "executeStreamingSql" else self._query(request)
        return refusal(404, "NOT_FOUND", "Database not found")

    def _query(self, request: dict[str, Any]) -> Answer:
        sql, is_postgres = request["sql"], self.dialect == "POSTGRESQL"
        if re.search("[@`]" if is_postgres else '[$"]', sql):
            return refusal(400, "INVALID_ARGUMENT", "Syntax error")
        sql = sql.replace("CURRENT_TIMESTAMP", f"'{ago().isoformat()}'").replace("$1", "@p1")
        flags = {} if is_postgres else {"YES": True, "NO": False}
        rows = [[flags.get(it, it) for it in row] for row in self.store.execute(sql, request.get("params", {}))]
        return 200, {"metadata": {}} | ({"rows": rows} if rows else {})

    def _read(self, request: dict[str, Any]) -> Answer:
        assert (request["sql"], request["paramTypes"]) == (READS[self.dialect], {"p1": {"code": "TIMESTAMP"}})
        start, floor = datetime.fromisoformat(request["params"]["p1"]), max(ago(hours=36), self.stream_created)
        if floor <= start <= ago() + timedelta(minutes=10):
            return 200, [{"metadata": {}, "values": []}]
        code, error = refusal(
            400,
            "OUT_OF_RANGE",
            f"Specified start_timestamp is too far in the {'past' if start < floor else 'future'}. Please specify a "
            f"start_timestamp within the earliest read timestamp: {floor.isoformat()}. "
            f"Received start_timestamp: {start}.",
        )
        return code, [error]
