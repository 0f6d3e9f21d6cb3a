//! How a plan's bounds grow with time, so that a source's steady writes do not void an approval.

use jiff::Timestamp;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CdcStream;
use super::pod::Bounds;
use crate::config::DEFAULT_HEADROOM_ROWS;

pub const SECONDS_PER_HOUR: u32 = 3600;
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The rate at which rows of the plan's tables changed in the source when the plan was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WriteRate {
    /// Rows inserted or updated in an hour.
    pub upserts_per_hour: u64,
    /// Rows deleted in an hour.
    pub deletes_per_hour: u64,
}

// The field names are hashed into a plan's digest.
/// What is added to the bounds as time passes. The digest covers it. Absent: the bounds are fixed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundsGrowth {
    /// Added to `maxUpserts` in an hour.
    pub upserts_per_hour: u64,
    /// Added to `maxDeletes` in an hour.
    pub deletes_per_hour: u64,
    /// When the plan began to compare.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// The bounds stop growing when their sum reaches this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rows: Option<u64>,
}

impl BoundsGrowth {
    /// The bounds at `now`. They are `initial` if `now` is before `since`.
    pub fn compute_bounds(self, initial: Bounds, now: Timestamp) -> Bounds {
        let elapsed_seconds = u128::try_from(now.duration_since(self.since).as_secs()).unwrap_or(0);
        let total_rate = u128::from(self.upserts_per_hour) + u128::from(self.deletes_per_hour);
        let initial_total = initial.max_upserts.saturating_add(initial.max_deletes);
        let spare_rows = self.max_rows.unwrap_or(u64::MAX).saturating_sub(initial_total);
        let compute_increase = |rate: u64| {
            let accrued = u128::from(rate) * elapsed_seconds / u128::from(SECONDS_PER_HOUR);
            let share_of_spare = u128::from(rate) * u128::from(spare_rows) / total_rate.max(1);
            accrued.min(share_of_spare) as u64
        };
        Bounds {
            max_upserts: initial.max_upserts + compute_increase(self.upserts_per_hour),
            max_deletes: initial.max_deletes + compute_increase(self.deletes_per_hour),
        }
    }
}

/// The bounds in words, as every report and resource shows them.
pub fn describe_bounds(bounds: Bounds, growth: Option<BoundsGrowth>) -> String {
    let Bounds { max_upserts, max_deletes } = bounds;
    let Some(BoundsGrowth { upserts_per_hour, deletes_per_hour, since, max_rows }) = growth else {
        return format!("at most {max_upserts} upserts and {max_deletes} deletes");
    };
    let total = max_rows.map(|rows| format!("; never more than {rows} rows in all"));
    format!(
        "up to {max_upserts} upserts, plus {upserts_per_hour} an hour, and up to {max_deletes} \
         deletes, plus {deletes_per_hour} an hour, from {since}{}",
        total.unwrap_or_default()
    )
}

impl WriteRate {
    pub fn describe(self) -> String {
        format!("{} upserts and {} deletes an hour", self.upserts_per_hour, self.deletes_per_hour)
    }
}

impl CdcStream {
    /// `resync.headroomRows`, if a user set it.
    pub fn get_headroom_rows(&self) -> Option<u64> {
        self.spec.resync.headroom_rows.filter(|_| !self.has_defaulted_headroom())
    }

    /// Whether `resync.headroomRows` is the default that the first release's CRD stored in every
    /// spec. That release wrote a status with a state and no `defaultedHeadroom`.
    pub fn has_defaulted_headroom(&self) -> bool {
        let is_from_old_release = (self.status.as_ref())
            .is_some_and(|status| status.defaulted_headroom.unwrap_or(status.state.is_some()));
        let last_applied = self.annotations().get(LAST_APPLIED_ANNOTATION);
        is_from_old_release
            && self.spec.resync.headroom_rows == Some(DEFAULT_HEADROOM_ROWS)
            && last_applied.is_none_or(|manifest| !manifest.contains("\"headroomRows\""))
    }
}

/// A stream's `resync.headroomRows` as a plan records it, to detect a later change.
pub fn format_headroom(headroom_rows: Option<u64>) -> String {
    headroom_rows.map_or_else(|| "unset".to_owned(), |rows| rows.to_string())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const INITIAL: Bounds = Bounds { max_upserts: 1500, max_deletes: 1000 };
    const GROWTH: BoundsGrowth = BoundsGrowth {
        upserts_per_hour: 36_000,
        deletes_per_hour: 3600,
        since: Timestamp::UNIX_EPOCH,
        max_rows: None,
    };

    fn compute_after(growth: BoundsGrowth, seconds: i64) -> (u64, u64) {
        let now = growth.since + SignedDuration::from_secs(seconds);
        let bounds = growth.compute_bounds(INITIAL, now);
        (bounds.max_upserts, bounds.max_deletes)
    }

    #[test]
    fn bounds_grow_linearly_and_never_shrink() {
        assert_eq!(compute_after(GROWTH, -60), (1500, 1000));
        assert_eq!(compute_after(GROWTH, 25), (1750, 1025));
        assert_eq!(compute_after(GROWTH, 8 * 3600), (289_500, 29_800));
    }

    #[test]
    fn bounds_stop_growing_at_max_rows() {
        let limited = BoundsGrowth { max_rows: Some(3600), ..GROWTH };
        assert_eq!(compute_after(limited, 25), (1750, 1025));
        assert_eq!(compute_after(limited, 8 * 3600), (2500, 1100));
    }

    #[test]
    fn extreme_rates_do_not_overflow() {
        let extreme =
            BoundsGrowth { upserts_per_hour: u64::MAX, deletes_per_hour: u64::MAX, ..GROWTH };
        let (upserts, deletes) = compute_after(extreme, 1 << 33);
        assert!(upserts.checked_add(deletes).is_some());
    }
}
