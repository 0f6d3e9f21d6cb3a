//! The leader's side: gives orders, and waits for the replies.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::{Answer, Board, Order, Reply, Shards, Split, pause, post, read};
use crate::api::pod::CrewName;
use crate::engine::Pipeline;
use crate::engine::compare::{Comparison, Difference};
use crate::engine::resync::WriteSample;
use crate::engine::writer::Writer;
use crate::error::{Class, Error, Result};
use crate::model::{Position, Table};
use crate::sink::Sink;
use crate::source::Source;
use crate::tasks::{Background, Outlet};

const REMINDER: Duration = Duration::from_secs(60);

pub struct Crew {
    desk: Pipeline,
    sink: Box<dyn Sink>,
    board: Board,
    shards: Vec<Shard>,
    _in_process: Vec<Background<()>>,
}

struct Shard {
    desk: Pipeline,
    sink: Box<dyn Sink>,
    copied: u64,
    /// To its latest order.
    answer: Answer,
}

impl Pipeline {
    /// None: the work is not to be shared out.
    pub(in crate::engine) async fn hire_writers(
        &self,
        writer: &mut Writer,
    ) -> Result<Option<Crew>> {
        let Some(crew) = self.hire(CrewName::Writers).await? else { return Ok(None) };
        writer.state.shards = crew.shards.len();
        writer.save().await.map(|()| Some(crew))
    }

    /// A live comparison, which has no keys. None: it is not to be shared out.
    pub(in crate::engine) async fn compare_in_shards(
        &self,
        source: &dyn Source,
        tables: &[Arc<Table>],
    ) -> Result<Option<(Comparison, bool)>> {
        let name = CrewName::Verifiers;
        let hired = if self.shards == Shards::InProcess { None } else { self.hire(name).await? };
        let Some(mut crew) = hired else { return Ok(None) };
        crew.assign(source, tables.iter().map(|table| Split::new(table, 0, None)).collect())
            .await?;
        let comparison = crew.compare(true).await?;
        let has_restless_rows = crew.answers().any(|answer| answer.has_restless_rows);
        crew.close().await.map(|()| Some((comparison, has_restless_rows)))
    }

    /// As [`crate::engine::resync::compare_and_sample`], with no keys. None: there are no shards.
    pub(in crate::engine) async fn plan_in_shards(
        &self,
        source: &dyn Source,
        tables: &[Arc<Table>],
        window: Duration,
    ) -> Result<Option<(Comparison, Option<WriteSample>)>> {
        if self.shards == Shards::InProcess {
            return Ok(None);
        }
        let Some(mut crew) = self.hire(CrewName::Planners).await? else { return Ok(None) };
        crew.assign(source, tables.iter().map(|table| Split::new(table, 0, None)).collect())
            .await?;
        crew.ask(|_| Some(Order::Plan(window)), None).await?;
        let counts = crew.answers().flat_map(|answer| &answer.counts);
        let comparison = Comparison::summed(tables.iter().cloned(), counts);
        let samples = crew.answers().filter_map(|answer| answer.write_sample);
        let sample = samples.reduce(WriteSample::merge);
        crew.close().await.map(|()| Some((comparison, sample)))
    }

    async fn hire(&self, name: CrewName) -> Result<Option<Crew>> {
        let count = self.config.parallelism;
        if count < 2 {
            return Ok(None);
        }
        let session = fastrand::u64(1..1 << 48);
        let engagement = match &self.shards {
            Shards::InPods(Some(job)) => job.clone(),
            _ => format!("{session:x}"),
        };
        let name = name.record(&engagement);
        let desk = self.desk(&name, None);
        let sink = desk.seize().await.map_err(replaced)?;
        let shards = try_join_all((0..count).map(async |index| {
            let desk = self.desk(&name, Some(index));
            let sink = desk.open_sink().await?;
            Ok::<_, Error>(Shard { desk, sink, copied: 0, answer: Answer::default() })
        }));
        let shards = shards.await?;
        let spawn = |index| {
            let (shard, name, engagement) =
                (self.sibling(self.config.clone()), name.clone(), engagement.clone());
            Background::spawn(async move {
                while shard.serve_as_shard(&name, &engagement, index).await.is_err() {}
            })
        };
        let _in_process =
            (0..count).filter(|_| self.shards == Shards::InProcess).map(spawn).collect();
        let board =
            Board { engagement, session, orders: vec![(0, None); count], ..Board::default() };
        Ok(Some(Crew { desk, sink, board, shards, _in_process }))
    }

    /// Returns once no shard of an earlier writer can write a row.
    pub(in crate::engine) async fn dismiss_writers(&self, count: usize) -> Result<()> {
        let name = CrewName::Writers.record("");
        // In this order: a shard that takes its fence back finds no orders.
        for shard in [None].into_iter().chain((0..count).map(Some)) {
            self.desk(&name, shard).erase().await?;
        }
        Ok(())
    }

