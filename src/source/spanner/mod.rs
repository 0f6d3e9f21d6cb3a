//! Guards a reader of a Spanner change stream.

mod client;
mod rules;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};

use self::client::{Client, Session};
use self::rules::{Catalog, ChangeStream, Read};
use super::cloud::garbled;
use super::guarded::{Guarded, Notes, Sighting};
use super::timed;
use crate::config::TableConfig;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::model::Finding;

pub struct SpannerGuard {
    client: Client,
    database: Value,
    /// Validation lets only letters, digits and `_` into it.
    stream: String,
    tables: Vec<String>,
}

/// For `external.query`. A refusal's text is left out, since it can quote a row.
pub async fn select(endpoint: Endpoint, sql: &str) -> Result<Vec<Vec<Value>>> {
    let client = Client::connect(&endpoint).await?;
    let session = client.session().await?;
    let rows = session.rows(json!({"sql": sql})).await;
    session.end().await;
    rows?.map_err(|mut refusal| {
        refusal.message.clear();
        refusal.into()
    })
}

fn time(value: &Value, what: &str) -> Result<Timestamp> {
    value.as_str().and_then(|text| text.parse().ok()).ok_or_else(|| garbled(what))
}

fn text(row: &[Value], index: usize) -> Result<String> {
    row.get(index).and_then(Value::as_str).map(str::to_owned).ok_or_else(|| garbled("schema row"))
}

/// The PostgreSQL dialect spells it as text.
fn is_true(value: Option<&Value>) -> bool {
    value.is_some_and(|value| *value == true || *value == "YES")
}

/// Starts with the table's schema, which is left out if it is the default one.
fn table_name(row: &[Value]) -> Result<String> {
    let (schema, table) = (text(row, 0)?, text(row, 1)?);
    Ok(if ["", "public"].contains(&&*schema) { table } else { format!("{schema}.{table}") })
}

impl SpannerGuard {
    pub async fn connect(endpoint: Endpoint, stream: &str, tables: &[TableConfig]) -> Result<Self> {
        let name = |table: &TableConfig| {
            let (schema, table) = crate::names::split(&table.name)?;
            table_name(&[schema.map(|it| it.text).unwrap_or_default().into(), table.text.into()])
        };
        let tables = tables.iter().map(name).collect::<Result<_>>()?;
        let client = Client::connect(&endpoint).await?;
        Ok(Self { database: client.database().await?, client, stream: stream.to_owned(), tables })
    }

    fn is_postgres(&self) -> bool {
        self.database["databaseDialect"] == "POSTGRESQL"
    }

    /// `sql` names its one parameter `@p1`.
    fn bound(&self, sql: &str, kind: &str, value: &str) -> Value {
        let sql = if self.is_postgres() {
            sql.replace("@p1", "$1").replace('`', "\"")
        } else {
            sql.into()
        };
        json!({"sql": sql, "params": {"p1": value}, "paramTypes": {"p1": {"code": kind}}})
    }

    async fn view(
        &self,
        session: &Session<'_>,
        columns: &str,
        view: &str,
    ) -> Result<Vec<Vec<Value>>> {
        let sql = format!(
            "SELECT {columns} FROM information_schema.{view} WHERE LOWER(change_stream_name) = @p1"
        );
        Ok(session.rows(self.bound(&sql, "STRING", &self.stream.to_lowercase())).await??)
    }

