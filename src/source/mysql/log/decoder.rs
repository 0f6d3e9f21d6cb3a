//! Rows and statements of the log as changes of the model. No I/O.
//!
//! Each row is decoded by the layout that the log itself gives just before it, and its values find
//! their columns by name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::inflate::inflate;
use super::layout::{Cell, Field, TableMap, split_image};
use super::{cell, json_diff, kind, little_endian, packed};
use crate::model::{Batch, Change, Column, Cursor, Op, Rows, Table, Value};
use crate::source::Subscription;
use crate::source::mysql::cascade::{CASCADE_NOT_LOGGED, Cascade};
use crate::source::mysql::charset::Charset;
use crate::source::mysql::datum::Datum;
use crate::source::mysql::rows::misfit;
use crate::source::mysql::sql::TableName;
use crate::source::mysql::statement::Effect;
use crate::state::Loss;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    Garbled,
    TableLost(usize, Loss),
}

/// A table that is streamed, or whose changes cascade into one that is.
#[derive(Default)]
struct Watched {
    streamed: Option<usize>,
    /// Each with the streamed table that it reaches.
    cascades: Vec<(usize, Cascade)>,
    layout: Layout,
}

#[derive(Default)]
struct Layout {
    /// As the log has it.
    bytes: Vec<u8>,
    fields: Vec<Field>,
    charsets: Vec<Arc<Charset>>,
    /// For each streamed column, its field. None: the row is older than the column.
    places: Vec<Option<usize>>,
}

pub struct Decoder {
    pub tables: Vec<Subscription>,
    ignores_case: bool,
    /// Indexes into `watched`, by database and table.
    names: HashMap<String, HashMap<String, usize>>,
    watched: Vec<Watched>,
    /// The tables that this transaction has described. None: not watched.
    ids: hashbrown::HashMap<u64, Option<usize>>,
    /// Of this transaction.
    order: u128,
    /// For each table, the cursor of its last change.
    cursors: Vec<Cursor>,
    buffer: Vec<u8>,
    pub batch: Batch,
    pub batch_bytes: usize,
    /// Tables that this transaction may have changed in more ways than it shows.
    pub doubts: BTreeMap<usize, Loss>,
}

impl Decoder {
    /// `cascades` has those into each table.
    pub fn new(
        tables: Vec<Subscription>,
        cascades: Vec<(usize, Cascade)>,
        ignores_case: bool,
    ) -> Self {
        let (mut names, mut watched) = (HashMap::<_, HashMap<_, _>>::new(), Vec::new());
        let mut watch = |database: &String, table: &String, note: &dyn Fn(&mut Watched)| {
            let index = *names
                .entry(database.clone())
                .or_default()
                .entry(table.clone())
                .or_insert(watched.len());
            watched.resize_with(watched.len().max(index + 1), Watched::default);
            note(&mut watched[index]);
        };
        for (index, Subscription { table, .. }) in tables.iter().enumerate() {
            watch(&table.schema, &table.bare_name, &|it| it.streamed = Some(index));
        }
        for entry @ (_, Cascade { parent, .. }) in &cascades {
            watch(&parent.database, &parent.table, &|it| it.cascades.push(entry.clone()));
        }
        Self {
            cursors: vec![Cursor::default(); tables.len()],
            tables,
            ignores_case,
            names,
            watched,
            ids: Default::default(),
            order: 0,
            buffer: Vec::new(),
            batch: Batch::default(),
            batch_bytes: 0,
            doubts: BTreeMap::new(),
        }
    }

    pub fn take_batch(&mut self) -> Batch {
        self.batch_bytes = 0;
        std::mem::take(&mut self.batch)
    }

    pub fn begin(&mut self, order: u128) {
        self.order = order;
        self.ids.clear();
    }

    fn find(&self, database: &str, table: &str) -> Option<usize> {
        self.names.get(database)?.get(table).copied()
    }

    /// The streamed table of this name, unless it has this transaction already.
    pub fn due(&self, name: &TableName) -> Option<usize> {
        self.watched[self.find(&name.database, &name.table)?].streamed.filter(|&it| self.is_due(it))
    }

