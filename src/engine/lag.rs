//! Lag: the age of the oldest change that the sink lacks.
//!
//! The tracker keeps `as_of`, a time before which the sink is proved to have every commit, and lag
//! is the time since. Without new evidence it rises, whatever the reader or the sink is waiting for.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::api::pod::WorkerStatus;
use crate::model::Checkpoint;
use crate::source::Source;
use crate::state::{Phase, State};
use crate::tasks::{Limit, within};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// A longer backlog keeps every second sample.
const MAX_SAMPLE_COUNT: usize = 4096;

/// The source's log ended at `order` from `first_seen` to `last_seen`.
struct LogEndSample {
    order: u128,
    first_seen: Timestamp,
    last_seen: Timestamp,
}

#[derive(Default)]
struct Progress {
    /// Ascending by order.
    samples: VecDeque<LogEndSample>,
    /// The order of the checkpoint in the sink. None: no table follows the log.
    committed_order: Option<u128>,
    /// The sink has every change below this order, which is past the checkpoint if the log between
    /// them has no change for the stream.
    complete_order: Option<u128>,
    /// None: the stream has no state yet.
    as_of: Option<Timestamp>,
    as_of_limit: Option<Timestamp>,
}

/// Outlives the sessions of a worker, so that lag also rises between them.
#[derive(Default)]
pub struct LagTracker {
    progress: Mutex<Progress>,
    source: Mutex<Option<Arc<dyn Source>>>,
}

/// The time past which the sink is not current while a table waits for a snapshot or a resync.
pub fn get_as_of_limit(state: &State) -> Option<Timestamp> {
    let waiting_tables = state.tables.iter().filter(|(name, table)| {
        table.loss().is_none() && (table.phase == Phase::Copying || state.in_resync(name))
    });
    waiting_tables
        .map(|(_, table)| table.copy_began.unwrap_or(state.as_of))
        .chain(state.resync.as_ref().map(|resync| resync.anchored_at))
        .min()
}

/// Zero for a time in the future.
pub fn get_age(time: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(time).try_into().unwrap_or_default()
}

impl Progress {
    fn add_sample(&mut self, order: u128, as_of: Timestamp) {
        while self.samples.pop_back_if(|sample| sample.order > order).is_some() {}
        match self.samples.back_mut() {
            Some(last) if last.order == order => last.last_seen = last.last_seen.max(as_of),
            _ => {
                self.samples.push_back(LogEndSample { order, first_seen: as_of, last_seen: as_of })
            }
        }
        if self.samples.len() > MAX_SAMPLE_COUNT {
            self.samples = self.samples.drain(..).step_by(2).collect();
        }
        if let Some(complete_order) = self.complete_order {
            self.as_of = self.compute_as_of(complete_order, None);
        }
    }

    /// For a sink that has every change below `order`. A reader's heartbeat carries the present time
    /// even while the source decodes a backlog, so `reader_time` counts only if no sample disproves it.
    fn compute_as_of(&self, order: u128, reader_time: Option<Timestamp>) -> Option<Timestamp> {
        let passed_count = self.samples.partition_point(|sample| sample.order <= order);
        let sampled_time = passed_count.checked_sub(1).map(|index| self.samples[index].last_seen);
        let next_sample = self.samples.get(passed_count);
        let reader_time =
            reader_time.filter(|&time| next_sample.is_none_or(|next| time <= next.first_seen));
        let as_of = self.as_of.max(sampled_time).max(reader_time)?;
        Some(self.as_of_limit.map_or(as_of, |limit| as_of.min(limit)))
    }
}

