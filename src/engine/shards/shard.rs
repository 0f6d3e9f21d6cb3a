//! A shard's side: carries out its orders, on its own range of each table.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Answer, Board, Order, Reply, pause, post, read};
use crate::engine::compare::{Comparison, Difference};
use crate::engine::copy::{gathered, unwritten_rows};
use crate::engine::resync::compare_and_sample;
use crate::engine::sizes::KEYS_PER_FETCH;
use crate::engine::verify::unexplained;
use crate::engine::writer::Writer;
use crate::engine::{Ends, Pipeline, ranged};
use crate::error::{Class, Error, Result};
use crate::model::{Op, Table};
use crate::sink::{Sink, fenced};
use crate::source::{Scope, Subscription};
use crate::state::{State, TableState};
use crate::tasks::ahead;

/// How often a shard tries an order before it fails the whole crew.
const ATTEMPTS: u32 = 5;
const PROGRESS_PACE: Duration = Duration::from_secs(2);
/// Long enough to learn that the leader, and not another pod, took the shard's fence.
const NOTICE: Duration = Duration::from_secs(10);

type Boards = watch::Receiver<Board>;

/// One shard, under one session of its leader.
struct Post<'a> {
    stream: &'a Pipeline,
    leader: &'a Pipeline,
    desk: Pipeline,
    index: usize,
    board: Board,
}

/// What a shard loses with its connections.
struct Shift<'a> {
    post: &'a Post<'a>,
    writer: Writer,
    share: Vec<(Arc<Table>, Scope)>,
    is_prepared: bool,
    comparison: Option<Comparison>,
    left: [u64; 3],
    reply: Reply,
}

impl Pipeline {
    /// Returns when the leader has no more work. Fails if another process has become this shard.
    pub async fn serve_as_shard(&self, crew: &str, engagement: &str, index: usize) -> Result<()> {
        let (leader, (sender, mut boards)) =
            (self.desk(crew, None), watch::channel(Board::default()));
        let serve = async {
            loop {
                let is_due = |board: &Board| board.engagement == engagement;
                let board = until(&mut boards, is_due).await;
                if board.is_closed {
                    return Ok(());
                }
                let (session, desk) = (board.session, self.desk(crew, Some(index)));
                let post = Post { stream: self, leader: &leader, desk, index, board };
                let mut orders = boards.clone();
                let ousted = async {
                    let Err(error) = post.serve(&mut orders).await;
                    tokio::time::sleep(NOTICE).await;
                    error
                };
                tokio::select! {
                    biased;
                    _ = until(&mut boards, |board| board.session != session) => {}
                    error = ousted => return Err(error),
                }
            }
        };
        tokio::select! {
            biased;
            served = serve => served,
            never = leader.relay_boards(sender) => match never {},
        }
    }

    async fn relay_boards(&self, boards: watch::Sender<Board>) -> Infallible {
        loop {
            let Err::<Infallible, Error>(error) = async {
                let (sink, mut changed_at) = (self.open_sink().await?, Instant::now());
                loop {
                    let board = read(&*sink).await?.unwrap_or_default();
                    if board != *boards.borrow() {
                        boards.send_replace(board);
                        changed_at = Instant::now();
                    }
                    pause(changed_at).await;
                }
            }
            .await;
            tracing::warn!(reason = error.reason, "cannot read the shard's orders: {error}");
            tokio::time::sleep(PROGRESS_PACE).await;
        }
    }
}

async fn until(boards: &mut Boards, is_due: impl FnMut(&Board) -> bool) -> Board {
    boards.wait_for(is_due).await.expect("the relay outlives its readers").clone()
}

