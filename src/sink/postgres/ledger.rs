//! The schema `tidemark` in the sink: fence, state, checkpoint and ledger.

use futures::future::join3;
use tokio_postgres::error::SqlState;

use super::PostgresSink;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::names::fingerprint;
use crate::pg::{as_text, classify, literal};
use crate::sink::{Records, decode_other_state, fenced};
use crate::state::{Fence, LedgerEntry, State, Stored, decode, encode};
use crate::tasks::{Limit, within};

/// Two streams that start at once would otherwise collide in the catalog.
pub const DDL_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('tidemark'));";

const BEGIN: &str = "BEGIN READ WRITE, ISOLATION LEVEL READ COMMITTED";

/// A connection keeps buffers as large as its largest message, so a larger state moves in chunks.
const STATE_CHUNK_SIZE: usize = 1 << 20;

const TABLES: &str = "CREATE TABLE IF NOT EXISTS tidemark.streams (
        id text PRIMARY KEY, token bigint NOT NULL, fence json NOT NULL, state json, checkpoint json);
    CREATE TABLE IF NOT EXISTS tidemark.ledger (
        stream text, digest text, entry json NOT NULL, PRIMARY KEY (stream, digest));";

impl PostgresSink {
    pub(super) async fn has_schema(&self, name: &str) -> Result<bool> {
        self.client
            .json_one(
                "SELECT to_json(EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::name))::text",
                &[name],
            )
            .await
    }

    async fn has_tables(&self) -> Result<bool> {
        Ok(crate::sink::Sink::absent(self, &["tidemark.streams", "tidemark.ledger"])
            .await?
            .is_empty())
    }

