//! Creates and alters a target. Each step first looks whether it is needed, so a crash may repeat it.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use super::ClickHouseSink;
use super::codec::{Calendar, Wire};
use super::ddl::needs_qualifier;
use super::encode::{RefusedValues, values_refused};
use super::errors::garbled;
use super::http::identifier;
use super::target::{
    LOG, Member, OP_TYPE, STATE, Target, TargetName, base_type, build_view_statement,
    get_target_name, key_list, list, quote_column, widens,
};
use crate::error::Result;
use crate::model::{Alteration, Column, Table};
use crate::sink::require_may_create;
use crate::tasks::few_at_once;

/// A DateTime ends in 2106, and an expiry past that wraps around to one that is over.
pub const LONGEST_RETENTION: Duration = Duration::from_hours(3650 * 24);
const EXPIRY: &str = "TTL _written_at + toIntervalSecond(";

impl ClickHouseSink {
    /// Makes the logs and states that are absent, and returns the targets as they then are.
    pub(super) async fn create_tables(
        &self,
        targets: &[Target],
        tables: &[&Table],
    ) -> Result<Vec<Target>> {
        let mut absent = Vec::new();
        for (target, table) in targets.iter().zip(tables) {
            if target.is_foreign() {
                return Err(target.misfits(table, false).remove(0));
            }
            let members = [LOG, STATE].into_iter().filter(|&it| target.members[it].is_none());
            absent.extend(members.map(|member| (&target.name, member, *table)));
        }
        for database in BTreeSet::from_iter(absent.iter().map(|(name, ..)| &name.database)) {
            self.http.create_database(database).await?;
        }
        few_at_once(absent.iter().map(|&(name, member, table)| self.create(name, member, table)))
            .await?;
        let names = Vec::from_iter(targets.iter().map(|target| target.name.clone()));
        Target::find_all(&self.http, &names).await
    }

