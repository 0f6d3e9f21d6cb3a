//! Connections, with a time limit on every call and errors that quote no row.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Error as DriverFailure, IoError, Row, SslOpts, TlsError};

use super::address::Address;
use crate::config::Side;
use crate::endpoint::unreachable;
use crate::error::{Class, Error, Result};
use crate::tasks::{Limit, within};

pub const PERMISSION_DENIED: &str = "PermissionDenied";
pub const NO_SUCH_TABLE: &str = "TableMissing";
pub const LOCK_TIMEOUT: &str = "LockTimeout";
pub const NO_SUCH_EVENT: &str = "BinlogUnreadable";
/// The server would not send its log from the place asked for.
pub const LOG_REFUSED: &str = "BinlogRefused";

/// Undoes whatever the server's defaults could do to a read. A slow sink may hold one up for long.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES',
    autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_auto_is_null = 0,
    sql_quote_show_create = 1, net_write_timeout = 86400, wait_timeout = 86400
    /*M! , max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */
    /*!80000 , max_execution_time = 0, range_optimizer_max_mem_size = 0 */;
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";

#[derive(Clone)]
pub struct Pool {
    address: Address,
    idle: Arc<Mutex<Vec<Conn>>>,
    /// The server that the first connection led to. A name can lead to another after a failover.
    server: String,
}

impl Pool {
    pub async fn connect(mut address: Address) -> Result<Self> {
        let connect =
            |address: &Address| within(Limit::Quick, "source", Conn::new(address.options.clone()));
        let connection = match connect(&address).await? {
            Err(DriverFailure::Driver(DriverError::NoClientSslFlagFromServer))
                if address.is_tls_optional =>
            {
                address.options = address.options.ssl_opts(None::<SslOpts>);
                connect(&address).await?
            }
            connection => connection,
        };
        let mut connection = connection.map_err(failure)?;
        let server = introduce(&mut connection).await?;
        Ok(Self { address, idle: Arc::new(Mutex::new(vec![connection])), server })
    }

    /// MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub fn server(&self) -> &str {
        &self.server
    }

    pub async fn open(&self) -> Result<Conn> {
        let mut connection = call(Limit::Quick, Conn::new(self.address.options.clone())).await?;
        if introduce(&mut connection).await? != self.server {
            return Err(Error::transient(
                "SourceMoved",
                "The source's address now leads to another server",
            ));
        }
        Ok(connection)
    }

    pub async fn take(&self) -> Result<Conn> {
        let idle = self.idle.lock().expect("never poisoned").pop();
        match idle {
            Some(connection) => Ok(connection),
            None => self.open().await,
        }
    }

    pub fn give_back(&self, connection: Conn) {
        self.idle.lock().expect("never poisoned").push(connection);
    }

    pub async fn all<T: FromRow + Send + 'static>(&self, sql: &str) -> Result<Vec<T>> {
        let mut connection = self.take().await?;
        let rows = all(&mut connection, sql).await;
        // A refusal leaves the connection as it was.
        if rows.as_ref().err().is_none_or(|error| error.class == Class::Refused) {
            self.give_back(connection);
        }
        rows
    }

    /// The rows of all of `statements`, in one round trip.
    pub async fn query_batch(&self, statements: &[String]) -> Result<Vec<Row>> {
        let mut connection = self.take().await?;
        let mut rows = Vec::new();
        let mut results = call(Limit::Bulk, connection.query_iter(statements.join(";"))).await?;
        while !results.is_empty() {
            rows.extend(call(Limit::Bulk, results.collect::<Row>()).await?);
        }
        call(Limit::Quick, results.drop_result()).await?;
        self.give_back(connection);
        Ok(rows)
    }

    pub async fn one<T: FromRow + Send + 'static>(&self, sql: &str) -> Result<T> {
        self.all(sql).await?.pop().ok_or_else(unexpected_answer)
    }

    /// The global variables or status counters of these names that the server has.
    pub async fn show(&self, what: &str, names: &[&str]) -> Result<HashMap<String, String>> {
        let names = super::sql::list(names.iter().map(|name| format!("'{name}'")));
        let rows =
            self.all(&format!("SHOW GLOBAL {what} WHERE Variable_name IN ({names})")).await?;
        Ok(rows.into_iter().collect())
    }
}

