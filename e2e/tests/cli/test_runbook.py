"""The runbook on the command line: offline checks, exports, stages, the record, and accepting a loss."""

import json
import re
import shlex
import signal
import time

import pytest

from lab import assert_same, create_orders, differences, wait_until
from lab.application import insert_orders_sql

ORDERS, REFUNDS = "public.orders", "public.refunds"
NO_SOURCE = {"TIDEMARK_SOURCE_URL": None}
TOTALS = {"missingInTarget": 10, "extraInTarget": 7, "valueMismatch": 3}


def lose_history(stream):
    """Leaves TOTALS to repair in ORDERS."""
    stream.catch_up()
    stream.source.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    stream.source.query(f"{insert_orders_sql(ORDERS, 101, 110)}; DELETE FROM {ORDERS} WHERE id <= 7")
    stream.source.query(f"UPDATE {ORDERS} SET note = 'missed' WHERE id BETWEEN 21 AND 23")
    return stream


@pytest.fixture
def gapped(source, sink, make_stream):
    return lose_history(make_stream(source, sink, [create_orders(source)]))


def only_postgres(test):
    return pytest.mark.parametrize("sink", ["postgres"], indirect=True)(test)


def execute(stream, plan, *flags, expect=0):
    approval = ("--plan", stream.plan_file, "--approve", plan["digest"])
    return stream.report("resync", "execute", *approval, *flags, expect=expect)


def export(stream, table, form="lines"):
    selection = "json_agg(t)" if form == "array" else "row_to_json(t)"
    path = stream.directory / f"{table}.json"
    path.write_text("".join(f"{row}\n" for (row,) in stream.source.query(f"SELECT {selection}::text FROM {table} t")))
    return path


