//! A source table as it is streamed: its chosen columns, its key and its identity.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Interned, Kind, Row, Rows, Value};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// In the source's own spelling, qualified. Names the table in the checkpoint and in reports.
    pub name: String,
    pub schema: String,
    pub bare_name: String,
    /// As the manifest spells it. The sink parses it.
    pub target: Option<String>,
    pub estimated_rows: Option<u64>,
    pub shape: Shape,
}

/// The part of a table that the checkpoint remembers, to tell later what has changed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    pub columns: Interned<Vec<Column>>,
    /// Indexes into `columns`.
    pub key: Vec<usize>,
    /// The highest column id that the table has had, streamed or not. Zero: ids are made from names.
    pub last_column_id: u32,
    /// Columns that older parts of the log may hold and that are no longer streamed.
    pub dropped: BTreeSet<String>,
    pub lineage: Lineage,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub name: String,
    /// Survives a rename and is never reused.
    pub id: u32,
    pub kind: Kind,
    pub nullable: bool,
    pub native: NativeType,
    /// The value of rows older than the column, which the log does not carry. None: NULL.
    pub fill: Option<Vec<u8>>,
    /// Names under which older parts of the log may hold it.
    pub former_names: BTreeSet<String>,
}

/// The source's name for a type, so that a sink of the same dialect can use it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NativeType {
    pub dialect: String,
    pub name: String,
}

/// Opaque marks from the source's catalog that reveal changes which its log does not carry.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Changes when the table is replaced, or its capture was interrupted.
    pub id: String,
    /// Its partitions. One that leaves takes its rows along; one that joins may bring some.
    pub parts: BTreeSet<String>,
    /// Changes when the rows are rewritten. Together with `definition`, values may have changed.
    pub storage: String,
    /// Changes when a column is altered.
    pub definition: String,
    /// Labels that values refer to. When one goes, values may read differently.
    pub labels: BTreeSet<String>,
    /// Fingerprints of whatever else can affect the table's contents, by a name that messages show.
    /// When one changes or disappears, the table is compared by value. A new name is only recorded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub markers: BTreeMap<String, String>,
}

impl Lineage {
    /// The names of the markers that have another value in `found`, or none.
    pub fn list_changed_markers<'a>(&'a self, found: &Self) -> Vec<&'a str> {
        let changed =
            self.markers.iter().filter(|&(name, value)| found.markers.get(name) != Some(value));
        changed.map(|(name, _)| name.as_str()).collect()
    }
}

/// A change to a target's columns. Each can be applied twice, and none drops data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alteration {
    /// The target may be made. Otherwise one that is gone must stay so, and be seen as a gap.
    Create,
    /// Beside `Create`, for an accepted loss: no row may be deleted to make the key fit.
    KeepRows,
    Rename {
        from: String,
        to: String,
    },
    /// The column at this index is new; rows that are there take its `fill`.
    Add(usize),
    /// The column at this index holds all that it did, and more.
    Widen(usize),
    /// The column at this index has another type. If the target's cannot hold it, that one is kept
    /// as `aside` and a new one added. Only an approved resync does this.
    Replace {
        column: usize,
        aside: String,
    },
    /// No longer written.
    Retire(String),
}

impl Column {
    /// For a source whose columns have no id of their own. A rename then shows only in `former_names`.
    pub fn id_of_name(name: &str) -> u32 {
        (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32).max(1)
    }

    pub fn fill_value(&self) -> Value<'_> {
        self.fill.as_deref().map_or(Value::Null, Value::Bytes)
    }
}

impl Shape {
    /// Whether the catalog's `found` is still this shape. A rewrite alone changes no value.
    pub fn matches(&self, found: &Self) -> bool {
        fn facts(column: &Column) -> impl PartialEq {
            (&column.name, column.id, column.kind, column.nullable, &column.native)
        }
        fn marks(lineage: &Lineage) -> impl PartialEq {
            (&lineage.id, &lineage.parts, &lineage.definition, &lineage.labels)
        }
        self.key == found.key
            && marks(&self.lineage) == marks(&found.lineage)
            && self.lineage.list_changed_markers(&found.lineage).is_empty()
            && self.columns.iter().map(facts).eq(found.columns.iter().map(facts))
    }
}

impl Table {
    pub fn columns(&self) -> &[Column] {
        &self.shape.columns
    }

    /// Whether the catalog still has this table as it is.
    pub fn is_among<'a>(&self, mut found: impl Iterator<Item = &'a Self>) -> bool {
        found.any(|found| {
            found.name == self.name
                && self.shape.matches(&found.shape)
                && self.shape.lineage.markers == found.shape.lineage.markers
        })
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.shape.key.iter().map(|&index| &self.shape.columns[index])
    }

    pub fn is_key(&self, column: usize) -> bool {
        self.shape.key.contains(&column)
    }

    /// Appends the key of `row`, itself a row of the key's columns.
    pub fn push_key(&self, row: Row<'_>, keys: &mut Rows) {
        keys.push_values(self.shape.key.iter().map(|&column| row.value(column)));
    }

    pub fn keys_of<'a>(&self, rows: impl IntoIterator<Item = Row<'a>>) -> Rows {
        let mut keys = Rows::default();
        rows.into_iter().for_each(|row| self.push_key(row, &mut keys));
        keys
    }

    /// Rows of the table's full width in which only the key is set.
    pub fn rows_of_keys(&self, keys: &Rows) -> Rows {
        let place = |column| self.shape.key.iter().position(|&index| index == column);
        let mut rows = Rows::default();
        for key in keys.iter() {
            let value = |column| place(column).map_or(Value::Null, |place| key.value(place));
            rows.push_values((0..self.columns().len()).map(value));
        }
        rows
    }

    /// The same table with only its key's columns.
    pub fn key_only(&self) -> Self {
        let mut narrow = self.clone();
        narrow.shape.columns = self.key_columns().cloned().collect();
        narrow.shape.key = (0..self.shape.key.len()).collect();
        narrow
    }

    pub fn show_key(&self, key: Row<'_>) -> serde_json::Value {
        let show = |(column, value): (&Column, Value<'_>)| match value {
            Value::Bytes(bytes) => (column.name.clone(), column.kind.show(bytes)),
            Value::Null | Value::Omitted => (column.name.clone(), serde_json::Value::Null),
        };
        self.key_columns().zip(key.values()).map(show).collect()
    }

    pub fn show_key_of(&self, row: Row<'_>) -> String {
        self.show_key(self.keys_of([row]).get(0)).to_string()
    }
}
