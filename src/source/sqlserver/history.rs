//! How far back each table's changes go, where they end, and whether they are still the same history.
//!
//! A position is the last version or LSN that has been applied. Its order is that plus one, so that a
//! change's order is its own version or commit LSN.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tiberius::Query;

use super::SqlServerSource;
use super::catalog::{Mark, Wanted};
use super::client::{Client, Isolation};
use super::lsn::Lsn;
use crate::config::SqlServerMode as Mode;
use crate::error::Result;
use crate::model::Position;
use crate::retention::{Floor, Head, History, Limits, TableHistory};
use crate::state::Loss;

/// What the cleanup job keeps unless it is told otherwise.
pub const DEFAULT_CDC_RETENTION: Duration = Duration::from_hours(72);

impl SqlServerSource {
    /// The position just after this version or LSN.
    pub(super) fn after(&self, last: u128) -> Position {
        let text = match self.mode() {
            Mode::ChangeTracking => last.to_string(),
            Mode::Cdc => Lsn(last).to_string(),
        };
        let branch = self.pool.database.recovery_fork_guid.clone().unwrap_or_default();
        Position { order: last + 1, text, branch, ..Position::default() }
    }

    /// None: unknown.
    pub(super) fn floor(&self, mark: &Mark) -> Option<Position> {
        match self.mode() {
            // The oldest version that may be the last one applied.
            Mode::ChangeTracking => {
                mark.min_valid_version.map(|version| self.after(version.into()))
            }
            // The oldest LSN that can still be read.
            Mode::Cdc => {
                let Lsn(first) = mark.instances.iter().map(|it| it.start_lsn).min()?;
                Some(Position { order: first, ..self.after(first) })
            }
        }
    }

    pub(super) fn identity(&self) -> String {
        let family = self.pool.database.family_guid.as_deref().unwrap_or_default();
        format!("{:?}/{family}", self.mode())
    }

    pub(super) async fn retained(&self) -> Result<History> {
        self.require_readable()?;
        let (wanted, mut client) = (self.wanted(), self.pool.take(Isolation::Catalog).await?);
        let marks = self.marks(&mut client, &wanted).await?;
        self.pool.give_back(client);
        let (mut floors, mut tables) = (BTreeMap::new(), Vec::new());
        for (wanted, mark) in wanted.into_iter().zip(marks) {
            if !wanted.config.hold {
                floors.extend(self.known_floor(wanted, mark.as_ref())?);
            }
            let lineage = mark.map(|mark| mark.lineage(self.mode()));
            tables.push(TableHistory { name: wanted.name.clone(), lineage });
        }
        Ok(History {
            identity: self.identity(),
            keeper: self.pool.database.name.clone(),
            floor: Floor::ByTable(floors),
            tables,
            limits: self.limits().await?,
        })
    }

    /// None: the table is proved to be gone.
    fn known_floor(
        &self,
        wanted: &Wanted,
        mark: Option<&Mark>,
    ) -> Result<Option<(String, Position)>> {
        match mark {
            None if self.pool.database.sees_every_table == Some(1) => Ok(None),
            None => Err(self.not_found(wanted)),
            Some(mark) => match self.floor(mark) {
                Some(floor) => Ok(Some((wanted.name.clone(), floor))),
                None => Err(self.no_floor(wanted, mark)),
            },
        }
    }

    async fn limits(&self) -> Result<Limits> {
        let database = &self.pool.database;
        let (period, origin, stalled) = match self.mode() {
            Mode::ChangeTracking => {
                let minutes = match database.retention_period_units {
                    Some(1) => 1,
                    Some(2) => 60,
                    _ => 24 * 60,
                };
                let period =
                    database.retention_period.filter(|_| database.is_auto_cleanup_on == Some(true));
                (period.map(|it| Duration::from_mins(it * minutes)), "CHANGE_RETENTION", None)
            }
            Mode::Cdc => {
                let (period, origin) = self.cdc_retention().await;
                let progress = self.capture_progress().await?;
                (period, origin, progress.stall(Duration::ZERO).or_else(|| progress.trailing()))
            }
        };
        let settings = match period {
            Some(period) => format!("{origin} = {}", humantime::format_duration(period)),
            None => "no automatic cleanup".to_owned(),
        };
        let time_fix = match self.mode() {
            Mode::ChangeTracking => "CHANGE_RETENTION = {} MINUTES",
            Mode::Cdc => "@retention = {} with sys.sp_cdc_change_job for the cleanup job",
        };
        Ok(Limits { period, settings, stalled, time_fix, ..Limits::default() })
    }

    /// Only an owner of the database may ask the cleanup job. After a failover the server may have no
    /// table of jobs to answer from, which must not hide that capture has stalled.
    async fn cdc_retention(&self) -> (Option<Duration>, &'static str) {
        #[derive(Deserialize)]
        struct Job {
            job_type: String,
            retention: Option<u64>,
        }
        if let Some(period) = self.settings.cdc_retention {
            return (Some(period), "spec.source.sqlserver.cdcRetention");
        }
        let assumed = (Some(DEFAULT_CDC_RETENTION), "the cleanup job's retention, assumed");
        if self.pool.database.is_owner != Some(1) {
            return assumed;
        }
        let Ok(jobs) = self.pool.all::<Job>(Query::new("EXEC sys.sp_cdc_help_jobs")).await else {
            return assumed;
        };
        let minutes = jobs.iter().find(|job| job.job_type == "cleanup").and_then(|it| it.retention);
        (minutes.map(Duration::from_mins), "the cleanup job's retention")
    }

    /// Inside a snapshot, the last version that the snapshot sees.
    pub(super) async fn current_version(&self, client: &mut Client) -> Result<Position> {
        #[derive(Deserialize)]
        struct Current {
            version: Option<u64>,
        }
        let query = Query::new("SELECT CHANGE_TRACKING_CURRENT_VERSION() AS version");
        let version = client.one::<Current>(query).await?.version;
        version.map(|version| self.after(version.into())).ok_or_else(|| self.switched_off())
    }

    pub(super) async fn end(&self) -> Result<Position> {
        self.require_readable()?;
        if self.mode() == Mode::Cdc {
            let progress = self.capture_progress().await?;
            return Ok(self.build_position_after(progress.head()?, progress.tran_end_time));
        }
        let mut client = self.pool.take(Isolation::Catalog).await?;
        let position = self.current_version(&mut client).await?;
        self.pool.give_back(client);
        Ok(position)
    }

    pub(super) async fn head_since(&self, since: Option<&Position>) -> Result<Head> {
        let position = self.end().await?;
        let mut forked = since.filter(|since| since.branch != position.branch).map(|since| {
            let message = format!(
                "The source was restored, or lost commits in a failover: the committed offset {} is on the recovery fork {}, and the database on {}",
                since.text, since.branch, position.branch
            );
            Loss::new("DatabaseRestored", message)
        });
        if let Some(since) = since.filter(|_| forked.is_none()) {
            forked = self.find_rollback(since, &position).await?;
        }
        Ok(Head { position, bytes_written: None, forked })
    }
}
