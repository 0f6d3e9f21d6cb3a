//! PostgreSQL as a sink. Rows, checkpoint and the check of the fence are one transaction.

mod alter;
mod apply;
mod conflicts;
mod copy;
mod ddl;
mod fingerprint;
mod key;
mod ledger;
mod names;
mod preflight;
mod rejections;
mod target;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt};

use self::target::{Target, TargetName, pairs};
use super::{Records, Sink, View, ViewKind, Write};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::model::{Alteration, Finding, KeyRange, RowStream, Rows, Table, Version};
use crate::pg::{Address, Client, Pool};
use crate::state::{Fence, LedgerEntry, State, Stored};
use crate::tasks::Limit;

pub struct PostgresSink {
    stream: String,
    pool: Pool,
    client: Client,
    /// The token of the fence, once taken.
    token: String,
    /// By the source table's name.
    targets: HashMap<String, Target>,
    /// What `look_ahead` found of tables that have not been prepared since.
    foreseen: HashMap<String, Option<Target>>,
    /// The key of each table in the stored state, once a resync has needed one.
    stored_keys: Option<HashMap<String, Vec<String>>>,
    /// For prepared tables, once a repair or a replay has needed theirs.
    conflict_queries: HashMap<String, String>,
    in_transaction: bool,
}

/// A part of a transaction, which starts at the savepoint `step`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// It opens the transaction.
    First,
    Next,
}

impl PostgresSink {
    pub async fn connect(endpoint: Endpoint, stream: &str) -> Result<Self> {
        let (pool, client) = Pool::connect(Address::new(endpoint)?).await?;
        Ok(Self {
            stream: stream.to_owned(),
            pool,
            client,
            token: String::new(),
            targets: HashMap::new(),
            foreseen: HashMap::new(),
            stored_keys: None,
            conflict_queries: HashMap::new(),
            in_transaction: false,
        })
    }

    async fn begin_step(&mut self) -> Result<()> {
        let step = self.next_step();
        self.send_step(Some(step)).await
    }

    async fn send_step(&self, step: Option<Step>) -> Result<()> {
        // Every join here is a batch of keys against a unique index, whatever stale statistics say.
        const BEGIN: &str =
            "BEGIN READ WRITE, ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_hashjoin = off;
            SET LOCAL enable_mergejoin = off; SET LOCAL enable_material = off";
        match step {
            None => Ok(()),
            Some(Step::First) => self.client.begin(BEGIN, "SAVEPOINT step").await,
            Some(Step::Next) => self.client.run(Limit::Quick, "RELEASE step; SAVEPOINT step").await,
        }
    }

    /// Returns the step, if it can be sent together with its first statements.
    async fn start_pipelined_step(&mut self) -> Result<Option<Step>> {
        let step = self.next_step();
        // Behind a pooler, no session setting keeps them from committing on their own if BEGIN fails.
        if self.client.is_pooled() && step == Step::First {
            return self.send_step(Some(step)).await.map(|()| None);
        }
        Ok(Some(step))
    }

    fn next_step(&mut self) -> Step {
        let is_open = std::mem::replace(&mut self.in_transaction, true);
        if is_open { Step::Next } else { Step::First }
    }

    fn target(&self, table: &Table) -> &Target {
        self.targets.get(&table.name).expect("the engine prepares a table before it writes to it")
    }
}

fn parsed(names: &[impl AsRef<str>]) -> Result<Vec<TargetName>> {
    names.iter().map(|name| TargetName::parse(name.as_ref(), "")).collect()
}

#[async_trait]
impl Sink for PostgresSink {
    fn instance(&self) -> Option<&str> {
        Some(&self.pool.server.instance)
    }

    fn identity(&self) -> Option<&str> {
        Some(&self.pool.server.identity)
    }

    fn pace(&self) -> Duration {
        Duration::ZERO
    }

