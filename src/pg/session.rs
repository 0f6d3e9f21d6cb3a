//! Session settings, and transactions that carry them behind a pooler.
//!
//! A pooler in transaction mode hands the backend to another client after each transaction. There,
//! every setting is local to a transaction, and every statement that needs one runs in a transaction.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

use futures::FutureExt;
use tokio_postgres::SimpleQueryMessage;

use super::{Client, Server, list, literal};
use crate::error::{Error, Result};
use crate::tasks::Limit;

/// Makes every session print and read values alike, whatever the server's and the role's defaults.
/// With `row_security` off, a policy raises an error instead of hiding rows. The server's timeouts
/// are off, since each call has a client-side timeout that fits its work.
const SETTINGS: [(&str, &str); 15] = [
    ("statement_timeout", "0"),
    ("transaction_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("datestyle", "ISO, YMD"),
    ("timezone", "UTC"),
    ("intervalstyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
    ("row_security", "off"),
    ("jit", "off"),
];

/// Applies [`SETTINGS`] to a session that is known to have its own backend.
pub static SESSION: LazyLock<String> = LazyLock::new(|| build_settings_sql(SETTINGS, "false"));
static LOCAL_SETTINGS: LazyLock<String> = LazyLock::new(|| build_settings_sql(SETTINGS, "true"));

const BACKEND_INSTANCE: &str = "SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || current_database() AS instance;";

/// `is_local` is an SQL expression. Settings that the server's version lacks are skipped.
fn build_settings_sql<'a>(
    settings: impl IntoIterator<Item = (&'a str, &'a str)>,
    is_local: &str,
) -> String {
    let rows = settings.into_iter().map(|(name, value)| format!("('{name}', {})", literal(value)));
    format!(
        "SET LOCAL statement_timeout = 0; SELECT count(set_config(name, value, {is_local}))
        FROM (VALUES {}) AS settings (name, value) WHERE current_setting(name, true) IS NOT NULL;",
        list(rows)
    )
}

/// The value in the first row that has a column of this name.
fn find_value<'a>(messages: &'a [SimpleQueryMessage], column: &str) -> Option<&'a str> {
    messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(column).ok().flatten(),
        _ => None,
    })
}

/// What a backend would remember, for a client that is behind a pooler.
pub(super) struct PooledSession {
    /// A pooler can move to another server, such as a promoted replica, without closing its clients.
    instance: String,
    settings: Mutex<BTreeMap<&'static str, String>>,
    in_transaction: AtomicBool,
}

impl PooledSession {
    fn lock_settings(&self) -> MutexGuard<'_, BTreeMap<&'static str, String>> {
        self.settings.lock().expect("no holder panics")
    }
}

impl Client {
    /// Detects a pooler and applies the settings, in one round trip.
    ///
    /// `startup_name` is the unique `application_name` of the startup packet. It is the setting's
    /// reset value only if that packet started this backend, which then belongs to this client.
    /// The reset also undoes the pooler's own SET of that name, which other clients would inherit.
    pub(super) async fn start_session(
        &mut self,
        startup_name: &str,
        application_name: &str,
    ) -> Result<Server> {
        let is_pooled =
            format!("(SELECT current_setting('application_name') <> {})", literal(startup_name));
        let settings = SETTINGS.into_iter().chain([("application_name", application_name)]);
        let sql = format!(
            "SET LOCAL statement_timeout = 0; SET application_name TO DEFAULT;
            SELECT {is_pooled} AS is_pooled; {} {BACKEND_INSTANCE} SELECT ({}) AS server",
            build_settings_sql(settings, &is_pooled),
            Server::QUERY
        );
        let messages = self.call(Limit::Quick, self.driver.simple_query(&sql)).await?;
        if find_value(&messages, "is_pooled") != Some("f") {
            self.pooled = Some(PooledSession {
                instance: find_value(&messages, "instance").unwrap_or_default().to_owned(),
                settings: Mutex::new([("application_name", application_name.to_owned())].into()),
                in_transaction: AtomicBool::new(false),
            });
        }
        find_value(&messages, "server")
            .and_then(|json| serde_json::from_str(json).ok())
            .ok_or_else(|| self.unexpected("server description"))
    }

    /// Whether other clients may use the backend between this client's transactions.
    pub fn is_pooled(&self) -> bool {
        self.pooled.is_some()
    }

