//! Decisions, played against a cluster in memory.

mod guards;
mod lag;
mod limits;
mod plans;
mod refresh;
mod requests;
mod stages;
mod streams;
mod supersede;
mod verification;

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::core::finalizers::FinalizerExt;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Decision, Update};
use crate::api::plan::{Approval, Phase};
use crate::api::pod::{
    Bounds, Differences, Done, ExecutionResult, GapInfo, Level, Outcome, PlanResult, ProbeResult,
    PromotionResult, WorkerState, WorkerStatus,
};
use crate::api::status::{CdcStreamStatus, State};
use crate::api::stream::CdcStreamSpec;
use crate::api::{ResyncPlan, manifest};
use crate::controller::observe::Observed;
use crate::controller::workloads::{CONTAINER, EXCLUSIVE, WORKER};
use crate::controller::{Options, Settings, conditions, names, progress};
use crate::error::Error;

const DIGEST: &str = "7f3a9c01d2b4e8aa";

struct World {
    observed: Observed,
    settings: Settings,
    /// The reasons of all Events so far.
    events: Vec<String>,
    /// Counts writes, and so gives uids and resource versions.
    version: u32,
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn task(object: &impl Resource) -> &str {
    names::label(object, names::TASK).unwrap()
}

impl World {
    fn new() -> Self {
        Self::of_sample("postgres-to-clickhouse")
    }

    fn of_sample(name: &str) -> Self {
        let options = Options::of(&[]).unwrap();
        let sample = std::fs::read_to_string(format!("config/samples/{name}.yaml")).unwrap();
        let mut stream = manifest::parse(&sample, None).unwrap();
        stream.metadata =
            typed(json!({"name": "orders", "namespace": "shop", "uid": "stream", "generation": 1}));
        let observed = Observed::new(stream, "2027-01-01T00:00:00Z".parse().unwrap());
        let settings = Settings { options, owner: "cluster:test".to_owned() };
        let mut world = Self { observed, settings, events: Vec::new(), version: 0 };
        world.settle();
        world
    }

    fn streaming() -> Self {
        let mut world = Self::new();
        world.finish("probe", probed(Level::Unknown, "NotStarted", None));
        world.worker_says(WorkerState::Streaming, None);
        world.finish("probe", healthy());
        world
    }

    /// Suspended, with a gap that a probe found and a plan that waits for approval.
    fn with_plan() -> Self {
        let mut world = Self::streaming();
        world.edit(|spec| spec.suspend = true);
        world.finish("probe", lost("aaaa"));
        world.finish("plan", planned(Some("aaaa")));
        world
    }

    /// Reconciles until nothing changes.
    fn settle(&mut self) {
        for _ in 0..10 {
            let before = self.version;
            self.reconcile();
            self.run_worker();
            if self.version == before {
                return;
            }
        }
        panic!("the operator keeps writing");
    }

    fn reconcile(&mut self) {
        let decision = super::stream(&self.observed, &self.settings);
        let Decision {
            new_plans, stream, plans, worker, spent_jobs, spent_plans, new_jobs, ..
        } = decision;
        for plan in new_plans {
            self.add_plan(plan);
        }
        self.observed.stream = self.save(stream);
        for update in plans {
            let plan = self.save(update);
            self.observed.plans.retain(|old| old.uid() != plan.uid());
            if plan.metadata.deletion_timestamp.is_none() || !plan.finalizers().is_empty() {
                self.observed.plans.push(plan);
            }
        }
        self.observed.plans.sort_by_key(|plan| plan.uid());
        self.observed.plans.retain(|plan| spent_plans.iter().all(|it| it.uid() != plan.uid()));
        if let Some(worker) = worker {
            self.version += 1;
            self.observed.deployment = Some(worker);
        }
        for job in spent_jobs {
            self.version += 1;
            self.observed.jobs.retain(|it| it.uid() != job.uid());
            self.observed.pods.retain(|pod| pod.name_any() != job.name_any());
        }
        for mut job in new_jobs {
            self.admit(&mut job);
            let mut pod = self.pod(&job.spec.as_ref().unwrap().template, &job.name_any());
            pod.owner_references_mut().extend(job.controller_owner_ref(&()));
            self.observed.pods.push(pod);
            self.observed.jobs.push(job);
        }
        let writers = EXCLUSIVE.iter().chain(&[WORKER]).flat_map(|it| self.observed.live_pods(it));
        assert!(writers.count() <= 1, "two pods write to the sink");
    }

