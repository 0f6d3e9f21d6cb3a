"""Every type comes out the same by first copy, log, resync and compare."""

import pytest


def make_tables(origin, destination, cases, **options):
    tables = [origin.create_typed(f"t{index}", case, **options) for index, case in enumerate(cases)]
    as_text = [case.needs_text and not destination.holds_every_date_and_decimal for case in cases]
    return tables, [
        {"name": table, **({"textColumns": ["value"]} if text else {})}
        for table, text in zip(tables, as_text, strict=True)
    ]


def assert_equal_each(origin, destination, stream, tables, cases):
    for table, case in zip(tables, cases, strict=True):
        try:
            origin.assert_equals(destination, table)
        except AssertionError as error:
            raise AssertionError(f"{case.name}: {error}") from None
    stream.command("compare")


@pytest.mark.default_cases(origin="postgres")
@pytest.mark.default_cases(origin="mongodb_lookup", destination=["postgres", "redis"])
@pytest.mark.default_cases(origin="sqlserver_cdc", destination="postgres")
@pytest.mark.default_cases(origin="mysql", destination="postgres")
def test_every_type_on_every_path(origin, destination, pipe):
    cases = origin.type_cases
    tables, specs = make_tables(origin, destination, cases, keyed_by_value=False)
    stream = pipe(specs)

    def put(first, turn=0):
        for table, case in zip(tables, cases, strict=True):
            values = [*case.values, None]
            origin.put_typed(table, case, list(enumerate(values[turn:] + values[:turn], first)))

    put(0)
    stream.catch_up()
    put(100)
    put(0, turn=1)
    stream.catch_up()
    assert_equal_each(origin, destination, stream, tables, cases)

    origin.lose_history(stream)
    put(100, turn=1)
    put(200)
    found = {table["name"]: table for table in stream.resync()["tables"]}
    for table, case in zip(tables, cases, strict=True):
        rows = len(case.values) + 1
        assert (found[table]["missingInTarget"], found[table]["valueMismatch"]) == (rows, rows), case.name
    assert_equal_each(origin, destination, stream, tables, cases)


@pytest.mark.default_cases(destination="postgres")
def test_every_type_in_bulk(origin, destination, pipe):
    """A sink may take another path for many rows than for few."""
    cases = origin.type_cases
    tables, specs = make_tables(origin, destination, cases, keyed_by_value=False)
    for table, case in zip(tables, cases, strict=True):
        short = [value for value in case.values if len(value) < 200 and "e131" not in value and "e-163" not in value]
        origin.put_typed(table, case, list(enumerate([*case.values, None, *short * (220 // len(short))])))
    stream = pipe(specs)
    stream.catch_up()
    assert_equal_each(origin, destination, stream, tables, cases)


@pytest.mark.default_cases(destination="postgres")
def test_every_type_as_a_key(origin, destination, pipe):
    cases = [case for case in origin.type_cases if case.as_key]
    tables, specs = make_tables(origin, destination, cases, keyed_by_value=True)
    stream = pipe(specs)
    pairs = list(zip(tables, cases, strict=True))
    for table, case in pairs:
        origin.put_typed(table, case, list(enumerate(case.values[1:], 1)))
    stream.catch_up()
    for table, case in pairs:
        origin.put_typed(table, case, [(1, case.values[0]), (0, case.values[1])])
    stream.catch_up()
    assert_equal_each(origin, destination, stream, tables, cases)

    origin.lose_history(stream)
    for table, case in pairs:
        origin.delete(table, 1)
        origin.delete(table, 0)
        origin.put_typed(table, case, [(99, case.values[1])])
    assert stream.resync()["totals"] == {"missingInTarget": 0, "extraInTarget": len(pairs), "valueMismatch": len(pairs)}
    assert_equal_each(origin, destination, stream, tables, cases)