    /// Applies `settings` to every later transaction that [`Self::begin`] opens.
    pub async fn configure(&self, settings: &[(&'static str, &str)]) -> Result<()> {
        if let Some(pooled) = &self.pooled {
            let owned = settings.iter().map(|&(name, value)| (name, value.to_owned()));
            pooled.lock_settings().extend(owned);
            return Ok(());
        }
        self.run(Limit::Quick, &build_settings_sql(settings.iter().copied(), "false")).await
    }

    /// Runs `begin_statements`, which open a transaction, and then `first_statements`.
    pub async fn begin(&self, begin_statements: &str, first_statements: &str) -> Result<()> {
        let Some(pooled) = &self.pooled else {
            return self
                .run(Limit::Quick, &format!("{begin_statements}; {first_statements}"))
                .await;
        };
        pooled.in_transaction.store(true, Ordering::Relaxed);
        let settings_sql = {
            let configured = pooled.lock_settings();
            let configured = configured.iter().map(|(&name, value)| (name, value.as_str()));
            build_settings_sql(SETTINGS.into_iter().chain(configured), "true")
        };
        let sql =
            format!("{begin_statements}; {settings_sql} {BACKEND_INSTANCE} {first_statements}");
        self.begin_pooled(pooled, &sql).await
    }

    async fn begin_pooled(&self, pooled: &PooledSession, sql: &str) -> Result<()> {
        let messages = self.call(Limit::Quick, self.driver.simple_query(sql)).await?;
        if find_value(&messages, "instance") == Some(&pooled.instance) {
            return Ok(());
        }
        let message = format!("The {} behind the pooler restarted or moved", self.side.name());
        Err(Error::transient("ServerChanged", message))
    }

    /// After a failed statement, a direct connection rolls back and reports no error. A pooled one
    /// fails and keeps its backend, which the pooler closes with the connection.
    pub async fn commit(&self, limit: Limit) -> Result<()> {
        let Some(pooled) = &self.pooled else { return self.run(limit, "COMMIT").await };
        pooled.in_transaction.store(false, Ordering::Relaxed);
        // See `terminate_backends`.
        let sql =
            "SELECT pg_advisory_xact_lock_shared(hashtext(current_setting('application_name')));
            SET LOCAL application_name = 'tidemark'; COMMIT";
        self.run(limit, sql).await
    }

    pub async fn rollback(&self) -> Result<()> {
        if let Some(pooled) = &self.pooled {
            pooled.in_transaction.store(false, Ordering::Relaxed);
        }
        self.run(Limit::Quick, "ROLLBACK").await
    }

    /// Ends this role's other backends in this database that have `application_name`.
    ///
    /// A pooled transaction takes this lock in shared mode before it gives up the name and commits.
    /// So a backend that is found by the name cannot pass to another client before it is signalled.
    pub async fn terminate_backends(&self, application_name: &str) -> Result<()> {
        let name = literal(application_name);
        let sql = format!(
            "{} SELECT pg_advisory_xact_lock(hashtext({name}));
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = {name}
                AND datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()",
            *LOCAL_SETTINGS
        );
        self.run(Limit::Bulk, &sql).await
    }

    /// Runs a read-only `query` under the settings: behind a pooler, in a transaction of its own
    /// unless one is open. It must send its request when it is first polled.
    pub async fn read<T>(&self, query: impl Future<Output = Result<T>>) -> Result<T> {
        self.wrap_in_transaction(query, self.run(Limit::Quick, "COMMIT")).await
    }

    /// As [`Self::read`], for a `query` that returns before its rows are consumed. The reply to
    /// COMMIT comes after those rows, so it is not awaited.
    pub(super) async fn read_stream<T>(&self, query: impl Future<Output = Result<T>>) -> Result<T> {
        let send_commit = async {
            self.driver.batch_execute("COMMIT").now_or_never();
            Ok(())
        };
        self.wrap_in_transaction(query, send_commit).await
    }

    async fn wrap_in_transaction<T>(
        &self,
        query: impl Future<Output = Result<T>>,
        commit: impl Future<Output = Result<()>>,
    ) -> Result<T> {
        let pooled = self.pooled.as_ref();
        let Some(pooled) = pooled.filter(|pooled| !pooled.in_transaction.load(Ordering::Relaxed))
        else {
            return query.await;
        };
        let sql = format!("BEGIN READ ONLY; {} {BACKEND_INSTANCE}", *LOCAL_SETTINGS);
        let (begun, result, committed) =
            futures::future::join3(self.begin_pooled(pooled, &sql), query, commit).await;
        let value = begun.and(result)?;
        committed.map(|()| value)
    }
}
