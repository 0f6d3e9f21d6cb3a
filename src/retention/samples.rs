//! What one probe hands to the next: the peak write rate, and how far the stream had got.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A day holds a daily job's burst. Its peaks are kept by the quarter of a day, to fit a status.
const QUARTER_SECONDS: i64 = 6 * 3600;
/// A switch to a new log file looks like a burst, and only so long a time evens that out.
const SUSTAINED_SECONDS: f64 = 60.0;
/// A stream that keeps up renews its checkpoint more often than this.
const BEHIND: Duration = Duration::from_secs(10);

/// One look at a source and a checkpoint. Positions are their orders.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub source: String,
    pub at: Timestamp,
    pub bytes_written: Option<u64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub counted_by: String,
    pub head: u128,
    pub committed: Option<u128>,
    pub lag: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Samples {
    last: Option<Sample>,
    /// In bytes a second, between the last two samples.
    last_rate: Option<u64>,
    peaks: BTreeMap<i64, u64>,
    /// Set while the stream is at risk: the settings and the budget under which it became so.
    pub at_risk_under: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    CaughtUp,
    Shrinking,
    Steady,
    Growing,
}

/// The changes that the sink does not have yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    /// Which way it went while the probe watched.
    pub trend: Trend,
    /// When it will be gone, if it keeps shrinking at this pace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_in_seconds: Option<u64>,
}

impl Samples {
    /// None: not measured.
    pub fn peak_bytes_per_second(&self) -> Option<f64> {
        self.peaks.values().max().copied().or(self.last_rate).map(|rate| rate as f64)
    }

    /// If the stream has not moved since the last sample.
    pub fn lag_at(&self, now: Timestamp) -> Option<Duration> {
        let last = self.last.as_ref().filter(|last| last.committed.is_some())?;
        Some(last.lag + Duration::try_from(now.duration_since(last.at)).unwrap_or_default())
    }

    /// A stream that has not moved backward lags by no more than it did, plus the time since.
    pub fn get_max_lag(&self, source: &str, committed: u128, now: Timestamp) -> Option<Duration> {
        self.last
            .as_ref()
            .filter(|last| last.source == source && last.committed <= Some(committed))?;
        self.lag_at(now)
    }

    /// A short time counts only as far as the time before it agrees.
    fn note_rate(&mut self, bytes: u64, seconds: f64, at: Timestamp) {
        let (rate, quarter) =
            ((bytes as f64 / seconds).round() as u64, at.as_second() / QUARTER_SECONDS);
        let twice = self.last_rate.replace(rate).map(|earlier| earlier.min(rate));
        self.peaks.retain(|&earlier, _| earlier >= quarter - 4);
        if let Some(rate) = if seconds < SUSTAINED_SECONDS { twice } else { Some(rate) } {
            let peak = self.peaks.entry(quarter).or_default();
            *peak = rate.max(*peak);
        }
    }

    /// Returns how the backlog has changed since the last sample.
    pub fn add(&mut self, now: Sample) -> Option<Backlog> {
        if self.last.as_ref().is_some_and(|last| last.source != now.source) {
            *self = Self::default();
        }
        // The last probe may have run on a node whose clock is ahead.
        let earlier = self.last.replace(now.clone()).filter(|earlier| earlier.at < now.at)?;
        let seconds = now.at.duration_since(earlier.at).as_secs_f64();
        if let Some((before, after)) = earlier.bytes_written.zip(now.bytes_written)
            && earlier.counted_by == now.counted_by
        {
            self.note_rate(after.saturating_sub(before), seconds, now.at);
        }
        let behind = |sample: &Sample| Some(sample.head.saturating_sub(sample.committed?));
        let (was, is) = (behind(&earlier)?, behind(&now)?);
        let trend = match is.cmp(&was) {
            _ if now.committed >= Some(earlier.head) && is <= was => Trend::CaughtUp,
            std::cmp::Ordering::Less => Trend::Shrinking,
            _ if now.lag < BEHIND => Trend::CaughtUp,
            std::cmp::Ordering::Equal => Trend::Steady,
            std::cmp::Ordering::Greater => Trend::Growing,
        };
        let gone_in_seconds = (trend == Trend::Shrinking)
            .then(|| (is as f64 * seconds / (was - is) as f64).ceil() as u64);
        Some(Backlog { trend, gone_in_seconds })
    }
}
