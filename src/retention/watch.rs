//! The verdict on a stream that another tool runs, from one sighting and what the last ones left.
//!
//! Nothing keeps that tool from moving over a gap, which takes the evidence away. So a gap is
//! remembered until its history is back or a person acknowledges it, and so is an interval whose
//! continuity could not be verified.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::forecast::{LAG_ESTIMATED, estimate_lag};
use super::{Limits, Measured, Sample, Samples, Verdict, forecast};
use crate::api::pod::{GapInfo, Level};
use crate::api::short_hash;
use crate::config::Budget;
use crate::error::Error;
use crate::model::Finding;
use crate::names::fingerprint;
use crate::source::guarded::{Notes, Sighting};
use crate::state::Loss;

const LONGEST_STANDSTILL: Duration = Duration::from_mins(10);
const SOURCE_CHANGED: &str = "SourceChanged";
/// What is gone for these reasons can be brought back. For any other, only the evidence can go: a
/// restored log grows past the offset, or a narrowed change stream is widened again.
const RESTORABLE: [&str; 4] = ["OffsetBelowFloor", "RedoLogMissing", "SlotMissing", "TableMissing"];
/// The memory shares a Job's termination message with the verdict.
const REMEMBERED_CHARACTERS: usize = 500;

/// Offsets are kept as fingerprints, since a GTID set can be of any length.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Watch {
    /// Stands for the offset store that all this is about.
    pub subject: String,
    pub gap: Option<OpenGap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unverified: Option<UnverifiedInterval>,
    intact: Option<Intact>,
    samples: Samples,
}

/// The last sighting with no loss.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Intact {
    identity: String,
    offset: String,
    reached: String,
    /// When the offset was first seen.
    head_then: String,
    behind_since: Option<Timestamp>,
    notes: Notes,
    /// The offset's [`Ranks`](crate::source::guarded::Ranks) as `unit:rank`, if it was behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backlog_start: Option<String>,
}

/// The time between two probes in which the tool may have missed changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct UnverifiedInterval {
    id: String,
    cause: Loss,
}

