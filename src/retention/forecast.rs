//! How long the committed offset would survive if the stream stopped now, and what would make that
//! long enough.
//!
//! Messages hold no moving number, so that a condition changes only when its cause does.

use std::time::Duration;

use bytesize::{ByteSize, MIB};
use humantime::format_duration;
use serde::Serialize;

use super::{Limits, Verdict};
use crate::api::pod::Level;
use crate::config::Budget;

/// For a source that would otherwise keep its log until its disk is full.
const DEFAULT_WAL_BUDGET: u64 = 10 << 30;
/// A stream at risk must beat its budgets by this much to be healthy again, or its level would flap.
const RECOVERY: f64 = 1.1;
/// A setting that is advised leaves this much room, which is more than recovery takes.
const ROOM: f64 = 1.25;

/// What is known of a stream beside its source's limits.
#[derive(Debug, Clone, Copy, Default)]
pub struct Measured {
    pub lag: Duration,
    pub peak_bytes_per_second: Option<f64>,
    pub was_at_risk: bool,
}

/// The budget, and the first of its terms that the source's window does not cover.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub longest_outage_seconds: u64,
    pub catch_up_seconds: u64,
    pub safety_margin_seconds: u64,
    pub failing_term: Option<&'static str>,
    /// Settings under which the window would cover them all.
    pub fixes: Vec<String>,
}

/// One way in which the source gives its log up.
struct Deadline {
    left: Duration,
    /// What would be left with no lag.
    window: Duration,
    fix: String,
}

impl Measured {
    /// A source that was quiet while sampled still has a limit, so its time stays finite.
    fn rate(&self) -> f64 {
        self.peak_bytes_per_second.unwrap_or(0.0).max(1.0)
    }

    pub fn time_to_write(&self, bytes: u64) -> Duration {
        Duration::from_secs((bytes as f64 / self.rate()) as u64)
    }
}

/// Follows the settings in a message whose forecast uses [`estimate_lag`].
pub const LAG_ESTIMATED: &str = "the lag is estimated from the offset's position in the log";

/// Assumes that the retained log spans `period` at an even write rate.
pub fn estimate_lag(period: Duration, backlog_fraction: f64) -> Duration {
    Duration::try_from_secs_f64(period.as_secs_f64() * backlog_fraction).unwrap_or(period)
}

pub fn wal_budget(limits: &Limits, budget: &Budget) -> Option<u64> {
    let is_unlimited = limits.bytes_left.is_none() && budget.give_up_at.is_none();
    limits.retained_bytes.and(budget.wal.or(is_unlimited.then_some(DEFAULT_WAL_BUDGET)))
}

fn deadlines(limits: &Limits, measured: &Measured, budget: &Budget) -> Vec<Deadline> {
    let (retained, total) = (limits.retained_bytes.unwrap_or(0), budget.total().as_secs_f64());
    let by_size = |left: u64, fix: &str| {
        let bytes = (retained as f64 + measured.rate() * total) * ROOM;
        let mebibytes = ((bytes / MIB as f64).ceil() as u64).next_power_of_two();
        Deadline {
            left: measured.time_to_write(left),
            window: measured.time_to_write(left.saturating_add(retained)),
            fix: fix.replace("{}", &mebibytes.to_string()),
        }
    };
    let by_time = |left: Duration, window: Duration| {
        let hours = ((measured.lag.as_secs_f64() + total) * ROOM / 3600.0).ceil() as u64;
        Deadline { left, window, fix: limits.time_fix.replace("{}", &(hours * 60).to_string()) }
    };
    let own_limit = limits.retained_bytes.and(budget.give_up_at);
    let deadlines = [
        limits.bytes_left.map(|left| {
            let (full, least) =
                (by_size(left, limits.size_fix), limits.least_period.unwrap_or_default());
            let left = full.left.max(least.saturating_sub(measured.lag));
            Deadline { left, window: full.window.max(least), ..full }
        }),
        own_limit.map(|limit| {
            by_size(limit.saturating_sub(retained), "spec.retention.giveUpSlotAt to {}Mi")
        }),
        limits.period.map(|period| by_time(period.saturating_sub(measured.lag), period)),
        limits.idle_left.map(|left| by_time(left, left.saturating_add(measured.lag))),
    ];
    deadlines.into_iter().flatten().collect()
}

