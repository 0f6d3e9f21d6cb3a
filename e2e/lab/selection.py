"""A pytest plugin that selects the default run by markers. FULL_MATRIX=1 runs every case.

- `full_only` excludes a test, a module or one `pytest.param`.
- `default_cases(name=value, other=[first, second])` includes only the cases with those parameter values. Several
  such markers include the union of their cases.
- A test with neither runs every case, within `DEFAULT_VALUES`.
"""

import os
from collections.abc import Generator, Mapping

import pytest

DEFAULT_VALUES: Mapping[str, list[object]] = {"origin": ["postgres"], "destination": ["postgres", "clickhouse"]}
"""Limits these conformance fixtures wherever a marker does not name them."""
IS_DEFAULT = pytest.StashKey[bool]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "full_only: runs only with FULL_MATRIX=1")
    config.addinivalue_line("markers", "default_cases(**values): other cases run only with FULL_MATRIX=1")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem() -> Generator[None, object, object]:
    """This hook sees all cases of a function, even when the command line names one."""
    collected = yield
    if isinstance(collected, list):
        cases = [item for item in collected if isinstance(item, pytest.Function)]
        known_values: dict[str, list[object]] = {}
        for case in cases:
            for name, value in _get_parameters(case).items():
                known_values.setdefault(name, []).append(value)
        for case in cases:
            _validate_markers(case, known_values)
            case.stash[IS_DEFAULT] = _is_default(case, known_values)
    return collected


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not os.environ.get("FULL_MATRIX"):
        config.hook.pytest_deselected(items=[item for item in items if not item.stash.get(IS_DEFAULT, True)])
        items[:] = [item for item in items if item.stash.get(IS_DEFAULT, True)]


def _get_parameters(case: pytest.Function) -> Mapping[str, object]:
    return case.callspec.params if hasattr(case, "callspec") else {}


def _get_selected_values(marker: pytest.Mark) -> dict[str, list[object]]:
    return {name: value if isinstance(value, list) else [value] for name, value in marker.kwargs.items()}


def _validate_markers(case: pytest.Function, known_values: Mapping[str, list[object]]) -> None:
    def reject_marker(problem: str) -> None:
        raise pytest.Collector.CollectError(f"{case.originalname}: {problem}")

    for marker in case.iter_markers("full_only"):
        if marker.args or marker.kwargs:
            reject_marker("full_only takes no arguments; use default_cases to select by parameter")
    for marker in case.iter_markers("default_cases"):
        if marker.args:
            reject_marker("default_cases takes only keyword arguments")
        for name, values in _get_selected_values(marker).items():
            if name not in known_values:
                reject_marker(f"default_cases names parameter {name!r}, which is not one of {list(known_values)}")
            for value in values:
                if value not in known_values[name]:
                    reject_marker(f"default_cases names {name}={value!r}, which no case has")


def _is_default(case: pytest.Function, known_values: Mapping[str, list[object]]) -> bool:
    if case.get_closest_marker("full_only"):
        return False
    # A test that has none of a parameter's default values, such as one for Redis alone, is not limited by them.
    limits = {
        name: values
        for name, values in DEFAULT_VALUES.items()
        if any(value in known_values.get(name, []) for value in values)
    }
    selections = [limits | _get_selected_values(marker) for marker in case.iter_markers("default_cases")] or [limits]
    parameters = _get_parameters(case)
    return any(all(parameters[name] in values for name, values in selection.items()) for selection in selections)
