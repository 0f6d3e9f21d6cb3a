//! Replaces a plan that awaits approval when the stream's `resync.headroomRows` changes.

use kube::ResourceExt;

use super::plan::Plan;
use super::{Pass, deleted_at};
use crate::api::bounds::format_headroom;
use crate::api::plan::{Cause, Phase, ResyncPlanSpec};
use crate::controller::names;

pub const HEADROOM_CHANGED: &str = "HeadroomChanged";

impl Pass<'_> {
    /// Why `plan` must be made again. An approved plan keeps the bounds that were approved.
    pub(super) fn detect_headroom_change(&self, plan: &mut Plan) -> Option<Cause> {
        let is_replaceable = plan.phase() == Phase::AwaitingApproval
            && plan.is_open()
            && !plan.is_approved()
            && !plan.object.spec.accept_loss
            && deleted_at(self.stream).is_none();
        if !is_replaceable {
            return None;
        }
        let current = format_headroom(self.stream.get_headroom_rows());
        // A plan of an earlier release has none recorded, and an upgrade must not replace it.
        let planned = plan.status.headroom.get_or_insert_with(|| current.clone());
        (*planned != current).then(|| {
            let message = format!(
                "spec.resync.headroomRows changed from {planned} to {current}. This plan wrote \
                 nothing. Review the plan that follows, which has the new bounds."
            );
            Cause::new(HEADROOM_CHANGED, message)
        })
    }

    /// Creates a plan with the spec and the purpose of `superseded`, and no approval.
    pub(super) fn create_successor(&mut self, superseded: &Plan, plans: &[Plan]) {
        // A user's plan that replaced the operator's is the only plan for the gap.
        let is_only_gap_plan = superseded.status.gap.is_some()
            && !plans.iter().any(|plan| plan.is_open() && plan.gap_id().is_some());
        let stream_gap = self.status.gap.as_ref().filter(|_| is_only_gap_plan);
        let gap_id = superseded.gap_id().or(stream_gap.map(|gap| &*gap.id)).map(str::to_owned);
        let drift = names::label(superseded.object, names::DRIFT).map(str::to_owned);

        let spec =
            ResyncPlanSpec { approval: None, promote: false, ..superseded.object.spec.clone() };
        let successor = self.new_plan(&superseded.object.uid().unwrap_or_default(), spec);
        successor.labels_mut().extend(gap_id.map(|id| (names::GAP.to_owned(), id)));
        successor.labels_mut().extend(drift.map(|value| (names::DRIFT.to_owned(), value)));
    }
}
