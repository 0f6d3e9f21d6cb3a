//! A plan's conditions and Events: where it stands, and what to do next.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::plan::Plan;
use super::{Pass, sentences};
use crate::api::plan::{Cause, Phase};
use crate::api::pod::Task;
use crate::controller::conditions::{self, APPROVED, Conditions, Health, READY};

impl Pass<'_> {
    pub(super) fn describe(&self, plan: &Plan) -> (Health, Cause) {
        if let Some(verdict) = plan.verdict() {
            return verdict;
        }
        let Some(task) = self.next_task(plan) else { return plan.waiting() };
        let name = plan.job_name(&task);
        let obstacle = match self.observed.job(&name) {
            Some(job) => self.observed.obstacle(job).or_else(|| self.obstacle_to_shards(&name)),
            None => self.observed.refusal.clone(),
        };
        if let Some(obstacle) = self.fault.clone().or(obstacle) {
            return (Health::Stalled, obstacle);
        }

        let (reason, doing) = match task {
            Task::Execute { .. } if plan.phase() == Phase::Verifying => {
                ("Verifying", "compares the repaired tables with the source, value for value")
            }
            Task::Execute { .. } if plan.object.spec.accept_loss => {
                ("Executing", "takes the position from which the stream will go on")
            }
            Task::Execute { .. } => ("Executing", "repairs the rows that differ, then verifies"),
            Task::Promote { .. } => ("Promoting", "promotes the offset of the plan's tables"),
            Task::Cancel { .. } => ("Cancelling", "cancels the plan in the sink"),
            _ => ("Planning", "compares source and target, and writes nothing"),
        };
        let why = plan.status.cancelling.as_ref().map_or("", |cause| &cause.message);
        match &plan.status.retry {
            Some(retry) => {
                let again = format!("The Job that {doing} has failed, and will be run again");
                let message = sentences(&[why, &again, &retry.cause.message]);
                (Health::Retrying, Cause::new(&retry.cause.reason, message))
            }
            None => {
                let message = sentences(&[why, &format!("Job {name} {doing}")]);
                (Health::Reconciling, Cause::new(reason, message))
            }
        }
    }
}

