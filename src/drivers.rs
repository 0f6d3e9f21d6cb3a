//! Picks the drivers that a stream's manifest names.

use std::sync::Arc;

use async_trait::async_trait;

use crate::config::{
    Connection, OffsetStore, Side, SinkConfig, SourceConfig, SqlServerMode, StreamConfig,
};
use crate::endpoint::Endpoint;
use crate::engine::Connect;
use crate::error::Result;
use crate::pg;
use crate::retention::offline::Backend;
use crate::sink::Sink;
use crate::sink::clickhouse::ClickHouseSink;
use crate::sink::postgres::PostgresSink;
#[cfg(feature = "redis")]
pub use crate::sink::redis::read_hash;
use crate::source::guarded::Guarded;
#[cfg(feature = "oracle")]
use crate::source::oracle;
use crate::source::postgres::{PostgresSource, Settings};
use crate::source::shared_log::SharedLog;
use crate::source::snowflake::SnowflakeGuard;
use crate::source::spanner::{self, SpannerGuard};
use crate::source::sqlserver::{self, SqlServerSource};
use crate::source::{Source, require_primary};

pub struct Drivers;

#[async_trait]
impl Connect for Drivers {
    async fn source(&self, config: &StreamConfig) -> Result<Arc<dyn Source>> {
        let endpoint = |connection| Endpoint::from_environment(Side::Source, connection);
        match &config.source {
            #[cfg(feature = "mongodb")]
            &SourceConfig::MongoDb { ref connection, full_document } => {
                use crate::source::mongodb::MongoSource;
                let source =
                    MongoSource::connect(endpoint(connection)?, full_document, &config.tables);
                Ok(Arc::new(source.await?))
            }
            #[cfg(not(feature = "mongodb"))]
            SourceConfig::MongoDb { .. } => Err(not_built("mongodb")),
            SourceConfig::Postgres { connection, slot, publication } => {
                let source = postgres(config, connection, slot, publication).await?;
                // A guard only compares, with one transaction for each table.
                if config.external.is_none() {
                    source.require_direct_connection()?;
                }
                Ok(Arc::new(source))
            }
            &SourceConfig::SqlServer { ref connection, mode, cdc_retention } => {
                let settings = sqlserver::Settings { mode, cdc_retention };
                let source =
                    SqlServerSource::connect(endpoint(connection)?, settings, &config.tables);
                Ok(Arc::new(source.await?))
            }
            #[cfg(feature = "mysql")]
            SourceConfig::MySql { connection } => {
                use crate::source::mysql::MySqlSource;
                Ok(Arc::new(
                    MySqlSource::connect(endpoint(connection)?, &config.id, &config.tables).await?,
                ))
            }
            #[cfg(not(feature = "mysql"))]
            SourceConfig::MySql { .. } => Err(not_built("mysql")),
            SourceConfig::Oracle { .. } => Err(only_guarded("Oracle")),
            SourceConfig::Spanner { .. } => Err(only_guarded("Spanner")),
            SourceConfig::Snowflake { .. } => Err(only_guarded("Snowflake")),
        }
    }

    async fn sink(&self, config: &StreamConfig) -> Result<Box<dyn Sink>> {
        let endpoint = |connection| Endpoint::from_environment(Side::Sink, connection);
        let sink = config.sink.as_ref().ok_or_else(|| {
            let (message, remedy) = ("The stream has no target", "Name it in spec.external.target");
            crate::error::Error::refused("NoTarget", message, remedy)
        })?;
        Ok(match sink {
            SinkConfig::ClickHouse { connection, cluster, log_retention } => {
                let endpoint = endpoint(connection)?;
                Box::new(
                    ClickHouseSink::connect(endpoint, &config.id, cluster.clone(), *log_retention)
                        .await?,
                )
            }
            SinkConfig::Postgres { connection } => {
                Box::new(PostgresSink::connect(endpoint(connection)?, &config.id).await?)
            }
            #[cfg(feature = "redis")]
            SinkConfig::Redis { connection, prefix } => {
                use crate::sink::redis::RedisSink;
                Box::new(RedisSink::connect(endpoint(connection)?, &config.id, prefix).await?)
            }
            #[cfg(not(feature = "redis"))]
            SinkConfig::Redis { .. } => return Err(not_built("redis")),
        })
    }
}

