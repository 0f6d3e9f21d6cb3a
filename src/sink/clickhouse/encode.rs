//! Encodes a range of a delta's changes as the body of an insert.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::block::{NULL_REFUSED, Values, block, group_columns};
use super::codec::{Calendar, Wire};
use super::http::Body;
use super::target::{LOG, OP_TYPE, STATE, Target, base_type, quote_column};
use crate::error::{Error, Result};
use crate::model::{Op, Table, Version};
use crate::sink::{Write, row_refused};

/// The causes for which values do not fit, by column index.
pub type RefusedValues = BTreeMap<usize, &'static str>;

/// One error for all of `refused`, which must not be empty.
pub fn values_refused(
    table: &Table,
    target: &Target,
    refused: &RefusedValues,
    key: Option<String>,
) -> Error {
    let mut causes = Vec::new();
    let mut text_columns = Vec::new();
    let mut statements = Vec::new();
    let mut changes_key = false;
    for (&index, &cause) in refused {
        let column = &table.columns()[index];
        let is_first = causes.is_empty();
        causes.push(if is_first {
            cause.to_owned()
        } else {
            format!("column {}: {cause}", column.name)
        });
        if cause == NULL_REFUSED && !table.is_key(index) {
            statements.extend([LOG, STATE].map(|member| {
                format!(
                    "ALTER TABLE {} MODIFY COLUMN {} Nullable({});",
                    target.name.sql(member),
                    quote_column(&column.name),
                    base_type(column)
                )
            }));
        } else if cause != NULL_REFUSED {
            text_columns.push(column.name.as_str());
            changes_key |= table.is_key(index);
        }
    }
    let mut fixes = Vec::new();
    if !text_columns.is_empty() {
        let names = text_columns.join(", ");
        fixes.push(format!(
            "Add {names} to the table's `textColumns` to keep each as a String, exactly"
        ));
    }
    if changes_key {
        fixes.push("Give the table another `target` too, since its key changes type".to_owned());
    }
    if !statements.is_empty() {
        fixes.push(format!("Run {} in the sink", statements.join(" ")));
    }
    if fixes.is_empty() {
        fixes.push(
            "Choose a `key` with no NULL in it, and give the table another `target`".to_owned(),
        );
    }
    let first = refused.keys().next().map(|&index| table.columns()[index].name.as_str());
    row_refused(table, first, &causes.join("; "), &fixes.join(". "), key)
}

/// One Native block. Each group of columns is a part of the body.
pub struct Encoder<'a> {
    write: &'a Write<'a>,
    /// Indexes into the delta. None is that of a truncate.
    range: Range<usize>,
    target: &'a Target,
    calendar: &'a Calendar,
    wires: Vec<Wire>,
    groups: Vec<Range<usize>>,
}

impl<'a> Encoder<'a> {
    pub fn new(
        write: &'a Write<'a>,
        range: Range<usize>,
        target: &'a Target,
        calendar: &'a Calendar,
    ) -> Self {
        let wires = target.wires(write.table);
        let groups = group_columns(&wires, range.len());
        Self { write, range, target, calendar, wires, groups }
    }

    /// The types of the block's columns.
    pub fn list_types(&self) -> Vec<String> {
        let types = self.wires.iter().map(|wire| wire.type_name());
        types.chain([OP_TYPE, "UInt128", "UInt8"].map(str::to_owned)).collect()
    }

    /// The whole block, if it is small enough to keep for both the log and the state.
    pub fn encode_if_small(&self) -> Result<Option<Vec<Bytes>>> {
        if self.groups.len() == 1 { self.get_part(0) } else { Ok(None) }
    }

    fn encode_group(&self, group: Range<usize>) -> Result<Vec<Bytes>> {
        let Write { table, delta, .. } = *self.write;
        let row_count = self.range.len();
        let mut columns: Vec<_> =
            self.wires[group.clone()].iter().map(|&wire| Values::new(wire, row_count)).collect();
        for row_index in self.range.clone() {
            let deleted = !delta.changes[row_index].op.leaves_row();
            let values = delta.rows.get(row_index).values().skip(group.start);
            for (index, (column, value)) in group.clone().zip(columns.iter_mut().zip(values)) {
                if deleted && !table.is_key(index) {
                    column.push_blank();
                } else if column.push(value, self.calendar).is_err() {
                    return Err(self.report_refused_values());
                }
            }
        }
        let mut data: Vec<_> = columns.into_iter().map(Values::finish).collect();
        if group.end == self.wires.len() {
            data.extend(self.encode_own_columns().map(|values| [Vec::new(), values]));
        }
        let types = self.list_types();
        let column_count = types.len();
        let columns = types.into_iter().skip(group.start).zip(data).collect();
        Ok(block(row_count, column_count, group.start, columns))
    }

    /// `_op`, `_version` and `_deleted`.
    fn encode_own_columns(&self) -> [Vec<u8>; 3] {
        let [mut ops, mut versions, mut deletions] =
            [1, 16, 1].map(|width| Vec::with_capacity(self.range.len() * width));
        for change in &self.write.delta.changes[self.range.clone()] {
            ops.push(match change.op {
                Op::Snapshot => 1,
                Op::Insert => 2,
                Op::Update => 3,
                Op::Delete | Op::Move | Op::Truncate => 4,
                Op::Repair | Op::Purge => 5,
            });
            versions.extend(Version::new(self.write.generation, change.cursor).0.to_le_bytes());
            deletions.push((!change.op.leaves_row()).into());
        }
        [ops, versions, deletions]
    }

    /// Names every column that has a value that does not fit, anywhere in the rest of the delta.
    fn report_refused_values(&self) -> Error {
        let Write { table, delta, .. } = *self.write;
        let mut refused = RefusedValues::new();
        let mut key = None;
        for (change, row) in delta.iter().skip(self.range.start) {
            for (index, (&wire, value)) in self.wires.iter().zip(row.values()).enumerate() {
                let is_sent =
                    change.op.leaves_row() || change.op != Op::Truncate && table.is_key(index);
                if is_sent && let Err(cause) = Values::new(wire, 1).push(value, self.calendar) {
                    refused.entry(index).or_insert(cause);
                    key.get_or_insert_with(|| table.show_key_of(row));
                }
            }
        }
        values_refused(table, self.target, &refused, key)
    }
}

impl Body for Encoder<'_> {
    fn get_part(&self, index: usize) -> Result<Option<Vec<Bytes>>> {
        self.groups.get(index).map(|group| self.encode_group(group.clone())).transpose()
    }
}