impl Post<'_> {
    /// Ends only when it is fenced.
    async fn serve(&self, boards: &mut Boards) -> Result<Infallible> {
        let (mut failures, mut last) = (0, None);
        loop {
            let Err(error) = self.work(boards, last.take(), &mut failures).await;
            if error.class == Class::Fenced {
                return Err(error);
            }
            tracing::warn!(reason = error.reason, shard = self.index, "{error}");
            failures += 1;
            if error.class == Class::Transient {
                tokio::time::sleep(Duration::from_millis(200 << failures.min(ATTEMPTS))).await;
            }
            last = (error.class != Class::Transient || failures >= ATTEMPTS).then_some(error);
        }
    }

    /// `failure` is the reply to the open order.
    async fn work(
        &self,
        boards: &mut Boards,
        failure: Option<Error>,
        failures: &mut u32,
    ) -> Result<Infallible> {
        let (mut sink, session) = (self.desk.seize().await?, self.board.session);
        let current = read::<Board>(&*self.leader.open_sink().await?).await?;
        let current = current.filter(|board| board.session == session).ok_or_else(fenced)?;
        let earlier = read::<Reply>(&*sink).await?.filter(|reply| reply.session == session);
        let mut reply = Reply { session, ..earlier.unwrap_or_default() };
        if let Some(error) = failure {
            reply.error_key.clone_from(&error.key);
            (reply.order, reply.outcome) = (current.orders[self.index].0, Some(Err(error)));
            post(&mut *sink, &reply).await?;
            self.order_after(reply.order, boards).await;
        }
        let mut shift = self.begin_shift(sink, reply).await?;
        loop {
            let answered = shift.reply.order - u32::from(shift.is_at_work());
            let (number, order) = self.order_after(answered, boards).await;
            (shift.reply.order, shift.reply.outcome) = (number, None);
            let answer = shift.obey(order).await?;
            shift.reply.outcome = Some(Ok(Answer { left: shift.left, ..answer }));
            post(&mut *shift.writer.sink, &shift.reply).await?;
            *failures = 0;
        }
    }

    async fn order_after(&self, answered: u32, boards: &mut Boards) -> (u32, Order) {
        let is_new = |board: &Board| {
            board.session == self.board.session && board.orders[self.index].0 > answered
        };
        let (number, order) = until(boards, is_new).await.orders.swap_remove(self.index);
        (number, order.expect("an order comes with its number"))
    }

    async fn begin_shift(&self, sink: Box<dyn Sink>, reply: Reply) -> Result<Shift<'_>> {
        let (Board { splits, orders, .. }, source) = (&self.board, self.stream.primary().await?);
        let (mut state, mut share) = (State::new(source.history().await?.identity), Vec::new());
        if state.source != self.board.source {
            let message = "A shard's connection leads to another source than its leader's";
            return Err(Error::transient("SourceChanged", message));
        }
        for (place, split) in splits.iter().enumerate() {
            let Some(range) = split.range(place, self.index, orders.len()) else { continue };
            let known = TableState::new(&split.table, String::new());
            let known = TableState { generation: split.generation, ..known };
            state.tables.insert(split.table.name.clone(), known);
            let scope = Scope { parts: split.parts.clone(), range, ..Scope::default() };
            share.push((Arc::new(split.table.clone()), scope));
        }
        let is_writer = splits.iter().any(|split| split.generation > 0);
        source.end_stale_shard_sessions(&self.desk.config.id, is_writer).await;
        let mut writer = Writer::new(Ends { source, sink }, state);
        writer.stripe = Some((self.index as u32, orders.len() as u32));
        Ok(Shift {
            post: self,
            writer,
            share,
            is_prepared: false,
            comparison: None,
            left: [0; 3],
            reply,
        })
    }
}