impl LagTracker {
    fn lock_progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("no holder panics")
    }

    pub fn set_source(&self, source: Arc<dyn Source>) {
        *self.source.lock().expect("no holder panics") = Some(source);
    }

    /// Starts from the state in the sink. With `has_gap`, its positions prove nothing.
    pub fn load_state(&self, state: Option<&State>, has_gap: bool) {
        let mut progress = self.lock_progress();
        let order = state.and_then(State::read_from).filter(|_| !has_gap).map(|from| from.order);
        let stored_as_of = state.map(State::needed_since);
        if order.is_some() && order == progress.committed_order {
            progress.as_of = progress.as_of.max(stored_as_of);
        } else {
            progress.as_of = stored_as_of;
            progress.committed_order = order;
            progress.complete_order = order;
        }
        progress.as_of_limit = state.and_then(get_as_of_limit);
        match progress.complete_order {
            Some(order) => progress.as_of = progress.compute_as_of(order, None),
            None if has_gap => progress.samples.clear(),
            None => {}
        }
    }

    /// `log_end` is from [`Source::sample_log_end`], or a barrier with the time of its request.
    pub fn add_sample(&self, log_end: &Checkpoint) {
        self.lock_progress().add_sample(log_end.position.order, log_end.as_of);
    }

    /// Replaces the reader's time with the one that holds once `checkpoint` is committed.
    pub fn correct_as_of(&self, checkpoint: &mut Checkpoint) {
        let reader_time = checkpoint.as_of.min(Timestamp::now());
        let as_of =
            self.lock_progress().compute_as_of(checkpoint.position.order, Some(reader_time));
        checkpoint.as_of = as_of.unwrap_or(reader_time);
    }

    /// The reader has reached `checkpoint`, and the sink has every change before it.
    pub fn advance_to(&self, checkpoint: &Checkpoint) {
        let order = checkpoint.position.order;
        let mut progress = self.lock_progress();
        let reader_time = checkpoint.as_of.min(Timestamp::now());
        progress.as_of = progress.compute_as_of(order, Some(reader_time));
        progress.complete_order = progress.complete_order.max(Some(order));
    }

    /// As `advance_to`, for a checkpoint that is durable.
    pub fn record_commit(&self, checkpoint: &Checkpoint) {
        self.advance_to(checkpoint);
        let order = checkpoint.position.order;
        let mut progress = self.lock_progress();
        progress.committed_order = Some(order);
        let passed_count = progress.samples.partition_point(|sample| sample.order <= order);
        progress.samples.drain(..passed_count.saturating_sub(1));
    }

    /// The time to store with `state`, which can be later than its last checkpoint knew.
    pub fn get_as_of(&self, state: &State) -> Timestamp {
        let progress = self.lock_progress();
        let order = state.read_from().map(|from| from.order);
        let is_tracked = order.is_some() && order == progress.committed_order;
        progress.as_of.filter(|_| is_tracked).map_or(state.as_of, |as_of| as_of.max(state.as_of))
    }

    pub fn get_lag_seconds(&self) -> Option<u64> {
        Some(get_age(self.lock_progress().as_of?, Timestamp::now()).as_secs())
    }

    pub fn publish_lag(&self, status: &watch::Sender<WorkerStatus>) {
        let lag_seconds = self.get_lag_seconds();
        status.send_modify(|status| status.lag_seconds = lag_seconds);
    }

    /// Samples the end of the source's log and updates `status`, each once a second.
    pub async fn monitor_lag(&self, status: &watch::Sender<WorkerStatus>) -> Infallible {
        let create_timer = |delay| {
            let mut timer = interval_at(Instant::now() + delay, SAMPLE_INTERVAL);
            timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
            timer
        };
        let sampling = async {
            let mut timer = create_timer(SAMPLE_INTERVAL);
            loop {
                timer.tick().await;
                let source = self.source.lock().expect("no holder panics").clone();
                // The session reports a source that fails. Here the lag just rises.
                if let Some(source) = source
                    && let Ok(Ok(log_end)) =
                        within(Limit::Quick, "source", source.sample_log_end()).await
                {
                    self.add_sample(&log_end);
                }
            }
        };
        // Between two samples, so that a stream which has everything is under one second behind.
        let publishing = async {
            let mut timer = create_timer(SAMPLE_INTERVAL * 3 / 4);
            loop {
                timer.tick().await;
                self.publish_lag(status);
            }
        };
        tokio::select! {
            biased;
            never = sampling => never,
            never = publishing => never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn make_progress(samples: &[(u128, i64)]) -> Progress {
        let mut progress =
            Progress { as_of: Some(make_time(0)), complete_order: Some(1), ..Progress::default() };
        for &(order, second) in samples {
            progress.add_sample(order, make_time(second));
        }
        progress
    }

    #[test]
    fn a_heartbeat_counts_only_at_the_end_of_the_log() {
        let progress = make_progress(&[(50, 100), (50, 101), (90, 102)]);
        let compute_second = |order, reader_second| {
            progress.compute_as_of(order, Some(make_time(reader_second))).unwrap().as_second()
        };
        assert_eq!(compute_second(20, 103), 0, "a heartbeat during decoding");
        assert_eq!(compute_second(20, 40), 40, "a commit in the backlog");
        assert_eq!(compute_second(60, 103), 101);
        assert_eq!(compute_second(90, 103), 103);
    }

    #[test]
    fn as_of_stops_at_the_last_sample_before_a_missing_change() {
        let progress = make_progress(&[(1, 10), (1, 11), (2, 12), (2, 13)]);
        assert_eq!(progress.as_of, Some(make_time(11)));
    }

    #[test]
    fn a_long_backlog_keeps_a_bounded_number_of_samples() {
        let samples: Vec<_> = (2..20_000).map(|second| (second as u128, second)).collect();
        let progress = make_progress(&samples);
        assert!(progress.samples.len() <= MAX_SAMPLE_COUNT);
        let as_of = progress.compute_as_of(19_000, None).unwrap().as_second();
        assert!((18_990..=19_000).contains(&as_of), "{as_of}");
    }
}
