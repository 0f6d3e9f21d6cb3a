//! The manifest's tables as the catalog has them.
//!
//! MySQL gives a table or a column no lasting id, so both go by name. Whatever replaces one under
//! the same name is a statement in the log, where the reader finds it, or changes a marker.

use std::collections::{BTreeMap, BTreeSet};

use mysql_async::prelude::FromRow;

use super::MySqlSource;
use super::client::NO_SUCH_TABLE;
use super::markers::CREATION_TIME;
use super::sql::{TableName, list, text};
use super::statement::unquote;
use super::types::{CatalogColumn, DIALECT, is_date};
use crate::config::TableConfig;
use crate::error::{Error, Result};
use crate::model::{Column, Kind, Lineage, NativeType, Shape, Table};
use crate::names;
use crate::retention::TableHistory;

/// Ends a printed fix that copies a table.
pub const REBUILD_WARNING: &str = "/* copies the table, and blocks its writes until done */";

#[derive(Debug)]
pub struct Wanted {
    pub config: TableConfig,
    pub name: TableName,
}

impl Wanted {
    pub fn new(config: &TableConfig, default: Option<&str>, ignores_case: bool) -> Result<Self> {
        let (database, table) = names::split(&config.name)?;
        let database = database.as_ref().map(|it| &*it.text).or(default).ok_or_else(|| {
            let message =
                format!("The table {} has no database, nor has the source's URL", config.name);
            Error::refused("BadTableName", message, "Write it as database.table")
        })?;
        Ok(Self {
            config: config.clone(),
            name: TableName::new(database, &table.text, ignores_case),
        })
    }

    pub fn is_streamed(&self, column: &String) -> bool {
        let TableConfig { include, exclude, .. } = &self.config;
        (include.is_empty() || include.contains(column)) && !exclude.contains(column)
    }
}

struct UniqueIndex {
    columns: Vec<String>,
    /// It has whole columns, all ascending, and is not hidden from queries.
    is_plain: bool,
}

pub struct Entry<'a> {
    pub wanted: &'a Wanted,
    table_type: String,
    pub engine: String,
    estimated_rows: Option<u64>,
    /// In seconds since the Unix epoch.
    creation_time: Option<i64>,
    pub columns: Vec<CatalogColumn>,
    unique: BTreeMap<String, UniqueIndex>,
}

type ColumnRow = (
    String,
    String,
    String,
    String,
    Option<String>,
    String,
    Option<String>,
    Option<String>,
    u16,
    u16,
    Name,
    Name,
);
/// The database and the table, with which each row of [`MySqlSource::catalog`] ends.
pub type Name = String;

/// `DEFAULT ('x')`, the only constant default of a TEXT or JSON column, is shown as `_utf8mb4\'x\'`.
fn parse_literal_expression(expression: &str) -> Option<String> {
    let (introducer, quoted) = expression.strip_prefix('_')?.split_once("\\'")?;
    let text = quoted.strip_suffix("\\'")?;
    let is_literal =
        introducer.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !text.contains('\\');
    is_literal.then(|| text.to_owned())
}

impl MySqlSource {
    /// For each table, its rows of a view of `information_schema`.
    pub(super) async fn catalog<T: FromRow>(
        &self,
        tables: &[&TableName],
        view: &str,
        columns: &str,
        rest: &str,
    ) -> Result<BTreeMap<TableName, Vec<T>>> {
        let mut found: BTreeMap<_, Vec<T>> = BTreeMap::new();
        // With one database named, MariaDB opens no other.
        for database in tables.iter().map(|it| &it.database).collect::<BTreeSet<_>>() {
            let names =
                tables.iter().filter(|it| it.database == *database).map(|it| text(&it.table));
            let sql = format!(
                "SELECT {columns}, table_schema, table_name FROM information_schema.{view}
                WHERE table_schema = {} AND table_name IN ({}) {rest}",
                text(database),
                list(names)
            );
            for row in self.pool.all::<mysql_async::Row>(&sql).await? {
                let (name, row) =
                    self.split_name(row).ok_or_else(super::client::unexpected_answer)?;
                found.entry(name).or_default().push(row);
            }
        }
        Ok(found)
    }

    fn split_name<T: FromRow>(&self, row: mysql_async::Row) -> Option<(TableName, T)> {
        let width = row.len().checked_sub(2)?;
        let part = |index| row.get_opt::<String, usize>(index)?.ok();
        let name = TableName::new(&part(width)?, &part(width + 1)?, self.server.ignores_case());
        Some((name, T::from_row_opt(row).ok()?))
    }

    /// The catalog hides what a user has no right to, so only the server's own word proves absence.
    async fn absence(&self, name: &TableName) -> Error {
        match self.pool.all::<u8>(&format!("SELECT 1 FROM {} LIMIT 0", name.sql())).await {
            Ok(_) => Error::transient(
                "SchemaChanged",
                format!("Table {name} changed while it was looked at"),
            ),
            Err(error) if error.reason == NO_SUCH_TABLE => {
                Error { message: format!("There is no table {name}"), ..error }
            }
            Err(error) => self.explain_denial(
                error,
                &format!("The table {name} does not exist, or the user may not read it"),
                "SELECT",
                &name.sql(),
            ),
        }
    }

