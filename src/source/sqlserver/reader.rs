//! Polls for changes. What the two modes share: the proof of continuity, and batches of bounded size.
//!
//! No change is handed over, and no position, before the catalog has shown that each table's changes
//! still reach back to where the reader stands. A poll that finds nothing moves the position too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::SqlServerSource;
use super::catalog::{CapturedColumn, Mark, Wanted};
use super::client::{Client, Isolation};
use super::types::CatalogColumn;
use crate::config::SqlServerMode as Mode;
use crate::error::Result;
use crate::model::{Batch, Change, Checkpoint, Position, Row, Rows, Table};
use crate::retention::{below_floor, stream_loss};
use crate::source::{Log, LogEvent, Subscription, Unheard};
use crate::tasks::{Outlet, ahead, produce};

const POLL_PACE: Duration = Duration::from_millis(500);
/// How often the catalog is read while there is no commit: DDL can change rows without one.
const IDLE_REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub async fn start(
    source: SqlServerSource,
    identity: &str,
    from: &Position,
    tables: Vec<Subscription>,
) -> Result<Log> {
    let (history, head) = (source.retained().await?, source.head_since(Some(from)).await?);
    if let Some(loss) = stream_loss(identity, from, &history, &head) {
        return Err(loss.into_error());
    }
    let reached = from.order;
    let events = produce(async move |events| {
        let wanted = tables.iter().map(|it| source.wanted_as(&it.table)).collect::<Result<_>>()?;
        let mut client = source.pool.take(Isolation::Snapshot).await?;
        let mut reader = Reader {
            source: &source,
            tables,
            wanted,
            views: Vec::new(),
            reached,
            refreshed_at: Instant::now(),
        };
        let mut out = Batcher { events, batch: Batch::default(), size: 0 };
        loop {
            let step = match source.mode() {
                Mode::ChangeTracking => reader.poll_tracking(&mut client, &mut out).await?,
                Mode::Cdc => reader.poll_capture(&mut client, &mut out).await?,
            };
            match step {
                Step::Reached { position, as_of, is_behind } => {
                    reader.reached = position.order;
                    out.batch.end = Some(Checkpoint { position, as_of });
                    out.flush().await;
                    if !is_behind {
                        tokio::time::sleep(POLL_PACE).await;
                    }
                }
                Step::Stop(event) => {
                    out.events.send(event).await;
                    return Ok(());
                }
            }
        }
    });
    Ok(Log { events: ahead(2, events), feedback: Box::new(Unheard) })
}

pub enum Step {
    Reached { position: Position, as_of: Timestamp, is_behind: bool },
    Stop(LogEvent),
}

/// A table as the last proof found it.
pub struct View {
    pub table: Arc<Table>,
    pub mark: Mark,
    /// One for each of the table's.
    pub columns: Vec<CatalogColumn>,
    pub captured: Vec<CapturedColumn>,
}

pub struct Reader<'a> {
    pub source: &'a SqlServerSource,
    tables: Vec<Subscription>,
    pub wanted: Vec<&'a Wanted>,
    /// Empty before the first proof.
    pub views: Vec<View>,
    /// Every change of a lower order has been handed over.
    pub reached: u128,
    refreshed_at: Instant,
}

impl Reader<'_> {
    /// The order of the first change that this table needs.
    pub fn needs(&self, index: usize) -> u128 {
        self.reached.max(self.tables[index].from)
    }

    /// Whether a poll that found the log to end at `head` has anything to read or to prove.
    pub fn is_idle(&self, head: &Position) -> bool {
        head.order == self.reached && !self.views.is_empty()
    }

    /// Returns why reading must stop, if it must. What is unclear here, the next session's survey judges.
    pub async fn disprove(&self, client: &mut Client) -> Result<Result<Vec<Mark>, LogEvent>> {
        let mut proved = Vec::new();
        for (index, mark) in self.source.marks(client, &self.wanted).await?.into_iter().enumerate()
        {
            let Some((floor, mark)) = mark.and_then(|it| Some((self.source.floor(&it)?, it)))
            else {
                return Ok(Err(LogEvent::ShapeChanged));
            };
            let table = &self.tables[index].table;
            if mark.lineage(self.source.mode()).id != table.shape.lineage.id {
                return Ok(Err(LogEvent::ShapeChanged));
            }
            if floor.order > self.needs(index) {
                let needed = self.source.after(self.needs(index) - 1);
                let loss = below_floor(&table.name, &floor, &needed);
                return Ok(Err(LogEvent::TableLost(index, loss)));
            }
            proved.push(mark);
        }
        Ok(Ok(proved))
    }

    pub async fn refresh_if_due(
        &mut self,
        client: &mut Client,
        head: &Position,
    ) -> Result<Option<LogEvent>> {
        if self.refreshed_at.elapsed() < IDLE_REFRESH_INTERVAL {
            return Ok(None);
        }
        self.refresh(client, head).await
    }

    /// Proves continuity up to `head`, and that the tables are still as the engine knows them.
    pub async fn refresh(
        &mut self,
        client: &mut Client,
        head: &Position,
    ) -> Result<Option<LogEvent>> {
        self.refreshed_at = Instant::now();
        if head.order < self.reached {
            return Ok(Some(LogEvent::ShapeChanged));
        }
        let marks = match self.disprove(client).await? {
            Ok(marks) => marks,
            Err(event) => return Ok(Some(event)),
        };
        if self.is_as_viewed(&marks) {
            self.views.iter_mut().zip(marks).for_each(|(view, mark)| view.mark = mark);
            return Ok(None);
        }
        let marks = marks.into_iter().map(Some).collect();
        let entries = self.source.detail(client, &self.wanted, marks).await?;
        self.views.clear();
        for (entry, Subscription { table, .. }) in entries.into_iter().zip(&self.tables) {
            let entry = entry?;
            let is_same = entry.table().is_ok_and(|found| table.shape.matches(&found.shape));
            if !is_same || !self.source.distortions(&entry).is_empty() {
                return Ok(Some(LogEvent::ShapeChanged));
            }
            let columns = entry.columns_of(table)?;
            let (table, mark, captured) = (table.clone(), entry.mark, entry.captured);
            self.views.push(View { table, mark, columns, captured });
        }
        Ok(None)
    }

    pub fn is_as_viewed(&self, marks: &[Mark]) -> bool {
        self.views.iter().map(|view| view.mark.revision()).eq(marks.iter().map(Mark::revision))
    }
}

/// Gathers changes until they are worth handing over.
pub struct Batcher {
    events: Outlet<LogEvent>,
    batch: Batch,
    size: usize,
}

impl Batcher {
    pub fn push(&mut self, table: usize, change: Change, row: Row<'_>) {
        self.size += row.0.len() + size_of::<Change>();
        self.batch.deltas.entry(table).or_default().push(change, row);
    }

    pub fn is_full(&self) -> bool {
        self.size >= Rows::PIECE_BYTES
    }

    pub async fn flush(&mut self) {
        self.size = 0;
        self.events.send(LogEvent::Batch(std::mem::take(&mut self.batch))).await;
    }
}