    fn is_due(&self, table: usize) -> bool {
        self.order >= self.tables[table].from
    }

    /// Returns the watched table whose layout is new, and must be given to [`Self::learn`].
    pub fn describe(&mut self, map: &TableMap<'_>) -> Option<usize> {
        let found = match self.ignores_case {
            true => self.find(&map.database.to_lowercase(), &map.table.to_lowercase()),
            false => self.find(map.database, map.table),
        };
        self.ids.insert(map.id, found);
        found.filter(|&index| self.watched[index].layout.bytes != map.columns)
    }

    /// Returns the table if it is streamed.
    pub fn learn(
        &mut self,
        watched: usize,
        bytes: &[u8],
        fields: Vec<Field>,
        charsets: Vec<Arc<Charset>>,
    ) -> Option<Arc<Table>> {
        let watched = &mut self.watched[watched];
        let table = watched.streamed.map(|index| self.tables[index].table.clone());
        let place = |column: &Column| {
            let by_name = fields.iter().position(|it| it.name == column.name);
            by_name.or_else(|| fields.iter().position(|it| column.former_names.contains(&it.name)))
        };
        let places = table.iter().flat_map(|table| table.columns()).map(place).collect();
        watched.layout = Layout { bytes: bytes.to_vec(), fields, charsets, places };
        table
    }

    pub fn doubt(&mut self, table: usize, reason: &str, cause: &str) {
        if self.is_due(table) {
            let message = || {
                format!(
                    "After {cause}, the source's log does not explain the target of {}",
                    self.tables[table].table.name
                )
            };
            self.doubts.entry(table).or_insert_with(|| Loss::new(reason, message()));
        }
    }

    pub fn doubt_where(
        &mut self,
        reason: &str,
        cause: &str,
        is_meant: impl Fn(&Table, Cursor) -> bool,
    ) {
        for index in 0..self.tables.len() {
            if is_meant(&self.tables[index].table, self.cursors[index]) {
                self.doubt(index, reason, cause);
            }
        }
    }

    /// The statement may have set a cascade off, or have added or dropped a foreign key on its way.
    pub fn doubt_children(&mut self, parents: &[TableName]) {
        let watched = parents.iter().filter_map(|name| self.find(&name.database, &name.table));
        for (child, Cascade { parent, .. }) in
            watched.flat_map(|index| self.watched[index].cascades.clone()).collect::<Vec<_>>()
        {
            let cause = format!("a statement on {parent}, whose changes a foreign key carries on");
            self.doubt(child, CASCADE_NOT_LOGGED, &cause);
        }
    }

    /// Triggers, views and functions can carry a write to any table in `accessed_databases`.
    fn doubt_reachable_tables(
        &mut self,
        names: &[TableName],
        accessed_databases: Option<&[String]>,
    ) {
        // The system schema takes no triggers. RDS writes its heartbeat there as a statement.
        let is_system_write = names.iter().any(|name| name.database == "mysql")
            && names.iter().all(|name| ["mysql", ""].contains(&&*name.database));
        let is_reachable = |database: &String| {
            names.iter().any(|name| name.database == *database)
                || accessed_databases
                    .map_or(!is_system_write, |accessed| accessed.contains(database))
        };
        let cause = "a session logged a statement in place of its rows";
        self.doubt_where("StatementLogged", cause, |table, _| is_reachable(&table.schema));
        let cascades = self.watched.iter().flat_map(|watched| &watched.cascades);
        let parents = cascades.map(|(_, cascade)| &cascade.parent);
        let parents: Vec<_> =
            parents.filter(|parent| is_reachable(&parent.database)).cloned().collect();
        self.doubt_children(&parents);
    }

