//! What the engine asks of a sink database.

pub mod clickhouse;
mod fold;
pub mod postgres;
#[cfg(feature = "redis")]
pub mod redis;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::error::{Class, Error, Result};
use crate::model::{
    Alteration, Checkpoint, Delta, Finding, KeyRange, RowStream, Rows, Table, Version,
};
use crate::state::{Fence, LedgerEntry, State, Stored};

/// One session with one stream's part of a sink. After an error it is dropped, not used again.
///
/// The methods up to `scan` only read. Those after `take_fence` need it, and change nothing once a
/// later fence has been taken.
#[async_trait]
pub trait Sink: Send + Sync {
    /// As [`crate::source::Source::instance`]; None for a kind of database that is never a source.
    fn instance(&self) -> Option<&str>;

    /// Tells the database from every other but its physical copies. Unlike `instance`, it survives
    /// restarts and failovers.
    fn identity(&self) -> Option<&str> {
        None
    }

    /// How long to gather changes before a small batch is worth writing.
    fn pace(&self) -> Duration;

    /// The most changes that it should be given at once, in bytes.
    fn batch_limit(&self) -> usize {
        usize::MAX
    }

    /// The name of the table's target, in one spelling.
    fn target_name(&self, table: &Table) -> Result<String>;

    /// Every missing right, and each of the `new` tables whose existing target cannot take its rows.
    async fn preflight(&self, tables: &[Arc<Table>], new: &[Arc<Table>]) -> Result<Vec<Finding>>;

    async fn load(&self) -> Result<Stored>;

    /// The states of the other streams in this sink, by their ids.
    async fn neighbours(&self) -> Result<Vec<(String, State)>>;

    async fn ledger_entry(&self, digest: &str) -> Result<Option<LedgerEntry>>;

    /// Those of these target names that do not exist.
    async fn absent(&self, targets: &[&str]) -> Result<Vec<String>>;

    /// An opaque fingerprint of each of these targets that exists. It changes whenever the target may
    /// have lost or changed rows other than through `write`, and the table is then compared by value.
    /// Of this session's own calls, only `prepare` may change it.
    async fn fingerprint_targets(&self, _targets: &[&str]) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    async fn has_rows(&self, table: &Table) -> Result<bool>;

    /// The views that read any of these targets or views directly.
    async fn views_on(&self, _names: &[String]) -> Result<Vec<View>> {
        Ok(Vec::new())
    }

    /// The current rows in any order, with `Omitted` for a column that the target cannot supply.
    /// A row that holds more than its columns say ends in one more value, so that it differs.
    /// An absent target has none. Nothing happens until the stream is polled.
    fn scan(&self, table: Arc<Table>) -> RowStream;

    /// The same, but rows outside the range may be left out.
    fn scan_range(&self, table: Arc<Table>, _range: &KeyRange) -> RowStream {
        self.scan(table)
    }

    /// Records what anyone may observe, and so needs no fence. Adding an entry twice does no harm.
    async fn add_to_ledger(&self, _entry: &LedgerEntry) -> Result<()> {
        let message = "This sink takes ledger entries only from a stream's writer";
        Err(Error::refused("LedgerClosed", message, "Promote a verified resync instead"))
    }

    /// Puts `fence` in place of `previous`, and returns once no earlier writer's write can land.
    async fn take_fence(&mut self, previous: Option<&Fence>, fence: &Fence) -> Result<()>;

    /// Reads in a few queries what the next `prepare` of each of these tables would read alone.
    async fn look_ahead(&mut self, _tables: &[Arc<Table>]) -> Result<()> {
        Ok(())
    }

    /// As `look_ahead`, for tables whose targets may be created. It may create them, several at once.
    async fn create_ahead(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.look_ahead(tables).await
    }

