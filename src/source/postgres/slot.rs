//! The replication slot: what it keeps, where the log ends, and anchors.

use std::sync::Arc;
use std::time::Duration;

use pgwire_replication::Lsn;
use serde::Deserialize;

use super::PostgresSource;
use super::catalog::Entry;
use super::replication::{Session, garbled};
use crate::error::{Error, Result};
use crate::model::{Finding, Position};
use crate::names::fingerprint;
use crate::pg::identifier;
use crate::retention::{Floor, Head, History, Limits, TableHistory};
use crate::source::Anchor;
use crate::state::Loss;
use crate::tasks::{Limit, within};

/// Read as JSON, since the view gains columns with each version.
#[derive(Debug, Clone, Deserialize)]
pub struct Slot {
    pub slot_name: String,
    pub database: Option<String>,
    pub plugin: Option<String>,
    pub active_pid: Option<i32>,
    pub holder: Option<String>,
    pub wal_status: Option<String>,
    pub retained_bytes: Option<i64>,
    confirmed_flush_lsn: Option<String>,
    safe_wal_size: Option<i64>,
    conflicting: Option<bool>,
    failover: Option<bool>,
    pub synced: Option<bool>,
    has_standby: bool,
    /// None before PostgreSQL 17.
    waits_for_standby: Option<bool>,
    invalidation_reason: Option<String>,
    idle_seconds: Option<f64>,
    idle_limit: Option<u64>,
    size_limit: String,
}

#[derive(Deserialize)]
struct LogEnd {
    inserted: String,
    flushed: String,
    timeline: u32,
}

/// Whose hold on the slot may be ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Evict {
    OwnReader,
    /// For a person's order to drop the slot.
    Anyone,
}

pub fn position(lsn: u64, timeline: &str) -> Position {
    Position {
        order: lsn.into(),
        text: Lsn(lsn).to_string(),
        branch: timeline.to_owned(),
        witness: String::new(),
    }
}

fn lsn(text: &str) -> Result<u64> {
    Lsn::parse(text).map(Lsn::as_u64).map_err(|_| garbled())
}

impl PostgresSource {
    /// Marks this stream's replication connections, so that a successor may end them.
    pub(super) fn application(&self) -> String {
        format!("tidemark-{}", fingerprint(&self.settings.stream))
    }

    pub(super) async fn session(&self) -> Result<Session> {
        Session::connect(&self.pool, &self.application()).await
    }

