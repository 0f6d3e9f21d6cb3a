//! A worker: one session after another, until it has caught up, finds a gap or is fenced.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::admit::Lost;
use super::preflight::require_passed;
use super::resync::open_losses;
use super::retry::{RetryState, hash_session_input, is_exhausted, make_permanent};
use super::stream::{Ending, Session};
use super::survey::Survey;
use super::{Ends, Pipeline};
use crate::api::pod::{WorkerState, WorkerStatus};
use crate::error::{Class, Error, Result};
use crate::model::{Checkpoint, Severity};
use crate::retention::{Evidence, Gap, find_gap, recorded_gap};
use crate::source::SEEN_BY_READERS;
use crate::state::{Loss, State};

/// How long a run that is meant to end keeps trying.
const PATIENCE: Duration = Duration::from_secs(120);
/// How soon a worker in a pod starts again after an error that stopped it.
const RESTART_DELAY: Duration = Duration::from_secs(10);
const MAX_RESTART_DELAY: Duration = Duration::from_mins(5);
/// A schema change or a verification takes a few sessions. More on the same input are a loop.
const MAX_IMMEDIATE_RESTARTS: u32 = 3;
/// A session that lasted this long and ended with no lag did all that there was to do.
const MIN_IDLE_SESSION: Duration = Duration::from_secs(5);
const RESTART_LOOP: &str = "RestartLoop";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// All that was committed before the start is in the sink.
    CaughtUp,
    Stopped,
}

/// What outlasts a session.
struct Run<'a> {
    until: Until,
    status: &'a watch::Sender<WorkerStatus>,
    goal: Option<u128>,
    /// What the last reader found.
    lost: Lost,
    has_warned: bool,
    retry: &'a mut RetryState,
    /// Of the last session. Zero if it failed before its survey, or followed one with progress.
    input_hash: u64,
    /// Whether the last session took the fence.
    was_writer: bool,
}

impl Pipeline {
    /// Safe to drop at any point. Servers that cannot be reached at the start are an error; later,
    /// the worker backs off and tries again.
    pub async fn run(&self, until: Until, status: &watch::Sender<WorkerStatus>) -> Result<()> {
        let mut retry = RetryState::default();
        tokio::select! {
            biased;
            result = self.run_sessions(until, status, &mut retry) => result,
            never = self.lag.monitor_lag(status) => match never {},
        }
    }

    /// Streams until it is fenced. Whatever else stops it goes into `status`, and it starts again,
    /// since a pod has no other way to learn that the cause was fixed.
    pub async fn work(&self, status: &watch::Sender<WorkerStatus>) -> Result<()> {
        let working = async {
            let mut retry = RetryState::default();
            let mut last_error = None;
            loop {
                let start = Instant::now();
                let start_offset = status.borrow().committed_offset.clone();
                let error = match self.run_sessions(Until::Stopped, status, &mut retry).await {
                    Err(error) if error.class != Class::Fenced => error,
                    result => return result,
                };
                let mut delay = RESTART_DELAY;
                let is_repeated = last_error.replace(error.clone()).as_ref() == Some(&error);
                if is_repeated && status.borrow().committed_offset == start_offset {
                    // Reaching a refused row again can take the source a long time to decode.
                    delay = (start.elapsed() * 4).clamp(RESTART_DELAY, MAX_RESTART_DELAY);
                } else {
                    tracing::error!(reason = error.reason, "{error}");
                }
                let state = if error.class == Class::Transient {
                    WorkerState::Retrying
                } else {
                    WorkerState::Stopped
                };
                status.send_modify(|status| (status.state, status.error) = (state, Some(error)));
                tokio::time::sleep(delay).await;
            }
        };
        tokio::select! {
            biased;
            result = working => result,
            never = self.lag.monitor_lag(status) => match never {},
        }
    }

