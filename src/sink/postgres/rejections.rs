//! Rows that a target cannot store, or stores otherwise than they were written.

use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};

use super::PostgresSink;
use super::target::Target;
use crate::error::Result;
use crate::model::{Column, Kind, Row, Rows, Table, Value};
use crate::pg::types::CatalogColumn;
use crate::pg::{identifier, list};
use crate::sink::fold::Net;
use crate::sink::row_refused;

/// Whether a text column refuses the value.
pub fn is_invalid_text(value: Value<'_>) -> bool {
    matches!(value, Value::Bytes(bytes) if bytes.contains(&0) || str::from_utf8(bytes).is_err())
}

impl Target {
    /// For each column of `table`, the target's column if it stores the values as text.
    fn list_text_columns(&self, table: &Table) -> Vec<Option<&CatalogColumn>> {
        let find = |column: &Column| {
            let found = self.column(table, &column.name).filter(|_| column.kind == Kind::Text);
            found.filter(|found| found.kind() == Kind::Text)
        };
        table.columns().iter().map(find).collect()
    }

    /// Leaves out the keys that no row can have, and that a query would fail on.
    pub fn keep_storable_keys(&self, table: &Table, keys: &Rows) -> Rows {
        let columns = self.list_text_columns(&table.key_only());
        let is_storable = |key: &Row<'_>| {
            !key.values()
                .zip(&columns)
                .any(|(value, text)| text.is_some() && is_invalid_text(value))
        };
        keys.iter().filter(is_storable).collect()
    }
}

impl PostgresSink {
    /// Names every column, of all these tables, that has a value which text cannot hold.
    pub(super) fn require_valid_text(&self, nets: &[(&Table, Net<'_>)]) -> Result<()> {
        let mut first_failure = None;
        let (mut other_tables, mut statements) = (Vec::new(), Vec::new());
        for (table, net) in nets {
            let target = self.target(table);
            let mut unchecked = target.list_text_columns(table);
            let (mut invalid, mut key) = (Vec::new(), None);
            for &row in net.upserts.iter().chain(&net.inserts).chain(&net.deletes) {
                for (index, (value, column)) in row.values().zip(&mut unchecked).enumerate() {
                    if let Some(found) = column.take_if(|_| is_invalid_text(value)) {
                        invalid.push((index, identifier(&found.name)));
                        key.get_or_insert_with(|| table.show_key_of(row));
                    }
                }
            }
            if invalid.is_empty() {
                continue;
            }
            invalid.sort();
            let names = invalid.iter().map(|(index, _)| table.columns()[*index].name.clone());
            let names = list(names);
            let conversions = invalid.iter().map(|(_, name)| {
                format!("ALTER COLUMN {name} TYPE bytea USING convert_to({name}, 'UTF8')")
            });
            statements.push(format!("ALTER TABLE {} {};", target.name.sql(), list(conversions)));
            if first_failure.is_none() {
                first_failure = Some((table, names, key));
            } else {
                other_tables.push(format!("; so does {}, column {names}", table.name));
            }
        }
        let Some((table, names, key)) = first_failure else { return Ok(()) };
        let cause = format!(
            "it has a NUL character or invalid UTF-8, which PostgreSQL's text cannot hold{}",
            other_tables.concat()
        );
        let fix = format!(
            "Store that text as bytes, which keeps every value. Run this on the sink, where it locks and rewrites the target: {} Then start the stream again",
            statements.join(" ")
        );
        Err(row_refused(table, Some(&names), &cause, &fix, key))
    }

    /// Reads back what was just written to a target with a trigger or rule that fires for the stream.
    pub(super) async fn require_stored_as_written(
        &self,
        table: &Table,
        net: &Net<'_>,
    ) -> Result<()> {
        let target = self.target(table);
        if target.active_hooks.is_empty() {
            return Ok(());
        }
        let refuse = |column: Option<&str>, effect: &str, row: Row<'_>| {
            let (names, fixes): (Vec<_>, Vec<_>) = target.active_hooks.iter().cloned().unzip();
            let cause = format!("{} on {} {effect}", names.join(" or "), target.name);
            let fix = format!(
                "Keep it from firing for the stream: {} Then start the stream again",
                fixes.join(" ")
            );
            row_refused(table, column, &cause, &fix, Some(table.show_key_of(row)))
        };
        let written = || net.upserts.iter().chain(&net.inserts).copied();
        let keys = table.keys_of(written().chain(net.deletes.iter().copied()));
        let mut expected: HashMap<_, _> = keys.iter().map(|key| key.0).zip(written()).collect();
        let deleted: HashSet<_> = keys.iter().skip(written().count()).map(|key| key.0).collect();
        let is_generated = |name: &str| {
            target.column(table, name).is_some_and(|found| !found.generated.is_empty())
        };
        let relation = target.aliased();
        let mut pieces =
            target.selection(table)?.fetch(&self.client, &relation, table, &keys).await?;
        while let Some(rows) = pieces.try_next().await? {
            for (stored, key) in rows.iter().zip(table.keys_of(rows.iter()).iter()) {
                if deleted.contains(key.0) {
                    return Err(refuse(None, "kept a row that was deleted", stored));
                }
                let Some(row) = expected.remove(key.0).filter(|row| *row != stored) else {
                    continue;
                };
                let mut values = table.columns().iter().zip(row.values().zip(stored.values()));
                let changed =
                    values.find(|(column, (new, old))| new != old && !is_generated(&column.name));
                if let Some((column, _)) = changed {
                    return Err(refuse(Some(&column.name), "changed the value", row));
                }
            }
        }
        expected
            .into_values()
            .next()
            .map_or(Ok(()), |row| Err(refuse(None, "discarded the row", row)))
    }
}