    pub(super) async fn slots(&self) -> Result<Vec<Slot>> {
        let sql = "SELECT (to_jsonb(s) || jsonb_build_object(
                'retained_bytes', (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - restart_lsn)::int8,
                'holder', (SELECT application_name FROM pg_stat_activity WHERE pid = active_pid),
                'idle_seconds', extract(epoch FROM now() - (to_jsonb(s)->>'inactive_since')::timestamptz),
                'idle_limit', (SELECT nullif(setting::int8, 0) FROM pg_settings WHERE name = 'idle_replication_slot_timeout'),
                'has_standby', EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND active)
                    OR EXISTS (SELECT FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) WHERE a.datid IS NULL AND r.replay_lsn IS NOT NULL),
                'waits_for_standby', current_setting('synchronized_standby_slots', true) <> '',
                'size_limit', current_setting('max_slot_wal_keep_size')))::text
            FROM pg_replication_slots s ORDER BY slot_name";
        self.client.json(sql, &[]).await
    }

    pub(super) async fn slot(&self) -> Result<Option<Slot>> {
        Ok(self.slots().await?.into_iter().find(|slot| slot.slot_name == self.settings.slot))
    }

    /// With the entries that its tables are from.
    pub(super) async fn slot_history(&self) -> Result<(History, Arc<[Entry]>)> {
        let (slot, entries) = futures::try_join!(self.slot(), self.entries())?;
        let entries = Arc::<[Entry]>::from(entries);
        *self.surveyed.lock().expect("no holder panics") = Some(entries.clone());
        let slot = slot.filter(|slot| slot.database.as_ref() == Some(&self.pool.server.database));
        let table = |entry: &Entry| TableHistory {
            name: entry.name.clone(),
            lineage: entry.relation.as_ref().map(|relation| relation.lineage()),
        };
        Ok((self.history_of(slot.as_ref(), entries.iter().map(table).collect())?, entries))
    }

    pub(super) fn history_of(
        &self,
        slot: Option<&Slot>,
        tables: Vec<TableHistory>,
    ) -> Result<History> {
        let name = &self.settings.slot;
        let (floor, limits) = match slot {
            None => (
                Floor::Absent(Loss::new("SlotMissing", format!("The slot {name} does not exist"))),
                Limits::default(),
            ),
            Some(slot) => (slot.floor()?, slot.limits()),
        };
        Ok(History {
            identity: self.pool.server.identity.clone(),
            keeper: name.clone(),
            floor,
            tables,
            limits,
        })
    }

    async fn log_end(&self) -> Result<LogEnd> {
        let sql = "SELECT json_build_object('inserted', pg_current_wal_insert_lsn(), 'flushed', pg_current_wal_flush_lsn(),
            'timeline', ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8)::text";
        self.client.json_one(sql, &[]).await
    }

    pub(super) async fn log_head(&self, since: Option<&Position>) -> Result<Head> {
        let end = self.log_end().await?;
        let head = position(lsn(&end.flushed)?, &end.timeline.to_string());
        let forked = match since.filter(|since| since.branch != head.branch) {
            Some(since) => self.fork(since, end.timeline).await?,
            None => None,
        };
        Ok(Head { bytes_written: Some(head.order as u64), position: head, forked })
    }

    /// A promoted standby or a restored backup reuses positions from where its timeline began.
    async fn fork(&self, since: &Position, timeline: u32) -> Result<Option<Loss>> {
        let mut switch = None;
        if timeline > 1 {
            let mut session = self.session().await?;
            let answer = within(
                Limit::Quick,
                "source",
                session.query(&format!("TIMELINE_HISTORY {timeline}")),
            )
            .await??;
            for line in answer.get(1).ok_or_else(garbled)?.lines() {
                if let [parent, at, ..] = line.split('\t').collect::<Vec<_>>()[..]
                    && parent == since.branch
                {
                    switch = Some(lsn(at)?);
                }
            }
        }
        if switch.is_some_and(|switch| u128::from(switch) >= since.order) {
            tracing::warn!(
                reason = "FailedOver",
                "The source has failed over to timeline {timeline}. If the former primary is now a standby, its slot {} pins WAL there and blocks slot sync: `tidemark slots` against it shows that",
                self.settings.slot
            );
            return Ok(None);
        }
        let (offset, branch) = (&since.text, &since.branch);
        Ok(Some(Loss::new(
            "HistoryForked",
            format!(
                "A failover or restore put the source on timeline {timeline}, which lacks the committed offset {offset} of timeline {branch}"
            ),
        )))
    }

    pub(super) async fn flush_log(&self) -> Result<Position> {
        let mut end = self.log_end().await?;
        if lsn(&end.inserted)? > lsn(&end.flushed)? {
            // Asynchronous commits may lie past the flushed end. One empty message, committed, flushes them.
            self.commit_message().await?;
            end = self.log_end().await?;
        }
        Ok(position(lsn(&end.flushed)?, &end.timeline.to_string()))
    }

    pub(super) async fn commit_message(&self) -> Result<()> {
        let client = self.acquire_client().await?;
        let sql = "BEGIN READ WRITE; SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'tidemark', ''); COMMIT";
        client.run(Limit::Quick, sql).await?;
        self.pool.give_back(client);
        Ok(())
    }

    /// A new slot's consistent point: PostgreSQL waits until every earlier commit is visible.
    pub(super) async fn create_anchor(&self, replace: bool) -> Result<Anchor> {
        if replace {
            self.drop_slot(Evict::OwnReader).await?;
        }
        let name = identifier(&self.settings.slot);
        let command = match self.slot().await? {
            Some(_) => format!(
                "CREATE_REPLICATION_SLOT tidemark_anchor_{:016x} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
                fastrand::u64(..)
            ),
            None if self.pool.server.version >= 170_000 => format!(
                "CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput (SNAPSHOT 'export', FAILOVER)"
            ),
            None => format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput EXPORT_SNAPSHOT"),
        };
        let application = self.get_label().map_or_else(|| self.application(), str::to_owned);
        let mut session = Session::connect(&self.pool, &application).await?;
        let mut creating = Box::pin(within(Limit::Long, "source", session.query(&command)));
        let answer = loop {
            match tokio::time::timeout(Limit::Quick.into(), &mut creating).await {
                Ok(answer) => break answer??,
                Err(_) => {
                    // Also notices a server that has hung.
                    self.log_end().await?;
                    tracing::info!(
                        "waiting for the source's open transactions to end, as a new slot must"
                    );
                }
            }
        };
        drop(creating);
        let [_, point, snapshot, ..] = &answer[..] else { return Err(garbled()) };
        let point = lsn(point)?;
        let witness = self.create_anchor_witness(point).await?.to_string();
        let timeline = self.log_end().await?.timeline.to_string();
        let position = Position { witness, ..position(point, &timeline) };
        let snapshot = Some(snapshot.clone());
        Ok(Anchor { position, snapshot, guard: Box::new(session) })
    }

    pub(super) async fn free_slot(&self, evict: Evict) -> Result<()> {
        self.end_abandoned_pages().await?;
        for _ in 0..200 {
            let Some(Slot { active_pid: Some(pid), holder, .. }) = self.slot().await? else {
                return Ok(());
            };
            if evict == Evict::OwnReader
                && holder
                    .is_some_and(|holder| holder.split('/').next() != Some(&self.application()))
            {
                break;
            }
            self.client
                .execute("SELECT pg_terminate_backend($1::int)", &[Some(&pid.to_string())])
                .await?;
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Err(Error::transient(
            "SlotInUse",
            format!("The slot {} is in use by another reader", self.settings.slot),
        ))
    }

    pub(super) async fn drop_slot(&self, evict: Evict) -> Result<()> {
        self.free_slot(evict).await?;
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";
        self.client.execute(sql, &[Some(&self.settings.slot)]).await.map(drop)
    }
}

