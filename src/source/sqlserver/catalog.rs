//! The manifest's tables as the catalog has them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tiberius::Query;

use super::client::{Client, Isolation};
use super::lsn::Lsn;
use super::types::{CatalogColumn, DIALECT, identifier};
use super::{SqlServerSource, list, values};
use crate::config::{SqlServerMode as Mode, TableConfig};
use crate::error::{Error, Result};
use crate::model::{Column, Kind, Lineage, NativeType, Shape, Table};
use crate::names;

/// A table of the manifest. Its name keeps the manifest's case, which outlasts the table.
#[derive(Debug)]
pub struct Wanted {
    pub config: TableConfig,
    pub name: String,
    pub schema: String,
    pub bare_name: String,
}

impl Wanted {
    pub fn new(config: &TableConfig) -> Result<Self> {
        let (schema, table) = names::split(&config.name)?;
        let (schema, bare_name) = (schema.map_or("dbo".to_owned(), |it| it.text), table.text);
        let show = |part: &str| match part.chars().all(|it| it.is_alphanumeric() || it == '_') {
            true => part.to_owned(),
            false => identifier(part),
        };
        let name = format!("{}.{}", show(&schema), show(&bare_name));
        Ok(Self { config: config.clone(), name, schema, bare_name })
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.bare_name))
    }
}

/// What each poll looks at: enough to prove continuity, and to notice any change of columns.
#[derive(Debug, Clone, Deserialize)]
pub struct Mark {
    place: usize,
    pub object_id: i32,
    modify_date: i64,
    /// None: Change Tracking is off for the table. A truncate resets it.
    pub begin_version: Option<u64>,
    pub min_valid_version: Option<u64>,
    /// When tracking was last switched on. With no commit in between, `begin_version` stays the same.
    tracked_since: Option<i64>,
    /// 1 if the login sees through masks, which it may cease to at any time.
    pub unmasks: Option<u8>,
    /// The newest enabled security policy that filters the table's rows.
    filter_policy_id: Option<i32>,
    /// When the server last started. Only under Change Tracking.
    server_start: Option<i64>,
    /// The capture instances to read, oldest first. A cleanup of one can put their floors in any order.
    #[serde(skip)]
    pub instances: Vec<Instance>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Instance {
    /// Of the change table.
    pub object_id: i32,
    source_object_id: i32,
    pub capture_instance: String,
    pub start_lsn: Lsn,
    create_date: i64,
}

impl Mark {
    /// Differs if the table's columns may, or what the login sees of them.
    pub fn revision(&self) -> impl PartialEq + use<> {
        let instances: Vec<_> =
            self.instances.iter().map(|it| (it.object_id, it.create_date)).collect();
        let tracking = (self.begin_version, self.tracked_since);
        let newer_start = self.instances.get(1).map(|instance| instance.start_lsn);
        let visibility = (self.unmasks, self.filter_policy_id);
        (self.object_id, self.modify_date, visibility, tracking, instances, newer_start)
    }

    /// A replaced capture instance needs no mark here, since its floor is past the offset.
    pub fn lineage(&self, mode: Mode) -> Lineage {
        let id = match (mode, self.begin_version) {
            (Mode::ChangeTracking, Some(version)) => format!("{}@{version}", self.object_id),
            _ => self.object_id.to_string(),
        };
        // `ALTER COLUMN` and `SWITCH` change rows with no trace in the log, and a later statement can
        // put the definition back. Only the time of the last `ALTER` shows them.
        let mut markers = BTreeMap::from([
            ("definition".to_owned(), self.modify_date.to_string()),
            ("row-level security".to_owned(), self.filter_policy_id.unwrap_or(0).to_string()),
        ]);
        // A rolled-back disk keeps the recovery fork and reuses versions, but takes a restart.
        markers.extend(self.server_start.map(|time| ("server start".to_owned(), time.to_string())));
        Lineage { id, markers, ..Lineage::default() }
    }
}

#[derive(Deserialize)]
struct KeyColumn {
    object_id: i32,
    index_id: i32,
    is_primary_key: bool,
    column_id: u32,
}

#[derive(Deserialize)]
struct SparseColumn {
    object_id: i32,
    column_id: u32,
}

#[derive(Debug, Clone, Deserialize)]
pub struct CapturedColumn {
    /// Of the change table.
    pub object_id: i32,
    pub column_id: u32,
    pub column_name: String,
}

pub struct Entry<'a> {
    pub wanted: &'a Wanted,
    pub mark: Mark,
    pub columns: Vec<CatalogColumn>,
    pub captured: Vec<CapturedColumn>,
    /// Under CDC, the ids of the columns that a column set can write.
    pub column_set_members: Vec<u32>,
    mode: Mode,
    /// The column ids of each unique index, and whether it is the primary key.
    unique: Vec<(bool, Vec<u32>)>,
}

