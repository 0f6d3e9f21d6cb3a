//! The CdcStream's spec. Field comments are the user's documentation, in `kubectl explain`.

#![allow(clippy::duplicated_attributes, reason = "it takes printer columns for duplicates")]

use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::external::External;
use super::guard_only::{OracleSource, SnowflakeSource, SpannerSource};
use super::mongodb::{LiftedColumn, MongoDbSource};
use super::placement::Pods;
use super::rules::{self, cel};
use super::status::CdcStreamStatus;
use super::{Connection, is_default, schema, short_hash};
use crate::config::{self, Budget, Side, SinkConfig, SourceConfig, StreamConfig, TableConfig};
use crate::error::Result;

/// What to stream, from where and to where.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidemark.dev",
    version = "v1alpha1",
    kind = "CdcStream",
    namespaced,
    status = "CdcStreamStatus",
    derive = "PartialEq",
    shortname = "cdc",
    category = "tidemark",
    doc = "Streams tables from a source database to a sink, and stops when history is lost.",
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Lag", type_ = "string", json_path = ".status.lag"),
    printcolumn(name = "Retention", type_ = "string", json_path = ".status.retention.level"),
    printcolumn(
        name = "Time-to-loss",
        type_ = "string",
        json_path = ".status.retention.timeToLoss"
    ),
    printcolumn(name = "Probed", type_ = "date", json_path = ".status.probe.time"),
    printcolumn(name = "Plan", type_ = "string", json_path = ".status.resyncPlan"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Offset",
        type_ = "string",
        json_path = ".status.committedOffset",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::of_spec()))]
pub struct CdcStreamSpec {
    /// The name under which the sink keeps this stream's offset. Default: `<namespace>/<name>`.
    /// Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 320))]
    pub stream_id: Option<String>,
    pub source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink: Option<Sink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    /// The tables to stream. With `external` they are needed only for a `target`, and for a source
    /// whose history is each table's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 1000))]
    #[schemars(extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
        "x-kubernetes-validations" = [rules::distinct_targets()],
    ))]
    pub tables: Vec<Table>,
    #[serde(default)]
    pub retention: Retention,
    #[serde(default)]
    pub resync: Resync,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// How many shards share a first copy, a comparison or a repair, each with a range of keys. In a
    /// cluster they are the pods of an Indexed Job, and must all fit at once. The default is 1: no shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32))]
    pub parallelism: Option<u8>,
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: Pods,
    /// Stops the worker. Probes go on, and the source keeps history for the stream while it can.
    /// The annotation `tidemark.dev/paused: "true"` does the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

/// The database to read. Set exactly one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = cel(&rules::SOURCE)))]
pub struct Source {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<PostgresSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sqlserver: Option<SqlServerSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mysql: Option<MySqlSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mongodb: Option<MongoDbSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oracle: Option<OracleSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spanner: Option<SpannerSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snowflake: Option<SnowflakeSource>,
}

impl Source {
    /// Those that are set, each with its name and its connection.
    pub(super) fn chosen(&self) -> impl Iterator<Item = (&'static str, Option<&Connection>)> {
        [
            self.postgres.as_ref().map(|it| ("postgres", it.connection.as_ref())),
            self.sqlserver.as_ref().map(|it| ("sqlserver", it.connection.as_ref())),
            self.mysql.as_ref().map(|it| ("mysql", it.connection.as_ref())),
            self.mongodb.as_ref().map(|it| ("mongodb", it.connection.as_ref())),
            self.oracle.as_ref().map(|it| ("oracle", it.connection.as_ref())),
            self.spanner.as_ref().map(|it| ("spanner", it.connection.as_ref())),
            self.snowflake.as_ref().map(|it| ("snowflake", it.connection.as_ref())),
        ]
        .into_iter()
        .flatten()
    }
}

/// MySQL or MariaDB, read from the binary log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rules::connection_required()]))]
pub struct MySqlSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Connection>,
}

/// SQL Server. Its connection is an ADO.NET or JDBC string.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::connection_required(), cel(&rules::SQLSERVER).remove(0)]))]
pub struct SqlServerSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Connection>,
    pub mode: SqlServerMode,
    /// How long the cleanup job keeps changes, such as `3d`, for the forecast. Default: asked of the
    /// job if the login is in db_owner, else 3d.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cdc_retention: Option<Span>,
}