    pub(super) async fn shape(
        &self,
        mut target: Target,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Target> {
        let (http, name) = (&self.http, target.name.clone());
        if target.is_foreign() {
            return Err(target.misfits(table, false).remove(0));
        }
        if !target.has_tables() {
            require_may_create(table, alterations)?;
            target = self.create_tables(&[target], &[table]).await?.remove(0);
        }
        name.require_same_key(target.members[STATE].as_ref().ok_or_else(garbled)?, table)?;
        let alterations = add_replacements(&target, table, alterations);
        require_valid_defaults(&target, table, &alterations, &self.calendar)?;
        for member in [LOG, STATE] {
            let found = target.members[member].as_ref().ok_or_else(garbled)?;
            http.require_replicated_alike(&name.sql(member), &found.engine)?;
            if let Some(clause) = self.expiry_clause(found).filter(|_| member == LOG) {
                http.alter(&format!("ALTER TABLE {} {clause}", name.sql(LOG))).await?;
                target = Target::find(http, name.clone()).await?;
            }
            for alteration in &alterations {
                let clauses = clauses(&target, member, table, alteration, &self.calendar)?;
                for clause in &clauses {
                    if let Some(column) = clause.renamed_column.as_ref().filter(|_| member == STATE)
                    {
                        self.remove_from_view(&target, column).await?;
                    }
                    http.alter(&format!(
                        "ALTER TABLE {} {} SETTINGS mutations_sync = 2, alter_sync = 2",
                        name.sql(member),
                        clause.sql
                    ))
                    .await?;
                }
                if !clauses.is_empty() {
                    target = Target::find(http, name.clone()).await?;
                }
            }
        }
        let mut misfits = target.misfits(table, false).into_iter();
        if let Some(mut error) = misfits.next() {
            for misfit in misfits {
                error.message += &format!(". {}", misfit.message);
                error.remedy += &format!(" {}", misfit.remedy);
            }
            return Err(error);
        }
        let [view, _, Some(state)] = &mut target.members else { return Err(garbled()) };
        if std::mem::take(&mut state.is_empty) {
            if !alterations.contains(&Alteration::Create) {
                // After a truncation and a restart, the placeholder would get the old first block
                // number. This keeps the fingerprint changed until the table has been compared.
                let comment = format!("Found empty at {}", jiff::Timestamp::now());
                let table = name.sql(STATE);
                http.alter(&format!("ALTER TABLE {table} COMMENT COLUMN _deleted '{comment}'"))
                    .await?;
            }
            self.insert_placeholder(&name).await?;
        }
        let is_current = |view: &Member| {
            view.columns.len() == table.columns().len()
                && table
                    .columns()
                    .iter()
                    .all(|column| view.get_column(&column.name) == state.get_column(&column.name))
        };
        // A view of an earlier release lacks qualifiers, and its columns do not show that.
        let has_keyword = table.columns().iter().any(|column| needs_qualifier(&column.name));
        if has_keyword || !view.as_ref().is_some_and(is_current) {
            let names =
                table.columns().iter().map(|column| get_target_name(&column.name).into_owned());
            let shown = Vec::from_iter(names);
            let mut statement = build_view_statement(&name, &http.on_cluster(), &shown);
            if view.is_none() && http.cluster.is_none() {
                // Replacing takes the privilege DROP TABLE on recent servers, even with no view there.
                statement = statement.replacen("OR REPLACE VIEW", "VIEW IF NOT EXISTS", 1);
            }
            http.alter(&statement).await?;
            *view = Some(state.view_of(|name| shown.iter().any(|column| column == name)));
        }
        Ok(target)
    }

    /// Keeps the view valid if the process ends between renaming `column` and replacing the view.
    async fn remove_from_view(&self, target: &Target, column: &str) -> Result<()> {
        let [Some(view), _, Some(state)] = &target.members else { return Ok(()) };
        if view.column(column).is_none() {
            return Ok(());
        }
        let names = state.columns.iter().map(|(name, ..)| name.clone());
        let columns: Vec<_> =
            names.filter(|name| name != column && view.column(name).is_some()).collect();
        self.http
            .alter(&build_view_statement(&target.name, &self.http.on_cluster(), &columns))
            .await
    }

    /// Gives an empty state a first part, for its fingerprint. The row is a delete of version 0, so
    /// the view does not show it and any change of its key replaces it.
    async fn insert_placeholder(&self, name: &TargetName) -> Result<()> {
        let clause = "(_op, _version, _deleted) SELECT 'delete', 0, 1 FROM input('one UInt8') FORMAT RowBinary";
        let query_id = format!("{}-{:x}", self.lane(0), fastrand::u64(..));
        let body = vec![Bytes::from_static(&[1])];
        // If a constraint refuses the row, the first insert costs one comparison instead.
        self.http.insert(&query_id, &name.sql(STATE), clause, None, &body).await.map(drop)
    }

    async fn create(&self, name: &TargetName, member: usize, table: &Table) -> Result<()> {
        let define = |column: &Column| {
            let type_name = Wire::new(column.kind, column.nullable).type_name();
            format!("{} {type_name}", quote_column(&column.name))
        };
        let mut columns = list(table.columns().iter().map(define));
        columns += &format!(", _op {OP_TYPE}, _version UInt128, _deleted UInt8");
        let engine = if member == LOG {
            columns += ", _written_at DateTime MATERIALIZED now()";
            "MergeTree ORDER BY _version".to_owned()
        } else {
            format!("ReplacingMergeTree(_version, _deleted) ORDER BY ({})", key_list(table))
        };
        // A replicated table has a deduplication window by default.
        let needs_window = member == LOG && self.http.cluster.is_none();
        let settings =
            if needs_window { ", non_replicated_deduplication_window = 100" } else { "" };
        self.http.create_table(&name.sql(member), &columns, &engine, settings).await
    }

    /// With no `logRetention`, an expiry that the table's owner wrote stays.
    fn expiry_clause(&self, log: &Member) -> Option<String> {
        match self.log_retention.map(|period| format!("{EXPIRY}{})", period.as_secs())) {
            Some(wanted) => (!log.engine.contains(&wanted)).then(|| format!("MODIFY {wanted}")),
            None => log.engine.contains(EXPIRY).then(|| "REMOVE TTL".to_owned()),
        }
    }
}

/// A new target and one in a resync get every row from the source. A column that is missing there
/// or has another type, as after interrupted DDL, can therefore be replaced.
fn add_replacements(target: &Target, table: &Table, alterations: &[Alteration]) -> Vec<Alteration> {
    let mut all = alterations.to_vec();
    if !alterations.contains(&Alteration::Create) {
        return all;
    }
    for (index, column) in table.columns().iter().enumerate() {
        let expected = base_type(column);
        let differs = |member: &Member| {
            member.get_column(&column.name).is_none_or(|(found, _)| found != expected)
        };
        if target.members[LOG..].iter().flatten().any(differs) {
            all.push(Alteration::Replace {
                column: index,
                aside: format!("{}_before", column.name),
            });
        }
    }
    all
}

fn get_column_index(alteration: &Alteration) -> Option<usize> {
    match alteration {
        Alteration::Add(index)
        | Alteration::Widen(index)
        | Alteration::Replace { column: index, .. } => Some(*index),
        Alteration::Create
        | Alteration::KeepRows
        | Alteration::Rename { .. }
        | Alteration::Retire(_) => None,
    }
}

/// Names all columns whose default does not fit, before any DDL runs.
fn require_valid_defaults(
    target: &Target,
    table: &Table,
    alterations: &[Alteration],
    calendar: &Calendar,
) -> Result<()> {
    let mut refused = RefusedValues::new();
    for alteration in alterations {
        if let Alteration::Add(index) = *alteration
            && let Err(cause) = add_column(&table.columns()[index], calendar)
        {
            refused.insert(index, cause);
        }
    }
    if refused.is_empty() { Ok(()) } else { Err(values_refused(table, target, &refused, None)) }
}

struct Clause {
    sql: String,
    /// The name that the table no longer has afterwards.
    renamed_column: Option<String>,
}

impl Clause {
    fn new(sql: String) -> Self {
        Self { sql, renamed_column: None }
    }

