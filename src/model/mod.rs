//! The one model of tables, values and log positions that sits between every source and sink.

mod change;
mod finding;
mod interned;
mod position;
mod printed;
mod range;
mod row;
#[cfg(test)]
pub mod sample;
mod table;
mod typed;
mod value;

pub use change::{Batch, Change, Delta, Op};
pub use finding::{Finding, Severity};
pub use interned::Interned;
pub use position::{Checkpoint, Cursor, Position, Version};
pub use range::{Edge, KeyRange};
pub use row::{Row, RowStream, Rows, Value};
pub use table::{Alteration, Column, Lineage, NativeType, Shape, Table};
pub use value::{EPOCH_DAYS, EPOCH_MICROS, Kind};
