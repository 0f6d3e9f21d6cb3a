//! Reads the slot: as a stream, or a backlog in pages.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use pgwire_replication::protocol::{ReplicationCopyData, parse_copy_data, pg_to_unix_timestamp};
use tokio::time::Instant;

use super::PostgresSource;
use super::decoder::{Decoder, Fault, Step};
use super::hold::{Confirmer, HEARTBEAT, Held, Line};
use super::pages::{Density, Paged, Pages};
use super::replication::{Input, Session, garbled};
use super::restore::describe_rewritten_history;
use super::slot::{Evict, position};
use super::witness::Witness;
use crate::error::{Class, Error, Result};
use crate::failpoint;
use crate::model::{Checkpoint, Position, Rows};
use crate::source::{Log, LogEvent, Subscription};
use crate::state::Loss;
use crate::tasks::{Limit, ahead_by, within};

const BATCH_BYTES: usize = Rows::PIECE_BYTES / 4;
/// Keeps the sink busy while the source makes the next page.
const AHEAD_BYTES: usize = 12 << 20;
/// A stream has no such pauses, and is read so many times less far ahead.
const STREAMED_WEIGHT: usize = 6;
/// So many messages show how dense the log is.
const SAMPLE: u64 = 8000;
/// A commit that is sent this late may be part of a backlog.
const BACKLOG_MICROS: i64 = 300_000;
/// The shortest time between two reconnections that only advance the slot.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(10);

pub async fn start(
    source: PostgresSource,
    identity: &str,
    from: &Position,
    tables: Vec<Subscription>,
) -> Result<Log> {
    source.free_slot(Evict::OwnReader).await?;
    let witness = Witness::parse(&from.witness);
    let start = witness.map_or(from.order as u64, |witness| witness.start);
    let Held { session: Session { input, output }, floor, timeline } =
        source.hold_slot(identity, from, start).await?;
    let confirmer = Confirmer::new(source.clone(), output, floor);
    let mut reader = Reader {
        source,
        input,
        line: confirmer.line.clone(),
        decoder: Decoder::new(tables),
        identity: identity.to_owned(),
        timeline,
        reached: from.order as u64,
        witness: witness.unwrap_or(Witness { start, ..Witness::default() }),
        catalog_read_at: 0,
        split: false,
        pages: None,
        sampled_from: from.order as u64,
        sampled: 0,
        sampled_bytes: 0,
        sample_size: SAMPLE,
        advance_due: Instant::now() + ADVANCE_INTERVAL,
    };
    if floor.max(reader.witness.start) < reader.reached && !reader.recognises_log(floor).await? {
        return Err(describe_rewritten_history(from).into_error());
    }
    let events = stream::try_unfold(Some(reader), async |reader| {
        let Some(mut reader) = reader else { return Ok(None) };
        let event = reader.next().await?;
        let more = matches!(event, LogEvent::Batch(_) | LogEvent::Doubt { .. });
        let weight = match &event {
            LogEvent::Batch(batch) if reader.pages.is_some() => batch.size(),
            LogEvent::Batch(batch) => batch.size() * STREAMED_WEIGHT,
            _ => 0,
        };
        Ok(Some(((event, weight), more.then_some(reader))))
    });
    let weigh = |event: &Result<_>| event.as_ref().map_or(0, |&(_, weight)| weight);
    Ok(Log {
        events: ahead_by(AHEAD_BYTES, weigh, events).map_ok(|(event, _)| event).boxed(),
        feedback: Box::new(confirmer),
    })
}

struct Reader {
    source: PostgresSource,
    input: Input,
    line: Arc<Line>,
    decoder: Decoder,
    identity: String,
    timeline: String,
    reached: u64,
    /// Of `reached`.
    witness: Witness,
    /// The end of the log when the tables were last found unchanged.
    catalog_read_at: u64,
    /// Part of this transaction has been handed over, so the sink waits for its end.
    split: bool,
    /// While a backlog is read from these, the replication connection only holds the slot.
    pages: Option<Pages>,
    /// The messages since a position, and after how many to consider pages.
    sampled: u64,
    sampled_from: u64,
    sampled_bytes: u64,
    sample_size: u64,
    advance_due: Instant,
}

enum Heard {
    /// With the server's time of sending, if it is known.
    Message(Bytes, Option<i64>),
    /// Every commit before a position has come, as of a time.
    Reached(u64, i64),
}

