//! A collection as the manifest asks for it: a table of `_id`, `document` and the lifted columns.

use std::collections::BTreeSet;

use mongodb::bson::{RawBsonRef, RawDocument};
use tokio::sync::OnceCell;

use super::errors::Expected;
use super::fields::{Fields, Kept};
use super::key::{self, ID};
use super::lift::{self, Found, Type};
use super::{DIALECT, json};
use crate::config::{LiftedColumn, TableConfig};
use crate::error::{Error, Result};
use crate::model::{Column, Kind, Lineage, NativeType, Rows, Shape, Table, Value};
use crate::names;

const DOCUMENT: &str = "document";

pub struct Collection {
    pub name: String,
    pub database: String,
    pub bare_name: String,
    pub config: TableConfig,
    /// Found when its documents are first read.
    pub documents_per_reply: OnceCell<u32>,
    in_document: Fields,
    /// What `exclude` leaves, which a lifted column may have.
    allowed: Fields,
    lifted: Vec<(LiftedColumn, Type)>,
}

impl Collection {
    pub fn new(config: &TableConfig, default_database: Option<&str>) -> Result<Self> {
        let (database, bare_name) = names::split(&config.name)?;
        let database = database.map(|it| it.text).or(default_database.map(str::to_owned));
        let Some(database) = database else {
            let message = format!("Neither the name {} nor the URL has a database", config.name);
            return Err(Error::refused("BadTableName", message, "Write it as database.collection"));
        };
        let allowed = Fields::new(false, config.exclude.iter().map(String::as_str));
        let in_document = match config.include.is_empty() {
            true => allowed.clone(),
            false => Fields::new(true, config.include.iter().map(String::as_str)),
        };
        let mut collection = Self {
            name: names::join(&database, &bare_name.text),
            database,
            bare_name: bare_name.text,
            config: config.clone(),
            documents_per_reply: OnceCell::new(),
            in_document,
            allowed,
            lifted: Vec::new(),
        };
        config.require_key_selected(&collection.name, [ID])?;
        collection.require_streamable()?;
        config.columns.iter().try_for_each(|column| collection.add(column))?;
        Ok(collection)
    }

    fn refuse(&self, reason: &str, fault: &str, remedy: &str) -> Result<()> {
        Err(Error::refused(reason, format!("Collection {} {fault}", self.name), remedy))
    }

    fn require_streamable(&self) -> Result<()> {
        let TableConfig { key, columns, text_columns, .. } = &self.config;
        let is_lifted = |name: &&String| columns.iter().any(|column| column.name == **name);
        if ["admin", "config", "local"].contains(&&*self.database)
            || self.bare_name.starts_with("system.")
        {
            self.refuse("NotACollection", "is MongoDB's own, and has no change stream", "Remove it")
        } else if self.database.contains(['.', '/', '\\', ' ', '"', '$']) {
            self.refuse("BadTableName", "is in a database that cannot exist", "Correct its name")
        } else if key.iter().any(|column| column != ID) {
            self.refuse("NoKey", "can only be keyed by _id", "Remove `key`")
        } else if !matches!(self.allowed.kept().field(ID), Kept::All) {
            self.refuse("NoKey", "needs the whole _id as its key", "Take it out of `exclude`")
        } else if let Some(name) = text_columns.iter().find(|name| !is_lifted(name)) {
            let fault = format!("has no lifted column {name}");
            self.refuse("ColumnMissing", &fault, "Take it out of `textColumns`")
        } else {
            Ok(())
        }
    }

    fn add(&mut self, column: &LiftedColumn) -> Result<()> {
        let LiftedColumn { name, field, type_name } = column;
        let refuse = |fault, remedy| {
            self.refuse("BadColumn", &format!("cannot lift {name}: {fault}"), remedy)
        };
        if [ID, DOCUMENT].contains(&&**name) || self.lifted.iter().any(|it| it.0.name == *name) {
            return refuse("another column has that name", "Rename it, and set its `field`");
        }
        if matches!(self.allowed_of(field), Kept::Nothing) {
            return refuse("its field is excluded", "Take it out of `columns` or of `exclude`");
        }
        let type_name = if self.config.text_columns.contains(name) { "json" } else { type_name };
        let Some(kind) = Type::named(type_name) else {
            return refuse("its scale is above its precision", "Write decimal(precision, scale)");
        };
        self.lifted
            .push((LiftedColumn { type_name: type_name.to_owned(), ..column.clone() }, kind));
        Ok(())
    }

