//! MongoDB as a source: a replica set or a sharded cluster, by change stream. It is only ever read.

mod address;
mod catalog;
mod changes;
mod client;
mod collection;
mod errors;
mod event;
mod fields;
mod forecast;
mod history;
mod json;
mod key;
mod lift;
mod lookup;
mod number;
mod oplog;
mod preflight;
mod reader;
mod rows;
mod time;
mod witness;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::address::Address;
use self::client::Client;
use self::collection::Collection;
use self::oplog::Oplog;
use self::time::Time;
use super::{Anchor, Inventory, Log, LogEntry, Scope, Source, Standing, Subscription};
use crate::config::{FullDocument, TableConfig};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::model::{Finding, NativeType, Position, RowStream, Rows, Table};
use crate::retention::{Head, History, Limits};
use crate::tasks::produce;

const DIALECT: &str = "mongodb";
/// That of MongoDB 5.0.
const OLDEST_WIRE_VERSION: i32 = 13;

#[derive(Clone)]
pub struct MongoSource {
    full_document: FullDocument,
    collections: Arc<[Collection]>,
    address: Arc<Address>,
    client: Client,
    instance: String,
    is_sharded: bool,
    is_standby: bool,
    oplogs: Arc<OnceCell<Result<Vec<Oplog>>>>,
}

impl MongoSource {
    pub async fn connect(
        endpoint: Endpoint,
        full_document: FullDocument,
        tables: &[TableConfig],
    ) -> Result<Self> {
        let address = Address::new(endpoint).await?;
        let database = address.options.default_database.as_deref();
        let collections: Arc<[_]> =
            tables.iter().map(|it| Collection::new(it, database)).collect::<Result<_>>()?;
        let mut names = HashSet::new();
        if let Some(twice) = collections.iter().find(|it| !names.insert(&it.name)) {
            let message = format!("spec.tables names the collection {} twice", twice.name);
            return Err(Error::refused("BadTableName", message, "Remove one of the two"));
        }
        let client = Client::new(address.clone())?;
        let hello = client.hello().await?;
        if hello.max_wire_version < OLDEST_WIRE_VERSION {
            return Err(errors::too_old());
        }
        if hello.is_writable_primary && hello.set_name.is_none() && !hello.is_router() {
            return Err(Error::refused(
                "NotAReplicaSet",
                "The source is a standalone server, which has no oplog",
                "Restart it with --replSet and run rs.initiate(); one member is enough",
            ));
        }
        Ok(Self {
            full_document,
            collections,
            address: Arc::new(address),
            client,
            instance: hello.reign(),
            is_sharded: hello.is_router(),
            is_standby: !hello.is_writable_primary,
            oplogs: Arc::default(),
        })
    }

    fn streamed(&self) -> impl Iterator<Item = &Collection> {
        self.collections.iter().filter(|collection| !collection.config.hold)
    }

    fn place_of(&self, table: &Table) -> Result<usize> {
        self.collections.iter().position(|it| it.name == table.name).ok_or_else(|| {
            Error::transient("SchemaChanged", format!("Table {} has left the manifest", table.name))
        })
    }

    fn collection(&self, table: &Table) -> Result<&Collection> {
        Ok(&self.collections[self.place_of(table)?])
    }
}

#[async_trait]
impl Source for MongoSource {
    fn instance(&self) -> &str {
        &self.instance
    }

    fn is_standby(&self) -> bool {
        self.is_standby
    }

    fn shares_log(&self) -> bool {
        true
    }

    async fn preflight(&self, _: Standing) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn describe(&self) -> Result<Vec<Result<Table>>> {
        self.tables().await
    }

    fn widens(&self, from: &NativeType, to: &NativeType) -> bool {
        from == to
            || self.collections.iter().any(|collection| collection.has_only_gained_id(from, to))
    }

    fn folds_changes(&self) -> bool {
        self.full_document == FullDocument::Lookup
    }

    async fn history(&self) -> Result<History> {
        self.retained().await
    }

    async fn limits_at(&self, needed: &Position) -> Result<Option<Limits>> {
        self.limits_since(Time::of(needed)).await.map(Some)
    }

    async fn find_log_entry(&self, order: u128) -> Result<Option<LogEntry>> {
        let position = self.build_position_near(Time(order as u64)).await?;
        Ok(position.map(|position| LogEntry { position, age: None }))
    }

    async fn head(&self, since: Option<&Position>) -> Result<Head> {
        self.head_since(since).await
    }

    async fn barrier(&self) -> Result<Position> {
        self.end().await
    }

    async fn capture(&self) -> Result<bool> {
        Ok(false)
    }

    async fn anchor(&self, _: bool) -> Result<Anchor> {
        Ok(Anchor { position: self.settled_end().await?, snapshot: None, guard: Box::new(()) })
    }

    fn scan(&self, table: Arc<Table>, scope: Scope) -> RowStream {
        let this = self.clone();
        produce(async move |out| this.all_rows(&table, &scope.range, out).await)
    }

    async fn fetch(&self, table: &Table, keys: &Rows) -> Result<RowStream> {
        Ok(self.rows_by_key(table, keys.clone(), self.now().await?))
    }

    async fn read_log(
        &self,
        identity: &str,
        from: &Position,
        tables: Vec<Subscription>,
    ) -> Result<Log> {
        reader::start(self.clone(), identity, from, tables).await
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    async fn clean_up(&self, _: Standing, _: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
