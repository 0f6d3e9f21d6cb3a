"""`check --offline` with no `--lag-seconds`, and with offsets from a snapshot."""

import json
import time

HOUR = 3600
UUID = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
TOKEN = {"_data": "8263515EAC000000022B0429296E1404"}
MONGODB_WINDOW = ("Timestamp(1666277000, 1)", "Timestamp(1666280000, 1)")


def check_offline(tidemark, backend, committed, floor, head, *flags, expect=0):
    committed = json.dumps(committed) if isinstance(committed, dict) else committed
    offsets = (f"--committed-offset={committed}", f"--min-available-offset={floor}", f"--high-watermark={head}")
    return tidemark("check", "--offline", f"--backend={backend}", *offsets, *flags, "--format=json", expect=expect).json


def test_an_unknown_lag_is_estimated_from_the_position_in_the_log(tidemark):
    for backend, committed, floor, head, hours_left in [
        ("mssql_change_tracking", 100, 100, 5100, 0),
        ("mssql_change_tracking", 2600, 100, 5100, 24),
        ("mssql_cdc", "0000002b:00000000:0001", "0000002b:00000000:0001", "0000002c:00000000:0001", 0),
        ("oracle", 1250, 1000, 3000, 6),
        ("postgres", "0/4000", "0/1000", "0/5000", 36),
        ("mysql", "binlog.000004:900", "binlog.000004", "binlog.000007:800", 0),
        ("mysql", "binlog.000007:400", "binlog.000004", "binlog.000007:800", 42),
        ("mysql", f"{UUID}:1-20", f"{UUID}:1-20", f"{UUID}:1-100", 0),
        ("mysql", f"{UUID}:1-50", "", f"{UUID}:1-100", 24),
        ("mariadb", "0-1-80", "0-1-20", "0-1-100", 36),
    ]:
        verdict = check_offline(tidemark, backend, committed, floor, head, f"--retention-seconds={48 * HOUR}")
        expected = ("healthy" if hours_left >= 12 else "at_risk", hours_left * HOUR, None)
        assert (verdict["level"], verdict["timeToLossSeconds"], verdict["lagSeconds"]) == expected, committed
        assert "estimated" in verdict["message"]


def test_a_known_lag_is_not_estimated(tidemark):
    retention = f"--retention-seconds={48 * HOUR}"
    verdict = check_offline(tidemark, "mssql_change_tracking", 100, 100, 100, retention)
    assert (verdict["level"], verdict["timeToLossSeconds"], verdict["lagSeconds"]) == ("healthy", 48 * HOUR, 0)

    offset = {"file": "binlog.000007", "pos": 799, "ts_sec": int(time.time()) - 47 * HOUR}
    listed = {"offsets": [{"partition": {"server": "shop"}, "offset": offset}]}
    verdict = check_offline(tidemark, "mysql", listed, "binlog.000004", "binlog.000007:800", retention)
    assert (verdict["level"], verdict["lagSeconds"] // HOUR) == ("at_risk", 47)


def test_each_connectors_snapshot_offset_is_unknown(tidemark):
    initial_sync = {"sec": 1666277036, "ord": 2, "initsync": True}
    for backend, offset, window in [
        ("mongodb", initial_sync, MONGODB_WINDOW),
        ("mongodb", initial_sync | {"initsync": "true"}, MONGODB_WINDOW),
        ("mongodb", {"schema": None, "payload": initial_sync}, MONGODB_WINDOW),
        ("mongodb", {"_id": json.dumps(TOKEN), "copy": "true"}, MONGODB_WINDOW),
        ("postgres", {"lsn": 5, "snapshot": True, "last_snapshot_record": False}, ("0/1", "0/9")),
        ("mysql", {"file": "b.000001", "pos": 5, "snapshot": "BLOCKING"}, ("b.000001", "b.000001:9")),
        ("mssql_cdc", {"commit_lsn": "5", "snapshot": "INITIAL", "snapshot_completed": False}, (1, 9)),
        ("oracle", {"scn": "5", "snapshot": "true", "snapshot_completed": "false"}, (1, 9)),
    ]:
        verdict = check_offline(tidemark, backend, offset, *window, expect=2)
        assert (verdict["level"], verdict["reason"]) == ("unknown", "SnapshotUnfinished"), offset
    for offset in (initial_sync | {"initsync": False}, {"_id": json.dumps(TOKEN)}):
        assert check_offline(tidemark, "mongodb", offset, *MONGODB_WINDOW)["level"] == "healthy"