    /// The Deployment's controller.
    fn run_worker(&mut self) {
        let Some(mut deployment) = self.observed.deployment.take() else { return };
        let replicas = progress::replicas(&deployment);
        let wanted = |pod: &Pod| replicas == 1 && super::same_revision(pod, &deployment);
        if !self.observed.worker().is_some_and(wanted) {
            self.observed.report = None;
            self.observed.pods.retain(|pod| task(pod) != WORKER);
            if replicas == 1 {
                let pod = self.pod(&deployment.spec.as_ref().unwrap().template, WORKER);
                self.observed.pods.push(pod);
            }
        }
        deployment.status = typed(json!({"replicas": replicas}));
        self.observed.deployment = Some(deployment);
    }

    fn admit(&mut self, object: &mut impl Resource) {
        self.version += 1;
        object.meta_mut().uid = Some(format!("{:06}", self.version));
        object.meta_mut().generation = Some(1);
        object.meta_mut().creation_timestamp = Some(Time(self.observed.now));
    }

    fn pod(&mut self, template: &PodTemplateSpec, name: &str) -> Pod {
        let mut pod: Pod = typed(json!(template));
        pod.metadata.name = Some(name.to_owned());
        self.admit(&mut pod);
        pod
    }

    fn save<K: Resource>(&mut self, update: Update<K>) -> K {
        let Update { mut object, status_changed, finalizer, notices } = update;
        let finalizer_changed = match finalizer {
            true => object.add_finalizer(names::FINALIZER),
            false => object.remove_finalizer(names::FINALIZER),
        };
        if status_changed || finalizer_changed {
            self.version += 1;
            object.meta_mut().resource_version = Some(self.version.to_string());
        }
        self.events.extend(notices.into_iter().map(|notice| notice.cause.reason));
        object
    }

    fn add_plan(&mut self, mut plan: ResyncPlan) {
        self.admit(&mut plan);
        self.observed.plans.push(plan);
    }

    fn wait(&mut self, seconds: u64) {
        self.observed.now += Duration::from_secs(seconds);
        self.settle();
    }

    fn edit(&mut self, change: impl FnOnce(&mut CdcStreamSpec)) {
        change(&mut self.observed.stream.spec);
        *self.observed.stream.metadata.generation.as_mut().unwrap() += 1;
        self.settle();
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.observed.stream.annotations_mut().insert(key.to_owned(), value.to_owned());
        self.settle();
    }

    /// Edits the newest plan.
    fn edit_plan(&mut self, change: impl FnOnce(&mut ResyncPlan)) {
        let plan = self.observed.plans.last_mut().unwrap();
        change(plan);
        *plan.metadata.generation.as_mut().unwrap() += 1;
        self.settle();
    }

    fn approve(&mut self, digest: &str) {
        self.edit_plan(|plan| {
            plan.spec.approval = Some(Approval { digest: digest.to_owned(), by: None })
        });
    }

    fn delete_plan(&mut self) {
        let now = self.observed.now;
        self.edit_plan(|plan| plan.metadata.deletion_timestamp = Some(Time(now)));
    }

    fn delete_stream(&mut self) {
        self.observed.stream.metadata.deletion_timestamp = Some(Time(self.observed.now));
        self.edit(|_| {});
    }

    fn set_pod_status(&mut self, of: &str, status: Value) {
        let mut pods = self.observed.pods.iter_mut();
        let pod = pods.find(|pod| task(*pod) == of && !progress::has_ended(pod));
        pod.unwrap_or_else(|| panic!("no {of} pod runs")).status = typed(status);
        self.settle();
    }

    fn set_container_state(&mut self, of: &str, state: Value) {
        self.set_pod_status(
            of,
            json!({"containerStatuses": [{"name": CONTAINER, "state": state}]}),
        );
    }

