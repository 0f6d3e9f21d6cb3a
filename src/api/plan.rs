//! The ResyncPlan. Field comments are the user's documentation, in `kubectl explain`.

#![allow(clippy::duplicated_attributes, reason = "it takes printer columns for duplicates")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::{BoundsGrowth, WriteRate};
use super::{is_default, rules};

/// The RBAC verb on resyncplans that an approval or a manual promotion takes.
pub const APPROVE_VERB: &str = "approve";

/// What to repair, and a person's consent to it.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidemark.dev",
    version = "v1alpha1",
    kind = "ResyncPlan",
    namespaced,
    status = "ResyncPlanStatus",
    derive = "PartialEq",
    shortname = "resync",
    category = "tidemark",
    selectable = ".spec.streamRef.name",
    doc = "Compares a stream's source and target, and repairs the target once a person approves.",
    printcolumn(name = "Stream", type_ = "string", json_path = ".spec.streamRef.name"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Digest", type_ = "string", json_path = ".status.digest"),
    printcolumn(name = "Missing", type_ = "integer", json_path = ".status.counts.missingInTarget"),
    printcolumn(name = "Stale", type_ = "integer", json_path = ".status.counts.extraInTarget"),
    printcolumn(name = "Changed", type_ = "integer", json_path = ".status.counts.valueMismatch"),
    printcolumn(name = "Max-upserts", type_ = "integer", json_path = ".status.bounds.maxUpserts"),
    printcolumn(name = "Max-deletes", type_ = "integer", json_path = ".status.bounds.maxDeletes"),
    printcolumn(
        name = "Deletes-per-hour",
        type_ = "integer",
        json_path = ".status.boundsGrowth.deletesPerHour"
    ),
    printcolumn(name = "Left", type_ = "integer", json_path = ".status.progress.remaining"),
    printcolumn(name = "Accept-loss", type_ = "boolean", json_path = ".spec.acceptLoss"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::immutable("streamRef"),
    rules::immutable("tables"),
    rules::immutable("maxRows"),
    rules::immutable("acceptLoss"),
]))]
pub struct ResyncPlanSpec {
    pub stream_ref: StreamRef,
    /// The tables to repair, as the stream names them. Default: those with a gap, or all if none has
    /// one. Immutable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(min = 1, max = 512)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub tables: Vec<String>,
    /// Fail, and propose nothing, if more rows differ. The plan's bounds stay within it too.
    /// Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rows: Option<u64>,
    /// Repair nothing: once approved, move the offset over the gap and leave the targets as they are.
    /// The stream shows the loss until a comparison comes out clean. Immutable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept_loss: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// Stop once the plan has written or deleted this many rows in all, and say how many are left.
    /// Raise or remove it to go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_actions: Option<u64>,
    /// Write or delete no more rows than this in a second. Comparing is not slowed. A change starts
    /// a new Job, which compares again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_rows_per_second: Option<u64>,
    /// Stop the repair where it is, or keep it from starting. The stream's other tables stream
    /// meanwhile, and the source keeps its log from the plan's anchor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Move the offset once the repair is verified. Needed only if the stream has
    /// `resync.promotion: Manual`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub promote: bool,
}

/// The stream to repair, in the plan's namespace. Immutable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StreamRef {
    /// The CdcStream's name.
    #[schemars(length(max = 253), pattern(rules::OBJECT_NAME))]
    pub name: String,
}

/// Consent to write to the target. To stop a plan that has begun, suspend or delete it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The plan's `status.digest`. Any other value does nothing.
    #[schemars(length(max = 128))]
    pub digest: String,
    /// Who approves. The chart's admission policy takes only the caller's own user name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub by: Option<String>,
}

/// What the comparison found, and how far the repair has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResyncPlanStatus {
    /// The generation of the spec that this status describes; -1 until the operator has seen it.
    #[serde(default)]
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Names this plan and its bounds. Copy it to `spec.approval.digest` to approve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The evidence of the gap that the plan closes. Absent: it repairs drift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// The rows that differed, over all tables, when the plan was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<Counts>,
    /// How many tables the plan covers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_count: Option<u32>,
    /// The tables that differ most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Bounds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds_growth: Option<BoundsGrowth>,
    /// `bounds` and `boundsGrowth` in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds_summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_rate: Option<WriteRate>,
    /// The stream's `resync.headroomRows` when the plan was made, or `unset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<String>,
    /// The replication slot that the repair drops and makes again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces_slot: Option<String>,
    /// The views that depend on the targets, each with what the plan means for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub views: Vec<String>,
    /// What to know before approving.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<Promoted>,
    /// Opaque: the plan as its Jobs read it. It holds no credential and no row value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// Why the plan is being cancelled in the sink, while that lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelling: Option<Cause>,
    /// When the plan became Completed, Failed or Superseded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_time: Option<Time>,
    /// Ready, Reconciling, Stalled and Approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// How far the plan has come. Completed, Failed and Superseded are final.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Planning,
    AwaitingApproval,
    Executing,
    Verifying,
    AwaitingPromotion,
    Completed,
    Failed,
    Superseded,
}

impl Phase {
    /// Approved and not over: the sink may know of the plan.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Executing | Self::Verifying | Self::AwaitingPromotion)
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Superseded)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Rows of the source that the target lacks.
    pub missing_in_target: u64,
    /// Stale rows: in the target, and no longer in the source.
    pub extra_in_target: u64,
    /// Rows in both, with different values.
    pub value_mismatch: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableCounts {
    /// The source table.
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

/// The most that the repair may write, before `boundsGrowth` is added. It stops before it would pass
/// either.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bounds {
    /// Rows inserted or updated.
    pub max_upserts: u64,
    /// Rows deleted.
    pub max_deletes: u64,
}

/// The limits under which the repair runs now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// Goes up with each change of a limit, or of `suspended`.
    pub number: u32,
    /// As in the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_actions: Option<u64>,
    /// As in the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rows_per_second: Option<u64>,
    /// As `suspend` in the spec.
    pub suspended: bool,
    /// The repair has reached `maxActions`, and rows are left.
    pub complete: bool,
}

/// How far the repair has come: exact at the end of a stage, else as its pod last said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// Rows written or deleted under this plan.
    pub applied: u64,
    /// Rows that are known to differ still.
    pub remaining: u64,
    /// When these numbers last changed.
    pub time: Time,
}

/// What the verified repair wrote.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// Rows inserted or updated.
    pub upserts: u64,
    /// Rows deleted.
    pub deletes: u64,
    /// The source position from which the repaired tables stream after promotion.
    pub anchor: String,
}

/// How the offset moved. Changes in between are in the target only as their net effect, or with
/// `acceptLoss`, not at all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Promoted {
    /// The offset before, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The offset after.
    pub to: String,
}

/// The current step has failed, and is tried again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    /// How many times it has failed.
    pub failures: u32,
    /// When the next attempt is due.
    pub time: Time,
    /// Why the last attempt failed.
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// The cause in one word.
    pub reason: String,
    /// What happened, and the next step.
    pub message: String,
}

impl Cause {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }
}

impl From<&crate::error::Error> for Cause {
    fn from(error: &crate::error::Error) -> Self {
        Self::new(&error.reason, error.to_string())
    }
}

impl ResyncPlan {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().and_then(|status| status.phase).unwrap_or_default()
    }
}
