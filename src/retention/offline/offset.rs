//! Offsets as each database prints them.

use std::time::Duration;

use regex_lite::Regex;

use super::{Backend, debezium};
use crate::error::Error;
use crate::retention::GtidSet;

const NANOS: i128 = 1_000_000_000;

#[derive(Debug, Clone)]
pub struct Offset {
    pub text: String,
    place: Place,
}

#[derive(Debug, Clone)]
enum Place {
    Number(i128),
    /// Nanoseconds since 1970. MongoDB's increment stands in for the fraction.
    Time(i128),
    /// A binary log's name, its number, and the position in it if one was given.
    File(String, u64, Option<u64>),
    /// GTIDs, by server or by MariaDB's domain.
    Set(GtidSet),
}

/// All that one argument says.
#[derive(Debug, Default)]
pub struct Reading {
    /// The best first. Only Debezium's MySQL offset has two.
    pub forms: Vec<Offset>,
    /// Why it proves nothing.
    pub doubt: Option<Error>,
    /// False if it may lie inside a transaction.
    pub is_between_commits: bool,
}

impl Reading {
    /// None: the text is no offset of the backend.
    pub fn of(backend: Backend, text: &str) -> Option<Self> {
        let text = text.trim().trim_matches(['"', '\'']);
        if text.starts_with('{') {
            return debezium::read(backend, &serde_json::from_str(text).ok()?);
        }
        if text.is_empty() || text.eq_ignore_ascii_case("null") {
            return Some(Self::unknown());
        }
        Some(match place(backend, text)? {
            Place::Number(0) | Place::Time(0) if backend != Backend::MssqlChangeTracking => {
                Self::unknown()
            }
            place => Self::one(text, place),
        })
    }

    fn one(text: &str, place: Place) -> Self {
        let forms = vec![Offset { text: text.to_owned(), place }];
        Self { forms, doubt: None, is_between_commits: true }
    }

    pub fn empty_set() -> Self {
        Self::one("", Place::Set(GtidSet::default()))
    }

    pub fn unknown() -> Self {
        Self::doubtful(Error::refused(
            "OffsetUnknown",
            "An offset is absent, NULL or all zeros, which proves nothing",
            "Check that capture is on and that the login may read it",
        ))
    }

    pub fn doubtful(cause: Error) -> Self {
        Self { doubt: Some(cause), ..Self::default() }
    }

    pub fn is_set(&self) -> bool {
        self.forms.iter().any(|offset| matches!(offset.place, Place::Set(_)))
    }

    pub fn form_like(&self, other: &Offset) -> Option<&Offset> {
        self.forms.iter().find(|offset| match (&offset.place, &other.place) {
            (Place::File(name, ..), Place::File(other, ..)) => name == other,
            (one, other) => std::mem::discriminant(one) == std::mem::discriminant(other),
        })
    }
}

impl Offset {
    /// Whether all up to `other` lies at or before this offset, moved on by `slack`.
    pub fn reaches(&self, other: &Self, slack: i128) -> bool {
        match (&self.place, &other.place) {
            (Place::Number(own), Place::Number(other)) | (Place::Time(own), Place::Time(other)) => {
                own + slack >= *other
            }
            (Place::File(_, own, Some(at)), Place::File(_, other, Some(other_at))) => {
                (own, at) >= (other, other_at)
            }
            (Place::File(_, own, _), Place::File(_, other, _)) => own >= other,
            (Place::Set(own), Place::Set(other)) => own.covers(other),
            _ => false,
        }
    }

    /// Whether `other` has exactly one GTID that this offset has not.
    pub fn is_one_short_of(&self, other: &Self) -> bool {
        let (Place::Set(own), Place::Set(other)) = (&self.place, &other.place) else {
            return false;
        };
        count_missing_gtids(own, other) == 1
    }

