//! The level of a stream, with its evidence and the next step in plain words.

use std::time::Duration;

use serde::Serialize;

use super::forecast::{Measured, Terms, forecast, wal_budget};
use super::{Backlog, Evidence, Gap, Limits, find_gap};
use crate::api::pod::{AcceptedLoss, GapInfo, Level, NOT_STARTED, ProbeResult};
use crate::config::Budget;
use crate::error::Error;
use crate::model::Finding;
use crate::state::Stall;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub level: Level,
    pub reason: String,
    pub message: String,
    pub next_step: String,
    pub committed_offset: Option<String>,
    pub min_available_offset: Option<String>,
    pub high_watermark: Option<String>,
    pub time_to_loss_seconds: Option<u64>,
    pub lag_seconds: Option<u64>,
    pub backlog: Option<Backlog>,
    pub budget: Option<Terms>,
    /// Of the source's whole log. None: not measured.
    pub peak_bytes_per_second: Option<u64>,
    pub retained_bytes: Option<u64>,
    pub wal_budget_bytes: Option<u64>,
    pub time_to_wal_budget_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    pub warnings: Vec<Finding>,
    pub gap: Option<GapInfo>,
    /// Why the stream cannot advance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
    pub tables_with_gap: Vec<String>,
    /// Stale by a person's choice, and so no gap.
    pub held_tables: Vec<String>,
    /// No gap either, but the targets may differ from the source.
    pub accepted_losses: Vec<AcceptedLoss>,
}

/// What would happen if the stream stopped now for this long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    pub seconds: u64,
    /// None: not known.
    pub survives: Option<bool>,
    /// The log that the source would have to keep for the stream by then.
    pub retained_bytes: Option<u64>,
}

impl Verdict {
    pub fn new(level: Level, reason: &str, message: impl Into<String>, next_step: &str) -> Self {
        Self {
            level,
            reason: reason.to_owned(),
            message: message.into(),
            next_step: next_step.to_owned(),
            committed_offset: None,
            min_available_offset: None,
            high_watermark: None,
            time_to_loss_seconds: None,
            lag_seconds: None,
            backlog: None,
            budget: None,
            peak_bytes_per_second: None,
            retained_bytes: None,
            wal_budget_bytes: None,
            time_to_wal_budget_seconds: None,
            outage: None,
            warnings: Vec::new(),
            gap: None,
            stall: None,
            tables_with_gap: Vec::new(),
            held_tables: Vec::new(),
            accepted_losses: Vec::new(),
        }
    }

    pub fn unknown(cause: &Error) -> Self {
        let next_step = if cause.remedy.is_empty() {
            "Check that the server is up and can be reached"
        } else {
            &cause.remedy
        };
        Self::new(Level::Unknown, &cause.reason, &cause.message, next_step)
    }

    /// Keeps the offsets and the lag.
    pub fn without_forecast(self, cause: &Error) -> Self {
        let Self { level, reason, message, next_step, .. } = Self::unknown(cause);
        Self { level, reason, message, next_step, time_to_loss_seconds: None, budget: None, ..self }
    }

    /// A gap or an unknown level stays, and its message gains the stall.
    pub fn with_stall(mut self, stall: Stall) -> Self {
        let cause = stall.message.trim_end_matches('.');
        let message = format!("The stream is stalled ({}): {cause}", stall.reason);
        self.message = match self.level {
            Level::Healthy => message,
            _ if self.message == stall.message => message,
            _ => format!("{}. {message}", self.message.trim_end_matches('.')),
        };
        if matches!(self.level, Level::Healthy | Level::AtRisk) {
            self.level = Level::AtRisk;
            self.reason = "StreamStalled".to_owned();
            self.next_step = match stall.remedy.trim_end_matches('.') {
                "" => "Fix that cause. This shows until a worker advances".to_owned(),
                remedy => format!("{remedy}. This shows until a worker advances"),
            };
        }
        Self { stall: Some(stall), ..self }
    }

