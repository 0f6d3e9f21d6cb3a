use std::time::Duration;

use jiff::Timestamp;

use super::forecast::forecast;
use super::offline::{self, Backend};
use super::*;
use crate::api::pod::Level;
use crate::config::Budget;
use crate::model::{Kind, sample};
use crate::state::{Phase, State, TableState};

const HOUR: Duration = Duration::from_hours(1);

fn at(order: u128) -> Position {
    Position { order, text: order.to_string(), ..Position::default() }
}

/// Tables `a` and `b` at 20 and 30, in a log from 10 to 40.
fn healthy() -> Evidence {
    let (mut state, table) = (State::new("one".to_owned()), sample::table(&[("id", Kind::Int32)]));
    state.id = "sink".to_owned();
    for (name, order) in [("a", 20), ("b", 30)] {
        let new = TableState::new(&table, format!("{name}2"));
        let known = TableState { phase: Phase::Streaming, position: Some(at(order)), ..new };
        state.tables.insert(name.to_owned(), known);
    }
    let found = |name: &String| TableHistory {
        name: name.clone(),
        lineage: Some(table.shape.lineage.clone()),
    };
    Evidence {
        history: History {
            identity: "one".to_owned(),
            keeper: "slot".to_owned(),
            floor: Floor::At(at(10), "SlotAhead"),
            tables: state.tables.keys().map(found).collect(),
            limits: Limits::default(),
        },
        state: Some(state),
        head: Head { position: at(40), bytes_written: None, forked: None },
        occupied: Default::default(),
        vanished: Default::default(),
        held: Default::default(),
    }
}

fn table<'a>(evidence: &'a mut Evidence, name: &str) -> &'a mut TableState {
    evidence.state.as_mut().unwrap().tables.get_mut(name).unwrap()
}

fn gap(change: impl FnOnce(&mut Evidence)) -> Option<Gap> {
    let mut evidence = healthy();
    change(&mut evidence);
    find_gap(&evidence)
}

/// The reason, the tables, and whether the slot is replaced.
fn found(change: impl FnOnce(&mut Evidence)) -> String {
    let Gap { info, tables, replaces_keeper, .. } = gap(change).unwrap();
    let keeper = if replaces_keeper { ", new slot" } else { "" };
    format!("{}: {}{keeper}", info.reason, tables.into_keys().collect::<String>())
}

fn measured(lag: Duration, rate: f64) -> Measured {
    Measured { lag, peak_bytes_per_second: Some(rate), was_at_risk: false }
}

fn loss(reason: &str) -> Loss {
    Loss::new(reason, "Seen")
}

#[test]
fn history_may_begin_and_end_at_the_offset() {
    assert_eq!(gap(|it| it.history.floor = Floor::At(at(20), "SlotAhead")), None);
    assert_eq!(gap(|it| it.head.position = at(20)), None);
}

#[test]
fn a_broken_log_is_a_gap_in_every_table() {
    let floor = |floor| found(|it| it.history.floor = floor);
    assert_eq!(floor(Floor::At(at(21), "SlotAhead")), "SlotAhead: ab, new slot");
    assert_eq!(floor(Floor::Lost(loss("SlotLost"))), "SlotLost: ab, new slot");
    assert_eq!(floor(Floor::Absent(loss("SlotMissing"))), "SlotMissing: ab, new slot");
    assert_eq!(found(|it| it.head.position = at(19)), "OffsetAheadOfSource: ab, new slot");
    assert_eq!(found(|it| it.head.forked = Some(loss("Forked"))), "Forked: ab, new slot");
    assert_eq!(found(|it| it.history.identity.push('2')), "SourceChanged: ab, new slot");
}

#[test]
fn what_the_log_does_not_carry_is_a_gap_in_that_table() {
    assert_eq!(found(|it| it.history.tables[1].lineage = None), "TableMissing: b");
    assert_eq!(found(|it| table(it, "a").shape.lineage.id.push('2')), "TableReplaced: a");
    assert_eq!(found(|it| it.vanished.extend(["b2".to_owned()])), "TargetMissing: b");
    assert_eq!(found(|it| table(it, "b").mark_stale(loss("Recorded"))), "Recorded: b");
    let part = || ["7".to_owned()];
    assert_eq!(
        found(|it| table(it, "a").shape.lineage.parts.extend(part())),
        "PartitionRemoved: a"
    );
    assert_eq!(gap(|it| it.history.tables[0].lineage.as_mut().unwrap().parts.extend(part())), None);
}

