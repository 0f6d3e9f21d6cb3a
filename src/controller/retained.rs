//! Slots that outlive their streams.
//!
//! Each slot has a ConfigMap in the operator's namespace from the start, so that it is remembered
//! however its stream goes: with its namespace, or while the operator is down. A record whose stream
//! is gone raises the alert, until a Job finds the slot dropped or a stream takes it up again.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::conditions::Notice;
use super::decide::Decision;
use super::{Context, names, progress, workloads};
use crate::api::plan::Cause;
use crate::api::pod::{Done, Task};
use crate::api::{CdcStream, short_hash};
use crate::config::SourceConfig;

/// Lets a Job go that the operator did not get to delete.
const JOB_LIFETIME_SECONDS: i32 = 600;
const LONGEST_SLEEP: Duration = Duration::from_mins(5);
const UNWATCHED_POLL: Duration = Duration::from_secs(10);
const JOB_POLL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// Enough of it for `tidemark cleanup`.
    pub stream: CdcStream,
    pub slot: String,
    /// As the last Job found, once the stream was gone.
    pub retained_bytes: Option<u64>,
    checked_at: Option<Timestamp>,
}

impl Record {
    /// None: its source keeps nothing on its account.
    fn of(stream: &CdcStream) -> Option<Self> {
        stream.spec.sink.as_ref()?;
        let SourceConfig::Postgres { slot, .. } = stream.config().ok()?.source else { return None };
        let mut bare = CdcStream::new(&stream.name_any(), stream.spec.clone());
        bare.metadata.namespace = stream.namespace();
        bare.spec.tables.truncate(1);
        bare.spec.suspend = false;
        Some(Self { stream: bare, slot, retained_bytes: None, checked_at: None })
    }

    pub fn read(map: &ConfigMap) -> Option<Self> {
        let field = |name: &str| map.data.as_ref()?.get(name);
        Some(Self {
            retained_bytes: field("retainedBytes").and_then(|text| text.parse().ok()),
            checked_at: field("checkedAt").and_then(|text| text.parse().ok()),
            ..Self::of(&serde_json::from_str(field("stream.json")?).ok()?)?
        })
    }

    /// The same for a stream that is made again with this identity, under whatever name.
    fn name(&self) -> String {
        format!("slot-{}", short_hash(&format!("{}/{}", self.stream.id(), self.slot), 16))
    }

    pub fn cleanup_command(&self) -> String {
        format!("SELECT pg_drop_replication_slot('{}');", self.slot)
    }

    fn advice(&self) -> String {
        // Only the record of a deleted stream is ever checked.
        if self.checked_at.is_none() {
            return format!(
                "The stream {} uses the slot {}. Leave it in place.",
                self.stream.id(),
                self.slot
            );
        }
        format!(
            "The stream {} was deleted, and its slot {} holds WAL on the source. To resume, apply the \
             stream again. To clean up, run `tidemark cleanup -f stream.json --take-over --yes` with the \
             stream.json of the ConfigMap {}, or on the source: {} If the stream's Secret is gone too, \
             delete that ConfigMap afterwards.",
            self.stream.id(),
            self.slot,
            self.name(),
            self.cleanup_command()
        )
    }

    fn config_map(&self, namespace: &str) -> ConfigMap {
        let data = [
            ("stream.json", Some(json!(self.stream).to_string())),
            ("advice", Some(self.advice())),
            ("retainedBytes", self.retained_bytes.map(|bytes| bytes.to_string())),
            ("checkedAt", self.checked_at.map(|time| time.to_string())),
        ];
        let data = data.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?)));
        let mut map = ConfigMap { data: Some(data.collect()), ..ConfigMap::default() };
        (map.metadata.name, map.metadata.namespace) = (Some(self.name()), Some(namespace.into()));
        map.labels_mut().insert(names::SLOT.to_owned(), "true".to_owned());
        map
    }

    pub(super) fn is_abandoned(&self, context: &Context) -> bool {
        let key = ObjectRef::from_obj(&self.stream);
        // Where the operator cannot look, its last finding stands.
        let Some(scope) = context.cache.scope(&key) else { return self.checked_at.is_some() };
        let stream = scope.streams.store.get(&key);
        stream.and_then(|stream| Self::of(&stream)).is_none_or(|it| it.name() != self.name())
    }

    /// Asks the source alone, so that it needs no more of the Secrets than that.
    fn job(&self, context: &Context) -> Job {
        let mut stream = self.stream.clone();
        if let Some(sink) = &mut stream.spec.sink {
            sink.postgres.iter_mut().for_each(|sink| sink.connection = None);
            sink.clickhouse.iter_mut().for_each(|sink| sink.connection = None);
            sink.redis.iter_mut().for_each(|sink| sink.connection = None);
        }
        let occasion = format!("{}/{:?}", self.name(), self.checked_at);
        let name = names::job(&stream, workloads::task_name(&Task::Inspect), &occasion);
        let mut job = workloads::job(&stream, &context.settings, &name, &Task::Inspect);
        job.spec.get_or_insert_default().ttl_seconds_after_finished = Some(JOB_LIFETIME_SECONDS);
        job
    }
}

