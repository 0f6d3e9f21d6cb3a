//! The table `_tidemark` in the URL's database: fence, state, checkpoint and ledger.
//!
//! A record's version is its writer's token, then its holder, then a count. Of two writers that
//! raise the fence at once, every reader therefore sees the same one win.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::future::try_join_all;

use super::ClickHouseSink;
use super::errors::{FENCE_MESSAGE, garbled};
use super::http::{identifier, literal};
use super::target::list;
use crate::error::Result;
use crate::names::fingerprint;
use crate::sink::{Records, decode_other_state};
use crate::state::{Fence, LedgerEntry, State, Stored, decode, encode};

/// How many inserts run at once. Part of the stored format: a successor waits on just these ids.
pub const LANES: usize = 4;

const TABLE: &str = "_tidemark";

fn ledger_record(entry: &LedgerEntry) -> (String, String) {
    (format!("ledger/{}", entry.digest), encode(entry))
}

impl ClickHouseSink {
    fn records(&self) -> String {
        format!("{}.{TABLE}", identifier(&self.http.database))
    }

    pub(super) fn lane(&self, lane: usize) -> String {
        format!(
            "tidemark-{}-{lane}",
            fingerprint(&format!("{}/{}", self.http.database, self.stream))
        )
    }

    /// A condition that is true for the newest fence's writer and an error for any other.
    pub(super) fn fence_check(&self) -> String {
        let (records, stream) = (self.records(), literal(&self.stream));
        format!(
            "throwIf((SELECT max(version) FROM {records} WHERE stream = {stream} AND record = 'fence') != toUInt128('{}'), '{FENCE_MESSAGE}') = 0",
            self.fence
        )
    }

    async fn has_records(&self) -> Result<bool> {
        let sql = format!(
            "SELECT engine FROM system.tables WHERE database = {} AND name = '{TABLE}'",
            literal(&self.http.database)
        );
        let Some([engine]) = self.http.rows::<[String; 1]>(&sql).await?.pop() else {
            return Ok(false);
        };
        self.http.require_replicated_alike(&self.records(), &engine).map(|()| true)
    }

    async fn require_unfiltered_records(&self) -> Result<()> {
        self.http.require_no_row_policy(self.records()).await?;
        self.has_checked_records.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// (stream, record, body) of the records that match, all from one moment.
    async fn read(&self, condition: &str) -> Result<Vec<(String, String, String)>> {
        if !self.has_records().await? {
            return Ok(Vec::new());
        }
        let newest = "argMax(body, version) AS newest";
        self.http.rows(&format!("SELECT stream, record, {newest} FROM {} WHERE {condition} GROUP BY stream, record HAVING newest != ''", self.records())).await
    }

    pub(super) async fn read_stored(&self) -> Result<Stored> {
        if !self.has_checked_records.load(Ordering::Relaxed) && self.has_records().await? {
            self.require_unfiltered_records().await?;
        }
        let rows = self
            .read(&format!(
                "stream = {} AND record IN ('fence', 'state', 'checkpoint')",
                literal(&self.stream)
            ))
            .await?;
        let body = |wanted| {
            rows.iter().find(|(_, record, _)| record == wanted).map(|(_, _, body)| body.as_str())
        };
        Stored::decode(body("fence"), body("state"), body("checkpoint"))
    }

    pub(super) async fn read_neighbours(&self) -> Result<Vec<(String, State)>> {
        let rows =
            self.read(&format!("stream != {} AND record = 'state'", literal(&self.stream))).await?;
        let mut neighbours = Vec::new();
        for (stream, _, body) in rows {
            let state = decode_other_state(&stream, &body, || {
                format!(
                    "ALTER TABLE {} DELETE WHERE stream = {} AND record IN ('state', 'checkpoint') SETTINGS mutations_sync = 2;",
                    self.records(),
                    literal(&stream)
                )
            })?;
            neighbours.push((stream, state));
        }
        Ok(neighbours)
    }

    pub(super) async fn read_ledger(&self, digest: &str) -> Result<Option<LedgerEntry>> {
        self.read_record(&format!("ledger/{digest}")).await?.map(|body| decode(&body)).transpose()
    }

    pub(super) async fn read_record(&self, record: &str) -> Result<Option<String>> {
        let condition =
            format!("stream = {} AND record = {}", literal(&self.stream), literal(record));
        Ok(self.read(&condition).await?.pop().map(|(_, _, body)| body))
    }

    pub(super) async fn become_writer(&mut self, fence: &Fence) -> Result<()> {
        if !self.has_records().await? {
            let columns = "stream String, record String, version UInt128, body String";
            let engine = "ReplacingMergeTree(version) ORDER BY (stream, record)";
            self.http.create_database(&self.http.database).await?;
            self.http.create_table(&self.records(), columns, engine, "").await?;
        }
        self.fence = u128::from(fence.token) << 96 | u128::from(fence.holder) << 48;
        self.last_record = self.fence;
        // Under an id of its own, so that a frozen writer's insert cannot hold the fence back.
        self.insert_records(
            &format!("{}-{:x}", self.lane(0), self.fence),
            "1",
            &[("fence".to_owned(), encode(fence))],
        )
        .await?;
        if !self.has_checked_records.load(Ordering::Relaxed) {
            self.require_unfiltered_records().await?;
        }
        let lanes = Vec::from_iter((0..LANES).map(|lane| self.lane(lane)));
        let check = format!("SELECT {}", self.fence_check());
        try_join_all(lanes.iter().map(|lane| self.http.exclusively(lane, &check))).await?;
        self.http.wait_for_queries(&list(lanes.iter().map(|lane| literal(lane)))).await
    }

    async fn insert_records(
        &self,
        query_id: &str,
        condition: &str,
        records: &[(String, String)],
    ) -> Result<()> {
        let clause = format!(
            "(stream, record, version, body) SELECT {}, record, toUInt128('{}'), body
            FROM input('record String, body String') WHERE {condition} FORMAT JSONCompactEachRow",
            literal(&self.stream),
            self.last_record
        );
        let lines: String =
            records.iter().map(|record| serde_json::json!(record).to_string() + "\n").collect();
        let body = vec![Bytes::from(lines)];
        self.http
            .insert(query_id, &self.records(), &clause, None, &body)
            .await?
            .map_err(|_| garbled())
    }

    pub(super) async fn insert_entry(&self, entry: &LedgerEntry) -> Result<()> {
        let query_id = format!("{}-{}", self.lane(0), entry.digest);
        self.insert_records(&query_id, "1", &[ledger_record(entry)]).await
    }

    pub(super) async fn append(&mut self, records: &[(String, String)]) -> Result<()> {
        self.settle().await?;
        self.last_record += 1;
        self.insert_records(&self.lane(0), &self.fence_check(), records).await
    }

    pub(super) async fn commit_records(
        &mut self,
        Records { checkpoint, state, ledger }: Records<'_>,
    ) -> Result<()> {
        let mut records = Vec::new();
        if checkpoint.is_some() || state.is_some() {
            records.push(("checkpoint".to_owned(), checkpoint.map(encode).unwrap_or_default()));
        }
        records.extend(state.map(|state| ("state".to_owned(), encode(state))));
        records.extend(ledger.map(ledger_record));
        if records.is_empty() { Ok(()) } else { self.append(&records).await }
    }

    pub(super) async fn clear_state(&mut self) -> Result<()> {
        self.append(&["state", "checkpoint"].map(|record| (record.to_owned(), String::new()))).await
    }
}