    pub fn statement(
        &mut self,
        effect: Effect,
        accessed_databases: Option<&[String]>,
    ) -> Result<(), Fault> {
        match effect {
            Effect::Nothing => {}
            Effect::Truncates(name) => {
                if let Some(index) = self.due(&name) {
                    let cursor = next_cursor(&mut self.cursors[index], self.order);
                    let delta = self.batch.deltas.entry(index).or_default();
                    delta.changes.push(Change { op: Op::Truncate, cursor });
                    delta.rows.push_values(
                        self.tables[index].table.columns().iter().map(|_| Value::Null),
                    );
                }
            }
            Effect::Alters(names) => {
                for index in names.iter().filter_map(|name| self.due(name)).collect::<Vec<_>>() {
                    self.doubt(
                        index,
                        "TableRewritten",
                        "a statement that altered, renamed or replaced the table",
                    );
                }
                self.doubt_children(&names);
            }
            Effect::DropsDatabase(name) => {
                self.doubt_where("TableReplaced", "its database was dropped", |it, _| {
                    it.schema == name
                })
            }
            Effect::Writes(names) => {
                if let Some(index) = names.iter().find_map(|name| self.due(name)) {
                    let name = &self.tables[index].table.name;
                    let message = format!(
                        "The log has a change of {name} as a statement, and not as rows. Keep binlog_format = ROW in every session"
                    );
                    return Err(Fault::TableLost(index, Loss::new("StatementLogged", message)));
                }
                self.doubt_reachable_tables(&names, accessed_databases);
            }
            Effect::RollsBack => {
                let order = self.order;
                self.doubt_where(
                    "RolledBack",
                    "a transaction logged rows and then rolled back",
                    |_, last| last.order() == order,
                );
            }
        }
        Ok(())
    }

    pub fn rows(&mut self, code: u8, op: Op, mut data: &[u8]) -> Result<(), Fault> {
        let (id, present) = header(code, op, &mut data).ok_or(Fault::Garbled)?;
        let watched = match self.ids.get(&id) {
            Some(&Some(watched)) => watched,
            None if !data.is_empty() => return Err(Fault::Garbled),
            _ => return Ok(()),
        };
        let data = if kind::has_compressed_rows(code) {
            inflate(data).ok_or(Fault::Garbled)?
        } else {
            data.into()
        };
        let (mut rest, mut old, mut new) = (&*data, Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (fields, before) = (&self.watched[watched].layout.fields, rest.len());
            if op != Op::Insert {
                split_image(fields, present[0], false, &mut rest, &mut old)
                    .ok_or(Fault::Garbled)?;
            }
            if op != Op::Delete {
                split_image(fields, present[1], code == kind::PARTIAL_UPDATE, &mut rest, &mut new)
                    .ok_or(Fault::Garbled)?;
            }
            if rest.len() == before {
                return Err(Fault::Garbled);
            }
            self.note_cascades(watched, op, &old, &new);
            if let Some(index) = self.watched[watched].streamed.filter(|&it| self.is_due(it)) {
                let lost = |message| Fault::TableLost(index, Loss::new("RowUndecodable", message));
                self.change(watched, index, op, &old, &new).map_err(lost)?;
            }
        }
        Ok(())
    }

    fn note_cascades(&mut self, watched: usize, op: Op, old: &[Cell<'_>], new: &[Cell<'_>]) {
        let Watched { cascades, layout, .. } = &self.watched[watched];
        let is_set_off = |cascade: &Cascade| {
            let changed = layout
                .fields
                .iter()
                .zip(old.iter().zip(new))
                .filter(|(_, (old, new))| old != new && **new != Cell::Absent);
            let mut changed = changed.map(|(field, _)| field.name.to_lowercase());
            match op {
                Op::Delete => cascade.on_delete,
                _ => {
                    !cascade.columns.is_empty()
                        && changed.any(|name| name.is_empty() || cascade.columns.contains(&name))
                }
            }
        };
        let reached = cascades
            .iter()
            .filter(|(child, it)| !self.doubts.contains_key(child) && is_set_off(it));
        for (child, parent) in
            reached.map(|(child, it)| (*child, it.parent.to_string())).collect::<Vec<_>>()
        {
            self.doubt(
                child,
                CASCADE_NOT_LOGGED,
                &format!("a change of {parent} that a foreign key carries on"),
            );
        }
    }