pub(super) fn record_of(stream: &CdcStream, namespace: &str) -> Option<ObjectRef<ConfigMap>> {
    Some(ObjectRef::new(&Record::of(stream)?.name()).within(namespace))
}

pub(super) async fn keep_record(decision: &Decision, context: &Context) -> kube::Result<()> {
    let stream = &decision.stream.object;
    let has_slot = stream.status.as_ref().is_some_and(|status| status.committed_offset.is_some());
    let Some(record) = Record::of(stream).filter(|_| has_slot) else { return Ok(()) };
    let wanted = record.config_map(context.client.default_namespace());
    if decision.stream.notices.iter().any(|notice| notice.cause.reason == names::CLEANED_UP) {
        return context.applier.delete(&wanted).await;
    }
    match context.cache.records.store.get(&ObjectRef::from_obj(&wanted)) {
        Some(found) if found.data == wanted.data => Ok(()),
        _ => context.applier.put(&wanted).await,
    }
}

pub(super) async fn reconcile(map: Arc<ConfigMap>, context: Arc<Context>) -> kube::Result<Action> {
    let Some(mut record) = Record::read(&map) else { return Ok(Action::await_change()) };
    if context.cache.scope(&ObjectRef::from_obj(&record.stream)).is_none() {
        return Ok(Action::requeue(UNWATCHED_POLL));
    }
    if !record.is_abandoned(&context) {
        return Ok(Action::requeue(LONGEST_SLEEP));
    }
    let now = Timestamp::now();
    let interval = record.stream.spec.retention.probe_interval.duration().min(LONGEST_SLEEP);
    let waited = record.checked_at.and_then(|at| Duration::try_from(now.duration_since(at)).ok());
    if let Some(left) = waited.and_then(|waited| interval.checked_sub(waited)) {
        return Ok(Action::requeue(left));
    }

    let (wanted, client) = (record.job(&context), &context.client);
    let namespace = wanted.namespace().unwrap_or_default();
    let name = wanted.name_any();
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let job = Api::<Job>::namespaced(client.clone(), &namespace).list(&by_name).await?.items.pop();
    let outcome = match &job {
        Some(job) => {
            let its = ListParams::default().labels(&format!("batch.kubernetes.io/job-name={name}"));
            let pods = Api::<Pod>::namespaced(client.clone(), &namespace).list(&its).await?.items;
            let is_stuck = progress::pod_of(job, &pods).and_then(progress::obstacle).is_some();
            match progress::outcome(job, &pods) {
                None if !is_stuck => return Ok(Action::requeue(JOB_POLL)),
                outcome => outcome.and_then(Result::ok),
            }
        }
        None => match context.applier.create(&wanted).await {
            // The namespace is gone, or going.
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_forbidden() => None,
            result => return result.map(|()| Action::requeue(JOB_POLL)),
        },
    };
    if let Some(Done::Inspected { exists: false, .. }) = outcome {
        // Unless a stream has taken the record up meanwhile.
        let unchanged = Preconditions { resource_version: map.resource_version(), uid: None };
        let maps = Api::<ConfigMap>::default_namespaced(client.clone());
        maps.delete(&map.name_any(), &DeleteParams::default().preconditions(unchanged)).await?;
    } else {
        if let Some(Done::Inspected { retained_bytes, .. }) = outcome {
            record.retained_bytes = retained_bytes;
        }
        record.checked_at = Some(now);
        let mut next = record.config_map(client.default_namespace());
        next.metadata.resource_version = map.resource_version();
        context.applier.put(&next).await?;
        let notice = Notice { warning: true, cause: Cause::new("SlotRetained", record.advice()) };
        context.applier.publish(&*map, &notice).await;
    }
    context.applier.delete(&wanted).await?;
    Ok(Action::requeue(interval))
}