#[test]
fn a_held_table_is_no_gap_and_holds_no_log() {
    let hold = |it: &mut Evidence| {
        it.held.insert("a".to_owned());
        table(it, "a").mark_stale(loss(HELD));
        it.history.floor = Floor::At(at(30), "SlotAhead");
    };
    assert_eq!(gap(hold), None);
}

#[test]
fn only_an_empty_target_is_a_fresh_start() {
    let mut evidence = Evidence { state: None, ..healthy() };
    evidence.history.floor = Floor::Absent(loss("SlotMissing"));
    let verdict = judge(&evidence, measured(HOUR, 0.0), &Budget::default());
    assert_eq!((verdict.level, &*verdict.reason), (Level::Unknown, "NotStarted"));
    evidence.occupied.insert("b".to_owned());
    assert_eq!(found(|it| *it = evidence), "TargetNotEmpty: ab");
}

#[test]
fn a_gap_keeps_its_id_until_a_repair_begins() {
    let id = |order, generation| {
        let change = |it: &mut Evidence| {
            it.history.floor = Floor::Lost(loss("SlotLost"));
            (table(it, "a").position, table(it, "a").generation) = (Some(at(order)), generation);
        };
        gap(change).unwrap().info.id
    };
    assert_eq!(id(20, 1), id(25, 1));
    assert_ne!(id(20, 1), id(20, 2));
}

#[test]
fn a_stream_is_at_risk_below_its_budget() {
    let mut evidence = healthy();
    evidence.history.limits.period = Some(13 * HOUR);
    let verdict = |evidence: &Evidence, lag| {
        let verdict = judge(evidence, measured(lag, 0.0), &Budget::default());
        (verdict.level, verdict.time_to_loss_seconds.map(|seconds| seconds / 3600))
    };
    assert_eq!(verdict(&healthy(), HOUR), (Level::Healthy, None));
    assert_eq!(verdict(&evidence, HOUR), (Level::Healthy, Some(12)));
    assert_eq!(verdict(&evidence, 2 * HOUR), (Level::AtRisk, Some(11)));
    assert_eq!(verdict(&evidence, 99 * HOUR), (Level::AtRisk, Some(0)), "a forecast is no proof");
}

#[test]
fn the_nearest_limit_gives_the_time_to_loss() {
    let left = |limits: &Limits, lag, rate| {
        forecast(limits, &measured(lag, rate), &Budget::default()).time_to_loss_seconds
    };
    let limits = Limits { bytes_left: Some(7200), period: Some(3 * HOUR), ..Limits::default() };
    assert_eq!(left(&limits, Duration::ZERO, 2.0), Some(3600));
    assert_eq!(left(&limits, Duration::ZERO, 0.0), Some(7200));
    assert_eq!(left(&limits, 2 * HOUR, 0.0), Some(3600));
    assert_eq!(
        left(&Limits { idle_left: Some(HOUR / 2), ..limits }, Duration::ZERO, 2.0),
        Some(1800)
    );
}

#[test]
fn at_risk_names_the_term_that_fails_and_a_setting_that_cures_it() {
    for (period, lag, term) in [
        (7, 0, "longestOutage"),
        (9, 0, "catchUp"),
        (11, 0, "safetyMargin"),
        (13, 6, "lag"),
        (11, 4, "longestOutage"),
    ] {
        let limits = Limits { period: Some(period * HOUR), time_fix: "{}", ..Limits::default() };
        let measured = Measured { was_at_risk: true, ..measured(lag * HOUR, 0.0) };
        let terms = forecast(&limits, &measured, &Budget::default()).budget.unwrap();
        assert_eq!(terms.failing_term, Some(term));
        let period = Some(Duration::from_mins(terms.fixes[0].parse().unwrap()));
        assert_eq!(
            forecast(&Limits { period, ..limits }, &measured, &Budget::default()).level,
            Level::Healthy
        );
    }
}

