//! One connection to one server. It is never made again, so all its answers come from one process.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, Script, Value, cmd,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::address::Address;
use super::errors::{broken, classify, garbled};
use crate::config::Side;
use crate::endpoint::unreachable;
use crate::error::{Error, Result};
use crate::tasks::{Background, Limit, within};

const READ_SOURCE: &str = include_str!("read.lua");
const WRITE_SOURCE: &str = include_str!("write.lua");
pub static READ: LazyLock<Script> = LazyLock::new(|| Script::new(READ_SOURCE));
pub static WRITE: LazyLock<Script> = LazyLock::new(|| Script::new(WRITE_SOURCE));
/// For calls with no rows. A server at its maxmemory must still take the record of why the stream stalled.
static WRITE_RECORDS_SOURCE: LazyLock<String> =
    LazyLock::new(|| WRITE_SOURCE.replacen("#!lua", "#!lua flags=allow-oom", 1));
pub static WRITE_RECORDS: LazyLock<Script> = LazyLock::new(|| Script::new(&WRITE_RECORDS_SOURCE));

const OLDEST_MAJOR: u32 = 7;
const REPLICA_WAIT_MILLIS: u32 = 1000;

pub struct Node {
    connection: MultiplexedConnection,
    _driver: Background<()>,
    pub is_in_cluster: bool,
}

/// An error anywhere in a reply must not be read as a value.
pub fn take<T: FromRedisValue>(reply: Value) -> Result<T> {
    match reply {
        Value::ServerError(error) => Err(classify(&error)),
        reply => T::from_redis_value(reply).map_err(|_| garbled()),
    }
}

impl Node {
    pub async fn connect(address: &Address) -> Result<Self> {
        let connecting = async {
            let (node, hello) = Self::log_in(address).await?;
            node.take_for_sink(&hello, address.database).await
        };
        within(Limit::Quick, "sink", connecting).await?
    }

    /// With what the server says of itself. It takes no right.
    pub async fn log_in(address: &Address) -> Result<(Self, HashMap<String, Value>)> {
        let node = Self::dial(address).await?;
        let login = address.password.as_ref().map(|password| ("AUTH", &address.user, password));
        let hello = node.ask(cmd("HELLO").arg(2).arg(login)).await?;
        Ok((node, hello))
    }

    pub async fn select(&self, database: u32) -> Result<()> {
        if database == 0 {
            return Ok(());
        }
        self.ask(cmd("SELECT").arg(database)).await.map_err(|error| {
            let remedy = "Name a database that the server has; in a cluster, none".to_owned();
            if error.reason == "ServerError" { Error { remedy, ..error } } else { error }
        })
    }

    async fn dial(address: &Address) -> Result<Self> {
        let failed = |error: std::io::Error| unreachable(Side::Sink, &error);
        let socket = TcpStream::connect((&*address.host, address.port)).await.map_err(failed)?;
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(20));
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive).map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        let Some(tls) = &address.tls else { return Self::over(socket).await };
        let name = ServerName::try_from(address.host.clone())
            .map_err(|error| unreachable(Side::Sink, &error))?;
        let connector = tokio_rustls::TlsConnector::from(tls.clone());
        Self::over(connector.connect(name, socket).await.map_err(failed)?).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let (settings, config) = (
            RedisConnectionInfo::default().set_skip_set_lib_name(),
            AsyncConnectionConfig::new().set_response_timeout(None),
        );
        let opening = MultiplexedConnection::new_with_config(&settings, stream, config);
        let (connection, driver) = opening.await.map_err(|error| broken(&error))?;
        Ok(Self { connection, _driver: Background::spawn(driver), is_in_cluster: false })
    }

    async fn take_for_sink(
        mut self,
        hello: &HashMap<String, Value>,
        database: u32,
    ) -> Result<Self> {
        let fact = |name| take::<String>(hello.get(name).cloned().ok_or_else(garbled)?);
        let (version, mode) = (fact("version")?, fact("mode")?);
        if version.split('.').next().and_then(|major| major.parse().ok()) < Some(OLDEST_MAJOR) {
            let message = format!("The sink is Redis {version}");
            return Err(Error::refused("VersionTooOld", message, "Use 7.0 or later, or Valkey"));
        }
        self.is_in_cluster = mode == "cluster";
        if mode == "sentinel" {
            let remedy = "Use an address that always leads to the primary";
            return Err(Error::refused("BadConnection", "The sink's URL is a Sentinel's", remedy));
        }
        if !self.is_in_cluster && fact("role")? != "master" {
            let message = "The sink is a replica; the connection must lead to the primary";
            return Err(Error::transient("SinkIsReplica", message));
        }
        self.select(database).await?;
        let sources = [READ_SOURCE, WRITE_SOURCE, WRITE_RECORDS_SOURCE.as_str()];
        futures::future::try_join_all(sources.map(|source| self.load(source))).await?;
        Ok(self)
    }

    /// Returns the script's hash.
    pub async fn load(&self, source: &str) -> Result<String> {
        self.ask(cmd("SCRIPT").arg("LOAD").arg(source)).await
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut connection = self.connection.clone();
        let reply = within(Limit::Bulk, "sink", connection.send_packed_command(command)).await?;
        take(reply.map_err(|error| broken(&error))?)
    }

    /// One reply for each command, errors among them.
    pub async fn send(&self, commands: Pipeline) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut connection = self.connection.clone();
        let sending = connection.send_packed_commands(&commands, 0, commands.len());
        within(Limit::Bulk, "sink", sending).await?.map_err(|error| broken(&error))
    }

    /// Empty where the user may not ask.
    pub async fn info(&self, sections: &[&str]) -> Result<HashMap<String, String>> {
        let text = match self.ask::<String>(cmd("INFO").arg(sections)).await {
            Err(error) if error.reason == "PermissionDenied" => String::new(),
            text => text?,
        };
        let facts = text.lines().filter_map(|line| line.split_once(':'));
        Ok(facts.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// Gives the replicas time to take what this connection wrote, so that a failover keeps it.
    pub async fn wait_for_replicas(&self) -> Result<()> {
        let info = self.info(&["replication"]).await?;
        match info.values().filter(|replica| replica.contains("state=online")).count() {
            0 => Ok(()),
            online => self.ask(cmd("WAIT").arg(online).arg(REPLICA_WAIT_MILLIS)).await,
        }
    }
}
