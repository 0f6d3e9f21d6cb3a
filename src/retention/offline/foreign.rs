//! Another tool's offset, read for guard mode.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::offset::{Offset, Reading};
use super::{Backend, debezium, judge};
use crate::api::pod::Level;
use crate::error::{Error, Result};
use crate::model::Position;
use crate::retention::Limits;
use crate::source::guarded::{Ranks, Sighting};
use crate::state::Loss;

/// Fails for an offset from the middle of a snapshot.
pub fn require_streaming(offset: &str) -> Result<()> {
    debezium::unfinished_snapshot(&serde_json::from_str(offset).unwrap_or_default())
        .map_or(Ok(()), Err)
}

/// When the source committed the change that Debezium's offset is at.
pub fn time_of(offset: &str) -> Option<Timestamp> {
    let json: Value = serde_json::from_str(offset).ok()?;
    let json = debezium::unwrap_offset(&json);
    let field = |name: &str| json[name].as_i64().filter(|&it| it > 0);
    match field("ts_usec") {
        Some(micros) => Timestamp::from_microsecond(micros).ok(),
        None => Timestamp::from_second(field("ts_sec").or(field("sec"))?).ok(),
    }
}

pub fn age_of(offset: &str, now: Timestamp) -> Option<Duration> {
    Some(now.duration_since(time_of(offset)?).try_into().unwrap_or_default())
}

/// Never quotes the text: a query may have given a row's value.
fn unreadable(backend: Backend) -> Error {
    Error::refused(
        "BadOffset",
        "What the tool has stored is no offset of this source's log",
        format!("Check that spec.external leads to an offset like {}", backend.example()),
    )
}

fn read(backend: Backend, offset: &str) -> Result<Vec<Offset>> {
    let reading = Reading::of(backend, offset).ok_or_else(|| unreadable(backend))?;
    reading.doubt.map_or(Ok(reading.forms), Err)
}

/// As the source prints it, the best first: Debezium gives MySQL's GTIDs, then its file.
pub fn forms(backend: Backend, offset: &str) -> Result<Vec<String>> {
    Ok(read(backend, offset)?.into_iter().map(|form| form.text).collect())
}

/// Its order is PostgreSQL's LSN or MongoDB's cluster time.
pub fn position(backend: Backend, offset: &str) -> Result<Position> {
    let best = read(backend, offset)?.into_iter().next().ok_or_else(|| unreadable(backend))?;
    Ok(Position { order: best.order(), text: best.text, ..Position::default() })
}

/// All of a sighting that three offsets tell.
pub fn sight(backend: Backend, offset: &str, floor: &str, head: &str) -> Result<Sighting> {
    let verdict = judge(backend, offset, floor, head).map_err(|_| unreadable(backend))?;
    if verdict.level == Level::Unknown {
        return Err(Error::refused(&verdict.reason, verdict.message, verdict.next_step));
    }
    let committed = verdict.committed_offset.unwrap_or_default();
    let best = |text: &str| Reading::of(backend, text)?.forms.into_iter().next();
    let own = best(&committed);
    // Debezium's GTIDs leave out the transaction that it has read last, until the next one comes.
    let is_in_transaction = serde_json::from_str::<Value>(offset)
        .is_ok_and(|json| debezium::unwrap_offset(&json)["event"].is_u64());
    let is_reading_last = |text: &str| {
        is_in_transaction
            && own.as_ref().zip(best(text)).is_some_and(|(own, it)| own.is_one_short_of(&it))
    };
    let is_stale = verdict.reason == "OffsetBelowFloor" && is_reading_last(floor);
    let stalled = is_stale.then(|| {
        Error::refused(
            "OffsetStale",
            "The source has purged the transaction that the tool read last, and none after it. The tool can run on, but could not restart",
            "Turn its heartbeats on, or write to one of its tables, so that its offset moves",
        )
    });
    let is_short = own.as_ref().zip(best(head)).is_some_and(|(own, head)| !own.reaches(&head, 0));
    // A server that has purged nothing prints an empty GTID set.
    let floor_offset = best(floor).or_else(|| Reading::empty_set().forms.pop());
    let window = floor_offset.zip(best(head));
    let backlog_fraction = (own.as_ref().zip(window.as_ref()))
        .map(|(own, (floor, head))| own.compute_backlog_fraction(floor, head));
    let ranks = own.as_ref().zip(window.as_ref()).map(|(own, (floor, _))| {
        let (unit, committed) = own.get_rank();
        // A capture instance's floor is its first change, so the LSN before it lacks nothing.
        let slack = i128::from(backend == Backend::MssqlCdc);
        Ranks { unit, committed, floor: floor.get_rank().1 - slack }
    });
    Ok(Sighting {
        backlog_fraction,
        ranks,
        is_behind: is_short && !is_reading_last(head),
        loss: (verdict.level == Level::GapDetected && !is_stale)
            .then(|| Loss::new(&verdict.reason, verdict.message)),
        limits: Limits { stalled, ..Limits::default() },
        lag: verdict.lag_seconds.map(Duration::from_secs),
        committed: Some(committed),
        floor: verdict.min_available_offset,
        head: verdict.high_watermark,
        ..Sighting::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debezium_is_one_transaction_short_of_what_it_has_read() {
        let set = |last: u32| format!("a5de2f80-099e-11f2-af34-02fc00000001:1-{last}");
        let seen = |rest: &str, floor, head| {
            let offset =
                format!(r#"{{"file":"binlog.000001","pos":10946,"gtids":"{}"{rest}}}"#, set(4));
            let it = sight(Backend::Mysql, &offset, &set(floor), &set(head)).unwrap();
            (it.is_behind, it.limits.stalled.is_some(), it.loss.is_some())
        };
        let reading = r#","row":1,"server_id":1,"event":2"#;
        assert_eq!(seen(reading, 2, 5), (false, false, false));
        assert_eq!(seen(reading, 5, 6), (true, true, false));
        assert_eq!(seen(reading, 6, 6), (true, false, true));
        assert_eq!(seen("", 5, 5), (true, false, true));
    }

    #[test]
    fn a_cluster_time_has_the_order_of_its_source() {
        let order = position(Backend::Mongodb, r#"{"sec":7,"ord":2}"#).unwrap().order;
        assert_eq!(order, 7 << 32 | 2);
    }
}
