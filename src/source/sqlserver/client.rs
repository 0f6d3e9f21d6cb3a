//! Connections, with a time limit on every call and errors that hold no row value.

use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tiberius::error::Error as DriverError;
use tiberius::{AuthMethod, ColumnData, Config, Query};

use super::address::Address;
use super::tunnel::{self, Tunnel};
use super::values;
use crate::endpoint::Endpoint;
use crate::error::{Class, Error, Result};
use crate::tasks::{Limit, within};

pub type Cells = Vec<ColumnData<'static>>;

const DATABASE: &str =
    "SELECT d.name, USER_NAME() AS user_name, r.family_guid, r.recovery_fork_guid,
    d.snapshot_isolation_state, d.is_cdc_enabled, c.retention_period, c.retention_period_units,
    CAST(c.is_auto_cleanup_on AS bit) AS is_auto_cleanup_on,
    CAST(COLLATIONPROPERTY(d.collation_name, 'CodePage') AS int) AS code_page,
    CAST(DATABASEPROPERTYEX(d.name, 'Updateability') AS nvarchar(128)) AS updateability,
    CASE WHEN IS_MEMBER('db_owner') = 1 OR USER_NAME() = 'dbo' THEN 1 ELSE 0 END AS is_owner,
    HAS_PERMS_BY_NAME(QUOTENAME(d.name), 'DATABASE', 'VIEW DEFINITION') AS sees_every_table,
    CASE WHEN HAS_PERMS_BY_NAME(QUOTENAME(d.name), 'DATABASE', 'VIEW DATABASE STATE') = 1
        OR HAS_PERMS_BY_NAME(QUOTENAME(d.name), 'DATABASE', 'VIEW DATABASE PERFORMANCE STATE') = 1
        THEN 1 ELSE 0 END AS sees_state,
    HAS_PERMS_BY_NAME('cdc', 'SCHEMA', 'SELECT') AS reads_cdc
FROM sys.databases AS d
LEFT JOIN sys.database_recovery_status AS r ON r.database_id = d.database_id
LEFT JOIN sys.change_tracking_databases AS c ON c.database_id = d.database_id
WHERE d.name = DB_NAME()";

/// The database and the login's rights in it, as they were on connecting. A right is 1 if it is held.
#[derive(Debug, Clone, Deserialize)]
pub struct Database {
    pub name: String,
    pub user_name: String,
    /// The same in every replica, and in every restore of a backup.
    pub family_guid: Option<String>,
    /// New after a restore or a forced failover, either of which reuses versions and LSNs.
    pub recovery_fork_guid: Option<String>,
    snapshot_isolation_state: u8,
    pub is_cdc_enabled: bool,
    /// These three are None while Change Tracking is off.
    pub is_auto_cleanup_on: Option<bool>,
    pub retention_period: Option<u64>,
    pub retention_period_units: Option<u8>,
    pub code_page: Option<u32>,
    pub updateability: Option<String>,
    pub is_owner: Option<u8>,
    pub sees_every_table: Option<u8>,
    pub sees_state: Option<u8>,
    pub reads_cdc: Option<u8>,
}

impl Database {
    pub fn allows_snapshots(&self) -> bool {
        self.snapshot_isolation_state == 1
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Works whether or not the database allows snapshots.
    Catalog,
    /// For rows: it takes no locks, and sees each row once.
    Snapshot,
}

/// After an error, or a call that was cut short, it is dropped.
pub struct Client {
    driver: tiberius::Client<Tunnel>,
    isolation: Isolation,
}

impl Client {
    async fn connect(address: &Address) -> Result<(Self, Database)> {
        let log_in = async |address: &Address| {
            let mut config = Config::new();
            config.host(&address.host);
            config.database(&address.database);
            config.application_name("tidemark");
            config.authentication(AuthMethod::sql_server(&address.user, &address.password));
            config.handshake_timeout(None);
            config.command_timeout(None);
            let opening =
                async { Ok(tiberius::Client::connect(config, tunnel::open(address).await?).await) };
            within(Limit::Quick, "source", opening).await.flatten()
        };
        let driver = match log_in(address).await? {
            // A gateway, as Azure's, names the server behind it.
            Err(DriverError::Routing { host, port }) => {
                log_in(&Address { host, port, ..address.clone() }).await?
            }
            driver => driver,
        };
        let mut client = Self { driver: driver.map_err(classify)?, isolation: Isolation::Catalog };
        client.run("SET TEXTSIZE 2147483647").await?;
        // The server's cost limit would refuse each scan of a large table, for ever. A service that
        // refuses this statement has no such limit.
        match client.run("SET QUERY_GOVERNOR_COST_LIMIT 0").await {
            Err(error) if error.class == Class::Refused => {}
            outcome => outcome?,
        }
        let database = client.one(Query::new(DATABASE)).await?;
        Ok((client, database))
    }

