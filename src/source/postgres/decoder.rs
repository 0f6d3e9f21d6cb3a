//! `pgoutput` messages, protocol version 1, as changes of the model. No I/O.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Buf;

use super::catalog::oid_of;
use super::markers::has_positional_columns;
use super::text;
use super::witness::Witness;
use crate::model::{Batch, Change, Column, Cursor, Delta, Op, Shape, Table, Value};
use crate::source::Subscription;
use crate::state::Loss;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Continue,
    Committed {
        commit: Witness,
        end: u64,
    },
    /// The server described a relation, perhaps because it changed. `familiar`: with just the columns expected.
    Described {
        familiar: bool,
    },
    /// A change of the table at this index was decoded on a guess, in the commit at this position.
    Unverified(usize, u64),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    Garbled,
    TableLost(usize, Loss),
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Garbled
    }
}

/// Where a table's columns are in the tuples of one relation, at this place in the log.
struct Layout {
    table: usize,
    /// None: the tuple is older than the column.
    places: Vec<Option<usize>>,
    /// Whether it is clear which column is which.
    certain: bool,
    /// Whether updates and deletes carry the old key.
    keyed: bool,
    /// With either of these, the next change that is not passed over is [`Step::Unverified`].
    is_guess: bool,
    has_unknown_partition: bool,
}

#[derive(Debug, Clone)]
enum Cell {
    Null,
    Unchanged,
    /// Counted back from the end of the message.
    Text(Range<usize>),
}

pub struct Decoder {
    tables: Vec<Subscription>,
    by_oid: HashMap<u32, usize>,
    layouts: hashbrown::HashMap<u32, Layout>,
    /// The relation that the previous message described. A partition whose rows are sent as its
    /// root's is described just after that root.
    last_described: Option<u32>,
    /// A table whose rows are sent as those of a root that it was attached to for a time.
    attached_elsewhere: Option<usize>,
    /// The commit position and id of the transaction being read.
    pub transaction: Option<(u64, u32)>,
    /// For each table, the cursor of its last change.
    cursors: Vec<Cursor>,
    old: Vec<Cell>,
    new: Vec<Cell>,
    pub batch: Batch,
    pub batch_bytes: usize,
}

impl Decoder {
    pub fn new(tables: Vec<Subscription>) -> Self {
        let mut by_oid = HashMap::new();
        for (index, Subscription { table, .. }) in tables.iter().enumerate() {
            let lineage = &table.shape.lineage;
            by_oid.extend(
                lineage.parts.iter().chain([&lineage.id]).map(|mark| (oid_of(mark), index)),
            );
        }
        let cursors = vec![Cursor::default(); tables.len()];
        Self {
            tables,
            by_oid,
            layouts: Default::default(),
            last_described: None,
            attached_elsewhere: None,
            transaction: None,
            cursors,
            old: Vec::new(),
            new: Vec::new(),
            batch: Batch::default(),
            batch_bytes: 0,
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|subscription| &*subscription.table)
    }

    /// From now on, commits before `position` make no change.
    pub fn pass_over(&mut self, position: u64) {
        self.tables.iter_mut().for_each(|table| table.from = table.from.max(position.into()));
    }

    pub fn take_batch(&mut self) -> Batch {
        self.batch_bytes = 0;
        std::mem::take(&mut self.batch)
    }

    pub fn decode(&mut self, mut message: &[u8]) -> Result<Step, Fault> {
        let last_described = self.last_described.take();
        match message.try_get_u8()? {
            b'B' => {
                let (commit, _time) = (message.try_get_u64()?, message.try_get_i64()?);
                self.transaction = Some((commit, message.try_get_u32()?));
            }
            b'C' => {
                let (_flags, start) = (message.try_get_u8()?, message.try_get_u64()?);
                self.transaction = None;
                let (end, micros) = (message.try_get_u64()?, Some(message.try_get_i64()?));
                return Ok(Step::Committed {
                    commit: Witness { start, micros, message_by: None },
                    end,
                });
            }
            b'R' => return self.relation(message, last_described),
            b'I' => return self.change(Op::Insert, message),
            b'U' => return self.change(Op::Update, message),
            b'D' => return self.change(Op::Delete, message),
            b'T' => self.truncate(message)?,
            // Origins and type names.
            b'O' | b'Y' => self.last_described = last_described,
            _ => return Err(Fault::Garbled),
        }
        Ok(Step::Continue)
    }