    /// Creates or alters the target, and finishes what a crash left half done. Returns the highest
    /// version in the target if its rows can be durable ahead of the checkpoint.
    async fn prepare(
        &mut self,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Option<Version>>;

    /// Whether the prepared target may have some changes from past the checkpoint, and which is not
    /// known. It stays so until a state or a checkpoint is committed.
    fn is_torn(&self, _table: &Table) -> bool {
        false
    }

    /// Builds what was put off to make a first copy fast. Until then only snapshot rows are written.
    async fn seal(&mut self, table: &Table) -> Result<()>;

    /// The rows with these keys, with all that this session has written. It needs no fence.
    async fn fetch(&mut self, table: &Table, keys: &Rows) -> Result<RowStream>;

    /// The keys of rows that `write` leaves alone, and that hold a value which one of its rows needs
    /// under a unique index of the target. A `write` or a `commit` must follow.
    async fn find_conflicting_keys(&mut self, _write: &Write<'_>) -> Result<Rows> {
        Ok(Rows::default())
    }

    /// Each table is named once. The rows are whole. A delta lands entirely or not at all, but for
    /// a truncate, which can be applied again, or it leaves its target torn.
    async fn write(&mut self, writes: &[Write<'_>]) -> Result<()>;

    /// Makes all that was written durable, and then or with it `records`, all or none of them.
    async fn commit(&mut self, records: Records<'_>) -> Result<()>;

    /// Removes the state and the checkpoint. Targets and the ledger stay.
    async fn forget(&mut self) -> Result<()>;
}

pub struct Write<'a> {
    pub table: &'a Table,
    pub generation: u16,
    /// The target may already have the keys that the delta inserts.
    pub replaying: bool,
    pub delta: &'a Delta,
}

/// A state always comes with the checkpoint that belongs to it, or with none, which clears the old.
#[derive(Debug, Clone, Copy, Default)]
pub struct Records<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    pub state: Option<&'a State>,
    pub ledger: Option<&'a LedgerEntry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    pub kind: ViewKind,
    /// A target, or another view that depends on one.
    pub reads: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ViewKind {
    Plain,
    /// Materialized, and not told of writes.
    Stored,
    /// Materialized from each insert.
    FedByInserts,
}

impl ViewKind {
    /// What a resync means for such a view.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Plain => "follows what it reads",
            Self::Stored => "keeps its old rows until it is refreshed or rebuilt",
            Self::FedByInserts => {
                "gets any repaired rows as inserts, never the lost changes; rebuild it if it counts or sums"
            }
        }
    }
}

/// Decodes the state of another stream in the sink. Its error names that stream, with the command
/// that deletes that stream's state and checkpoint.
pub fn decode_other_state(
    stream_id: &str,
    json: &str,
    delete_command: impl FnOnce() -> String,
) -> Result<State> {
    let stored = Stored::decode(None, Some(json), None).map_err(|mut error| {
        let cause = error.message.trim_start_matches("The stream's record in the sink ");
        error.message = format!(
            "The record of stream {stream_id} in the same sink {cause}, so its targets are unknown"
        );
        if error.reason == "StateDamaged" {
            error.remedy = format!(
                "Restore the record of {stream_id} from a backup, or delete it, after which {stream_id} needs a resync: {}",
                delete_command()
            );
        }
        error
    })?;
    Ok(stored.state.expect("a state was passed in"))
}

pub fn fenced() -> Error {
    Error::new(Class::Fenced, "Fenced", "Another worker or a resync has taken over this stream", "")
}

/// For a row that stops the stream. Its key goes where no log line shows it.
pub fn row_refused(
    table: &Table,
    column: Option<&str>,
    cause: &str,
    fix: &str,
    key: Option<String>,
) -> Error {
    let column = column.map(|name| format!(", column {name}")).unwrap_or_default();
    let message = format!("The sink cannot take a row of {}{column}: {cause}", table.name);
    let remedy = format!(
        "{fix}. Nothing was skipped; `hold: true` on the table lets the others go on meanwhile"
    );
    Error { key, ..Error::refused("RowRefused", message, remedy) }
}

/// For a target that went after the survey. The next one sees the gap.
pub fn require_may_create(table: &Table, alterations: &[Alteration]) -> Result<()> {
    let gone =
        || Error::transient("TargetMissing", format!("The target of {} has just gone", table.name));
    alterations.contains(&Alteration::Create).then_some(()).ok_or_else(gone)
}

pub fn target_unfit(table: &Table, target: &str, cause: &str, fix: &str) -> Error {
    Error::refused(
        "TargetUnfit",
        format!("{target} cannot be the target of {}: {cause}", table.name),
        format!("{fix}, or give the table another `target`"),
    )
}