async fn introduce(connection: &mut Conn) -> Result<String> {
    call(Limit::Quick, connection.query_drop(SESSION)).await?;
    let sql = "SELECT COALESCE(/*!80000 @@server_uuid, */ CONCAT('server-', @@global.server_id))";
    all(connection, sql).await?.pop().ok_or_else(unexpected_answer)
}

pub async fn all<T: FromRow + Send + 'static>(connection: &mut Conn, sql: &str) -> Result<Vec<T>> {
    let rows = call(Limit::Bulk, connection.query::<Row, _>(sql)).await?;
    rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| unexpected_answer())).collect()
}

pub async fn call<T>(
    limit: Limit,
    call: impl Future<Output = mysql_async::Result<T>>,
) -> Result<T> {
    within(limit, "source", call).await?.map_err(failure)
}

/// For the next row or event. Most are there already, and a timer costs more than they do.
pub async fn promptly<T>(next: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
    let mut next = std::pin::pin!(next);
    match futures::poll!(&mut next) {
        Poll::Ready(item) => item.map_err(failure),
        Poll::Pending => call(Limit::Bulk, next).await,
    }
}

pub fn unexpected_answer() -> Error {
    Error::refused(
        "UnexpectedAnswer",
        "The source answered in a way that MySQL and MariaDB do not",
        "Connect to the server itself, and not through a proxy that rewrites queries",
    )
}

/// A server's message is repeated only where it is known to quote no statement, row or login.
fn failure(error: DriverFailure) -> Error {
    let error = match error {
        DriverFailure::Server(error) => error,
        DriverFailure::Io(IoError::Io(error)) => return unreachable(Side::Source, &error),
        DriverFailure::Io(IoError::Tls(TlsError::Tls(error))) => {
            return unreachable(Side::Source, &error);
        }
        DriverFailure::Driver(DriverError::NoClientSslFlagFromServer) => {
            let remedy =
                "Give the server a certificate, or connect with ssl-mode=PREFERRED and no CA";
            return Error::refused("TlsFailed", "The source offers no TLS", remedy);
        }
        DriverFailure::Driver(
            DriverError::UnknownAuthPlugin { .. }
            | DriverError::CleartextPluginDisabled
            | DriverError::MysqlOldPasswordDisabled,
        ) => {
            let remedy = "Identify the user with caching_sha2_password or mysql_native_password";
            return Error::refused(
                "LoginFailed",
                "The source asks for a kind of login that is not supported",
                remedy,
            );
        }
        _ => return Error::transient("Unreachable", "The connection to the source failed"),
    };
    let (code, said) = (error.code, &error.message);
    let plain = format!("The source answered with error {code} (SQLSTATE {})", error.state);
    match code {
        1045 | 1130 | 1698 | 1820 | 1862 | 3118 | 3159 | 4151 => Error::refused(
            "LoginFailed",
            format!("The source refused the login (error {code})"),
            "Check the user, its password, the hosts that it may connect from, and whether it must use TLS",
        ),
        1044 | 1142 | 1143 | 1227 | 1370 => Error::refused(
            PERMISSION_DENIED,
            format!("The source's user lacks a right (error {code})"),
            "Run `tidemark preflight`, which names it",
        ),
        1049 | 1146 => Error::refused(NO_SUCH_TABLE, said, "Correct its name in spec.tables"),
        1054 | 1176 | 1412 | 1615 => {
            Error::transient("SchemaChanged", "A table changed while it was read")
        }
        1205 => Error::transient(LOCK_TIMEOUT, plain),
        1220 => Error::transient(NO_SUCH_EVENT, plain),
        1236 => Error::transient(
            LOG_REFUSED,
            format!("The source would not send its binary log: {said}"),
        ),
        1040
        | 1053
        | 1129
        | 1152..=1161
        | 1203
        | 1213
        | 1226
        | 1317
        | 1927
        | 1969
        | 3024
        | 4031 => Error::transient("Unreachable", plain),
        _ => Error::refused(
            "SourceFailed",
            plain,
            "Look the number up, and see the server's error log",
        ),
    }
}
