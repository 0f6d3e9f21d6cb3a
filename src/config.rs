//! A stream as the engine and the drivers see it: validated, with defaults applied, free of Kubernetes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::error::{Error, Result};

/// The least initial headroom of bounds that follow the write rate.
pub const DEFAULT_HEADROOM_ROWS: u64 = 1000;
pub const DEFAULT_SAMPLE_WINDOW: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamConfig {
    /// `spec.streamId`, by default `<namespace>/<name>`.
    pub id: String,
    pub source: SourceConfig,
    /// In guard mode the other tool's target, if the manifest names one.
    pub sink: Option<SinkConfig>,
    /// Set if another tool runs the stream.
    pub external: Option<ExternalConfig>,
    pub tables: Vec<TableConfig>,
    pub budget: Budget,
    /// The least headroom that a plan's bounds get above the counts found. None: the bounds
    /// follow the source's write rate.
    pub headroom_rows: Option<u64>,
    /// The least time over which a plan measures that rate.
    pub sample_window: Duration,
    /// How many shards share a first copy, a comparison or a repair.
    pub parallelism: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SourceConfig {
    Postgres {
        connection: Connection,
        slot: String,
        publication: String,
    },
    MySql {
        connection: Connection,
    },
    SqlServer {
        connection: Connection,
        mode: SqlServerMode,
        cdc_retention: Option<Duration>,
    },
    Oracle {
        connection: Connection,
        archive_retention: Option<Duration>,
        outbound_server: Option<String>,
    },
    Spanner {
        connection: Connection,
        change_stream: String,
    },
    Snowflake {
        connection: Connection,
        streams: BTreeMap<String, String>,
    },
    MongoDb {
        connection: Connection,
        full_document: FullDocument,
    },
}

/// Where the document of a MongoDB update comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FullDocument {
    Lookup,
    PostImage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SqlServerMode {
    ChangeTracking,
    Cdc,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SinkConfig {
    ClickHouse { connection: Connection, cluster: Option<String>, log_retention: Option<Duration> },
    Postgres { connection: Connection },
    Redis { connection: Connection, prefix: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExternalConfig {
    pub store: OffsetStore,
    pub connection: Option<Connection>,
    pub acknowledged_gap: Option<String>,
}

/// Where another tool keeps its offset.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OffsetStore {
    Slot,
    KafkaConnect { connector: String, partition: BTreeMap<String, String>, pause_on_gap: bool },
    Redis { key: String, partition: BTreeMap<String, String> },
    Query { sql: String },
}

impl OffsetStore {
    /// Tells one offset from another.
    pub fn name(&self) -> String {
        let parts = match self {
            Self::Slot => serde_json::json!([]),
            Self::KafkaConnect { connector: name, partition, .. }
            | Self::Redis { key: name, partition } => serde_json::json!([name, partition]),
            Self::Query { sql } => serde_json::json!([sql]),
        };
        parts.to_string()
    }
}

impl SourceConfig {
    /// None: `external.query` cannot run there.
    pub fn sql_connection(&self) -> Option<&Connection> {
        match self {
            Self::Postgres { connection, .. }
            | Self::MySql { connection }
            | Self::SqlServer { connection, .. }
            | Self::Oracle { connection, .. }
            | Self::Spanner { connection, .. } => Some(connection),
            Self::Snowflake { .. } | Self::MongoDb { .. } => None,
        }
    }
}

/// What the manifest says of a connection in the clear. Secrets arrive through the environment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Connection {
    pub url: Option<String>,
    /// Whether `usernameRef` is set; then a missing user name is an error.
    pub needs_username: bool,
    /// Whether `passwordRef` is set; then a missing password is an error.
    pub needs_password: bool,
    /// Whether `tls.ca` is set; then the server is never trusted without it.
    pub needs_ca: bool,
}

/// A field of a document that gets a column of its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiftedColumn {
    pub name: String,
    /// A dotted path.
    pub field: String,
    pub type_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TableConfig {
    /// As the manifest spells it. The driver of the source parses it.
    pub name: String,
    pub target: Option<String>,
    /// Empty: the table's own key.
    pub key: Vec<String>,
    /// Empty: every column.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Columns that travel as the source prints them, whatever their type.
    pub text_columns: Vec<String>,
    /// The table is not streamed. It goes stale and rejoins through a plan.
    pub hold: bool,
    /// SQL Server CDC. None: all of the table's, each for as long as it is the newest.
    pub capture_instance: Option<String>,
    pub columns: Vec<LiftedColumn>,
}

impl TableConfig {
    /// Fails unless the table `name`, which has `columns`, has each column that the manifest names.
    /// A misspelt `exclude` would otherwise stream the column that it was to leave out.
    pub fn require_columns<'a>(
        &self,
        name: &str,
        columns: impl IntoIterator<Item = &'a String>,
    ) -> Result<()> {
        let columns = Vec::from_iter(columns.into_iter().map(String::as_str));
        let mut missing = Vec::new();
        for (field, listed) in [
            ("key", &self.key),
            ("include", &self.include),
            ("exclude", &self.exclude),
            ("textColumns", &self.text_columns),
        ] {
            let unknown = listed.iter().filter(|column| !columns.contains(&column.as_str()));
            missing.extend(unknown.map(|column| format!("{column:?}, which `{field}` names")));
        }
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::refused(
            "ColumnMissing",
            format!("Table {name} has no column {}", missing.join(", and no column ")),
            format!("Correct the manifest; the columns are {}", columns.join(", ")),
        ))
    }

    /// Fails if `include` or `exclude` leaves out a column of `key`, the key of the table `name`.
    pub fn require_key_selected<'a>(
        &self,
        name: &str,
        key: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let is_left_out = |column: &&str| {
            self.exclude.iter().any(|excluded| excluded == column)
                || !self.include.is_empty()
                    && self.include.iter().all(|included| included != column)
        };
        let left_out = Vec::from_iter(key.into_iter().filter(is_left_out));
        if left_out.is_empty() {
            return Ok(());
        }
        let columns = left_out.join(", ");
        let (field, remedy) = if self.include.is_empty() {
            ("exclude", format!("Remove {columns} from `exclude`"))
        } else {
            ("include", format!("Add {columns} to `include`"))
        };
        let message =
            format!("`{field}` leaves out {columns}, which table {name} needs as its key");
        Err(Error::refused("KeyNotStreamed", message, remedy))
    }
}

