//! Which plans the operator makes, and which it lets go.

use std::cmp::Reverse;
use std::time::Duration;

use kube::{Resource, ResourceExt};

use super::plan::Plan;
use super::refresh::HEADROOM_CHANGED;
use super::{Pass, backoff, deleted_at};
use crate::api::ResyncPlan;
use crate::api::plan::{Cause, Phase, ResyncPlanSpec, StreamRef};
use crate::controller::conditions::Notice;
use crate::controller::names;

/// Plans that came to nothing longer ago than this no longer delay the next one.
const BACKOFF_MEMORY: Duration = Duration::from_hours(1);

/// How the labels and annotations begin by which Argo CD, Flux, Helm and kubectl know what they apply.
const APPLIERS_MARKS: [&str; 5] = [
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "kubectl.kubernetes.io/last-applied-configuration",
];

impl<'a> Pass<'a> {
    pub(super) fn plan_for_gap(&mut self) {
        // After a plan has touched the stream, wait to hear what is left of the gap.
        let Some(gap) = self.status.gap.clone().filter(|gap| gap.epoch == self.status.epoch) else {
            return;
        };
        let has_plan = self.plans.iter().any(|plan| plan.is_open() && plan.gap_id().is_some())
            || self.new_plans.iter().any(|plan| names::label(plan, names::GAP).is_some())
            || self.has_stand_in(&gap.id);
        if has_plan
            || self.is_guard()
            || self.plan_under_way().is_some()
            || deleted_at(self.stream).is_some()
        {
            return;
        }

        let in_vain: Vec<_> = self
            .finished_plans()
            .into_iter()
            .take_while(|plan| plan.phase() != Phase::Completed)
            .filter(|plan| plan.gap_id().is_some())
            .filter(|plan| plan.verdict().is_none_or(|(_, cause)| cause.reason != HEADROOM_CHANGED))
            .filter_map(|plan| Some(plan.status.finish_time.as_ref()?.0))
            .filter(|time| *time + BACKOFF_MEMORY > self.now)
            .collect();
        if in_vain.first().is_none_or(|last| self.has_passed(*last, backoff(in_vain.len() as u32)))
        {
            // The version makes a deleted plan's successor a plan of another name.
            let version = self.stream.resource_version().unwrap_or_default();
            let plan = self.new_plan(&version, ResyncPlanSpec::default());
            plan.labels_mut().insert(names::GAP.to_owned(), gap.id);
        }
    }

    /// A person's plan that the sink has ended leaves its drift unrepaired. Its successor waits for
    /// an approval of its own, so this cannot loop.
    pub(super) fn plan_drift_again(&mut self, ended: &Plan) {
        let spec = ResyncPlanSpec { approval: None, promote: false, ..ended.object.spec.clone() };
        if ended.gap_id().is_none() && self.status.gap.is_none() && !spec.accept_loss {
            self.new_plan(&ended.object.uid().unwrap_or_default(), spec);
        }
    }

    pub(super) fn new_plan(&mut self, occasion: &str, spec: ResyncPlanSpec) -> &mut ResyncPlan {
        let name = names::plan(self.stream, occasion);
        let stream_ref = StreamRef { name: self.stream.name_any() };
        let spec = ResyncPlanSpec { stream_ref, ..spec };
        let mut plan = ResyncPlan::new(&name, spec);
        plan.metadata.namespace = self.stream.namespace();
        plan.owner_references_mut().extend(self.stream.controller_owner_ref(&()));
        plan.labels_mut().insert(names::STREAM.to_owned(), names::label_value(self.stream));

        let message = format!("Created ResyncPlan {name}. It writes nothing until it is approved.");
        self.notices
            .push(Notice { warning: false, cause: Cause::new("ResyncPlanCreated", message) });
        self.new_plans.push_mut(plan)
    }

    /// Newest first.
    pub(super) fn finished_plans(&self) -> Vec<&Plan<'a>> {
        let mut finished: Vec<_> = self.plans.iter().filter(|it| it.phase().is_final()).collect();
        finished.sort_by_key(|plan| Reverse(plan.status.finish_time.clone()));
        finished
    }

    pub(super) fn spent_plans(&self) -> Vec<ResyncPlan> {
        let finished = self.finished_plans().into_iter().map(|plan| plan.object);
        let ours = finished.filter(|plan| !self.would_come_back(plan));
        ours.skip(self.settings.options.plan_history.into()).cloned().collect()
    }

    /// Whether something applies or owns the plan, and would make it again if it were deleted. That
    /// includes a plan of the operator's whose approval is in Git.
    fn would_come_back(&self, plan: &ResyncPlan) -> bool {
        let mut marks = plan.labels().keys().chain(plan.annotations().keys());
        marks.any(|key| APPLIERS_MARKS.iter().any(|mark| key.starts_with(mark)))
            || plan.managed_fields().iter().any(|it| it.operation.as_deref() == Some("Apply"))
            || plan
                .owner_references()
                .iter()
                .any(|owner| Some(&owner.uid) != self.stream.meta().uid.as_ref())
    }
}
