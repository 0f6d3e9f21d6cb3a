//! Applies net changes as sets: deletes, then updates, then a COPY of the new rows.
//!
//! That fails where rows swap the values of a unique column, or where the target has drifted. The
//! step is then done again in a way that cannot conflict: all its rows out, then all in.

use bytes::Bytes;
use futures::future::{join, join_all};
use futures::{FutureExt, SinkExt};
use tokio_postgres::error::SqlState;

use super::PostgresSink;
use super::copy::{Encoding, put_row};
use super::target::Target;
use crate::error::{Error, Result};
use crate::model::{Kind, Row, Table, Value};
use crate::pg::rows::{Array, COPY_HEADER, COPY_TRAILER, choose_wire_kind, unnest};
use crate::pg::types::CatalogColumn;
use crate::pg::{Client, classify, identifier, list};
use crate::sink::fold::{Net, fold};
use crate::sink::{Write, row_refused};
use crate::tasks::{Limit, within};

/// Below both, COPY's extra round trips cost more than it saves.
const COPY_FROM_ROWS: usize = 200;
const COPY_FROM_BYTES: usize = 128 << 10;
const COPY_CHUNK_BYTES: usize = 128 << 10;
/// The server compresses a longer value, or stores it apart from its row.
const TOASTED_BYTES: usize = 2000;

enum Failure {
    /// The server refused some row.
    Row(tokio_postgres::Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Sends the statements in order, none waiting for an answer. After one fails, so do all the rest.
async fn in_flight<T>(
    statements: impl Iterator<Item = impl Future<Output = Result<T, Failure>>>,
) -> Result<Vec<T>, Failure> {
    join_all(statements).await.into_iter().collect()
}

impl PostgresSink {
    pub(super) async fn apply(&mut self, writes: &[Write<'_>]) -> Result<()> {
        let mut step = self.start_pipelined_step().await?;
        let nets: Vec<_> = writes.iter().map(|write| (write.table, fold(write))).collect();
        let quickly = async {
            let appliers: Vec<_> =
                nets.iter().map(|(table, net)| (self.applier(table), net)).collect();
            for (applier, _) in appliers.iter().filter(|(_, net)| net.truncate) {
                self.send_step(step.take()).await?;
                applier.empty().await?;
            }
            let copies: Vec<_> =
                appliers.iter().map(|(applier, net)| applier.encodings(&net.inserts)).collect();
            let changes = in_flight(appliers.iter().zip(&copies).map(|((applier, net), copy)| {
                applier.quickly(net, if copy.is_some() { &[] } else { &net.inserts })
            }));
            let (begun, updated) = join(self.send_step(step), changes).await;
            begun?;
            let short = appliers.iter().zip(updated?).filter(|(_, has_all)| !has_all);
            in_flight(short.map(|((applier, net), _)| applier.insert_absent(&net.upserts))).await?;
            // A COPY that starts in a failed transaction puts the driver out of step, so each goes alone.
            for ((applier, net), encodings) in appliers.iter().zip(&copies) {
                if let Some(encodings) = encodings {
                    applier.copy(&net.inserts, encodings).await?;
                }
            }
            Ok(())
        };
        match quickly.await {
            Ok(()) => {}
            Err(Failure::Other(error)) => return Err(error),
            Err(Failure::Row(_)) => {
                self.client.run(Limit::Quick, "ROLLBACK TO step").await?;
                self.require_valid_text(&nets)?;
                for (table, net) in &nets {
                    self.begin_step().await?;
                    self.applier(table).carefully(net).await?;
                }
            }
        }
        for (table, net) in &nets {
            self.require_stored_as_written(table, net).await?;
        }
        Ok(())
    }

    pub(super) fn applier<'a>(&'a self, table: &'a Table) -> Applier<'a> {
        let target = self.target(table);
        let found = |column: &crate::model::Column| {
            target.column(table, &column.name).expect("a prepared target has every column")
        };
        Applier {
            client: &self.client,
            table,
            target,
            columns: table.columns().iter().map(found).collect(),
        }
    }
}

pub(super) struct Applier<'a> {
    client: &'a Client,
    table: &'a Table,
    target: &'a Target,
    /// The target's column for each of the table's.
    columns: Vec<&'a CatalogColumn>,
}

impl Applier<'_> {
    /// Of the new rows, takes only `inserts`. Returns whether the target had every row that was to be updated.
    async fn quickly(&self, net: &Net<'_>, inserts: &[Row<'_>]) -> Result<bool, Failure> {
        let insert = self.insert();
        let statements = [
            self.delete(&net.deletes).boxed(),
            self.update(&net.upserts).boxed(),
            self.execute(&insert, inserts).boxed(),
        ];
        Ok(in_flight(statements.into_iter()).await?[1] >= net.upserts.len() as u64)
    }

