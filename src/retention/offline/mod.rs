//! The decision of `check` from three offsets alone.

mod debezium;
pub mod foreign;
mod offset;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::offset::lcr_commit_scn;
use self::offset::{Offset, Reading};
use super::forecast::{LAG_ESTIMATED, Measured, estimate_lag, forecast};
use super::{Limits, Verdict};
use crate::api::pod::Level;
use crate::config::Budget;
use crate::error::{Error, Result};

/// The offsets do not say whose they are.
const AFTER_A_GAP: &str = "Another tool's pipeline must be stopped, and take a new snapshot. For a stream of Tidemark's, review and approve its ResyncPlan; with no cluster, run `tidemark resync plan`";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Backend {
    Postgres,
    MssqlChangeTracking,
    MssqlCdc,
    #[value(alias = "mariadb")]
    Mysql,
    Mongodb,
    Oracle,
    Spanner,
    Snowflake,
}

/// What offsets do not tell, and a forecast needs.
#[derive(Debug, Clone, Default)]
pub struct Outlook {
    /// How long the source keeps a change. None: no forecast.
    pub retention: Option<Duration>,
    /// The age of the committed offset. None: what the offsets say, if they are times.
    pub lag: Option<Duration>,
    pub budget: Budget,
    /// The current time, for an offset that has its commit's time. None: that time is not used.
    pub now: Option<jiff::Timestamp>,
}

pub fn judge(backend: Backend, committed: &str, floor: &str, head: &str) -> Result<Verdict> {
    judge_ahead(backend, [committed, floor, head], &Outlook::default())
}

/// `offsets` are the committed one, the floor and the head.
pub fn judge_ahead(backend: Backend, offsets: [&str; 3], outlook: &Outlook) -> Result<Verdict> {
    let read = |flag: &str, text: &str| {
        Reading::of(backend, text).ok_or_else(|| {
            let message = format!("{flag} is not an offset of this backend");
            Error::refused("BadOffset", message, format!("Write it like {}", backend.example()))
        })
    };
    let mut readings = [
        read("--committed-offset", offsets[0])?,
        read("--min-available-offset", offsets[1])?,
        read("--high-watermark", offsets[2])?,
    ];
    // A server that has purged nothing prints an empty set, which is a floor like any other.
    if backend == Backend::Mysql && offsets[1].trim().is_empty() && readings[2].is_set() {
        readings[1] = Reading::empty_set();
    }
    if let Some(cause) = readings.iter().find_map(|reading| reading.doubt.as_ref()) {
        return Ok(showing(
            Verdict::unknown(cause),
            readings.each_ref().map(|it| it.forms.first()),
        ));
    }
    let [committed, floor, head] = &readings;
    let comparable = committed
        .forms
        .iter()
        .find_map(|offset| Some([offset, floor.form_like(offset)?, head.form_like(offset)?]));
    let chosen = comparable.ok_or_else(|| {
        Error::refused(
            "BadOffset",
            "The three offsets are not of one log",
            "Give three GTID sets, or three binary log files of one name",
        )
    })?;
    let lag = outlook.lag.or_else(|| measure_lag(offsets[0], chosen, outlook));
    let outlook = Outlook { lag, ..outlook.clone() };
    Ok(showing(decide(backend, chosen, committed.is_between_commits, &outlook), chosen.map(Some)))
}

/// None: neither the offsets nor `committed_text`, which may be Debezium's JSON, give the lag.
fn measure_lag(
    committed_text: &str,
    [committed, _, head]: [&Offset; 3],
    outlook: &Outlook,
) -> Option<Duration> {
    let distance = head.time_since(committed);
    if distance.is_some() || outlook.retention.is_none() {
        return distance;
    }
    if committed.reaches(head, 0) {
        return Some(Duration::ZERO);
    }
    foreign::age_of(committed_text, outlook.now?)
}

fn showing(verdict: Verdict, offsets: [Option<&Offset>; 3]) -> Verdict {
    let [committed_offset, min_available_offset, high_watermark] =
        offsets.map(|offset| offset.map(|offset| offset.text.clone()));
    Verdict { committed_offset, min_available_offset, high_watermark, ..verdict }
}

fn decide(
    backend: Backend,
    [committed, floor, head]: [&Offset; 3],
    is_between_commits: bool,
    outlook: &Outlook,
) -> Verdict {
    let gap = |reason, message: String| Verdict {
        time_to_loss_seconds: Some(0),
        ..Verdict::new(Level::GapDetected, reason, message, AFTER_A_GAP)
    };
    let offset = &committed.text;
    if !head.reaches(committed, 0) {
        let message = format!(
            "The committed offset {offset} is ahead of the source's log, as after a restore"
        );
        return gap("OffsetAheadOfSource", message);
    }
    let slack = match backend {
        // A capture instance's floor is the first change that it has, not the place before it.
        Backend::MssqlCdc if is_between_commits => 1,
        // Time travel fails at the very moment at which a table's history starts.
        Backend::Snowflake => -1,
        _ => 0,
    };
    if !committed.reaches(floor, slack) {
        let message = format!(
            "The source's history starts at {}, which leaves out changes that the committed offset {offset} still needs",
            floor.text
        );
        return gap("OffsetBelowFloor", message);
    }
    let lag = outlook.lag;
    let verdict = match outlook.retention {
        Some(period) => {
            let mut settings = format!("retention of {}", humantime::format_duration(period));
            let lag = lag.unwrap_or_else(|| {
                settings += &format!("; {LAG_ESTIMATED}, since --lag-seconds is not given");
                estimate_lag(period, committed.compute_backlog_fraction(floor, head))
            });
            let limits = Limits {
                period: Some(period),
                settings,
                time_fix: "the source's retention to {} minutes",
                ..Limits::default()
            };
            forecast(&limits, &Measured { lag, ..Measured::default() }, &outlook.budget)
        }
        None => {
            let message = "History continues from the committed offset";
            Verdict::new(Level::Healthy, "HistoryRetained", message, "")
        }
    };
    Verdict { lag_seconds: lag.map(|lag| lag.as_secs()), ..verdict }
}

impl Backend {
    fn example(self) -> &'static str {
        match self {
            Self::Postgres => "0/1A364B0, or as Debezium's JSON with lsn",
            Self::MssqlChangeTracking => "150",
            Self::MssqlCdc => "0x0000002B00005DFB0049, or as Debezium's JSON with commit_lsn",
            Self::Mysql => "mysql-bin.000004:138466, as a GTID set, or as Debezium's JSON",
            Self::Mongodb => "Timestamp(1666277036, 2), as a resume token, or as Debezium's JSON",
            Self::Oracle => "1234567890, or as Debezium's JSON with scn",
            Self::Spanner | Self::Snowflake => "2027-01-05T12:00:00Z, with its time zone",
        }
    }
}
