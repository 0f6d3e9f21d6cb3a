//! When a worker starts its next session, and when it stops trying.
//!
//! An outage is waited out, however long it lasts. Any other transient error is a race that the
//! next session resolves, so it is permanent once it keeps recurring on the same input.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;
use xxhash_rust::xxh3::Xxh3;

use super::survey::Survey;
use crate::error::Error;
use crate::state::{Phase, TableState};
use crate::tasks::Limit;

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const MAX_ATTEMPTS: u32 = 5;
/// Inputs that keep changing are not remembered without limit.
const MAX_TRACKED_FAILURES: usize = 256;

/// The sessions since the stream last made progress.
#[derive(Default)]
pub struct RetryState {
    /// By the hash of a session's input and the reason of its end: the count, and the first time.
    attempts: HashMap<(u64, String), (u32, Instant)>,
    failure_count: u32,
    first_failure: Option<Instant>,
}

/// How long sessions fail without progress before the stream counts as stalled.
fn get_stall_timeout() -> Duration {
    Duration::from(Limit::Bulk) / 4
}

impl RetryState {
    pub fn has_attempts(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Returns how many sessions have ended for `reason` on this input, and over what time.
    pub fn count_attempt(&mut self, input_hash: u64, reason: &str) -> (u32, Duration) {
        if self.attempts.len() >= MAX_TRACKED_FAILURES {
            self.attempts.clear();
        }
        let key = (input_hash, reason.to_owned());
        let (count, first_time) = self.attempts.entry(key).or_insert((0, Instant::now()));
        *count += 1;
        (*count, first_time.elapsed())
    }

    /// Returns the delay before the next session.
    pub fn count_failure(&mut self) -> Duration {
        let backoff = INITIAL_BACKOFF * (1 << self.failure_count.min(8));
        self.failure_count += 1;
        self.first_failure.get_or_insert_with(Instant::now);
        backoff.min(MAX_BACKOFF)
    }

    pub fn reset_backoff(&mut self) {
        self.failure_count = 0;
        self.first_failure = None;
    }

    pub fn get_failure_duration(&self) -> Duration {
        self.first_failure.map_or(Duration::ZERO, |time| time.elapsed())
    }

    pub fn is_stalled(&self) -> bool {
        self.get_failure_duration() >= get_stall_timeout()
    }
}

/// Takes the result of [`RetryState::count_attempt`].
pub fn is_exhausted(error: &Error, (count, duration): (u32, Duration)) -> bool {
    !error.is_outage() && count >= MAX_ATTEMPTS && duration >= get_stall_timeout()
}

pub fn make_permanent(error: &Error) -> Error {
    let message = format!(
        "{}. That error ({}) recurred on every retry, with no progress",
        error.message.trim_end_matches('.'),
        error.reason
    );
    let remedy = "Fix the cause and start the stream again; nothing was skipped. If the source's log cannot be read at the committed offset, a resync of all tables (`tidemark resync plan`) continues after it";
    Error::refused("RetriesExhausted", message, remedy)
}

/// Hashes what decides a session's work. It leaves out the times and barriers that each session renews.
pub fn hash_session_input(survey: &Survey) -> u64 {
    let mut hasher = Xxh3::new();
    let mut add = |json: serde_json::Result<Vec<u8>>| hasher.update(&json.unwrap_or_default());
    for table in survey.tables.iter().flatten() {
        add(serde_json::to_vec(&table.shape));
    }
    if let Some(state) = survey.state() {
        for table in state.tables.values() {
            let TableState { phase, generation, backfill, shape, target_fingerprint, .. } = table;
            let pending = (table.doubt.is_some(), &table.deferred_verification);
            add(serde_json::to_vec(&(
                phase,
                generation,
                backfill,
                shape,
                target_fingerprint,
                pending,
            )));
        }
        // Tables that stream beside a failing snapshot are not progress of that snapshot.
        if state.tables.values().all(|table| table.phase != Phase::Copying) {
            add(serde_json::to_vec(&state.read_from()));
        }
    }
    hasher.digest()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of failed sessions up to the permanent error. None: more than 1,000.
    async fn count_sessions(error: &Error, get_input_hash: fn(u64) -> u64) -> Option<u64> {
        let mut retry = RetryState::default();
        for session in 1..1000 {
            if is_exhausted(error, retry.count_attempt(get_input_hash(session), &error.reason)) {
                return Some(session);
            }
            tokio::time::sleep(retry.count_failure()).await;
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_error_that_recurs_on_the_same_input_becomes_permanent() {
        let race = Error::transient("SchemaChanged", "");
        let outage = Error::transient("ServerError", "");
        assert_eq!(count_sessions(&race, |_| 1).await, Some(9));
        assert_eq!(count_sessions(&race, |session| session % 2).await, Some(9));
        assert_eq!(count_sessions(&race, |session| session).await, None);
        assert_eq!(count_sessions(&outage, |_| 1).await, None);
        assert_eq!(count_sessions(&outage.with_retry_limit(), |_| 1).await, Some(9));
    }
}
