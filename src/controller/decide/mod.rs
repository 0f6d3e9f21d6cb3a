//! From what was observed to what should be: no I/O, no clock, no memory.

mod deletion;
mod evidence;
mod guard;
mod plan;
mod plan_report;
mod refresh;
mod replan;
mod report;
mod schedule;
mod shards;
mod stage;
mod supersede;
#[cfg(test)]
mod tests;
mod verification;

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::core::finalizers::FinalizerExt;
use kube::{Resource, ResourceExt};

use self::plan::Plan;
use super::conditions::Notice;
use super::observe::Observed;
use super::probes::Urgency;
use super::{Settings, names, progress, workloads};
use crate::api::plan::Cause;
use crate::api::pod::{WorkerState, WorkerStatus};
use crate::api::status::CdcStreamStatus;
use crate::api::{CdcStream, ResyncPlan};

pub use self::plan::orphan;

/// Watches report most changes. This covers a worker's progress, and a watch that missed one.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// Each write of a status wakes the operator, which would find that its numbers have moved again.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Decision {
    pub new_plans: Vec<ResyncPlan>,
    pub stream: Update<CdcStream>,
    pub plans: Vec<Update<ResyncPlan>>,
    /// None: leave it as it is.
    pub worker: Option<Deployment>,
    pub spent_jobs: Vec<Job>,
    pub spent_plans: Vec<ResyncPlan>,
    pub new_jobs: Vec<Job>,
    pub probe_urgency: Urgency,
    pub look_again: Duration,
}

impl Decision {
    pub fn writes(&self) -> bool {
        self.stream.writes()
            || self.plans.iter().any(Update::writes)
            || self.worker.is_some()
            || !(self.new_plans.is_empty() && self.spent_plans.is_empty())
            || !(self.new_jobs.is_empty() && self.spent_jobs.is_empty())
    }
}

#[derive(Debug)]
pub struct Update<K> {
    /// As observed, with the status that it should have.
    pub object: K,
    pub status_changed: bool,
    /// Whether it should have the operator's finalizer.
    pub finalizer: bool,
    pub notices: Vec<Notice>,
}

impl<K: Resource> Update<K> {
    pub fn writes(&self) -> bool {
        self.status_changed
            || !self.notices.is_empty()
            || self.finalizer != self.object.has_finalizer(names::FINALIZER)
    }
}

/// One decision in the making. Each submodule adds its part.
struct Pass<'a> {
    observed: &'a Observed,
    settings: &'a Settings,
    stream: &'a CdcStream,
    now: Timestamp,
    /// Why no pod can run this spec.
    fault: Option<Cause>,
    /// The worker's pod, if it runs the current spec.
    worker: Option<&'a Pod>,
    report: Option<&'a WorkerStatus>,
    status: CdcStreamStatus,
    notices: Vec<Notice>,
    /// Oldest first.
    plans: Vec<Plan<'a>>,
    new_plans: Vec<ResyncPlan>,
    /// The Jobs that should be running.
    wanted_jobs: Vec<Job>,
    restart_worker: bool,
    look_again: Duration,
}

pub fn stream(observed: &Observed, settings: &Settings) -> Decision {
    let mut pass = Pass::new(observed, settings);
    pass.weigh_evidence();
    pass.read_verification();
    pass.advance_plans();
    pass.plan_for_gap();
    pass.probe_if_due();
    pass.verify_if_due();
    let finalizer = pass.finalize();
    pass.want_shards();
    pass.report();

    let mut stream = observed.stream.clone();
    stream.status = Some(pass.status.clone());
    Decision {
        worker: pass.worker_change(),
        new_jobs: pass.new_jobs(),
        spent_jobs: pass.spent_jobs(),
        spent_plans: pass.spent_plans(),
        probe_urgency: pass.probe_urgency(),
        stream: Update {
            status_changed: stream.status != observed.stream.status,
            object: stream,
            finalizer,
            notices: pass.notices,
        },
        plans: pass.plans.into_iter().map(Plan::into_update).collect(),
        new_plans: pass.new_plans,
        look_again: pass.look_again,
    }
}

impl<'a> Pass<'a> {
    fn new(observed: &'a Observed, settings: &'a Settings) -> Self {
        let stream = &observed.stream;
        let wanted = workloads::worker(stream, settings, 1);
        let worker = observed.worker().filter(|pod| same_revision(*pod, &wanted));
        let mut plans: Vec<_> = observed.plans.iter().map(Plan::new).collect();
        plans.sort_by_key(|plan| &plan.object.metadata.creation_timestamp);
        Self {
            observed,
            settings,
            stream,
            now: observed.now,
            fault: workloads::check(stream).err().as_ref().map(Cause::from),
            worker,
            report: worker.and(observed.report.as_ref()),
            status: stream.status.clone().unwrap_or_default(),
            notices: Vec::new(),
            plans,
            new_plans: Vec::new(),
            wanted_jobs: Vec::new(),
            restart_worker: false,
            look_again: LONGEST_SLEEP,
        }
    }

    /// Whether `delay` has passed since `start`. If not, the next pass comes no later than that.
    fn has_passed(&mut self, start: Timestamp, delay: Duration) -> bool {
        let elapsed = self.now.duration_since(start);
        let left = match Duration::try_from(elapsed) {
            Ok(elapsed) => delay.saturating_sub(elapsed),
            Err(_) => delay.saturating_add(elapsed.unsigned_abs()),
        };
        if !left.is_zero() {
            self.look_again = self.look_again.min(left);
        }
        left.is_zero()
    }

    /// Readiness alone is enough, for where the worker cannot be asked.
    fn is_streaming(&self) -> bool {
        self.worker.is_some_and(progress::is_ready)
            && self.report.is_none_or(|it| it.state == WorkerState::Streaming && it.gap.is_none())
    }

    /// The annotation's value, unless it is the one that was handled last.
    fn request(&self, annotation: &str, handled: Option<&String>) -> Option<&'a str> {
        names::annotation(self.stream, annotation)
            .filter(|it| handled.is_none_or(|last| last != it))
    }

    fn plan_under_way(&self) -> Option<&Plan<'a>> {
        self.plans.iter().find(|plan| plan.phase().is_under_way())
    }
}

/// Whether the stream's status has the result of this probe or comparison.
pub fn has_read(stream: &CdcStream, job: &Job) -> bool {
    stream.status.as_ref().is_some_and(|status| is_latest(status, job))
}

fn is_latest(status: &CdcStreamStatus, job: &Job) -> bool {
    let probe = status.probe.iter().map(|it| &it.job);
    probe.chain(status.verification.iter().map(|it| &it.job)).any(|name| *name == job.name_any())
}

fn same_revision(one: &impl Resource, other: &impl Resource) -> bool {
    names::annotation(one, names::REVISION) == names::annotation(other, names::REVISION)
}

fn deleted_at(object: &impl Resource) -> Option<Timestamp> {
    object.meta().deletion_timestamp.as_ref().map(|time| time.0)
}

/// 5 s after the first failure, doubling up to 5 min.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs(5 << failures.saturating_sub(1).min(6)).min(Duration::from_mins(5))
}

/// Joins sentences, whether or not they come with their full stops.
fn sentences(parts: &[&str]) -> String {
    let parts = parts.iter().map(|part| part.trim_end_matches('.')).filter(|it| !it.is_empty());
    parts.collect::<Vec<_>>().join(". ") + "."
}
