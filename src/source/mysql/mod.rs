//! MySQL and MariaDB as a source, read as a replica reads them. Nothing is ever written to either.

mod address;
mod anchor;
mod backlog;
mod cascade;
mod catalog;
mod charset;
mod client;
mod datum;
mod ddl;
mod generated;
mod guard;
mod history;
mod log;
mod markers;
mod place;
mod preflight;
mod renames;
mod rows;
mod server;
mod sessions;
mod sql;
mod statement;
mod types;
mod witness;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use self::address::Address;
use self::catalog::Wanted;
use self::client::Pool;
pub use self::guard::select;
use self::server::Server;
use super::{Anchor, Backlog, Inventory, Log, Scope, Source, Standing, Subscription};
use crate::config::TableConfig;
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::model::{Checkpoint, Finding, NativeType, Position, RowStream, Rows, Table};
use crate::retention::{Head, History, Limits};
use crate::state::Loss;
use crate::tasks::produce;

#[derive(Clone)]
pub struct MySqlSource {
    pool: Pool,
    server: Arc<Server>,
    /// The URL's.
    database: Option<String>,
    tables: Arc<[Wanted]>,
    stream_id: String,
    select_prefix: Arc<OnceLock<String>>,
}

impl MySqlSource {
    pub async fn connect(
        endpoint: Endpoint,
        stream_id: &str,
        tables: &[TableConfig],
    ) -> Result<Self> {
        let address = Address::new(endpoint)?;
        let database = address.database.clone();
        let pool = Pool::connect(address).await?;
        let server = Arc::new(Server::of(&pool).await?);
        let wanted = |config| Wanted::new(config, database.as_deref(), server.ignores_case());
        let tables = tables.iter().map(wanted).collect::<Result<_>>()?;
        Ok(Self {
            pool,
            server,
            database,
            tables,
            stream_id: stream_id.to_owned(),
            select_prefix: Arc::default(),
        })
    }
}

#[async_trait]
impl Source for MySqlSource {
    fn instance(&self) -> &str {
        self.pool.server()
    }

    fn shares_log(&self) -> bool {
        true
    }

    async fn preflight(&self, _: Standing) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn describe(&self) -> Result<Vec<Result<Table>>> {
        self.describe_with_markers(&self.tables.iter().collect::<Vec<_>>()).await
    }

    /// Every change of a type is followed by a comparison, which knows better than any rule.
    fn widens(&self, _: &NativeType, _: &NativeType) -> bool {
        true
    }

    async fn history(&self) -> Result<History> {
        self.retained().await
    }

    async fn history_and_tables(&self) -> Result<(History, Vec<Result<Table>>)> {
        let mut history = self.retained().await?;
        let tables = self.describe().await?;
        for (entry, table) in history.tables.iter_mut().zip(&tables) {
            if let (Some(lineage), Ok(table)) = (&mut entry.lineage, table) {
                lineage.clone_from(&table.shape.lineage);
            }
        }
        Ok((history, tables))
    }

    async fn limits_at(&self, needed: &Position) -> Result<Option<Limits>> {
        self.limits_by_size(needed).await
    }

    async fn head(&self, since: Option<&Position>) -> Result<Head> {
        self.head_since(since).await
    }

    /// `head` also lists the binlog files, which costs the server a read of each.
    async fn sample_log_end(&self) -> Result<Checkpoint> {
        let as_of = jiff::Timestamp::now();
        Ok(Checkpoint { position: self.position(&self.end().await?, String::new()), as_of })
    }

    async fn barrier(&self) -> Result<Position> {
        Ok(self.position(&self.end().await?, String::new()))
    }

    async fn end_stale_sessions(&self, state_id: &str) -> Result<()> {
        self.kill_stale_reads(state_id).await
    }

    async fn end_stale_shard_sessions(&self, shard_id: &str, is_writer: bool) {
        if let Err(error) = self.kill_stale_shard_reads(shard_id, is_writer).await {
            tracing::warn!(shard_id, "could not end the reads of an earlier shard: {error}");
        }
    }

    async fn inspect_backlogs(&self, backlogs: &mut [Backlog<'_>]) -> Result<Vec<(String, Loss)>> {
        self.apply_column_histories(backlogs).await?;
        self.list_unverified_tables(backlogs).await
    }

    async fn capture(&self) -> Result<bool> {
        self.wait_for_distinct_creation_times().await?;
        Ok(false)
    }

    async fn anchor(&self, _: bool) -> Result<Anchor> {
        Ok(Anchor { position: self.visible_end().await?, snapshot: None, guard: Box::new(()) })
    }

    fn scan(&self, table: Arc<Table>, scope: Scope) -> RowStream {
        let source = self.clone();
        produce(async move |out| source.all_rows(&table, &scope, out).await)
    }

    async fn fetch(&self, table: &Table, keys: &Rows) -> Result<RowStream> {
        let (source, table, keys) = (self.clone(), table.clone(), keys.clone());
        Ok(produce(async move |out| source.rows_by_key(&table, &keys, out).await))
    }

    async fn read_log(
        &self,
        identity: &str,
        from: &Position,
        tables: Vec<Subscription>,
    ) -> Result<Log> {
        log::reader::start(self.clone(), identity, from, tables).await
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    async fn clean_up(&self, _: Standing, _: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
