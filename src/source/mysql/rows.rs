//! Reads rows from tables: all of them, or those with some keys.
//!
//! A read takes no row lock, but ALTER TABLE waits for it, and the application behind that. So a table
//! is read in short statements, each from the last key of the one before. Each is read to its end
//! before its rows are handed on, so that a stalled sink keeps none open.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row as Sent};

use super::MySqlSource;
use super::catalog::changed;
use super::client::{all, call, promptly};
use super::datum::Datum;
use super::sql::{identifier, list, text};
use super::types::{CatalogColumn, is_date};
use crate::error::{Error, Result};
use crate::model::{Column, Edge, Kind, Row, Rows, Table, Value};
use crate::source::Scope;
use crate::tasks::{Limit, Outlet};

const ROWS_PER_STATEMENT: usize = 50_000;
/// The first statement asks for this many rows, and each later one for at most this many times more.
const GROWTH: usize = 16;
/// What a statement is meant to return. Each costs two round trips.
const STATEMENT_BYTES: usize = 3 * Rows::PIECE_BYTES;
/// Past this it has to wait for its rows to be taken.
const HELD_BYTES: usize = 8 * Rows::PIECE_BYTES;
const KEYS_PER_STATEMENT: usize = 1000;

/// A table, and the catalog's view of each of its columns with that column's own kind.
struct Selection<'a> {
    table: &'a Table,
    columns: Vec<(CatalogColumn, Kind)>,
    select: String,
    plain_index: Option<String>,
}

pub fn misfit(table: &Table, column: &Column) -> String {
    format!(
        "The column {} of {} has a value that its type cannot carry, such as a zero date in a key",
        column.name, table.name
    )
}

fn as_utf8(value: &str) -> String {
    format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)")
}

impl Selection<'_> {
    fn key(&self) -> impl DoubleEndedIterator<Item = (usize, &CatalogColumn)> {
        self.table.shape.key.iter().map(|&index| (index, &self.columns[index].0))
    }

    /// Spelt out, since MySQL takes no range from a comparison of rows.
    fn after(&self, last: &Sent) -> String {
        let later = |rest: Option<String>, (index, column): (usize, &CatalogColumn)| {
            let (name, value) = (
                identifier(&column.name),
                column.literal(column.datum(column.kind(), &last[index])),
            );
            let tie = rest.map(|rest| format!(" OR {name} = {value} AND ({rest})"));
            Some(format!("{name} > {value}{}", tie.unwrap_or_default()))
        };
        self.key().rev().fold(None, later).unwrap_or_default()
    }

    /// A condition that the rows in scope meet.
    fn within(&self, scope: &Scope) -> String {
        let mut conditions = scope.range.conditions(self.table, |index, edge| {
            let (found, kind) = &self.columns[index];
            let name = identifier(&found.name);
            let bytes = |edge| found.literal(Datum::Bytes(edge));
            let printed = |value: &str, edge| Some([as_utf8(value), bytes(edge)]);
            match &edge {
                _ if *kind != self.table.columns()[index].kind => None,
                Edge::Ordered(number) if !is_date(*kind) && found.base != "year" => {
                    Some([name, number.clone()])
                }
                Edge::Ordered(moment) if is_date(*kind) => Some([name, text(moment)]),
                Edge::Uuid(edge) => printed(&name, edge.as_bytes()),
                Edge::Bytes(edge) if found.base.ends_with("binary") => Some([name, bytes(edge)]),
                Edge::Bytes(edge) if *kind == Kind::Text => printed(&name, edge),
                // A sum has no ZEROFILL.
                Edge::Bytes(edge) if *kind != Kind::Bytes => printed(&format!("{name} + 0"), edge),
                _ => None,
            }
        });
        conditions.extend((scope.one_in > 1).then(|| format!("RAND() * {} < 1", scope.one_in)));
        conditions.iter().fold("TRUE".to_owned(), |all, one| format!("{all} AND ({one})"))
    }

    /// None: no row can have this key. `as_converted`: find it whatever bytes it has, but by no index.
    fn equal_to(&self, key: Row<'_>, as_converted: bool) -> Option<String> {
        let equal = |((index, column), value): ((usize, &CatalogColumn), Value<'_>)| {
            let Value::Bytes(bytes) = value else { return None };
            if as_converted && column.may_not_convert_back() {
                let (name, value) = (identifier(&column.name), column.literal(Datum::Bytes(bytes)));
                return Some(format!("{} = {value}", as_utf8(&name)));
            }
            Some(format!(
                "{} = {}",
                identifier(&column.name),
                column.literal_of(self.table.columns()[index].kind, bytes)?
            ))
        };
        Some(self.key().zip(key.values()).map(equal).collect::<Option<Vec<_>>>()?.join(" AND "))
    }

    fn push(&self, sent: &Sent, rows: &mut Rows) -> Result<()> {
        for (index, (column, (found, kind))) in
            self.table.columns().iter().zip(&self.columns).enumerate()
        {
            found.datum(*kind, &sent[index]).push(column.kind, column.nullable, rows).ok_or_else(
                || match self.table.is_key(index) {
                    true => Error::refused(
                        "ValueRefused",
                        misfit(self.table, column),
                        "Name the column in `textColumns`",
                    ),
                    false => changed(self.table),
                },
            )?;
        }
        rows.end_row();
        Ok(())
    }

    /// If there were `limit` rows, returns the last and the size of all. A prepared statement gives
    /// floats exactly.
    async fn pour(
        &self,
        connection: &mut Conn,
        clauses: &str,
        limit: usize,
        out: &mut Outlet<Rows>,
    ) -> Result<Option<(Sent, usize)>> {
        let statement =
            call(Limit::Bulk, connection.prep(format!("{} {clauses}", self.select))).await?;
        let mut result = call(Limit::Bulk, connection.exec_iter(&statement, ())).await?;
        let (mut rows, mut count, mut size, mut last) = (Rows::default(), 0, 0, None);
        while let Some(sent) = promptly(result.next()).await? {
            self.push(&sent, &mut rows)?;
            count += 1;
            last = (count == limit).then_some(sent);
            if rows.size() >= HELD_BYTES {
                size += rows.size();
                out.send(std::mem::take(&mut rows)).await;
            }
        }
        call(Limit::Quick, connection.close(statement)).await?;
        size += rows.size();
        if !rows.is_empty() {
            out.send(rows).await;
        }
        Ok(last.map(|last| (last, size)))
    }

    async fn pour_scope(
        &self,
        connection: &mut Conn,
        scope: &Scope,
        out: &mut Outlet<Rows>,
    ) -> Result<()> {
        let within = format!("WHERE {}", self.within(scope));
        let Some(index) = &self.plain_index else {
            return self.pour(connection, &within, usize::MAX, out).await.map(drop);
        };
        let key = list(self.key().map(|(_, column)| identifier(&column.name)));
        let most = ROWS_PER_STATEMENT.div_ceil(scope.one_in.max(1) as usize);
        let (mut rest, mut limit) = ("TRUE".to_owned(), GROWTH.min(most));
        loop {
            // A sort would read the whole table for each piece, and go by only the start of a long key.
            let clauses =
                format!("FORCE INDEX ({index}) {within} AND ({rest}) ORDER BY {key} LIMIT {limit}");
            let Some((last, size)) = self.pour(connection, &clauses, limit, out).await? else {
                return Ok(());
            };
            rest = self.after(&last);
            limit = (limit * STATEMENT_BYTES).div_ceil(size).min(limit * GROWTH).min(most);
        }
    }
}