    pub(super) async fn table_histories(&self) -> Result<Vec<TableHistory>> {
        let names: Vec<_> = self.tables.iter().map(|table| &table.name).collect();
        let found = self.catalog::<mysql_async::Row>(&names, "tables", "1", "").await?;
        let mut histories = Vec::new();
        for name in names {
            let lineage = match found.contains_key(name) {
                true => Some(Lineage::default()),
                false => match self.absence(name).await {
                    error if error.reason == NO_SUCH_TABLE => None,
                    error => return Err(error),
                },
            };
            histories.push(TableHistory { name: name.to_string(), lineage });
        }
        Ok(histories)
    }

    pub(super) async fn entries<'a>(
        &self,
        wanted: &[&'a Wanted],
    ) -> Result<Vec<Result<Entry<'a>>>> {
        let names: Vec<_> = wanted.iter().map(|table| &table.name).collect();
        let tables = self
            .catalog::<(String, Option<String>, Option<u64>, Option<i64>, Name, Name)>(
                &names,
                "tables",
                "table_type, engine, table_rows, CAST(UNIX_TIMESTAMP(create_time) AS SIGNED)",
                "",
            )
            .await?;
        let facts = "column_name, data_type, column_type, is_nullable, column_default, extra, character_set_name,
            collation_name, COALESCE(numeric_precision, 0), COALESCE(numeric_scale, datetime_precision, 0)";
        let columns = self
            .catalog::<ColumnRow>(&names, "columns", facts, "ORDER BY ordinal_position")
            .await?;
        let facts =
            "index_name, COALESCE(column_name, ''), COALESCE(sub_part IS NULL AND collation = 'A'
            /*!80000 AND is_visible = 'YES' */ /*M!100600 AND ignored = 'NO' */, 0)";
        let keys = self
            .catalog::<(String, String, bool, Name, Name)>(
                &names,
                "statistics",
                facts,
                "AND non_unique = 0 ORDER BY seq_in_index",
            )
            .await?;
        let mut entries = Vec::new();
        for &wanted in wanted {
            let name = &wanted.name;
            let Some((table, columns)) =
                tables.get(name).and_then(|it| it.first()).zip(columns.get(name))
            else {
                entries.push(Err(self.absence(name).await));
                continue;
            };
            let mut unique = BTreeMap::new();
            for (index, column, is_plain, ..) in keys.get(name).into_iter().flatten() {
                let index = unique
                    .entry(index.clone())
                    .or_insert(UniqueIndex { columns: Vec::new(), is_plain: true });
                index.columns.push(column.clone());
                index.is_plain &= is_plain;
            }
            entries.push(Ok(Entry {
                wanted,
                table_type: table.0.clone(),
                engine: table.1.clone().unwrap_or_default(),
                estimated_rows: table.2,
                creation_time: table.3,
                columns: columns.iter().cloned().map(|row| self.column(row)).collect(),
                unique,
            }));
        }
        Ok(entries)
    }

    pub(super) async fn describe_with_markers(
        &self,
        tables: &[&Wanted],
    ) -> Result<Vec<Result<Table>>> {
        let entries = self.entries(tables).await?;
        let mut described: Vec<_> = entries.into_iter().map(|entry| entry?.table()).collect();
        let mut names = Vec::new();
        let mut lineages = Vec::new();
        for (spec, table) in tables.iter().zip(&mut described) {
            // A held table may be one whose definition the server cannot show.
            if let Ok(table) = table
                && !spec.config.hold
            {
                names.push(&spec.name);
                lineages.push(&mut table.shape.lineage);
            }
        }
        let markers = self.read_markers(&names).await?;
        for (lineage, markers) in lineages.into_iter().zip(markers) {
            lineage.markers.extend(markers);
        }
        Ok(described)
    }

    fn column(&self, row: ColumnRow) -> CatalogColumn {
        let (
            name,
            base,
            declared,
            nullable,
            default,
            extra,
            charset,
            collation,
            precision,
            scale,
            ..,
        ) = row;
        // MariaDB shows a default as SQL, and MySQL as a value.
        let constant = |default: String| match self.server.is_mariadb() {
            true if default.starts_with('\'') => unquote(&default),
            true => Some(default).filter(|it| it != "NULL" && !it.contains('(')),
            false if extra.contains("DEFAULT_GENERATED") => parse_literal_expression(&default),
            false => Some(default),
        };
        CatalogColumn {
            name,
            base,
            declared,
            is_nullable: nullable == "YES",
            default: default.and_then(constant),
            collation: charset.zip(collation).filter(|(charset, _)| charset != "binary"),
            precision,
            scale,
        }
    }

    /// None: it is gone.
    pub(super) async fn entry_of(&self, table: &Table) -> Result<Option<Entry<'_>>> {
        let entry = self.entries(&[self.wanted_as(table)?]).await?.pop();
        Ok(entry.and_then(Result::ok))
    }

    pub(super) fn wanted_as(&self, table: &Table) -> Result<&Wanted> {
        let is_it =
            |it: &&Wanted| (&it.name.database, &it.name.table) == (&table.schema, &table.bare_name);
        self.tables.iter().find(is_it).ok_or_else(|| changed(table))
    }
}

