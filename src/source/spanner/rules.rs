//! Whether a change stream continues from an offset. Pure: no I/O and no clock.
//!
//! Only the server's refusal to read proves that records are gone, since the default retention has
//! changed over time. A read that passes proves little: a suspended or narrowed stream keeps its old
//! records and just writes no new ones. So each look notes what the stream watches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use humantime::{format_duration, parse_duration};
use jiff::Timestamp;

use crate::error::{Error, Result};
use crate::model::Finding;
use crate::names::fingerprint;
use crate::retention::Limits;
use crate::source::guarded::{Notes, Ranks, Sighting};
use crate::source::timed::{ahead_of_source, between};
use crate::state::Loss;

const DAY: Duration = Duration::from_hours(24);
/// The later of the two defaults that Google has documented. The earlier is a day.
const NEWER_DEFAULT: Duration = Duration::from_hours(7 * 24);
/// The window moves on between the reading of the clock and the reading of the stream.
const EDGE: Duration = Duration::from_mins(5);
const FILTERS: [&str; 5] = [
    "exclude_insert",
    "exclude_update",
    "exclude_delete",
    "exclude_ttl_deletes",
    "allow_txn_exclusion",
];
/// In characters. All notes share a few kilobytes with the verdict.
const LONGEST_NOTE: usize = 800;

#[derive(Debug, Clone)]
pub struct Catalog {
    pub database: String,
    /// A restore makes a new database, with a new time.
    pub created: Timestamp,
    pub version_retention: String,
    pub earliest_version: Option<Timestamp>,
    pub now: Timestamp,
    /// Under a database role the schema views hide what the role may not read.
    pub is_filtered: bool,
    pub stream_name: String,
    pub stream: Option<ChangeStream>,
    /// The manifest's.
    pub tables: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct ChangeStream {
    /// As the catalog spells it.
    pub name: String,
    pub watches_all: bool,
    /// Each watched table's columns beside its key. None: all. With `watches_all`, every table.
    pub tables: BTreeMap<String, Option<BTreeSet<String>>>,
    pub options: BTreeMap<String, String>,
}

/// The answer to a read that starts at some time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Read {
    Accepted,
    /// With the earliest time that can be read, if the server names it.
    TooOld(Option<Timestamp>),
}

impl Read {
    /// None: the refusal proves nothing. `OUT_OF_RANGE` alone also means "too far in the future".
    pub fn of_refusal(status: &str, message: &str) -> Option<Self> {
        let floor = message.split_once("earliest read timestamp: ").and_then(|(_, rest)| {
            rest.split_whitespace().next()?.trim_end_matches(['.', ',']).parse().ok()
        });
        (status == "OUT_OF_RANGE" && message.contains("start_timestamp is too far in the past"))
            .then_some(Self::TooOld(floor))
    }
}

impl ChangeStream {
    fn retention(&self) -> Option<Duration> {
        parse_duration(self.options.get("retention_period")?).ok()
    }

    /// In the PostgreSQL dialect, where its name depends on the form of the records.
    pub fn postgres_read_function(&self) -> String {
        let mode = self.options.get("partition_mode");
        match mode.is_some_and(|it| it.eq_ignore_ascii_case("MUTABLE_KEY_RANGE")) {
            true => format!("read_proto_bytes_{}", self.name),
            false => format!("read_json_{}", self.name),
        }
    }

    fn filters(&self) -> impl Iterator<Item = &'static str> {
        let is_on = |name| self.options.get(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        FILTERS.into_iter().filter(move |name| is_on(*name))
    }

    /// None: the table is not watched.
    fn columns(&self, table: &str) -> Option<Option<&BTreeSet<String>>> {
        let named = self.tables.iter().find(|(name, _)| name.eq_ignore_ascii_case(table));
        named.map(|(_, columns)| columns.as_ref())
    }
}

/// Stands for a name in a note.
fn mark(name: &str) -> String {
    fingerprint(name)[..5].to_owned()
}

impl Catalog {
    fn subject(&self) -> String {
        fingerprint(&format!("{} {:?}", self.stream_name, BTreeSet::from_iter(&self.tables)))
    }

