//! PostgreSQL as a source: logical replication with `pgoutput`, and binary COPY.

mod binding;
mod catalog;
mod decoder;
mod encoding;
#[cfg(test)]
mod fuzz;
mod guard;
mod hold;
mod housekeeping;
mod markers;
mod money;
mod pages;
mod preflight;
mod publication;
mod reader;
mod replication;
mod restore;
mod sessions;
mod slot;
mod socket;
mod text;
mod witness;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt};

use super::{
    Anchor, Inventory, Log, Scope, SinkEvidence, SinkIdentity, Source, Standing, Subscription,
};
use crate::config::TableConfig;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::model::{Finding, Lineage, NativeType, Position, RowStream, Rows, Table};
use crate::pg::rows::Selection;
use crate::pg::{Address, Client, Pool, qualified, types};
use crate::retention::{Head, History};

/// The stream's own names on the server, and the tables that it wants.
#[derive(Debug)]
pub struct Settings {
    pub stream: String,
    pub slot: String,
    pub publication: String,
    pub tables: Vec<TableConfig>,
}

#[derive(Clone)]
pub struct PostgresSource {
    settings: Arc<Settings>,
    pool: Pool,
    /// For the catalog. Rows go over connections of their own.
    client: Arc<Client>,
    /// The tables as the last look at the history found them. Each costs the source a fifth of a millisecond.
    surveyed: Arc<Mutex<Option<Arc<[catalog::Entry]>>>>,
    /// Set once this process is the stream's writer, or one of its shards.
    label: Arc<OnceLock<sessions::SessionLabel>>,
    /// Set once this process is the stream's writer.
    sink: Arc<OnceLock<SinkIdentity>>,
}

impl PostgresSource {
    pub async fn connect(endpoint: Endpoint, settings: Settings) -> Result<Self> {
        let (pool, client) = Pool::connect(Address::new(endpoint)?).await?;
        let (settings, client) = (Arc::new(settings), Arc::new(client));
        Ok(Self {
            settings,
            pool,
            client,
            surveyed: Arc::default(),
            label: Arc::default(),
            sink: Arc::default(),
        })
    }

    /// Slots, exported snapshots and session settings all belong to one backend.
    pub fn require_direct_connection(&self) -> Result<()> {
        if !self.client.is_pooled() {
            return Ok(());
        }
        Err(Error::refused(
            "SourcePooled",
            "The source's URL leads to a connection pooler, such as PgBouncer, and logical replication needs a direct connection",
            "Put the host and port of the PostgreSQL primary itself in the source's URL",
        ))
    }

