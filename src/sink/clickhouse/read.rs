//! Reads a target's current rows.

use bytes::{Buf, BytesMut};
use futures::{StreamExt, stream};

use super::codec::{Calendar, Wire};
use super::errors::{classify, garbled};
use super::http::{Http, literal};
use super::target::{
    Member, STATE, Target, TargetName, VIEW, base_type, key_list, list, quote_column, structure,
    widens,
};
use crate::error::Result;
use crate::model::{Column, Edge, KeyRange, RowStream, Rows, Table, Value};
use crate::sink::target_unfit;
use crate::tasks::{Limit, within};

pub enum Wanted<'a> {
    Range(&'a KeyRange),
    Keys(&'a Rows, &'a Calendar),
}

impl TargetName {
    /// Returns the readable columns and the FROM clause's source. That is the view, which users see,
    /// unless interrupted DDL left it with columns that the state no longer has.
    async fn choose_relation(
        &self,
        http: &Http,
        table: &Table,
    ) -> Result<Option<(Member, String)>> {
        let [view, state] = self.find_view_and_state(http).await?;
        let Some(view) = view else { return Ok(None) };
        if let Some(state) = state {
            self.require_same_key(&state, table)?;
            if view.columns.iter().any(|(name, ..)| view.column(name) != state.column(name)) {
                http.require_no_row_policy(self.sql(STATE)).await?;
                let columns = state.view_of(|name| view.column(name).is_some());
                return Ok(Some((columns, self.select_current_rows())));
            }
        }
        http.require_no_row_policy(self.sql(VIEW)).await?;
        Ok(Some((view, self.sql(VIEW))))
    }

    fn select_current_rows(&self) -> String {
        format!("(SELECT * FROM {} FINAL WHERE _deleted = 0)", self.sql(STATE))
    }

    /// Reads the current rows. `known` is the prepared target, if there is one.
    pub async fn read(
        &self,
        http: &Http,
        known: Option<&Target>,
        table: &Table,
        wanted: Wanted<'_>,
    ) -> Result<RowStream> {
        let relation = match known {
            Some(target) => {
                target.members[VIEW].clone().map(|view| (view, self.select_current_rows()))
            }
            None => self.choose_relation(http, table).await?,
        };
        let Some((view, relation)) = relation else { return Ok(stream::empty().boxed()) };
        let supply = |(index, column): (usize, &Column)| {
            let (found, nullable) = view.get_column(&column.name)?;
            (found == base_type(column) || table.is_key(index) || widens(found, column))
                .then(|| Wire::new(column.kind, nullable))
        };
        let wires: Vec<_> = table.columns().iter().enumerate().map(supply).collect();
        if table.shape.key.iter().any(|&index| wires[index].is_none()) {
            return Err(target_unfit(
                table,
                &self.to_string(),
                "it has another key",
                "Set `key` as it was",
            ));
        }
        let cast = |(column, wire): (&Column, &Option<Wire>)| {
            Some(format!(
                "CAST({}, {})",
                quote_column(&column.name),
                literal(&wire.as_ref()?.type_name())
            ))
        };
        let conditions = match wanted {
            Wanted::Keys(keys, calendar) => vec![is_among(table, keys, calendar)],
            Wanted::Range(range) => range.conditions(table, |index, edge| {
                let column = &table.columns()[index];
                let (name, base) = (quote_column(&column.name), base_type(column));
                view.get_column(&column.name).filter(|&found| found == (&base, false))?;
                match edge {
                    Edge::Ordered(text) => Some([name, literal(&text)]),
                    // The server sorts a UUID by its second half.
                    Edge::Uuid(text) => Some([format!("toString({name})"), literal(&text)]),
                    Edge::Bytes(bytes) => (base == "String")
                        .then(|| [name, format!("unhex('{}')", hex::encode(bytes))]),
                }
            }),
        };
        let sql = format!(
            "SELECT {} FROM {relation} WHERE {}",
            list(table.columns().iter().zip(&wires).filter_map(cast)),
            if conditions.is_empty() { "1".to_owned() } else { conditions.join(" AND ") }
        );
        Ok(decode(http.row_binary(&sql)?, wires))
    }
}

fn is_among(table: &Table, keys: &Rows, calendar: &Calendar) -> String {
    let wires: Vec<_> = table.key_columns().map(|column| Wire::new(column.kind, false)).collect();
    let mut data = Vec::new();
    for key in keys.iter() {
        // A key that the target cannot hold is not in it.
        let start = data.len();
        let fits = |(wire, value): (&Wire, Value<'_>)| matches!(value, Value::Bytes(bytes) if wire.put(bytes, calendar, &mut data).is_ok());
        if !wires.iter().zip(key.values()).all(fits) {
            data.truncate(start);
        }
    }
    format!(
        "({}) IN (SELECT * FROM format(RowBinary, {}, unhex('{}')))",
        key_list(table),
        structure(wires.iter().map(|wire| wire.type_name())),
        hex::encode(data)
    )
}

/// A column with no wire is not in the answer.
fn decode(answer: clickhouse::query::BytesCursor, wires: Vec<Option<Wire>>) -> RowStream {
    stream::try_unfold(Some((answer, wires, BytesMut::new())), async |reading| {
        let Some((mut answer, wires, mut buffer)) = reading else { return Ok(None) };
        let mut rows = Rows::with_room(Rows::PIECE_BYTES);
        while rows.size() < Rows::PIECE_BYTES {
            let Some(chunk) = within(Limit::Bulk, "sink", answer.next())
                .await?
                .map_err(|error| classify(&error, false))?
            else {
                return if buffer.is_empty() { Ok(Some((rows, None))) } else { Err(garbled()) };
            };
            buffer.extend_from_slice(&chunk);
            let (mut input, mut unread) = (&buffer[..], buffer.len());
            let take_row = |input: &mut &[u8], rows: &mut Rows| {
                wires.iter().try_for_each(|wire| match wire {
                    Some(wire) => wire.take(input, rows),
                    None => {
                        rows.push_value(Value::Omitted);
                        Some(())
                    }
                })
            };
            while take_row(&mut input, &mut rows).is_some() {
                rows.end_row();
                unread = input.len();
            }
            rows.abandon_row();
            buffer.advance(buffer.len() - unread);
        }
        Ok(Some((rows, Some((answer, wires, buffer)))))
    })
    .boxed()
}
