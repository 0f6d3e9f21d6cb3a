//! What a stream keeps in its sink: the checkpoint, each table's state, and the ledger of plans.
//!
//! Invariant: a table's position never passes a change that is not durable in its target, except by
//! the promotion of a verified resync or of an accepted loss. These types are a stored format; see
//! docs/architecture.md.

mod migration;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::api::bounds::BoundsGrowth;
use crate::api::pod::Bounds;
use crate::error::{Error, Result};
use crate::model::{Checkpoint, Cursor, Position, Shape, Table};

/// The format that this release writes.
pub const FORMAT: u32 = 1;
const FIRST_GENERATION: u16 = 1;

/// Who may write. A sink refuses every write whose fence is not the newest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub token: u32,
    /// Random for each process. 48 bits.
    pub holder: u64,
    /// A cluster, or the command line.
    pub owner: String,
}

/// All that a sink holds of one stream, but for the ledger.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stored {
    pub fence: Option<Fence>,
    pub state: Option<State>,
    /// Written with each batch, so that `state` need not be. It moves every following table.
    pub checkpoint: Option<Checkpoint>,
}

impl Stored {
    pub fn decode(
        fence: Option<&str>,
        state: Option<&str>,
        checkpoint: Option<&str>,
    ) -> Result<Self> {
        let mut state: Option<State> = state.map(decode).transpose()?;
        for (name, TableState { shape, .. }) in state.iter_mut().flat_map(|state| &mut state.tables)
        {
            migration::migrate_shape(shape);
            if shape.key.iter().any(|&index| index >= shape.columns.len()) {
                return Err(damaged(&format!("gives {name} a key that is none of its columns")));
            }
        }
        Ok(Self {
            fence: fence.map(decode).transpose()?,
            state,
            checkpoint: checkpoint.map(decode).transpose()?,
        })
    }

    /// The state with the checkpoint laid over it.
    pub fn current(&self) -> Option<State> {
        let mut state = self.state.clone()?;
        if let Some(checkpoint) = &self.checkpoint {
            state.advance(checkpoint);
        }
        Some(state)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// Random, so that a plan for one sink does not fit another.
    pub id: String,
    /// The identity of the source that the positions belong to.
    pub source: String,
    /// The slot, or whatever else keeps the log there for this stream alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeper: Option<String>,
    /// The running server that the last worker read, as [`crate::source::Source::instance`] names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_instance: Option<String>,
    /// The time up to which the following tables are current.
    pub as_of: jiff::Timestamp,
    pub tables: BTreeMap<String, TableState>,
    pub resync: Option<Resync>,
    /// How many shards may be writing rows for the stream's writer.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub shards: usize,
    /// All that the record of a shard or of its leader holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Set from when a worker cannot advance until one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
}

/// The error that keeps a stream from advancing. It holds no row value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    pub reason: String,
    pub message: String,
    pub remedy: String,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableState {
    pub target: String,
    pub phase: Phase,
    /// Rises whenever rows read from the table are about to be written over rows from the log.
    pub generation: u16,
    /// None only while a table that never streamed is stale.
    pub position: Option<Position>,
    /// The last change that an earlier generation wrote beyond `position`, in a sink with no transactions.
    pub written: Option<Cursor>,
    /// Changes of a lower order meet rows that may be newer than they are.
    pub replay_until: u128,
    pub backfill: Option<Backfill>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferred_verification: Option<DeferredVerification>,
    /// From [`crate::sink::Sink::fingerprint_targets`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_fingerprint: Option<String>,
    /// Set until the first copy has ended: when its anchor was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_began: Option<jiff::Timestamp>,
    pub shape: Shape,
    /// The digest of the plan that moved `position` over a gap with no repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_loss: Option<String>,
}

/// For `replay_until` while the table is being read: the next worker puts the source's head there.
pub const STILL_READING: u128 = u128::MAX;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// `position` is the copy's anchor.
    Copying,
    Streaming,
    /// Continuity is lost for good. Only a promotion ends this.
    Stale(Loss),
}

/// Why continuity cannot be proved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub reason: String,
    pub message: String,
}

