//! Finds the table and column of text that cannot be converted to UTF-8.
//!
//! The server's own error names neither. A SQL_ASCII database converts nothing, so its WAL is read
//! unchecked and validated here, and an invalid value stops only its own table.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::{PostgresSource, reader};
use crate::error::{Class, Error, Result};
use crate::model::{Batch, Column, Kind, Position, RowStream, Table, Value};
use crate::pg::{identifier, list, qualified};
use crate::retention::Gap;
use crate::source::{HISTORY_INCOMPLETE, Log, LogEvent, Subscription};
use crate::state::Loss;
use crate::tasks::Limit;

const INVALID_ENCODING: &str = "InvalidEncoding";
/// The reason of the server's data exceptions, which include conversion errors.
const DATA_ERROR: &str = "DataError";
const SQL_ASCII: &str = "SQL_ASCII";
/// In a SQL_ASCII database a regular expression matches bytes.
const UTF8_PATTERN: &str = r"^(?:[\x01-\x7f]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*$";

/// Turns the server's validation off for a replication session whose batches `read_valid_log` checks.
pub const DISABLE_VALIDATION: &str = "SELECT set_config('client_encoding', 'SQL_ASCII', false)
    WHERE current_setting('server_encoding') = 'SQL_ASCII';";

impl PostgresSource {
    async fn get_encoding(&self) -> Result<String> {
        self.client.json_one("SELECT to_json(current_setting('server_encoding'))::text", &[]).await
    }

    pub(super) async fn read_valid_log(
        &self,
        identity: &str,
        from: &Position,
        subscriptions: Vec<Subscription>,
    ) -> Result<Log> {
        let tables: Arc<[Arc<Table>]> =
            subscriptions.iter().map(|subscription| subscription.table.clone()).collect();
        let (encoding, log) = futures::join!(
            self.get_encoding(),
            reader::start(self.clone(), identity, from, subscriptions)
        );
        let mut log = match log {
            Ok(log) => log,
            Err(error) => return Err(self.explain_log_error(&tables, error).await),
        };
        match encoding?.as_str() {
            "UTF8" => {}
            SQL_ASCII => {
                let validate = move |event| match &event {
                    LogEvent::Batch(batch) => find_invalid_value(&tables, batch).unwrap_or(event),
                    _ => event,
                };
                log.events = log.events.map_ok(validate).boxed();
            }
            _ => {
                let source = self.clone();
                let explain = move |error| {
                    let (source, tables) = (source.clone(), tables.clone());
                    async move { Err(source.explain_log_error(&tables, error).await) }
                };
                log.events = log.events.or_else(explain).boxed();
            }
        }
        Ok(log)
    }

    /// The server fails at the same change on every attempt, whichever tables are subscribed to.
    async fn explain_log_error(&self, tables: &[Arc<Table>], error: Error) -> Error {
        if error.reason != DATA_ERROR {
            return error;
        }
        let encoding = match self.get_encoding().await {
            Ok(encoding) if encoding != "UTF8" => encoding,
            _ => return error,
        };
        let mut cause = format!(
            "A published table had a {encoding} character with no UTF-8 equivalent, which the server's log names"
        );
        for table in tables {
            if let Ok(Some(found)) = self.diagnose_table(table, &encoding).await {
                cause = format!("{}. {}", found.message, build_remedy(table, &[], &encoding));
                break;
            }
        }
        let message = format!("PostgreSQL cannot decode the WAL past a change. {cause}");
        Error::new(Class::NeedsResync, HISTORY_INCOMPLETE, message, Gap::NEXT_STEP)
    }

    pub(super) fn explain_scan_errors(&self, table: Arc<Table>, rows: RowStream) -> RowStream {
        let source = self.clone();
        let explain = move |error| {
            let (source, table) = (source.clone(), table.clone());
            async move { Err(source.explain_scan_error(&table, error).await) }
        };
        rows.or_else(explain).boxed()
    }

    pub(super) async fn explain_scan_error(&self, table: &Table, error: Error) -> Error {
        if error.reason != DATA_ERROR {
            return error;
        }
        let diagnosis = async { self.diagnose_table(table, &self.get_encoding().await?).await };
        diagnosis.await.ok().flatten().unwrap_or_else(|| Error {
            message: format!("Table {} cannot be read. {}", table.name, error.message),
            ..error
        })
    }

