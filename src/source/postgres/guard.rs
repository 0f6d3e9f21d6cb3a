//! Watches a slot that another tool reads. It needs no right but to log in.
//!
//! A slot that is past the tool's offset is no gap: drivers confirm keepalives on quiet tables, and
//! offsets are flushed late. But a slot that was made again looks just the same, and has no identity.
//! So each look needs evidence that the slot is the one of the last look, or that it is not.

use async_trait::async_trait;
use jiff::Timestamp;
use pgwire_replication::Lsn;
use serde::{Deserialize, Serialize};

use super::PostgresSource;
use crate::error::Result;
use crate::model::Finding;
use crate::retention::offline::{Backend, foreign};
use crate::retention::{Floor, Head};
use crate::source::guarded::{Guarded, Notes, Sighting};
use crate::state::Loss;

const NOTE: &str = "slot";
/// A new slot is confirmed just past the record of running transactions at which it restarts.
const NEW_SLOT_BYTES: u64 = 128;

const TRACE: &str = "SELECT json_build_object(
    'head', pg_current_wal_flush_lsn() - '0/0',
    'timeline', ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8,
    'restart', coalesce(restart_lsn - '0/0', 0), 'confirmed', coalesce(confirmed_flush_lsn - '0/0', 0),
    'plugin', plugin, 'decoded', total_txns,
    'since', ceil(extract(epoch FROM greatest(pg_postmaster_start_time(), stats_reset, pg_stat_get_bgwriter_stat_reset_time())))::int8,
    'xid', pg_snapshot_xmax(pg_current_snapshot())::text::int8, 'held', coalesce(age(catalog_xmin), 0),
    'decoded_bytes', total_bytes, 'reader_pid', active_pid, 'is_synced', to_jsonb(slot) -> 'synced',
    'server_start', (extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8,
    'statistics_start', (extract(epoch FROM greatest(stats_reset, pg_stat_get_bgwriter_stat_reset_time())) * 1000)::int8,
    'slot_reset', (extract(epoch FROM stats_reset) * 1000)::int8,
    'written', (SELECT coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0) FROM pg_stat_user_tables
                JOIN pg_class ON oid = relid WHERE relpersistence = 'p'))::text
    FROM pg_replication_slots AS slot LEFT JOIN pg_stat_replication_slots USING (slot_name) WHERE slot_name = $1";
const STATISTICS: &str = "pg_stat_replication_slots";
/// Replaces [`STATISTICS`] before PostgreSQL 14.
const NO_STATISTICS: &str = "(SELECT NULL::name AS slot_name, NULL::int8 AS total_txns,
    NULL::int8 AS total_bytes, NULL::timestamptz AS stats_reset) AS statistics";

/// A slot and its database at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Trace {
    head: u64,
    timeline: u32,
    restart: u64,
    confirmed: u64,
    plugin: Option<String>,
    /// Transactions, counted from the second `since`. A crash or a reset starts the count again.
    decoded: Option<u64>,
    since: i64,
    /// The next transaction id, and how many before it the slot may still have to decode.
    xid: i64,
    held: i64,
    /// Rows, in the database's logged tables.
    written: u64,
    decoded_bytes: Option<u64>,
    reader_pid: Option<u32>,
    /// From PostgreSQL 17: it was copied from the former primary.
    is_synced: Option<bool>,
    /// In milliseconds. None in a note of an earlier release.
    server_start: Option<i64>,
    /// In milliseconds: the last crash or reset. The counts survive a clean restart.
    statistics_start: Option<i64>,
    /// In milliseconds: the last reset of this slot's own counts.
    slot_reset: Option<i64>,
}