impl Shift<'_> {
    fn is_at_work(&self) -> bool {
        self.reply.order > 0 && self.reply.outcome.is_none()
    }

    async fn obey(&mut self, order: Order) -> Result<Answer> {
        let rows = match order {
            Order::Copy => self.copy().await.map(|()| 0)?,
            Order::Compare { live } => return self.compare(live).await,
            Order::Plan(window) => return self.plan(window).await,
            // An earlier pod may have used this allowance, so all that is left is to count again.
            Order::Repair(_, count) if self.comparison.is_none() => {
                self.compare(false).await.map(|_| count)?
            }
            Order::Repair(difference, count) => self.repair(difference, count).await?,
            Order::Explain(anchor) => {
                if self.comparison.is_none() {
                    self.compare(false).await?;
                }
                let subscribe = |(table, _): &(Arc<Table>, _)| Subscription {
                    table: table.clone(),
                    from: anchor.order,
                };
                let tables = self.share.iter().map(subscribe).collect();
                let (source, comparison) =
                    (&*self.writer.source, self.comparison.take().unwrap_or_default());
                unexplained(source, &comparison, &self.writer.state.source, &anchor, tables, None)
                    .await?
                    .into_iter()
                    .sum()
            }
        };
        Ok(Answer { rows, ..Answer::default() })
    }

    /// Also finishes what an earlier pod left half written, which a scan would not show.
    async fn prepare(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_prepared, true) {
            for (table, _) in &self.share {
                if self.writer.state.tables[&table.name].generation > 0 {
                    self.writer.prepare(table, &[]).await?;
                }
            }
        }
        Ok(())
    }

    async fn copy(&mut self) -> Result<()> {
        self.prepare().await?;
        let mut told_at = Instant::now();
        for (table, scope) in &self.share {
            let Writer { source, sink, .. } = &self.writer;
            let mut keys = ranged::target(&**sink, Arc::new(table.key_only()), &scope.range);
            let has_rows = keys.try_next().await?.is_some();
            drop(keys);
            let rows = unwritten_rows(source, &**sink, table, scope.clone(), has_rows);
            let (mut pieces, before) = (ahead(1, gathered(rows)), self.reply.copied);
            while let Some(rows) = pieces.try_next().await? {
                self.reply.copied += rows.len() as u64;
                self.writer.write_rows(table, Op::Snapshot, rows).await?;
                if told_at.elapsed() > PROGRESS_PACE {
                    post(&mut *self.writer.sink, &self.reply).await?;
                    told_at = Instant::now();
                }
            }
            let rows = self.reply.copied - before;
            tracing::info!(shard = self.post.index, table = table.name, rows, "copied a range");
        }
        Ok(())
    }

    async fn compare(&mut self, live: bool) -> Result<Answer> {
        self.prepare().await?;
        let (mut comparison, mut has_restless_rows) = (Comparison::default(), false);
        for (table, scope) in &self.share {
            let source = ranged::source(&*self.writer.source, table.clone(), scope.clone());
            let target = ranged::target(&*self.writer.sink, table.clone(), &scope.range);
            comparison.add(table.clone(), source, target).await?;
        }
        if live {
            let mut ends = self.post.stream.ends().await?;
            (comparison, has_restless_rows) =
                comparison.without_changes_in_flight(&mut ends).await?;
        }
        let (counts, found) = (comparison.counts(), comparison.totals());
        let rows: u64 = counts.iter().map(|table| table.source_rows).sum();
        tracing::info!(
            shard = self.post.index,
            rows,
            differing = found.total(),
            "compared its ranges"
        );
        self.left = [found.extra_in_target, found.value_mismatch, found.missing_in_target];
        self.comparison = Some(comparison);
        Ok(Answer { counts, has_restless_rows, ..Answer::default() })
    }

    async fn plan(&mut self, window: Duration) -> Result<Answer> {
        let Writer { source, sink, .. } = &self.writer;
        let (comparison, write_sample) =
            compare_and_sample(&**source, &**sink, &self.share, window).await?;
        let counts = comparison.counts();
        tracing::info!(
            shard = self.post.index,
            rows = counts.iter().map(|table| table.source_rows).sum::<u64>(),
            differing = comparison.totals().total(),
            "compared its ranges"
        );
        Ok(Answer { counts, write_sample, ..Answer::default() })
    }

    async fn repair(&mut self, difference: Difference, mut count: u64) -> Result<u64> {
        let (mut written, comparison) = (0, self.comparison.get_or_insert_default());
        self.left[difference as usize] -= count;
        for (index, (table, _)) in self.share.iter().enumerate() {
            while let Some(keys) =
                comparison.take_keys(index, difference, KEYS_PER_FETCH.min(count as usize))?
            {
                count -= keys.len() as u64;
                written += self
                    .post
                    .stream
                    .repair_piece(&mut self.writer, table, difference, &keys)
                    .await?;
            }
        }
        Ok(written)
    }
}
