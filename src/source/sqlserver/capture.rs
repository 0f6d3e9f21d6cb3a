//! Reads CDC's change tables, a page of commits at a time.
//!
//! They are read directly, since only they have `__$command_id`, which orders a transaction's changes.
//! A direct read does not notice a cleanup. But cleanup raises the floor before it deletes, so rows are
//! whole if the floor is still below them afterwards: that is proved before each batch is handed over.
//!
//! Each LSN is read from the newest capture instance that has it, and so always from the same one.

use serde::Deserialize;
use tiberius::{ColumnData, Query};

use super::catalog::{Instance, Mark, changed};
use super::client::{Client, Isolation, garbled};
use super::lsn::Lsn;
use super::reader::{Batcher, Reader, Step, View};
use super::types::identifier;
use super::{list, values};
use crate::error::Result;
use crate::model::{Change, Cursor, Op, Rows, Value};
use crate::source::LogEvent;

const COMMITS_PER_PAGE: usize = 2000;
const DELETE: i64 = 1;
const INSERT: i64 = 2;
const BEFORE_UPDATE: i64 = 3;
const AFTER_UPDATE: i64 = 4;

#[derive(Deserialize)]
struct Commit {
    start_lsn: Lsn,
    tran_end_time: Option<i64>,
}

impl Reader<'_> {
    pub(super) async fn poll_capture(
        &mut self,
        client: &mut Client,
        out: &mut Batcher,
    ) -> Result<Step> {
        let (now, progress) = (jiff::Timestamp::now(), self.source.capture_progress().await?);
        let (mut last, mut age) = (progress.head()?, progress.lag());
        let mut last_time = progress.tran_end_time;
        let head = self.source.after(last.0);
        if self.is_idle(&head) {
            if let Some(stall) = progress.stall(Default::default()) {
                return Err(stall);
            }
            if let Some(event) = self.refresh_if_due(client, &head).await? {
                return Ok(Step::Stop(event));
            }
        } else {
            if let Some(event) = self.refresh(client, &head).await? {
                return Ok(Step::Stop(event));
            }
            if let Some(end) = self.end_of_page(client).await?.filter(|end| end.start_lsn < last) {
                (last, age) = (end.start_lsn, end.tran_end_time.map(|time| progress.age(time)));
                last_time = end.tran_end_time;
            }
            if let Some(event) = self.read_page(client, last, out).await? {
                return Ok(Step::Stop(event));
            }
        }
        let position = self.source.build_position_after(last, last_time);
        let is_behind = position.order < head.order;
        Ok(Step::Reached { position, as_of: now - age.unwrap_or_default(), is_behind })
    }

    /// None: less than a page is left.
    async fn end_of_page(&self, client: &mut Client) -> Result<Option<Commit>> {
        let mut query = Query::new(format!(
            "SELECT start_lsn, tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn >= @P1
            ORDER BY start_lsn OFFSET {} ROWS FETCH NEXT 1 ROWS ONLY",
            COMMITS_PER_PAGE - 1
        ));
        query.bind(Lsn(self.reached).bytes());
        Ok(client.all(query).await?.pop())
    }

    async fn read_page(
        &self,
        client: &mut Client,
        last: Lsn,
        out: &mut Batcher,
    ) -> Result<Option<LogEvent>> {
        for (index, view) in self.views.iter().enumerate() {
            let instances = &view.mark.instances;
            for (place, instance) in instances.iter().enumerate() {
                let from = instance.start_lsn.max(Lsn(self.needs(index)));
                let next = instances.get(place + 1).map(|newer| Lsn(newer.start_lsn.0 - 1));
                let to = next.map_or(last, |next| next.min(last));
                if from <= to
                    && let Some(event) =
                        self.read_captured(client, index, instance, [from, to], out).await?
                {
                    return Ok(Some(event));
                }
            }
        }
        self.prove_again().await
    }

    /// On another connection, since the reader's own may be in the middle of its rows.
    async fn prove_again(&self) -> Result<Option<LogEvent>> {
        let mut client = self.source.pool.take(Isolation::Catalog).await?;
        let proof = self.disprove(&mut client).await?;
        self.source.pool.give_back(client);
        Ok(match proof {
            Ok(marks) if self.is_as_viewed(&marks) && self.has_kept_all(&marks) => None,
            Ok(_) => Some(LogEvent::ShapeChanged),
            Err(event) => Some(event),
        })
    }

    /// Of two instances, the one being read can lose rows while the other holds the table's floor down.
    fn has_kept_all(&self, marks: &[Mark]) -> bool {
        self.views.iter().zip(marks).enumerate().all(|(index, (view, mark))| {
            let mut instances = view.mark.instances.iter().zip(&mark.instances);
            instances.all(|(was, is)| is.start_lsn <= was.start_lsn.max(Lsn(self.needs(index))))
        })
    }

    async fn read_captured(
        &self,
        client: &mut Client,
        index: usize,
        instance: &Instance,
        range: [Lsn; 2],
        out: &mut Batcher,
    ) -> Result<Option<LogEvent>> {
        let (view, table) = (&self.views[index], &*self.views[index].table);
        let columns = captured_columns(view, instance);
        let mut query = Query::new(format!(
            "SELECT c.[__$start_lsn], c.[__$operation], {} FROM cdc.{} AS c
            WHERE c.[__$start_lsn] >= CAST(@P1 AS binary(10)) AND c.[__$start_lsn] <= CAST(@P2 AS binary(10))
            ORDER BY c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$operation]",
            list(columns.iter().flatten()),
            identifier(&format!("{}_CT", instance.capture_instance)),
        ));
        query.bind_iter(range.map(Lsn::bytes));
        let mut feed = client.stream(query, &table.name).await?;
        let (mut row, mut old_key) = (Rows::default(), None::<Rows>);
        let mut cursor = Cursor::default();
        while let Some(cells) = feed.next().await? {
            let Some(([ColumnData::Binary(Some(lsn)), operation], cells)) =
                cells.split_first_chunk()
            else {
                return Err(garbled());
            };
            let operation = values::integer(operation).ok_or_else(garbled)?;
            let Lsn(order) = Lsn::from_bytes(lsn);
            cursor = if cursor.order() == order { cursor.next() } else { Cursor::new(order, 0) };
            row.clear();
            let mut cells = cells.iter();
            for (place, (column, captured)) in table.columns().iter().zip(&columns).enumerate() {
                match captured.as_ref().and_then(|_| cells.next()) {
                    _ if matches!(operation, DELETE | BEFORE_UPDATE) && !table.is_key(place) => {
                        row.push_value(Value::Null)
                    }
                    None => row.push_value(column.fill_value()),
                    // A column added with a default is NULL here until its row is rewritten.
                    Some(cell) if !column.nullable && values::is_null(cell) => {
                        row.push_value(Value::Omitted)
                    }
                    Some(cell) => {
                        values::push(cell, column.kind, &mut row).ok_or_else(|| changed(table))?
                    }
                }
            }
            row.end_row();
            let op = match operation {
                DELETE => Op::Delete,
                INSERT => Op::Insert,
                AFTER_UPDATE => Op::Update,
                BEFORE_UPDATE => {
                    old_key = Some(table.keys_of(row.iter()));
                    continue;
                }
                _ => return Err(garbled()),
            };
            // A key that is only spelt anew is an update to the source, and another key to a sink.
            if let Some(old_key) = old_key.take().filter(|old| *old != table.keys_of(row.iter())) {
                let old_row = table.rows_of_keys(&old_key);
                out.push(index, Change { op: Op::Move, cursor }, old_row.get(0));
                cursor = cursor.next();
            }
            out.push(index, Change { op, cursor }, row.get(0));
            if out.is_full() {
                if let Some(event) = self.prove_again().await? {
                    return Ok(Some(event));
                }
                out.flush().await;
            }
        }
        Ok(None)
    }
}

/// How to read each of the table's columns from this instance. None: it is newer than the instance.
fn captured_columns(view: &View, instance: &Instance) -> Vec<Option<String>> {
    let its = || view.captured.iter().filter(|it| it.object_id == instance.object_id);
    let read = |column: &super::types::CatalogColumn| {
        let captured = its().find(|it| it.column_id == column.column_id)?;
        Some(column.read(&format!("c.{}", identifier(&captured.column_name))))
    };
    view.columns.iter().map(read).collect()
}
