//! Why a stream cannot advance: recorded in the sink by its worker, and found by `check`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::preflight::require_passed;
use super::stream::IDLE_PACE;
use super::survey::Survey;
use super::{Ends, Pipeline};
use crate::error::{Class, Error, Result};
use crate::sink::Records;
use crate::state::Stall;
use crate::tasks::{Limit, within};

/// A running worker renews its checkpoint within this time.
const CHECKPOINT_TIMEOUT: Duration = IDLE_PACE.saturating_add(Duration::from_secs(3));
const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl From<&Error> for Stall {
    fn from(error: &Error) -> Self {
        Self {
            reason: error.reason.clone(),
            message: error.message.clone(),
            remedy: error.remedy.clone(),
        }
    }
}

impl Pipeline {
    /// Does nothing unless this process is the stream's writer: taking the fence would stop one that works.
    pub(super) async fn record_stall(&self, cause: &Error) {
        if !self.has_held_fence.load(Ordering::Relaxed) {
            return;
        }
        let recorded = within(Limit::Quick, "sink", self.write_stall(cause.into())).await;
        if let Err(error) = recorded.flatten() {
            tracing::debug!(reason = error.reason, "cannot record the stall in the sink: {error}");
        }
    }

    async fn write_stall(&self, stall: Stall) -> Result<()> {
        // The session that failed cannot be used again.
        let mut sink = self.connect.sink(&self.config).await?;
        let seen = sink.load().await?;
        if seen.state.as_ref().is_none_or(|state| state.stall.as_ref() == Some(&stall)) {
            return Ok(());
        }
        let Some(mut state) = self.take_fence(&mut *sink, &seen).await?.current() else {
            return Ok(());
        };
        state.stall = Some(stall);
        state.as_of = self.lag.get_as_of(&state);
        sink.commit(Records { state: Some(&state), ..Records::default() }).await
    }

    /// The recorded stall, or else the preflight error that would stop a worker before it has the
    /// fence to record it with. `has_advanced`: the checkpoint changed while the probe watched.
    pub(super) async fn find_stall(
        &self,
        ends: &Ends,
        survey: &Survey,
        has_advanced: bool,
    ) -> Result<Option<Stall>> {
        let Some(state) = survey.state() else { return Ok(None) };
        if state.stall.is_some() || has_advanced || survey.gap.is_some() {
            return Ok(state.stall.clone());
        }
        if let Some(refusal) = survey.tables.iter().find_map(|table| table.as_ref().err()) {
            return Ok(Some(refusal.into()));
        }
        let passed = self.findings(ends, survey).await.and_then(|found| require_passed(&found));
        let error = match passed {
            Err(error) if error.class == Class::Refused => error,
            _ => return Ok(None),
        };
        // The probe's user may have fewer privileges than that of a worker which is running.
        let start = Instant::now();
        while start.elapsed() < CHECKPOINT_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
            let stored = ends.sink.load().await?;
            if stored.checkpoint != survey.stored.checkpoint {
                return Ok(stored.state.and_then(|state| state.stall));
            }
        }
        Ok(Some((&error).into()))
    }
}
