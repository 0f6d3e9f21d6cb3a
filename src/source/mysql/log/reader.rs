//! Reads the log from a position, once the same server has been proved to continue there.

use std::task::Poll;
use std::time::Duration;

use jiff::Timestamp;
use mysql_async::binlog::EventFlags;
use mysql_async::binlog::events::Event;
use tokio::time::Instant;

use super::decoder::{Decoder, Fault};
use super::layout::{TableMap, fields};
use super::xa::{self, Phase, Prepared, Replay, xid_after};
use super::{Dump, Statement, Step, Walk, kind, undecodable};
use crate::error::{Error, Result};
use crate::model::{Checkpoint, Position, Rows};
use crate::retention::stream_loss;
use crate::source::mysql::MySqlSource;
use crate::source::mysql::charset::Charsets;
use crate::source::mysql::client::NO_SUCH_TABLE;
use crate::source::mysql::ddl::TableChange;
use crate::source::mysql::witness::{Witness, is_disowned};
use crate::source::{HISTORY_REWRITTEN, Log, LogEvent, Subscription, Unheard};
use crate::state::Loss;
use crate::tasks::{Outlet, ahead, produce};

const BATCH_BYTES: usize = Rows::PIECE_BYTES / 4;
/// How often a position is handed over while the log has nothing for the stream's tables.
const TRANSACTIONS_PER_BATCH: usize = 10_000;
/// A server whose log is reset may keep an open reader waiting for ever.
const IDLE_PROOF_PACE: Duration = Duration::from_secs(2);

pub async fn start(
    source: MySqlSource,
    identity: &str,
    from: &Position,
    tables: Vec<Subscription>,
) -> Result<Log> {
    if identity != source.identity() {
        prove(&source, identity, from).await?;
    }
    // The proof comes after the server has opened its log, so that no reset fits in between.
    let place = source.place_of(from)?;
    let mut walk = Walk::new(Dump::open(&source, &place, true).await?, place);
    let opened = walk.next().await;
    prove(&source, identity, from).await?;
    opened.map_err(rewritten_if_disowned)?;

    let mut names = Vec::new();
    for Subscription { table, .. } in &tables {
        names.push(&source.wanted_as(table)?.name);
    }
    let mut cascades = Vec::new();
    for (index, found) in source.find_cascades(&names).await?.into_iter().enumerate() {
        cascades.extend(found.known.into_iter().map(|cascade| (index, cascade)));
    }
    let mut later: Vec<_> =
        tables.iter().map(|it| it.from).zip(0..).filter(|it| it.0 > from.order).collect();
    later.sort_unstable_by(|one, other| other.cmp(one));
    let decoder = Decoder::new(tables, cascades, source.server.ignores_case());
    let from = from.clone();
    let events = produce(async move |out| {
        let (charsets, prepared) = Default::default();
        let mut reader = Reader {
            source,
            walk,
            decoder,
            charsets,
            prepared,
            out,
            from,
            later,
            is_awaited: false,
        };
        match reader.run().await {
            Err(Halt::ShapeChanged) => reader.out.send(LogEvent::ShapeChanged).await,
            Err(Halt::TableLost(index, loss)) => {
                reader.out.send(LogEvent::TableLost(index, loss)).await
            }
            Err(Halt::Error(error)) => return Err(rewritten_if_disowned(error)),
        }
        Ok(())
    });
    Ok(Log { events: ahead(2, events), feedback: Box::new(Unheard) })
}

async fn prove(source: &MySqlSource, identity: &str, position: &Position) -> Result<()> {
    let history = source.retained().await?;
    let head = source.head_since((identity == history.identity).then_some(position)).await?;
    stream_loss(identity, position, &history, &head).map_or(Ok(()), |loss| Err(loss.into_error()))
}

fn rewritten_if_disowned(error: Error) -> Error {
    if is_disowned(&error) {
        Loss::new(HISTORY_REWRITTEN, error.message).into_error()
    } else {
        error
    }
}

pub fn ended() -> Error {
    Error::transient("Unreachable", "The source stopped sending its binary log")
}