    async fn change_stream(&self, session: &Session<'_>) -> Result<Option<ChangeStream>> {
        // One by one: a session runs one transaction at a time, and each query is one.
        let view = |columns, view| self.view(session, columns, view);
        let streams = view("`all`, change_stream_name", "change_streams").await?;
        let Some(row) = streams.first() else { return Ok(None) };
        let tables = view("table_schema, table_name, all_columns", "change_stream_tables").await?;
        let columns =
            view("table_schema, table_name, column_name", "change_stream_columns").await?;
        let options = view("option_name, option_value", "change_stream_options").await?;
        // It goes into a statement, so it may differ from the manifest's only in case.
        let name = Some(text(row, 1)?).filter(|name| name.eq_ignore_ascii_case(&self.stream));
        let (name, watches_all) = (name.ok_or_else(|| garbled("name"))?, is_true(row.first()));
        let mut stream = ChangeStream { name, watches_all, ..Default::default() };
        for row in tables {
            stream.tables.insert(table_name(&row)?, (!is_true(row.get(2))).then(Default::default));
        }
        // `change_stream_tables` has no rows for a stream `FOR ALL`.
        if watches_all {
            let sql = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'";
            for row in session.rows(json!({"sql": sql})).await?? {
                stream.tables.insert(table_name(&row)?, None);
            }
        }
        for row in columns {
            if let Some(Some(watched)) = stream.tables.get_mut(&table_name(&row)?) {
                watched.insert(text(&row, 2)?);
            }
        }
        for row in options {
            stream.options.insert(text(&row, 0)?.to_lowercase(), text(&row, 1)?);
        }
        Ok(Some(stream))
    }

    async fn catalog(&self, session: &Session<'_>) -> Result<Catalog> {
        let stream = self.change_stream(session).await?;
        let now = session.rows(json!({"sql": "SELECT CURRENT_TIMESTAMP"})).await??.concat();
        let field = |name: &str| self.database[name].as_str();
        Ok(Catalog {
            database: field("name").ok_or_else(|| garbled("name"))?.to_owned(),
            created: time(&self.database["createTime"], "createTime")?,
            version_retention: field("versionRetentionPeriod").unwrap_or("1h").to_owned(),
            earliest_version: field("earliestVersionTime").and_then(|time| time.parse().ok()),
            now: time(now.first().unwrap_or(&Value::Null), "time")?,
            is_filtered: self.client.role.is_some(),
            stream_name: self.stream.clone(),
            stream,
            tables: self.tables.clone(),
        })
    }

    /// With no partition token the answer holds only tokens, and no row's value.
    async fn read(
        &self,
        session: &Session<'_>,
        stream: &ChangeStream,
        start: Timestamp,
    ) -> Result<Read> {
        let sql = match self.is_postgres() {
            true => format!(
                "SELECT * FROM spanner.`{}`(@p1, @p1, NULL, 10000, NULL)",
                stream.postgres_read_function()
            ),
            false => {
                format!("SELECT ChangeRecord FROM READ_{}(@p1, @p1, NULL, 10000)", stream.name)
            }
        };
        let request = self.bound(&sql, "TIMESTAMP", &start.to_string());
        match session.execute("executeStreamingSql", request).await? {
            Ok(_) => Ok(Read::Accepted),
            Err(it) => Read::of_refusal(&it.status, &it.message).ok_or_else(|| it.into()),
        }
    }

    /// With no offset, judges one that is up to date.
    async fn sight(&self, offset: Option<Timestamp>, notes: &Notes) -> Result<Sighting> {
        let session = self.client.session().await?;
        let sighting = async {
            let catalog = self.catalog(&session).await?;
            let offset = offset.unwrap_or(catalog.now);
            let read = match &catalog.stream {
                Some(stream) => {
                    Some(self.read(&session, stream, catalog.start_of_read(offset, notes)).await?)
                }
                None => None,
            };
            rules::judge(&catalog, offset, read, notes)
        };
        let sighting = sighting.await;
        session.end().await;
        sighting
    }
}

#[async_trait]
impl Guarded for SpannerGuard {
    async fn preflight(&self) -> Result<Vec<Finding>> {
        let Sighting { loss, limits, .. } = self.sight(None, &Notes::new()).await?;
        let fix = "Make the change stream watch the manifest's tables";
        let loss = loss.map(|loss| Finding::error(&loss.reason, loss.message, fix));
        Ok(loss.into_iter().chain(limits.warnings).collect())
    }

    async fn look(&self, offset: Option<&str>, notes: &Notes) -> Result<Sighting> {
        let offset = offset
            .ok_or_else(|| Error::transient("OffsetUnknown", "Spanner keeps no reader's offset"))?;
        self.sight(Some(timed::parse(offset)?), notes).await
    }
}