/// `ChangeTracking` gives the latest state of each changed row; `Cdc` gives every change. Their offsets
/// differ, so switching takes a resync.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SqlServerMode {
    ChangeTracking,
    Cdc,
}

/// PostgreSQL, read by logical replication.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    rules::connection_required(),
    rules::immutable("slot"),
    rules::immutable("publication"),
]))]
pub struct PostgresSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Connection>,
    /// The replication slot: lower-case letters, digits and `_`. Default: derived from the stream's
    /// id. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9_]+$"))]
    pub slot: Option<String>,
    /// The publication. Default: derived from the stream's id. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub publication: Option<String>,
}

/// The database to write. It also keeps the stream's offset. Set exactly one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = cel(&rules::SINK)))]
pub struct Sink {
    /// ClickHouse, over HTTP or HTTPS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clickhouse: Option<ClickHouseSink>,
    /// PostgreSQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<PostgresSink>,
    /// Redis or Valkey, alone or as a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis: Option<RedisSink>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rules::connection_required(), rules::immutable("prefix")]))]
pub struct RedisSink {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Connection>,
    /// Goes before every key, Tidemark's own too, such as `shop:`. Braces must form one hash tag,
    /// which keeps the stream in one slot of a cluster. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), pattern(r"^[^{}]*(\{[^{}]+\}[^{}]*)?$"))]
    pub prefix: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rules::connection_required()]))]
pub struct PostgresSink {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Connection>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::connection_required(), cel(&rules::CLICKHOUSE).remove(0)]))]
pub struct ClickHouseSink {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<Connection>,
    /// Makes the tables replicated, on this cluster of one shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub cluster: Option<String>,
    /// How long each `<target>_cdc` log keeps a change, such as `30d`. Current rows never expire.
    /// Default: for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_retention: Option<Span>,
}

// The API server prices a rule by tables × key columns × other columns, which bounds these limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel(&rules::TABLE)))]
pub struct Table {
    /// The source table, as SQL spells it: `public.orders`, `sales."Order Lines"`.
    #[schemars(length(min = 1, max = 512))]
    pub name: String,
    /// The table in the sink, created if absent. Default: in PostgreSQL the same schema and name; in
    /// ClickHouse the bare name, in the URL's database; in Redis the bare name, which starts each key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub target: Option<String>,
    /// The columns that identify a row. Default: the table's own key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 256)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub key: Vec<String>,
    /// Stream only these columns. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500), inner(length(min = 1, max = 256)))]
    pub include: Vec<String>,
    /// Columns that never reach the sink.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500), inner(length(min = 1, max = 256)))]
    pub exclude: Vec<String>,
    /// Columns to store as the source prints them, for values that the sink's own type cannot hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1600), inner(length(min = 1, max = 256)))]
    pub text_columns: Vec<String>,
    /// Stop streaming this table while the others go on. It goes stale, and rejoins through a plan.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: bool,
    /// SQL Server CDC: read only this capture instance. Default: the table's own, usually
    /// `<schema>_<table>`, and a newer one from where that starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub capture_instance: Option<String>,
    /// MongoDB: fields that get typed columns, beside `_id` and `document`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub columns: Vec<LiftedColumn>,
}

/// How often to look at the source's history, and how long it must last. The stream is `at_risk`
/// when its time to loss is below `longestOutage + catchUp + safetyMargin`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = cel(&rules::RETENTION)))]
pub struct Retention {
    /// The time between probes, such as `30s`, `5m` or `1h30m`. Units: s, m, h, d. They come sooner
    /// as loss nears.
    pub probe_interval: Span,
    /// The longest time for which the stream may be down.
    pub longest_outage: Span,
    /// The time that it needs to catch up after that outage.
    pub catch_up: Span,
    /// Time to spare on top of both.
    pub safety_margin: Span,
    /// The stream is `at_risk` once the source keeps this much WAL for it, such as `50Gi`.
    /// Default: `10Gi` if nothing limits that WAL, else none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_budget: Option<Size>,
    /// Drop the slot once it holds this much WAL, to save the source's disk. That is a gap, and
    /// takes a resync. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub give_up_slot_at: Option<Size>,
}

