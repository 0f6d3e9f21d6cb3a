//! What the engine asks of a source database.

mod binding;
mod cloud;
pub mod guarded;
mod inventory;
#[cfg(feature = "mongodb")]
pub mod mongodb;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "oracle")]
pub mod oracle;
pub mod postgres;
pub mod shared_log;
pub mod snowflake;
pub mod spanner;
pub mod sqlserver;
mod timed;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use self::binding::{CheckpointStatus, SinkEvidence, SinkIdentity};
pub use self::inventory::{Inventory, PublicationInfo, SlotInfo, SlotState};
use crate::error::{Error, Result};
use crate::model::{
    Batch, Checkpoint, Finding, KeyRange, Lineage, NativeType, Position, Row, RowStream, Rows,
    Shape, Table,
};
use crate::retention::{Head, History, Limits};
use crate::state::Loss;

pub const HISTORY_REWRITTEN: &str = "HistoryRewritten";
pub const HISTORY_INCOMPLETE: &str = "HistoryIncomplete";
/// The reasons of gaps that only a reader can see. The worker records them for every table.
pub const SEEN_BY_READERS: [&str; 2] = [HISTORY_REWRITTEN, HISTORY_INCOMPLETE];

/// Only `capture`, `anchor`, `barrier`, `read_log`, `end_stale_sessions`, `give_up_log` and `clean_up`
/// may change anything on the server.
#[async_trait]
pub trait Source: Send + Sync {
    /// Tells this running database from every other, even from its own clone.
    fn instance(&self) -> &str;

    /// Of a standby only the inventory is asked: what it lacks says nothing of the primary.
    fn is_standby(&self) -> bool {
        false
    }

    /// Whether the server keeps one log for all its readers, with nothing in it that is this stream's own.
    fn shares_log(&self) -> bool {
        false
    }

    /// Every missing setting and right.
    async fn preflight(&self, standing: Standing) -> Result<Vec<Finding>>;

    /// The manifest's tables in its order, each described or refused.
    async fn describe(&self) -> Result<Vec<Result<Table>>>;

    /// Whether a column that went from one type to the other still holds every value unchanged.
    fn widens(&self, from: &NativeType, to: &NativeType) -> bool;

    /// Whether an ordinary administrative command accounts for all that differs between the two. The
    /// table is compared all the same, but a probe does not report that as pending.
    fn is_routine_change(&self, _known: &Lineage, _found: &Lineage) -> bool {
        false
    }

    /// The ids of the open transactions that have written to these tables. Empty for a source whose
    /// catalog cannot change under them.
    async fn list_open_writers(&self, _tables: &[Arc<Table>]) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    /// Whether the log has only the latest state of each changed row, and not each change.
    fn folds_changes(&self) -> bool {
        false
    }

    /// Whether a row's key can take another spelling, equal to the old one, with no delete in the log.
    fn respells_keys(&self, _table: &Table) -> bool {
        false
    }

