use super::Backend::*;
use super::*;

const FINE: &str = "HistoryRetained";
const BELOW: &str = "OffsetBelowFloor";
const AHEAD: &str = "OffsetAheadOfSource";
const UNKNOWN: &str = "OffsetUnknown";
const BAD: &str = "BadOffset";

/// Each case is a committed offset and the reason that it gets between `floor` and `head`.
fn assert_reasons(backend: Backend, floor: &str, head: &str, cases: &[(&str, &str)]) {
    for (committed, due) in cases {
        let verdict = judge(backend, committed, floor, head);
        assert_eq!(verdict.map_or_else(|it| it.reason, |it| it.reason), *due, "{committed}");
    }
}

#[test]
fn change_tracking_needs_the_floor_itself() {
    let cases = [("99", BELOW), ("100", FINE), ("150", FINE), ("151", AHEAD), ("-1", BAD)];
    assert_reasons(MssqlChangeTracking, "100", "150", &cases);
    assert_reasons(MssqlChangeTracking, "NULL", "150", &[("99", UNKNOWN)]);
}

#[test]
fn cdc_allows_one_step_unless_the_offset_may_lie_in_a_transaction() {
    let cases = [
        ("0x0000002B00005DFB0047", BELOW),
        ("0000002b:00005dfb:0048", FINE),
        ("43000002405900071", BELOW),
        ("43000002405900072", FINE),
        ("0000002c000000000002", AHEAD),
        (r#"{"commit_lsn":"0000002b:00005dfb:0048","change_lsn":null}"#, BELOW),
        (r#"{"event_serial_no":1,"commit_lsn":"0000002b:00005dfb:0049"}"#, FINE),
        (r#"{"commit_lsn":"NULL"}"#, UNKNOWN),
        (r#"{"lsn":5}"#, BAD),
        ("43000002405999999", BAD),
    ];
    assert_reasons(MssqlCdc, "0x0000002B00005DFB0049", "0x0000002C000000000001", &cases);
}

#[test]
fn debezium_offsets_come_bare_or_from_kafka_connect() {
    let listed = r#"{"offsets":[{"partition":{"server":"a"},"offset":{"lsn":27485360}}]}"#;
    let cases = [
        (listed, FINE),
        (r#"{"lsn":27485360,"lsn_commit":27485359}"#, BELOW),
        (r#"{"lsn":1,"snapshot":"INITIAL","snapshot_completed":false}"#, "SnapshotUnfinished"),
        (r#"{"lsn":1,"snapshot":true,"last_snapshot_record":true}"#, BELOW),
        (r#"{"offsets":[]}"#, UNKNOWN),
        (r#"{"offsets":[{},{}]}"#, "SeveralOffsets"),
        ("{lsn", BAD),
    ];
    assert_reasons(Postgres, "0/1A364B0", "1/0", &cases);
    let verdict = judge(Postgres, listed, "0/1", "1/0").unwrap();
    assert_eq!(verdict.committed_offset.unwrap(), "0/1A364B0");
}

#[test]
fn binary_logs_compare_by_their_numbers() {
    let cases = [
        ("mysql-bin.999998:900", BELOW),
        ("mysql-bin.999999 4", FINE),
        (r#"{"file":"mysql-bin.1000000","pos":500,"gtids":"0-1-5"}"#, FINE),
        ("mysql-bin.1000000:501", AHEAD),
        ("other-bin.999999:4", BAD),
    ];
    assert_reasons(Mysql, "/var/lib/mysql/mysql-bin.999999", "mysql-bin.1000000:500", &cases);
}

#[test]
fn gtids_compare_as_sets() {
    let u = "3E11FA47-71CA-11E1-9E33-C80AA9429562";
    let [purged, executed] = ["1-20", "1-110:nightly:1-3"].map(|ranges| format!("{u}:{ranges}"));
    for (ranges, due) in [
        ("1-10:100-110", BELOW),
        ("11-20:1-10", FINE),
        ("1-20:nightly:3", FINE),
        ("1-20:nightly:4", AHEAD),
        ("1-111", AHEAD),
        ("9-1", BAD),
    ] {
        let committed = format!("{}:{ranges}", u.to_lowercase());
        assert_reasons(Mysql, &purged, &executed, &[(&committed, due)]);
    }
    assert_reasons(Mysql, "", &executed, &[(&format!("{u}:1"), FINE)]);
    let domains = [("0-2-50,1-1-7", FINE), ("0-1-49,1-1-7", BELOW), ("0-1-60", BELOW)];
    assert_reasons(Mysql, "0-1-50,1-1-5", "0-2-90,\\n1-1-7", &domains);
}

#[test]
fn a_resume_token_holds_its_cluster_time() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let data = "8263515EAC000000022B0429296E1404";
    let document = BASE64_STANDARD.encode(format!("1\0\0\0\x02_data\0!\0\0\0{data}\0\0"));
    let stored = format!(r#"{{"sec":0,"ord":-1,"resume_token":"{document}"}}"#);
    let head = r#"{"$timestamp":{"t":1666280000,"i":1}}"#;
    let cases = [
        (data, FINE),
        (&stored, FINE),
        (r#"{"sec":1666277036,"ord":1}"#, BELOW),
        (r#"{"sec":0,"ord":-1}"#, UNKNOWN),
        ("Timestamp(1666280000, 2)", AHEAD),
    ];
    assert_reasons(Mongodb, "Timestamp({ t: 1666277036, i: 2 })", head, &cases);
    assert_reasons(Mongodb, "1666277036:3", head, &[(&stored, BELOW)]);
}

#[test]
fn oracle_restarts_at_its_oldest_open_transaction() {
    let cases = [
        (r#"{"scn":"150","commit_scn":"90:1:5af87ce941a2"}"#, FINE),
        (r#"{"scn":"150","snapshot_pending_tx":"0a00:120,0b00:99"}"#, BELOW),
        ("0x0000.00000064", FINE),
        (r#"{"lcr_position":"00ff"}"#, BAD),
    ];
    assert_reasons(Oracle, "100", "200", &cases);
}

#[test]
fn times_need_a_zone_and_only_spanner_takes_the_floor_itself() {
    let (floor, head) = ("2021-03-19T17:06:59Z", "2021-03-20 00:00:00+00");
    assert_reasons(Spanner, floor, head, &[(floor, FINE), ("2021-03-19T17:06:58.999Z", BELOW)]);
    let cases = [
        ("1616173619.000000000 1500", BELOW),
        ("1616173619001000000", FINE),
        ("2021-03-19 10:06:59.557 -0700", FINE),
        ("2021-03-19 18:00:00", BAD),
    ];
    assert_reasons(Snowflake, floor, head, &cases);
}

#[test]
fn time_to_loss_is_the_retention_less_the_lag() {
    let ahead = |backend, offsets, lag| {
        let outlook =
            Outlook { retention: Some(Duration::from_hours(24)), lag, ..Outlook::default() };
        let verdict = judge_ahead(backend, offsets, &outlook).unwrap();
        (verdict.level, verdict.time_to_loss_seconds.unwrap() / 3600)
    };
    let versions = ["120", "100", "150"];
    let times = ["2027-01-01T01:00:00Z", "2027-01-01T00:00:00Z", "2027-01-01T14:00:00Z"];
    assert_eq!(ahead(MssqlChangeTracking, versions, None), (Level::AtRisk, 9));
    assert_eq!(ahead(MssqlChangeTracking, ["150", "100", "150"], None), (Level::Healthy, 24));
    let lag = Some(Duration::from_hours(30));
    assert_eq!(ahead(MssqlChangeTracking, versions, lag), (Level::AtRisk, 0));
    assert_eq!(ahead(Spanner, times, None), (Level::AtRisk, 11));
}
