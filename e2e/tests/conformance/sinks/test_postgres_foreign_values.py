"""Names and values that MySQL allows and PostgreSQL does not."""

import re

import pytest

from conformance.mysql import MariaDbSource

LONG_NAMES = ["é" * 40 + "a", "é" * 40 + "b"]


@pytest.fixture
def mariadb(connect):
    return connect(MariaDbSource)


def test_system_and_long_names_are_streamed_under_the_names_that_preflight_gives(mariadb, postgres_sink, make_stream):
    source, table_name = mariadb.database, "t" * 64
    columns = f"ctid int PRIMARY KEY, xmin int, xmax int, xmax_ int, {LONG_NAMES[0]} int, {LONG_NAMES[1]} int"
    table = mariadb.define(table_name, columns)
    source.query(f"INSERT INTO {table} VALUES (1, 2, 3, 4, 5, 6)")
    stream = make_stream(source, postgres_sink, [table])
    messages = "\n".join(finding["message"] for finding in stream.report("preflight")["findings"])
    mapped = dict(re.findall(r"Column (\S+) of .* streamed as (\S+)", messages))
    target = re.search(r"its target is (\S+)", messages).group(1)
    assert [mapped[name] for name in ("ctid", "xmin", "xmax")] == ["ctid_", "xmin_", "xmax__"]
    long_columns = ", ".join(f'"{mapped[name]}"' for name in LONG_NAMES)

    stream.catch_up()
    source.query(f"INSERT INTO {table} VALUES (7, 8, 9, 10, 11, 12); UPDATE {table} SET xmin = 0 WHERE ctid = 1")
    stream.catch_up()
    rows = postgres_sink.query(f"SELECT ctid_, xmin_, xmax__, xmax_, {long_columns} FROM {target} ORDER BY 1")
    assert rows == [(1, 0, 3, 4, 5, 6), (7, 8, 9, 10, 11, 12)]

    source.query(f"ALTER TABLE {table} ADD xmin_ int DEFAULT 13, ADD cmin int DEFAULT 14")
    stream.catch_up()
    assert postgres_sink.query(f"SELECT xmin__, xmin_, cmin_ FROM {target} ORDER BY 1") == [(0, 13, 14), (8, 13, 14)]
    stream.command("compare")


def test_every_column_with_a_nul_is_named_and_the_remedy_keeps_the_values(mariadb, postgres_sink, make_stream):
    source = mariadb.database
    notes = mariadb.define("notes", "id int PRIMARY KEY, note text, clean text, title varchar(9)")
    codes = mariadb.define("codes", "code varchar(9) COLLATE utf8mb4_bin PRIMARY KEY")
    source.query(f"INSERT INTO {notes} VALUES (1, 'é\\\\', 'a', 'a')")
    stream = make_stream(source, postgres_sink, [notes, codes])
    stream.catch_up()
    source.query(f"""
        BEGIN; INSERT INTO {notes} VALUES (2, 'x\\0y', 'b', 'b'), (3, 'c', 'c', '\\0');
        INSERT INTO {codes} VALUES ('k\\0'); COMMIT
    """)
    error = stream.report("run", "--until-caught-up", expect=2)["error"]
    assert f"{notes}, column note, title: " in error["message"]
    assert f"{codes}, column code" in error["message"]

    postgres_sink.query(re.search(r"ALTER TABLE .*;(?= Then)", error["remedy"]).group())
    stream.catch_up()
    assert postgres_sink.query(f"SELECT * FROM {notes} ORDER BY id") == [
        (1, "é\\".encode(), "a", b"a"),
        (2, b"x\0y", "b", b"b"),
        (3, b"c", "c", b"\0"),
    ]
    source.query(f"""
        INSERT INTO {notes} SELECT seq, 'x\\0', 'd', 'd' FROM seq_4_to_300; UPDATE {codes} SET code = 'l\\0';
        ALTER TABLE {notes} ADD padded varchar(9) DEFAULT 'p\\0'
    """)
    stream.catch_up()
    assert postgres_sink.query(f"SELECT * FROM {codes}") == [(b"l\0",)]
    assert postgres_sink.query(f"SELECT padded, count(*) FROM {notes} GROUP BY 1") == [(b"p\0", 300)]
    stream.command("compare")


@pytest.mark.full_only
def test_an_initial_snapshot_resumes_after_the_remedy_for_a_nul(mariadb, postgres_sink, make_stream):
    table = mariadb.define("notes", "id int PRIMARY KEY, note text")
    mariadb.database.query(f"INSERT INTO {table} SELECT seq, IF(seq = 250, 'x\\0y', 'z') FROM seq_1_to_300")
    stream = make_stream(mariadb.database, postgres_sink, [table])
    error = stream.report("run", "--until-caught-up", expect=2)["error"]
    assert "column note: " in error["message"]
    postgres_sink.query(re.search(r"ALTER TABLE .*;(?= Then)", error["remedy"]).group())
    stream.catch_up()
    assert postgres_sink.query(f"SELECT note, count(*) FROM {table} GROUP BY 1 ORDER BY 1") == [
        (b"x\0y", 1),
        (b"z", 299),
    ]


@pytest.mark.full_only
def test_a_binary_column_that_becomes_text_is_text_in_the_target(mariadb, postgres_sink, make_stream):
    table = mariadb.define("notes", "id int PRIMARY KEY, note blob")
    mariadb.database.query(f"INSERT INTO {table} VALUES (1, 'é')")
    stream = make_stream(mariadb.database, postgres_sink, [table])
    stream.catch_up()
    mariadb.database.query(f"ALTER TABLE {table} MODIFY note text CHARACTER SET utf8mb4")
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert postgres_sink.query(f"SELECT * FROM {table}") == [(1, "é")]