impl Drivers {
    /// The source of a stream that another tool runs.
    pub async fn guarded(&self, config: &StreamConfig) -> Result<Box<dyn Guarded>> {
        let endpoint = |connection| Endpoint::from_environment(Side::Source, connection);
        let backend = match &config.source {
            SourceConfig::Postgres { connection, slot, publication } => {
                return Ok(Box::new(postgres(config, connection, slot, publication).await?));
            }
            SourceConfig::SqlServer { mode: SqlServerMode::Cdc, .. } => Backend::MssqlCdc,
            SourceConfig::SqlServer { .. } => Backend::MssqlChangeTracking,
            #[cfg(feature = "mysql")]
            SourceConfig::MySql { connection } => {
                use crate::source::mysql::MySqlSource;
                return Ok(Box::new(
                    MySqlSource::connect(endpoint(connection)?, &config.id, &[]).await?,
                ));
            }
            #[cfg(not(feature = "mysql"))]
            SourceConfig::MySql { .. } => return Err(not_built("mysql")),
            #[cfg(feature = "oracle")]
            SourceConfig::Oracle { connection, archive_retention, outbound_server } => {
                let settings = oracle::Settings {
                    archive_retention: *archive_retention,
                    outbound_server: outbound_server.clone(),
                };
                return Ok(Box::new(oracle::OracleGuard::new(endpoint(connection)?, settings)?));
            }
            #[cfg(not(feature = "oracle"))]
            SourceConfig::Oracle { .. } => return Err(not_built("oracle")),
            SourceConfig::MongoDb { .. } => Backend::Mongodb,
            SourceConfig::Spanner { connection, change_stream } => {
                let source =
                    SpannerGuard::connect(endpoint(connection)?, change_stream, &config.tables);
                return Ok(Box::new(source.await?));
            }
            SourceConfig::Snowflake { connection, streams } => {
                let by_streams = config.external.iter().any(|it| it.store == OffsetStore::Slot);
                return Ok(Box::new(SnowflakeGuard::new(
                    &endpoint(connection)?,
                    &config.tables,
                    streams,
                    by_streams,
                )?));
            }
        };
        let source = self.source(config).await?;
        require_primary(&*source)?;
        Ok(Box::new(SharedLog { source, backend }))
    }
}

async fn postgres(
    config: &StreamConfig,
    connection: &Connection,
    slot: &str,
    publication: &str,
) -> Result<PostgresSource> {
    let settings = Settings {
        stream: config.id.clone(),
        slot: slot.to_owned(),
        publication: publication.to_owned(),
        tables: config.tables.clone(),
    };
    PostgresSource::connect(Endpoint::from_environment(Side::Source, connection)?, settings).await
}

/// Up to two rows of a user's query, in the database that the form of the URL stands for.
pub async fn select(endpoint: Endpoint, sql: &str) -> Result<Vec<Vec<serde_json::Value>>> {
    match endpoint.url.split_once("://").map(|(scheme, _)| scheme) {
        Some("postgres" | "postgresql") => pg::select(pg::Address::new(endpoint)?, sql).await,
        #[cfg(feature = "mysql")]
        Some("mysql" | "mariadb") => crate::source::mysql::select(endpoint, sql).await,
        #[cfg(feature = "oracle")]
        _ if oracle::is_url(&endpoint.url) => oracle::select(endpoint, sql).await,
        None | Some("jdbc:sqlserver") => sqlserver::select(endpoint, sql).await,
        Some("http" | "https") => spanner::select(endpoint, sql).await,
        Some(_) => Err(endpoint.bad_url(
            "a query runs only in PostgreSQL, MySQL, SQL Server, Oracle or Spanner",
            "postgres://user:password@host:5432/database",
        )),
    }
}

#[cfg(not(feature = "redis"))]
pub async fn read_hash(_: Endpoint, _: &str) -> Result<Vec<(String, String)>> {
    Err(not_built("redis"))
}

/// What `source` answers for a database that has no reader.
fn only_guarded(database: &str) -> crate::error::Error {
    crate::error::Error::refused(
        "GuardOnlySource",
        format!(
            "Tidemark guards pipelines from {database}, but neither streams nor reads its rows"
        ),
        "Write `external`, with no `target`, in place of `sink`",
    )
}

#[allow(dead_code, reason = "a default build has every driver")]
fn not_built(feature: &str) -> crate::error::Error {
    crate::error::Error::refused(
        "DriverNotBuilt",
        format!("The manifest names {feature}, and this build of Tidemark has no driver for it"),
        format!("Use a default build, or one with `--features {feature}`"),
    )
}
