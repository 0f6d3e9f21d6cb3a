//! Rows out of a table by binary COPY or by key, and rows into a statement as one array a column.

use bytes::BytesMut;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::types::{CatalogColumn, wire_type};
use super::{Client, Pool, identifier, list};
use crate::error::Result;
use crate::model::{Edge, KeyRange, Kind, Row, RowStream, Rows, Table, Value};
use crate::tasks::{Limit, within};

type DriverError = Box<dyn std::error::Error + Sync + Send>;

pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const COPY_TRAILER: &[u8] = &(-1i16).to_be_bytes();

/// The kind in which values of `kind` travel to and from `column`. Text and bytes have one encoding.
pub fn choose_wire_kind(kind: Kind, column: &CatalogColumn) -> Kind {
    if kind == Kind::Text && column.base() == Some(Type::BYTEA) { Kind::Bytes } else { kind }
}

/// How a model table's columns are read from a relation.
#[derive(Debug, Clone)]
pub struct Selection {
    /// None: the relation cannot supply the column.
    columns: Vec<(Kind, Option<CatalogColumn>)>,
}

impl Selection {
    pub fn new(
        table: &Table,
        mut supply: impl FnMut(&crate::model::Column) -> Option<CatalogColumn>,
    ) -> Self {
        let select = |column: &crate::model::Column| {
            let found = supply(column);
            (
                found.as_ref().map_or(column.kind, |found| choose_wire_kind(column.kind, found)),
                found,
            )
        };
        Self { columns: table.columns().iter().map(select).collect() }
    }

    /// Over the alias `t`.
    pub fn expressions(&self) -> String {
        list(self.columns.iter().map(|(kind, found)| {
            found.as_ref().map_or("NULL::text".to_owned(), |found| found.read_as(*kind))
        }))
    }

    /// Conditions over the alias `t` that the rows in `range` meet.
    pub fn conditions(&self, table: &Table, range: &KeyRange) -> Vec<String> {
        range.conditions(table, |index, edge| {
            let (kind, found) = &self.columns[index];
            let value = found.as_ref().filter(|found| !found.nullable)?.read_as(*kind);
            let bytes = |bytes| format!("decode('{}', 'hex')", hex::encode(bytes));
            Some(match edge {
                Edge::Ordered(text) | Edge::Uuid(text) => [value, super::literal(&text)],
                Edge::Bytes(edge) if *kind == Kind::Bytes => [value, bytes(edge)],
                // A cast would drop the padding of a character(n).
                Edge::Bytes(edge) => [format!("convert_to(concat({value}), 'UTF8')"), bytes(edge)],
            })
        })
    }

    /// Whether the server's bytes are already the model's.
    fn is_verbatim(&self) -> bool {
        self.columns
            .iter()
            .all(|(kind, found)| found.is_some() && !matches!(kind, Kind::Float32 | Kind::Float64))
    }