impl UnverifiedInterval {
    fn build_error(&self) -> Error {
        let remedy = format!(
            "Check the tool's target with `tidemark compare`, and have the tool take a new snapshot if it differs. Then set spec.external.acknowledgedGap to {}",
            self.id
        );
        Error::refused(&self.cause.reason, &self.cause.message, remedy)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenGap {
    pub id: String,
    loss: Loss,
    offset: String,
    /// Stands for the identity of the source that showed it.
    source: String,
    pub has_stopped_tool: bool,
}

fn mark(offset: &Option<String>) -> String {
    offset.as_deref().map(fingerprint).unwrap_or_default()
}

impl Watch {
    pub fn new(subject: String) -> Self {
        Self { subject, ..Self::default() }
    }

    pub fn notes(&self) -> Notes {
        self.intact.as_ref().map(|it| it.notes.clone()).unwrap_or_default()
    }

    pub fn has_seen_stream(&self) -> bool {
        self.intact.is_some()
    }

    pub fn acknowledge(&mut self, id: &str) {
        if self.gap.take_if(|gap| gap.id == id).is_some() {
            self.intact = None;
            self.unverified = None;
        }
        self.unverified.take_if(|interval| interval.id == id);
    }

    pub fn loss(&self, sighting: &Sighting) -> Option<Loss> {
        let found = &sighting.identity;
        let Some(Intact { identity, .. }) = self.intact.as_ref().filter(|it| it.identity != *found)
        else {
            return sighting.loss.clone();
        };
        let message =
            format!("The offset belongs to source {identity}, but the connection leads to {found}");
        Some(Loss::new(SOURCE_CHANGED, message))
    }

    pub fn note_rate(&mut self, sighting: &Sighting, at: Timestamp) {
        let tally = sighting.limits.written.as_ref();
        self.samples.add(Sample {
            source: sighting.identity.clone(),
            at,
            bytes_written: tally.map(|it| it.bytes).or(sighting.bytes_written),
            counted_by: tally.map(|it| fingerprint(&it.by)).unwrap_or_default(),
            ..Sample::default()
        });
    }

    pub fn judge(&mut self, sighting: &Sighting, now: Timestamp, budget: &Budget) -> Verdict {
        let (offset, source) = (mark(&sighting.committed), fingerprint(&sighting.identity));
        let last_offset = self.intact.as_ref().map(|it| it.offset.clone());
        match self.loss(sighting) {
            Some(mut loss) if self.gap.is_none() => {
                let basis = format!("{}/{offset}/{last_offset:?}", sighting.identity);
                // With a letter, so that YAML never takes it for a number.
                let id = format!("g{}", short_hash(&basis, 7));
                loss.message = loss.message.chars().take(REMEMBERED_CHARACTERS).collect();
                self.gap = Some(OpenGap { id, loss, offset, source, has_stopped_tool: false });
            }
            Some(_) => {}
            None => {
                let is_closed = |gap: &mut OpenGap| {
                    let stands = last_offset.as_ref() == Some(&offset) || gap.offset == offset;
                    // A slot that is yet to be made has lost nothing.
                    let was_never_there = last_offset.is_none() && gap.offset.is_empty();
                    gap.loss.reason == SOURCE_CHANGED
                        || gap.source != source
                        || (stands || was_never_there) && RESTORABLE.contains(&&*gap.loss.reason)
                };
                self.gap.take_if(is_closed);
            }
        }
        if self.gap.is_none() && self.unverified.is_none() {
            let cause = sighting.unverified.clone().or_else(|| self.find_purged_backlog(sighting));
            let id = format!("u{}", short_hash(&format!("{}/{now}", sighting.identity), 7));
            self.unverified = cause.map(|cause| UnverifiedInterval { id, cause });
        }
        let verdict = self.open_gap().unwrap_or_else(|| self.outlook(sighting, now, budget));
        self.add_unverified_interval(Verdict {
            committed_offset: sighting.committed.clone(),
            min_available_offset: sighting.floor.clone(),
            high_watermark: sighting.head.clone(),
            ..verdict.with_room(&sighting.limits, &self.measured(&sighting.limits), budget)
        })
    }

    /// Set if changes that were unread at the last probe are gone, and the offset is past them.
    fn find_purged_backlog(&self, sighting: &Sighting) -> Option<Loss> {
        let (unit, rank) = self.intact.as_ref()?.backlog_start.as_ref()?.split_once(':')?;
        let rank: i128 = rank.parse().ok()?;
        let ranks = sighting.ranks.filter(|ranks| ranks.unit == unit)?;
        (rank < ranks.floor && rank < ranks.committed).then(|| {
            let message = "Changes that the tool had not read at the last probe have left the source's log, and its offset is past them: it may have read them in time, or skipped them";
            Loss::new("BacklogPurged", message)
        })
    }

    /// Replaces only `healthy`, and keeps the time to loss, so that no alert is hidden.
    fn add_unverified_interval(&self, mut verdict: Verdict) -> Verdict {
        let Some(cause) = self.unverified.as_ref().map(UnverifiedInterval::build_error) else {
            return verdict;
        };
        if verdict.level == Level::Healthy {
            let time_to_loss_seconds = verdict.time_to_loss_seconds;
            return Verdict { time_to_loss_seconds, ..verdict.without_forecast(&cause) };
        }
        if verdict.gap.is_none() {
            verdict.warnings.push(Finding::warning(&cause.reason, cause.message, cause.remedy));
        }
        verdict
    }

    /// For when the offset cannot be had. What the source alone shows still counts.
    pub fn without_offset(
        &self,
        cause: &Error,
        sighting: Option<&Sighting>,
        budget: &Budget,
    ) -> Verdict {
        let verdict = self.open_gap().unwrap_or_else(|| Verdict::unknown(cause));
        match sighting {
            Some(sighting) => {
                verdict.with_room(&sighting.limits, &self.measured(&sighting.limits), budget)
            }
            None => verdict,
        }
    }

    fn measured(&self, limits: &Limits) -> Measured {
        let usual = limits.usual_bytes_per_second.map(|rate| rate as f64);
        let peak_bytes_per_second =
            self.samples.peak_bytes_per_second().into_iter().chain(usual).reduce(f64::max);
        Measured { peak_bytes_per_second, ..Measured::default() }
    }

    fn open_gap(&self) -> Option<Verdict> {
        let OpenGap { id, loss: Loss { reason, message }, .. } = self.gap.clone()?;
        let next_step = next_step_after_gap(&id);
        Some(Verdict {
            time_to_loss_seconds: Some(0),
            gap: Some(GapInfo {
                id,
                reason: reason.clone(),
                message: message.clone(),
                whole_stream: true,
            }),
            ..Verdict::new(Level::GapDetected, &reason, message, &next_step)
        })
    }

    fn outlook(&mut self, sighting: &Sighting, now: Timestamp, budget: &Budget) -> Verdict {
        let (offset, head) = (mark(&sighting.committed), mark(&sighting.head));
        let reached = mark(&sighting.reached);
        let unmoved = self.intact.take().filter(|it| it.offset == offset && it.reached == reached);
        let (head_then, since) =
            unmoved.map_or((head.clone(), None), |it| (it.head_then, it.behind_since));
        let behind_since = sighting.is_behind.then(|| since.unwrap_or(now));
        let waited = behind_since.and_then(|since| now.duration_since(since).try_into().ok());
        let waited: Duration = waited.unwrap_or_default();
        // An offset that stays just short of the end of a quiet log is as good as any.
        let log_has_moved = head != head_then;

        let mut limits = sighting.limits.clone();
        if log_has_moved && waited >= LONGEST_STANDSTILL {
            limits.stalled.get_or_insert(Error::refused(
                "OffsetNotMoving",
                "The offset has not moved for ten minutes or more, while the source's log has",
                "Check that the tool runs. If its tables are just quiet, turn its heartbeats on, as with Debezium's heartbeat.interval.ms",
            ));
        }
        let terms = Some(fingerprint(&format!("{budget:?}{}", limits.settings)));
        let was_at_risk = self.samples.at_risk_under == terms;
        let known_lag = if sighting.is_behind { sighting.lag } else { Some(Duration::ZERO) };
        let period = limits.period.or(limits.least_period).filter(|_| known_lag.is_none());
        let estimate = period.map(|period| {
            limits.settings += &format!("; {LAG_ESTIMATED}");
            estimate_lag(period, sighting.backlog_fraction.unwrap_or(1.0))
        });
        let lag = known_lag.or(estimate).unwrap_or_default().max(waited);
        let verdict =
            forecast(&limits, &Measured { lag, was_at_risk, ..self.measured(&limits) }, budget);
        self.samples.at_risk_under = terms.filter(|_| verdict.level == Level::AtRisk);
        let backlog = sighting.ranks.filter(|_| sighting.is_behind);
        self.intact = Some(Intact {
            identity: sighting.identity.clone(),
            offset,
            reached,
            head_then,
            behind_since,
            notes: sighting.notes.clone(),
            backlog_start: backlog.map(|ranks| format!("{}:{}", ranks.unit, ranks.committed)),
        });
        // An estimate is not reported as the lag. The time that the offset has stood is a lower bound.
        let observed_lag = known_lag.max(Some(waited).filter(|waited| !waited.is_zero()));
        let observed_lag = observed_lag.filter(|_| !sighting.is_backlog_unknown);
        Verdict { lag_seconds: observed_lag.map(|lag| lag.as_secs()), ..verdict }
    }
}

pub fn next_step_after_gap(id: &str) -> String {
    format!(
        "Have the tool take a new snapshot, and remove the rows that were deleted meanwhile from its target. Then set spec.external.acknowledgedGap to {id}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(committed: u32, head: u32) -> Sighting {
        Sighting {
            identity: "one".to_owned(),
            committed: Some(committed.to_string()),
            head: Some(head.to_string()),
            is_behind: committed < head,
            lag: Some(Duration::ZERO),
            limits: Limits { period: Some(Duration::from_hours(24)), ..Limits::default() },
            ..Sighting::default()
        }
    }

    fn lost(committed: u32) -> Sighting {
        Sighting { loss: Some(Loss::new("OffsetBelowFloor", "")), ..seen(committed, 99) }
    }

    /// Each verdict takes the memory through its stored form.
    fn judge(watch: &mut Watch, minute: u64, sighting: &Sighting) -> Verdict {
        *watch = serde_json::from_str(&serde_json::to_string(watch).unwrap()).unwrap();
        let now = Timestamp::UNIX_EPOCH + Duration::from_mins(minute);
        watch.judge(sighting, now, &Budget::default())
    }

    fn reasons(sightings: &[(u64, Sighting)]) -> Vec<String> {
        let mut watch = Watch::default();
        sightings.iter().map(|(minute, it)| judge(&mut watch, *minute, it).reason).collect()
    }

    const FINE: &str = "HistoryRetained";

    #[test]
    fn an_offset_that_stands_for_ten_minutes_while_the_log_moves_is_at_risk() {
        let story = [(0, seen(1, 2)), (9, seen(1, 3)), (10, seen(1, 3)), (11, seen(2, 9))];
        assert_eq!(reasons(&story), [FINE, FINE, "OffsetNotMoving", FINE]);
    }

    #[test]
    fn a_quiet_log_is_no_standstill_and_nor_is_its_first_write() {
        assert_eq!(reasons(&[(0, seen(1, 2)), (60, seen(1, 2))]), [FINE, FINE]);
        let story = [(0, seen(2, 2)), (60, seen(2, 3)), (70, seen(2, 3))];
        assert_eq!(reasons(&story), [FINE, FINE, "OffsetNotMoving"]);
    }

    #[test]
    fn the_time_to_loss_runs_down_while_the_offset_stands() {
        let mut watch = Watch::default();
        judge(&mut watch, 0, &seen(1, 2));
        let verdict = judge(&mut watch, 13 * 60, &seen(1, 2));
        assert_eq!((verdict.level, verdict.time_to_loss_seconds), (Level::AtRisk, Some(11 * 3600)));
    }

    #[test]
    fn an_unknown_lag_is_estimated_and_not_reported() {
        for (fraction, level) in [(0.1, Level::Healthy), (1.0, Level::AtRisk)] {
            let sighting = Sighting { lag: None, backlog_fraction: Some(fraction), ..seen(1, 2) };
            let verdict = judge(&mut Watch::default(), 0, &sighting);
            assert_eq!((verdict.level, verdict.lag_seconds), (level, None));
        }
    }

    #[test]
    fn an_unverified_interval_stays_unknown_and_hides_no_risk() {
        let unverified = Sighting { unverified: Some(Loss::new("Unproved", "")), ..seen(1, 2) };
        let probes = [(0, unverified), (1, seen(2, 3)), (11, seen(2, 4)), (12, seen(4, 4))];
        assert_eq!(reasons(&probes), ["Unproved", "Unproved", "OffsetNotMoving", "Unproved"]);
    }

    #[test]
    fn a_gap_outlasts_its_evidence_until_it_is_acknowledged() {
        let mut watch = Watch::default();
        judge(&mut watch, 0, &seen(1, 2));
        let gap = judge(&mut watch, 1, &lost(1)).gap.unwrap();
        watch.acknowledge("another");
        assert_eq!(judge(&mut watch, 2, &seen(99, 99)).gap.as_ref(), Some(&gap));
        let cause = Error::transient("Unreachable", "");
        assert_eq!(watch.without_offset(&cause, None, &Budget::default()).gap.as_ref(), Some(&gap));
        watch.acknowledge(&gap.id);
        assert_eq!(judge(&mut watch, 3, &seen(99, 99)).level, Level::Healthy);
        assert_ne!(judge(&mut watch, 4, &lost(99)).gap.unwrap().id, gap.id);
    }

    #[test]
    fn an_acknowledgement_hides_no_loss_that_still_shows() {
        let mut watch = Watch::default();
        let gap = judge(&mut watch, 0, &lost(1)).gap.unwrap();
        watch.acknowledge(&gap.id);
        assert_eq!(judge(&mut watch, 1, &lost(1)).level, Level::GapDetected);
    }

    #[test]
    fn a_restored_log_that_grows_past_the_offset_stays_a_gap() {
        let ahead = Sighting { loss: Some(Loss::new("OffsetAheadOfSource", "")), ..seen(5, 2) };
        let story = [(0, seen(5, 5)), (1, ahead), (2, seen(5, 9))];
        assert_eq!(reasons(&story), [FINE, "OffsetAheadOfSource", "OffsetAheadOfSource"]);
    }

    #[test]
    fn a_first_probe_of_the_wrong_source_leaves_no_gap_behind() {
        let wrong = Sighting { identity: "two".to_owned(), ..lost(1) };
        assert_eq!(reasons(&[(0, wrong), (1, seen(5, 5))]), ["OffsetBelowFloor", FINE]);
    }

    #[test]
    fn a_first_probe_with_no_offset_keeps_its_gap_unless_the_slot_was_yet_to_be_made() {
        let after = |reason| {
            let loss = Some(Loss::new(reason, ""));
            reasons(&[(0, Sighting { loss, committed: None, ..seen(1, 2) }), (1, seen(5, 5))])
        };
        assert_eq!(after("SlotMissing"), ["SlotMissing", FINE]);
        assert_eq!(after("StreamStale"), ["StreamStale"; 2]);
    }

    #[test]
    fn a_long_transaction_is_no_standstill_while_others_are_delivered() {
        let at = |it: u32| Sighting { reached: Some(it.to_string()), ..seen(1, it + 1) };
        assert_eq!(reasons(&[(0, at(2)), (20, at(3))]), [FINE, FINE]);
    }

    #[test]
    fn a_gap_closes_when_its_history_or_its_source_is_back() {
        assert_eq!(reasons(&[(0, lost(1)), (1, seen(1, 99))]), ["OffsetBelowFloor", FINE]);
        let other = Sighting { identity: "two".to_owned(), ..seen(1, 2) };
        let story = [(0, seen(1, 2)), (1, other), (2, seen(5, 5))];
        assert_eq!(reasons(&story), [FINE, SOURCE_CHANGED, FINE]);
    }
}
