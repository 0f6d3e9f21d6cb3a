//! What the operator and its data pods tell each other.
//!
//! A data pod has no API token. It runs `tidemark pod` with its [`Assignment`] in a variable. A Job
//! answers in its termination message, and a worker over HTTP, so neither can touch a resource.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::bounds::{BoundsGrowth, WriteRate};
use crate::error::Error;
use crate::retention::Backlog;

/// Holds the [`Assignment`] as JSON. Secrets use the variables of [`crate::config::Side`].
pub const ASSIGNMENT_VARIABLE: &str = "TIDEMARK_ASSIGNMENT";
/// Holds the uid of the Job whose pod leads shards.
pub const JOB_VARIABLE: &str = "TIDEMARK_JOB_UID";
/// A worker, and the pod of an execution, serve [`STATUS_PATH`] and [`READY_PATH`] here.
pub const WORKER_PORT: u16 = 8080;
/// Answers with a [`WorkerStatus`] as JSON.
pub const STATUS_PATH: &str = "/status";
/// 200 while the state is `Streaming` with no gap in any table, else 503, so that a change wakes the operator.
pub const READY_PATH: &str = "/readyz";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The CdcStream: `apiVersion`, `kind`, `metadata.name`, `metadata.namespace` and `spec`.
    pub stream: serde_json::Value,
    /// The cluster, as the sink records the stream's owner.
    pub owner: String,
    /// Take the stream over from another owner.
    pub take_over: bool,
    pub task: Task,
}

/// Every task but `Work` is safe to run again, and ends with an [`Outcome`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    /// Copy and stream until told to stop. On a gap or a refusal it stays up, reports it and looks again.
    Work,
    /// `memory` is [`ProbeResult::memory`] of the last probe.
    Probe {
        memory: Option<String>,
    },
    /// Read-only. No tables: those that have a gap, or all if none has.
    Plan {
        tables: Vec<String>,
        max_rows: Option<u64>,
        accept_loss: bool,
    },
    /// Repair and verify. It takes the fence, as do the two below: stop the worker first.
    Execute {
        ticket: String,
        digest: String,
        pace: Pace,
    },
    Promote {
        digest: String,
    },
    /// End a plan that may have begun, and mark its digest spent.
    Cancel {
        digest: String,
    },
    /// Drop the stream's own slot and publication, for `deletionPolicy: Delete`.
    Cleanup,
    /// Compare while the stream runs.
    Verify,
    /// Ask the source alone whether it still has the slot of a deleted stream.
    Inspect,
    /// One pod of an Indexed Job, which does its part of another pod's work and has no outcome.
    Shard {
        crew: CrewName,
        /// The uid of the leader's Job, or a worker's [`WorkerStatus::shards`].
        engagement: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CrewName {
    /// For a first copy or an execution.
    Writers,
    Verifiers,
    Planners,
}

impl CrewName {
    /// Its name in the sink. Only plans can be made side by side.
    pub fn record(self, engagement: &str) -> String {
        match self {
            Self::Writers => "write".to_owned(),
            Self::Verifiers => "verify".to_owned(),
            Self::Planners => format!("plan-{engagement}"),
        }
    }
}

/// How much of a repair one execution does, and how fast. None: no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pace {
    pub max_actions: Option<u64>,
    /// Counts the plan's earlier executions too, so that a Job that runs again does no more.
    pub max_actions_in_all: Option<u64>,
    pub max_rows_per_second: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairProgress {
    /// Rows written or deleted under the plan, over all its executions.
    pub applied: u64,
    pub remaining: u64,
}

/// A gap that a person let the stream pass with no repair, until a comparison comes out clean.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcceptedLoss {
    pub digest: String,
    pub at: Option<jiff::Timestamp>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub tables: BTreeSet<String>,
}

impl fmt::Display for AcceptedLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 5;
        write!(f, "Plan {} accepted the loss of changes", self.digest)?;
        self.from.iter().try_for_each(|from| write!(f, " after {from}"))?;
        self.to.iter().try_for_each(|to| write!(f, " up to {to}"))?;
        let named: Vec<_> = self.tables.iter().take(NAMED).map(String::as_str).collect();
        write!(f, " in {}", named.join(", "))?;
        match self.tables.len() - named.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more tables"),
        }
    }
}

/// A Job's termination message. The pod exits 0 unless the error is transient, so that the Job
/// retries only what a retry can cure.
pub type Outcome = Result<Done, Error>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Done {
    Probed(ProbeResult),
    Planned(PlanResult),
    /// Ready for promotion: repaired and verified, or its loss accepted.
    Executed(ExecutionResult),
    /// Stopped by its [`Pace`], with rows left.
    Staged(RepairProgress),
    Promoted(PromotionResult),
    Cancelled,
    CleanedUp,
    /// `tables` are those with drift; none, if they are too many to name.
    Verified {
        drifted_rows: u64,
        #[serde(default)]
        unverified_rows: u64,
        tables: Vec<String>,
    },
    Inspected {
        exists: bool,
        retained_bytes: Option<u64>,
    },
}