def sections(path):
    _, *parts = re.split(r"^## (.*)\n", path.read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def ledger(sink):
    query = {
        "postgres": "SELECT entry::text FROM tidemark.ledger",
        "clickhouse": "SELECT body FROM _tidemark FINAL WHERE record LIKE 'ledger/%'",
    }[sink.kind]
    return {entry["outcome"]: entry for entry in (json.loads(text) for (text,) in sink.query(query))}


def offline(backend, committed, floor, head):
    offsets = (f"--committed-offset={committed}", f"--min-available-offset={floor}", f"--high-watermark={head}")
    return "check", "--offline", f"--backend={backend}", *offsets, "--format=json"


def test_an_offline_gap_leaves_a_record(tidemark, tmp_path):
    verdict = tidemark(*offline("mssql_change_tracking", 99, 100, 150), "--output-dir", tmp_path, expect=1).json
    assert verdict == json.loads((tmp_path / "cdc_retention_check.json").read_text())
    assert (verdict["level"], verdict["committedOffset"], verdict["timeToLossSeconds"]) == ("gap_detected", "99", 0)
    record = sections(tmp_path / "cdc_retention_check.md")
    assert re.findall(r"\d+", record["Evidence"]) == ["100", "99", "150"]
    assert "tidemark resync plan" in record["Next command"]
    assert "Another tool's pipeline" in record["Next command"]


@pytest.mark.parametrize(
    ("flags", "level", "left"),
    [
        ("", "healthy", None),
        ("--retention-seconds=172800 --lag-seconds=0", "healthy", 172800),
        ("--retention-seconds=172800 --lag-seconds=170000", "at_risk", 2800),
        ("--retention-seconds=3600 --lag-seconds=0 --budget-seconds=600", "healthy", 3600),
    ],
)
def test_retention_gives_an_offline_forecast(tidemark, flags, level, left):
    verdict = tidemark(*offline("mssql_change_tracking", 100, 100, 150), *flags.split()).json
    assert (verdict["level"], verdict["timeToLossSeconds"]) == (level, left)


def test_offline_agrees_with_postgres_on_its_own_offsets(tidemark, source):
    head, decimal = source.query("SELECT lsn::text, (lsn - '0/0')::bigint FROM pg_current_wal_lsn() lsn")[0]
    for lsn, code in ((decimal - 1, 1), (decimal, 0), (decimal + 1, 1)):
        listed = json.dumps({"offsets": [{"partition": {"server": "shop"}, "offset": {"lsn": lsn}}]})
        shown = tidemark(*offline("postgres", listed, head, head), expect=code).json["committedOffset"]
        assert source.query("SELECT (%s::pg_lsn - '0/0')::bigint", [shown]) == [(lsn,)]


@pytest.mark.parametrize(("sink", "form"), [("postgres", "array"), ("clickhouse", "lines")], indirect=["sink"])
def test_a_plan_from_an_export_is_executed_from_the_live_source(gapped, source, sink, form):
    plan = gapped.report("resync", "plan", "--rows-json", export(gapped, ORDERS, form), env=NO_SOURCE)
    assert (plan["totals"], plan["warnings"]) == (TOTALS, [])
    assert len(json.loads((gapped.directory / "cdc_resync_actions.json").read_text())["actions"]) == 20

    source.query(f"UPDATE {ORDERS} SET note = 'after the export' WHERE id IN (21, 50)")
    assert execute(gapped, plan)["applied"] == 21
    gapped.command("resync", "promote", "--plan", gapped.plan_file)
    gapped.catch_up()
    assert_same(source, sink, ORDERS)


def test_an_export_gives_each_type_as_the_stream_did(source, sink, make_stream):
    source.query(
        r"""
        CREATE TABLE "Odd Values" (id uuid PRIMARY KEY, a smallint, b bigint, c real, d float8, e numeric(38, 10),
            f numeric, g date, h timestamp, i timestamptz, j bytea, k jsonb, l char(3), m time, n boolean, hidden text);
        INSERT INTO "Odd Values" VALUES
            (gen_random_uuid(), -32768, 9223372036854775807, 0.1, 1e-300, 1234567890123456789012345678.0123456789,
             1.50, '1969-12-31', '1999-12-31 23:59:59.000001', '2027-06-01 12:00+05:30', '\x00ff',
             '{"b": [1.0, null], "a": "é\n"}', 'a', '12:00:00.5', true, 'x'),
            (gen_random_uuid(), 0, 0, 'NaN', '-Infinity', -0.5, 'NaN', NULL, NULL, NULL,
             '', '[]', '"', NULL, false, '');
        ALTER DATABASE {} SET timezone = 'Asia/Kathmandu'""".replace("{}", source.name)
    )
    stream = make_stream(source, sink, [{"name": '"Odd Values"', "exclude": ["hidden"]}])
    stream.catch_up()
    plan = stream.report("resync", "plan", "--rows-json", export(stream, '"Odd Values"'), env=NO_SOURCE)
    assert (plan["tables"][0]["sourceRows"], sum(plan["totals"].values())) == (2, 0)


@only_postgres
def test_an_export_that_understates_the_damage_stops_at_its_bounds(gapped, source, sink):
    gapped.spec["resync"] = {"headroomRows": 5}
    plan = gapped.report("resync", "plan", "--rows-json", export(gapped, ORDERS), env=NO_SOURCE)
    source.query(f"DELETE FROM {ORDERS} WHERE id > 50")
    before = differences(source, sink, ORDERS)
    assert execute(gapped, plan, expect=1)["stopped"]["reason"] == "BoundsExceeded"
    assert differences(source, sink, ORDERS) == before


def test_an_export_that_does_not_fit_is_refused(source, postgres_sink, make_stream):
    stream = make_stream(source, postgres_sink, [create_orders(source), create_orders(source, REFUNDS)])
    rows = export(stream, ORDERS)

    def refusal(*flags):
        error = stream.report("resync", "plan", *flags, "--rows-json", rows, env=NO_SOURCE, expect=2)["error"]
        return error["reason"], error["message"], error["key"]

    assert refusal()[0] == "NotStarted"
    lose_history(stream)
    assert refusal()[0] == refusal("--table", "absent")[0] == "TableUnknown"
    narrow = stream.report("resync", "plan", "--table", "orders", "--rows-json", rows, env=NO_SOURCE)
    assert "leaves out" in narrow["warnings"][0]
    assert execute(stream, narrow, expect=2)["error"]["reason"] == "PlanTooNarrow"

    both = [flag for table in (REFUNDS, ORDERS) for flag in ("--table", table, "--rows-json", export(stream, table))]
    assert stream.report("resync", "plan", *both, env=NO_SOURCE)["totals"] == TOTALS

    first = json.loads(rows.read_text().splitlines()[0])
    rows.write_text(json.dumps([first, first]))
    assert refusal("--table", ORDERS)[::2] == ("BadExport", {"id": first["id"]})
    rows.write_text(json.dumps([first | {"amount": "private"}]))
    assert refusal("--table", ORDERS)[1].endswith("row 1 has a value in amount that is no numeric(12,2)")


@only_postgres
def test_a_throttled_repair_stops_on_ctrl_c_with_its_bounds_unwasted(gapped, source, sink):
    plan = gapped.report("resync", "plan", "--max-rows", "20")
    approval = ("--plan", gapped.plan_file, "--approve", plan["digest"])
    slow = gapped.start("resync", "execute", *approval, "--max-rows-per-second", "1")
    wait_until(lambda: sum(differences(source, sink, ORDERS).counts) < 20, "the repair to begin")
    assert slow.stop(signal.SIGINT) == 1
    left = sum(differences(source, sink, ORDERS).counts)
    assert left >= 12

    started = time.monotonic()
    execution = execute(gapped, plan, "--max-rows-per-second", "5")
    assert time.monotonic() - started >= (left - 5) / 5
    assert (execution["applied"], execution["upserts"] + execution["deletes"]) == (left, 20)


VIEWS = {
    "postgres": (
        "CREATE VIEW paid AS SELECT * FROM orders WHERE paid",
        'CREATE MATERIALIZED VIEW "Paid Total" AS SELECT sum(amount) FROM paid',
        "CREATE VIEW unrelated AS SELECT 1 AS orders",
    ),
    "clickhouse": (
        "CREATE VIEW paid AS SELECT * FROM orders WHERE paid",
        "CREATE MATERIALIZED VIEW `Paid Total` ENGINE = Memory AS SELECT sum(amount) AS total FROM paid",
        "CREATE MATERIALIZED VIEW counted ENGINE = Memory AS SELECT count() AS changes FROM orders_cdc",
        "CREATE TABLE orders_old (id Int64) ENGINE = Memory",
        "CREATE VIEW unrelated AS SELECT id AS orders FROM orders_old",
    ),
}


def test_each_report_leads_to_the_next_until_the_stream_runs(gapped, source, sink, tidemark):
    for statement in VIEWS[sink.kind]:
        sink.query(statement)
    folder = gapped.directory / "the incident"

    def follow(report, *flags, expect=0):
        """Runs a report's next command as it is printed."""
        _, *arguments = shlex.split(sections(folder / f"cdc_{report}.md")["Next command"].splitlines()[-1])
        tidemark(*arguments, *flags, env=gapped.env, expect=expect)

    gapped.command("check", "--output-dir", folder, expect=1)
    follow("retention_check")
    record = sections(folder / "cdc_resync_plan.md")
    assert [*record] == ["Verdict", "Evidence", "What will change", "Views that depend on the target", "Next command"]
    assert gapped.slot in record["Verdict"]
    assert f"| {ORDERS} | 103 | 100 | 10 | 7 | 3 |" in record["Evidence"]
    assert re.search(r"up to 1013 upserts, plus \d+ an hour, and up to 1007 deletes, plus", record["What will change"])
    assert re.search("Paid Total.*refreshed or rebuilt", record["Views that depend on the target"])
    views = json.loads((folder / "cdc_resync_plan.json").read_text())["views"]
    fed = {"counted": "fedByInserts"} if sink.kind == "clickhouse" else {}
    assert {it["name"].split(".")[1]: it["kind"] for it in views} == {"paid": "plain", '"Paid Total"': "stored", **fed}

    follow("resync_plan", "--max-actions=8", expect=1)
    assert "12 rows are left" in sections(folder / "cdc_resync_execution.md")["Verdict"]
    follow("resync_execution", expect=1)
    follow("resync_execution")
    follow("resync_execution")
    assert "net effect" in sections(folder / "cdc_resync_ledger_entry.md")["Verdict"]
    follow("resync_ledger_entry", "--until-caught-up")
    assert_same(source, sink, ORDERS)
    if fed:
        assert sink.value("SELECT toInt32(sum(changes)) FROM counted") == 20
    assert not any("missed" in path.read_text() for path in folder.iterdir())


def accept_loss(stream):
    plan = stream.report("resync", "plan", "--accept-loss")
    execute(stream, plan)
    stream.command("resync", "promote", "--plan", stream.plan_file)
    return plan


@pytest.mark.default_cases(sink="postgres")
def test_an_accepted_loss_shows_until_a_compare_is_clean(gapped, source, sink):
    before = gapped.report("check", expect=1)["committedOffset"]
    plan = gapped.report("resync", "plan", "--accept-loss")
    assert (plan["totals"], plan["bounds"]) == (TOTALS, {"maxUpserts": 0, "maxDeletes": 0})
    assert gapped.report("resync", "promote", "--plan", gapped.plan_file, expect=2)["error"]["reason"] == "NotVerified"
    execution = execute(gapped, plan)
    assert (execution["applied"], execution["verified"], execution["committed"]) == (0, False, False)
    gapped.catch_up(expect=1)

    gapped.command("resync", "promote", "--plan", gapped.plan_file)
    entry = ledger(sink)["LossAccepted"]
    assert (entry["digest"], entry["lostFrom"], entry["lostTo"]) == (plan["digest"], before, execution["anchor"])
    assert entry["cause"]["reason"] == "SlotMissing"
    assert execute(gapped, plan, expect=2)["error"]["reason"] == "DigestSpent"
    source.query(f"DELETE FROM {ORDERS} WHERE id = 50")
    assert plan["digest"] in gapped.catch_up().stdout
    assert differences(source, sink, ORDERS).counts == (10, 7, 3)
    assert gapped.report("compare", expect=1)["acceptedLosses"][0]["tables"] == [ORDERS]
    verdict = gapped.report("check")
    assert (verdict["level"], verdict["acceptedLosses"][0]["digest"]) == ("healthy", plan["digest"])

    # The stream goes on over rows that it never had, and over rows that it should not have.
    worker = gapped.start()
    source.query(f"{insert_orders_sql(ORDERS, 1, 7)}; UPDATE {ORDERS} SET paid = NOT paid WHERE id > 20")
    wait_until(lambda: not differences(source, sink, ORDERS), "the application to make up for the loss")
    assert gapped.report("check")["acceptedLosses"]
    gapped.spec["tables"] = [{"name": ORDERS, "exclude": ["note"]}]
    assert gapped.report("compare")["acceptedLosses"], "a comparison of some columns proves too little"
    gapped.spec["tables"] = [{"name": ORDERS}]
    assert gapped.report("compare")["clearedLosses"][0]["digest"] == plan["digest"]
    assert gapped.report("check")["acceptedLosses"] == []
    assert ledger(sink).keys() == {"LossAccepted", "ComparedClean"}
    source.query(f"DELETE FROM {ORDERS} WHERE id = 51")
    wait_until(lambda: not differences(source, sink, ORDERS), "the worker, which a comparison does not fence")
    assert worker.stop() == 0


@only_postgres
def test_a_resync_ends_an_accepted_loss(gapped):
    accept_loss(gapped)
    assert gapped.report("resync", "plan", "--accept-loss", expect=2)["error"]["reason"] == "NoGap"
    assert gapped.resync()["totals"] == TOTALS
    assert gapped.report("check")["acceptedLosses"] == []


@only_postgres
def test_an_approved_repair_cannot_be_turned_into_a_loss(gapped):
    plan = gapped.report("resync", "plan")
    gapped.plan_file.write_text(json.dumps(plan | {"acceptsLoss": True}))
    assert execute(gapped, plan, expect=2)["error"]["reason"] == "PlanOutdated"


@only_postgres
def test_a_loss_that_the_stream_could_not_go_on_from_is_not_accepted(gapped, source, sink):
    plan = gapped.report("resync", "plan", "--accept-loss")
    source.query(f"ALTER TABLE {ORDERS} ALTER customer_id TYPE text")
    assert "changed its type" in execute(gapped, plan, expect=2)["error"]["message"]
    sink.query(f"DROP TABLE {ORDERS}")
    assert "target is gone" in gapped.report("resync", "plan", "--accept-loss", expect=2)["error"]["message"]