enum Halt {
    ShapeChanged,
    TableLost(usize, Loss),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

struct Reader {
    source: MySqlSource,
    walk: Walk,
    decoder: Decoder,
    charsets: Charsets,
    prepared: Prepared,
    out: Outlet<LogEvent>,
    from: Position,
    /// The orders from which tables need the log, with their indexes. The next to be reached is last.
    later: Vec<(u128, usize)>,
    /// The engine waits for the end of this transaction: it has part of it, or a doubt about it.
    is_awaited: bool,
}

impl Reader {
    async fn run(&mut self) -> Result<std::convert::Infallible, Halt> {
        let (mut unsent, mut as_of, mut proved_at) = (0, Timestamp::now(), Instant::now());
        loop {
            let polled = match unsent > 0 && self.walk.is_between() {
                true => futures::poll!(std::pin::pin!(self.walk.next())),
                false => Poll::Ready(self.walk.next().await),
            };
            if let Poll::Ready(next) = polled {
                let (event, step) = next?.ok_or_else(ended)?;
                let header = event.header();
                self.take(event, step).await?;
                match (step, header.event_type_raw()) {
                    (Step::Ends, _) => {
                        as_of = Timestamp::from_second(header.timestamp().into()).unwrap_or(as_of)
                    }
                    (Step::Between, kind::HEARTBEAT | kind::HEARTBEAT_V2) => {
                        as_of = Timestamp::now();
                        if proved_at.elapsed() > IDLE_PROOF_PACE {
                            self.prove_idle().await?;
                            proved_at = Instant::now();
                        }
                    }
                    // By file and position, each event is a step.
                    (Step::Between, _) if self.walk.order() > self.from.order => {}
                    _ => continue,
                }
                unsent += 1;
                if !self.is_awaited
                    && self.decoder.batch_bytes < BATCH_BYTES
                    && unsent < TRANSACTIONS_PER_BATCH
                {
                    continue;
                }
            }
            self.decoder.batch.end = Some(Checkpoint { position: self.position(), as_of });
            self.out.send(LogEvent::Batch(self.decoder.take_batch())).await;
            (unsent, self.is_awaited) = (0, false);
        }
    }

    fn position(&self) -> Position {
        if self.walk.order() > self.from.order {
            self.walk.position(&self.source)
        } else {
            self.from.clone()
        }
    }

    /// MariaDB sends an incident, which has no GTID, also from the part of a file that it passes over.
    fn is_before_start(&self) -> bool {
        let witness = Witness::of(&self.from);
        witness.server == self.source.pool.server()
            && self.walk.dump.at.order() <= witness.end().order()
    }

    async fn prove_idle(&self) -> Result<()> {
        if self.source.end().await?.order() == self.walk.order() {
            return self.source.require_replicated_changes().await;
        }
        prove(&self.source, &self.source.identity(), &self.position()).await
    }