impl Plan<'_> {
    /// How the plan ended, if it has.
    pub fn verdict(&self) -> Option<(Health, Cause)> {
        let health = match self.phase() {
            Phase::Completed => Health::Ready,
            // To kstatus, whatever is neither ready nor stalled is still in progress.
            Phase::Failed | Phase::Superseded => Health::Stalled,
            _ => return None,
        };
        let recorded = conditions::find(&self.status.conditions, READY);
        let recorded = recorded.map(|ready| Cause::new(&ready.reason, &ready.message));
        let ended = || Cause::new("PlanEnded", "The plan is over.");
        Some((health, self.ending.clone().or(recorded).unwrap_or_else(ended)))
    }

    fn waiting(&self) -> (Health, Cause) {
        let (spec, status) = (&self.object.spec, &self.status);
        let progress = status.progress.as_ref().map_or(String::new(), |progress| {
            format!("{} rows are repaired and {} are left", progress.applied, progress.remaining)
        });
        match self.phase() {
            phase
                if spec.suspend
                    && self.is_open()
                    && (phase.is_under_way() || self.is_approved()) =>
            {
                let message =
                    sentences(&["The plan is suspended, and the offset has not moved", &progress]);
                let resume = self.patch_command(r#"{"suspend":false}"#);
                (Health::Idle, Cause::new("Suspended", format!("{message} To go on: {resume}")))
            }
            Phase::Executing => {
                let message = format!(
                    "{progress}, so nothing is verified or promoted. \
                     Raise spec.maxActions for another stage, or finish: {}",
                    self.patch_command(r#"{"maxActions":null}"#)
                );
                (Health::Stalled, Cause::new("StageComplete", message))
            }
            Phase::AwaitingApproval if self.is_approved() => {
                let message = "Approved. It begins when the stream's other plan has ended.";
                (Health::Reconciling, Cause::new("Queued", message))
            }
            Phase::AwaitingApproval => {
                let counts = status.counts.unwrap_or_default();
                let found = format!(
                    "The target has {} rows missing, {} stale and {} changed",
                    counts.missing_in_target, counts.extra_in_target, counts.value_mismatch
                );
                let next =
                    format!("Nothing is written until you approve: {}", self.approve_command());
                let loss = if spec.accept_loss {
                    "This plan accepts that loss, and repairs nothing"
                } else {
                    ""
                };
                let bounds = (status.bounds_summary.as_ref())
                    .filter(|_| !spec.accept_loss)
                    .map_or(String::new(), |summary| format!("The repair may make {summary}"));
                let message =
                    sentences(&[&found, &bounds, loss, &status.warnings.join(" ")]) + " " + &next;
                (Health::Stalled, Cause::new("AwaitingApproval", message))
            }
            Phase::AwaitingPromotion => {
                let message = format!(
                    "The target is {}. To promote the offset: {}",
                    if spec.accept_loss { "left as it is" } else { "repaired and verified" },
                    self.patch_command(r#"{"promote":true}"#)
                );
                (Health::Stalled, Cause::new("AwaitingPromotion", message))
            }
            _ => (Health::Idle, Cause::new("Deleting", "The plan or its stream is being deleted.")),
        }
    }

    fn approve_command(&self) -> String {
        let digest = self.status.digest.as_deref().unwrap_or_default();
        self.patch_command(&format!(r#"{{"approval":{{"digest":"{digest}"}}}}"#))
    }

    fn patch_command(&self, spec: &str) -> String {
        let (name, namespace) =
            (self.object.name_any(), self.object.namespace().unwrap_or_default());
        format!(
            r#"kubectl -n {namespace} patch resyncplan {name} --type merge -p '{{"spec":{spec}}}'"#
        )
    }

    pub fn report(&mut self, health: Health, cause: &Cause, now: Timestamp) {
        let generation = self.object.metadata.generation;
        let edited = generation != Some(self.status.observed_generation);
        let (approved, approval) = self.approval_condition();
        let in_vain = !approved && self.approval().is_some() && self.phase() != Phase::Planning;
        let is_superseded = self.phase() == Phase::Superseded;
        self.status.observed_generation = generation.unwrap_or_default();

        let list = &mut self.status.conditions;
        let mut conditions = Conditions { list, notices: &mut self.notices, generation, now };
        let changed = conditions.set(APPROVED, Some(approved), &approval);
        if (approved && changed) || (in_vain && (changed || edited)) {
            conditions.announce(in_vain, &approval);
        }
        if conditions.set_health(health, cause) || self.ending.is_some() {
            conditions.announce(health.is_bad() && !is_superseded, cause);
        }
    }

    fn approval_condition(&self) -> (bool, Cause) {
        let phase = self.phase();
        let recorded = conditions::find(&self.status.conditions, APPROVED);
        // The approval under which a plan began stays on record, whatever becomes of the spec.
        if let Some(recorded) = recorded.filter(|it| it.status == "True")
            && (self.object.phase().is_under_way() || phase.is_final())
        {
            return (true, Cause::new(&recorded.reason, &recorded.message));
        }
        let approved = phase.is_under_way() || !phase.is_final() && self.is_approved();
        let (reason, message) = match self.approval() {
            _ if approved => {
                let by = self.object.spec.approval.as_ref().and_then(|it| it.by.as_ref());
                let by = by.map_or(String::new(), |name| format!(" by {name}"));
                ("Approved", format!("The approval{by} names this plan's digest."))
            }
            None => ("NotApproved", "spec.approval.digest is not set.".to_owned()),
            Some(_) if phase.is_final() => {
                ("PlanEnded", "The plan is over, so its approval does nothing.".to_owned())
            }
            Some(_) if phase == Phase::Planning => {
                ("NotApproved", "The plan has no digest to approve yet.".to_owned())
            }
            Some(_) => (
                "DigestMismatch",
                format!(
                    "spec.approval.digest is not this plan's digest, so nothing is written. \
                     Review the plan, then: {}",
                    self.approve_command()
                ),
            ),
        };
        (approved, Cause::new(reason, message))
    }
}
