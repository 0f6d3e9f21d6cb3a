//! Settings that lose data, missing rights, and targets whose keys could be mistaken for another's.

use std::sync::Arc;

use redis::cmd;

use super::RedisSink;
use super::layout::{KeyColumns, Layout, starting_with};
use super::target::Target;
use crate::error::Result;
use crate::model::{Finding, Table};
use crate::sink::target_unfit;

/// For each command, given as JSON, whether the user may run it.
const MAY_RUN: &str = "#!lua flags=no-writes
    local answers = {}
    for at, command in ipairs(cjson.decode(ARGV[1])) do
      answers[at] = redis.acl_check_cmd(unpack(command)) and 1 or 0
    end
    return answers";

impl RedisSink {
    pub(super) async fn findings(
        &self,
        tables: &[Arc<Table>],
        new: &[Arc<Table>],
    ) -> Result<Vec<Finding>> {
        let targets: Vec<_> = tables.iter().map(|table| self.target_of(table)).collect();
        let mut findings = self.settings().await?;
        if let Some(missing) = self.missing_rights(&targets).await? {
            findings.push(missing);
        } else if !new.is_empty() {
            let is_new = |it: &&Arc<Target>| new.iter().any(|table| table.name == it.table.name);
            let others = self.neighbours_layouts().await?;
            for target in targets.iter().filter(is_new) {
                let own = targets.iter().map(|it| (&it.name, &it.layout));
                let mut all = own.chain(others.iter().map(|(name, layout)| (name, layout)));
                let clash = all.find(|it| *it.0 != target.name && it.1.overlaps(&target.layout));
                findings.extend(clash.map(|(other, _)| {
                    let cause = format!("its keys could not be told from those of {other}");
                    target_unfit(&target.table, &target.name, &cause, "Rename one of them").into()
                }));
                findings.extend(self.servers.key_misfit(target).await?.map(Finding::from));
            }
        }
        Ok(findings)
    }

    async fn neighbours_layouts(&self) -> Result<Vec<(String, Layout)>> {
        let tables = self.read_neighbours().await?.into_iter().flat_map(|(_, it)| it.tables);
        let layouts = tables.map(|(_, table)| {
            let columns = KeyColumns::of(&table.shape);
            (table.target.clone(), Layout::new(&self.servers.prefix, &table.target, &columns))
        });
        Ok(layouts.collect())
    }

    async fn settings(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for node in self.servers.nodes_in_use() {
            let info = node.info(&["memory", "persistence"]).await?;
            // The volatile policies take only keys with an expiry, and Tidemark sets none.
            let policy = info.get("maxmemory_policy").filter(|it| it.starts_with("allkeys"));
            let evicts = policy.map(|policy| {
                let fix = "CONFIG SET maxmemory-policy noeviction";
                if info.get("maxmemory").is_some_and(|limit| limit == "0") {
                    let message = format!(
                        "The sink's maxmemory-policy is {policy}, so the stream stops if maxmemory is ever set"
                    );
                    return Finding::warning("EvictionPolicy", message, fix);
                }
                let message = format!(
                    "The sink's maxmemory-policy is {policy}, so it evicts committed rows when it reaches maxmemory"
                );
                Finding::error("EvictionPolicy", message, fix)
            });
            let forgets = info.get("aof_enabled").filter(|it| *it == "0").map(|_| {
                Finding::warning(
                    "SinkNotDurable",
                    "The sink keeps no append-only file, so a crash loses changes and can end in a gap",
                    "CONFIG SET appendonly yes",
                )
            });
            for finding in evicts.into_iter().chain(forgets) {
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
        }
        Ok(findings)
    }

    /// A command is tried on no key or on the records, and each target's keys with one command.
    async fn missing_rights(&self, targets: &[Arc<Target>]) -> Result<Option<Finding>> {
        let mut commands = vec!["info", "wait 0 0", "scan 0", "evalsha 0 0"];
        if self.servers.node_of_records().is_in_cluster {
            commands.push("cluster|nodes");
        }
        commands.extend(["hget * f", "hmget * f", "hgetall *", "hscan * 0", "hlen *", "unlink *"]);
        commands.extend(["hset * f v", "hsetnx * f v", "hdel * f", "hincrby * f 1"]);
        let records = &self.servers.records;
        let mut needs: Vec<(String, Vec<&str>)> = Vec::new();
        for command in commands {
            let words = command.split([' ', '|']).map(|it| if it == "*" { records } else { it });
            let name = command.split(' ').next().unwrap_or_default();
            needs.push((format!("+{name}"), words.collect()));
        }
        let gate = self.servers.is_sharded().then(|| self.servers.gate(0));
        let own = gate.iter().chain([records]).map(|key| (starting_with(records), key.as_str()));
        let rows = targets.iter().map(|it| (it.layout.pattern(), it.layout.head()));
        for (pattern, key) in own.chain(rows) {
            needs.push((format!("~{pattern}"), vec!["evalsha", "0", "1", key]));
        }

        let node = self.servers.node_of_records();
        let asked = serde_json::json!(needs.iter().map(|(_, words)| words).collect::<Vec<_>>());
        let script = node.load(MAY_RUN).await?;
        let answers: Vec<bool> =
            node.ask(cmd("EVALSHA_RO").arg((script, 0, asked.to_string()))).await?;
        let denied = needs.into_iter().zip(answers).filter(|(_, allowed)| !allowed);
        let mut missing: Vec<_> = denied.map(|((right, _), _)| right).collect();
        missing.dedup();
        let (user, missing) = (&self.user, missing.join(" "));
        let message = format!("The sink's user {user} needs {missing}");
        let fix = format!("ACL SETUSER {user} {missing}");
        Ok((!missing.is_empty()).then(|| Finding::error("SinkRight", message, fix)))
    }
}