    /// As a batch, so that settings and transactions outlast it.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        let call = async { self.driver.simple_query(sql).await?.into_results().await.map(drop) };
        within(Limit::Quick, "source", call).await?.map_err(classify)
    }

    /// Fields are matched by name. Binary values come as hex, and times as microseconds since 2000.
    pub async fn all<T: DeserializeOwned>(&mut self, query: Query<'_>) -> Result<Vec<T>> {
        let call = async { query.query(&mut self.driver).await?.into_first_result().await };
        let rows = within(Limit::Quick, "source", call).await?.map_err(classify)?;
        let record = |row: &tiberius::Row| {
            let fields = row.cells().map(|(column, cell)| (column.name(), values::json(cell)));
            serde_json::from_value(fields.collect::<Json>()).map_err(|_| garbled())
        };
        rows.iter().map(record).collect()
    }

    pub async fn one<T: DeserializeOwned>(&mut self, query: Query<'_>) -> Result<T> {
        self.all(query).await?.pop().ok_or_else(garbled)
    }

    /// The server is held back while the rows are not taken.
    pub async fn stream<'a>(&'a mut self, query: Query<'_>, table: &'a str) -> Result<Feed<'a>> {
        let started = within(Limit::Bulk, "source", query.query(&mut self.driver)).await?;
        Ok(Feed { rows: started.map_err(classify)?.into_row_stream(), table })
    }
}

pub struct Feed<'a> {
    rows: BoxStream<'a, tiberius::Result<tiberius::Row>>,
    table: &'a str,
}

impl Feed<'_> {
    pub async fn next(&mut self) -> Result<Option<Cells>> {
        match within(Limit::Bulk, "source", self.rows.try_next()).await? {
            Ok(row) => Ok(row.map(|row| row.into_iter().collect())),
            Err(DriverError::Protocol(cause)) if cause.contains("UTF-16") => Err(Error::refused(
                "RowRefused",
                format!("A text value of {} has half of a surrogate pair", self.table),
                "Correct the value in the source, or exclude its column. Nothing was skipped",
            )),
            Err(error) => Err(classify(error)),
        }
    }
}

/// Every connection of a pool leads to one database on one recovery fork. A restore ends them all.
#[derive(Clone)]
pub struct Pool {
    address: Arc<Address>,
    pub database: Arc<Database>,
    idle: Arc<Mutex<Vec<Client>>>,
}

impl Pool {
    pub async fn connect(address: Address) -> Result<Self> {
        let (client, database) = Client::connect(&address).await?;
        let idle = Arc::new(Mutex::new(vec![client]));
        Ok(Self { address: Arc::new(address), database: Arc::new(database), idle })
    }

    pub async fn take(&self, isolation: Isolation) -> Result<Client> {
        let idle = self.idle.lock().expect("no panic holds the lock").pop();
        let mut client = match idle {
            Some(client) => client,
            None => self.another().await?,
        };
        if std::mem::replace(&mut client.isolation, isolation) != isolation {
            let level = match isolation {
                Isolation::Catalog => "READ COMMITTED",
                Isolation::Snapshot => "SNAPSHOT",
            };
            client.run(&format!("SET TRANSACTION ISOLATION LEVEL {level}")).await?;
        }
        Ok(client)
    }

