//! Prometheus metrics. They mirror each stream as its last reconcile left it, and decide nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};
use serde_json::json;

use super::decide::Decision;
use super::retained::Record;
use crate::api::CdcStream;
use crate::api::plan::Phase;
use crate::api::pod::{Level, WorkerStatus};
use crate::api::status::{CdcStreamStatus, State};

struct Snapshot {
    status: CdcStreamStatus,
    report: Option<WorkerStatus>,
    probe_interval: u64,
    plans_waiting: usize,
}

#[derive(Default)]
pub struct Metrics(Mutex<HashMap<ObjectRef<CdcStream>, Snapshot>>);

/// One scrape.
#[derive(Default)]
struct Sheet {
    registry: Registry,
    gauges: BTreeMap<&'static str, GaugeVec>,
    counters: BTreeMap<&'static str, IntCounterVec>,
}

type Labels<'a> = [(&'static str, &'a str)];

impl Sheet {
    fn split<'a>(labels: &Labels<'a>) -> (Vec<&'static str>, Vec<&'a str>) {
        labels.iter().copied().unzip()
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: &Labels, value: Option<u64>) {
        let ((names, values), Some(value)) = (Self::split(labels), value) else { return };
        let gauge = self.gauges.entry(name).or_insert_with(|| {
            let gauge = GaugeVec::new(Opts::new(name, help), &names).expect("names are constants");
            self.registry.register(Box::new(gauge.clone())).expect("each name is used once");
            gauge
        });
        gauge.with_label_values(&values).set(value as f64);
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: &Labels, value: Option<u64>) {
        let ((names, values), Some(value)) = (Self::split(labels), value) else { return };
        let counter = self.counters.entry(name).or_insert_with(|| {
            let new = IntCounterVec::new(Opts::new(name, help), &names);
            let counter = new.expect("names are constants");
            self.registry.register(Box::new(counter.clone())).expect("each name is used once");
            counter
        });
        counter.with_label_values(&values).inc_by(value);
    }

    fn stream(&mut self, own: &Labels, snapshot: &Snapshot, now: Timestamp) {
        let Snapshot { status, report, probe_interval, plans_waiting } = snapshot;
        let retention = status.retention.as_ref();
        let mut one_of = |name, help, label, option: serde_json::Value, holds: bool| {
            let labels = [own, &[(label, option.as_str().unwrap_or_default())]].concat();
            self.gauge(name, help, &labels, Some(holds.into()));
        };
        for state in State::ALL {
            let holds = status.state == Some(state);
            one_of("tidemark_stream_state", "1 for its state.", "state", json!(state), holds);
        }
        for level in [Level::Healthy, Level::AtRisk, Level::GapDetected, Level::Unknown] {
            let holds = retention.is_some_and(|it| it.level == level);
            one_of("tidemark_retention_level", "1 for its level.", "level", json!(level), holds);
        }
        let age = status.probe.as_ref().map(|it| now.duration_since(it.time.0).as_secs() as u64);
        for (name, help, value) in [
            (
                "tidemark_streaming",
                "1 while changes flow.",
                Some(
                    matches!(
                        status.state,
                        Some(State::Streaming | State::StreamingWithLoss | State::Guarding)
                    )
                    .into(),
                ),
            ),
            (
                "tidemark_lag_seconds",
                "The age of the oldest change that the sink lacks.",
                status.lag_seconds,
            ),
            (
                "tidemark_time_to_loss_seconds",
                "How long history would last if the stream had stopped at the last probe.",
                retention.and_then(|it| it.time_to_loss_seconds),
            ),
            (
                "tidemark_retained_bytes",
                "Log that the source keeps for the stream.",
                retention.and_then(|it| it.retained_bytes),
            ),
            (
                "tidemark_wal_budget_bytes",
                "How much of that is too much.",
                retention.and_then(|it| it.wal_budget_bytes),
            ),
            (
                "tidemark_time_to_wal_budget_seconds",
                "How soon the log would reach that if the stream stopped.",
                retention.and_then(|it| it.time_to_wal_budget_seconds),
            ),
            ("tidemark_probe_age_seconds", "Since the last probe finished.", age),
            ("tidemark_probe_interval_seconds", "Between probes, at most.", Some(*probe_interval)),
            ("tidemark_plans_waiting", "Plans that wait for a person.", Some(*plans_waiting as _)),
            (
                "tidemark_drifted_rows",
                "Rows that differed in the last verification.",
                status.verification.as_ref().and_then(|it| it.drifted_rows),
            ),
            (
                "tidemark_unverified_rows",
                "Rows that the last verification could prove neither equal nor different.",
                status.verification.as_ref().and_then(|last| last.unverified_rows),
            ),
            (
                "tidemark_verification_failed",
                "Whether the last verification ended with no result.",
                status.verification.as_ref().map(|it| it.failure.is_some().into()),
            ),
        ] {
            self.gauge(name, help, own, value);
        }
        let (changes, rows) =
            report.as_ref().map(|it| (it.changes_applied, it.rows_copied)).unzip();
        self.counter("tidemark_changes_applied_total", "By the present worker.", own, changes);
        self.counter("tidemark_rows_copied_total", "By the present worker.", own, rows);
    }
}

impl Metrics {
    pub fn note(&self, decision: &Decision, report: Option<WorkerStatus>) {
        let stream = &decision.stream.object;
        let waits = |phase| matches!(phase, Phase::AwaitingApproval | Phase::AwaitingPromotion);
        let snapshot = Snapshot {
            status: stream.status.clone().unwrap_or_default(),
            report,
            probe_interval: stream.spec.retention.probe_interval.duration().as_secs(),
            plans_waiting: decision.plans.iter().filter(|plan| waits(plan.object.phase())).count(),
        };
        self.0.lock().expect("no holder panics").insert(ObjectRef::from_obj(stream), snapshot);
    }

    /// Forgets the streams that no longer exist.
    pub fn render(
        &self,
        exists: impl Fn(&ObjectRef<CdcStream>) -> bool,
        retained: &[Record],
        now: Timestamp,
    ) -> String {
        let mut sheet = Sheet::default();
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        sheet.gauge("tidemark_operator_info", "1 while it runs.", &version, Some(1));
        let mut streams = self.0.lock().expect("no holder panics");
        streams.retain(|stream, _| exists(stream));
        for (stream, snapshot) in streams.iter() {
            let namespace = stream.namespace.as_deref().unwrap_or_default();
            sheet.stream(&[("namespace", namespace), ("stream", &stream.name)], snapshot, now);
        }
        for record in retained {
            let (namespace, name) = (record.stream.namespace(), record.stream.name_any());
            let own = [
                ("namespace", namespace.as_deref().unwrap_or_default()),
                ("stream", &name),
                ("slot", &record.slot),
            ];
            let help = "Log that the slot of a deleted stream holds.";
            sheet.gauge("tidemark_retained_slot_bytes", help, &own, record.retained_bytes);
            let cleanup = record.cleanup_command();
            let labels = [&own[..], &[("cleanup", &cleanup)]].concat();
            sheet.gauge("tidemark_retained_slot", "1 for each such slot.", &labels, Some(1));
        }
        TextEncoder::new().encode_to_string(&sheet.registry.gather()).unwrap_or_default()
    }
}
