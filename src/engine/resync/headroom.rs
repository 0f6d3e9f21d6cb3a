//! From the differences that a plan found, and the source's write rate, to the plan's bounds.

use std::time::Duration;

use jiff::Timestamp;

use super::sample::WriteSample;
use crate::api::bounds::{BoundsGrowth, SECONDS_PER_HOUR, WriteRate};
use crate::api::pod::{Bounds, Differences};
use crate::config::{DEFAULT_HEADROOM_ROWS, DEFAULT_SAMPLE_WINDOW};
use crate::error::{Error, Result};

/// A writer of periodic batches shows at least half its rate in a window that holds one period.
const RATE_MARGIN: f64 = 2.0;
/// Allows for this many changes that the sample did not observe. With [`RATE_MARGIN`], random
/// arrivals at any steady rate exceed the allowed rate in fewer than 1% of plans.
const UNOBSERVED_CHANGES: f64 = 5.0;
/// The initial bounds allow for this many seconds of writes: one batch, or clock skew.
const INITIAL_ALLOWANCE_SECONDS: f64 = 5.0;
/// Over a shorter gap, one bulk statement would be taken for a steady rate.
pub const MIN_GAP_AGE: Duration = Duration::from_mins(10);

/// What is known of the source's write rate.
#[derive(Debug, Clone, Copy)]
pub struct RateEvidence {
    /// When the comparison began.
    pub started_at: Timestamp,
    pub sample: Option<WriteSample>,
    /// The time over which the differences accumulated, if that is known.
    pub gap_age: Option<Duration>,
}

/// What an approval allows a repair to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    pub bounds: Bounds,
    pub growth: Option<BoundsGrowth>,
    pub write_rate: Option<WriteRate>,
}

impl Allowance {
    pub const NO_WRITES: Self =
        Self { bounds: Bounds { max_upserts: 0, max_deletes: 0 }, growth: None, write_rate: None };
}

/// With `headroom_rows` the bounds are fixed, and `evidence` is not used.
pub fn compute_allowance(
    found: Differences,
    evidence: RateEvidence,
    headroom_rows: Option<u64>,
    max_rows: Option<u64>,
) -> Result<Allowance> {
    if let Some(rows) = headroom_rows {
        let bounds = compute_initial_bounds(found, rows, rows, max_rows)?;
        return Ok(Allowance { bounds, growth: None, write_rate: None });
    }
    let sample = evidence.sample.unwrap_or(WriteSample {
        upsert_rate: 0.0,
        delete_rate: 0.0,
        resolution: 1.0 / DEFAULT_SAMPLE_WINDOW.as_secs_f64(),
    });
    // The average over the gap shows writers whose period is longer than the sample.
    let average_over_gap =
        |count: u64| evidence.gap_age.map_or(0.0, |age| count as f64 / age.as_secs_f64());
    let upsert_rate = sample.upsert_rate.max(average_over_gap(found.upserts()));
    let delete_rate = sample.delete_rate.max(average_over_gap(found.extra_in_target));
    // A long gap with few deletes rules out a rate that the sample alone could not.
    let delete_resolution = match evidence.gap_age {
        Some(age) if age >= MIN_GAP_AGE => sample.resolution.min(average_over_gap(1)),
        _ => sample.resolution,
    };
    let allowed_upsert_rate = RATE_MARGIN * upsert_rate + UNOBSERVED_CHANGES * sample.resolution;
    let allowed_delete_rate = RATE_MARGIN * delete_rate + UNOBSERVED_CHANGES * delete_resolution;

    let compute_headroom =
        |rate: f64| DEFAULT_HEADROOM_ROWS.max((rate * INITIAL_ALLOWANCE_SECONDS) as u64);
    let bounds = compute_initial_bounds(
        found,
        compute_headroom(allowed_upsert_rate),
        compute_headroom(allowed_delete_rate),
        max_rows,
    )?;
    let convert_to_hourly = |rate: f64| (rate * f64::from(SECONDS_PER_HOUR)).round() as u64;
    let growth = BoundsGrowth {
        upserts_per_hour: convert_to_hourly(allowed_upsert_rate),
        deletes_per_hour: convert_to_hourly(allowed_delete_rate),
        // A ticket holds whole seconds.
        since: Timestamp::from_second(evidence.started_at.as_second()).expect("it is in range"),
        max_rows,
    };
    let is_measured = evidence.sample.is_some() || evidence.gap_age.is_some();
    let write_rate = is_measured.then(|| WriteRate {
        upserts_per_hour: convert_to_hourly(upsert_rate),
        deletes_per_hour: convert_to_hourly(delete_rate),
    });
    Ok(Allowance { bounds, growth: Some(growth), write_rate })
}

