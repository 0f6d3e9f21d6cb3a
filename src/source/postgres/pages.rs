//! Reads a backlog in pages, by SQL, from a temporary copy of the slot.
//!
//! A replication connection costs the source system calls for each message, which is most of what
//! a small row costs it. A page has no such cost. Taking one moves the slot that it is taken from,
//! hence the copy: the stream's own slot stays held, and hears only of durable positions.
//!
//! The server writes a page to a temporary file, with whole transactions and uncompressed values, so
//! nothing but `temp_file_limit` bounds it. No page is read without that limit.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use pgwire_replication::Lsn;
use serde::Deserialize;
use tokio::time::Instant;
use tokio_postgres::CopyOutStream;

use super::PostgresSource;
use super::replication::garbled;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::pg::rows::{COPY_HEADER, COPY_TRAILER};
use crate::pg::{Client, identifier, literal};
use crate::tasks::Limit;

const COPY_PREFIX: &str = "tidemark_pages_";
/// Each page decodes again from the slot's restart point. A message in a page saves the source
/// about as much as this much log costs it then.
const SAVED_BYTES: u64 = 1500;
const FEWEST_MESSAGES: u64 = 30_000;
/// The sink has work for about as long as the source takes to make such a page.
const MOST_MESSAGES: u64 = 360_000;
/// Needs a privilege only if the role's own limit, in kB, is not 64 MiB or less.
const LIMIT_TEMPORARY_FILE: &str = "SELECT set_config(name, '60MB', false) FROM pg_settings
    WHERE name = 'temp_file_limit' AND setting::int NOT BETWEEN 0 AND 65536";
/// Leaves room below that limit for messages that are larger than the last page's.
const EXPECTED_FILE_BYTES: u64 = 48 << 20;
/// What the file holds for each message besides its data.
const TUPLE_OVERHEAD_BYTES: u64 = 36;
/// Bounds the log that one page decodes.
const MOST_LOG_BYTES: u64 = 512 << 20;
const LONGEST_STEP: u64 = 128 << 20;
/// The stream's own slot frees log only as its connection decodes, so it needs room, and gets a turn.
const ROOM_BYTES: i64 = 1 << 30;
const TURN: Duration = Duration::from_secs(20);

/// So many messages came from so many bytes of log.
#[derive(Debug, Clone, Copy, Default)]
pub struct Density {
    pub messages: u64,
    pub message_bytes: u64,
    pub log_bytes: u64,
}

impl Density {
    /// A page's own log is decoded twice more: for the next page, and for the stream's own slot.
    fn saving(self) -> u64 {
        SAVED_BYTES.saturating_sub(2 * self.log_bytes / self.messages.max(1))
    }

    pub fn favours_pages(self) -> bool {
        self.saving() > 0
    }

    fn get_page_capacity(self) -> u64 {
        let tuple_bytes = self.message_bytes / self.messages.max(1) + TUPLE_OVERHEAD_BYTES;
        MOST_MESSAGES.min(EXPECTED_FILE_BYTES / tuple_bytes)
    }

    fn messages_in(self, log_bytes: u64) -> u64 {
        log_bytes.saturating_mul(self.messages) / self.log_bytes.max(1)
    }
}

/// Where a slot stands, and how far it may be read.
#[derive(Debug, Clone, Copy, Deserialize)]
struct Outlook {
    restart: u64,
    confirmed: u64,
    end: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Bounds {
    position: u64,
    messages: u64,
}

impl Outlook {
    /// None: the replication connection would be as quick.
    fn next_page(self, at: u64, last: Density) -> Option<Bounds> {
        let position = self.end.min(at + LONGEST_STEP).min(self.restart + MOST_LOG_BYTES);
        let expected = last.messages_in(position.checked_sub(at)?);
        // Small pages first, while the sink has nothing else to do.
        let needed = (at - self.restart).checked_div(last.saving())?;
        let messages =
            (3 * last.messages).max(needed).max(FEWEST_MESSAGES).min(last.get_page_capacity());
        (expected.min(messages) >= needed.max(FEWEST_MESSAGES))
            .then_some(Bounds { position, messages })
    }
}

pub enum Paged {
    Message(Bytes),
    /// A page has ended, with every commit before this position.
    Reached(u64),
}

pub struct Pages {
    /// The copy of the slot ends with this session.
    client: Client,
    slot: String,
    own_slot: String,
    publication: String,
    last_turn: Instant,
    /// Where the page began.
    at: u64,
    messages: u64,
    message_bytes: u64,
    rows: Option<Pin<Box<CopyOutStream>>>,
    due: Option<Bounds>,
}

impl PostgresSource {
    /// A frozen worker's copy would keep the log for ever.
    pub(super) async fn end_abandoned_pages(&self) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
            WHERE temporary AND starts_with(slot_name, $1) AND application_name = $2 AND usename = current_user";
        self.client.execute(sql, &[Some(COPY_PREFIX), Some(&self.application())]).await.map(drop)
    }
}

