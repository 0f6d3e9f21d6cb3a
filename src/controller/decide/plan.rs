//! A ResyncPlan's way through its phases, one Job at a time.
//!
//! A plan that has begun ends in one of three ways: promoted, ended by the sink itself
//! ([`superseded::ALL`]), or cancelled by a Job. So no table is left waiting for a plan that is over.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::supersede::gap_closed;
use super::{PROGRESS_INTERVAL, Pass, Update, backoff, deleted_at, sentences};
use crate::api::ResyncPlan;
use crate::api::bounds::describe_bounds;
use crate::api::plan::{
    Applied, Bounds, Cause, Counts, Phase, Promoted, ResyncPlanStatus, Retry, TableCounts,
};
use crate::api::pod::{
    Differences, Done, Outcome, PlanResult, RepairProgress, Task, WorkerState, superseded,
};
use crate::api::stream::Promotion;
use crate::controller::conditions::{Health, Notice};
use crate::controller::{names, progress, workloads};
use crate::error::{Class, Error};

/// For a transient error that is not an outage. An outage is retried for as long as it lasts.
const MAX_RETRIES: u32 = 5;

pub struct Plan<'a> {
    pub object: &'a ResyncPlan,
    pub status: ResyncPlanStatus,
    pub notices: Vec<Notice>,
    /// Why it became final, in the pass in which it did.
    pub ending: Option<Cause>,
}

impl<'a> Plan<'a> {
    pub fn new(object: &'a ResyncPlan) -> Self {
        let mut status = object.status.clone().unwrap_or_default();
        status.phase = Some(object.phase());
        Self { object, status, notices: Vec::new(), ending: None }
    }

    pub fn phase(&self) -> Phase {
        self.status.phase.unwrap_or_default()
    }

    /// The gap for which the operator made this plan.
    pub fn gap_id(&self) -> Option<&'a str> {
        names::label(self.object, names::GAP)
    }

    /// Whether the operator made it for drift that a verification found.
    pub fn repairs_found_drift(&self) -> bool {
        names::label(self.object, names::DRIFT).is_some()
    }

    pub fn is_open(&self) -> bool {
        !self.phase().is_final() && deleted_at(self.object).is_none()
    }

    pub fn approval(&self) -> Option<&'a str> {
        let approval = self.object.spec.approval.as_ref()?;
        Some(approval.digest.as_str()).filter(|digest| !digest.is_empty())
    }

    pub fn is_approved(&self) -> bool {
        self.approval().is_some() && self.approval() == self.status.digest.as_deref()
    }

    /// It names another digest, as one does that Git has applied again.
    pub fn has_void_approval(&self) -> bool {
        self.approval().is_some() && !self.is_approved()
    }

    pub fn job_name(&self, task: &Task) -> String {
        let failures = self.status.retry.as_ref().map_or(0, |retry| retry.failures);
        let occasion = format!("{}/{failures}", self.stage().number);
        names::job(self.object, workloads::task_name(task), &occasion)
    }

    pub fn into_update(self) -> Update<ResyncPlan> {
        let finalizer = self.phase().is_under_way();
        let object = ResyncPlan { status: Some(self.status), ..self.object.clone() };
        let status_changed = object.status != self.object.status;
        Update { object, status_changed, finalizer, notices: self.notices }
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        self.status.phase = Some(phase);
        self.status.retry = None;
    }

    fn end(&mut self, phase: Phase, cause: Cause, now: Timestamp) {
        self.enter(phase);
        self.status.cancelling = None;
        self.status.finish_time = Some(Time(now));
        self.ending = Some(cause);
    }

    fn cancel(&mut self, cause: Cause) {
        if self.status.cancelling.is_none() {
            self.status.cancelling = Some(cause);
            self.status.retry = None;
        }
    }

    fn take(&mut self, outcome: Outcome, now: Timestamp) {
        match outcome {
            Ok(Done::Planned(result)) if self.gap_id().is_some() && result.gap.is_none() => {
                self.end(Phase::Superseded, gap_closed(), now);
            }
            Ok(Done::Planned(result)) => self.propose(result),
            Ok(Done::Executed(result)) => {
                let (upserts, deletes, anchor) = (result.upserts, result.deletes, result.anchor);
                self.status.applied = Some(Applied { upserts, deletes, anchor });
                if !self.object.spec.accept_loss {
                    self.set_progress(
                        RepairProgress { applied: upserts + deletes, remaining: 0 },
                        now,
                    );
                }
                self.enter(Phase::AwaitingPromotion);
            }
            Ok(Done::Staged(progress)) => self.complete_stage(progress, now),
            Ok(Done::Promoted(result)) => {
                let to = &result.to;
                let message = match self.object.spec.accept_loss {
                    true => format!(
                        "The loss is accepted, and the offset promoted to {to}. \
                         Changes that the stream missed are not in the target."
                    ),
                    false => format!(
                        "The target is repaired and verified, and its offset promoted to {to}. \
                         Changes that the stream missed are in it only as their net effect."
                    ),
                };
                self.status.promoted = Some(Promoted { from: result.from, to: result.to });
                self.end(Phase::Completed, Cause::new("Completed", message), now);
            }
            Ok(Done::Cancelled) => self.end_cancelled(now),
            Ok(
                Done::Probed(_) | Done::CleanedUp | Done::Verified { .. } | Done::Inspected { .. },
            ) => {}
            Err(error) => self.fail(&error, now),
        }
    }

    fn propose(&mut self, result: PlanResult) {
        let tables = result.tables.into_iter();
        let status = &mut self.status;
        status.digest = Some(result.digest);
        status.ticket = Some(result.ticket);
        status.gap = result.gap.map(|gap| gap.message);
        status.replaces_slot = result.replaces_slot;
        status.table_count = Some(result.table_count);
        status.counts = Some(counts(result.totals));
        status.tables = tables
            .map(|it| TableCounts { name: it.name, counts: counts(it.differences) })
            .collect();
        status.bounds = Some(Bounds {
            max_upserts: result.bounds.max_upserts,
            max_deletes: result.bounds.max_deletes,
        });
        status.bounds_growth = result.bounds_growth;
        status.bounds_summary = Some(describe_bounds(result.bounds, result.bounds_growth));
        status.write_rate = result.write_rate;
        status.headroom = result.headroom;
        status.views = result.views;
        status.warnings = result.warnings;
        self.enter(Phase::AwaitingApproval);
    }

    fn fail(&mut self, error: &Error, now: Timestamp) {
        let cause = Cause::from(error);
        let is_over = self.phase().is_under_way() && superseded::ALL.contains(&&*error.reason);
        let repeated =
            self.status.retry.as_ref().filter(|retry| retry.cause.reason == error.reason);
        let has_exhausted_retries = error.class == Class::Transient
            && !error.is_outage()
            && repeated.is_some_and(|retry| retry.failures >= MAX_RETRIES);
        let is_lasting =
            matches!(error.class, Class::Refused | Class::NeedsResync) || has_exhausted_retries;
        let cancelling = self.status.cancelling.is_some();
        match self.phase() {
            _ if is_over && cancelling => self.end_cancelled(now),
            _ if is_over => self.end(Phase::Superseded, cause, now),
            // A gap needs its plan whatever stands in the way, so that one keeps trying.
            Phase::Planning if is_lasting && self.gap_id().is_none() => {
                self.end(Phase::Failed, cause, now);
            }
            phase if is_lasting && phase.is_under_way() && !cancelling => self.cancel(cause),
            _ => {
                let failures = self.status.retry.as_ref().map_or(0, |retry| retry.failures) + 1;
                let time = Time(now + backoff(failures));
                self.status.retry = Some(Retry { failures, time, cause });
                if self.phase() == Phase::Verifying {
                    self.status.phase = Some(Phase::Executing);
                }
            }
        }
    }

    fn end_cancelled(&mut self, now: Timestamp) {
        let cause = self.status.cancelling.clone().unwrap_or_else(deleted);
        self.end(Phase::Failed, cause, now);
    }
}

