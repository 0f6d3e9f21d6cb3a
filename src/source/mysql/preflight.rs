//! The settings and rights that streaming needs.

use std::collections::BTreeSet;

use mysql_async::Row;

use super::MySqlSource;
use super::cascade::{CASCADE_NOT_LOGGED, Cascades};
use super::catalog::{Entry, Name, REBUILD_WARNING};
use super::client::{LOCK_TIMEOUT, LOG_REFUSED, PERMISSION_DENIED};
use super::generated::find_session_dependencies;
use super::log::Dump;
use super::place::{Coordinates, Place, Scheme};
use super::sql::{TableName, identifier, list};
use super::statement::unquote;
use crate::error::{Class, Error, Result};
use crate::model::{Finding, Table};

const SETTINGS: [(&str, &str, &str); 3] = [
    ("binlog_format", "ROW", "the log may have statements in place of rows"),
    ("binlog_row_image", "FULL", "the log may leave columns out"),
    ("binlog_row_metadata", "FULL", "the log does not name the columns of its rows"),
];
/// The engines that store a table's rows in the server itself, and change them only by logged statements
/// on that table. FEDERATED, MERGE and BLACKHOLE, for example, do not.
const LOGGED_ENGINES: [&str; 9] =
    ["InnoDB", "Aria", "MyISAM", "MEMORY", "ARCHIVE", "CSV", "ROCKSDB", "TokuDB", "ndbcluster"];

impl MySqlSource {
    pub(super) fn grant(&self, right: &str, object: &str) -> String {
        let (user, host) = self.server.account.rsplit_once('@').unwrap_or_default();
        format!("GRANT {right} ON {object} TO {}@{}", identifier(user), identifier(host))
    }