/// None: the stream's own slot, which keeps the most log, is too near its limit.
async fn outlook(client: &Client, slot: &str, own_slot: &str) -> Result<Option<Outlook>> {
    // A copy does not wait for standbys as the slot does. A page ends past its bound, so it keeps clear of theirs.
    let sql = format!(
        "SELECT json_build_object('restart', restart_lsn - '0/0', 'confirmed', confirmed_flush_lsn - '0/0',
            'end', least(pg_current_wal_flush_lsn() - '0/0', (
                SELECT min(greatest(standby.restart_lsn - '0/0' - (1 << 20), 0))
                FROM regexp_split_to_table(concat_ws(',', current_setting('synchronized_standby_slots', true),
                    current_setting('pg_failover_slots.standby_slot_names', true)), '[,[:space:]]+') name
                LEFT JOIN pg_replication_slots standby ON standby.slot_name = name WHERE name <> '')))::text
        FROM pg_replication_slots WHERE slot_name = $1 AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $2
            AND wal_status IN ('reserved', 'extended') AND coalesce(safe_wal_size >= {ROOM_BYTES}, true))"
    );
    Ok(client.json(&sql, &[slot, own_slot]).await?.pop())
}

fn explain_missing_limit(error: Error) -> Error {
    if error.reason != "PermissionDenied" {
        return error;
    }
    Error::refused(
        "TempFileUnlimited",
        "The role's temp_file_limit is not 64MB or less, and it may not set it",
        "For a faster catch-up, grant it SET ON PARAMETER temp_file_limit, or set that limit for the role",
    )
}

