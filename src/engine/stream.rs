//! One session: the log of the following tables and the copies of the others, through one writer.
//!
//! While a batch is applied the next one is gathered, up to a budget; then the reader is held back.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, select_all};
use futures::stream::{self, StreamExt};
use tokio::sync::watch;
use tokio::time::Instant;

use super::admit::{Admitted, Lost};
use super::copy::{Copied, Copies};
use super::inbox::Inbox;
use super::lag::LagTracker;
use super::sizes::BATCH_BYTES;
use super::writer::Writer;
use crate::api::pod::{WorkerState, WorkerStatus};
use crate::error::{Error, Result};
use crate::model::{Op, Table};
use crate::retention::Floor;
use crate::source::{Feedback, LogEvent, Source, Subscription};
use crate::state::{Phase, TableState};
use crate::tasks::Background;
use crate::{failpoint, progress};

/// How often a position moves on while other tables are written and the stream's own are quiet.
const QUIET_PACE: Duration = Duration::from_secs(5);
/// How often a checkpoint is renewed that has not moved, so that its age tells the lag.
pub(super) const IDLE_PACE: Duration = Duration::from_secs(10);
const CATALOG_PACE: Duration = Duration::from_secs(10);
/// How often finished copies are recorded. With hundreds of tables, the state is large.
const SAVE_PACE: Duration = Duration::from_secs(2);
/// How often copied rows are committed. The sink takes no rows while it waits for its disk.
const COPY_PACE: Duration = Duration::from_secs(1);

pub enum Ending {
    CaughtUp,
    /// Something has changed that a new session must look at, perhaps a table that the log has lost.
    Again(Lost),
    /// The tables that are left wait for a person: they have a gap, are held, or are in a resync.
    Stopped(Error),
}

pub struct Session<'a> {
    writer: Writer,
    following: Vec<Arc<Table>>,
    feedback: Option<Box<dyn Feedback>>,
    goal: Option<u128>,
    status: &'a watch::Sender<WorkerStatus>,
    lag: &'a LagTracker,
    is_copying: bool,
    /// Snapshot rows have been committed, or in a session with no snapshot, changes.
    has_advanced: bool,
    /// Part of a source transaction has been written, so nothing else may be committed.
    in_transaction: bool,
    committed_at: Instant,
    copied: Vec<String>,
    /// So many copied rows wait for their commit, until this time.
    uncommitted_rows: u64,
    rows_due: Instant,
    bar: indicatif::ProgressBar,
}

enum Wake {
    Due,
    Gathered,
    RowsDue,
    /// None: all copies are done.
    Copied(Option<Result<Copied>>),
    CatalogChanged,
    TargetCheckDue,
}

impl<'a> Session<'a> {
    /// `log_end` is the order at which the source's log ended when the session began.
    pub async fn run(
        writer: Writer,
        admitted: Admitted,
        mut copies: Copies,
        goal: Option<u128>,
        log_end: u128,
        status: &'a watch::Sender<WorkerStatus>,
        lag: &'a LagTracker,
    ) -> Result<Ending> {
        let Admitted { following, copying, anchor: _anchor, .. } = admitted;
        let tables = [&following[..], &copying].concat();
        let mut catalog =
            Background::spawn(until_catalog_changes(writer.source.clone(), tables.clone()));
        let mut target_check_due = Instant::now() + CATALOG_PACE;
        let bar = if following.is_empty() {
            indicatif::ProgressBar::hidden()
        } else {
            progress::bar("streaming".to_owned(), None)
        };
        let is_copying = !copying.is_empty();
        let mut session = Self {
            writer,
            following,
            feedback: None,
            goal,
            status,
            lag,
            is_copying,
            has_advanced: false,
            in_transaction: false,
            committed_at: Instant::now(),
            copied: Vec::new(),
            uncommitted_rows: 0,
            rows_due: Instant::now(),
            bar,
        };
        let mut inbox = session.open_log().await?;
        if is_copying || session.writer.state.stall.is_none() {
            session.report_running();
        }
        let ending = loop {
            if !session.in_transaction {
                session.clear_stall_if_resolved(log_end).await?;
                if let Some(end) =
                    inbox.batch.end.as_ref().filter(|_| inbox.batch.deltas.is_empty())
                {
                    lag.advance_to(end);
                }
            }
            if !session.in_transaction && !is_copying {
                let needs_admitting =
                    |table: &TableState| table.is_backfill_due() || table.is_doubt_due();
                if session.writer.state.following().any(|(_, table)| needs_admitting(table)) {
                    break Ending::Again(Lost::Nothing);
                }
                if session
                    .writer
                    .state
                    .read_from()
                    .zip(goal)
                    .is_some_and(|(position, goal)| position.order >= goal)
                {
                    break Ending::CaughtUp;
                }
            }
            let due = session.due(&inbox);
            match inbox.last_word.take_if(|_| due.is_none()).transpose()? {
                Some(LogEvent::TableLost(index, loss)) => {
                    break Ending::Again(Lost::Table(session.following[index].name.clone(), loss));
                }
                Some(LogEvent::Doubt { order, tables }) => {
                    let named =
                        |(index, loss): (usize, _)| (session.following[index].name.clone(), loss);
                    break Ending::Again(Lost::Perhaps(
                        order,
                        tables.into_iter().map(named).collect(),
                    ));
                }
                Some(_) => break Ending::Again(Lost::Nothing),
                None => {}
            }
            let mut waits = vec![
                until(due).map(|()| Wake::Due).boxed(),
                inbox.gather(session.in_transaction).map(|()| Wake::Gathered).boxed(),
            ];
            if !session.in_transaction {
                waits.push((&mut catalog.0).map(|_| Wake::CatalogChanged).boxed());
                waits.push(until(Some(target_check_due)).map(|()| Wake::TargetCheckDue).boxed());
                let rows_due = (session.uncommitted_rows > 0).then_some(session.rows_due);
                waits.push(until(rows_due).map(|()| Wake::RowsDue).boxed());
                waits.extend(is_copying.then(|| copies.next().map(Wake::Copied).boxed()));
            }
            match first_of(waits).await {
                Wake::Due => session.apply(&mut inbox).await?,
                Wake::Gathered => {}
                Wake::RowsDue => session.commit_rows().await?,
                Wake::Copied(Some(copied)) => session.take_copied(copied?).await?,
                Wake::Copied(None) => {
                    session.writer.state.shards = 0;
                    session.writer.state.stall = None;
                    session.writer.verify_rewritten_snapshots(&copying).await?;
                    session.record_copies().await?;
                    break match session.has_nothing_to_read(&copying).await? {
                        true => Ending::CaughtUp,
                        false => Ending::Again(Lost::Nothing),
                    };
                }
                Wake::CatalogChanged => break Ending::Again(Lost::Nothing),
                Wake::TargetCheckDue => {
                    if session.writer.needs_verification(&tables).await? {
                        break Ending::Again(Lost::Nothing);
                    }
                    target_check_due = Instant::now() + CATALOG_PACE;
                }
            }
        };
        if !session.in_transaction {
            session.commit_rows().await?;
        }
        if let Some(feedback) = &session.feedback {
            feedback.close().await;
        }
        Ok(ending)
    }

