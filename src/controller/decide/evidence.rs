//! What the worker and the probes say of the stream's history, and when to probe next.
//!
//! A gap is set on proof and cleared on proof: `unknown` does neither. A probe's name derives from
//! the spec and the epoch, so one that began before a promotion is never looked at after it.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use xxhash_rust::xxh3::xxh3_64;

use super::{PROGRESS_INTERVAL, Pass, deleted_at, sentences};
use crate::api::plan::Cause;
use crate::api::pod::{Done, GapInfo, Level, NOT_STARTED, ProbeResult, Task, WorkerState};
use crate::api::status::{Gap, LastProbe, RetentionStatus, Witness};
use crate::api::{annotations, short_hash};
use crate::controller::conditions::{self, Notice, abridged};
use crate::controller::probes::Urgency;
use crate::controller::{names, progress, workloads};

pub const PROBE_PENDING: &str = "ProbePending";

const FAILED_PROBE_INTERVAL: Duration = Duration::from_mins(1);
/// As loss nears, probes come often enough for this many to fit in the time left.
const PROBES_BEFORE_LOSS: u64 = 10;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(15);
const MIN_EXTRAPOLATION_INTERVAL: Duration = Duration::from_secs(10);

impl Pass<'_> {
    pub(super) fn weigh_evidence(&mut self) {
        self.read_probe();
        if self.report.is_none_or(|report| report.lag_seconds.is_none()) && !self.is_streaming() {
            self.extrapolate_lag();
        }
        let Some(report) = self.report else { return };
        let flows = matches!(report.state, WorkerState::Streaming | WorkerState::Copying);
        // A probe may know what the worker cannot, such as where a changed Secret leads.
        let worker_found =
            self.status.gap.as_ref().is_some_and(|it| it.found_by == Witness::Worker);
        if report.gap.is_some() || (flows && worker_found) {
            self.set_gap(report.gap.as_ref(), Witness::Worker);
        }

        let began = flows && self.status.lag_seconds.is_none() && report.lag_seconds.is_some();
        let written = self.status.progress_time.as_ref().map(|time| time.0);
        if began || written.is_none_or(|time| self.has_passed(time, PROGRESS_INTERVAL)) {
            let copied = (report.state == WorkerState::Copying).then_some(report.rows_copied);
            let lag = report.lag_seconds.or(self.status.lag_seconds);
            self.set_progress(report.committed_offset.as_ref(), lag, copied);
        }
    }

    /// With no worker to measure it, the lag rises with time until a probe lowers it.
    fn extrapolate_lag(&mut self) {
        let status = &self.status;
        let Some((lag, written)) = status.lag_seconds.zip(status.progress_time.as_ref()) else {
            return;
        };
        // A lag of zero is not written again each time that a worker or a probe confirms it.
        let ready = conditions::find(&status.conditions, conditions::READY);
        let confirmations =
            [
                status.probe.as_ref().map(|probe| probe.time.0),
                ready.map(|ready| {
                    if ready.status == "True" { self.now } else { ready.last_transition_time.0 }
                }),
            ];
        let measured_at =
            confirmations.into_iter().flatten().filter(|_| lag == 0).fold(written.0, Ord::max);
        // A large lag needs fewer updates of the status.
        let interval = Duration::from_secs(lag / 20).max(MIN_EXTRAPOLATION_INTERVAL);
        if !self.is_guard() && self.has_passed(measured_at, interval) {
            let elapsed = self.now.duration_since(measured_at).as_secs().unsigned_abs();
            self.set_progress(None, Some(lag + elapsed), self.status.rows_copied);
        }
    }

    fn read_probe(&mut self) {
        let (observed, name) = (self.observed, self.next_probe());
        let Some(job) = observed.job(&name) else { return };
        let Some(outcome) = progress::outcome(job, &observed.pods) else {
            if let Some(cause) = progress::pod_of(job, &observed.pods).and_then(progress::obstacle)
            {
                self.status.retention = Some(unknown(cause));
            }
            return;
        };
        let requested = self.probe_request().map(str::to_owned);
        let last = self.status.probe.take();
        let (mut memory, handled) = last.map(|it| (it.memory, it.request)).unwrap_or_default();
        match outcome {
            Ok(Done::Probed(result)) => {
                self.accept(&result);
                memory = result.memory.or(memory);
            }
            Ok(_) => {}
            Err(error) => self.status.retention = Some(unknown(Cause::from(&error))),
        }
        self.status.probe = Some(LastProbe {
            job: name,
            time: Time(self.now),
            basis: self.probe_basis(),
            streaming: names::annotation(job, names::STREAMING) == Some("true"),
            memory,
            request: requested.or(handled),
        });
    }

    fn accept(&mut self, result: &ProbeResult) {
        let retention = RetentionStatus {
            level: result.level,
            reason: result.reason.clone(),
            message: sentences(&[&result.message, &result.next_step]),
            time_to_loss_seconds: result.time_to_loss_seconds,
            time_to_loss: time_to_loss(result.level, result.time_to_loss_seconds),
            min_available_offset: result.min_available_offset.clone(),
            high_watermark: result.high_watermark.clone(),
            retained_bytes: result.retained_bytes,
            wal_budget_bytes: result.wal_budget_bytes,
            time_to_wal_budget_seconds: result.time_to_wal_budget_seconds,
            backlog: result.backlog,
            warnings: result.warnings.clone(),
        };
        if let Some(message) = &result.gave_up {
            let cause = Cause::new("SlotGivenUp", sentences(&[message]));
            self.notices.push(Notice { warning: true, cause });
        }
        let recovered = self.status.retention.as_ref().is_some_and(failed) && !failed(&retention);
        self.status.retention = Some(retention);

        let conclusive = result.level != Level::Unknown;
        if conclusive {
            self.status.accepted_loss = result.accepted_loss.clone();
        }
        if conclusive && self.report.is_none_or(|report| report.gap.is_none()) {
            self.set_gap(result.gap.as_ref(), Witness::Probe);
        }
        if conclusive && self.report.is_none_or(|report| report.lag_seconds.is_none()) {
            let copied = self.report.and(self.status.rows_copied);
            self.set_progress(result.committed_offset.as_ref(), result.lag_seconds, copied);
        }

        // A pod keeps the Secret that it started with, and a probe has the current one.
        if let Some(report) = self.report.filter(|it| it.state != WorkerState::Starting) {
            let [ours, its] = [&result.gap, &report.gap].map(|gap| gap.as_ref().map(|it| &it.id));
            let disagrees = conclusive && ours != its && self.plan_under_way().is_none();
            self.restart_worker = disagrees || (recovered && report.error.is_some());
        }
    }

    fn set_gap(&mut self, found: Option<&GapInfo>, found_by: Witness) {
        // A repair replaces the slot, and its steps can look like another gap, or like none.
        if self.status.gap.is_some() && self.plan_under_way().is_some() {
            return;
        }
        let epoch = self.status.epoch;
        self.status.gap = found.map(|found| match self.status.gap.take() {
            // The first wording stays, since evidence quotes positions that move.
            Some(known) if known.id == found.id => Gap { epoch, ..known },
            _ => Gap {
                id: found.id.clone(),
                reason: found.reason.clone(),
                message: abridged(&found.message),
                whole_stream: found.whole_stream,
                found_by,
                epoch,
            },
        });
    }

    fn set_progress(&mut self, offset: Option<&String>, lag: Option<u64>, copied: Option<u64>) {
        let status = &mut self.status;
        let new = (offset.or(status.committed_offset.as_ref()).cloned(), lag, copied);
        if new != (status.committed_offset.clone(), status.lag_seconds, status.rows_copied) {
            (status.committed_offset, status.lag_seconds, status.rows_copied) = new;
            status.lag = lag.map(rough_duration);
            status.progress_time = Some(Time(self.now));
        }
    }

    /// Makes the retention level agree with the gap, whoever found or closed it.
    pub(super) fn settle_retention(&mut self) -> RetentionStatus {
        let pending = || unknown(Cause::new(PROBE_PENDING, "A probe has yet to report."));
        let last = self.status.retention.take().unwrap_or_else(pending);
        let settled = match &self.status.gap {
            Some(gap) => RetentionStatus {
                level: Level::GapDetected,
                reason: gap.reason.clone(),
                message: sentences(&[&gap.message]),
                time_to_loss_seconds: Some(0),
                time_to_loss: time_to_loss(Level::GapDetected, None),
                ..last
            },
            None if last.level == Level::GapDetected => pending(),
            None => last,
        };
        self.status.retention.insert(settled).clone()
    }

    pub(super) fn probe_if_due(&mut self) {
        if deleted_at(self.stream).is_some() {
            return;
        }
        let (name, streaming) =
            (self.next_probe(), self.is_streaming() && self.worker_should_run());
        let last = self.status.probe.clone();
        let sooner = self.status.retention.as_ref().and_then(|retention| match retention.level {
            Level::GapDetected => None,
            _ if failed(retention) => Some(FAILED_PROBE_INTERVAL),
            _ => retention
                .time_to_loss_seconds
                .map(|left| Duration::from_secs(left / PROBES_BEFORE_LOSS).max(SHORTEST_INTERVAL)),
        });
        let interval = self
            .stream
            .spec
            .retention
            .probe_interval
            .duration()
            .min(sooner.unwrap_or(Duration::MAX));
        let due = last.as_ref().is_none_or(|last| {
            self.observed.job(&name).is_some()
                || !self.probe_is_current()
                || self.probe_request().is_some()
                || (last.streaming != streaming && self.worker_should_run())
                || self.has_passed(last.time.0, self.spread(last.time.0, interval))
        });
        if due {
            let task = Task::Probe { memory: last.and_then(|last| last.memory) };
            let mut job = workloads::job(self.stream, self.settings, &name, &task);
            job.annotations_mut().insert(names::STREAMING.to_owned(), streaming.to_string());
            self.wanted_jobs.push(job);
        }
    }

    /// The wait for the next probe: between half the interval and all of it. Each stream has a moment
    /// of its own in the interval, and each wait makes up half the way there. So streams that were
    /// probed together drift apart, and then keep to the interval.
    fn spread(&self, last: Timestamp, interval: Duration) -> Duration {
        let moment = xxh3_64(self.stream.uid().unwrap_or_default().as_bytes());
        let period = i128::try_from(interval.as_millis()).unwrap_or(i128::MAX).max(1);
        let ahead = (i128::from(moment) - i128::from(last.as_millisecond())).rem_euclid(period);
        Duration::from_millis(ahead.midpoint(period).try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn probe_urgency(&self) -> Urgency {
        let retention = self.status.retention.as_ref();
        let got_through = self.status.probe.is_some() && !retention.is_some_and(failed);
        let worker_gets_through = self.worker.is_some_and(progress::is_ready)
            || self.report.is_some_and(|report| report.gap.is_some());
        let is_pending = retention.is_some_and(|it| it.level == Level::Unknown && !failed(it));
        if !got_through && !worker_gets_through {
            Urgency::Doubtful
        } else if self.probe_request().is_some() || is_pending && worker_gets_through {
            Urgency::Awaited
        } else {
            Urgency::Routine
        }
    }

    /// Whether the last probe looked at this spec, in this epoch.
    pub(super) fn probe_is_current(&self) -> bool {
        self.status.probe.as_ref().is_some_and(|probe| probe.basis == self.probe_basis())
    }

    fn probe_basis(&self) -> String {
        let generation = self.stream.metadata.generation.unwrap_or_default();
        short_hash(&format!("{generation}/{}", self.status.epoch), 8)
    }

    fn probe_request(&self) -> Option<&str> {
        let handled = self.status.probe.as_ref().and_then(|probe| probe.request.as_ref());
        self.request(annotations::PROBE_REQUESTED, handled)
    }

    /// A request changes the name, so that no probe which began before it answers it.
    fn next_probe(&self) -> String {
        let last = self.status.probe.as_ref().map_or("", |probe| &probe.job);
        let occasion = format!("{last}/{}/{:?}", self.probe_basis(), self.probe_request());
        names::job(self.stream, workloads::PROBE, &occasion)
    }
}

/// Whether a probe tried and could not tell.
pub fn failed(retention: &RetentionStatus) -> bool {
    retention.level == Level::Unknown
        && ![PROBE_PENDING, NOT_STARTED].contains(&retention.reason.as_str())
}

fn unknown(cause: Cause) -> RetentionStatus {
    RetentionStatus {
        level: Level::Unknown,
        reason: cause.reason,
        message: cause.message,
        time_to_loss_seconds: None,
        time_to_loss: time_to_loss(Level::Unknown, None),
        min_available_offset: None,
        high_watermark: None,
        retained_bytes: None,
        wal_budget_bytes: None,
        time_to_wal_budget_seconds: None,
        backlog: None,
        warnings: Vec::new(),
    }
}

fn time_to_loss(level: Level, seconds: Option<u64>) -> String {
    match (level, seconds) {
        (Level::GapDetected, _) => "lost".to_owned(),
        (_, Some(seconds)) => rough_duration(seconds),
        (Level::Unknown, None) => "unknown".to_owned(),
        (_, None) => "unlimited".to_owned(),
    }
}

/// At most two units, as kubectl prints an age.
fn rough_duration(seconds: u64) -> String {
    let two = |large: u64, large_unit, small: u64, small_unit| match seconds % large / small {
        0 => format!("{}{large_unit}", seconds / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", seconds / large),
    };
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => two(60, "m", 1, "s"),
        3600..86_400 => two(3600, "h", 60, "m"),
        _ => two(86_400, "d", 3600, "h"),
    }
}