impl Pages {
    /// They may begin before `reached`. None: they would not pay, or the source has no slot to spare.
    pub async fn open(
        source: &PostgresSource,
        reached: u64,
        density: Density,
    ) -> Result<Option<Self>> {
        let own = &source.settings.slot;
        let found = outlook(&source.client, own, own).await?;
        let Some(mut first) = found.and_then(|found| found.next_page(reached, density)) else {
            return Ok(None);
        };
        let (client, slot) =
            (source.pool.take().await?, format!("{COPY_PREFIX}{:016x}", fastrand::u64(..)));
        client.run(Limit::Quick, LIMIT_TEMPORARY_FILE).await.map_err(explain_missing_limit)?;
        // A page that nobody reads holds back vacuum, and a copy the log. Older servers lack some of these.
        let settings = "SELECT set_config('application_name', $1, false), count(set_config(name, '120s', false)) FROM pg_settings
            WHERE name IN ('tcp_user_timeout', 'tcp_keepalives_idle', 'idle_session_timeout', 'transaction_timeout')";
        client.execute(settings, &[Some(&source.application())]).await?;
        let copy = "SELECT to_json(lsn - '0/0')::text FROM (SELECT (pg_copy_logical_replication_slot($1::name, $2::name, true)).lsn
            WHERE (SELECT count(*) FROM pg_replication_slots) + 2 <= current_setting('max_replication_slots')::int) copy";
        let Some(at) = client.json::<u64>(copy, &[own, &slot]).await?.pop() else {
            return Ok(None);
        };
        if at > reached {
            return Err(garbled());
        }
        first.messages =
            (first.messages + density.messages_in(reached - at)).min(density.get_page_capacity());
        let publication = identifier(&source.settings.publication);
        Ok(Some(Self {
            client,
            slot,
            own_slot: own.clone(),
            publication,
            last_turn: Instant::now(),
            at,
            messages: 0,
            message_bytes: 0,
            rows: None,
            due: Some(first),
        }))
    }

    /// Whether the stream's own slot should now decode what the pages have passed, while they go on.
    pub fn takes_turn(&mut self) -> bool {
        let is_due = self.due.is_some() && self.last_turn.elapsed() >= TURN;
        if is_due {
            self.last_turn = Instant::now();
        }
        is_due
    }

    /// Whether only the page failed. A successor ends the whole session.
    pub async fn outlives(&mut self, error: &Error) -> bool {
        self.rows = None;
        error.reason == "Timeout" || self.client.run(Limit::Quick, "SELECT").await.is_ok()
    }

    /// None: the rest is for the replication connection.
    pub async fn next(&mut self) -> Result<Option<Paged>> {
        if let Some(Bounds { position, messages }) = self.due.take() {
            failpoint::pass("before-page");
            // A reload may have raised the server's limit.
            self.client
                .run(Limit::Quick, LIMIT_TEMPORARY_FILE)
                .await
                .map_err(explain_missing_limit)?;
            let sql = format!(
                "COPY (SELECT data FROM pg_logical_slot_get_binary_changes({}, '{}', {messages},
                    'proto_version', '1', 'publication_names', {})) TO STDOUT (FORMAT binary)",
                literal(&self.slot),
                Lsn(position),
                literal(&self.publication)
            );
            let rows = self.client.call(Limit::Bulk, self.client.driver.copy_out(&sql)).await?;
            self.rows = Some(Box::pin(rows));
        }
        let Some(rows) = &mut self.rows else { return Ok(None) };
        while let Some(row) = self.client.call(Limit::Bulk, rows.try_next()).await? {
            let start = if self.messages == 0 { COPY_HEADER.len() } else { 0 };
            if row.get(start..) != Some(COPY_TRAILER) {
                self.messages += 1;
                self.message_bytes += row.len() as u64;
                // After the count of columns, and the length of the only one.
                let start = Some(start + 6).filter(|&start| start <= row.len());
                return Ok(Some(Paged::Message(row.slice(start.ok_or_else(garbled)?..))));
            }
        }
        self.rows = None;
        let Some(found) = outlook(&self.client, &self.slot, &self.own_slot).await? else {
            return Ok(None);
        };
        let last = Density {
            messages: std::mem::take(&mut self.messages),
            message_bytes: std::mem::take(&mut self.message_bytes),
            log_bytes: found.confirmed.saturating_sub(self.at),
        };
        self.at = found.confirmed;
        self.due = found.next_page(self.at, last);
        Ok(Some(Paged::Reached(self.at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: u64 = 10 << 30;
    const SMALL_ROWS: Density =
        Density { messages: 100_000, message_bytes: 10_000_000, log_bytes: 20_000_000 };

    fn page(behind: u64, ahead: u64, density: Density) -> Option<Bounds> {
        Outlook { restart: AT - behind, confirmed: AT, end: AT + ahead }.next_page(AT, density)
    }

    #[test]
    fn pages_are_only_for_a_long_backlog_of_small_rows() {
        assert!(page(0, 1 << 30, SMALL_ROWS).is_some());
        assert_eq!(page(0, 1 << 20, SMALL_ROWS), None);
        assert_eq!(page(0, 1 << 30, Density { log_bytes: 1 << 30, ..SMALL_ROWS }), None);
        assert_eq!(page(0, 1 << 30, Density { message_bytes: 1 << 30, ..SMALL_ROWS }), None);
        assert_eq!(page(0, 1 << 30, Density { log_bytes: 1 << 20, ..Density::default() }), None);
    }

    #[test]
    fn a_long_transaction_or_a_late_standby_ends_them() {
        assert_eq!(page(MOST_LOG_BYTES, 1 << 30, SMALL_ROWS), None);
        let behind = Outlook { restart: AT, confirmed: AT, end: AT - 1 };
        assert_eq!(behind.next_page(AT, SMALL_ROWS), None);
    }

    #[test]
    fn a_page_stays_within_its_bounds() {
        let mut random = fastrand::Rng::with_seed(9);
        let mut pages = 0;
        for _ in 0..10_000 {
            let (behind, ahead) = (random.u64(..1 << 30), random.u64(..1 << 29));
            let density = Density {
                messages: random.u64(..1 << 20),
                message_bytes: random.u64(..1 << 27),
                log_bytes: random.u64(..1 << 28),
            };
            let Some(Bounds { position, messages }) = page(behind, ahead, density) else {
                continue;
            };
            pages += 1;
            assert!(position > AT && position <= AT + ahead);
            assert!(position - (AT - behind) <= MOST_LOG_BYTES);
            assert!((FEWEST_MESSAGES..=MOST_MESSAGES).contains(&messages));
            assert!(messages * (density.message_bytes / density.messages) <= EXPECTED_FILE_BYTES);
        }
        assert!(pages > 1000);
    }
}
