//! The server's record of past commits, which gives an offset's age and shows a rolled-back disk.
//!
//! A disk or virtual machine that is restored from a snapshot keeps its recovery fork, and soon has
//! other commits at and past the offset. So a position remembers its last commit, as `order@time`.

use std::time::Duration;

use serde::Deserialize;
use tiberius::Query;

use super::SqlServerSource;
use super::client::Client;
use super::lsn::Lsn;
use crate::config::SqlServerMode as Mode;
use crate::error::{Class, Result};
use crate::model::Position;
use crate::source::LogEntry;
use crate::state::Loss;

/// Times are microseconds on the server's clock.
#[derive(Deserialize)]
struct Commit {
    start_lsn: Option<Lsn>,
    commit_ts: Option<u64>,
    committed_at: Option<i64>,
    now: i64,
}

impl Commit {
    fn get_order(&self) -> u128 {
        self.start_lsn.map(|lsn| lsn.0).or(self.commit_ts.map(u128::from)).unwrap_or(0)
    }
}

fn format_witness(order: u128, time: Option<i64>) -> String {
    format!("{order}@{}", time.map(|time| time.to_string()).unwrap_or_default())
}

impl SqlServerSource {
    /// The position just after the captured commit at `lsn`, which the server made at `time`.
    pub(super) fn build_position_after(&self, lsn: Lsn, time: Option<i64>) -> Position {
        Position { witness: format_witness(lsn.0, time), ..self.after(lsn.0) }
    }

    /// The last commit at or before `order`. None: it has been cleaned up, or cannot be read.
    async fn find_last_commit(&self, order: u128) -> Result<Option<Commit>> {
        let mut client = self.pool.take_unblocked().await?;
        let commit = match self.query_last_commit(&mut client, order).await {
            // Change Tracking works without its commit table, which a service may deny or lack.
            Err(error)
                if self.mode() == Mode::ChangeTracking
                    && (error.class == Class::Refused || error.reason == "SchemaChanged") =>
            {
                return Ok(None);
            }
            commit => commit?,
        };
        self.pool.give_back(client);
        Ok(commit)
    }

    async fn query_last_commit(&self, client: &mut Client, order: u128) -> Result<Option<Commit>> {
        let mut query;
        if self.mode() == Mode::Cdc {
            query = Query::new(
                "SELECT TOP (1) start_lsn, tran_end_time AS committed_at, GETDATE() AS now
                FROM cdc.lsn_time_mapping WHERE start_lsn <= CAST(@P1 AS binary(10)) ORDER BY start_lsn DESC",
            );
            query.bind(Lsn(order).bytes());
        } else {
            query = Query::new(
                "SELECT TOP (1) commit_ts, commit_time AS committed_at, GETUTCDATE() AS now
                FROM sys.dm_tran_commit_table WHERE commit_ts <= @P1 ORDER BY commit_ts DESC",
            );
            query.bind(i64::try_from(order).unwrap_or(i64::MAX));
        }
        Ok(client.all(query).await?.pop())
    }

    pub(super) async fn find_entry_at(&self, order: u128) -> Result<Option<LogEntry>> {
        let Some(commit) = self.find_last_commit(order).await? else { return Ok(None) };
        let age = (commit.committed_at)
            .map(|time| Duration::from_micros(u64::try_from(commit.now - time).unwrap_or(0)));
        // Versions are reused one for one, so only their times differ. An LSN is a byte position.
        let time = commit.committed_at.filter(|_| self.mode() == Mode::ChangeTracking);
        let witness = format_witness(commit.get_order(), time);
        Ok(Some(LogEntry { position: Position { witness, ..self.after(commit.get_order()) }, age }))
    }

    /// Set if the log, which ends at `head`, has grown past the commit that `since` remembers without it.
    pub(super) async fn find_rollback(
        &self,
        since: &Position,
        head: &Position,
    ) -> Result<Option<Loss>> {
        let Some((order, time)) = since.witness.split_once('@') else { return Ok(None) };
        let Some(order) = order.parse::<u128>().ok().filter(|&order| order < head.order) else {
            return Ok(None);
        };
        let Some(found) = self.find_last_commit(order).await? else { return Ok(None) };
        let is_lost = if found.get_order() == order {
            time.parse().is_ok_and(|time: i64| found.committed_at != Some(time))
        } else {
            // Change Tracking's commit table may show a commit only after the next checkpoint.
            self.mode() == Mode::Cdc
        };
        Ok(is_lost.then(|| {
            let message = format!(
                "The source was rolled back, as to a disk snapshot: it no longer has the commit at the committed offset {}",
                since.text
            );
            Loss::new("DatabaseRestored", message)
        }))
    }
}
