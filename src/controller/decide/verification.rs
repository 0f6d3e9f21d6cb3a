//! A comparison at intervals or on request while the stream runs, and a plan for any drift.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::Pass;
use crate::api::annotations;
use crate::api::plan::{Cause, ResyncPlanSpec};
use crate::api::pod::{Done, Task};
use crate::api::status::Verification;
use crate::controller::{names, progress, workloads};
use crate::error::Error;

const FAILED_INTERVAL: Duration = Duration::from_mins(5);

impl Pass<'_> {
    pub(super) fn read_verification(&mut self) {
        let was_asked = names::annotation(self.stream, annotations::VERIFY_REQUESTED).is_some();
        if self.stream.spec.verify.is_none() && !was_asked {
            self.status.verification = None;
            return;
        }
        let name = self.next_verification();
        let job = self.observed.job(&name);
        let pods = &self.observed.pods;
        let stuck = |job| {
            let cause = progress::obstacle(progress::pod_of(job, pods)?);
            // A shard that crashes comes back, and the comparison goes on.
            let cause = cause.or_else(|| {
                self.obstacle_to_shards(&name).filter(|it| it.reason != "WorkerCrashing")
            })?;
            Some(Err(Error::transient(&cause.reason, cause.message)))
        };
        let Some(outcome) = job.and_then(|job| progress::outcome(job, pods).or_else(|| stuck(job)))
        else {
            return;
        };
        let requested = self.verify_request().map(str::to_owned);
        let last = self.status.verification.take();
        let (earlier, handled) = last.map(|it| (it.drifted_rows, it.request)).unwrap_or_default();
        let (drifted_rows, unverified_rows, failure) = match outcome {
            Ok(Done::Verified { drifted_rows, unverified_rows, tables }) => {
                let is_covered = self.plans.iter().any(|plan| {
                    let covered = &plan.object.spec.tables;
                    let has_all =
                        !tables.is_empty() && tables.iter().all(|it| covered.contains(it));
                    plan.is_open() && !plan.has_void_approval() && (covered.is_empty() || has_all)
                });
                if drifted_rows > 0 && !is_covered {
                    let plan =
                        self.new_plan(&name, ResyncPlanSpec { tables, ..Default::default() });
                    plan.labels_mut().insert(names::DRIFT.to_owned(), "true".to_owned());
                }
                (Some(drifted_rows), Some(unverified_rows), None)
            }
            other => (earlier, None, other.err().as_ref().map(Cause::from)),
        };
        let (time, epoch, request) = (Time(self.now), self.status.epoch, requested.or(handled));
        self.status.verification = Some(Verification {
            job: name,
            time,
            epoch,
            drifted_rows,
            unverified_rows,
            failure,
            request,
        });
    }

    pub(super) fn verify_if_due(&mut self) {
        if !self.worker_should_run() || self.plan_under_way().is_some() {
            return;
        }
        let name = self.next_verification();
        let is_due = match (self.status.verification.clone(), &self.stream.spec.verify) {
            _ if self.verify_request().is_some() => true,
            // A repair has ended since, which may have cleared the drift.
            (Some(last), verify) if last.epoch != self.status.epoch => {
                verify.is_some() || last.drifted_rows > Some(0)
            }
            (Some(last), Some(verify)) => {
                let limit = if last.failure.is_some() { FAILED_INTERVAL } else { Duration::MAX };
                self.has_passed(last.time.0, verify.interval.duration().min(limit))
            }
            (_, verify) => verify.is_some(),
        };
        if self.observed.job(&name).is_some() || is_due && self.is_streaming() {
            self.wanted_jobs.push(workloads::job(self.stream, self.settings, &name, &Task::Verify));
        }
    }

    /// The status and cause of the condition, once there is a result.
    pub(super) fn verdict_on_drift(&self) -> Option<(Option<bool>, Cause)> {
        let last = self.status.verification.as_ref()?;
        Some(match (last.drifted_rows, &last.failure) {
            (Some(1..), _) => {
                let message = "Rows in the target differ from the source, and no change in flight \
                               explains that. Review the ResyncPlan that the operator made for them.";
                (Some(false), Cause::new("DriftDetected", message))
            }
            (_, Some(failure)) => (None, failure.clone()),
            _ if last.unverified_rows > Some(0) => {
                let message = "No difference was found, but some frequently updated rows could not \
                               be verified: see status.verification.unverifiedRows.";
                (None, Cause::new("RowsUnverified", message))
            }
            _ => (
                Some(true),
                Cause::new("Verified", "The tables that stream are equal to their source."),
            ),
        })
    }

    fn verify_request(&self) -> Option<&str> {
        let handled = self.status.verification.as_ref().and_then(|last| last.request.as_ref());
        self.request(annotations::VERIFY_REQUESTED, handled)
    }

    fn next_verification(&self) -> String {
        let last = self.status.verification.as_ref().map_or("", |last| &last.job);
        let task = workloads::task_name(&Task::Verify);
        names::job(
            self.stream,
            task,
            &format!("{last}/{}/{:?}", self.status.epoch, self.verify_request()),
        )
    }
}