/// The time that history must outlast, and the room that it may take on the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    pub longest_outage: Duration,
    pub catch_up: Duration,
    pub safety_margin: Duration,
    /// In bytes. None: a default, where the source sets no limit itself.
    pub wal: Option<u64>,
    /// In bytes.
    pub give_up_at: Option<u64>,
}

impl Budget {
    pub fn total(&self) -> Duration {
        self.longest_outage.saturating_add(self.catch_up).saturating_add(self.safety_margin)
    }
}

impl Default for Budget {
    fn default() -> Self {
        let hours = Duration::from_hours;
        Self {
            longest_outage: hours(8),
            catch_up: hours(2),
            safety_margin: hours(2),
            wal: None,
            give_up_at: None,
        }
    }
}

/// One end of a stream. Its secrets come from the variables named here, in a pod as on a laptop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Sink,
    /// Where another tool keeps its offset.
    Offsets,
}

/// A secret part of a connection. The TLS ones are paths of PEM files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secret {
    Url,
    Username,
    Password,
    TlsCa,
    TlsCert,
    TlsKey,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Sink => "sink",
            Self::Offsets => "offset store",
        }
    }

    /// For example `TIDEMARK_SOURCE_URL`.
    pub fn variable(self, secret: Secret) -> String {
        let suffix = match secret {
            Secret::Url => "URL",
            Secret::Username => "USERNAME",
            Secret::Password => "PASSWORD",
            Secret::TlsCa => "TLS_CA",
            Secret::TlsCert => "TLS_CERT",
            Secret::TlsKey => "TLS_KEY",
        };
        format!("TIDEMARK_{}_{suffix}", format!("{self:?}").to_uppercase())
    }
}
