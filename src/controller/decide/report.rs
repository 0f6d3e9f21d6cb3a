//! A stream's state, conditions and Events: what happened, and what to do next.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::evidence::{self, PROBE_PENDING};
use super::plan::Plan;
use super::{Pass, deleted_at, sentences};
use crate::api::annotations;
use crate::api::plan::Cause;
use crate::api::pod::{Level, NOT_STARTED, WorkerState, WorkerStatus};
use crate::api::status::{Gap, RetentionStatus, State};
use crate::controller::conditions::{
    self, Conditions, HISTORY_RETAINED, Health, OFFSET_PROMOTION, TARGET_VERIFIED,
};
use crate::controller::{names, progress, workloads};

/// A young worker is asked often, since its readiness changes only if it gets to stream.
const WORKER_YOUTH: Duration = Duration::from_secs(30);
const YOUNG_WORKER_POLL: Duration = Duration::from_secs(1);
const NAMED_TABLES: usize = 10;

pub type Situation = (State, Health, Cause);

impl<'a> Pass<'a> {
    pub(super) fn report(&mut self) {
        let retention = self.settle_retention();
        let current = self.current_plan().map(|plan| plan.object);
        self.status.resync_plan = current.or(self.new_plans.first()).map(ResourceExt::name_any);
        let held = self.stream.spec.tables.iter().filter(|table| table.hold);
        self.status.held_tables = held.take(NAMED_TABLES).map(|table| table.name.clone()).collect();
        let (state, health, cause) = self.situation(&retention);
        let (retained, history) = self.history(&retention);
        let (promoting, promotion) = self.offset_promotion();
        let drift = self.verdict_on_drift();
        let has_address = |pod: &Pod| pod.status.as_ref().is_some_and(|it| it.pod_ip.is_some());
        if !self.is_streaming() && self.worker_is_young() && self.worker.is_some_and(has_address) {
            self.look_again = self.look_again.min(YOUNG_WORKER_POLL);
        }

        let generation = self.stream.metadata.generation;
        self.status.observed_generation = generation.unwrap_or_default();
        self.status.state = Some(state);
        self.status.defaulted_headroom = Some(self.stream.has_defaulted_headroom());
        let list = &mut self.status.conditions;
        let is_first = conditions::find(list, OFFSET_PROMOTION).is_none();
        let mut conditions =
            Conditions { list, notices: &mut self.notices, generation, now: self.now };
        if conditions.set_health(health, &cause) && state != State::Starting {
            conditions.announce(health.is_bad(), &cause);
        }
        let is_news = retention.level != Level::Unknown || evidence::failed(&retention);
        if conditions.set(HISTORY_RETAINED, retained, &history) && is_news {
            conditions.announce(retention.level != Level::Healthy, &history);
        }
        if conditions.set(OFFSET_PROMOTION, Some(promoting), &promotion) && !(is_first && promoting)
        {
            conditions.announce(!promoting, &promotion);
        }
        match drift {
            Some((equal, cause)) if conditions.set(TARGET_VERIFIED, equal, &cause) => {
                conditions.announce(equal != Some(true), &cause)
            }
            Some(_) => {}
            None => conditions.list.retain(|condition| condition.type_ != TARGET_VERIFIED),
        }
    }

