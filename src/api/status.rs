//! What the operator reports of a CdcStream. It only mirrors: the offset lives in the sink.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plan::Cause;
use super::pod::Level;
use crate::retention::Backlog;

/// The stream as the operator last saw it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CdcStreamStatus {
    /// The generation of the spec that this status describes; -1 until the operator has seen it.
    #[serde(default)]
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// The source position up to which the sink holds every change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committed_offset: Option<String>,
    /// The age of the oldest change that the sink lacks, in seconds. An upper bound while no worker runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<u64>,
    /// `lagSeconds`, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<String>,
    /// Rows that the worker has copied, while a first copy runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_copied: Option<u64>,
    /// When the offset, the lag or the rows copied last changed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    /// Tables whose targets are stale because of `hold`, ten at most. The offset and the lag do not
    /// cover them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_tables: Vec<String>,
    /// Changes that a person gave up with `acceptLoss`. It stays until a comparison of their tables
    /// comes out clean, or a resync of them is promoted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_loss: Option<String>,
    /// The ResyncPlan that is under way or waits for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resync_plan: Option<String>,
    /// Goes up when an approved plan ends. What was seen in an earlier epoch no longer counts.
    #[serde(default)]
    pub epoch: u64,
    /// True: an earlier CRD's default put `headroomRows: 1000` in the spec, and plans treat it as absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaulted_headroom: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<LastProbe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// Ready, Reconciling, Stalled, HistoryRetained and OffsetPromotion; after a comparison, TargetVerified.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The stream in one word. The Ready condition says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Starting,
    Copying,
    Streaming,
    StreamingWithLoss,
    Guarding,
    Retrying,
    Suspended,
    GapDetected,
    Resyncing,
    Stalled,
    Deleting,
}

impl State {
    pub const ALL: [Self; 11] = [
        Self::Starting,
        Self::Copying,
        Self::Streaming,
        Self::StreamingWithLoss,
        Self::Guarding,
        Self::Retrying,
        Self::Suspended,
        Self::GapDetected,
        Self::Resyncing,
        Self::Stalled,
        Self::Deleting,
    ];
}

/// Whether the source still has the history that the stream needs, and for how long.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetentionStatus {
    /// `unknown` means that the probe could not tell. It never stops a stream.
    pub level: Level,
    /// The cause in one word, such as `SlotLost`.
    pub reason: String,
    /// The evidence, and the next step.
    pub message: String,
    /// Seconds until history may be lost if the stream stopped now. Absent: no limit, or not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_to_loss_seconds: Option<u64>,
    /// `timeToLossSeconds`, for people.
    pub time_to_loss: String,
    /// The oldest position from which the source can still stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available_offset: Option<String>,
    /// The source's newest position.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_watermark: Option<String>,
    /// Bytes of log that the source keeps for this stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_bytes: Option<u64>,
    /// The `retainedBytes` that make the stream `at_risk`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_budget_bytes: Option<u64>,
    /// Seconds until `walBudgetBytes` are retained, if the stream stopped now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_to_wal_budget_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<Backlog>,
    /// What could cost the stream its history in another way, such as a failover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Proof that changes are missing, which only a resync can make up for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    /// Tells one gap from another.
    pub id: String,
    /// The cause in one word, such as `SlotLost`.
    pub reason: String,
    /// The evidence.
    pub message: String,
    /// False if other tables stream on.
    pub whole_stream: bool,
    pub found_by: Witness,
    /// The epoch in which it was last seen.
    pub epoch: u64,
}

/// Who saw the gap first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Witness {
    Worker,
    Probe,
}

/// The latest probe that has finished.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastProbe {
    /// Its Job, which stays until the next probe has finished.
    pub job: String,
    /// When its result arrived.
    pub time: Time,
    /// Opaque: the spec and epoch that it looked at. When they change, the next probe runs at once.
    pub basis: String,
    /// Whether the worker was streaming when it started. A change here also brings the next probe.
    pub streaming: bool,
    /// Opaque: write rates, for the next probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// The latest value of the annotation `tidemark.dev/probe-requested` that has had its probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

/// The latest comparison, under `spec.verify` or on request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    /// Its Job, which stays until the next has finished.
    pub job: String,
    /// When its result arrived.
    pub time: Time,
    /// The epoch that it looked at.
    pub epoch: u64,
    /// Rows that differed, in the last comparison that got to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drifted_rows: Option<u64>,
    /// Frequently updated rows that this comparison could prove neither equal nor different.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unverified_rows: Option<u64>,
    /// Why this one did not get to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Cause>,
    /// The latest value of the annotation `tidemark.dev/verify-requested` that has had its comparison.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}
