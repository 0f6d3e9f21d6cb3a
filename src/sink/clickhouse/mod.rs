//! ClickHouse as a sink, which has neither transactions nor locks. Exactly once rests on three things.
//!
//! 1. An insert is one block, so it lands whole or not at all, and versions rise from each to the
//!    next. The highest version in a table's log therefore says just how far that table has got.
//! 2. Every insert checks the fence on the server, as part of the same statement.
//! 3. Every insert runs under one of a few fixed query ids, of which the server runs one at a time.
//!    A new writer puts up its fence and then runs a query under each id. After that no insert that
//!    passed the old check is still under way, and what it reads under 1 stays true.
//!
//! A change goes to the log first, then to the current rows, then into the checkpoint. After a crash
//! the current rows are brought up to the log, and the engine passes over what the log already has.

mod block;
mod cluster;
mod codec;
mod ddl;
mod definition;
mod encode;
mod errors;
mod fingerprint;
#[cfg(test)]
mod fuzz;
mod http;
mod ledger;
mod read;
mod recover;
mod renames;
mod settings;
mod shape;
mod target;
mod views;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt};

use self::definition::TargetDefinition;
use self::http::{Http, identifier, literal};
use self::read::Wanted;
use self::recover::Reach;
use self::target::{LOG, STATE, Target, TargetName, VIEW, get_target_name};
use super::{Records, Sink, View, Write};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::model::{Alteration, Column, Finding, KeyRange, RowStream, Rows, Table, Version};
use crate::state::{Fence, LedgerEntry, State, Stored};
use crate::tasks::{Background, few_at_once};

pub struct ClickHouseSink {
    stream: String,
    http: Http,
    calendar: codec::Calendar,
    log_retention: Option<Duration>,
    /// The version of the fence's record, once taken, and of the last record written.
    fence: u128,
    last_record: u128,
    /// Whether `_tidemark` is known to have no row policy.
    has_checked_records: AtomicBool,
    /// Random. With `insert_count`, it makes deduplication tokens.
    session_id: u64,
    insert_count: AtomicU64,
    /// By the source table's name.
    targets: HashMap<String, Target>,
    /// What `look_ahead` and `create_ahead` found of tables that have not been prepared since.
    foreseen: HashMap<String, (Target, Option<Reach>)>,
    /// Copied rows on their way into a table's state.
    unsettled: Option<(Table, Background<write::Inserted>)>,
}

impl ClickHouseSink {
    pub async fn connect(
        endpoint: Endpoint,
        stream: &str,
        cluster: Option<String>,
        log_retention: Option<Duration>,
    ) -> Result<Self> {
        if log_retention.is_some_and(|period| period > shape::LONGEST_RETENTION) {
            let message = "spec.sink.clickhouse.logRetention is longer than 3650d";
            return Err(Error::refused(
                "InvalidManifest",
                message,
                "Leave it out to keep the log for ever",
            ));
        }
        let http = Http::new(endpoint, cluster)?.override_settings().await?;
        let calendar = codec::Calendar::of(&http).await?;
        Ok(Self {
            stream: stream.to_owned(),
            http,
            calendar,
            log_retention,
            fence: 0,
            last_record: 0,
            has_checked_records: AtomicBool::new(false),
            session_id: fastrand::u64(..),
            insert_count: AtomicU64::new(0),
            targets: HashMap::new(),
            foreseen: HashMap::new(),
            unsettled: None,
        })
    }

    fn name(&self, table: &Table) -> Result<TargetName> {
        TargetName::of(table, &self.http.database)
    }

    fn names(&self, tables: &[Arc<Table>]) -> Result<Vec<TargetName>> {
        tables.iter().map(|table| self.name(table)).collect()
    }

    async fn find_all(&self, tables: &[Arc<Table>]) -> Result<Vec<Target>> {
        Target::find_all(&self.http, &self.names(tables)?).await
    }

    fn target(&self, table: &Table) -> &Target {
        self.targets.get(&table.name).expect("the engine prepares a table before it writes to it")
    }

    /// Whether it cannot hold a row. Another replica may have had the tables before.
    fn is_unborn(&self, target: &Target) -> bool {
        target.members.iter().all(Option::is_none) && self.http.cluster.is_none()
    }