    async fn another(&self) -> Result<Client> {
        let (client, found) = Client::connect(&self.address).await?;
        let marks = |it: &Database| (it.family_guid.clone(), it.recovery_fork_guid.clone());
        if (marks(&found), &found.updateability)
            == (marks(&self.database), &self.database.updateability)
        {
            Ok(client)
        } else {
            Err(Error::transient("SourceChanged", "The source was restored or has failed over"))
        }
    }

    pub fn give_back(&self, client: Client) {
        self.idle.lock().expect("no panic holds the lock").push(client);
    }

    /// For tables that the server's own jobs may keep locked.
    pub async fn take_unblocked(&self) -> Result<Client> {
        let is_allowed = self.database.allows_snapshots();
        self.take(if is_allowed { Isolation::Snapshot } else { Isolation::Catalog }).await
    }

    /// Asks the catalog.
    pub async fn all<T: DeserializeOwned>(&self, query: Query<'_>) -> Result<Vec<T>> {
        let mut client = self.take(Isolation::Catalog).await?;
        let records = client.all(query).await?;
        self.give_back(client);
        Ok(records)
    }
}

/// Up to two rows of a user's query. SQL Server has no read-only transaction, so this one is never committed.
pub async fn select(endpoint: Endpoint, sql: &str) -> Result<Vec<Vec<Json>>> {
    let (mut client, _) = Client::connect(&Address::new(endpoint)?).await?;
    client.run("SET ROWCOUNT 2; BEGIN TRANSACTION").await?;
    let call = async { Query::new(sql).query(&mut client.driver).await?.into_first_result().await };
    let rows = within(Limit::Quick, "source", call).await?.map_err(classify)?;
    Ok(rows.iter().map(|row| row.cells().map(|(_, cell)| values::json(cell)).collect()).collect())
}

pub fn garbled() -> Error {
    Error::transient("Garbled", "The source sent something that Tidemark cannot read")
}

/// Some of the server's messages quote values, so only those known not to are passed on.
fn classify(error: DriverError) -> Error {
    let server = match error {
        DriverError::Server(server) => server,
        DriverError::Io { message, .. } => {
            let message = format!("The connection to the source failed: {message}");
            return Error::transient("Unreachable", message);
        }
        _ => return garbled(),
    };
    let number = server.code();
    let quoted = format!("The source says: {} (error {number})", server.message());
    let unquoted = format!("The source reported error {number}");
    match number {
        18456 | 18470 | 18486 | 18487 | 18488 => Error::refused(
            "LoginFailed",
            format!("The source refused the login (error {number})"),
            "Correct the user name and the password, or enable and unlock the login",
        ),
        // A server that has just started says this too, until it has recovered the database.
        4060 => Error::new(
            Class::Transient,
            "LoginFailed",
            quoted,
            "Correct the database's name, give the login a user in it, or wait until it is online",
        ),
        229 | 230 | 262 | 297 | 300 | 916 => Error::refused(
            "PermissionDenied",
            quoted,
            "`tidemark preflight` lists the rights that are missing",
        ),
        3952 => Error::refused("SnapshotsOff", quoted, "Set ALLOW_SNAPSHOT_ISOLATION ON for it"),
        207 | 208 | 2801 | 3961 | 22105 => Error::transient("SchemaChanged", quoted),
        // Locks, memory, the version store, a database that is starting, and replicas changing roles.
        596 | 701 | 904 | 921 | 922 | 927 | 942 | 952 | 976 | 978 | 983 | 1204 | 1205 | 1222
        | 3956 | 3957 | 3958 | 3966 | 6005 | 8645 | 10928 | 10929 | 22117 | 40143 | 40197
        | 40501 | 40613 | 49918 => Error::transient("ServerError", quoted),
        // An upgrade is under way. The message has the user name.
        18401 => Error::transient("ServerError", unquoted),
        _ if server.class() > 16 => Error::transient("ServerError", unquoted),
        _ => Error::refused("ServerError", unquoted, "Look the number up in sys.messages"),
    }
}
