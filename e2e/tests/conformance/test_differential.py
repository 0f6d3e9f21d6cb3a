"""Random DML and DDL from fixed seeds. `make differential` runs other seeds, for longer."""

import pytest

from conformance import SINKS, SOURCES
from differential.scenario import replay_history, run_seed
from differential.sources import TABLES
from differential.steps import parse_history


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("source_name", "sink_name", "seed"),
    [
        ("postgres", "postgres", 1),
        ("postgres", "clickhouse", 4),
        ("postgres", "redis", 7),
        ("mysql", "clickhouse", 5),
        ("mysql", "redis", 8),
        ("mariadb", "postgres", 3),
    ],
)
def test_a_target_equals_its_table_unless_a_gap_is_reported(shared_server, source_name, sink_name, seed):
    outcome = run_seed(shared_server(SOURCES[source_name]), shared_server(SINKS[sink_name]), seed)

    if outcome.failure:
        command = f"make differential ARGS='--source {source_name} --sink {sink_name} --seed {seed}'"
        pytest.fail(outcome.format_failure(command), pytrace=False)


def test_a_change_that_no_log_shows_fails_the_scenario(shared_server):
    tables = "".join(f"sql CREATE TABLE {table} (id int PRIMARY KEY)\n" for table in TABLES)
    history = parse_history(f"{tables}verify\nsql SET sql_log_bin = 0; INSERT INTO items VALUES (7)\nverify")

    outcome = replay_history(shared_server(SOURCES["mariadb"]), shared_server(SINKS["redis"]), history)

    assert str(outcome.failure).startswith("divergence: items: 1 missing")
    assert parse_history(outcome.format_failure("heading")) == history