/// The term's name, and when the log could be gone.
fn failing_term(left: Duration, window: Duration, budget: &Budget) -> (&'static str, String) {
    let Budget { longest_outage, catch_up, safety_margin, .. } = *budget;
    let [outage, catching_up, margin, total] =
        [longest_outage, catch_up, safety_margin, budget.total()].map(format_duration);
    if window >= budget.total() && left < budget.total() {
        ("lag", format!("within the budget of {total}, because of the stream's lag"))
    } else if left < longest_outage {
        ("longestOutage", format!("before the longest outage of {outage} is over"))
    } else if left < longest_outage.saturating_add(catch_up) {
        ("catchUp", format!("in the {catching_up} of catching up after an outage of {outage}"))
    } else {
        ("safetyMargin", format!("too close to the budget of {total} for its margin of {margin}"))
    }
}

/// For a stream whose history continues.
pub fn forecast(limits: &Limits, measured: &Measured, budget: &Budget) -> Verdict {
    let strictness = if measured.was_at_risk { RECOVERY } else { 1.0 };
    let (settings, total) = (&limits.settings, format_duration(budget.total()));
    let deadlines = deadlines(limits, measured, budget);
    let left = deadlines.iter().map(|deadline| deadline.left).min();
    let falls_short =
        |it: &&Deadline| it.left.as_secs_f64() < budget.total().as_secs_f64() * strictness;
    let short: Vec<_> = deadlines.iter().filter(falls_short).collect();
    let window = short.iter().map(|deadline| deadline.window).min();
    let failing = left.zip(window).map(|(left, window)| failing_term(left, window, budget));
    let fixes: Vec<_> = short.iter().map(|deadline| deadline.fix.clone()).collect();
    let overrun = wal_budget(limits, budget)
        .filter(|&bytes| limits.retained_bytes.unwrap_or(0) as f64 * strictness >= bytes as f64);

    let at_risk = |reason, message, next: &str| Verdict::new(Level::AtRisk, reason, message, next);
    let verdict = match (&limits.stalled, &failing, overrun) {
        (Some(stall), ..) => at_risk(&*stall.reason, stall.message.clone(), &stall.remedy),
        (_, Some((term, when)), _) => {
            let otherwise = match *term {
                "lag" => "let the stream catch up".to_owned(),
                _ => "lower the budget in spec.retention".to_owned(),
            };
            let message = match limits.bytes_left {
                Some(0) if left == Some(Duration::ZERO) => {
                    "The source may discard the stream's log at any moment".to_owned()
                }
                _ => format!("If the stream stopped now, the source could discard its log {when}"),
            };
            let next = format!("Set {}, or {otherwise}", fixes.join(" and "));
            at_risk("RetentionBelowBudget", format!("{message} ({settings})"), &next)
        }
        (_, _, Some(bytes)) => at_risk(
            "WalBudgetExceeded",
            format!(
                "The log that the source keeps for this stream has reached its budget of {}, and fills the source's disk ({settings})",
                ByteSize(bytes)
            ),
            "Let the stream catch up, or clean it up if it is no longer needed. If the disk has the room, raise spec.retention.walBudget",
        ),
        _ => {
            let lasts = match left {
                Some(_) => format!("outlasts the budget of {total}"),
                None => "the source sets no limit on it".to_owned(),
            };
            let message =
                format!("History continues from the committed offset, and {lasts} ({settings})");
            Verdict::new(Level::Healthy, "HistoryRetained", message, "")
        }
    };
    Verdict {
        time_to_loss_seconds: left.map(|left| left.as_secs()),
        budget: Some(Terms {
            longest_outage_seconds: budget.longest_outage.as_secs(),
            catch_up_seconds: budget.catch_up.as_secs(),
            safety_margin_seconds: budget.safety_margin.as_secs(),
            failing_term: failing.map(|(term, _)| term),
            fixes,
        }),
        ..verdict
    }
}