impl<'a> Pass<'a> {
    pub(super) fn advance_plans(&mut self) {
        let mut plans = std::mem::take(&mut self.plans);
        for plan in &mut plans {
            self.advance(plan);
        }
        // Only now is it known which plans and which gap are over.
        for index in (0..plans.len()).rev() {
            if let Some(cause) = self.obsolete(&plans[index], &plans) {
                plans[index].end(Phase::Superseded, cause, self.now);
            } else if let Some(cause) = self.detect_headroom_change(&mut plans[index]) {
                plans[index].end(Phase::Superseded, cause, self.now);
                self.create_successor(&plans[index], &plans);
            }
        }
        let mut busy = plans.iter().any(|plan| plan.phase().is_under_way());
        for plan in &mut plans {
            let may_begin = !busy
                && plan.is_open()
                && !plan.object.spec.suspend
                && deleted_at(self.stream).is_none();
            if may_begin && plan.phase() == Phase::AwaitingApproval && plan.is_approved() {
                plan.enter(Phase::Executing);
                busy = true;
            }
            self.announce_supersession(plan);
            plan.adopt_limits();
            self.want_job(plan);
            let (health, cause) = self.describe(plan);
            plan.report(health, &cause, self.now);
        }
        self.plans = plans;
    }

    /// Whoever watches the stream learns why its plan ended, in the pass in which it did.
    fn announce_supersession(&mut self, plan: &Plan) {
        if let Some(Cause { reason, message }) = &plan.ending
            && plan.phase() == Phase::Superseded
        {
            let name = plan.object.name_any();
            let message = format!("ResyncPlan {name} is superseded ({reason}): {message}");
            let warning = plan.object.phase().is_under_way();
            self.notices
                .push(Notice { warning, cause: Cause::new("ResyncPlanSuperseded", message) });
        }
    }

