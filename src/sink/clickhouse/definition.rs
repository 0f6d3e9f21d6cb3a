//! Checks that a target's engines, TTLs and view cannot make its current rows wrong.

use std::collections::HashMap;

use super::ddl::{
    depends_only_on_write_time, find_deleting_ttl_rules, parse_columns, parse_identifier_list,
    parse_view_query, split_top_level,
};
use super::http::{Http, identifier, literal};
use super::target::{
    LOG, OWN_COLUMNS, STATE, TargetName, VIEW, VIEW_COMMENT, build_view_statement, list,
};
use crate::error::Result;
use crate::model::Finding;
use crate::tasks::few_at_once;

const TARGETS_PER_QUERY: usize = 256;
const ANOTHER_TARGET: &str = "Give the table another `target`, which gets a new initial snapshot and leaves this one as it is";

/// One of a target's three objects, as `system.tables` describes it.
#[derive(Debug, serde::Deserialize)]
pub struct Definition {
    database: String,
    pub name: String,
    pub uuid: String,
    pub modified_at: String,
    pub ddl_hash: String,
    comment: String,
    engine: String,
    engine_full: String,
    sorting_key: String,
    partition_key: String,
    as_select: String,
    has_version_column: bool,
    /// Empty unless a column may have a clause that discards values.
    create_query: String,
}

pub struct TargetDefinition {
    pub name: TargetName,
    pub members: [Option<Definition>; 3],
}

impl TargetDefinition {
    pub async fn read_all(http: &Http, names: &[TargetName]) -> Result<Vec<Self>> {
        let chunks = names.chunks(TARGETS_PER_QUERY);
        let chunks = few_at_once(chunks.map(|names| Self::read_chunk(http, names))).await?;
        Ok(chunks.into_iter().flatten().collect())
    }