    /// Unsafe definitions and row policies of the targets that exist.
    async fn check_definitions(&self, names: &[TargetName]) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let mut tables = Vec::new();
        for definition in TargetDefinition::read_all(&self.http, names).await? {
            findings.extend(definition.find_problems());
            let members = [LOG, STATE].into_iter();
            let members = members.filter(|&member| definition.get_own_table(member).is_some());
            tables.extend(members.map(|member| definition.name.sql(member)));
        }
        match self.http.find_row_policies(&tables).await {
            // A missing privilege has a finding of its own.
            Err(error) if error.reason == "PermissionDenied" => {}
            errors => findings.extend(errors?.into_iter().map(Finding::from)),
        }
        Ok(findings)
    }

    /// Recent servers replace a view through a temporary table. Older ones need no such privilege.
    async fn check_view_replacement(&self, database: &str) -> Option<Finding> {
        let privilege = format!("DROP TABLE ON {}.*", identifier(database));
        let answer = self.http.rows::<[u8; 1]>(&format!("CHECK GRANT {privilege}")).await.ok()?;
        let user = &self.http.user;
        let message = format!(
            "The user {user} lacks DROP TABLE in the sink's database {database}, which recent servers require to replace a view after a schema change"
        );
        let fix = format!("GRANT {privilege} TO {};", identifier(user));
        (answer == [[0]]).then(|| Finding::warning("SinkRight", message, fix))
    }

    async fn missing_rights(&self, database: &str) -> Result<Option<Finding>> {
        let on = format!("ON {}.*", identifier(database));
        let mut rights =
            vec!["SELECT", "INSERT", "CREATE TABLE", "CREATE VIEW", "DROP VIEW", "ALTER COLUMN"];
        if !self.http.has_database(database).await? {
            rights.push("CREATE DATABASE");
        }
        rights.extend(self.log_retention.map(|_| "ALTER TTL"));
        // An older server cannot be asked, and says so when the right is needed.
        let lacks = async |rights: &str| {
            let answer = self.http.rows::<[u8; 1]>(&format!("CHECK GRANT {rights} {on}")).await;
            answer.is_ok_and(|answer| answer == [[0]])
        };
        if !lacks(&rights.join(", ")).await {
            return Ok(None);
        }
        let mut missing = Vec::new();
        for right in rights {
            if lacks(right).await {
                missing.push(right);
            }
        }
        let (user, missing) = (&self.http.user, missing.join(", "));
        let message = format!("The user {user} lacks {missing} in the sink's database {database}");
        Ok((!missing.is_empty()).then(|| {
            Finding::error(
                "SinkRight",
                message,
                format!("GRANT {missing} {on} TO {};", identifier(user)),
            )
        }))
    }
}

/// A warning for each column that has another name in the target.
fn list_renamed_columns(table: &Table, target: &TargetName) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Column { name, .. } in table.columns() {
        let target_name = get_target_name(name);
        if target_name != *name {
            let message = format!(
                "Column {name} of {} has a reserved name, so it is {target_name} in {target}",
                table.name
            );
            let fix = format!("Query it as {target_name}, or leave it out with `exclude`");
            findings.push(Finding::warning("ColumnRenamed", message, fix));
        }
    }
    findings
}

#[async_trait]
impl Sink for ClickHouseSink {
    fn instance(&self) -> Option<&str> {
        None
    }

    /// Each insert makes a part, and merges keep up with about one a second.
    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn target_name(&self, table: &Table) -> Result<String> {
        self.name(table).map(|name| name.to_string())
    }

    async fn preflight(&self, tables: &[Arc<Table>], new: &[Arc<Table>]) -> Result<Vec<Finding>> {
        let names = self.names(tables)?;
        let mut findings = Vec::from_iter(self.http.cluster_findings().await?);
        for database in names
            .iter()
            .map(|name| &name.database)
            .chain([&self.http.database])
            .collect::<BTreeSet<_>>()
        {
            findings.extend(self.missing_rights(database).await?);
            findings.extend(self.check_view_replacement(database).await);
        }
        for (table, name) in tables.iter().zip(&names) {
            findings.extend(name.clashes(table, &names).map(Finding::from));
            findings.extend(list_renamed_columns(table, name));
        }
        let mut own_names = names;
        for (table, target) in new.iter().zip(self.find_all(new).await?) {
            findings.extend(target.misfits(table, true).into_iter().map(Finding::from));
            if target.is_foreign() {
                own_names.retain(|name| *name != target.name);
            }
        }
        findings.extend(self.check_definitions(&own_names).await?);
        self.http.verify_insert_settings().await?;
        Ok(findings)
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
        let names = targets
            .iter()
            .map(|target| TargetName::parse(target, &self.http.database))
            .collect::<Result<Vec<_>>>()?;
        let databases: BTreeSet<_> =
            names.iter().map(|name| literal(&name.database)).chain([literal("")]).collect();
        let sql = format!(
            "SELECT database, name FROM system.tables WHERE database IN ({})",
            Vec::from_iter(databases).join(", ")
        );
        let tables: BTreeSet<(String, String)> = self.http.rows(&sql).await?.into_iter().collect();
        let is_whole = |name: &&TargetName| {
            name.members()
                .into_iter()
                .all(|member| tables.contains(&(name.database.clone(), member)))
        };
        Ok(names.iter().filter(|name| !is_whole(name)).map(ToString::to_string).collect())
    }