impl Trace {
    /// Why this cannot be the slot of `earlier`, as read from there.
    fn break_since(&self, earlier: &Self) -> Option<&'static str> {
        let has_same_start = match earlier.statistics_start {
            Some(start) => self.statistics_start == Some(start),
            None => self.since == earlier.since,
        };
        let is_one_count = has_same_start && self.timeline == earlier.timeline;
        let counts = earlier.decoded.zip(self.decoded).filter(|_| is_one_count);
        let has_fewer_bytes = is_one_count && self.decoded_bytes < earlier.decoded_bytes;
        // A crash also clears it, but then the statistics start later.
        let has_lost_reset_time = earlier.slot_reset.is_some()
            && self.slot_reset.is_none()
            && self.timeline == earlier.timeline
            && self.statistics_start < earlier.statistics_start;
        let looks_new = self.restart >= earlier.head
            && self.confirmed.saturating_sub(self.restart) <= NEW_SLOT_BYTES;
        let has_passed_writes =
            self.written > earlier.written && self.xid - self.held > earlier.xid;
        match counts {
            _ if self.plugin != earlier.plugin => Some("it has another plugin"),
            // A slot that is made again on a quiet source has skipped nothing.
            _ if self.has_nothing_to_skip_since(earlier) => None,
            Some((before, now)) if now < before => {
                Some("its count of decoded transactions has started again")
            }
            Some((0, 0)) if looks_new && has_passed_writes => {
                Some("it is past writes that it never decoded")
            }
            Some(_) if has_fewer_bytes => Some("its count of decoded bytes has gone down"),
            _ if has_lost_reset_time => Some("the time of its last statistics reset is gone"),
            _ => None,
        }
    }

    fn has_nothing_to_skip_since(&self, earlier: &Self) -> bool {
        self.xid == earlier.xid && earlier.confirmed >= earlier.head
    }

    /// Whether something rules out that a slot created after `earlier` has skipped changes.
    fn is_continuous_since(&self, earlier: &Self) -> bool {
        let has_same_reader = self.reader_pid.is_some()
            && (self.reader_pid, self.server_start) == (earlier.reader_pid, earlier.server_start);
        // A new slot restarts at the end of the log, and decodes only later transactions.
        let restarts_earlier = self.restart < earlier.head;
        let new_transaction_count = u64::try_from(self.xid - earlier.xid).unwrap_or(u64::MAX);
        let has_decoded_earlier = self.decoded.is_some_and(|count| count > new_transaction_count);
        has_same_reader
            || restarts_earlier
            || has_decoded_earlier
            || self.is_synced == Some(true)
            || self.has_nothing_to_skip_since(earlier)
    }

    /// For the offset of a streamed change. After a failover, another server did the decoding.
    fn never_decoded(&self, lsn: u64, committed_at: Timestamp) -> bool {
        self.decoded == Some(0)
            && self.timeline == 1
            && self.since < committed_at.as_second()
            && self.restart > lsn
    }
}

/// Debezium names the kind of message only in the offset of what the slot sent.
fn streamed_at(offset: &str) -> Option<Timestamp> {
    let json: serde_json::Value = serde_json::from_str(offset).ok()?;
    json.get("messageType").and(foreign::time_of(offset))
}

impl PostgresSource {
    async fn trace(&self) -> Result<Option<Trace>> {
        let statistics =
            if self.pool.server.version < 140_000 { NO_STATISTICS } else { STATISTICS };
        let sql = TRACE.replace(STATISTICS, statistics);
        Ok(self.client.json(&sql, &[&self.settings.slot]).await?.pop())
    }
}

#[async_trait]
impl Guarded for PostgresSource {
    async fn preflight(&self) -> Result<Vec<Finding>> {
        let Sighting { loss, committed, limits, .. } = self.look(None, &Notes::new()).await?;
        let fix =
            "Set spec.source.postgres.slot to the tool's own, which pg_replication_slots lists";
        let missing = loss.filter(|_| committed.is_none());
        let missing = missing.map(|loss| Finding::error(&loss.reason, loss.message, fix));
        Ok(missing.into_iter().chain(limits.warnings).collect())
    }