    /// Bisects the text columns, so that a wide table takes few scans. None: all of them convert.
    async fn diagnose_table(&self, table: &Table, encoding: &str) -> Result<Option<Error>> {
        let columns: Vec<_> =
            table.columns().iter().filter(|column| column.kind == Kind::Text).collect();
        if encoding == "UTF8" || columns.is_empty() {
            return Ok(None);
        }
        let ((_, relation), client) =
            futures::try_join!(self.selection(table), self.acquire_client())?;
        let mut pending = vec![&columns[..]];
        let mut invalid = Vec::new();
        while let Some(group) = pending.pop() {
            let counts = group.iter().map(|column| {
                format!("count(convert_to(concat(t.{}), 'UTF8'))", identifier(&column.name))
            });
            let sql = format!("SELECT {} FROM {relation}", list(counts));
            match client.run(Limit::Long, &sql).await {
                Ok(()) => {}
                Err(error) if error.reason != DATA_ERROR => return Err(error),
                Err(_) if group.len() == 1 => invalid.push(group[0]),
                Err(_) => {
                    let (left, right) = group.split_at(group.len() / 2);
                    pending.extend([right, left]);
                }
            }
        }
        self.pool.give_back(client);
        if invalid.is_empty() {
            return Ok(None);
        }
        let remedy = format!(
            "{} Or name the column in `exclude`. `hold: true` on the table lets the others go on meanwhile",
            build_remedy(table, &invalid, encoding)
        );
        let message = describe_columns(table, &invalid, encoding);
        Ok(Some(Error::refused(INVALID_ENCODING, message, remedy)))
    }
}

fn find_invalid_value(tables: &[Arc<Table>], batch: &Batch) -> Option<LogEvent> {
    batch.deltas.iter().find_map(|(&index, delta)| {
        let table = &tables[index];
        let columns = delta.rows.iter().find_map(|row| {
            let invalid = table.columns().iter().zip(row.values()).filter(|(column, value)| {
                column.kind == Kind::Text
                    && matches!(value, Value::Bytes(bytes) if std::str::from_utf8(bytes).is_err())
            });
            let columns: Vec<_> = invalid.map(|(column, _)| column).collect();
            (!columns.is_empty()).then_some(columns)
        })?;
        let message = format!(
            "{}. {} Or name the column in `exclude`. Then resync the table",
            describe_columns(table, &columns, SQL_ASCII),
            build_remedy(table, &columns, SQL_ASCII)
        );
        Some(LogEvent::TableLost(index, Loss::new(INVALID_ENCODING, message)))
    })
}

fn describe_columns(table: &Table, columns: &[&Column], encoding: &str) -> String {
    let noun = if columns.len() == 1 { "column" } else { "columns" };
    format!(
        "Table {} has bytes in the {noun} {} that cannot be converted from the database's encoding, {encoding}, to UTF-8",
        table.name,
        list(columns.iter().map(|column| column.name.clone()))
    )
}

fn build_remedy(table: &Table, columns: &[&Column], encoding: &str) -> String {
    if encoding != SQL_ASCII {
        return "Update those values in the source; the server's log names the byte sequence."
            .to_owned();
    }
    let assignments = columns.iter().map(|column| {
        let name = identifier(&column.name);
        // An assignment checks a column's length, where a cast would truncate.
        let cast = match column.native.name.as_str() {
            native @ ("json" | "jsonb" | "xml" | "json[]" | "jsonb[]") => format!("::{native}"),
            native if native.ends_with("[]") => "::text[]".to_owned(),
            _ => String::new(),
        };
        format!(
            "{name} = CASE WHEN {name}::text ~ utf8_pattern THEN {name}::text \
             ELSE convert_from(convert(convert_to({name}::text, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8') END{cast}"
        )
    });
    let conditions: Vec<_> = columns
        .iter()
        .map(|column| format!("{}::text !~ utf8_pattern", identifier(&column.name)))
        .collect();
    // One statement, since a row with only some of its columns converted would reach the WAL.
    format!(
        "Convert those values in the source, which changes the bytes that the application reads. If they are LATIN1: \
         UPDATE {} SET {} FROM (VALUES ('{UTF8_PATTERN}')) utf8 (utf8_pattern) WHERE {};",
        qualified(&table.schema, &table.bare_name),
        list(assignments),
        conditions.join(" OR ")
    )
}