    fn finish(&mut self, of: &str, outcome: Outcome) {
        let message = json!(outcome).to_string();
        self.set_container_state(of, json!({"terminated": {"exitCode": 0, "message": message}}));
    }

    fn set_worker_ready(&mut self, ready: bool) {
        let status = if ready { "True" } else { "False" };
        self.set_pod_status(WORKER, json!({"conditions": [{"type": "Ready", "status": status}]}));
    }

    fn worker_says(&mut self, state: WorkerState, gap_id: Option<&str>) {
        self.observed.report = Some(WorkerStatus { state, gap: gap(gap_id), ..Default::default() });
        self.set_worker_ready(state == WorkerState::Streaming && gap_id.is_none());
    }

    fn runs(&self, of: &str) -> bool {
        self.observed.live_pods(of).next().is_some()
    }

    fn jobs(&self, of: &str) -> Vec<&Job> {
        self.observed.jobs.iter().filter(|job| task(*job) == of).collect()
    }

    fn worker_uid(&self) -> String {
        self.observed.worker().unwrap().uid().unwrap()
    }

    fn status(&self) -> &CdcStreamStatus {
        self.observed.stream.status.as_ref().unwrap()
    }

    fn state(&self) -> State {
        self.status().state.unwrap()
    }

    fn level(&self) -> Level {
        self.status().retention.as_ref().unwrap().level
    }

    /// Oldest first.
    fn phases(&self) -> Vec<Phase> {
        self.observed.plans.iter().map(ResyncPlan::phase).collect()
    }

    fn condition(&self, type_: &str) -> (&str, &str) {
        status_and_reason(&self.status().conditions, type_)
    }

    fn plan_condition(&self, type_: &str) -> (&str, &str) {
        let status = self.observed.plans.last().unwrap().status.as_ref().unwrap();
        status_and_reason(&status.conditions, type_)
    }

    fn count(&self, event: &str) -> usize {
        self.events.iter().filter(|reason| *reason == event).count()
    }
}

fn status_and_reason<'a>(list: &'a [Condition], type_: &str) -> (&'a str, &'a str) {
    let condition = conditions::find(list, type_).unwrap();
    (&condition.status, &condition.reason)
}

fn gap(id: Option<&str>) -> Option<GapInfo> {
    Some(GapInfo {
        id: id?.to_owned(),
        reason: "SlotLost".to_owned(),
        message: "The slot is lost".to_owned(),
        whole_stream: true,
    })
}

fn probed(level: Level, reason: &str, gap_id: Option<&str>) -> Outcome {
    let evidence = json!({"level": level, "reason": reason, "message": "Seen", "nextStep": ""});
    let time_to_loss_seconds = (level == Level::Healthy).then_some(90_000);
    Ok(Done::Probed(ProbeResult { gap: gap(gap_id), time_to_loss_seconds, ..typed(evidence) }))
}

fn healthy() -> Outcome {
    probed(Level::Healthy, "Retained", None)
}

fn lost(gap_id: &str) -> Outcome {
    probed(Level::GapDetected, "SlotLost", Some(gap_id))
}

fn planned(gap_id: Option<&str>) -> Outcome {
    Ok(Done::Planned(PlanResult {
        digest: DIGEST.to_owned(),
        ticket: "ticket".to_owned(),
        gap: gap(gap_id),
        replaces_slot: None,
        table_count: 2,
        totals: Differences { missing_in_target: 3, extra_in_target: 2, value_mismatch: 1 },
        tables: Vec::new(),
        bounds: Bounds { max_upserts: 1004, max_deletes: 1002 },
        bounds_growth: None,
        write_rate: None,
        headroom: Some("unset".to_owned()),
        views: Vec::new(),
        warnings: Vec::new(),
    }))
}

fn executed() -> Outcome {
    Ok(Done::Executed(ExecutionResult { upserts: 4, deletes: 2, anchor: "0/20".to_owned() }))
}

fn promoted() -> Outcome {
    Ok(Done::Promoted(PromotionResult { from: None, to: "0/20".to_owned() }))
}

fn refused(reason: &str) -> Outcome {
    Err(Error::refused(reason, "No", "Do something"))
}

fn unreachable() -> Outcome {
    Err(Error::transient("Unreachable", "The sink does not answer"))
}
