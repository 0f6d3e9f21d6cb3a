"""Every source refuses the same `include` and `exclude`, in the same words."""

import pytest


def list_errors(stream):
    findings = stream.report("preflight", expect=2)["findings"]
    return [finding for finding in findings if finding["severity"] == "error"]


@pytest.mark.default_cases(origin=["postgres", "mysql", "mongodb_lookup", "sqlserver_cdc"], destination="postgres")
def test_a_selection_without_the_key_is_refused(origin, destination, pipe):
    table = origin.create("notes", rows=2)
    key = origin.key[0]
    for selection, remedy in [
        ({"exclude": [key]}, f"Remove {key} from `exclude`"),
        ({"include": ["note"]}, f"Add {key} to `include`"),
    ]:
        stream = pipe([{"name": table, **selection}])
        (error,) = list_errors(stream)
        assert (error["reason"], error["fix"]) == ("KeyNotStreamed", remedy)
        assert error["message"] == f"`{next(iter(selection))}` leaves out {key}, which table {table} needs as its key"
        assert error["message"] in stream.catch_up(expect=2).stderr

    stream.spec["tables"][0]["include"].append(key)
    stream.catch_up()
    origin.assert_equals(destination, table)

    # A document has no fixed fields.
    if origin.database.kind != "mongodb":
        stream.spec["tables"][0]["include"] += ["nope", "Note"]
        (error,) = list_errors(stream)
        assert (error["reason"], error["fix"]) == ("ColumnMissing", "Correct the manifest; the columns are id, note")
        assert all(name in error["message"] for name in (table, '"nope"', '"Note"', "`include`"))
