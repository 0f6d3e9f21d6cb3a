"""The remedies for a PostgreSQL source work, and state their side effects."""

import json
import re

import pytest

from lab import PostgresDatabase, assert_same, create_orders, wait_until
from lab.server import unique_name

PUBLICATIONS = "SELECT to_jsonb(p), to_jsonb(t) FROM pg_publication p JOIN pg_publication_tables t USING (pubname)"


def get_fixes(stream):
    findings = stream.report("preflight", expect=None)["findings"]
    return {finding["reason"]: finding["fix"] for finding in findings}


def run_update(database, text):
    database.query(re.search(r"UPDATE .*?utf8_pattern;", text)[0])


@pytest.fixture
def create_encoded_database(source_server, cleanup):
    def create(encoding):
        name = unique_name("db")
        source_server.admin.query(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        # psycopg returns bytes for text while the client encoding is SQL_ASCII.
        source_server.admin.query(f"ALTER DATABASE {name} SET client_encoding = 'UTF8'")
        return cleanup.enter_context(PostgresDatabase(source_server, name))

    return create


@pytest.mark.parametrize(
    "definition",
    [
        "orders WHERE (id < 10)",
        "orders (id, status)",
        pytest.param("orders WITH (publish = 'insert')", marks=pytest.mark.full_only),
    ],
)
def test_no_fix_widens_someone_elses_publication(source, postgres_sink, make_stream, definition):
    orders = create_orders(source)
    source.query(f"CREATE PUBLICATION by_dba FOR TABLE {definition}")
    before = source.query(PUBLICATIONS)
    stream = make_stream(source, postgres_sink, [orders])
    stream.spec["source"]["postgres"]["publication"] = "by_dba"

    fix = get_fixes(stream)["PublicationPartial"]
    assert "ALTER PUBLICATION" not in fix
    excluded = []
    if match := re.match(r"Add (\[.*\]) to the table's `exclude`", fix):
        excluded = stream.spec["tables"][0]["exclude"] = json.loads(match[1])
    else:
        assert "publication to an unused name" in fix
        stream.spec["source"]["postgres"]["publication"] = "unused"
    stream.catch_up()
    source.query(f"DELETE FROM {orders} WHERE id = 50")
    stream.catch_up()
    assert postgres_sink.value(f"SELECT count(*) FROM {orders}") == 99
    assert bool(excluded) == ("status" in definition)
    assert source.query(f"{PUBLICATIONS} WHERE pubname = 'by_dba'") == before


def test_fixes_state_what_they_grant_and_lock(source, postgres_sink, make_stream):
    orders, role = create_orders(source), unique_name("role")
    source.query(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'secret-word'; CREATE ROLE {role}_owner;
        ALTER TABLE {orders} OWNER TO {role}_owner, ENABLE ROW LEVEL SECURITY;
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY); CREATE TABLE keyless (id int);
        CREATE TABLE anonymous (id int NOT NULL UNIQUE)
    """)
    reader = source.as_user(role, "secret-word")
    stream = make_stream(reader, postgres_sink, [orders, "unlogged", "keyless", "anonymous"])
    fixes = get_fixes(stream)
    assert f"write to, alter and drop everything that {role}_owner owns" in fixes["PublicationRight"]
    assert "act as the superuser postgres" in fixes["PublicationRight"]
    assert "every table" in fixes["RowSecurity"]
    assert "every table" in fixes["ReplicationRight"]
    assert "invalidates any slot" in fixes["WalUnlimited"]
    for reason in ("TableUnlogged", "KeyMissing", "ReplicaIdentity"):
        assert "lock" in fixes[reason]

    # The alternative that grants no writes.
    stream.spec["tables"] = stream.spec["tables"][:1]
    fixes = get_fixes(stream)
    for reason in ("PublicationRight", "RowSecurity", "ReplicationRight", "SelectRight"):
        source.query(re.search(r"(CREATE PUBLICATION|ALTER|GRANT) [^;]*;", fixes[reason])[0])
    stream.catch_up()
    assert_same(source, postgres_sink, orders)
    assert source.query("SELECT has_table_privilege(%s, %s, 'INSERT, UPDATE, DELETE')", [role, orders]) == [(False,)]


def test_invalid_bytes_name_their_table_and_columns(create_encoded_database, postgres_sink, make_stream):
    source = create_encoded_database("SQL_ASCII")
    invalid = r"convert_from('caf\351', 'SQL_ASCII')"
    source.query(f"""
        CREATE TABLE notes (id int PRIMARY KEY, title text, body varchar(20), tags text[], hidden text);
        INSERT INTO notes VALUES (1, 'valid', {invalid}, ARRAY[{invalid}], {invalid}), (2, 'é', '€𝄞', '{{é}}', '')
    """)
    orders = create_orders(source)
    stream = make_stream(source, postgres_sink, [{"name": "notes", "exclude": ["hidden"]}, orders])
    refusal = stream.catch_up(expect=2).stderr
    assert "public.notes has bytes in the columns body, tags" in refusal
    assert "caf" not in refusal
    run_update(source, refusal)
    source.query(f"INSERT INTO notes (id, hidden) VALUES (3, {invalid})")
    stream.catch_up()
    rows = "SELECT body, tags FROM notes WHERE id < 3 ORDER BY id"
    assert postgres_sink.query(rows) == [("café", ["café"]), ("€𝄞", ["é"])]

    source.query(f"INSERT INTO notes (id, title) VALUES (4, {invalid}); DELETE FROM {orders} WHERE id = 1")
    stream.catch_up(expect=1)
    assert_same(source, postgres_sink, orders)
    verdict = stream.report("check", expect=1)
    assert verdict["reason"] == "InvalidEncoding"
    assert "public.notes has bytes in the column title" in verdict["message"]
    assert stream.report("resync", "plan", expect=2)["error"]["reason"] == "InvalidEncoding"
    run_update(source, verdict["message"])
    stream.resync()
    stream.catch_up()
    assert postgres_sink.value("SELECT title FROM notes WHERE id = 4") == "café"


@pytest.mark.parametrize("is_running", [False, pytest.param(True, marks=pytest.mark.full_only)])
def test_a_character_without_a_utf8_equivalent_is_a_gap(
    create_encoded_database, postgres_sink, make_stream, is_running
):
    source = create_encoded_database("WIN1252")
    orders = create_orders(source)
    stream = make_stream(source, postgres_sink, [orders])
    stream.catch_up()
    update = rf"UPDATE {orders} SET note = convert_from('\201', 'WIN1252') WHERE id = 1"
    if not is_running:
        source.query(update)
    worker = stream.start()
    if is_running:
        wait_until(lambda: "streaming" in worker.output, "the reader")
        source.query(update)
    assert worker.wait() == 1
    assert "public.orders has bytes in the column note" in worker.output

    source.query(f"UPDATE {orders} SET note = '€' WHERE id = 1")
    stream.resync()
    stream.catch_up()
    assert_same(source, postgres_sink, orders)