impl Loss {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }
}

/// New partitions to copy once the log up to `after` is applied. Any sooner, and the deletes that
/// moved their rows out of another partition would remove them again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backfill {
    pub parts: BTreeSet<String>,
    pub after: u128,
}

/// The target may have values that the log does not vouch for. It is compared once the log up to
/// `after` is applied: any sooner, and an older change could still undo a row that looks right.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    pub after: u128,
    /// What it means if rows differ.
    pub loss: Loss,
}

/// A comparison that starts once these source transactions, which were open at a change, have ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeferredVerification {
    pub open_writers: BTreeSet<String>,
    /// What it means if rows differ.
    pub loss: Loss,
}

/// A plan whose execution has begun. Its tables wait; the others may stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resync {
    pub digest: String,
    /// The identity of the source that the anchor belongs to.
    pub source: String,
    pub anchor: Position,
    pub anchored_at: jiff::Timestamp,
    pub tables: BTreeSet<String>,
    /// As approved, before `bounds_growth` is added.
    pub bounds: Bounds,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds_growth: Option<BoundsGrowth>,
    /// Counted before they are written, so that a crash cannot carry a plan past its bounds.
    pub upserts: u64,
    pub deletes: u64,
    pub verified: bool,
    /// It repairs nothing, and may be promoted unverified.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepts_loss: bool,
}

/// How a plan ended. Its digest is spent from then on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerEntry {
    pub digest: String,
    /// One of the constants below, or the reason why it was not promoted.
    pub outcome: String,
    pub at: jiff::Timestamp,
    pub tables: BTreeSet<String>,
    pub upserts: u64,
    pub deletes: u64,
    /// After a promotion: the changes between these two are in the target only as their net effect,
    /// or with an accepted loss, not at all.
    pub lost_from: Option<String>,
    pub lost_to: Option<String>,
    /// After a promotion: the evidence of the gap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Loss>,
}

impl LedgerEntry {
    pub const PROMOTED: &str = "Promoted";
    pub const LOSS_ACCEPTED: &str = "LossAccepted";
    /// Not a plan's end: the tables of an accepted loss have since been found equal to their source.
    pub const COMPARED_CLEAN: &str = "ComparedClean";

    pub fn new(digest: &str, outcome: &str) -> Self {
        Self {
            digest: digest.to_owned(),
            outcome: outcome.to_owned(),
            at: jiff::Timestamp::now(),
            tables: BTreeSet::new(),
            upserts: 0,
            deletes: 0,
            lost_from: None,
            lost_to: None,
            cause: None,
        }
    }
}

impl TableState {
    /// Before its first copy has an anchor.
    pub fn new(table: &Table, target: String) -> Self {
        Self {
            target,
            phase: Phase::Copying,
            generation: FIRST_GENERATION,
            position: None,
            written: None,
            replay_until: 0,
            backfill: None,
            doubt: None,
            deferred_verification: None,
            target_fingerprint: None,
            copy_began: None,
            shape: table.shape.clone(),
            accepted_loss: None,
        }
    }

    pub fn is_backfill_due(&self) -> bool {
        self.backfill
            .as_ref()
            .zip(self.position.as_ref())
            .is_some_and(|(backfill, position)| position.order >= backfill.after)
    }

    pub fn is_doubt_due(&self) -> bool {
        let is_whole = self.phase == Phase::Streaming && self.backfill.is_none();
        let doubt = self.doubt.as_ref().zip(self.position.as_ref());
        is_whole && doubt.is_some_and(|(doubt, position)| position.order >= doubt.after)
    }

    pub fn loss(&self) -> Option<&Loss> {
        match &self.phase {
            Phase::Stale(loss) => Some(loss),
            Phase::Copying | Phase::Streaming => None,
        }
    }

    /// Keeps the first cause, which is the one that a person needs to see.
    pub fn mark_stale(&mut self, loss: Loss) {
        if self.loss().is_none() {
            self.phase = Phase::Stale(loss);
        }
    }
}

/// The earliest of some positions.
pub fn earliest<'a>(positions: impl IntoIterator<Item = &'a Position>) -> Option<&'a Position> {
    positions.into_iter().min_by_key(|position| position.order)
}