    /// Fails with what is wrong, in words.
    fn change(
        &mut self,
        watched: usize,
        index: usize,
        op: Op,
        old: &[Cell<'_>],
        new: &[Cell<'_>],
    ) -> Result<(), String> {
        let (layout, table) = (&self.watched[watched].layout, &*self.tables[index].table);
        if table.shape.key.iter().any(|&column| layout.places[column].is_none()) {
            return Err(match layout.fields.iter().all(|field| field.name.is_empty()) {
                true => format!(
                    "The log has rows of {} with no names for their columns. Keep binlog_row_metadata = FULL",
                    table.name
                ),
                false => format!(
                    "The log has rows of {} from a time when it had another key",
                    table.name
                ),
            });
        }
        let key = table.shape.key.iter().filter_map(|&column| layout.places[column]);
        let moved =
            op == Op::Update && key.clone().any(|at| new[at] != old[at] && new[at] != Cell::Absent);
        let delta = self.batch.deltas.entry(index).or_default();
        let before = delta.size();
        let first = (op == Op::Delete || moved).then_some(if moved { Op::Move } else { op });
        for op in first.into_iter().chain((op != Op::Delete).then_some(op)) {
            let image = Image { table, layout, op, old, new };
            (0..table.columns().len())
                .try_for_each(|column| image.push(column, &mut self.buffer, &mut delta.rows))?;
            delta.rows.end_row();
            delta
                .changes
                .push(Change { op, cursor: next_cursor(&mut self.cursors[index], self.order) });
        }
        self.batch_bytes += delta.size() - before;
        Ok(())
    }
}

fn next_cursor(last: &mut Cursor, order: u128) -> Cursor {
    *last = if last.order() == order { last.next() } else { Cursor::new(order, 0) };
    *last
}

/// The table's id, and which fields the images before and after have.
fn header<'a>(code: u8, op: Op, data: &mut &'a [u8]) -> Option<(u64, [&'a [u8]; 2])> {
    let id = little_endian(&data.split_off(..8)?[..6]);
    if kind::has_extra_header(code) {
        data.split_off(..little_endian(data.get(..2)?) as usize)?;
    }
    let width = packed(data)?.div_ceil(8);
    let before = data.split_off(..width)?;
    Some((id, [before, if op == Op::Update { data.split_off(..width)? } else { before }]))
}

/// One row of the model in the making.
struct Image<'a> {
    table: &'a Table,
    layout: &'a Layout,
    op: Op,
    old: &'a [Cell<'a>],
    new: &'a [Cell<'a>],
}

impl Image<'_> {
    fn push(&self, index: usize, buffer: &mut Vec<u8>, rows: &mut Rows) -> Result<(), String> {
        let (table, column) = (self.table, &self.table.columns()[index]);
        let cell = match self.layout.places[index] {
            _ if !self.op.leaves_row() && !table.is_key(index) => Err(Value::Null),
            None => Err(column.fill_value()),
            Some(at) if !self.op.leaves_row() => Ok((at, self.old[at])),
            Some(at) => match (self.new[at], self.old.get(at)) {
                (Cell::Absent, Some(Cell::Absent)) if !table.is_key(index) => Err(Value::Omitted),
                (Cell::Absent, Some(&old)) => Ok((at, old)),
                (new, _) => Ok((at, new)),
            },
        };
        let (at, cell) = match cell {
            Ok(found) => found,
            Err(value) => {
                rows.push_value(value);
                return Ok(());
            }
        };
        let datum = match (cell, self.old.get(at)) {
            // The column has become NOT NULL since, and a later change gives it a value.
            (Cell::Null, _) if !column.nullable && column.fill.is_some() => {
                rows.push_value(column.fill_value());
                return Ok(());
            }
            (Cell::Null, _) => Some(Datum::Null),
            (Cell::Value(bytes), _) => cell::datum(
                &self.layout.fields[at],
                &self.layout.charsets[at],
                column,
                bytes,
                buffer,
            ),
            (Cell::Diff(changes), Some(Cell::Value(before))) => {
                buffer.clear();
                json_diff::print_changed(before, changes, buffer).map(|()| Datum::Text(buffer))
            }
            (Cell::Absent | Cell::Diff(_), _) => {
                return Err(format!(
                    "The log has a row of {} without its column {}. Keep binlog_row_image = FULL in every session",
                    table.name, column.name
                ));
            }
        };
        datum
            .and_then(|it| it.push(column.kind, column.nullable, rows))
            .ok_or_else(|| misfit(table, column))
    }
}