impl Reader {
    /// A keepalive inside a transaction is answered and passed over.
    async fn message(&mut self) -> Result<ReplicationCopyData> {
        loop {
            match self.input.take()? {
                Some((b'd', payload)) => {
                    let message = parse_copy_data(payload).map_err(|_| garbled())?;
                    let ReplicationCopyData::KeepAlive { reply_requested, .. } = message else {
                        return Ok(message);
                    };
                    if reply_requested {
                        self.line.report(false).await?;
                    }
                    if self.decoder.transaction.is_none() {
                        return Ok(message);
                    }
                }
                Some((b'c' | b'C', _)) => {
                    return Err(Error::transient("Unreachable", "The source is shutting down"));
                }
                Some(_) => {}
                None => {
                    self.line.require_connected()?;
                    let limit = Duration::from(Limit::Bulk) + HEARTBEAT;
                    within(limit, "source", self.input.receive()).await??;
                }
            }
        }
    }

    /// Reads up to the checkpoint, and says whether the commits on the way are the witness's.
    async fn recognises_log(&mut self, floor: u64) -> Result<bool> {
        let mut due = self.witness.due_from(floor);
        loop {
            let at = match self.message().await? {
                ReplicationCopyData::KeepAlive { wal_end, .. } => wal_end.0,
                ReplicationCopyData::XLogData { data, .. } => {
                    if let Step::Committed { commit, .. } =
                        self.decoder.decode(&data).map_err(|_| garbled())?
                        && due.take() != Some(commit)
                    {
                        return Ok(false);
                    }
                    self.decoder.transaction.map_or(0, |(commit, _)| commit)
                }
            };
            if at >= self.reached {
                // This may have used up the keepalive that tells of a quiet log's end.
                return self.line.report(true).await.map(|()| due.is_none());
            }
        }
    }

    async fn hear(&mut self) -> Result<Heard> {
        if self.pages.as_mut().is_some_and(Pages::takes_turn) {
            Box::pin(self.reconnect()).await?;
            failpoint::gate("after-turn").await;
        }
        if let Some(pages) = &mut self.pages {
            match pages.next().await {
                Ok(Some(Paged::Message(data))) => return Ok(Heard::Message(data, None)),
                Ok(Some(Paged::Reached(end))) => {
                    return Ok(Heard::Reached(end, self.witness.micros.unwrap_or_default()));
                }
                Ok(None) => {}
                Err(error)
                    if self.decoder.transaction.is_some() || !pages.outlives(&error).await =>
                {
                    return Err(error);
                }
                Err(error) => self.give_up_pages(&error),
            }
            (self.pages, self.sampled_from) = (None, self.reached);
            Box::pin(self.reconnect()).await?;
        }
        if self.decoder.transaction.is_none()
            && self.line.needs_advance()
            && self.advance_due <= Instant::now()
        {
            Box::pin(self.reconnect()).await?;
        }
        self.sampled += 1;
        Ok(match self.message().await? {
            ReplicationCopyData::KeepAlive { wal_end, server_time_micros, .. } => {
                Heard::Reached(wal_end.0, server_time_micros)
            }
            ReplicationCopyData::XLogData { data, server_time_micros, .. } => {
                self.sampled_bytes += data.len() as u64;
                Heard::Message(data, Some(server_time_micros))
            }
        })
    }

    /// Call it between transactions.
    async fn consider_pages(&mut self, lag_micros: i64) {
        let log_bytes = self.reached - std::mem::replace(&mut self.sampled_from, self.reached);
        let density = Density {
            messages: std::mem::take(&mut self.sampled),
            message_bytes: std::mem::take(&mut self.sampled_bytes),
            log_bytes,
        };
        self.sample_size = SAMPLE;
        if lag_micros < BACKLOG_MICROS || !density.favours_pages() {
            return;
        }
        match Pages::open(&self.source, self.reached, density).await {
            Ok(None) => self.sample_size = 10 * SAMPLE,
            Ok(pages) => {
                tracing::debug!("reading a backlog in pages");
                self.decoder.pass_over(self.reached);
                self.pages = pages;
            }
            Err(error) => self.give_up_pages(&error),
        }
    }