    fn relation(&mut self, mut message: &[u8], root: Option<u32>) -> Result<Step, Fault> {
        let oid = message.try_get_u32()?;
        self.last_described = Some(oid);
        let root_table = root.and_then(|root| self.by_oid.get(&root).copied());
        let Some(&index) = self.by_oid.get(&oid) else {
            // This partition is new, or has been dropped with its rows.
            let is_partitioned = root_table
                .is_some_and(|table| !self.tables[table].table.shape.lineage.parts.is_empty());
            let root_layout =
                root.filter(|_| is_partitioned).and_then(|root| self.layouts.get_mut(&root));
            let familiar = root_layout.is_none();
            if let Some(layout) = root_layout {
                layout.has_unknown_partition = true;
            }
            return Ok(Step::Described { familiar });
        };
        if root.is_some() && root_table != Some(index) {
            self.attached_elsewhere = Some(index);
        }
        let (_schema, _name, _identity) =
            (string(&mut message)?, string(&mut message)?, message.try_get_u8()?);
        let mut sent = Vec::new();
        for _ in 0..message.try_get_u16()? {
            let (in_identity, name) = (message.try_get_u8()? & 1 == 1, string(&mut message)?);
            let _type_and_modifier = message.try_get_u64()?;
            sent.push((name, in_identity));
        }
        let shape = &self.tables[index].table.shape;
        let names: Vec<_> = sent.iter().map(|&(name, _)| name).collect();
        let (places, is_guess) = map_columns(shape, &names);
        let stranger = (0..sent.len())
            .any(|at| !places.contains(&Some(at)) && !shape.dropped.contains(sent[at].0));
        let lacking = places.contains(&None);
        let has_key = shape.key.iter().all(|&column| places[column].is_some());
        let keyed = shape.key.iter().all(|&column| places[column].is_some_and(|at| sent[at].1));
        // A column that is unknown beside one that is missing may be the same one under a passing name.
        let certain = has_key && !(stranger && lacking);
        // A root is described again for each of its partitions, and each partition only once.
        let has_unknown_partition =
            self.layouts.get(&oid).is_some_and(|layout| layout.has_unknown_partition);
        let layout =
            Layout { table: index, places, certain, keyed, is_guess, has_unknown_partition };
        self.layouts.insert(oid, layout);
        Ok(Step::Described { familiar: !stranger && !lacking && !is_guess })
    }

    /// None: the table already has this transaction.
    fn cursor(
        tables: &[Subscription],
        cursors: &mut [Cursor],
        table: usize,
        commit: u64,
    ) -> Option<Cursor> {
        let first = Cursor::new(commit.into(), 0);
        let cursor =
            if cursors[table].order() == first.order() { cursors[table].next() } else { first };
        cursors[table] = cursor;
        (first.order() >= tables[table].from).then_some(cursor)
    }

    fn change(&mut self, op: Op, message: &[u8]) -> Result<Step, Fault> {
        let (commit, _) = self.transaction.ok_or(Fault::Garbled)?;
        let mut rest = message;
        let oid = rest.try_get_u32()?;
        let Some(layout) = self.layouts.get_mut(&oid) else {
            let is_unread = |index: &mut usize| u128::from(commit) >= self.tables[*index].from;
            if let Some(index) = self.attached_elsewhere.take_if(is_unread) {
                return Ok(Step::Unverified(index, commit));
            }
            return if self.by_oid.contains_key(&oid) {
                Err(Fault::Garbled)
            } else {
                Ok(Step::Continue)
            };
        };
        let (index, table) = (layout.table, &*self.tables[layout.table].table);
        let mut next = || Self::cursor(&self.tables, &mut self.cursors, index, commit);
        let Some(mut cursor) = next() else { return Ok(Step::Continue) };
        let is_guess = std::mem::take(&mut layout.is_guess)
            | std::mem::take(&mut layout.has_unknown_partition);
        let lost = |cause: &str| {
            Fault::TableLost(
                index,
                Loss::new("SchemaChanged", format!("The log of {} {cause}", table.name)),
            )
        };
        if !layout.certain {
            return Err(lost("has columns that were renamed in a way that cannot be followed"));
        }
        if op != Op::Insert && !layout.keyed {
            return Err(lost(
                "has changes from a time when its replica identity did not cover its key",
            ));
        }
        self.old.clear();
        self.new.clear();
        while let Ok(which) = rest.try_get_u8() {
            tuple(&mut rest, if which == b'N' { &mut self.new } else { &mut self.old })?;
        }
        let value = |cells: &[Cell], column: usize| match layout.places[column]
            .and_then(|at| cells.get(at))
        {
            Some(Cell::Text(back)) => {
                Value::Bytes(&message[message.len() - back.end..message.len() - back.start])
            }
            Some(Cell::Null) => Value::Null,
            Some(Cell::Unchanged) | None => Value::Omitted,
        };
        // A key tuple has NULL for all but the key, so only a value that is there can stand in.
        let new = |column| match (value(&self.new, column), value(&self.old, column)) {
            (Value::Omitted, old @ Value::Bytes(_)) => old,
            (new, _) => new,
        };
        let old_key =
            |column| if table.is_key(column) { value(&self.old, column) } else { Value::Null };
        let delta = self.batch.deltas.entry(index).or_default();
        let before = delta.size();
        let unreadable = || lost("has a value that does not fit its column's present type");
        let moved = op == Op::Update
            && !self.old.is_empty()
            && table.shape.key.iter().any(|&column| old_key(column) != new(column));
        if op == Op::Delete || moved {
            push(
                delta,
                Change { op: if moved { Op::Move } else { op }, cursor },
                table,
                None,
                old_key,
            )
            .ok_or_else(unreadable)?;
        }
        if moved {
            cursor = next().ok_or(Fault::Garbled)?;
        }
        if op != Op::Delete {
            push(delta, Change { op, cursor }, table, Some(&layout.places), new)
                .ok_or_else(unreadable)?;
        }
        self.batch_bytes += delta.size() - before;
        Ok(if is_guess { Step::Unverified(index, commit) } else { Step::Continue })
    }