    fn target_name(&self, table: &Table) -> Result<String> {
        TargetName::of(table).map(|name| name.to_string())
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
        let sql = "SELECT wanted::text FROM json_array_elements($1::json) wanted WHERE NOT EXISTS (
            SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname = (wanted->>0)::name AND c.relname = (wanted->>1)::name)";
        let absent: Vec<(String, String)> =
            self.client.json(sql, &[&pairs(&parsed(targets)?)]).await?;
        Ok(absent.iter().map(|(schema, name)| crate::names::join(schema, name)).collect())
    }

    async fn fingerprint_targets(&self, targets: &[&str]) -> Result<BTreeMap<String, String>> {
        self.read_fingerprints(targets).await
    }

    async fn has_rows(&self, table: &Table) -> Result<bool> {
        let name = TargetName::of(table)?;
        if !self.absent(&[&name.to_string()]).await?.is_empty() {
            return Ok(false);
        }
        self.client
            .json_one(&format!("SELECT to_json(EXISTS (SELECT FROM {}))::text", name.sql()), &[])
            .await
    }

    async fn views_on(&self, names: &[String]) -> Result<Vec<View>> {
        let sql = "SELECT DISTINCT json_build_array(vn.nspname, v.relname, v.relkind = 'm', n.nspname, c.relname)::text
            FROM json_array_elements($1::json) wanted
            JOIN pg_namespace n ON n.nspname = (wanted->>0)::name
            JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (wanted->>1)::name
            JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid AND d.classid = 'pg_rewrite'::regclass
            JOIN pg_rewrite r ON r.oid = d.objid
            JOIN pg_class v ON v.oid = r.ev_class AND v.oid <> c.oid AND v.relkind IN ('v', 'm')
            JOIN pg_namespace vn ON vn.oid = v.relnamespace ORDER BY 1";
        let found: Vec<(String, String, bool, String, String)> =
            self.client.json(sql, &[&pairs(&parsed(names)?)]).await?;
        let views = found.into_iter().map(|(schema, name, is_stored, its_schema, table)| View {
            name: crate::names::join(&schema, &name),
            kind: if is_stored { ViewKind::Stored } else { ViewKind::Plain },
            reads: crate::names::join(&its_schema, &table),
        });
        Ok(views.collect())
    }

    fn scan(&self, table: Arc<Table>) -> RowStream {
        self.scan_range(table, &KeyRange::default())
    }

    fn scan_range(&self, table: Arc<Table>, range: &KeyRange) -> RowStream {
        let (pool, range) = (self.pool.clone(), range.clone());
        let writer = (!self.token.is_empty()).then(|| self.writer_name());
        async move {
            let client = pool.take().await?;
            // A frozen writer's scan would hold its lock for ever, so a successor must be able to end it.
            let named = async {
                let Some(name) = writer.as_deref() else { return Ok(()) };
                client.configure(&[("application_name", name)]).await
            };
            let (_, Some(target)) = futures::try_join!(named, Target::find(&client, &table))?
            else {
                pool.give_back(client);
                return Ok(futures::stream::empty().boxed());
            };
            let selection = target.select_readable_columns(&table);
            if let Some(relation) = target.build_deduplicated_relation(&client, &table).await? {
                return selection.scan(pool, client, &relation, &[], None).await;
            }
            let conditions = selection.conditions(&table, &range);
            selection.scan(pool, client, &target.aliased(), &conditions, None).await
        }
        .try_flatten_stream()
        .boxed()
    }

    async fn add_to_ledger(&self, entry: &LedgerEntry) -> Result<()> {
        self.client.begin("BEGIN READ WRITE", "").await?;
        match self.insert_entry(entry).await {
            Ok(()) => self.client.commit(Limit::Bulk).await,
            // So that the session can still read.
            Err(error) => self.client.rollback().await.and(Err(error)),
        }
    }

    async fn take_fence(&mut self, previous: Option<&Fence>, fence: &Fence) -> Result<()> {
        self.become_writer(previous, fence).await
    }

    async fn look_ahead(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        let found = Target::find_all(&self.client, tables).await?;
        self.foreseen.extend(tables.iter().map(|table| table.name.clone()).zip(found));
        Ok(())
    }

    async fn prepare(
        &mut self,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Option<Version>> {
        let target = self.shape_target(table, alterations).await?;
        // Reading rows back and resolving conflicts both look rows up by key, also during a snapshot.
        let needs_index = !target.active_hooks.is_empty() || target.has_other_unique_index(table);
        self.targets.insert(table.name.clone(), target);
        self.conflict_queries.remove(&table.name);
        if needs_index && alterations.contains(&Alteration::Create) {
            self.index_key(table).await?;
        }
        Ok(None)
    }

    async fn seal(&mut self, table: &Table) -> Result<()> {
        self.index_key(table).await
    }

    async fn fetch(&mut self, table: &Table, keys: &Rows) -> Result<RowStream> {
        let target = match self.targets.get(&table.name) {
            Some(prepared) => prepared,
            None => &match Target::find(&self.client, table).await? {
                Some(found) => found,
                None => return Ok(futures::stream::empty().boxed()),
            },
        };
        let keys = target.keep_storable_keys(table, keys);
        target.selection(table)?.fetch(&self.client, &target.aliased(), table, &keys).await
    }

    async fn find_conflicting_keys(&mut self, write: &Write<'_>) -> Result<Rows> {
        self.read_conflicting_keys(write).await
    }

    async fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        self.apply(writes).await
    }

    async fn commit(&mut self, records: Records<'_>) -> Result<()> {
        self.commit_records(records).await
    }

    async fn forget(&mut self) -> Result<()> {
        self.clear_state().await
    }
}
