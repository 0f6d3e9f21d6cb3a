//! Every missing setting and right, each with the statement that supplies it.
//!
//! Tidemark changes nothing on SQL Server: switching capture on takes an owner's rights and a table lock.

use std::time::Duration;

use serde::Deserialize;
use tiberius::Query;

use super::catalog::{Entry, Mark, Wanted};
use super::history::DEFAULT_CDC_RETENTION;
use super::types::{CatalogColumn, identifier, string};
use super::{SqlServerSource, list};
use crate::config::SqlServerMode as Mode;
use crate::error::{Error, Result};
use crate::model::Finding;

impl SqlServerSource {
    pub(super) fn grant(&self, right: &str) -> String {
        format!("GRANT {right} TO {}", identifier(&self.pool.database.user_name))
    }

    fn denied(&self, what: &str, right: &str) -> Error {
        Error::refused("PermissionDenied", format!("The login cannot {what}"), self.grant(right))
    }

    pub(super) fn switched_off(&self) -> Error {
        let name = &self.pool.database.name;
        let (feature, fix) = match self.mode() {
            Mode::ChangeTracking => (
                "Change Tracking",
                format!(
                    "ALTER DATABASE {} SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 3 DAYS, AUTO_CLEANUP = ON)",
                    identifier(name)
                ),
            ),
            Mode::Cdc => ("CDC", "EXEC sys.sp_cdc_enable_db".to_owned()),
        };
        Error::refused("CaptureOff", format!("{feature} is off in the database {name}"), fix)
    }

    /// What keeps even the head of the log from being known.
    fn obstacles(&self) -> Vec<Error> {
        let (database, mut found) = (&self.pool.database, Vec::new());
        if database.family_guid.is_none() || database.recovery_fork_guid.is_none() {
            found.push(Error::refused(
                "PermissionDenied",
                "The login cannot read sys.database_recovery_status, which shows a restore",
                "In master, GRANT VIEW ANY DATABASE to the login",
            ));
        }
        let is_cdc = self.mode() == Mode::Cdc;
        if !(if is_cdc { database.is_cdc_enabled } else { database.retention_period.is_some() }) {
            found.push(self.switched_off());
        }
        if is_cdc && database.reads_cdc != Some(1) && database.is_owner != Some(1) {
            found.push(self.denied("read the change tables", "SELECT ON SCHEMA::cdc"));
        }
        if is_cdc && database.sees_state != Some(1) {
            found.push(self.denied("see whether the capture job runs", "VIEW DATABASE STATE"));
        }
        found
    }

    pub(super) fn require_readable(&self) -> Result<()> {
        self.obstacles().into_iter().next().map_or(Ok(()), Err)
    }