    async fn take(&mut self, event: Event, step: Step) -> Result<(), Halt> {
        match (step, event.header().event_type_raw()) {
            (Step::Begins, _) => self.begin()?,
            (_, kind::XA_PREPARE) => {
                if let Some(phase) = self.prepared.prepare(&event) {
                    self.replay(phase).await?;
                }
            }
            (Step::Within, _) if self.walk.is_in_xa() => self.prepared.hold(event)?,
            (Step::Between, code) if kind::is_query(code) || kind::rows(code).is_some() => {
                return Err(undecodable(&format!(
                    "a change outside any transaction at {}",
                    self.walk.dump.at
                ))
                .into());
            }
            _ => match (xid_after("XA COMMIT ", &event)?, xid_after("XA ROLLBACK ", &event)?) {
                (Some(xid), _) => self.commit_prepared(&xid).await?,
                (_, Some(xid)) => drop(self.prepared.take(&xid)),
                _ => self.decode(&event).await?,
            },
        }
        // They must be on record before any checkpoint that passes this transaction.
        if step == Step::Ends && !self.decoder.doubts.is_empty() {
            let tables = std::mem::take(&mut self.decoder.doubts);
            self.out.send(LogEvent::Doubt { order: self.walk.commit_order(), tables }).await;
            self.is_awaited = true;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Halt> {
        let reached = self.walk.order();
        while let Some((from, index)) = self.later.pop_if(|it| it.0 <= reached) {
            if from < reached && self.walk.place().has_gtids() {
                let name = &self.decoder.tables[index].table.name;
                let message = format!(
                    "The source's log does not pass through the offset of {name}, as after a failover to a server that has other transactions"
                );
                return Err(Halt::TableLost(index, Loss::new("SourceLacksHistory", message)));
            }
        }
        self.decoder.begin(self.walk.commit_order());
        if self.walk.has_skipped(|id| self.source.server.has_id(id)) {
            let cause = "transactions that have a GTID and are not in the log";
            self.decoder.doubt_where("GtidsSkipped", cause, |_, _| true);
        }
        self.prepared.begin(&self.walk.dump);
        Ok(())
    }

    async fn commit_prepared(&mut self, xid: &[u8]) -> Result<(), Halt> {
        let phase = match self.prepared.take(xid) {
            None => xa::find(&self.source, xid, &self.walk.dump.at.clone()).await?,
            kept => kept,
        };
        match phase {
            Some(phase) => self.replay(phase).await?,
            None => self.decoder.doubt_where(
                "BinlogPurged",
                "an XA transaction committed whose rows had been purged",
                |_, _| true,
            ),
        }
        Ok(())
    }

    async fn replay(&mut self, phase: Phase) -> Result<(), Halt> {
        let mut replay = Replay::of(&self.source, phase).await?;
        while let Some(event) = replay.next().await? {
            self.decode(&event).await?;
        }
        Ok(())
    }

    async fn decode(&mut self, event: &Event) -> Result<(), Halt> {
        let code = event.header().event_type_raw();
        let outcome = match code {
            kind::TABLE_MAP => self.describe(event.data()).await?,
            _ if let Some(op) = kind::rows(code) => self.decoder.rows(code, op, event.data()),
            _ if kind::is_query(code) => self.statement(event).await?,
            kind::INCIDENT if self.is_before_start() => Ok(()),
            kind::INCIDENT => {
                let message = format!(
                    "The source has noted at {} that changes are missing from its binary log",
                    self.walk.dump.at
                );
                return Err(Loss::new(HISTORY_REWRITTEN, message).into_error().into());
            }
            _ if kind::changes_nothing(code)
                || event.header().flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) =>
            {
                Ok(())
            }
            _ => Err(Fault::Garbled),
        };
        match outcome {
            Err(Fault::Garbled) => {
                return Err(undecodable(&format!(
                    "an event of type {code} before {}",
                    self.walk.dump.at
                ))
                .into());
            }
            Err(Fault::TableLost(index, loss)) => {
                return Err(Halt::TableLost(index, loss));
            }
            Ok(()) if self.decoder.batch_bytes >= Rows::PIECE_BYTES => {
                self.is_awaited = true;
                self.out.send(LogEvent::Batch(self.decoder.take_batch())).await;
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// If the catalog is as the engine knows it, a layout that differs from it is just older.
    async fn describe(&mut self, data: &[u8]) -> Result<Result<(), Fault>, Halt> {
        let Some(map) = TableMap::parse(data) else { return Ok(Err(Fault::Garbled)) };
        let Some(watched) = self.decoder.describe(&map) else { return Ok(Ok(())) };
        let Some(fields) = fields(map.columns, self.source.server.is_mariadb()) else {
            return Ok(Err(Fault::Garbled));
        };
        let mut charsets = Vec::new();
        for field in &fields {
            charsets.push(self.charsets.of(&self.source, field.collation).await?);
        }
        if let Some(table) = self.decoder.learn(watched, map.columns, fields, charsets) {
            let mut found =
                self.source.entry_of(&table).await?.and_then(|entry| entry.table().ok());
            // Markers do not affect decoding, and the engine watches them itself.
            if let Some(found) = &mut found {
                found.shape.lineage.markers.clone_from(&table.shape.lineage.markers);
            }
            if !table.is_among(found.iter()) {
                return Err(Halt::ShapeChanged);
            }
        }
        Ok(Ok(()))
    }

    async fn statement(&mut self, event: &Event) -> Result<Result<(), Fault>, Halt> {
        let Some(statement) = Statement::parse(&self.source, &mut self.charsets, event).await?
        else {
            return Ok(Ok(()));
        };
        for change in statement.list_table_changes() {
            if let TableChange::Create(name) = &change {
                // With foreign_key_checks = 0, a parent can be created after its child.
                self.decoder.doubt_children(std::slice::from_ref(name));
            } else if let Some(index) = self.decoder.due(change.get_table()) {
                self.require_current_shape(index).await?;
            }
        }
        Ok(self.decoder.statement(statement.get_effect(), statement.accessed_databases.as_deref()))
    }

    /// DDL is the only evidence of a rename, so no checkpoint may pass it before the engine has followed it.
    async fn require_current_shape(&mut self, index: usize) -> Result<(), Halt> {
        let table = &self.decoder.tables[index].table;
        let spec = self.source.wanted_as(table)?;
        // DDL is logged before the catalog shows it. This read waits for its metadata lock.
        match self
            .source
            .pool
            .all::<u8>(&format!("SELECT 1 FROM {} LIMIT 0", spec.name.sql()))
            .await
        {
            Err(error) if error.reason == NO_SUCH_TABLE => return Err(Halt::ShapeChanged),
            outcome => outcome?,
        };
        let found = self.source.describe_with_markers(&[spec]).await?;
        if table.is_among(found.iter().flatten()) { Ok(()) } else { Err(Halt::ShapeChanged) }
    }
}
