//! Redis and Valkey as a sink. One script holds the check of the fence, the rows and the checkpoint.
//!
//! Changes go ahead of their checkpoint only where they must: in a cluster, with a truncate, in a
//! transaction larger than a batch, and when the engine reads them back. Their target is first marked
//! as torn, and the checkpoint takes the mark away. A writer that finds it replays the log as over
//! newer rows, which is right whichever of those changes landed.
//!
//! For what else a cluster needs, see [`cluster`].

mod address;
mod cluster;
mod errors;
mod fingerprint;
mod hash;
mod layout;
mod ledger;
mod node;
mod pack;
mod pending;
mod preflight;
mod read;
mod rekey;
mod servers;
mod target;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use self::address::Address;
pub use self::hash::read_hash;
use self::layout::{KeyColumns, Layout};
use self::pending::Pending;
use self::servers::Servers;
use self::target::{Target, name_of};
use super::{Records, Sink, Write, require_may_create, target_unfit};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::model::{Alteration, Finding, KeyRange, RowStream, Rows, Table, Version};
use crate::state::{Fence, LedgerEntry, State, Stored};

pub struct RedisSink {
    stream: String,
    user: String,
    servers: Arc<Servers>,
    /// The fence's record, once taken.
    fence: String,
    /// By the source table's name.
    targets: HashMap<String, Arc<Target>>,
    /// Changes that wait for their checkpoint.
    held: Pending,
    /// The targets that are marked as torn.
    torn: BTreeSet<String>,
    has_copied_fence: bool,
    has_uncounted_rows: bool,
}

impl RedisSink {
    pub async fn connect(endpoint: Endpoint, stream: &str, prefix: &str) -> Result<Self> {
        let address = Address::new(endpoint)?;
        Ok(Self {
            stream: stream.to_owned(),
            servers: Arc::new(Servers::connect(&address, prefix).await?),
            user: address.user,
            fence: String::new(),
            targets: HashMap::new(),
            held: Pending::default(),
            torn: BTreeSet::new(),
            has_copied_fence: false,
            has_uncounted_rows: false,
        })
    }

    fn target_of(&self, table: &Table) -> Arc<Target> {
        Arc::new(Target::new(&self.servers.prefix, table))
    }

    fn target(&self, table: &Table) -> Arc<Target> {
        let prepared = self.targets.get(&table.name);
        prepared.expect("the engine prepares a table before it writes to it").clone()
    }
}

fn another_key(Target { table, name, .. }: &Target, former: &Layout) -> Error {
    let fix = format!("Delete the keys {} and resync the table", former.pattern());
    target_unfit(table, name, "its rows are named after another key", &fix)
}

impl Servers {
    async fn has_rows(self: &Arc<Self>, target: &Arc<Target>) -> Result<bool> {
        Ok(self.scan(target).try_next().await?.is_some())
    }

    /// The key that the target's hashes are named after, unless it is the table's.
    async fn read_former_key(&self, target: &Target) -> Result<Option<KeyColumns>> {
        let known = self.read_targets(&[&target.name]).await?.pop().flatten();
        Ok(known.filter(|known| !known.fit_in(&KeyColumns::of(&target.table.shape))))
    }

    /// Rows that are named after other columns would never be found again, and stay for ever.
    async fn key_misfit(self: &Arc<Self>, target: &Target) -> Result<Option<Error>> {
        let Some(former_key) = self.read_former_key(target).await? else { return Ok(None) };
        let former = Arc::new(self.build_former_target(target, &former_key));
        Ok(self.has_rows(&former).await?.then(|| another_key(target, &former.layout)))
    }
}

#[async_trait]
impl Sink for RedisSink {
    fn instance(&self) -> Option<&str> {
        None
    }

    fn pace(&self) -> Duration {
        Duration::ZERO
    }

    /// A batch is one script, which keeps every other client waiting.
    fn batch_limit(&self) -> usize {
        4 << 20
    }