impl SqlServerSource {
    /// None: the login sees no such table.
    pub(super) async fn marks(
        &self,
        client: &mut Client,
        tables: &[&Wanted],
    ) -> Result<Vec<Option<Mark>>> {
        let rows = list((0..tables.len()).map(|place| format!("({place}, @P{})", place + 1)));
        let server_start = match self.mode() {
            Mode::ChangeTracking => {
                ", (SELECT d.create_date FROM sys.databases AS d WHERE d.name = 'tempdb') AS server_start"
            }
            Mode::Cdc => "",
        };
        let mut query = Query::new(format!(
            "SELECT w.place, t.object_id, t.modify_date, k.begin_version, i.create_date AS tracked_since,
                CHANGE_TRACKING_MIN_VALID_VERSION(t.object_id) AS min_valid_version,
                HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') AS unmasks,
                (SELECT MAX(p.object_id) FROM sys.security_predicates AS f
                    JOIN sys.security_policies AS p ON p.object_id = f.object_id
                    WHERE f.target_object_id = t.object_id AND f.predicate_type = 0 AND p.is_enabled = 1)
                    AS filter_policy_id{server_start}
            FROM (VALUES {rows}) AS w (place, name)
            JOIN sys.tables AS t ON t.object_id = OBJECT_ID(w.name)
            LEFT JOIN sys.change_tracking_tables AS k ON k.object_id = t.object_id
            LEFT JOIN sys.internal_tables AS i ON i.parent_id = t.object_id AND i.internal_type = 209"
        ));
        query.bind_iter(tables.iter().map(|table| table.sql()));
        let found: Vec<Mark> = client.all(query).await?;
        let mut instances: Vec<Instance> = Vec::new();
        if self.sees_instances() {
            // Until its floor is set, to something other than zero, an instance proves nothing.
            let sql = "SELECT object_id, source_object_id, capture_instance, start_lsn, create_date
                FROM cdc.change_tables WHERE start_lsn > 0x00000000000000000000 ORDER BY create_date";
            instances = client.all(Query::new(sql)).await?;
        }
        let mut marks = vec![None; tables.len()];
        for mut mark in found {
            let (place, id) = (mark.place, mark.object_id);
            let named = tables[place].config.capture_instance.as_ref();
            let is_chosen = |it: &&Instance| {
                it.source_object_id == id
                    && named.is_none_or(|name| name.eq_ignore_ascii_case(&it.capture_instance))
            };
            mark.instances = instances.iter().filter(is_chosen).cloned().collect();
            marks[place] = Some(mark);
        }
        Ok(marks)
    }

    pub(super) fn sees_instances(&self) -> bool {
        let database = &self.pool.database;
        self.mode() == Mode::Cdc && database.is_cdc_enabled && database.reads_cdc == Some(1)
    }