/// Reasons of errors after which the plan is over, its digest is spent, and a fresh one is due.
pub mod superseded {
    pub const BOUNDS_EXCEEDED: &str = "BoundsExceeded";
    pub const PLAN_OUTDATED: &str = "PlanOutdated";
    pub const ANCHOR_LOST: &str = "AnchorLost";
    pub const DIGEST_SPENT: &str = "DigestSpent";
    pub const ALL: [&str; 4] = [BOUNDS_EXCEEDED, PLAN_OUTDATED, ANCHOR_LOST, DIGEST_SPENT];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Healthy,
    AtRisk,
    GapDetected,
    Unknown,
}

/// The reasons of an `unknown` that is no fault: there is no offset yet, or none in the log.
pub const NOT_STARTED: &str = "NotStarted";
pub const SNAPSHOT_UNFINISHED: &str = "SnapshotUnfinished";

/// A probe always has a result: one that cannot reach a server is `unknown`, with the cause.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeResult {
    pub level: Level,
    /// CamelCase, such as `SlotLost`. `NotStarted` (level `unknown`) before the first copy has begun.
    pub reason: String,
    /// The evidence.
    pub message: String,
    pub next_step: String,
    pub committed_offset: Option<String>,
    pub min_available_offset: Option<String>,
    pub high_watermark: Option<String>,
    /// None: no limit, or not known.
    pub time_to_loss_seconds: Option<u64>,
    pub lag_seconds: Option<u64>,
    pub retained_bytes: Option<u64>,
    pub wal_budget_bytes: Option<u64>,
    pub time_to_wal_budget_seconds: Option<u64>,
    pub backlog: Option<Backlog>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Set if this probe dropped the slot under `giveUpSlotAt`: what to tell people.
    pub gave_up: Option<String>,
    pub gap: Option<GapInfo>,
    /// The accepted losses that are still open, in words.
    pub accepted_loss: Option<String>,
    /// Opaque write-rate samples, to hand to the next probe.
    pub memory: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GapInfo {
    /// Eight hex digits. The same from worker and probe, until a plan for the gap is executed.
    pub id: String,
    pub reason: String,
    /// The evidence.
    pub message: String,
    /// False if other tables stream on.
    pub whole_stream: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanResult {
    pub digest: String,
    /// Opaque: with the manifest, all that an execution needs to know of the plan. Not a secret.
    pub ticket: String,
    /// None: the plan repairs drift.
    pub gap: Option<GapInfo>,
    /// The slot that execution drops and makes again.
    pub replaces_slot: Option<String>,
    pub table_count: u32,
    pub totals: Differences,
    /// The tables that differ most, as many as fit a termination message.
    pub tables: Vec<TableDifferences>,
    pub bounds: Bounds,
    pub bounds_growth: Option<BoundsGrowth>,
    pub write_rate: Option<WriteRate>,
    /// From [`super::bounds::format_headroom`]. None in the result of an earlier release.
    pub headroom: Option<String>,
    /// The views that depend on the targets, each with what the plan means for it.
    pub views: Vec<String>,
    /// Such as that every row of a table would be deleted.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Differences {
    pub missing_in_target: u64,
    pub extra_in_target: u64,
    pub value_mismatch: u64,
}

impl Differences {
    pub fn upserts(&self) -> u64 {
        self.missing_in_target + self.value_mismatch
    }

    pub fn total(&self) -> u64 {
        self.upserts() + self.extra_in_target
    }
}

impl std::iter::Sum for Differences {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            missing_in_target: sum.missing_in_target + next.missing_in_target,
            extra_in_target: sum.extra_in_target + next.extra_in_target,
            value_mismatch: sum.value_mismatch + next.value_mismatch,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDifferences {
    pub name: String,
    #[serde(flatten)]
    pub differences: Differences,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bounds {
    pub max_upserts: u64,
    pub max_deletes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionResult {
    /// Rows written under this plan, over all its runs.
    pub upserts: u64,
    pub deletes: u64,
    pub anchor: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PromotionResult {
    /// Changes after `from`, up to `to`, are in the target only as their net effect.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkerState {
    #[default]
    Starting,
    /// Some table's first copy is under way.
    Copying,
    Streaming,
    /// Backing off after the transient `error`.
    Retrying,
    /// No table can stream: see `gap`, or else `error`.
    Stopped,
    /// Not a worker's: the pod of an execution has repaired, and compares again.
    Verifying,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerStatus {
    pub state: WorkerState,
    pub committed_offset: Option<String>,
    pub lag_seconds: Option<u64>,
    pub rows_copied: u64,
    /// Set while a copy needs shards: what to start them for.
    pub shards: Option<String>,
    pub changes_applied: u64,
    pub gap: Option<GapInfo>,
    /// Tables that wait for a plan's promotion, or are held, while the others stream. At most ten are named.
    pub waiting_tables: Vec<String>,
    pub error: Option<Error>,
    /// As the worker's session found them. Only the command line reads this.
    #[serde(skip)]
    pub accepted_losses: Vec<AcceptedLoss>,
    /// Not a worker's: how far the pod of an execution has come.
    pub repair: Option<RepairProgress>,
}
