//! Whether Snowflake still has a table's changes since an offset. Pure: no I/O and no clock.
//!
//! A saved timestamp lasts as long as Time Travel does. The extension beyond that belongs to a stream,
//! and reaches back only to that stream's own offset.

use std::time::Duration;

use jiff::Timestamp;

use crate::error::{Error, Result};
use crate::names::fingerprint;
use crate::retention::Limits;
use crate::source::guarded::{Notes, Ranks, Sighting};
use crate::source::timed::{ahead_of_source, between};
use crate::state::Loss;

#[derive(Debug, Clone)]
pub struct Table {
    /// With its database and schema.
    pub name: String,
    /// None: the role sees no such table.
    pub live: Option<Live>,
    /// When a table of this name was last dropped.
    pub dropped: Option<Timestamp>,
    /// The stream that the manifest names for it.
    pub stream_name: Option<String>,
    /// None: the role sees no such stream on this table.
    pub stream: Option<Stream>,
    /// None: not asked, for want of a warehouse or of a saved timestamp.
    pub changes: Option<Changes>,
}

#[derive(Debug, Clone, Copy)]
pub struct Live {
    pub created: Timestamp,
    pub retention_days: u16,
    pub tracks_changes: bool,
}

#[derive(Debug, Clone)]
pub struct Stream {
    pub created: Timestamp,
    pub is_stale: bool,
    pub stale_after: Option<Timestamp>,
    /// The last version of the table at or before the stream's offset. None: stale, or not told.
    pub version: Option<Timestamp>,
}

/// The answer to a query for the changes since the saved timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changes {
    None,
    Some,
    BeyondTimeTravel,
    NotTracked,
}

impl Changes {
    /// None: the error proves nothing, as 002003, "does not exist or not authorized".
    pub fn of_error(code: &str) -> Option<Self> {
        match code {
            "000707" => Some(Self::BeyondTimeTravel),
            "091930" => Some(Self::NotTracked),
            _ => None,
        }
    }
}

enum Outlook {
    Until(Timestamp),
    Lost(Loss),
}

fn lost(reason: &str, message: String) -> Result<Outlook> {
    Ok(Outlook::Lost(Loss::new(reason, message)))
}

pub fn not_visible(name: &str) -> Error {
    Error::refused(
        "ObjectNotVisible",
        format!("The role sees no {name}, which may be hidden, renamed or gone"),
        "Check the name, and grant USAGE on its database and schema and SELECT on it",
    )
}

pub fn no_stream(table: &str) -> Error {
    let message = format!("Table {table} has no saved timestamp and no stream");
    Error::refused("OffsetUnknown", message, "Name its stream in spec.source.snowflake.streams")
}

impl Live {
    fn retention(&self) -> Duration {
        Duration::from_hours(24 * u64::from(self.retention_days))
    }
}

impl Stream {
    fn fresh_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.stale_after.filter(|&end| !self.is_stale && end >= now)
    }
}

impl Table {
    /// Fails if the manifest names a stream that is not to be seen.
    pub fn named_stream(&self) -> Result<Option<(&str, &Stream)>> {
        let Some(name) = &self.stream_name else { return Ok(None) };
        let hidden = || not_visible(&format!("stream {name} on {}", self.name));
        Ok(Some((name, self.stream.as_ref().ok_or_else(hidden)?)))
    }

    /// `changed_after` is the time of the last look, if some object is not the one that it saw.
    fn outlook(
        &self,
        saved: Option<Timestamp>,
        now: Timestamp,
        changed_after: Option<Timestamp>,
    ) -> Result<Outlook> {
        let name = &self.name;
        let is_new = |time: Timestamp| changed_after.is_some_and(|seen| time > seen);
        let Some(live) = self.live else {
            return match self.dropped.is_some_and(is_new) {
                true => lost("TableMissing", format!("Table {name} was dropped")),
                false => Err(not_visible(&format!("table {name}"))),
            };
        };
        if is_new(live.created) {
            return lost(
                "TableReplaced",
                format!("Table {name} was replaced, and its history too"),
            );
        }
        match saved {
            Some(saved) => self.outlook_from(saved, live, now),
            None => self.outlook_of_stream(now, is_new),
        }
    }

    fn outlook_from(&self, saved: Timestamp, live: Live, now: Timestamp) -> Result<Outlook> {
        let name = &self.name;
        if saved <= live.created {
            let message = format!("Table {name} was created or replaced after the offset {saved}");
            return lost("TableReplaced", message);
        }
        if !live.tracks_changes || self.changes == Some(Changes::NotTracked) {
            let message = format!("Change tracking on {name} is off, or was off after {saved}");
            return lost("ChangeTrackingOff", message);
        }
        // A stream that is out of sight may still hold the time, unless the server has said otherwise.
        let stream = match self.changes {
            Some(Changes::BeyondTimeTravel) => None,
            _ => self.named_stream()?.map(|(_, stream)| stream),
        };
        let held = stream.filter(|it| it.version.is_some_and(|from| from <= saved));
        let travels_until = saved.checked_add(live.retention()).unwrap_or(Timestamp::MAX);
        let end = held.and_then(|it| it.fresh_until(now)).unwrap_or(saved).max(travels_until);
        // Where the server was asked, its word counts for more than the settings do.
        if self.changes.map_or(end < now, |answer| answer == Changes::BeyondTimeTravel) {
            let message = format!("Time Travel on {name} no longer reaches back to {saved}");
            return lost("TimeTravelExpired", message);
        }
        Ok(Outlook::Until(end))
    }

