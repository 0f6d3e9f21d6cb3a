"""Markers select the default run, and a marker that selects nothing real fails collection."""

import pytest

MATRIX = """
import pytest

{markers}
@pytest.mark.parametrize("point", [1, 2])
@pytest.mark.parametrize("destination", {destinations})
def test_matrix(destination, point): ...
"""


@pytest.fixture
def collect_cases(pytester, monkeypatch):
    monkeypatch.delenv("FULL_MATRIX", raising=False)

    def collect(*markers, destinations=("postgres", "clickhouse", "redis"), node=""):
        decorators = "\n".join(f"@pytest.mark.{marker}" for marker in markers)
        path = pytester.makepyfile(MATRIX.format(markers=decorators, destinations=destinations))
        recorder = pytester.inline_run("-p", "lab.selection", "--collect-only", f"{path}{node}")
        items = recorder.getcall("pytest_collection_finish").session.items
        errors = [str(report.longrepr) for report in recorder.getfailedcollections()]
        return {item.callspec.id for item in items}, "".join(errors)

    return collect


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        ([], {"postgres-1", "postgres-2", "clickhouse-1", "clickhouse-2"}),
        (["full_only"], set()),
        (["default_cases(point=2)"], {"postgres-2", "clickhouse-2"}),
        (["default_cases(destination=['postgres', 'redis'], point=1)"], {"postgres-1", "redis-1"}),
        (
            ["default_cases(destination='postgres')", "default_cases(destination='redis', point=2)"],
            {"postgres-1", "postgres-2", "redis-2"},
        ),
    ],
)
def test_markers_select_cases(collect_cases, monkeypatch, markers, expected):
    assert collect_cases(*markers) == (expected, "")

    monkeypatch.setenv("FULL_MATRIX", "1")
    assert len(collect_cases(*markers)[0]) == 6


def test_a_test_with_no_default_sink_still_runs(collect_cases):
    assert collect_cases(destinations=["redis"]) == ({"redis-1", "redis-2"}, "")


def test_one_case_can_be_named_on_the_command_line(collect_cases):
    assert collect_cases("default_cases(point=[1, 2])", node="::test_matrix[postgres-1]") == ({"postgres-1"}, "")


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("default_cases(sink='postgres')", "parameter 'sink'"),
        ("default_cases(point=[1, 3])", "point=3"),
        ("default_cases('postgres')", "only keyword arguments"),
        ("full_only(point=1)", "no arguments"),
    ],
)
def test_an_invalid_marker_fails_collection(collect_cases, marker, message):
    cases, errors = collect_cases(marker)

    assert not cases
    assert message in errors