impl MySqlSource {
    async fn selection<'a>(&self, table: &'a Table) -> Result<Selection<'a>> {
        let entry = self.entry_of(table).await?.ok_or_else(|| changed(table))?;
        let unchanged = |column: &Column| {
            let found =
                entry.column(&column.name).filter(|found| found.declared == column.native.name)?;
            Some((found.clone(), found.kind()))
        };
        let columns = table
            .columns()
            .iter()
            .map(unchanged)
            .collect::<Option<_>>()
            .ok_or_else(|| changed(table))?;
        let names = list(table.columns().iter().map(|column| identifier(&column.name)));
        let select =
            format!("{} {names} FROM {}", self.get_select_prefix(), entry.wanted.name.sql());
        Ok(Selection { table, columns, select, plain_index: entry.plain_index().map(identifier) })
    }

    pub(super) async fn all_rows(
        &self,
        table: &Table,
        scope: &Scope,
        mut out: Outlet<Rows>,
    ) -> Result<()> {
        let (selection, mut connection) = (self.selection(table).await?, self.pool.take().await?);
        selection.pour_scope(&mut connection, scope, &mut out).await?;
        self.pool.give_back(connection);
        Ok(())
    }

    pub(super) async fn rows_by_key(
        &self,
        table: &Table,
        keys: &Rows,
        mut out: Outlet<Rows>,
    ) -> Result<()> {
        let (selection, mut connection) = (self.selection(table).await?, self.pool.take().await?);
        let may_miss = selection.key().any(|(_, column)| column.may_not_convert_back());
        for some in Vec::from_iter(keys.iter()).chunks(KEYS_PER_STATEMENT) {
            let any_of = |as_converted| {
                let each = some.iter().filter_map(|&key| selection.equal_to(key, as_converted));
                each.fold("FALSE".to_owned(), |any, one| any + " OR " + &one)
            };
            let mut any = any_of(false);
            if may_miss {
                let count =
                    format!("SELECT COUNT(*) FROM ({} WHERE {any}) AS found", selection.select);
                if all::<usize>(&mut connection, &count).await? != [some.len()] {
                    any = any_of(true);
                }
            }
            selection.pour(&mut connection, &format!("WHERE {any}"), usize::MAX, &mut out).await?;
        }
        self.pool.give_back(connection);
        Ok(())
    }
}