pub fn changed(table: &Table) -> Error {
    Error::transient("SchemaChanged", format!("Table {} changed while it was read", table.name))
}

impl Entry<'_> {
    /// Of the markers, it has only the creation time.
    pub fn table(&self) -> Result<Table> {
        let Wanted { config, name } = self.wanted;
        if self.table_type != "BASE TABLE" {
            let message = format!(
                "{name} is of the type {}, whose rows the log does not carry as they are read",
                self.table_type
            );
            return Err(Error::refused("NotATable", message, "Stream only plain tables"));
        }
        config
            .require_columns(&name.to_string(), self.columns.iter().map(|column| &column.name))?;
        let streamed: Vec<_> =
            self.columns.iter().filter(|it| self.wanted.is_streamed(&it.name)).collect();
        if let Some(column) = streamed.iter().find(|column| column.is_undecodable()) {
            let message =
                format!("The column {} of {name} is stored as in MariaDB 5.3", column.name);
            return Err(Error::refused(
                "TypeUnsupported",
                message,
                format!("ALTER TABLE {} FORCE {REBUILD_WARNING}", name.sql()),
            ));
        }
        let key = self.key(&streamed)?;
        let column = |(index, found): (usize, &&CatalogColumn)| {
            let kind =
                if config.text_columns.contains(&found.name) { Kind::Text } else { found.kind() };
            Column {
                name: found.name.clone(),
                id: Column::id_of_name(&found.name),
                kind,
                nullable: found.is_nullable || is_date(kind) && !key.contains(&index),
                native: NativeType { dialect: DIALECT.to_owned(), name: found.declared.clone() },
                fill: found.fill(kind),
                former_names: BTreeSet::new(),
            }
        };
        // No log has what a change of columns did to the rows. When this label gives way to another,
        // the engine compares by value.
        let definition = list(streamed.iter().map(|it| format!("{} {}", it.name, it.declared)));
        let creation_time =
            self.creation_time.map(|time| (CREATION_TIME.to_owned(), time.to_string()));
        Ok(Table {
            name: name.to_string(),
            schema: name.database.clone(),
            bare_name: name.table.clone(),
            target: config.target.clone(),
            estimated_rows: self.estimated_rows,
            shape: Shape {
                columns: streamed.iter().enumerate().map(column).collect(),
                key,
                lineage: Lineage {
                    labels: [names::fingerprint(&definition)].into(),
                    markers: creation_time.into_iter().collect(),
                    ..Lineage::default()
                },
                ..Shape::default()
            },
        })
    }

    pub fn column(&self, name: &str) -> Option<&CatalogColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    fn key_index(&self) -> Option<(&String, &UniqueIndex)> {
        let asked: BTreeSet<_> = self.wanted.config.key.iter().collect();
        match asked.is_empty() {
            true => self.unique.get_key_value("PRIMARY"),
            false => self.unique.iter().find(|(_, it)| asked == it.columns.iter().collect()),
        }
    }

    /// The key's index, if the table can be read along it in pieces, each from the last key of the one before.
    pub fn plain_index(&self) -> Option<&str> {
        let is_plain =
            |name: &String| self.column(name).is_some_and(CatalogColumn::has_plain_order);
        let (name, index) = self.key_index()?;
        (index.is_plain && index.columns.iter().all(is_plain)).then_some(name)
    }

    fn key(&self, streamed: &[&CatalogColumn]) -> Result<Vec<usize>> {
        let refuse = |cause: &str, fix: &str| {
            Error::refused(
                "NoKey",
                format!("Table {} has no usable key: {cause}", self.wanted.name),
                fix,
            )
        };
        let (_, index) =
            self.key_index().ok_or_else(|| match self.wanted.config.key.is_empty() {
                true => refuse(
                    "it has no primary key",
                    "Add one, or name the columns of a unique index in `key`",
                ),
                false => refuse("no unique index has just the columns of `key`", "Create one"),
            })?;
        let Wanted { config, name, .. } = self.wanted;
        config.require_key_selected(&name.to_string(), index.columns.iter().map(String::as_str))?;
        let place =
            |name: &String| streamed.iter().position(|it| it.name == *name && !it.is_nullable);
        index.columns.iter().map(place).collect::<Option<_>>().ok_or_else(|| {
            refuse("one of its columns is nullable", "Make it NOT NULL, or choose another `key`")
        })
    }
}
