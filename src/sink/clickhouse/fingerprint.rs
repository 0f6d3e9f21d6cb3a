//! Detects that a target may have lost or changed rows.
//!
//! Each insert into a state takes the next block number. A part's name has the range of numbers
//! that were merged into it, and the last mutation that was applied to it. Inserts and merges
//! change neither the first number nor the last mutation, and leave no number out. `prepare`
//! keeps a state from being empty, so the first number exists and a truncation changes it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::ClickHouseSink;
use super::definition::TargetDefinition;
use super::errors::garbled;
use super::http::literal;
use super::target::{STATE, TARGETS_PER_QUERY, TargetName, list};
use crate::error::{Error, Result};
use crate::model::Severity;
use crate::names::fingerprint;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    first_block: u64,
    last_block: u64,
    mutation: u64,
}

impl Part {
    /// `name` is `<partition>_<first block>_<last block>_<level>[_<mutation>]`.
    fn parse(name: &str) -> Option<Self> {
        let numbers: Vec<u64> =
            name.split('_').skip(1).map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let mutation = numbers.get(3).copied().unwrap_or(0);
        Some(Self { first_block: *numbers.first()?, last_block: *numbers.get(1)?, mutation })
    }
}

/// Summarizes what inserts and merges leave unchanged. A replicated table skips block numbers in
/// normal operation, so its missing ones mean nothing.
fn summarize_parts(mut parts: Vec<Part>, is_replicated: bool) -> String {
    parts.sort();
    let Some(first) = parts.first() else { return "empty".to_owned() };
    let mutation = parts.iter().map(|part| part.mutation).max().unwrap_or(0);
    // The end of a mutation must show too, since a comparison may have run in the middle of it.
    let is_mutating = parts.iter().any(|part| part.first_block.max(part.mutation) < mutation);
    let mut summary = format!("{} {mutation} {is_mutating}", first.first_block);
    for pair in parts.windows(2).filter(|_| !is_replicated) {
        // A mutation takes a block number too.
        if pair[1].first_block > pair[0].last_block.max(mutation) + 1 {
            summary += &format!(" missing {}", pair[1].first_block - 1);
        }
    }
    summary
}

impl ClickHouseSink {
    pub(super) async fn read_fingerprints(
        &self,
        targets: &[&str],
    ) -> Result<BTreeMap<String, String>> {
        let mut names = Vec::new();
        for target in targets {
            names.push(TargetName::parse(target, &self.http.database)?);
        }
        let definitions = TargetDefinition::read_all(&self.http, &names).await?;
        require_no_problems(&definitions)?;
        let with_parts: Vec<_> = definitions
            .iter()
            .filter(|definition| definition.has_state_parts())
            .map(|definition| definition.name.clone())
            .collect();
        let mut parts = self.list_state_parts(&with_parts).await?;
        let is_replicated = self.http.cluster.is_some();
        let mut fingerprints = BTreeMap::new();
        for (target, TargetDefinition { name, members }) in targets.iter().zip(definitions) {
            let [Some(view), Some(log), Some(state)] = &members else { continue };
            let state_parts =
                parts.remove(&(name.database, state.name.clone())).unwrap_or_default();
            // The time reveals a TTL that was added and removed again. Each replica has its own.
            let modified_at = if is_replicated { "" } else { &state.modified_at };
            let facts = [
                view.ddl_hash.as_str(),
                &log.uuid,
                &state.uuid,
                &state.ddl_hash,
                modified_at,
                &summarize_parts(state_parts, is_replicated),
            ];
            fingerprints.insert((*target).to_owned(), fingerprint(&facts.join("/")));
        }
        Ok(fingerprints)
    }

    /// By database and table.
    async fn list_state_parts(
        &self,
        names: &[TargetName],
    ) -> Result<HashMap<(String, String), Vec<Part>>> {
        let rows = match self.query_system_parts(names).await {
            Err(error) if error.reason == "PermissionDenied" => self.query_indexes(names).await?,
            rows => rows?,
        };
        let mut parts = HashMap::new();
        for (database, table, part_names) in rows {
            let parsed: Option<Vec<_>> = part_names.iter().map(|name| Part::parse(name)).collect();
            parts.insert((database, table), parsed.ok_or_else(garbled)?);
        }
        Ok(parts)
    }

    async fn query_system_parts(&self, names: &[TargetName]) -> Result<Vec<PartNames>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let databases = BTreeSet::from_iter(names.iter().map(|name| literal(&name.database)));
        let sql = format!(
            "SELECT database, table, groupArray(name) FROM system.parts
            WHERE database IN ({}) AND table IN ({}) AND active AND rows > 0 GROUP BY database, table",
            list(databases),
            list(names.iter().map(|name| literal(&name.members()[STATE])))
        );
        self.http.rows(&sql).await
    }

    /// Slower than `system.parts`, but needs only SELECT on the tables.
    async fn query_indexes(&self, names: &[TargetName]) -> Result<Vec<PartNames>> {
        let mut rows = Vec::new();
        for chunk in names.chunks(TARGETS_PER_QUERY) {
            let mut selects = Vec::new();
            for name in chunk {
                let table = [&name.database, &name.members()[STATE]].map(|part| literal(part));
                let table = table.join(", ");
                selects.push(format!(
                    "SELECT {table}, groupUniqArray(part_name) FROM mergeTreeIndex({table}) WHERE rows_in_granule > 0"
                ));
            }
            rows.extend(self.http.rows::<PartNames>(&selects.join(" UNION ALL ")).await?);
        }
        Ok(rows)
    }
}

/// A database, a table, and the names of its active parts.
type PartNames = (String, String, Vec<String>);

/// One error for all problems, so that they can be fixed at once.
fn require_no_problems(definitions: &[TargetDefinition]) -> Result<()> {
    const MAX_PROBLEMS: usize = 10;
    let (messages, fixes): (Vec<_>, Vec<_>) = definitions
        .iter()
        .flat_map(TargetDefinition::find_problems)
        .filter(|finding| finding.severity == Severity::Error)
        .take(MAX_PROBLEMS)
        .map(|finding| (finding.message, finding.fix))
        .unzip();
    if messages.is_empty() {
        return Ok(());
    }
    Err(Error::refused("TargetUnfit", messages.join(". "), fixes.join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize(names: &str) -> String {
        let parts = names.split_whitespace().map(|name| Part::parse(name).unwrap());
        summarize_parts(parts.collect(), false)
    }

    #[test]
    fn inserts_and_merges_keep_the_summary() {
        assert_eq!(summarize("all_1_1_0"), summarize("all_3_3_0 all_1_2_1"));
        assert_eq!(summarize("all_1_3_1_5"), summarize("all_1_3_1_5 all_6_6_0"));
        assert_eq!(summarize("all_1_3_1_5"), summarize("all_1_6_2_5 all_7_7_0"));
    }

    #[test]
    fn each_kind_of_loss_has_its_own_summary() {
        let states = [
            "all_1_2_1 all_3_3_0 all_4_4_0",
            "",
            "all_3_3_0 all_4_4_0",
            "all_1_2_1 all_4_4_0",
            "all_1_2_1_5 all_3_3_0 all_4_4_0",
            "all_1_2_1_5 all_3_3_0_5 all_4_4_0_5",
        ];
        assert_eq!(BTreeSet::from(states.map(summarize)).len(), states.len());
    }
}