    fn report_running(&self) {
        self.lag.publish_lag(self.status);
        self.status.send_modify(|status| {
            status.state =
                if self.is_copying { WorkerState::Copying } else { WorkerState::Streaming };
            status.error = None;
        });
    }

    /// A checkpoint with no changes proves nothing unless it reaches `log_end`: the change that
    /// stalled the stream may be the next.
    async fn clear_stall_if_resolved(&mut self, log_end: u128) -> Result<()> {
        let state = &self.writer.state;
        let is_caught_up =
            || !self.is_copying && state.read_from().is_some_and(|from| from.order >= log_end);
        if state.stall.is_some() && (self.has_advanced || is_caught_up()) {
            self.writer.state.stall = None;
            self.writer.save().await?;
            self.report_running();
        }
        Ok(())
    }

    async fn open_log(&mut self) -> Result<Inbox> {
        let state = &self.writer.state;
        let mut events = stream::pending().boxed();
        if let Some(from) = state.read_from() {
            let subscribe = |table: &Arc<Table>| Subscription {
                table: table.clone(),
                from: state.tables[&table.name].position.as_ref().map_or(0, |at| at.order),
            };
            failpoint::pass("before-read");
            let log = self
                .writer
                .source
                .read_log(&state.source, from, self.following.iter().map(subscribe).collect())
                .await?;
            tracing::info!(offset = from.text, tables = self.following.len(), "streaming");
            (events, self.feedback) = (log.events, Some(log.feedback));
            self.acknowledge().await?;
        }
        let doubts = self.following.iter().map(|table| state.tables[&table.name].doubt.as_ref());
        let doubted_until = doubts.map(|doubt| doubt.map_or(0, |it| it.after)).collect();
        Ok(Inbox::new(events, BATCH_BYTES.min(self.writer.sink.batch_limit()), doubted_until))
    }

    /// When to apply what has been gathered. None: not before more has come.
    fn due(&self, inbox: &Inbox) -> Option<Instant> {
        let is_ready = inbox.is_ready(self.in_transaction);
        let Some(end) = &inbox.batch.end else {
            return (is_ready && inbox.last_word.is_none()).then_some(self.committed_at);
        };
        let pause = if is_ready || self.goal.is_some_and(|goal| end.position.order >= goal) {
            Duration::ZERO
        } else if !inbox.batch.deltas.is_empty() {
            self.writer.sink.pace()
        } else if self.writer.state.read_from().is_some_and(|from| from.order < end.position.order)
        {
            QUIET_PACE
        } else {
            IDLE_PACE
        };
        Some(self.committed_at + pause)
    }

