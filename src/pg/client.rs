//! SQL connections. Every call has a time limit, and no error quotes a row.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::Address;
use super::session::PooledSession;
use crate::config::Side;
use crate::endpoint::unreachable;
use crate::error::{Error, Result};
use crate::tasks::{Background, Limit, within};

/// The database behind a connection.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Server {
    /// Survives restarts, failovers and physical restores.
    pub identity: String,
    /// Does not.
    pub instance: String,
    pub version: u32,
    pub standby: bool,
    pub database: String,
    pub user: String,
}

impl Server {
    pub const QUERY: &str = "SELECT json_build_object('identity', identity,
            'instance', identity || '/' || pg_postmaster_start_time() || '/' || pg_is_in_recovery(),
            'version', current_setting('server_version_num')::int, 'standby', pg_is_in_recovery(),
            'database', current_database(), 'user', current_user)::text
        FROM (SELECT system_identifier || '/' || d.oid AS identity
              FROM pg_control_system(), pg_database d WHERE datname = current_database()) s";
}

pub struct Client {
    pub driver: tokio_postgres::Client,
    pub side: Side,
    /// How often each query has been sent, or its prepared statement.
    queries: Mutex<HashMap<String, Sent>>,
    /// None: the backend is this client's own.
    pub(super) pooled: Option<PooledSession>,
    _connection: Background<()>,
}

enum Sent {
    Times(usize),
    Prepared(Statement),
}

/// Planning is most of a catalog query's cost, and preparing one costs a round trip.
const PREPARE_AFTER: usize = 8;

impl Client {
    async fn connect(address: &Address) -> Result<(Self, Server)> {
        let side = address.side;
        let startup_name = format!("tidemark-{:016x}", fastrand::u64(..));
        let mut config = address.config.clone();
        let connecting = config
            .application_name(&startup_name)
            .connect(tokio_postgres_rustls::MakeRustlsConnect::new((*address.tls).clone()));
        let (driver, connection) = within(Limit::Quick, side.name(), connecting)
            .await?
            .map_err(|error| classify(side, &error))?;
        // The calls on the connection report its failure.
        let _connection = Background::spawn(async { drop(connection.await) });
        let mut client =
            Self { driver, side, queries: Mutex::default(), pooled: None, _connection };
        let application_name = address.config.get_application_name().unwrap_or_default();
        let server = client.start_session(&startup_name, application_name).await?;
        Ok((client, server))
    }

    pub async fn call<T>(
        &self,
        limit: Limit,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        within(limit, self.side.name(), call).await?.map_err(|error| classify(self.side, &error))
    }

    pub async fn run(&self, limit: Limit, statements: &str) -> Result<()> {
        self.call(limit, self.driver.batch_execute(statements)).await
    }

    /// Binds text parameters and returns the number of rows affected.
    pub async fn execute(&self, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        self.call(Limit::Bulk, self.driver.execute_typed(sql, &as_text(parameters))).await
    }

    /// Runs a query whose one column is JSON text.
    pub async fn json<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &[&str],
    ) -> Result<Vec<T>> {
        self.query_json(Limit::Quick, sql, parameters).await
    }

    /// As [`Self::json`], under `limit`.
    pub async fn query_json<T: DeserializeOwned>(
        &self,
        limit: Limit,
        sql: &str,
        parameters: &[&str],
    ) -> Result<Vec<T>> {
        // Rows are parsed as they arrive: the catalog of 1,000 wide tables is tens of megabytes of JSON.
        let parse_row = |row: tokio_postgres::Row| {
            serde_json::from_str::<T>(row.get::<_, Option<&str>>(0).unwrap_or("null")).ok()
        };
        let parsing = async {
            let rows = self.query(sql, parameters).await?;
            rows.map_ok(parse_row).try_collect::<Vec<Option<T>>>().await
        };
        let values = self.read(self.call(limit, parsing)).await?;
        values.into_iter().collect::<Option<_>>().ok_or_else(|| self.unexpected("catalog entry"))
    }

    async fn query(
        &self,
        sql: &str,
        parameters: &[&str],
    ) -> Result<tokio_postgres::RowStream, tokio_postgres::Error> {
        let is_rare = match self.queries().entry(sql.to_owned()).or_insert(Sent::Times(0)) {
            Sent::Prepared(_) => false,
            Sent::Times(times) => std::mem::replace(times, *times + 1) < PREPARE_AFTER,
        };
        if is_rare || self.is_pooled() {
            let typed: Vec<_> =
                parameters.iter().map(|&text| (text.to_owned(), Type::TEXT)).collect();
            return self.driver.query_typed_raw(sql, typed).await;
        }
        let statement = self.prepared(sql, &vec![Type::TEXT; parameters.len()]).await?;
        let values: Vec<_> = parameters.iter().map(|&text| text.to_owned()).collect();
        self.driver.query_raw(&statement, values).await
    }

    /// Takes a round trip only the first time. Behind a pooler it takes one each time, and the
    /// caller must prepare and drop the statement within one transaction.
    pub async fn prepared(
        &self,
        sql: &str,
        types: &[Type],
    ) -> Result<Statement, tokio_postgres::Error> {
        if let Some(Sent::Prepared(statement)) = self.queries().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.driver.prepare_typed(sql, types).await?;
        if !self.is_pooled() {
            self.queries().insert(sql.to_owned(), Sent::Prepared(statement.clone()));
        }
        Ok(statement)
    }

    fn queries(&self) -> MutexGuard<'_, HashMap<String, Sent>> {
        self.queries.lock().expect("no holder panics")
    }

    pub async fn json_one<T: DeserializeOwned>(&self, sql: &str, parameters: &[&str]) -> Result<T> {
        self.json(sql, parameters).await?.pop().ok_or_else(|| self.unexpected("empty answer"))
    }

    pub fn unexpected(&self, what: &str) -> Error {
        Error::transient(
            "UnexpectedAnswer",
            format!("The {} sent an unexpected {what}", self.side.name()),
        )
    }
}

