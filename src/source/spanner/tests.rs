use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::rules::{Catalog, ChangeStream, Read, judge};
use crate::error::Result;
use crate::source::guarded::{Notes, Sighting};

fn ago(minutes: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) - SignedDuration::from_mins(minutes)
}

fn catalog(change: impl FnOnce(&mut ChangeStream)) -> Catalog {
    let mut stream =
        ChangeStream { tables: [("Orders".into(), None)].into(), ..Default::default() };
    change(&mut stream);
    Catalog {
        database: "shop".into(),
        created: ago(1_000_000),
        version_retention: "1h".into(),
        earliest_version: Some(ago(60)),
        now: ago(0),
        is_filtered: false,
        stream_name: "Changes".into(),
        stream: Some(stream),
        tables: vec!["orders".into()],
    }
}

fn with_option(name: &str, value: &str) -> Catalog {
    catalog(|stream| stream.options = [(name.into(), value.into())].into())
}

fn with_columns(names: &[&str]) -> Catalog {
    let columns = names.iter().map(|&name| name.to_owned()).collect();
    catalog(|stream| stream.tables = [("Orders".into(), Some(columns))].into())
}

/// With a server whose records start at `floor`.
fn look(catalog: &Catalog, offset: Timestamp, floor: Timestamp, notes: &Notes) -> Result<Sighting> {
    let is_kept = catalog.start_of_read(offset, notes) >= floor;
    let read = if is_kept { Read::Accepted } else { Read::TooOld(Some(floor)) };
    judge(catalog, offset, catalog.stream.as_ref().map(|_| read), notes)
}

fn outcome(sighting: Result<Sighting>) -> String {
    sighting.map_or("unknown".into(), |it| it.loss.map_or("fine".into(), |loss| loss.reason))
}

fn after(first: &Catalog, then: &Catalog) -> String {
    let notes = look(first, ago(9), ago(1440), &Notes::new()).unwrap().notes;
    outcome(look(then, ago(1), ago(1440), &notes))
}

#[test]
fn the_emulators_cases() {
    let at =
        |offset, floor| outcome(look(&catalog(|_| ()), ago(offset), ago(floor), &Notes::new()));
    assert_eq!(at(48 * 60, 1440), "OffsetBelowFloor");
    assert_eq!(at(1440, 1440), "fine");
    assert_eq!(at(10, 0), "ChangeStreamRecreated");
    assert_eq!(at(-11, 1440), "OffsetAheadOfSource");
    assert_eq!(at(-1, 1440), "fine");
}

#[test]
fn only_one_refusal_proves_a_gap() {
    let past = "Specified start_timestamp is too far in the past. Please specify a start_timestamp within the earliest read timestamp: 2027-01-15T00:00:00-08:00. Received start_timestamp: 2020-01-01T00:00:00Z.";
    assert_eq!(Read::of_refusal("OUT_OF_RANGE", past), Some(Read::TooOld(Some(ago(0)))));
    assert_eq!(Read::of_refusal("OUT_OF_RANGE", &past[..50]), Some(Read::TooOld(None)));
    assert_eq!(Read::of_refusal("OUT_OF_RANGE", &past.replace("past", "future")), None);
    assert_eq!(Read::of_refusal("PERMISSION_DENIED", past), None);
}

#[test]
fn an_unset_retention_is_a_day_until_a_read_shows_more() {
    let hours = |catalog: &Catalog, lag: i64| {
        let limits = look(catalog, ago(lag * 60), ago(7 * 1440), &Notes::new()).unwrap().limits;
        limits.period.unwrap().as_secs() / 3600
    };
    assert_eq!((hours(&catalog(|_| ()), 1), hours(&catalog(|_| ()), 30)), (24, 168));
    assert_eq!(hours(&with_option("retention_period", "36h"), 1), 36);
    assert_eq!(hours(&with_option("retention_period", "7d"), 1), 168);
}