/// The counts found, each plus its headroom or a tenth, whichever is more, within `max_rows`.
fn compute_initial_bounds(
    found: Differences,
    upsert_headroom: u64,
    delete_headroom: u64,
    max_rows: Option<u64>,
) -> Result<Bounds> {
    let limit = max_rows.unwrap_or(u64::MAX);
    let spare = limit.checked_sub(found.total()).ok_or_else(|| {
        let message = format!("{} rows differ, more than the limit of {limit}", found.total());
        Error::refused("TooManyRows", message, "Raise `--max-rows` or a plan's `maxRows`, or plan for fewer tables. `--max-actions` and `maxActions` repair in stages")
    })?;
    let for_deletes = found.extra_in_target.div_ceil(10).max(delete_headroom).min(spare / 2);
    let for_upserts = found.upserts().div_ceil(10).max(upsert_headroom).min(spare - for_deletes);
    Ok(Bounds {
        max_upserts: found.upserts() + for_upserts,
        max_deletes: found.extra_in_target + for_deletes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_EVIDENCE: RateEvidence =
        RateEvidence { started_at: Timestamp::UNIX_EPOCH, sample: None, gap_age: None };

    fn build_differences(missing: u64, changed: u64, extra: u64) -> Differences {
        Differences { missing_in_target: missing, extra_in_target: extra, value_mismatch: changed }
    }

    fn build_evidence(upsert_rate: f64, delete_rate: f64) -> RateEvidence {
        let sample = Some(WriteSample { upsert_rate, delete_rate, resolution: 0.2 });
        RateEvidence { sample, ..NO_EVIDENCE }
    }

    fn compute_hourly_growth(found: Differences, evidence: RateEvidence) -> (u64, u64) {
        let growth = compute_allowance(found, evidence, None, None).unwrap().growth.unwrap();
        (growth.upserts_per_hour, growth.deletes_per_hour)
    }

    #[test]
    fn explicit_headroom_is_a_tenth_or_the_setting_and_does_not_grow() {
        let found = build_differences(20_000, 1, 5);
        let bounds = Bounds { max_upserts: 22_002, max_deletes: 1005 };
        assert_eq!(
            compute_allowance(found, build_evidence(5000.0, 5000.0), Some(1000), None),
            Ok(Allowance { bounds, growth: None, write_rate: None })
        );
        assert!(compute_allowance(found, NO_EVIDENCE, Some(u64::MAX), None).is_ok());
    }

    #[test]
    fn bounds_cover_what_was_found_and_stay_within_the_limit() {
        for limit in 0..200 {
            match compute_initial_bounds(build_differences(10, 20, 30), 50, 50, Some(limit)) {
                Ok(Bounds { max_upserts, max_deletes }) => {
                    assert!(max_upserts >= 30 && max_deletes >= 30);
                    assert_eq!(max_upserts + max_deletes, limit.min(160));
                }
                Err(error) => assert!(limit < 60 && error.reason == "TooManyRows"),
            }
        }
    }

    #[test]
    fn growth_is_twice_the_sample_plus_what_it_could_miss() {
        let found = build_differences(10, 0, 10);
        assert_eq!(compute_hourly_growth(found, build_evidence(0.0, 0.0)), (3600, 3600));
        assert_eq!(compute_hourly_growth(found, build_evidence(50.0, 0.0)), (363_600, 3600));
    }

    #[test]
    fn a_long_gap_shows_periodic_writers_and_rules_out_deletes() {
        let evidence =
            RateEvidence { gap_age: Some(Duration::from_hours(5)), ..build_evidence(0.0, 0.0) };
        assert_eq!(compute_hourly_growth(build_differences(500_000, 0, 0), evidence), (203_600, 1));
        assert_eq!(compute_hourly_growth(build_differences(0, 0, 5000), evidence), (3600, 2001));
    }
}
