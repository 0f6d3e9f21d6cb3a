//! What guard mode asks of a source. Nothing here may change anything on the server.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use crate::error::Result;
use crate::model::Finding;
use crate::retention::Limits;
use crate::state::Loss;

#[async_trait]
pub trait Guarded: Send + Sync {
    /// Every missing setting and right that `look` needs.
    async fn preflight(&self) -> Result<Vec<Finding>>;

    /// Judges another tool's offset. An error means inaccessible, never gone.
    ///
    /// `offset` is one offset: Debezium's JSON, or as the database prints it. It is neither empty nor
    /// from the middle of a snapshot. None: the source keeps it itself, as in a slot.
    /// `notes` are those of the last look that found no loss, and empty at the first.
    async fn look(&self, offset: Option<&str>, notes: &Notes) -> Result<Sighting>;
}

/// What one look leaves for the next. It is kept in a resource's status, so it is small.
pub type Notes = BTreeMap<String, String>;

/// Offsets are as the database prints them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sighting {
    /// Differs between any two databases whose offsets do not mean the same. The caller compares it.
    pub identity: String,
    /// Where the tool would resume. It changes only when the tool moves on.
    pub committed: Option<String>,
    /// How far the tool has got, where an open transaction can hold `committed` back.
    pub reached: Option<String>,
    pub floor: Option<String>,
    pub head: Option<String>,
    /// Proof that history does not continue from the offset.
    pub loss: Option<Loss>,
    /// Why the tool may have missed changes since the last look, where nothing proves it either way.
    pub unverified: Option<Loss>,
    /// Whether the source's log has moved past the offset.
    pub is_behind: bool,
    /// Set if the source was not asked for later changes, so that `is_behind` is false by default.
    pub is_backlog_unknown: bool,
    /// The age of the offset. None: the source cannot tell, and the caller estimates it.
    pub lag: Option<Duration>,
    /// The part of the retained log that lies after the offset, from 0 to 1, for that estimate.
    pub backlog_fraction: Option<f64>,
    pub ranks: Option<Ranks>,
    /// All that the log has ever taken, for the write rate.
    pub bytes_written: Option<u64>,
    pub limits: Limits,
    pub notes: Notes,
}

/// The offset and the oldest retained position as numbers, which compare across looks in one `unit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ranks {
    pub unit: &'static str,
    pub committed: i128,
    pub floor: i128,
}

impl Ranks {
    pub fn from_times(committed: jiff::Timestamp, floor: jiff::Timestamp) -> Self {
        Self { unit: "time", committed: committed.as_nanosecond(), floor: floor.as_nanosecond() }
    }
}