    /// Adds the room that the log takes, which is known even where the level is not.
    pub fn with_room(self, limits: &Limits, measured: &Measured, budget: &Budget) -> Self {
        let wal_budget_bytes = wal_budget(limits, budget);
        let left =
            wal_budget_bytes.zip(limits.retained_bytes).map(|(all, used)| all.saturating_sub(used));
        Self {
            peak_bytes_per_second: measured.peak_bytes_per_second.map(|rate| rate as u64),
            retained_bytes: limits.retained_bytes,
            wal_budget_bytes,
            time_to_wal_budget_seconds: left.map(|left| measured.time_to_write(left).as_secs()),
            warnings: limits.warnings.clone(),
            ..self
        }
    }

    pub fn with_outage(self, outage: Duration) -> Self {
        let seconds = outage.as_secs();
        // With no forecast, an absent time is not an endless one.
        let survives = match self.level {
            Level::GapDetected => Some(false),
            // A limit by size says nothing without a rate.
            _ if self.retained_bytes.and(self.time_to_loss_seconds).is_some()
                && self.peak_bytes_per_second.is_none() =>
            {
                None
            }
            _ => self
                .budget
                .as_ref()
                .map(|_| self.time_to_loss_seconds.is_none_or(|left| left >= seconds)),
        };
        let written = self.peak_bytes_per_second.map(|rate| rate.saturating_mul(seconds));
        let retained_bytes =
            self.retained_bytes.zip(written).map(|(now, more)| now.saturating_add(more));
        Self { outage: Some(Outage { seconds, survives, retained_bytes }), ..self }
    }

    pub fn warnings_in_words(&self) -> Vec<String> {
        self.warnings.iter().map(|it| format!("{}. Fix: {}", it.message, it.fix)).collect()
    }

    pub fn into_result(self, memory: Option<String>) -> ProbeResult {
        let losses: Vec<_> = self.accepted_losses.iter().map(ToString::to_string).collect();
        ProbeResult {
            warnings: self.warnings_in_words(),
            level: self.level,
            reason: self.reason,
            message: self.message,
            next_step: self.next_step,
            committed_offset: self.committed_offset,
            min_available_offset: self.min_available_offset,
            high_watermark: self.high_watermark,
            time_to_loss_seconds: self.time_to_loss_seconds,
            lag_seconds: self.lag_seconds,
            retained_bytes: self.retained_bytes,
            wal_budget_bytes: self.wal_budget_bytes,
            time_to_wal_budget_seconds: self.time_to_wal_budget_seconds,
            backlog: self.backlog,
            gave_up: None,
            gap: self.gap,
            accepted_loss: (!losses.is_empty()).then(|| losses.join(". ")),
            memory,
        }
    }

    pub fn exit_code(&self) -> u8 {
        if let Some(outage) = &self.outage {
            return outage.survives.map_or(2, |survives| (!survives).into());
        }
        match self.level {
            Level::Healthy | Level::AtRisk => 0,
            Level::GapDetected => 1,
            Level::Unknown => 2,
        }
    }
}

pub fn judge(evidence: &Evidence, measured: Measured, budget: &Budget) -> Verdict {
    let Evidence { history, state, head, .. } = evidence;
    let committed = state.as_ref().and_then(|state| state.committed());
    let lag = committed.map(|_| measured.lag);
    let verdict = match (find_gap(evidence), lag) {
        (Some(Gap { info, tables, .. }), _) => Verdict {
            time_to_loss_seconds: Some(0),
            tables_with_gap: tables.into_keys().collect(),
            gap: Some(info.clone()),
            ..Verdict::new(Level::GapDetected, &info.reason, info.message, Gap::NEXT_STEP)
        },
        (None, Some(_)) => forecast(&history.limits, &measured, budget),
        (None, None) => Verdict::new(
            Level::Unknown,
            NOT_STARTED,
            "The sink has no checkpoint for this stream yet",
            "Start the stream; its first copy makes one",
        ),
    };
    Verdict {
        committed_offset: committed.map(|position| position.text.clone()),
        min_available_offset: history.floor.position().map(|floor| floor.text.clone()),
        high_watermark: Some(head.position.text.clone()),
        lag_seconds: lag.map(|lag| lag.as_secs()),

        held_tables: evidence.held.iter().cloned().collect(),
        ..verdict.with_room(&history.limits, &measured, budget)
    }
}