    fn truncate(&mut self, mut message: &[u8]) -> Result<(), Fault> {
        let (commit, _) = self.transaction.ok_or(Fault::Garbled)?;
        // The tables of one TRUNCATE are described in a row too.
        self.attached_elsewhere = None;
        let (count, _options) = (message.try_get_u32()?, message.try_get_u8()?);
        let oids = (0..count).map(|_| message.try_get_u32()).collect::<Result<Vec<_>, _>>()?;
        let touched: std::collections::BTreeSet<_> =
            oids.iter().filter_map(|oid| self.by_oid.get(oid).copied()).collect();
        for index in touched {
            let Some(cursor) = Self::cursor(&self.tables, &mut self.cursors, index, commit) else {
                continue;
            };
            let table = &self.tables[index].table;
            let (lineage, named) =
                (&table.shape.lineage, |mark: &String| oids.contains(&oid_of(mark)));
            if !named(&lineage.id) && !lineage.parts.iter().all(named) {
                return Err(Fault::TableLost(
                    index,
                    Loss::new(
                        "PartitionTruncated",
                        format!("A partition of {} was truncated", table.name),
                    ),
                ));
            }
            let delta = self.batch.deltas.entry(index).or_default();
            delta.changes.push(Change { op: Op::Truncate, cursor });
            delta.rows.push_values(table.columns().iter().map(|_| Value::Null));
        }
        Ok(())
    }
}

/// For each column of `shape`, its index among the log's column `names`, and whether that is a guess.
fn map_columns(shape: &Shape, names: &[&str]) -> (Vec<Option<usize>>, bool) {
    let columns = &shape.columns;
    let has_name =
        |column: &Column, name: &str| column.name == name || column.former_names.contains(name);
    let by_name = || {
        let find = |column| names.iter().position(|name| has_name(column, name));
        columns.iter().map(find).collect()
    };
    if !has_positional_columns(&shape.lineage) {
        return (by_name(), false);
    }
    let is_expected = |index: usize| has_name(&columns[index], names[index]);
    // No dropped column can have been here, so the column had this name for a time.
    let was_renamed = |index: usize| {
        let previous_id = index.checked_sub(1).map_or(0, |previous| columns[previous].id);
        columns[index].id == previous_id + 1
    };
    if names.len() > columns.len()
        || !(0..names.len()).all(|index| is_expected(index) || was_renamed(index))
    {
        return (by_name(), true);
    }
    let by_position = (0..columns.len()).map(|index| (index < names.len()).then_some(index));
    (by_position.collect(), !(0..names.len()).all(is_expected))
}

/// Given `places`, a column that the tuple lacks takes its fill.
fn push<'a>(
    delta: &mut Delta,
    change: Change,
    table: &Table,
    places: Option<&[Option<usize>]>,
    printed: impl Fn(usize) -> Value<'a>,
) -> Option<()> {
    for (index, column) in table.columns().iter().enumerate() {
        match printed(index) {
            Value::Bytes(printed) => {
                delta.rows.push_with(|out| text::parse(column.kind, printed, out))?
            }
            _ if table.is_key(index) => return None,
            _ if places.is_some_and(|places| places[index].is_none()) => {
                delta.rows.push_value(column.fill_value())
            }
            absent => delta.rows.push_value(absent),
        }
    }
    delta.rows.end_row();
    delta.changes.push(change);
    Some(())
}

fn tuple(rest: &mut &[u8], cells: &mut Vec<Cell>) -> Result<(), Fault> {
    for _ in 0..rest.try_get_u16()? {
        cells.push(match rest.try_get_u8()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = rest.try_get_u32()? as usize;
                rest.split_off(..length).ok_or(Fault::Garbled)?;
                Cell::Text(rest.len()..rest.len() + length)
            }
            _ => return Err(Fault::Garbled),
        });
    }
    Ok(())
}

fn string<'a>(message: &mut &'a [u8]) -> Result<&'a str, Fault> {
    let text = std::ffi::CStr::from_bytes_until_nul(message).map_err(|_| Fault::Garbled)?;
    *message = &message[text.count_bytes() + 1..];
    text.to_str().map_err(|_| Fault::Garbled)
}