    async fn run_sessions(
        &self,
        until: Until,
        status: &watch::Sender<WorkerStatus>,
        retry: &mut RetryState,
    ) -> Result<()> {
        let mut run = Run {
            until,
            status,
            goal: None,
            lost: Lost::Nothing,
            has_warned: false,
            retry,
            input_hash: 0,
            was_writer: false,
        };
        let mut ends = Ok(self.ends().await?);
        loop {
            let progress =
                || (status.borrow().committed_offset.clone(), status.borrow().rows_copied);
            let before = progress();
            let start = Instant::now();
            let was_connected = ends.is_ok();
            run.input_hash = 0;
            run.was_writer = false;
            let outcome = match ends {
                Ok(ends) => self.session(ends, &mut run).await,
                Err(error) => Err(error),
            };
            let was_idle = status.borrow().state == WorkerState::Streaming
                && start.elapsed() >= MIN_IDLE_SESSION
                && status.borrow().lag_seconds == Some(0);
            if was_idle || before != progress() {
                *run.retry = RetryState::default();
            }
            match outcome {
                Ok(Ending::CaughtUp) => return Ok(()),
                Ok(Ending::Stopped(error)) => return Err(error),
                Ok(Ending::Again(lost)) => self.handle_restart(lost, &mut run).await?,
                Err(error) if SEEN_BY_READERS.contains(&&*error.reason) => {
                    let lost = Lost::Everything(Loss::new(&error.reason, error.message));
                    self.handle_restart(lost, &mut run).await?;
                }
                Err(error) if error.class == Class::Fenced => return Err(error),
                Err(error) if error.class == Class::Refused => {
                    self.record_stall(&error).await;
                    return Err(error);
                }
                // A transient error, or a gap that the reader found. The next survey describes the
                // gap, unless history is back by then.
                Err(error) => {
                    // A server that cannot be connected to is down, whatever answers in its place.
                    let attempts = if was_connected {
                        run.retry.count_attempt(run.input_hash, &error.reason)
                    } else {
                        Default::default()
                    };
                    self.back_off(error, attempts, &mut run).await?;
                }
            }
            ends = self.ends().await;
        }
    }

    /// Returns when the next session may begin.
    async fn handle_restart(&self, lost: Lost, run: &mut Run<'_>) -> Result<()> {
        run.lost = lost;
        let attempts = run.retry.count_attempt(run.input_hash, RESTART_LOOP);
        if attempts.0 <= MAX_IMMEDIATE_RESTARTS {
            run.retry.reset_backoff();
            return Ok(());
        }
        let cause = match &run.lost {
            Lost::Table(_, loss) | Lost::Everything(loss) => Some(loss),
            Lost::Perhaps(_, tables) => tables.first().map(|(_, loss)| loss),
            Lost::Nothing => None,
        };
        let cause = cause.map_or(
            "The reader reports a schema change that the source's catalog does not show",
            |loss| &loss.message,
        );
        let message = format!("The worker restarts at the same offset. {cause}");
        let error = Error::transient(RESTART_LOOP, message).with_retry_limit();
        self.back_off(error, attempts, run).await
    }

    /// Returns when the next session may begin. Fails if there is to be none.
    async fn back_off(
        &self,
        error: Error,
        attempts: (u32, Duration),
        run: &mut Run<'_>,
    ) -> Result<()> {
        if is_exhausted(&error, attempts) {
            let error = make_permanent(&error);
            self.record_stall(&error).await;
            return Err(error);
        }
        let delay = run.retry.count_failure();
        if run.was_writer && run.retry.is_stalled() {
            self.record_stall(&error).await;
        }
        if run.until == Until::CaughtUp && run.retry.get_failure_duration() > PATIENCE {
            return Err(error);
        }
        tracing::warn!(
            reason = error.reason,
            "{}; trying again in {}",
            error.message,
            humantime::format_duration(delay)
        );
        run.status.send_modify(|status| {
            (status.state, status.error) = (WorkerState::Retrying, Some(error))
        });
        tokio::time::sleep(delay).await;
        Ok(())
    }

