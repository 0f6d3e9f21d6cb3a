"""Memory does not grow with a table or a transaction. FULL_SIZE=1 tries the sizes that the docs state."""

import json
import os
import subprocess
import sys

import pytest

from lab import assert_same
from lab.commands import REPOSITORY
from lab.stream import environment

SCALE = 1 if os.environ.get("FULL_SIZE") else 5
LIMIT_MIB = 128

pytestmark = pytest.mark.timeout(1200)


def peak_mib(stream, *command, expect=0):
    timed = [
        sys.executable,
        REPOSITORY / "e2e/bench/timed.py",
        stream.tidemark.path,
        *command,
        "-f",
        stream.write_manifest(),
    ]
    done = subprocess.run(timed, env=environment(stream.env), capture_output=True, text=True, check=False)
    assert done.returncode == expect, done.stderr
    peak = json.loads(done.stdout)[2] / 2**20
    print(command[0], f"{peak:.0f} MiB")
    return peak


@pytest.mark.default_cases(destination="clickhouse")
def test_a_transaction_larger_than_memory(origin, destination, pipe):
    table, rows = origin.create("orders"), 1_000_000 // SCALE
    stream = pipe([table])
    stream.catch_up()
    origin.insert_many(table, 1, rows, note_bytes=1074)
    assert peak_mib(stream, "run", "--until-caught-up") < LIMIT_MIB
    assert destination.count(table) == rows
    assert peak_mib(stream, "compare") < LIMIT_MIB


@pytest.mark.full_only
def test_a_table_larger_than_memory(origin, destination, pipe):
    rows = 10_000_000 // SCALE
    table = origin.create("orders", rows, note_bytes=64)
    stream = pipe([table])
    assert peak_mib(stream, "run", "--until-caught-up") < LIMIT_MIB
    assert destination.count(table) == rows
    origin.delete(table, rows // 2)
    assert peak_mib(stream, "compare", expect=1) < LIMIT_MIB


@pytest.mark.full_only
@pytest.mark.parametrize("origin", ["mongodb_lookup"], indirect=True, ids="from_{}".format)
def test_small_changes_that_stand_for_large_rows(origin, destination, pipe):
    table = origin.create("orders", 600, note_bytes=250_000)
    stream = pipe([table])
    peaks = [peak_mib(stream, "run", "--until-caught-up")]
    origin.collection(table).update_many({}, {"$set": {"seen": True}})
    origin.insert_many(table, 601, 900, note_bytes=250_000)
    peaks += [peak_mib(stream, "run", "--until-caught-up"), peak_mib(stream, "compare")]
    assert max(peaks) < LIMIT_MIB


@pytest.mark.default_cases(destination="postgres")
def test_a_huge_value(origin, destination, pipe):
    size = min(100_000_000 // SCALE, origin.largest_value)
    table = origin.create("orders", 1, note_bytes=size)
    stream = pipe([table])
    peaks = [peak_mib(stream, "run", "--until-caught-up")]
    origin.insert_many(table, 2, 2, note_bytes=size)
    peaks += [peak_mib(stream, "run", "--until-caught-up"), peak_mib(stream, "compare")]
    origin.lose_history(stream)
    origin.insert_many(table, 3, 3, note_bytes=size)
    stream.resync()
    origin.assert_equals(destination, table)
    assert max(peaks) < LIMIT_MIB + 6 * size / 2**20


# The default case has a state of more than one chunk.
@pytest.mark.parametrize("table_count", [80, pytest.param(1000, marks=pytest.mark.full_only)])
def test_many_wide_tables(source, postgres_sink, make_stream, table_count):
    tables = [f"public.wide_{index}" for index in range(table_count)]
    for index, table in enumerate(tables):
        # No two tables have the same columns, and a chunk can end inside a character.
        columns = ", ".join(f"größe_{index}_{n} {('text', 'int', 'numeric(12, 2)')[n % 3]}" for n in range(119))
        source.query(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns}); INSERT INTO {table} VALUES (1)")
    # A debug build's code is far larger, so this allows 28 MiB for one table, and measures the rest.
    stream = make_stream(source, postgres_sink, tables[:1])
    limit = peak_mib(stream, "run", "--until-caught-up") + LIMIT_MIB - 28
    for table in tables[1:]:
        stream.add_table(table)
    stream.env["TIDEMARK_TIME_LIMIT"] = "20m"
    assert peak_mib(stream, "run", "--until-caught-up") < limit
    source.query(f"INSERT INTO {tables[-1]} VALUES (2)")
    assert peak_mib(stream, "run", "--until-caught-up") < limit
    assert peak_mib(stream, "check") < limit
    assert_same(source, postgres_sink, tables[0], tables[-1])
