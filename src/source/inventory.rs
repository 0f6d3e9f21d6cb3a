//! Whatever keeps or captures the log on a server, for any reader.

use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// The one that `publications` are in.
    #[serde(skip)]
    pub database: String,
    pub slots_used: usize,
    pub max_slots: Option<usize>,
    pub slots: Vec<SlotInfo>,
    pub publications: Vec<PublicationInfo>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SlotState {
    Active,
    /// Its stream's manifest says so.
    Suspended,
    /// Its stream has a manifest, and no reader at present.
    Stopped,
    /// No manifest was given for it, but the sink has a checkpoint that needs it.
    Resumable,
    /// A standby's copy of the primary's slot.
    Synced,
    /// A standby's or a backup's, with no reader at present.
    Physical,
    /// Nothing reads it, and no stream is known to need it.
    Orphan,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SlotInfo {
    pub name: String,
    /// The tool that it belongs to, where that is known.
    pub owner: Option<&'static str>,
    /// The Tidemark stream that it belongs to, where that is known.
    pub stream: Option<String>,
    pub state: SlotState,
    pub database: Option<String>,
    pub plugin: Option<String>,
    pub active: bool,
    pub retained_bytes: Option<i64>,
    pub wal_status: Option<String>,
    /// A former primary still has it. Nobody reads it there, and it keeps the log for ever.
    pub left_behind: bool,
    /// None: it is in use, or a stream in the file needs it.
    pub drop_sql: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PublicationInfo {
    pub name: String,
    pub owner: Option<&'static str>,
    pub stream: Option<String>,
    pub all_tables: bool,
    pub tables: Vec<String>,
    /// None: a stream or another tool may need it.
    pub drop_sql: Option<String>,
}