    /// The part of the log from `floor` to `head` that lies after this offset, from 0 to 1.
    pub fn compute_backlog_fraction(&self, floor: &Self, head: &Self) -> f64 {
        let distance_to_head = |offset: &Self| match (&offset.place, &head.place) {
            (Place::Set(own), Place::Set(head)) => count_missing_gtids(own, head) as f64,
            (
                Place::File(_, file, Some(position)),
                Place::File(_, head_file, Some(head_position)),
            ) if file == head_file => 1.0 - *position as f64 / (*head_position).max(1) as f64,
            // The size of an older file is unknown, so all of it counts as unread.
            (Place::File(_, file, _), Place::File(_, head_file, _)) => {
                head_file.saturating_sub(*file) as f64 + 1.0
            }
            _ => (head.get_rank().1 - offset.get_rank().1) as f64,
        };
        let window = distance_to_head(floor);
        if window > 0.0 { (distance_to_head(self) / window).clamp(0.0, 1.0) } else { 1.0 }
    }

    /// A unit, and a number in that unit that grows with the log.
    pub fn get_rank(&self) -> (&'static str, i128) {
        match &self.place {
            Place::Number(number) => ("number", *number),
            Place::Time(nanoseconds) => ("time", *nanoseconds),
            Place::File(_, file, _) => ("file", i128::from(*file)),
            Place::Set(set) => ("gtids", count_missing_gtids(&GtidSet::default(), set) as i128),
        }
    }

    /// As PostgreSQL and MongoDB number their logs. 0 for a place that is no one number.
    pub fn order(&self) -> u128 {
        match self.place {
            Place::Number(number) => number as u128,
            Place::Time(time) => (((time / NANOS) << 32) | (time % NANOS)) as u128,
            Place::File(..) | Place::Set(_) => 0,
        }
    }

    pub fn time_since(&self, earlier: &Self) -> Option<Duration> {
        let (Place::Time(own), Place::Time(earlier)) = (&self.place, &earlier.place) else {
            return None;
        };
        Some(Duration::from_secs((own / NANOS - earlier / NANOS).try_into().ok()?))
    }
}

/// The number of GTIDs that `other` has and `own` has not.
fn count_missing_gtids(own: &GtidSet, other: &GtidSet) -> u128 {
    let size = |from: u64, to: u64| (u128::from(to) + 1).saturating_sub(from.into());
    let count_in_range = |(origin, (from, to)): (&str, (u64, u64))| {
        let own_ranges = own.ranges().filter(|(own_origin, _)| *own_origin == origin);
        let overlaps = own_ranges.map(|(_, range)| size(from.max(range.0), to.min(range.1)));
        size(from, to) - overlaps.sum::<u128>()
    };
    other.ranges().map(count_in_range).sum()
}

fn place(backend: Backend, text: &str) -> Option<Place> {
    let decimal = || number(text, 10).map(i128::from);
    Some(match backend {
        Backend::Postgres => Place::Number(pair(text, '/').or_else(decimal)?),
        Backend::MssqlChangeTracking => Place::Number(decimal()?),
        Backend::MssqlCdc => Place::Number(sql_server_lsn(text)?),
        Backend::Mysql => gtids(text).or_else(|| binary_log(text))?,
        Backend::Mongodb => Place::Time(cluster_time(text)?),
        Backend::Oracle => Place::Number(match text.strip_prefix("0x") {
            Some(hex) => pair(hex, '.').or(number(hex, 16).map(i128::from))?,
            None => {
                decimal().or_else(|| lcr_commit_scn(&hex::decode(text).ok()?).map(i128::from))?
            }
        }),
        Backend::Spanner | Backend::Snowflake => Place::Time(time(text)?),
    })
}

/// An XStream position starts with its commit's SCN, and ends with the version that gives its width.
pub fn lcr_commit_scn(position: &[u8]) -> Option<u64> {
    let width = match (position.len(), position.last()?) {
        (29, 1) => 6,
        (33, 2) => 8,
        _ => return None,
    };
    Some(position[..width].iter().fold(0, |scn, &byte| scn << 8 | u64::from(byte)))
}