    fn target_name(&self, table: &Table) -> Result<String> {
        Ok(name_of(table).to_owned())
    }

    async fn preflight(&self, tables: &[Arc<Table>], new: &[Arc<Table>]) -> Result<Vec<Finding>> {
        self.findings(tables, new).await
    }

    async fn load(&self) -> Result<Stored> {
        self.read_stored().await
    }

    async fn neighbours(&self) -> Result<Vec<(String, State)>> {
        self.read_neighbours().await
    }

    async fn ledger_entry(&self, digest: &str) -> Result<Option<LedgerEntry>> {
        self.read_ledger(digest).await
    }

    async fn absent(&self, targets: &[&str]) -> Result<Vec<String>> {
        // In this order, since a new writer turns the one proof into the other.
        let all_are = self.rows_to_checkpoint().await?.is_lt();
        let found = targets.iter().zip(self.servers.read_targets(targets).await?);
        let absent = found.filter(|(_, record)| all_are || record.is_none());
        Ok(absent.map(|(target, _)| (*target).to_owned()).collect())
    }

    async fn fingerprint_targets(&self, targets: &[&str]) -> Result<BTreeMap<String, String>> {
        self.servers.read_fingerprints(targets).await
    }

    async fn has_rows(&self, table: &Table) -> Result<bool> {
        self.servers.has_rows(&self.target_of(table)).await
    }

    fn scan(&self, table: Arc<Table>) -> RowStream {
        self.scan_range(table, &KeyRange::default())
    }

    fn scan_range(&self, table: Arc<Table>, range: &KeyRange) -> RowStream {
        let (servers, target, range) =
            (self.servers.clone(), self.target_of(&table), range.clone());
        async move {
            let rows = servers.scan_rows(target.clone(), range);
            let Some(former_key) = servers.read_former_key(&target).await? else { return Ok(rows) };
            let former = servers.build_former_target(&target, &former_key);
            Ok(rows.chain(servers.scan_former_rows(target, former)).boxed())
        }
        .try_flatten_stream()
        .boxed()
    }

    async fn add_to_ledger(&self, entry: &LedgerEntry) -> Result<()> {
        self.insert_entry(entry).await
    }

    async fn take_fence(&mut self, previous: Option<&Fence>, fence: &Fence) -> Result<()> {
        self.become_writer(previous, fence).await
    }

    async fn prepare(
        &mut self,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Option<Version>> {
        let (target, columns) = (self.target_of(table), KeyColumns::of(&table.shape));
        let known = self.servers.read_targets(&[&target.name]).await?.pop().flatten();
        if known.is_none() {
            require_may_create(table, alterations)?;
        }
        self.copy_fence().await?;
        if let Some(former_key) = known.as_ref().filter(|known| !known.fit_in(&columns)) {
            // Preflight refuses a new table that has such rows, so here Create means an approved resync.
            if alterations.contains(&Alteration::Create) {
                self.delete_former_rows(&target, former_key).await?;
            } else {
                self.move_rows(&target, former_key, alterations).await?;
            }
        }
        if known.as_ref() != Some(&columns) {
            self.record_target(&target.name, &columns).await?;
        }
        self.alter(&target, alterations).await?;
        self.find_torn(&target.name).await?;
        self.targets.insert(table.name.clone(), target);
        Ok(None)
    }

    fn is_torn(&self, table: &Table) -> bool {
        self.torn.contains(name_of(table))
    }

    async fn seal(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    async fn fetch(&mut self, table: &Table, keys: &Rows) -> Result<RowStream> {
        if self.is_holding(name_of(table)) {
            self.send_held().await?;
        }
        Ok(self.servers.fetch(self.target_of(table), keys))
    }

    async fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        self.hold_all(writes).await
    }

    async fn commit(&mut self, records: Records<'_>) -> Result<()> {
        self.commit_records(records).await
    }

    async fn forget(&mut self) -> Result<()> {
        self.clear_state().await
    }
}