    pub(super) fn no_floor(&self, wanted: &Wanted, mark: &Mark) -> Error {
        let Wanted { name, schema, bare_name, config } = wanted;
        let enable = format!(
            "EXEC sys.sp_cdc_enable_table @source_schema = {}, @source_name = {}, @role_name = NULL",
            string(schema),
            string(bare_name)
        );
        let (message, fix) = match (self.mode(), &config.capture_instance) {
            (Mode::ChangeTracking, _) if mark.begin_version.is_some() => {
                let right = format!("VIEW CHANGE TRACKING ON {}", wanted.sql());
                return self.denied(&format!("read the changes of {name}"), &right);
            }
            (Mode::ChangeTracking, _) => (
                format!("Change Tracking is off for {name}"),
                format!("ALTER TABLE {} ENABLE CHANGE_TRACKING", wanted.sql()),
            ),
            (Mode::Cdc, None) => {
                (format!("{name} has no capture instance that has started"), enable)
            }
            (Mode::Cdc, Some(instance)) => (
                format!("{name} has no capture instance {instance} that has started"),
                format!(
                    "Correct `captureInstance`, or {enable}, @capture_instance = {}",
                    string(instance)
                ),
            ),
        };
        Error::refused("CaptureOff", message, fix)
    }

    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let (database, obstacles) = (&self.pool.database, self.obstacles());
        let is_readable = obstacles.is_empty();
        let mut findings: Vec<Finding> = obstacles.into_iter().map(Finding::from).collect();
        if !database.allows_snapshots() {
            findings.push(Finding::error(
                "SnapshotsOff",
                format!("The database {} does not allow snapshot isolation", database.name),
                format!(
                    "ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON",
                    identifier(&database.name)
                ),
            ));
        }
        let filtered = self.filtered_tables().await?;
        for (entry, wanted) in self.entries(&self.wanted()).await?.into_iter().zip(self.wanted()) {
            match entry {
                _ if wanted.config.hold => {}
                Ok(entry) => {
                    self.check_table(&entry, &mut findings);
                    if filtered.contains(&entry.mark.object_id) {
                        findings.push(Finding::warning(
                            "RowsFiltered",
                            format!("{} has row-level security. A row that the login cannot see counts as absent, also in a comparison", wanted.name),
                            format!("Make its filter predicate pass every row for {}", identifier(&database.user_name)),
                        ));
                    }
                }
                Err(error) => findings.push(error.into()),
            }
        }
        if self.mode() == Mode::Cdc && is_readable {
            if let Some(stall) = self.capture_progress().await?.stall(Duration::ZERO) {
                findings.push(Finding::warning(&stall.reason, stall.message, stall.remedy));
            }
            if self.settings.cdc_retention.is_none() && database.is_owner != Some(1) {
                let assumed = humantime::format_duration(DEFAULT_CDC_RETENTION);
                findings.push(Finding::warning(
                    "RetentionAssumed",
                    format!("Only db_owner can read the cleanup job's retention, so the forecast assumes {assumed}"),
                    "Set spec.source.sqlserver.cdcRetention to what EXEC sys.sp_cdc_help_jobs shows",
                ));
            }
        }
        Ok(findings)
    }

    async fn filtered_tables(&self) -> Result<Vec<i32>> {
        #[derive(Deserialize)]
        struct Filter {
            target_object_id: i32,
        }
        let sql = "SELECT f.target_object_id FROM sys.security_predicates AS f
            JOIN sys.security_policies AS p ON p.object_id = f.object_id
            WHERE f.predicate_type = 0 AND p.is_enabled = 1";
        let filters: Vec<Filter> = self.pool.all(Query::new(sql)).await?;
        Ok(filters.iter().map(|filter| filter.target_object_id).collect())
    }

    /// Columns that the server would answer for with something other than their values, and no error.
    pub(super) fn distortions(&self, entry: &Entry<'_>) -> Vec<Error> {
        let (name, mut found) = (&entry.wanted.name, Vec::new());
        let mut refuse = |reason, is_hit: &dyn Fn(&CatalogColumn) -> bool, cause, way: &str| {
            let hit = entry.chosen().filter(|it| entry.is_logged(it) && is_hit(it));
            let hit = list(hit.map(|it| &it.name));
            if !hit.is_empty() {
                let message = format!("These columns of {name} {cause}: {hit}");
                found.push(Error::refused(reason, message, format!("Exclude them, or {way}")));
            }
        };
        refuse(
            "ColumnMasked",
            &|it| it.is_masked && entry.mark.unmasks != Some(1),
            "are masked, and the login would copy the masks",
            &self.grant("UNMASK"),
        );
        refuse(
            "ColumnEncrypted",
            &|it| it.encryption_type.is_some(),
            "are Always Encrypted, which Tidemark cannot read",
            "decrypt them",
        );
        let is_foreign = |page| Some(page) != self.pool.database.code_page;
        refuse(
            "ColumnCodePage",
            &|it| self.mode() == Mode::Cdc && it.code_page().is_some_and(is_foreign),
            "have another code page than the database, and CDC may garble their text",
            "make them nvarchar, or use mode ChangeTracking",
        );
        refuse(
            "ColumnInColumnSet",
            &|column| entry.column_set_members.contains(&column.column_id),
            "can be written through a column set, which CDC does not capture",
            "use mode ChangeTracking",
        );
        found
    }

    fn check_table(&self, entry: &Entry<'_>, findings: &mut Vec<Finding>) {
        let (wanted, name, database) = (entry.wanted, &entry.wanted.name, &self.pool.database);
        let are_instances_hidden =
            self.mode() == Mode::Cdc && database.is_cdc_enabled && !self.sees_instances();
        if self.floor(&entry.mark).is_none() && !are_instances_hidden {
            findings.push(self.no_floor(wanted, &entry.mark).into());
        }
        findings.extend(entry.table().err().map(Finding::from));
        if entry.chosen().any(|column| column.is_readable != 1) {
            let right = format!("SELECT ON {}", wanted.sql());
            findings.push(self.denied(&format!("read every column of {name}"), &right).into());
        }
        findings.extend(self.distortions(entry).into_iter().map(Finding::from));
        let unlogged = list(entry.chosen().filter(|it| !entry.is_logged(it)).map(|it| &it.name));
        if !unlogged.is_empty() {
            findings.push(Finding::warning(
                "ColumnNotCaptured",
                format!("These columns of {name} are computed or not in its capture instance, and are left out: {unlogged}"),
                "Exclude them, or add a second capture instance that has them",
            ));
        }
    }
}
