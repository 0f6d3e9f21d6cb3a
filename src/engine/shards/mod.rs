//! A copy, a comparison or a repair, shared out by key range.
//!
//! The process that would otherwise do the work leads a [`Crew`] of shards. They share nothing but
//! the sink, where each has a record with a fence of its own, as a stream has. The leader's record
//! holds the orders, and a shard's holds its reply.
//!
//! Invariant: no shard writes a row once its leader has been replaced, or it has itself.
//! - A shard takes its fence, then reads the orders again, and only then works. So it shuts out an
//!   earlier pod of the same shard, and finds all that this one wrote.
//! - A leader notes in the stream's state that it has shards, before it gives an order. Whoever takes
//!   the stream's fence next withdraws the orders, and then takes every shard's fence.

mod crew;
mod shard;
mod split;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(super) use self::crew::Crew;
pub(super) use self::split::Split;
use super::compare::{Difference, TableCounts};
use super::resync::WriteSample;
use super::{Owner, Pipeline};
use crate::config::StreamConfig;
use crate::error::Result;
use crate::model::Position;
use crate::sink::{Records, Sink};
use crate::state::{State, decode, encode};

/// Where the shards run, if the stream's `parallelism` asks for any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Shards {
    /// Only work that writes is shared out: a report lists keys, which a shard keeps to itself.
    #[default]
    InProcess,
    /// In an Indexed Job, which the operator starts for the Job with this uid, or for a worker.
    InPods(Option<String>),
}

/// The leader's record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Board {
    /// What the shards' pods were started for.
    engagement: String,
    /// Random. A shard forgets all that it did under another.
    session: u64,
    /// The identity of the leader's source.
    source: String,
    splits: Vec<Split>,
    /// The latest for each shard. Their numbers rise from 1.
    orders: Vec<(u32, Option<Order>)>,
    is_closed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Order {
    /// Write the rows that the target lacks.
    Copy,
    /// Compare, and keep the keys that differ. `live`: only those that no change in flight explains.
    Compare { live: bool },
    /// Compare, and measure the source's write rate over at least this window.
    Plan(Duration),
    /// Repair so many of the kept keys. The leader has counted them against the plan's bounds.
    Repair(Difference, u64),
    /// Count the kept keys that the log from this anchor does not explain.
    Explain(Position),
}

/// A shard's record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Reply {
    session: u64,
    order: u32,
    /// Rows copied so far.
    copied: u64,
    /// None: it is still at work.
    outcome: Option<Result<Answer>>,
    /// The `key` of the outcome's error, which an error never serializes. Only the sink stores it.
    error_key: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Answer {
    /// Of a comparison.
    counts: Vec<TableCounts>,
    has_restless_rows: bool,
    /// The kept keys that are not repaired yet, for each [`Difference`].
    left: [u64; 3],
    /// Rows that a repair may have written, or that the log does not explain.
    rows: u64,
    /// Of a plan.
    write_sample: Option<WriteSample>,
}

impl Pipeline {
    /// The same ends, with the sink's record of a crew, or of one of its shards.
    fn desk(&self, crew: &str, shard: Option<usize>) -> Self {
        let shard = shard.map(|index| format!("#{index}")).unwrap_or_default();
        let id = format!("{}#{crew}{shard}", self.config.id);
        self.sibling(StreamConfig { id, ..self.config.clone() })
    }

    fn sibling(&self, config: StreamConfig) -> Self {
        Self::new(config, self.connect.clone(), Owner { take_over: true, ..self.owner.clone() })
    }

    async fn open_sink(&self) -> Result<Box<dyn Sink>> {
        self.connect.sink(&self.config).await
    }

    /// A session that may write this record, where no earlier one can any more.
    async fn seize(&self) -> Result<Box<dyn Sink>> {
        let mut sink = self.open_sink().await?;
        let seen = sink.load().await?;
        self.raise_fence(&mut *sink, &seen).await.map(|_| sink)
    }
}

async fn read<T: DeserializeOwned>(sink: &dyn Sink) -> Result<Option<T>> {
    sink.load().await?.state.and_then(|state| state.note).as_deref().map(decode).transpose()
}

async fn post(sink: &mut dyn Sink, note: &(impl Serialize + Sync)) -> Result<()> {
    let state = State { note: Some(encode(note)), ..State::new(String::new()) };
    sink.commit(Records { state: Some(&state), ..Records::default() }).await
}

/// Between two looks at a record: the longer nothing has happened, the less often.
async fn pause(since: Instant) {
    let length = (since.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_secs(1));
    tokio::time::sleep(length).await;
}