    fn give_up_pages(&mut self, error: &Error) {
        tracing::info!(reason = error.reason, "the backlog is not read in pages: {error}");
        // A transaction that is too large for a page says nothing of later ones.
        self.sample_size = if error.class == Class::Transient { 100 * SAMPLE } else { u64::MAX };
    }

    /// The old connection is far behind the pages. A new one decodes its way to them unread.
    async fn reconnect(&mut self) -> Result<()> {
        let from = position(self.reached, &self.timeline);
        let started = Instant::now();
        self.input = self.line.renew(&self.source, &self.identity, &from).await?;
        // Each advance decodes again from the slot's restart point, which can take long.
        self.advance_due = Instant::now() + ADVANCE_INTERVAL.max(10 * started.elapsed());
        Ok(())
    }

    async fn next(&mut self) -> Result<LogEvent> {
        loop {
            let (end, micros, sent) = match self.hear().await? {
                Heard::Reached(end, micros) => (end, micros, Some(micros)),
                Heard::Message(data, sent) => match self.decoder.decode(&data) {
                    // The first page begins with commits that have come already.
                    Ok(Step::Committed { end, .. }) if sent.is_none() && end <= self.reached => {
                        continue;
                    }
                    Ok(Step::Committed { commit, end }) => {
                        self.witness = commit;
                        (end, commit.micros.unwrap_or_default(), sent)
                    }
                    Ok(Step::Described { familiar }) if self.shape_changed(familiar).await? => {
                        return Ok(LogEvent::ShapeChanged);
                    }
                    Ok(Step::Unverified(index, commit)) => {
                        let name = self.decoder.tables().nth(index).map(|table| &*table.name);
                        let message = format!(
                            "Table {} had other columns or partitions for a time, and its target differs",
                            name.unwrap_or_default()
                        );
                        let tables = [(index, Loss::new("SchemaChanged", message))].into();
                        return Ok(LogEvent::Doubt { order: commit.into(), tables });
                    }
                    Ok(_) if self.decoder.batch_bytes >= Rows::PIECE_BYTES => {
                        self.split = true;
                        return Ok(LogEvent::Batch(self.decoder.take_batch()));
                    }
                    Ok(_) => continue,
                    Err(Fault::TableLost(table, loss)) => {
                        return Ok(LogEvent::TableLost(table, loss));
                    }
                    Err(Fault::Garbled) => return Err(garbled()),
                },
            };
            // While it decodes its way back to the checkpoint, the server reports earlier positions.
            self.reached = self.reached.max(end);
            if let Some(sent) = sent.filter(|_| self.sampled >= self.sample_size) {
                self.consider_pages(sent.saturating_sub(micros)).await;
            }
            let must_wait = sent.is_some() && (self.pages.is_some() || !self.input.has_message());
            if std::mem::take(&mut self.split)
                || self.decoder.batch_bytes >= BATCH_BYTES
                || must_wait
            {
                let as_of = jiff::Timestamp::from_microsecond(pg_to_unix_timestamp(micros))
                    .map_err(|_| garbled())?;
                let witness = self.witness.to_string();
                let position = Position { witness, ..position(self.reached, &self.timeline) };
                self.decoder.batch.end = Some(Checkpoint { position, as_of });
                return Ok(LogEvent::Batch(self.decoder.take_batch()));
            }
        }
    }

    /// The server describes a relation again after any change to it, even one that the description
    /// does not show. If the catalog is as expected, a description that differs is just older.
    async fn shape_changed(&mut self, familiar: bool) -> Result<bool> {
        let (commit, transaction) = self.decoder.transaction.ok_or_else(garbled)?;
        if familiar && commit < self.catalog_read_at {
            return Ok(false);
        }
        // A commit is in the log a moment before its catalog changes can be seen.
        let running = "SELECT to_json(EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND granted AND transactionid::text = $1))::text";
        while !familiar && self.source.client.json_one(running, &[&transaction.to_string()]).await?
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.catalog_read_at = self.source.log_head(None).await?.position.order as u64;
        let entries = self.source.entries().await?;
        let unchanged = |table: &crate::model::Table| {
            let found = entries
                .iter()
                .find(|entry| entry.name == table.name)
                .and_then(|entry| entry.table().ok());
            found.is_some_and(|found| table.shape.matches(&found.shape))
        };
        Ok(!self.decoder.tables().all(unchanged))
    }
}
