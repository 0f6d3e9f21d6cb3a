//! Identifies the one sink that a replication slot belongs to.

use serde::{Deserialize, Serialize};

/// No single field identifies a sink: a lost checkpoint changes `state_id`, a proxy or a failover
/// changes `address`, and a restore from a dump changes `database`. Two of the three must match.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SinkIdentity {
    /// `State::id`. None: the sink has no state for the stream, or is unreachable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_id: Option<String>,
    /// A hash of the URL without its credentials. None: no URL is configured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// `Sink::identity`. None matches any database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
}

/// What a process knows of its own sink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SinkEvidence {
    pub identity: SinkIdentity,
    pub checkpoint: CheckpointStatus,
}

/// The sink's checkpoint for this source, relative to the slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckpointStatus {
    /// The sink is unreachable.
    Unknown,
    Missing,
    /// The slot has passed it, as in a sink that was restored or cloned from a backup.
    Behind,
    Current,
}

impl SinkEvidence {
    pub fn matches(&self, bound: &SinkIdentity) -> bool {
        let own = &self.identity;
        if self.checkpoint == CheckpointStatus::Unknown {
            return own.address.is_none() || own.address == bound.address;
        }
        let is_same_state = own.state_id.is_some() && own.state_id == bound.state_id;
        let is_same_database = own.database.is_none() || own.database == bound.database;
        if own.address == bound.address {
            is_same_state || is_same_database
        } else {
            // A physical clone has both, but the slot follows only the original.
            is_same_state && is_same_database && self.checkpoint != CheckpointStatus::Behind
        }
    }
}
