//! Looks ahead in the binlog for what the reader would meet too late, or not at all: the DDL that
//! renamed a column, and periods in which the server may not have logged its writes.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::MySqlSource;
use super::cascade::CASCADE_NOT_LOGGED;
use super::charset::Charsets;
use super::client::{LOG_REFUSED, NO_SUCH_EVENT};
use super::history::Files;
use super::log::{Dump, Statement, Walk, is_startup_event};
use super::markers::{CASCADES, CREATION_TIME};
use super::place::{Coordinates, Place, file_number};
use super::renames::{ColumnHistory, LoggedChange};
use super::sql::{TableName, quoted};
use super::types::CatalogColumn;
use super::witness::Witness;
use crate::error::{Class, Result};
use crate::model::{Position, Shape, Table};
use crate::source::Backlog;
use crate::state::Loss;

/// The size of the event that ends a file at a clean shutdown, with a checksum and without.
const STOP_EVENT_SIZES: [u64; 2] = [23, 19];

/// By the end of its event in the server's files, and its index within the statement.
type ChangeLog = BTreeMap<(u128, usize), LoggedChange>;

/// A chain of renames can end with the names that it began with, and then only the creation time changes.
fn was_altered(backlog: &Backlog<'_>) -> bool {
    let stored = &backlog.stored_shape.lineage;
    let found = &backlog.table.shape.lineage;
    stored.labels != found.labels || stored.list_changed_markers(found).contains(&CREATION_TIME)
}

fn has_column_missing_from(shape: &Shape, other: &Shape) -> bool {
    shape.columns.iter().any(|column| other.columns.iter().all(|own| own.name != column.name))
}

fn trace_columns(backlog: &Backlog<'_>, log: &ChangeLog) -> ColumnHistory {
    let name = TableName::new(&backlog.table.schema, &backlog.table.bare_name, false);
    ColumnHistory::trace(&name, backlog.position.order, &Vec::from_iter(log.values()))
}

/// Whether a column may have been renamed in a shadow table, by a statement that `log` lacks.
fn needs_older_statements(backlog: &Backlog<'_>, log: &ChangeLog) -> bool {
    has_column_missing_from(backlog.stored_shape, &backlog.table.shape)
        && has_column_missing_from(&backlog.table.shape, backlog.stored_shape)
        && trace_columns(backlog, log).needs_older_statements
}

impl MySqlSource {
    /// Gives each column the former names and the initial value that the DDL in its backlog shows.
    pub(super) async fn apply_column_histories(&self, backlogs: &mut [Backlog<'_>]) -> Result<()> {
        let mut altered: Vec<_> = backlogs.iter_mut().filter(|table| was_altered(table)).collect();
        let positions = altered.iter().map(|backlog| backlog.position);
        let Some(from) = positions.min_by_key(|position| position.order) else { return Ok(()) };
        let files = self.files().await?;
        let mut log = self.read_table_changes_since(from, &files).await?;
        // gh-ost and pt-online-schema-change alter their shadow table long before they swap it in.
        let first_change = log.keys().next().map_or(0, |key| key.0);
        for file in files.0.iter().rev() {
            let start = Coordinates::start_of(&file.file);
            if start.order() > first_change {
                continue;
            }
            if !altered.iter().any(|backlog| needs_older_statements(backlog, &log)) {
                break;
            }
            let start = Place::File(start);
            for (key, older) in self.read_table_changes(&start, start.clone(), file).await? {
                log.entry(key).or_insert(LoggedChange { order: None, ..older });
            }
        }
        for backlog in &mut altered {
            let history = trace_columns(backlog, &log);
            let stored = backlog.stored_shape.columns.iter().map(|column| &column.name);
            let stored_names = Vec::from_iter(stored);
            for column in Arc::make_mut(backlog.table).shape.columns.iter_mut() {
                column.former_names = history.list_former_names(&column.name, &stored_names);
            }
            self.restore_initial_values(Arc::make_mut(backlog.table), &history).await?;
            Arc::make_mut(backlog.table).shape.columns.reintern();
        }
        Ok(())
    }

    /// Django, for example, adds a column with a default and drops that default at once.
    async fn restore_initial_values(
        &self,
        table: &mut Table,
        history: &ColumnHistory,
    ) -> Result<()> {
        if table
            .columns()
            .iter()
            .all(|column| history.get_superseded_default(&column.name).is_none())
        {
            return Ok(());
        }
        let Some(entry) = self.entry_of(table).await? else { return Ok(()) };
        for column in table.shape.columns.iter_mut() {
            if let Some(initial) = history.get_superseded_default(&column.name)
                && let Some(current) = entry.column(&column.name)
            {
                let original = CatalogColumn {
                    default: initial.default.clone(),
                    is_nullable: initial.is_nullable,
                    ..current.clone()
                };
                let fill = original.fill(column.kind);
                // A column that takes no NULL keeps a value, which later changes overwrite.
                if fill.is_some() || column.nullable {
                    column.fill = fill;
                }
            }
        }
        Ok(())
    }

    /// If `from` has been purged, as it may be before a resync, reads what the server still has.
    async fn read_table_changes_since(&self, from: &Position, files: &Files) -> Result<ChangeLog> {
        let place = self.place_of(from)?;
        let floor = self.before_file(&files.oldest().file).await?;
        if place.covers(&floor) {
            return self.read_table_changes(&place, place.clone(), files.end()).await;
        }
        let start = Place::File(Coordinates::start_of(&files.oldest().file));
        self.read_table_changes(&start, floor, files.end()).await
    }

    /// `before` is what precedes `start`. A log that cannot be read to `end` yields its readable part:
    /// the stream's reader reports the cause, and a resync must get past it.
    async fn read_table_changes(
        &self,
        start: &Place,
        before: Place,
        end: &Coordinates,
    ) -> Result<ChangeLog> {
        let mut log = ChangeLog::new();
        let mut charsets = Charsets::default();
        let outcome: Result<()> = async {
            let mut walk = Walk::new(Dump::open(self, start, false).await?, before);
            while !walk.has_passed(end)
                && let Some((event, _)) = walk.next().await?
            {
                if let Some(statement) = Statement::parse(self, &mut charsets, &event).await? {
                    for (index, change) in statement.list_table_changes().into_iter().enumerate() {
                        let logged = LoggedChange { order: Some(walk.commit_order()), change };
                        log.insert((walk.dump.at.order(), index), logged);
                    }
                }
            }
            Ok(())
        }
        .await;
        match outcome {
            Err(error) if error.class == Class::Transient && error.reason != LOG_REFUSED => {
                Err(error)
            }
            _ => Ok(log),
        }
    }

    pub(super) async fn list_unverified_tables(
        &self,
        backlogs: &[Backlog<'_>],
    ) -> Result<Vec<(String, Loss)>> {
        let mut unverified = Vec::new();
        if backlogs.is_empty() {
            return Ok(unverified);
        }
        let files = self.files().await?;
        let mut causes = HashMap::new();
        for Backlog { table, stored_shape, position } in backlogs {
            let key = (&position.text, &position.witness);
            let found = match causes.entry(key) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    *entry.insert(self.find_unlogged_period(position, &files).await?)
                }
            };
            let changed_markers = stored_shape.lineage.list_changed_markers(&table.shape.lineage);
            let changed_cascade = (changed_markers == [CASCADES]).then_some((
                CASCADE_NOT_LOGGED,
                "a change of the foreign keys that cascade into the table",
            ));
            if let Some((reason, cause)) = found.or(changed_cascade) {
                let name = &table.name;
                let message = format!(
                    "After {cause}, the source's binlog does not explain the target of {name}"
                );
                unverified.push((name.clone(), Loss::new(reason, message)));
            }
        }
        Ok(unverified)
    }