    async fn apply(&mut self, inbox: &mut Inbox) -> Result<()> {
        let mut batch = inbox.take();
        let changes = batch.deltas.values().map(|delta| delta.len() as u64).sum::<u64>();
        if let Some(end) = &mut batch.end {
            self.lag.correct_as_of(end);
        }
        let end = batch.end.clone();
        let has_changes = changes > 0 || self.in_transaction;
        let (is_partial, began) = (batch.end.is_none(), Instant::now());
        {
            let mut applying = std::pin::pin!(self.writer.apply(&self.following, batch));
            loop {
                tokio::select! {
                    biased;
                    applied = &mut applying => break applied?,
                    () = inbox.gather(is_partial) => {}
                }
            }
        }
        inbox.adapt(began.elapsed());
        self.in_transaction = is_partial;
        self.bar.inc(changes);
        self.status.send_modify(|status| status.changes_applied += changes);
        let Some(end) = end else { return Ok(()) };
        self.committed_at = Instant::now();
        self.has_advanced |= has_changes && !self.is_copying;
        self.lag.record_commit(&end);
        let lag = self.lag.get_lag_seconds().unwrap_or_default();
        let offset = self.writer.state.committed().map(|position| position.text.clone());
        self.bar
            .set_message(format!("to {}, {lag} s behind", offset.as_deref().unwrap_or_default()));
        self.status.send_modify(|status| {
            (status.committed_offset, status.lag_seconds) = (offset, Some(lag))
        });
        self.acknowledge().await
    }

    async fn acknowledge(&self) -> Result<()> {
        if let Some((feedback, position)) =
            self.feedback.as_ref().zip(self.writer.state.releasable())
        {
            failpoint::pass("before-acknowledge");
            feedback.acknowledge(position).await?;
            failpoint::pass("after-acknowledge");
        }
        Ok(())
    }

    async fn take_copied(&mut self, copied: Copied) -> Result<()> {
        match copied {
            Copied::Rows(table, rows) => {
                self.uncommitted_rows += rows.len() as u64;
                self.writer.add_rows(&table, Op::Snapshot, rows).await?;
                if self.rows_due <= Instant::now() {
                    self.commit_rows().await?;
                }
            }
            Copied::Shared(count) => {
                self.has_advanced = true;
                self.status.send_modify(|status| status.rows_copied += count);
            }
            Copied::Done(table) => {
                self.commit_rows().await?;
                self.writer.sink.seal(&table).await?;
                self.copied.push(table.name.clone());
                // A reader's checkpoints would move a table that it does not read, so with one running this waits.
                if self.feedback.is_none() && self.committed_at.elapsed() > SAVE_PACE {
                    self.record_copies().await?;
                }
            }
        }
        Ok(())
    }

    async fn commit_rows(&mut self) -> Result<()> {
        let count = std::mem::take(&mut self.uncommitted_rows);
        if count > 0 {
            self.writer.commit_rows().await?;
            self.rows_due = Instant::now() + COPY_PACE;
            self.has_advanced = true;
            self.status.send_modify(|status| status.rows_copied += count);
        }
        Ok(())
    }

    /// Whether the copies alone reached the goal, at the very position that the source keeps its log from.
    async fn has_nothing_to_read(&self, copied: &[Arc<Table>]) -> Result<bool> {
        let Writer { state, source, .. } = &self.writer;
        let Some((anchor, goal)) = state.read_from().zip(self.goal) else { return Ok(false) };
        let is_exact = |table: &TableState| {
            table.replay_until == 0 && table.backfill.is_none() && table.doubt.is_none()
        };
        if anchor.order < goal || self.feedback.is_some() || !state.tables.values().all(is_exact) {
            return Ok(false);
        }
        let floor = floor_if_unchanged(&**source, copied).await?;
        Ok(matches!(floor, Some(Floor::At(floor, _)) if floor.order == anchor.order))
    }

    async fn record_copies(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.copied) {
            let table: &mut TableState = self.writer.table(&name);
            if table.is_backfill_due() {
                table.backfill = None;
            }
            (table.phase, table.copy_began) = (Phase::Streaming, None);
        }
        self.committed_at = Instant::now();
        self.writer.save().await
    }
}

/// As fair as `select!`, whose random choice a simulation cannot seed.
async fn first_of(mut waits: Vec<BoxFuture<'_, Wake>>) -> Wake {
    fastrand::shuffle(&mut waits);
    select_all(waits).await.0
}

async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) if moment <= Instant::now() => {}
        Some(moment) => tokio::time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

/// None: one of the tables is no longer as it is described here.
async fn floor_if_unchanged(source: &dyn Source, tables: &[Arc<Table>]) -> Result<Option<Floor>> {
    let (history, found) = source.history_and_tables().await?;
    let is_unchanged = |table: &Arc<Table>| table.is_among(found.iter().flatten());
    Ok(tables.iter().all(is_unchanged).then_some(history.floor))
}

/// Finds what the log does not carry, and a log lost during a copy. A look that fails proves
/// nothing, and stops nothing.
async fn until_catalog_changes(source: Arc<dyn Source>, tables: Vec<Arc<Table>>) {
    loop {
        tokio::time::sleep(CATALOG_PACE).await;
        match floor_if_unchanged(&*source, &tables).await {
            Ok(Some(floor)) if !floor.is_gone() => {}
            Ok(_) => return,
            Err(error) => tracing::warn!(
                reason = error.reason,
                "could not read the source's catalog: {error}"
            ),
        }
    }
}