#[test]
fn a_level_near_its_edge_stays_as_it_was() {
    let level = |limits: &Limits, was_at_risk| {
        forecast(limits, &Measured { was_at_risk, ..measured(HOUR, 1.0) }, &Budget::default()).level
    };
    let by_time =
        |hours: f64| Limits { bytes_left: Some((hours * 3600.0) as u64), ..Limits::default() };
    let by_room = |gibibytes: f64| Limits {
        retained_bytes: Some((gibibytes * 1024.0) as u64 * (1 << 20)),
        ..Limits::default()
    };
    for (near, clear, past) in
        [(by_time(12.5), by_time(13.5), by_time(11.9)), (by_room(9.5), by_room(8.5), by_room(10.0))]
    {
        assert_eq!([level(&near, false), level(&near, true)], [Level::Healthy, Level::AtRisk]);
        assert_eq!([level(&clear, true), level(&past, false)], [Level::Healthy, Level::AtRisk]);
    }
}

fn sample(source: &str, hours: u32, head: u64, committed: u64) -> Sample {
    Sample {
        counted_by: String::new(),
        source: source.to_owned(),
        at: Timestamp::UNIX_EPOCH + hours * HOUR,
        bytes_written: Some(head),
        head: head.into(),
        committed: Some(committed.into()),
        lag: HOUR,
    }
}

#[test]
fn a_peak_write_rate_lasts_a_day_on_one_source() {
    let mut burst = Samples::default();
    burst.add(sample("one", 0, 0, 0));
    burst.add(sample("one", 1, 36_000, 0));
    let peak = |source, bytes, hours| {
        let mut samples: Samples =
            serde_json::from_str(&serde_json::to_string(&burst).unwrap()).unwrap();
        samples.add(sample(source, hours, bytes, 0));
        samples.peak_bytes_per_second()
    };
    assert_eq!(peak("one", 36_000, 24), Some(10.0));
    assert_eq!(peak("one", 36_000 + 30 * 3600, 31), Some(1.0));
    assert_eq!(peak("one", 0, 2), Some(10.0), "a restore turns the counter back");
    assert_eq!(peak("two", 1 << 40, 2), None);
}

#[test]
fn one_short_burst_is_no_peak_and_two_are() {
    let mut samples = Samples::default();
    let mut peak = |seconds: u64, bytes| {
        samples.add(Sample {
            at: Timestamp::UNIX_EPOCH + Duration::from_secs(seconds),
            ..sample("one", 0, bytes, 0)
        });
        samples.peak_bytes_per_second()
    };
    assert_eq!([peak(0, 0), peak(2, 6), peak(302, 3006)], [None, Some(3.0), Some(10.0)]);
    assert_eq!([peak(304, 5006), peak(306, 6006)], [Some(10.0), Some(500.0)]);
}

#[test]
fn a_backlog_is_gone_when_the_stream_has_outrun_the_source() {
    let backlog = |head, committed, lag| {
        let mut samples = Samples::default();
        samples.add(sample("one", 0, 100, 10));
        samples
            .add(Sample { lag, ..sample("one", 1, head, committed) })
            .map(|it| (it.trend, it.gone_in_seconds))
    };
    assert_eq!(backlog(110, 50, HOUR), Some((Trend::Shrinking, Some(7200))));
    assert_eq!(backlog(100, 10, HOUR), Some((Trend::Steady, None)));
    assert_eq!(backlog(200, 50, HOUR), Some((Trend::Growing, None)));
    assert_eq!(backlog(110, 105, HOUR), Some((Trend::CaughtUp, None)));
    assert_eq!(backlog(200, 10, Duration::from_secs(3)), Some((Trend::CaughtUp, None)));
}

#[test]
fn offline_offsets_are_read_as_their_database_means_them() {
    use Backend::*;
    let lsn = ["0x00000000000000000000", "0x0000002B00005DFB0049", "0000002B:00005DFB:004A"];
    for (backend, [committed, floor, head], level) in [
        (Postgres, ["1/0", "0/FFFFFFFF", "4294967296"], Level::Healthy),
        (Postgres, ["0/9", "0/A", "0/10"], Level::GapDetected),
        (Postgres, ["0/9", "NULL", "0/10"], Level::Unknown),
        (MssqlChangeTracking, ["0", "0", "9"], Level::Healthy),
        (MssqlChangeTracking, ["10", "0", "9"], Level::GapDetected),
        (MssqlCdc, [lsn[1], lsn[2], lsn[2]], Level::Healthy),
        (MssqlCdc, [lsn[1], lsn[0], lsn[2]], Level::Unknown),
    ] {
        let verdict = offline::judge(backend, committed, floor, head).unwrap();
        assert_eq!(verdict.level, level, "{committed}, {floor}, {head}");
    }
    assert_eq!(offline::judge(MssqlCdc, "0x2B", "", "").unwrap_err().reason, "BadOffset");
}