    async fn look(&self, offset: Option<&str>, notes: &Notes) -> Result<Sighting> {
        crate::source::require_primary(self)?;
        let stored = offset.map(|it| foreign::position(Backend::Postgres, it)).transpose()?;
        let stored = stored.map(|position| position.order as u64);
        let own = |it: &super::slot::Slot| it.database.as_ref() == Some(&self.pool.server.database);
        let slot = self.slot().await?.filter(own);
        let (history, trace) = (self.history_of(slot.as_ref(), Vec::new())?, self.trace().await?);
        let Head { position: head, bytes_written, .. } = self.log_head(None).await?;
        // The server resumes at the later of the two.
        let committed = stored.max(slot.and_then(|slot| slot.confirmed()));

        let name = &self.settings.slot;
        let made_again = |evidence: &str| {
            let message = format!(
                "The slot {name} was dropped and made again, or moved on by hand: {evidence}"
            );
            Loss::new("SlotRecreated", message)
        };
        let earlier = notes.get(NOTE).and_then(|note| serde_json::from_str::<Trace>(note).ok());
        let broken = trace.as_ref().and_then(|trace| {
            let streamed = stored.zip(offset.and_then(streamed_at));
            let unread = streamed.filter(|&(lsn, time)| trace.never_decoded(lsn, time));
            (earlier.as_ref().and_then(|earlier| trace.break_since(earlier)))
                .or(unread.map(|_| "it never decoded the change at the tool's offset"))
        });
        let is_unverified =
            (trace.as_ref().zip(earlier.as_ref())).is_some_and(|(trace, earlier)| {
                earlier.server_start.is_some() && !trace.is_continuous_since(earlier)
            });
        let unverified = is_unverified.then(|| {
            let message = format!(
                "The slot {name} may have been dropped and created again since the last probe: neither its reader, its restart_lsn nor its statistics show that it is the same slot"
            );
            Loss::new("SlotUnverified", message)
        });
        // A restore takes the slot back along with the log.
        let furthest = stored.max(earlier.map(|earlier| earlier.confirmed));
        let loss = match (&history.floor, furthest) {
            (Floor::Absent(loss) | Floor::Lost(loss), _) => Some(loss.clone()),
            (_, Some(stored)) if u128::from(stored) > head.order => {
                let message = format!(
                    "The committed offset {} is ahead of the source's log, as after a restore",
                    Lsn(stored)
                );
                Some(Loss::new("OffsetAheadOfSource", message))
            }
            _ => broken.map(made_again),
        };
        let note = |trace| (NOTE.to_owned(), serde_json::json!(trace).to_string());
        Ok(Sighting {
            identity: history.identity,
            committed: committed.map(|lsn| Lsn(lsn).to_string()),
            floor: history.floor.position().map(|floor| floor.text.clone()),
            is_behind: committed.is_some_and(|lsn| u128::from(lsn) < head.order),
            head: Some(head.text),
            loss,
            unverified,
            // The offset's time says nothing of a slot that is past it.
            lag: offset
                .filter(|_| stored == committed)
                .and_then(|offset| foreign::age_of(offset, Timestamp::now())),
            bytes_written,
            limits: history.limits,
            notes: trace.map(note).into_iter().collect(),
            ..Sighting::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn earlier(decoded: u64) -> Trace {
        let (head, xid, decoded) = (1000, 50, Some(decoded));
        Trace { head, restart: 800, confirmed: 900, decoded, xid, timeline: 1, ..Trace::default() }
    }

    fn made_again() -> Trace {
        Trace { head: 2056, restart: 2000, confirmed: 2056, xid: 60, written: 9, ..earlier(0) }
    }

    #[test]
    fn a_new_slot_shows_by_its_count_or_by_the_writes_that_it_passed() {
        assert!(made_again().break_since(&earlier(7)).is_some());
        assert!(made_again().break_since(&earlier(0)).is_some());
    }

    #[test]
    fn a_slot_that_has_passed_the_last_look_needs_evidence_of_its_identity() {
        let before = Trace { reader_pid: Some(7), server_start: Some(1), ..earlier(3) };
        let moved = Trace { decoded: Some(9), server_start: Some(1), ..made_again() };
        for (now, is_continuous) in [
            (moved.clone(), false),
            (Trace { reader_pid: Some(7), ..moved.clone() }, true),
            (Trace { reader_pid: Some(7), server_start: Some(2), ..moved.clone() }, false),
            (Trace { restart: 999, ..moved.clone() }, true),
            (Trace { decoded: Some(11), ..moved.clone() }, true),
            (Trace { is_synced: Some(true), ..moved.clone() }, true),
        ] {
            assert_eq!(now.is_continuous_since(&before), is_continuous, "{now:?}");
        }
    }

    #[test]
    fn what_a_reader_a_crash_or_a_failover_explains_is_no_break() {
        for (decoded, now) in [
            (7, Trace { decoded: Some(8), ..made_again() }),
            (7, Trace { since: 5, ..made_again() }),
            (7, Trace { timeline: 2, ..made_again() }),
            (7, Trace { decoded: None, ..made_again() }),
            (0, Trace { written: 0, ..made_again() }),
            (0, Trace { held: 10, ..made_again() }),
            (0, Trace { restart: 800, ..made_again() }),
        ] {
            assert_eq!(now.break_since(&earlier(decoded)), None, "{now:?}");
        }
    }
}