    async fn fingerprint_targets(&self, targets: &[&str]) -> Result<BTreeMap<String, String>> {
        self.read_fingerprints(targets).await
    }

    async fn has_rows(&self, table: &Table) -> Result<bool> {
        let name = self.name(table)?;
        let present = name.present(&self.http).await?;
        for &(member, is_own) in &present {
            // The view shows no more than the state has, and interrupted DDL may have broken it.
            if member == VIEW && present.contains(&(STATE, true)) {
                continue;
            }
            // The placeholder of an empty state is no row.
            let condition = if is_own { "_version != 0 OR _deleted = 0" } else { "1" };
            let sql = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", name.sql(member));
            if !self.http.rows::<[u8; 1]>(&sql).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn views_on(&self, names: &[String]) -> Result<Vec<View>> {
        self.read_views(names).await
    }

    fn scan(&self, table: Arc<Table>) -> RowStream {
        self.scan_range(table, &KeyRange::default())
    }

    fn scan_range(&self, table: Arc<Table>, range: &KeyRange) -> RowStream {
        let (http, name, range) = (self.http.clone(), self.name(&table), range.clone());
        async move { name?.read(&http, None, &table, Wanted::Range(&range)).await }
            .try_flatten_stream()
            .boxed()
    }

    async fn add_to_ledger(&self, entry: &LedgerEntry) -> Result<()> {
        self.insert_entry(entry).await
    }

    async fn take_fence(&mut self, _previous: Option<&Fence>, fence: &Fence) -> Result<()> {
        self.become_writer(fence).await
    }

    async fn create_ahead(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        let found = self.find_all(tables).await?;
        let tables = Vec::from_iter(tables.iter().map(|table| &**table));
        let created = self.create_tables(&found, &tables).await?;
        let shape = |(target, &table)| self.shape(target, table, &[Alteration::Create]);
        let shaped = few_at_once(created.into_iter().zip(&tables).map(shape)).await?;
        for ((table, before), target) in tables.iter().zip(&found).zip(shaped) {
            let reach = self.is_unborn(before).then(Reach::default);
            self.foreseen.insert(table.name.clone(), (target, reach));
        }
        Ok(())
    }

    async fn look_ahead(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.settle().await?;
        let targets = self.find_all(tables).await?;
        // The state is scanned for its reach, so a large one needs a time limit of its own.
        let is_quick = |target: &Target| {
            let is_small = target.members[STATE].as_ref().is_some_and(|state| state.is_small);
            is_small && target.has_tables() && !target.is_foreign()
        };
        let quick: Vec<_> = targets.iter().filter(|target| is_quick(target)).collect();
        let mut reaches = self.reach(&quick).await?.into_iter();
        for (table, target) in tables.iter().zip(targets) {
            let reach = if is_quick(&target) { reaches.next() } else { None };
            self.foreseen.insert(table.name.clone(), (target, reach));
        }
        Ok(())
    }

    async fn prepare(
        &mut self,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Option<Version>> {
        self.settle().await?;
        let (found, reach) = match self.foreseen.remove(&table.name) {
            Some(foreseen) => foreseen,
            None => (Target::find(&self.http, self.name(table)?).await?, None),
        };
        let is_new = self.is_unborn(&found);
        let alterations = self.resolve_renames(&found, table, alterations).await?;
        let mut target = self.shape(found, table, &alterations).await?;
        let reach = match reach {
            Some(reach) => reach,
            None if is_new => Reach::default(),
            None => self.reach(&[&target]).await?.remove(0),
        };
        let version = self.recover(&mut target, reach).await?;
        self.targets.insert(table.name.clone(), target);
        Ok(version)
    }

    /// The state takes a copy's last rows while the next table is logged, and before any record.
    async fn seal(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    async fn fetch(&mut self, table: &Table, keys: &Rows) -> Result<RowStream> {
        self.settle().await?;
        let (known, wanted) = (self.targets.get(&table.name), Wanted::Keys(keys, &self.calendar));
        self.name(table)?.read(&self.http, known, table, wanted).await
    }

    async fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        self.insert_all(writes).await
    }

    async fn commit(&mut self, records: Records<'_>) -> Result<()> {
        self.commit_records(records).await
    }

    async fn forget(&mut self) -> Result<()> {
        self.clear_state().await
    }
}