#[test]
fn a_stream_with_mutable_key_ranges_has_another_read_function() {
    let function =
        |mode| with_option("partition_mode", mode).stream.unwrap().postgres_read_function();
    assert_eq!(
        ["IMMUTABLE_KEY_RANGE", "MUTABLE_KEY_RANGE"].map(function),
        ["read_json_", "read_proto_bytes_"]
    );
}

#[test]
fn the_version_window_warns_and_is_no_gap() {
    let seen = |lag| look(&catalog(|_| ()), ago(lag), ago(1440), &Notes::new()).unwrap();
    assert_eq!(seen(60).limits.warnings, []);
    assert_eq!(
        (&*seen(61).limits.warnings[0].reason, seen(61).loss),
        ("VersionWindowPassed", None)
    );
}

#[test]
fn narrowing_is_a_gap_and_widening_is_not() {
    let (whole, filtered) = (catalog(|_| ()), with_option("exclude_delete", "TRUE"));
    let other_table = catalog(|stream| stream.tables = [("Other".into(), None)].into());
    let [keys, one, two] = [&[][..], &["a"], &["a", "b"]].map(with_columns);
    let everything = catalog(|stream| stream.watches_all = true);
    for (wide, narrow) in
        [(&whole, &filtered), (&whole, &two), (&two, &one), (&one, &keys), (&everything, &one)]
    {
        assert_eq!(after(wide, narrow), "ChangeStreamNarrowed");
        assert_eq!([after(narrow, wide), after(narrow, narrow)], ["fine"; 2]);
    }
    assert_eq!(after(&whole, &other_table), "ChangeStreamNarrowed");
    assert_eq!(after(&whole, &catalog(|stream| stream.tables.clear())), "ChangeStreamSuspended");
}

#[test]
fn long_column_lists_are_compared_by_a_summary() {
    let with_range = |range: std::ops::Range<u32>| {
        let names = Vec::from_iter(range.map(|number| number.to_string()));
        with_columns(&Vec::from_iter(names.iter().map(String::as_str)))
    };
    let wide = with_range(0..500);
    let notes = look(&wide, ago(1), ago(1440), &Notes::new()).unwrap().notes;
    assert!(format!("{notes:?}").len() < 250);
    assert_eq!(after(&wide, &with_range(0..499)), "ChangeStreamNarrowed");
    for (range, is_unverified) in [(0..500, false), (1..501, true)] {
        let seen = look(&with_range(range), ago(1), ago(1440), &notes).unwrap();
        assert_eq!((seen.loss, seen.unverified.is_some()), (None, is_unverified));
    }
}

#[test]
fn what_a_role_may_hide_or_was_never_seen_is_not_gone() {
    let whole = catalog(|_| ());
    let missing = Catalog { stream: None, ..whole.clone() };
    assert_eq!(after(&whole, &missing), "ChangeStreamMissing");
    assert_eq!(outcome(look(&missing, ago(1), ago(1440), &Notes::new())), "unknown");
    assert_eq!(after(&whole, &Catalog { is_filtered: true, ..missing }), "unknown");
}

#[test]
fn a_gap_is_found_just_when_records_that_the_tool_needed_are_gone() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..3000 {
        let retention = random.i64(1..=72) * 60;
        let catalog = with_option("retention_period", &format!("{retention}m"));
        let (made, earlier) = (random.i64(0..6000), random.i64(0..6000));
        let offset = random.i64(0..=earlier);
        let notes = look(&catalog, ago(earlier), ago(9999), &Notes::new()).unwrap().notes;
        let seen = look(&catalog, ago(offset), ago(made.min(retention)), &notes).unwrap();
        let was_passed_over = earlier > made && earlier + 5 < retention;
        let is_lost = offset > made.min(retention) || was_passed_over;
        assert_eq!(seen.loss.is_some(), is_lost, "{retention} {made} {earlier} {offset}");
        assert_eq!(seen.lag, Some(Duration::from_mins(offset as u64)));
    }
}