    fn rename_column(from: &str, to: &str) -> Self {
        let sql = format!("RENAME COLUMN {} TO {}", identifier(from), identifier(to));
        Self { sql, renamed_column: Some(from.to_owned()) }
    }
}

/// The ALTER clauses that one table still needs.
fn clauses(
    target: &Target,
    member: usize,
    table: &Table,
    alteration: &Alteration,
    calendar: &Calendar,
) -> Result<Vec<Clause>> {
    let member = target.members[member].as_ref().ok_or_else(garbled)?;
    if let Alteration::Rename { from, to } = alteration
        && member.get_column(from).is_some()
        && member.get_column(to).is_none()
    {
        return Ok(vec![Clause::rename_column(&get_target_name(from), &get_target_name(to))]);
    }
    let Some(index) = get_column_index(alteration) else { return Ok(Vec::new()) };
    let column = &table.columns()[index];
    let add = || {
        add_column(column, calendar).map(Clause::new).map_err(|cause| {
            values_refused(table, target, &RefusedValues::from([(index, cause)]), None)
        })
    };
    let replace = |backup_name: &str| -> Result<Vec<Clause>> {
        let mut backup_name = target.choose_backup_name(backup_name);
        while member.column(&backup_name).is_some() {
            backup_name.push('_');
        }
        Ok(vec![Clause::rename_column(&get_target_name(&column.name), &backup_name), add()?])
    };
    Ok(match (member.get_column(&column.name), alteration) {
        (None, _) => vec![add()?],
        (Some((found, nullable)), _)
            if found == base_type(column) && (nullable || !column.nullable) =>
        {
            Vec::new()
        }
        // A sorting key cannot be Nullable. A NULL in it is refused when it arrives.
        _ if table.is_key(index) => Vec::new(),
        (Some((found, nullable)), _) if found == base_type(column) || widens(found, column) => {
            vec![Clause::new(format!(
                "MODIFY COLUMN {} {}",
                quote_column(&column.name),
                Wire::new(column.kind, nullable || column.nullable).type_name()
            ))]
        }
        (Some(_), Alteration::Replace { aside, .. }) => replace(aside)?,
        // An interrupted `prepare` added it, and the source has changed its type since.
        (Some(_), Alteration::Add(_)) => replace(&format!("{}_before", column.name))?,
        _ => Vec::new(),
    })
}

/// Always Nullable, since the log may hold rows from before the source made the column NOT NULL.
/// The error says why the default does not fit.
fn add_column(column: &Column, calendar: &Calendar) -> Result<String, &'static str> {
    let (name, wire) = (quote_column(&column.name), Wire::new(column.kind, true));
    let Some(fill) = &column.fill else {
        return Ok(format!("ADD COLUMN {name} {}", wire.type_name()));
    };
    let default = wire.expression(fill, calendar)?;
    Ok(format!("ADD COLUMN {name} {} DEFAULT {default}", wire.type_name()))
}
