"""Both ends narrow a scan to a shard's range. If they disagreed, rows would be lost or seem to differ."""

import re

import pytest

from lab import assert_same

ROWS, SHARDS = 1200, 3
KEYS = {
    "skewed": {"bigint": "((n - 300) ^ 5)::bigint"},
    "collated": {'text COLLATE "und-x-icu"': "(ARRAY['a', 'B', 'é', '_', '''', '😀'])[n % 6 + 1] || n"},
    "padded": {"character(12)": "(n / 3)::text || (ARRAY['', E'\\t', '!'])[n % 3 + 1]"},
    "random": {"uuid": "md5(n::text)::uuid"},
    "binary": {"bytea": "decode(md5(n::text), 'hex')"},
    "moment": {"timestamptz": "timestamptz '1890-01-01Z' + n * interval '100 days 0.000001 seconds'"},
    "decimal": {"numeric(9, 2)": "(n - 600) / 4.0"},
    "float": {"float8": "(n - 600) / 8.0"},
    "composite": {"boolean": "n % 40 = 0", "date": "date '1999-12-31' + n % 2", "text": "'line ' || n"},
}


@pytest.mark.default_cases(destination="postgres")
def test_every_kind_of_key_splits_evenly_and_alike_at_both_ends(source, sink, make_stream):
    tables = [f"public.by_{name}" for name in KEYS]
    for table, key in zip(tables, KEYS.values(), strict=True):
        columns = ", ".join(f"k{place} {kind}" for place, kind in enumerate(key))
        names = ", ".join(f"k{place}" for place in range(len(key)))
        source.query(f"CREATE TABLE {table} ({columns}, n int, PRIMARY KEY ({names}))")
        source.query(f"INSERT INTO {table} SELECT {', '.join(key.values())}, n FROM generate_series(1, {ROWS}) n")
    stream = make_stream(source, sink, tables, parallelism=SHARDS)
    shares = re.findall(r"copied a range.* rows=(\d+)", stream.catch_up().stderr)
    assert shares == [str(ROWS // SHARDS)] * SHARDS * len(tables)
    assert_same(source, sink, *tables)

    source.query(f"SELECT pg_drop_replication_slot('{stream.slot}')")
    for table in tables:
        source.query(f"DELETE FROM {table} WHERE n % 10 = 0; UPDATE {table} SET n = -n WHERE n % 10 = 1")
    plan = stream.report("resync", "plan")
    execution = stream.report("resync", "execute", "--plan", stream.plan_file, "--approve", plan["digest"])
    assert (execution["tables"], execution["applied"]) == (plan["tables"], ROWS // 5 * len(tables))
    assert_same(source, sink, *tables)
