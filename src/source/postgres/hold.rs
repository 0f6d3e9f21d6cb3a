//! Holds the slot, and tells it what is durable.
//!
//! Asked for a position that it has passed, PostgreSQL skips ahead without an error. So the reader
//! first takes the slot, which stops anyone from moving it, then proves that it has not passed the
//! checkpoint, and only then hands over a change or confirms a position.
//!
//! The server counts a reader as a synchronous standby if `synchronous_standby_names` matches it and
//! its last flush position is not zero. So a flush position is sent only while the setting does not
//! match, and is reset at once. While it matches, the slot is advanced by SQL, between connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use pgwire_replication::Lsn;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::PostgresSource;
use super::replication::{Input, Output, Session};
use crate::error::{Class, Error, Result};
use crate::model::Position;
use crate::pg::literal;
use crate::retention::{Gap, stream_loss};
use crate::source::Feedback;
use crate::tasks::{Background, Limit, within};

/// How often the server is asked for a reply.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Keeps `wal_sender_timeout` from ending a reader that a slow sink holds back.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Each confirmation costs a query. The result of that query is valid for this long too.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(100);

/// A replication connection that has the slot, which has not passed the position asked for.
pub struct Held {
    pub session: Session,
    pub floor: u64,
    pub timeline: String,
}

impl PostgresSource {
    pub(super) async fn hold_slot(
        &self,
        identity: &str,
        from: &Position,
        start: u64,
    ) -> Result<Held> {
        let mut session = self.session().await?;
        let pid =
            within(Limit::Quick, "source", session.query("SELECT pg_backend_pid()")).await??.pop();
        let command = self.build_start_command(start, "");
        let started = within(Limit::Quick, "source", session.query(&command)).await?;
        let (slot, head) = futures::try_join!(self.slot(), self.log_head(Some(from)))?;
        if let Some(loss) =
            stream_loss(identity, from, &self.history_of(slot.as_ref(), Vec::new())?, &head)
        {
            return Err(Error::new(Class::NeedsResync, &loss.reason, loss.message, Gap::NEXT_STEP));
        }
        started?;
        let floor = slot
            .filter(|slot| slot.active_pid.map(|pid| pid.to_string()) == pid)
            .and_then(|slot| slot.confirmed());
        let Some(floor) = floor else {
            // The WAL sender has failed already, and has sent the cause.
            return Err(within(Limit::Quick, "source", receive_error(&mut session.input)).await?);
        };
        Ok(Held { session, floor, timeline: head.position.branch })
    }