impl Default for Retention {
    fn default() -> Self {
        let budget = Budget::default();
        Self {
            probe_interval: Duration::from_mins(5).into(),
            longest_outage: budget.longest_outage.into(),
            catch_up: budget.catch_up.into(),
            safety_margin: budget.safety_margin.into(),
            wal_budget: None,
            give_up_slot_at: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span(#[schemars(length(max = 32), pattern(rules::SPAN))] String);

impl Span {
    /// Zero for text that validation refuses.
    pub fn duration(&self) -> Duration {
        humantime::parse_duration(&self.0).unwrap_or_default()
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        let seconds = duration.as_secs();
        Self(match (seconds % 3600, seconds % 60) {
            (0, _) => format!("{}h", seconds / 3600),
            (_, 0) => format!("{}m", seconds / 60),
            _ => format!("{seconds}s"),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Size(#[schemars(length(max = 16), pattern(rules::SIZE))] String);

impl Size {
    /// Never reached, for text that validation refuses.
    pub fn bytes(&self) -> u64 {
        self.0.parse::<bytesize::ByteSize>().map_or(u64::MAX, |size| size.as_u64())
    }
}

/// Compares source and target by value at intervals, while the stream runs. It reads every row of
/// both. Drift sets the condition TargetVerified to False, and gets a ResyncPlan to approve.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = cel(&rules::VERIFY)))]
pub struct Verify {
    /// From the end of one comparison to the start of the next, such as `24h`.
    pub interval: Span,
}

/// How this stream's ResyncPlans behave.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Resync {
    pub promotion: Promotion,
    /// Fixes a plan's bounds: it may write this many rows more than it found, or 10% more if that is
    /// greater. Absent: the bounds grow with the write rate that the plan measures. A change replaces
    /// the plans that await approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000_000_000_u64))]
    pub headroom_rows: Option<u64>,
    /// The least time over which a plan measures the write rate. Default: `5s`. Set it above the
    /// period of an application that writes in batches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_window: Option<Span>,
}

/// When the offset moves after a verified repair: at once (`AfterVerification`), or when the plan's
/// `spec.promote` is set (`Manual`).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Promotion {
    #[default]
    AfterVerification,
    Manual,
}

/// What deleting the stream does to its slot and publication. `Retain` keeps them, and the slot goes
/// on holding WAL; `Delete` drops them. Neither drops target data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

impl CdcStreamSpec {
    pub fn parallelism(&self) -> usize {
        self.parallelism.unwrap_or(1).into()
    }

    pub fn connection(&self, side: Side) -> Option<&Connection> {
        match side {
            Side::Source => self.source.chosen().next()?.1,
            Side::Sink => match self.sink_or_target()? {
                Sink { clickhouse: Some(clickhouse), .. } => clickhouse.connection.as_ref(),
                Sink { redis: Some(redis), .. } => redis.connection.as_ref(),
                sink => sink.postgres.as_ref()?.connection.as_ref(),
            },
            Side::Offsets => self.external.as_ref()?.chosen().next()?.1,
        }
    }

    pub(super) fn sink_or_target(&self) -> Option<&Sink> {
        self.sink.as_ref().or_else(|| self.external.as_ref()?.target.as_ref())
    }
}

impl CdcStream {
    /// The identity under which the sink knows this stream.
    pub fn id(&self) -> String {
        self.spec.stream_id.clone().unwrap_or_else(|| {
            let namespace = self.metadata.namespace.as_deref().filter(|name| !name.is_empty());
            let name = self.metadata.name.as_deref().unwrap_or_default();
            format!("{}/{name}", namespace.unwrap_or("default"))
        })
    }

    /// Validates the spec and applies its defaults.
    pub fn config(&self) -> Result<StreamConfig> {
        let spec = &self.spec;
        let mut faults = schema::faults(&serde_json::json!(spec));
        faults.extend(rules::faults(spec));
        rules::refuse(faults)?;

        let id = self.id();
        let connection = |side| spec.connection(side).map(Connection::config).unwrap_or_default();
        let or_derived = |name: &Option<String>| name.clone().unwrap_or_else(|| derived_name(&id));
        Ok(StreamConfig {
            source: match &spec.source {
                Source { mongodb: Some(mongodb), .. } => SourceConfig::MongoDb {
                    connection: connection(Side::Source),
                    full_document: mongodb.full_document.into(),
                },
                Source { postgres: Some(postgres), .. } => SourceConfig::Postgres {
                    connection: connection(Side::Source),
                    slot: or_derived(&postgres.slot),
                    publication: or_derived(&postgres.publication),
                },
                Source { sqlserver: Some(sqlserver), .. } => SourceConfig::SqlServer {
                    connection: connection(Side::Source),
                    mode: match sqlserver.mode {
                        SqlServerMode::ChangeTracking => config::SqlServerMode::ChangeTracking,
                        SqlServerMode::Cdc => config::SqlServerMode::Cdc,
                    },
                    cdc_retention: sqlserver.cdc_retention.as_ref().map(Span::duration),
                },
                Source { mysql: Some(_), .. } => {
                    SourceConfig::MySql { connection: connection(Side::Source) }
                }
                Source { oracle: Some(oracle), .. } => SourceConfig::Oracle {
                    connection: connection(Side::Source),
                    archive_retention: oracle.archive_retention.as_ref().map(Span::duration),
                    outbound_server: oracle.outbound_server.clone(),
                },
                Source { spanner: Some(spanner), .. } => SourceConfig::Spanner {
                    connection: connection(Side::Source),
                    change_stream: spanner.change_stream.clone(),
                },
                Source { snowflake: Some(snowflake), .. } => SourceConfig::Snowflake {
                    connection: connection(Side::Source),
                    streams: snowflake.streams.clone(),
                },
                _ => unreachable!("the rules demand a source"),
            },
            external: spec.external.as_ref().map(External::config),
            sink: spec.sink_or_target().map(|sink| match sink {
                Sink { redis: Some(redis), .. } => SinkConfig::Redis {
                    connection: connection(Side::Sink),
                    prefix: redis.prefix.clone().unwrap_or_default(),
                },
                Sink { clickhouse: Some(clickhouse), .. } => SinkConfig::ClickHouse {
                    connection: connection(Side::Sink),
                    cluster: clickhouse.cluster.clone(),
                    log_retention: clickhouse.log_retention.as_ref().map(Span::duration),
                },
                _ => SinkConfig::Postgres { connection: connection(Side::Sink) },
            }),
            tables: spec.tables.iter().cloned().map(TableConfig::from).collect(),
            budget: Budget {
                longest_outage: spec.retention.longest_outage.duration(),
                catch_up: spec.retention.catch_up.duration(),
                safety_margin: spec.retention.safety_margin.duration(),
                wal: spec.retention.wal_budget.as_ref().map(Size::bytes),
                give_up_at: spec.retention.give_up_slot_at.as_ref().map(Size::bytes),
            },
            headroom_rows: spec.resync.headroom_rows,
            sample_window: (spec.resync.sample_window.as_ref())
                .map_or(crate::config::DEFAULT_SAMPLE_WINDOW, Span::duration),
            parallelism: spec.parallelism(),
            id,
        })
    }
}

impl From<Table> for TableConfig {
    fn from(table: Table) -> Self {
        let Table {
            name,
            target,
            key,
            include,
            exclude,
            text_columns,
            hold,
            capture_instance,
            columns,
        } = table;
        let columns = columns.into_iter().map(Into::into).collect();
        Self { name, target, key, include, exclude, text_columns, hold, capture_instance, columns }
    }
}

/// The default slot and publication. Streams find their slots by it, so it can never change.
fn derived_name(id: &str) -> String {
    let readable: String = id
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .take(41)
        .collect();
    format!("tidemark_{readable}_{}", short_hash(id, 12))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_names_are_stable_distinct_and_fit_postgres() {
        assert_eq!(derived_name("default/orders"), "tidemark_default_orders_962fc807ee8f");
        assert_ne!(derived_name("a-b/c"), derived_name("a/b-c"));
        let long = "Ü".repeat(300);
        assert_eq!(derived_name(&long).len(), 63);
        assert_ne!(derived_name(&long), derived_name(&format!("{long}x")));
    }
}