/// Up to two rows of a user's query. As a prepared statement it is one, and cannot end its transaction.
pub async fn select(address: Address, sql: &str) -> Result<Vec<Vec<Json>>> {
    let (client, _) = Client::connect(&address).await?;
    client.begin("BEGIN READ ONLY", "SET LOCAL statement_timeout = '20s'").await?;
    let sql = format!(
        "SELECT (SELECT json_agg(value) FROM json_each(row_to_json(answer)))::text FROM (\n{sql}\n) answer LIMIT 2"
    );
    let rows = client.json(&sql, &[]).await?;
    client.rollback().await.map(|()| rows)
}

pub fn as_text<T: ToSql + Sync>(parameters: &[T]) -> Vec<(&(dyn ToSql + Sync), Type)> {
    parameters.iter().map(|parameter| (parameter as _, Type::TEXT)).collect()
}

pub fn classify(side: Side, error: &tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(error) => server_error(side, error.code().code(), error.message()),
        None => unreachable(side, error),
    }
}

pub fn server_error(side: Side, code: &str, message: &str) -> Error {
    let side = side.name();
    let said = format!("The {side} said: {message} (SQLSTATE {code})");
    let code = if code == "08P01" { translate_pooler_code(message).unwrap_or(code) } else { code };
    match (code.get(..2).unwrap_or(""), code) {
        // These messages quote values.
        ("22" | "23" | "P0", _) => Error::refused(
            "DataError",
            format!("The {side} rejected a value (SQLSTATE {code})"),
            "The server's own log has the details",
        ),
        ("28", _) => Error::refused(
            "LoginFailed",
            said,
            "Check the user name and password, and the server's pg_hba.conf",
        ),
        (_, "3D000") => {
            Error::refused("DatabaseMissing", said, "Create the database, or correct the URL")
        }
        (_, "42501") => Error::refused(
            "PermissionDenied",
            said,
            "`tidemark preflight` lists the rights to grant",
        ),
        ("08", _) if message.starts_with("unsupported startup parameter") => Error::refused(
            "BadConnection",
            said,
            "Remove that parameter from the URL, or add it to the pooler's ignore_startup_parameters",
        ),
        // A column or table that has just gone is seen for what it is on the next attempt.
        ("XX", _) | (_, "42703" | "42704" | "42P01" | "55000" | "53400" | "58P01") => {
            Error::transient("ServerError", said).with_retry_limit()
        }
        // 42P05: another client left a prepared statement in a pooled backend. A retry uses a new name.
        ("08" | "25" | "40" | "53" | "55" | "57" | "58", _) | (_, "42P05") => {
            Error::transient("ServerError", said)
        }
        _ => Error::refused("ServerError", said, ""),
    }
}

/// PgBouncer reports all its own errors as 08P01. Returns the SQLSTATE that a server would use.
fn translate_pooler_code(message: &str) -> Option<&'static str> {
    if message.contains("authentication failed") || message.starts_with("no such user") {
        return Some("28P01");
    }
    message.starts_with("no such database").then_some("3D000")
}

/// Connections to one running server.
#[derive(Clone)]
pub struct Pool {
    pub address: Arc<Address>,
    pub server: Arc<Server>,
    idle: Arc<Mutex<Vec<Client>>>,
}

impl Pool {
    /// Returns the first connection too.
    pub async fn connect(address: Address) -> Result<(Self, Client)> {
        let (client, server) = Client::connect(&address).await?;
        Ok((
            Self { address: Arc::new(address), server: Arc::new(server), idle: Arc::default() },
            client,
        ))
    }

    pub async fn take(&self) -> Result<Client> {
        let idle = self.idle.lock().expect("no holder panics").pop();
        if let Some(client) = idle.filter(|client| !client.driver.is_closed()) {
            return Ok(client);
        }
        let (client, server) = Client::connect(&self.address).await?;
        self.require_same(&server)?;
        Ok(client)
    }

    pub fn require_same(&self, server: &Server) -> Result<()> {
        if server.instance == self.server.instance {
            return Ok(());
        }
        Err(Error::transient(
            "ServerChanged",
            format!("The {} restarted or moved", self.address.side.name()),
        ))
    }

    /// The connection must be outside a transaction.
    pub fn give_back(&self, client: Client) {
        self.idle.lock().expect("no holder panics").push(client);
    }
}