    /// Adds the columns and keys to the tables that exist.
    pub(super) async fn detail<'a>(
        &self,
        client: &mut Client,
        tables: &[&'a Wanted],
        marks: Vec<Option<Mark>>,
    ) -> Result<Vec<Result<Entry<'a>>>> {
        let ids = list(marks.iter().flatten().map(|it| it.object_id).chain([0]));
        let columns: Vec<CatalogColumn> = client.all(Query::new(format!(
            "SELECT c.object_id, c.column_id, c.name, c.system_type_id,
                COALESCE(TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id)) AS type_name,
                c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable, c.is_computed,
                CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int) AS code_page, c.encryption_type,
                c.is_column_set, c.is_masked, OBJECT_DEFINITION(c.default_object_id) AS default_definition,
                CASE WHEN HAS_PERMS_BY_NAME(t.name, 'OBJECT', 'SELECT') = 1
                    OR HAS_PERMS_BY_NAME(t.name, 'OBJECT', 'SELECT', c.name, 'COLUMN') = 1 THEN 1 ELSE 0 END AS is_readable
            FROM sys.columns AS c
            JOIN (SELECT object_id, CONCAT(QUOTENAME(SCHEMA_NAME(schema_id)), '.', QUOTENAME(name)) AS name FROM sys.tables) AS t
                ON t.object_id = c.object_id
            WHERE c.object_id IN ({ids}) ORDER BY c.column_id"
        ))).await?;
        let keys: Vec<KeyColumn> = client.all(Query::new(format!(
            "SELECT i.object_id, i.index_id, i.is_primary_key, k.column_id
            FROM sys.indexes AS i JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
            WHERE i.object_id IN ({ids}) AND i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0
                AND i.is_hypothetical = 0 AND k.key_ordinal > 0
            ORDER BY k.key_ordinal"
        ))).await?;
        let mut captured: Vec<CapturedColumn> = Vec::new();
        if self.sees_instances() {
            let sql = format!(
                "SELECT c.object_id, c.column_id, c.column_name FROM cdc.captured_columns AS c
                JOIN cdc.change_tables AS t ON t.object_id = c.object_id
                WHERE t.source_object_id IN ({ids}) AND c.column_id IS NOT NULL"
            );
            captured = client.all(Query::new(sql)).await?;
        }
        let column_sets = columns.iter().filter(|column| column.is_column_set);
        let column_set_tables = list(column_sets.map(|column| column.object_id));
        let mut sparse: Vec<SparseColumn> = Vec::new();
        if self.mode() == Mode::Cdc && !column_set_tables.is_empty() {
            let sql = format!(
                "SELECT object_id, column_id FROM sys.columns WHERE is_sparse = 1 AND object_id IN ({column_set_tables})"
            );
            sparse = client.all(Query::new(sql)).await?;
        }
        let entry = |(&wanted, mark): (&&'a Wanted, Option<Mark>)| {
            let mark = mark.ok_or_else(|| self.not_found(wanted))?;
            let mut unique = BTreeMap::<_, (bool, Vec<u32>)>::new();
            for key in keys.iter().filter(|key| key.object_id == mark.object_id) {
                let index = unique.entry(key.index_id).or_insert((key.is_primary_key, Vec::new()));
                index.1.push(key.column_id);
            }
            let is_its = |column: &&CapturedColumn| {
                mark.instances.iter().any(|it| it.object_id == column.object_id)
            };
            Ok(Entry {
                wanted,
                mode: self.mode(),
                columns: columns
                    .iter()
                    .filter(|it| it.object_id == mark.object_id)
                    .cloned()
                    .collect(),
                captured: captured.iter().filter(is_its).cloned().collect(),
                column_set_members: (sparse.iter())
                    .filter(|column| column.object_id == mark.object_id)
                    .map(|column| column.column_id)
                    .collect(),
                unique: unique.into_values().collect(),
                mark,
            })
        };
        Ok(tables.iter().zip(marks).map(entry).collect())
    }

    pub(super) async fn entries<'a>(
        &self,
        tables: &[&'a Wanted],
    ) -> Result<Vec<Result<Entry<'a>>>> {
        let mut client = self.pool.take(Isolation::Catalog).await?;
        let marks = self.marks(&mut client, tables).await?;
        let entries = self.detail(&mut client, tables, marks).await?;
        self.pool.give_back(client);
        Ok(entries)
    }

    /// The catalog hides what a login has no right to, so absence is proof only with VIEW DEFINITION.
    pub(super) fn not_found(&self, wanted: &Wanted) -> Error {
        let (name, database) = (&wanted.name, &self.pool.database);
        if database.sees_every_table == Some(1) {
            let message = format!("There is no table {name} in the database {}", database.name);
            Error::refused("TableMissing", message, "Correct its name in spec.tables")
        } else {
            let message = format!("The table {name} does not exist, or the login cannot see it");
            Error::refused("PermissionDenied", message, self.grant("VIEW DEFINITION"))
        }
    }
}