    async fn erase(&self) -> Result<()> {
        async { self.seize().await?.forget().await }.await.map_err(replaced)
    }
}

/// Only the stream's own fence can tell whether this process is still its writer.
fn replaced(error: Error) -> Error {
    if error.class == Class::Fenced { taken_over() } else { error }
}

fn taken_over() -> Error {
    Error::transient("ShardsTakenOver", "Another process has taken over the shards")
}

impl Crew {
    pub fn engagement(&self) -> &str {
        &self.board.engagement
    }

    pub fn size(&self) -> usize {
        self.shards.len()
    }

    pub async fn assign(&mut self, source: &dyn Source, mut splits: Vec<Split>) -> Result<()> {
        self.board.source = source.history().await?.identity;
        for split in &mut splits {
            split.cut(source, self.size()).await?;
        }
        self.board.splits = splits;
        Ok(())
    }

    /// Sends the number of rows copied since it last did.
    pub async fn copy(&mut self, progress: &mut Outlet<u64>) -> Result<()> {
        self.ask(|_| Some(Order::Copy), Some(progress)).await
    }

    /// Only the counts come back. Each shard keeps the keys that differ.
    pub async fn compare(&mut self, live: bool) -> Result<Comparison> {
        self.ask(|_| Some(Order::Compare { live }), None).await?;
        let tables = self.board.splits.iter().map(|split| Arc::new(split.table.clone()));
        Ok(Comparison::summed(tables, self.answers().flat_map(|answer| &answer.counts)))
    }

    /// For each shard, how many such keys of the last comparison it has yet to repair.
    pub fn left(&self, difference: Difference) -> Vec<u64> {
        self.answers().map(|answer| answer.left[difference as usize]).collect()
    }

    /// Has each shard repair its count of keys. Returns how many rows that may have written.
    pub async fn repair(&mut self, difference: Difference, counts: &[u64]) -> Result<u64> {
        let order = |at: usize| (counts[at] > 0).then(|| Order::Repair(difference, counts[at]));
        self.ask(order, None).await?;
        let asked = self.answers().zip(counts).filter(|&(_, &count)| count > 0);
        Ok(asked.map(|(answer, _)| answer.rows).sum())
    }

    /// As [`crate::engine::verify::unexplained`], over all tables.
    pub async fn unexplained(&mut self, anchor: &Position) -> Result<u64> {
        self.compare(false).await?;
        let mut count = 0;
        // In turn: a source may let only one reader have the stream's log.
        for index in 0..self.size() {
            if self.shards[index].answer.left != [0; 3] {
                self.ask(|at| (at == index).then(|| Order::Explain(anchor.clone())), None).await?;
                count += self.shards[index].answer.rows;
            }
        }
        Ok(count)
    }

    /// Lets the shards' pods end. None of them has an order left to carry out.
    pub async fn close(mut self) -> Result<()> {
        let Board { engagement, .. } = self.board;
        let closed = Board { engagement, is_closed: true, ..Board::default() };
        post(&mut *self.sink, &closed).await.map_err(replaced)?;
        try_join_all(self.shards.iter().map(|shard| shard.desk.erase())).await.map(drop)
    }

    fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.shards.iter().map(|shard| &shard.answer)
    }

    /// Waits for as long as it takes: a shard that is lost comes back, and reads its order again.
    async fn ask(
        &mut self,
        order_for: impl Fn(usize) -> Option<Order>,
        mut progress: Option<&mut Outlet<u64>>,
    ) -> Result<()> {
        let mut busy = Vec::new();
        for (index, latest) in self.board.orders.iter_mut().enumerate() {
            if let Some(order) = order_for(index) {
                *latest = (latest.0 + 1, Some(order));
                busy.push(index);
            }
        }
        post(&mut *self.sink, &self.board).await.map_err(replaced)?;
        let (asked_at, mut reminded_at) = (Instant::now(), Instant::now());
        while !busy.is_empty() {
            pause(asked_at).await;
            self.desk.require_ownership(&self.sink.load().await?).map_err(replaced)?;
            for index in std::mem::take(&mut busy) {
                let (shard, wanted) = (&mut self.shards[index], self.board.orders[index].0);
                let reply = read::<Reply>(&*shard.sink).await?;
                let reply =
                    reply.filter(|it| (it.session, it.order) == (self.board.session, wanted));
                let Reply { copied, outcome, error_key, .. } = reply.unwrap_or_default();
                if let Some(progress) = progress.as_mut().filter(|_| copied > shard.copied) {
                    progress.send(copied - std::mem::replace(&mut shard.copied, copied)).await;
                }
                match outcome {
                    Some(outcome) => {
                        shard.answer = outcome.map_err(|error| Error { key: error_key, ..error })?
                    }
                    None => busy.push(index),
                }
            }
            if reminded_at.elapsed() > REMINDER {
                tracing::info!(shards = ?busy, "waiting for shards");
                reminded_at = Instant::now();
            }
        }
        Ok(())
    }
}