    fn push<'a>(&self, values: impl Iterator<Item = Value<'a>>, rows: &mut Rows) {
        const NAN32: &[u8] = &f32::NAN.to_be_bytes();
        const NAN64: &[u8] = &f64::NAN.to_be_bytes();
        rows.push_values(self.columns.iter().zip(values).map(|((kind, found), value)| {
            match (kind, value) {
                _ if found.is_none() => Value::Omitted,
                (Kind::Float32, Value::Bytes(bytes))
                    if bytes.try_into().is_ok_and(|bytes| f32::from_be_bytes(bytes).is_nan()) =>
                {
                    Value::Bytes(NAN32)
                }
                (Kind::Float64, Value::Bytes(bytes))
                    if bytes.try_into().is_ok_and(|bytes| f64::from_be_bytes(bytes).is_nan()) =>
                {
                    Value::Bytes(NAN64)
                }
                _ => value,
            }
        }));
    }

    /// The server sends one row a message, with the header before the first.
    fn copy_reader(self) -> impl FnMut(bytes::Bytes, &mut Rows) {
        let verbatim = self.is_verbatim();
        let mut first = true;
        move |message, rows| {
            let skip = if std::mem::take(&mut first) { COPY_HEADER.len() } else { 0 };
            match message.get(skip..).and_then(|message| message.split_at_checked(2)) {
                Some((COPY_TRAILER, _)) | None => {}
                Some((_, row)) if verbatim => rows.push(Row(row)),
                Some((_, row)) => self.push(Row(row).values(), rows),
            }
        }
    }

    /// Copies out `relation`, on a connection that goes back to `pool` after the last row.
    pub async fn scan(
        self,
        pool: Pool,
        client: Client,
        relation: &str,
        conditions: &[String],
        snapshot: Option<&str>,
    ) -> Result<RowStream> {
        let adopt = snapshot
            .map(|name| format!("SET TRANSACTION SNAPSHOT {}", super::literal(name)))
            .unwrap_or_default();
        let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {adopt}");
        let sql = format!(
            "COPY (SELECT {} FROM {relation} WHERE {}) TO STDOUT (FORMAT binary)",
            self.expressions(),
            if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") }
        );
        let copy = client.call(Limit::Bulk, client.driver.copy_out(&sql));
        let messages = if client.is_pooled() {
            // COPY prepares a statement, which must not outlive the transaction.
            client.begin(&begin, "").await?;
            copy.await?
        } else {
            let (begun, messages) = futures::join!(client.begin(&begin, ""), copy);
            begun.and(messages)?
        };
        let side = client.side;
        let finish = async move {
            client.commit(Limit::Quick).await?;
            pool.give_back(client);
            Ok(None)
        };
        Ok(pieces(side, messages, self.copy_reader())
            .chain(stream::once(finish).try_filter_map(async |rows| Ok(rows)))
            .boxed())
    }

    /// The connection answers nothing else until the stream is read to its end or dropped.
    pub async fn fetch(
        self,
        client: &Client,
        relation: &str,
        table: &Table,
        keys: &Rows,
    ) -> Result<RowStream> {
        let key: Vec<_> = table.shape.key.iter().map(|&index| &self.columns[index]).collect();
        let mut matches = Vec::new();
        for (place, (kind, found)) in key.iter().enumerate() {
            let found = found.as_ref().ok_or_else(|| client.unexpected("table without its key"))?;
            let value = found.cast_from(*kind, &format!("u.c{place}"));
            matches.push(format!("t.{} = {value}", identifier(&found.name)));
        }
        let arrays: Vec<_> = key
            .iter()
            .enumerate()
            .map(|(place, (kind, _))| Array::of(*kind, keys.iter().map(|key| key.value(place))))
            .collect();
        // OFFSET 0 keeps it an index lookup for each key, whatever the statistics say.
        let sql = format!(
            "SELECT found.* FROM {}, LATERAL (SELECT {} FROM {relation} WHERE {} OFFSET 0) found",
            unnest(arrays.len()),
            self.expressions(),
            matches.join(" AND ")
        );
        self.query(client, &sql, &arrays).await
    }

    /// The rows of `sql`, whose columns are those of [`Self::expressions`].
    pub async fn query(self, client: &Client, sql: &str, arrays: &[Array]) -> Result<RowStream> {
        let query = client.driver.query_typed_raw(sql, Array::typed(arrays));
        let rows = client.read_stream(client.call(Limit::Bulk, query)).await?;
        let add = move |row: tokio_postgres::Row, rows: &mut Rows| {
            self.push(
                (0..row.len()).map(|index| {
                    row.get::<_, Option<Raw>>(index).map_or(Value::Null, |raw| Value::Bytes(raw.0))
                }),
                rows,
            );
        };
        Ok(pieces(client.side, rows, add))
    }
}

fn pieces<T: Send + 'static>(
    side: crate::config::Side,
    items: impl Stream<Item = Result<T, tokio_postgres::Error>> + Send + 'static,
    add: impl FnMut(T, &mut Rows) + Send + 'static,
) -> RowStream {
    stream::try_unfold((items.boxed().fuse(), add), move |(mut items, mut add)| async move {
        let mut rows = Rows::with_room(Rows::PIECE_BYTES);
        let fill = async {
            while rows.size() < Rows::PIECE_BYTES
                && let Some(item) = items.try_next().await?
            {
                add(item, &mut rows);
            }
            Ok(())
        };
        within(Limit::Bulk, side.name(), fill)
            .await?
            .map_err(|error| super::classify(side, &error))?;
        Ok((!rows.is_empty()).then_some((rows, (items, add))))
    })
    .boxed()
}

/// The parameters as a relation `u` with the columns `c0`, `c1` and so on.
pub fn unnest(arrays: usize) -> String {
    // In a select list the arrays stream; in FROM each would first be stored.
    format!(
        "(SELECT {}) u",
        list((0..arrays).map(|index| format!("unnest(${}) AS c{index}", index + 1)))
    )
}

/// A one-dimensional array in binary form.
pub struct Array {
    bytes: Vec<u8>,
    of: Type,
}

impl Array {
    pub fn of<'a>(kind: Kind, values: impl ExactSizeIterator<Item = Value<'a>>) -> Self {
        let mut array = Self::empty(kind, values.len());
        values.for_each(|value| array.push(value));
        array
    }

    /// For exactly `length` pushes.
    pub fn empty(kind: Kind, length: usize) -> Self {
        let (element, of) = wire_type(kind);
        let header = [1, 1, element.oid(), length as u32, 1];
        Self { bytes: header.into_iter().flat_map(u32::to_be_bytes).collect(), of }
    }

    pub fn push(&mut self, value: Value<'_>) {
        put_value(value, &mut self.bytes);
    }

    pub fn typed(arrays: &[Self]) -> Vec<(&(dyn ToSql + Sync), Type)> {
        arrays.iter().map(|array| (array as _, array.of.clone())).collect()
    }
}

/// As COPY and arrays frame a value.
pub fn put_value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Bytes(bytes) => {
            out.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(bytes);
        }
        Value::Null | Value::Omitted => out.extend_from_slice(&(-1i32).to_be_bytes()),
    }
}

/// The driver logs parameters at its debug level.
impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes.len())
    }
}

impl ToSql for Array {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, DriverError> {
        out.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, DriverError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[cfg(test)]
mod fuzz;
