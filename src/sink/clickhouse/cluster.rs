//! Replicated tables. The URL may lead to any replica, so what one server guarantees is asked of all.

use std::time::Duration;

use super::http::{Http, identifier, literal};
use crate::error::{Error, Result};
use crate::model::Finding;
use crate::tasks::{Limit, within};

/// Every read sees every insert that has returned.
pub const SETTINGS: [(&str, &str); 5] = [
    ("insert_quorum", "auto"),
    ("insert_quorum_parallel", "0"),
    ("select_sequential_consistency", "1"),
    ("skip_unavailable_shards", "0"),
    ("distributed_ddl_output_mode", "throw"),
];
const DURABLE: &str = "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1";

impl Http {
    pub fn on_cluster(&self) -> String {
        self.cluster
            .as_ref()
            .map(|name| format!(" ON CLUSTER {}", identifier(name)))
            .unwrap_or_default()
    }

    pub async fn create_database(&self, name: &str) -> Result<()> {
        if self.has_database(name).await? {
            return Ok(());
        }
        let (name, on_cluster) = (identifier(name), self.on_cluster());
        self.alter(&format!("CREATE DATABASE IF NOT EXISTS {name}{on_cluster}")).await
    }

    /// Where `engine` is of the MergeTree family. Its replicas take the server's default paths.
    /// `settings` follows the list of the table's settings.
    pub async fn create_table(
        &self,
        table: &str,
        columns: &str,
        engine: &str,
        settings: &str,
    ) -> Result<()> {
        let on_cluster = self.on_cluster();
        let family = if self.cluster.is_some() { "Replicated" } else { "" };
        self.alter(&format!("CREATE TABLE IF NOT EXISTS {table}{on_cluster} ({columns}) ENGINE = {family}{engine} {DURABLE}{settings}")).await
    }

    /// A checkpoint that reaches a replica without its rows, or the reverse, would lose changes.
    pub fn require_replicated_alike(&self, table: &str, engine: &str) -> Result<()> {
        let is_replicated = engine.starts_with("Replicated") || engine.starts_with("Shared");
        let (state, remedy) = match (is_replicated, &self.cluster) {
            (true, None) => ("replicated", "Set `sink.clickhouse.cluster` to its cluster"),
            (false, Some(_)) => (
                "not replicated",
                "Leave `sink.clickhouse.cluster` out, or stream into another database",
            ),
            _ => return Ok(()),
        };
        Err(Error::refused(
            "ReplicationDiffers",
            format!("The sink's table {table} is {state}"),
            remedy,
        ))
    }

    pub async fn cluster_findings(&self) -> Result<Option<Finding>> {
        let Some(name) = &self.cluster else { return Ok(None) };
        let sql = format!(
            "SELECT toUInt32(uniqExact(shard_num)), (SELECT toUInt32(count()) FROM system.macros WHERE macro IN ('shard', 'replica')) FROM system.clusters WHERE cluster = {}",
            literal(name)
        );
        let unfit = |cause: &str, fix: &str| {
            Some(Finding::error("ClusterUnfit", format!("The sink's cluster {name} {cause}"), fix))
        };
        Ok(match self.rows::<[u32; 2]>(&sql).await?[..] {
            [[1, 2]] => match self.on_any_replica("system.processes", "query_id = ''").await {
                Err(error) if error.reason == "PermissionDenied" => unfit(
                    "cannot be read as a whole by this user",
                    &format!(
                        "GRANT REMOTE, CLUSTER, CREATE TEMPORARY TABLE ON *.* TO {0}; GRANT SELECT ON system.processes TO {0};",
                        identifier(&self.user)
                    ),
                ),
                outcome => outcome.map(|_| None)?,
            },
            [[1, _]] => unfit(
                "lacks the macros {shard} and {replica}",
                "Define both under <macros> on each server",
            ),
            [[shards, _]] if shards > 1 => unfit(
                "has more than one shard",
                "Name a cluster that has only one shard's replicas",
            ),
            _ => unfit(
                "does not exist",
                "Name one from system.clusters in `sink.clickhouse.cluster`",
            ),
        })
    }

    /// Whether a replica has such a row, with a quorum or not. False with no cluster.
    pub async fn on_any_replica(&self, table: &str, condition: &str) -> Result<bool> {
        let Some(name) = &self.cluster else { return Ok(false) };
        let sql = format!(
            "SELECT 1 FROM clusterAllReplicas({}, {table}) WHERE {condition} LIMIT 1 SETTINGS select_sequential_consistency = 0",
            literal(name)
        );
        Ok(!self.rows::<[u8; 1]>(&sql).await?.is_empty())
    }

    /// A query id excludes others only on its own server.
    pub async fn wait_for_queries(&self, ids: &str) -> Result<()> {
        let waiting = async {
            while self.on_any_replica("system.processes", &format!("query_id IN ({ids})")).await? {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        within(Limit::Bulk, "sink", waiting).await?
    }
}