    async fn update(&self, rows: &[Row<'_>]) -> Result<u64, Failure> {
        let mut long = vec![false; self.columns.len()];
        for row in rows.iter().filter(|row| row.0.len() > TOASTED_BYTES) {
            for (is_long, value) in long.iter_mut().zip(row.values()) {
                *is_long |= matches!(value, Value::Bytes(bytes) if bytes.len() > TOASTED_BYTES);
            }
        }
        let assignments: Vec<_> = self
            .written()
            .filter(|&index| !self.table.is_key(index))
            .map(|index| format!("{} = {}", self.name(index), self.new_value(index, &long)))
            .collect();
        if assignments.is_empty() {
            return Ok(0);
        }
        let sql = format!(
            "UPDATE {} SET {} FROM {} WHERE {}",
            self.target.aliased(),
            list(assignments),
            unnest(self.columns.len()),
            self.same_key(|_, column| column)
        );
        self.execute(&sql, rows).await
    }

    /// None: these rows cannot go by COPY, or are too few for it.
    fn encodings(&self, rows: &[Row<'_>]) -> Option<Vec<Encoding>> {
        let is_large = rows.len() >= COPY_FROM_ROWS
            || rows.iter().map(|row| row.0.len()).sum::<usize>() >= COPY_FROM_BYTES;
        let encode = |index| Encoding::of(self.get_kind(index), self.columns[index]);
        is_large.then(|| (0..self.columns.len()).map(encode).collect())?
    }

    async fn insert_absent(&self, rows: &[Row<'_>]) -> Result<u64, Failure> {
        // OFFSET 0 keeps it an index lookup for each row, while the insert grows the table.
        let sql = format!(
            "{} WHERE NOT EXISTS (SELECT FROM {} WHERE {} OFFSET 0)",
            self.insert(),
            self.target.aliased(),
            self.same_key(|_, column| column)
        );
        self.execute(&sql, rows).await
    }

    async fn carefully(&self, net: &Net<'_>) -> Result<()> {
        let rows = [&net.upserts[..], &net.inserts].concat();
        if net.truncate {
            self.empty().await?;
        }
        let cause = match self.delete(&net.deletes).await {
            Ok(_) => {
                self.client.run(Limit::Quick, "SAVEPOINT rows").await?;
                match self.replace(&rows).await {
                    Ok(()) => return Ok(()),
                    Err(Failure::Row(cause)) => return Err(self.blame(&rows, cause).await?),
                    Err(failure) => failure,
                }
            }
            Err(failure) => failure,
        };
        Err(match cause {
            Failure::Row(cause) => row_refused(
                self.table,
                None,
                &describe(&cause),
                "Change the target so that it takes the delete",
                None,
            ),
            Failure::Other(error) => error,
        })
    }

    /// TRUNCATE would block the target's readers, and show them an empty table from their own past.
    async fn empty(&self) -> Result<()> {
        self.client.run(Limit::Long, &format!("DELETE FROM {}", self.target.aliased())).await
    }

    async fn delete(&self, rows: &[Row<'_>]) -> Result<u64, Failure> {
        if rows.is_empty() {
            return Ok(0);
        }
        let key = |&index: &usize| {
            Array::of(self.get_kind(index), rows.iter().map(|row| row.value(index)))
        };
        let keys: Vec<_> = self.table.shape.key.iter().map(key).collect();
        let sql = format!(
            "DELETE FROM {} USING {} WHERE {}",
            self.target.aliased(),
            unnest(keys.len()),
            self.same_key(|place, _| place)
        );
        self.send(&sql, &keys).await
    }

    /// Takes the rows out and puts them back, with the values of the target's own columns.
    async fn replace(&self, rows: &[Row<'_>]) -> Result<(), Failure> {
        let (target, new, same_key) =
            (self.target.aliased(), unnest(self.columns.len()), self.same_key(|_, column| column));
        let own: Vec<_> =
            self.target.own_columns(self.table).map(|column| identifier(&column.name)).collect();
        let all = || self.written().map(|index| self.value(index));
        let returned = list(
            (0..self.columns.len())
                .map(|index| format!("u.c{index}"))
                .chain(own.iter().enumerate().map(|(at, name)| format!("t.{name} AS own{at}"))),
        );
        // The count makes the delete finish before the first insert.
        let again = format!(
            "WITH gone AS (DELETE FROM {target} USING {new} WHERE {same_key} RETURNING {returned})
            INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM gone u WHERE (SELECT count(*) FROM gone) > 0",
            self.target.name.sql(),
            list(self.written().map(|index| self.name(index)).chain(own.iter().cloned())),
            list(all().chain((0..own.len()).map(|at| format!("u.own{at}")))),
        );
        self.execute(&again, rows).await?;
        self.insert_absent(rows).await.map(drop)
    }

    /// Halves the rows until it has the one that the target refuses.
    async fn blame(&self, mut rows: &[Row<'_>], mut cause: tokio_postgres::Error) -> Result<Error> {
        const UNDO: &str = "ROLLBACK TO rows";
        self.client.run(Limit::Quick, UNDO).await?;
        while rows.len() > 1 {
            let (first, second) = rows.split_at(rows.len() / 2);
            match self.replace(first).await {
                Ok(()) => {
                    self.client.run(Limit::Quick, "SAVEPOINT rows").await?;
                    rows = second;
                }
                Err(Failure::Row(found)) => {
                    self.client.run(Limit::Quick, UNDO).await?;
                    (rows, cause) = (first, found);
                }
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        let mut column = cause.as_db_error().and_then(|error| error.column()).map(str::to_owned);
        if let Some(constraint) = cause.as_db_error().and_then(|error| error.constraint()) {
            let sql = "SELECT to_json(string_agg(attname, ', ' ORDER BY attnum))::text FROM pg_attribute WHERE attrelid = $1::regclass AND attnum IN (
                SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = attrelid AND conname = $2::name
                UNION SELECT unnest(indkey) FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = attrelid AND c.relname = $2::name)";
            column = column
                .or(self.client.json_one(sql, &[&self.target.name.sql(), constraint]).await?);
        }
        if column.is_none() {
            column = self.find_uncastable_columns(rows).await?;
        }
        let fix = if cause.code() == Some(&SqlState::UNTRANSLATABLE_CHARACTER) {
            "Stream to a database whose encoding is UTF8, or `exclude` the column"
        } else {
            "Change the target so that it takes the row"
        };
        let key = rows.first().map(|&row| self.table.show_key_of(row));
        Ok(row_refused(self.table, column.as_deref(), &describe(&cause), fix, key))
    }

    /// Binds one column at a time, since one bad value fails every statement that it is bound to.
    async fn find_uncastable_columns(&self, rows: &[Row<'_>]) -> Result<Option<String>> {
        let mut names = Vec::new();
        for (index, array) in self.build_arrays(rows).into_iter().enumerate() {
            let cast = format!("SELECT u.c0::{} FROM {}", self.columns[index].cast, unnest(1));
            match self.send(&cast, &[array]).await {
                Ok(_) => {}
                Err(Failure::Row(_)) => {
                    names.push(self.table.columns()[index].name.clone());
                    self.client.run(Limit::Quick, "ROLLBACK TO rows").await?;
                }
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        Ok((!names.is_empty()).then(|| list(names)))
    }

    fn get_kind(&self, index: usize) -> Kind {
        choose_wire_kind(self.table.columns()[index].kind, self.columns[index])
    }

    fn written(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].generated.is_empty())
    }

    fn name(&self, index: usize) -> String {
        identifier(&self.columns[index].name)
    }

    fn value(&self, index: usize) -> String {
        format!("u.c{index}::{}", self.columns[index].cast)
    }

    /// A long value that is as it was stays where it is stored, and is not compressed and logged again.
    fn new_value(&self, index: usize, long: &[bool]) -> String {
        let (kind, value) = (self.get_kind(index), self.value(index));
        let collation = match kind {
            Kind::Text if long[index] => r#" COLLATE "C""#,
            Kind::Bytes if long[index] => "",
            _ => return value,
        };
        let (name, old) = (self.name(index), self.columns[index].read_as(kind));
        format!("CASE WHEN ({old}) = u.c{index}{collation} THEN t.{name} ELSE {value} END")
    }

    /// `array` picks the parameter from a key column's place in the key and in the table.
    fn same_key(&self, array: fn(usize, usize) -> usize) -> String {
        let equal = |(place, &index): (usize, &usize)| {
            format!(
                "t.{} = u.c{}::{}",
                self.name(index),
                array(place, index),
                self.columns[index].cast
            )
        };
        self.table.shape.key.iter().enumerate().map(equal).collect::<Vec<_>>().join(" AND ")
    }

    fn insert(&self) -> String {
        let (names, values) = (
            list(self.written().map(|index| self.name(index))),
            list(self.written().map(|index| self.value(index))),
        );
        format!(
            "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {}",
            self.target.name.sql(),
            unnest(self.columns.len())
        )
    }

    /// Binds the rows as one array for each column.
    async fn execute(&self, sql: &str, rows: &[Row<'_>]) -> Result<u64, Failure> {
        if rows.is_empty() {
            return Ok(0);
        }
        self.send(sql, &self.build_arrays(rows)).await
    }

    pub(super) fn build_arrays(&self, rows: &[Row<'_>]) -> Vec<Array> {
        let create = |index| Array::empty(self.get_kind(index), rows.len());
        let mut arrays: Vec<_> = (0..self.columns.len()).map(create).collect();
        for row in rows {
            arrays.iter_mut().zip(row.values()).for_each(|(array, value)| array.push(value));
        }
        arrays
    }

    async fn send(&self, sql: &str, arrays: &[Array]) -> Result<u64, Failure> {
        self.attempt(self.client.driver.execute_typed(sql, &Array::typed(arrays))).await
    }

    async fn copy(&self, rows: &[Row<'_>], encodings: &[Encoding]) -> Result<u64, Failure> {
        let sql = format!(
            "COPY {} ({}) FROM STDIN (FORMAT binary)",
            self.target.name.sql(),
            list(self.written().map(|index| self.name(index)))
        );
        self.attempt(async {
            let statement = self.client.prepared(&sql, &[]).await?;
            let mut copy =
                std::pin::pin!(self.client.driver.copy_in::<_, Bytes>(&statement).await?);
            let mut chunk = COPY_HEADER.to_vec();
            for &row in rows {
                put_row(row, encodings, &mut chunk);
                if chunk.len() >= COPY_CHUNK_BYTES {
                    copy.send(
                        std::mem::replace(&mut chunk, Vec::with_capacity(2 * COPY_CHUNK_BYTES))
                            .into(),
                    )
                    .await?;
                }
            }
            chunk.extend_from_slice(COPY_TRAILER);
            copy.send(chunk.into()).await?;
            copy.finish().await
        })
        .await
    }

    async fn attempt<T>(
        &self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        within(Limit::Bulk, "sink", call).await?.map_err(|error| {
            match error.code().and_then(|code| code.code().get(..2)) {
                Some("22" | "23" | "54" | "P0") => Failure::Row(error),
                _ => Failure::Other(classify(self.client.side, &error)),
            }
        })
    }
}

/// The server's own message would quote the value.
fn describe(error: &tokio_postgres::Error) -> String {
    let constraint = error.as_db_error().and_then(|error| error.constraint());
    let code = error.code().map_or("", SqlState::code);
    let cause = match (code, constraint) {
        (_, Some(constraint)) => format!("it breaks the constraint {constraint}"),
        ("23502", _) => "the column does not allow NULL".to_owned(),
        ("22001" | "22003" | "22008" | "54000", _) => "the value is too large".to_owned(),
        ("22P02" | "22P03" | "22007", _) => "the value is not one of the column's type".to_owned(),
        ("22P05", _) => "the database's encoding lacks one of its characters".to_owned(),
        _ => "the server rejected it".to_owned(),
    };
    format!("{cause} (SQLSTATE {code})")
}
