"""A resync completes after a column's name or number has gone to another column."""

import pytest

from lab import assert_same

CHANGES = {
    "freed_by_rename": "ALTER TABLE {t} RENAME b TO c; ALTER TABLE {t} RENAME a TO b",
    "freed_by_drop": "ALTER TABLE {t} DROP b; ALTER TABLE {t} RENAME a TO b",
    "renumbered": """CREATE TABLE shadow (c int, id int PRIMARY KEY, b int);
        INSERT INTO shadow SELECT 7, id, b FROM {t};
        DROP TABLE {t}; ALTER TABLE shadow RENAME TO {t}""",
}


@pytest.mark.default_cases(destination="postgres")
def test_a_resync_follows_reused_column_names(source, sink, started):
    setup = "CREATE TABLE {t} (id int PRIMARY KEY, a int NOT NULL, b int); INSERT INTO {t} VALUES (1, 10, 100)"
    stream = started("; ".join(setup.format(t=table) for table in CHANGES), *CHANGES)
    for table, change in CHANGES.items():
        source.query(f"{change.format(t=table)}; INSERT INTO {table} (id, b) VALUES (2, 20)")
    stream.catch_up(expect=1)
    stream.resync()
    stream.catch_up()
    assert_same(source, sink, *CHANGES)

    # The target may still have the old values under this name.
    for table in CHANGES:
        source.query(f"ALTER TABLE {table} ADD a int")
    if stream.catch_up(expect=None).code == 1:
        stream.resync()
        stream.catch_up()
    assert_same(source, sink, *CHANGES)
