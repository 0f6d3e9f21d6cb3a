//! The retention probe.

use std::time::Duration;

use jiff::Timestamp;

use super::lag::{get_age, get_as_of_limit};
use super::pending::find_unverified_table;
use super::resync::open_losses;
use super::survey::Survey;
use super::{Ends, Pipeline};
use crate::api::pod::Level;
use crate::error::{Error, Result};
use crate::model::Checkpoint;
use crate::names::fingerprint;
use crate::retention::{Limits, Measured, Sample, Samples, Verdict, forecast, judge};
use crate::state::State;
use crate::tasks::{Limit, within};

const TIME_LIMIT: Duration = Duration::from_secs(60);

impl Pipeline {
    /// Watches the write rate and the backlog for `period`, and adds that to `samples`.
    pub async fn check(&self, period: Duration, samples: &mut Samples) -> Verdict {
        let limit = TIME_LIMIT.saturating_add(period);
        let cause =
            match within(limit, "source or sink", self.probe(period, samples)).await.flatten() {
                Ok(verdict) => return verdict,
                Err(cause) => cause,
            };
        // A sink that is down is just when the log piles up.
        let history =
            within(Limit::Quick, "source", async { self.primary().await?.history().await });
        let limits = history.await.flatten().map(|history| history.limits).unwrap_or_default();
        let (lag, peak_bytes_per_second) =
            (samples.lag_at(Timestamp::now()), samples.peak_bytes_per_second());
        let measured =
            Measured { lag: lag.unwrap_or_default(), peak_bytes_per_second, was_at_risk: false };
        // How much of a period is left depends on the lag, which only an earlier probe can tell.
        let limits = Limits { period: limits.period.filter(|_| lag.is_some()), ..limits };
        let budget = &self.config.budget;
        let time_to_loss_seconds = forecast(&limits, &measured, budget).time_to_loss_seconds;
        Verdict {
            time_to_loss_seconds,
            ..Verdict::unknown(&cause).with_room(&limits, &measured, budget)
        }
    }

    async fn probe(&self, period: Duration, samples: &mut Samples) -> Result<Verdict> {
        let ends = self.ends().await?;
        let (mut survey, mut sample, mut unmeasured) = self.measure(&ends, samples).await?;
        let mut backlog = samples.add(sample.clone());
        let first_checkpoint = survey.stored.checkpoint.clone();
        if survey.gap.is_none() && survey.state().is_some() && !period.is_zero() {
            tokio::time::sleep(period).await;
            (survey, sample, unmeasured) = self.measure(&ends, samples).await?;
            backlog = samples.add(sample.clone());
        }
        let (budget, limits) = (&self.config.budget, &survey.evidence.history.limits);
        let terms = Some(fingerprint(&format!("{budget:?}{}", limits.settings)));
        let usual = limits.usual_bytes_per_second.map(|rate| rate as f64);
        let measured = Measured {
            lag: sample.lag,
            peak_bytes_per_second: samples
                .peak_bytes_per_second()
                .into_iter()
                .chain(usual)
                .reduce(f64::max),
            was_at_risk: samples.at_risk_under == terms,
        };
        let mut verdict = judge(&survey.evidence, measured, budget);
        if let Some(cause) = unmeasured {
            verdict = verdict.without_forecast(&cause);
        }
        samples.at_risk_under = terms.filter(|_| verdict.level == Level::AtRisk);
        let has_advanced = survey.stored.checkpoint != first_checkpoint;
        let stall = self.find_stall(&ends, &survey, has_advanced).await?;
        // A pending verification cannot run on a stalled stream, so the stall is the cause to report.
        let has_refused_table = survey.tables.iter().any(Result::is_err);
        if verdict.level == Level::Healthy
            && (stall.is_none() || has_refused_table)
            && let Some(cause) = find_unverified_table(&survey, &*ends.source)
        {
            let Verdict { level, reason, message, next_step, .. } = Verdict::unknown(&cause);
            verdict = Verdict { level, reason, message, next_step, ..verdict };
        }
        if let Some(stall) = stall {
            verdict = verdict.with_stall(stall);
        }
        let accepted_losses = open_losses(&*ends.sink, survey.state()).await?;
        Ok(Verdict {
            backlog: backlog.filter(|_| verdict.gap.is_none()),
            accepted_losses,
            ..verdict
        })
    }

    /// A survey with the limits for the stream's own position, or with why they are not known.
    async fn measure(
        &self,
        ends: &Ends,
        samples: &Samples,
    ) -> Result<(Survey, Sample, Option<Error>)> {
        // Read before the checkpoint, which a running worker then has time to move there.
        let start = Timestamp::now();
        let log_end = ends.source.sample_log_end().await.ok();
        let mut survey = self.survey(ends).await?;
        let sample = sample(&survey, measure_lag(&survey, log_end.as_ref(), start, samples));
        let needed = survey.state().and_then(State::releasable).filter(|_| survey.gap.is_none());
        let Some(needed) = needed else { return Ok((survey, sample, None)) };
        match ends.source.limits_at(needed).await {
            Ok(Some(limits)) => survey.evidence.history.limits = limits,
            Ok(None) => {}
            Err(cause) => return Ok((survey, sample, Some(cause))),
        }
        Ok((survey, sample, None))
    }
}

fn sample(survey: &Survey, lag: Duration) -> Sample {
    let evidence = &survey.evidence;
    let tally = evidence.history.limits.written.as_ref();
    Sample {
        source: evidence.history.identity.clone(),
        at: Timestamp::now(),
        lag,
        bytes_written: tally.map(|it| it.bytes).or(evidence.head.bytes_written),
        counted_by: tally.map(|it| fingerprint(&it.by)).unwrap_or_default(),
        head: evidence.head.position.order,
        committed: evidence.state.as_ref().and_then(|state| Some(state.committed()?.order)),
    }
}

/// The least of the upper bounds that the checkpoint, `log_end` and the previous sample give, at `now`.
fn measure_lag(
    survey: &Survey,
    log_end: Option<&Checkpoint>,
    now: Timestamp,
    samples: &Samples,
) -> Duration {
    let Some(state) = survey.state() else { return Duration::ZERO };
    let checkpoint_age = get_age(state.needed_since(), now);
    let has_gap = survey.gap.as_ref().is_some_and(|gap| gap.info.whole_stream);
    let lacks_rows = has_gap || get_as_of_limit(state).is_some();
    let Some(committed) = state.committed().filter(|_| !lacks_rows) else { return checkpoint_age };
    let by_log_end = log_end
        .filter(|log_end| committed.order >= log_end.position.order)
        .map(|log_end| get_age(log_end.as_of, now));
    let by_sample = samples.get_max_lag(&state.source, committed.order, now);
    by_log_end.into_iter().chain(by_sample).fold(checkpoint_age, Ord::min)
}
