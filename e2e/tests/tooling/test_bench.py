"""`make bench`, at a size that proves only that it runs."""

import os
import re
import sys

import pytest

from bench.fingerprint import Fingerprints
from bench.routes import ROUTES
from bench.shapes import SHAPES
from lab import LabError, create_orders
from lab.commands import REPOSITORY, run

TIDEMARK = ["tidemark to postgres", "tidemark to clickhouse"]
WITHOUT_SLOW_PEERS = ["--without=debezium", "--without=pgcopydb", "--without=reladiff"]


def bench(tidemark, *flags):
    command = (sys.executable, "-m", "bench", "--rows=1000", "--repeats=1", *flags)
    return run(*command, cwd=REPOSITORY / "e2e", env={**os.environ, "TIDEMARK_BIN": str(tidemark.path)}).stdout


def contenders(report):
    return re.findall(r"^\| (\w[\w -]*?) +\| +[\d,.]+ \|", report, re.MULTILINE)


def test_races_built_in_replication(tidemark):
    report = bench(tidemark, "--route=postgres", "--only=copy", "--only=backlog", *WITHOUT_SLOW_PEERS)
    race = ["built-in", *TIDEMARK, "reading the source"]
    assert contenders(report) == [*race, *race, "reading the source by SQL"]
    assert re.findall(r"^- (.*): \d+\.\d\dx the speed of built-in; ", report, re.MULTILINE) == TIDEMARK * 2


@pytest.mark.full_only
def test_whole_bench_has_every_peer_and_workload(tidemark):
    report = bench(tidemark, "--route=postgres")
    assert set(re.findall(r"speed of ([\w-]+)", report)) == {"built-in", "debezium", "pgcopydb", "reladiff"}
    assert report.count("x the time of one compare") == 2
    assert contenders(report.split("p99 ms")[1]) == ["built-in", *TIDEMARK, *TIDEMARK]
    assert contenders(report.split("Anonymous MiB")[1]) == TIDEMARK


@pytest.mark.full_only
@pytest.mark.parametrize("shape", [it for it in SHAPES if it not in ("orders", "many-tables")])
def test_whole_bench_runs_on_a_shape(tidemark, shape):
    report = bench(tidemark, f"--shape={shape}", "--only=backlog", "--without=reading")
    assert contenders(report) == ["built-in", *TIDEMARK]


@pytest.mark.full_only
@pytest.mark.parametrize("change", ["note = NULL", "amount = amount + 0.01", "updated_at = updated_at + '1 us'"])
def test_whole_bench_would_notice_one_wrong_value(source, sink, make_stream, change):
    orders = create_orders(source)
    make_stream(source, sink, [orders]).catch_up()
    fingerprints = Fingerprints(source, [orders])
    fingerprints.take("the copy", sink)
    fingerprints.assert_all_same()

    source.query(f"UPDATE {orders} SET {change} WHERE id = 7")
    with pytest.raises(LabError, match="differs from the source after the copy"):
        fingerprints.assert_all_same()


@pytest.mark.full_only
@pytest.mark.parametrize("route", ROUTES)
def test_times_a_route_with_no_peer(tidemark, route):
    report = bench(tidemark, f"--route={route}", "--repeats=2")
    rates = re.findall(r" (\w+)/s .*\n.*\n\| \w+ to \w+ .*-[\d.]+ \| +[1-9][\d,]* \|", report)
    assert rates == ["Rows", "Changes", "Changes", "Rows"]


@pytest.mark.full_only
@pytest.mark.parametrize("route", ROUTES)
def test_whole_bench_runs_a_route_on_the_shapes(tidemark, route):
    shapes = [it for it in SHAPES if it not in ("orders", "many-tables")]
    report = bench(tidemark, f"--route={route}", *(f"--shape={shape}" for shape in shapes))
    assert len(contenders(report)) == 2 * len(shapes)


@pytest.mark.full_only
def test_whole_bench_runs_in_pods(tidemark):
    report = bench(tidemark, "--route=postgres", "--in-pods", "--shape=far-sink")
    assert contenders(report) == ["postgres to postgres"] * 2 + ["postgres to clickhouse"] * 2