    /// A manifest that names another stream or other tables starts afresh.
    fn noted<'a>(&self, notes: &'a Notes, key: &str) -> Option<&'a str> {
        let is_ours = notes.get("subject") == Some(&self.subject());
        notes.get(key).filter(|_| is_ours).map(String::as_str)
    }

    /// `table:column,column` for each table of which only some columns are watched. None: too many.
    fn columns_note(&self, stream: &ChangeStream) -> Option<String> {
        let entry = |table: &String| {
            let columns = Vec::from_iter(stream.columns(table)??.iter().map(|it| mark(it)));
            Some(format!("{}:{}", mark(table), columns.join(",")))
        };
        let note = Vec::from_iter(self.tables.iter().filter_map(entry)).join(" ");
        (note.len() <= LONGEST_NOTE).then_some(note)
    }

    /// Stands in for a `columns_note` that is too long: `tables count columns`, where the first and the
    /// last are fingerprints of the tables that have a column list, and of those lists.
    fn summarize_columns(&self, stream: &ChangeStream) -> String {
        let lists = self.tables.iter().filter_map(|table| Some((table, stream.columns(table)??)));
        let lists = BTreeMap::from_iter(lists);
        let column_count: usize = lists.values().map(|columns| columns.len()).sum();
        let tables = fingerprint(&serde_json::json!(Vec::from_iter(lists.keys())).to_string());
        format!("{tables} {column_count} {}", fingerprint(&serde_json::json!(lists).to_string()))
    }

    /// For lists that were only summarized at the last look: whether they surely lost a column.
    /// None: they are unchanged, or were noted in full.
    fn compare_column_summaries(&self, stream: &ChangeStream, notes: &Notes) -> Option<bool> {
        let summary = self.summarize_columns(stream);
        let earlier = self.noted(notes, "columnSummary").filter(|earlier| *earlier != summary)?;
        let parse = |summary: &str| {
            let mut parts = summary.split(' ');
            Some((parts.next()?.to_owned(), parts.next()?.parse::<usize>().ok()?))
        };
        let (earlier_tables, earlier_count) = parse(earlier)?;
        let (tables, count) = parse(&summary)?;
        Some(tables == earlier_tables && count < earlier_count)
    }

    fn is_surely_kept(&self, time: Timestamp) -> bool {
        let retention = self.stream.as_ref().and_then(ChangeStream::retention).unwrap_or(DAY);
        between(time, self.now) + EDGE < retention
    }

    /// Where to read. The last look's offset comes first while it must still be there: a stream that
    /// was made again refuses it, even if the tool has since moved on.
    pub fn start_of_read(&self, offset: Timestamp, notes: &Notes) -> Timestamp {
        let earlier = self.noted(notes, "offset").and_then(|time| time.parse().ok());
        earlier
            .filter(|&time| self.is_surely_kept(time))
            .unwrap_or(offset)
            .min(offset)
            .min(self.now)
    }

    fn not_visible(&self, what: &str) -> Error {
        Error::refused(
            "ChangeStreamNotVisible",
            format!("The change stream {} {what}, as far as this login can see", self.stream_name),
            "Check the names in the manifest. A database role needs SELECT on the change stream and its tables, and EXECUTE on its read function",
        )
    }

    /// What the stream no longer records, of all that it did at the last look.
    fn narrowing(&self, notes: &Notes) -> Result<Option<Loss>> {
        let name = &self.stream_name;
        let gone = |was_seen: bool, reason, what: &str| match was_seen && !self.is_filtered {
            true => Ok(Some(Loss::new(reason, format!("The change stream {name} {what}")))),
            false => Err(self.not_visible(what)),
        };
        let known_filters = self.noted(notes, "filters");
        let Some(stream) = &self.stream else {
            return gone(known_filters.is_some(), "ChangeStreamMissing", "does not exist");
        };
        if !stream.watches_all && stream.tables.is_empty() {
            return gone(true, "ChangeStreamSuspended", "is suspended, and records no change");
        }
        let is_new = |filter: &&str| known_filters.is_some_and(|known| !known.contains(*filter));
        if let Some(filter) = stream.filters().find(is_new) {
            let message = format!("The change stream {name} has been given {filter}");
            return Ok(Some(Loss::new("ChangeStreamNarrowed", message)));
        }
        for table in &self.tables {
            let Some(columns) = stream.columns(table) else {
                let what = format!("does not watch {table}");
                return gone(known_filters.is_some(), "ChangeStreamNarrowed", &what);
            };
            let Some((columns, note)) = columns.zip(self.noted(notes, "columns")) else { continue };
            let (start, now) =
                (mark(table) + ":", Vec::from_iter(columns.iter().map(|it| mark(it))));
            let known = note.split(' ').find_map(|entry| entry.strip_prefix(&start));
            if known.is_none_or(|it| it.split_terminator(',').any(|old| !now.contains(&old.into())))
            {
                let what = format!("watches fewer columns of {table} than it did");
                return gone(true, "ChangeStreamNarrowed", &what);
            }
        }
        if self.compare_column_summaries(stream, notes) == Some(true) {
            return gone(true, "ChangeStreamNarrowed", "watches fewer columns than it did");
        }
        Ok(None)
    }

    fn notes(&self, stream: &ChangeStream, offset: Timestamp) -> Notes {
        let notes = [
            ("subject", self.subject()),
            ("filters", Vec::from_iter(stream.filters()).join(",")),
            ("offset", offset.to_string()),
        ];
        let columns = match self.columns_note(stream) {
            Some(note) => ("columns", note),
            None => ("columnSummary", self.summarize_columns(stream)),
        };
        notes.into_iter().chain([columns]).map(|(key, note)| (key.to_owned(), note)).collect()
    }

    fn warnings(&self, stream: &ChangeStream, offset: Timestamp) -> Vec<Finding> {
        let versions = self.earliest_version.filter(|&earliest| offset < earliest).map(|_| {
            Finding::warning(
                "VersionWindowPassed",
                "The offset is older than the database's version retention. Changes can still be read from it, but no snapshot or schema can",
                "If the tool reads rows or the schema at its offset, raise the database's version_retention_period",
            )
        });
        let filters = stream.filters().map(|filter| {
            let message = format!("The change stream has {filter}, so it may leave changes out");
            Finding::warning("ChangeStreamFiltered", message, "Unset it, unless that is intended")
        });
        versions.into_iter().chain(filters).collect()
    }
}