    async fn session(&self, ends: Ends, run: &mut Run<'_>) -> Result<Ending> {
        self.lag.set_source(ends.source.clone());
        if run.until == Until::CaughtUp && run.goal.is_none() {
            let as_of = jiff::Timestamp::now();
            let position = ends.source.barrier().await?;
            run.goal = Some(position.order);
            self.lag.add_sample(&Checkpoint { position, as_of });
        }
        let (log_end, survey) =
            futures::join!(ends.source.sample_log_end(), self.survey_or_explain(&ends));
        let survey = survey?;
        // It precedes the reader's first heartbeat, which it may have to disprove.
        log_end.iter().for_each(|log_end| self.lag.add_sample(log_end));
        let has_gap = survey.gap.as_ref().is_some_and(|gap| gap.info.whole_stream);
        self.lag.load_state(survey.state(), has_gap);
        if run.retry.has_attempts() {
            run.input_hash = hash_session_input(&survey);
        }
        self.require_ownership(&survey.stored)?;
        if let Err(error) = require_work(&survey.evidence, run.status) {
            return Ok(Ending::Stopped(error));
        }
        let findings = self.findings(&ends, &survey).await?;
        require_passed(&findings)?;
        if !run.has_warned {
            let losses = open_losses(&*ends.sink, survey.state()).await?;
            losses.iter().for_each(|loss| tracing::warn!(reason = "LossAccepted", "{loss}"));
            run.status.send_modify(|status| status.accepted_losses = losses);
            run.has_warned = true;
            for finding in findings.iter().filter(|finding| finding.severity == Severity::Warning) {
                tracing::warn!(
                    reason = finding.reason,
                    "{}. Fix: {}",
                    finding.message,
                    finding.fix
                );
            }
        }
        let (mut writer, survey) = self.become_writer(ends, survey).await?;
        run.was_writer = true;
        if let Err(error) = require_work(&survey.evidence, run.status) {
            return Ok(Ending::Stopped(error));
        }
        let admitted = writer.admit(&survey, &run.lost, self.config.parallelism > 1).await?;
        run.lost = Lost::Nothing;
        self.lag.load_state(Some(&writer.state), false);
        let Survey { mut evidence, .. } = survey;
        evidence.state = Some(writer.state.clone());
        let left_behind = report_waiting(&evidence, recorded_gap(&evidence), run.status);
        if admitted.following.is_empty() && admitted.copying.is_empty() {
            return Ok(Ending::Stopped(stop(left_behind, run.status)));
        }
        if let Some(error) = &left_behind {
            tracing::warn!(reason = error.reason, "{error}. The other tables stream on");
        }
        if let Some(goal) = &mut run.goal {
            // Until replay is over, the target is at no one moment of the source.
            *goal = writer
                .state
                .following()
                .map(|(_, table)| table.replay_until)
                .fold(*goal, u128::max);
        }
        let copies = self.copies(&mut writer, &admitted, run.status).await?;
        let log_end = evidence.head.position.order;
        let ending =
            Session::run(writer, admitted, copies, run.goal, log_end, run.status, &self.lag).await;
        run.status.send_modify(|status| status.shards = None);
        match (ending?, left_behind) {
            (Ending::CaughtUp, Some(error)) => Ok(Ending::Stopped(stop(Some(error), run.status))),
            (ending, _) => Ok(ending),
        }
    }
}

/// Fails, with no write at all, if no table could stream.
fn require_work(evidence: &Evidence, status: &watch::Sender<WorkerStatus>) -> Result<()> {
    let gap = find_gap(evidence);
    let is_free = |name: &String| {
        let in_resync = evidence.state.as_ref().is_some_and(|state| state.in_resync(name));
        !in_resync
            && !evidence.held.contains(name)
            && gap.as_ref().is_none_or(|gap| !gap.tables.contains_key(name))
    };
    if evidence.history.tables.iter().any(|table| is_free(&table.name)) {
        return Ok(());
    }
    Err(stop(report_waiting(evidence, gap, status), status))
}

/// Returns the error for the tables that need a person, if there are any.
fn report_waiting(
    evidence: &Evidence,
    gap: Option<Gap>,
    status: &watch::Sender<WorkerStatus>,
) -> Option<Error> {
    let resync = evidence.state.as_ref().and_then(|state| state.resync.as_ref());
    status.send_modify(|status| {
        status.gap = gap.as_ref().map(|gap| gap.info.clone());
        status.committed_offset = evidence
            .state
            .as_ref()
            .and_then(State::committed)
            .map(|position| position.text.clone());
        status.waiting_tables = resync
            .iter()
            .flat_map(|resync| &resync.tables)
            .chain(&evidence.held)
            .take(10)
            .cloned()
            .collect();
    });
    let in_progress = resync.map(|resync| {
        let next = if resync.verified || resync.accepts_loss { "waits for promotion" } else { "has begun and is not verified yet" };
        let remedy = "Finish it with `tidemark resync execute` and `tidemark resync promote`, or end it with `tidemark resync cancel`";
        Error::new(Class::NeedsResync, "ResyncInProgress", format!("The resync {} {next}", resync.digest), remedy)
    });
    in_progress.or(gap.map(|gap| gap.error()))
}

fn stop(cause: Option<Error>, status: &watch::Sender<WorkerStatus>) -> Error {
    status.send_modify(|status| status.state = WorkerState::Stopped);
    cause.unwrap_or_else(|| {
        Error::refused(
            "AllTablesHeld",
            "Every table is held, so there is nothing to stream",
            "Lift `hold` on one, or suspend the stream",
        )
    })
}
