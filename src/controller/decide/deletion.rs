//! What a stream's deletion waits for: a plan's cancellation, then the cleanup. Both have one limit.

use k8s_openapi::jiff::Timestamp;
use kube::core::finalizers::FinalizerExt;

use super::{Pass, backoff, deleted_at, sentences};
use crate::api::plan::Cause;
use crate::api::pod::Task;
use crate::api::stream::DeletionPolicy;
use crate::config::SourceConfig;
use crate::controller::conditions::Notice;
use crate::controller::{names, progress, workloads};

impl Pass<'_> {
    /// Returns whether the stream needs its finalizer.
    pub(super) fn finalize(&mut self) -> bool {
        let cleans_up = self.stream.spec.deletion_policy == DeletionPolicy::Delete;
        let cancels = self.plan_under_way().is_some();
        // The policy may become Delete just before a deletion, too late to add a finalizer.
        let has_slot = self.stream.spec.source.postgres.is_some() && !self.is_guard();
        let Some(since) = deleted_at(self.stream) else { return cleans_up || cancels || has_slot };
        // The API server takes no new finalizer once a deletion has begun.
        self.stream.has_finalizer(names::FINALIZER)
            && (cancels || cleans_up && !self.clean_up(since))
    }

    /// Returns whether that is over.
    fn clean_up(&mut self, since: Timestamp) -> bool {
        let (name, pods) = (self.cleanup_job(), &self.observed.pods);
        let job = self.observed.job(&name);
        let outcome = job.and_then(|job| progress::outcome(job, pods));
        if let Some(Ok(_)) = outcome {
            let cause = Cause::new(
                names::CLEANED_UP,
                "What the stream owned on its source is gone. Its targets stay.",
            );
            self.notices.push(Notice { warning: false, cause });
            return true;
        }
        if self.has_passed(since, self.settings.options.finalizer_timeout) {
            let left = format!("Gave up dropping {}", self.source_objects());
            let why = self.cleanup_trouble().map(|cause| cause.message).unwrap_or_default();
            let next = "A slot holds WAL until it is dropped: run tidemark cleanup --yes with this \
                        stream's manifest, or pg_drop_replication_slot on the source";
            let cause = Cause::new("CleanupAbandoned", sentences(&[&left, next, &why]));
            self.notices.push(Notice { warning: true, cause });
            return true;
        }
        // A failed Job that is not wanted is deleted, and then made again.
        let made = job.and_then(|job| job.metadata.creation_timestamp.as_ref());
        if !(outcome.is_some() && made.is_some_and(|made| self.has_passed(made.0, backoff(3)))) {
            self.wanted_jobs.push(workloads::job(
                self.stream,
                self.settings,
                &name,
                &Task::Cleanup,
            ));
        }
        false
    }

    pub(super) fn cleanup_trouble(&self) -> Option<Cause> {
        let (job, pods) = (self.observed.job(&self.cleanup_job())?, &self.observed.pods);
        match progress::outcome(job, pods) {
            Some(outcome) => outcome.err().as_ref().map(Cause::from),
            None => progress::obstacle(progress::pod_of(job, pods)?),
        }
    }

    fn cleanup_job(&self) -> String {
        names::job(self.stream, workloads::task_name(&Task::Cleanup), "")
    }

    fn source_objects(&self) -> String {
        match self.stream.config().map(|config| config.source) {
            Ok(SourceConfig::Postgres { slot, publication, .. }) => {
                format!("slot {slot} and publication {publication}")
            }
            _ => "the stream's objects on the source".to_owned(),
        }
    }
}