impl Slot {
    pub fn confirmed(&self) -> Option<u64> {
        lsn(self.confirmed_flush_lsn.as_deref()?).ok()
    }

    /// On a standby: whether it dates from when the server was the primary.
    pub fn is_left_behind(&self, own_name: &str) -> bool {
        self.synced != Some(true) && (self.failover == Some(true) || self.slot_name == own_name)
    }

    pub fn is_invalidated(&self) -> bool {
        self.wal_status.as_deref() == Some("lost")
            || self.conflicting == Some(true)
            || self.invalidation_reason.is_some()
    }

    fn floor(&self) -> Result<Floor> {
        let name = &self.slot_name;
        if self.is_invalidated() {
            let cause = match self.invalidation_reason.as_deref() {
                None | Some("wal_removed") => format!(
                    "it removed the WAL that the slot held; max_slot_wal_keep_size is now {}",
                    self.size_limit
                ),
                Some(reason) => reason.to_owned(),
            };
            return Ok(Floor::Lost(Loss::new(
                "SlotLost",
                format!("PostgreSQL invalidated the slot {name} ({cause})"),
            )));
        }
        let confirmed = (self.confirmed_flush_lsn.as_deref()).ok_or_else(|| {
            Error::transient("SlotNotReady", format!("The slot {name} is still being created"))
        })?;
        // Tidemark confirms only what is durable, so a slot past the checkpoint was moved or made again.
        Ok(Floor::At(position(lsn(confirmed)?, ""), "SlotAhead"))
    }

    pub fn failover_warning(&self) -> Option<Finding> {
        let name = &self.slot_name;
        let (cause, fix) = match (self.failover, self.has_standby) {
            (None, true) => (
                "PostgreSQL before 17 does not copy it to a standby".to_owned(),
                "Upgrade, or use a tool that copies slots, such as Patroni or pg_failover_slots".to_owned(),
            ),
            (Some(false), _) => (
                "it was made without failover".to_owned(),
                format!("With the stream stopped, over a replication connection: ALTER_REPLICATION_SLOT {name} (FAILOVER);"),
            ),
            (Some(true), true) if self.waits_for_standby != Some(true) => (
                "the stream can get ahead of the standby".to_owned(),
                "Name the standby's slot in synchronized_standby_slots, and turn sync_replication_slots on there. Streams then stop whenever that standby is down".to_owned(),
            ),
            _ => return None,
        };
        let message = format!("The slot {name} may not survive a failover: {cause}");
        Some(Finding::warning("FailoverUnsafe", message, fix))
    }

    fn limits(&self) -> Limits {
        let idle =
            Duration::try_from_secs_f64(self.idle_seconds.unwrap_or(0.0)).unwrap_or_default();
        let idle_setting = self
            .idle_limit
            .map(|limit| format!(", idle_replication_slot_timeout = {limit}s"))
            .unwrap_or_default();
        Limits {
            // Unreserved WAL goes at the next checkpoint.
            bytes_left: match self.wal_status.as_deref() {
                Some("unreserved") => Some(0),
                _ => self.safe_wal_size.map(|bytes| bytes.max(0) as u64),
            },
            idle_left: self.idle_limit.map(|limit| Duration::from_secs(limit).saturating_sub(idle)),
            retained_bytes: self.retained_bytes.map(|bytes| bytes.max(0) as u64),
            settings: format!("max_slot_wal_keep_size = {}{idle_setting}", self.size_limit),
            size_fix: "max_slot_wal_keep_size = {}MB",
            time_fix: "idle_replication_slot_timeout = {}min",
            warnings: Vec::from_iter(self.failover_warning()),
            ..Limits::default()
        }
    }
}
