//! SQL Server as a source: Change Tracking or CDC, both polled. It is only ever read.

mod address;
mod capture;
mod catalog;
mod client;
mod commits;
mod history;
mod job;
mod lsn;
mod preflight;
mod reader;
mod rows;
mod tracking;
mod tunnel;
mod types;
mod values;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::address::Address;
use self::catalog::Wanted;
use self::client::Pool;
pub use self::client::select;
use super::{Anchor, Inventory, Log, LogEntry, Scope, Source, Standing, Subscription};
use crate::config::{SqlServerMode as Mode, TableConfig};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::model::{Checkpoint, Finding, NativeType, Position, Row, RowStream, Rows, Table};
use crate::retention::{Head, History};
use crate::tasks::produce;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub mode: Mode,
    pub cdc_retention: Option<Duration>,
}

#[derive(Clone)]
pub struct SqlServerSource {
    settings: Settings,
    tables: Arc<[Wanted]>,
    pool: Pool,
}

impl SqlServerSource {
    pub async fn connect(
        endpoint: Endpoint,
        settings: Settings,
        tables: &[TableConfig],
    ) -> Result<Self> {
        let tables = tables.iter().map(Wanted::new).collect::<Result<_>>()?;
        Ok(Self { settings, tables, pool: Pool::connect(Address::new(endpoint)?).await? })
    }

    fn mode(&self) -> Mode {
        self.settings.mode
    }

    fn wanted(&self) -> Vec<&Wanted> {
        self.tables.iter().collect()
    }

    fn wanted_as(&self, table: &Table) -> Result<&Wanted> {
        self.tables.iter().find(|it| it.name == table.name).ok_or_else(|| catalog::changed(table))
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[async_trait]
impl Source for SqlServerSource {
    fn instance(&self) -> &str {
        self.pool.database.recovery_fork_guid.as_deref().unwrap_or(types::DIALECT)
    }

    fn is_standby(&self) -> bool {
        self.pool.database.updateability.as_deref() == Some("READ_ONLY")
    }

    fn shares_log(&self) -> bool {
        true
    }

    async fn preflight(&self, _: Standing) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn describe(&self) -> Result<Vec<Result<Table>>> {
        Ok(self.entries(&self.wanted()).await?.into_iter().map(|entry| entry?.table()).collect())
    }

    fn widens(&self, from: &NativeType, to: &NativeType) -> bool {
        types::holds(&to.name, &from.name)
    }

    fn folds_changes(&self) -> bool {
        self.mode() == Mode::ChangeTracking
    }

    fn respells_keys(&self, table: &Table) -> bool {
        self.folds_changes() && table.key_columns().any(|it| types::is_collated(&it.native.name))
    }

    async fn are_one_key(&self, table: &Table, pairs: &[[Row<'_>; 2]]) -> Result<Vec<bool>> {
        self.compare_keys(table, pairs).await
    }

    async fn history(&self) -> Result<History> {
        self.retained().await
    }

    async fn find_log_entry(&self, order: u128) -> Result<Option<LogEntry>> {
        self.find_entry_at(order).await
    }

    async fn head(&self, since: Option<&Position>) -> Result<Head> {
        self.head_since(since).await
    }

    async fn sample_log_end(&self) -> Result<Checkpoint> {
        let now = jiff::Timestamp::now();
        if self.mode() == Mode::ChangeTracking {
            return Ok(Checkpoint { position: self.end().await?, as_of: now });
        }
        // The change tables lack the commits that the capture job has not read yet.
        let progress = self.capture_progress().await?;
        let as_of = progress.lag().map_or(jiff::Timestamp::MIN, |lag| now - lag);
        Ok(Checkpoint { position: self.after(progress.head()?.0), as_of })
    }

    async fn barrier(&self) -> Result<Position> {
        match self.mode() {
            Mode::ChangeTracking => self.end().await,
            Mode::Cdc => self.caught_up().await,
        }
    }

    async fn capture(&self) -> Result<bool> {
        Ok(false)
    }

    async fn anchor(&self, _: bool) -> Result<Anchor> {
        let position = match self.mode() {
            Mode::ChangeTracking => self.end().await?,
            Mode::Cdc => self.capture_anchor().await?,
        };
        Ok(Anchor { position, snapshot: None, guard: Box::new(()) })
    }

    fn scan(&self, table: Arc<Table>, _: Scope) -> RowStream {
        let this = self.clone();
        produce(async move |out| this.all_rows(&table, out).await)
    }

    async fn fetch(&self, table: &Table, keys: &Rows) -> Result<RowStream> {
        let (this, table, keys) = (self.clone(), table.clone(), keys.clone());
        Ok(produce(async move |out| this.rows_by_key(&table, &keys, out).await))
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
