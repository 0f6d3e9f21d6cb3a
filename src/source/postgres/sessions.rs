//! Labels the sessions of writers and shards, so that a successor can end them and their locks.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresSource;
use crate::error::Result;
use crate::names::fingerprint;
use crate::pg::{Address, Client};
use crate::tasks::{Background, Limit, within};

/// The server ends a scan that nobody reads for this long, which frees the locks of a frozen
/// process that has no successor.
const MIN_ABANDONED_TIMEOUT: Duration = Duration::from_mins(10);
const SHUTDOWN_PROBE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SLOT_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

const TERMINATE: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND starts_with(application_name, $1)";

pub struct SessionLabel {
    application_name: String,
    _monitor: Option<Background<()>>,
}

impl PostgresSource {
    /// The labels of the shards that write for it begin with this too.
    fn build_writer_label(&self) -> String {
        format!("{}/{}", self.application(), &fingerprint(&self.settings.slot)[..8])
    }

    pub(super) async fn replace_writer_sessions(&self) {
        let application_name = self.build_writer_label();
        self.terminate_sessions(&application_name).await;
        let shutdown = disconnect_on_shutdown(
            self.pool.address.clone(),
            self.client.clone(),
            application_name.clone(),
        );
        let has_idle_timeout = self.pool.server.version >= 180_000;
        let refresh = keep_slot_in_use(self.client.clone(), self.settings.slot.clone());
        let monitor = Background::spawn(async move {
            if has_idle_timeout {
                futures::join!(shutdown, refresh);
            } else {
                shutdown.await;
            }
        });
        self.label.get_or_init(|| SessionLabel { application_name, _monitor: Some(monitor) });
    }

    pub(super) async fn replace_shard_sessions(&self, shard_id: &str, is_writer: bool) {
        // A new writer does not replace the shards of a plan or a verification.
        let prefix = if is_writer { self.build_writer_label() } else { self.application() };
        let shard = fingerprint(&format!("{}/{shard_id}", self.settings.slot));
        let application_name = format!("{prefix}#{shard}");
        self.terminate_sessions(&application_name).await;
        self.label.get_or_init(|| SessionLabel { application_name, _monitor: None });
    }

    pub(super) async fn terminate_writer_sessions(&self) {
        self.terminate_sessions(&self.build_writer_label()).await;
    }

    /// Another role's sessions may be out of reach. That must not stop the stream.
    async fn terminate_sessions(&self, prefix: &str) {
        if let Err(error) = self.client.execute(TERMINATE, &[Some(prefix)]).await {
            tracing::warn!(
                reason = error.reason,
                "cannot end the source's sessions whose application_name starts with {prefix}: {}",
                error.message
            );
        }
    }

    pub(super) fn get_label(&self) -> Option<&str> {
        self.label.get().map(|label| label.application_name.as_str())
    }

    /// A connection from the pool, with the label and the timeouts that every such session needs.
    pub(super) async fn acquire_client(&self) -> Result<Client> {
        let client = self.pool.take().await?;
        let timeout = MIN_ABANDONED_TIMEOUT.max(Duration::from(Limit::Bulk).saturating_mul(5));
        let timeout = timeout.as_millis().min(i32::MAX as u128).to_string();
        let mut settings = vec![
            ("tcp_user_timeout", &*timeout),
            ("idle_in_transaction_session_timeout", &*timeout),
        ];
        settings.extend(self.get_label().map(|label| ("application_name", label)));
        client.configure(&settings).await?;
        Ok(client)
    }
}

/// A smart shutdown waits until every client has disconnected, and notifies only new connections.
async fn disconnect_on_shutdown(address: Arc<Address>, client: Arc<Client>, label: String) {
    loop {
        tokio::time::sleep(SHUTDOWN_PROBE_INTERVAL).await;
        if within(Limit::Quick, "source", is_shutting_down(&address)).await == Ok(true) {
            break;
        }
    }
    tracing::info!("the source is shutting down; disconnecting");
    // The last statement fails by design. The reader releases the slot once `client` is closed.
    let _ = client.execute(TERMINATE, &[Some(&label)]).await;
    let _ = client.run(Limit::Quick, "SELECT pg_terminate_backend(pg_backend_pid())").await;
}

async fn is_shutting_down(address: &Address) -> bool {
    match address.config.connect(MakeRustlsConnect::new((*address.tls).clone())).await {
        Ok((client, connection)) => {
            // Sends Terminate, so that the server logs no error.
            drop(client);
            let _ = connection.await;
            false
        }
        Err(error) => error.code() == Some(&SqlState::CANNOT_CONNECT_NOW),
    }
}

/// An initial snapshot or a repair has no reader, and `idle_replication_slot_timeout` would
/// invalidate the slot that it depends on. Advancing a slot to its own position resets that timer.
async fn keep_slot_in_use(client: Arc<Client>, slot: String) {
    let sql = "SELECT json_build_array(seconds, (
            SELECT count(pg_replication_slot_advance(slot_name, confirmed_flush_lsn)) FROM pg_replication_slots
            WHERE slot_name = $1 AND database = current_database() AND NOT active AND invalidation_reason IS NULL
                AND seconds > 0 AND inactive_since < now() - seconds * interval '250 ms'))::text
        FROM (SELECT extract(epoch FROM current_setting('idle_replication_slot_timeout')::interval)::int) setting (seconds)";
    let mut interval = Duration::from_millis(250);
    loop {
        tokio::time::sleep(interval).await;
        interval = match client.json_one::<(u64, u64)>(sql, &[&slot]).await {
            Ok((0, _)) => MAX_SLOT_REFRESH_INTERVAL,
            Ok((seconds, _)) => MAX_SLOT_REFRESH_INTERVAL.min(Duration::from_secs(seconds) / 4),
            // A reader has just taken the slot, or the session is about to end.
            Err(_) => interval,
        };
    }
}