    /// Gives a refusal for want of a right its own words. Any other error stays as it is.
    pub(super) fn explain_denial(
        &self,
        error: Error,
        message: &str,
        right: &str,
        object: &str,
    ) -> Error {
        match error.reason == PERMISSION_DENIED {
            true => Error::refused(PERMISSION_DENIED, message, self.grant(right, object)),
            false => error,
        }
    }

    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let mut findings = self.wrong_settings();
        if self.server.require_log().is_ok() {
            note(self.require_rights(&mut findings).await, &mut findings)?;
        }
        let wanted: Vec<_> = self.tables.iter().filter(|it| !it.config.hold).collect();
        let mut entries = Vec::new();
        for entry in self.entries(&wanted).await? {
            if let Some(entry) = note(entry, &mut findings)?
                && let Some(table) = note(entry.table(), &mut findings)?
            {
                self.review(&entry, &table, &mut findings).await?;
                entries.push(entry);
            }
        }
        let names: Vec<_> = entries.iter().map(|entry| &entry.wanted.name).collect();
        for (name, cascades) in names.iter().zip(self.find_cascades(&names).await?) {
            findings.extend(self.review_cascades(name, &cascades));
        }
        findings.extend(self.review_virtual_columns(&entries).await?);
        findings.extend(self.review_storage_ids(&entries).await?);
        Ok(findings)
    }

    fn wrong_settings(&self) -> Vec<Finding> {
        let server = &self.server;
        let mut findings: Vec<Finding> =
            server.require_log().err().into_iter().map(Into::into).collect();
        if server.version() < if server.is_mariadb() { [10, 11, 0] } else { [8, 0, 0] } {
            let message = format!("The source is version {}", server.get("version"));
            findings.push(Finding::error(
                "VersionTooOld",
                message,
                "Upgrade to MySQL 8 or MariaDB 10.11",
            ));
        }
        for (name, needed, otherwise) in SETTINGS {
            // A server that can only log rows may have no such setting.
            if ![needed, ""].contains(&server.get(name)) {
                let message = format!("{name} is {}, so {otherwise}", server.get(name));
                let fix = match server.is_mariadb() {
                    true => format!(
                        "SET GLOBAL {name} = {needed}, and set it in the server's configuration"
                    ),
                    false => format!("SET PERSIST {name} = {needed}"),
                };
                findings.push(Finding::error("WrongSetting", message, fix));
            }
        }
        if server.scheme == Scheme::File {
            findings.push(Finding::warning(
                "NoGtids",
                "gtid_mode is not ON, so the stream goes by file and position, and a failover takes a resync",
                "Set gtid_mode = ON before the first copy; later, that takes a resync too",
            ));
        }
        findings
    }

    /// Tries each, since roles and managed services hide what has been granted.
    async fn require_rights(&self, findings: &mut Vec<Finding>) -> Result<()> {
        let is_mariadb = self.server.is_mariadb();
        let mut needs = |tried: Result<()>, right: &str, purpose: &str| {
            let explain = |error| {
                self.explain_denial(error, &format!("The user may not {purpose}"), right, "*.*")
            };
            note(tried.map_err(explain), findings)
        };
        needs(self.read_one_event().await, "REPLICATION SLAVE", "read the binary log")?;
        if self.server.scheme == Scheme::File {
            let tried =
                self.pool.all::<u8>("SELECT 1 FROM information_schema.innodb_trx LIMIT 1").await;
            needs(
                tried.map(drop),
                "PROCESS",
                "see running transactions, which an anchor without GTIDs waits for",
            )?;
        }
        let right = if is_mariadb { "BINLOG MONITOR" } else { "REPLICATION CLIENT" };
        if needs(self.files().await.map(drop), right, "list the binary logs")?.is_some() {
            findings.extend(self.unlogged().await?);
        }
        Ok(())
    }

    async fn read_one_event(&self) -> Result<()> {
        // The right is checked before the name.
        let nowhere = Place::File(Coordinates::start_of("tidemark-preflight"));
        let start = self.files().await.map_or(nowhere, |files| Place::File(files.end().clone()));
        match async { Dump::open(self, &start, false).await?.next().await }.await {
            Err(error) if error.reason == LOG_REFUSED => Ok(()),
            // That is how both servers refuse to register a replica.
            Err(error) if error.reason == "LoginFailed" => {
                Err(Error { reason: PERMISSION_DENIED.to_owned(), ..error })
            }
            outcome => outcome.map(drop),
        }
    }

    /// Changes that the server makes and leaves out of its log.
    async fn unlogged(&self) -> Result<Vec<Finding>> {
        let (server, mut findings) = (&self.server, Vec::new());
        let is_new = !server.is_mariadb() && server.version() >= [8, 2, 0];
        let status: Row = self
            .pool
            .one(if is_new { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
            .await?;
        let cell = |row: &Row, name: &str| {
            row.get_opt::<String, _>(name).and_then(Result::ok).unwrap_or_default()
        };
        let (only, ignored) = (cell(&status, "Binlog_Do_DB"), cell(&status, "Binlog_Ignore_DB"));
        for name in self.tables.iter().map(|it| &it.name) {
            let lists = |databases: &str| databases.split(',').any(|it| it == name.database);
            if if only.is_empty() { lists(&ignored) } else { !lists(&only) } {
                let message = format!(
                    "The server leaves the database {} out of its binary log",
                    identifier(&name.database)
                );
                findings.push(Finding::error(
                    "DatabaseNotLogged",
                    message,
                    "Restart it without binlog_do_db and binlog_ignore_db",
                ));
            }
        }
        note(self.require_replicated_changes().await, &mut findings)?;
        Ok(findings)
    }

    async fn review(
        &self,
        entry: &Entry<'_>,
        table: &Table,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        let (name, config) = (&entry.wanted.name, &entry.wanted.config);
        // The catalog hides the columns that the user may not read, which would be left out in silence.
        let all = if config.include.is_empty() { "*, " } else { "" };
        let columns = list(table.columns().iter().map(|column| identifier(&column.name)));
        // An ALTER TABLE may be waiting for a frozen writer's read, which only a successor can end.
        let select = if self.server.is_mariadb() {
            "SET STATEMENT lock_wait_timeout = 1 FOR SELECT"
        } else {
            "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */"
        };
        let sql = format!("{select} {all}{columns} FROM {} LIMIT 0", name.sql());
        let read = match self.pool.all::<Row>(&sql).await {
            Err(error) if error.reason == LOCK_TIMEOUT => Ok(()),
            read => read.map(drop),
        };
        let message = format!(
            "The user may not read all of {name}; to stream only some columns, name them in `include`"
        );
        note(
            read.map_err(|error| self.explain_denial(error, &message, "SELECT", &name.sql())),
            findings,
        )?;
        let engine = &entry.engine;
        if !LOGGED_ENGINES.iter().any(|logged| logged.eq_ignore_ascii_case(engine)) {
            findings.push(Finding::error(
                "EngineUnsupported",
                format!("Table {name} uses storage engine {engine}, whose rows can differ from what the binlog has for that table"),
                format!("In spec.tables, replace {name} with the tables that store its rows"),
            ));
        } else if engine != "InnoDB" {
            findings.push(Finding::warning(
                "NotInnoDb",
                format!("Table {name} uses storage engine {engine}; snapshot reads take table locks that block writes"),
                format!("ALTER TABLE {} ENGINE = InnoDB {REBUILD_WARNING}", name.sql()),
            ));
        }
        Ok(())
    }

    fn review_cascades(&self, name: &TableName, cascades: &Cascades) -> Vec<Finding> {
        let mut findings = Vec::new();
        for table in &cascades.unreadable {
            // On the table itself, SELECT would also reveal the columns that the user's grants leave out.
            let (privilege, message) = if table == name {
                (
                    "SHOW VIEW",
                    format!(
                        "The user has privileges on only some columns of {name}, so it cannot read the table's foreign keys, whose cascades the binlog omits. SHOW VIEW reveals the definition and no rows"
                    ),
                )
            } else {
                (
                    "SELECT",
                    format!(
                        "The user lacks the SELECT privilege on {table}, whose changes cascade into {name}. The binlog omits cascades, so the foreign keys of {table} must be readable. SHOW VIEW also suffices, and reveals no rows"
                    ),
                )
            };
            findings.push(Finding::error(
                PERMISSION_DENIED,
                message,
                self.grant(privilege, &table.sql()),
            ));
        }
        let parents: BTreeSet<_> = cascades.known.iter().map(|cascade| &cascade.parent).collect();
        if !parents.is_empty() {
            findings.push(Finding::warning(
                CASCADE_NOT_LOGGED,
                format!("Foreign keys carry changes of {} on to {name}, which the log leaves out. Each such change makes the stream compare {name}, and stop for a resync if it differs", list(parents)),
                "Make the keys RESTRICT and change the rows in the application, or use MySQL 9.6 or later, which logs them",
            ));
        }
        findings
    }

    async fn review_virtual_columns(&self, entries: &[Entry<'_>]) -> Result<Vec<Finding>> {
        let names: Vec<_> = entries.iter().map(|entry| &entry.wanted.name).collect();
        let columns = "column_name, generation_expression";
        let filter = "AND extra LIKE '%VIRTUAL GENERATED%' ORDER BY ordinal_position";
        let mut expressions = self
            .catalog::<(String, String, Name, Name)>(&names, "columns", columns, filter)
            .await?;
        if !self.server.is_mariadb() {
            // MySQL shows an expression escaped as the contents of a string.
            for (_, expression, ..) in expressions.values_mut().flatten() {
                if let Some(unescaped) = unquote(&format!("'{expression}'")) {
                    *expression = unescaped;
                }
            }
        }
        let mut findings = Vec::new();
        for entry in entries {
            let name = &entry.wanted.name;
            let own = expressions.get(name).into_iter().flatten().map(|row| (&*row.0, &*row.1));
            for (column, cause) in find_session_dependencies(&entry.columns, own) {
                if entry.wanted.is_streamed(&column.to_owned()) {
                    findings.push(Finding::error(
                        "ColumnNotDeterministic",
                        format!("The virtual column {column} of {name} depends on {cause}, so a read can return another value than the binlog has"),
                        format!("Add {column} to the table's `exclude`, or remove it from its `include`"),
                    ));
                }
            }
        }
        Ok(findings)
    }

    async fn review_storage_ids(&self, entries: &[Entry<'_>]) -> Result<Option<Finding>> {
        let in_innodb = entries.iter().filter(|entry| entry.engine == "InnoDB");
        let names: Vec<_> = in_innodb.map(|entry| &entry.wanted.name).collect();
        let ids = self.read_storage_ids(&names).await?;
        let unidentified = names.iter().zip(ids).find(|(_, ids)| ids.is_empty());
        Ok(unidentified.map(|(name, _)| {
            Finding::warning(
                "TableIdUnreadable",
                format!("The user may not read InnoDB's table ids, so a TRUNCATE of a table such as {name} with sql_log_bin = 0 is not detected. PROCESS reveals them, and also other sessions' statements"),
                self.grant("PROCESS", "*.*"),
            )
        }))
    }
}

/// A refusal is a finding. What time may cure is still an error.
fn note<T>(outcome: Result<T>, findings: &mut Vec<Finding>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.class == Class::Refused => {
            findings.push(error.into());
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