/// Digits only: the standard parser also takes a sign.
fn number(digits: &str, radix: u32) -> Option<u64> {
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// Two hexadecimal halves of 32 bits.
fn pair(text: &str, separator: char) -> Option<i128> {
    let half = |digits| u32::try_from(number(digits, 16)?).ok().map(i128::from);
    let (high, low) = text.split_once(separator)?;
    Some(half(high)? << 32 | half(low)?)
}

/// The groups of `pattern`, which must match all of `text`. A group that took no part is empty.
fn groups<'a, const N: usize>(pattern: &str, text: &'a str) -> Option<[&'a str; N]> {
    let found = Regex::new(&format!("^(?:{pattern})$")).expect("a fixed pattern").captures(text)?;
    Some(std::array::from_fn(|index| found.get(index + 1).map_or("", |group| group.as_str())))
}

fn sql_server_lsn(text: &str) -> Option<i128> {
    // As numeric(25,0) it has no leading zero, which tells it from twenty hexadecimal digits.
    let (parts, radix) = match groups("(0|[1-9][0-9]{0,24})", text) {
        Some([digits]) => {
            let padded = format!("{digits:0>25}");
            ([&padded[..10], &padded[10..20], &padded[20..]].map(str::to_owned), 10)
        }
        None => (groups(r"(?:0[xX])?(\w{8}):?(\w{8}):?(\w{4})", text)?.map(str::to_owned), 16),
    };
    let [file, block, slot] = parts.map(|digits| number(&digits, radix));
    let (file, block) = (u32::try_from(file?).ok()?, u32::try_from(block?).ok()?);
    Some(i128::from(file) << 48 | i128::from(block) << 16 | i128::from(u16::try_from(slot?).ok()?))
}

fn binary_log(text: &str) -> Option<Place> {
    let [name, file, at] = groups(r"(?:.*/)?([^/\s]+)\.(\d{6,})(?:[:/,\s]+(\d+))?", text)?;
    let at = if at.is_empty() { None } else { Some(number(at, 10)?) };
    Some(Place::File(name.to_owned(), number(file, 10)?, at))
}

/// MySQL's `uuid:1-10:tag:5`, or MariaDB's `domain-server-sequence`, which stands for all before it.
fn gtids(text: &str) -> Option<Place> {
    let mut set = GtidSet::default();
    // The mysql client prints the line break after each comma as an escape.
    for item in text.replace("\\n", "").split(',').map(str::trim) {
        match groups(r"(\d+)-\d+-(\d+)", item) {
            Some([domain, sequence]) => set.insert(domain, (0, number(sequence, 10)?)),
            None => set.extend(&GtidSet::parse(item).filter(|_| !item.is_empty())?),
        }
    }
    (set != GtidSet::default()).then_some(Place::Set(set))
}

/// A BSON timestamp as the shells print it, or the hexadecimal `_data` of a resume token.
fn cluster_time(text: &str) -> Option<i128> {
    let printed = r"(?:Timestamp\()?[\s{t:]*(\d+)\s*[,:][\si:]*(\d+)[\s})]*";
    let ([seconds, increment], radix) = (groups(printed, text).zip(Some(10)))
        .or_else(|| groups(r"82(\w{8})(\w{8})[0-9A-Fa-f]*", text).zip(Some(16)))?;
    let increment = Some(i128::from(number(increment, radix)?)).filter(|&it| it < NANOS)?;
    Some(i128::from(number(seconds, radix)?) * NANOS + increment)
}

/// A time with no zone is refused: a slip of some hours would look like a gap, or hide one.
fn time(text: &str) -> Option<i128> {
    // Snowflake's SQL API adds the zone to what is already UTC.
    if let Some([seconds, fraction]) = groups(r"(\d{1,10})(?:\.(\d{1,9}))?(?: \d{1,4})?", text) {
        let fraction = number(&format!("{fraction:0<9}"), 10)?;
        return Some(i128::from(number(seconds, 10)?) * NANOS + i128::from(fraction));
    }
    if let Some([nanos]) = groups(r"(\d{19})", text) {
        return number(nanos, 10).map(i128::from);
    }
    let compact = text.replace(" +", "+").replace(" -", "-").replace(" Z", "Z");
    compact.parse::<jiff::Timestamp>().ok().map(|time| time.as_nanosecond())
}