    async fn read<T: serde::de::DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &[&str],
    ) -> Result<Vec<T>> {
        if self.has_tables().await? {
            self.client.json(sql, parameters).await
        } else {
            Ok(Vec::new())
        }
    }

    pub(super) async fn read_stored(&self) -> Result<Stored> {
        let sql = format!(
            "SELECT json_build_array(chunk_start, s.fence, substr(s.state, chunk_start, {STATE_CHUNK_SIZE}), s.checkpoint)::text
            FROM (SELECT fence::text, state::text, checkpoint::text FROM tidemark.streams WHERE id = $1 OFFSET 0) s,
                generate_series(1, greatest(length(s.state), 1), {STATE_CHUNK_SIZE}) chunk_start"
        );
        let mut rows: Vec<(u64, String, Option<String>, Option<String>)> =
            self.read(&sql, &[&self.stream]).await?;
        rows.sort_by_key(|&(chunk_start, ..)| chunk_start);
        let Some((_, fence, _, checkpoint)) = rows.first().cloned() else {
            return Ok(Stored::default());
        };
        let chunks: Option<Vec<_>> = rows.into_iter().map(|(_, _, chunk, _)| chunk).collect();
        let state = chunks.map(|chunks| chunks.concat());
        Stored::decode(Some(&fence), state.as_deref(), checkpoint.as_deref())
    }

    pub(super) async fn read_neighbours(&self) -> Result<Vec<(String, State)>> {
        let sql = "SELECT json_build_array(id, state::text)::text FROM tidemark.streams WHERE id <> $1 AND state IS NOT NULL";
        let rows: Vec<(String, String)> = self.read(sql, &[&self.stream]).await?;
        let decode_row = |(id, json): (String, String)| {
            let state = decode_other_state(&id, &json, || {
                format!(
                    "UPDATE tidemark.streams SET state = NULL, checkpoint = NULL WHERE id = {};",
                    literal(&id)
                )
            })?;
            Ok((id, state))
        };
        rows.into_iter().map(decode_row).collect()
    }

    pub(super) async fn read_ledger(&self, digest: &str) -> Result<Option<LedgerEntry>> {
        let sql = "SELECT to_json(entry::text)::text FROM tidemark.ledger WHERE stream = $1 AND digest = $2";
        self.read::<String>(sql, &[&self.stream, digest])
            .await?
            .pop()
            .as_deref()
            .map(decode)
            .transpose()
    }

    /// Marks the connections that a successor ends.
    pub(super) fn writer_name(&self) -> String {
        format!("tidemark-writer-{}", fingerprint(&self.stream))
    }

    pub(super) async fn become_writer(
        &mut self,
        previous: Option<&Fence>,
        fence: &Fence,
    ) -> Result<()> {
        // A frozen writer's open transaction holds locks that this one will need.
        let application = self.writer_name();
        // The server's own default, pglz, is many times slower on long values.
        let defaults = "SELECT json_build_array(replace(current_setting('synchronous_commit'), 'off', 'on'), EXISTS (
            SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY (enumvals)))::text";
        let ((), (synchronous_commit, uses_lz4), is_replica, has_tables) = futures::try_join!(
            self.client.terminate_backends(&application),
            self.client.json_one::<(String, bool)>(defaults, &[]),
            // Without the right, preflight has seen to it that no target has a trigger or a foreign key.
            self.can_act_as_replica(),
            self.has_tables()
        )?;
        let mut settings = vec![
            ("application_name", application.as_str()),
            ("synchronous_commit", &synchronous_commit),
            // Rows are sent without waiting for BEGIN's answer. Should that fail, so must they.
            ("default_transaction_read_only", "on"),
        ];
        settings.extend(uses_lz4.then_some(("default_toast_compression", "lz4")));
        settings.extend(is_replica.then_some(("session_replication_role", "replica")));
        self.client.configure(&settings).await?;
        if !has_tables {
            self.client.begin(BEGIN, "").await?;
            self.client.run(Limit::Bulk, DDL_LOCK).await?;
            let schema =
                if self.has_schema("tidemark").await? { "" } else { "CREATE SCHEMA tidemark;" };
            self.client.run(Limit::Bulk, &format!("{schema} {TABLES}")).await?;
            self.client.commit(Limit::Bulk).await?;
        }
        let swap = "INSERT INTO tidemark.streams AS s (id, token, fence) VALUES ($1, $2::bigint, $3::json)
            ON CONFLICT (id) DO UPDATE SET token = excluded.token, fence = excluded.fence WHERE s.token = $4::bigint";
        let (token, previous) =
            (fence.token.to_string(), previous.map(|fence| fence.token.to_string()));
        let values = [Some(&*self.stream), Some(&token), Some(&encode(fence)), previous.as_deref()];
        let (begun, swapped, committed) = join3(
            self.client.begin(BEGIN, ""),
            self.client.execute(swap, &values),
            self.client.commit(Limit::Bulk),
        )
        .await;
        let swapped_rows = begun.and(swapped)?;
        committed?;
        match swapped_rows {
            0 => {
                Err(Error::transient("FenceContested", "Another worker started at the same moment"))
            }
            _ => {
                self.token = token;
                Ok(())
            }
        }
    }

    /// Whether the role may turn triggers and foreign keys off, as PostgreSQL's own replication does.
    pub(super) async fn can_act_as_replica(&self) -> Result<bool> {
        // Two statements in one message are one transaction, with which the setting ends.
        let sql = "SET LOCAL statement_timeout = 0; SET LOCAL session_replication_role = replica";
        match self.client.run(Limit::Bulk, sql).await {
            Err(error) if error.reason == "PermissionDenied" => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub(super) async fn commit_records(&mut self, records: Records<'_>) -> Result<()> {
        if !self.in_transaction {
            self.begin_step().await?;
        }
        let (state, checkpoint) = (records.state.map(encode), records.checkpoint.map(encode));
        let mut last_chunk = state.as_deref();
        // The earlier chunks wait in a setting that ends with the transaction.
        while let Some(rest) = last_chunk.filter(|rest| rest.len() > STATE_CHUNK_SIZE) {
            let (chunk, rest) = rest.split_at(rest.floor_char_boundary(STATE_CHUNK_SIZE));
            let append = "SELECT set_config('tidemark.state', concat(current_setting('tidemark.state', true), $1), true) IS NULL";
            self.client.execute(append, &[Some(chunk)]).await?;
            last_chunk = Some(rest);
        }
        // Without the fence this divides by zero, so that COMMIT need not wait for its answer.
        let sql = "WITH held AS (UPDATE tidemark.streams SET
                state = coalesce((coalesce(current_setting('tidemark.state', true), '') || $3)::json, state),
                checkpoint = coalesce($4::json, CASE WHEN $3 IS NULL THEN checkpoint END)
            WHERE id = $1 AND token = $2::bigint RETURNING 1) SELECT 1 / count(*) AS fence_is_held FROM held";
        self.in_transaction = false;
        let values = [Some(&*self.stream), Some(&self.token), last_chunk, checkpoint.as_deref()];
        let values = as_text(&values);
        let recorded = async {
            match within(Limit::Bulk, "sink", self.client.driver.execute_typed(sql, &values))
                .await?
            {
                Ok(_) => Ok(()),
                Err(error) if error.code() == Some(&SqlState::DIVISION_BY_ZERO) => Err(fenced()),
                Err(error) => Err(classify(self.client.side, &error)),
            }
        };
        let entered = async {
            let Some(entry) = records.ledger else { return Ok(()) };
            self.insert_entry(entry).await
        };
        let committed = async {
            failpoint::pass("sink-midway");
            self.client.commit(Limit::Bulk).await
        };
        // After a failure, COMMIT commits nothing.
        let (recorded, entered, committed) = join3(recorded, entered, committed).await;
        recorded.and(entered).and(committed)
    }

    pub(super) async fn insert_entry(&self, entry: &LedgerEntry) -> Result<()> {
        let sql = "INSERT INTO tidemark.ledger VALUES ($1, $2, $3::json) ON CONFLICT DO NOTHING";
        let values = [Some(&*self.stream), Some(&entry.digest), Some(&encode(entry))];
        self.client.execute(sql, &values).await.map(drop)
    }

    pub(super) async fn clear_state(&mut self) -> Result<()> {
        self.begin_step().await?;
        self.client
            .execute(
                "UPDATE tidemark.streams SET state = NULL, checkpoint = NULL WHERE id = $1",
                &[Some(&self.stream)],
            )
            .await?;
        self.commit_records(Records::default()).await
    }
}