    fn outlook_of_stream(
        &self,
        now: Timestamp,
        is_new: impl Fn(Timestamp) -> bool,
    ) -> Result<Outlook> {
        let (name, stream) = self.named_stream()?.ok_or_else(|| no_stream(&self.name))?;
        if is_new(stream.created) {
            return lost(
                "StreamRecreated",
                format!("Stream {name} was made again, at a new offset"),
            );
        }
        match stream.fresh_until(now) {
            Some(end) => Ok(Outlook::Until(end)),
            None if stream.is_stale || stream.stale_after.is_some() => {
                lost("StreamStale", format!("Stream {name} is stale, and cannot be trusted"))
            }
            None => Err(not_visible(&format!("stale_after of stream {name}"))),
        }
    }
}

/// As small for a thousand tables as for one.
fn notes_on(tables: &[Table], with_streams: bool, now: Timestamp) -> Notes {
    let (mut names, mut created) = (String::new(), String::new());
    for table in tables {
        let stream = table.stream.as_ref().filter(|_| with_streams);
        let stream_name = table.stream_name.as_ref().filter(|_| with_streams);
        names += &format!("{:?}", (&table.name, stream_name));
        created += &format!("{:?}", (table.live.map(|it| it.created), stream.map(|it| it.created)));
    }
    let notes = [
        ("names", fingerprint(&names)),
        ("created", fingerprint(&created)),
        ("seen", now.to_string()),
    ];
    notes.map(|(key, note)| (key.to_owned(), note)).into()
}

/// With no `saved` timestamp, each table's stream is its offset.
pub fn judge(
    account: &str,
    tables: &[Table],
    saved: Option<Timestamp>,
    now: Timestamp,
    notes: &Notes,
) -> Result<Sighting> {
    let next_notes = notes_on(tables, saved.is_none(), now);
    let agrees = |key| notes.get(key) == next_notes.get(key);
    let last_look = notes.get("seen").and_then(|time| time.parse().ok());
    let changed_after = last_look.filter(|_| agrees("names") && !agrees("created"));
    let (mut loss, mut doubt, mut ends) =
        (saved.and_then(|it| ahead_of_source(it, now)), None, vec![]);
    for table in tables {
        match table.outlook(saved, now, changed_after) {
            Ok(Outlook::Until(end)) => ends.push((end, table)),
            Ok(Outlook::Lost(found)) => loss = loss.or(Some(found)),
            Err(error) => doubt = doubt.or(Some(error)),
        }
    }
    // One table's proven loss stands, whatever is hidden of another.
    if let (None, Some(doubt)) = (&loss, doubt) {
        return Err(doubt);
    }
    if changed_after.is_some() {
        let message = "A table or stream was swapped for an older one";
        loss.get_or_insert(Loss::new("TableReplaced", message));
    }
    let first = ends.into_iter().min_by_key(|(end, _)| *end);
    let streams = || tables.iter().filter_map(|table| table.stream.as_ref());
    let floor = (tables.iter().filter_map(|table| table.live))
        .filter_map(|live| Some(now.checked_sub(live.retention()).ok()?.max(live.created)));
    let committed = saved.or(streams().filter_map(|stream| stream.version).min());
    let settings = first.and_then(|(_, table)| {
        let extension = table.stream_name.iter().map(|it| format!("; stale_after of stream {it}"));
        let (name, days) = (&table.name, table.live?.retention_days);
        Some(format!(
            "DATA_RETENTION_TIME_IN_DAYS = {days} on {name}{}",
            String::from_iter(extension)
        ))
    });
    // A stream that is still good holds history below the floor of Time Travel.
    let floor = (floor.max())
        .map(|floor| committed.filter(|_| loss.is_none()).map_or(floor, |it| it.min(floor)));
    Ok(Sighting {
        identity: account.to_owned(),
        committed: committed.map(|time| time.to_string()),
        floor: floor.map(|time| time.to_string()),
        // A named stream may have held the earlier offset's history below this floor.
        ranks: (saved.zip(floor).filter(|_| streams().next().is_none()))
            .map(|(saved, floor)| Ranks::from_times(saved, floor)),
        head: Some(now.to_string()),
        loss,
        is_behind: tables.iter().any(|table| table.changes == Some(Changes::Some)),
        is_backlog_unknown: tables.iter().any(|table| table.changes.is_none()),
        lag: saved.map(|saved| between(saved, now)),
        limits: Limits {
            // A timestamp ages on a quiet table too, so the time left does not depend on any backlog.
            idle_left: first.map(|(end, _)| between(now, end)),
            settings: settings.unwrap_or_default(),
            time_fix: match saved {
                Some(_) => "DATA_RETENTION_TIME_IN_DAYS to cover {} minutes",
                None => "MAX_DATA_EXTENSION_TIME_IN_DAYS to cover {} minutes",
            },
            ..Limits::default()
        },
        notes: next_notes,
        ..Sighting::default()
    })
}
