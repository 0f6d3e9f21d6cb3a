//! Finds a restore from a disk snapshot without streaming, so that a probe and a plan see it too.
//!
//! A restore takes a restart, and leaves the slot behind the positions that it lost. Only then is
//! the WAL read, through the stream's own slot, which is told nothing.

use std::time::Duration;

use bytes::Buf;
use pgwire_replication::Lsn;
use pgwire_replication::protocol::{ReplicationCopyData, parse_copy_data};

use super::PostgresSource;
use super::replication::{Session, garbled};
use super::witness::Witness;
use crate::error::{Error, Result};
use crate::model::Position;
use crate::pg::identifier;
use crate::source::HISTORY_REWRITTEN;
use crate::state::Loss;
use crate::tasks::{Limit, within};

/// The server says how far it has decoded only when it is asked.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub fn describe_rewritten_history(position: &Position) -> Loss {
    let message = format!(
        "The source's log before the committed offset {} is not the one that was streamed, as after a restore from a disk snapshot",
        position.text
    );
    Loss::new(HISTORY_REWRITTEN, message)
}

impl PostgresSource {
    /// Commits a message after the anchor at `start`, which has no commit of its own to be known by.
    pub(super) async fn create_anchor_witness(&self, start: u64) -> Result<Witness> {
        self.commit_message().await?;
        let message_by = Some(self.query_time("clock_timestamp()").await?);
        Ok(Witness { start, micros: None, message_by })
    }

    /// The timestamp `expression`, in microseconds since 2000 as the WAL has them.
    async fn query_time(&self, expression: &str) -> Result<i64> {
        let sql = format!(
            "SELECT (extract(epoch FROM {expression} - timestamptz '2000-01-01 UTC') * 1e6)::int8::text"
        );
        self.client.json_one(&sql, &[]).await
    }

    /// `position` is on the timeline of `head`, and not past it.
    pub(super) async fn find_restore(
        &self,
        position: &Position,
        head: &Position,
    ) -> Result<Option<Loss>> {
        let Some(witness) = Witness::parse(&position.witness) else { return Ok(None) };
        let Some(witnessed_at) = witness.micros.or(witness.message_by) else { return Ok(None) };
        if self.query_time("pg_postmaster_start_time()").await? < witnessed_at {
            return Ok(None);
        }
        let end = position.order as u64;
        let Some(slot) = self.slot().await?.filter(|slot| !slot.is_invalidated()) else {
            return Ok(None);
        };
        let Some(floor) = slot.confirmed().filter(|&floor| floor < end) else { return Ok(None) };
        if slot.active_pid.is_some() {
            // A worker's reader starts only after this proof.
            if slot.holder != Some(self.name_restore_check()) {
                return Ok(None);
            }
            let message = format!("Another process is checking the slot {}", slot.slot_name);
            return Err(Error::transient("SlotInUse", message));
        }
        let mut is_intact = true;
        if let Some(message_by) = witness.message_by.filter(|_| floor < witness.start) {
            let commits = self.read_commits(witness.start, head.order as u64, 1, true).await?;
            is_intact = commits.first().is_some_and(|first| first.micros <= Some(message_by));
        }
        if is_intact && witness.start < end {
            let commits = self.read_commits(witness.start, end, 2, false).await?;
            is_intact = commits == witness.due_from(floor).as_slice();
        }
        Ok((!is_intact).then(|| describe_rewritten_history(position)))
    }

    fn name_restore_check(&self) -> String {
        format!("{}-check", self.application())
    }

    /// The first `limit` commits from `start` and before `end` that change a published table, or
    /// with `include_messages` that have a logical message.
    async fn read_commits(
        &self,
        start: u64,
        end: u64,
        limit: usize,
        include_messages: bool,
    ) -> Result<Vec<Witness>> {
        // PostgreSQL 13 lacks the option, and sends every commit.
        let has_option = include_messages && self.pool.server.version >= 140_000;
        let command =
            self.build_start_command(start, if has_option { ", messages 'true'" } else { "" });
        let mut session = Session::connect(&self.pool, &self.name_restore_check()).await?;
        within(Limit::Quick, "source", session.query(&command)).await??;
        let Session { mut input, mut output } = session;
        let mut commits = Vec::new();
        let read = async {
            while commits.len() < limit {
                let Some((tag, payload)) = input.take()? else {
                    match tokio::time::timeout(PROGRESS_INTERVAL, input.receive()).await {
                        Ok(received) => drop(received?),
                        Err(_) => output.report(0, true).await?,
                    }
                    continue;
                };
                if tag != b'd' {
                    continue;
                }
                match parse_copy_data(payload).map_err(|_| garbled())? {
                    ReplicationCopyData::KeepAlive { wal_end, .. } if wal_end.0 >= end => break,
                    ReplicationCopyData::KeepAlive { reply_requested: true, .. } => {
                        output.report(0, false).await?;
                    }
                    ReplicationCopyData::KeepAlive { .. } => {}
                    ReplicationCopyData::XLogData { data, .. } => match parse_begin(&data) {
                        Some(commit) if commit.start >= end => break,
                        commit => commits.extend(commit),
                    },
                }
            }
            Ok::<_, Error>(())
        };
        within(Limit::Long, "source", read).await??;
        drop(input);
        within(Limit::Quick, "source", self.release_slot(output)).await??;
        Ok(commits)
    }

    /// `options` are further options of `pgoutput`, each after a comma.
    pub(super) fn build_start_command(&self, start: u64, options: &str) -> String {
        format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}'{options})",
            identifier(&self.settings.slot),
            Lsn(start),
            // The replication grammar has no escape strings.
            identifier(&self.settings.publication).replace('\'', "''")
        )
    }
}

/// A `Begin` message has its transaction's commit position and time.
fn parse_begin(message: &[u8]) -> Option<Witness> {
    let mut fields = message.strip_prefix(b"B")?;
    let start = fields.try_get_u64().ok()?;
    Some(Witness { start, micros: Some(fields.try_get_i64().ok()?), message_by: None })
}