    async fn read_chunk(http: &Http, names: &[TargetName]) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT database, name, toString(uuid), toString(toUnixTimestamp(metadata_modification_time)),
                toString(cityHash64(create_table_query)), comment, engine, engine_full, sorting_key,
                partition_key, as_select, toBool(position(create_table_query, '`_version` UInt128') > 0),
                if(match(create_table_query, ' TTL | EPHEMERAL|SZ3'), create_table_query, '')
            FROM system.tables WHERE database IN ({}) AND name IN ({})",
            list(names.iter().map(|name| literal(&name.database))),
            list(names.iter().flat_map(TargetName::members).map(|member| literal(&member)))
        );
        let mut found = HashMap::new();
        for definition in http.rows::<Definition>(&sql).await? {
            found.insert((definition.database.clone(), definition.name.clone()), definition);
        }
        let mut targets = Vec::new();
        for name in names {
            let members =
                name.members().map(|member| found.remove(&(name.database.clone(), member)));
            targets.push(Self { name: name.clone(), members });
        }
        Ok(targets)
    }

    /// The log or the state, unless it is someone else's table.
    pub fn get_own_table(&self, member: usize) -> Option<&Definition> {
        let table = self.members[member].as_ref()?;
        table.has_version_column.then_some(table)
    }

    /// Whether the state has data parts that can be listed.
    pub fn has_state_parts(&self) -> bool {
        self.get_own_table(STATE).is_some_and(|state| state.engine.ends_with("MergeTree"))
    }

    /// Whether a TTL can remove part of an insert from the log, which then cannot be replayed.
    pub fn has_lossy_log(&self) -> bool {
        self.get_own_table(LOG).is_some_and(|log| {
            let rules = find_deleting_ttl_rules(&log.engine_full);
            rules.iter().any(|rule| !depends_only_on_write_time(rule))
                || parse_columns(&log.create_query).iter().any(|(_, words)| words.contains(&"TTL"))
        })
    }

    /// Everything in the definitions that can make the current rows differ from what was written.
    pub fn find_problems(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.check_log());
        if let Some(state) = self.get_own_table(STATE) {
            if let Some(finding) = self.check_state_engine(state) {
                findings.push(finding);
            } else {
                findings.extend(self.check_state_clauses(state));
                findings.extend(self.check_state_columns(state));
                findings.extend(self.check_view(state));
            }
        }
        findings
    }

    fn build_finding(&self, member: usize, cause: &str, fix: impl Into<String>) -> Finding {
        let object = &self.name.members()[member];
        let message = format!("The target {} is unsafe: {object} {cause}", self.name);
        Finding::error("TargetUnfit", message, fix)
    }

    fn check_log(&self) -> Option<Finding> {
        let log = self.get_own_table(LOG)?;
        let cause = if strip_replication(&log.engine) != "MergeTree" {
            format!("has the engine {}, which does not keep each change", log.engine)
        } else if is_partitioned(log) && !depends_only_on_write_time(&log.partition_key) {
            format!("is partitioned by {}, so an insert is not atomic", log.partition_key)
        } else {
            return None;
        };
        Some(self.build_finding(LOG, &cause, ANOTHER_TARGET))
    }

    fn check_state_engine(&self, state: &Definition) -> Option<Finding> {
        let engine = split_top_level(&state.engine_full, ' ')[0];
        let is_versioned = engine.ends_with("_version, _deleted)") || engine.ends_with("_version)");
        let cause = if strip_replication(&state.engine) != "ReplacingMergeTree" || !is_versioned {
            format!("has the engine {}, not ReplacingMergeTree(_version, _deleted)", state.engine)
        } else if is_partitioned(state) {
            format!("is partitioned by {}, so an insert is not atomic", state.partition_key)
        } else if parse_identifier_list(&state.sorting_key).is_none() {
            format!("is ordered by ({}), which is not the table's key", state.sorting_key)
        } else {
            return None;
        };
        Some(self.build_finding(STATE, &cause, ANOTHER_TARGET))
    }

    fn check_state_clauses(&self, state: &Definition) -> Vec<Finding> {
        let alter = |cause: &str, clause: &str| {
            let fix = format!("ALTER TABLE {} {clause};", self.name.sql(STATE));
            self.build_finding(STATE, cause, fix)
        };
        let mut findings = Vec::new();
        if !find_deleting_ttl_rules(&state.engine_full).is_empty() {
            let cause = "has a TTL, which removes current rows and makes deleted rows reappear";
            findings.push(alter(cause, "REMOVE TTL"));
        }
        if state.engine_full.contains("clean_deleted_rows = 'Always'") {
            let cause = "has clean_deleted_rows = 'Always', which makes deleted rows reappear";
            findings.push(alter(cause, "RESET SETTING clean_deleted_rows"));
        }
        let has_fsync = |values: [&str; 2]| {
            values
                .iter()
                .any(|value| state.engine_full.contains(&format!("fsync_after_insert = {value}")))
        };
        if !has_fsync(["1", "true"]) {
            let cause = "lacks fsync_after_insert = 1, so a power failure can lose committed rows";
            let Finding { reason, message, fix, .. } =
                alter(cause, "MODIFY SETTING fsync_after_insert = 1, fsync_part_directory = 1");
            if has_fsync(["0", "false"]) {
                findings.push(Finding::error(&reason, message, fix));
            } else {
                // The server's default applies, which may be 1.
                findings.push(Finding::warning("TargetNotDurable", message, fix));
            }
        }
        findings
    }

    /// Columns that the view does not show are their owner's to expire.
    fn check_state_columns(&self, state: &Definition) -> Vec<Finding> {
        let query = self.members[VIEW].as_ref().and_then(|view| parse_view_query(&view.as_select));
        let mut findings = Vec::new();
        for (column, words) in parse_columns(&state.create_query) {
            let is_shown = query.as_ref().is_none_or(|query| query.columns.contains(&column));
            if !is_shown && !OWN_COLUMNS.contains(&column.as_str()) {
                continue;
            }
            let is_lossy_codec = |word: &&str| word.starts_with("CODEC(") && word.contains("SZ3");
            let (clause, change) = if words.contains(&"TTL") {
                ("a TTL", "REMOVE TTL")
            } else if words.contains(&"EPHEMERAL") {
                ("an EPHEMERAL clause", "REMOVE EPHEMERAL")
            } else if words.iter().any(is_lossy_codec) {
                ("a lossy codec", "REMOVE CODEC")
            } else {
                continue;
            };
            let cause = format!("has {clause} on the column {column}, which discards values");
            let fix = format!(
                "ALTER TABLE {} MODIFY COLUMN {} {change};",
                self.name.sql(STATE),
                identifier(&column)
            );
            findings.push(self.build_finding(STATE, &cause, fix));
        }
        findings
    }

    fn check_view(&self, state: &Definition) -> Option<Finding> {
        let view = self.members[VIEW].as_ref()?;
        if view.engine != "View" {
            let cause = format!("has the engine {}, and is not Tidemark's view", view.engine);
            return Some(self.build_finding(VIEW, &cause, ANOTHER_TARGET));
        }
        let reads_state = parse_view_query(&view.as_select)
            .is_some_and(|query| query.database == state.database && query.table == state.name);
        // The server prints no query if a column lacks its qualifier, which `prepare` then adds.
        if (reads_state || view.as_select.is_empty()) && view.comment == VIEW_COMMENT {
            return None;
        }
        let cause = "is not the view that Tidemark created. Replace it with a view of the key, and the worker adds the other columns";
        let statement =
            build_view_statement(&self.name, "", &parse_identifier_list(&state.sorting_key)?);
        Some(self.build_finding(VIEW, cause, statement + ";"))
    }
}

fn strip_replication(engine: &str) -> &str {
    engine.trim_start_matches("Replicated").trim_start_matches("Shared")
}

fn is_partitioned(table: &Definition) -> bool {
    !["", "tuple()"].contains(&table.partition_key.as_str())
}
