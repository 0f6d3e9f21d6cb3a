//! What the servers' statistics show of rows that went without a write of the stream.

use std::collections::{BTreeMap, HashMap};

use futures::future::try_join_all;

use super::servers::Servers;
use crate::error::Result;
use crate::names::fingerprint;
use crate::state::encode;

/// `info` has a node's INFO fields.
fn describe_node(info: &HashMap<String, String>, is_sharded: bool) -> String {
    let get = |name: &str| info.get(name).map_or("", String::as_str);
    // A volatile policy evicts only other clients' keys, perhaps all the time. Rows can then have
    // been evicted only under another policy, which takes a CONFIG SET.
    let evicts_others =
        get("maxmemory_policy").starts_with("volatile") && get("evicted_keys") != "0";
    let evictions = if evicts_others { get("cmdstat_config|set") } else { get("evicted_keys") };
    // So that a running worker meets preflight's refusal before the first eviction.
    let can_evict_rows = get("maxmemory_policy").starts_with("allkeys") && get("maxmemory") != "0";
    // A restart, a failover and CONFIG RESETSTAT each discard the count of evictions.
    let mut facts = vec![get("run_id"), get("cmdstat_config|resetstat"), evictions];
    facts.extend(can_evict_rows.then_some("allkeys"));
    // Elsewhere a flush takes the stream's records along with its rows.
    if is_sharded {
        facts.extend([get("cmdstat_flushall"), get("cmdstat_flushdb")]);
    }
    facts.join("/")
}

impl Servers {
    pub async fn read_fingerprints(&self, targets: &[&str]) -> Result<BTreeMap<String, String>> {
        let sections = ["server", "memory", "stats", "commandstats"];
        let infos = try_join_all(self.nodes_in_use().iter().map(|node| node.info(&sections)));
        let (infos, records) = futures::try_join!(infos, self.read_targets(targets))?;
        let mut nodes: Vec<_> =
            infos.iter().map(|info| describe_node(info, self.is_sharded())).collect();
        nodes.sort();
        let nodes = nodes.join(";");
        let existing = targets.iter().zip(records).filter_map(|(&target, record)| {
            Some((target.to_owned(), fingerprint(&format!("{nodes};{}", encode(&record?)))))
        });
        Ok(existing.collect())
    }
}