    /// The Job that the plan needs next, if it is not waiting for a person.
    pub(super) fn next_task(&self, plan: &Plan) -> Option<Task> {
        let digest = plan.status.digest.clone().unwrap_or_default();
        let (spec, stage) = (&plan.object.spec, plan.stage());
        match plan.phase() {
            _ if plan.status.cancelling.is_some() => Some(Task::Cancel { digest }),
            Phase::Planning if plan.is_open() && deleted_at(self.stream).is_none() => {
                let (max_rows, accept_loss) = (spec.max_rows, spec.accept_loss);
                Some(Task::Plan { tables: spec.tables.clone(), max_rows, accept_loss })
            }
            Phase::Executing if stage.suspended || stage.complete => None,
            Phase::Executing | Phase::Verifying => Some(Task::Execute {
                ticket: plan.status.ticket.clone().unwrap_or_default(),
                digest,
                pace: plan.pace(),
            }),
            Phase::AwaitingPromotion => Some(Task::Promote { digest }).filter(|task| {
                let is_automatic =
                    self.stream.spec.resync.promotion == Promotion::AfterVerification;
                (spec.promote || is_automatic) && !spec.suspend
                    // The offset may have moved already, so consent cannot be taken back.
                    || self.observed.job(&plan.job_name(task)).is_some()
            }),
            _ => None,
        }
    }

    fn advance(&mut self, plan: &mut Plan) {
        let had_begun = plan.phase().is_under_way();
        let job = self.next_task(plan).and_then(|task| self.observed.job(&plan.job_name(&task)));
        if let Some(outcome) = job.and_then(|job| progress::outcome(job, &self.observed.pods)) {
            plan.take(outcome, self.now);
        } else if job.is_some() && plan.phase() == Phase::Executing {
            self.follow_repair(plan);
        }

        let deletion = deleted_at(plan.object).into_iter().chain(deleted_at(self.stream)).min();
        if let Some(since) = deletion.filter(|_| plan.phase().is_under_way()) {
            plan.cancel(deleted());
            if self.has_passed(since, self.settings.options.finalizer_timeout) {
                let cause = abandoned(plan);
                self.notices.push(Notice { warning: true, cause: cause.clone() });
                plan.end(Phase::Failed, cause, self.now);
            }
        }

        if had_begun && plan.phase().is_final() {
            self.status.epoch += 1;
            if plan.phase() == Phase::Completed && plan.object.spec.accept_loss {
                // The next probe names the interval and the tables.
                let loss =
                    format!("ResyncPlan {} accepted the loss of changes", plan.object.name_any());
                self.notices.push(Notice {
                    warning: true,
                    cause: Cause::new("LossAccepted", sentences(&[&loss])),
                });
                self.status.accepted_loss = Some(loss);
            }
            match plan.phase() {
                Phase::Completed if plan.status.gap.is_some() => self.status.gap = None,
                Phase::Superseded if deletion.is_none() => self.plan_drift_again(plan),
                _ => {}
            }
        }
    }

    fn follow_repair(&mut self, plan: &mut Plan) {
        let observed = self.observed;
        let Some(report) = &observed.report else { return };
        let verifies = report.state == WorkerState::Verifying;
        if verifies {
            // Not `enter`: the Job is the same, and its name counts the failures so far.
            plan.status.phase = Some(Phase::Verifying);
        }
        let written = plan.status.progress.as_ref().map(|progress| progress.time.0);
        if let Some(progress) = report.repair
            && (verifies || written.is_none_or(|time| self.has_passed(time, PROGRESS_INTERVAL)))
        {
            plan.set_progress(progress, self.now);
        }
    }

    fn want_job(&mut self, plan: &Plan) {
        let Some(task) = self.next_task(plan) else { return };
        let retry = plan.status.retry.as_ref();
        if retry.is_none_or(|retry| self.has_passed(retry.time.0, Duration::ZERO)) {
            let mut job = workloads::job(self.stream, self.settings, &plan.job_name(&task), &task);
            job.labels_mut().insert(names::PLAN.to_owned(), names::label_value(plan.object));
            self.wanted_jobs.push(job);
        }
    }
}

/// For a plan whose stream does not exist. One that has not begun waits for it.
pub fn orphan(object: &ResyncPlan, now: Timestamp) -> Update<ResyncPlan> {
    let mut plan = Plan::new(object);
    if plan.phase().is_under_way() {
        plan.end(Phase::Failed, abandoned(&plan), now);
    }
    let (health, cause) = plan.verdict().unwrap_or_else(|| {
        let stream = &object.spec.stream_ref.name;
        let message = format!(
            "There is no CdcStream {stream} in this namespace. Create it, or delete the plan."
        );
        (Health::Stalled, Cause::new("StreamNotFound", message))
    });
    plan.report(health, &cause, now);
    plan.into_update()
}

fn counts(found: Differences) -> Counts {
    let Differences { missing_in_target, extra_in_target, value_mismatch } = found;
    Counts { missing_in_target, extra_in_target, value_mismatch }
}

fn deleted() -> Cause {
    Cause::new("Cancelled", "The plan or its stream was deleted. The offset has not moved.")
}

fn abandoned(plan: &Plan) -> Cause {
    let what = format!("ResyncPlan {} could not be cancelled in the sink", plan.object.name_any());
    let why = plan.status.retry.as_ref().map_or("", |retry| &retry.cause.message);
    let next = "Its tables may wait until another plan for them completes: create one";
    Cause::new("CancelAbandoned", sentences(&[&what, why, next]))
}