    pub(super) async fn release_slot(&self, mut output: Output) -> Result<()> {
        output.say_goodbye().await?;
        while self.slot().await?.is_some_and(|slot| slot.active_pid.is_some()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// The slot must have no reader.
    async fn advance_slot(&self, position: u64) -> Result<()> {
        let (slot, position) = (literal(&self.settings.slot), Lsn(position));
        let sql = format!(
            "SELECT pg_replication_slot_advance(slot_name, '{position}') FROM pg_replication_slots
            WHERE slot_name = {slot} AND confirmed_flush_lsn < '{position}'"
        );
        let client = self.acquire_client().await?;
        client.run(Limit::Long, &sql).await?;
        self.pool.give_back(client);
        Ok(())
    }

    /// `standby_names` is the value of `synchronous_standby_names`.
    pub(super) fn matches_standby_names(&self, standby_names: &str) -> bool {
        standby_names.contains('*') || standby_names.to_lowercase().contains(&self.application())
    }
}

async fn receive_error(input: &mut Input) -> Error {
    loop {
        let outcome = match input.take() {
            Ok(None) => input.receive().await.map(drop),
            taken => taken.map(drop),
        };
        if let Err(error) = outcome {
            return error;
        }
    }
}

/// The way back to the server.
pub struct Line {
    /// None: the slot has been let go.
    output: Mutex<Option<Output>>,
    /// Durable in the sink.
    confirmed: AtomicU64,
    confirmed_changed: Notify,
    /// As much of `confirmed` as the slot has been told.
    slot_position: AtomicU64,
    needs_advance: AtomicBool,
    is_disconnected: AtomicBool,
}

impl Line {
    pub async fn report(&self, ask_reply: bool) -> Result<()> {
        let mut output = self.output.lock().await;
        let confirmed = self.confirmed.load(Ordering::Relaxed);
        output.as_mut().ok_or_else(let_go)?.report(confirmed, ask_reply).await
    }

    /// Whether the slot is behind `confirmed`, and only `renew` can advance it.
    pub fn needs_advance(&self) -> bool {
        self.needs_advance.load(Ordering::Relaxed)
    }

    pub fn require_connected(&self) -> Result<()> {
        if self.is_disconnected.load(Ordering::Relaxed) { Err(let_go()) } else { Ok(()) }
    }

    async fn confirm_position(&self, source: &PostgresSource) -> Result<()> {
        // Read first, so that it covers no commit that is newer than the setting.
        let confirmed = self.confirmed.load(Ordering::Relaxed);
        if confirmed <= self.slot_position.load(Ordering::Relaxed) {
            return Ok(());
        }
        let sql = "SELECT to_json(current_setting('synchronous_standby_names'))::text";
        let standby_names: String = source.client.json_one(sql, &[]).await?;
        let checked_at = Instant::now();
        let could_be_counted = source.matches_standby_names(&standby_names);
        self.needs_advance.store(could_be_counted, Ordering::Relaxed);
        let mut output = self.output.lock().await;
        if !could_be_counted && checked_at.elapsed() < CONFIRM_INTERVAL {
            output.as_mut().ok_or_else(let_go)?.confirm_position(confirmed).await?;
            self.slot_position.fetch_max(confirmed, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Runs beside the writer, which therefore never waits for the source.
    async fn confirm_positions(&self, source: &PostgresSource) {
        while self.require_connected().is_ok() {
            let _ = tokio::time::timeout(STATUS_INTERVAL, self.confirmed_changed.notified()).await;
            if let Err(error) = self.confirm_position(source).await {
                tracing::debug!(reason = error.reason, "cannot confirm a position: {error}");
            }
            tokio::time::sleep(CONFIRM_INTERVAL).await;
        }
    }

    /// A shutdown closes the SQL connection at once, and then waits until the reader has confirmed
    /// all WAL. A stalled sink or a held-back position prevents that, so the reader disconnects.
    async fn send_statuses(&self, source: &PostgresSource) {
        let mut reply_due = Instant::now();
        while !source.client.driver.is_closed() {
            let ask_reply = reply_due <= Instant::now();
            if ask_reply {
                reply_due = Instant::now() + HEARTBEAT;
            }
            if self.report(ask_reply).await.is_err() {
                // The reader receives the cause.
                return;
            }
            tokio::time::sleep(STATUS_INTERVAL).await;
        }
        self.is_disconnected.store(true, Ordering::Relaxed);
        if let Some(mut output) = self.output.lock().await.take() {
            // A write fails only if the connection has ended anyway.
            let _ = output.say_goodbye().await;
        }
    }

    /// Call it while the slot has no reader.
    async fn advance_if_needed(&self, source: &PostgresSource) {
        if !self.needs_advance() {
            return;
        }
        let confirmed = self.confirmed.load(Ordering::Relaxed);
        match source.advance_slot(confirmed).await {
            Ok(()) => {
                self.slot_position.fetch_max(confirmed, Ordering::Relaxed);
                self.needs_advance.store(false, Ordering::Relaxed);
            }
            Err(error) => tracing::warn!(
                reason = error.reason,
                "cannot advance the slot {}: {error}",
                source.settings.slot
            ),
        }
    }

    /// Takes the slot again, to read from `from`. The server is the same, or no connection would open.
    pub async fn renew(
        &self,
        source: &PostgresSource,
        identity: &str,
        from: &Position,
    ) -> Result<Input> {
        let mut output = self.output.lock().await;
        let old = output.take().ok_or_else(let_go)?;
        within(Limit::Quick, "source", source.release_slot(old)).await??;
        self.advance_if_needed(source).await;
        let Held { session, .. } = source.hold_slot(identity, from, from.order as u64).await?;
        output.insert(session.output).report(self.confirmed.load(Ordering::Relaxed), true).await?;
        Ok(session.input)
    }
}

fn let_go() -> Error {
    Error::transient("Unreachable", "The reader's replication connection has ended")
}

pub struct Confirmer {
    source: PostgresSource,
    pub line: Arc<Line>,
    _heartbeat: Background<()>,
}

impl Confirmer {
    /// `floor` is the slot's confirmed position.
    pub fn new(source: PostgresSource, output: Output, floor: u64) -> Self {
        let line = Arc::new(Line {
            output: Mutex::new(Some(output)),
            confirmed: AtomicU64::new(0),
            confirmed_changed: Notify::new(),
            slot_position: AtomicU64::new(floor),
            needs_advance: AtomicBool::new(false),
            is_disconnected: AtomicBool::new(false),
        });
        let _heartbeat = Background::spawn({
            let (line, source) = (line.clone(), source.clone());
            async move {
                futures::join!(line.send_statuses(&source), line.confirm_positions(&source));
            }
        });
        Self { source, line, _heartbeat }
    }
}

#[async_trait]
impl Feedback for Confirmer {
    async fn acknowledge(&self, position: &Position) -> Result<()> {
        self.line.confirmed.fetch_max(position.order as u64, Ordering::Relaxed);
        self.line.confirmed_changed.notify_one();
        self.line.require_connected()
    }

    async fn close(&self) {
        // The next reader confirms the position and frees the slot if this did not.
        let _ = within(Limit::Quick, "source", self.line.confirm_position(&self.source)).await;
        let Some(output) = self.line.output.lock().await.take() else { return };
        let release = async {
            if self.source.release_slot(output).await.is_ok() {
                self.line.advance_if_needed(&self.source).await;
            }
        };
        let timeout = if self.line.needs_advance() {
            Limit::Quick.into()
        } else {
            Duration::from_millis(500)
        };
        let _ = tokio::time::timeout(timeout, release).await;
    }
}