    /// How to read `table` now, and from which relation.
    async fn selection(&self, table: &Table) -> Result<(Selection, String)> {
        let moved = || {
            Error::transient(
                "SchemaChanged",
                format!("Table {} changed while it was being read", table.name),
            )
        };
        let (kind, columns) = self.columns(table).await?.ok_or_else(moved)?;
        let found = |wanted: &crate::model::Column| {
            let same_type = |found: &&types::CatalogColumn| {
                wanted.kind == found.kind() || found.is_money() || wanted.native.name == "text"
            };
            columns.iter().find(|found| found.id == wanted.id).filter(same_type).cloned()
        };
        if table.columns().iter().any(|column| found(column).is_none()) {
            return Err(moved());
        }
        let rows = catalog::own_rows(kind, &qualified(&table.schema, &table.bare_name));
        Ok((Selection::new(table, found), format!("{rows} t")))
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn instance(&self) -> &str {
        &self.pool.server.instance
    }

    fn is_standby(&self) -> bool {
        self.pool.server.standby
    }

    async fn preflight(&self, standing: Standing) -> Result<Vec<Finding>> {
        self.findings(standing).await
    }

    async fn describe(&self) -> Result<Vec<Result<Table>>> {
        Ok(self.entries().await?.iter().map(catalog::Entry::table).collect())
    }

    fn widens(&self, from: &NativeType, to: &NativeType) -> bool {
        types::holds(&to.name, &from.name)
    }

    fn is_routine_change(&self, known: &Lineage, found: &Lineage) -> bool {
        markers::is_owner_change(known, found)
    }

    async fn list_open_writers(&self, tables: &[Arc<Table>]) -> Result<BTreeSet<String>> {
        self.query_open_writers(tables).await
    }

    async fn history(&self) -> Result<History> {
        Ok(self.slot_history().await?.0)
    }

    async fn history_and_tables(&self) -> Result<(History, Vec<Result<Table>>)> {
        let (history, entries) = self.slot_history().await?;
        Ok((history, entries.iter().map(catalog::Entry::table).collect()))
    }

    async fn head(&self, since: Option<&Position>) -> Result<Head> {
        let mut head = self.log_head(since).await?;
        let end = &head.position;
        if let Some(since) =
            since.filter(|since| since.branch == end.branch && since.order <= end.order)
        {
            head.forked = self.find_restore(since, end).await?;
        }
        Ok(head)
    }

    async fn barrier(&self) -> Result<Position> {
        self.flush_log().await
    }

    async fn capture(&self) -> Result<bool> {
        let is_changed = self.publish().await?;
        self.write_binding().await?;
        Ok(is_changed)
    }

    async fn require_bound_sink(&self, sink: &SinkEvidence) -> Result<()> {
        self.check_binding(sink).await
    }

    fn set_sink_identity(&self, sink: SinkIdentity) {
        self.sink.get_or_init(|| sink);
    }

    /// The slot's name identifies the writers, also one that stopped before it saved a state.
    async fn end_stale_sessions(&self, _state_id: &str) -> Result<()> {
        self.replace_writer_sessions().await;
        Ok(())
    }

    async fn end_stale_shard_sessions(&self, shard_id: &str, is_writer: bool) {
        self.replace_shard_sessions(shard_id, is_writer).await;
    }

    async fn anchor(&self, replace: bool) -> Result<Anchor> {
        self.create_anchor(replace).await
    }

    fn scan(&self, table: Arc<Table>, scope: Scope) -> RowStream {
        let (this, scanned) = (self.clone(), table.clone());
        let rows = async move {
            let ((selection, relation), client) =
                futures::try_join!(this.selection(&table), this.acquire_client())?;
            let mut conditions = selection.conditions(&table, &scope.range);
            conditions
                .extend((scope.one_in > 1).then(|| format!("random() * {} < 1", scope.one_in)));
            if let Some(parts) = &scope.parts {
                let oids =
                    crate::pg::list(parts.iter().map(|part| catalog::oid_of(part).to_string()));
                conditions.push(format!("t.tableoid IN ({oids})"));
            }
            selection
                .scan(this.pool, client, &relation, &conditions, scope.snapshot.as_deref())
                .await
        }
        .try_flatten_stream();
        self.explain_scan_errors(scanned, rows.boxed())
    }

    async fn fetch(&self, table: &Table, keys: &Rows) -> Result<RowStream> {
        let ((selection, relation), client) =
            futures::try_join!(self.selection(table), self.acquire_client())?;
        let rows = match selection.fetch(&client, &relation, table, keys).await {
            Ok(rows) => self.explain_scan_errors(Arc::new(table.clone()), rows),
            Err(error) => return Err(self.explain_scan_error(table, error).await),
        };
        let pool = self.pool.clone();
        let give_back = futures::stream::once(async move { pool.give_back(client) });
        Ok(rows.chain(give_back.filter_map(async |()| None)).boxed())
    }

    async fn read_log(
        &self,
        identity: &str,
        from: &Position,
        tables: Vec<Subscription>,
    ) -> Result<Log> {
        self.read_valid_log(identity, from, tables).await
    }

    async fn inventory(&self) -> Result<Inventory> {
        self.slots_and_publications().await
    }

    async fn give_up_log(&self, standing: Standing) -> Result<bool> {
        self.drop_own_slot(standing).await
    }

    async fn clean_up(&self, standing: Standing, apply: bool) -> Result<Vec<String>> {
        self.drop_own_objects(standing, apply).await
    }
}
