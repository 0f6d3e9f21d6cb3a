//! Inserts into a target's log and state, in that order.

use std::ops::Range;
use std::sync::atomic::Ordering;

use futures::future::try_join_all;

use super::ClickHouseSink;
use super::encode::Encoder;
use super::errors::{REQUEST_REJECTED, Violation};
use super::http::Body;
use super::ledger::LANES;
use super::target::{column_list, get_target_name, key_list, structure};
use crate::error::{Class, Error, Result};
use crate::failpoint;
use crate::model::{Op, Row, Table, Version};
use crate::sink::{Write, row_refused};
use crate::tasks::Background;

/// What the server made of an insert.
pub type Inserted = Result<Result<(), Violation>>;

/// Names the table, and where it can the column and the one of `rows`, that the server refused.
fn blame<'a>(
    table: &Table,
    mut rows: impl Iterator<Item = Row<'a>>,
    inserted: Inserted,
) -> Result<()> {
    match inserted {
        Ok(Ok(())) => Ok(()),
        Ok(Err(Violation { constraint, row, column })) => {
            let key = rows.nth(row).map(|row| table.show_key_of(row));
            let mut names = table.columns().iter().map(|column| column.name.as_str());
            let column = column.and_then(|found| names.find(|name| get_target_name(name) == found));
            let cause = format!("it violates the constraint {constraint}");
            Err(row_refused(table, column, &cause, "Drop or loosen the constraint", key))
        }
        Err(error) if error.reason == REQUEST_REJECTED => {
            let message = format!("{}, for an insert of rows of {}", error.message, table.name);
            Err(Error { message, ..error })
        }
        Err(error) if error.reason == "ServerError" && error.class == Class::Refused => {
            Err(row_refused(table, None, &error.message, &error.remedy, None))
        }
        Err(error) => Err(error),
    }
}

impl ClickHouseSink {
    pub(super) async fn insert_all(&mut self, writes: &[Write<'_>]) -> Result<()> {
        if let [write] = writes
            && write.delta.changes.iter().all(|change| change.op == Op::Snapshot)
        {
            return self.insert_copied(write).await;
        }
        self.settle().await?;
        let this = &*self;
        let lane = async |lane: usize| {
            for write in writes.iter().skip(lane).step_by(LANES) {
                this.insert(write, lane).await?;
            }
            Ok(())
        };
        try_join_all((0..LANES).map(lane)).await.map(drop)
    }

    /// The rows are durable once the log has them, so the state takes them while the next are logged.
    async fn insert_copied(&mut self, write: &Write<'_>) -> Result<()> {
        let (table, target) = (write.table, self.target(write.table));
        let range = 0..write.delta.len();
        let encoder = Encoder::new(write, range.clone(), target, &self.calendar);
        let Some(data) = encoder.encode_if_small()? else {
            self.settle().await?;
            return self.insert_rows(write, range, 0).await;
        };
        let clause = self.insert_clause(table, &encoder, 0);
        let state = target.state();
        self.insert_into_log(write, range, 0, &clause, &data).await?;
        failpoint::pass("sink-midway");
        self.settle().await?;
        let (http, lane) = (self.http.clone(), self.lane(1));
        let insert = async move { http.insert(&lane, &state, &clause, None, &data).await };
        self.unsettled = Some((table.clone(), Background::spawn(insert)));
        Ok(())
    }

    /// Waits until the state has all that the log has.
    pub(super) async fn settle(&mut self) -> Result<()> {
        let Some((table, insert)) = self.unsettled.take() else { return Ok(()) };
        blame(&table, std::iter::empty(), insert.join().await)
    }

    async fn insert(&self, write: &Write<'_>, lane: usize) -> Result<()> {
        let mut first = 0;
        for (at, change) in write.delta.changes.iter().enumerate() {
            if change.op == Op::Truncate {
                self.insert_rows(write, first..at, lane).await?;
                first = at + 1;
                self.delete_all(write.table, lane, Version::new(write.generation, change.cursor))
                    .await?;
            }
        }
        self.insert_rows(write, first..write.delta.len(), lane).await
    }

    /// All of an insert that follows the name of the log, or of the state. It leaves out the
    /// versions up to `skipped_version`.
    fn insert_clause(&self, table: &Table, encoder: &Encoder<'_>, skipped_version: u128) -> String {
        let mut condition = self.fence_check();
        if skipped_version > 0 {
            let version_index = table.columns().len() + 1;
            condition += &format!(" AND c{version_index} > toUInt128('{skipped_version}')");
        }
        format!(
            "({}, _op, _version, _deleted) SELECT * FROM input({}) WHERE {condition} FORMAT Native",
            column_list(table),
            structure(encoder.list_types()),
        )
    }

    async fn insert_into_log(
        &self,
        write: &Write<'_>,
        range: Range<usize>,
        lane: usize,
        clause: &str,
        body: &dyn Body,
    ) -> Result<()> {
        // Unique to this call, since the server drops any rows under a token that it has seen.
        let sequence = self.insert_count.fetch_add(1, Ordering::Relaxed);
        let token = format!("{:x}-{:x}-{sequence}", self.fence, self.session_id);
        let log = self.target(write.table).log();
        let inserted = self.http.insert(&self.lane(lane), &log, clause, Some(&token), body).await;
        blame(write.table, write.delta.rows.iter().skip(range.start), inserted)
    }

    /// Inserts the delta's changes in `places`, none of which is a truncate.
    async fn insert_rows(
        &self,
        write: &Write<'_>,
        places: Range<usize>,
        lane: usize,
    ) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let (table, target) = (write.table, self.target(write.table));
        let encoder = Encoder::new(write, places.clone(), target, &self.calendar);
        let encoded = encoder.encode_if_small()?;
        let body: &dyn Body = match &encoded {
            Some(data) => data,
            None => &encoder,
        };
        let clause = self.insert_clause(table, &encoder, target.resent_until);
        self.insert_into_log(write, places.clone(), lane, &clause, body).await?;
        failpoint::pass("sink-midway");
        let clause = self.insert_clause(table, &encoder, 0);
        let inserted =
            self.http.insert(&self.lane(lane), &target.state(), &clause, None, body).await;
        blame(table, write.delta.rows.iter().skip(places.start), inserted)
    }

    /// A truncate is a delete of each current row. Both statements can be repeated.
    async fn delete_all(
        &self,
        table: &Table,
        lane: usize,
        Version(version): Version,
    ) -> Result<()> {
        let (target, key) = (self.target(table), key_list(table));
        self.http.require_no_row_policy(target.state()).await?;
        let version = format!("toUInt128('{version}')");
        let clause = format!(
            "({key}, _op, _version, _deleted) SELECT {key}, 'delete', {version}, 1 FROM {} FINAL WHERE _deleted = 0 AND _version < {version} AND {}",
            target.state(),
            self.fence_check()
        );
        let sql = format!(
            "INSERT INTO {0} {clause} AND ({key}) NOT IN (SELECT {key} FROM {0} WHERE _version = {version})",
            target.log()
        );
        self.http.exclusively(&self.lane(lane), &sql).await?;
        failpoint::pass("sink-midway");
        let sql = format!("INSERT INTO {} {clause}", target.state());
        self.http.exclusively(&self.lane(lane), &sql).await
    }
}