    /// For each pair, whether the source holds the two keys equal.
    async fn are_one_key(&self, _table: &Table, pairs: &[[Row<'_>; 2]]) -> Result<Vec<bool>> {
        Ok(pairs.iter().map(|[one, other]| one == other).collect())
    }

    /// An error means unknown, never gone.
    async fn history(&self) -> Result<History>;

    /// Both, for a source that learns them from one look at its catalog.
    async fn history_and_tables(&self) -> Result<(History, Vec<Result<Table>>)> {
        Ok((self.history().await?, self.describe().await?))
    }

    /// Limits in place of the history's, where finding them is work for a probe alone, or takes more
    /// than a stream needs. An error leaves only the forecast unknown.
    async fn limits_at(&self, _needed: &Position) -> Result<Option<Limits>> {
        Ok(None)
    }

    /// For guard mode: the log entry at another tool's offset, whose `order` is that of its last change.
    /// None: the source cannot tell.
    async fn find_log_entry(&self, _order: u128) -> Result<Option<LogEntry>> {
        Ok(None)
    }

    /// The end of the log, and whether `since` lies on the way there.
    async fn head(&self, since: Option<&Position>) -> Result<Head>;

    /// The end of the log, with a time before which every commit precedes it. A worker calls it
    /// once a second to measure its lag.
    async fn sample_log_end(&self) -> Result<Checkpoint> {
        let as_of = jiff::Timestamp::now();
        Ok(Checkpoint { position: self.head(None).await?.position, as_of })
    }

    /// A position after every commit so far, which a reader reaches with no further writes.
    async fn barrier(&self) -> Result<Position>;

    /// Called by each new holder of the fence. Ends the sessions that earlier writers of `state_id` have
    /// left open, which may hold locks, and labels this source's own sessions for its successor.
    async fn end_stale_sessions(&self, _state_id: &str) -> Result<()> {
        Ok(())
    }

    /// As `end_stale_sessions`, for the earlier holders of one shard's fence. The stream's next writer
    /// ends this source's sessions too if `is_writer` is set.
    async fn end_stale_shard_sessions(&self, _shard_id: &str, _is_writer: bool) {}

    /// Fails with `SlotTaken` if what keeps the log is bound to another sink.
    async fn require_bound_sink(&self, _sink: &SinkEvidence) -> Result<()> {
        Ok(())
    }

    /// Names the sink to which `capture` binds what keeps the log.
    fn set_sink_identity(&self, _sink: SinkIdentity) {}

    /// For a source whose columns have no id: adds to `former_names` the names that the log proves
    /// each column to have had since the table's position. Returns the names of the tables whose
    /// changes the log may lack, each with the gap that a failed comparison means.
    async fn inspect_backlogs(&self, _backlogs: &mut [Backlog<'_>]) -> Result<Vec<(String, Loss)>> {
        Ok(Vec::new())
    }

    /// Makes the log carry the manifest's tables from now on. Returns whether they must be described again.
    async fn capture(&self) -> Result<bool>;

    /// A position whose earlier commits every later read sees, with the log kept from there on.
    /// `replace` first gives up whatever keeps the log now.
    async fn anchor(&self, replace: bool) -> Result<Anchor>;

    /// All rows, in any order. Nothing happens until the stream is polled.
    fn scan(&self, table: Arc<Table>, scope: Scope) -> RowStream;

    /// The current rows with these keys.
    async fn fetch(&self, table: &Table, keys: &Rows) -> Result<RowStream>;

    /// Reads from `from`, once it has itself proved that the source `identity` continues there.
    async fn read_log(
        &self,
        identity: &str,
        from: &Position,
        tables: Vec<Subscription>,
    ) -> Result<Log>;

    /// Whatever keeps or captures the log on this server, for any reader.
    async fn inventory(&self) -> Result<Inventory>;

    /// Drops what keeps the log, if that is provably this stream's own. Returns whether it did.
    async fn give_up_log(&self, _standing: Standing) -> Result<bool> {
        Ok(false)
    }

    /// Lists the steps that remove this stream's own objects, and takes them if `apply` is set.
    async fn clean_up(&self, standing: Standing, apply: bool) -> Result<Vec<String>>;
}

/// The feedback of a source that keeps its log for a time, whoever has read it.
pub struct Unheard;

#[async_trait]
impl Feedback for Unheard {
    async fn acknowledge(&self, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {}
}

pub fn require_primary(source: &dyn Source) -> Result<()> {
    if source.is_standby() {
        let message = "The source is a standby; the connection must lead to the primary";
        return Err(Error::transient("SourceIsStandby", message));
    }
    Ok(())
}

/// What the stream already has on the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// No checkpoint: whatever is there under its names may be someone else's.
    New,
    Running,
    /// A resync is about to replace what keeps its log.
    Replacing,
}

#[derive(Debug, Clone)]
pub struct Subscription {
    pub table: Arc<Table>,
    /// Changes of a lower order are passed over.
    pub from: u128,
}

/// One table's part of the log that its target has not received yet.
pub struct Backlog<'a> {
    /// As the catalog has it now.
    pub table: &'a mut Arc<Table>,
    pub stored_shape: &'a Shape,
    pub position: &'a Position,
}

#[derive(Debug, Clone)]
pub struct LogEntry {
    /// Given to [`Source::head`] later, it shows whether a restore has removed the entry.
    pub position: Position,
    /// None: the offset itself has its time.
    pub age: Option<std::time::Duration>,
}

pub struct Anchor {
    pub position: Position,
    /// Lets a scan see exactly the commits before `position`, if the source can do that.
    pub snapshot: Option<String>,
    /// The snapshot lasts as long as this does.
    pub guard: Box<dyn Any + Send + Sync>,
}

#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub snapshot: Option<String>,
    /// Only these partitions.
    pub parts: Option<BTreeSet<String>>,
    /// Rows outside it may be left out.
    pub range: KeyRange,
    /// Above 1, a random sample of one row in so many is enough.
    pub one_in: u64,
}

pub struct Log {
    pub events: BoxStream<'static, Result<LogEvent>>,
    pub feedback: Box<dyn Feedback>,
}

/// The last two end the reading.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LogEvent {
    /// Read again from the same position, a change has the same cursor, if it has not been folded
    /// into a later one. Changes that share a cursor come in one batch.
    Batch(Batch),
    /// The commit of this order may have changed the tables at these indexes in ways that the log does
    /// not show. It comes before any checkpoint past that commit. Each loss holds if a comparison fails.
    Doubt { order: u128, tables: BTreeMap<usize, Loss> },
    /// A table is no longer as described.
    ShapeChanged,
    /// The log cannot bring the table at this index up to date.
    TableLost(usize, Loss),
}

#[async_trait]
pub trait Feedback: Send + Sync {
    /// Lets the source discard its log before `position`, which must be durable in the sink.
    async fn acknowledge(&self, position: &Position) -> Result<()>;

    /// Waits, briefly, until the source has taken note and let go of the reader.
    async fn close(&self);
}
