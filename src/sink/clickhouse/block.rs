//! Rows as one block of the Native format, which the server takes column by column.

use std::ops::Range;

use bytes::Bytes;

use super::codec::{Calendar, Wire, put_string, put_varint};
use crate::model::Value;

pub const NULL_REFUSED: &str = "its value is NULL, and the target's column is not Nullable";

/// Splits the columns into groups whose fixed-width values fit in a memory budget. A NULL takes a
/// value's full width, so a block can be eight times the size of its rows.
pub fn group_columns(wires: &[Wire], row_count: usize) -> Vec<Range<usize>> {
    const GROUP_BYTES: usize = 10 << 20;
    let mut groups = Vec::new();
    let mut start = 0;
    let mut size = 0;
    for (index, wire) in wires.iter().enumerate() {
        let column_size = row_count * (wire.width().unwrap_or(1) + usize::from(wire.nullable));
        if size + column_size > GROUP_BYTES && index > start {
            groups.push(start..index);
            start = index;
            size = 0;
        }
        size += column_size;
    }
    groups.push(start..wires.len());
    groups
}

/// One column's values so far.
pub struct Values {
    /// Of the values alone, since NULL is kept apart.
    wire: Wire,
    nulls: Option<Vec<u8>>,
    data: Vec<u8>,
}

impl Values {
    pub fn new(mut wire: Wire, rows: usize) -> Self {
        let nulls = std::mem::take(&mut wire.nullable).then(|| Vec::with_capacity(rows));
        Self { wire, nulls, data: Vec::with_capacity(rows * wire.width().unwrap_or(1)) }
    }

    /// NULL, or the type's zero: what a deleted row has beside its key.
    pub fn push_blank(&mut self) {
        self.nulls.iter_mut().for_each(|nulls| nulls.push(1));
        self.data.resize(self.data.len() + self.wire.width().unwrap_or(1), 0);
    }

    /// The error says why the value does not fit.
    pub fn push(&mut self, value: Value<'_>, calendar: &Calendar) -> Result<(), &'static str> {
        match (value, &mut self.nulls) {
            (Value::Bytes(bytes), nulls) => {
                nulls.iter_mut().for_each(|nulls| nulls.push(0));
                self.wire.put(bytes, calendar, &mut self.data)
            }
            (_, None) => Err(NULL_REFUSED),
            (_, Some(_)) => {
                self.push_blank();
                Ok(())
            }
        }
    }

    pub fn finish(self) -> [Vec<u8>; 2] {
        [self.nulls.unwrap_or_default(), self.data]
    }
}

/// Of types, each with its marks for NULL and its values. Columns are named as in [`super::target::structure`].
/// They are those from `first_index` on, of `column_count` in all.
pub fn block(
    rows: usize,
    column_count: usize,
    first_index: usize,
    columns: Vec<(String, [Vec<u8>; 2])>,
) -> Vec<Bytes> {
    /// A longer column is not copied.
    const JOINED_BYTES: usize = 64 << 10;
    let (mut chunks, mut short) = (Vec::<Bytes>::new(), Vec::new());
    if first_index == 0 {
        put_varint(column_count, &mut short);
        put_varint(rows, &mut short);
    }
    for (index, (type_name, parts)) in (first_index..).zip(columns) {
        put_string(format!("c{index}").as_bytes(), &mut short);
        put_string(type_name.as_bytes(), &mut short);
        for data in parts {
            if data.len() > JOINED_BYTES {
                chunks.extend([std::mem::take(&mut short).into(), data.into()]);
            } else {
                short.extend(data);
            }
        }
    }
    chunks.push(short.into());
    chunks.retain(|chunk| !chunk.is_empty());
    chunks
}
