//! Overrides the settings that change results, and proves that the overrides reach the server.

use std::collections::BTreeMap;

use super::http::{Http, literal};
use super::target::list;
use crate::error::{Error, Result};

/// Sent with every request, if the server has the setting, since a profile can change at any time.
const OVERRIDES: &[(&str, &str)] = &[
    // These drop rows from a result, or add some.
    ("limit", "0"),
    ("offset", "0"),
    ("additional_table_filters", "{}"),
    ("additional_result_filter", ""),
    ("extremes", "0"),
    ("final", "0"),
    ("implicit_table_at_top_level", ""),
    ("parallel_replicas_count", "0"),
    ("parallel_replica_offset", "0"),
    ("allow_experimental_parallel_reading_from_replicas", "0"),
    ("enable_parallel_replicas", "0"),
    ("optimize_using_constraints", "0"),
    // With `break` or `any`, a query that exceeds a limit returns a partial result.
    ("read_overflow_mode", "throw"),
    ("read_overflow_mode_leaf", "throw"),
    ("result_overflow_mode", "throw"),
    ("timeout_overflow_mode", "throw"),
    ("timeout_overflow_mode_leaf", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("sort_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("join_overflow_mode", "throw"),
    ("distinct_overflow_mode", "throw"),
    ("transfer_overflow_mode", "throw"),
    // These return stale rows.
    ("use_query_cache", "0"),
    ("query_cache_for_subqueries", "0"),
    ("ignore_cold_parts_seconds", "0"),
    ("apply_deleted_mask", "1"),
    ("apply_patch_parts", "1"),
    ("optimize_move_to_prewhere_if_final", "0"),
    ("use_skip_indexes_if_final_exact_mode", "1"),
    // These delay, split, drop or alter an insert.
    ("async_insert", "0"),
    ("implicit_transaction", "0"),
    ("insert_deduplication_token", ""),
    ("insert_allow_materialized_columns", "0"),
    ("use_strict_insert_block_limits", "0"),
    ("max_insert_block_size_bytes", "0"),
    ("input_format_allow_errors_num", "0"),
    ("input_format_allow_errors_ratio", "0"),
    // These change the meaning of a statement, or an encoding.
    ("dialect", "clickhouse"),
    ("empty_result_for_aggregation_by_empty_set", "0"),
    ("aggregate_functions_null_for_empty", "0"),
    ("data_type_default_nullable", "0"),
    ("cast_keep_nullable", "0"),
    ("prefer_column_name_to_alias", "0"),
    ("session_timezone", ""),
    ("date_time_overflow_behavior", "ignore"),
    ("input_format_native_decode_types_in_binary_format", "0"),
    ("output_format_json_quote_64bit_integers", "1"),
];

/// Parameters of the HTTP interface that would alter a statement, or its transport.
pub const IGNORED_PARAMETERS: [&str; 8] = [
    "query",
    "query_id",
    "default_format",
    "compress",
    "decompress",
    "session_id",
    "session_check",
    "session_timeout",
];

/// Makes an insert one block, which is atomic.
pub const ONE_BLOCK: [(&str, &str); 7] = [
    ("max_insert_block_size", "4194304"),
    ("min_insert_block_size_rows", "4194304"),
    ("max_block_size", "4194304"),
    ("min_insert_block_size_bytes", "0"),
    ("max_insert_threads", "1"),
    ("max_threads", "1"),
    ("insert_deduplicate", "0"),
];

type Settings = BTreeMap<String, String>;

fn build_dropped_error(dropped: &str) -> Error {
    Error::refused(
        "SinkSettingsDropped",
        format!("The sink's server did not receive {dropped}, which exactly-once delivery needs"),
        "Connect to ClickHouse directly, or make the proxy forward all URL parameters unchanged",
    )
}

impl Http {
    /// Returns the client with all overrides, once the server has confirmed them.
    pub async fn override_settings(mut self) -> Result<Self> {
        let profile = self.profile.take();
        let cluster_settings: Vec<_> =
            self.cluster.iter().flat_map(|_| super::cluster::SETTINGS).collect();
        self = self.with_settings(cluster_settings.iter().copied());
        let mut bootstrap = self.with_settings([("dialect", "clickhouse")]);
        if let Some(profile) = &profile {
            bootstrap = bootstrap.with_settings([("profile", profile.as_str())]);
        }
        let names = list(OVERRIDES.iter().map(|(name, _)| literal(name)));
        let sql = format!(
            "SELECT groupArray((name, value, changed)) FROM system.settings
            WHERE changed OR name IN ({names})
            SETTINGS limit = 0, offset = 0, additional_result_filter = '', extremes = 0,
                additional_table_filters = {{}}, result_overflow_mode = 'throw',
                read_overflow_mode = 'throw', use_query_cache = 0"
        );
        let rows: Vec<[Vec<(String, String, u8)>; 1]> = bootstrap.rows(&sql).await?;
        let current = rows.concat().concat();
        // The client sends parameters in no fixed order, so `profile` itself could undo an override.
        if profile.is_some() {
            let changed = current.iter().filter(|(.., is_changed)| *is_changed == 1);
            self = self.with_settings(changed.map(|(name, value, _)| (&**name, &**value)));
        }
        let is_supported = |name: &str| current.iter().any(|(found, ..)| found == name);
        let mut overrides: Vec<_> =
            OVERRIDES.iter().copied().filter(|(name, _)| is_supported(name)).collect();
        if overrides.is_empty() {
            return Err(build_dropped_error("the settings that Tidemark sent"));
        }
        overrides.extend(cluster_settings);
        self.with_settings(overrides.iter().copied()).verify_settings(&overrides).await
    }

    /// Checks the settings that only inserts have.
    pub async fn verify_insert_settings(&self) -> Result<()> {
        self.with_settings(ONE_BLOCK).verify_settings(&ONE_BLOCK).await.map(drop)
    }

    /// Fails unless a query of this client runs with the `expected` settings and its own query id.
    async fn verify_settings(self, expected: &[(&str, &str)]) -> Result<Self> {
        let query_id = format!("tidemark-check-{:016x}", fastrand::u64(..));
        let sql = format!(
            "SELECT queryID(), CAST(groupArray((name, value)), 'Map(String, String)')
            FROM system.settings WHERE name IN ({})",
            list(expected.iter().map(|(name, _)| literal(name)))
        );
        let identified = self.with_settings([("query_id", query_id.as_str())]);
        let (received_id, received) =
            identified.rows::<(String, Settings)>(&sql).await?.pop().unwrap_or_default();
        let mut dropped: Vec<_> = expected
            .iter()
            .filter(|(name, value)| received.get(*name).is_none_or(|found| found != value))
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        if received_id != query_id {
            dropped.insert(0, "query_id".to_owned());
        }
        if dropped.is_empty() {
            return Ok(self);
        }
        dropped.truncate(5);
        Err(build_dropped_error(&format!("the URL parameters {}", dropped.join(", "))))
    }

    /// A row policy cannot be overridden. Returns an error for each of `tables` that has one for
    /// this user. Unlike `system.row_policies`, a query plan needs no further privilege.
    pub async fn find_row_policies(&self, tables: &[String]) -> Result<Vec<Error>> {
        const TABLES_PER_QUERY: usize = 128;
        let mut errors = Vec::new();
        for chunk in tables.chunks(TABLES_PER_QUERY) {
            if !self.has_row_policy(chunk).await? {
                continue;
            }
            for table in chunk {
                if chunk.len() == 1 || self.has_row_policy(std::slice::from_ref(table)).await? {
                    let user = &self.user;
                    errors.push(Error::refused(
                        "SinkRowPolicy",
                        format!("A row policy filters the sink's table {table} for the user {user}"),
                        format!("Exempt {user} from the policies that `SHOW ROW POLICIES` lists for that table or its database, or connect as a user without one"),
                    ));
                }
            }
        }
        Ok(errors)
    }

    pub async fn require_no_row_policy(&self, table: String) -> Result<()> {
        self.find_row_policies(&[table]).await?.pop().map_or(Ok(()), Err)
    }

    async fn has_row_policy(&self, tables: &[String]) -> Result<bool> {
        let selects: Vec<_> = tables.iter().map(|table| format!("SELECT 1 FROM {table}")).collect();
        let sql = format!("EXPLAIN actions = 1, optimize = 0 {}", selects.join(" UNION ALL "));
        let plan = self.rows::<[String; 1]>(&sql).await?;
        Ok(plan.iter().any(|[line]| {
            line.contains("Row level filter column:") || line.contains("Row-level security filter")
        }))
    }
}