/// `read` is the answer at [`Catalog::start_of_read`]; None if there is no stream to ask.
pub fn judge(
    catalog: &Catalog,
    offset: Timestamp,
    read: Option<Read>,
    notes: &Notes,
) -> Result<Sighting> {
    let Catalog { now, stream_name: name, .. } = catalog;
    let start = catalog.start_of_read(offset, notes);
    let refusal = match read {
        Some(Read::TooOld(_)) if catalog.is_surely_kept(start) => Some(Loss::new(
            "ChangeStreamRecreated",
            format!(
                "The change stream {name} has no records from {start}, which its retention covers: it was made after that, or its retention was raised too late"
            ),
        )),
        Some(Read::TooOld(_)) => Some(Loss::new(
            "OffsetBelowFloor",
            format!("The change stream {name} no longer has the records from {offset}"),
        )),
        _ => None,
    };
    let loss = match ahead_of_source(offset, *now).or(refusal) {
        None => catalog.narrowing(notes)?,
        proven => proven,
    };
    let (stream, lag) = (catalog.stream.clone().unwrap_or_default(), between(offset, *now));
    let default =
        if read == Some(Read::Accepted) && lag > DAY + EDGE { NEWER_DEFAULT } else { DAY };
    let period = stream.retention().unwrap_or(default);
    let floor = match read {
        Some(Read::TooOld(floor)) => floor,
        _ => now.checked_sub(period).ok().map(|floor| floor.max(catalog.created)),
    };
    let set = if stream.retention().is_some() { "=" } else { "unset, taken as" };
    let unverified = catalog.compare_column_summaries(&stream, notes).map(|_| {
        let message = format!(
            "The column lists of the change stream {name} have changed since the last probe, and may have lost a column"
        );
        Loss::new("ChangeStreamUnverified", message)
    });
    Ok(Sighting {
        unverified,
        ranks: floor.map(|floor| Ranks::from_times(offset, floor)),
        identity: format!("{} created {}", catalog.database, catalog.created),
        committed: Some(offset.to_string()),
        floor: floor.map(|floor| floor.to_string()),
        head: Some(now.to_string()),
        loss,
        // Heartbeats move a reader's offset on a quiet stream too.
        is_behind: !lag.is_zero(),
        lag: Some(lag),
        limits: Limits {
            period: Some(period),
            settings: format!(
                "retention_period {set} {}; version_retention_period = {}",
                format_duration(period),
                catalog.version_retention
            ),
            time_fix: "the change stream's retention_period to {} minutes or more",
            warnings: catalog.warnings(&stream, offset),
            ..Limits::default()
        },
        notes: catalog.notes(&stream, offset),
        ..Sighting::default()
    })
}