    /// The reason and the cause, if the binlog after `position` may lack committed changes.
    async fn find_unlogged_period(
        &self,
        position: &Position,
        files: &Files,
    ) -> Result<Option<(&'static str, &'static str)>> {
        let witness = Witness::of(position);
        let (base_name, number) = file_number(&witness.file);
        let (own_base_name, oldest_number) = file_number(&files.oldest().file);
        let is_own = witness.server == self.pool.server() && base_name == own_base_name;
        if !is_own || number < oldest_number {
            let floor = self.before_file(&files.oldest().file).await?;
            let cause =
                "a purge, reset or failover that left no event from before the committed offset";
            if floor.covers(&self.place_of(position)?) {
                return Ok(Some(("BinlogReset", cause)));
            }
        }
        if !is_own {
            return Ok(None);
        }
        let mut has_restarted = false;
        for (index, file) in files.0.iter().enumerate() {
            if file_number(&file.file).1 <= number || !self.is_startup_file(&file.file).await? {
                continue;
            }
            // Preflight has seen the settings before the first restart and after the last one.
            if has_restarted {
                let cause = "several restarts, between which binlog_do_db or binlog_ignore_db may have been set";
                return Ok(Some(("WritesNotLogged", cause)));
            }
            has_restarted = true;
            if !self.server.has_durable_commits()
                && let Some(previous) = files.0[..index].last()
                && !self.has_stop_event(previous).await?
            {
                let cause =
                    "a crash with sync_binlog or innodb_flush_log_at_trx_commit other than 1";
                return Ok(Some(("WritesNotLogged", cause)));
            }
        }
        Ok(None)
    }

    /// Whether the server created `file` when it started, and not by a rotation.
    async fn is_startup_file(&self, file: &str) -> Result<bool> {
        let mut dump = Dump::open(self, &Place::File(Coordinates::start_of(file)), false).await?;
        while let Some(event) = dump.next().await? {
            if let Some(is_startup) = is_startup_event(&event) {
                return Ok(is_startup);
            }
        }
        Ok(false)
    }

    async fn has_stop_event(&self, file_end: &Coordinates) -> Result<bool> {
        for size in STOP_EVENT_SIZES {
            let offset = file_end.offset.saturating_sub(size);
            let file = quoted(&file_end.file);
            let sql = format!("SHOW BINLOG EVENTS IN {file} FROM {offset} LIMIT 1");
            let rows: Vec<mysql_async::Row> = match self.pool.all(&sql).await {
                Err(error) if error.reason == NO_SUCH_EVENT => continue,
                rows => rows?,
            };
            let event_type =
                rows.first().and_then(|row| row.get_opt::<String, _>("Event_type")?.ok());
            if event_type.as_deref() == Some("Stop") {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