    /// A number in the path may be a field's name, or a place in an array, which `exclude` passes through.
    fn allowed_of(&self, path: &str) -> Kept<'_> {
        path.split('.').fold(self.allowed.kept(), |kept, name| match kept.field(name) {
            Kept::All if name.parse::<usize>().is_ok() => kept,
            inner => inner,
        })
    }

    /// A column's native type says all that its values depend on, so that a change takes a plan.
    pub fn table(&self, lineage: Lineage) -> Table {
        let column = |name: &str, kind, nullable, native: String| Column {
            name: name.to_owned(),
            id: xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32,
            kind,
            nullable,
            native: NativeType { dialect: DIALECT.to_owned(), name: native },
            fill: None,
            former_names: BTreeSet::new(),
        };
        let only = describe_paths("only", &self.config.include);
        let without = describe_paths("without", &self.config.exclude);
        let own = [
            column(ID, Kind::Text, false, ID.to_owned()),
            column(DOCUMENT, Kind::Text, false, format!("json{only}{without}")),
        ];
        let lifted = self.lifted.iter().map(|(LiftedColumn { name, field, type_name }, kind)| {
            let without = if *kind == Type::Json { &*without } else { "" };
            column(
                name,
                kind.kind(),
                true,
                format!("{} of {field}{without}", type_name.replace(' ', "")),
            )
        });
        Table {
            name: self.name.clone(),
            schema: self.database.clone(),
            bare_name: self.bare_name.clone(),
            target: self.config.target.clone(),
            estimated_rows: None,
            shape: Shape {
                columns: own.into_iter().chain(lifted).collect(),
                key: vec![0],
                // Any field may have had values before it was lifted.
                last_column_id: u32::MAX,
                dropped: BTreeSet::new(),
                lineage,
            },
        }
    }

    /// Whether the types of `document` differ only in that `include` now names `_id`, which earlier
    /// releases implied.
    pub fn has_only_gained_id(&self, from: &NativeType, to: &NativeType) -> bool {
        let include = &self.config.include;
        let other_paths = include.iter().filter(|path| *path != ID);
        to.name == format!("json{}", describe_paths("only", include))
            && other_paths.clone().next().is_some()
            && from.name == format!("json{}", describe_paths("only", other_paths))
    }

    /// Adds the row of `document`, which has at least an `_id`. None: only its key is set.
    pub fn push_row(
        &self,
        table: &Table,
        id: RawBsonRef<'_>,
        document: Option<&RawDocument>,
        rows: &mut Rows,
    ) -> Result<()> {
        let damaged = |column| {
            self.unfit(id, column, "it is not valid BSON with UTF-8 text", "Correct the document")
        };
        rows.push_with(|out| key::write(id, out)).ok_or_else(|| damaged(ID))?;
        let Some(document) = document.filter(|_| table.columns().len() > 1) else {
            rows.push_values(table.columns()[1..].iter().map(|_| Value::Null));
            return Ok(());
        };
        rows.push_with(|out| json::document(document, self.in_document.kept(), out))
            .ok_or_else(|| damaged(DOCUMENT))?;
        for (LiftedColumn { name, field, type_name }, kind) in &self.lifted {
            match lift::find(document, field).ok_or_else(|| damaged(name))? {
                Found::Nothing => rows.push_value(Value::Null),
                Found::Value(value) => {
                    let kept = if *kind == Type::Json { self.allowed_of(field) } else { Kept::All };
                    rows.push_with(|out| kind.write(value, kept, out)).ok_or_else(|| {
                        let cause = format!(
                            "{type_name} cannot hold its {:?} exactly",
                            value.element_type()
                        );
                        self.unfit(id, name, &cause, "Give the column a wider type, or json")
                    })?;
                }
                Found::Many => {
                    let cause = "its path leads through an array";
                    return Err(self.unfit(
                        id,
                        name,
                        cause,
                        "Lift the array as json, or one item by its number",
                    ));
                }
            }
        }
        rows.end_row();
        Ok(())
    }

    fn unfit(&self, id: RawBsonRef<'_>, column: &str, cause: &str, fix: &str) -> Error {
        let message =
            format!("A document of {} does not fit the column {column}: {cause}", self.name);
        let remedy = format!(
            "{fix}, and resync the table. Nothing was skipped; `hold: true` on it lets the others go on meanwhile"
        );
        Error { key: shown_key(id), ..Error::refused("RowRefused", message, remedy) }
    }
}

fn describe_paths<'a>(word: &str, paths: impl IntoIterator<Item = &'a String>) -> String {
    let paths = BTreeSet::from_iter(paths);
    if paths.is_empty() {
        return String::new();
    }
    format!(" {word} {}", names::fingerprint(&serde_json::json!(paths).to_string()))
}

pub fn id_of(document: &RawDocument) -> Result<RawBsonRef<'_>> {
    document.get(ID).expected()?.expected()
}

pub fn shown_key(id: RawBsonRef<'_>) -> Option<String> {
    let mut text = Vec::new();
    key::write(id, &mut text)?;
    Some(serde_json::json!({ID: Kind::Text.show(&text)}).to_string())
}