impl State {
    pub fn new(source: String) -> Self {
        let id = format!("{:016x}", fastrand::u64(..));
        Self {
            id,
            source,
            keeper: None,
            source_instance: None,
            as_of: jiff::Timestamp::now(),
            tables: BTreeMap::new(),
            resync: None,
            shards: 0,
            note: None,
            stall: None,
        }
    }

    /// A table that is not recorded yet has the one that it will get, so that a worker which only
    /// records it changes neither a gap's id nor a plan's digest.
    pub fn generation(&self, table: &str) -> u16 {
        self.tables.get(table).map_or(FIRST_GENERATION, |table| table.generation)
    }

    /// Whether the source has restarted or been replaced since the last worker read it.
    pub fn has_other_instance(&self, instance: &str) -> bool {
        self.source_instance.as_ref().is_some_and(|known| known != instance)
    }

    pub fn in_resync(&self, table: &str) -> bool {
        self.resync.as_ref().is_some_and(|resync| resync.tables.contains(table))
    }

    /// The tables that take their changes from the log now.
    pub fn following(&self) -> impl Iterator<Item = (&String, &TableState)> {
        self.tables
            .iter()
            .filter(|(name, table)| table.phase == Phase::Streaming && !self.in_resync(name))
    }

    /// Where the reader starts.
    pub fn read_from(&self) -> Option<&Position> {
        earliest(self.following().filter_map(|(_, table)| table.position.as_ref()))
    }

    /// The oldest position from which a table may still go on.
    pub fn needed(&self) -> Option<&Position> {
        let live = self.tables.values().filter(|table| table.loss().is_none());
        earliest(live.filter_map(|table| table.position.as_ref()))
    }

    /// The time of the oldest log that is still needed, which a copy or a resync may wait for.
    pub fn needed_since(&self) -> jiff::Timestamp {
        let live = self.tables.values().filter(|table| table.loss().is_none());
        let anchor = self.resync.as_ref().map(|resync| resync.anchored_at);
        live.filter_map(|table| table.copy_began).chain(anchor).fold(self.as_of, Ord::min)
    }

    /// The offset that people are shown.
    pub fn committed(&self) -> Option<&Position> {
        self.needed()
            .or_else(|| earliest(self.tables.values().filter_map(|table| table.position.as_ref())))
    }

    /// What the source may be told: it keeps the log for a resync's anchor too.
    pub fn releasable(&self) -> Option<&Position> {
        earliest(self.needed().into_iter().chain(self.resync.as_ref().map(|resync| &resync.anchor)))
    }

    pub fn advance(&mut self, Checkpoint { position: to, as_of }: &Checkpoint) {
        self.as_of = *as_of;
        let waiting = self.resync.as_ref().map(|resync| &resync.tables);
        for (name, table) in &mut self.tables {
            let follows = table.phase == Phase::Streaming
                && !waiting.is_some_and(|tables| tables.contains(name));
            if let Some(position) = &mut table.position
                && follows
                && position.order < to.order
            {
                position.clone_from(to);
            }
        }
    }
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    body: &'a T,
}

/// A record as JSON, with its format version.
pub fn encode<T: Serialize>(record: &T) -> String {
    serde_json::to_string(&Versioned { format: FORMAT, body: record })
        .expect("records have only text keys")
}

fn damaged(how: &str) -> Error {
    Error::refused(
        "StateDamaged",
        format!("The stream's record in the sink {how}"),
        "Restore Tidemark's tables in the sink from a backup, or delete the stream's rows in them and approve the resync that follows",
    )
}

pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let unreadable =
        |error: serde_json::Error| damaged(&format!("is unreadable at column {}", error.column()));
    let Header { format } = serde_json::from_str(json).map_err(unreadable)?;
    if format > FORMAT {
        return Err(Error::refused(
            "StateTooNew",
            format!(
                "The stream's record in the sink has format {format}, and this release reads up to {FORMAT}"
            ),
            "Upgrade Tidemark",
        ));
    }
    serde_json::from_str(json).map_err(unreadable)
}

#[cfg(test)]
mod tests;