    fn current_plan(&self) -> Option<&Plan<'a>> {
        let open = || self.plans.iter().filter(|plan| plan.is_open());
        (self.plan_under_way())
            .or(open().find(|plan| plan.gap_id().is_some()))
            .or(open().find(|plan| plan.status.gap.is_some() && !plan.has_void_approval()))
            .or(open().next())
    }

    fn situation(&self, retention: &RetentionStatus) -> Situation {
        if deleted_at(self.stream).is_some() {
            let (health, cause) = match self.cleanup_trouble() {
                Some(cause) => (Health::Retrying, cause),
                None => {
                    (Health::Reconciling, Cause::new("Deleting", "The stream is being deleted."))
                }
            };
            return (State::Deleting, health, cause);
        }
        if let Some(fault) = &self.fault {
            return (State::Stalled, Health::Stalled, fault.clone());
        }
        if let Some(plan) = self.plan_under_way() {
            let (health, cause) = self.quote(plan);
            return (State::Resyncing, health, cause);
        }
        if let Some(gap) = &self.status.gap {
            return (State::GapDetected, Health::Stalled, self.gap_cause(gap));
        }
        if let Some(refusal) = &self.observed.refusal {
            return (State::Stalled, Health::Stalled, refusal.clone());
        }
        if self.is_guard() {
            return self.guarding(retention);
        }
        if self.stream.is_suspended() {
            let unpause = format!("remove the annotation {}", annotations::PAUSED);
            let steps = [
                self.stream.spec.suspend.then_some("unset spec.suspend"),
                self.stream.is_paused().then_some(&unpause),
            ];
            let steps = Vec::from_iter(steps.into_iter().flatten()).join(" and ");
            let message = format!("The worker is stopped, and probes go on. To resume, {steps}.");
            return (State::Suspended, Health::Idle, Cause::new("Suspended", message));
        }
        if self.is_streaming() {
            return self.streaming(retention);
        }
        let is_starting = self.report.is_none_or(|it| it.state == WorkerState::Starting);
        let obstacle = match self.worker {
            Some(pod) => progress::obstacle(pod)
                // Between two kills a pod runs, and that must not hide them.
                .or_else(|| progress::out_of_memory(pod).filter(|_| is_starting))
                .or_else(|| self.obstacle_to_shards(&pod.name_any())),
            None => self.observed.deployment.as_ref().and_then(progress::refusal),
        };
        match (obstacle, self.report) {
            (Some(obstacle), _) => (State::Stalled, Health::Stalled, obstacle),
            (None, Some(report)) => reported(report),
            (None, None) if self.worker.is_none() || self.worker_is_young() => starting(),
            (None, None) => {
                let message = format!(
                    "The worker is not ready, and the operator cannot reach it to ask why. \
                     It may be copying. See kubectl logs deployment/{}.",
                    names::worker(self.stream)
                );
                (State::Starting, Health::Reconciling, Cause::new("WorkerNotReady", message))
            }
        }
    }

    fn streaming(&self, retention: &RetentionStatus) -> Situation {
        // So that whoever waits for Ready finds the retention columns filled in.
        let probing = |job| names::label(job, names::TASK) == Some(workloads::PROBE);
        if [PROBE_PENDING, NOT_STARTED].contains(&retention.reason.as_str())
            && self.wanted_jobs.iter().any(probing)
        {
            let cause = Cause::new("Starting", "Changes stream. A probe has yet to report.");
            return (State::Starting, Health::Reconciling, cause);
        }
        if let Some(loss) = &self.status.accepted_loss {
            let next = "The target may differ from the source. This shows until `tidemark compare` \
                        comes out clean, or a ResyncPlan for those tables completes";
            let cause = Cause::new("StreamingWithLoss", sentences(&["Changes stream", loss, next]));
            return (State::StreamingWithLoss, Health::Ready, cause);
        }
        let stale = self.report.map_or(&self.status.held_tables, |report| &report.waiting_tables);
        let cause = if stale.is_empty() {
            Cause::new("Streaming", "Changes stream to the sink.")
        } else {
            let tables = stale[..stale.len().min(NAMED_TABLES)].join(", ");
            let message = format!(
                "Changes stream, but these tables are stale: {tables}. \
                 A held table rejoins through a ResyncPlan once its hold is removed."
            );
            Cause::new("StreamingSomeTables", message)
        };
        (State::Streaming, Health::Ready, cause)
    }

    fn quote(&self, plan: &Plan) -> (Health, Cause) {
        let (health, Cause { reason, message }) = self.describe(plan);
        let message = format!("ResyncPlan {}: {message}", plan.object.name_any());
        (health, Cause { reason, message })
    }

    fn gap_cause(&self, gap: &Gap) -> Cause {
        if self.is_guard() {
            return self.guarded_gap(gap);
        }
        let effect =
            if gap.whole_stream { "The stream has stopped" } else { "The other tables stream on" };
        let next = match (self.current_plan(), &self.status.resync_plan) {
            (Some(plan), _) if plan.status.digest.is_some() || plan.status.retry.is_some() => {
                self.quote(plan).1.message
            }
            (_, Some(name)) => {
                format!("Review ResyncPlan {name} when it has a digest, and approve it.")
            }
            (_, None) => "A ResyncPlan will follow, for you to review and approve.".to_owned(),
        };
        Cause::new("GapDetected", sentences(&[&gap.message, effect]) + " " + &next)
    }

    fn history(&self, retention: &RetentionStatus) -> (Option<bool>, Cause) {
        if let Some(gap) = &self.status.gap {
            return (Some(false), self.gap_cause(gap));
        }
        match retention.level {
            Level::Healthy => (
                Some(true),
                Cause::new("Healthy", "The source has the history that the stream needs."),
            ),
            Level::AtRisk => (Some(true), Cause::new("AtRisk", &retention.message)),
            _ => (None, Cause::new(&retention.reason, &retention.message)),
        }
    }

    fn offset_promotion(&self) -> (bool, Cause) {
        if self.is_guard() {
            return self.guarded_promotion();
        }
        let message = if self.status.gap.is_some() {
            "The offset stays before the gap until an approved ResyncPlan is verified and promoted."
        } else if self.plan_under_way().is_some() {
            "The offset of the tables under repair stays until their ResyncPlan is promoted."
        } else {
            let message = "The offset moves as changes reach the sink.";
            return (true, Cause::new("OffsetPromotionActive", message));
        };
        (false, Cause::new("OffsetPromotionPaused", message))
    }

    fn worker_is_young(&self) -> bool {
        let created = self.worker.and_then(|pod| pod.metadata.creation_timestamp.as_ref());
        created.is_some_and(|created| created.0 + WORKER_YOUTH > self.now)
    }
}

fn reported(report: &WorkerStatus) -> Situation {
    match (report.state, report.error.as_ref().map(Cause::from)) {
        (WorkerState::Copying, _) => {
            let cause =
                Cause::new("Copying", "The first copy is under way; see status.rowsCopied.");
            (State::Copying, Health::Reconciling, cause)
        }
        (WorkerState::Retrying, Some(Cause { reason, message })) => {
            let message = sentences(&[&message, "The worker keeps trying"]);
            (State::Retrying, Health::Retrying, Cause { reason, message })
        }
        (WorkerState::Stopped, Some(cause)) => (State::Stalled, Health::Stalled, cause),
        _ => starting(),
    }
}

fn starting() -> Situation {
    (State::Starting, Health::Reconciling, Cause::new("Starting", "The worker is starting."))
}