impl Entry<'_> {
    /// The columns that the manifest asks for. A column set only repeats its sparse columns.
    pub fn chosen(&self) -> impl Iterator<Item = &CatalogColumn> {
        let TableConfig { include, exclude, .. } = &self.wanted.config;
        self.columns.iter().filter(|column| {
            (include.is_empty() || include.contains(&column.name))
                && !exclude.contains(&column.name)
                && !column.is_column_set
        })
    }

    /// Whether the log has the column's values. CDC has NULL for every computed one.
    pub fn is_logged(&self, column: &CatalogColumn) -> bool {
        let Some(newest) = self.mark.instances.last() else { return true };
        !column.is_computed && self.is_captured_by(newest, column)
    }

    fn is_captured_by(&self, instance: &Instance, column: &CatalogColumn) -> bool {
        self.captured.iter().any(|captured| {
            (captured.object_id, captured.column_id) == (instance.object_id, column.column_id)
        })
    }

    pub fn table(&self) -> Result<Table> {
        let Wanted { config, name, schema, bare_name } = self.wanted;
        config.require_columns(name, self.columns.iter().map(|column| &column.name))?;
        let streamed: Vec<_> = self.chosen().filter(|column| self.is_logged(column)).collect();
        let logged = self.columns.iter().filter(|column| self.is_logged(column));
        let newest_column = streamed.last().map(|column| column.column_id.to_string());
        let newest_instance =
            self.mark.instances.last().map(|it| format!("{}@{}", it.object_id, it.create_date));
        let tracked_since = self.mark.tracked_since.filter(|_| self.mode == Mode::ChangeTracking);
        let tracked_since = tracked_since.map(|time| format!("tracked@{time}"));
        // No log has the values that a column held before it was logged. When one of these labels
        // gives way to another, the engine compares by value.
        let labels =
            newest_column.into_iter().chain(newest_instance).chain(tracked_since).collect();
        let mut lineage = Lineage { labels, ..self.mark.lineage(self.mode) };
        // What is cleaned up of the newer instance is read from the older, without these columns.
        if let [older, newer] = &self.mark.instances[..]
            && streamed.iter().any(|column| !self.is_captured_by(older, column))
        {
            let name = "start of the newer capture instance".to_owned();
            lineage.markers.insert(name, newer.start_lsn.to_string());
        }
        Ok(Table {
            name: name.clone(),
            schema: schema.clone(),
            bare_name: bare_name.clone(),
            target: config.target.clone(),
            estimated_rows: None,
            shape: Shape {
                key: self.key(&streamed)?,
                columns: streamed.iter().map(|found| self.column(found)).collect(),
                last_column_id: logged.map(|column| column.column_id).max().unwrap_or(0),
                dropped: BTreeSet::new(),
                lineage,
            },
        })
    }

    fn column(&self, found: &CatalogColumn) -> Column {
        let as_text = self.wanted.config.text_columns.contains(&found.name);
        let kind = if as_text { Kind::Text } else { found.kind() };
        let default = found.default_definition.as_deref().unwrap_or_default();
        Column {
            name: found.name.clone(),
            id: found.column_id,
            kind,
            nullable: found.is_nullable,
            native: NativeType { dialect: DIALECT.to_owned(), name: found.declared() },
            // A guess, which that comparison proves or turns into a plan.
            fill: (!found.is_nullable).then(|| values::constant(default, kind)),
            former_names: BTreeSet::new(),
        }
    }

    fn key(&self, streamed: &[&CatalogColumn]) -> Result<Vec<usize>> {
        let Wanted { config, name, .. } = self.wanted;
        let refuse = |cause: &str, fix: &str| {
            Error::refused("NoKey", format!("Table {name} has no usable key: {cause}"), fix)
        };
        let is_asked = |ids: &[u32]| {
            let asked = self.columns.iter().filter(|column| config.key.contains(&column.name));
            asked.map(|column| &column.column_id).collect::<BTreeSet<_>>() == ids.iter().collect()
        };
        let fits = |(is_primary, ids): &&(bool, Vec<u32>)| match config.key.is_empty() {
            true => *is_primary,
            false => is_asked(ids) && (*is_primary || self.mode == Mode::Cdc),
        };
        let (_, ids) = self.unique.iter().find(fits).ok_or_else(|| match self.mode {
            _ if config.key.is_empty() => refuse(
                "it has no primary key",
                "Add one; with mode Cdc, `key` may name the columns of a unique index instead",
            ),
            Mode::ChangeTracking => {
                refuse("Change Tracking knows rows only by the primary key", "Remove `key`")
            }
            Mode::Cdc => refuse("no unique index has just the columns of `key`", "Create one"),
        })?;
        let key_columns = self.columns.iter().filter(|column| ids.contains(&column.column_id));
        config.require_key_selected(name, key_columns.map(|column| column.name.as_str()))?;
        let place = |id: &u32| {
            let place = streamed.iter().position(|column| column.column_id == *id);
            place.filter(|&place| !streamed[place].is_nullable && streamed[place].can_be_key())
        };
        ids.iter().map(place).collect::<Option<_>>().ok_or_else(|| {
            refuse(
                "one of its columns is not captured, nullable or a sql_variant",
                "Capture every column of the key, or choose another `key`",
            )
        })
    }

    /// The catalog's column for each of `table`'s, unless one has gone or changed.
    pub fn columns_of(&self, table: &Table) -> Result<Vec<CatalogColumn>> {
        let found = |column: &Column| {
            let found = self.columns.iter().find(|found| found.column_id == column.id);
            found.filter(|found| found.declared() == column.native.name).cloned()
        };
        table.columns().iter().map(found).collect::<Option<_>>().ok_or_else(|| changed(table))
    }
}

pub fn changed(table: &Table) -> Error {
    let message = format!("Table {} changed while it was being read", table.name);
    Error::transient("SchemaChanged", message)
}
