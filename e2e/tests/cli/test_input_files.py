"""Oversized input files are refused quickly, and exports are read in the forms that tools write."""

import json
import resource

import pytest
import yaml

from lab.stream import manifest

STREAM = manifest("orders", "postgres", ["public.orders"])
# Generous, since the build under test may be a debug build.
MAX_CPU_SECONDS = 5
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
OVERSIZED_MANIFESTS = {
    "open-brackets": (lambda: "[" * 100_000, "nested more than 100 levels"),
    "quoted-brackets": (lambda: '["]", ' * 100_000, "nested more than 100 levels"),
    "nested-json": (lambda: "[" * 100_000 + "]" * 100_000, "nested more than 100 levels"),
    "nested-blocks": (lambda: "- " * 100_000, "nested more than 100 levels"),
    "aliased-string": (lambda: f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 5000}]", "32 MiB with its aliases expanded"),
    "aliased-lists": (lambda: ALIAS_BOMB, "more than 500000 values"),
    "recursive-alias": (lambda: "a: &a [*a, *a]", "nested more than 100 levels"),
    "yaml-list": (lambda: "- a\n" * 5_000_000, "more than 500000 values"),
    "json-list": (lambda: "[" + '{"a":1},' * 2_500_000 + "1]", "more than 500000 values"),
    "documents": (lambda: "---\n" * 5_000_000, "more than 500000 values"),
    "key-columns": (
        lambda: json.dumps(manifest("orders", "postgres", [{"name": "t", "key": list(map(str, range(100_000)))}])),
        "takes at most 16",
    ),
    "unknown-fields": (
        lambda: json.dumps(manifest("orders", "postgres", ["t"], **{f"f{n}": 1 for n in range(50_000)})),
        "unknown field",
    ),
}


def measure_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.default_cases(kind=["open-brackets", "quoted-brackets", "aliased-string", "aliased-lists", "yaml-list"])
@pytest.mark.parametrize("kind", OVERSIZED_MANIFESTS)
def test_an_oversized_manifest_is_refused_quickly_with_its_limit(tidemark, tmp_path, kind):
    build_text, expected = OVERSIZED_MANIFESTS[kind]
    (tmp_path / "stream.yaml").write_text(build_text())
    cpu_seconds_before = measure_child_cpu_seconds()
    refused = tidemark("preflight", "-f", tmp_path / "stream.yaml", expect=2)
    assert measure_child_cpu_seconds() - cpu_seconds_before < MAX_CPU_SECONDS
    assert expected in refused.stderr
    assert "[InvalidManifest]" in refused.stderr
    assert len(refused.stderr) < 100_000


def test_an_oversized_plan_file_is_refused(tidemark, tmp_path):
    (tmp_path / "stream.yaml").write_text(yaml.safe_dump(STREAM))
    (tmp_path / "plan.json").write_text('{"tables": [{"x": [' + "[]," * 1_000_000 + "[]]}]}")
    refused = tidemark("resync", "promote", "-f", "stream.yaml", "--plan", "plan.json", expect=2, cwd=tmp_path)
    assert "more than 500000 values" in refused.stderr


def test_an_export_may_be_wrapped_and_write_integers_as_floats(source, postgres_sink, make_stream):
    source.query("CREATE TABLE items (id bigint PRIMARY KEY, quantity int, data jsonb)")
    source.query("INSERT INTO items VALUES (1, 1000, NULL), (9007199254740993, -2, NULL), (3, 3, NULL)")
    stream = make_stream(source, postgres_sink, ["public.items"])
    stream.catch_up()
    rows = '[{"id": 1.0, "quantity": 1e3}, {"id": 9007199254740993.0, "quantity": "-2.00"}, {"id": 4, "quantity": 4}]'

    def plan_from_export(text, expect=0):
        (stream.directory / "export.json").write_text(text)
        return stream.report("resync", "plan", "--rows-json", "export.json", expect=expect)

    for wrapper in (
        '{"rows": @}',
        '{"meta": [{"name": "id"}], "data": @, "rows": 3}',
        '{"data": {"refunds": [{"id": 9}], "items": @}}',
    ):
        totals = plan_from_export(wrapper.replace("@", rows))["totals"]
        assert totals == {"missingInTarget": 1, "extraInTarget": 1, "valueMismatch": 0}, wrapper
    for text, expected in (
        ('{"rows": [{"id": 1, "quantity": 1.5}]}', "row 1 has a value in quantity that is no integer"),
        (f'{{"before": {rows}, "after": {rows}}}', "several arrays"),
        (f'{{"rows": {rows}', "breaks off"),
    ):
        assert expected in plan_from_export(text, expect=2)["error"]["message"]
